/* Runs the MoE benchmark: dispatches, plays the experts on the host, combines, and checks each phase. */
#include "moe.h"

#include "base/system.h"
#include "moe_peers.h"
#include "tools/bench/floor.h"
#include "tools/bench/output/progress.h"
#include "tools/bench/output/table.h"

#include <stdlib.h>

/* The MoE object is always created for at least this many tokens. Its tables and grid follow from max_tokens, so a
 * smaller object would flatter small batches. */
enum { MIN_MAX_TOKENS = 128 };
enum { OVERLAPPED_LAYERS = 10 }; /* in one graph */

static void enqueue_dispatch(const pe_t *pe, const void *arguments)
{
    const layer_t *layer = arguments;
    onehop_moe_dispatch_t args = layer->dispatch;
    args.topk_weights = pe->settings->weights_at_combine ? NULL : layer->weights;
    require_ok(onehop_moe_dispatch(layer->moe, &args, pe->stream));
}

static void enqueue_combine(const pe_t *pe, const void *arguments)
{
    const layer_t *layer = arguments;
    onehop_moe_combine_t args = layer->combine;
    args.topk_weights = pe->settings->weights_at_combine ? layer->weights : NULL;
    require_ok(onehop_moe_combine(layer->moe, &args, pe->stream));
}

static void enqueue_baseline_dispatch(const pe_t *pe, const void *arguments)
{
    const layer_t *layer = arguments;
    require_cuda(launch_baseline_dispatch(pe->world, &layer->baseline, &layer->dispatch, pe->stream));
}

static void enqueue_baseline_combine(const pe_t *pe, const void *arguments)
{
    const layer_t *layer = arguments;
    onehop_moe_combine_t args = layer->combine;
    args.topk_weights = layer->weights;
    require_cuda(launch_baseline_combine(pe->world, &layer->baseline, &layer->dispatch, &args, pe->stream));
}

static void load_tokens(const pe_t *pe, const layer_t *layer)
{
    const moe_batch_t *batch = &layer->batch;
    const size_t tokens = (size_t)batch->n_tokens, topk_slots = tokens * (size_t)pe->settings->top_k;
    for (size_t token = 0; token < tokens; token++)
        fill_token(batch, pe->pe * batch->max_tokens + (int)token, layer->host_rows + token * layer->row_bytes);
    pe_copy(pe, (void *)layer->dispatch.x, layer->host_rows, tokens * layer->row_bytes);
    pe_copy(pe, (void *)layer->dispatch.topk_ids, batch->ids + (size_t)pe->pe * topk_slots,
            topk_slots * sizeof *batch->ids);
}

static void prepare(const pe_t *pe, layer_t *layer)
{
    const moe_batch_t *batch = &layer->batch;
    const size_t tokens = (size_t)batch->n_tokens, topk_slots = tokens * (size_t)pe->settings->top_k;
    layer->batch.call++;
    require_cuda(cudaMemsetAsync(layer->dispatch.recv_counts, 0, layer->n_local * sizeof(int32_t), pe->stream));
    require_cuda(cudaMemsetAsync(layer->combine.out, 0xff, tokens * layer->row_bytes, pe->stream));
    layer->algorithm->load_tokens(pe, layer);
    pe_copy(pe, layer->weights, batch->weights + (size_t)pe->pe * topk_slots, topk_slots * sizeof *batch->weights);
    require_ok(onehop_host_barrier(pe->world));
}

static uint64_t play_experts(const pe_t *pe, const layer_t *layer)
{
    const size_t rows = layer->rows, received_bytes = layer->value_bytes;
    int32_t *counts = allocate(layer->n_local * sizeof *counts), *origins = allocate(rows * sizeof *origins);
    float *scales = allocate((layer->n_scales * rows + 1) * sizeof *scales);
    uint64_t wrong = 0;
    pe_copy(pe, counts, layer->dispatch.recv_counts, layer->n_local * sizeof *counts);
    for (size_t local = 0; local < layer->n_local; local++) {
        size_t count = OH_MIN((size_t)counts[local], rows);
        moe_received_t received = {pe->pe * (int)layer->n_local + (int)local, (int)count, origins, layer->host_rows,
                                   scales};
        pe_copy(pe, origins, layer->dispatch.recv_sources + local * rows, count * sizeof *origins);
        pe_copy(pe, layer->host_rows, (char *)layer->dispatch.recv_x + local * rows * received_bytes,
                count * received_bytes);
        if (layer->n_scales && count)
            pe_copy(pe, scales, (float *)layer->dispatch.recv_scales + local * layer->n_scales * rows,
                    layer->n_scales * rows * sizeof *scales);
        wrong += count_wrong_received(&layer->batch, &received);
        for (size_t row = 0; row < count; row++)
            fill_expert_output(&layer->batch, received.expert, origins[row], layer->host_rows + row * layer->row_bytes);
        pe_copy(pe, (char *)layer->combine.expert_out + local * rows * layer->row_bytes, layer->host_rows,
                count * layer->row_bytes);
    }
    free(counts);
    free(origins);
    free(scales);
    return wrong;
}

static void run_checked(const pe_t *pe, layer_t *layer, const operation_t *phases, row_t *rows)
{
    prepare(pe, layer);
    for (int phase = 0; phase < N_PHASES; phase++) {
        if (pe->simulated)
            rows[phase].cost.traffic = count_traffic(pe, phases[phase]);
        else
            phases[phase].enqueue(pe, layer);
        if (phase == DISPATCH)
            rows[DISPATCH].cost.wrong += pe_sum_wrong(pe, layer->algorithm->play_experts(pe, layer));
    }
    pe_copy(pe, layer->host_rows, layer->combine.out, (size_t)layer->batch.n_tokens * layer->row_bytes);
    rows[COMBINE].cost.wrong += pe_sum_wrong(pe, count_wrong_combined(&layer->batch, pe->pe, layer->host_rows));
}

static size_t token_bytes(const layer_t *layer, int phase)
{
    return phase == DISPATCH ? layer->value_bytes + layer->n_scales * sizeof(float) : layer->row_bytes;
}

/* The size of one PE's tokens, counting each once for each of its experts. */
static size_t bytes_of(const layer_t *layer, int phase)
{
    return (size_t)layer->batch.n_tokens * (size_t)layer->batch.settings->top_k * token_bytes(layer, phase);
}

typedef struct {
    const layer_t *layer;
    int phase;
} phase_t;

/* A token must cross a group's edge once if any of its experts is on the other side, and so must its combined row. */
static double least_bytes(const void *work, const group_t *group)
{
    const phase_t *phase = work;
    const moe_batch_t *batch = &phase->layer->batch;
    const size_t top_k = (size_t)batch->settings->top_k, tokens = (size_t)batch->n_tokens;
    bool *is_inside = allocate((size_t)batch->n_pes * sizeof *is_inside);
    for (int i = 0; i < group->n_inside; i++)
        is_inside[group->inside[i]] = true;
    size_t crossings[2] = {0};
    for (size_t token = 0; token < (size_t)batch->n_pes * tokens; token++) {
        const bool leaves = is_inside[token / tokens];
        bool crosses = false;
        for (size_t slot = 0; slot < top_k; slot++)
            crosses |= is_inside[(size_t)batch->ids[token * top_k + slot] / phase->layer->n_local] != leaves;
        crossings[leaves] += crosses;
    }
    free(is_inside);
    return (double)(OH_MAX(crossings[0], crossings[1]) * token_bytes(phase->layer, phase->phase));
}

/* Fills a row for each phase, and returns the end of the rows. */
static row_t *run_algorithm(const pe_t *pe, layer_t *layer, row_t *rows)
{
    operation_t phases[N_PHASES];
    for (int phase = 0; phase < N_PHASES; phase++) {
        phases[phase] = (operation_t){layer->algorithm->enqueue[phase], layer};
        rows[phase] = (row_t){layer->batch.n_tokens,
                              bytes_of(layer, phase),
                              .algorithm = layer->algorithm->names[phase],
                              .bus_factor = (double)(pe->n_pes - 1) / pe->n_pes,
                              .floor_us = find_floor_us(pe, least_bytes, &(phase_t){layer, phase}),
                              .cost.has_run = true};
    }
    run_checked(pe, layer, phases, rows);
    if (pe->settings->overlap) {
        rows[COMBINE].overlap =
            find_overlap(pe, &layer->compute, (operation_t){enqueue_both_phases, layer}, OVERLAPPED_LAYERS);
        run_checked(pe, layer, phases, rows);
    }
    if (!pe->simulated) {
        timing_t timings[N_PHASES];
        measure_in_turn(pe, phases, N_PHASES, 1, timings);
        run_checked(pe, layer, phases, rows);
        rows[DISPATCH].cost.timing = timings[DISPATCH];
        rows[COMBINE].cost.timing = timings[COMBINE];
    }
    output_row(pe, &layer->context, &rows[DISPATCH]);
    output_row(pe, &layer->context, &rows[COMBINE]);
    return rows + N_PHASES;
}

/* The baseline gets only as many slots as this routing needs. */
static row_t *run_baseline(const pe_t *pe, layer_t *layer, row_t *rows)
{
    static const algorithm_t algorithm = {{"dispatch-baseline", "combine-baseline"},
                                          {enqueue_baseline_dispatch, enqueue_baseline_combine},
                                          load_tokens,
                                          .play_experts = play_experts};
    const settings_t *settings = pe->settings;
    moe_baseline_t *baseline = &layer->baseline;
    *baseline = (moe_baseline_t){settings->experts,
                                 settings->top_k,
                                 settings->hidden,
                                 layer->batch.max_tokens,
                                 layer->n_scales != 0,
                                 pe_spans_network(pe),
                                 .channels = onehop_n_channels(pe->world)};
    for (int source = 0; source < pe->n_pes; source++)
        for (int expert = 0; expert < settings->experts; expert++) {
            int tokens = tokens_for(&layer->batch, source, expert);
            baseline->slots = OH_MAX(baseline->slots, tokens);
        }
    require_ok(moe_baseline_block_limit(pe->world, settings->sms ? OH_MIN(settings->sms, pe->sm_count) : pe->sm_count,
                                        &baseline->blocks));
    require_ok(onehop_malloc(pe->world, moe_baseline_bytes(baseline), (void **)&baseline->memory));
    layer->algorithm = &algorithm;
    rows = run_algorithm(pe, layer, rows);
    require_ok(onehop_free(pe->world, baseline->memory));
    return rows;
}

static row_t *run_batch(const pe_t *pe, layer_t *layer, const moe_peers_t *peers, row_t *rows)
{
    const algorithm_t ours = {{"dispatch", pe->settings->weights_at_combine ? "combine-per-expert" : "combine"},
                              {enqueue_dispatch, enqueue_combine},
                              load_tokens,
                              .play_experts = play_experts};
    route_batch(&layer->batch);
    layer->algorithm = &ours;
    rows = run_algorithm(pe, layer, rows);
    if (pe->settings->baseline)
        rows = run_baseline(pe, layer, rows);
    for (int i = 0; i < peers->count; i++) {
        layer->algorithm = &peers->algorithms[i];
        if (can_run_moe_peer(peers, layer, bytes_of(layer, DISPATCH)))
            rows = run_algorithm(pe, layer, rows);
    }
    layer->algorithm = NULL;
    return rows;
}

static void *device_memory(size_t bytes)
{
    void *memory = NULL;
    require_cuda(cudaMalloc(&memory, bytes));
    return memory;
}

static layer_t open_layer(const pe_t *pe)
{
    const settings_t *settings = pe->settings;
    if (settings->experts % pe->n_pes)
        refuse_job(pe, "%d experts cannot be shared among %d PEs. Give --experts a multiple of that.",
                   settings->experts, pe->n_pes);
    size_t tokens = MIN_MAX_TOKENS, n_pes = (size_t)pe->n_pes, hidden = (size_t)settings->hidden;
    for (int i = 0; i < settings->n_sizes; i++)
        tokens = OH_MAX(tokens, settings->sizes[i]);
    const size_t topk_slots = tokens * (size_t)settings->top_k, all_rows = (size_t)settings->experts * tokens;
    layer_t layer = {.batch = {settings, pe->n_pes, .max_tokens = (int)tokens,
                               .ids = allocate(n_pes * topk_slots * sizeof(int64_t)),
                               .weights = allocate(n_pes * topk_slots * sizeof(float))},
                     .weights = device_memory(topk_slots * sizeof(float)),
                     .n_local = (size_t)settings->experts / n_pes,
                     .rows = n_pes * tokens,
                     .n_scales = settings->dtype == ONEHOP_FP8_E4M3 ? hidden / 128 : 0,
                     .row_bytes = 2 * hidden,
                     .value_bytes = hidden * dtype_bytes(settings->dtype),
                     .host_rows = allocate(n_pes * tokens * 2 * hidden)};
    layer.dispatch = (onehop_moe_dispatch_t){.size = sizeof layer.dispatch,
                                             .x = device_memory(tokens * layer.row_bytes),
                                             .topk_ids = device_memory(topk_slots * sizeof(int64_t)),
                                             .recv_x = device_memory(all_rows * layer.value_bytes),
                                             .recv_scales = device_memory(all_rows * layer.n_scales * sizeof(float)),
                                             .recv_counts = device_memory(layer.n_local * sizeof(int32_t)),
                                             .recv_sources = device_memory(all_rows * sizeof(int32_t))};
    layer.combine = (onehop_moe_combine_t){.size = sizeof layer.combine,
                                           .expert_out = device_memory(all_rows * layer.row_bytes),
                                           .out = device_memory(tokens * layer.row_bytes)};
    onehop_moe_config_t config = {
        sizeof config, settings->experts, settings->top_k,          settings->hidden,
        (int)tokens,   settings->dtype,   .max_sms = settings->sms, .direct = settings->direct};
    require_ok(onehop_moe_create(pe->world, &config, &layer.moe));
    return layer;
}

static void close_layer(const pe_t *pe, const layer_t *layer)
{
    const void *buffers[] = {layer->weights,
                             layer->dispatch.x,
                             layer->dispatch.topk_ids,
                             layer->dispatch.recv_x,
                             layer->dispatch.recv_scales,
                             layer->dispatch.recv_counts,
                             layer->dispatch.recv_sources,
                             layer->combine.expert_out,
                             layer->combine.out};
    require_ok(onehop_moe_destroy(layer->moe));
    require_ok(onehop_host_barrier(pe->world));
    for (size_t i = 0; i < OH_COUNT_OF(buffers); i++)
        require_cuda(cudaFree((void *)buffers[i]));
    free(layer->batch.ids);
    free(layer->batch.weights);
    free(layer->host_rows);
}

bool bench_moe(const pe_t *pe)
{
    const settings_t *settings = pe->settings;
    layer_t layer = open_layer(pe);
    const moe_peers_t peers = open_moe_peers(pe, &layer);
    layer.compute = open_compute(pe);
    layer.context = (context_t){
        .empty_kernel = time_empty_kernel(pe), .heap_bytes = onehop_moe_heap_bytes(layer.moe), .peers = peers.peers};
    output_begin(pe, &layer.context);
    const size_t n_algorithms = 2 + (size_t)peers.count;
    row_t *rows = allocate(n_algorithms * N_PHASES * (size_t)settings->n_sizes * sizeof *rows), *end = rows;
    for (int i = 0; i < settings->n_sizes; i++) {
        layer.dispatch.n_tokens = layer.combine.n_tokens = layer.batch.n_tokens = (int)settings->sizes[i];
        progress_step(pe, i, settings->n_sizes);
        end = run_batch(pe, &layer, &peers, end);
    }
    output_end(pe, &layer.context, rows, (int)(end - rows));
    print_moe_peer_notes(pe, &peers);
    const bool is_right = count_wrong_in_rows(rows, (int)(end - rows)) == 0;
    free(rows);
    close_moe_peers(pe, &peers);
    close_layer(pe, &layer);
    close_compute(&layer.compute);
    return is_right;
}
