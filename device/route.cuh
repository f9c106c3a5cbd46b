/* Routing: whether a call reaches its peer through mapped memory or over the network, and on which queue pair (QP).
 * With ONEHOP_NO_NETWORK defined, no call takes the network, and the compiler drops the network's code. */
#ifndef ONEHOP_DEVICE_ROUTE_CUH
#define ONEHOP_DEVICE_ROUTE_CUH
#include "detour.cuh"
#include "group.cuh"
#include "handle.cuh"
#include "net/word.cuh"

/* Whether the team spans NVLink domains and has a network. It then has QPs to all its members, this PE included. */
OH_INLINE bool oh_has_network([[maybe_unused]] const onehop_dev_t &dev)
{
#ifdef ONEHOP_NO_NETWORK
    return false;
#else
    return __builtin_expect(dev.internal.qps && oh_layout_matches(dev), 0);
#endif
}

OH_INLINE bool oh_has_qp_to(const onehop_dev_t &dev, int pe)
{
    return oh_has_network(dev) && (uint32_t)pe < (uint32_t)dev.n_pes;
}

/* Whether only the network reaches `pe`, because its heap is not mapped here. */
OH_INLINE bool oh_is_network_peer(const onehop_dev_t &dev, int pe)
{
    int64_t offset;
    return !oh_is_near(dev, pe) && oh_has_qp_to(dev, pe) && !oh_peer_offset(dev, pe, &offset);
}

OH_INLINE oh_qp oh_qp_to_world_pe(const onehop_dev_t &dev, uint32_t world_pe, uint32_t qp_index)
{
    return {dev.internal.qps + (world_pe * dev.internal.n_qps + qp_index), dev.internal.timeout_ns,
            &dev.internal.health->failed};
}

OH_INLINE oh_qp oh_qp_at(const onehop_dev_t &dev, int pe, uint32_t qp_index)
{
    return oh_qp_to_world_pe(dev, oh_world_pe(dev, pe), qp_index);
}

/* The QP to `pe` that the handle's channel uses. */
OH_INLINE oh_qp oh_qp_to(const onehop_dev_t &dev, int pe)
{
    return oh_qp_at(dev, pe, dev.internal.channel & (dev.internal.n_qps - 1));
}

/* Checks the symmetric range, and calls `send` with the channel's QP to `pe`. `send` returns whether it succeeded. */
template <class Send>
OH_INLINE onehop_status_t oh_over_network(const onehop_dev_t &dev, const void *symmetric, size_t bytes, int alignment,
                                          int pe, Send send)
{
    if (onehop_status_t refused = oh_check_symmetric(dev, symmetric, bytes, alignment))
        return refused;
    return send(oh_qp_to(dev, pe)) ? ONEHOP_OK : oh_status(dev);
}

/* If `pe`'s heap is mapped, calls `access` with the range's address there. Otherwise calls `send` with the QP to
 * `pe`. */
template <class T, class Access, class Send>
OH_INLINE onehop_status_t oh_route(const onehop_dev_t &dev, T *symmetric, size_t bytes, int alignment, int pe,
                                   Access access, Send send)
{
    return oh_access_peer(dev, symmetric, bytes, alignment, pe, access, [&] {
        return oh_has_qp_to(dev, pe) ? oh_over_network(dev, symmetric, bytes, alignment, pe, send)
                                     : oh_refuse_peer(dev, pe);
    });
}

/* As oh_route, for a group of threads. `access` and `send` also get the group. Each thread may fail on its own, and all
 * return the same status. */
template <class T, class Access, class Send>
OH_INLINE onehop_status_t oh_route_group(const onehop_dev_t &dev, onehop_scope_t scope, T *symmetric, size_t bytes,
                                         int alignment, int pe, Access access, Send send)
{
    const oh_group group = oh_group_enter(scope);
    onehop_status_t status = oh_route(
        dev, symmetric, bytes, alignment, pe, [&](T *remote) { access(group, remote); },
        [&](const oh_qp &qp) { return send(group, qp); });
    return oh_group_leave(dev, group, status);
}

/* Calls `finish` on each QP that is not idle, of the `count` that `qp_at` gives, until it returns false. The group's
 * threads divide the QPs among them, and a lone thread tests three at a time, so that their loads overlap. */
template <class At, class Finish>
OH_INLINE bool oh_for_each_busy_of(const oh_group &group, uint32_t count, At qp_at, Finish finish)
{
    const uint32_t batch = group.scope == ONEHOP_THREAD ? 3 : 1;
#pragma unroll 1
    for (uint32_t first = group.rank; first < count; first += batch * group.size) {
        uint32_t busy = 0;
#pragma unroll
        for (uint32_t i = 0; i < batch; i++)
            busy |=
                ((first + i * group.size < count) & !oh_qp_is_idle(qp_at(min(first + i * group.size, count - 1)).state))
                << i;
#pragma unroll 1
        for (; busy; busy &= busy - 1)
            if (!finish(qp_at(first + (__ffs(busy) - 1) * group.size)))
                return false;
    }
    return true;
}

/* The same for the QPs of the handle's channel, or of all channels. */
template <class Finish>
OH_INLINE onehop_status_t oh_for_each_busy_qp(const onehop_dev_t &dev, const oh_group &group, bool all_channels,
                                              Finish finish)
{
    const uint32_t n_qps = all_channels ? dev.internal.n_qps : 1;
    auto qp_at = [&](uint32_t i) { return all_channels ? oh_qp_at(dev, i / n_qps, i % n_qps) : oh_qp_to(dev, i); };
    if (!oh_for_each_busy_of(group, dev.n_pes * n_qps, qp_at, finish))
        return oh_status(dev);
    /* Shows this thread the NIC's writes on the QPs that it found idle. Another thread polled their CQEs, and released
     * those writes through `completed`. */
    oh_fence_acq_rel_gpu();
    return ONEHOP_OK;
}

OH_INLINE onehop_status_t oh_quiet_qps(const onehop_dev_t &dev, const oh_group &group, bool all_channels)
{
    return oh_for_each_busy_qp(dev, group, all_channels, [](const oh_qp &qp) { return oh_qp_quiet(qp); });
}

#endif
