/* The kernel that runs any algorithm on the bulk protocol, and how every kernel on that protocol is launched. */
#ifndef ONEHOP_COLLECTIVES_BULK_KERNEL_CUH
#define ONEHOP_COLLECTIVES_BULK_KERNEL_CUH
#define ONEHOP_NO_NETWORK
#include "collectives/headers.cuh"
#include "device/protocol/bulk.cuh"

struct oh_bulk_plan {
    oh_bulk_scratch_t scratch;
    oh_bulk_shape_t shape;
    uint64_t signature;
    char *out, *in;
    bool pdl_trigger;
};

template <class Algorithm, class Reduction, class Protocol = oh_bulk>
__global__ void __launch_bounds__(OH_MAX_THREADS, OH_BLOCKS_PER_SM)
    oh_bulk_kernel(const onehop_dev_t dev, const __grid_constant__ oh_bulk_plan plan)
{
    if (!oh_begin_data_thread(dev, plan.signature, plan.pdl_trigger))
        return;
    Protocol protocol = {oh_open_bulk(dev, plan.scratch, plan.signature, plan.shape)};
    const uint32_t slot_bytes = plan.shape.slot_bytes;
    const Reduction reduction = Reduction::of(plan.signature, dev.n_pes);
    oh_run_bulk<Algorithm>(protocol, oh_data_threads() / OH_WARP_THREADS, OH_SIG_BYTES(plan.signature),
                           slot_bytes * Algorithm::shards(dev.n_pes), [&](uint64_t at, uint32_t bytes) {
                               return oh_step<Reduction>{plan.signature, plan.out + at,    plan.in + at, bytes,
                                                         slot_bytes,     (uint32_t)dev.pe, reduction};
                           });
}

/* The grid for `n_tracks` tracks within `limit`. A block has a data warp for each of its tracks, if it may. */
oh_grid_t oh_bulk_grid(uint32_t n_tracks, oh_grid_t limit, uint32_t useful_blocks = 28);

/* Loads a kernel, and lets it have a stage for each data warp. It may have 4 KiB of static shared memory besides. */
cudaError_t oh_preload_bulk(const void *kernel);

template <class... Parameters, class... Arguments>
static cudaError_t oh_launch_bulk(oh_launch_t launch, void (*kernel)(Parameters...), const oh_bulk_scratch_t &scratch,
                                  oh_grid_t grid, const Arguments &...arguments)
{
    const size_t shared_bytes = (grid.threads / OH_WARP_THREADS - 1) * scratch.stage_bytes;
    return oh_launch_with_shared(launch, kernel, grid.blocks, grid.threads, shared_bytes, arguments...);
}

#endif
