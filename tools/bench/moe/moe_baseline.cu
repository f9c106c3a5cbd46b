/* The kernels of the MoE baseline, whose protocol moe_baseline.h describes. */
#include "moe_baseline.h"

#include "device/moe/combine.cuh"
#include "tools/bench/baseline.cuh"

namespace
{

constexpr int THREADS = 512, WARPS = THREADS / 32, VECTOR = sizeof(oh_vector);

/* A pair is an expert and a source, and has `slots` messages each way. A message is a row, its scales and its token. */
struct layout_t : moe_baseline_t {
    uint32_t row_bytes, scales, message_bytes;
    size_t bytes = 0;
    uint64_t *taken, *staged, *announced, *returned; /* by expert; by expert; by pair; by expert */
    int2 *ranges;                                    /* by pair: its first row, and how many */
    int *slot_of;                                    /* by token and top-k slot */
    char *outbox, *inbox, *returns;

    template <class T> void take(T *&area, size_t count)
    {
        area = (T *)((uintptr_t)memory + bytes);
        bytes += (count * sizeof(T) + 255) / 256 * 256;
    }

    explicit layout_t(const moe_baseline_t &shape)
        : moe_baseline_t(shape), row_bytes(is_fp8 ? hidden : 2 * hidden), scales(is_fp8 ? hidden / 128 : 0),
          message_bytes((row_bytes + 4 * scales + 4 + VECTOR - 1) / VECTOR * VECTOR)
    {
        for (uint64_t **counters : {&taken, &staged, &announced, &returned})
            take(*counters, n_experts);
        take(ranges, n_experts);
        take(slot_of, (size_t)max_tokens * top_k);
        take(outbox, (size_t)max_tokens * message_bytes);
        take(inbox, (size_t)n_experts * slots * message_bytes);
        take(returns, (size_t)n_experts * slots * 2 * hidden);
    }
};

/* The block writes one token's message. */
__device__ void stage(const layout_t &layout, const onehop_moe_dispatch_t &args, int token, char *message)
{
    const oh_vector *x = (const oh_vector *)args.x + (size_t)token * layout.hidden / 8;
    for (uint32_t i = threadIdx.x; i / 32 * 32 * VECTOR < layout.row_bytes; i += THREADS) {
        uint32_t at = min(i, layout.row_bytes / VECTOR - 1);
        oh_moe_chunk chunk = layout.is_fp8 ? oh_quantise_chunk({x[2 * at], x[2 * at + 1]}, ONEHOP_MOE_SCALE_FP32)
                                           : oh_moe_chunk{x[at], 0};
        if (at == i)
            ((oh_vector *)message)[i] = chunk.data;
        if (at == i && layout.is_fp8 && i % OH_LANES_PER_SCALE == 0)
            ((uint32_t *)(message + layout.row_bytes))[i / OH_LANES_PER_SCALE] = chunk.trailer;
    }
    if (threadIdx.x == 0)
        ((int *)(message + layout.row_bytes))[layout.scales] = token;
}

__device__ void unpack(const layout_t &layout, const onehop_moe_dispatch_t &args, const char *message, int n_pes,
                       int local, int source, int row)
{
    const size_t rows = (size_t)n_pes * layout.max_tokens;
    const int *tail = (const int *)(message + layout.row_bytes);
    oh_copy<oh_from_heap>(oh_group_of(ONEHOP_WARP), (char *)args.recv_x + (local * rows + row) * layout.row_bytes,
                          message, layout.row_bytes);
    for (uint32_t i = oh_lane(); i < layout.scales; i += 32)
        ((int *)args.recv_scales)[(local * layout.scales + i) * rows + row] = tail[i];
    if (oh_lane() == 0)
        args.recv_sources[local * rows + row] = source * layout.max_tokens + tail[layout.scales];
}

__global__ void __launch_bounds__(THREADS)
    dispatch_per_expert(onehop_dev_t dev, layout_t layout, onehop_moe_dispatch_t args)
{
    __shared__ int first_row;
    oh_begin_kernel(false);
    const int n_local = layout.n_experts / dev.n_pes, warp = threadIdx.x / 32;
    const int64_t *ids = (const int64_t *)args.topk_ids;
    for (int token = blockIdx.x; token < args.n_tokens; token += gridDim.x) {
        char *message = layout.outbox + (size_t)token * layout.message_bytes;
        int expert = warp < layout.top_k ? (int)ids[token * layout.top_k + warp] : -1, slot = 0;
        if (expert >= 0 && oh_lane() == 0)
            layout.slot_of[token * layout.top_k + warp] = slot = (int)oh_fetch_add(layout.taken + expert, (uint64_t)1);
        stage(layout, args, token, message);
        __syncthreads();
        if (expert < 0)
            continue;
        size_t pair = expert % n_local * dev.n_pes + dev.pe;
        onehop_put_nbi(onehop_channel(dev, expert % layout.channels), ONEHOP_WARP,
                       layout.inbox + (pair * layout.slots + oh_shfl(slot, 0)) * layout.message_bytes, message,
                       layout.message_bytes, expert / n_local);
        if (oh_lane() == 0) {
            oh_fence_acq_rel_gpu(); /* shows the put to the warp that signals for this expert */
            oh_atomic_add(layout.staged + expert, (uint64_t)1);
        }
    }
    for (int expert = (WARPS - 1 - warp) * gridDim.x + blockIdx.x; expert < layout.n_experts;
         expert += WARPS * gridDim.x) {
        uint32_t count = 0;
#pragma unroll 8
        for (int i = oh_lane(); i < args.n_tokens * layout.top_k; i += 32)
            count += ids[i] == expert;
        count = oh_sum_over_lanes(count);
        if (oh_lane() == 0) {
            layout.returned[expert] = 0;
            onehop_wait(dev, ONEHOP_THREAD, layout.staged + expert, ONEHOP_EQ, count);
            onehop_signal(onehop_channel(dev, expert % layout.channels),
                          layout.announced + expert % n_local * dev.n_pes + dev.pe, ONEHOP_SET, count + 1,
                          expert / n_local);
        }
    }
    for (int pair = blockIdx.x; pair < layout.n_experts; pair += gridDim.x) {
        uint64_t seen;
        if (onehop_wait(dev, ONEHOP_BLOCK, layout.announced + pair, ONEHOP_NE, 0, &seen))
            return;
        const int count = (int)seen - 1, local = pair / dev.n_pes;
        if (threadIdx.x == 0)
            layout.ranges[pair] = {first_row = atomicAdd(args.recv_counts + local, count), count};
        __syncthreads();
        for (int slot = warp; slot < count; slot += WARPS)
            unpack(layout, args, layout.inbox + ((size_t)pair * layout.slots + slot) * layout.message_bytes, dev.n_pes,
                   local, pair % dev.n_pes, first_row + slot);
    }
}

__global__ void __launch_bounds__(THREADS) combine_per_expert(onehop_dev_t dev, layout_t layout, const int64_t *ids,
                                                              int32_t *recv_counts, onehop_moe_combine_t args)
{
    oh_begin_kernel(false);
    const int n_local = layout.n_experts / dev.n_pes, vectors = layout.hidden / 8;
    const size_t row_bytes = 2 * layout.hidden, rows = (size_t)dev.n_pes * layout.max_tokens;
    for (int pair = blockIdx.x; pair < layout.n_experts; pair += gridDim.x) {
        const int local = pair / dev.n_pes, expert = dev.pe * n_local + local;
        const int2 range = layout.ranges[pair];
        onehop_put_signal_nbi(onehop_channel(dev, blockIdx.x % layout.channels), ONEHOP_BLOCK,
                              layout.returns + (size_t)expert * layout.slots * row_bytes,
                              (const char *)args.expert_out + (local * rows + range.x) * row_bytes, range.y * row_bytes,
                              layout.returned + expert, ONEHOP_SET, 1, pair % dev.n_pes);
        if (threadIdx.x == 0)
            layout.taken[pair] = layout.staged[pair] = layout.announced[pair] = 0;
        if (threadIdx.x == 0 && pair < n_local)
            recv_counts[pair] = 0;
    }
    if (onehop_wait_all(dev, ONEHOP_BLOCK, layout.returned, layout.n_experts, ONEHOP_NE, 0))
        return;
    for (int i = blockIdx.x * THREADS + threadIdx.x; i < args.n_tokens * vectors; i += gridDim.x * THREADS) {
        oh_weighted_sum sum;
#pragma unroll 8
        for (int k = 0; k < layout.top_k; k++) {
            int topk_slot = i / vectors * layout.top_k + k;
            sum.add(((const oh_vector *)layout
                         .returns)[(ids[topk_slot] * layout.slots + layout.slot_of[topk_slot]) * vectors + i % vectors],
                    args.topk_weights[topk_slot]);
        }
        ((oh_vector *)args.out)[i] = sum.rounded();
    }
}

template <class Kernel, class... Arguments>
cudaError_t launch(Kernel kernel, onehop_team_t *team, const moe_baseline_t *baseline, cudaStream_t stream,
                   const Arguments &...arguments)
{
    oh_launch_t how;
    if (cudaError_t error = launch_like_ours(kernel, stream, &how))
        return error;
    return oh_launch(how, kernel, baseline->blocks, THREADS, onehop_dev(team), layout_t(*baseline), arguments...);
}

} // namespace

size_t moe_baseline_bytes(const moe_baseline_t *baseline)
{
    return layout_t(*baseline).bytes;
}

onehop_status_t moe_baseline_block_limit(onehop_team_t *team, int limit, int *blocks)
{
    for (const void *kernel : {(const void *)dispatch_per_expert, (const void *)combine_per_expert}) {
        if (onehop_status_t refused = onehop_max_resident_blocks(team, kernel, THREADS, 0, blocks))
            return refused;
        *blocks = limit = min(*blocks, limit);
    }
    return ONEHOP_OK;
}

cudaError_t launch_baseline_dispatch(onehop_team_t *team, const moe_baseline_t *baseline,
                                     const onehop_moe_dispatch_t *dispatch, cudaStream_t stream)
{
    return launch(dispatch_per_expert, team, baseline, stream, *dispatch);
}

cudaError_t launch_baseline_combine(onehop_team_t *team, const moe_baseline_t *baseline,
                                    const onehop_moe_dispatch_t *dispatch, const onehop_moe_combine_t *combine,
                                    cudaStream_t stream)
{
    return launch(combine_per_expert, team, baseline, stream, (const int64_t *)dispatch->topk_ids,
                  dispatch->recv_counts, *combine);
}
