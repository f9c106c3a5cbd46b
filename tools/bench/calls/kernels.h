/* The kernels of the benchmarks of single device calls. Each makes its call `rounds` times, through the public API. */
#ifndef ONEHOP_BENCH_CALLS_KERNELS_H
#define ONEHOP_BENCH_CALLS_KERNELS_H
#include "tools/bench/settings/settings.h"

#include <cuda_runtime_api.h>
#ifdef __cplusplus
extern "C" {
#endif

/* In device memory, since a graph repeats a kernel's arguments. */
typedef struct {
    uint64_t signal, rounds_done, wrong;
} run_state_t;

/* The pointers are symmetric. */
typedef struct {
    onehop_dev_t dev;
    int peer; /* PE 0's partner. All PEs launch, and those without a part do nothing */
    int rounds, warps;
    size_t bytes, stride; /* of a message, and between the messages of two warps */
    char *source, *inbox;
    char *snapshot; /* unless NULL, gets the inbox as it is right after the last barrier */
    run_state_t *state;
} call_args_t;

cudaError_t launch_calls(benchmark_t benchmark, const call_args_t *args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
