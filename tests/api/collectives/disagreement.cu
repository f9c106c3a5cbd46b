/* PEs that disagree, or skip a refused call: every PE learns of it by the end of the call itself. */
#include "capture.cuh"
#include "device/refusals.cuh"
#include "reference.cuh"

static void disagree(test_t *t, call_t usual, call_t odd, const char *words)
{
    call_t &own = t->pe == t->n_pes - 1 ? odd : usual;
    call_t{ALLREDUCE, 100}.run(t, order_t(t), 0);
    own.allocate(t).fill(t, 1);
    line_up(t);
    double start = test_seconds();
    own.enqueue(t->world, t->stream);
    test_finish(t);
    CHECK_ERROR(onehop_check(t->world), ONEHOP_ERR_MISMATCH, words);
    CHECK_ERROR(onehop_check(t->world), ONEHOP_ERR_MISMATCH, test_pe_name(t->n_pes - 1));
    CHECK(test_seconds() - start < 30);
}

static void refuse(test_t *t, call_t call)
{
    call.out = nullptr;
    CHECK_ERROR(call.enqueue(t->world, t->stream), ONEHOP_ERR_INVALID, "`out`");
}

static void expect_refusal_named(test_t *t, const char *words)
{
    test_finish(t);
    CHECK_ERROR(onehop_check(t->world), ONEHOP_ERR_MISMATCH, words);
    CHECK(onehop_blamed_pe(t->world) == t->n_pes - 1);
}

enum next_call_t { EAGER, CAPTURED_EARLIER, CAPTURED_WITH_IT };

/* The last PE's next call is equal to the one that its peers are in. */
template <kind_t KIND, size_t COUNT, next_call_t NEXT> static void skips_refused(test_t *t)
{
    const bool is_culprit = t->pe == t->n_pes - 1;
    call_t call = {KIND, COUNT};
    call.run(t, order_t(t), 0);
    cudaGraphExec_t graph = capture(t, [&] {
        if (is_culprit && NEXT == CAPTURED_WITH_IT)
            refuse(t, call);
        CHECK_OK(call.enqueue(t->world, t->stream));
    });
    line_up(t);
    if (is_culprit && NEXT != CAPTURED_WITH_IT)
        refuse(t, call);
    if (NEXT == EAGER)
        call.enqueue(t->world, t->stream);
    else
        CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
    expect_refusal_named(t, "had 1 call refused");
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

static void skips_one_more(test_t *t)
{
    call_t call = {ALLREDUCE, 100};
    call.allocate(t).fill(t, 0);
    refuse(t, call);
    line_up(t);
    if (t->pe == t->n_pes - 1)
        CHECK_ERROR(onehop_allreduce_rmsnorm_on_stream(t->world, NULL, t->stream), ONEHOP_ERR_INVALID, "NULL");
    call.enqueue(t->world, t->stream);
    expect_refusal_named(t, "had 2 calls refused");
}

/* The last PE makes no further call that moves data. */
template <bool ON_STREAM> static void skips_to_barrier(test_t *t)
{
    call_t call = {ALLREDUCE, 3000};
    call.allocate(t).fill(t, 0);
    line_up(t);
    if (t->pe == t->n_pes - 1)
        refuse(t, call);
    else
        call.enqueue(t->world, t->stream);
    if (ON_STREAM)
        onehop_barrier_on_stream(t->world, t->stream);
    line_up(t);
    expect_refusal_named(t, "had 1 call refused");
}

static void differs_after_refusals(test_t *t)
{
    call_t call = {ALLREDUCE, t->pe ? 100u : 99u};
    call.allocate(t).fill(t, 0);
    refuse(t, call);
    line_up(t);
    call.enqueue(t->world, t->stream);
    test_finish(t);
    CHECK_ERROR(onehop_check(t->world), ONEHOP_ERR_MISMATCH, "are in different calls");
}

/* Each PE has its own way: eagerly, or in a graph that also holds the next call. */
static void all_refused(test_t *t)
{
    order_t order(t);
    for (call_t call : {call_t{ALLREDUCE, 3000}, call_t{ALLGATHER, 9000}}) {
        call.allocate(t);
        auto body = [&] {
            refuse(t, call);
            refuse(t, call);
            CHECK_OK(call.enqueue(t->world, t->stream));
        };
        cudaGraphExec_t graph = capture(t, body);
        for (int round = 0; round < 2; round++) {
            call.fill(t, round);
            if ((t->pe + round) % 2)
                CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
            else
                body();
            call.check(t, order, round);
        }
        call.run(t, order, 2);
        test_barrier(t);
        CHECK_CUDA(cudaGraphExecDestroy(graph));
    }
}

/* A graph that never runs has skipped nothing. */
static void refused_in_abandoned_capture(test_t *t)
{
    order_t order(t);
    call_t call = {ALLREDUCE, 100};
    call.allocate(t).fill(t, 0);
    if (t->pe == 0) {
        cudaGraph_t graph;
        CHECK_CUDA(cudaStreamBeginCapture(t->stream, cudaStreamCaptureModeThreadLocal));
        refuse(t, call);
        CHECK(cudaStreamQuery(t->stream) == cudaErrorStreamCaptureUnsupported);
        refuse(t, call);
        CHECK_ERROR(call.enqueue(t->world, t->stream), ONEHOP_ERR_CUDA, "Invalidated");
        CHECK(cudaStreamEndCapture(t->stream, &graph) == cudaErrorStreamCaptureInvalidated);
        cudaGetLastError();
    }
    call.run(t, order, 1);
}

/* The legacy stream cannot be used while a blocking stream is being captured. */
static void cuda_refuses_barrier(test_t *t)
{
    line_up(t);
    if (t->pe == 0) {
        cudaStream_t blocking;
        cudaGraph_t graph;
        CHECK_CUDA(cudaStreamCreate(&blocking));
        CHECK_CUDA(cudaStreamBeginCapture(blocking, cudaStreamCaptureModeThreadLocal));
        CHECK(onehop_barrier_on_stream(t->world, cudaStreamLegacy) == ONEHOP_ERR_CUDA);
        if (cudaStreamEndCapture(blocking, &graph) == cudaSuccess)
            CHECK_CUDA(cudaGraphDestroy(graph));
        cudaGetLastError();
        CHECK_CUDA(cudaStreamDestroy(blocking));
    }
    await_failure(t, ONEHOP_ERR_CUDA, "PE 0, in onehop_barrier_on_stream");
}

static const test_case_t cases[] = {
    {"count",
     [](test_t *t) {
         disagree(t, {ALLREDUCE, 4000}, {ALLREDUCE, 3999}, "an AllReduce of 3999 BF16 (sum)");
     },
     NULL, true},
    {"algorithm",
     [](test_t *t) {
         disagree(t, {ALLREDUCE, 8}, {ALLREDUCE, 300000}, "of 300000 BF16");
     },
     NULL, true},
    {"no_count",
     [](test_t *t) {
         disagree(t, {ALLREDUCE, 8}, {ALLREDUCE, 0}, "of 0 BF16");
     },
     NULL, true},
    {"type",
     [](test_t *t) {
         disagree(t, {ALLREDUCE, 4000}, {ALLREDUCE, 4000, ONEHOP_FP16}, "FP16");
     },
     NULL, true},
    {"operation",
     [](test_t *t) {
         disagree(t, {ALLREDUCE, 4000}, {ALLREDUCE, 4000, ONEHOP_BF16, ONEHOP_MAX}, "(max)");
     },
     NULL, true},
    {"kind",
     [](test_t *t) {
         disagree(t, {ALLGATHER, 64}, {ALLTOALL, 64}, "an all-to-all of 128 bytes");
     },
     NULL, true},
    {"root",
     [](test_t *t) {
         disagree(t, {BROADCAST, 64}, {BROADCAST, 64, ONEHOP_BF16, ONEHOP_SUM, 1}, "(root 1)");
     },
     NULL, true},
    {"skips_sum", skips_refused<ALLREDUCE, 3000, EAGER>, NULL, true},
    {"skips_sum_by_shards", skips_refused<ALLREDUCE, 3000, EAGER>, "allreduce=two-shot", true},
    {"skips_broadcast", skips_refused<BROADCAST, 9000, EAGER>, NULL, true},
    {"skips_before_replay", skips_refused<ALLREDUCE, 3000, CAPTURED_EARLIER>, NULL, true},
    {"skips_in_capture", skips_refused<ALLGATHER, 64, CAPTURED_WITH_IT>, NULL, true},
    {"skips_to_barrier", skips_to_barrier<true>, NULL, true},
    {"skips_to_host_barrier", skips_to_barrier<false>, "allreduce=two-shot", true},
    {"skips_one_more", skips_one_more, NULL, true},
    {"differs_after_refusals", differs_after_refusals, NULL, true},
    {"all_refused", all_refused, NULL, false},
    {"all_refused_with_checksums", all_refused, "checksums=on", false},
    {"refused_in_abandoned_capture", refused_in_abandoned_capture, NULL, false},
    {"cuda_refuses_barrier", cuda_refuses_barrier, NULL, true},
};
TEST_MAIN(cases)
