/* The kernels of the benchmarks of single calls. They ignore statuses: a failure is permanent, ends every wait, and
 * reaches the host through onehop_check. */
#include "kernels.h"

#include <onehop/device.cuh>

namespace
{

constexpr int WARP_THREADS = 32, MAX_BLOCK_THREADS = 1024;
static_assert(MAX_ATOMIC_BYTES == MAX_BLOCK_THREADS * sizeof(uint64_t), "a thread for each word");

__global__ void __launch_bounds__(MAX_BLOCK_THREADS) put_and_quiet(const call_args_t args)
{
    for (int round = 0; args.dev.pe == 0 && round < args.rounds; round++) {
        onehop_put_nbi(args.dev, ONEHOP_BLOCK, args.inbox, args.source, args.bytes, args.peer);
        if (threadIdx.x == 0)
            onehop_quiet(args.dev); /* the other threads wait for this one on entering the next put */
    }
}

__global__ void __launch_bounds__(MAX_BLOCK_THREADS) get(const call_args_t args)
{
    for (int round = 0; args.dev.pe == 0 && round < args.rounds; round++)
        onehop_get(args.dev, ONEHOP_BLOCK, args.inbox, args.source, args.bytes, args.peer);
}

/* The peer sends back what it received. So if a signal overtakes its data, PE 0's inbox is wrong. Over the network it
 * does so only in the last round, because the NIC may read a source until the quiet, and the next round writes it. */
template <bool ADDS> __global__ void __launch_bounds__(MAX_BLOCK_THREADS) ping_pong(const call_args_t args)
{
    const bool serves = args.dev.pe == 0;
    if (!serves && args.dev.pe != args.peer)
        return;
    const bool is_mapped = onehop_ptr(args.dev, args.inbox, 0) != nullptr;
    uint64_t *signal = &args.state->signal, count = args.state->rounds_done;
    for (int round = 0; round < args.rounds; round++) {
        const bool echoes = !serves && (is_mapped || round == args.rounds - 1);
        count++;
        if (!serves)
            onehop_wait(args.dev, ONEHOP_BLOCK, signal, ONEHOP_GE, count);
        onehop_put_signal_nbi(args.dev, ONEHOP_BLOCK, args.inbox, echoes ? args.inbox : args.source, args.bytes, signal,
                              ADDS ? ONEHOP_ADD : ONEHOP_SET, ADDS ? 1 : count, serves ? args.peer : 0);
        if (serves)
            onehop_wait(args.dev, ONEHOP_BLOCK, signal, ONEHOP_GE, count);
    }
    if (threadIdx.x == 0) {
        onehop_quiet(args.dev);
        args.state->rounds_done = count;
    }
}

__device__ uint64_t word_of(int sender, uint64_t count, size_t index)
{
    return ((count << 32) + (index << 1) + (sender != 0)) * 0x9e3779b97f4a7c15;
}

__device__ void send_new_words(const call_args_t &args, uint64_t count, int pe)
{
    onehop_flush(args.dev, ONEHOP_BLOCK); /* the last put may still be reading the source */
    for (size_t i = threadIdx.x; i < args.bytes / sizeof(uint64_t); i += blockDim.x)
        ((uint64_t *)args.source)[i] = word_of(args.dev.pe, count, i);
    const bool adds = args.notice == NOTICE_ADD;
    if (args.notice != NOTICE_FENCE) {
        onehop_put_signal_nbi(args.dev, ONEHOP_BLOCK, args.inbox, args.source, args.bytes, &args.state->signal,
                              adds ? ONEHOP_ADD : ONEHOP_SET, adds ? 1 : count, pe);
        return;
    }
    onehop_put_nbi(args.dev, ONEHOP_BLOCK, args.inbox, args.source, args.bytes, pe);
    if (threadIdx.x == 0) {
        onehop_fence(args.dev);
        onehop_store(args.dev, &args.state->signal, count, pe);
    }
}

/* Reads the last words first, because a notice that has overtaken its data most likely finds those missing. */
__device__ uint64_t await_and_count_wrong(const call_args_t &args, uint64_t count, int pe)
{
    const size_t n_words = args.bytes / sizeof(uint64_t);
    uint64_t wrong = 0;
    if (onehop_wait(args.dev, ONEHOP_BLOCK, &args.state->signal, ONEHOP_GE, count) == ONEHOP_OK)
        for (size_t i = threadIdx.x; i < n_words; i += blockDim.x)
            wrong += ((const uint64_t *)args.inbox)[n_words - 1 - i] != word_of(pe, count, n_words - 1 - i);
    return wrong;
}

/* Every round has new data, so a stale source or a notice that is early shows in any of them. */
__global__ void __launch_bounds__(MAX_BLOCK_THREADS) checked_ping_pong(const call_args_t args)
{
    const bool serves = args.dev.pe == 0;
    if (!serves && args.dev.pe != args.peer)
        return;
    const int other = serves ? args.peer : 0;
    uint64_t count = args.state->rounds_done, wrong = 0;
    for (int turn = 0; turn < 2 * args.rounds; turn++) {
        count += turn % 2 == 0;
        if (serves == (turn % 2 == 0))
            send_new_words(args, count, other);
        else
            wrong += await_and_count_wrong(args, count, other);
    }
    if (wrong)
        atomicAdd((unsigned long long *)&args.state->wrong, wrong);
    if (threadIdx.x == 0) {
        onehop_quiet(args.dev);
        args.state->rounds_done = count;
    }
}

/* A round ends when every thread has its fetched value. */
__global__ void __launch_bounds__(MAX_BLOCK_THREADS) fetch_and_add(const call_args_t args)
{
    const uint64_t before = args.state->rounds_done;
    uint64_t wrong = 0, *word = (uint64_t *)args.inbox + threadIdx.x;
    for (int round = 0; args.dev.pe == 0 && round < args.rounds; round++)
        wrong += __syncthreads_count(onehop_fetch_add(args.dev, word, 1, args.peer) != before + round);
    __syncthreads();
    if (threadIdx.x == 0) {
        args.state->rounds_done = before + args.rounds;
        args.state->wrong += wrong;
    }
}

__global__ void __launch_bounds__(MAX_BLOCK_THREADS) put_and_barrier(const call_args_t args)
{
    for (int round = 0; round < args.rounds; round++) {
        if (args.bytes)
            onehop_put_nbi(args.dev, ONEHOP_BLOCK, args.inbox, args.source, args.bytes, args.next);
        onehop_barrier(args.dev, ONEHOP_BLOCK);
    }
    if (args.snapshot)
        onehop_get(args.dev, ONEHOP_BLOCK, args.snapshot, args.inbox, args.stride, args.dev.pe);
}

/* A block is one warp, so that the warps spread over the SMs. */
__global__ void put_from_warps(const call_args_t args)
{
    if (args.dev.pe != 0)
        return;
    const onehop_dev_t dev = onehop_channel(args.dev, blockIdx.x);
    const size_t at = blockIdx.x * args.stride;
    for (int round = 0; round < args.rounds; round++)
        onehop_put_nbi(dev, ONEHOP_WARP, args.inbox + at, args.source + at, args.bytes, args.peer);
    if (threadIdx.x == 0)
        onehop_quiet(dev);
}

/* Returns whole warps, with a thread for each 16 bytes. Idle threads would only slow the block's barriers. */
unsigned threads_to_copy(size_t bytes)
{
    const size_t warp_bytes = WARP_THREADS * 16, warps = (bytes + warp_bytes - 1) / warp_bytes;
    return min(max(warps, (size_t)1) * WARP_THREADS, (size_t)MAX_BLOCK_THREADS);
}

} // namespace

cudaError_t launch_calls(benchmark_t benchmark, const call_args_t *args, cudaStream_t stream)
{
    const unsigned threads = threads_to_copy(args->bytes);
    switch (benchmark) {
    case BENCH_PUT:
        put_and_quiet<<<1, threads, 0, stream>>>(*args);
        break;
    case BENCH_GET:
        get<<<1, threads, 0, stream>>>(*args);
        break;
    case BENCH_SIGNAL:
        (args->notice == NOTICE_ADD ? ping_pong<true> : ping_pong<false>)<<<1, threads, 0, stream>>>(*args);
        break;
    case BENCH_ATOMIC:
        fetch_and_add<<<1, args->bytes / sizeof(uint64_t), 0, stream>>>(*args);
        break;
    case BENCH_ORDER:
        checked_ping_pong<<<1, threads, 0, stream>>>(*args);
        break;
    case BENCH_BARRIER:
        put_and_barrier<<<1, threads, 0, stream>>>(*args);
        break;
    case BENCH_RATE:
        put_from_warps<<<args->warps, WARP_THREADS, 0, stream>>>(*args);
        break;
    default:
        return cudaErrorInvalidValue;
    }
    return cudaGetLastError();
}
