/* Signals, and puts with a signal. Over NVLink the data is stored first, and then one thread runs a system fence and
 * updates the signal, so a waiter that acquires the signal sees the data. For the network, see
 * docs/internals/network.md. */
#ifndef ONEHOP_DEVICE_SIGNAL_CUH
#define ONEHOP_DEVICE_SIGNAL_CUH
#include "atomic.cuh"

/* How a signal reaches its PE. An add goes through the NIC even to a mapped peer, as all atomics of a team that uses
 * the network do. */
struct oh_signal_path {
    int64_t offset;
    bool is_mapped, by_nic;

    OH_INLINE oh_signal_path(const onehop_dev_t &dev, onehop_signal_op_t op, int pe)
        : is_mapped(oh_peer_offset(dev, pe, &offset) & oh_layout_matches(dev)),
          by_nic(oh_has_qp_to(dev, pe) && (!is_mapped || op == ONEHOP_ADD))
    {
    }
};

/* Checks a signal's arguments. All causes share one call of oh_fail, since each call takes some twenty instructions. */
OH_INLINE onehop_status_t oh_check_signal(const onehop_dev_t &dev, const oh_signal_path &path,
                                          const oh_net_signal &signal, int pe)
{
    bool adds = signal.op == ONEHOP_ADD;
    oh_refusal refusal = {ONEHOP_ERR_INVALID, OH_BAD_ENUM, signal.op};
    if (!path.by_nic && (!path.is_mapped || (adds && dev.internal.qps)))
        refusal = oh_refusal_of_peer(dev, pe);
    else if (!path.by_nic && adds && !dev.internal.peer_atomics && pe != dev.pe)
        refusal = {ONEHOP_ERR_UNSUPPORTED, OH_NO_PEER_ATOMICS, pe};
    else if (!signal.word) /* the network's code would take NULL to mean no signal */
        refusal = {ONEHOP_ERR_INVALID, OH_BAD_ADDRESS, sizeof *signal.word};
    else if (adds || signal.op == ONEHOP_SET)
        return oh_check_symmetric(dev, signal.word, sizeof *signal.word, sizeof *signal.word);
    return oh_fail(dev, refusal.status, {(uint32_t)refusal.cause, refusal.detail, 0, sizeof *signal.word, 0});
}

/* Sends a signal to a mapped peer, without the NIC. `failure` is the caller's oh_status, loaded early so that the
 * signal does not wait for it. */
OH_INLINE onehop_status_t oh_release_signal(const onehop_dev_t &dev, const oh_signal_path &path,
                                            onehop_status_t failure, const oh_net_signal &signal, int pe)
{
    /* Earlier atomics to `pe` went through the NIC, and the store below must not overtake them. */
    if (signal.op == ONEHOP_SET && oh_has_qp_to(dev, pe) && !failure && !oh_qp_quiet(oh_qp_to(dev, pe)))
        return oh_status(dev);
    oh_fence_acq_rel_sys(); /* shows the earlier puts to the peer's thread that acquires the signal */
    if (!failure && signal.op == ONEHOP_SET)
        oh_store_relaxed(oh_add_bytes(signal.word, path.offset), signal.value);
    else if (!failure)
        oh_atomic_add(oh_add_bytes(signal.word, path.offset), signal.value);
    return failure;
}

ONEHOP_DEVICE onehop_status_t onehop_signal(onehop_dev_t dev, uint64_t *signal, onehop_signal_op_t op, uint64_t value,
                                            int pe)
{
    const oh_signal_path path(dev, op, pe);
    if (onehop_status_t refused = oh_check_signal(dev, path, {signal, value, op}, pe))
        return refused;
    onehop_status_t failure = path.by_nic ? ONEHOP_OK : oh_status(dev);
    oh_tma_store_wait();
    if (!path.by_nic)
        return oh_release_signal(dev, path, failure, {signal, value, op}, pe);
    oh_qp qp = oh_qp_to(dev, pe);
    bool is_posted = op == ONEHOP_ADD ? oh_net_add(qp, signal, value)
                                      : oh_post_write_signal(qp, nullptr, {}, 0, {signal, value, op}) != 0;
    return is_posted ? ONEHOP_OK : oh_status(dev);
}

OH_INLINE onehop_status_t oh_put_signal(const onehop_dev_t &dev, onehop_scope_t scope, void *dst, const void *src,
                                        size_t bytes, oh_net_signal signal, int pe, bool blocking)
{
    const oh_signal_path path(dev, signal.op, pe);
    oh_tma_store_wait();
    oh_group group = oh_group_enter(scope);
    onehop_status_t status = oh_check_signal(dev, path, signal, pe);
    /* The threads agree on the world's status, so either all copy, or none does and no signal follows. */
    if (!status && oh_is_attached(dev, dst))
        status = oh_group_leave(dev, group, oh_status(dev));
    if (status || (status = oh_check_symmetric(dev, dst, bytes, 1)))
        return oh_group_leave(dev, group, status);
    uint64_t failed = group.rank == 0 && !path.by_nic ? oh_load_relaxed(&dev.internal.health->failed) : 0;
    if (path.is_mapped) {
        oh_copy<oh_to_heap>(group, oh_add_bytes(dst, path.offset), src, bytes);
        oh_group_sync(group); /* so that one thread's fence covers the whole group's stores */
    }
    if (path.by_nic)
        status = oh_net_put(oh_qp_to(dev, pe), group, dst, src, path.is_mapped ? 0 : bytes, blocking, signal,
                            oh_is_in_heap(dev, src))
                     ? ONEHOP_OK
                     : oh_status(dev);
    else if (group.rank == 0)
        status = oh_release_signal(dev, path, oh_status_in(failed), signal, pe);
    return oh_group_leave(dev, group, status);
}

ONEHOP_DEVICE onehop_status_t onehop_put_signal(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                                size_t bytes, uint64_t *signal, onehop_signal_op_t op, uint64_t value,
                                                int pe)
{
    return oh_put_signal(dev, scope, dst, src, bytes, {signal, value, op}, pe, true);
}

ONEHOP_DEVICE onehop_status_t onehop_put_signal_nbi(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                                    size_t bytes, uint64_t *signal, onehop_signal_op_t op,
                                                    uint64_t value, int pe)
{
    return oh_put_signal(dev, scope, dst, src, bytes, {signal, value, op}, pe, false);
}

#endif
