/* Combine. Each PE pushes one weighted sum for each token that it holds, or each expert's row, to the slot
 * [token][rank] of the token's source, which adds them in order of rank. Sums for another node meet at its relay. */
#ifndef ONEHOP_DEVICE_MOE_COMBINE_CUH
#define ONEHOP_DEVICE_MOE_COMBINE_CUH
#include "dispatch.cuh"

OH_INLINE char *oh_return_in(char *area, const oh_moe_call &call, uint32_t index)
{
    return area + (uint64_t)index * call.moe.back_stride;
}

/* This lane's 8 channels of a piece. It starts from -0, so that a sum of -0 stays -0. */
struct oh_weighted_sum {
    float channels[8] = {-0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f, -0.0f};

    OH_INLINE void add(const oh_vector &term, float weight)
    {
#pragma unroll
        for (int i = 0; i < 8; i++)
            channels[i] = __fmaf_rn(weight, oh_float_from_bf16(term.word[i / 2], i % 2), channels[i]);
    }

    OH_INLINE oh_vector rounded() const
    {
        oh_vector vector;
#pragma unroll
        for (int i = 0; i < 4; i++)
            vector.word[i] = oh_round_to_bf16_pair(channels[2 * i], channels[2 * i + 1]);
        return oh_without_sentinel(vector);
    }
};

/* This lane's share of one piece of a returned row. */
struct oh_return_place {
    uint32_t data_at, checksum_at;
    bool has_data;

    OH_INLINE oh_return_place(const onehop_moe_internal &moe, uint32_t piece)
        : data_at(piece * OH_MOE_PIECE_BYTES + oh_lane() * sizeof(oh_vector)),
          checksum_at(moe.back_pieces * OH_MOE_PIECE_BYTES + piece * sizeof(uint32_t)),
          has_data(data_at < moe.back_bytes)
    {
    }

    OH_INLINE uint32_t checksum(const oh_vector &data) const
    {
        return oh_checksum_of(has_data ? data : oh_vector{});
    }

    OH_INLINE void store(const onehop_moe_internal &moe, char *row, const oh_vector &data) const
    {
        if (has_data)
            oh_store_relaxed((oh_vector *)(row + data_at), data);
        if (!moe.has_checksums)
            return;
        uint32_t sum = checksum(data);
        if (oh_lane() == 0)
            oh_store_relaxed((uint32_t *)(row + checksum_at), sum);
    }
};

/* ---- Sending. Lane k has rank k of the token's top-k. ---- */

OH_INLINE const char *oh_expert_row(const oh_moe_call &call, const onehop_moe_combine_t &args, uint32_t row)
{
    return (const char *)args.expert_out + (uint64_t)row * call.moe.back_bytes;
}

/* Sends the weighted sum of the rows that `ranks` hold. */
OH_INLINE void oh_return_sum(const oh_moe_call &call, const onehop_moe_combine_t &args, const oh_moe_held_t &held,
                             uint32_t ranks, char *slot, uint32_t first, uint32_t end)
{
    const int batch = 2;
#pragma unroll 1
    for (; first < end; first += batch) {
        oh_weighted_sum sums[batch];
#pragma unroll 1
        for (uint32_t left = ranks; left; left &= left - 1) {
            const char *row = oh_expert_row(call, args, oh_from_lane(held.row, oh_first_of(left)));
            oh_vector terms[batch];
#pragma unroll
            for (int i = 0; i < batch; i++) {
                oh_return_place place(call.moe, first + i);
                terms[i] = place.has_data & (first + i < end) ? oh_load_global((const oh_vector *)(row + place.data_at))
                                                              : oh_vector{};
            }
            float weight = oh_from_lane(held.weight, oh_first_of(left));
#pragma unroll
            for (int i = 0; i < batch; i++)
                sums[i].add(terms[i], weight);
        }
#pragma unroll
        for (int i = 0; i < batch; i++)
            if (first + i < end)
                oh_return_place(call.moe, first + i).store(call.moe, slot, sums[i].rounded());
    }
}

/* Puts those parts of an expert's row that start among the pieces. A part is what the network stages at a time. */
OH_INLINE bool oh_post_expert_row(const oh_moe_call &call, const char *row, int source, uint32_t index, uint32_t first,
                                  uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t part = OH_STAGING_SLOT_BYTES / OH_MOE_PIECE_BYTES;
    char *slot = oh_return_in(moe.far_returns, call, index);
#pragma unroll 1
    for (first = (first + part - 1) / part * part; first < end; first += part) {
        const uint32_t pieces = min(part, moe.back_pieces - first), at = first * OH_MOE_PIECE_BYTES;
        const oh_moe_queue queue(call, source, index + first / part);
        if (moe.has_checksums) {
            uint32_t own = 0;
#pragma unroll 1
            for (uint32_t i = 0; i < pieces; i++) {
                oh_return_place place(moe, first + i);
                uint32_t sum = place.checksum(place.has_data ? oh_load_global((const oh_vector *)(row + place.data_at))
                                                             : oh_vector{});
                own = oh_lane() == i ? sum : own;
            }
            if (oh_lane() < pieces) /* if this fails, so does the put */
                oh_net_store<sizeof own>(queue.qp, slot + oh_return_place(moe, first + oh_lane()).checksum_at, {{own}});
            __syncwarp(); /* the checksums are in the ring before the signal */
        }
        if (!queue.put_together(slot + at, row + at, min(moe.back_bytes - at, (uint32_t)OH_STAGING_SLOT_BYTES),
                                moe.returns_arrived + index, pieces))
            return false;
    }
    return true;
}

template <bool kNetwork>
OH_INLINE bool oh_return_token(const oh_moe_call &call, const onehop_moe_combine_t &args, int source, uint32_t token,
                               uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const oh_moe_held_t held = oh_bit_cast<oh_moe_held_t>(oh_load_global(
        (const oh_vector *)moe.held + (source * moe.max_tokens + token) * moe.top_k + min(oh_lane(), moe.top_k - 1)));
    const bool is_far = kNetwork && !call.is_near(source);
    uint32_t ranks = oh_lanes_where(oh_list_has(call, source, OH_MOE_LIST_OF_PE, token) & (oh_lane() < moe.top_k) &
                                    (held.row != OH_MOE_NO_ROW));
#pragma unroll 1
    for (uint32_t together; ranks; ranks -= together) {
        together = held.is_summed ? ranks : ranks & -ranks;
        uint32_t slot = oh_from_lane(held.slot, oh_first_of(ranks)), index = token * moe.top_k + slot;
        if (is_far && !held.is_summed) {
            if (!oh_post_expert_row(call, oh_expert_row(call, args, oh_from_lane(held.row, oh_first_of(ranks))), source,
                                    index, first, end))
                return false;
            continue;
        }
        if (is_far)
            index = (moe.routes[source].it_is_served_as * moe.max_tokens + token) * moe.relay_slots + slot;
        char *area =
            is_far ? call.on_near(moe.routes[source].its_relay, moe.relay_returns) : call.on_near(source, moe.returns);
        oh_return_sum(call, args, held, together, oh_return_in(area, call, index), first, end);
    }
    return true;
}

template <bool kNetwork>
OH_INLINE bool oh_combine_send(const oh_moe_call &call, const onehop_moe_combine_t &args, uint32_t token_bound)
{
    const uint32_t n_pes = call.dev.n_pes, n_far = kNetwork ? n_pes - __popcll(call.moe.near_pes) : 0;
    bool is_well = true;
#pragma unroll 1
    for (uint32_t done = 0, count; done < n_pes && is_well;
         done += count) { /* other nodes first, as they take longest */
        count = n_far && !done ? n_far : n_pes - n_far;
        is_well =
            oh_share_rows<7>(token_bound * count, call.moe.back_pieces, [&](uint32_t i, uint32_t first, uint32_t end) {
                uint32_t nth = done + (i + call.dev.pe + 1) % count;
                return oh_return_token<kNetwork>(call, args, kNetwork ? call.moe.routes[nth].nth_farthest : nth,
                                                 i / count, first, end);
            });
    }
    return is_well;
}

/* ---- Receiving ---- */

/* The rows that come back for one token. Lane k has rank k. */
template <bool kNetwork> struct oh_returned_rows {
    const oh_moe_call &call;
    const oh_moe_term_t *terms;
    oh_moe_term_t term;
    uint32_t ranks, far_ranks;
    char *row;
    float weight = 1;

    /* `first_slot` is the token's in `area`, and in the far returns. */
    OH_INLINE oh_returned_rows(const oh_moe_call &call, const oh_moe_term_t *terms, char *area, uint32_t first_slot)
        : call(call), terms(terms),
          term(oh_bit_cast<oh_moe_term_t>(oh_load_global((const uint64_t *)terms + min(oh_lane(), call.moe.top_k - 1))))
    {
        term.leader = oh_lane() < call.moe.top_k ? term.leader : (unsigned char)OH_MOE_NO_TERM;
        ranks = oh_lanes_where(term.leader == oh_lane());
        far_ranks = kNetwork ? ranks & oh_lanes_where(term.is_far) : 0;
        row = oh_return_in(kNetwork && term.is_far ? call.moe.far_returns : area, call, first_slot + term.slot);
    }

    OH_INLINE bool await_far(uint32_t first_slot) const
    {
        const uint64_t *arrived = call.moe.returns_arrived + first_slot + term.slot;
        bool has_arrived =
            !(far_ranks >> oh_lane() & 1) ||
            call.await(
                OH_MOE_AWAITED_FAR_RETURN, [&] { return (uint32_t)oh_load_acquire(arrived) == term.pieces; },
                [&] { return term.pe; });
        __syncwarp(); /* shows every lane the rows that each has acquired */
        return !oh_lanes_where(!has_arrived);
    }

    OH_INLINE bool matches_checksum(const oh_return_place &place, uint32_t rank, const oh_vector &data) const
    {
        const bool is_far = far_ranks >> rank & 1;
        const oh_moe_wait_t what = is_far ? OH_MOE_AWAITED_FAR_RETURN : OH_MOE_AWAITED_RETURN;
        uint32_t *word = (uint32_t *)(row + place.checksum_at), sum = place.checksum(data), sent;
        bool matches = true;
        if (oh_lane() == rank) {
            matches = call.await(
                          what, [&] { return (sent = oh_load_relaxed(word)) != OH_SENTINEL || is_far; },
                          [&] { return term.pe; }) &&
                      (sent == sum || call.refuse_corrupt(what, term.pe));
            if (!is_far)
                oh_store_relaxed(word, OH_SENTINEL);
        }
        return !oh_lanes_where(!matches);
    }

    /* Adds the piece of the first kCount ranks in `left`, and takes them out. */
    template <int kCount>
    OH_INLINE bool add_some(const oh_return_place &place, uint32_t &left, oh_weighted_sum &sum) const
    {
        oh_vector *slots[kCount], parts[kCount];
        bool is_polled[kCount];
        uint32_t rest = left, missing = 0;
#pragma unroll
        for (int i = 0; i < kCount; i++, rest &= rest - 1) {
            slots[i] = (oh_vector *)(oh_from_lane((uint64_t)row, oh_first_of(rest ? rest : left)) + place.data_at);
            is_polled[i] = place.has_data & ((rest & -rest & ~far_ranks) != 0);
        }
        auto poll = [&] {
#pragma unroll
            for (int i = 0; i < kCount; i++)
                parts[i] = place.has_data & (i < __popc(left)) ? oh_load_relaxed(slots[i]) : oh_vector{};
            missing = 0;
#pragma unroll
            for (int i = 0; i < kCount; i++)
                missing |= (is_polled[i] & oh_is_incomplete(parts[i])) << i;
            return !missing;
        };
        auto absent = [&] { /* lanes time out singly, and so cannot shuffle */
                            uint32_t rank = left;
                            for (; !(missing & 1); missing /= 2)
                                rank &= rank - 1;
                            return terms[oh_first_of(rank)].pe;
        };
        if (oh_lanes_where(!call.await(OH_MOE_AWAITED_RETURN, poll, absent)))
            return false;
#pragma unroll
        for (int i = 0; i < kCount; i++, left &= left - 1) {
            if (!left)
                break;
            if (is_polled[i]) /* the end of this kernel shows that to the sender, which first awaits our next dispatch
                               */
                oh_store_relaxed(slots[i], oh_filled_with(OH_SENTINEL));
            if (call.moe.has_checksums && !matches_checksum(place, oh_first_of(left), parts[i]))
                return false;
            sum.add(parts[i], oh_from_lane(weight, oh_first_of(left)));
        }
        return true;
    }

    OH_INLINE bool add(const oh_return_place &place, oh_vector *result) const
    {
        oh_weighted_sum sum;
#pragma unroll 1
        for (uint32_t left = ranks; left;)
            if (!add_some<4>(place, left, sum))
                return false;
        *result = ranks ? sum.rounded() : oh_vector{};
        return true;
    }
};

OH_INLINE bool oh_post_sum(const oh_moe_call &call, int source, uint32_t served, uint32_t token)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t index = served * moe.max_tokens + token;
    const uint32_t slot = token * moe.top_k + moe.relay_terms[index * moe.top_k].return_rank;
    return oh_moe_queue(call, source, token / 16)
        .put(oh_return_in(moe.far_returns, call, slot), oh_return_in(moe.staged_returns, call, index),
             moe.has_checksums ? moe.back_stride : moe.back_bytes, moe.returns_arrived + slot, moe.back_pieces);
}

OH_INLINE bool oh_relay_sum(const oh_moe_call &call, uint32_t served, uint32_t token, uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const int source = moe.routes[served].nth_served;
    const uint32_t index = served * moe.max_tokens + token;
    const oh_returned_rows<false> rows(call, moe.relay_terms + index * moe.top_k, moe.relay_returns,
                                       index * moe.relay_slots);
    const uint32_t chunk = token / 32, tokens = oh_listed_tokens(call, source, OH_MOE_LIST_OF_RELAY, chunk);
    if (!(tokens >> token % 32 & 1) || !rows.ranks)
        return true;
    char *staged = oh_return_in(moe.staged_returns, call, index);
#pragma unroll 1
    for (uint32_t piece = first; piece < end; piece++) {
        oh_return_place place(moe, piece);
        oh_vector sum;
        if (!rows.add(place, &sum))
            return false;
        place.store(moe, staged, sum);
    }
    return !oh_completes_staging(oh_staged_pieces_of(moe, served, chunk), end - first,
                                 __popc(tokens) * moe.back_pieces) ||
           !oh_lanes_where(tokens >> oh_lane() & 1 && !oh_post_sum(call, source, served, 32 * chunk + oh_lane()));
}

/* Gives whether all is still well. What is missing becomes NaN. */
template <bool kNetwork>
OH_INLINE bool oh_sum_token(const oh_moe_call &call, const onehop_moe_combine_t &args, bool is_well, uint32_t token,
                            uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t first_slot = token * moe.top_k;
    float weight = args.topk_weights ? args.topk_weights[first_slot + min(oh_lane(), moe.top_k - 1)] : 1;
    oh_returned_rows<kNetwork> rows(call, moe.terms + first_slot, moe.returns, first_slot);
    if (args.topk_weights && is_well)
        rows.weight = oh_merged_weight(weight, rows.term.leader);
    is_well = is_well && (!rows.far_ranks || rows.await_far(first_slot));
#pragma unroll 1
    for (uint32_t piece = first; piece < end; piece++) {
        oh_return_place place(moe, piece);
        oh_vector sum = oh_filled_with(OH_SUBSTITUTE_NAN);
        is_well = is_well && rows.add(place, &sum);
        if (place.has_data)
            oh_store_global((oh_vector *)((char *)args.out + (uint64_t)token * moe.back_bytes + place.data_at), sum);
    }
    return is_well;
}

/* By whole blocks, whose warps may already have failed. */
template <bool kNetwork>
OH_INLINE void oh_combine_receive(const oh_moe_call &call, const onehop_moe_combine_t &args, uint32_t token_bound,
                                  bool is_well)
{
    const onehop_moe_internal &moe = call.moe;
    if (kNetwork && is_well)
        is_well =
            oh_share_rows(token_bound * moe.n_served, moe.back_pieces, [&](uint32_t i, uint32_t first, uint32_t end) {
                return oh_relay_sum(call, i % moe.n_served, i / moe.n_served, first, end);
            });
    oh_share_rows(args.n_tokens, moe.back_pieces, [&](uint32_t token, uint32_t first, uint32_t end) {
        is_well = oh_sum_token<kNetwork>(call, args, is_well, token, first, end);
        return true;
    });
    if (kNetwork && __syncthreads_and(is_well))
        oh_moe_finish_requests(call);
}

#endif
