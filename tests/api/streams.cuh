/* Streams with no events between them, and kernels that hold them up. */
#ifndef TESTS_API_STREAMS_CUH
#define TESTS_API_STREAMS_CUH
#include "harness.h"

#include <string.h>

static __global__ void pause_for(int microseconds)
{
    for (int left = microseconds; left > 0; left -= 100)
        __nanosleep(100000);
}

static __global__ void pass_gate(const volatile int *is_open)
{
    while (!*is_open)
        __nanosleep(100000);
}

/* Making and destroying it is collective, since both allocate. */
struct streams_t {
    static constexpr int MAX_STREAMS = 24;
    test_t *t;
    int count;
    cudaStream_t all[MAX_STREAMS];
    cudaEvent_t event;
    int *gates;

    streams_t(test_t *test, int n_streams) : t(test), count(n_streams)
    {
        cudaFuncAttributes loaded;
        test_barrier(t);
        CHECK(count <= MAX_STREAMS);
        CHECK_CUDA(cudaFuncGetAttributes(&loaded, pause_for));
        CHECK_CUDA(cudaFuncGetAttributes(&loaded, pass_gate));
        CHECK_CUDA(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        CHECK_CUDA(cudaMallocHost(&gates, sizeof(int[MAX_STREAMS])));
        memset(gates, 0, sizeof(int[MAX_STREAMS]));
        for (int i = 0; i < count; i++)
            CHECK_CUDA(cudaStreamCreateWithFlags(&all[i], cudaStreamNonBlocking));
        test_barrier(t);
    }
    streams_t(const streams_t &) = delete;

    ~streams_t()
    {
        finish();
        onehop_host_barrier(t->world); /* which may have failed */
        for (int i = 0; i < count; i++)
            CHECK_CUDA(cudaStreamDestroy(all[i]));
        CHECK_CUDA(cudaEventDestroy(event));
        CHECK_CUDA(cudaFreeHost(gates));
    }

    cudaStream_t operator[](uint64_t i) const
    {
        return all[i % count];
    }

    void finish() const
    {
        for (int i = 0; i < count; i++)
            CHECK_CUDA(cudaStreamSynchronize(all[i]));
    }

    /* In a capture of the test's stream: makes each stream a branch of the graph, runs `body`, and joins them. */
    template <class Body> void branch(Body body) const
    {
        CHECK_CUDA(cudaEventRecord(event, t->stream));
        for (int i = 0; i < count; i++)
            CHECK_CUDA(cudaStreamWaitEvent(all[i], event, 0));
        body();
        for (int i = 0; i < count; i++) {
            CHECK_CUDA(cudaEventRecord(event, all[i]));
            CHECK_CUDA(cudaStreamWaitEvent(t->stream, event, 0));
        }
    }

    void close_gate(int i) const
    {
        pass_gate<<<1, 1, 0, all[i]>>>(gates + i);
    }

    /* PE 0 opens them from the first, and the others from the last. */
    void open_gates(int milliseconds_apart) const
    {
        for (int i = 0; i < count; i++) {
            __atomic_store_n(gates + (t->pe ? count - 1 - i : i), 1, __ATOMIC_RELAXED);
            test_sleep_ms(milliseconds_apart);
        }
    }
};

#endif
