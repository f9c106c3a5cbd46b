/* One track of the rail protocol in one step: where its slots lie, and how its messages cross the network.
 *
 * A short message travels as tagged packets. Each 8-byte word has 4 bytes of data and the step's tag, and lands whole,
 * so the receiver polls the data itself. A long message travels bare, with an atomic add behind it. A NIC may place a
 * write twice, so no slot is ever reset, each has one sender, and a sender reuses it only after its last write there
 * has completed. */
#ifndef ONEHOP_DEVICE_PROTOCOL_RAIL_TRACK_CUH
#define ONEHOP_DEVICE_PROTOCOL_RAIL_TRACK_CUH
#include "../ll/units.cuh"
#include "shape.cuh"

/* A wait that depends on `depth` waits before it lasts a quarter longer for each, so the one nearest to a missing PE
 * ends first. The warp that checks the headers has depth 0. */
enum : uint32_t { OH_DEPTH_OF_MEMBERS = 1, OH_DEPTH_OF_RAIL, OH_DEPTH_OF_OWNERS = OH_DEPTH_OF_RAIL + 2 };

struct oh_rail_track {
    const onehop_dev_t &dev;
    const oh_rail_scratch_t &scratch;
    const uint64_t signature;
    const oh_rail_shape &shape;
    const uint32_t index;
    const uint64_t state = oh_load_global((const uint64_t *)(scratch.tracks + index));

    OH_INLINE uint32_t epoch() const
    {
        return (uint32_t)state;
    }

    /* Its top bit is set, so a cleared word never has it. */
    OH_INLINE uint32_t tag() const
    {
        return epoch() | 0x80000000;
    }

    /* The offsets of the Lamport slots. Those from the owners need no second copy: an owner sends only after it has
     * had this PE's message of the same step. */
    OH_INLINE uint32_t slots_to_owners() const
    {
        return (index * OH_RAIL_LEGS + epoch() % 2) * scratch.leg_bytes;
    }

    static OH_INLINE uint32_t slots_from_owners(const oh_rail_scratch_t &scratch, uint32_t index)
    {
        return (index * OH_RAIL_LEGS + 2) * scratch.leg_bytes;
    }

    OH_INLINE oh_rail_link_t *link(uint32_t domain) const
    {
        return scratch.links + (index * dev.internal.n_domains + domain);
    }

    OH_INLINE char *send_slot(uint32_t domain) const
    {
        return scratch.messages + ((index * 2 + epoch() % 2) * dev.internal.n_domains + domain) *
                                      (2 * scratch.bare_bytes + scratch.tagged_bytes);
    }

    /* Packets have a slot of their own, since bare bytes could look like a tag. */
    OH_INLINE char *receive_slot(uint32_t domain) const
    {
        return send_slot(domain) + (scratch.bare_bytes << shape.is_tagged);
    }

    OH_INLINE uint32_t bytes_of(uint32_t items) const
    {
        return items * OH_VECTOR_BYTES << shape.is_tagged;
    }

    /* ---- Sending ---- */

    /* Writes an item of the message for `domain`. This PE's own slot holds what it keeps, or sends to the whole rail.
     */
    OH_INLINE void stage(uint32_t domain, uint32_t item, const oh_vector &vector) const
    {
        char *const address = send_slot(domain) + bytes_of(item);
        if (!shape.is_tagged)
            return oh_store_global((oh_vector *)address, vector);
        oh_store_relaxed((oh_vector64 *)address, oh_ll_packet(tag(), oh_unit_of(vector, 0)));
        oh_store_relaxed((oh_vector64 *)address + 1, oh_ll_packet(tag(), oh_unit_of(vector, 1)));
    }

    /* A track keeps to one QP, so its adds arrive in order. The headers keep the channel's own, unless there are few.
     */
    OH_INLINE oh_qp qp_to(uint32_t domain) const
    {
        const uint32_t n_qps = dev.internal.n_qps, turn = shape.data_qps.divide(index).rest;
        return oh_qp_to_world_pe(dev, __ldg(&scratch.peers[domain].world_pe),
                                 (dev.internal.channel + 1 + turn) & (n_qps - 1));
    }

    /* Sends `count` items from item `first` of send slot `slot`. Returns false if the world has failed. */
    OH_INLINE bool post(uint32_t domain, uint32_t slot, uint32_t first, uint32_t count) const
    {
        const uint32_t own = scratch.domains.domain;
        const oh_qp qp = qp_to(domain);
        const uint64_t wqe_end = oh_post_wqes(qp, 2 - shape.is_tagged, [&](uint64_t wqe) {
            const oh_qp_state_t state = *qp.state; /* a store between two loads would make them wait in turn */
            oh_wqe_transfer(&state, wqe, OH_OPCODE_RDMA_WRITE,
                            (uint64_t)receive_slot(own) + bytes_of(first) + state.remote_offset,
                            {(uint64_t)send_slot(slot) + bytes_of(first), state.lkey}, bytes_of(count));
            if (!shape.is_tagged)
                oh_wqe_add(&state, wqe + 1, (uint64_t)&link(own)->arrived + state.remote_offset, 1);
        });
        link(domain)->wqe_ends[epoch() % 2] = wqe_end;
        return wqe_end;
    }

    /* Waits for the previous step's write to `domain`, whose slots the next step reuses at both ends. */
    OH_INLINE bool reclaim(uint32_t domain) const
    {
        uint64_t *const last = &link(domain)->wqe_ends[~epoch() % 2];
        const uint64_t wqe_end = *last;
        *last = 0;
        return !wqe_end || oh_await_cqe(qp_to(domain), wqe_end);
    }

    /* ---- Receiving ---- */

    template <class Poll, class Missing>
    OH_INLINE onehop_status_t wait_until(onehop_status_t failure, uint32_t crossing, Poll poll, Missing missing) const
    {
        onehop_dev_t patient = dev;
        patient.internal.timeout_ns += dev.internal.timeout_ns / 4 * (OH_DEPTH_OF_RAIL + crossing);
        return oh_wait_until(patient, failure, poll, [&] {
            return oh_incident_t{OH_WAITED_IN_COLLECTIVE, __ldg(&scratch.peers[missing()].pe), 0, signature, 0};
        });
    }

    /* Called by a warp. Waits until the step's bare messages of `crossing`, 0 or 1, have arrived from the whole rail.
     */
    OH_INLINE onehop_status_t await_bare(onehop_status_t failure, uint32_t crossing) const
    {
        if (shape.is_tagged)
            return failure;
        const uint32_t before = (uint32_t)(state >> 32) + crossing;
#pragma unroll 1
        for (uint32_t domain = oh_lane(); domain < dev.internal.n_domains; domain += OH_WARP_THREADS) {
            /* The acquire shows this thread, and then its warp, the message that was written before the add. */
            auto poll = [&] { return (int32_t)((uint32_t)oh_load_acquire(&link(domain)->arrived) - before) > 0; };
            if (domain != (uint32_t)scratch.domains.domain)
                failure = wait_until(failure, crossing, poll, [&] { return domain; });
        }
        __syncwarp();
        return (onehop_status_t)__reduce_max_sync(~0u, (uint32_t)failure);
    }

    /* An item of the message from `domain`. */
    struct place_t {
        uint32_t domain, item;
        bool exists;
    };

    /* Loads items, and waits for those that are tagged. */
    template <int kCount>
    OH_INLINE onehop_status_t receive(onehop_status_t failure, uint32_t crossing, const place_t (&from)[kCount],
                                      oh_vector (&vectors)[kCount]) const
    {
        const char *const first_slot = send_slot(0);
        uint32_t offsets[kCount];
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            const bool is_own = from[i].domain == (uint32_t)scratch.domains.domain;
            offsets[i] = oh_computed_now((is_own ? send_slot(from[i].domain) : receive_slot(from[i].domain)) -
                                         first_slot + bytes_of(from[i].item));
        }
        if (!shape.is_tagged) {
#pragma unroll
            for (int i = 0; i < kCount; i++)
                vectors[i] = oh_load_relaxed_if(from[i].exists, (const oh_vector *)(first_slot + offsets[i]));
            return failure;
        }
        uint32_t late = 0;
        auto poll = [&] {
            oh_vector64 packets[kCount][2];
#pragma unroll
            for (int i = 0; i < 2 * kCount; i++)
                packets[i / 2][i % 2] =
                    oh_load_relaxed_if(from[i / 2].exists, (const oh_vector64 *)(first_slot + offsets[i / 2]) + i % 2);
            bool has_all = true;
#pragma unroll
            for (int i = 0; i < kCount; i++) {
                vectors[i] = oh_vector_of(oh_ll_unit_in(packets[i][0]), oh_ll_unit_in(packets[i][1]));
                if (from[i].exists & !(oh_ll_has_flag(tag(), packets[i][0]) & oh_ll_has_flag(tag(), packets[i][1])))
                    has_all = false, late = from[i].domain;
            }
            return has_all;
        };
        return wait_until(failure, crossing, poll, [&] { return late; });
    }

    /* Called by one thread, once the block has finished the step.
     *
     * A tag repeats after 2^31 steps. The packets of each parity are cleared twice in that time, because a write that
     * lands a second time may undo one clearing. The fence of the next post shows the clearing to the NIC. */
    OH_INLINE void end_step(uint32_t crossings) const
    {
        oh_store_global((uint64_t *)(scratch.tracks + index),
                        oh_pair_of(epoch() + 1, (uint32_t)(state >> 32) + (shape.is_tagged ? 0 : crossings)));
        if (__builtin_expect((epoch() | 0xc0000001) != ~0u, 1))
            return;
#pragma unroll 1
        for (uint32_t domain = 0; domain < dev.internal.n_domains; domain++)
#pragma unroll 1
            for (uint32_t at = 0; at < scratch.tagged_bytes; at += OH_VECTOR_BYTES)
                oh_store_relaxed((oh_vector *)(send_slot(domain) + 2 * scratch.bare_bytes + at), oh_vector{});
    }
};

#endif
