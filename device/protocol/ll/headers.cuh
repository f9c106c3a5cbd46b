/* The headers of LL messages, which hold the call's signature. A receiver compares each with its own before it reads
 * any unit. All threads of the group call these functions together. */
#ifndef ONEHOP_DEVICE_PROTOCOL_LL_HEADERS_CUH
#define ONEHOP_DEVICE_PROTOCOL_LL_HEADERS_CUH
#include "units.cuh"

/* Over NVLink, the header of leg 0 ends the slot, and that of leg 1 ends its first half. So the units begin on a line,
 * and PEs that are in different algorithms still find each other's first header. */
OH_INLINE uint32_t oh_ll_header_offset(const oh_ll_buffer &ll, uint32_t pe, uint32_t leg)
{
    return ll.offset_of(pe, 2 - leg) - OH_LL_HEADER_BYTES;
}

/* A header that crosses the network leaves with its units, in oh_ll_post. */
OH_INLINE void oh_ll_send_headers(const oh_ll_buffer &ll, const oh_peers &peers, uint32_t leg)
{
#pragma unroll 1
    for (uint32_t i = ll.group.rank; i < peers.count && !ll.status; i += ll.group.size)
        oh_ll_store_packet(ll, peers.pe(i), oh_ll_header_offset(ll, ll.dev.pe, leg), ll.header);
}

/* Waits for kCount headers at once: those of peer `first` and of every group.size-th peer after it. */
template <int kCount>
OH_INLINE void oh_ll_await_some_headers(oh_ll_buffer &ll, const oh_peers &peers, uint32_t leg, uint32_t first,
                                        uint32_t depth)
{
    const uint32_t first_pe = peers.pe(first);
    const bool is_bare = peers.needs_network(ll.dev, first_pe);
    const uint64_t expected = is_bare ? ++oh_ll_counters(ll, first_pe)->consumed : 0;
    oh_stopwatch watch = {oh_times_waits(ll.dev) && ll.should_record()};
    uint32_t pes[kCount], late = first_pe;
    oh_vector64 packets[kCount];
    auto has = [&](int i) { return !i || first + i * ll.group.size < peers.count; };
#pragma unroll
    for (int i = 0; i < kCount; i++)
        pes[i] = i && has(i) ? peers.pe(first + i * ll.group.size) : first_pe;
    uint64_t notice = 0;
    auto poll = [&] {
        if (ll.is_on_stream)
            notice = oh_load_relaxed(&ll.state()->notice);
        bool has_all = true;
#pragma unroll
        for (oh_vector64 &packet : packets)
            packet = {};
        if (is_bare) {
            /* The acquire shows this thread, and then its group, the message that was written before the add. */
            has_all = oh_load_acquire(oh_ll_landed_count(ll, first_pe)) >= expected;
        } else {
#pragma unroll
            for (int i = 0; i < kCount; i++) {
                const char *address = ll.slots() + oh_ll_header_offset(ll, pes[i], leg);
                packets[i] = i ? oh_load_relaxed_if(has(i), (const oh_vector64 *)address)
                               : oh_load_relaxed((const oh_vector64 *)address);
            }
#pragma unroll
            for (int i = kCount - 1; i >= 0; i--)
                if (has(i) & !oh_ll_has_flag(ll.flag(), packets[i]))
                    has_all = false, late = pes[i];
        }
        if (!has_all)
            watch.tick();
        return has_all | (ll.is_on_stream && ll.has_more_refusals(notice));
    };
    ll.wait_until(depth, poll, [&] { return late; });
    if (ll.status)
        return;
    watch.charge(ll.dev, late);
    uint32_t pe = first_pe;
    uint64_t theirs =
        is_bare ? oh_load_relaxed((const uint64_t *)oh_ll_landed_message(ll, pe, leg)) : oh_ll_unit_in(packets[0]);
#pragma unroll
    for (int i = 1; i < kCount; i++)
        if (has(i) & (theirs == ll.header))
            theirs = oh_ll_unit_in(packets[i]), pe = pes[i];
    if (ll.is_on_stream && ll.has_more_refusals(notice))
        theirs = ll.after_refusals(notice >> 32 & 0xffff, 0), pe = notice >> 48;
    if (theirs != ll.header)
        ll.status = oh_fail(ll.dev, ONEHOP_ERR_MISMATCH, {OH_CALLS_DIFFER, (int)pe, 0, ll.header, theirs});
}

/* Waits until `peers` have begun their messages, and are in the same call. Returns whether they are. Each thread polls
 * kAtOnce headers together, which must be 1 if the peers span domains. */
template <int kAtOnce = 1>
OH_INLINE bool oh_ll_await_headers(oh_ll_buffer &ll, const oh_peers &peers, uint32_t leg, uint32_t depth = 0,
                                   bool skips_self = false)
{
#pragma unroll 1
    for (uint32_t i = ll.group.rank; i < peers.count && !ll.status; i += kAtOnce * ll.group.size)
        if (!skips_self || peers.pe(i) != (uint32_t)ll.dev.pe)
            oh_ll_await_some_headers<kAtOnce>(ll, peers, leg, i, depth);
    ll.has_waited = true;
    return ll.share_status();
}

/* Exchanges a message of `units` with every PE, up to its header. `send` stores the units. */
template <class Send> OH_INLINE void oh_ll_exchange(oh_ll_buffer &ll, uint32_t units, uint32_t depth, Send send)
{
    const oh_peers all = oh_peers::all(ll.dev);
    oh_ll_send_headers(ll, all, 0);
    send();
    oh_ll_post(ll, all, 0, [&](uint32_t) { return units; });
    if (all.spans_domains)
        oh_ll_reclaim_send_slots(ll);
    oh_ll_await_headers(ll, all, 0, depth);
}

#endif
