/* Fits a latency alpha and a bandwidth beta to the times of several message sizes. */
#ifndef ONEHOP_BENCH_OUTPUT_FIT_H
#define ONEHOP_BENCH_OUTPUT_FIT_H
#include <stdbool.h>

typedef struct {
    double bytes, us;
} point_t;

typedef struct {
    double alpha_us;
    double beta_gbps;   /* 0 if the time does not grow with the size */
    double worst_error; /* the largest error at any point, relative to that point's time */
} fit_t;

/* fit_line fits time = alpha + bytes / beta. fit_roof fits the larger of alpha and bytes / beta, for calls that
 * overlap, where a line would give more bandwidth than the link has. Both return false unless there are two sizes, and
 * every time is above 0. */
bool fit_line(const point_t *points, int count, fit_t *fit);
bool fit_roof(const point_t *points, int count, fit_t *fit);

#endif
