/* The algorithms over mailboxes: every PE to every PE in one crossing, and the AllReduce by shards. */
#ifndef ONEHOP_DEVICE_COLLECTIVE_EXCHANGE_CUH
#define ONEHOP_DEVICE_COLLECTIVE_EXCHANGE_CUH
#include "../protocol/checksum.cuh"

/* A group's share of a call: `bytes` at `in` and `out`, and in a buffer with a part for each PE, as many in each. */
struct oh_exchange {
    uint64_t signature;
    char *out;
    const char *in;
    uint64_t bytes;

    OH_INLINE oh_collective_t kind() const
    {
        return (oh_collective_t)OH_SIGNED_KIND(signature);
    }

    OH_INLINE oh_reduction reduction() const
    {
        return {(onehop_dtype_t)OH_SIGNED_DTYPE(signature), (onehop_op_t)OH_SIGNED_OP(signature)};
    }

    OH_INLINE bool reduces() const
    {
        return kind() == OH_ALLREDUCE || kind() == OH_ALLREDUCE_RMSNORM || kind() == OH_REDUCE_SCATTER;
    }

    OH_INLINE uint32_t root() const
    {
        return kind() == OH_BROADCAST ? OH_SIGNED_DETAIL(signature) : 0;
    }

    OH_INLINE bool scatters() const
    {
        return kind() == OH_REDUCE_SCATTER || kind() == OH_ALLTOALL;
    }

    OH_INLINE bool gathers() const
    {
        return kind() == OH_ALLGATHER || kind() == OH_ALLTOALL;
    }

    OH_INLINE uint64_t part_at(int pe) const
    {
        return pe * OH_SIGNED_BYTES(signature);
    }
};

/* ---- A step, as stages ----
 * One-shot is SEND and COLLECT. By shards, the members of a domain SCATTER each shard to its owner, which SERVEs it,
 * and they GATHER the results. The owners of a shard, one in each domain, form a rail, and trade their partial results
 * before they ANNOUNCE. With split rails each first reduces one PIECE: a second crossing, but far fewer bytes.
 *
 * A stage awaits some PEs, makes units of what they sent, and sends those on. All run through one copy of that code. */

enum oh_stage_name : uint32_t { OH_SEND, OH_COLLECT, OH_SCATTER, OH_SERVE, OH_PIECE, OH_ANNOUNCE, OH_GATHER, OH_DONE };

/* The other end of a stage. */
struct oh_side {
    oh_peers peers; /* none for the caller's buffer */
    uint32_t half;
    bool is_parted; /* each unit concerns one peer, or one PE's part of the buffer, not all */
    bool is_rail;   /* untagged, and this PE's message to itself stays where it was written */
};

struct oh_stage {
    oh_side from, to;
    uint32_t units, part_units;
    uint32_t relays; /* the waits in a row that may hold up the senders */
    oh_stage_name next;
};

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

OH_INLINE oh_stage oh_one_shot_stage(const onehop_dev_t &dev, const oh_exchange &call, oh_stage_name name,
                                     uint32_t units)
{
    const oh_peers all = {nullptr, (uint32_t)dev.n_pes};
    if (name == OH_SEND) {
        bool is_silent = call.kind() == OH_BROADCAST && dev.pe != (int)call.root();
        units = is_silent ? 0 : units;
        bool parts = call.scatters();
        return {{{}, 0, parts}, {all, 0, parts}, parts ? units * all.count : units, units, 0, OH_COLLECT};
    }
    bool parts = call.gathers();
    oh_side from = {call.reduces() ? oh_all_members(dev) : all, 0, !call.reduces()};
    return {from, {{}, 0, parts}, parts ? units * all.count : units, units, 0, OH_DONE};
}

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

/* Combines a unit of `peers`, which is `width` words of each. */
OH_INLINE oh_partial oh_read_rail(const oh_mailbox &box, const oh_reduction &how, const oh_peers &peers, uint32_t first,
                                  uint32_t half, uint32_t unit, uint32_t width)
{
    oh_partial total = {};
#pragma unroll 2
    for (uint32_t i = first; i < peers.count; i++) {
        const int pe = peers.pe(i);
        oh_partial partial = {};
#pragma unroll
        for (uint32_t w = 0, word = unit * width; w < 4; w++, word++)
            if (w < width)
                partial.word[w] =
                    box.count_received(pe, half, word, oh_load_relaxed(box.bare(pe, half, pe == box.dev.pe) + word));
        total = i == first ? partial : how.combine(total, partial);
    }
    return total;
}

/* Runs a stage of the step that takes `bytes` from `at` on. With `seals`, one more unit carries the checksum. */
OH_INLINE void oh_run_stage(oh_mailbox &box, const oh_exchange &call, const oh_stage &stage, uint64_t at,
                            uint32_t bytes, bool seals = false)
{
    const oh_reduction how = call.reduction();
    const oh_side &from = stage.from, &to = stage.to;
    const bool has_senders = from.peers.count != 0, sends_partials = to.is_rail && !from.is_rail;
    const uint32_t width = sends_partials ? how.width() : 1;
    if (has_senders && (from.is_rail || !to.peers.count)) /* where the wait is long, and hides this one */
        box.reclaim();
    if (has_senders && !box.await(from.peers, from.half, stage.relays, from.is_rail))
        return;
    if (!to.is_rail)
        box.greet(to.peers, to.half);
    /* Each PE goes round from its neighbour to itself, so that they do not all send to one at a time. */
    const uint32_t own_place = to.is_rail ? 0 : to.peers.list ? __ldg(&oh_domains_of(box.dev)->place) : box.dev.pe;
#pragma unroll 1
    for (uint32_t i = box.group.rank; i < stage.units; i += box.group.size) {
        uint32_t part = 0;
        if (from.is_parted | to.is_parted)
            part = i / stage.part_units;
        const uint32_t within = i - part * stage.part_units;
        const uint32_t from_unit = from.is_parted ? within : i, to_unit = to.is_parted ? within : i;
        const uint32_t first = from.is_parted ? part + call.root() : 0;
        const oh_peers senders = {from.peers.list, from.is_parted ? first + 1 : from.peers.count};
        oh_partial value;
        if (!has_senders)
            value = {{oh_load_unit(call.in + call.part_at(call.scatters() ? part : 0) + at, bytes, from_unit)}};
        else if (from.is_rail)
            value = oh_read_rail(box, how, senders, first, from.half, from_unit, from.is_parted ? 1 : how.width());
        else
            value = box.reduce(how, senders, first, from.half, from_unit, from.is_parted);
        if (call.reduces() && has_senders && !from.is_parted && !sends_partials)
            value.word[0] = how.round(value);

        if (!to.peers.count)
            oh_store_unit(call.out + call.part_at(call.gathers() ? part : 0) + at, bytes, to_unit, value.word[0]);
        uint32_t place = to.is_parted ? part + 1 : own_place;
#pragma unroll 1
        for (uint32_t left = to.is_parted ? min(1u, to.peers.count) : to.peers.count; left; left--) {
            place = (place ? place : to.peers.count) - 1;
#pragma unroll
            for (uint32_t w = 0; w < 4; w++)
                if (w < width)
                    box.send(to.peers.pe(place), to.half, to_unit * width + w, value.word[w], to.is_rail);
        }
    }
    if (seals)
        oh_send_checksums(box, stage.part_units);
    if (to.is_rail || stage.next == OH_COLLECT)
        box.post(to.peers, to.half, stage.part_units * width + seals);
}

/* ---- A whole call ---- */

/* All ones are NaN in every floating-point type. */
OH_INLINE void oh_spoil_output(const onehop_dev_t &dev, const oh_group &group, const oh_exchange &call)
{
#pragma unroll 1
    for (int part = 0; part < (call.gathers() ? dev.n_pes : 1); part++)
#pragma unroll 1
        for (uint64_t i = group.rank; i < call.bytes; i += group.size)
            oh_store_any((unsigned char *)call.out + call.part_at(part) + i, (unsigned char)0xff);
}

/* In as many steps as the slots require, and at least one. `algorithm` is for an AllReduce; all else is one-shot. */
OH_INLINE void oh_run_steps(oh_mailbox &box, const oh_exchange &call, oh_algorithm_t algorithm)
{
    const onehop_dev_t &dev = box.dev;
    const bool is_one_shot = algorithm == OH_ONE_SHOT;
    if (!is_one_shot && !box.status && oh_times_waits(dev) && !box.has_waited)
        oh_call_the_roll(box);
#pragma unroll 1
    for (uint64_t at = 0; !box.status;) {
        uint32_t most =
            is_one_shot ? OH_SLOT_PAYLOAD(dev.internal.slot_bytes) : oh_shards(dev).step_bytes(dev, call.reduction());
        uint32_t bytes = min(call.bytes - at, (uint64_t)most), units = oh_units_in(bytes);
#pragma unroll 1
        for (oh_stage_name name = is_one_shot ? OH_SEND : OH_SCATTER; name != OH_DONE;) {
            oh_stage stage = is_one_shot ? oh_one_shot_stage(dev, call, name, units)
                                         : oh_shard_stage(dev, name, units, algorithm == OH_SPLIT_RAILS);
            oh_run_stage(box, call, stage, at, bytes);
            name = stage.next;
        }
        box.end_step();
        if ((at += bytes) == call.bytes)
            break;
    }
    if (oh_checks(dev))
        oh_audit(box, call.out, call.kind() == OH_ALLREDUCE || call.kind() == OH_ALLREDUCE_RMSNORM ? call.bytes : 0);
    if (box.status)
        oh_spoil_output(dev, box.group, call);
}

#endif
