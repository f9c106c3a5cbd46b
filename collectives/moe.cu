/* The kernels of the stream-ordered MoE calls, and their launchers. The kernels' bodies are in device/moe/, and
 * docs/internals/moe.md has the protocol. */
#include "collectives/launch.cuh"
#include "collectives/moe.h"
#include "device/moe/calls.cuh"

#include <initializer_list>

namespace
{

/* The threads of a block. Two blocks must fit an SM, so that two objects can wait side by side. The code for the
 * network needs more registers, and so gets fewer threads. */
constexpr int threads_for(bool has_network)
{
    return has_network ? 256 : 384;
}

template <bool NETWORK> constexpr int THREADS = threads_for(NETWORK);

template <bool NETWORK>
__global__ void __launch_bounds__(THREADS<NETWORK>, 2)
    moe_dispatch(const onehop_moe_dev_t moe, const onehop_moe_dispatch_t args, bool pdl_trigger)
{
    oh_begin_kernel(pdl_trigger);
    oh_moe_dispatch<NETWORK>(moe, args, args.phase);
}

template <bool NETWORK>
__global__ void __launch_bounds__(THREADS<NETWORK>, 2)
    moe_combine(const onehop_moe_dev_t moe, const onehop_moe_combine_t args, bool pdl_trigger)
{
    oh_begin_kernel(pdl_trigger);
    oh_moe_combine<NETWORK>(moe, args, args.phase);
}

/* Runs in the place of a call that the host has refused. If the program goes on without repeating the call, its next
 * call is out of turn and fails the world. The check of turns misses a program that skips two refused calls in a row.
 * There are two such cases:
 *
 * - A dispatch and then a combine. The dispatch is counted in `n_refused`, which the next routing table shows to the
 *   peers.
 * - A combine and then a dispatch. The second refusal fails the world here. */
__global__ void moe_refusal(const onehop_moe_dev_t moe, oh_moe_turn_t refused)
{
    oh_begin_kernel(true);
    oh_moe_state_t *state = moe.internal.state;
    const uint64_t turns = state->turns >> OH_MOE_ARRIVAL_BITS, due = turns % OH_MOE_TURNS;
    if (due == OH_DISPATCH_SEND)
        state->n_refused += refused == OH_DISPATCH_SEND;
    else if (refused != OH_DISPATCH_SEND)
        state->combine_refused_at = turns;
    else if (state->combine_refused_at == turns)
        oh_fail(moe.dev, ONEHOP_ERR_INVALID, {OH_MOE_OUT_OF_TURN, 0, 0, due, OH_DISPATCH_SEND});
}

auto dispatch_kernel(bool has_network)
{
    return has_network ? moe_dispatch<true> : moe_dispatch<false>;
}

auto combine_kernel(bool has_network)
{
    return has_network ? moe_combine<true> : moe_combine<false>;
}

} // namespace

cudaError_t oh_preload_moe(bool has_network, oh_moe_occupancy_t *occupancy)
{
    cudaFuncAttributes attributes;
    *occupancy = {threads_for(has_network), INT32_MAX};
    for (const void *kernel : {(const void *)dispatch_kernel(has_network), (const void *)combine_kernel(has_network)}) {
        int blocks;
        if (cudaError_t error = cudaFuncGetAttributes(&attributes, kernel))
            return error;
        if (cudaError_t error = cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, kernel, occupancy->threads, 0))
            return error;
        occupancy->blocks_per_sm = min(occupancy->blocks_per_sm, blocks);
    }
    return cudaFuncGetAttributes(&attributes, (const void *)moe_refusal);
}

cudaError_t oh_launch_moe_refusal(oh_launch_t launch, const onehop_moe_dev_t *moe, oh_moe_turn_t turn)
{
    return oh_launch(launch, moe_refusal, 1, 1, *moe, turn);
}

cudaError_t oh_launch_dispatch(oh_launch_t launch, int blocks, const onehop_moe_dev_t *moe,
                               const onehop_moe_dispatch_t *args)
{
    bool has_network = moe->internal.routes;
    return oh_launch(launch, dispatch_kernel(has_network), blocks, threads_for(has_network), *moe, *args,
                     launch.pdl_trigger);
}

cudaError_t oh_launch_combine(oh_launch_t launch, int blocks, const onehop_moe_dev_t *moe,
                              const onehop_moe_combine_t *args)
{
    bool has_network = moe->internal.routes;
    return oh_launch(launch, combine_kernel(has_network), blocks, threads_for(has_network), *moe, *args,
                     launch.pdl_trigger);
}
