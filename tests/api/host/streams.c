/* Stream-ordered transfers, waits and barriers, and the host barrier. Needs two PEs or more. */
#include "bytes.h"

#include <stdio.h>

enum { GUARD = 32, MAX_BYTES = (1 << 20) + 3, ROOM = 2 << 20 };

/* Round the length where the copy engines take over. */
static const size_t LENGTHS[] = {0, 1, 4097, 32 << 10, (32 << 10) + 1, MAX_BYTES};

typedef enum { DEVICE, HEAP, PINNED, REGISTERED, PAGEABLE } memory_t;
typedef enum { GET, PUT_QUIET, PUT_BARRIER, PUT_THEN_SIGNAL, PUT_SIGNAL, N_PATTERNS } pattern_t;

typedef struct {
    memory_t memory;
    char *local, *symmetric;
    uint64_t *signal;
    pattern_t pattern;
    size_t bytes, local_at, remote_at;
} exchange_t;

static bool is_on_host(memory_t memory)
{
    return memory >= PINNED;
}

static char *new_local_buffer(test_t *t, memory_t memory)
{
    void *buffer = NULL;
    if (memory == DEVICE)
        buffer = test_device_memory(t, ROOM);
    else if (memory == HEAP)
        buffer = test_symmetric_memory(t, ROOM);
    else if (memory == PINNED)
        CHECK_CUDA(cudaHostAlloc(&buffer, ROOM, cudaHostAllocDefault));
    else
        buffer = aligned_alloc(ROOM, ROOM);
    CHECK(buffer);
    if (memory == REGISTERED)
        CHECK_OK(onehop_register(t->world, buffer, ROOM));
    return buffer;
}

static void delete_local_buffer(test_t *t, memory_t memory, char *buffer)
{
    if (memory == PINNED)
        CHECK_CUDA(cudaFreeHost(buffer));
    if (memory == REGISTERED)
        CHECK_OK(onehop_unregister(t->world, buffer));
    if (memory == REGISTERED || memory == PAGEABLE)
        free(buffer);
}

/* Except after PUT_QUIET, this PE's data is there once the stream has passed these calls. */
static void enqueue(test_t *t, const exchange_t *x)
{
    onehop_team_t *world = t->world;
    char *local = x->local + x->local_at, *remote = x->symmetric + x->remote_at;
    if (x->pattern == GET)
        CHECK_OK(onehop_get_on_stream(world, local, remote, x->bytes, t->previous, t->stream));
    else if (x->pattern == PUT_SIGNAL)
        CHECK_OK(
            onehop_put_signal_on_stream(world, remote, local, x->bytes, x->signal, ONEHOP_ADD, 5, t->next, t->stream));
    else
        CHECK_OK(onehop_put_on_stream(world, remote, local, x->bytes, t->next, t->stream));
    if (x->pattern == PUT_QUIET)
        CHECK_OK(onehop_quiet_on_stream(world, t->stream));
    if (x->pattern == PUT_BARRIER)
        CHECK_OK(onehop_barrier_on_stream(world, t->stream));
    if (x->pattern == PUT_THEN_SIGNAL)
        CHECK_OK(onehop_signal_on_stream(world, x->signal, ONEHOP_SET, 5, t->next, t->stream));
    if (x->pattern >= PUT_THEN_SIGNAL) {
        CHECK_OK(onehop_wait_on_stream(world, x->signal, ONEHOP_EQ, 5, t->stream));
        CHECK_OK(onehop_signal_on_stream(world, x->signal, ONEHOP_SET, 0, t->pe, t->stream));
    }
}

/* Fills both sides anew, runs the exchange or its graph, and checks both sides with their guard bytes. */
static void run_exchange(test_t *t, const exchange_t *x, cudaGraphExec_t graph, uint64_t call)
{
    size_t span = x->bytes + 3 * GUARD;
    char *local = test_pattern(span, t->pe, 2 * call), *symmetric = test_pattern(span, t->pe, 2 * call + 1);
    if (is_on_host(x->memory))
        memcpy(x->local, local, span);
    else
        test_upload(t, x->local, local, span);
    test_upload(t, x->symmetric, symmetric, span);
    char *source = test_pattern(span, t->previous, 2 * call + (x->pattern == GET)), what[96];
    if (x->pattern == GET)
        memcpy(local + x->local_at, source + x->remote_at, x->bytes);
    else
        memcpy(symmetric + x->remote_at, source + x->local_at, x->bytes);

    test_barrier(t);
    test_sleep_ms(call % (uint64_t)(4 * t->n_pes) == (uint64_t)t->pe ? 5 : 0);
    if (graph)
        CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
    else
        enqueue(t, x);
    if (x->pattern == PUT_QUIET)
        test_barrier(t);
    snprintf(what, sizeof what, "pattern %d of %zu bytes%s", x->pattern, x->bytes, graph ? " in a graph" : "");
    CHECK_BYTES(t, x->symmetric, symmetric, span, what);
    if (is_on_host(x->memory))
        CHECK_THAT(memcmp(x->local, local, span) == 0, "%s: the local side is wrong", what);
    else
        CHECK_BYTES(t, x->local, local, span, what);
    test_barrier(t);
    free(local);
    free(symmetric);
    free(source);
}

static cudaGraphExec_t capture(test_t *t, const exchange_t *x)
{
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    CHECK_CUDA(cudaStreamBeginCapture(t->stream, cudaStreamCaptureModeThreadLocal));
    enqueue(t, x);
    CHECK_CUDA(cudaStreamEndCapture(t->stream, &graph));
    CHECK_CUDA(cudaGraphInstantiate(&runnable, graph, 0));
    CHECK_CUDA(cudaGraphDestroy(graph));
    return runnable;
}

/* Graphs come first, so that they are the first use of each call. */
static void exchange_all_ways(test_t *t, memory_t memory)
{
    exchange_t x = {.memory = memory, .local = new_local_buffer(t, memory)};
    x.symmetric = test_symmetric_memory(t, ROOM);
    x.signal = test_symmetric_memory(t, sizeof *x.signal);
    uint64_t call = 0;
    for (x.pattern = 0; x.pattern < N_PATTERNS; x.pattern++)
        for (size_t i = 0; i < sizeof LENGTHS / sizeof *LENGTHS; i++) {
            x.bytes = LENGTHS[i];
            x.local_at = GUARD + test_hash(call, 0, 0) % 16;
            x.remote_at = GUARD + test_hash(call, 1, 0) % 16;
            cudaGraphExec_t graph = capture(t, &x);
            run_exchange(t, &x, graph, call++);
            run_exchange(t, &x, graph, call++);
            CHECK_CUDA(cudaGraphExecDestroy(graph));
            run_exchange(t, &x, NULL, call++);
        }
    delete_local_buffer(t, memory, x.local);
}

static void device_memory(test_t *t)
{
    exchange_all_ways(t, DEVICE);
}

static void heap_memory(test_t *t)
{
    exchange_all_ways(t, HEAP);
}

static void pinned_memory(test_t *t)
{
    exchange_all_ways(t, PINNED);
}

static void registered_memory(test_t *t)
{
    exchange_all_ways(t, REGISTERED);
}

static void pageable_memory(test_t *t)
{
    exchange_all_ways(t, PAGEABLE);
}

/* A message goes round and round the ring with no help from the host, by kernel and by copy engine in turn. */
static void long_chain(test_t *t)
{
    const size_t bytes = 40 << 10, half = bytes / 2;
    const int hops = 100;
    char *buffers[2] = {test_symmetric_memory(t, bytes), test_symmetric_memory(t, bytes)};
    uint64_t *arrived = test_symmetric_memory(t, 2 * sizeof *arrived), *sent = arrived + 1;
    test_upload_pattern(t, buffers[0], bytes, t->pe, 0);
    test_barrier(t);
    for (uint64_t hop = 0; hop < (uint64_t)hops; hop++) {
        char *from = buffers[hop % 2], *to = buffers[1 - hop % 2];
        size_t first = hop % 3 ? half : 0;
        CHECK_OK(onehop_wait_on_stream(t->world, sent, ONEHOP_GE, hop, t->stream));
        CHECK_OK(onehop_put_on_stream(t->world, to, from, first, t->next, t->stream));
        CHECK_OK(onehop_put_signal_on_stream(t->world, to + first, from + first, bytes - first, arrived, ONEHOP_ADD, 1,
                                             t->next, t->stream));
        CHECK_OK(onehop_signal_on_stream(t->world, sent, ONEHOP_ADD, 1, t->previous, t->stream));
        CHECK_OK(onehop_wait_on_stream(t->world, arrived, ONEHOP_GT, hop, t->stream));
    }
    CHECK_PATTERN(t, buffers[hops % 2], bytes, (t->pe + hops * (t->n_pes - 1)) % t->n_pes, 0);
}

static void check_still_held(test_t *t)
{
    test_sleep_ms(20);
    CHECK(cudaStreamQuery(t->stream) == cudaErrorNotReady);
    cudaGetLastError();
}

/* The host barriers pass although PE 0's stream is held. */
static void waits_hold_the_stream(test_t *t)
{
    const uint64_t high = UINT64_MAX - 1;
    const struct {
        onehop_cmp_t cmp;
        uint64_t value, failing, holding;
    } trials[] = {{ONEHOP_EQ, 7, 7 + (1ULL << 32), 7},
                  {ONEHOP_NE, 7, 7, 6},
                  {ONEHOP_GT, 7, 7, high},
                  {ONEHOP_LE, 7, high, 7},
                  {ONEHOP_LT, high, high, 7},
                  {ONEHOP_GE, high, 7, high}};
    uint64_t *signal = test_symmetric_memory(t, sizeof *signal);
    for (size_t i = 0; i < sizeof trials / sizeof *trials; i++) {
        if (t->pe == 0) {
            test_upload(t, signal, &trials[i].failing, sizeof *signal);
            CHECK_OK(onehop_wait_on_stream(t->world, signal, trials[i].cmp, trials[i].value, t->stream));
            check_still_held(t);
        }
        CHECK_OK(onehop_host_barrier(t->world));
        if (t->pe == 1)
            CHECK_OK(onehop_signal_on_stream(t->world, signal, ONEHOP_SET, trials[i].holding, 0, t->stream));
        test_barrier(t);
    }
}

static void barrier_holds_the_stream(test_t *t)
{
    for (int late = 0; late < t->n_pes; late++) {
        if (t->pe != late) {
            CHECK_OK(onehop_barrier_on_stream(t->world, t->stream));
            check_still_held(t);
        }
        CHECK_OK(onehop_host_barrier(t->world));
        if (t->pe == late)
            CHECK_OK(onehop_barrier_on_stream(t->world, t->stream));
        test_barrier(t);
    }
}

static void host_barrier_holds_the_thread(test_t *t)
{
    uint64_t *word = test_symmetric_memory(t, sizeof *word);
    for (int late = 0; late < t->n_pes; late++) {
        if (t->pe == late) {
            test_sleep_ms(20);
            test_upload(t, word, &(uint64_t){100 + (uint64_t)late}, sizeof *word);
        }
        CHECK_OK(onehop_host_barrier(t->world));
        uint64_t *seen = test_device_memory(t, sizeof *seen);
        CHECK_OK(onehop_get_on_stream(t->world, seen, word, sizeof *seen, late, t->stream));
        CHECK(test_read_word(t, seen) == 100 + (uint64_t)late);
    }
}

static void bad_arguments_harm_nothing(test_t *t)
{
    const size_t heap_bytes = 4 << 20;
    const onehop_status_t invalid = ONEHOP_ERR_INVALID;
    onehop_team_t *world = t->world;
    cudaStream_t stream = t->stream;
    char *heap = test_symmetric_memory(t, heap_bytes), *end = heap + heap_bytes, *local = test_device_memory(t, 64);
    uint64_t *signal = (uint64_t *)heap;
    test_upload_pattern(t, local, 64, t->pe, 0);
    const int bad_pes[] = {-1, t->n_pes};
    for (int i = 0; i < 2; i++) {
        int pe = bad_pes[i];
        CHECK_ERROR(onehop_put_on_stream(world, heap, local, 0, pe, stream), invalid, test_pe_name(pe));
        CHECK_ERROR(onehop_get_on_stream(world, local, heap, 8, pe, stream), invalid, test_pe_name(pe));
        CHECK_ERROR(onehop_signal_on_stream(world, signal, ONEHOP_SET, 1, pe, stream), invalid, test_pe_name(pe));
    }
    int pe = t->next;
    char *outside[] = {NULL, local, heap - 1, end - 7, onehop_peer_ptr(world, heap, pe)};
    for (size_t i = 0; i < sizeof outside / sizeof *outside; i++) {
        uint64_t *word = (uint64_t *)outside[i];
        CHECK_ERROR(onehop_put_on_stream(world, outside[i], local, 8, pe, stream), invalid, "`dst`");
        CHECK_ERROR(onehop_get_on_stream(world, local, outside[i], 8, pe, stream), invalid, "`src`");
        CHECK_ERROR(onehop_put_signal_on_stream(world, heap, local, 8, word, ONEHOP_SET, 1, pe, stream), invalid,
                    "`signal`");
        CHECK_ERROR(onehop_signal_on_stream(world, word, ONEHOP_SET, 1, pe, stream), invalid, "`signal`");
        CHECK_ERROR(onehop_wait_on_stream(world, word, ONEHOP_EQ, 1, stream), invalid, "`signal`");
    }
    CHECK_ERROR(onehop_put_on_stream(world, heap + 8, local, SIZE_MAX, pe, stream), invalid, "`dst`");
    CHECK_ERROR(onehop_put_on_stream(world, heap, NULL, 8, pe, stream), invalid, "NULL");
    CHECK_ERROR(onehop_get_on_stream(world, NULL, heap, 8, pe, stream), invalid, "NULL");
    CHECK_ERROR(onehop_signal_on_stream(world, (uint64_t *)(heap + 4), ONEHOP_SET, 1, pe, stream), invalid, "aligned");
    CHECK_ERROR(onehop_wait_on_stream(world, (uint64_t *)(heap + 4), ONEHOP_EQ, 1, stream), invalid, "aligned");
    CHECK_ERROR(
        onehop_put_signal_on_stream(world, heap, local, 8, signal + 1, (onehop_signal_op_t)ONEHOP_GE, 1, pe, stream),
        invalid, "ONEHOP_SET");
    CHECK_ERROR(onehop_wait_on_stream(world, signal, (onehop_cmp_t)6, 1, stream), invalid, "comparison");
    CHECK_ERROR(onehop_wait_on_stream(world, signal, (onehop_cmp_t)-1, 1, stream), invalid, "comparison");

    CHECK_OK(onehop_put_on_stream(world, NULL, NULL, 0, pe, stream));
    CHECK_OK(onehop_get_on_stream(world, NULL, NULL, 0, pe, stream));
    CHECK_OK(onehop_put_on_stream(world, end - 64, local, 64, pe, stream));
    CHECK_OK(onehop_barrier_on_stream(world, stream));
    CHECK_ZEROS(t, heap, 64);
    CHECK_PATTERN(t, end - 64, 64, t->previous, 0);
    CHECK_PATTERN(t, local, 64, t->pe, 0);
}

static void refused_after_failure(test_t *t)
{
    const onehop_status_t aborted = ONEHOP_ERR_ABORTED;
    uint64_t *words = test_symmetric_memory(t, 2 * sizeof *words);
    onehop_host_barrier(t->world); /* a faster PE may have aborted already */
    CHECK_OK(onehop_abort(t->world));
    CHECK_ERROR(onehop_put_on_stream(t->world, words, words + 1, 8, t->next, t->stream), aborted, "onehop_abort");
    CHECK_ERROR(onehop_get_on_stream(t->world, words, words + 1, 8, t->next, t->stream), aborted, "onehop_abort");
    CHECK_ERROR(onehop_signal_on_stream(t->world, words, ONEHOP_SET, 1, t->next, t->stream), aborted, "onehop_abort");
    CHECK_ERROR(onehop_wait_on_stream(t->world, words, ONEHOP_EQ, 1, t->stream), aborted, "onehop_abort");
    CHECK_ERROR(onehop_quiet_on_stream(t->world, t->stream), aborted, "onehop_abort");
    CHECK_ERROR(onehop_host_barrier(t->world), aborted, "onehop_abort");
}

/* With one GPU there is no other device to make current. */
static void another_device_is_current(test_t *t)
{
    const size_t bytes = 100;
    int own, n_gpus, current;
    CHECK_CUDA(cudaGetDevice(&own));
    CHECK_CUDA(cudaGetDeviceCount(&n_gpus));
    char *local = test_device_memory(t, bytes);
    test_upload_pattern(t, local, bytes, t->pe, 0);
    CHECK_CUDA(cudaSetDevice((own + 1) % n_gpus));
    char *block = test_symmetric_memory(t, bytes);
    CHECK_OK(onehop_put_on_stream(t->world, block, local, bytes, t->next, t->stream));
    CHECK_OK(onehop_barrier_on_stream(t->world, t->stream));
    CHECK_CUDA(cudaGetDevice(&current));
    CHECK(current == (own + 1) % n_gpus);
    CHECK_CUDA(cudaSetDevice(own));
    CHECK_PATTERN(t, block, bytes, t->previous, 0);
}

/* A kernel of this PE's could not touch that memory, as the program has not enabled peer access. */
static void buffer_on_another_gpu(test_t *t)
{
    const size_t bytes = 100;
    int own, n_gpus;
    void *elsewhere;
    CHECK_CUDA(cudaGetDevice(&own));
    CHECK_CUDA(cudaGetDeviceCount(&n_gpus));
    CHECK_CUDA(cudaSetDevice((own + 1) % n_gpus));
    CHECK_CUDA(cudaMalloc(&elsewhere, bytes));
    CHECK_CUDA(cudaSetDevice(own));
    char *from = test_symmetric_memory(t, bytes), *to = test_symmetric_memory(t, bytes);
    test_upload_pattern(t, from, bytes, t->pe, 0);
    CHECK_OK(onehop_get_on_stream(t->world, elsewhere, from, bytes, t->pe, t->stream));
    CHECK_OK(onehop_put_on_stream(t->world, to, elsewhere, bytes, t->next, t->stream));
    test_barrier(t);
    CHECK_PATTERN(t, to, bytes, t->previous, 0);
    CHECK_CUDA(cudaFree(elsewhere));
}

static const test_case_t cases[] = {
    {"device_memory", device_memory, NULL, false},
    {"heap_memory", heap_memory, "early_launch=off", false},
    {"pinned_memory", pinned_memory, NULL, false},
    {"registered_memory", registered_memory, NULL, false},
    {"long_chain", long_chain, NULL, false},
    {"waits_hold_the_stream", waits_hold_the_stream, NULL, false},
    {"barrier_holds_the_stream", barrier_holds_the_stream, NULL, false},
    {"host_barrier_holds_the_thread", host_barrier_holds_the_thread, NULL, false},
    {"bad_arguments_harm_nothing", bad_arguments_harm_nothing, "heap_size=4M", false},
    {"refused_after_failure", refused_after_failure, NULL, true},
    {"another_device_is_current", another_device_is_current, NULL, false},
    {"buffer_on_another_gpu", buffer_on_another_gpu, NULL, false},
    {"pageable_memory", pageable_memory, NULL, false},
};
TEST_MAIN(cases)
