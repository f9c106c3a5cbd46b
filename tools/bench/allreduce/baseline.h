/* The baselines that onehop's AllReduce is measured against. */
#ifndef ONEHOP_BENCH_ALLREDUCE_BASELINE_H
#define ONEHOP_BENCH_ALLREDUCE_BASELINE_H
#include <cuda_runtime_api.h>
#include <onehop.h>
#ifdef __cplusplus
extern "C" {
#endif

/* An empty kernel shows what any kernel pays to be a node of a graph, when it is launched without programmatic
 * dependent launch (PDL). */
cudaError_t launch_empty_kernel(cudaStream_t stream);

/* The baseline barrier-pull is the well-known custom AllReduce. After a barrier, each PE reads every PE's input. A
 * second barrier ends the reading, so that the inputs may change. */
enum { PULL_MAX_PES = 16, PULL_MAX_BLOCKS = 128, PULL_FLAG_BYTES = PULL_MAX_BLOCKS * 2 * PULL_MAX_PES * 4 };

/* Gives the largest grid that this PE can hold. All PEs must launch with the same limit. */
onehop_status_t pull_block_limit(onehop_team_t *team, onehop_dtype_t dtype, int *blocks);

/* `flags` and `in` are symmetric; `bytes` is a multiple of 16. */
cudaError_t launch_pull(onehop_team_t *team, uint32_t *flags, int block_limit, void *out, const void *in, size_t bytes,
                        onehop_dtype_t dtype, cudaStream_t stream);

/* The baseline flag-ring is the well-known ring, with flags in the data as in NCCL's LL protocol. It rounds at every
 * step, and each shard's sum starts at a different PE. */
enum { RING_MAX_BLOCKS = 256 };

size_t ring_shard_bytes(size_t bytes, int n_pes);
size_t ring_scratch_bytes(size_t max_bytes, int n_pes);
onehop_status_t ring_block_limit(onehop_team_t *team, onehop_dtype_t dtype, int *blocks);

/* `scratch` is symmetric, and zero at first; `bytes` is a multiple of 8. */
cudaError_t launch_ring(onehop_team_t *team, void *scratch, int block_limit, void *out, const void *in, size_t bytes,
                        onehop_dtype_t dtype, cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
