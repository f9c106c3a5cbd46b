/* The rail protocol within one NVLink domain: the Lamport messages from the members to the owners, and back. */
#ifndef ONEHOP_DEVICE_PROTOCOL_RAIL_DOMAIN_CUH
#define ONEHOP_DEVICE_PROTOCOL_RAIL_DOMAIN_CUH
#include "../lamport_slots.cuh"
#include "track.cuh"

OH_OUT_OF_LINE oh_vector oh_load_ragged(oh_range range, uint32_t at)
{
    return oh_any_access::load(range, at);
}

OH_OUT_OF_LINE void oh_store_ragged(oh_range range, uint32_t at, oh_vector vector)
{
    oh_any_access::store(range, at, vector);
}

/* One thread's view of a call. Members are numbered within the domain, and the first few are the owners. */
struct oh_rail_domain {
    static constexpr int kBatch = 4; /* the items that a thread moves at once */
    oh_lamport_slots<false> slots;
    const oh_rail_scratch_t &scratch;
    const oh_rail_shape &shape;
    const bool is_regular; /* this PE's buffers are aligned, and hold whole vectors */

    OH_INLINE uint32_t n_members() const
    {
        return scratch.domains.size;
    }

    OH_INLINE uint32_t n_owners() const
    {
        return scratch.domains.n_owners;
    }

    OH_INLINE uint32_t own_index() const
    {
        return scratch.domains.local_index;
    }

    /* The first `count` members, starting with the next, so that the PEs start on different links. */
    OH_INLINE uint32_t in_turn(uint32_t turn, uint32_t count) const
    {
        const uint32_t member = min(own_index() + 1, count) + turn;
        return min(member, member - count);
    }

    OH_INLINE const oh_rail_member_t *member_at(uint32_t index) const
    {
        return scratch.members + (scratch.domains.first + index);
    }

    OH_INLINE char *slots_of(uint32_t index) const
    {
        return scratch.lamport.slots + __ldg(&member_at(index)->heap_distance) * (int64_t)OH_HEAP_SPACING;
    }

    /* ---- The block's share of a step ---- */

    OH_INLINE oh_rail_track track_at(uint32_t index) const
    {
        return {slots.dev, scratch, slots.signature, shape, index};
    }

    template <class Work> OH_INLINE void for_tracks(Work work) const
    {
#pragma unroll 1
        for (uint32_t index = oh_computed_now(blockIdx.x); index < shape.n_tracks; index += gridDim.x)
            work(index);
    }

    /* Calls `work` with the first of each kCount items of this thread. oh_computed_now keeps the compiler from finding
     * the addresses of every operation before the loop over the steps, where they would take registers. */
    template <int kCount = 1, class Work> OH_INLINE void for_items(uint32_t count, Work work) const
    {
#pragma unroll 1
        for (uint32_t first = oh_computed_now(slots.thread); first < count; first += kCount * slots.n_threads)
            work(first);
        __syncwarp(); /* else lanes past the end poll for the next message, and hold up the lanes that send it */
    }

    OH_INLINE uint32_t item_at(uint32_t first, uint32_t i) const
    {
        return first + i * slots.n_threads;
    }

    /* Where an item of the message to or from `owner` lies in the caller's buffer. With kHasParts a message is
     * [part][column], and `range_of` takes the part's PE. */
    struct in_buffer_t {
        oh_range tile;
        uint32_t at;
    };

    template <bool kHasParts, class RangeOf>
    OH_INLINE in_buffer_t in_buffer(RangeOf range_of, uint32_t track, uint32_t owner, uint32_t item, bool exists) const
    {
        const auto [part, column] = kHasParts ? shape.columns.divide(item) : oh_divisor::result_t{0, item};
        const oh_range range = range_of(kHasParts ? __ldg(&scratch.members[part].pe) : 0);
        const oh_range tile = oh_shard_parts{range, shape.tile_bytes}.of(track);
        return {{tile.start, exists ? tile.bytes : 0}, (owner * shape.columns.value + column) * OH_VECTOR_BYTES};
    }

    /* Slots hold a message of `items` for each sender. */
    OH_INLINE int sender_at(uint32_t offset, uint32_t items) const
    {
        return __ldg(&member_at(offset / OH_VECTOR_BYTES / items)->pe);
    }

    /* Receives items from the slots at offset `start`, and gives a function that resets them. */
    template <int kCount, class Has, class ItemOf>
    OH_INLINE auto receive(uint32_t depth, uint32_t start, uint32_t items, oh_vector (&vectors)[kCount], Has has,
                           ItemOf item_of)
    {
        auto offset = [=](int i) { return start + item_of(i) * OH_VECTOR_BYTES; };
        slots.receive(depth, vectors, has, offset, [&](uint32_t late) { return sender_at(late - start, items); });
        return [=] { slots.template reset<kCount>(has, offset); };
    }

    /* ---- To the owners ---- */

    template <class Access, bool kHasParts, class RangeOf> OH_INLINE void send_to_owners(RangeOf range_of)
    {
        const uint32_t count = n_owners() * shape.items_in.value;
        const uint64_t failed = oh_load_relaxed(&slots.dev.internal.health->failed);
        for_tracks([&](uint32_t index) OH_INLINED {
            const oh_rail_track track = track_at(index);
            for_items<kBatch>(count, [&](uint32_t first) OH_INLINED {
                auto has = [&](int i) { return item_at(first, i) < count; };
                oh_vector vectors[kBatch];
                in_buffer_t from[kBatch];
                char *targets[kBatch];
                uint32_t places[kBatch];
#pragma unroll
                for (int i = 0; i < kBatch; i++) {
                    const auto [turn, item] = shape.items_in.divide(min(item_at(first, i), count - 1));
                    const uint32_t owner = in_turn(turn, n_owners());
                    from[i] = in_buffer<kHasParts>(range_of, index, owner, item, has(i));
                    vectors[i] = Access::load({from[i].tile.start, is_regular ? from[i].tile.bytes : 0}, from[i].at);
                    targets[i] = slots_of(owner);
                    places[i] = oh_computed_now((own_index() * shape.items_in.value + item) * OH_VECTOR_BYTES);
                }
                if (!is_regular)
#pragma unroll
                    for (int i = 0; i < kBatch; i++)
                        vectors[i] = oh_load_ragged(from[i].tile, from[i].at);
                slots.status = oh_status_in(failed);
                slots.send(
                    vectors, has, [&](int i) { return targets[i]; },
                    [&](int i) { return track.slots_to_owners() + places[i]; });
            });
        });
        slots.status = oh_status_in(failed);
    }

    template <int kCount, class Has, class ItemOf>
    OH_INLINE auto receive_from_members(const oh_rail_track &track, oh_vector (&vectors)[kCount], Has has,
                                        ItemOf item_of)
    {
        return receive(OH_DEPTH_OF_MEMBERS, track.slots_to_owners(), shape.items_in.value, vectors, has, item_of);
    }

    /* ---- Back from the owners ---- */

    OH_INLINE uint32_t place_from_here(uint32_t track, uint32_t item) const
    {
        return oh_rail_track::slots_from_owners(scratch, track) +
               (own_index() * shape.items_out.value + item) * OH_VECTOR_BYTES;
    }

    OH_INLINE void send_to_member(uint32_t track, uint32_t member, uint32_t item, oh_vector vector) const
    {
        oh_vector vectors[1] = {vector};
        slots.send(
            vectors, [](int) { return true; }, [&](int) { return slots_of(member); },
            [&](int) { return place_from_here(track, item); });
    }

    /* The members to which an item goes first. Find them before the wait for that item. */
    struct first_members_t {
        int32_t heap_distances[OH_SMALL_TEAM];
    };

    OH_INLINE first_members_t first_members() const
    {
        first_members_t members;
#pragma unroll
        for (uint32_t i = 0; i < OH_SMALL_TEAM; i++)
            members.heap_distances[i] = __ldg(&member_at(in_turn(min(i, n_members() - 1), n_members()))->heap_distance);
        return members;
    }

    OH_INLINE void send_to_members(const first_members_t &first, uint32_t track, uint32_t item, oh_vector vector) const
    {
        const oh_vector keyed = slots.with_key(vector);
        const bool is_plain = (oh_largest_word(keyed) < OH_ESCAPE) & (slots.status == ONEHOP_OK);
        const uint32_t n_sent = is_plain ? min(n_members(), (uint32_t)OH_SMALL_TEAM) : 0;
        char *const own = scratch.lamport.slots + place_from_here(track, item);
#pragma unroll
        for (uint32_t i = 0; i < OH_SMALL_TEAM; i++)
            oh_store_relaxed_if(i < n_sent, (oh_vector *)(own + first.heap_distances[i] * (int64_t)OH_HEAP_SPACING),
                                keyed);
#pragma unroll 1
        for (uint32_t turn = n_sent; turn < n_members(); turn++)
            send_to_member(track, in_turn(turn, n_members()), item, vector);
    }

    /* Copies the owners' messages into the output. With kOnlyPadding it takes only the items that have no place in the
     * output, and leaves the others to receive_results. */
    template <bool kHasParts, bool kOnlyPadding = false, class RangeOf>
    OH_INLINE void receive_from_owners(RangeOf range_of)
    {
        const uint32_t items = shape.items_out.value, count = n_owners() * items;
        for_tracks([&](uint32_t index) OH_INLINED {
            for_items<kBatch>(count, [&](uint32_t first) OH_INLINED {
                in_buffer_t to[kBatch] = {};
#pragma unroll
                for (int i = 0; i < kBatch; i++) {
                    const auto [owner, item] = shape.items_out.divide(item_at(first, i));
                    to[i] = in_buffer<kHasParts>(range_of, index, owner, item, item_at(first, i) < count);
                }
                auto has = [&](int i) {
                    return (item_at(first, i) < count) & (!kOnlyPadding || to[i].at >= to[i].tile.bytes);
                };
                oh_vector vectors[kBatch];
                auto reset = receive(OH_DEPTH_OF_OWNERS, oh_rail_track::slots_from_owners(scratch, index), items,
                                     vectors, has, [&](int i) { return item_at(first, i); });
#pragma unroll
                for (int i = 0; i < kBatch; i++)
                    if (!kOnlyPadding && is_regular)
                        oh_aligned_access::store(to[i].tile, to[i].at, slots.unless_failed(vectors[i]));
                    else if (!kOnlyPadding)
                        oh_store_ragged(to[i].tile, to[i].at, slots.unless_failed(vectors[i]));
                reset();
            });
        });
    }

    /* Any thread of the grid may take an AllReduce's results, here those at offsets `at(i)` of the step. */
    template <int kCount, class Has, class At>
    OH_INLINE void receive_results(oh_vector (&results)[kCount], Has has, At at)
    {
        uint32_t offsets[kCount];
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            const uint32_t index = at(i) / shape.tile_bytes;
            offsets[i] = oh_rail_track::slots_from_owners(scratch, index) + at(i) - index * shape.tile_bytes;
        }
        auto offset = [&](int i) { return offsets[i]; };
        slots.receive(OH_DEPTH_OF_OWNERS, results, has, offset,
                      [&](uint32_t late) { return sender_at(late % scratch.leg_bytes, shape.items_out.value); });
        slots.template reset<kCount>(has, offset);
    }
};

#endif
