/* The collectives with equal parts on the rail protocol, and how any call is cut to fit its slots. */
#include "collectives/rail/rail_kernel.cuh"
#include "device/collective/allgather.cuh"
#include "device/collective/allreduce_rails.cuh"
#include "device/collective/allreduce_split_rails.cuh"
#include "device/collective/alltoall.cuh"
#include "device/collective/reduce_scatter.cuh"

#include <initializer_list>

namespace
{

/* A broadcast is the bitwise OR of the root's input and of zeros. The zeros take links that would otherwise idle, and
 * tell the root that the slots are free. */
OH_HOST_DEVICE uint64_t as_reduction(uint64_t signature)
{
    return OH_SIG_KIND(signature) == OH_BROADCAST
               ? OH_SIGNATURE(OH_SIG_BYTES(signature), OH_ALLREDUCE, OH_DTYPE_BITS, OH_DETAIL_FOR_SIG(ONEHOP_OR))
               : signature;
}

template <class Algorithm, class Reduction>
__global__ void __launch_bounds__(OH_MAX_THREADS, OH_BLOCKS_PER_SM)
    rail_kernel(const onehop_dev_t dev, const __grid_constant__ oh_rail_plan plan)
{
    if (!oh_begin_data_thread(dev, plan.signature, plan.pdl_trigger))
        return;
    const Reduction reduction = Reduction::of(as_reduction(plan.signature), dev.n_pes);
    auto protocol = oh_open_rails<oh_rail<>>(dev, plan, reduction.dtype, plan.is_regular);
    protocol.sends_zeros = !plan.in;
    oh_for_rail_steps(protocol, plan, oh_data_threads(), [&](uint64_t at, uint32_t bytes) OH_INLINED {
        Algorithm::run(protocol, oh_step<Reduction>{plan.signature, plan.out + at, plan.in + at, bytes, bytes,
                                                    (uint32_t)dev.pe, reduction});
    });
}

typedef void (*kernel_t)(onehop_dev_t, oh_rail_plan);

/* The sums that decode waits for. They have kernels of their own, and only those take 16-bit partial sums. */
bool is_float_sum(uint64_t signature)
{
    const uint32_t kind = OH_SIG_KIND(signature);
    return kind == OH_ALLREDUCE_RMSNORM || ((kind == OH_ALLREDUCE || kind == OH_REDUCE_SCATTER) &&
                                            OH_SIG_IS_SUM(signature) && OH_SIG_DTYPE(signature) <= ONEHOP_FP32);
}

template <class Algorithm> kernel_t reducing_kernel(uint64_t signature)
{
    return is_float_sum(signature) ? rail_kernel<Algorithm, oh_float_sum> : rail_kernel<Algorithm, oh_any_reduction>;
}

kernel_t kernel_of(uint64_t signature, oh_algorithm_t algorithm)
{
    switch (OH_SIG_KIND(signature)) {
    case OH_REDUCE_SCATTER:
        return reducing_kernel<oh_reduce_scatter>(signature);
    case OH_ALLGATHER:
        return rail_kernel<oh_allgather, oh_no_reduction>;
    case OH_ALLTOALL:
        return rail_kernel<oh_alltoall, oh_no_reduction>;
    default:
        return algorithm == OH_SPLIT_RAILS ? reducing_kernel<oh_allreduce_split_rails>(as_reduction(signature))
                                           : reducing_kernel<oh_allreduce_rails>(as_reduction(signature));
    }
}

oh_rail_plan plan_for(const oh_stream_call_t *call)
{
    return oh_plan_rails(call, OH_SIG_BYTES(call->signature));
}

bool fits(const oh_stream_call_t *call)
{
    return plan_for(call).shape.n_tracks != 0;
}

oh_grid_t grid(const oh_stream_call_t *call)
{
    return oh_rail_grid(plan_for(call).shape, call->limit);
}

cudaError_t launch(oh_launch_t launch, const oh_stream_call_t *call)
{
    oh_rail_plan plan = plan_for(call);
    plan.pdl_trigger = launch.pdl_trigger;
    if (OH_SIG_KIND(call->signature) == OH_BROADCAST && (int)OH_SIG_DETAIL(call->signature) != call->team->dev.pe)
        plan.in = nullptr;
    const oh_grid_t shape = oh_rail_grid(plan.shape, call->limit);
    return oh_launch(launch, kernel_of(call->signature, call->algorithm), shape.blocks, shape.threads, call->team->dev,
                     plan);
}

cudaError_t preload()
{
    for (oh_collective_t kind : {OH_ALLREDUCE, OH_REDUCE_SCATTER, OH_ALLGATHER, OH_ALLTOALL})
        for (oh_algorithm_t algorithm : {OH_TWO_SHOT, OH_SPLIT_RAILS})
            for (onehop_dtype_t dtype : {ONEHOP_BF16, ONEHOP_I32})
                if (cudaError_t error = oh_preload(kernel_of(OH_SIGNATURE(0, kind, dtype, ONEHOP_SUM), algorithm)))
                    return error;
    return cudaSuccess;
}

/* The items that one column of a tile adds to the longest message of each kind. */
struct column_cost {
    uint64_t in, out; /* from a member to an owner, and back */
    uint64_t on_rail; /* on split rails, this is for one column of every subshard */
};

column_cost cost_of(const oh_stream_call_t *call)
{
    const oh_rail_scratch_t &scratch = call->team->rail;
    const uint64_t signature = as_reduction(call->signature), n_pes = call->team->dev.n_pes,
                   most = scratch.largest_domain;
    const uint64_t planes = oh_rail_planes_of(call);
    switch (OH_SIG_KIND(signature)) {
    case OH_REDUCE_SCATTER:
    case OH_REDUCE_SCATTERV:
        return {n_pes, 1, most * planes};
    case OH_ALLGATHER:
    case OH_ALLGATHERV:
        return {1, n_pes, most};
    case OH_ALLTOALL:
        return {n_pes, n_pes, most * most};
    default:
        return {1, 1, planes + (call->algorithm == OH_SPLIT_RAILS)};
    }
}

/* Rounds down to whole lines, if there is one. */
uint64_t in_lines(uint64_t vectors)
{
    const uint64_t per_line = OH_LINE_BYTES / OH_VECTOR_BYTES;
    return vectors < per_line ? vectors : vectors / per_line * per_line;
}

/* The limits come from the time model. A tile gives each thread at least one item, since each track costs a post.
 * Packets double the bytes, which pays while a NIC receives at most `most_tagged_bytes` of data.
 *
 * A run is one column of each owner, or on split rails one of each subshard. */
oh_rail_shape shape_of(const oh_stream_call_t *call, uint64_t bytes, uint32_t unit_bytes)
{
    const uint64_t least_items = 224, most_tagged_bytes = 40 << 10, nvlink_bytes_per_ns = 350;
    const oh_rail_scratch_t &scratch = call->team->rail;
    const column_cost cost = cost_of(call);
    const uint64_t n_domains = call->team->dev.internal.n_domains, n_owners = scratch.domains.n_owners;
    const uint64_t run_columns = call->algorithm == OH_SPLIT_RAILS ? n_domains : 1;
    const uint64_t run_bytes = run_columns * n_owners * OH_VECTOR_BYTES, all_runs = oh_divide_up(bytes, run_bytes);
    const uint64_t leg_items = run_columns * max(scratch.largest_domain * cost.in, n_owners * cost.out);
    const uint64_t most_runs = in_lines(
        min(scratch.leg_bytes / OH_VECTOR_BYTES / leg_items, scratch.bare_bytes / OH_VECTOR_BYTES / cost.on_rail));
    const uint64_t tracks = min(oh_divide_up(all_runs * leg_items, least_items), (uint64_t)scratch.n_tracks);

    /* A tile is whole grains, and the steps are equally long. */
    const bool has_units = unit_bytes && all_runs > most_runs * tracks;
    const uint64_t grain = has_units ? unit_bytes : run_bytes, grains = oh_divide_up(bytes, grain);
    if (most_runs * run_bytes < grain)
        return {};
    const uint64_t steps = oh_divide_up(grains, tracks * (most_runs * run_bytes / grain));
    const uint64_t least_tile = oh_divide_up(grains, tracks * steps) * grain,
                   least_runs = oh_divide_up(least_tile, run_bytes);
    const uint64_t runs =
        in_lines(least_runs) == least_runs ? least_runs : in_lines(least_runs + OH_LINE_BYTES / OH_VECTOR_BYTES);

    oh_rail_shape shape = {};
    shape.tile_bytes = has_units ? least_tile : runs * run_bytes;
    shape.n_tracks = min(oh_divide_up(bytes, shape.tile_bytes), tracks);
    shape.columns = oh_divisor::of(runs * run_columns);
    shape.items_in = oh_divisor::of(shape.columns.value * cost.in);
    shape.items_out = oh_divisor::of(shape.columns.value * cost.out);
    shape.subshard = oh_divisor::of(runs);
    const uint32_t n_qps = call->team->dev.internal.n_qps;
    shape.data_qps = oh_divisor::of(n_qps > 2 ? n_qps - 1 : max(n_qps, 1u));
    shape.planes = oh_rail_planes_of(call);
    const uint64_t message_bytes = runs * cost.on_rail * OH_VECTOR_BYTES;
    shape.is_tagged = 2 * message_bytes <= scratch.tagged_bytes &&
                      message_bytes * shape.n_tracks * steps * (n_domains - 1) <= most_tagged_bytes;
    const uint64_t sent_bytes = shape.n_tracks * n_owners * shape.items_in.value * OH_VECTOR_BYTES;
    shape.stagger_ns = shape.is_tagged ? 0 : sent_bytes / shape.data_qps.value / nvlink_bytes_per_ns;
    return shape;
}

} // namespace

uint32_t oh_rail_planes_of(const oh_stream_call_t *call)
{
    const uint64_t signature = as_reduction(call->signature);
    /* The sum over a domain of one PE loses nothing in its own type. */
    const bool is_narrow = call->team->rail.has_narrow_sums || call->team->rail.largest_domain == 1;
    return is_narrow && is_float_sum(signature) ? 1 : OH_PARTIAL_WIDTH(OH_SIG_DTYPE(signature));
}

oh_rail_plan oh_plan_rails(const oh_stream_call_t *call, uint64_t bytes, uint32_t unit_bytes)
{
    const oh_rail_scratch_t &scratch = call->team->rail;
    const uintptr_t all = (uintptr_t)call->in | (uintptr_t)call->out | bytes;
    const oh_rail_shape shape =
        scratch.n_tracks ? shape_of(call, max(bytes, (uint64_t)1), unit_bytes) : oh_rail_shape{};
    return {scratch, shape, call->signature, bytes, (char *)call->out, (char *)call->in, all % OH_VECTOR_BYTES == 0,
            false};
}

oh_kernels_t oh_rail_kernels = {fits, grid, launch, preload};
