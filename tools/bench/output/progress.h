/* Prints on standard error how far a long run has come. All PEs may call, and only PE 0 prints. */
#ifndef ONEHOP_BENCH_OUTPUT_PROGRESS_H
#define ONEHOP_BENCH_OUTPUT_PROGRESS_H
#include "tools/bench/pe.h"

/* Call it when the next size begins, with `done` of `total` sizes finished. */
void progress_step(const pe_t *pe, int done, int total);

/* Call it within a size, at a moment when printing does not disturb the timing. */
void progress_tick(const pe_t *pe);

/* Call it after other output, so that the next progress line is put off. */
void progress_postpone(void);

#endif
