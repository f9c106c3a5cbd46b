/* Flush, fence and quiet. Over NVLink, a system fence covers every channel, and only tile puts must be waited for. A
 * NIC may place writes in any order, so over the network onehop_fence waits for their CQEs; see
 * docs/internals/network.md. */
#ifndef ONEHOP_DEVICE_ORDER_CUH
#define ONEHOP_DEVICE_ORDER_CUH
#include "route.cuh"

/* A fence needs only the target's own kernels to see the writes, whereas a quiet shows them to every PE. */
OH_INLINE bool oh_qp_fence(const oh_qp &qp)
{
    return qp.state->peer_orders_writes ? oh_qp_drain(qp) : oh_qp_quiet(qp);
}

/* Completes a thread's network operations, and returns the world's failure, if any. */
OH_INLINE onehop_status_t oh_complete_requests(const onehop_dev_t &dev, bool all_channels, bool is_fence = false)
{
    oh_check_layout(dev);
    onehop_status_t failure = oh_status(dev);
    if (!oh_has_network(dev) || failure)
        return failure;
    return oh_for_each_busy_qp(dev, oh_group_of(ONEHOP_THREAD), all_channels,
                               [&](const oh_qp &qp) { return is_fence ? oh_qp_fence(qp) : oh_qp_quiet(qp); });
}

ONEHOP_DEVICE onehop_status_t onehop_flush(onehop_dev_t dev, onehop_scope_t scope)
{
    oh_group group = oh_group_of(scope);
    oh_check_layout(dev);
    onehop_status_t failure = oh_status(dev);
    oh_tma_store_wait_read();
    if (oh_has_network(dev)) {
        oh_group_sync(group); /* so that every thread's WQEs are posted before any thread waits for the QPs */
        if (!failure)
            failure = oh_for_each_busy_qp(dev, group, false, [](const oh_qp &qp) { return oh_qp_drain(qp); });
    }
    return oh_group_leave(dev, group, failure);
}

ONEHOP_DEVICE onehop_status_t onehop_fence(onehop_dev_t dev)
{
    onehop_status_t failure = oh_complete_requests(dev, false, true);
    oh_tma_store_wait();
    oh_fence_acq_rel_sys(); /* shows earlier puts to a peer that acquires a later store */
    return failure;
}

OH_INLINE onehop_status_t oh_quiet(const onehop_dev_t &dev, bool all_channels)
{
    onehop_status_t failure = oh_complete_requests(dev, all_channels);
    oh_tma_store_wait();
    oh_fence_sc_sys(); /* shows earlier puts to every peer before this thread reads or writes anything more */
    return failure;
}

ONEHOP_DEVICE onehop_status_t onehop_quiet(onehop_dev_t dev)
{
    return oh_quiet(dev, false);
}

ONEHOP_DEVICE onehop_status_t onehop_quiet(onehop_dev_t dev, onehop_scope_t scope)
{
    oh_tma_store_wait();
    oh_group group = oh_group_enter(scope);
    return oh_group_leave(dev, group, group.rank == 0 ? oh_quiet(dev, false) : ONEHOP_OK);
}

ONEHOP_DEVICE onehop_status_t onehop_quiet_all(onehop_dev_t dev)
{
    return oh_quiet(dev, true);
}

#endif
