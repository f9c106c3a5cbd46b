/* How a grid takes its turn on an MoE object, and shares the work among its warps. No slot belongs to a warp, so each
 * PE may have a grid of its own size. */
#ifndef ONEHOP_DEVICE_MOE_GRID_CUH
#define ONEHOP_DEVICE_MOE_GRID_CUH
#include "layout.h"

#include <onehop/device.cuh>

constexpr uint32_t OH_ALL_LANES = ~0u;

/* ---- Within a warp ---- */

OH_INLINE uint32_t oh_ballot(bool holds)
{
    return __ballot_sync(OH_ALL_LANES, holds);
}

template <class T> OH_INLINE T oh_shfl(T value, uint32_t lane)
{
    return __shfl_sync(OH_ALL_LANES, value, lane);
}

/* The first lane that has the same key. */
OH_INLINE uint32_t oh_match_leader(int key)
{
    return oh_first_lane(__match_any_sync(OH_ALL_LANES, key));
}

/* The sum over the lanes that are a multiple of `stride` apart. */
OH_INLINE uint32_t oh_sum_over_lanes(uint32_t value, uint32_t stride = 1)
{
#pragma unroll 1
    for (; stride < 32; stride *= 2)
        value += __shfl_xor_sync(OH_ALL_LANES, value, stride);
    return value;
}

/* ---- A call ---- */

struct oh_moe_call {
    const onehop_dev_t &dev;
    const onehop_moe_internal &moe;
    uint64_t round; /* the object's earlier dispatches */

    OH_INLINE int pe_of(int expert) const
    {
        return (uint64_t)(uint32_t)expert * moe.inverse_n_local_experts >> 31;
    }

    OH_INLINE bool is_on_nvlink(int pe) const
    {
        return moe.nvlink_pes >> pe & 1;
    }

    template <class T> OH_INLINE T *peer_ptr(int pe, T *symmetric) const
    {
        int64_t offset = 0;
        oh_peer_offset(dev, pe, &offset);
        return oh_add_bytes(symmetric, offset);
    }

    /* This thread's own wait. `absent()` gives the PE to blame. */
    template <class Poll, class Absent> OH_INLINE bool await(oh_moe_wait_t what, Poll poll, Absent absent) const
    {
        onehop_dev_t extended = dev;
        extended.internal.timeout_ns += dev.internal.timeout_ns / 8 * what;
        return oh_wait_until(extended, ONEHOP_OK, poll, [&] {
                   return oh_incident_t{OH_WAITED_IN_MOE, (int)absent(), 0, (uint64_t)what, round};
               }) == ONEHOP_OK;
    }

    /* The same for other blocks, which may be in any of those waits. */
    template <class Poll> OH_INLINE bool await_grid(Poll poll) const
    {
        onehop_dev_t extended = dev;
        extended.internal.timeout_ns *= 2;
        return oh_wait_until(extended, oh_status(dev), poll, [] {
                   return oh_incident_t{OH_WAITED_FOR_MOE_GRID, 0, 0, 0, 0};
               }) == ONEHOP_OK;
    }

    OH_INLINE bool refuse(oh_moe_mistake_t mistake, uint64_t expected = 0, uint64_t seen = 0) const
    {
        oh_fail(dev, ONEHOP_ERR_INVALID, {OH_BAD_MOE_CALL, mistake, 0, expected, seen});
        return false;
    }

    OH_INLINE bool refuse_corrupt(oh_moe_wait_t what, int pe) const
    {
        oh_fail(dev, ONEHOP_ERR_CORRUPT, {OH_MOE_CORRUPT, pe, 0, (uint64_t)what, round});
        return false;
    }
};

/* ---- The grid ---- */

OH_INLINE uint32_t oh_blocks_in_grid()
{
    return gridDim.x * gridDim.y * gridDim.z;
}

OH_INLINE uint32_t oh_moe_n_warps()
{
    return oh_blocks_in_grid() * (oh_group_of(ONEHOP_BLOCK).size / 32);
}

/* This warp. Neighbours are in different blocks, so that a few tasks spread over the SMs. */
OH_INLINE uint32_t oh_moe_warp()
{
    return oh_group_of(ONEHOP_BLOCK).rank / 32 * oh_blocks_in_grid() + blockIdx.x +
           gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

/* Calls `task(row, first piece, end)` until one fails. Rows are cut as finely as there are warps for. Where some
 * take much longer than others, kMixed tasks for each warp even that out. */
template <uint32_t kMixed = 1, class Task> OH_INLINE bool oh_distribute_rows(uint32_t rows, uint32_t chunks, Task task)
{
    uint32_t fit = kMixed * oh_moe_n_warps() / max(rows, 1u), parts = max(max(fit / kMixed, min(fit, kMixed)), 1u);
    uint32_t length = (chunks + parts - 1) / parts;
    parts = (chunks + length - 1) / length;
#pragma unroll 1
    for (uint32_t i = oh_moe_warp(); i < rows * parts; i += oh_moe_n_warps()) {
        uint32_t row = i / parts, first = (i - row * parts) * length;
        if (!task(row, first, min(first + length, chunks)))
            return false;
    }
    return true;
}

/* Calls `task(i)`, starting with the warps that oh_distribute_rows comes to last. */
template <class Task> OH_INLINE bool oh_distribute_tasks(uint32_t count, Task task)
{
#pragma unroll 1
    for (uint32_t i = oh_moe_n_warps() - 1 - oh_moe_warp(); i < count; i += oh_moe_n_warps())
        if (!task(i))
            return false;
    return true;
}

struct oh_moe_block {
    uint64_t turns;
    uint32_t token_bound, n_refused;
};

OH_INLINE oh_moe_block &oh_moe_block_state()
{
    __shared__ oh_moe_block block;
    return block;
}

/* One thread counts its block in, and gets the word as it was. The last block moves it on by `steps`. */
OH_INLINE uint64_t oh_count_block_in(uint64_t *word, uint32_t steps)
{
    uint64_t earlier = oh_fetch_add(word, (uint64_t)1);
    if (earlier % (1 << OH_MOE_ARRIVAL_BITS) == oh_blocks_in_grid() - 1)
        oh_atomic_add(word, ((uint64_t)steps << OH_MOE_ARRIVAL_BITS) - oh_blocks_in_grid());
    return earlier;
}

/* Takes `count` turns from `first` on, and sets the call's round. False in the whole block if the world has failed, or
 * now does. The turn lives on the device because a graph's replay passes no check on the host. */
OH_INLINE bool oh_moe_take_turns(oh_moe_call &call, oh_moe_turn_t first, uint32_t count)
{
    oh_moe_block &block = oh_moe_block_state();
    bool has_failed = false;
    if (oh_group_of(ONEHOP_BLOCK).rank == 0) {
        uint64_t failed = oh_load_relaxed(&call.dev.internal.health->failed);
        uint32_t n_refused = first <= OH_DISPATCH_RECEIVE ? oh_load_relaxed(&call.moe.state->n_refused) : 0;
        uint64_t earlier = oh_count_block_in(&call.moe.state->turns, count), turns = earlier >> OH_MOE_ARRIVAL_BITS;
        block = {turns, 0, n_refused};
        if (turns % OH_MOE_TURNS != first)
            has_failed = oh_fail(call.dev, ONEHOP_ERR_INVALID,
                                 {OH_MOE_OUT_OF_TURN, 0, 0, turns % OH_MOE_TURNS, (uint64_t)first});
        else if (earlier % (1 << OH_MOE_ARRIVAL_BITS) >= oh_blocks_in_grid())
            has_failed = !call.refuse(OH_MOE_TWO_AT_ONCE);
        has_failed |= failed != 0;
    }
    has_failed = __syncthreads_or(has_failed);
    call.round = block.turns / OH_MOE_TURNS;
    return !has_failed;
}

/* A barrier of the grid, which stands in for a kernel's end between the phases of one kernel. */
OH_INLINE void oh_moe_grid_sync(const oh_moe_call &call, bool will_send)
{
    __syncthreads();
    if (oh_group_of(ONEHOP_BLOCK).rank == 0) {
        if (will_send)
            oh_fence_acq_rel_sys(); /* shows the block's arming of slots to each peer that sees what the grid sends next
                                     */
        else
            oh_fence_acq_rel_gpu(); /* shows the block's writes to the blocks that acquire `meetings` */
        uint64_t *word = &call.moe.state->grid_syncs, passed = oh_count_block_in(word, 1) >> OH_MOE_ARRIVAL_BITS;
        call.await_grid([&] { return oh_load_acquire_gpu(word) >> OH_MOE_ARRIVAL_BITS != passed; });
    }
    __syncthreads();
}

#endif
