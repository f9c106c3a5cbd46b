/* The benchmark of MoE dispatch and combine. */
#ifndef ONEHOP_BENCH_MOE_MOE_H
#define ONEHOP_BENCH_MOE_MOE_H
#include "tools/bench/pe.h"

/* Collective. Runs and prints every size. Returns whether all results were right. */
bool bench_moe(const pe_t *pe);

#endif
