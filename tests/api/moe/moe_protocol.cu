/* Schedules that break a weaker protocol: docs/internals/moe.md has the rule that each case needs. */
#include "layer.cuh"

#include "base/gpu/ptx.cuh"
#include "device/moe/layout.h"
#include "sim/include/gpusim.h"

#include <dlfcn.h>

#define SIMULATOR_CALL(name) ((decltype(&name))dlsym(RTLD_DEFAULT, #name))

static void pause_if(test_t *t, bool is_slow, int milliseconds = 60)
{
    if (is_slow) {
        test_finish(t);
        test_sleep_ms(milliseconds);
    }
}

/* The slow PE has sent, so its peers run on as far as the protocol lets them before it reads anything. */
static void with_slow_reader(const round_t &round, bool is_slow)
{
    CHECK_OK(round.enqueue_dispatch(ONEHOP_MOE_SEND));
    pause_if(round.t, is_slow);
    CHECK_OK(round.enqueue_dispatch(ONEHOP_MOE_RECV));
    round.enqueue_experts();
    CHECK_OK(round.enqueue_combine(ONEHOP_MOE_SEND));
    pause_if(round.t, is_slow);
    CHECK_OK(round.enqueue_combine(ONEHOP_MOE_RECV));
}

static __global__ void stay_busy(uint64_t nanoseconds)
{
    for (uint64_t start = oh_clock_ns(); oh_clock_ns() - start < nanoseconds;)
        __nanosleep(1'000'000);
}

/* Loading the MoE kernels waits for a running kernel, so in a process's first creation PE 0 resets its slots late. It
 * would erase the rows of a peer that had gone ahead. */
static void late_to_reset(test_t *t)
{
    load_experts(t);
    cudaStream_t other;
    CHECK_CUDA(cudaStreamCreateWithFlags(&other, cudaStreamNonBlocking));
    if (t->pe == 0)
        stay_busy<<<1, 1, 0, other>>>(400'000'000);
    layer_t layer(t, config_of(t->n_pes, 1, 8, 2));
    layer.model.tokens = model_t::all_tokens;
    layer.model.id = [](const model_t &, int, int, int) { return INT64_C(0); };
    round_t(layer, 0).run();
    CHECK_CUDA(cudaStreamDestroy(other));
}

/* With no rows to wait for, a peer sends its next table while this one is unread. */
static void table_before_the_last_is_read(test_t *t)
{
    load_experts(t);
    layer_t layer(t, config_of(t->n_pes, 2, 8, 3));
    layer.model.tokens = [](const model_t &model, int) { return model.round % 3 == 2 ? 3 : 0; };
    back_to_back<6>(layer, 0, [&](round_t &round) { with_slow_reader(round, t->pe == 1); });
}

/* Many table entries, all different from those of two rounds ago, which --check lands in any order. */
static void table_lands_in_parts(test_t *t)
{
    load_experts(t);
    layer_t layer(t, config_of(40 * t->n_pes, 2, 8, 40));
    layer.model.tokens = model_t::all_tokens;
    back_to_back<4>(layer, 0, [](round_t &round) { round.enqueue(); });
}

/* Its return is all that keeps the source from overwriting it. */
static void row_of_weight_zero(test_t *t)
{
    load_experts(t);
    layer_t layer(t, config_of(t->n_pes, 1, 264, 2));
    layer.model.tokens = [](const model_t &, int pe) { return pe == 0 ? 2 : 0; };
    layer.model.id = [](const model_t &model, int, int, int) { return (int64_t)model.n_pes - 1; };
    layer.model.weights = weights_t::ALL_ZERO;
    back_to_back<4>(layer, 0, [&](round_t &round) { with_slow_reader(round, t->pe == t->n_pes - 1); });
}

/* A late reset would erase the next round's row. */
static void same_slots_every_round(test_t *t)
{
    load_experts(t);
    for (onehop_moe_layout_t layout : {ONEHOP_MOE_EXPERT_MAJOR, ONEHOP_MOE_RANK_MAJOR}) {
        onehop_moe_config_t config = config_of(t->n_pes, 2, 264, 2);
        config.layout = layout;
        layer_t layer(t, config);
        layer.model.tokens = model_t::all_tokens;
        layer.model.id = [](const model_t &model, int pe, int, int topk_slot) {
            return (int64_t)(model.n_pes - 1 - pe + topk_slot) % model.n_pes;
        };
        back_to_back<8>(layer, 0, [](round_t &round) { round.enqueue(); });
    }
}

static __global__ void run_experts_early(experts_t experts)
{
#if __CUDA_ARCH__ >= 900
    cudaGridDependencySynchronize();
#endif
    experts.run();
}

/* With the experts as a dependent launch too, only such launches lie between a slot's reset and its next row. */
static void dependent_launches_only(test_t *t)
{
    cudaFuncAttributes kernel;
    CHECK_CUDA(cudaFuncGetAttributes(&kernel, run_experts_early));
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t launch = {1, 32, 0, t->stream, &early, kernel.ptxVersion >= 90};
    layer_t layer(t, config_of(t->n_pes, 2, 264, 2));
    layer.model.tokens = model_t::all_tokens;
    back_to_back<8>(layer, 0, [&](round_t &round) {
        CHECK_OK(round.enqueue_dispatch());
        CHECK_CUDA(cudaLaunchKernelEx(&launch, run_experts_early, round.experts));
        CHECK_OK(round.enqueue_combine());
    });
}

/* Once a phase has ended its inputs are the caller's again, though a slow peer has yet to read anything. */
static void inputs_change_at_once(test_t *t)
{
    load_experts(t);
    onehop_moe_config_t config = config_of(t->n_pes, 2, 2056, 3);
    config.expert_buffer = 1;
    layer_t layer(t, config);
    layer.model.weights = weights_t::AT_COMBINE;
    layer.model.tokens = [](const model_t &, int pe) { return pe == 0 ? 3 : 0; };
    back_to_back<2>(layer, 0, [&](round_t &round) {
        CHECK_OK(round.enqueue_dispatch(ONEHOP_MOE_SEND));
        CHECK_CUDA(cudaMemsetAsync(round.x, 0x55, 3 * 2 * config.hidden, t->stream));
        CHECK_CUDA(cudaMemsetAsync(round.ids, 0x55, 3 * 2 * sizeof(int64_t), t->stream));
        CHECK_OK(round.enqueue_dispatch(ONEHOP_MOE_RECV));
        round.enqueue_experts();
        pause_if(t, t->pe == 0);
        CHECK_OK(round.enqueue_combine());
        CHECK_CUDA(cudaMemsetAsync(round.experts.out, 0x55, round.all_rows() * 2 * config.hidden, t->stream));
    });
}

/* The last two PEs take turns at filling one slot of PE 0, and the first of them has each write land twice. */
static void write_lands_twice(test_t *t)
{
    load_experts(t);
    for (weights_t weights : {weights_t::AT_COMBINE, weights_t::AT_DISPATCH}) {
        onehop_moe_config_t config = config_of(t->n_pes, 1, 264, 1);
        config.direct = 1;
        layer_t layer(t, config);
        layer.model.weights = weights;
        layer.model.tokens = [](const model_t &, int pe) { return pe == 0 ? 1 : 0; };
        layer.model.id = [](const model_t &model, int, int, int) { return (int64_t)model.n_pes - 2 + model.round % 2; };
        if (t->pe == t->n_pes - 2 && SIMULATOR_CALL(gpusim_set_nic))
            CHECK(SIMULATOR_CALL(gpusim_set_nic)("GPUSIM_NIC_REPEAT_MS", "300"));
        back_to_back<2>(layer, 0, [&](round_t &round) {
            CHECK_OK(round.enqueue_dispatch());
            round.enqueue_experts();
            pause_if(t, t->pe == 0 && round.model.round == 1, 600);
            CHECK_OK(round.enqueue_combine());
        });
        test_barrier(t); /* a PE that ran ahead would call off the repeat before it is due */
        if (SIMULATOR_CALL(gpusim_set_nic))
            CHECK(SIMULATOR_CALL(gpusim_set_nic)("GPUSIM_NIC_REPEAT_MS", nullptr));
    }
}

/* Makes it seem that so many rounds have been, and that almost 2^32 chunks have come back to each slot. */
static void age(const layer_t &layer, uint64_t rounds)
{
    test_t *t = layer.t;
    const onehop_moe_internal inside = onehop_moe_dev(layer.moe).internal;
    const uint64_t turns = rounds * OH_MOE_TURNS << OH_MOE_ARRIVAL_BITS, chunks = UINT32_MAX - 2;
    test_upload(t, &inside.state->turns, &turns, sizeof turns);
    for (int pe = 0; inside.routes && pe < t->n_pes; pe++)
        test_upload(t, inside.tables_arrived + pe, &rounds, sizeof rounds);
    for (uint32_t slot = 0; inside.routes && slot < inside.max_tokens * inside.top_k; slot++) {
        test_upload(t, inside.net_chunks_arrived + slot, &chunks, sizeof chunks);
        test_upload(t, inside.net_chunks_due + slot, &chunks, sizeof(uint32_t));
    }
    test_barrier(t);
}

static void counters_wrap(test_t *t)
{
    load_experts(t);
    for (int bit = 31; bit <= 33; bit++) {
        layer_t layer(t, config_of(t->n_pes, 2, 264, 2));
        layer.model.weights = weights_t::BY_PE;
        age(layer, (UINT64_C(1) << bit) - 4);
        back_to_back<7>(layer, bit,
                        [&](round_t &round) { with_slow_reader(round, t->pe == 1 && round.model.round == bit + 3); });
    }
}

/* Every other token crosses the network, which takes more requests than one post may hold. */
static void scattered_tokens(test_t *t)
{
    load_experts(t);
    layer_t layer(t, config_of(t->n_pes, 1, 8, 40));
    layer.model.tokens = model_t::all_tokens;
    layer.model.id = [](const model_t &model, int, int token, int) {
        return (int64_t)(token + model.round) % 2 * (model.n_pes - 1);
    };
    back_to_back<2>(layer, 0, [](round_t &round) { round.enqueue(); });
}

static uint64_t bytes_sent(test_t *t)
{
    gpusim_counters_t gpu;
    gpusim_nic_counters_t nics;
    test_barrier(t);
    SIMULATOR_CALL(gpusim_read_counters)(&gpu);
    SIMULATOR_CALL(gpusim_read_nic_counters)(-1, &nics);
    test_barrier(t);
    for (uint64_t bytes : gpu.bytes_into)
        nics.bytes_sent += bytes;
    return nics.bytes_sent;
}

static void padding_moves_nothing(test_t *t)
{
    load_experts(t);
    for (onehop_moe_layout_t layout : {ONEHOP_MOE_EXPERT_MAJOR, ONEHOP_MOE_RANK_MAJOR}) {
        onehop_moe_config_t config = config_of(2 * t->n_pes, 4, 4096, 4);
        config.layout = layout;
        config.no_expert = config.n_experts;
        layer_t layer(t, config);
        layer.model.tokens = model_t::all_tokens;
        layer.model.id = [](const model_t &, int, int, int) { return INT64_C(-1); };
        uint64_t before = t->simulated ? bytes_sent(t) : 0;
        round_t(layer, 0).run();
        CHECK(!t->simulated || bytes_sent(t) - before < 1024);
    }
}

static const test_case_t cases[] = {
    {"late_to_reset", late_to_reset, NULL, false},
    {"table_before_the_last_is_read", table_before_the_last_is_read, NULL, false},
    {"table_lands_in_parts", table_lands_in_parts, NULL, false},
    {"row_of_weight_zero", row_of_weight_zero, NULL, false},
    {"same_slots_every_round", same_slots_every_round, NULL, false},
    {"dependent_launches_only", dependent_launches_only, NULL, false},
    {"inputs_change_at_once", inputs_change_at_once, NULL, false},
    {"write_lands_twice", write_lands_twice, NULL, false},
    {"counters_wrap", counters_wrap, NULL, false},
    {"scattered_tokens", scattered_tokens, "queue_depth=16", false},
    {"padding_moves_nothing", padding_moves_nothing, NULL, false},
};
TEST_MAIN(cases)
