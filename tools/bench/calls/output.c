/* The table, the fitted latency and bandwidth, and the JSON of the benchmarks of single calls. */
#include "output.h"

#include "tools/bench/floor.h"
#include "tools/bench/output/fit.h"
#include "tools/bench/output/json.h"
#include "tools/bench/output/table.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum { DIGITS = 5 }; /* the significant digits of a time or a bandwidth in the JSON */

static const struct {
    const char *title, *algorithms[N_NOTICES];
} descriptions[] = {
    [BENCH_PUT] = {"A block's put, and the quiet that completes it", {"put-quiet"}},
    [BENCH_GET] = {"A block's get", {"get"}},
    [BENCH_SIGNAL] = {"A block's put with signal, one way of a ping-pong", {"ping-pong", "ping-pong-add"}},
    [BENCH_ATOMIC] = {"A fetch-add by one thread for each 8 bytes", {"fetch-add"}},
    [BENCH_ORDER] = {"A block writes new data and puts it, and the peer checks it: one way of a ping-pong",
                     {"checked", "checked-add", "checked-fence"}},
    [BENCH_BARRIER] = {"A block's put to the next PE, and a barrier", {"put-barrier"}},
    [BENCH_RATE] = {"Non-blocking puts from many warps at once", {"put-nbi"}},
};

/* Returns a row's time, or 0 if it has none, or if noise made the difference of the two kernels negative. */
static double time_of(const pe_t *pe, const call_row_t *row)
{
    double us = !pe->simulated ? row->timing.median_us : row->traffic.is_modelled ? row->traffic.model_us : 0;
    return us > 0 ? us : 0;
}

static double gbps_of(const pe_t *pe, const call_row_t *row)
{
    return (double)row->bytes / time_of(pe, row) / 1000;
}

/* In the benchmark `rate`, a row's time is the gap between two messages. */
static bool is_rate(const pe_t *pe)
{
    return pe->settings->benchmark == BENCH_RATE;
}

static bool is_ping_pong(const pe_t *pe)
{
    return count_notices(pe->settings->benchmark) > 1;
}

static const char *algorithm_of(const pe_t *pe, const series_t *series)
{
    return descriptions[pe->settings->benchmark].algorithms[series->notice];
}

/* Returns the floor of a row over the network, or else 0: one crossing, and the bytes at the NIC's rate. The messages
 * of a rate overlap, and a put or get of no bytes sends nothing, so these have no crossing. */
static double floor_of(const pe_t *pe, const series_t *series, const call_row_t *row)
{
    if (strcmp(series->route.transport, "network") != 0)
        return 0;
    const floor_constants_t given = floor_constants(pe->settings);
    const bool crosses = !is_rate(pe) && (row->bytes || is_ping_pong(pe) || pe->settings->benchmark == BENCH_BARRIER);
    return (crosses ? given.network_us : 0) + (double)row->bytes / given.network_gbps / 1000;
}

static void print_label(const pe_t *pe, const char *transport, const char *op)
{
    printf("%9s", transport);
    if (is_ping_pong(pe))
        printf(" %5s", op);
}

static void print_label_of(const pe_t *pe, const series_t *series)
{
    static const char *const names[N_NOTICES] = {"set", "add", "fence"};
    print_label(pe, series->route.transport, names[series->notice]);
}

static bool fit_series(const pe_t *pe, const series_t *series, fit_t *fit)
{
    point_t points[MAX_SIZES];
    int count = 0;
    for (int i = 0; i < pe->settings->n_sizes; i++)
        if (series->rows[i].bytes) /* a bare signal or barrier has no data to order, and so skips steps */
            points[count++] = (point_t){(double)series->rows[i].bytes, time_of(pe, &series->rows[i])};
    return (is_rate(pe) ? fit_roof : fit_line)(points, count, fit);
}

static int decimals(const pe_t *pe)
{
    return is_rate(pe) ? 5 : 2;
}

void calls_output_begin(const pe_t *pe, int warps)
{
    const settings_t *settings = pe->settings;
    if (pe->pe != 0 || settings->json)
        return;
    printf("%s: %d PEs on %d x %s\n", descriptions[settings->benchmark].title, pe->n_pes, pe->n_gpus, pe->gpu_name);
    if (is_rate(pe))
        printf("%d warp%s. A time is the gap between two messages, and Mmsg/s is millions of them a second.\n", warps,
               warps == 1 ? " sends" : "s send");
    if (pe->simulated) {
        printf("This is the simulator: no time is measured. Bytes are counted; hops, fences and time are modelled\n"
               "for H100s, for one call in a running kernel.\n\n");
        print_label(pe, "transport", "op");
        printf(" %10s %11s %11s %5s %9s %11s", "bytes", "wire bytes", "sys fences", "hops", "model us", "model GB/s");
    } else {
        printf("Measured for one call in a running kernel, over %d replays of %d rounds.\n", settings->replays,
               settings->calls);
        if (pe->n_gpus < pe->n_pes)
            printf("PEs share a GPU, so a same-gpu row shows the software's cost, not NVLink's.\n");
        printf("\n");
        print_label(pe, "transport", "op");
        printf(" %10s %10s %9s %11s", "bytes", "median us", "p99 us", "GB/s");
    }
    if (is_rate(pe))
        printf(" %13s", pe->simulated ? "model Mmsg/s" : "Mmsg/s");
    if (pe_spans_network(pe))
        printf(" %9s", "floor us");
    printf(" %6s\n", "wrong");
    fflush(stdout);
}

void calls_output_row(const pe_t *pe, const series_t *series, const call_row_t *row)
{
    if (pe->pe != 0 || pe->settings->json)
        return;
    const double us = time_of(pe, row);
    print_label_of(pe, series);
    printf(" %10zu", row->bytes);
    if (pe->simulated) {
        printf(" %11" PRIu64 " %11" PRIu64, row->traffic.wire_bytes, row->traffic.sys_fences);
        print_cell(5, 0, us > 0, row->traffic.hops);
        print_cell(9, decimals(pe), us > 0, us);
    } else {
        print_cell(10, decimals(pe), us > 0, us);
        print_cell(9, decimals(pe), us > 0, row->timing.p99_us);
    }
    print_cell(11, 2, us > 0, us > 0 ? gbps_of(pe, row) : 0);
    if (is_rate(pe))
        print_cell(13, 1, us > 0, us > 0 ? 1 / us : 0);
    if (pe_spans_network(pe))
        print_cell(9, decimals(pe), floor_of(pe, series, row) > 0, floor_of(pe, series, row));
    printf(" %6" PRIu64 "\n", row->wrong);
    end_table_line();
}

static void print_fits(const pe_t *pe, const series_t *series, int n_series)
{
    bool has_heading = false;
    for (int i = 0; i < n_series; i++) {
        fit_t fit;
        if (!fit_series(pe, &series[i], &fit))
            continue;
        if (!has_heading)
            printf("\nFitted to the %s times, as %s:\n", pe->simulated ? "modelled" : "measured",
                   is_rate(pe) ? "the larger of alpha and bytes / beta" : "alpha + bytes / beta");
        print_label_of(pe, &series[i]);
        printf("  alpha %.*f us, beta", decimals(pe), fit.alpha_us);
        print_cell(0, fit.beta_gbps < 1 ? 3 : 1, fit.beta_gbps > 0, fit.beta_gbps);
        printf(" GB/s; at most %.0f%% off a row\n", 100 * fit.worst_error);
        has_heading = true;
    }
}

static void print_json_row(json_t *json, const pe_t *pe, const series_t *series, const call_row_t *row)
{
    const route_t *route = &series->route;
    const double us = time_of(pe, row);
    json_open_object(json, NULL);
    json_string(json, "transport", route->transport);
    if (pe->settings->benchmark == BENCH_BARRIER)
        json_integer(json, "pes", onehop_n_pes(route->team));
    else
        json_integer(json, "peer", route->peer);
    json_integer(json, "bytes", (long long)row->bytes);
    json_string(json, "algorithm", algorithm_of(pe, series));
    if (floor_of(pe, series, row) > 0)
        json_significant(json, "floor_us", DIGITS, floor_of(pe, series, row));
    json_integer(json, "wrong", (long long)row->wrong);
    if (pe->simulated) {
        json_integer(json, "wire_bytes", (long long)row->traffic.wire_bytes);
        json_integer(json, "sys_fences", (long long)row->traffic.sys_fences);
    } else {
        json_significant(json, "time_us", DIGITS, row->timing.median_us);
        json_significant(json, "p99_us", DIGITS, row->timing.p99_us);
        json_significant(json, "p25_us", DIGITS, row->timing.p25_us);
        json_significant(json, "p75_us", DIGITS, row->timing.p75_us);
    }
    if (pe->simulated && us > 0) {
        json_integer(json, "hops", row->traffic.hops);
        json_significant(json, "model_us", DIGITS, us);
    }
    if (us > 0)
        json_significant(json, FIGURE_KEY(pe, "gbps"), DIGITS, gbps_of(pe, row));
    if (us > 0 && is_rate(pe))
        json_fixed(json, FIGURE_KEY(pe, "messages_per_s"), 0, 1e6 / us);
    json_close_object(json);
}

static void print_json_fits(json_t *json, const pe_t *pe, const series_t *series, int n_series)
{
    json_open_array(json, "fits");
    for (int i = 0; i < n_series; i++) {
        fit_t fit;
        if (!fit_series(pe, &series[i], &fit))
            continue;
        json_open_object(json, NULL);
        json_string(json, "transport", series[i].route.transport);
        json_string(json, "algorithm", algorithm_of(pe, &series[i]));
        json_significant(json, FIGURE_KEY(pe, "alpha_us"), DIGITS, fit.alpha_us);
        if (fit.beta_gbps > 0)
            json_significant(json, FIGURE_KEY(pe, "beta_gbps"), DIGITS, fit.beta_gbps);
        json_fixed(json, "worst_error", 3, fit.worst_error);
        json_close_object(json);
    }
    json_close_array(json);
}

static void print_json(FILE *file, const pe_t *pe, int warps, const series_t *series, int n_series)
{
    json_t json = json_begin(file, pe);
    if (is_rate(pe))
        json_integer(&json, "warps", warps);
    print_json_fits(&json, pe, series, n_series);
    json_open_array(&json, "rows");
    for (int i = 0; i < n_series; i++)
        for (int size = 0; size < pe->settings->n_sizes; size++)
            print_json_row(&json, pe, &series[i], &series[i].rows[size]);
    json_close_array(&json);
    json_end(&json);
}

void calls_output_end(const pe_t *pe, int warps, const series_t *series, int n_series)
{
    if (pe->pe != 0)
        return;
    for (FILE *const *file = json_files(); *file; file++)
        print_json(*file, pe, warps, series, n_series);
    if (!pe->settings->json)
        print_fits(pe, series, n_series);
    fflush(stdout);
}
