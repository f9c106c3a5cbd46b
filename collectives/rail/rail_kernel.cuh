/* The body of every kernel on the rail protocol, and how a call is cut to fit its slots. */
#ifndef ONEHOP_COLLECTIVES_RAIL_KERNEL_CUH
#define ONEHOP_COLLECTIVES_RAIL_KERNEL_CUH
#include "collectives/headers.cuh"
#include "device/protocol/rail/protocol.cuh"

struct oh_rail_plan {
    oh_rail_scratch_t scratch;
    oh_rail_shape shape;
    uint64_t signature, bytes; /* of the buffer, or of its longest part */
    char *out, *in;
    bool is_regular, pdl_trigger;
};

template <class Protocol>
OH_INLINE Protocol oh_open_rails(const onehop_dev_t &dev, const oh_rail_plan &plan, uint32_t dtype, bool is_regular)
{
    const oh_lamport_slots<false> slots = {
        dev,         plan.scratch.lamport, plan.signature, oh_lamport_key(dtype), (uint32_t)dev.n_pes,
        threadIdx.x, oh_data_threads()};
    return {{{slots, plan.scratch, plan.shape, is_regular}}};
}

/* Called by `threads` of the block. Calls `run(at, bytes)` for each step, and at least once. */
template <class Protocol, class Run>
OH_INLINE void oh_for_rail_steps(Protocol &protocol, const oh_rail_plan &plan, uint32_t threads, Run run)
{
    const uint32_t step_bytes = plan.shape.step_bytes();
    /* Blocks that start together share NVLink, and then reach each NIC in another order. Every track would be the last
     * at some NIC, so all would wait for the network together. Those that share a QP also share its doorbells. */
    if (plan.shape.stagger_ns && gridDim.x >= plan.shape.n_tracks)
        __nanosleep(plan.shape.data_qps.divide(blockIdx.x).rest * plan.shape.stagger_ns);
    bool is_last;
    uint64_t at = 0;
#pragma unroll 1
    do {
        is_last = plan.bytes - at <= step_bytes;
        run(at, is_last ? (uint32_t)(plan.bytes - at) : step_bytes);
        protocol.end_step(threads, is_last);
        at += step_bytes;
    } while (!is_last);
}

/* Cuts a call whose buffer, or longest part, has `bytes`. With several steps, a tile is a multiple of `unit_bytes`. */
oh_rail_plan oh_plan_rails(const oh_stream_call_t *call, uint64_t bytes, uint32_t unit_bytes = 0);

/* The last block checks the headers. If it has no track, its accesses wait behind no data. */
inline oh_grid_t oh_rail_grid(const oh_rail_shape &shape, oh_grid_t limit)
{
    return {min(shape.n_tracks + 1, limit.blocks), limit.threads};
}

#endif
