/* Local memory as the NIC needs it: a key for what is registered, and a borrowed chunk for what is not. */
#ifndef ONEHOP_IBGDA_GPU_STAGING_CUH
#define ONEHOP_IBGDA_GPU_STAGING_CUH
#include "qp.cuh"

OH_INLINE bool oh_range_holds(uint64_t start, uint64_t end, uint64_t address, size_t bytes)
{
    return address >= start && address < end && bytes <= end - address;
}

/* Whether the NIC can reach a local buffer, and with which key. */
OH_INLINE bool oh_find_key(const oh_endpoint_t *endpoint, const void *buffer, size_t bytes, oh_keyed *found)
{
    const oh_local_range_t *range = &endpoint->heap, *next = endpoint->registered;
#pragma unroll 1
    for (uint32_t left = oh_load_relaxed(&endpoint->n_registered);; left--, range = next++) {
        /* The host changes other entries while kernels run. */
        uint64_t start = oh_load_relaxed(&range->start), end = oh_load_relaxed(&range->end);
        *found = {(uint64_t)buffer, oh_load_relaxed(&range->key)};
        bool holds = oh_range_holds(start, end, found->address, bytes);
        if (holds || !left)
            return holds;
    }
}

enum : uint32_t { OH_NO_CHUNK = ~0u };

/* Waits until the next chunk in turn is back, and the NIC has finished with it. */
OH_INLINE uint32_t oh_borrow(oh_link link, oh_pool_t *pool)
{
    uint64_t failed = oh_load_relaxed(&link.queue->health->failed); /* then chunks may never come back */
    uint64_t loan = oh_fetch_add(&pool->loans, (uint64_t)1);
    uint32_t chunk = loan % OH_POOL_CHUNKS;
    oh_chunk_state_t *state = &pool->states[chunk];
    if (failed || !oh_await_counter(link, &state->turn, loan / OH_POOL_CHUNKS))
        return OH_NO_CHUNK;
    link.queue = state->queue;
    return !link.queue || oh_await_completion(link, state->ticket) ? chunk : OH_NO_CHUNK;
}

OH_INLINE oh_keyed oh_chunk_of(const oh_pool_t *pool, uint32_t chunk)
{
    return {(uint64_t)pool->chunks + chunk * pool->chunk_bytes, pool->key};
}

/* `queue` is NULL if no request is still using the chunk. */
OH_INLINE void oh_give_back(oh_pool_t *pool, uint32_t chunk, oh_send_queue_t *queue, uint64_t ticket)
{
    oh_chunk_state_t *state = &pool->states[chunk];
    state->queue = queue;
    state->ticket = ticket;
    oh_fence_acq_rel_gpu(); /* shows the state to the next borrower, whose writes must also follow our reads */
    oh_atomic_add(&state->turn, (uint64_t)1);
}

/* The first of `lanes` borrows a chunk for all of them. */
OH_INLINE uint32_t oh_borrow_together(const oh_link &link, oh_pool_t *pool, uint32_t lanes)
{
    uint32_t leader = oh_first_lane(lanes);
    uint32_t chunk = __shfl_sync(lanes, oh_lane() == leader ? oh_borrow(link, pool) : 0, leader);
    __syncwarp(lanes); /* the chunk is free for every lane */
    return chunk;
}

#endif
