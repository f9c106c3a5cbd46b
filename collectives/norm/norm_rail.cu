/* The AllReduce with RMSNorm on the rail protocol. The plain algorithms run up to their last operation, in whose place
 * crews of warps receive whole tokens and normalise them. See docs/internals/norm.md. */
#include "collectives/rail/rail_kernel.cuh"

#include "collectives/norm/token.cuh"
#include "device/collective/allreduce_rails.cuh"
#include "device/collective/allreduce_split_rails.cuh"

namespace
{

/* Block b takes the tokens of groups b, b + gridDim.x and so on. In a call of several steps a group is a tile, so the
 * block that ends a track's step has also reset its slots. In a call of one step the kernel's end does that. */
struct plan_t {
    oh_rail_plan rail;
    oh_norm_t norm;
    char *spare;
    oh_crew_shape crew;
    uint32_t group_tokens;
};

struct leaving_tokens : oh_rail<oh_relaxed_access> {
    OH_INLINE void gather(uint32_t, const oh_shard_parts &shards)
    {
        receive_from_owners<false, true>([&](uint32_t) { return shards.whole; });
    }
};

/* Normalises the block's tokens among the step's `bytes`, which start at offset `at` of the call. */
OH_INLINE void normalise_step(const plan_t &plan, leaving_tokens &protocol, uint64_t at, uint32_t bytes)
{
    oh_norm_crew<OH_CREW_VECTORS> crew = {plan.norm, plan.crew};
    const uint32_t token_bytes = plan.norm.token_bytes;
    auto n_crews = [&] { return oh_computed_now(blockDim.x) / OH_WARP_THREADS >> plan.crew.log2_block_warps; };
    if (crew.index >= n_crews())
        return;
#pragma unroll 1
    for (uint32_t group = blockIdx.x; group * plan.group_tokens * token_bytes < bytes; group += gridDim.x)
#pragma unroll 1
        for (uint32_t i = crew.index; i < plan.group_tokens; i += n_crews()) {
            const uint32_t start = (group * plan.group_tokens + i) * token_bytes;
            if (start >= bytes)
                break;
            auto receive = [&](const auto &places, auto &sums) OH_INLINED {
                protocol.receive_results(
                    sums, [&](int v) { return places.has(v); }, [&](int v) { return start + places.within(v); });
                oh_poison_if(protocol.slots.status, sums);
            };
            crew.normalise((at + start) / token_bytes, plan.spare + blockIdx.x * token_bytes, receive);
        }
}

template <class Algorithm>
__global__ void __launch_bounds__(OH_MAX_THREADS, OH_BLOCKS_PER_SM)
    rail_norm_kernel(const onehop_dev_t dev, const __grid_constant__ plan_t plan)
{
    const oh_rail_plan &call = plan.rail;
    oh_begin_data_thread(dev, call.signature, call.pdl_trigger);
    leaving_tokens protocol = {oh_open_rails<oh_rail<oh_relaxed_access>>(dev, call, ONEHOP_BF16, true)};
    oh_for_rail_steps(protocol, call, blockDim.x, [&](uint64_t at, uint32_t bytes) OH_INLINED {
        if (oh_computed_now(threadIdx.x) < oh_data_threads())
            Algorithm::run(protocol, oh_step<oh_float_sum>{call.signature, nullptr, call.in + at, bytes, bytes,
                                                           (uint32_t)dev.pe, oh_float_sum::of(plan.norm.dtype)});
        else
            protocol.slots.status = oh_status(dev);
        normalise_step(plan, protocol, at, bytes);
    });
}

auto kernel_of(oh_algorithm_t algorithm)
{
    return algorithm == OH_SPLIT_RAILS ? rail_norm_kernel<oh_allreduce_split_rails>
                                       : rail_norm_kernel<oh_allreduce_rails>;
}

oh_rail_plan rail_plan_for(const oh_stream_call_t *call)
{
    return oh_plan_rails(call, OH_SIG_BYTES(call->signature), call->norm->token_bytes);
}

struct launch_t {
    oh_grid_t grid;
    plan_t plan;
};

/* A token that takes several rounds has the block to itself, so `spare` needs room for one token of each block. */
launch_t plan_for(const oh_stream_call_t *call)
{
    const oh_norm_t &norm = *call->norm;
    const uint32_t warps = call->limit.threads / OH_WARP_THREADS;
    plan_t plan = {rail_plan_for(call), norm, call->team->norm.spare,
                   oh_crew_in_block(norm.token_bytes, OH_CREW_VECTORS, warps), 0};
    const oh_rail_shape &shape = plan.rail.shape;
    const bool has_steps = plan.rail.bytes > shape.step_bytes();
    plan.group_tokens = has_steps ? shape.tile_bytes / norm.token_bytes : warps >> plan.crew.log2_block_warps;
    const uint64_t groups = has_steps ? 0 : oh_divide_up(plan.rail.bytes / norm.token_bytes, plan.group_tokens);
    const uint32_t most = max(min(call->limit.blocks, oh_max_crews(call, plan.crew, OH_CREW_VECTORS)), 1u);
    return {{min(max(shape.n_tracks, (uint32_t)groups) + 1, most), call->limit.threads}, plan};
}

bool fits(const oh_stream_call_t *call)
{
    return rail_plan_for(call).shape.n_tracks != 0;
}

oh_grid_t grid(const oh_stream_call_t *call)
{
    return plan_for(call).grid;
}

cudaError_t launch(oh_launch_t launch, const oh_stream_call_t *call)
{
    launch_t planned = plan_for(call);
    planned.plan.rail.pdl_trigger = launch.pdl_trigger;
    return oh_launch(launch, kernel_of(call->algorithm), planned.grid.blocks, planned.grid.threads, call->team->dev,
                     planned.plan);
}

cudaError_t preload()
{
    const cudaError_t error = oh_preload(kernel_of(OH_TWO_SHOT));
    return error ? error : oh_preload(kernel_of(OH_SPLIT_RAILS));
}

} // namespace

oh_kernels_t oh_rail_norm_kernels = {fits, grid, launch, preload};
