/* Prints the table or the JSON object of the benchmarks of single calls. The table grows row by row, and the JSON is
 * printed at the end. */
#ifndef ONEHOP_BENCH_CALLS_OUTPUT_H
#define ONEHOP_BENCH_CALLS_OUTPUT_H
#include "kernels.h"
#include "routes.h"
#include "tools/bench/measure.h"

/* The result for one size. The cost is that of one call. */
typedef struct {
    size_t bytes;
    uint64_t wrong;    /* wrong bytes and fetched values, summed over all PEs */
    timing_t timing;   /* on GPUs */
    traffic_t traffic; /* on the simulator */
} call_row_t;

/* The rows of one route. The benchmarks `signal` and `order` have a series for each route and notice. */
typedef struct {
    route_t route;
    notice_t notice;
    call_row_t rows[MAX_SIZES];
} series_t;

/* How many notices the benchmark compares; only a ping-pong has more than one. */
static inline int count_notices(benchmark_t benchmark)
{
    return benchmark == BENCH_ORDER ? N_NOTICES : benchmark == BENCH_SIGNAL ? NOTICE_FENCE : 1;
}

void calls_output_begin(const pe_t *pe, int warps);
void calls_output_row(const pe_t *pe, const series_t *series, const call_row_t *row);
void calls_output_end(const pe_t *pe, int warps, const series_t *series, int n_series);

#endif
