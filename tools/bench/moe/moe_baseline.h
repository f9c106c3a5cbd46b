/* The MoE baseline: our own implementation of the protocol of DeepEP's first low-latency kernels. A token is sent once
 * to each expert, into a slot that an atomic reserves. A signal for each expert and source follows the data. Each phase
 * clears the other phase's counters, so a barrier must come between the phases. */
#ifndef ONEHOP_BENCH_MOE_MOE_BASELINE_H
#define ONEHOP_BENCH_MOE_MOE_BASELINE_H
#include <cuda_runtime_api.h>
#include <onehop/moe.h>
#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int n_experts, top_k, hidden, max_tokens;
    int is_fp8;
    int slots; /* for one expert and source */
    int blocks, channels;
    char *memory; /* symmetric, and at first zero */
} moe_baseline_t;

size_t moe_baseline_bytes(const moe_baseline_t *baseline);
onehop_status_t moe_baseline_block_limit(onehop_team_t *team, int limit, int *blocks);

/* `recv_counts` must be zero before the dispatch. The combine zeroes it again. */
cudaError_t launch_baseline_dispatch(onehop_team_t *team, const moe_baseline_t *baseline,
                                     const onehop_moe_dispatch_t *dispatch, cudaStream_t stream);
cudaError_t launch_baseline_combine(onehop_team_t *team, const moe_baseline_t *baseline,
                                    const onehop_moe_dispatch_t *dispatch, const onehop_moe_combine_t *combine,
                                    cudaStream_t stream);

#ifdef __cplusplus
}
#endif
#endif
