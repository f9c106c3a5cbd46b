/* The MoE combine: its SEND phase, the relay across nodes, and its RECV phase. docs/internals/moe.md has the diagrams
 * and the rules.
 *
 * For each token that it received, a PE returns one weighted sum, or else each expert's row. A row goes to the combine
 * slot [token][top-k slot] of the token's source, which adds the rows in top-k order. Sums for another node go to the
 * source's relay, which adds them and puts the total.
 *
 * On NVLink the slots use the Lamport protocol: the reader polls until no word is the sentinel, and then resets the
 * slot. A sender replaces the sentinel, which is a NaN, with another NaN. No slot is overwritten before its reset: the
 * slot's next writer must first receive a token of the next dispatch, which the reader sends or relays only after the
 * reset. Rows from a NIC have slots of their own, and a counter says when they are complete. */
#ifndef ONEHOP_DEVICE_MOE_COMBINE_CUH
#define ONEHOP_DEVICE_MOE_COMBINE_CUH
#include "dispatch.cuh"

OH_INLINE char *oh_combine_slot(char *area, const oh_moe_call &call, uint32_t index)
{
    return area + (uint64_t)index * call.moe.combine_stride;
}

/* This lane's 8 elements of a chunk, in FP32. The sum starts from -0, so that a sum of -0 stays -0. */
struct oh_weighted_sum {
    float elements[8] = {-0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f};

    OH_INLINE void add(const oh_vector &vector, float weight)
    {
#pragma unroll
        for (int i = 0; i < 8; i++)
            elements[i] = __fmaf_rn(weight, oh_float_from_bf16(vector.word[i / 2], i % 2), elements[i]);
    }

    OH_INLINE oh_vector rounded() const
    {
        oh_vector vector;
#pragma unroll
        for (int i = 0; i < 4; i++)
            vector.word[i] = oh_round_to_bf16_pair(elements[2 * i], elements[2 * i + 1]);
        return oh_without_sentinel(vector);
    }
};

/* Where this lane's part of one chunk lies in a combine slot. */
struct oh_combine_view {
    uint32_t data_offset, checksum_offset;
    bool has_data;

    OH_INLINE oh_combine_view(const onehop_moe_internal &moe, uint32_t chunk)
        : data_offset(chunk * OH_MOE_CHUNK_BYTES + oh_lane() * sizeof(oh_vector)),
          checksum_offset(moe.combine_chunks * OH_MOE_CHUNK_BYTES + chunk * sizeof(uint32_t)),
          has_data(data_offset < moe.combine_bytes)
    {
    }

    OH_INLINE uint32_t checksum(const oh_vector &data) const
    {
        return oh_checksum_of(has_data ? data : oh_vector{});
    }

    OH_INLINE void store(const onehop_moe_internal &moe, char *row, const oh_vector &data) const
    {
        if (has_data)
            oh_store_relaxed((oh_vector *)(row + data_offset), data);
        if (!moe.has_checksums)
            return;
        uint32_t sum = checksum(data);
        if (oh_lane() == 0)
            oh_store_relaxed((uint32_t *)(row + checksum_offset), sum);
    }
};

/* ---- Sending. Lane k handles the token's top-k slot k. ---- */

OH_INLINE const char *oh_expert_row(const oh_moe_call &call, const onehop_moe_combine_t &args, uint32_t row)
{
    return (const char *)args.expert_out + (uint64_t)row * call.moe.combine_bytes;
}

/* Called by a warp. Stores into `slot` the weighted sum of the experts' rows for the top-k slots in `topk_mask`, for
 * the chunks from `first` to before `end`. */
OH_INLINE void oh_return_sum(const oh_moe_call &call, const onehop_moe_combine_t &args,
                             const oh_moe_recv_meta_t &recv_meta, uint32_t topk_mask, char *slot, uint32_t first,
                             uint32_t end)
{
    const int batch = 2;
#pragma unroll 1
    for (; first < end; first += batch) {
        oh_weighted_sum sums[batch];
#pragma unroll 1
        for (uint32_t left = topk_mask; left; left &= left - 1) {
            const char *row = oh_expert_row(call, args, oh_shfl(recv_meta.row, oh_first_lane(left)));
            oh_vector vectors[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                oh_combine_view view(call.moe, first + i);
                vectors[i] = view.has_data & (first + i < end)
                                 ? oh_load_global((const oh_vector *)(row + view.data_offset))
                                 : oh_vector{};
            }
            float weight = oh_shfl(recv_meta.weight, oh_first_lane(left));
#pragma unroll
            for (int i = 0; i < batch; i++)
                sums[i].add(vectors[i], weight);
        }
#pragma unroll
        for (int i = 0; i < batch; i++)
            if (first + i < end)
                oh_combine_view(call.moe, first + i).store(call.moe, slot, sums[i].rounded());
    }
}

/* Called by a warp. Puts one expert's row to a source on another node. The row goes in parts of one staging slot each,
 * and this warp puts the parts that start in its chunks, from `first` to before `end`. */
OH_INLINE bool oh_post_expert_row(const oh_moe_call &call, const char *row, int source, uint32_t index, uint32_t first,
                                  uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t part = OH_STAGING_SLOT_BYTES / OH_MOE_CHUNK_BYTES;
    char *slot = oh_combine_slot(moe.net_combine_slots, call, index);
#pragma unroll 1
    for (first = (first + part - 1) / part * part; first < end; first += part) {
        const uint32_t chunks = min(part, moe.combine_chunks - first), offset = first * OH_MOE_CHUNK_BYTES;
        const oh_moe_qp moe_qp(call, source, index + first / part);
        if (moe.has_checksums) {
            uint32_t lane_checksum = 0;
#pragma unroll 1
            for (uint32_t i = 0; i < chunks; i++) {
                oh_combine_view view(moe, first + i);
                uint32_t sum = view.checksum(view.has_data ? oh_load_global((const oh_vector *)(row + view.data_offset))
                                                           : oh_vector{});
                lane_checksum = oh_lane() == i ? sum : lane_checksum;
            }
            if (oh_lane() < chunks) /* if this store fails, so does the put below */
                oh_net_store<sizeof lane_checksum>(
                    moe_qp.qp, slot + oh_combine_view(moe, first + oh_lane()).checksum_offset, {{lane_checksum}});
            __syncwarp(); /* the checksums' WQEs are posted before the put's add */
        }
        if (!moe_qp.warp_put(slot + offset, row + offset,
                             min(moe.combine_bytes - offset, (uint32_t)OH_STAGING_SLOT_BYTES),
                             moe.net_chunks_arrived + index, chunks))
            return false;
    }
    return true;
}

/* Called by a warp. If this PE received `token` from `source`, returns the chunks from `first` to before `end` of its
 * results: one sum for all its local experts, or each expert's row. */
template <bool kNetwork>
OH_INLINE bool oh_return_token(const oh_moe_call &call, const onehop_moe_combine_t &args, int source, uint32_t token,
                               uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const oh_moe_recv_meta_t recv_meta = oh_bit_cast<oh_moe_recv_meta_t>(
        oh_load_global((const oh_vector *)moe.recv_meta + (source * moe.max_tokens + token) * moe.top_k +
                       min(oh_lane(), moe.top_k - 1)));
    const bool is_via_net = kNetwork && !call.is_on_nvlink(source);
    uint32_t topk_mask = oh_ballot(oh_list_has(call, source, OH_MOE_LIST_OF_PE, token) & (oh_lane() < moe.top_k) &
                                   (recv_meta.row != OH_MOE_NO_ROW));
#pragma unroll 1
    for (uint32_t summed_mask; topk_mask; topk_mask -= summed_mask) {
        summed_mask = recv_meta.is_summed ? topk_mask : topk_mask & -topk_mask;
        uint32_t slot = oh_shfl(recv_meta.slot, oh_first_lane(topk_mask)), index = token * moe.top_k + slot;
        if (is_via_net && !recv_meta.is_summed) {
            if (!oh_post_expert_row(call, oh_expert_row(call, args, oh_shfl(recv_meta.row, oh_first_lane(topk_mask))),
                                    source, oh_place_of(call, source) + index, first, end))
                return false;
            continue;
        }
        if (is_via_net)
            index = (moe.routes[source].inbound_index * moe.max_tokens + token) * moe.relay_slots_per_token + slot;
        char *area = is_via_net ? call.peer_ptr(moe.routes[source].inbound_relay, moe.relay_combine_slots)
                                : call.peer_ptr(source, moe.combine_slots);
        oh_return_sum(call, args, recv_meta, summed_mask, oh_combine_slot(area, call, index), first, end);
    }
    return true;
}

/* The SEND phase, called by every warp. It waits for no peer. Rows for other nodes go first, because they take
 * longest. */
template <bool kNetwork>
OH_INLINE bool oh_combine_send(const oh_moe_call &call, const onehop_moe_combine_t &args, uint32_t token_bound)
{
    const uint32_t n_pes = call.dev.n_pes, n_net_pes = kNetwork ? n_pes - __popcll(call.moe.nvlink_pes) : 0;
    bool ok = true;
#pragma unroll 1
    for (uint32_t done = 0, count; done < n_pes && ok; done += count) {
        count = n_net_pes && !done ? n_net_pes : n_pes - n_net_pes;
        ok = oh_distribute_rows<7>(
            token_bound * count, call.moe.combine_chunks, [&](uint32_t i, uint32_t first, uint32_t end) {
                uint32_t nth = done + (i + call.dev.pe + 1) % count;
                return oh_return_token<kNetwork>(call, args, kNetwork ? call.moe.routes[nth].send_order : nth,
                                                 i / count, first, end);
            });
    }
    return ok;
}

/* ---- Receiving ---- */

/* The rows that come back for one token, to its source or to a relay. Lane k handles top-k slot k. `topk_mask` has the
 * top-k slots for which a row is due, and `net_mask` those whose row comes from the NIC. */
template <bool kNetwork> struct oh_returned_rows {
    const oh_moe_call &call;
    const oh_moe_combine_source_t *combine_sources;
    oh_moe_combine_source_t combine_source;
    uint32_t topk_mask, net_mask;
    char *slot;
    float weight = 1;

    /* `first_slot` is the index of the token's first slot, in `area` and in this PE's `net_combine_slots`. */
    OH_INLINE oh_returned_rows(const oh_moe_call &call, const oh_moe_combine_source_t *combine_sources, char *area,
                               uint32_t first_slot)
        : call(call), combine_sources(combine_sources),
          combine_source(oh_bit_cast<oh_moe_combine_source_t>(
              oh_load_global((const uint64_t *)combine_sources + min(oh_lane(), call.moe.top_k - 1))))
    {
        combine_source.leader = oh_lane() < call.moe.top_k ? combine_source.leader : (unsigned char)OH_MOE_NO_LEADER;
        topk_mask = oh_ballot(combine_source.leader == oh_lane());
        net_mask = kNetwork ? topk_mask & oh_ballot(combine_source.is_via_net) : 0;
        slot = kNetwork && combine_source.is_via_net
                   ? call.landed_from(combine_source.pe,
                                      oh_combine_slot(call.moe.net_combine_slots, call, net_index(first_slot)))
                   : oh_combine_slot(area, call, first_slot + combine_source.slot);
    }

    OH_INLINE uint32_t net_index(uint32_t first_slot) const
    {
        return oh_place_of(call, call.dev.pe) + first_slot + combine_source.slot;
    }

    /* Waits until the token's rows from other nodes have arrived whole. */
    OH_INLINE bool await_net(uint32_t first_slot) const
    {
        bool has_arrived = true;
        if (net_mask >> oh_lane() & 1) {
            const uint64_t *arrived =
                call.landed_from(combine_source.pe, call.moe.net_chunks_arrived + net_index(first_slot));
            has_arrived = call.await(
                OH_MOE_AWAITED_NET_RETURN,
                [&] { return (uint32_t)oh_load_acquire(arrived) == combine_source.chunks_due; },
                [&] { return combine_source.pe; });
        }
        __syncwarp(); /* shows all lanes the row that each lane has acquired */
        return !oh_ballot(!has_arrived);
    }

    /* Compares a chunk with the checksum that its sender stored. On NVLink the checksum is awaited and reset like the
     * data. */
    OH_INLINE bool matches_checksum(const oh_combine_view &view, uint32_t topk_slot, const oh_vector &data) const
    {
        const bool is_via_net = net_mask >> topk_slot & 1;
        const oh_moe_wait_t what = is_via_net ? OH_MOE_AWAITED_NET_RETURN : OH_MOE_AWAITED_RETURN;
        uint32_t *word = (uint32_t *)(slot + view.checksum_offset), sum = view.checksum(data), sent;
        bool matches = true;
        if (oh_lane() == topk_slot) {
            matches = call.await(
                          what, [&] { return (sent = oh_load_relaxed(word)) != OH_SENTINEL || is_via_net; },
                          [&] { return combine_source.pe; }) &&
                      (sent == sum || call.refuse_corrupt(what, combine_source.pe));
            if (!is_via_net)
                oh_store_relaxed(word, OH_SENTINEL);
        }
        return !oh_ballot(!matches);
    }

    /* Waits for one chunk of the rows of the first kCount top-k slots in the mask `left`, adds them to `sum` in order,
     * and removes them from `left`. */
    template <int kCount>
    OH_INLINE bool add_batch(const oh_combine_view &view, uint32_t &left, oh_weighted_sum &sum) const
    {
        oh_vector *slots[kCount], parts[kCount];
        bool is_polled[kCount];
        uint32_t rest = left, missing = 0;
#pragma unroll
        for (int i = 0; i < kCount; i++, rest &= rest - 1) {
            slots[i] = (oh_vector *)(oh_shfl((uint64_t)slot, oh_first_lane(rest ? rest : left)) + view.data_offset);
            is_polled[i] = view.has_data & ((rest & -rest & ~net_mask) != 0);
        }
        auto poll = [&] {
#pragma unroll
            for (int i = 0; i < kCount; i++)
                parts[i] = view.has_data & (i < __popc(left)) ? oh_load_relaxed(slots[i]) : oh_vector{};
            missing = 0;
#pragma unroll
            for (int i = 0; i < kCount; i++)
                missing |= (is_polled[i] & oh_is_incomplete(parts[i])) << i;
            return !missing;
        };
        /* Lanes time out one by one, so they cannot shuffle. Each loads the absent PE's number again. */
        auto absent = [&] {
            uint32_t mask = left;
            for (; !(missing & 1); missing /= 2)
                mask &= mask - 1;
            return combine_sources[oh_first_lane(mask)].pe;
        };
        if (oh_ballot(!call.await(OH_MOE_AWAITED_RETURN, poll, absent)))
            return false;
#pragma unroll
        for (int i = 0; i < kCount; i++, left &= left - 1) {
            if (!left)
                break;
            /* The kernel's end, or oh_moe_grid_sync, shows this reset to the peers before this PE sends or relays the
             * next dispatch. The slot's next writer awaits a row of that dispatch first. */
            if (is_polled[i])
                oh_store_relaxed(slots[i], oh_filled_with(OH_SENTINEL));
            if (call.moe.has_checksums && !matches_checksum(view, oh_first_lane(left), parts[i]))
                return false;
            sum.add(parts[i], oh_shfl(weight, oh_first_lane(left)));
        }
        return true;
    }

    /* Sets `result` to one chunk of the token's sum, or to 0 if the token has no expert. After a failure it returns
     * false, and leaves `result` alone. */
    OH_INLINE bool add(const oh_combine_view &view, oh_vector *result) const
    {
        oh_weighted_sum sum;
#pragma unroll 1
        for (uint32_t left = topk_mask; left;)
            if (!add_batch<4>(view, left, sum))
                return false;
        *result = topk_mask ? sum.rounded() : oh_vector{};
        return true;
    }
};

/* Called by one lane of a relay. Puts the node's total for `token` to the token's source. */
OH_INLINE bool oh_post_sum(const oh_moe_call &call, int source, uint32_t served_index, uint32_t token)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t index = served_index * moe.max_tokens + token;
    const uint32_t slot =
        oh_place_of(call, source) + token * moe.top_k + moe.relay_combine_sources[index * moe.top_k].return_slot;
    return oh_moe_qp(call, source, token / 16)
        .put(oh_combine_slot(moe.net_combine_slots, call, slot), oh_combine_slot(moe.staged_sums, call, index),
             moe.has_checksums ? moe.combine_stride : moe.combine_bytes, moe.net_chunks_arrived + slot,
             moe.combine_chunks);
}

/* Called by a warp of a relay. Adds the sums that this node's PEs return for `token`, for the chunks from `first` to
 * before `end`, and stages the total. The warp that completes a token group puts all the group's totals. */
OH_INLINE bool oh_relay_sum(const oh_moe_call &call, uint32_t served_index, uint32_t token, uint32_t first,
                            uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const int source = moe.routes[served_index].served_source;
    const uint32_t index = served_index * moe.max_tokens + token;
    const oh_returned_rows<false> rows(call, moe.relay_combine_sources + index * moe.top_k, moe.relay_combine_slots,
                                       index * moe.relay_slots_per_token);
    const uint32_t token_group = token / 32, tokens = oh_listed_tokens(call, source, OH_MOE_LIST_OF_RELAY, token_group);
    if (!(tokens >> token % 32 & 1) || !rows.topk_mask)
        return true;
    char *staged = oh_combine_slot(moe.staged_sums, call, index);
#pragma unroll 1
    for (uint32_t chunk = first; chunk < end; chunk++) {
        oh_combine_view view(moe, chunk);
        oh_vector sum;
        if (!rows.add(view, &sum))
            return false;
        view.store(moe, staged, sum);
    }
    return !oh_completes_staging(oh_staged_chunks_of(moe, served_index, token_group), end - first,
                                 __popc(tokens) * moe.combine_chunks) ||
           !oh_ballot(tokens >> oh_lane() & 1 &&
                      !oh_post_sum(call, source, served_index, 32 * token_group + oh_lane()));
}

/* Called by a warp. Writes the chunks from `first` to before `end` of one token of `out`. A chunk that lacks a
 * contribution becomes NaN, as do all chunks if `ok` is false. Returns false after a failure. */
template <bool kNetwork>
OH_INLINE bool oh_sum_token(const oh_moe_call &call, const onehop_moe_combine_t &args, bool ok, uint32_t token,
                            uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t first_slot = token * moe.top_k;
    float weight = args.topk_weights ? args.topk_weights[first_slot + min(oh_lane(), moe.top_k - 1)] : 1;
    oh_returned_rows<kNetwork> rows(call, moe.combine_sources + first_slot, moe.combine_slots, first_slot);
    if (args.topk_weights && ok)
        rows.weight = oh_merged_weight(weight, rows.combine_source.leader);
    ok = ok && (!rows.net_mask || rows.await_net(first_slot));
#pragma unroll 1
    for (uint32_t chunk = first; chunk < end; chunk++) {
        oh_combine_view view(moe, chunk);
        oh_vector sum = oh_filled_with(OH_SUBSTITUTE_NAN);
        ok = ok && rows.add(view, &sum);
        if (view.has_data)
            oh_store_global((oh_vector *)((char *)args.out + (uint64_t)token * moe.combine_bytes + view.data_offset),
                            sum);
    }
    return ok;
}

/* The RECV phase, called by every thread of every block. `ok` is false in a warp that has already failed. A relay sends
 * its node's totals before it adds its own tokens, since other PEs wait for them. */
template <bool kNetwork>
OH_INLINE void oh_combine_receive(const oh_moe_call &call, const onehop_moe_combine_t &args, uint32_t token_bound,
                                  bool ok)
{
    const onehop_moe_internal &moe = call.moe;
    if (kNetwork && ok)
        ok = oh_distribute_rows(token_bound * moe.n_served, moe.combine_chunks,
                                [&](uint32_t i, uint32_t first, uint32_t end) {
                                    return oh_relay_sum(call, i % moe.n_served, i / moe.n_served, first, end);
                                });
    oh_distribute_rows(args.n_tokens, moe.combine_chunks, [&](uint32_t token, uint32_t first, uint32_t end) {
        ok = oh_sum_token<kNetwork>(call, args, ok, token, first, end);
        return true;
    });
    if (kNetwork && __syncthreads_and(ok))
        oh_moe_quiet(call);
}

#endif
