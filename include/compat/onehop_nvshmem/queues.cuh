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

OH_NVSHMEM_INLINE oh_nvshmem_spread_t *oh_nvshmem_spread()
{
    return OH_NVSHMEM_SPREAD(oh_nvshmem_state);
}

OH_NVSHMEM_INLINE uint32_t *oh_nvshmem_spread_map()
{
    return (uint32_t *)(oh_nvshmem_spread() + 1);
}

/* Returns the world's handle for a call to `pe`, moved to this block's QP. Atomics and signals may take the NIC even to
 * a PE that is mapped. */
OH_NVSHMEM_INLINE onehop_dev_t oh_nvshmem_to(int pe, bool is_atomic = false)
{
    onehop_dev_t dev = oh_nvshmem_world();
    if (is_atomic ? oh_has_qp_to(dev, pe) : oh_is_network_peer(dev, pe)) {
        const uint32_t block = (blockIdx.z * gridDim.y + blockIdx.y) * gridDim.x + blockIdx.x;
        const uint32_t qp_index = block & (oh_nvshmem_state.n_spread - 1);
        if (qp_index && !oh_load_relaxed(&oh_nvshmem_spread()->has_ended)) {
            oh_atomic_or(oh_nvshmem_spread_map() + (uint32_t)pe / 32, 1u << (uint32_t)pe % 32);
            dev.internal.qps += qp_index;
        }
    }
    return dev;
}

/* What a call needs of the earlier operations. */
enum oh_nvshmem_need { OH_NVSHMEM_FLUSH, OH_NVSHMEM_FENCE, OH_NVSHMEM_QUIET };

/* The number of the first busy QP from number `next`, among this thread's share of the PEs in the map; or ~0. QP i of
 * PE p has the number p * n_spread + i. It is a function of its own, so that its registers are free during a wait. */
OH_NVSHMEM_SHARED_BODY uint32_t oh_nvshmem_next_busy_qp(onehop_scope_t scope, uint32_t next)
{
    const onehop_dev_t &dev = oh_nvshmem_state.world;
    const oh_group group = oh_group_of(scope);
    const uint32_t n_spread = oh_nvshmem_state.n_spread, from = next / n_spread;
#pragma unroll 1
    for (uint32_t word = from / 32; 32 * word < (uint32_t)dev.n_pes; word++)
#pragma unroll 1
        for (uint32_t pes = oh_load_relaxed(oh_nvshmem_spread_map() + word); pes; pes &= pes - 1) {
            const uint32_t pe = 32 * word + __ffs(pes) - 1;
#pragma unroll 1
            for (uint32_t i = max(pe * n_spread, next) - pe * n_spread; i < n_spread && pe % group.size == group.rank;
                 i += 2) {
                const uint32_t second = min(i + 1, n_spread - 1); /* two at a time, so that their loads overlap */
                const bool is_idle = oh_qp_is_idle(oh_qp_at(dev, pe, i).state);
                if (!(is_idle & oh_qp_is_idle(oh_qp_at(dev, pe, second).state)))
                    return pe * n_spread + (is_idle ? second : i);
            }
        }
    return ~0u;
}

/* A native call must follow. It finds a failure in the world's failure word, and its fence shows each of its threads
 * the NIC's writes on the QPs that the thread found idle here. */
OH_NVSHMEM_INLINE void oh_nvshmem_finish_spread_qps(onehop_scope_t scope, oh_nvshmem_need need)
{
    oh_group_enter(scope);
    /* The first pass only posts what a quiet needs, so that the round trips of all QPs overlap. */
    bool waits = need != OH_NVSHMEM_QUIET;
#pragma unroll 1
    for (uint32_t next = 0;;) {
        const uint32_t busy = oh_nvshmem_next_busy_qp(scope, next);
        if (busy == ~0u && (waits || next == 0))
            break;
        waits |= busy == ~0u;
        next = busy + 1;
        if (busy == ~0u)
            continue;
        const uint32_t n_spread = oh_nvshmem_state.n_spread;
        const oh_qp qp = oh_qp_at(oh_nvshmem_state.world, busy / n_spread, busy % n_spread);
        if (!(need == OH_NVSHMEM_FLUSH   ? oh_qp_drain(qp)
              : need == OH_NVSHMEM_FENCE ? oh_qp_fence(qp)
              : waits                    ? oh_qp_quiet(qp)
                                         : oh_qp_quiet<false>(qp)))
            return;
    }
}

/* Returns the world's handle, for the native call that completes the first QP and synchronises the group. */
OH_NVSHMEM_INLINE const onehop_dev_t &oh_nvshmem_finished(onehop_scope_t scope, oh_nvshmem_need need)
{
    if (oh_has_network(oh_nvshmem_world()))
        oh_nvshmem_finish_spread_qps(scope, need);
    return oh_nvshmem_state.world;
}

#endif
