/* All-gather and reduce-scatter with unequal parts on the rail protocol. Every part travels as the longest does. */
#include "collectives/rail/rail_kernel.cuh"
#include "collectives/uneven/listed.cuh"
#include "device/collective/allgather.cuh"
#include "device/collective/reduce_scatter.cuh"

namespace
{

struct plan_t {
    oh_rail_plan rail;
    oh_part_list list;
};

template <class Algorithm, class Reduction>
__global__ void __launch_bounds__(OH_MAX_THREADS, OH_BLOCKS_PER_SM)
    listed_rail_kernel(const onehop_dev_t dev, const __grid_constant__ plan_t plan)
{
    const oh_rail_plan &call = plan.rail;
    if (!oh_begin_data_thread(dev, call.signature, call.pdl_trigger))
        return;
    const Reduction reduction = Reduction::of(call.signature, dev.n_pes);
    auto protocol = oh_open_rails<oh_rail<>>(dev, call, reduction.dtype, call.is_regular);
    oh_for_rail_steps(protocol, call, oh_data_threads(), [&](uint64_t at, uint32_t bytes) OH_INLINED {
        Algorithm::run(protocol,
                       oh_listed_step<Reduction>{plan.list, call.out, call.in, at, bytes, (uint32_t)dev.pe, reduction});
    });
}

typedef void (*kernel_t)(onehop_dev_t, plan_t);
const kernel_t gather_kernel = listed_rail_kernel<oh_allgather, oh_no_reduction>,
               reduce_kernel = listed_rail_kernel<oh_reduce_scatter, oh_any_reduction>;

oh_rail_plan plan_for(const oh_stream_call_t *call)
{
    return oh_plan_rails(call, call->uneven->longest);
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
    plan_t plan = {plan_for(call), {}};
    plan.rail.pdl_trigger = launch.pdl_trigger;
    for (int pe = 0; pe < call->team->dev.n_pes; pe++)
        plan.rail.is_regular &= call->uneven->counts[pe] * call->uneven->element_bytes % OH_VECTOR_BYTES == 0;
    if (cudaError_t error = oh_list_parts(launch, call, &plan.list))
        return error;
    const oh_grid_t shape = oh_rail_grid(plan.rail.shape, call->limit);
    return oh_launch(launch, OH_SIG_KIND(call->signature) == OH_ALLGATHERV ? gather_kernel : reduce_kernel,
                     shape.blocks, shape.threads, call->team->dev, plan);
}

cudaError_t preload()
{
    const cudaError_t error = oh_preload(gather_kernel);
    return error ? error : oh_preload(reduce_kernel);
}

} // namespace

oh_kernels_t oh_listed_rail_kernels = {fits, grid, launch, preload};
