/* Local memory for the NIC: finding the lkey of registered memory, and borrowing a slot to stand in for other memory.
 *
 * A borrower returns a slot as soon as it has posted the WQE that reads the slot, and records that WQE. This is safe
 * because the next borrower waits for the WQE's completion before it writes the slot. See docs/internals/network.md. */
#ifndef ONEHOP_IBGDA_GPU_STAGING_CUH
#define ONEHOP_IBGDA_GPU_STAGING_CUH
#include "qp.cuh"

OH_INLINE bool oh_range_holds(uint64_t start, uint64_t end, uint64_t address, size_t bytes)
{
    return address >= start && address < end && bytes <= end - address;
}

/* Whether all of `buffer` lies in the heap or in one registered buffer. If so, `found` gets its address and lkey. A
 * post's fence may not reach host memory, so for a buffer there this function fences. */
OH_INLINE bool oh_find_lkey(const oh_endpoint_t *endpoint, const void *buffer, size_t bytes, oh_local_address *found)
{
    const oh_local_range_t *range = &endpoint->heap, *next = endpoint->registered;
#pragma unroll 1
    for (uint32_t left = oh_load_relaxed(&endpoint->n_registered);; left--, range = next++) {
        /* The host may change the entries of other buffers while this kernel runs. */
        uint64_t start = oh_load_relaxed(&range->start), end = oh_load_relaxed(&range->end);
        uint64_t lkey_and_place = oh_load_relaxed((const uint64_t *)&range->lkey);
        *found = {(uint64_t)buffer, (uint32_t)lkey_and_place};
        bool holds = oh_range_holds(start, end, found->address, bytes);
        if (holds && lkey_and_place >> 32)
            oh_fence_acq_rel_sys(); /* orders the group's accesses to the buffer before the NIC's */
        if (holds || !left)
            return holds;
    }
}

enum : uint32_t { OH_NO_POOL_SLOT = ~0u };

/* Takes the pool's next slot. Waits until the slot's previous borrower has returned it, and until the NIC has finished
 * reading it. Returns OH_NO_POOL_SLOT once the world has failed. */
OH_INLINE uint32_t oh_pool_borrow(oh_qp qp, oh_slot_pool_t *pool)
{
    uint64_t failed = oh_load_relaxed(qp.failed); /* after a failure, slots may never come back */
    uint64_t borrow_index = oh_fetch_add(&pool->n_borrowed, (uint64_t)1);
    uint32_t slot = borrow_index % OH_POOL_SLOTS;
    oh_pool_slot_state_t *slot_state = &pool->states[slot];
    if (failed || !oh_await_counter(qp, &slot_state->n_returns, borrow_index / OH_POOL_SLOTS))
        return OH_NO_POOL_SLOT;
    qp.state = slot_state->qp;
    return !qp.state || oh_await_cqe(qp, slot_state->wqe_end) ? slot : OH_NO_POOL_SLOT;
}

OH_INLINE oh_local_address oh_pool_slot(const oh_slot_pool_t *pool, uint32_t slot)
{
    return {(uint64_t)pool->slots + slot * pool->slot_bytes, pool->lkey};
}

/* Returns a slot to its pool. `qp` and `wqe_end` name the WQE that may still be reading it; `qp` is NULL if none is. */
OH_INLINE void oh_pool_return(oh_slot_pool_t *pool, uint32_t slot, oh_qp_state_t *qp, uint64_t wqe_end)
{
    oh_pool_slot_state_t *slot_state = &pool->states[slot];
    slot_state->qp = qp;
    slot_state->wqe_end = wqe_end;
    /* Shows the next borrower the slot's state, and orders this borrower's reads before the next one's writes. */
    oh_fence_acq_rel_gpu();
    oh_atomic_add(&slot_state->n_returns, (uint64_t)1);
}

/* The first of `lanes` borrows one slot for all of them. */
OH_INLINE uint32_t oh_pool_borrow_for_lanes(const oh_qp &qp, oh_slot_pool_t *pool, uint32_t lanes)
{
    uint32_t leader = oh_first_lane(lanes);
    uint32_t slot = __shfl_sync(lanes, oh_lane() == leader ? oh_pool_borrow(qp, pool) : 0, leader);
    __syncwarp(lanes); /* shows every lane that the slot is free */
    return slot;
}

#endif
