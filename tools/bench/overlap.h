/* How much an operation and a compute kernel of the same length slow each other. All of these are collective. */
#ifndef TOOLS_BENCH_OVERLAP_H
#define TOOLS_BENCH_OVERLAP_H
#include "measure.h"

/* For one call, measured or modelled; 0 where there is no figure. The model knows only when both have ended. */
typedef struct {
    bool has_run;
    double alone_us, compute_alone_us;
    double beside_us, compute_beside_us;
    double both_us;
} overlap_t;

typedef struct {
    void *weights;
    size_t capacity, bytes; /* of all weights, and of those that one kernel reads */
    size_t *offset;         /* moves on with each kernel, so that it finds none of them in the L2 cache */
    int blocks;
    double min_us;
    cudaStream_t stream;
    cudaEvent_t fork, join;
} compute_t;

/* They do nothing unless the settings ask for overlap. */
compute_t open_compute(const pe_t *pe);
void close_compute(const compute_t *compute);

/* On GPUs, each has a graph of `calls` calls. */
overlap_t find_overlap(const pe_t *pe, compute_t *compute, operation_t operation, int calls);

#endif
