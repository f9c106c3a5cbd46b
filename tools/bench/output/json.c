#include "json.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

/* Raise it, and keep reading the older ones, when a field changes its meaning or goes. */
enum { FORMAT_VERSION = 1 };

static int real_stdout = -1;

void json_reserve_stdout(void)
{
    real_stdout = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (real_stdout >= 0)
        dup2(STDERR_FILENO, STDOUT_FILENO);
}

static void print_string(const char *name, const char *text)
{
    printf("  \"%s\": \"", name);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        printf(*c < ' ' || *c == '"' || *c == '\\' ? "\\u%04x" : "%c", *c);
    printf("\",\n");
}

/* The farthest way that a PE's data goes. */
static const char *transport_name(const pe_t *pe)
{
    return pe_spans_network(pe) ? "network" : pe->n_gpus > 1 ? "nvlink" : "same-gpu";
}

static int count_mapped(const pe_t *pe)
{
    int count = 0;
    for (int peer = 0; peer < pe->n_pes; peer++)
        count += pe->places[peer].is_mapped;
    return count;
}

static void print_model_floor(void)
{
    const gpusim_model_floor_t least = read_model_floor();
    printf("  \"model\": {\"launch_us\": %g, \"nvlink_us\": %g, \"nvlink_gbps\": %g, \"network_us\": %g, "
           "\"network_gbps\": %g},\n",
           least.launch_us, least.nvlink_us, least.nvlink_gbps, least.network_us, least.network_gbps);
}

void json_begin(const pe_t *pe)
{
    const settings_t *settings = pe->settings;
    int driver = 0;
    require_cuda(cudaDriverGetVersion(&driver));
    fflush(stdout);
    if (real_stdout >= 0)
        dup2(real_stdout, STDOUT_FILENO);
    printf("{\n  \"format_version\": %d,\n", FORMAT_VERSION);
    print_string("benchmark", benchmark_name(settings->benchmark));
    print_string("onehop_version", onehop_version());
    printf("  \"simulated\": %s,\n", pe->simulated ? "true" : "false");
    printf("  \"hardware\": {\"gpu\": \"%s\", \"gpus\": %d, \"cuda_driver\": \"%d.%d\"},\n", pe->gpu_name, pe->n_gpus,
           driver / 1000, driver % 1000 / 10);
    printf("  \"pes\": %d,\n  \"threads\": %s,\n", pe->n_pes, settings->n_threads ? "true" : "false");
    print_string("transport", transport_name(pe));
    printf("  \"mapped_pes\": %d,\n", count_mapped(pe));
    print_string("network_mode", onehop_network_mode(pe->world));
    if (pe->simulated)
        print_model_floor();
    else
        printf("  \"calls\": %d,\n  \"replays\": %d,\n", settings->calls, settings->replays);
}

static void print_cost(const pe_t *pe, const row_t *row, const cost_t *cost)
{
    const traffic_t *traffic = &cost->traffic;
    const timing_t *timing = &cost->timing;
    printf("\"wrong\": %" PRIu64, cost->wrong);
    if (traffic->is_modelled)
        printf(", \"hops\": %u, \"model_us\": %.3f", traffic->hops, traffic->model_us);
    if (traffic->is_modelled && traffic->net_hops)
        printf(", \"net_hops\": %u", traffic->net_hops);
    if (traffic->net_bytes)
        printf(", \"net_bytes\": %" PRIu64, traffic->net_bytes);
    if (pe->simulated)
        printf(", \"wire_bytes\": %" PRIu64 ", \"sys_fences\": %" PRIu64, traffic->wire_bytes, traffic->sys_fences);
    else
        printf(", \"time_us\": %.3f, \"p99_us\": %.3f, \"p25_us\": %.3f, \"p75_us\": %.3f, \"algbw_gbps\": %.2f, "
               "\"busbw_gbps\": %.2f",
               timing->median_us, timing->p99_us, timing->p25_us, timing->p75_us, algbw_gbps(row, cost),
               busbw_gbps(pe, row, cost));
}

static void print_overlap(const pe_t *pe, const overlap_t *overlap)
{
    const char *prefix = pe->simulated ? "model_" : "";
    printf(",\n     \"overlap\": {\"%salone_us\": %.3f, \"%scompute_alone_us\": %.3f, \"%sboth_us\": %.3f", prefix,
           overlap->alone_us, prefix, overlap->compute_alone_us, prefix, overlap->both_us);
    if (!pe->simulated)
        printf(", \"beside_us\": %.3f, \"compute_beside_us\": %.3f", overlap->beside_us, overlap->compute_beside_us);
    printf("}");
}

static void print_row(const pe_t *pe, const row_t *row)
{
    printf("    {");
    if (row->tokens)
        printf("\"tokens\": %d, ", row->tokens);
    printf("\"bytes\": %zu, \"algorithm\": \"%s\", ", row->bytes, row->algorithm);
    print_cost(pe, row, &row->cost);
    if (row->in_place.has_run) {
        printf(",\n     \"in_place\": {");
        print_cost(pe, row, &row->in_place);
        printf("}");
    }
    if (row->nccl.has_run) {
        printf(",\n     \"nccl\": {");
        print_cost(pe, row, &row->nccl);
        if (nccl_ratio(row) > 0)
            printf(", \"ratio\": %.4g", nccl_ratio(row));
        printf("}");
    }
    if (row->overlap.both_us > 0)
        print_overlap(pe, &row->overlap);
    printf("}");
}

void json_print_rows(const pe_t *pe, const context_t *context, const row_t *rows, int n_rows)
{
    const settings_t *settings = pe->settings;
    json_begin(pe);
    print_string("dtype", dtype_name(settings->dtype));
    if (!settings->is_sweep)
        printf("  \"hidden\": %d,\n", settings->hidden);
    if (settings->benchmark == BENCH_MOE)
        printf("  \"experts\": %d,\n  \"top_k\": %d,\n  \"routing\": \"%s\",\n  \"sms\": %d,\n  \"direct\": %s,\n  "
               "\"heap_bytes\": %zu,\n",
               settings->experts, settings->top_k, routing_name(settings), settings->sms,
               settings->direct ? "true" : "false", context->heap_bytes);
    else
        print_string("op", op_name(settings->op));
    if (context->nccl && context->nccl->version[0])
        print_string("nccl_version", context->nccl->version);
    if (context->nccl && context->nccl->why_not[0])
        print_string("nccl_not_timed", context->nccl->why_not);
    if (!pe->simulated)
        printf("  \"empty_kernel_us\": %.3f,\n", context->empty_kernel.median_us);
    printf("  \"rows\": [\n");
    for (int i = 0; i < n_rows; i++) {
        print_row(pe, &rows[i]);
        printf(i + 1 < n_rows ? ",\n" : "\n");
    }
    printf("  ]\n}\n");
}
