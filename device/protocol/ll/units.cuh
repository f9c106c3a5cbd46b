/* How one thread sends and receives the units of LL messages. A unit is 8 bytes of data.
 *
 * Over NVLink a unit travels as a packet of two 8-byte words, each with 4 bytes of data and the step's flag. Such a
 * word lands whole, so the receiver needs no fence. */
#ifndef ONEHOP_DEVICE_PROTOCOL_LL_UNITS_CUH
#define ONEHOP_DEVICE_PROTOCOL_LL_UNITS_CUH
#include "../../collective/call.cuh"
#include "network.cuh"

OH_INLINE uint32_t oh_units_in(uint32_t bytes)
{
    return (bytes + OH_LL_UNIT_BYTES - 1) / OH_LL_UNIT_BYTES;
}

/* ---- The caller's buffer, in any memory and at any alignment. Bytes past its end read as zero. ---- */

OH_OUT_OF_LINE uint64_t oh_load_bytes(const char *address, int32_t bytes_left)
{
    uint64_t value = 0;
#pragma unroll
    for (uint32_t i = 0; i < OH_LL_UNIT_BYTES; i++)
        if ((int32_t)i < bytes_left)
            value |= (uint64_t)oh_load_generic((const unsigned char *)address + i) << 8 * i;
    return value;
}

OH_OUT_OF_LINE void oh_store_bytes(char *address, int32_t bytes_left, uint64_t value)
{
#pragma unroll
    for (uint32_t i = 0; i < OH_LL_UNIT_BYTES; i++)
        if ((int32_t)i < bytes_left)
            oh_store_generic((unsigned char *)address + i, (unsigned char)(value >> 8 * i));
}

/* One unit of a range. It need not exist. */
struct oh_unit_in_range {
    char *address;
    int32_t bytes_left;

    static OH_INLINE oh_unit_in_range of(const oh_range &range, uint32_t unit)
    {
        return {range.start + OH_LL_UNIT_BYTES * unit, (int32_t)(range.bytes - OH_LL_UNIT_BYTES * unit)};
    }

    OH_INLINE bool exists() const
    {
        return bytes_left > 0;
    }

    OH_INLINE bool is_whole() const
    {
        return __builtin_expect(
            (bytes_left >= OH_LL_UNIT_BYTES) & ((uint32_t)(uint64_t)address % OH_LL_UNIT_BYTES == 0), 1);
    }

    OH_INLINE uint64_t load() const
    {
        return is_whole() ? oh_load_generic((const uint64_t *)address) : oh_load_bytes(address, bytes_left);
    }

    OH_INLINE void store(uint64_t value) const
    {
        is_whole() ? oh_store_generic((uint64_t *)address, value) : oh_store_bytes(address, bytes_left, value);
    }
};

OH_INLINE uint64_t oh_load_unit(const char *buffer, uint32_t bytes, uint32_t unit)
{
    return oh_unit_in_range::of({(char *)buffer, bytes}, unit).load();
}

OH_INLINE void oh_store_unit(char *buffer, uint32_t bytes, uint32_t unit, uint64_t value)
{
    oh_unit_in_range::of({buffer, bytes}, unit).store(value);
}

/* ---- Packets ---- */

OH_INLINE oh_vector64 oh_ll_packet(uint32_t flag, uint64_t unit)
{
    return {{oh_pair_of((uint32_t)unit, flag), oh_pair_of((uint32_t)(unit >> 32), flag)}};
}

OH_INLINE bool oh_ll_has_flag(uint32_t flag, const oh_vector64 &packet)
{
    return ((uint32_t)(packet.word[0] >> 32) == flag) & ((uint32_t)(packet.word[1] >> 32) == flag);
}

OH_INLINE uint64_t oh_ll_unit_in(const oh_vector64 &packet)
{
    return oh_pair_of((uint32_t)packet.word[0], (uint32_t)packet.word[1]);
}

/* Stores a packet at `offset` in the slots of `pe`. Returns false if only the network reaches `pe`. */
OH_INLINE bool oh_ll_store_packet(const oh_ll_buffer &ll, uint32_t pe, uint32_t offset, uint64_t unit)
{
    oh_vector64 *remote = nullptr; /* a value that may be unset would take registers from the kernel's start */
    if (!oh_find_peer_address(ll.dev, (oh_vector64 *)(ll.slots() + offset), pe, &remote))
        return false;
    oh_store_relaxed(remote, oh_ll_packet(ll.flag(), unit));
    return true;
}

/* ---- Sending and receiving ---- */

/* Unit `unit` of the message to or from `pe`. */
struct oh_ll_place {
    uint32_t pe, unit;
    bool exists = true;
};

/* The caller checks `status` first. A PE that has failed waits for nobody, so its data could overwrite a call that a
 * peer has not read. A unit for the network waits in the send slot for oh_ll_post. */
OH_INLINE void oh_ll_send_unchecked(const oh_ll_buffer &ll, const oh_peers &peers, uint32_t leg, oh_ll_place to,
                                    uint64_t value)
{
    const uint32_t offset = ll.offset_of(ll.dev.pe, leg) + to.unit * OH_VECTOR_BYTES;
    if (!oh_ll_store_packet(ll, to.pe, offset, value) && peers.spans_domains)
        oh_ll_bare_units(ll, to.pe, leg, true)[to.unit] = value;
}

/* With option checksums, each unit is added to a checksum once when it is sent, and once when it is received.
 * Corruption of a unit outside that span is not detected. */
OH_INLINE void oh_ll_add_to_checksum(const oh_ll_buffer &ll, uint64_t oh_checksums_t::*which, uint32_t leg,
                                     oh_ll_place place, uint64_t value)
{
    if (oh_has_checksums(ll.dev) && place.exists)
        oh_atomic_add(&(ll.checksum_table[place.pe].*which),
                      oh_checksum(oh_pair_of(2 * place.unit + leg, ll.flag()), value));
}

OH_INLINE void oh_ll_send(const oh_ll_buffer &ll, const oh_peers &peers, uint32_t leg, oh_ll_place to, uint64_t value)
{
    oh_ll_send_unchecked(ll, peers, leg, to, value);
    oh_ll_add_to_checksum(ll, &oh_checksums_t::sent, leg, to, value);
}

/* Waits for the units that exist, with all loads in flight together. Their headers must have arrived. */
template <bool kChecks = true, int kCount>
OH_INLINE void oh_ll_receive(oh_ll_buffer &ll, const oh_peers &peers, uint32_t leg, const oh_ll_place (&from)[kCount],
                             uint64_t (&values)[kCount], uint32_t depth = 0)
{
    bool is_bare[kCount];
    uint32_t offsets[kCount];
#pragma unroll
    for (int i = 0; i < kCount; i++) {
        is_bare[i] = from[i].exists && peers.needs_network(ll.dev, from[i].pe);
        offsets[i] = ll.offset_of(from[i].pe, leg) +
                     (is_bare[i] ? oh_ll_bare_offset(from[i].unit) : from[i].unit * OH_VECTOR_BYTES);
    }
    /* A division spares the registers that would hold the senders during the wait. */
    auto sender_at = [&](uint32_t offset) { return offset / ll.dev.internal.slot_bytes; };
    oh_vector64 packets[kCount];
    oh_back_off back_off;
    auto poll = [&] {
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            oh_forget(offsets[i]); /* or its address would take two more registers throughout the wait */
            packets[i] = oh_ll_packet(ll.flag(), 0);
            if (is_bare[i] && !oh_takes_detours(ll.dev))
                packets[i] = oh_ll_packet(ll.flag(), oh_load_relaxed((const uint64_t *)(ll.slots() + offsets[i])));
            if (from[i].exists && !is_bare[i])
                packets[i] = oh_load_relaxed((const oh_vector64 *)(ll.slots() + offsets[i]));
        }
        bool has_all = true;
#pragma unroll
        for (int i = 0; i < kCount; i++)
            has_all &= oh_ll_has_flag(ll.flag(), packets[i]);
        if (!has_all)
            back_off.pause();
        return has_all;
    };
    ll.wait_until(depth, poll, [&] {
        uint32_t missing = 0;
#pragma unroll
        for (int i = kCount - 1; i >= 0; i--)
            missing = oh_ll_has_flag(ll.flag(), packets[i]) ? missing : offsets[i];
        return sender_at(missing);
    });
#pragma unroll
    for (int i = 0; i < kCount; i++)
        values[i] = oh_ll_unit_in(packets[i]);
    /* These loads stay out of the wait, where their addresses would cost every team registers. */
    if (peers.spans_domains && oh_takes_detours(ll.dev))
#pragma unroll
        for (int i = 0; i < kCount; i++)
            if (is_bare[i])
                values[i] = oh_load_relaxed((const uint64_t *)(oh_ll_landed_message(ll, sender_at(offsets[i]), 0) +
                                                               offsets[i] % ll.dev.internal.slot_bytes));
    if (kChecks && oh_has_checksums(ll.dev))
#pragma unroll
        for (int i = 0; i < kCount; i++)
            oh_ll_add_to_checksum(ll, &oh_checksums_t::received, leg,
                                  {sender_at(offsets[i]), from[i].unit, from[i].exists}, values[i]);
}

#endif
