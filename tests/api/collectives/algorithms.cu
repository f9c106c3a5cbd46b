/* Every stream-ordered algorithm, forced, on every form of its kernels: whole and ragged buffers, every type and
 * operation, and PEs whose grids differ. The calls follow each other without a pause, half of them from a graph. */
#include "reference.cuh"

#include <stdio.h>

/* The PEs get different limits, which change from call to call. 0 is no limit. */
static void limit_sms(test_t *t, int call)
{
    const int limits[] = {1, 0, 3, 16, 2}, limit = limits[(t->pe + call) % 5];
    char options[32] = "collective_sms=auto";
    if (limit)
        snprintf(options, sizeof options, "collective_sms=%d", limit);
    CHECK_OK(onehop_team_set_options(t->world, options));
}

static void run_together(test_t *t, const order_t &order, call_t *calls, int n_calls, int salt)
{
    auto enqueue = [&](int first, int end) {
        for (int i = first; i < end; i++) {
            limit_sms(t, salt + i);
            CHECK_OK(calls[i].enqueue(t->world, t->stream));
        }
    };
    for (int i = 0; i < n_calls; i++)
        calls[i].allocate(t).fill(t, salt + i);
    cudaGraphExec_t graph = capture(t, [&] { enqueue(0, n_calls / 2); });
    CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
    enqueue(n_calls / 2, n_calls);
    for (int i = 0; i < n_calls; i++)
        calls[i].check(t, order, salt + i);
    test_barrier(t);
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

/* A skew of 1 leaves only some PEs' buffers aligned, so the PEs run different forms in one call. */
static void shapes(test_t *t)
{
    const order_t order(t);
    int salt = 0;
    for (size_t bytes : {16, 1001, 2064, 20496}) {
        call_t calls[2 * N_KINDS] = {};
        for (int i = 0; i < 2 * N_KINDS; i++) {
            const kind_t kind = (kind_t)(i / 2);
            const bool has_parts = kind != ALLREDUCE && kind != BROADCAST, is_long = bytes > 4096;
            const size_t own_bytes = has_parts && is_long ? bytes / t->n_pes / 16 * 16 : bytes;
            const onehop_dtype_t dtype = bytes % 2 ? ONEHOP_I8 : i % 2 ? ONEHOP_I32 : ONEHOP_BF16;
            calls[i] = {kind, 0, dtype, ONEHOP_SUM, (salt + i) % t->n_pes, i % 2, (salt + i) % 3 == 0};
            calls[i].count = own_bytes / calls[i].element();
        }
        run_together(t, order, calls, 2 * N_KINDS, salt);
        salt += 2 * N_KINDS;
    }
}

static void reductions(test_t *t)
{
    const order_t order(t);
    for (int dtype = ONEHOP_BF16; dtype <= ONEHOP_U16; dtype++) {
        const onehop_op_t operations[] = {ONEHOP_SUM, ONEHOP_MIN, ONEHOP_MAX, ONEHOP_PROD,
                                          ONEHOP_AVG, ONEHOP_AND, ONEHOP_OR,  ONEHOP_XOR};
        const int n_calls = dtype >= ONEHOP_I32 ? 8 : 5;
        call_t calls[8] = {};
        for (int i = 0; i < n_calls; i++)
            calls[i] = {(dtype + i) % 4 ? ALLREDUCE : REDUCE_SCATTER,
                        144,
                        (onehop_dtype_t)dtype,
                        operations[i],
                        0,
                        (dtype + i) % 3 == 0};
        run_together(t, order, calls, n_calls, 8 * dtype);
    }
}

/* In place, the shorter buffer may be any PE's part of the longer, and need not be this PE's. */
static void in_place_in_any_part(test_t *t)
{
    const order_t order(t);
    int salt = 0;
    for (size_t count : {1028, 1031})
        for (kind_t kind : {REDUCE_SCATTER, ALLGATHER}) {
            call_t call = {kind, count, ONEHOP_I32, ONEHOP_SUM, 0, 0, true};
            (kind == ALLGATHER ? call.allocate(t).in : call.allocate(t).out) +=
                (t->next - t->pe) * (ptrdiff_t)(count * call.element());
            call.fill(t, ++salt);
            CHECK_OK(call.enqueue(t->world, t->stream));
            call.check(t, order, salt);
        }
}

static void forced(test_t *t, const char *name)
{
    const char *found = onehop_allreduce_algorithm(t->world, 10248, ONEHOP_I16, ONEHOP_MAX);
    CHECK_THAT(strstr(found, name), "the algorithm is %s", found); /* with or without multicast */
    shapes(t);
    reductions(t);
    in_place_in_any_part(t);
}

/* The rail protocol must have run these calls, some with packets and some with bare bytes, and the long ones in several
 * steps. */
static void on_rails(test_t *t, const char *name)
{
    uint32_t steps_before, steps, bare_messages;
    forced(t, name);
    test_count_rail_steps(t, &steps_before, &bare_messages);
    CHECK_THAT(bare_messages > 0 && bare_messages < steps_before, "%u of %u", bare_messages, steps_before);
    call_t calls[N_KINDS] = {};
    for (int kind = 0; kind < N_KINDS; kind++)
        calls[kind] = {(kind_t)kind, 40009u / (kind == ALLREDUCE || kind == BROADCAST ? 1 : t->n_pes),
                       ONEHOP_FP16,  ONEHOP_SUM,
                       t->n_pes - 1, kind % 2,
                       kind % 3 == 0};
    run_together(t, order_t(t), calls, N_KINDS, 1000);
    test_count_rail_steps(t, &steps, &bare_messages);
    CHECK_THAT(steps > steps_before + 2 * N_KINDS, "%u steps", steps - steps_before);
}

/* Only the sums of BF16 and FP16 change. */
static void narrow_partial_sums(test_t *t)
{
    order_t order(t);
    order.rounds_partials = true;
    call_t calls[] = {{ALLREDUCE, 301},
                      {ALLREDUCE, 30011, ONEHOP_FP16},
                      {REDUCE_SCATTER, 1003},
                      {ALLREDUCE, 301, ONEHOP_FP32},
                      {ALLREDUCE, 301, ONEHOP_BF16, ONEHOP_AVG},
                      {ALLREDUCE, 301, ONEHOP_FP16, ONEHOP_PROD},
                      {ALLREDUCE, 301, ONEHOP_FP8_E4M3}};
    run_together(t, order, calls, sizeof calls / sizeof *calls, 0);
}

/* The blocks of the kernel that `call` launches. */
static unsigned blocks_of(test_t *t, call_t call)
{
    cudaGraph_t graph;
    cudaGraphNode_t nodes[8];
    size_t n_nodes = 8;
    call.allocate(t);
    CHECK_CUDA(cudaStreamBeginCapture(t->stream, cudaStreamCaptureModeThreadLocal));
    CHECK_OK(call.enqueue(t->world, t->stream));
    CHECK_CUDA(cudaStreamEndCapture(t->stream, &graph));
    CHECK_CUDA(cudaGraphGetNodes(graph, nodes, &n_nodes));
    unsigned blocks = 0;
    for (size_t i = 0; i < n_nodes; i++) {
        cudaGraphNodeType type;
        cudaKernelNodeParams kernel;
        CHECK_CUDA(cudaGraphNodeGetType(nodes[i], &type));
        if (type != cudaGraphNodeTypeKernel)
            continue;
        CHECK_CUDA(cudaGraphKernelNodeGetParams(nodes[i], &kernel));
        blocks += kernel.gridDim.x;
    }
    CHECK_CUDA(cudaGraphDestroy(graph));
    return blocks;
}

static void grids_keep_to_the_limit(test_t *t)
{
    for (unsigned limit : {5, 0}) {
        CHECK_OK(onehop_team_set_options(t->world, limit ? "collective_sms=5" : "collective_sms=auto"));
        for (int kind = 0; kind < N_KINDS; kind++)
            for (size_t count : {7168, 70001, 700000}) {
                const unsigned blocks = blocks_of(t, {(kind_t)kind, count / t->n_pes});
                CHECK_THAT(blocks >= 1 && blocks <= (limit ? limit : 64), "kind %d takes %u blocks", kind, blocks);
            }
    }
}

#define ROOMY "scratch_size=24M,"
static const test_case_t cases[] = {
    {"one_shot", [](test_t *t) { forced(t, "one-shot"); }, ROOMY "allreduce=one-shot", false},
    {"two_shot", [](test_t *t) { forced(t, "two-shot"); }, ROOMY "allreduce=two-shot", false},
    {"streamed", [](test_t *t) { forced(t, "streamed"); }, "scratch_size=256K,allreduce=streamed", false},
    {"long_one_shot", [](test_t *t) { forced(t, "one-shot"); }, "scratch_size=16K,allreduce=one-shot", false},
    {"tagged_one_shot", [](test_t *t) { forced(t, "tagged-one-shot"); }, "checksums=on,allreduce=one-shot", false},
    {"tagged_two_shot", [](test_t *t) { forced(t, "tagged-two-shot"); }, "checksums=on,allreduce=two-shot", false},
    {"rails", [](test_t *t) { on_rails(t, "rails"); }, "scratch_size=512K,allreduce=two-shot", false},
    {"split_rails", [](test_t *t) { on_rails(t, "split-rails"); }, "scratch_size=512K,allreduce=split-rails", false},
    {"narrow_on_rails", narrow_partial_sums, "scratch_size=1M,partial_sums=16-bit", false},
    {"narrow_on_split_rails", narrow_partial_sums, "scratch_size=1M,partial_sums=16-bit,allreduce=split-rails", false},
    {"grids_keep_to_the_limit", grids_keep_to_the_limit, NULL, false},
};
TEST_MAIN(cases)
