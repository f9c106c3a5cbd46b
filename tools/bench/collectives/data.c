/* The buffers, inputs and checks of the collectives' benchmark. Data passes through the host in pieces, so that a large
 * message needs little host memory. */
#include "data.h"

#include "base/options/options.h"
#include "base/system.h"
#include "device/collective/layout.h"
#include "ring.h"
#include "tools/bench/output/progress.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { PIECE_COUNT = 1 << 18, LATE_US = 2000 };

size_t buffer_bytes(const settings_t *settings)
{
    return max_message_bytes(settings) + (size_t)settings->unalign * MAX_DTYPE_BYTES;
}

/* A norm is checked token by token, so its pieces are whole tokens. */
static size_t piece_count(const settings_t *settings)
{
    return settings->norm ? oh_round_up(PIECE_COUNT, (size_t)settings->hidden) : PIECE_COUNT;
}

void load_input(const pe_t *pe, const message_t *message, reduction_t piece, int owner, char *buffer, size_t count)
{
    const size_t element = dtype_bytes(piece.dtype);
    for (piece.first = 0; piece.first < count; piece.first += piece.count) {
        piece.count = OH_MIN(piece_count(pe->settings), count - piece.first);
        fill_input(&piece, owner, message->host);
        pe_copy(pe, buffer + piece.first * element, message->host, piece.count * element);
    }
}

char *open_buffer(const pe_t *pe, size_t bytes)
{
    void *buffer = NULL;
    if (pe->settings->buffers == BUFFERS_SYMMETRIC)
        require_ok(onehop_malloc(pe->world, bytes, &buffer));
    else if (cudaMalloc(&buffer, bytes) != cudaSuccess)
        give_up("the GPU has no room for the buffers; ask for smaller messages");
    if (pe->settings->buffers == BUFFERS_REGISTERED)
        require_ok(onehop_register(pe->world, buffer, bytes));
    return buffer;
}

void close_buffer(const pe_t *pe, void *buffer)
{
    if (!buffer)
        return;
    if (pe->settings->buffers == BUFFERS_REGISTERED)
        require_ok(onehop_unregister(pe->world, buffer));
    if (pe->settings->buffers == BUFFERS_SYMMETRIC)
        require_ok(onehop_free(pe->world, buffer));
    else
        require_cuda(cudaFree(buffer));
}

void open_buffers(const pe_t *pe, message_t *message)
{
    const settings_t *settings = pe->settings;
    const size_t bytes = buffer_bytes(settings);
    message->host = allocate(piece_count(settings) * MAX_DTYPE_BYTES);
    message->out = open_buffer(pe, bytes);
    if (message->peers->n_drivers) { /* some peers read the other PEs' inputs where they lie */
        message->inputs = allocate((size_t)pe->n_pes * sizeof *message->inputs);
        message->peers->job.allocate(&message->peers->job, bytes, message->inputs);
    }
    message->in = message->inputs ? message->inputs[pe->pe] : open_buffer(pe, bytes);
    message->call.parts = allocate((size_t)pe->n_pes * sizeof(size_t));
    require_cuda(cudaMalloc((void **)&message->call.device_rows, (size_t)pe->n_pes * sizeof(int64_t)));
}

void close_buffers(const pe_t *pe, const message_t *message)
{
    close_buffer(pe, message->out);
    close_buffer(pe, message->inputs ? NULL : message->in);
    require_cuda(cudaFree(message->call.device_rows));
    free(message->call.parts);
    free(message->host);
    free(message->inputs);
}

void set_count(const pe_t *pe, message_t *message, size_t count)
{
    call_t *call = &message->call;
    const collective_t *collective = call->collective;
    const size_t element = dtype_bytes(call->dtype);
    call->count = count;
    message->bytes = count * element;
    if (!collective->is_uneven)
        return;
    int64_t *rows = message->host;
    for (int peer = 0; peer < call->n_pes; peer++) {
        call->parts[peer] = collective->reduces ? collective->share(call, call->pe, peer)
                                                : collective->share(call, peer, call->pe) * element;
        rows[peer] = (int64_t)(collective->share(call, call->pe, peer) / row_count(call));
    }
    pe_copy(pe, call->device_rows, rows, (size_t)call->n_pes * sizeof *rows);
}

void use_buffers(const pe_t *pe, message_t *message, char *in, char *out)
{
    call_t *call = &message->call;
    const size_t element = dtype_bytes(call->dtype);
    call->in = in + (size_t)pe->settings->unalign * element;
    call->out = out + (size_t)pe->settings->unalign * element;
    if (in != out || !call->collective->has_parts)
        return;
    /* The shorter buffer is this PE's part of the longer. */
    if (!call->collective->scatters)
        call->in += offset_in_output(call, call->pe, call->pe) * element;
    if (call->collective->reduces)
        call->out += offset_in_input(call, call->pe, call->pe) * element;
}

/* Calls on the LL protocol ignore the option partial_sums. */
static bool has_narrow_partial_sums(const call_t *call)
{
    oh_options_t options;
    require_ok(oh_options_read(NULL, &options));
    const bool is_direct = options.allreduce == OH_ONE_SHOT && !call->collective->scatters;
    return options.partial_sums == OH_PARTIAL_SUMS_16_BIT && !options.checksums && !is_direct &&
           !call->collective->is_uneven && call->op == ONEHOP_SUM &&
           (call->dtype == ONEHOP_BF16 || call->dtype == ONEHOP_FP16);
}

static reduction_t reduction_of(const pe_t *pe, const message_t *message)
{
    const call_t *call = &message->call;
    return (reduction_t){.dtype = call->dtype,
                         .op = call->op,
                         .is_copy = !call->collective->reduces,
                         .n_pes = call->n_pes,
                         .call = message->seed,
                         .domains = pe->team.domains,
                         .hidden = (size_t)pe->settings->hidden,
                         .token = message->token,
                         .shard_bytes = ring_shard_bytes(message->bytes, call->n_pes),
                         .rounds_partials = has_narrow_partial_sums(call)};
}

void prepare(const pe_t *pe, message_t *message)
{
    const call_t *call = &message->call;
    message->seed++;
    require_cuda(cudaMemsetAsync(call->out, 0xff, output_count(call) * dtype_bytes(call->dtype), pe->stream));
    if (pe->settings->checks)
        load_input(pe, message, reduction_of(pe, message), call->pe, call->in, input_count(call));
    else
        require_cuda(cudaMemsetAsync(call->in, 0, input_count(call) * dtype_bytes(call->dtype), pe->stream));
    pe_finish(pe);
    require_ok(onehop_host_barrier(pe->world));
    progress_tick(pe);
}

static size_t count_pieces(const pe_t *pe, const call_t *call, int from)
{
    return (call->collective->share(call, from, call->pe) + piece_count(pe->settings) - 1) / piece_count(pe->settings);
}

/* Copies one piece of the output's share of PE `from` to the host, and returns what it should be. */
static reduction_t fetch_piece(const pe_t *pe, const message_t *message, algorithm_t algorithm, int from, size_t index)
{
    const call_t *call = &message->call;
    const size_t element = dtype_bytes(call->dtype), start = index * piece_count(pe->settings);
    reduction_t piece = reduction_of(pe, message);
    piece.rounds_each_term = algorithm.rounds_each_term;
    piece.form = algorithm.form;
    piece.first = offset_in_input(call, from, call->pe) + start;
    piece.count = OH_MIN(piece_count(pe->settings), call->collective->share(call, from, call->pe) - start);
    pe_copy(pe, message->host, call->out + (offset_in_output(call, from, call->pe) + start) * element,
            piece.count * element);
    return piece;
}

static uint64_t count_wrong_in_share(const pe_t *pe, const message_t *message, algorithm_t algorithm, int from)
{
    uint64_t wrong = 0;
    for (size_t index = 0; index < count_pieces(pe, &message->call, from); index++) {
        const reduction_t piece = fetch_piece(pe, message, algorithm, from, index);
        if (piece.is_copy)
            wrong += count_wrong_in_copy(&piece, from, message->host);
        else if (algorithm.count_wrong)
            wrong += algorithm.count_wrong(&piece, message->host);
        if (algorithm.count_wrong_elsewhere)
            wrong += algorithm.count_wrong_elsewhere(pe, message, &piece);
    }
    return wrong;
}

/* Never returns 0. */
static uint64_t hash_of(const char *data, size_t bytes)
{
    uint64_t hash = 0;
    for (size_t done = 0; done < bytes; done += sizeof hash) {
        uint64_t word = 0;
        memcpy(&word, data + done, OH_MIN(sizeof word, bytes - done));
        hash = (hash ^ word) * 0x9e3779b97f4a7c15;
        hash ^= hash >> 32;
    }
    return hash ? hash : 1;
}

/* The reference costs a term for each PE, and an AllReduce gives all PEs the same result. So the PEs take turns to
 * check a piece, and the others check it only if it was wrong or their copy has another hash. */
static uint64_t count_wrong_in_turns(const pe_t *pe, const message_t *message, algorithm_t algorithm)
{
    const call_t *call = &message->call;
    const size_t n_pieces = count_pieces(pe, call, 0), n_pes = (size_t)call->n_pes;
    uint64_t *hashes = allocate(n_pieces * sizeof *hashes), wrong = 0;
    for (size_t index = 0; index < n_pieces; index++) {
        const reduction_t piece = fetch_piece(pe, message, algorithm, 0, index);
        const uint64_t found = index % n_pes == (size_t)call->pe ? algorithm.count_wrong(&piece, message->host) : 0;
        hashes[index] = found ? 0 : hash_of(message->host, piece.count * dtype_bytes(call->dtype));
        wrong += found;
    }
    uint64_t *all = pe_gather(pe, hashes, n_pieces * sizeof *hashes);
    for (size_t index = 0; index < n_pieces; index++) {
        const int checker = onehop_team_translate_pe(call->team, (int)(index % n_pes), pe->world);
        if (all[(size_t)checker * n_pieces + index] != hashes[index]) {
            const reduction_t piece = fetch_piece(pe, message, algorithm, 0, index);
            wrong += algorithm.count_wrong(&piece, message->host);
        }
    }
    free(all);
    free(hashes);
    return wrong;
}

uint64_t count_wrong_results(const pe_t *pe, const message_t *message, algorithm_t algorithm)
{
    const call_t *call = &message->call;
    if (!pe->settings->checks || !call->collective->share)
        return 0;
    if (is_allreduce(call->collective) && !algorithm.count_wrong_elsewhere && count_pieces(pe, call, 0) > 1)
        return pe_sum_wrong(pe, count_wrong_in_turns(pe, message, algorithm));
    uint64_t wrong = 0;
    for (int from = 0; from < (call->collective->reduces ? 1 : call->n_pes); from++)
        wrong += count_wrong_in_share(pe, message, algorithm, from);
    return pe_sum_wrong(pe, wrong);
}

/* One PE comes late, so that a barrier that does not wait for it shows. */
uint64_t count_wrong_after_barrier(const pe_t *pe, message_t *message)
{
    const call_t *call = &message->call;
    const size_t bytes = (size_t)call->n_pes * sizeof(uint64_t);
    const uint64_t first_value = (uint64_t)++message->seed << 32, mine = first_value + (uint64_t)call->pe;
    uint64_t *inbox, *seen = allocate(bytes), wrong = 0;
    require_ok(onehop_malloc(pe->world, 2 * bytes, (void **)&inbox));
    if (call->pe == message->seed % call->n_pes)
        usleep(LATE_US);
    for (int to = 0; to < call->n_pes; to++)
        require_ok(onehop_store_on_stream(call->team, inbox + call->pe, &mine, sizeof mine, to, pe->stream));
    require_ok(call->collective->enqueue(call));
    require_cuda(cudaMemcpyAsync(inbox + call->n_pes, inbox, bytes, cudaMemcpyDeviceToDevice, pe->stream));
    pe_copy(pe, seen, inbox + call->n_pes, bytes);
    for (int from = 0; from < call->n_pes; from++)
        wrong += seen[from] != first_value + (uint64_t)from;
    free(seen);
    require_ok(onehop_free(pe->world, inbox));
    return pe_sum_wrong(pe, wrong);
}
