/* Says on standard error how far a long run has come. All PEs may call; PE 0 speaks. */
#ifndef ONEHOP_BENCH_OUTPUT_PROGRESS_H
#define ONEHOP_BENCH_OUTPUT_PROGRESS_H
#include "tools/bench/pe.h"

/* The next size begins, after `done` of `total`. */
void progress_step(const pe_t *pe, int done, int total);

/* A moment within a size at which a line does not disturb the timing. */
void progress_tick(const pe_t *pe);

/* The user has just seen something, so the next line can wait. */
void progress_postpone(void);

#endif
