/* The LL protocol for algorithms that cross NVLink domains on rails. docs/internals/collectives.md has the diagram.
 *
 * The PEs of such an algorithm are those of this PE's domain. The first few of each domain own a shard, and the owners
 * of one shard form a rail. Besides `scatter` and `gather` of device/collective/call.cuh, there are these operations.
 * A PE that owns no shard passes 0 bytes.
 *
 *   reduce_to_rail               Reduces the domain's messages, and sends the partial result to the rail.
 *   reduce_and_scatter_on_rail   Likewise, but sends each PE of the rail only its subshard.
 *   reduce_rail_to_all           Reduces the rail's partial results, and sends the result to the domain.
 *   reduce_subshard_to_rail      Reduces those of this PE's subshard, and sends the result to the rail.
 *   forward_subshards_to_all     Sends the rail's results on to the domain.
 *
 * Their `bytes` is always the size of the whole shard. A partial result of narrow floats travels as FP32. A rail's
 * messages have no flags, and a PE reads its own from its send slot. */
#ifndef ONEHOP_DEVICE_PROTOCOL_LL_RAIL_CUH
#define ONEHOP_DEVICE_PROTOCOL_LL_RAIL_CUH
#include "protocol.cuh"

template <int kTerms, int kCopies = 4> struct oh_ll_on_rails : oh_ll<kTerms, kCopies> {
    typedef oh_ll<kTerms, kCopies> base;
    using base::ll;
    using base::members;
    oh_peers rail;
    uint32_t domain, width;

    OH_INLINE oh_ll_on_rails(base in_domain, oh_peers rail, uint32_t domain, uint32_t width)
        : base(in_domain), rail(rail), domain(domain), width(width)
    {
    }

    /* With option stragglers, an empty step comes first, in which every PE waits for every other. On rails, a PE could
     * not tell a slow owner from an owner that is waiting for a slow PE. */
    static OH_INLINE void begin_call(oh_ll_buffer &ll)
    {
        if (!oh_times_waits(ll.dev) || ll.status || ll.has_waited)
            return;
        oh_ll_exchange(ll, 0, 0, [] {});
        ll.end_step();
    }

    static OH_INLINE oh_ll_on_rails of(oh_ll_buffer &ll, uint32_t)
    {
        const oh_team_descriptor_t *team = ll.dev.internal.team;
        const oh_domains_t *domains = &team->domains;
        const uint32_t n_owners = __ldg(&domains->n_owners), index = __ldg(&domains->local_index);
        const bool is_owner = index < n_owners;
        /* Only an owner exchanges messages with the other members, and with a rail. */
        const oh_peers members = {OH_MEMBERS_BY_DOMAIN(team, ll.dev.n_pes) + __ldg(&domains->first),
                                  is_owner ? (uint32_t)__ldg(&domains->size) : 0, false};
        return {{ll, members, n_owners, index},
                {OH_RAIL_MEMBERS(team, ll.dev.n_pes), is_owner ? ll.dev.internal.n_domains : 0u, true},
                (uint32_t)__ldg(&domains->domain),
                oh_reduction::of(ll.signature, 0).width()};
    }

    /* The flags leave room for a partial result of twice the size, but that of FP8 has four times the size. */
    OH_INLINE uint32_t room(uint32_t legs) const
    {
        return base::room(legs) >> (width == 4);
    }

    /* ---- The operations ---- */

    template <class Reduction> OH_INLINE void reduce_to_rail(const Reduction &reduction, uint32_t bytes)
    {
        base::await_leg_0();
        base::for_units(bytes, [&](uint32_t unit)
                                   OH_INLINED { send_to_rail(0, unit, base::reduce_unit(reduction, unit), width); });
        post(0, [&](uint32_t) { return oh_units_in(bytes) * width; });
    }

    template <class Reduction> OH_INLINE void reduce_and_scatter_on_rail(const Reduction &reduction, uint32_t bytes)
    {
        base::await_leg_0();
        const uint32_t stride = subshard_stride(bytes);
        base::for_units(bytes, [&](uint32_t unit) OH_INLINED {
            send_words(rail.pe(unit / stride), 0, unit % stride, base::reduce_unit(reduction, unit), width);
        });
        post(0, [&](uint32_t i) { return subshard_units(bytes, i) * width; });
    }

    template <class Reduction> OH_INLINE void reduce_rail_to_all(const Reduction &reduction, uint32_t bytes)
    {
        await_rail(0);
        oh_ll_send_headers(ll, members, 1);
        base::for_units(bytes,
                        [&](uint32_t unit) OH_INLINED { base::send_unit_to_all(unit, reduce_rail(reduction, unit)); });
    }

    template <class Reduction> OH_INLINE void reduce_subshard_to_rail(const Reduction &reduction, uint32_t bytes)
    {
        await_rail(0);
        const uint32_t units = subshard_units(bytes, domain);
        base::for_units(units * OH_LL_UNIT_BYTES,
                        [&](uint32_t unit) OH_INLINED { send_to_rail(1, unit, {{reduce_rail(reduction, unit)}}, 1); });
        post(1, [&](uint32_t) { return units; });
    }

    OH_INLINE void forward_subshards_to_all(uint32_t bytes)
    {
        await_rail(1);
        oh_ll_send_headers(ll, members, 1);
        const uint32_t stride = subshard_stride(bytes);
        base::for_units(bytes, [&](uint32_t unit) OH_INLINED {
            base::send_unit_to_all(unit, receive_words(rail.pe(unit / stride), 1, unit % stride, 1).word[0]);
        });
    }

    /* Leg 1 has headers here, because a PE that owns no shard has had none yet. */
    template <class Parts> OH_INLINE void gather(uint32_t leg, const Parts &parts)
    {
        oh_ll_await_headers(ll, base::owners(), leg, 2);
        base::copy_out(leg, 0, base::n_owners, parts, 2);
    }

    /* ---- Their parts ---- */

    OH_INLINE uint32_t subshard_stride(uint32_t bytes) const
    {
        const uint32_t n_domains = ll.dev.internal.n_domains;
        return max((oh_units_in(bytes) + n_domains - 1) / n_domains, 1u);
    }

    /* The last subshards may be short or empty. */
    OH_INLINE uint32_t subshard_units(uint32_t bytes, uint32_t i) const
    {
        const uint32_t units = oh_units_in(bytes), stride = subshard_stride(bytes);
        return min(stride, units - min(units, i * stride));
    }

    template <class Units> OH_INLINE void post(uint32_t leg, Units units)
    {
        oh_ll_post(ll, rail, leg, units);
        if (leg == 0)
            oh_ll_reclaim_send_slots(ll);
    }

    OH_INLINE void await_rail(uint32_t leg)
    {
        oh_ll_await_headers(ll, rail, leg, 1, true);
    }

    OH_INLINE void send_words(uint32_t pe, uint32_t leg, uint32_t unit, const oh_partial &partial, uint32_t words) const
    {
#pragma unroll
        for (uint32_t w = 0; w < 4; w++)
            if (w < words) {
                oh_ll_bare_units(ll, pe, leg, true)[unit * words + w] = partial.word[w];
                oh_ll_add_to_checksum(ll, &oh_checksums_t::sent, leg, {pe, unit * words + w}, partial.word[w]);
            }
    }

    OH_INLINE void send_to_rail(uint32_t leg, uint32_t unit, const oh_partial &partial, uint32_t words) const
    {
#pragma unroll 1
        for (uint32_t i = 0; i < rail.count; i++)
            send_words(rail.pe(i), leg, unit, partial, words);
    }

    OH_INLINE oh_partial receive_words(uint32_t pe, uint32_t leg, uint32_t unit, uint32_t words) const
    {
        const uint64_t *first = oh_ll_bare_units(ll, pe, leg, pe == (uint32_t)ll.dev.pe) + unit * words;
        oh_partial partial = {};
#pragma unroll
        for (uint32_t w = 0; w < 4; w++)
            if (w < words)
                partial.word[w] = oh_load_relaxed(first + w);
#pragma unroll
        for (uint32_t w = 0; w < 4; w++)
            oh_ll_add_to_checksum(ll, &oh_checksums_t::received, leg, {pe, unit * words + w, w < words},
                                  partial.word[w]);
        return partial;
    }

    template <class Reduction> OH_INLINE uint64_t reduce_rail(const Reduction &reduction, uint32_t unit) const
    {
        oh_partial total = receive_words(rail.pe(0), 0, unit, width);
#pragma unroll 1
        for (uint32_t i = 1; i < rail.count; i++)
            total = reduction.combine(total, receive_words(rail.pe(i), 0, unit, width));
        return reduction.round(total);
    }
};

/* Exchanges only headers, by way of the owners. Each owner compares those of its domain and of its rail before it
 * answers, so a PE that finishes knows that all PEs are in the same call. */
OH_INLINE void oh_ll_exchange_along_rails(oh_ll_buffer &ll)
{
    auto protocol = oh_ll_on_rails<1>::of(ll, 2);
    oh_ll_send_headers(ll, protocol.owners(), 0);
    protocol.await_leg_0();
    protocol.post(0, [](uint32_t) { return 0u; });
    protocol.await_rail(0);
    oh_ll_send_headers(ll, protocol.members, 1);
    oh_ll_await_headers(ll, protocol.owners(), 1, 2);
}

#endif
