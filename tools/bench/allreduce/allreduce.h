/* The AllReduce benchmark. */
#ifndef ONEHOP_BENCH_ALLREDUCE_ALLREDUCE_H
#define ONEHOP_BENCH_ALLREDUCE_ALLREDUCE_H
#include "tools/bench/pe.h"

/* Collective. Runs and prints every size. Returns false if any element on any PE was wrong. */
bool bench_allreduce(const pe_t *pe);

#endif
