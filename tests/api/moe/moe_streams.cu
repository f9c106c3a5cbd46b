/* MoE objects on streams with no events between them. */
#include "layer.cuh"
#include "streams.cuh"

/* Whole rounds of one object would pair crosswise. The first is a graph on PE 0. */
static void rounds_on_two_streams(test_t *t)
{
    load_experts(t);
    streams_t streams(t, 2);
    layer_t layer(t, config_of(2 * t->n_pes, 2, 264, 4));
    round_t first(layer, 0), second(layer, 1);
    cudaGraphExec_t graph = capture(t, [&] { first.enqueue(); });
    pause_for<<<1, 1, 0, streams[t->pe]>>>(50000);
    if (t->pe == 0)
        CHECK_CUDA(cudaGraphLaunch(graph, streams[0]));
    else
        first.enqueue(3, streams[0]);
    second.enqueue(0, streams[1]);
    streams.finish();
    first.check();
    second.check();
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

/* Makes the objects from `i` on, which live until all have run. */
static void run_objects(test_t *t, const streams_t &streams, const round_t **rounds, int i)
{
    if (i < streams.count) {
        layer_t layer(t, config_of(2 * t->n_pes, 2, 1024, 32));
        round_t round(layer, i);
        rounds[i] = &round;
        return run_objects(t, streams, rounds, i + 1);
    }
    for (i = 0; i < streams.count; i++) {
        streams.close_gate(i);
        rounds[i]->enqueue(0, streams[i]);
    }
    streams.open_gates(20);
    streams.finish();
    for (i = 0; i < streams.count; i++)
        rounds[i]->check();
}

/* More than fit the GPU together, which PE 0 releases in the opposite order. */
static void many_objects(test_t *t)
{
    const round_t *rounds[12];
    load_experts(t);
    run_objects(t, streams_t(t, 12), rounds, 0);
}

static const test_case_t cases[] = {
    {"rounds_on_two_streams", rounds_on_two_streams, NULL, false},
    {"many_objects", many_objects, NULL, false},
};
TEST_MAIN(cases)
