/* A quiet sends an atomic behind writes unless one follows them already, since a write's completion does not say that
 * it has reached the GPU. The runs differ in the mode, and in what the GPUs promise. */
#include "network.cuh"

#include <initializer_list>

enum call_t { NOTHING, STORE, INLINE_PUT, PUT, STAGED_PUT, PUT_ADD, STAGED_PUT_ADD, PUT_SET, ADD, SET, GET, FENCE };

__device__ onehop_status_t make_call(onehop_dev_t dev, call_t call, uint64_t *words, int pe)
{
    uint64_t *signal = words, *inbox = words + 8, on_stack[8] = {};
    uint64_t *source = call == STAGED_PUT || call == STAGED_PUT_ADD ? on_stack : words + 16;
    const size_t bytes = call == INLINE_PUT ? 8 : sizeof on_stack;
    const onehop_signal_op_t op = call == PUT_SET || call == SET ? ONEHOP_SET : ONEHOP_ADD;
    switch (call) {
    case NOTHING:
        return ONEHOP_OK;
    case STORE:
        return onehop_store(dev, inbox, 1, pe);
    case PUT_ADD:
    case STAGED_PUT_ADD:
    case PUT_SET:
        return onehop_put_signal_nbi(dev, ONEHOP_THREAD, inbox, source, bytes, signal, op, 1, pe);
    case ADD:
    case SET:
        return onehop_signal(dev, signal, op, 1, pe);
    case GET:
        return onehop_get(dev, ONEHOP_THREAD, inbox, source, bytes, pe);
    case FENCE:
        return onehop_fence(dev);
    default:
        return onehop_put_nbi(dev, ONEHOP_THREAD, inbox, source, bytes, pe);
    }
}

struct series_t {
    call_t calls[3];
    int requests;
    bool ends_in_write;
};

__global__ void call_and_quiet(probe_t probe, series_t series, uint64_t *words, int pe)
{
#pragma unroll 1
    for (call_t call : series.calls)
        EXPECT_OK(make_call(probe.dev, call, words, pe));
    EXPECT_OK(onehop_quiet(probe.dev));
    EXPECT_OK(onehop_quiet(probe.dev)); /* which has nothing to send */
}

static void only_behind_a_last_write(test_t *t)
{
    int ordinal, ordering;
    CHECK_CUDA(cudaGetDevice(&ordinal));
    CHECK_CUDA(cudaDeviceGetAttribute(&ordering, cudaDevAttrGPUDirectRDMAWritesOrdering, ordinal));
    const bool owner_is_late = ordering == cudaGPUDirectRDMAWritesOrderingNone;
    const bool set_needs_add = owner_is_late || !queue_to(t, far_pe(t)).has_strong_ordering;
    const series_t all[] = {{{STORE}, 1, true},
                            {{INLINE_PUT}, 1, true},
                            {{PUT}, 1, true},
                            {{STAGED_PUT}, 1, true},
                            {{PUT_ADD}, 2, false},
                            {{STAGED_PUT_ADD}, 2, false},
                            {{PUT_SET}, 2 + set_needs_add, true},
                            {{SET}, 1 + owner_is_late, true},
                            {{ADD, PUT}, 2, true},
                            {{PUT, ADD}, 2, false},
                            {{GET}, 2, false},
                            {{STORE, FENCE, STORE}, 2 + owner_is_late, true}};
    uint64_t *words = symmetric_array<uint64_t>(t, 24);
    for (const series_t &series : all) {
        probe_t probe = make_probe(t, THREADS);
        auto launch = [&] { call_and_quiet<<<1, 1, 0, t->stream>>>(probe, series, words, far_pe(t)); };
        int requests = (int)count_on_nic(t, launch).requests;
        CHECK_PROBE(t, probe, "calls and a quiet");
        CHECK_THAT(requests == series.requests + series.ends_in_write, "series %d took %d requests",
                   (int)(&series - all), requests);
    }
}

/* The news of the quiet goes from host to host, around the NIC that holds the write. */
static void quiet_lands_a_completed_write(test_t *t)
{
    for (call_t call : {STORE, PUT_SET}) {
        uint64_t *words = symmetric_array<uint64_t>(t, 24);
        probe_t probe = make_probe(t, THREADS);
        set_nic("GPUSIM_NIC_LANDING_MS", "100000");
        test_barrier(t);
        if (t->pe == 0)
            call_and_quiet<<<1, 1, 0, t->stream>>>(probe, {{call}, 0, true}, words, far_pe(t));
        test_finish(t);
        CHECK_OK(onehop_host_barrier(t->world));
        CHECK(far_pe(t) != 0 || test_read_word(t, words + (call == STORE ? 8 : 0)) == 1);
        set_nic("GPUSIM_NIC_LANDING_MS", NULL);
        CHECK_PROBE(t, probe, "a call and a quiet");
    }
}

static const test_case_t cases[] = {
    {"quiet_lands_a_completed_write", quiet_lands_a_completed_write, NULL, false},
    {"only_behind_a_last_write", only_behind_a_last_write, NULL, false},
};
TEST_MAIN(cases)
