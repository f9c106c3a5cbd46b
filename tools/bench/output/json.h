/* The object that --json prints. */
#ifndef ONEHOP_BENCH_OUTPUT_JSON_H
#define ONEHOP_BENCH_OUTPUT_JSON_H
#include "base/json.h"
#include "row.h"

/* The key of a figure that is measured on GPUs and modelled on the simulator. The two never have the same key. */
#define FIGURE_KEY(pe, key) ((pe)->simulated ? "model_" key : (key))

/* Until json_begin, what any library of this process writes to standard output goes to standard error. NCCL logs there.
 */
void json_reserve_stdout(void);

/* Opens the object on standard output, and writes the fields that every benchmark has. */
json_t json_begin(const pe_t *pe);

/* The whole object of the AllReduce or of MoE. */
void json_print_rows(const pe_t *pe, const context_t *context, const row_t *rows, int n_rows);

#endif
