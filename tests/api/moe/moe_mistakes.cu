/* Mistakes and lost PEs are reported by name, and no wrong result passes for a right one. */
#include "layer.cuh"

#include <stdio.h>

#define SHORT_TIMEOUT "timeout=2s"

static onehop_moe_config_t small_config(const test_t *t)
{
    return config_of(2 * t->n_pes, 3, 264, 4);
}

static int culprit(const test_t *t)
{
    return t->n_pes - 1;
}

static void await_failure(test_t *t, onehop_status_t status, const char *words)
{
    await_failure(t, status, words, culprit(t));
}

/* ---- On the host, where they harm nothing ---- */

template <class Change>
static void refused_at_creation(test_t *t, onehop_status_t status, const char *words, Change change)
{
    onehop_moe_config_t config = config_of(2 * t->n_pes, 3, 256, 4, ONEHOP_FP8_E4M3);
    onehop_moe_t *moe = nullptr;
    if (t->pe == culprit(t) || status == ONEHOP_ERR_NOMEM)
        change(config);
    CHECK_ERROR(onehop_moe_create(t->world, &config, &moe), status, words);
    CHECK(!moe);
}

#define INVALID(field, value)                                                                                          \
    refused_at_creation(t, ONEHOP_ERR_INVALID, #field, [&](auto &c) { c.field = (decltype(c.field))(value); })
#define DIFFERENT(field, value) refused_at_creation(t, ONEHOP_ERR_MISMATCH, #field, [&](auto &c) { c.field = value; })

static void bad_configurations(test_t *t)
{
    INVALID(n_experts, 2 * t->n_pes + 1);
    INVALID(n_experts, 0);
    INVALID(top_k, 17);
    INVALID(hidden, 264);
    INVALID(max_tokens, -1);
    INVALID(max_tokens, 4097);
    INVALID(dispatch_dtype, ONEHOP_FP16);
    INVALID(ids_dtype, ONEHOP_U32);
    INVALID(scale_format, 3);
    INVALID(max_sms, -1);
    INVALID(no_expert, 1);
    DIFFERENT(n_experts, 4 * t->n_pes);
    DIFFERENT(top_k, 2);
    DIFFERENT(hidden, 128);
    DIFFERENT(max_tokens, 5);
    DIFFERENT(dispatch_dtype, ONEHOP_BF16);
    DIFFERENT(scale_format, ONEHOP_MOE_SCALE_POW2);
    DIFFERENT(layout, ONEHOP_MOE_RANK_MAJOR);
    DIFFERENT(direct, 1);
    DIFFERENT(expert_buffer, 1);
    refused_at_creation(t, ONEHOP_ERR_NOMEM, "ONEHOP_HEAP_SIZE",
                        [](auto &c) { c.hidden = 1 << 18, c.max_tokens = 4096; });
    onehop_moe_t *moe;
    onehop_moe_config_t config = small_config(t);
    CHECK_ERROR(onehop_moe_create(t->world, t->pe ? &config : nullptr, &moe), ONEHOP_ERR_INVALID, "`config` is NULL");
    CHECK_ERROR(onehop_moe_create(t->world, &config, t->pe ? &moe : nullptr), ONEHOP_ERR_INVALID, "`moe` is NULL");
    CHECK_OK(onehop_moe_destroy(nullptr));
    config.size = offsetof(onehop_moe_config_t, scale_format); /* a caller that knows only the first fields */
    config.layout = (onehop_moe_layout_t)1;
    CHECK_OK(onehop_moe_create(t->world, &config, &moe)); /* which is left to onehop_finalize */
}

/* Each takes more than half of the heap. */
static void scratch_is_returned(test_t *t)
{
    for (int i = 0; i < 3; i++) {
        onehop_moe_config_t config = config_of(t->n_pes, 1, 4096, 16);
        config.expert_buffer = 1;
        config.n_experts = (40 << 20) / (4096 * 2 * 16) / t->n_pes * t->n_pes;
        CHECK(onehop_moe_heap_bytes(layer_t(t, config).moe) > 32 << 20);
    }
}

static void bad_arguments(test_t *t)
{
    load_experts(t);
    layer_t layer(t, small_config(t));
    layer.model.tokens = model_t::all_tokens;
    round_t round(layer, 0);
    alignas(16) char on_host[16];
#define REFUSED(call, field, value, words)                                                                             \
    do {                                                                                                               \
        auto args = round.call;                                                                                        \
        args.field = (decltype(args.field))(value);                                                                    \
        CHECK_ERROR(onehop_moe_##call(layer.moe, &args, t->stream), ONEHOP_ERR_INVALID, words);                        \
    } while (0)
    REFUSED(dispatch, n_tokens, 5, "max_tokens, 4");
    REFUSED(dispatch, n_tokens, -1, "n_tokens is -1");
    REFUSED(dispatch, phase, 3, "phase is 3");
    REFUSED(dispatch, x, nullptr, "`x`");
    REFUSED(dispatch, x, (char *)round.x + 2, "aligned to 16");
    REFUSED(dispatch, topk_ids, (char *)round.ids + 4, "aligned to 8");
    REFUSED(dispatch, recv_counts, nullptr, "`recv_counts`");
    REFUSED(dispatch, x, round.dispatch.recv_x, "overlap");
    REFUSED(dispatch, x_scales, round.x_scales, "ONEHOP_FP8_E4M3");
    REFUSED(dispatch, recv_ids, round.ids, "ONEHOP_MOE_RANK_MAJOR");
    REFUSED(combine, n_tokens, 5, "max_tokens, 4");
    REFUSED(combine, expert_out, nullptr, "`expert_out`");
    REFUSED(combine, out, round.experts.out, "overlap");
    if (t->simulated) /* some GPUs reach pageable memory */
        REFUSED(combine, out, on_host, "device pointer");
    void *buffer;
    CHECK_ERROR(onehop_moe_dispatch(nullptr, &round.dispatch, t->stream), ONEHOP_ERR_INVALID, "NULL");
    CHECK_ERROR(onehop_moe_combine(layer.moe, nullptr, t->stream), ONEHOP_ERR_INVALID, "NULL");
    CHECK_ERROR(onehop_moe_expert_buffer(layer.moe, &buffer), ONEHOP_ERR_INVALID, "`expert_buffer`");
    round.run();
}

/* ---- On the device, where they fail the world. A good round comes first, so that old rows are there to be misread.
 * ---- */

struct second_round_t {
    layer_t layer;
    round_t first, round;

    static layer_t &filled(layer_t &layer, weights_t weights)
    {
        load_experts(layer.t);
        layer.model.tokens = model_t::all_tokens;
        layer.model.weights = weights;
        layer.model.id = [](const model_t &model, int, int token,
                            int topk_slot) { /* the odd tokens need the culprit */
                                             return (int64_t)(token % 2 && topk_slot == 1 ? model.config.n_experts - 1
                                                                                          : topk_slot % 2);
        };
        return layer;
    }

    explicit second_round_t(test_t *t, weights_t weights = weights_t::AT_DISPATCH)
        : layer(t, small_config(t)), first(filled(layer, weights), 0), round(layer, 1)
    {
        first.run();
        meet_for_the_last_time(t);
    }

    void dispatch() const
    {
        CHECK_OK(round.enqueue_dispatch());
        round.enqueue_experts();
        round.check_dispatch();
        meet_for_the_last_time(layer.t);
    }
};

template <int64_t ID> static void id_out_of_range(test_t *t)
{
    second_round_t s(t);
    const int64_t id = ID ? ID : 2 * t->n_pes;
    if (t->pe == culprit(t))
        test_upload(t, (int64_t *)s.round.ids + 2 * 3 + 1, &id, sizeof id);
    s.round.enqueue_dispatch();
    char words[64];
    snprintf(words, sizeof words, "id %lld in topk_ids[2][1]", (long long)id);
    await_failure(t, ONEHOP_ERR_INVALID, words);
    s.round.check_zero_counts();
    host_array_t<unsigned char> rows(t, s.round.dispatch.recv_x, s.round.all_rows() * 2 * 264);
    for (size_t i = 0; i < s.round.all_rows() * 2 * 264; i++)
        CHECK(rows[i] == UNTOUCHED);
}

/* A fused MoE kernel would index its weights with whatever the buffer held before. */
static void failure_leaves_no_stale_ids(test_t *t)
{
    onehop_moe_config_t config = small_config(t);
    config.layout = ONEHOP_MOE_RANK_MAJOR;
    config.no_expert = config.n_experts;
    layer_t layer(t, config);
    layer.model.tokens = model_t::all_tokens;
    round_t round(layer, 0);
    const int64_t id = config.n_experts;
    if (t->pe == culprit(t))
        test_upload(t, round.ids, &id, sizeof id);
    meet_for_the_last_time(t);
    round.enqueue_dispatch();
    await_failure(t, ONEHOP_ERR_INVALID, "in topk_ids[0][0]");
    round.check_zero_counts();
    for (size_t row = 0; row < round.all_rows(); row++)
        round.check_ranks(row, -1, -1);
}

/* The second would overwrite rows that the others, who are slow, have not read. A replay passes no check on the host.
 */
static void dispatch_twice(test_t *t)
{
    second_round_t s(t);
    round_t next(s.layer, 2);
    cudaGraphExec_t graph = capture(t, [&] { CHECK_OK(next.enqueue_dispatch()); });
    const onehop_moe_internal inside = onehop_moe_dev(s.layer.moe).internal;
    const size_t bytes = (size_t)t->n_pes * inside.max_tokens * inside.dispatch_stride;
    CHECK_OK(s.round.enqueue_dispatch(ONEHOP_MOE_SEND));
    test_barrier(t);
    if (t->pe == culprit(t) || inside.routes) /* across nodes it needs its relay */
        CHECK_OK(s.round.enqueue_dispatch(ONEHOP_MOE_RECV));
    test_barrier(t);
    host_array_t<char> before(t, inside.dispatch_slots, bytes);
    meet_for_the_last_time(t);
    if (t->pe == culprit(t))
        CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
    await_failure(t, ONEHOP_ERR_INVALID, "began a dispatch out of turn, when a combine was due");
    CHECK(memcmp(before.items, host_array_t<char>(t, inside.dispatch_slots, bytes).items, bytes) == 0);
    if (t->pe == culprit(t))
        next.check_zero_counts();
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

/* The second would leave rows in slots that the others take for the next round's. */
static void combine_twice(test_t *t)
{
    second_round_t s(t);
    if (t->pe == culprit(t))
        CHECK_OK(s.first.enqueue_combine());
    await_failure(t, ONEHOP_ERR_INVALID, "began a combine out of turn, when a dispatch was due");
    const onehop_moe_internal inside = onehop_moe_dev(s.layer.moe).internal;
    host_array_t<unsigned char> slots(t, inside.combine_slots, 4 * 3 * inside.combine_stride);
    for (size_t i = 0; i < 4 * 3 * inside.combine_stride; i++)
        CHECK(slots[i] == 0xff);
    CHECK(s.first.check_combine(true) == (t->pe == culprit(t) ? 4 * 264 : 0));
}

/* Its next round would pair with the others' earlier one. */
static void skips_refused_round(test_t *t)
{
    second_round_t s(t);
    if (t->pe == culprit(t))
        CHECK_ERROR(onehop_moe_dispatch(s.layer.moe, nullptr, t->stream), ONEHOP_ERR_INVALID, "NULL");
    s.round.enqueue_dispatch();
    await_failure(t, ONEHOP_ERR_MISMATCH, "had 1 MoE dispatch refused");
    s.round.check_zero_counts();
}

/* The second round's combine would be in turn, and return its rows for the first. */
static void skips_combine_and_dispatch(test_t *t)
{
    second_round_t s(t);
    s.dispatch();
    if (t->pe == culprit(t)) {
        CHECK_ERROR(onehop_moe_combine(s.layer.moe, nullptr, t->stream), ONEHOP_ERR_INVALID, "NULL");
        CHECK(onehop_moe_dispatch(s.layer.moe, nullptr, t->stream) == ONEHOP_ERR_INVALID);
    }
    s.round.enqueue_combine();
    await_failure(t, ONEHOP_ERR_INVALID, "began a dispatch out of turn, when a combine was due");
}

/* To skip these would be to call out of turn, so one PE may repeat them. */
static void repeats_refused_phases(test_t *t)
{
    second_round_t s(t);
    onehop_moe_dispatch_t bad = s.round.dispatch;
    bad.phase = ONEHOP_MOE_RECV;
    bad.recv_x = nullptr;
    CHECK_OK(s.round.enqueue_dispatch(ONEHOP_MOE_SEND));
    if (t->pe == culprit(t)) {
        CHECK_ERROR(onehop_moe_dispatch(s.layer.moe, &bad, t->stream), ONEHOP_ERR_INVALID, "`recv_x`");
        CHECK_ERROR(onehop_moe_dispatch(s.layer.moe, nullptr, t->stream), ONEHOP_ERR_INVALID, "NULL");
    }
    CHECK_OK(s.round.enqueue_dispatch(ONEHOP_MOE_RECV));
    s.round.enqueue_experts();
    if (t->pe == culprit(t))
        CHECK_ERROR(onehop_moe_combine(s.layer.moe, nullptr, t->stream), ONEHOP_ERR_INVALID, "NULL");
    CHECK_OK(s.round.enqueue_combine());
    CHECK(s.round.check_combine() == 0);
    round_t(s.layer, 2).run();
}

static void receive_before_send(test_t *t)
{
    second_round_t s(t);
    if (t->pe == culprit(t))
        CHECK_OK(s.round.enqueue_dispatch(ONEHOP_MOE_RECV));
    await_failure(t, ONEHOP_ERR_INVALID, "the RECV phase of a dispatch out of turn");
}

template <int MISTAKE> static void combine_unlike_dispatch(test_t *t)
{
    static const char *const words[] = {"n_tokens 3, after a dispatch of 4", "weighted already", "to neither"};
    second_round_t s(t, MISTAKE == 2 ? weights_t::AT_COMBINE : weights_t::AT_DISPATCH);
    s.dispatch();
    if (t->pe == culprit(t)) {
        s.round.combine.n_tokens -= MISTAKE == 0;
        s.round.combine.topk_weights = MISTAKE == 1 ? s.round.weights : nullptr;
    }
    s.round.enqueue_combine();
    await_failure(t, ONEHOP_ERR_INVALID, words[MISTAKE]);
    CHECK(s.round.check_combine(true) >= 2 * 264);
}

static void absent_from_dispatch(test_t *t)
{
    second_round_t s(t);
    if (t->pe != culprit(t))
        s.round.enqueue();
    await_failure(t, ONEHOP_ERR_TIMEOUT, "did not send its routing for MoE dispatch 2");
    if (t->pe == culprit(t)) {
        CHECK_ERROR(s.round.enqueue_dispatch(), ONEHOP_ERR_TIMEOUT, "MoE dispatch");
        CHECK_ERROR(s.round.enqueue_combine(), ONEHOP_ERR_TIMEOUT, "MoE dispatch");
    }
    s.round.check_zero_counts();
    CHECK(s.round.check_combine(true) == 4 * 264);
}

/* Its last rows are still in the slots. PE 0 has no tokens, runs on, and must not blame those who are stuck. */
template <weights_t WEIGHTS> static void absent_from_combine(test_t *t)
{
    second_round_t s(t, WEIGHTS);
    s.round.model.tokens = [](const model_t &, int pe) { return pe ? 4 : 0; };
    s.round.fill(1);
    s.dispatch();
    if (t->pe != culprit(t)) {
        CHECK_OK(s.round.enqueue_combine());
        s.first.enqueue_dispatch();
    }
    await_failure(t, ONEHOP_ERR_TIMEOUT, "did not send a row of MoE combine 2");
    CHECK(s.round.check_combine(true) >= (t->pe ? 2 * 264 : 0));
}

static const test_case_t cases[] = {
    {"bad_configurations", bad_configurations, NULL, false},
    {"scratch_is_returned", scratch_is_returned, NULL, false},
    {"bad_arguments", bad_arguments, NULL, false},
    {"id_too_large", id_out_of_range<0>, NULL, true},
    {"id_negative", id_out_of_range<-2>, NULL, true},
    {"id_beyond_32_bits", id_out_of_range<(INT64_C(1) << 32) + 1>, NULL, true},
    {"failure_leaves_no_stale_ids", failure_leaves_no_stale_ids, NULL, true},
    {"dispatch_twice", dispatch_twice, NULL, true},
    {"combine_twice", combine_twice, NULL, true},
    {"skips_refused_round", skips_refused_round, NULL, true},
    {"skips_combine_and_dispatch", skips_combine_and_dispatch, NULL, true},
    {"repeats_refused_phases", repeats_refused_phases, NULL, false},
    {"receive_before_send", receive_before_send, NULL, true},
    {"other_token_count", combine_unlike_dispatch<0>, NULL, true},
    {"weights_twice", combine_unlike_dispatch<1>, NULL, true},
    {"no_weights", combine_unlike_dispatch<2>, NULL, true},
    {"absent_from_dispatch", absent_from_dispatch, SHORT_TIMEOUT, true},
    {"absent_from_combine", absent_from_combine<weights_t::AT_DISPATCH>, SHORT_TIMEOUT, true},
    {"absent_from_combine_per_expert", absent_from_combine<weights_t::AT_COMBINE>, SHORT_TIMEOUT, true},
};
TEST_MAIN(cases)
