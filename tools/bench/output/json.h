/* The object that --json prints. */
#ifndef ONEHOP_BENCH_OUTPUT_JSON_H
#define ONEHOP_BENCH_OUTPUT_JSON_H
#include "row.h"

/* Until json_begin, what any library of this process writes to standard output goes to standard error. NCCL logs there.
 */
void json_reserve_stdout(void);

/* Opens the object, with the fields that every benchmark has. */
void json_begin(const pe_t *pe);

/* The whole object of the AllReduce or of MoE. */
void json_print_rows(const pe_t *pe, const context_t *context, const row_t *rows, int n_rows);

#endif
