/* Spreads NVSHMEM's calls over the network's queue pairs (QPs), and keeps their order. kernel.cuh includes this file.
 *
 * Block b posts to QP b mod n_spread of each PE. The first QP is that of the native channel 0, which the host's and the
 * streams' calls use too. A fence, quiet, flush or barrier must cover what any thread has issued before it, so it first
 * finishes the other QPs, and then makes the native call on channel 0.
 *
 * Testing every QP would make those calls several times slower. So a block that leaves the first QP sets the target's
 * bit in a map, and the others test only the PEs whose bit is set. A bit is never cleared. The program's own
 * synchronisation, which orders a put before the fence, orders the put's bit before it too. */
#ifndef ONEHOP_NVSHMEM_QUEUES_CUH
#define ONEHOP_NVSHMEM_QUEUES_CUH

OH_NVSHMEM_INLINE uint32_t *oh_nvshmem_spread_map()
{
    return (uint32_t *)((const char *)(oh_nvshmem_state.teams + oh_nvshmem_state.n_teams) + sizeof(void *));
}

/* Returns the world's handle for a call to `pe`, moved to this block's QP. Atomics and signals may take the NIC even to
 * a PE that is mapped. */
OH_NVSHMEM_INLINE onehop_dev_t oh_nvshmem_to(int pe, bool is_atomic = false)
{
    onehop_dev_t dev = oh_nvshmem_world();
    if (is_atomic ? oh_has_qp_to(dev, pe) : oh_is_network_peer(dev, pe)) {
        const uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        const uint32_t qp_index = block & (oh_nvshmem_state.n_spread - 1);
        if (qp_index)
            oh_atomic_or(oh_nvshmem_spread_map() + (uint32_t)pe / 32, 1u << (uint32_t)pe % 32);
        dev.internal.qps += qp_index;
    }
    return dev;
}

/* What a call needs of the earlier operations. */
enum oh_nvshmem_need { OH_NVSHMEM_FLUSH, OH_NVSHMEM_FENCE, OH_NVSHMEM_QUIET };

/* Calls `finish` on this thread's share of the busy QPs to the PEs in the map. Returns false if it has none of
 * those PEs, or if `finish` fails. */
template <class Finish> OH_NVSHMEM_INLINE bool oh_nvshmem_for_each_spread_qp(const oh_group &group, Finish finish)
{
    const onehop_dev_t &dev = oh_nvshmem_state.world;
    bool has_tested = false;
#pragma unroll 1
    for (int first = 0; first < dev.n_pes; first += 32)
#pragma unroll 1
        for (uint32_t pes = oh_load_relaxed(oh_nvshmem_spread_map() + first / 32); pes; pes &= pes - 1) {
            const int pe = first + __ffs(pes) - 1;
            if ((uint32_t)pe % group.size != group.rank)
                continue;
            has_tested = true;
            auto qp_at = [&](uint32_t index) { return oh_qp_at(dev, pe, index); };
            if (!oh_for_each_busy_of(oh_group_of(ONEHOP_THREAD), oh_nvshmem_state.n_spread, qp_at, finish))
                return false;
        }
    return has_tested;
}

/* A failure stays in the world's failure word, where the native call that follows finds it. */
OH_NVSHMEM_SHARED_BODY void oh_nvshmem_finish_spread_qps(onehop_scope_t scope, oh_nvshmem_need need)
{
    const oh_group group = oh_group_enter(scope);
    /* The first pass only posts what a quiet needs, so that the round trips of all QPs overlap. */
#pragma unroll 1
    for (bool waits = need != OH_NVSHMEM_QUIET;; waits = true) {
        bool was_busy = false;
        const bool has_tested = oh_nvshmem_for_each_spread_qp(group, [&](const oh_qp &qp) {
            was_busy = true;
            if (!waits)
                return oh_qp_quiet<false>(qp);
            const bool drains = need == OH_NVSHMEM_FLUSH || (need == OH_NVSHMEM_FENCE && qp.state->peer_orders_writes);
            return drains ? oh_qp_drain(qp) : oh_qp_quiet(qp);
        });
        if (!has_tested)
            return;
        if (waits || !was_busy)
            break;
    }
    oh_fence_acq_rel_gpu(); /* shows this thread the NIC's writes on the QPs that another thread has polled */
}

/* Returns the world's handle, for the native call that completes the first QP and synchronises the group. */
OH_NVSHMEM_INLINE const onehop_dev_t &oh_nvshmem_finished(onehop_scope_t scope, oh_nvshmem_need need)
{
    if (oh_has_network(oh_nvshmem_world()))
        oh_nvshmem_finish_spread_qps(scope, need);
    return oh_nvshmem_state.world;
}

#endif
