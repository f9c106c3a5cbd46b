/* The loop that runs stages. */
#ifndef ONEHOP_DEVICE_COLLECTIVE_RUN_CUH
#define ONEHOP_DEVICE_COLLECTIVE_RUN_CUH
#include "../protocol/checksum.cuh"
#include "one_shot.cuh"
#include "two_shot.cuh"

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
            oh_store_generic((unsigned char *)call.out + call.part_at(part) + i, (unsigned char)0xff);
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
    if (oh_has_checksums(dev))
        oh_audit(box, call.out, call.kind() == OH_ALLREDUCE || call.kind() == OH_ALLREDUCE_RMSNORM ? call.bytes : 0);
    if (box.status)
        oh_spoil_output(dev, box.group, call);
}

#endif
