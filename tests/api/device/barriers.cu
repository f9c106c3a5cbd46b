/* Barriers, split barriers and syncs inside kernels. */
#include "probe.cuh"

enum meeting_t { BARRIER, SPLIT_BARRIER, SYNC, N_MEETINGS };

struct schedule_t {
    int first_channel, n_channels; /* the grid's first groups take one each */
    int first_round, n_rounds;
};

/* Where the notes between this PE and `pe` lie. On separate rails, each leaves its note on its own rail. */
struct drop_t {
    int there, here;

    __device__ drop_t(const onehop_dev_t &dev, int pe, int n_rails) : there(pe), here(dev.pe)
    {
        if (pe / n_rails != dev.pe / n_rails)
            there += dev.pe % n_rails - pe % n_rails, here += pe % n_rails - dev.pe % n_rails;
    }
};

struct notes_t {
    uint64_t *words; /* [channel][parity of the round][PE] */
    int n_rails;
};

/* In each round another PE is late. */
__global__ void meet(probe_t probe, schedule_t schedule, notes_t notes)
{
    group_t group(probe.scope);
    if (group.in_grid >= schedule.n_channels)
        return;
    int channel = schedule.first_channel + group.in_grid;
    onehop_dev_t dev = onehop_channel(probe.dev, channel);
    for (int round = schedule.first_round; round < schedule.first_round + schedule.n_rounds; round++) {
        uint64_t *row = notes.words + (2 * channel + round % 2) * dev.n_pes;
        meeting_t how = (meeting_t)(round % N_MEETINGS);
        if ((round / N_MEETINGS + channel) % dev.n_pes == dev.pe && group.rank == group.size - 1)
            dawdle(100);
        for (int pe = group.size - 1 - group.rank; pe < dev.n_pes; pe += group.size) {
            const drop_t drop(dev, pe, notes.n_rails);
            if (how == SYNC)
                row[pe] = test_hash(dev.pe, pe, round);
            else
                EXPECT_OK(onehop_store(dev, row + drop.here, test_hash(dev.pe, pe, round), drop.there));
        }

        if (how == SPLIT_BARRIER) {
            EXPECT_OK(onehop_barrier_arrive(dev, group.scope));
            EXPECT_OK(onehop_barrier_wait(dev, group.scope));
        } else {
            EXPECT_OK(how == SYNC ? onehop_sync(dev, group.scope) : onehop_barrier(dev, group.scope));
        }
        for (int pe = (group.rank + 1) % group.size; pe < dev.n_pes; pe += group.size) {
            const drop_t drop(dev, pe, notes.n_rails);
            if (how != SYNC)
                EXPECT(onehop_ptr(dev, row, drop.here)[drop.there] == test_hash(pe, dev.pe, round));
            else if (drop.there == pe)
                EXPECT(onehop_load(dev, row + dev.pe, pe) == test_hash(pe, dev.pe, round));
        }
    }
}

static notes_t make_notes(test_t *t)
{
    notes_t notes = {symmetric_array<uint64_t>(t, onehop_n_channels(t->world) * 2 * t->n_pes), 0};
    for (int pe = 0; pe < t->n_pes; pe++)
        notes.n_rails += onehop_peer_ptr(t->world, notes.words, pe) != nullptr;
    notes.n_rails = getenv("GPUSIM_NIC_RAILS") ? notes.n_rails : 1;
    return notes;
}

/* The channels' counts carry over from kernel to kernel. */
static void each_shape(test_t *t)
{
    const notes_t notes = make_notes(t);
    schedule_t schedule = {0, 0, 0, t->simulated ? N_MEETINGS * (t->n_pes + 1) : 300};
    for (const shape_t &shape : SHAPES) {
        schedule.n_channels = 2 * groups_of(shape);
        probe_t probe = make_probe(t, shape);
        meet<<<2, shape.block, 0, t->stream>>>(probe, schedule, notes);
        CHECK_PROBE(t, probe, shape.name);
        schedule.first_round += schedule.n_rounds;
    }
}

static void another_shape_on_each_pe(test_t *t)
{
    const notes_t notes = make_notes(t);
    for (int turn = 0; turn < N_SHAPES; turn++) {
        const shape_t &shape = SHAPES[(turn + 3 * t->pe) % N_SHAPES];
        probe_t probe = make_probe(t, shape);
        meet<<<1, shape.block, 0, t->stream>>>(probe, {onehop_n_channels(t->world) - 1, 1, 6 * turn, 6}, notes);
        CHECK_PROBE(t, probe, shape.name);
    }
}

static void blocks_128(test_t *t)
{
    const notes_t notes = make_notes(t);
    probe_t probe = make_probe(t, BLOCK);
    meet<<<128, 32, 0, t->stream>>>(probe, {0, 128, 0, t->simulated ? N_MEETINGS * (t->n_pes + 1) : 1000}, notes);
    CHECK_PROBE(t, probe, "128 blocks");
}

/* Each PE arrives only after the one before it has come back from arriving. */
__global__ void arrive_in_turn(probe_t probe, uint64_t *turn, uint64_t round)
{
    group_t group(probe.scope);
    onehop_dev_t dev = probe.dev;
    if (group.in_grid != 0)
        return;
    if (dev.pe > 0)
        EXPECT_OK(onehop_wait(dev, group.scope, turn, ONEHOP_EQ, round));
    EXPECT_OK(onehop_barrier_arrive(dev, group.scope));
    if (group.rank == 0 && probe.next > 0)
        EXPECT_OK(onehop_signal(dev, turn, ONEHOP_SET, round, probe.next));
}

__global__ void await_the_rest(probe_t probe, uint64_t *turn, uint64_t round)
{
    if (group_t(probe.scope).in_grid != 0)
        return;
    EXPECT_OK(onehop_barrier_wait(probe.dev, probe.scope));
    EXPECT(probe.dev.n_pes == 1 || onehop_load(probe.dev, turn, probe.dev.n_pes - 1) >= round);
}

/* The halves are in two kernels, with a stream-ordered barrier between them, which has counts of its own. */
static void arrive_does_not_wait(test_t *t)
{
    uint64_t *turn = symmetric_array<uint64_t>(t, 1), round = 0;
    for (const shape_t &shape : SHAPES) {
        probe_t probe = make_probe(t, shape);
        arrive_in_turn<<<1, shape.block, 0, t->stream>>>(probe, turn, ++round);
        if (round % 2)
            CHECK_OK(onehop_barrier_on_stream(t->world, t->stream));
        await_the_rest<<<1, shape.block, 0, t->stream>>>(probe, turn, round);
        CHECK_PROBE(t, probe, shape.name);
    }
}

static const test_case_t cases[] = {
    {"each_shape", each_shape, NULL, false},
    {"another_shape_on_each_pe", another_shape_on_each_pe, NULL, false},
    {"one_channel", another_shape_on_each_pe, "channels=1", false},
    {"blocks_128", blocks_128, NULL, false},
    {"arrive_does_not_wait", arrive_does_not_wait, NULL, false},
};
TEST_MAIN(cases)
