/* Statuses go unread: a failure is sticky, ends every wait, and reaches the host through onehop_check. */
#include "kernels.h"

#include <onehop/device.cuh>

namespace
{

constexpr int WARP_THREADS = 32, MAX_BLOCK_THREADS = 1024;
static_assert(MAX_ATOMIC_BYTES == MAX_BLOCK_THREADS * sizeof(uint64_t), "a thread for each word");

__global__ void __launch_bounds__(MAX_BLOCK_THREADS) put_and_quiet(const exchange_t x)
{
    for (int round = 0; x.dev.pe == 0 && round < x.rounds; round++) {
        onehop_put_nbi(x.dev, ONEHOP_BLOCK, x.inbox, x.source, x.bytes, x.peer);
        if (threadIdx.x == 0)
            onehop_quiet(x.dev); /* the others wait for it as they enter the next put */
    }
}

__global__ void __launch_bounds__(MAX_BLOCK_THREADS) get(const exchange_t x)
{
    for (int round = 0; x.dev.pe == 0 && round < x.rounds; round++)
        onehop_get(x.dev, ONEHOP_BLOCK, x.inbox, x.source, x.bytes, x.peer);
}

/* The peer returns what it got, so a signal that overtook its data shows in PE 0's inbox. */
__global__ void __launch_bounds__(MAX_BLOCK_THREADS) ping_pong(const exchange_t x)
{
    const bool serves = x.dev.pe == 0;
    if (!serves && x.dev.pe != x.peer)
        return;
    uint64_t *signal = &x.tally->signal, count = x.tally->rounds_done;
    for (int round = 0; round < x.rounds; round++) {
        count++;
        if (!serves)
            onehop_wait(x.dev, ONEHOP_BLOCK, signal, ONEHOP_GE, count);
        onehop_put_signal_nbi(x.dev, ONEHOP_BLOCK, x.inbox, serves ? x.source : x.inbox, x.bytes, signal, ONEHOP_SET,
                              count, serves ? x.peer : 0);
        if (serves)
            onehop_wait(x.dev, ONEHOP_BLOCK, signal, ONEHOP_GE, count);
    }
    if (threadIdx.x == 0) {
        onehop_quiet(x.dev);
        x.tally->rounds_done = count;
    }
}

/* A round ends when every thread has its answer. */
__global__ void __launch_bounds__(MAX_BLOCK_THREADS) fetch_and_add(const exchange_t x)
{
    const uint64_t before = x.tally->rounds_done;
    uint64_t wrong = 0, *word = (uint64_t *)x.inbox + threadIdx.x;
    for (int round = 0; x.dev.pe == 0 && round < x.rounds; round++)
        wrong += __syncthreads_count(onehop_fetch_add(x.dev, word, 1, x.peer) != before + round);
    __syncthreads();
    if (threadIdx.x == 0) {
        x.tally->rounds_done = before + x.rounds;
        x.tally->wrong += wrong;
    }
}

__global__ void __launch_bounds__(MAX_BLOCK_THREADS) put_and_barrier(const exchange_t x)
{
    const int next = (x.dev.pe + 1) % x.dev.n_pes;
    for (int round = 0; round < x.rounds; round++) {
        if (x.bytes)
            onehop_put_nbi(x.dev, ONEHOP_BLOCK, x.inbox, x.source, x.bytes, next);
        onehop_barrier(x.dev, ONEHOP_BLOCK);
    }
    if (x.seen)
        onehop_get(x.dev, ONEHOP_BLOCK, x.seen, x.inbox, x.stride, x.dev.pe);
}

/* A block is one warp, so that the warps spread over the SMs. */
__global__ void flood(const exchange_t x)
{
    if (x.dev.pe != 0)
        return;
    const onehop_dev_t dev = onehop_channel(x.dev, blockIdx.x);
    const size_t at = blockIdx.x * x.stride;
    for (int round = 0; round < x.rounds; round++)
        onehop_put_nbi(dev, ONEHOP_WARP, x.inbox + at, x.source + at, x.bytes, x.peer);
    if (threadIdx.x == 0)
        onehop_quiet(dev);
}

/* Whole warps, with a thread for each 16 bytes: idle ones would only slow the block's barriers. */
unsigned threads_to_copy(size_t bytes)
{
    const size_t warp_bytes = WARP_THREADS * 16, warps = (bytes + warp_bytes - 1) / warp_bytes;
    return min(max(warps, (size_t)1) * WARP_THREADS, (size_t)MAX_BLOCK_THREADS);
}

} // namespace

cudaError_t launch_exchange(benchmark_t benchmark, const exchange_t *exchange, cudaStream_t stream)
{
    const unsigned threads = threads_to_copy(exchange->bytes);
    switch (benchmark) {
    case BENCH_PUT:
        put_and_quiet<<<1, threads, 0, stream>>>(*exchange);
        break;
    case BENCH_GET:
        get<<<1, threads, 0, stream>>>(*exchange);
        break;
    case BENCH_SIGNAL:
        ping_pong<<<1, threads, 0, stream>>>(*exchange);
        break;
    case BENCH_ATOMIC:
        fetch_and_add<<<1, exchange->bytes / sizeof(uint64_t), 0, stream>>>(*exchange);
        break;
    case BENCH_BARRIER:
        put_and_barrier<<<1, threads, 0, stream>>>(*exchange);
        break;
    case BENCH_RATE:
        flood<<<exchange->warps, WARP_THREADS, 0, stream>>>(*exchange);
        break;
    default:
        return cudaErrorInvalidValue;
    }
    return cudaGetLastError();
}
