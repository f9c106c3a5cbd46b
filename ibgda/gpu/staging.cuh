/* Local memory as the NIC needs it: a key for what is registered, and a borrowed chunk for what is not. */
#ifndef ONEHOP_IBGDA_GPU_STAGING_CUH
#define ONEHOP_IBGDA_GPU_STAGING_CUH
#include "qp.cuh"

OH_INLINE bool oh_range_holds(uint64_t start, uint64_t end, uint64_t address, size_t bytes)
{
    return address >= start && address < end && bytes <= end - address;
}

/* Whether the NIC can reach a local buffer, and with which key. */
OH_INLINE bool oh_find_lkey(const oh_endpoint_t *endpoint, const void *buffer, size_t bytes, oh_local_address *found)
{
    const oh_local_range_t *range = &endpoint->heap, *next = endpoint->registered;
#pragma unroll 1
    for (uint32_t left = oh_load_relaxed(&endpoint->n_registered);; left--, range = next++) {
        /* The host changes other entries while kernels run. */
        uint64_t start = oh_load_relaxed(&range->start), end = oh_load_relaxed(&range->end);
        *found = {(uint64_t)buffer, oh_load_relaxed(&range->lkey)};
        bool holds = oh_range_holds(start, end, found->address, bytes);
        if (holds || !left)
            return holds;
    }
}

enum : uint32_t { OH_NO_POOL_SLOT = ~0u };

/* Waits until the next chunk in turn is back, and the NIC has finished with it. */
OH_INLINE uint32_t oh_pool_borrow(oh_qp qp, oh_slot_pool_t *pool)
{
    uint64_t failed = oh_load_relaxed(&qp.state->health->failed); /* then chunks may never come back */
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

/* `queue` is NULL if no request is still using the chunk. */
OH_INLINE void oh_pool_return(oh_slot_pool_t *pool, uint32_t slot, oh_qp_state_t *qp, uint64_t wqe_end)
{
    oh_pool_slot_state_t *slot_state = &pool->states[slot];
    slot_state->qp = qp;
    slot_state->wqe_end = wqe_end;
    oh_fence_acq_rel_gpu(); /* shows the state to the next borrower, whose writes must also follow our reads */
    oh_atomic_add(&slot_state->n_returns, (uint64_t)1);
}

/* The first of `lanes` borrows a chunk for all of them. */
OH_INLINE uint32_t oh_pool_borrow_for_lanes(const oh_qp &qp, oh_slot_pool_t *pool, uint32_t lanes)
{
    uint32_t leader = oh_first_lane(lanes);
    uint32_t slot = __shfl_sync(lanes, oh_lane() == leader ? oh_pool_borrow(qp, pool) : 0, leader);
    __syncwarp(lanes); /* the chunk is free for every lane */
    return slot;
}

#endif
