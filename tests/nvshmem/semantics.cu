/* The names that have no type, and what programs count on: `nvshmem-semantics [CASE]...`. */
#include "test_pe.h"

#include <dlfcn.h>
#include <string.h>

static int pe, n_pes, next, previous;
static cudaStream_t stream;

template <class T> static T *symmetric(size_t count)
{
    T *block = (T *)nvshmem_calloc(count, sizeof(T));
    CHECK(block);
    return block;
}

template <class T> static T value_at(const T *on_gpu)
{
    T value;
    CHECK_CUDA(cudaMemcpyAsync(&value, on_gpu, sizeof value, cudaMemcpyDeviceToHost, stream));
    CHECK_CUDA(cudaStreamSynchronize(stream));
    return value;
}

static void finish()
{
    CHECK_CUDA(cudaGetLastError());
    CHECK_CUDA(cudaStreamSynchronize(stream));
    nvshmem_barrier_all();
}

/* ---- Queries and teams ---- */

static __host__ __device__ void check_team(nvshmem_team_t team, int start, int stride, int size)
{
    CHECK(nvshmem_team_n_pes(team) == size && nvshmem_team_my_pe(team) == (nvshmem_my_pe() - start) / stride);
    for (int i = -1; i <= size; i++)
        CHECK(nvshmem_team_translate_pe(team, i, NVSHMEM_TEAM_WORLD) == (i >= 0 && i < size ? start + i * stride : -1));
    for (int other = 0; other < nvshmem_n_pes(); other++) {
        int place = (other - start) / stride;
        bool is_member = (other - start) % stride == 0 && place >= 0 && place < size;
        CHECK(nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, other, team) == (is_member ? place : -1));
    }
}

__global__ void use_team(nvshmem_team_t team, int start, int stride, int size, int *sum)
{
    check_team(team, start, stride, size);
    sum[0] = nvshmem_my_pe();
    CHECK(nvshmem_int_sum_reduce(team, sum + 1, sum, 1) == 0 &&
          sum[1] == size * start + stride * size * (size - 1) / 2);
}

static void expect_team(nvshmem_team_t team, int start, int stride, int size, int *sum)
{
    check_team(team, start, stride, size);
    use_team<<<1, 1, 0, stream>>>(team, start, stride, size, sum);
    CHECK_CUDA(cudaStreamSynchronize(stream));
}

static __host__ __device__ void ask(int *word, int *plain, int me, int count, int per_node)
{
    int major, minor, patch;
    char name[NVSHMEM_MAX_NAME_LEN];
    CHECK(nvshmem_my_pe() == me && nvshmem_n_pes() == count);
    nvshmem_info_get_version(&major, &minor);
    CHECK(major == NVSHMEM_MAJOR_VERSION && minor == NVSHMEM_MINOR_VERSION);
    nvshmemx_vendor_get_version_info(&major, &minor, &patch);
    CHECK(major * 10000 + minor * 100 + patch == NVSHMEM_VENDOR_VERSION);
    nvshmem_info_get_name(name);
    for (size_t i = 0; i < sizeof NVSHMEM_VENDOR_STRING; i++)
        CHECK(name[i] == NVSHMEM_VENDOR_STRING[i]);
    for (int other = -1; other <= count; other++)
        CHECK((nvshmem_ptr(word, other) != NULL) == (other >= 0 && other / per_node == me / per_node));
    CHECK(nvshmem_ptr(word, me) == word && !nvshmem_ptr(plain, me) && !nvshmemx_mc_ptr(NVSHMEM_TEAM_WORLD, word));
    CHECK(nvshmem_team_my_pe(NVSHMEM_TEAM_INVALID) == -1 && nvshmem_team_n_pes(NVSHMEM_TEAM_INVALID) == -1);
    CHECK(nvshmem_team_translate_pe(NVSHMEM_TEAM_WORLD, 0, NVSHMEM_TEAM_INVALID) == -1);
}

__global__ void ask_in_kernel(int *word, int *plain, int me, int count, int per_node)
{
    ask(word, plain, me, count, per_node);
    *(int *)nvshmem_ptr(word, me - me % per_node + (me + 1) % per_node) = 100 + me;
    CHECK(nvshmem_barrier(NVSHMEM_TEAM_INVALID) != 0 && nvshmem_barrier(77) != 0);
}

static void queries()
{
    int per_node = atoi(getenv("ONEHOP_RUN_LOCAL_N_PES")), first = pe - pe % per_node, *words = symmetric<int>(3),
        *plain;
    CHECK(pe == atoi(getenv("ONEHOP_RUN_PE")) && n_pes == atoi(getenv("ONEHOP_RUN_N_PES")));
    CHECK_CUDA(cudaMalloc(&plain, sizeof *plain));
    ask(words, plain, pe, n_pes, per_node);
    ask_in_kernel<<<1, 1, 0, stream>>>(words, plain, pe, n_pes, per_node);
    finish();
    CHECK(value_at(words) == 100 + first + (pe + per_node - 1) % per_node);
    expect_team(NVSHMEM_TEAM_SHARED, first, 1, per_node, words + 1);
    expect_team(NVSHMEMX_TEAM_NODE, first, 1, per_node, words + 1);
    expect_team(NVSHMEMX_TEAM_SAME_MYPE_NODE, pe % per_node, per_node, n_pes / per_node, words + 1);
    CHECK_CUDA(cudaFree(plain));
}

static void teams()
{
    int *sum = symmetric<int>(2);
    nvshmem_team_t odd, own, row, column, joined, bad = NVSHMEM_TEAM_WORLD;
    nvshmem_team_config_t config = NVSHMEM_TEAM_CONFIG_INITIALIZER, found;
    config.num_contexts = 3;
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 2, n_pes / 2, &config,
                                     NVSHMEM_TEAM_CONFIG_MASK_NUM_CONTEXTS, &odd) == 0);
    CHECK((odd == NVSHMEM_TEAM_INVALID) == (pe % 2 == 0));
    if (pe % 2) {
        expect_team(odd, 1, 2, n_pes / 2, sum);
        nvshmem_team_get_config(odd, &found);
        CHECK(found.num_contexts == 3);
    }
    /* Each PE names its own team, while only some hold the first. */
    int size = (n_pes + 1 - pe % 2) / 2;
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, pe % 2, 2, size, NULL, 0, &own) == 0);
    expect_team(own, pe % 2, 2, size, sum);
    CHECK(nvshmem_team_split_2d(NVSHMEM_TEAM_WORLD, 3, NULL, 0, &row, NULL, 0, &column) == 0);
    expect_team(row, pe / 3 * 3, 1, min(3, n_pes - pe / 3 * 3), sum);
    expect_team(column, pe % 3, 3, (n_pes - pe % 3 + 2) / 3, sum);
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 1, 1, n_pes, NULL, 0, &bad) != 0 &&
          bad == NVSHMEM_TEAM_INVALID);

    /* All but PE 0, backwards. */
    nvshmemx_team_uniqueid_t *id = symmetric<nvshmemx_team_uniqueid_t>(1);
    CHECK(nvshmemx_team_get_uniqueid(&config.uniqueid) == 0);
    nvshmem_uint64_p(id, config.uniqueid, pe);
    nvshmem_barrier_all();
    config.uniqueid = nvshmem_uint64_g(id, 1);
    if (pe > 0) {
        CHECK(nvshmemx_team_init(&joined, &config, NVSHMEM_TEAM_CONFIG_MASK_UNIQUEID, n_pes - 1, n_pes - 1 - pe) == 0);
        expect_team(joined, n_pes - 1, -1, n_pes - 1, sum);
        nvshmem_team_destroy(joined);
    }
    for (nvshmem_team_t team : {odd, own, row, column})
        nvshmem_team_destroy(team);
    CHECK(nvshmem_team_n_pes(own) == -1);
}

/* ---- Memory ---- */

static void memory()
{
    CHECK(!nvshmem_malloc(0) && !nvshmem_calloc(0, 8) && !nvshmem_calloc(SIZE_MAX / 2, 4));
    nvshmem_free(NULL);
    for (int round = 0; round < 2; round++) { /* the second finds what the first left */
        int *words = symmetric<int>(1 << 16);
        CHECK(value_at(words + 65535) == 0);
        CHECK_CUDA(cudaMemset(words, 1 + pe, 4 << 16)); /* which is done when it returns */
        nvshmem_barrier_all();
        CHECK(nvshmem_int_g(words + 65535, next) == 0x01010101 * (1 + next));
        nvshmem_free(words);
    }
    int *aligned = (int *)nvshmem_align(1 << 16, 64), *plain, on_host[6] = {pe, -1, 10 + pe, -1, 20 + pe}, back[6] = {};
    CHECK(aligned && (uintptr_t)aligned % (1 << 16) == 0);
    nvshmem_int_iput(aligned, on_host, 3, 2, 3, next);
    nvshmem_quiet();
    nvshmem_int_iget(back, aligned, 2, 3, 3, next);
    CHECK(back[0] == pe && back[1] == 0 && back[2] == 10 + pe && back[4] == 20 + pe);

    CHECK_CUDA(cudaMalloc(&plain, 64));
    CHECK(nvshmemx_buffer_register(plain, 64) == 0 && nvshmemx_buffer_register(plain, 8) != 0);
    nvshmem_int_get(plain, aligned, 7, next);
    CHECK(value_at(plain + 6) == 20 + pe);
    CHECK(nvshmemx_buffer_unregister(plain) == 0 && nvshmemx_buffer_register(plain, 64) == 0);
    nvshmemx_buffer_unregister_all();
    CHECK(nvshmemx_buffer_unregister(plain) != 0);
    CHECK_CUDA(cudaFree(plain));
}

/* ---- Ordering ---- */

constexpr int BLOCKS = 6, THREADS = 64, CROWD = BLOCKS * THREADS;

/* Every thread puts, counts and fences at once. The one that finishes last completes the work of all, and signals. */
__global__ void crowd(int *words, const int *source, int *count, unsigned *n_done, uint64_t *signal, int to, int from)
{
    int thread = blockIdx.x * THREADS + threadIdx.x;
    nvshmem_int_p(words + thread, -1, to);
    nvshmem_fence();
    nvshmem_int_put_nbi(words + thread, source + thread, 1, to);
    nvshmem_int_atomic_add(count + 1, thread, 0);
    if (thread % 5 == 0)
        nvshmem_quiet();
    nvshmemx_int_get_nbi_warp(words + CROWD + thread / 32 * 32, source + thread / 32 * 32, 32, to);
    nvshmemx_flush_warp();
    nvshmemx_flush_block();
    nvshmemx_flush();
    __threadfence();
    if (atomicAdd(n_done, 1) != CROWD - 1)
        return;
    __threadfence();
    nvshmem_quiet();
    nvshmemx_signal_op(signal, 5, NVSHMEM_SIGNAL_ADD, to);
    CHECK(nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GT, 0) == 5 && nvshmem_signal_fetch(signal) == 5);
    for (int i = 0; i < CROWD; i++)
        CHECK(words[i] == 1000 * from + i && words[CROWD + i] == 1000 * to + i);
}

static void crowds()
{
    int *words = symmetric<int>(2 * CROWD), *source = symmetric<int>(CROWD), *count = symmetric<int>(2), values[CROWD];
    unsigned *n_done = symmetric<unsigned>(1);
    uint64_t *signal = symmetric<uint64_t>(1);
    for (int i = 0; i < CROWD; i++)
        values[i] = 1000 * pe + i;
    nvshmem_int_put(source, values, CROWD, pe);
    nvshmem_barrier_all();
    void *arguments[] = {&words, &source, &count, &n_done, &signal, &next, &previous};
    int most = 0;
    CHECK(nvshmemx_collective_launch_query_gridsize((const void *)crowd, THREADS, arguments, 0, &most) == 0 &&
          most >= BLOCKS);
    CHECK(nvshmemx_collective_launch((const void *)crowd, dim3(most, 2), THREADS, arguments, 0, stream) != 0);
    CHECK(nvshmemx_collective_launch((const void *)crowd, BLOCKS, THREADS, arguments, 0, stream) == 0);
    finish();
    CHECK(nvshmem_int_g(count + 1, 0) == n_pes * CROWD * (CROWD - 1) / 2 && nvshmem_signal_fetch(signal) == 5);
}

/* The blocks of a kernel post to different queue pairs. Then one thread or group orders or completes the work of all.
 */
enum ending_t { FENCE_AND_FLAG, FENCE_AND_PUT_SIGNAL, QUIET, FLUSH, BARRIER, BLOCK_BARRIER, TEAM_BARRIER, N_ENDINGS };
constexpr int SENDERS = 3, RUN = 16;

struct round_t {
    int source[SENDERS][RUN], put[SENDERS][RUN], stored[SENDERS], constant[SENDERS][RUN], got[SENDERS][RUN], last;
    uint64_t added, signal;
    unsigned n_done;
};

static __host__ __device__ int word_of(int sender, int round, int block, int i)
{
    return 1 + i + RUN * (block + SENDERS * (round + 2 * N_ENDINGS * sender));
}

/* A whole block calls. */
static __device__ void end_round(round_t *r, int round, nvshmem_team_t all, int to, int from)
{
    const ending_t ending = (ending_t)(round / 2);
    if (ending == BLOCK_BARRIER)
        nvshmemx_barrier_all_block();
    if (ending == TEAM_BARRIER)
        nvshmemx_barrier_warp(all);
    if (threadIdx.x != 0)
        return;
    if (ending == FLUSH)
        nvshmemx_flush();
    if (ending <= FENCE_AND_PUT_SIGNAL)
        nvshmem_fence();
    if (ending == QUIET)
        nvshmem_quiet();
    if (ending == BARRIER)
        nvshmem_barrier_all();
    for (int block = 0; ending >= QUIET && block < SENDERS; block++)
        r->source[block][0] = -1; /* a NIC that repeats an unfinished put would send this */
    if (ending == FLUSH)
        nvshmem_quiet();
    if (ending == FENCE_AND_PUT_SIGNAL)
        nvshmem_int_put_signal(&r->last, &round, 1, &r->signal, 1, NVSHMEM_SIGNAL_ADD, to);
    else if (ending < BARRIER)
        nvshmem_uint64_p(&r->signal, 1, to);
    if (ending < BARRIER)
        nvshmem_signal_wait_until(&r->signal, NVSHMEM_CMP_EQ, 1);
    CHECK(r->added == SENDERS);
    for (int block = 0; block < SENDERS; block++)
        for (int i = 0; i < RUN; i++) {
            CHECK(r->put[block][i] == word_of(from, round, block, i) &&
                  r->stored[block] == -word_of(from, round, block, 0));
            CHECK(ending < QUIET || r->got[block][i] == word_of(to, round, block, i));
        }
}

/* In even rounds the last block to finish ends the round. In odd rounds a later kernel does, in block 0 or 1. */
__global__ void send_or_end(round_t *r, int round, bool sends, nvshmem_team_t all, int to, int from)
{
    const int block = blockIdx.x - 1; /* the first sends nothing, so that its queue pair holds nobody up */
    bool ends = !sends && blockIdx.x == round / 2 % 2;
    if (sends && block >= 0) {
        nvshmemx_int_put_nbi_warp(r->put[block], r->source[block], RUN, to);
        nvshmemx_int_get_nbi_block(r->got[block], r->constant[block], RUN, to);
        if (threadIdx.x == 1)
            nvshmem_int_p(&r->stored[block], -word_of(nvshmem_my_pe(), round, block, 0), to);
        if (threadIdx.x == 2)
            nvshmem_uint64_atomic_add(&r->added, 1, to);
        __threadfence();
        __syncthreads();
        ends = __syncthreads_or(threadIdx.x == 0 && atomicAdd(&r->n_done, 1) == SENDERS - 1 && round % 2 == 0);
        __threadfence();
    }
    if (ends)
        end_round(r, round, all, to, from);
}

/* The host orders the puts of a finished kernel before its own signal. */
__global__ void put_from_blocks(int *to, const int *from, int peer)
{
    if (blockIdx.x) /* as above, the first sends nothing */
        nvshmem_int_put_nbi(to + blockIdx.x - 1, from + blockIdx.x - 1, 1, peer);
}

__global__ void await_blocks(const int *received, uint64_t *signal, int round, int from)
{
    nvshmem_signal_wait_until(signal, NVSHMEM_CMP_GE, round + 1);
    for (int block = 0; block < SENDERS; block++)
        CHECK(received[block] == word_of(from, round, block, 0));
}

__global__ void signal_natively(onehop_dev_t dev, uint64_t *signal, int peer)
{
    CHECK(onehop_quiet(dev) == ONEHOP_OK && onehop_signal(dev, signal, ONEHOP_ADD, 1, peer) == ONEHOP_OK);
}

/* In the last round native calls do, which cover only channel 0. */
static void queues_and_the_host()
{
    const int n_rounds = 3;
    int *words = symmetric<int>(2 * n_rounds * SENDERS);
    uint64_t *signal = symmetric<uint64_t>(1);
    for (int round = 0; round < n_rounds; round++) {
        int *source = words + 2 * round * SENDERS, *received = source + SENDERS, values[SENDERS];
        for (int block = 0; block < SENDERS; block++)
            values[block] = word_of(pe, round, block, 0);
        nvshmem_putmem(source, values, sizeof values, pe);
        nvshmem_barrier_all();
        onehop_team_t *native = round == 2 ? onehop_nvshmem_team(NVSHMEM_TEAM_WORLD) : NULL;
        put_from_blocks<<<SENDERS + 1, 1, 0, stream>>>(received, source, next);
        CHECK(cudaStreamSynchronize(stream) == cudaSuccess);
        if (native) {
            signal_natively<<<1, 1, 0, stream>>>(onehop_dev(native), signal, next);
        } else {
            round ? nvshmem_quiet() : nvshmem_fence();
            nvshmemx_signal_op(signal, 1, NVSHMEM_SIGNAL_ADD, next);
        }
        await_blocks<<<1, 1, 0, stream>>>(received, signal, round, previous);
        finish();
    }
}

static void queues()
{
    round_t *rounds = symmetric<round_t>(2 * N_ENDINGS), filled[2 * N_ENDINGS] = {};
    nvshmem_team_t all;
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, n_pes, NULL, 0, &all) == 0);
    for (int round = 0; round < 2 * N_ENDINGS; round++)
        for (int block = 0; block < SENDERS; block++)
            for (int i = 0; i < RUN; i++)
                filled[round].source[block][i] = filled[round].constant[block][i] = word_of(pe, round, block, i);
    nvshmem_putmem(rounds, filled, sizeof filled, pe);
    nvshmem_barrier_all();
    for (int round = 0; round < 2 * N_ENDINGS; round++) {
        send_or_end<<<SENDERS + 1, 32, 0, stream>>>(rounds + round, round, true, all, next, previous);
        if (round % 2)
            send_or_end<<<2, 32, 0, stream>>>(rounds + round, round, false, all, next, previous);
    }
    nvshmemx_quiet_on_stream(stream);
    finish();
    nvshmem_team_destroy(all);
    queues_and_the_host();
}

/* In each round a PE puts to the next, meets all, and finds the word of the one before. A sync needs a quiet first. */
#define ROUND(put, check, ...)                                                                                         \
    do {                                                                                                               \
        put;                                                                                                           \
        __VA_ARGS__;                                                                                                   \
        check;                                                                                                         \
        round++;                                                                                                       \
    } while (0)

__global__ void meet(int *words, nvshmem_team_t all, int to, int from)
{
    int round = 0;
#define MEET(n_callers, ...)                                                                                           \
    ROUND(                                                                                                             \
        if (threadIdx.x == n_callers - 1) nvshmem_int_p(words + round, 100 * nvshmem_my_pe() + round + 1, to),         \
        if (threadIdx.x < n_callers) CHECK(words[round] == 100 * from + round + 1);                                    \
        __syncthreads(), if (threadIdx.x < n_callers) { __VA_ARGS__; })
    MEET(1, nvshmem_barrier_all());
    MEET(32, nvshmemx_barrier_all_warp());
    MEET(64, nvshmemx_barrier_all_block());
    MEET(1, CHECK(nvshmem_barrier(all) == 0));
    MEET(32, CHECK(nvshmemx_barrier_warp(all) == 0));
    MEET(64, CHECK(nvshmemx_barrier_block(all) == 0));
    MEET(1, nvshmem_quiet(); nvshmem_sync_all());
    MEET(32, nvshmem_quiet(); nvshmemx_sync_all_warp());
    MEET(64, nvshmem_quiet(); nvshmemx_sync_all_block());
    MEET(1, nvshmem_quiet(); nvshmem_team_sync(all));
    MEET(32, nvshmem_quiet(); nvshmemx_team_sync_warp(all));
    MEET(64, nvshmem_quiet(); nvshmemx_team_sync_block(all));
    MEET(1, nvshmem_quiet(); nvshmem_sync(all));
    MEET(32, nvshmem_quiet(); nvshmemx_sync_warp(all));
    MEET(64, nvshmem_quiet(); nvshmemx_sync_block(all));
}

static void barriers()
{
    int *words = symmetric<int>(32), round = 16;
    uint64_t *signal = symmetric<uint64_t>(1);
    nvshmem_team_t all;
    CHECK(nvshmem_team_split_strided(NVSHMEM_TEAM_WORLD, 0, 1, n_pes, NULL, 0, &all) == 0);
    meet<<<1, 64, 0, stream>>>(words, all, next, previous);
#define ON_STREAM(...)                                                                                                 \
    ROUND(nvshmemx_int_p_on_stream(words + round, 100 * pe + round, next, stream),                                     \
          CHECK(value_at(words + round) == 100 * previous + round), __VA_ARGS__)
    ON_STREAM(nvshmemx_barrier_all_on_stream(stream));
    ON_STREAM(CHECK(nvshmemx_barrier_on_stream(all, stream) == 0));
    ON_STREAM(nvshmemx_quiet_on_stream(stream); nvshmemx_sync_all_on_stream(stream));
    ON_STREAM(nvshmemx_quiet_on_stream(stream); nvshmemx_team_sync_on_stream(all, stream));
    ON_STREAM(nvshmemx_quiet_on_stream(stream); nvshmemx_sync_on_stream(all, stream));
    ON_STREAM(nvshmemx_flush_on_stream(stream);
              nvshmemx_signal_op_on_stream(signal, 7, NVSHMEM_SIGNAL_SET, next, stream);
              nvshmemx_signal_wait_until_on_stream(signal, NVSHMEM_CMP_GE, 7, stream));
#define ON_HOST(...)                                                                                                   \
    ROUND(int word = 100 * pe + round; nvshmem_int_put_nbi(words + round, &word, 1, next),                             \
                                       CHECK(value_at(words + round) == 100 * previous + round), __VA_ARGS__)
    ON_HOST(nvshmem_barrier_all());
    ON_HOST(CHECK(nvshmem_barrier(all) == 0));
    ON_HOST(nvshmem_quiet(); nvshmem_sync_all());
    ON_HOST(nvshmem_quiet(); nvshmem_team_sync(all));
    ON_HOST(nvshmem_quiet(); nvshmem_sync(all));
    ON_HOST(nvshmem_fence(); nvshmemx_flush(); nvshmemx_signal_op(signal, 1, NVSHMEM_SIGNAL_ADD, next);
            while (nvshmem_signal_fetch(signal) != 8) continue);
    nvshmem_team_destroy(all);
}

/* Words 1, 2, 4 and 6 hold, and word 4 is left out. */
__global__ void ask_for_any(int *words)
{
    const int status[7] = {0, 0, 0, 0, 1}, values[7] = {0, 1, 2, 3, 4, 5, 6};
    words[0] = -1, words[1] = 1, words[2] = 2, words[4] = 4, words[6] = 6;
    unsigned seen[4] = {};
    for (int call = 0; call < 200; call++) {
        seen[0] |= 1 << nvshmem_int_wait_until_any(words, 7, status, NVSHMEM_CMP_GT, 0);
        seen[1] |= 1 << nvshmem_int_test_any(words, 7, status, NVSHMEM_CMP_GT, 0);
        seen[2] |= 1 << nvshmem_int_wait_until_any_vector(words, 7, status, NVSHMEM_CMP_EQ, values);
        seen[3] |= 1 << nvshmem_int_test_any_vector(words, 7, status, NVSHMEM_CMP_EQ, values);
    }
    for (unsigned indices : seen)
        CHECK(indices == (1 << 1 | 1 << 2 | 1 << 6));
    CHECK(nvshmem_int_wait_until_any(words + 4, 1, status + 4, NVSHMEM_CMP_GT, 0) == SIZE_MAX);
    CHECK(nvshmem_int_wait_until_any(words, 0, NULL, NVSHMEM_CMP_GT, 0) == SIZE_MAX);
}

static void fairness()
{
    ask_for_any<<<1, 1, 0, stream>>>(symmetric<int>(7));
}

static void graphs()
{
    int *words = symmetric<int>(3);
    cudaGraph_t graph;
    cudaGraphExec_t runnable;
    CHECK_CUDA(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    nvshmemx_int_p_on_stream(words, 1 + pe, next, stream);
    nvshmemx_barrier_all_on_stream(stream);
    nvshmemx_int_sum_reduce_on_stream(NVSHMEM_TEAM_WORLD, words + 1, words, 1, stream);
    CHECK_CUDA(cudaStreamEndCapture(stream, &graph));
    CHECK_CUDA(cudaGraphInstantiate(&runnable, graph));
    for (int round = 0; round < 2; round++) {
        CHECK_CUDA(cudaMemset(words, 0, 3 * sizeof *words));
        nvshmem_barrier_all();
        CHECK_CUDA(cudaGraphLaunch(runnable, stream));
        CHECK(value_at(words + 1) == n_pes * (n_pes + 1) / 2);
    }
    CHECK_CUDA(cudaGraphExecDestroy(runnable));
    CHECK_CUDA(cudaGraphDestroy(graph));
}

int main(int argc, char **argv)
{
    const struct {
        const char *name;
        void (*run)();
    } cases[] = {{"queries", queries}, {"teams", teams},       {"memory", memory},     {"crowds", crowds},
                 {"queues", queues},   {"barriers", barriers}, {"fairness", fairness}, {"graphs", graphs}};
    if (getenv("TEST_NEEDS_GPU") && dlsym(RTLD_DEFAULT, "gpusim_read_counters"))
        return 77;
    nvshmem_init();
    choose_gpu();
    pe = nvshmem_my_pe(), n_pes = nvshmem_n_pes(), next = (pe + 1) % n_pes, previous = (pe + n_pes - 1) % n_pes;
    CHECK_CUDA(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    int n_run = 0;
    for (const auto &entry : cases)
        for (int i = argc > 1; i < argc; i++)
            if (argc == 1 || strcmp(argv[i], entry.name) == 0) {
                entry.run();
                finish();
                n_run++;
            }
    CHECK(n_run >= argc - 1);
    CHECK_CUDA(cudaStreamDestroy(stream));
    nvshmem_finalize();
    return 0;
}
