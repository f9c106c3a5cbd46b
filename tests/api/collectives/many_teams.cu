/* More teams than fit the GPU together, each on a stream of its own, which PE 0 releases in the opposite order. */
#include "capture.cuh"
#include "device/refusals.cuh"
#include "reference.cuh"
#include "streams.cuh"

struct teams_t {
    test_t *t;
    order_t order;
    streams_t streams;
    onehop_team_t *teams[streams_t::MAX_STREAMS];
    call_t calls[streams_t::MAX_STREAMS] = {};

    /* The calls take the largest grids, of both kernels. */
    teams_t(test_t *test, int count) : t(test), order(test), streams(test, count)
    {
        int gpu, sms;
        CHECK_CUDA(cudaGetDevice(&gpu));
        CHECK_CUDA(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, gpu));
        for (int i = 0; i < count; i++) {
            CHECK_OK(onehop_team_split(t->world, 0, t->pe, &teams[i]));
            calls[i] = {ALLREDUCE, (size_t)min(sms * 4096, 150000), i % 6 == 5 ? ONEHOP_I32 : ONEHOP_FP32};
            calls[i].allocate(t).fill(t, i);
        }
    }

    void enqueue(int i) const
    {
        streams.close_gate(i);
        CHECK_OK(calls[i].enqueue(teams[i], streams[i]));
    }

    void finish() const
    {
        streams.open_gates(20);
        streams.finish();
        for (int i = 0; i < streams.count; i++)
            calls[i].check(t, order, i);
    }
};

enum { MANY = 18 };

static void eager(test_t *t)
{
    teams_t many(t, MANY);
    for (int i = 0; i < MANY; i++)
        many.enqueue(i);
    many.finish();
}

/* Each team's last call is on the same stream. */
static void then_on_one_stream(test_t *t)
{
    teams_t many(t, MANY);
    for (int i = 0; i < MANY; i++) {
        many.enqueue(i);
        CHECK_OK(many.calls[i].enqueue(many.teams[i], t->stream));
    }
    many.finish();
}

static void in_one_graph(test_t *t)
{
    teams_t many(t, MANY);
    cudaGraphExec_t graph = capture(t, [&] {
        many.streams.branch([&] {
            for (int i = 0; i < MANY; i++)
                many.enqueue(i);
        });
    });
    CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
    many.finish();
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

static void capture_each(const teams_t &many, bool on_own_streams, cudaGraphExec_t *graphs)
{
    for (int i = 0; i < many.streams.count; i++) {
        const cudaStream_t stream = many.streams[on_own_streams ? i : 0];
        cudaGraph_t graph;
        CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
        CHECK_OK(many.calls[i].enqueue(many.teams[i], stream));
        CHECK_CUDA(cudaStreamEndCapture(stream, &graph));
        CHECK_CUDA(cudaGraphInstantiate(&graphs[i], graph, 0));
        CHECK_CUDA(cudaGraphDestroy(graph));
    }
    line_up(many.t);
    for (int i = 0; i < many.streams.count; i++) {
        many.streams.close_gate(i);
        CHECK_CUDA(cudaGraphLaunch(graphs[i], many.streams[i]));
    }
}

static void a_graph_each(test_t *t)
{
    teams_t many(t, MANY);
    cudaGraphExec_t graphs[MANY];
    capture_each(many, true, graphs);
    many.finish();
    for (cudaGraphExec_t graph : graphs)
        CHECK_CUDA(cudaGraphExecDestroy(graph));
}

/* Teams whose calls have ended put no order on the others. */
template <bool AFTER_GRAPHS> static void two_in_any_order(test_t *t)
{
    teams_t many(t, 6);
    cudaGraphExec_t graphs[6];
    if (AFTER_GRAPHS)
        capture_each(many, true, graphs);
    for (int i = 0; i < 6 && !AFTER_GRAPHS; i++)
        many.enqueue(i);
    many.finish();
    for (int i = 0; i < 6 && AFTER_GRAPHS; i++)
        CHECK_CUDA(cudaGraphExecDestroy(graphs[i]));
    for (int i : {4, 5})
        many.calls[i].fill(t, i + 2);
    for (int i : {4 + t->pe % 2, 5 - t->pe % 2})
        many.enqueue(i);
    many.streams.finish();
    for (int i : {4, 5})
        many.calls[i].check(t, many.order, i + 2);
}

static void expect_crowd_named(const teams_t &many)
{
    many.streams.open_gates(100); /* slowly, so that even a busy machine starts the calls in this order */
    many.streams.finish();
    await_failure(many.t, ONEHOP_ERR_TIMEOUT, "do not fit the GPU together");
    CHECK(!strstr(onehop_last_error(), "slow PE"));
}

static void enqueued_in_other_orders(test_t *t)
{
    teams_t many(t, MANY);
    line_up(t);
    for (int i = 0; i < MANY; i++)
        many.enqueue(t->pe ? MANY - 1 - i : i);
    expect_crowd_named(many);
}

static void graphs_moved_to_other_streams(test_t *t)
{
    teams_t many(t, MANY);
    cudaGraphExec_t graphs[MANY];
    capture_each(many, false, graphs);
    expect_crowd_named(many);
    for (cudaGraphExec_t graph : graphs)
        CHECK_CUDA(cudaGraphExecDestroy(graph));
}

#define ROOMY "heap_size=256M,scratch_size=8M,channels=4"

static const test_case_t cases[] = {
    {"eager", eager, ROOMY, false},
    {"in_one_graph", in_one_graph, ROOMY, false},
    {"a_graph_each", a_graph_each, ROOMY, false},
    {"then_on_one_stream", then_on_one_stream, ROOMY, false},
    {"two_in_any_order", two_in_any_order<false>, ROOMY, false},
    {"two_after_graphs", two_in_any_order<true>, ROOMY, false},
    {"enqueued_in_other_orders", enqueued_in_other_orders, ROOMY ",timeout=3s", true},
    {"graphs_moved_to_other_streams", graphs_moved_to_other_streams, ROOMY ",timeout=3s", true},
};
TEST_MAIN(cases)
