/* LL messages over the network. Such a message has no flags: it is a header and bare units, which the group builds in a
 * local send slot. It travels as one write, followed by an atomic add that the receiver acquires. */
#ifndef ONEHOP_DEVICE_PROTOCOL_LL_NETWORK_CUH
#define ONEHOP_DEVICE_PROTOCOL_LL_NETWORK_CUH
#include "../../net/transfer.cuh"
#include "peers.cuh"

OH_INLINE oh_ll_counters_t *oh_ll_counters(const oh_ll_buffer &ll, uint32_t pe)
{
    return (oh_ll_counters_t *)(ll.memory + OH_LL_STATE_BYTES) + pe;
}

/* Where a unit lies in its message. */
OH_INLINE uint32_t oh_ll_bare_offset(uint32_t unit)
{
    return OH_LL_HEADER_BYTES + unit * OH_LL_UNIT_BYTES;
}

/* The units of the message from `pe`, or with `outgoing`, of the message for `pe`. */
OH_INLINE uint64_t *oh_ll_bare_units(const oh_ll_buffer &ll, uint32_t pe, uint32_t leg, bool outgoing)
{
    return (uint64_t *)(ll.slots(outgoing) + ll.offset_of(pe, leg) + oh_ll_bare_offset(0));
}

/* Where the message of `leg` from `pe` lands, if it crosses the network. */
OH_INLINE const char *oh_ll_landed_message(const oh_ll_buffer &ll, uint32_t pe, uint32_t leg)
{
    const oh_detour detour = oh_detour_to(ll.dev, pe);
    return oh_at_landing(ll.dev, detour, ll.slots() + ll.offset_of(detour.there, leg));
}

/* The count of the messages from `pe` that have landed. */
OH_INLINE const uint64_t *oh_ll_landed_count(const oh_ll_buffer &ll, uint32_t pe)
{
    const oh_detour detour = oh_detour_to(ll.dev, pe);
    return oh_at_landing(ll.dev, detour, &oh_ll_counters(ll, detour.there)->arrived);
}

/* Ends the group's messages to `peers`, by posting those that cross the network. That for peer i has `units(i)`. */
template <class Units> OH_INLINE void oh_ll_post(oh_ll_buffer &ll, const oh_peers &peers, uint32_t leg, Units units)
{
    if (!peers.spans_domains || !ll.share_status())
        return;
#pragma unroll 1
    for (uint32_t i = ll.group.rank; i < peers.count && !ll.status; i += ll.group.size) {
        const uint32_t pe = peers.pe(i);
        if (!peers.needs_network(ll.dev, pe))
            continue;
        const oh_detour detour = oh_detour_to(ll.dev, pe);
        const oh_qp qp = oh_qp_to(ll.dev, detour.there);
        char *message = ll.slots(true) + ll.offset_of(pe, leg);
        const uint32_t n_units = units(i);
        *(uint64_t *)message = ll.header;
        const uint64_t wqe_end = oh_post_wqes(qp, 2, [&](uint64_t index) {
            const oh_qp_state_t state = *qp.state; /* a store between two loads would make them wait in turn */
            const uint64_t slot = (uint64_t)ll.slots() + ll.offset_of(detour.here, leg) + state.remote_offset;
            oh_vector *wqe = oh_wqe_begin_write(&state, index, 0, slot, n_units ? 0 : sizeof ll.header);
            if (n_units)
                oh_wqe_end_transfer(wqe, {(uint64_t)message, state.lkey}, oh_ll_bare_offset(n_units));
            else /* a lone header goes inside its WQE, which spares the NIC a read */
                oh_wqe_end_inline(wqe, {{(uint32_t)ll.header, (uint32_t)(ll.header >> 32)}}, sizeof ll.header);
            oh_wqe_add(&state, index + 1, (uint64_t)&oh_ll_counters(ll, detour.here)->arrived + state.remote_offset, 1);
        });
        oh_ll_counters(ll, pe)->wqe_ends[ll.epoch % 2] = wqe_end;
        ll.status = wqe_end ? ONEHOP_OK : oh_status(ll.dev);
    }
}

/* Waits until the NIC has read the previous step's send slots, so that the next step can reuse them. Every step of a
 * team that spans domains calls this function while its own messages are on their way. */
OH_INLINE void oh_ll_reclaim_send_slots(oh_ll_buffer &ll)
{
#pragma unroll 1
    for (int pe = ll.group.rank; pe < ll.dev.n_pes && !ll.status; pe += ll.group.size) {
        uint64_t *wqe_end = &oh_ll_counters(ll, pe)->wqe_ends[~ll.epoch % 2];
        if (*wqe_end && !oh_await_cqe(oh_qp_to(ll.dev, oh_detour_to(ll.dev, pe).there), *wqe_end))
            ll.status = oh_status(ll.dev);
        *wqe_end = 0;
    }
}

#endif
