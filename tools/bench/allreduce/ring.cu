/* The baseline flag-ring, whose flags travel in the data. It takes 2(N - 1) steps, with no barrier and no fence. Every
 * step has its own slots, so a sender never waits for room. A thread loads its next input while it waits for a step's
 * data.
 *
 * One set of slots is enough for consecutive calls. A PE ends a call only after its neighbour has passed on the first N
 * - 1 steps. And a PE reaches the later steps of the next call only after the neighbour has begun that call. */
#include "baseline.h"

#include "collectives/formats.cuh"
#include "tools/bench/baseline.cuh"

namespace
{

constexpr int WARP_THREADS = 32;

/* Each half holds a word of data, and the call's number as its flag. PTX moves a 64-bit element whole. */
struct __align__(16) line_t
{
    uint64_t half[2];
};

struct ring_t {
    uint32_t *call_seqs; /* one for each warp, so that the grid may change between calls */
    line_t *lines;
    uint2 *out;
    const uint2 *in;
    size_t units, shard_units;
    bool pdl_trigger;
};

__host__ __device__ constexpr int ring_steps(int n_pes)
{
    return 2 * (n_pes - 1);
}

OH_INLINE void send(line_t *line, uint2 data, uint32_t call_seq)
{
    uint64_t flag = (uint64_t)call_seq << 32;
    asm volatile("st.relaxed.sys.global.v2.b64 [%0], {%1, %2};" ::OH_GLOBAL(line), "l"(flag | data.x),
                 "l"(flag | data.y)
                 : "memory");
}

OH_INLINE bool receive(const onehop_dev_t &dev, const line_t *line, uint32_t call_seq, uint2 *data)
{
    auto poll = [&] {
        uint64_t low, high;
        asm volatile("ld.relaxed.sys.global.v2.b64 {%0, %1}, [%2];"
                     : "=l"(low), "=l"(high)
                     : OH_GLOBAL(line)
                     : "memory");
        *data = {(uint32_t)low, (uint32_t)high};
        return (low >> 32 == call_seq) & (high >> 32 == call_seq);
    };
    auto describe = [&] { return oh_incident_t{OH_WAITED_IN_COLLECTIVE, (dev.pe ? dev.pe : dev.n_pes) - 1, 0, 0, 0}; };
    return oh_wait_until(dev, ONEHOP_OK, poll, describe) == ONEHOP_OK;
}

template <class Format> OH_INLINE uint32_t add(uint32_t one, uint32_t other)
{
    float sum[Format::PER_WORD];
#pragma unroll
    for (uint32_t i = 0; i < Format::PER_WORD; i++)
        sum[i] = __fadd_rn(Format::element(one, i), Format::element(other, i));
    return Format::round(sum);
}

/* Takes one 8-byte unit of every shard round the ring. Shard s starts at PE s. */
template <class Format>
OH_INLINE bool go_round(const onehop_dev_t &dev, const ring_t &ring, size_t unit, uint32_t call_seq)
{
    const int steps = ring_steps(dev.n_pes);
    const int64_t to_next =
        (dev.pe + 1 < dev.n_pes ? 1 : -dev.pe) * dev.internal.near_stride * (int64_t)OH_HEAP_SPACING;
    line_t *line = ring.lines + unit / WARP_THREADS * WARP_THREADS * steps + unit % WARP_THREADS;
    int shard = dev.pe;
#pragma unroll 1
    for (int step = 0; step <= steps; step++, shard = (shard ? shard : dev.n_pes) - 1) {
        const size_t at = shard * ring.shard_units + unit;
        uint2 data = {0, 0}, got;
        if (step < dev.n_pes && at < ring.units)
            data = ring.in[at];
        if (step) {
            if (!receive(dev, line, call_seq, &got))
                return false;
            data = step < dev.n_pes ? uint2{add<Format>(got.x, data.x), add<Format>(got.y, data.y)} : got;
            line += WARP_THREADS;
        }
        if (step < steps)
            send(oh_add_bytes(line, to_next), data, call_seq);
        if (step >= dev.n_pes - 1 && at < ring.units)
            ring.out[at] = data;
    }
    return true;
}

template <class Format> __global__ void flagged_ring(const onehop_dev_t dev, const ring_t ring)
{
    const uint32_t thread = blockIdx.x * BLOCK_THREADS + threadIdx.x;
    oh_begin_kernel(ring.pdl_trigger);
    uint32_t call_seq = oh_load_relaxed(ring.call_seqs + thread / WARP_THREADS) + 1;
    __syncwarp();
    for (size_t unit = thread; unit < ring.shard_units; unit += gridDim.x * BLOCK_THREADS)
        if (!go_round<Format>(dev, ring, unit, call_seq))
            return;
    if (thread % WARP_THREADS == 0)
        oh_store_relaxed(ring.call_seqs + thread / WARP_THREADS, call_seq);
}

auto ring_for(onehop_dtype_t dtype)
{
    return dtype == ONEHOP_BF16   ? flagged_ring<oh_bf16>
           : dtype == ONEHOP_FP16 ? flagged_ring<oh_fp16>
                                  : flagged_ring<oh_fp32>;
}

constexpr size_t CALL_SEQ_BYTES = RING_MAX_BLOCKS * BLOCK_THREADS / WARP_THREADS * sizeof(uint32_t);

} // namespace

size_t ring_shard_bytes(size_t bytes, int n_pes)
{
    return (bytes / sizeof(uint2) + n_pes - 1) / n_pes * sizeof(uint2);
}

size_t ring_scratch_bytes(size_t max_bytes, int n_pes)
{
    size_t units = ring_shard_bytes(max_bytes, n_pes) / sizeof(uint2) + WARP_THREADS;
    return CALL_SEQ_BYTES + units * ring_steps(n_pes) * sizeof(line_t);
}

onehop_status_t ring_block_limit(onehop_team_t *team, onehop_dtype_t dtype, int *blocks)
{
    return block_limit(team, ring_for(dtype), RING_MAX_BLOCKS, blocks);
}

cudaError_t launch_ring(onehop_team_t *team, void *scratch, int block_limit, void *out, const void *in, size_t bytes,
                        onehop_dtype_t dtype, cudaStream_t stream)
{
    oh_launch_t launch;
    if (cudaError_t error = launch_like_ours(ring_for(dtype), stream, &launch))
        return error;
    ring_t ring = {(uint32_t *)scratch,   (line_t *)((char *)scratch + CALL_SEQ_BYTES),
                   (uint2 *)out,          (const uint2 *)in,
                   bytes / sizeof(uint2), ring_shard_bytes(bytes, onehop_n_pes(team)) / sizeof(uint2),
                   launch.pdl_trigger};
    return oh_launch(launch, ring_for(dtype), blocks_for(ring.shard_units, block_limit), BLOCK_THREADS,
                     onehop_dev(team), ring);
}
