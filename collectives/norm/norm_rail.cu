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

template <class Algorithm>
__global__ void __launch_bounds__(OH_MAX_THREADS, OH_BLOCKS_PER_SM)
    rail_norm_kernel(const onehop_dev_t dev, const __grid_constant__ plan_t plan)
{
    const oh_rail_plan &call = plan.rail;
    const bool moves_data = oh_begin_data_thread(dev, call.signature, call.pdl_trigger);
    leaving_tokens protocol = {oh_open_rails<oh_rail<oh_relaxed_access>>(dev, call, ONEHOP_BF16, true)};
    auto &slots = protocol.slots;
    uint32_t n_normalised = 0;
    oh_for_rail_steps(protocol, call, blockDim.x, [&](uint64_t at, uint32_t bytes) OH_INLINED {
        if (moves_data)
            Algorithm::run(protocol, oh_step<oh_float_sum>{call.signature, nullptr, call.in + at, bytes, bytes,
                                                           (uint32_t)dev.pe, oh_float_sum::of(plan.norm.dtype)});
        else
            slots.status = oh_status(dev);
        oh_norm_crew<OH_CREW_VECTORS> crew = {plan.norm, plan.crew};
        crew.n_tokens = n_normalised;
        const uint32_t n_crews = blockDim.x / OH_WARP_THREADS >> plan.crew.log2_block_warps;
        const uint32_t token_bytes = plan.norm.token_bytes, n_tokens = crew.index < n_crews ? bytes / token_bytes : 0;
        const uint64_t first_token = at ? at / token_bytes : 0;
        auto receive = [&](const auto &places, auto &sums) OH_INLINED {
            const uint32_t start = (uint32_t)(places.token_offset() - at);
            protocol.receive_results(
                sums, [&](int i) { return places.has(i); }, [&](int i) { return start + places.within(i); });
            oh_poison_if(slots.status, sums);
        };
#pragma unroll 1
        for (uint32_t first = blockIdx.x * plan.group_tokens; first < n_tokens; first += gridDim.x * plan.group_tokens)
#pragma unroll 1
            for (uint32_t token = first + crew.index; token < min(first + plan.group_tokens, n_tokens);
                 token += n_crews)
                crew.normalise(first_token + token, plan.spare + blockIdx.x * token_bytes, receive);
        n_normalised = crew.n_tokens;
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
