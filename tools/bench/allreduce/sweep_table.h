/* The AllReduce's table in nccl-tests' columns, so that what reads theirs can read ours. Lines are left open. */
#ifndef ONEHOP_BENCH_ALLREDUCE_SWEEP_TABLE_H
#define ONEHOP_BENCH_ALLREDUCE_SWEEP_TABLE_H
#include "tools/bench/output/row.h"

void print_sweep_heading(const pe_t *pe);
void print_sweep_row(const pe_t *pe, const row_t *row);

void print_sweep_totals(const pe_t *pe, const row_t *rows, int n_rows);

#endif
