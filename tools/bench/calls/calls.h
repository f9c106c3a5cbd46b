/* The benchmarks of single device calls: put, get, signal, atomic, barrier and rate. */
#ifndef ONEHOP_BENCH_CALLS_CALLS_H
#define ONEHOP_BENCH_CALLS_CALLS_H
#include "tools/bench/pe.h"

/* Collective. Runs and prints every size. Returns false if any result on any PE was wrong. */
bool bench_calls(const pe_t *pe);

#endif
