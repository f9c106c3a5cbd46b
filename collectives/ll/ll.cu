/* The stream-ordered kernels of the LL protocol, one for each algorithm, and their launcher. They take every type,
 * operation and team. */
#include "collectives/ll/ll_kernel.cuh"

#include <initializer_list>

namespace
{

template <class Algorithm, class Protocol = oh_ll_on_stream>
__global__ void __launch_bounds__(OH_MAX_THREADS, OH_BLOCKS_PER_SM)
    ll_kernel(const onehop_dev_t dev, const oh_ll_plan plan)
{
    oh_ll_for_slices(dev, plan.slices, [&](oh_ll_buffer &ll, uint32_t, uint64_t at, uint64_t bytes) OH_INLINED {
        const oh_ll_call slice = {ll.signature, plan.out + at, plan.in + at, bytes};
        slice.run_steps<Protocol, Algorithm>(ll);
        slice.finish(ll);
    });
}

/* This PE's next call may never come, so peers that are waiting in the refused call get a notice. It only spares them
 * the timeout, and may be late or overwritten. Peers on other rails hear of the failure from those that get it. */
__global__ void refusal(const onehop_dev_t dev)
{
    oh_begin_kernel(true);
    oh_ll_buffer ll = {dev, oh_group_of(ONEHOP_THREAD), 0};
    const uint64_t notice = ll.count_refusal();
    int64_t offset;
#pragma unroll 1
    for (int pe = 0; pe < dev.n_pes && !oh_status(dev); pe++)
        if (pe != dev.pe &&
            (oh_peer_offset(dev, pe, &offset) || (oh_has_network(dev) && oh_qp_exists(oh_qp_to(dev, pe).state))))
            onehop_store(dev, &ll.state()->notice, notice, pe);
}

typedef void (*kernel_t)(onehop_dev_t, oh_ll_plan);

kernel_t kernel_of(uint32_t kind, oh_algorithm_t algorithm, bool spans_domains)
{
    typedef oh_ll<OH_SMALL_TEAM> in_domain; /* a reduction within one domain has registers for more terms */
    typedef oh_ll_on_rails<OH_SMALL_TEAM> on_rails;
    switch (kind) {
    case OH_REDUCE_SCATTER:
        return ll_kernel<oh_reduce_scatter>;
    case OH_ALLGATHER:
        return ll_kernel<oh_allgather>;
    case OH_ALLTOALL:
        return ll_kernel<oh_alltoall>;
    case OH_BROADCAST:
        return algorithm == OH_ONE_SHOT ? ll_kernel<oh_broadcast_one_shot> : ll_kernel<oh_broadcast_two_shot>;
    default:
        return algorithm == OH_ONE_SHOT      ? ll_kernel<oh_allreduce_one_shot>
               : algorithm == OH_SPLIT_RAILS ? ll_kernel<oh_allreduce_split_rails, on_rails>
               : spans_domains               ? ll_kernel<oh_allreduce_rails, on_rails>
                                             : ll_kernel<oh_allreduce_two_shot, in_domain>;
    }
}

oh_ll_slices slices_of(const oh_stream_call_t *call)
{
    return call->norm ? oh_ll_norm_slices(call)
                      : oh_ll_slices_of(call->team, call->signature, OH_SIG_BYTES(call->signature));
}

bool fits(const oh_stream_call_t *)
{
    return true;
}

oh_grid_t grid(const oh_stream_call_t *call)
{
    return oh_ll_grid(slices_of(call), call->limit);
}

cudaError_t launch(oh_launch_t launch, const oh_stream_call_t *call)
{
    oh_ll_plan plan = {slices_of(call), (char *)call->out, (const char *)call->in};
    plan.slices.pdl_trigger = launch.pdl_trigger;
    if (call->norm)
        return oh_launch_ll_norm(launch, call, plan);
    const onehop_dev_t &dev = call->team->dev;
    const oh_grid_t shape = oh_ll_grid(plan.slices, call->limit);
    return oh_launch(launch, kernel_of(OH_SIG_KIND(call->signature), call->algorithm, dev.internal.n_domains > 1),
                     shape.blocks, shape.threads, dev, plan);
}

cudaError_t preload()
{
    for (uint32_t kind : {OH_ALLREDUCE, OH_REDUCE_SCATTER, OH_ALLGATHER, OH_ALLTOALL, OH_BROADCAST})
        for (oh_algorithm_t algorithm : {OH_ONE_SHOT, OH_TWO_SHOT, OH_SPLIT_RAILS})
            for (bool spans_domains : {false, true})
                if (cudaError_t error = oh_preload(kernel_of(kind, algorithm, spans_domains)))
                    return error;
    const cudaError_t error = oh_preload(refusal);
    return error ? error : oh_preload_ll_norm();
}

} // namespace

oh_ll_slices oh_ll_slices_of(const oh_stream_team_t *team, uint64_t signature, uint64_t bytes)
{
    const uint64_t slice = oh_ll_slice_bytes(bytes, team->ll.n_buffers);
    return {signature, bytes, slice, (uint32_t)max(oh_divide_up(bytes, slice), (uint64_t)1), false};
}

oh_algorithm_t oh_choose_stream_ll_algorithm(const oh_stream_team_t *team, uint64_t signature)
{
    const oh_ll_slices slices = oh_ll_slices_of(team, signature, OH_SIG_BYTES(signature));
    return oh_choose_ll_algorithm(&team->dev, OH_SIG_KIND(signature), min(slices.slice_bytes, slices.bytes),
                                  slices.n_buffers);
}

cudaError_t oh_launch_refusal(oh_launch_t launch, const onehop_dev_t *dev)
{
    return oh_launch(launch, refusal, 1, 1, *dev);
}

oh_kernels_t oh_ll_kernels = {fits, grid, launch, preload};
