/* Two nodes of two PEs, on a network whose rails are separate: what still works, and what is refused by name. */
#include "network.cuh"

#include <onehop/moe.h>

constexpr onehop_status_t REFUSED = ONEHOP_ERR_UNSUPPORTED;

static int neighbour(const test_t *t)
{
    return t->pe ^ 1;
}

static int across(const test_t *t)
{
    return far_pe(t) ^ 1;
}

struct refusal_t {
    char words[160];

    refusal_t(int from, int to)
    {
        snprintf(words, sizeof words,
                 "PE %d (NIC mlx5_%d) cannot reach PE %d (NIC mlx5_%d), because the network's rails are separate; %s",
                 from, from % 2, to, to % 2, from / 2 == to / 2 ? "a team that spans nodes" : "send through");
    }
};

__global__ void use_what_is_reached(probe_t probe, onehop_dev_t node, uint64_t *words, int far)
{
    const onehop_dev_t dev = probe.dev;
    const uint64_t stamp = 100 + dev.pe;
    EXPECT_OK(onehop_put_signal(dev, ONEHOP_THREAD, words, &stamp, 8, words + 1, ONEHOP_ADD, 1, far));
    EXPECT_OK(onehop_put_signal(dev, ONEHOP_THREAD, words + 2, &stamp, 8, words + 3, ONEHOP_SET, 1, dev.pe ^ 1));
    EXPECT_OK(onehop_add(dev, words + 4, stamp, far));
    EXPECT_OK(onehop_add(dev, words + 4, 1, dev.pe));
    EXPECT_OK(onehop_add(node, words + 5, stamp, node.pe ^ 1));
    EXPECT_OK(onehop_flush(dev, ONEHOP_THREAD));
    EXPECT_OK(onehop_fence(dev));
    EXPECT_OK(onehop_quiet_all(dev));
    EXPECT_OK(onehop_barrier(dev, ONEHOP_THREAD));
    EXPECT(words[0] == 100u + far && words[1] == 1 && words[4] == 101u + far);
    EXPECT(words[2] == 100u + (dev.pe ^ 1) && words[3] == 1 && words[5] == words[2]);
}

static void own_rail_and_node_work(test_t *t)
{
    onehop_team_t *node;
    CHECK_OK(onehop_team_split_node(t->world, &node));
    probe_t probe = make_probe(t, THREADS);
    use_what_is_reached<<<1, 1, 0, t->stream>>>(probe, onehop_dev(node), symmetric_array<uint64_t>(t, 6), far_pe(t));
    CHECK_PROBE(t, probe, "the rail and the node");
    CHECK_OK(onehop_quiet_on_stream(t->world, t->stream));
    test_barrier(t);
}

static void host_calls_are_refused(test_t *t)
{
    onehop_team_t *world = t->world;
    uint64_t *words = make_target(t), value = 1;
    const int pe = across(t);
    const refusal_t far(t->pe, pe), near(t->pe, neighbour(t));
    CHECK_ERROR(onehop_put_on_stream(world, words, words + 1, 8, pe, t->stream), REFUSED, far.words);
    CHECK_ERROR(onehop_get_on_stream(world, words, words + 1, 8, pe, t->stream), REFUSED, far.words);
    CHECK_ERROR(onehop_put_strided_on_stream(world, words, words + 1, 1, 1, 8, 1, pe, t->stream), REFUSED, far.words);
    CHECK_ERROR(onehop_store_on_stream(world, words, &value, 8, pe, t->stream), REFUSED, far.words);
    CHECK_ERROR(onehop_signal_on_stream(world, words, ONEHOP_SET, 1, pe, t->stream), REFUSED, far.words);
    CHECK_ERROR(onehop_send_on_stream(world, words, 8, pe, t->stream), REFUSED, far.words);
    CHECK_ERROR(onehop_recv_on_stream(world, words, 8, pe, t->stream), REFUSED, far.words);
    for (int target : {pe, neighbour(t)}) {
        const char *words_of = target == pe ? far.words : near.words;
        CHECK_ERROR(onehop_signal_on_stream(world, words, ONEHOP_ADD, 1, target, t->stream), REFUSED, words_of);
        CHECK_ERROR(onehop_atomic_on_stream(world, ONEHOP_ATOMIC_ADD, ONEHOP_U64, words, 1, 0, NULL, target, t->stream),
                    REFUSED, words_of);
    }
    CHECK_OK(onehop_barrier_on_stream(world, t->stream));
    test_barrier(t);
    check_untouched(t, words);
}

/* `buffer` has 8 words, all 0. */
static onehop_alltoallv_args_t alltoallv_in(uint64_t *buffer)
{
    return {sizeof(onehop_alltoallv_args_t), buffer, buffer + 2, (int64_t *)buffer + 4, NULL, NULL, NULL, 8, 2, 2};
}

/* A call that needs every pair of members, and MoE. */
static void check_team_is_refused(test_t *t, onehop_team_t *team, const char *words)
{
    uint64_t *buffer = (uint64_t *)test_device_memory(t, 8 * sizeof *buffer);
    const onehop_alltoallv_args_t args = alltoallv_in(buffer);
    CHECK_ERROR(onehop_alltoallv_on_stream(team, &args, t->stream), REFUSED, words);
    onehop_moe_config_t config = {};
    config.size = sizeof config;
    config.n_experts = 12, config.top_k = 2, config.hidden = 128, config.max_tokens = 4;
    onehop_moe_t *moe;
    CHECK_ERROR(onehop_moe_create(team, &config, &moe), REFUSED, words);
}

static void crossed_team_is_refused(test_t *t)
{
    const char *words = "PE 0 (NIC mlx5_0) and PE 3 (NIC mlx5_1) have the same place";
    onehop_team_t *team;
    CHECK_OK(onehop_team_split(t->world, 0, t->pe < 2 ? t->pe : t->pe ^ 1, &team));
    check_team_is_refused(t, team, words);
    float *values = (float *)test_device_memory(t, sizeof *values);
    CHECK_ERROR(onehop_allreduce_on_stream(team, values, values, 1, ONEHOP_FP32, ONEHOP_SUM, t->stream), REFUSED,
                words);
    CHECK_ERROR(onehop_barrier_on_stream(team, t->stream), REFUSED, words);
}

/* PEs 0 to 2, of which PE 1 reaches no other node. PE 3 gets a team of its own. */
static onehop_team_t *unequal_team(test_t *t)
{
    onehop_team_t *team;
    CHECK_OK(onehop_team_split(t->world, t->pe == 3, t->pe, &team));
    return team;
}

static void unequal_team_is_refused(test_t *t)
{
    onehop_team_t *team = unequal_team(t);
    if (t->pe != 3)
        check_team_is_refused(t, team, "PE 1 (NIC mlx5_1) has no counterpart on the node of PE 2");
}

/* Otherwise PE 1's sum would pair with one that the others have made in place of its refused call. */
static void a_refusal_keeps_its_place(test_t *t)
{
    onehop_team_t *team = unequal_team(t);
    uint64_t *buffer = (uint64_t *)test_device_memory(t, 8 * sizeof *buffer);
    const onehop_alltoallv_args_t args = alltoallv_in(buffer);
    line_up(t);
    if (t->pe == 1)
        CHECK_ERROR(onehop_alltoallv_on_stream(team, &args, t->stream), REFUSED, "no counterpart");
    onehop_allreduce_on_stream(team, buffer, buffer, 1, ONEHOP_U64, ONEHOP_SUM, t->stream);
    await_failure(t, ONEHOP_ERR_MISMATCH, "PE 1 had 1 call refused");
}

/* Each PE in turn is late to put. PE 1 can put only to PE 0, whose heap all can read. */
static void unequal_team_has_a_barrier(test_t *t)
{
    onehop_team_t *team = unequal_team(t);
    uint64_t *words = symmetric_array<uint64_t>(t, 8), seen[3];
    for (uint64_t round = 1; round <= 6 && t->pe != 3; round++) {
        uint64_t *row = words + 4 * (round % 2), stamp = 10 * round + t->pe;
        test_sleep_ms(round % 3 == (uint64_t)t->pe ? 30 : 0);
        CHECK_OK(onehop_store_on_stream(team, row + t->pe, &stamp, sizeof stamp, 0, t->stream));
        CHECK_OK(onehop_barrier_on_stream(team, t->stream));
        CHECK_OK(onehop_get_on_stream(team, seen, row, sizeof seen, 0, t->stream));
        test_finish(t);
        for (int pe = 0; pe < 3; pe++)
            CHECK(seen[pe] == 10 * round + pe);
    }
    test_barrier(t);
}

static void barrier_names_a_pe_with_no_rail(test_t *t)
{
    onehop_team_t *team = unequal_team(t);
    line_up(t);
    if (t->pe == 0 || t->pe == 2)
        onehop_barrier_on_stream(team, t->stream);
    await_failure(t, ONEHOP_ERR_TIMEOUT, "PE 1 did not arrive in stream-ordered barrier 1");
}

/* Each takes another way to the send queue. */
enum call_t { SHORT_PUT, STAGED_PUT, GET, STORE, SET_SIGNAL, ADD_SIGNAL, FETCH_ADD };

__global__ void reach_out(probe_t probe, call_t call, uint64_t *target, int pe)
{
    __shared__ uint64_t staged[8];
    const onehop_dev_t dev = probe.dev;
    if (call == SHORT_PUT || call == STAGED_PUT)
        EXPECT(onehop_put(dev, probe.scope, target, staged, call == SHORT_PUT ? 8 : 32, pe) == REFUSED);
    else if (call == GET)
        EXPECT(onehop_get(dev, probe.scope, target, target + 2, 16, pe) == REFUSED);
    else if (call == STORE)
        EXPECT(onehop_store(dev, target + threadIdx.x % 4, 1, pe) == REFUSED);
    else if (call == FETCH_ADD)
        EXPECT(onehop_fetch_add(dev, (uint32_t *)target, 1, pe) == 0);
    else
        EXPECT(onehop_signal(dev, target, call == SET_SIGNAL ? ONEHOP_SET : ONEHOP_ADD, 1, pe) == REFUSED);
    EXPECT(onehop_quiet(dev) == REFUSED);
}

template <call_t CALL, int PE = 3> static void kernel_is_refused(test_t *t)
{
    uint64_t *target = make_target(t);
    fail_on_pe_0(t, RAGGED_BLOCK, REFUSED, refusal_t(0, PE).words, [&](const probe_t &probe) {
        reach_out<<<1, RAGGED_BLOCK.block, 0, t->stream>>>(probe, CALL, target, PE);
    });
    check_untouched(t, target);
}

static const test_case_t cases[] = {
    {"own_rail_and_node_work", own_rail_and_node_work, NULL, false},
    {"host_calls_are_refused", host_calls_are_refused, NULL, false},
    {"crossed_team_is_refused", crossed_team_is_refused, NULL, false},
    {"unequal_team_is_refused", unequal_team_is_refused, NULL, false},
    {"a_refusal_keeps_its_place", a_refusal_keeps_its_place, NULL, true},
    {"unequal_team_has_a_barrier", unequal_team_has_a_barrier, NULL, false},
    {"barrier_names_a_pe_with_no_rail", barrier_names_a_pe_with_no_rail, "timeout=3s", true},
    {"short_put_is_refused", kernel_is_refused<SHORT_PUT>, NULL, true},
    {"staged_put_is_refused", kernel_is_refused<STAGED_PUT>, NULL, true},
    {"get_is_refused", kernel_is_refused<GET>, NULL, true},
    {"store_is_refused", kernel_is_refused<STORE>, NULL, true},
    {"signal_is_refused", kernel_is_refused<SET_SIGNAL>, NULL, true},
    {"add_signal_on_the_node_is_refused", kernel_is_refused<ADD_SIGNAL, 1>, NULL, true},
    {"atomic_on_the_node_is_refused", kernel_is_refused<FETCH_ADD, 1>, NULL, true},
};
TEST_MAIN(cases)
