/* The rail protocol: the operations of device/collective/call.cuh and of the algorithms on rails, for a team that
 * spans NVLink domains. See docs/internals/rails.md.
 *
 * Every byte takes the same way: over NVLink to the owner of its column, along that owner's rail, and over NVLink to
 * the members. A block runs each operation on all its tracks before it begins the next, so the PEs need not have equal
 * grids. Every message of a step is sent, even if it is only padding, because it also tells the receiver that the
 * sender has finished the step before. */
#ifndef ONEHOP_DEVICE_PROTOCOL_RAIL_PROTOCOL_CUH
#define ONEHOP_DEVICE_PROTOCOL_RAIL_PROTOCOL_CUH
#include "owner.cuh"

template <class Access = oh_aligned_access> struct oh_rail : oh_rail_owner {
    bool sends_zeros = false; /* in place of an input that is sent to all */
    bool has_parts = false;   /* the step began with a part for each PE */
    uint32_t crossings = 1;   /* of the network, in a step */

    /* ---- The operations of the AllReduce, which ll/rail.cuh describes. This protocol cuts the shards itself. ---- */

    OH_INLINE void scatter(const oh_shard_parts &shards)
    {
        send_to_all(shards.whole);
    }

    template <class Reduction> OH_INLINE void reduce_to_rail(const Reduction &reduction, uint32_t)
    {
        const uint32_t columns = shape.columns.value;
        reduce_domain(reduction, [&](uint32_t item) { return oh_rail_place{own_domain(), item, columns}; });
        post(true, 0, [&](uint32_t) { return columns * shape.planes; });
        reclaim();
    }

    template <class Reduction> OH_INLINE void reduce_rail_to_all(const Reduction &reduction, uint32_t)
    {
        const first_members_t members = first_members();
        reduce_rail(reduction, shape.columns.value,
                    [&](const oh_rail_track &track, uint32_t item, const oh_vector &result)
                        OH_INLINED { send_to_members(members, track.index, item, result); });
    }

    template <class Reduction> OH_INLINE void reduce_and_scatter_on_rail(const Reduction &reduction, uint32_t)
    {
        reduce_domain(reduction, [&](uint32_t item) {
            const auto [domain, column] = shape.subshard.divide(item);
            return oh_rail_place{domain, column, shape.subshard.value};
        });
        post(false, 0, [&](uint32_t) { return first_result(); });
        reclaim();
    }

    template <class Reduction> OH_INLINE void reduce_subshard_to_rail(const Reduction &reduction, uint32_t)
    {
        crossings = 2;
        reduce_rail(reduction, shape.subshard.value,
                    [&](const oh_rail_track &track, uint32_t item, const oh_vector &result)
                        OH_INLINED { track.stage(own_domain(), first_result() + item, result); });
        post(true, first_result(), [&](uint32_t) { return shape.subshard.value; });
    }

    OH_INLINE void forward_subshards_to_all(uint32_t)
    {
        forward_rail<true>(1, shape.columns.value, [&](uint32_t item) {
            const auto [domain, column] = shape.subshard.divide(item);
            return oh_rail_route{domain, first_result() + column, 0, item};
        });
    }

    OH_INLINE void gather(uint32_t, const oh_shard_parts &shards)
    {
        receive_from_owners<false>([&](uint32_t) { return shards.whole; });
    }

    /* On split rails, the results follow the partial results in the same slots. */
    OH_INLINE uint32_t first_result() const
    {
        return shape.subshard.value * shape.planes;
    }

    /* ---- The operations of the algorithms of one leg ---- */

    OH_INLINE void send_to_all(const oh_range &range)
    {
        send_to_owners<Access, false>([&](uint32_t) { return oh_range{range.start, sends_zeros ? 0 : range.bytes}; });
    }

    template <class Parts> OH_INLINE void scatter(const Parts &parts)
    {
        has_parts = true;
        send_to_owners<Access, true>([&](uint32_t pe) { return parts.of(pe); });
    }

    /* Follows `scatter`. A plane along the rail is [receiver][column]. */
    template <class Reduction> OH_INLINE void reduce(const Reduction &reduction, const oh_range &range)
    {
        const uint32_t columns = shape.columns.value;
        reduce_domain(reduction, [&](uint32_t item) {
            const auto [part, column] = shape.columns.divide(item);
            const position_t to = position_of(part);
            return oh_rail_place{to.domain, to.index * columns + column, to.domain_size * columns};
        });
        post(false, 0, [&](uint32_t size) { return size * columns * shape.planes; });
        reclaim();
        reduce_rail(reduction, n_members() * columns,
                    [&](const oh_rail_track &track, uint32_t item, const oh_vector &result) OH_INLINED {
                        const auto [member, column] = shape.columns.divide(item);
                        send_to_member(track.index, member, column, result);
                    });
        receive_from_owners<false>([&](uint32_t) { return range; });
    }

    /* A message along the rail is [receiver][sender][column]. Unless the step has parts, one copy serves all
     * receivers. */
    template <class Parts> OH_INLINE void gather(uint32_t, const Parts &parts)
    {
        const uint32_t columns = shape.columns.value;
        forward_domain([&](uint32_t sender, uint32_t item) {
            const auto [part, column] = shape.columns.divide(item);
            const position_t to = has_parts ? position_of(part) : position_t{own_domain(), 0, 0};
            return oh_rail_place{to.domain, (to.index * n_members() + sender) * columns + column, 0};
        });
        post(!has_parts, 0, [&](uint32_t size) { return (has_parts ? size : 1) * n_members() * columns; });
        reclaim();
        auto route_of = [&](uint32_t item) {
            const auto [receiver, rest] = has_parts ? shape.items_out.divide(item) : oh_divisor::result_t{0, item};
            const auto [sender, column] = shape.columns.divide(rest);
            const position_t from = position_of(sender);
            return oh_rail_route{from.domain, (receiver * from.domain_size + from.index) * columns + column, receiver,
                                 rest};
        };
        if (has_parts)
            forward_rail<false>(0, n_members() * shape.items_out.value, route_of);
        else
            forward_rail<true>(0, shape.items_out.value, route_of);
        receive_from_owners<true>([&](uint32_t pe) { return parts.of(pe); });
    }

    struct position_t {
        uint32_t domain, index, domain_size;
    };

    /* Parts are numbered domain by domain. */
    OH_INLINE position_t position_of(uint32_t part) const
    {
        const ushort4 fields = __ldg((const ushort4 *)&scratch.members[part].domain);
        return {fields.x, fields.y, fields.z};
    }

    /* ---- The end of a step ---- */

    /* Called by the block's first `threads`, which include all that have read the slots. */
    OH_INLINE void end_step(uint32_t threads, bool is_last)
    {
        constexpr uint32_t kBarrier = 2;
        oh_wait_at_barrier<kBarrier>(threads);
#pragma unroll 1
        for (uint32_t index = blockIdx.x + slots.thread * gridDim.x; index < shape.n_tracks;
             index += threads * gridDim.x)
            track_at(index).end_step(crossings);
        if (is_last)
            return;
        /* Shows the block's resets to the peers that get its next messages, before they write to those slots again. It
         * also orders this block's next stores behind the resets of the peers whose messages it has had. After the last
         * step, the kernel's end does both. */
        if (slots.thread == 0)
            oh_fence_acq_rel_sys();
        oh_wait_at_barrier<kBarrier>(threads);
    }
};

#endif
