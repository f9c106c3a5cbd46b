/* What all MoE phases share: the waits, the division of work among a grid's warps, the check that phases come in turn,
 * and a grid barrier. No slot of the scratch belongs to a particular warp, so each PE may have a grid of its own
 * size. */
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

/* The lowest lane whose `key` equals this lane's. */
OH_INLINE uint32_t oh_match_leader(int key)
{
    return oh_first_lane(__match_any_sync(OH_ALL_LANES, key));
}

/* The sum of `value` over the lanes whose distance from this lane is a multiple of `stride`. */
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
    uint64_t round; /* how many dispatches the object has run before this round's */

    /* expert / n_local_experts, without a division. */
    OH_INLINE int pe_of(int expert) const
    {
        return (uint64_t)(uint32_t)expert * moe.inverse_n_local_experts >> 31;
    }

    OH_INLINE bool is_on_nvlink(int pe) const
    {
        return moe.nvlink_pes >> pe & 1;
    }

    /* `pe` must be in this NVLink domain. */
    template <class T> OH_INLINE T *peer_ptr(int pe, T *symmetric) const
    {
        int64_t offset = 0;
        oh_peer_offset(dev, pe, &offset);
        return oh_add_bytes(symmetric, offset);
    }

    /* The address of `symmetric` in the heap in which the puts of `pe` land. */
    template <class T> OH_INLINE T *landed_from(int pe, T *symmetric) const
    {
        return oh_at_landing(dev, oh_detour_to(dev, pe), symmetric);
    }

    /* This thread waits until `poll()` is true. Returns false if the world fails first. On a timeout, `absent()` gives
     * the PE to blame. The deadline is 1 to 1.5 timeouts, in the order of oh_moe_wait_t. */
    template <class Poll, class Absent> OH_INLINE bool await(oh_moe_wait_t what, Poll poll, Absent absent) const
    {
        onehop_dev_t extended = dev;
        extended.internal.timeout_ns += dev.internal.timeout_ns / 8 * what;
        return oh_wait_until(extended, ONEHOP_OK, poll, [&] {
                   return oh_incident_t{OH_WAITED_IN_MOE, (int)absent(), 0, (uint64_t)what, round};
               }) == ONEHOP_OK;
    }

    /* This thread waits for other blocks of its grid. They may be waiting for a peer, so the deadline is 2 timeouts,
     * which lets them name that peer first. */
    template <class Poll> OH_INLINE bool await_grid(Poll poll) const
    {
        onehop_dev_t extended = dev;
        extended.internal.timeout_ns *= 2;
        return oh_wait_until(extended, oh_status(dev), poll, [] {
                   return oh_incident_t{OH_WAITED_FOR_MOE_GRID, 0, 0, 0, 0};
               }) == ONEHOP_OK;
    }

    /* refuse and refuse_corrupt fail the world, and return false. */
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

/* This warp's index in the grid. Consecutive indices are in different blocks, so that a few tasks spread over the
 * SMs. */
OH_INLINE uint32_t oh_moe_warp()
{
    return oh_group_of(ONEHOP_BLOCK).rank / 32 * oh_blocks_in_grid() + blockIdx.x +
           gridDim.x * (blockIdx.y + gridDim.y * blockIdx.z);
}

/* Divides `rows` rows of `chunks` chunks among the grid's warps. Each warp calls `task(row, first, end)` for its ranges
 * of chunks, and stops when a task returns false. With fewer rows than warps, each row is cut into ranges so that more
 * warps get work. If some rows take much longer than others, a larger kMixed gives each warp up to that many smaller
 * tasks, which evens out the load. */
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

/* Divides `count` tasks among the grid's warps, which call `task(i)`. The first tasks go to the warps that
 * oh_distribute_rows reaches last. */
template <class Task> OH_INLINE bool oh_distribute_tasks(uint32_t count, Task task)
{
#pragma unroll 1
    for (uint32_t i = oh_moe_n_warps() - 1 - oh_moe_warp(); i < count; i += oh_moe_n_warps())
        if (!task(i))
            return false;
    return true;
}

/* What a block keeps in shared memory during a call. */
struct oh_moe_block {
    uint64_t turns;
    uint32_t token_bound, n_refused;
};

OH_INLINE oh_moe_block &oh_moe_block_state()
{
    __shared__ oh_moe_block block;
    return block;
}

/* Called by one thread of each block. Counts the block's arrival in the low bits of `word`, and returns the word's
 * earlier value. The last block to arrive clears the low bits, and adds `steps` to the high bits. */
OH_INLINE uint64_t oh_count_block_in(uint64_t *word, uint32_t steps)
{
    uint64_t earlier = oh_fetch_add(word, (uint64_t)1);
    if (earlier % (1 << OH_MOE_ARRIVAL_BITS) == oh_blocks_in_grid() - 1)
        oh_atomic_add(word, ((uint64_t)steps << OH_MOE_ARRIVAL_BITS) - oh_blocks_in_grid());
    return earlier;
}

/* Called by every block. Checks that the phase `first` is due, advances the object by `count` phases, and sets
 * `call.round`. Returns false in the whole block if the world has failed, or if this call fails it. The turn is kept on
 * the device because the replay of a graph passes no check on the host. */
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

/* A grid barrier with a fence. Between the phases of one kernel, it gives the order that a kernel's end gives to the
 * stream-ordered calls. */
OH_INLINE void oh_moe_grid_sync(const oh_moe_call &call, bool will_send)
{
    __syncthreads();
    if (oh_group_of(ONEHOP_BLOCK).rank == 0) {
        /* The system fence shows the block's resets of slots to each peer that sees what the grid sends next. Either
         * fence shows the block's writes to the other blocks, which acquire `grid_syncs`. */
        if (will_send)
            oh_fence_acq_rel_sys();
        else
            oh_fence_acq_rel_gpu();
        uint64_t *word = &call.moe.state->grid_syncs, passed = oh_count_block_in(word, 1) >> OH_MOE_ARRIVAL_BITS;
        call.await_grid([&] { return oh_load_acquire_gpu(word) >> OH_MOE_ARRIVAL_BITS != passed; });
    }
    __syncthreads();
}

#endif
