/* The baseline barrier-pull. It gets every advantage that onehop's kernel has: no fence, loads from all peers in flight
 * together, and programmatic dependent launch (PDL).
 *
 * Without fences, the PTX memory model does not order a peer's reads after the writing of the input, or before the
 * input's next change. The kernel relies on the hardware for that order, as does the well-known kernel that it stands
 * for. */
#include "baseline.h"

#include "collectives/formats.cuh"
#include "tools/bench/baseline.cuh"

namespace
{

__global__ void empty() {}

/* A barrier among the blocks that have the same index on every PE. Only kernel boundaries order the data, so the flags
 * are relaxed. */
OH_INLINE void barrier(const onehop_dev_t &dev, uint32_t *flags, uint32_t call_seq)
{
    int pe = threadIdx.x;
    if (pe < dev.n_pes) {
        onehop_store(dev, flags + dev.pe, call_seq, pe);
        oh_wait_until(
            dev, ONEHOP_OK, [&] { return oh_load_relaxed(flags + pe) == call_seq; },
            [&] {
                return oh_incident_t{OH_WAITED_IN_COLLECTIVE, pe, 0, 0, 0};
            });
    }
}

template <class Format, int MAX_PES>
__global__ void pull(const onehop_dev_t dev, uint32_t *flags, oh_vector *out, const oh_vector *in, size_t vectors,
                     bool pdl_trigger)
{
    uint32_t *entry = flags + blockIdx.x * 2 * PULL_MAX_PES, *exit = entry + PULL_MAX_PES;
    oh_begin_kernel(pdl_trigger);
    uint32_t call_seq = oh_load_relaxed(exit + dev.pe) + 1;
    barrier(dev, entry, call_seq);
    __syncthreads();
    for (size_t i = blockIdx.x * BLOCK_THREADS + threadIdx.x; i < vectors; i += gridDim.x * BLOCK_THREADS) {
        const uint32_t zeros = Format::NEGATIVE_ZEROS;
        oh_vector part[MAX_PES];
#pragma unroll
        for (int pe = 0; pe < MAX_PES; pe++) /* the benchmark's team is the world, so its heaps are evenly spaced */
            part[pe] = pe < dev.n_pes ? oh_load_relaxed(oh_near_peer_address(dev, in + i, pe))
                                      : oh_vector{{zeros, zeros, zeros, zeros}};
        oh_running_sum<Format> sum;
        sum.add(part, true);
        out[i] = sum.rounded();
    }
    __syncthreads();
    barrier(dev, exit, call_seq);
}

template <int MAX_PES> auto pull_of(onehop_dtype_t dtype)
{
    return dtype == ONEHOP_BF16   ? pull<oh_bf16, MAX_PES>
           : dtype == ONEHOP_FP16 ? pull<oh_fp16, MAX_PES>
                                  : pull<oh_fp32, MAX_PES>;
}

auto pull_for(const onehop_team_t *team, onehop_dtype_t dtype)
{
    int n_pes = onehop_n_pes(team);
    return n_pes <= 2   ? pull_of<2>(dtype)
           : n_pes <= 4 ? pull_of<4>(dtype)
           : n_pes <= 8 ? pull_of<8>(dtype)
                        : pull_of<PULL_MAX_PES>(dtype);
}

} // namespace

cudaError_t launch_empty_kernel(cudaStream_t stream)
{
    empty<<<1, 32, 0, stream>>>();
    return cudaGetLastError();
}

onehop_status_t pull_block_limit(onehop_team_t *team, onehop_dtype_t dtype, int *blocks)
{
    return block_limit(team, pull_for(team, dtype), PULL_MAX_BLOCKS, blocks);
}

cudaError_t launch_pull(onehop_team_t *team, uint32_t *flags, int block_limit, void *out, const void *in, size_t bytes,
                        onehop_dtype_t dtype, cudaStream_t stream)
{
    auto kernel = pull_for(team, dtype);
    oh_launch_t launch;
    if (cudaError_t error = launch_like_ours(kernel, stream, &launch))
        return error;
    size_t vectors = bytes / sizeof(oh_vector);
    return oh_launch(launch, kernel, blocks_for(vectors, block_limit), BLOCK_THREADS, onehop_dev(team), flags,
                     (oh_vector *)out, (const oh_vector *)in, vectors, launch.pdl_trigger);
}
