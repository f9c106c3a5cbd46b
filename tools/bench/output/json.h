/* The JSON object that --json prints. docs/reference/benchmarks.md lists its fields. */
#ifndef ONEHOP_BENCH_OUTPUT_JSON_H
#define ONEHOP_BENCH_OUTPUT_JSON_H
#include "base/json.h"
#include "row.h"

/* The key of a figure that is measured on GPUs and modelled on the simulator. The two never have the same key. */
#define FIGURE_KEY(pe, key) ((pe)->simulated ? "model_" key : (key))

/* Redirects standard output to standard error until json_begin, because libraries such as NCCL log to standard
 * output. */
void json_reserve_stdout(void);

/* Opens the object on standard output, and writes the fields that every benchmark has. */
json_t json_begin(const pe_t *pe);

/* Prints the whole object of the AllReduce or MoE benchmark. */
void json_print_rows(const pe_t *pe, const context_t *context, const row_t *rows, int n_rows);

#endif
