/* Handles of teams in any order, and several handles in one kernel. */
#include "probe.cuh"

constexpr int MAX_PES = 16;

struct table_t {
    uint64_t stored[MAX_PES], put[MAX_PES]; /* by the sender's number in the team */
    uint64_t added, signalled;
    int world_pe;
};

struct member_t {
    onehop_dev_t dev;
    table_t *table;
    int world_pes[MAX_PES];
    bool is_mapped[MAX_PES];
};

/* One block reaches every member by each kind of call, and checks by its world number that it was the right one. */
__device__ __noinline__ void greet_all(const probe_t &probe, const member_t &member)
{
    onehop_dev_t dev = member.dev;
    table_t *table = member.table;
    int me = member.world_pes[dev.pe], pe = threadIdx.x;
    if (pe == 0)
        table->world_pe = me;
    EXPECT_OK(onehop_sync(dev, ONEHOP_BLOCK));
    if (pe < dev.n_pes) {
        uint64_t greeting = test_hash(me, member.world_pes[pe], 0);
        EXPECT(onehop_load(dev, &table->world_pe, pe) == member.world_pes[pe]);
        EXPECT(member.is_mapped[pe] ? onehop_ptr(dev, table, pe)->world_pe == member.world_pes[pe]
                                    : !onehop_ptr(dev, table, pe));
        EXPECT_OK(onehop_store(dev, table->stored + dev.pe, greeting, pe));
        EXPECT_OK(onehop_add(dev, &table->added, greeting, pe));
        EXPECT_OK(onehop_put_signal(onehop_channel(dev, 1 + pe), ONEHOP_THREAD, table->put + dev.pe, &greeting,
                                    sizeof greeting, &table->signalled, ONEHOP_ADD, 1, pe));
    }
    EXPECT_OK(onehop_wait(dev, ONEHOP_BLOCK, &table->signalled, ONEHOP_EQ, dev.n_pes));
    EXPECT_OK(onehop_barrier(dev, ONEHOP_BLOCK));
    uint64_t sum = 0;
    for (int from = 0; from < dev.n_pes; from++) {
        uint64_t greeting = test_hash(member.world_pes[from], me, 0);
        EXPECT(table->stored[from] == greeting && table->put[from] == greeting);
        sum += greeting;
    }
    EXPECT(table->added == sum && onehop_ptr(dev, table, dev.pe) == table);
}

__global__ void greet(probe_t probe, const member_t *members)
{
    greet_all(probe, members[blockIdx.x]);
}

static void run_members(test_t *t, const member_t *members, int count, const char *what)
{
    member_t *on_device = device_array<member_t>(t, count);
    probe_t probe = make_probe(t, BLOCK);
    test_upload(t, on_device, members, count * sizeof *members);
    greet<<<count, 32, 0, t->stream>>>(probe, on_device);
    CHECK_PROBE(t, probe, what);
}

/* Collective on the world, whose block serves the team too. `dev.n_pes` is 0 on a PE that is not listed. */
static member_t join(test_t *t, const int *pes, int n_pes)
{
    CHECK(n_pes <= MAX_PES);
    member_t member = {};
    member.table = symmetric_array<table_t>(t, 1);
    memcpy(member.world_pes, pes, n_pes * sizeof *pes);
    for (int i = 0; i < n_pes; i++)
        member.is_mapped[i] = onehop_peer_ptr(t->world, member.table, pes[i]);
    for (int i = 0; i < n_pes; i++)
        if (pes[i] == t->pe) {
            onehop_team_t *team;
            CHECK_OK(onehop_team_create(t->world, pes, n_pes, &team));
            member.dev = onehop_dev(team);
            CHECK(member.dev.pe == i && member.dev.n_pes == n_pes);
        }
    return member;
}

static member_t join_strided(test_t *t, int first, int stride)
{
    int pes[MAX_PES], n_pes = 0;
    CHECK(t->n_pes <= MAX_PES);
    for (int pe = first; pe >= 0 && pe < t->n_pes; pe += stride)
        pes[n_pes++] = pe;
    return join(t, pes, n_pes);
}

static void evenly_spaced_teams(test_t *t)
{
    const int strides[] = {1, -1, 2, -3, MAX_PES};
    for (int stride : strides) {
        member_t member = join_strided(t, stride < 0 ? t->n_pes - 1 : 0, stride);
        if (member.dev.n_pes)
            run_members(t, &member, 1, "an evenly spaced team");
    }
}

static void scattered_teams(test_t *t)
{
    dice_t dice = {1};
    CHECK(t->n_pes <= MAX_PES);
    for (int turn = 0; turn < 8; turn++) {
        int pes[MAX_PES] = {};
        for (int pe = 0; pe < t->n_pes; pe++) {
            int place = dice.below(pe + 1);
            pes[pe] = pes[place];
            pes[place] = pe;
        }
        member_t member = join(t, pes, t->n_pes - turn % 3 % t->n_pes);
        if (member.dev.n_pes)
            run_members(t, &member, 1, "a scattered team");
    }
}

/* Both use channel 0 at once: a channel's barrier slots are the team's own. */
static void two_teams_in_one_kernel(test_t *t)
{
    member_t members[] = {join_strided(t, 0, 1), join_strided(t, t->n_pes - 1, -1)};
    run_members(t, members, 2, "two teams");
}

/* Threads that share a GPU hand their handles to PE 0. */
static void all_pes_in_one_kernel(test_t *t)
{
    static member_t members[MAX_PES];
    if (!t->threaded)
        return;
    CHECK(t->n_pes <= MAX_PES);
    members[t->pe] = join_strided(t, 0, 1);
    members[t->pe].dev = t->dev;
    test_barrier(t);
    if (t->pe == 0)
        run_members(t, members, t->n_pes, "all PEs");
    test_barrier(t);
}

static const test_case_t cases[] = {
    {"evenly_spaced_teams", evenly_spaced_teams, NULL, false},
    {"scattered_teams", scattered_teams, NULL, false},
    {"two_teams_in_one_kernel", two_teams_in_one_kernel, NULL, false},
    {"all_pes_in_one_kernel", all_pes_in_one_kernel, NULL, false},
};
TEST_MAIN(cases)
