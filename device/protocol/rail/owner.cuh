/* What an owner does in the rail protocol: it reduces or forwards its domain's messages to its rail, and the rail's
 * messages to its domain. All data threads of a block call these functions together, also on PEs that own nothing. */
#ifndef ONEHOP_DEVICE_PROTOCOL_RAIL_OWNER_CUH
#define ONEHOP_DEVICE_PROTOCOL_RAIL_OWNER_CUH
#include "domain.cuh"
#include "partial.cuh"

/* Item `item` of the `count` that make one plane of the message for `domain`. */
struct oh_rail_place {
    uint32_t domain, item, count;
};

/* Item `from` of the message from `domain` becomes item `to` of the message for `member`, or for all. */
struct oh_rail_route {
    uint32_t domain, from, member, to;
};

struct oh_rail_owner : oh_rail_domain {
    OH_INLINE uint32_t own_domain() const
    {
        return scratch.domains.domain;
    }

    OH_INLINE bool is_owner() const
    {
        return own_index() < n_owners();
    }

    template <class Work> OH_INLINE void for_owned_tracks(Work work) const
    {
        if (is_owner())
            for_tracks([&](uint32_t index) OH_INLINED { work(track_at(index)); });
    }

    /* ---- Posting ---- */

    /* A warp takes a track, and a lane a domain. The last warps go first, since they are the last to get other work. */
    template <class Work> OH_INLINE void for_links(Work work)
    {
        const uint32_t n_warps = slots.n_threads / OH_WARP_THREADS;
        const uint32_t warp = n_warps - 1 - oh_computed_now(slots.thread) / OH_WARP_THREADS;
#pragma unroll 1
        for (uint32_t index = blockIdx.x + warp * gridDim.x; index < shape.n_tracks && is_owner();
             index += n_warps * gridDim.x) {
            const oh_rail_track track = track_at(index);
#pragma unroll 1
            for (uint32_t domain = oh_lane(); domain < slots.dev.internal.n_domains; domain += OH_WARP_THREADS)
                if (domain != own_domain() && !slots.status && !work(track, domain))
                    slots.status = oh_status(slots.dev);
            __syncwarp();
        }
    }

    /* Sends each other domain `count_for(its size)` staged items from item `first`: of its own send slot, or with
     * `is_common` of this PE's. In a call in place, the barrier also keeps the output behind the loads of the input. */
    template <class CountFor> OH_INLINE void post(bool is_common, uint32_t first, CountFor count_for)
    {
        /* Brings the table into the L1 cache while other warps are busy. */
        for_links([&](const oh_rail_track &track, uint32_t domain) { return track.qp_to(domain).state != nullptr; });
        if (oh_sync_threads_or(slots.n_threads, slots.status)) /* so that a post's fence shows the NIC every item */
            slots.status = oh_status(slots.dev);
        for_links([&](const oh_rail_track &track, uint32_t domain) OH_INLINED {
            const uint32_t count = count_for(__ldg(&scratch.peers[domain].domain_size));
            return track.post(domain, is_common ? own_domain() : domain, first, count);
        });
    }

    /* Each step does this once, while its own messages are on their way. */
    OH_INLINE void reclaim()
    {
        for_links([&](const oh_rail_track &track, uint32_t domain) OH_INLINED { return track.reclaim(domain); });
    }

    /* ---- From the domain to the rail ---- */

    /* Reduces each item of the members' messages in their order, and stages the partial result at `place_of(item)`. */
    template <class Reduction, class PlaceOf> OH_INLINE void reduce_domain(const Reduction &reduction, PlaceOf place_of)
    {
        const oh_rail_partials<Reduction> partials = {reduction, shape.planes};
        constexpr uint32_t kTerms = Reduction::kIsLong ? 4 : OH_SMALL_TEAM; /* with more, it would spill */
        const uint32_t items = shape.items_in.value;
        for_owned_tracks([&](const oh_rail_track &track) OH_INLINED {
            for_items(items, [&](uint32_t item) OH_INLINED {
                const oh_rail_place to = place_of(item);
                oh_vector_total total;
#pragma unroll 1
                for (uint32_t first = 0; first < n_members(); first += kTerms) {
                    oh_vector terms[kTerms];
                    receive_from_members(
                        track, terms, [&](int i) { return first + i < n_members(); },
                        [&](int i) { return (first + i) * items + item; })();
                    total.add(reduction, terms, min(n_members() - first, kTerms), first == 0);
                }
                partials.pack(total, [&](uint32_t plane, const oh_vector &vector) {
                    track.stage(to.domain, plane * to.count + to.item, vector);
                });
            });
        });
    }

    /* Stages each item of each member's message at `place_of(member, item)`. */
    template <class PlaceOf> OH_INLINE void forward_domain(PlaceOf place_of)
    {
        const uint32_t count = n_members() * shape.items_in.value;
        for_owned_tracks([&](const oh_rail_track &track) OH_INLINED {
            for_items<kBatch>(count, [&](uint32_t first) OH_INLINED {
                auto has = [&](int i) { return item_at(first, i) < count; };
                oh_rail_place to[kBatch];
#pragma unroll
                for (int i = 0; i < kBatch; i++) {
                    const auto [member, item] = shape.items_in.divide(item_at(first, i));
                    to[i] = place_of(member, item);
                }
                oh_vector vectors[kBatch];
                auto reset = receive_from_members(track, vectors, has, [&](int i) { return item_at(first, i); });
#pragma unroll
                for (int i = 0; i < kBatch; i++)
                    if (has(i))
                        track.stage(to[i].domain, to[i].item, vectors[i]);
                reset();
            });
        });
    }

    /* ---- From the rail ---- */

    /* Only the warps that have one of the `count` items wait. */
    OH_INLINE void await_bare(const oh_rail_track &track, uint32_t crossing, uint32_t count)
    {
        if (slots.thread - oh_lane() < count)
            slots.status = track.await_bare(slots.status, crossing);
    }

    /* Reduces each of the `count` items of the rail's partial results in the order of the domains, and calls
     * `deliver(track, item, result)`. */
    template <class Reduction, class Deliver>
    OH_INLINE void reduce_rail(const Reduction &reduction, uint32_t count, Deliver deliver)
    {
        const oh_rail_partials<Reduction> partials = {reduction, shape.planes};
        constexpr uint32_t kPlanes = partials.kPlanesAtOnce, kDomains = partials.kDomainsAtOnce;
        const uint32_t n_domains = slots.dev.internal.n_domains;
        for_owned_tracks([&](const oh_rail_track &track) OH_INLINED {
            await_bare(track, 0, count);
            for_items(count, [&](uint32_t item) OH_INLINED {
                oh_vector_total total;
#pragma unroll 1
                for (int lowest = kPlanes == 1 ? shape.planes - 1 : 0; lowest >= 0; lowest -= kPlanes) {
                    partials.raise(&total);
#pragma unroll 1
                    for (uint32_t first = 0; first < n_domains; first += kDomains) {
                        oh_rail_track::place_t from[kDomains * kPlanes];
#pragma unroll
                        for (uint32_t i = 0; i < kDomains * kPlanes; i++) {
                            const uint32_t domain = first + i / kPlanes, plane = lowest + i % kPlanes;
                            from[i] = {domain, plane * count + item, domain < n_domains && plane < shape.planes};
                        }
                        oh_vector terms[kDomains * kPlanes];
                        slots.status = track.receive(slots.status, 0, from, terms);
                        partials.add(&total, terms, min(n_domains - first, kDomains), first == 0);
                    }
                }
                deliver(track, item, total.round(reduction));
            });
        });
    }

    /* Sends `count` items of the rail's messages on, each as `route_of(item)` says. */
    template <bool kToAll, class RouteOf>
    OH_INLINE void forward_rail(uint32_t crossing, uint32_t count, RouteOf route_of)
    {
        const first_members_t members = first_members();
        for_owned_tracks([&](const oh_rail_track &track) OH_INLINED {
            await_bare(track, crossing, count);
            for_items<kBatch>(count, [&](uint32_t first) OH_INLINED {
                oh_rail_route routes[kBatch];
                oh_rail_track::place_t from[kBatch];
#pragma unroll
                for (int i = 0; i < kBatch; i++) {
                    routes[i] = route_of(min(item_at(first, i), count - 1));
                    from[i] = {routes[i].domain, routes[i].from, item_at(first, i) < count};
                }
                oh_vector vectors[kBatch];
                slots.status = track.receive(slots.status, crossing, from, vectors);
#pragma unroll
                for (int i = 0; i < kBatch; i++)
                    if (from[i].exists && kToAll)
                        send_to_members(members, track.index, routes[i].to, vectors[i]);
                    else if (from[i].exists)
                        send_to_member(track.index, routes[i].member, routes[i].to, vectors[i]);
            });
        });
    }
};

#endif
