/* Runs the AllReduce benchmark: onehop's call, and on request the fused RMSNorm, the baselines and NCCL. */
#include "allreduce.h"

#include "base/system.h"
#include "baseline.h"
#include "nccl_peer.h"
#include "reference.h"
#include "tools/bench/output/progress.h"
#include "tools/bench/output/table.h"

#include <stdlib.h>

typedef struct {
    void *in, *out, *host;
    size_t count, bytes;
    int call;     /* makes each size's input new, so that a stale sum shows */
    int *domains; /* for each PE, the first PE of its NVLink domain */
    void *residual, *weight, *residual_out;
    uint32_t *pull_flags;
    void *ring_scratch;
    int pull_blocks, ring_blocks;
    nccl_t nccl;
    compute_t compute;
} message_t;

static void enqueue_allreduce(const pe_t *pe, const void *arguments)
{
    const message_t *message = arguments;
    require_ok(onehop_allreduce_on_stream(pe->world, message->out, message->in, message->count, pe->settings->dtype,
                                          pe->settings->op, pe->stream));
}

static void enqueue_nccl(const pe_t *pe, const void *arguments)
{
    const message_t *message = arguments;
    nccl_allreduce(pe, &message->nccl, message->out, message->in, message->count);
}

static void enqueue_norm(const pe_t *pe, const void *arguments)
{
    const message_t *message = arguments;
    size_t hidden = (size_t)pe->settings->hidden;
    onehop_rmsnorm_args_t args = {.size = sizeof args,
                                  .in = message->in,
                                  .residual = message->residual,
                                  .weight = message->weight,
                                  .residual_out = message->residual_out,
                                  .out = message->out,
                                  .tokens = message->count / hidden,
                                  .hidden = hidden,
                                  .dtype = pe->settings->dtype};
    require_ok(onehop_allreduce_rmsnorm_on_stream(pe->world, &args, pe->stream));
}

static void enqueue_pull(const pe_t *pe, const void *arguments)
{
    const message_t *message = arguments;
    require_cuda(launch_pull(pe->world, message->pull_flags, message->pull_blocks, message->out, message->in,
                             message->bytes, pe->settings->dtype, pe->stream));
}

static void enqueue_ring(const pe_t *pe, const void *arguments)
{
    const message_t *message = arguments;
    require_cuda(launch_ring(pe->world, message->ring_scratch, message->ring_blocks, message->out, message->in,
                             message->bytes, pe->settings->dtype, pe->stream));
}

typedef struct {
    const char *name; /* NULL: ask onehop_allreduce_algorithm */
    void (*enqueue)(const pe_t *pe, const void *arguments);
    uint64_t (*count_wrong)(const reduction_t *reduction, const void *result);
} algorithm_t;

static const algorithm_t plain = {NULL, enqueue_allreduce, count_wrong},
                         norm = {"fused-rmsnorm", enqueue_norm, count_wrong_in_norm},
                         pull = {"barrier-pull", enqueue_pull, count_wrong},
                         ring = {"flag-ring", enqueue_ring, count_wrong_in_ring},
                         nccl = {"nccl", enqueue_nccl, count_wrong_in_any_order};
enum { MAX_ROWS_PER_SIZE = 4 };

static reduction_t reduction_of(const pe_t *pe, const message_t *message)
{
    return (reduction_t){.dtype = pe->settings->dtype,
                         .op = pe->settings->op,
                         .count = message->count,
                         .n_pes = pe->n_pes,
                         .call = message->call,
                         .domains = message->domains,
                         .hidden = (size_t)pe->settings->hidden,
                         .shard_bytes = ring_shard_bytes(message->bytes, pe->n_pes)};
}

static void prepare(const pe_t *pe, message_t *message)
{
    message->call++;
    const reduction_t reduction = reduction_of(pe, message);
    fill_input(&reduction, pe->pe, message->host);
    require_cuda(cudaMemsetAsync(message->out, 0xff, message->bytes, pe->stream));
    pe_copy(pe, message->in, message->host, message->bytes);
    require_ok(onehop_host_barrier(pe->world));
    progress_tick(pe);
}

static uint64_t check(const pe_t *pe, const message_t *message, algorithm_t algorithm)
{
    const reduction_t reduction = reduction_of(pe, message);
    pe_copy(pe, message->host, message->out, message->bytes);
    return pe_sum(pe, algorithm.count_wrong(&reduction, message->host));
}

static cost_t find_cost(const pe_t *pe, message_t *message, algorithm_t algorithm)
{
    const operation_t allreduce = {algorithm.enqueue, message};
    cost_t cost = {.has_run = true};
    prepare(pe, message);
    if (pe->simulated)
        cost.traffic = count_traffic(pe, allreduce);
    else
        algorithm.enqueue(pe, message);
    cost.wrong = check(pe, message, algorithm);
    if (pe->simulated)
        return cost;
    prepare(pe, message);
    cost.timing = measure_time(pe, allreduce, pe->settings->calls);
    if (message->in == message->out) { /* each timed call has changed the input */
        prepare(pe, message);
        algorithm.enqueue(pe, message);
    }
    cost.wrong += check(pe, message, algorithm);
    return cost;
}

/* Adds the comparisons to the plain AllReduce's row: the call in place, NCCL, and the overlap. */
static void add_comparisons(const pe_t *pe, message_t *message, row_t *row)
{
    if (pe->settings->is_sweep) {
        void *in = message->in;
        message->in = message->out;
        row->in_place = find_cost(pe, message, plain);
        message->in = in;
    }
    if (message->nccl.communicator)
        row->nccl = find_cost(pe, message, nccl);
    if (pe->settings->overlap) {
        prepare(pe, message);
        row->overlap = find_overlap(pe, &message->compute, (operation_t){plain.enqueue, message}, pe->settings->calls);
        row->cost.wrong += check(pe, message, plain);
    }
}

static row_t run_size(const pe_t *pe, message_t *message, int index, algorithm_t algorithm)
{
    const settings_t *settings = pe->settings;
    message->bytes = message_bytes(settings, index);
    message->count = message->bytes / dtype_bytes(settings->dtype);
    row_t row = {.tokens = settings->is_sweep ? 0 : (int)settings->sizes[index],
                 .bytes = message->bytes,
                 .algorithm = algorithm.name,
                 .cost = find_cost(pe, message, algorithm)};
    if (!algorithm.name) {
        row.algorithm = onehop_allreduce_algorithm(pe->world, message->count, settings->dtype, settings->op);
        add_comparisons(pe, message, &row);
    }
    return row;
}

static void agree_on_min(const pe_t *pe, int *limit)
{
    int *limits = pe_gather(pe, limit, sizeof *limits);
    for (int i = 0; i < pe->n_pes; i++)
        *limit = limits[i] < *limit ? limits[i] : *limit;
    free(limits);
}

/* The pull baseline reads its peers' inputs in place, so the input must be symmetric. */
static void set_up_baselines(const pe_t *pe, message_t *message, size_t max_bytes)
{
    if (pe_spans_network(pe))
        refuse_job(pe, "the baselines work only over NVLink. Leave --baseline out, or use one node.");
    require_ok(onehop_malloc(pe->world, max_bytes, &message->in));
    require_ok(onehop_malloc(pe->world, PULL_FLAG_BYTES, (void **)&message->pull_flags));
    require_ok(onehop_malloc(pe->world, ring_scratch_bytes(max_bytes, pe->n_pes), &message->ring_scratch));
    require_ok(pull_block_limit(pe->world, pe->settings->dtype, &message->pull_blocks));
    require_ok(ring_block_limit(pe->world, pe->settings->dtype, &message->ring_blocks));
    agree_on_min(pe, &message->pull_blocks);
    agree_on_min(pe, &message->ring_blocks);
}

static void set_up_norm(const pe_t *pe, message_t *message, size_t max_bytes)
{
    void **buffers[] = {&message->residual, &message->weight, &message->residual_out};
    const reduction_t constant = {.dtype = pe->settings->dtype, .count = max_bytes / dtype_bytes(pe->settings->dtype)};
    for (int i = 0; i < 3; i++) {
        require_cuda(cudaMalloc(buffers[i], max_bytes));
        fill_input(&constant, RESIDUAL_PE + i, message->host);
        pe_copy(pe, *buffers[i], message->host, max_bytes);
    }
}

static int *find_domains(const pe_t *pe)
{
    int first = 0;
    while (!pe->places[first].is_mapped)
        first++;
    return pe_gather(pe, &first, sizeof first);
}

bool bench_allreduce(const pe_t *pe)
{
    const settings_t *settings = pe->settings;
    size_t max_bytes = message_bytes(settings, 0);
    for (int i = 1; i < settings->n_sizes; i++)
        max_bytes = OH_MAX(max_bytes, message_bytes(settings, i));
    message_t message = {.host = allocate(max_bytes), .domains = find_domains(pe)};
    if (settings->norm)
        set_up_norm(pe, &message, max_bytes);
    if (settings->baseline)
        set_up_baselines(pe, &message, max_bytes);
    else
        require_cuda(cudaMalloc(&message.in, max_bytes));
    require_cuda(cudaMalloc(&message.out, max_bytes));
    message.compute = open_compute(pe);
    message.nccl = nccl_open(pe);

    context_t context = {.empty_kernel = time_empty_kernel(pe), .nccl = &message.nccl.status};
    output_begin(pe, &context);
    const algorithm_t *const chosen[MAX_ROWS_PER_SIZE] = {
        &plain, settings->norm ? &norm : NULL, settings->baseline ? &pull : NULL, settings->baseline ? &ring : NULL};
    row_t rows[MAX_ROWS_PER_SIZE * MAX_SIZES];
    int n_rows = 0;
    for (int size = 0; size < settings->n_sizes; size++) {
        progress_step(pe, size, settings->n_sizes);
        for (int i = 0; i < MAX_ROWS_PER_SIZE; i++) {
            if (!chosen[i])
                continue;
            rows[n_rows] = run_size(pe, &message, size, *chosen[i]);
            output_row(pe, &context, &rows[n_rows++]);
        }
    }
    nccl_close(pe, &message.nccl);
    output_end(pe, &context, rows, n_rows);

    close_compute(&message.compute);
    require_cuda(cudaFree(message.out));
    if (!settings->baseline)
        require_cuda(cudaFree(message.in));
    require_cuda(cudaFree(message.residual));
    require_cuda(cudaFree(message.weight));
    require_cuda(cudaFree(message.residual_out));
    free(message.domains);
    free(message.host);
    return count_wrong_in_rows(rows, n_rows) == 0;
}
