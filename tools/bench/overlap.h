/* Measures how much an operation and a compute kernel of the same duration slow each other down. The functions are
 * collective. */
#ifndef TOOLS_BENCH_OVERLAP_H
#define TOOLS_BENCH_OVERLAP_H
#include "measure.h"

/* The times of one call, measured or modelled; 0 where there is no figure. The model gives no `beside` times, because
 * it knows only when both kernels have ended. */
typedef struct {
    bool has_run;
    double alone_us, compute_alone_us;
    double beside_us, compute_beside_us;
    double both_us;
} overlap_t;

typedef struct {
    void *weights;
    size_t capacity, bytes; /* the size of all weights, and of the part that one kernel reads */
    size_t *offset;         /* advances with each kernel, so that its weights are not in the L2 cache */
    int blocks;
    double min_us;
    cudaStream_t stream;
    cudaEvent_t fork, join;
} compute_t;

/* Both do nothing without --overlap. */
compute_t open_compute(const pe_t *pe);
void close_compute(const compute_t *compute);

/* On GPUs, the operation and the compute kernel each run in a graph of `calls` calls. */
overlap_t find_overlap(const pe_t *pe, compute_t *compute, operation_t operation, int calls);

#endif
