/* The kernels of the benchmarks of single device calls. Each makes its call `rounds` times, through the public API. */
#ifndef ONEHOP_BENCH_CALLS_KERNELS_H
#define ONEHOP_BENCH_CALLS_KERNELS_H
#include "tools/bench/settings/settings.h"

#include <cuda_runtime_api.h>
#ifdef __cplusplus
extern "C" {
#endif

/* The state that changes between launches. It is in device memory, because a graph repeats a kernel's arguments. */
typedef struct {
    uint64_t signal, rounds_done, wrong;
} run_state_t;

/* How a PE tells its peer of a put: by a signal, or by a fence and a plain store. */
typedef enum { NOTICE_SET, NOTICE_ADD, NOTICE_FENCE, N_NOTICES } notice_t;

/* A kernel's arguments. The pointers are symmetric. */
typedef struct {
    onehop_dev_t dev;
    int peer; /* PE 0's partner. All PEs launch, and PEs that take no part return at once */
    int next; /* the PE to which this one puts before a barrier */
    int rounds, warps;
    notice_t notice;
    size_t bytes, stride; /* a message's size, and the distance between two warps' messages */
    char *source, *inbox;
    char *snapshot; /* unless NULL, gets a copy of the inbox right after the last barrier */
    run_state_t *state;
} call_args_t;

cudaError_t launch_calls(benchmark_t benchmark, const call_args_t *args, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
