/* The stages of two-shot over the LL protocol. */
#ifndef ONEHOP_DEVICE_COLLECTIVE_TWO_SHOT_CUH
#define ONEHOP_DEVICE_COLLECTIVE_TWO_SHOT_CUH
#include "stage.cuh"

OH_INLINE uint32_t oh_share_of(uint32_t units, uint32_t sharers)
{
    return (units + sharers - 1) / sharers;
}

/* Of `units` in shares of `share`, those in share `place`. */
OH_INLINE uint32_t oh_units_of_share(uint32_t units, uint32_t share, uint32_t place)
{
    return min(share, units - min(units, place * share));
}

struct oh_shards {
    oh_peers members, owners, rail;
    uint32_t place, domain;

    OH_INLINE explicit oh_shards(const onehop_dev_t &dev)
        : members(oh_all_members(dev)), owners(members), rail{nullptr, 1}, place(dev.pe), domain(0)
    {
        if (!oh_spans_domains(dev))
            return;
        const oh_domains_t *domains = oh_domains_of(dev);
        rail = {members.list + dev.n_pes, dev.internal.n_domains};
        members = {members.list + __ldg(&domains->first), (uint32_t)__ldg(&domains->size)};
        owners = {members.list, (uint32_t)__ldg(&domains->n_owners)};
        place = __ldg(&domains->place);
        domain = __ldg(&domains->domain);
    }

    /* The most that a step takes. A half slot holds a shard with its tags, or its partial results without. */
    OH_INLINE uint32_t step_bytes(const onehop_dev_t &dev, const oh_reduction &how) const
    {
        uint32_t words = (dev.internal.slot_bytes / 2 - OH_MAIL_HEADER_BYTES) / 8;
        return owners.count * 8 * (words >> (rail.count > 1 && how.width() == 4 ? 2 : 1));
    }
};

OH_INLINE oh_stage oh_shard_stage(const onehop_dev_t &dev, oh_stage_name name, uint32_t units, bool splits)
{
    const oh_shards shards(dev);
    const bool has_rail = shards.rail.count > 1;
    const uint32_t shard = oh_share_of(units, shards.owners.count), own = oh_units_of_share(units, shard, shards.place);
    if (name == OH_SCATTER)
        return {
            {}, {shards.owners, 0, true}, units, shard, 0, shards.place < shards.owners.count ? OH_SERVE : OH_GATHER};
    if (name == OH_GATHER)
        return {{shards.owners, 1, true}, {}, units, shard, has_rail ? 2u : 1u, OH_DONE};
    const oh_side to_members = {shards.members, 1};
    if (!has_rail)
        return {{shards.members}, to_members, own, own, 0, OH_GATHER};
    const uint32_t piece = splits ? max(1u, oh_share_of(own, shards.rail.count)) : own;
    if (name == OH_SERVE)
        return {{shards.members}, {shards.rail, 0, splits, true}, own, piece, 0, splits ? OH_PIECE : OH_ANNOUNCE};
    if (name == OH_ANNOUNCE)
        return {{shards.rail, splits, splits, true}, to_members, own, piece, 1, OH_GATHER};
    return {{shards.rail, 0, false, true},
            {shards.rail, 1, false, true},
            oh_units_of_share(own, piece, shards.domain),
            piece,
            1,
            OH_ANNOUNCE};
}

#endif
