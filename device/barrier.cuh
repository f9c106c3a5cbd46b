/* The barrier: each PE stores its count of arrivals to every peer, and waits for every peer's count. A barrier thus
 * takes one crossing of the link, needs no atomics over NVLink, and shows at once which PE is missing.
 *
 * A count only grows, has one writer, and is compared with >=. So no slot is ever reset, and a peer that is already in
 * the next barrier does no harm. See docs/internals/handle.md. */
#ifndef ONEHOP_DEVICE_BARRIER_CUH
#define ONEHOP_DEVICE_BARRIER_CUH
#include "diagnostics.cuh"
#include "route.cuh"

OH_INLINE oh_barrier_slot_t *oh_barrier_slots(const onehop_dev_t &dev)
{
    return dev.internal.barrier_slots + (uint32_t)(dev.internal.channel * dev.n_pes);
}

/* Raises this PE's `count` on the peers that are not mapped. It adds, since a write could land after the next
 * barrier's. With detours, the PEs on other rails read the count that goes along this PE's rail. */
OH_INLINE bool oh_announce_over_network(const onehop_dev_t &dev, const oh_group &group, uint64_t *count)
{
#pragma unroll 1
    for (int pe = group.rank; pe < dev.n_pes; pe += group.size) {
        const oh_qp qp = oh_qp_to(dev, pe);
        if (oh_is_network_peer(dev, pe) && (!oh_takes_detours(dev) || oh_qp_exists(qp.state)) &&
            !oh_net_arrive(qp, count))
            return false;
    }
    return true;
}

/* `is_released` says that all writes that the barrier must show are at system scope already. */
OH_INLINE onehop_status_t oh_announce_arrival(const onehop_dev_t &dev, const oh_group &group, bool is_released = false)
{
    int pe = group.rank;
    if (oh_layout_matches(dev)) {
        if (pe >= dev.n_pes)
            return ONEHOP_OK;
        oh_barrier_slot_t *slots = oh_barrier_slots(dev);
        onehop_status_t status = oh_status(dev);
        uint64_t arrivals = slots[pe].own_arrivals + 1, *count = &slots[dev.pe].peer_arrivals, *remote;
        if (!is_released) {
            oh_fence_acq_rel_sys(); /* shows the group's earlier writes to each peer that acquires this PE's count */
        } else if (group.rank == 0) {
            /* The stores to the host's journal take longest, so they go first where no fence would wait for them. */
            const oh_journal_slot entry(dev);
            if (!status)
                entry.fill(dev, OH_SERIES_BARRIER, arrivals, 0);
        }
        if (status)
            return status;
#pragma unroll 1
        for (; pe < dev.n_pes; pe += group.size) {
            slots[pe].own_arrivals = arrivals;
            if (oh_find_peer_address(dev, count, pe, &remote))
                oh_store_relaxed(remote, arrivals);
            else if (!oh_has_network(dev))
                break;
        }
        if (pe >= dev.n_pes) {
            if (oh_has_network(dev) && !oh_announce_over_network(dev, group, count))
                return oh_status(dev);
            if (!is_released && group.rank == 0)
                oh_journal_slot(dev).fill(dev, OH_SERIES_BARRIER, arrivals, 0);
            return ONEHOP_OK;
        }
    }
    return oh_refuse_peer(dev, pe); /* this also reports another layout */
}

/* Each thread waits for the PEs to which it sent the count in oh_announce_arrival. */
OH_INLINE onehop_status_t oh_await_arrivals(const onehop_dev_t &dev, const oh_group &group, onehop_status_t failure)
{
    int pe = group.rank;
    if (pe >= dev.n_pes || !oh_layout_matches(dev))
        return failure;
    oh_barrier_slot_t *slots = oh_barrier_slots(dev);
    uint64_t arrivals = slots[pe].own_arrivals;
    oh_stopwatch watch = {oh_times_waits(dev)};
    auto count_of = [&](int peer) { return oh_at_landing(dev, oh_detour_to(dev, peer), &slots[peer].peer_arrivals); };
    auto poll = [&] {
        /* The acquire shows this thread, and then its group, what `pe` wrote before it arrived. */
        for (; pe < dev.n_pes && oh_load_acquire(count_of(pe)) >= arrivals; pe += group.size)
            watch.charge(dev, pe);
        watch.tick();
        return pe >= dev.n_pes;
    };
    return oh_wait_until(dev, failure, poll, [&] { return oh_incident_t{OH_WAITED_IN_BARRIER, pe, 0, arrivals, 0}; });
}

OH_INLINE onehop_status_t oh_arrive_and_wait(const onehop_dev_t &dev, const oh_group &group, bool is_released = false)
{
    return oh_group_leave(dev, group, oh_await_arrivals(dev, group, oh_announce_arrival(dev, group, is_released)));
}

/* The stream-ordered barrier of a team whose reach is OH_ALONG_RAILS, where some members have no way to another domain.
 * Each domain meets first. Its first member, the leader, then arrives for all of it at the other leaders, and every
 * member reads those counts in its leader's heap. */
OH_INLINE void oh_meet_through_leaders(const onehop_dev_t &dev, const oh_group &group)
{
    const int32_t *members = OH_MEMBERS_BY_DOMAIN(dev.internal.team, dev.n_pes);
    const int first = __ldg(&dev.internal.team->domains.first), end = first + __ldg(&dev.internal.team->domains.size);
    auto member = [&](int i) { return __ldg(members + i) & ~OH_STARTS_DOMAIN; };
    auto leads_another = [&](int i) { return i != first && (i == 0 || __ldg(members + i) & OH_STARTS_DOMAIN); };
    oh_barrier_slot_t *slots = oh_barrier_slots(dev);
    const uint64_t arrivals = slots[dev.pe].own_arrivals + 1;
    auto await = [&](const onehop_dev_t &timed, int holder, int pe) {
        const uint64_t *count = onehop_ptr(dev, &slots[pe].peer_arrivals, holder);
        /* The acquire shows this thread, and then its group, what was written before the count was raised. */
        oh_wait_until(
            timed, oh_status(dev), [&] { return oh_load_acquire(count) >= arrivals; },
            [&] {
                return oh_incident_t{OH_WAITED_IN_BARRIER, pe, 0, arrivals, 0};
            });
    };
    if (oh_group_leave(dev, group, oh_status(dev)))
        return;
    oh_fence_acq_rel_sys(); /* shows the group's earlier writes to each member that acquires this PE's count */
    for (int i = first + group.rank; i < end; i += group.size)
        oh_store_relaxed(onehop_ptr(dev, &slots[dev.pe].peer_arrivals, member(i)), arrivals);
    if (group.rank == 0) {
        slots[dev.pe].own_arrivals = arrivals;
        oh_journal_slot(dev).fill(dev, OH_SERIES_BARRIER, arrivals, 0);
    }
    for (int i = first + group.rank; i < end; i += group.size)
        await(dev, dev.pe, member(i));
    if (oh_group_leave(dev, group, oh_status(dev)))
        return;
    oh_fence_acq_rel_sys(); /* passes the domain's writes on to those who acquire the leader's count */
    for (int i = group.rank; i < dev.n_pes && dev.pe == member(first); i += group.size)
        if (leads_another(i))
            oh_net_arrive(oh_qp_to(dev, member(i)), &slots[dev.pe].peer_arrivals);
    /* A leader may be waiting for a member, and gets the time to name that member first. */
    const onehop_dev_t patient = onehop_with_timeout(dev, dev.internal.timeout_ns + dev.internal.timeout_ns / 4);
    for (int i = group.rank; i < dev.n_pes; i += group.size)
        if (leads_another(i))
            await(patient, member(first), member(i));
}

/* Completes the group's puts and enters the group. Plain NVLink stores are left to the fence in oh_announce_arrival. No
 * status is returned: a failure stays in the failure word, where the arrival finds it. */
OH_INLINE oh_group oh_quiet_and_enter(const onehop_dev_t &dev, onehop_scope_t scope, bool all_channels)
{
    oh_tma_store_wait();
    oh_group group = oh_group_enter(scope);
    if (oh_has_network(dev)) {
        if (oh_status(dev) == ONEHOP_OK)
            oh_quiet_qps(dev, group, all_channels);
        oh_group_sync(group); /* no PE may see this PE arrive while a put to another PE is in flight */
    }
    return group;
}

ONEHOP_DEVICE onehop_status_t onehop_sync(onehop_dev_t dev, onehop_scope_t scope)
{
    return oh_arrive_and_wait(dev, oh_group_enter(scope));
}

ONEHOP_DEVICE onehop_status_t onehop_barrier(onehop_dev_t dev, onehop_scope_t scope)
{
    return oh_arrive_and_wait(dev, oh_quiet_and_enter(dev, scope, false));
}

ONEHOP_DEVICE onehop_status_t onehop_barrier_arrive(onehop_dev_t dev, onehop_scope_t scope)
{
    oh_group group = oh_quiet_and_enter(dev, scope, false);
    return oh_group_leave(dev, group, oh_announce_arrival(dev, group));
}

ONEHOP_DEVICE onehop_status_t onehop_barrier_wait(onehop_dev_t dev, onehop_scope_t scope)
{
    oh_group group = oh_group_enter(scope);
    oh_check_layout(dev);
    return oh_group_leave(dev, group, oh_await_arrivals(dev, group, oh_status(dev)));
}

#endif
