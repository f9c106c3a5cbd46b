/* A latency alpha and a bandwidth beta that describe the times of some sizes. */
#ifndef ONEHOP_BENCH_OUTPUT_FIT_H
#define ONEHOP_BENCH_OUTPUT_FIT_H
#include <stdbool.h>

typedef struct {
    double bytes, us;
} point_t;

typedef struct {
    double alpha_us;
    double beta_gbps;   /* 0 if the time does not grow with the size */
    double worst_error; /* of the fit at a point, relative to that point's time */
} fit_t;

/* Each is false unless there are two sizes, and every time is above 0. The first fits alpha + bytes / beta. The second
 * fits the larger of the two, for calls that overlap: a line would give those more bandwidth than the link has. */
bool fit_line(const point_t *points, int count, fit_t *fit);
bool fit_roof(const point_t *points, int count, fit_t *fit);

#endif
