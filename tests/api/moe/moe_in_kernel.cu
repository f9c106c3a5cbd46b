/* The device-side calls. */
#include "layer.cuh"

#include <onehop/moe.cuh>

constexpr int ROUNDS = 5;

struct rounds_t {
    experts_t experts[ROUNDS];
    onehop_moe_combine_t combines[ROUNDS];
    bool is_without_first_block;
};

/* No kernel's end comes between a slot's reset and its next use. */
static __global__ void run_layers(onehop_moe_dev_t moe, const __grid_constant__ rounds_t rounds, int count,
                                  onehop_status_t *statuses)
{
    onehop_status_t status = ONEHOP_OK;
    if (rounds.is_without_first_block) {
        moe.dev = onehop_with_timeout(moe.dev, 20'000'000);
        count = blockIdx.x ? count : 0;
        status = ONEHOP_ERR_TIMEOUT;
    }
#pragma unroll 1
    for (int i = 0; i < count; i++) {
        onehop_moe_dispatch_send(moe, rounds.experts[i].dispatch);
        if (onehop_moe_dispatch_receive(moe, rounds.experts[i].dispatch) == ONEHOP_OK)
            rounds.experts[i].run();
        onehop_moe_combine_send(moe, rounds.combines[i]);
        status = onehop_moe_combine_receive(moe, rounds.combines[i]);
    }
    statuses[blockIdx.x * blockDim.x + threadIdx.x] = status;
}

struct launcher_t {
    test_t *t;
    rounds_t rounds = {};
    int count = 0;

    explicit launcher_t(test_t *test) : t(test)
    {
        int blocks;
        CHECK_OK(onehop_max_resident_blocks(t->world, run_layers, 32, 0, &blocks));
        load_experts(t);
    }

    void add(const round_t &round)
    {
        rounds.experts[count] = round.experts;
        rounds.combines[count++] = round.combine;
    }

    void run(const layer_t &layer, int blocks, int threads, onehop_status_t wanted = ONEHOP_OK)
    {
        onehop_moe_dev_t moe = onehop_moe_dev(layer.moe);
        void *statuses = test_device_memory(t, blocks * threads * sizeof(onehop_status_t));
        void *arguments[] = {&moe, &rounds, &count, &statuses};
        CHECK_OK(onehop_launch_on_stream(t->world, run_layers, blocks, threads, arguments, 0, t->stream));
        host_array_t<onehop_status_t> found(t, statuses, blocks * threads);
        for (int i = 0; i < blocks * threads; i++)
            CHECK_THAT(found[i] == wanted, "thread %d has status %d: %s", i, found[i],
                       (onehop_check(t->world), onehop_last_error()));
        count = 0;
    }
};

static void layers_in_one_kernel(test_t *t)
{
    launcher_t launcher(t);
    for (int form = 0; form < 3; form++) {
        onehop_moe_config_t config =
            config_of(2 * t->n_pes, 3, form ? 264 : 640, 3, form ? ONEHOP_BF16 : ONEHOP_FP8_E4M3);
        config.layout = form == 1 ? ONEHOP_MOE_RANK_MAJOR : ONEHOP_MOE_EXPERT_MAJOR;
        layer_t layer(t, config);
        layer.model.weights = weights_t::BY_PE;
        layer.model.tokens = form ? model_t::all_tokens : model_t::any_tokens;
        back_to_back<ROUNDS>(layer, 0, [&](round_t &round) {
            launcher.add(round);
            if (launcher.count == ROUNDS)
                launcher.run(layer, 1 + (t->pe + form) % 3, 32 * (1 + t->pe % 2));
        });
    }
}

static void beside_stream_calls(test_t *t)
{
    launcher_t launcher(t);
    layer_t layer(t, config_of(2 * t->n_pes, 3, 72, 3));
    back_to_back<4>(layer, 0, [&](round_t &round) {
        if ((t->pe + round.model.round) % 2)
            return round.enqueue();
        launcher.add(round);
        launcher.run(layer, 2, 64);
    });
}

template <int MISTAKE> static void refused(test_t *t)
{
    static const char *const words[] = {"blocks of 48 threads", "n_tokens 4", "NULL, misaligned", "NULL, misaligned",
                                        "has no use for"};
    launcher_t launcher(t);
    layer_t layer(t, config_of(t->n_pes, 1, 8, 3));
    layer.model.tokens = model_t::all_tokens;
    round_t round(layer, 0);
    round.dispatch.n_tokens = MISTAKE == 1 ? 4 : round.dispatch.n_tokens;
    round.dispatch.recv_x = MISTAKE == 2 ? nullptr : round.dispatch.recv_x;
    round.dispatch.topk_weights = (float *)((char *)round.weights + (MISTAKE == 3 ? 2 : 0));
    round.dispatch.recv_ids = MISTAKE == 4 ? round.dispatch.recv_sources : nullptr;
    launcher.add(round);
    meet_for_the_last_time(t);
    if (t->pe == 0)
        launcher.run(layer, 2, MISTAKE == 0 ? 48 : 32, ONEHOP_ERR_INVALID);
    await_failure(t, ONEHOP_ERR_INVALID, words[MISTAKE], 0);
}

static void block_stays_away(test_t *t)
{
    launcher_t launcher(t);
    layer_t layer(t, config_of(t->n_pes, 1, 8, 3));
    round_t round(layer, 0);
    launcher.add(round);
    launcher.rounds.is_without_first_block = true;
    meet_for_the_last_time(t);
    if (t->pe == 0)
        launcher.run(layer, 2, 32, ONEHOP_ERR_TIMEOUT);
    await_failure(t, ONEHOP_ERR_TIMEOUT, "for its other blocks in an MoE call", 0);
}

/* What a call on another stream leaves while its last block has yet to start. */
static __global__ void arrive_but_for_one_block(onehop_moe_dev_t moe)
{
    if (blockIdx.x > 0)
        oh_count_block_in(&moe.internal.state->turns, 2);
}

static void two_calls_at_once(test_t *t)
{
    launcher_t launcher(t);
    layer_t layer(t, config_of(t->n_pes, 1, 8, 3));
    round_t round(layer, 0);
    launcher.add(round);
    meet_for_the_last_time(t);
    if (t->pe == 0) {
        arrive_but_for_one_block<<<3, 1, 0, t->stream>>>(onehop_moe_dev(layer.moe));
        launcher.run(layer, 2, 32, ONEHOP_ERR_INVALID);
    }
    await_failure(t, ONEHOP_ERR_INVALID, "ran two calls on one MoE object at once", 0);
}

static const test_case_t cases[] = {
    {"layers_in_one_kernel", layers_in_one_kernel, NULL, false},
    {"beside_stream_calls", beside_stream_calls, NULL, false},
    {"partial_warp", refused<0>, NULL, true},
    {"too_many_tokens", refused<1>, NULL, true},
    {"missing_buffer", refused<2>, NULL, true},
    {"misaligned_weights", refused<3>, NULL, true},
    {"ids_of_expert_major", refused<4>, NULL, true},
    {"block_stays_away", block_stays_away, NULL, true},
    {"two_calls_at_once", two_calls_at_once, NULL, true},
};
TEST_MAIN(cases)
