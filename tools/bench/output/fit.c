/* The two fits of fit.h. */
#include "fit.h"

#include <math.h>

/* The fit minimises the squares of the relative errors. With absolute errors, the largest sizes would decide the
 * latency too. */
static double weight_of(point_t point)
{
    return 1 / (point.us * point.us);
}

static point_t weighted_mean(const point_t *points, int count)
{
    point_t sum = {0};
    double weights = 0;
    for (int i = 0; i < count; i++) {
        weights += weight_of(points[i]);
        sum.bytes += weight_of(points[i]) * points[i].bytes;
        sum.us += weight_of(points[i]) * points[i].us;
    }
    return (point_t){sum.bytes / weights, sum.us / weights};
}

static bool can_be_fitted(const point_t *points, int count)
{
    bool has_two_sizes = false;
    for (int i = 0; i < count; i++) {
        if (points[i].us <= 0)
            return false;
        has_two_sizes |= points[i].bytes != points[0].bytes;
    }
    return has_two_sizes;
}

bool fit_line(const point_t *points, int count, fit_t *fit)
{
    if (!can_be_fitted(points, count))
        return false;
    const point_t mean = weighted_mean(points, count);
    double covariance = 0, variance = 0;
    for (int i = 0; i < count; i++) {
        double bytes = points[i].bytes - mean.bytes;
        covariance += weight_of(points[i]) * bytes * (points[i].us - mean.us);
        variance += weight_of(points[i]) * bytes * bytes;
    }
    const double us_a_byte = fmax(covariance / variance, 0);
    *fit = (fit_t){mean.us - us_a_byte * mean.bytes, us_a_byte > 0 ? 1e-3 / us_a_byte : 0, 0};
    for (int i = 0; i < count; i++) {
        double on_line = fit->alpha_us + us_a_byte * points[i].bytes;
        fit->worst_error = fmax(fit->worst_error, fabs(on_line / points[i].us - 1));
    }
    return true;
}

bool fit_roof(const point_t *points, int count, fit_t *fit)
{
    if (!can_be_fitted(points, count))
        return false;
    *fit = (fit_t){.alpha_us = INFINITY};
    for (int i = 0; i < count; i++) {
        fit->alpha_us = fmin(fit->alpha_us, points[i].us);
        fit->beta_gbps = fmax(fit->beta_gbps, 1e-3 * points[i].bytes / points[i].us);
    }
    for (int i = 0; i < count; i++) {
        double on_roof = fmax(fit->alpha_us, 1e-3 * points[i].bytes / fit->beta_gbps);
        fit->worst_error = fmax(fit->worst_error, 1 - on_roof / points[i].us);
    }
    return true;
}
