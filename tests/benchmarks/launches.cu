/* What launching an AllReduce of one token costs the host and the GPU, eagerly and in graphs. Each call follows a
 * kernel that stands for a GEMM. Run it on a GPU, with `--threads 1`, so that no peer adds its own delay. */
#include "capture.cuh"

#include <math.h>
#include <stdio.h>

enum { HIDDEN = 7168, LAUNCHES = 100, TRIES = 9 };

static __global__ void compute(long long cycles)
{
#if __CUDA_ARCH__ >= 900
    cudaTriggerProgrammaticLaunchCompletion();
#endif
    for (long long start = clock64(); clock64() - start < cycles;)
        ;
}

/* A long kernel comes first, so that the GPU never waits for the host. */
template <class Launch> static void time_launches(test_t *t, const char *name, Launch launch)
{
    cudaEvent_t start, end;
    CHECK_CUDA(cudaEventCreate(&start));
    CHECK_CUDA(cudaEventCreate(&end));
    double host_us = INFINITY, gpu_us = INFINITY;
    for (int attempt = 0; attempt < TRIES; attempt++) {
        float milliseconds;
        compute<<<1, 1, 0, t->stream>>>(10000000);
        CHECK_CUDA(cudaEventRecord(start, t->stream));
        const double began = test_seconds();
        for (int i = 0; i < LAUNCHES; i++)
            launch();
        host_us = fmin(host_us, (test_seconds() - began) * 1e6 / LAUNCHES);
        CHECK_CUDA(cudaEventRecord(end, t->stream));
        test_finish(t);
        CHECK_CUDA(cudaEventElapsedTime(&milliseconds, start, end));
        gpu_us = fmin(gpu_us, milliseconds * 1e3 / LAUNCHES);
    }
    printf("%-44s host %7.2f us, GPU %7.2f us\n", name, host_us, gpu_us);
    CHECK_CUDA(cudaEventDestroy(start));
    CHECK_CUDA(cudaEventDestroy(end));
}

static void launches(test_t *t)
{
    void *token = test_device_memory(t, 2 * HIDDEN);
    auto call = [&] {
        CHECK_OK(onehop_allreduce_on_stream(t->world, token, token, HIDDEN, ONEHOP_BF16, ONEHOP_SUM, t->stream));
    };
    auto layer = [&] {
        compute<<<1, 1, 0, t->stream>>>(4000);
        call();
    };
    time_launches(t, "an eager call", call);
    time_launches(t, "a kernel and an eager call", layer);
    for (int layers : {1, 100}) {
        cudaGraphExec_t graph = capture(t, [&] {
            for (int i = 0; i < layers; i++)
                layer();
        });
        time_launches(t, layers == 1 ? "a graph of those two" : "a graph of 100 times those two",
                      [&] { CHECK_CUDA(cudaGraphLaunch(graph, t->stream)); });
        CHECK_CUDA(cudaGraphExecDestroy(graph));
    }
    time_launches(t, "a kernel and an eager call, after graphs", layer);
}

static const test_case_t cases[] = {{"launches", launches, NULL, false}};
TEST_MAIN(cases)
