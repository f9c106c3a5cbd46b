/* Dispatch. A token goes once to each PE that has one of its experts, into the slot [source][token]; the receiver
 * copies it to each expert's rows. To another node it goes once, to a relay that passes it on over NVLink. */
#ifndef ONEHOP_DEVICE_MOE_DISPATCH_CUH
#define ONEHOP_DEVICE_MOE_DISPATCH_CUH
#include "chunk.cuh"
#include "tables.cuh"

/* The words of a topk_slot in the header. */
enum { OH_HEADER_EXPERT, OH_HEADER_WEIGHT, OH_HEADER_IS_SUMMED };

/* `pes` names a PE in each of `lanes`. */
OH_INLINE void oh_fan_out(const oh_moe_call &call, char *row, const oh_dispatch_view &view, const oh_moe_chunk &encoded,
                          uint32_t lanes, int pes)
{
#pragma unroll 1
    for (; lanes; lanes &= lanes - 1)
        view.store(call.peer_ptr(oh_shfl(pes, oh_first_lane(lanes)), row), encoded);
}

/* ---- Sending. Lane k has topk_slot k of the token's top-k. ---- */

struct oh_token_input {
    oh_vector channels[2];
    uint32_t word; /* a given scale, or a weight */

    static OH_INLINE bool is_quantised_here(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
    {
        return call.moe.n_scales && !args.x_scales;
    }

    OH_INLINE oh_token_input(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token, uint32_t chunk)
    {
        const onehop_moe_internal &moe = call.moe;
        oh_dispatch_view view(moe, chunk);
        bool is_header = chunk == moe.dispatch_chunks, has_channels = view.has_data & !is_header;
        bool quantises = is_quantised_here(call, args);
        auto *x = (const oh_vector *)((const char *)args.x +
                                      ((uint64_t)token * moe.dispatch_bytes + view.data_offset << quantises));
        auto *words = is_header ? (const uint32_t *)args.topk_weights : (const uint32_t *)args.x_scales;
        channels[0] = has_channels ? oh_load_global(x) : oh_vector{};
        channels[1] = has_channels & quantises ? oh_load_global(x + 1) : oh_vector{};
        word = (is_header ? view.has_data : view.has_scale) & (words != nullptr)
                   ? oh_load_global(
                         words + (is_header ? token * moe.top_k + oh_lane() : token * moe.n_scales + view.scale(moe)))
                   : __float_as_uint(1);
    }
};

OH_INLINE bool oh_is_summed(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    return args.topk_weights || call.moe.is_rank_major;
}

OH_INLINE oh_moe_chunk oh_make_chunk(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t chunk,
                                     const oh_token_input &input, int expert)
{
    if (chunk == call.moe.dispatch_chunks)
        return {{{(uint32_t)(expert + 1), input.word, oh_is_summed(call, args), 0}}, 0};
    if (!oh_token_input::is_quantised_here(call, args))
        return {input.channels[0], input.word};
    oh_moe_chunk quantised = oh_quantise_chunk(input.channels, call.moe.scale_format);
    if (call.moe.scale_format == ONEHOP_MOE_SCALE_UE8M0)
        quantised.trailer = oh_packed_exponents(oh_dispatch_view(call.moe, chunk), quantised.trailer);
    return quantised;
}

/* `hop` is the PE to which this topk_slot's token went. */
template <bool kNetwork>
OH_INLINE void oh_record_combine_sources(const oh_moe_call &call, uint32_t token, bool is_summed, int expert,
                                         int next_hop)
{
    uint32_t topk_slot = oh_lane(), leader = oh_match_leader(is_summed ? next_hop : expert);
    if (topk_slot >= call.moe.top_k)
        return;
    oh_moe_combine_source_t *combine_source = call.moe.combine_sources + token * call.moe.top_k + topk_slot;
    bool is_via_net = kNetwork && expert >= 0 && !call.is_on_nvlink(next_hop);
    *combine_source = {
        (unsigned char)(is_summed ? next_hop : call.pe_of(expert)),
        (unsigned char)(expert < 0 ? (uint32_t)OH_MOE_NO_LEADER : leader),
        (unsigned char)topk_slot,
        is_via_net,
        {kNetwork ? combine_source->chunks_due + (is_via_net && leader == topk_slot ? call.moe.combine_chunks : 0)
                  : 0}};
}

template <bool kNetwork>
OH_INLINE bool oh_send_token(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token, uint32_t first,
                             uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    oh_token_input input(call, args, token, first);
    int expert = max(oh_load_expert(moe, args.topk_ids, token, min(oh_lane(), moe.top_k - 1)), OH_NO_EXPERT);
    expert = oh_lane() < moe.top_k ? expert : OH_NO_EXPERT;
    int next_hop = expert < 0 ? -1 : call.pe_of(expert);
    bool is_via_net = kNetwork && expert >= 0 && !call.is_on_nvlink(next_hop);
    next_hop = is_via_net ? moe.routes[next_hop].outbound_relay : next_hop;
    bool leads = (oh_match_leader(next_hop) == oh_lane()) & (expert >= 0);
    uint32_t nvlink_lanes = oh_ballot(leads & !is_via_net), net_lanes = kNetwork ? oh_ballot(leads & is_via_net) : 0;
#pragma unroll 1
    for (uint32_t chunk = first; chunk < end && nvlink_lanes | net_lanes; chunk++) {
        oh_dispatch_view view(moe, chunk);
        oh_moe_chunk encoded = oh_encode_chunk(moe, view, oh_make_chunk(call, args, chunk, input, expert));
        if (chunk + 1 < end)
            input = oh_token_input(call, args, token, chunk + 1);
        oh_fan_out(call, oh_dispatch_slot(moe.dispatch_slots, call, call.dev.pe, token), view, encoded, nvlink_lanes,
                   next_hop);
        if (net_lanes)
            view.store(oh_dispatch_slot(moe.staged_rows, call, 0, token), encoded);
    }
    if (end > moe.dispatch_chunks)
        oh_record_combine_sources<kNetwork>(call, token, oh_is_summed(call, args), expert, next_hop);
    return !kNetwork || oh_stage_token_group(call, args.n_tokens, token / 32, end - first);
}

template <bool kNetwork> OH_INLINE bool oh_dispatch_send(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    if (oh_moe_warp() == 0 && oh_lane() == 0) {
        call.moe.state->n_tokens = args.n_tokens;
        call.moe.state->is_summed = oh_is_summed(call, args);
    }
    return oh_send_tables<kNetwork>(call, args) &&
           oh_distribute_rows(args.n_tokens, call.moe.dispatch_chunks + 1,
                              [&](uint32_t token, uint32_t first, uint32_t end) {
                                  return oh_send_token<kNetwork>(call, args, token, first, end);
                              }) &&
           (!kNetwork || oh_distribute_tasks(1, [&](uint32_t) { return oh_post_tables(call); }));
}

/* ---- Relaying ---- */

/* The ranks of a header, and which of them are the first to name each PE in `pes`. */
struct oh_header_topk {
    int expert, pe;
    uint32_t leader, leaders;

    OH_INLINE oh_header_topk(const oh_moe_call &call, const oh_moe_chunk &header, uint64_t pes)
    {
        expert = oh_lane() < call.moe.top_k ? (int)header.data.word[OH_HEADER_EXPERT] - 1 : OH_NO_EXPERT;
        pe = expert < 0 ? -1 : call.pe_of(expert);
        leader = oh_match_leader(pe);
        leaders = oh_ballot(expert >= 0 && leader == oh_lane() && pes >> pe & 1);
    }

    /* Where the relay takes the sum from this topk_slot's PE. */
    OH_INLINE uint32_t relay_slot() const
    {
        return __popc(leaders & ((1u << leader) - 1));
    }
};

OH_INLINE bool oh_relay_token(const oh_moe_call &call, uint32_t served_index, uint32_t token, uint32_t first,
                              uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const int source = moe.routes[served_index].served_source;
    if (!oh_list_has(call, source, OH_MOE_LIST_OF_RELAY, token))
        return true;
    const uint64_t *arrived = moe.rows_arrived + served_index * moe.n_token_groups + token / 32;
    auto has_arrived = [&] { return oh_load_acquire(arrived) == call.round + 1; }; /* and shows the row */
    if (oh_ballot(!call.await(OH_MOE_AWAITED_ROW, has_arrived, [&] { return source; })))
        return false;
    const char *row = oh_dispatch_slot(moe.relay_dispatch_slots, call, served_index, token);
    const oh_dispatch_view header_view(moe, moe.dispatch_chunks);
    oh_moe_chunk next = oh_dispatch_view(moe, first).load(row);
    const oh_moe_chunk header = oh_decode_chunk(header_view.load(row));
    if (moe.has_checksums && !oh_is_intact(header_view, header))
        return call.refuse_corrupt(OH_MOE_AWAITED_ROW, source);
    const oh_header_topk topk(call, header, moe.forward_pes);
#pragma unroll 1
    for (uint32_t chunk = first; chunk < end; chunk++) {
        oh_dispatch_view view(moe, chunk);
        oh_moe_chunk encoded = next;
        if (chunk + 1 < end)
            next = oh_dispatch_view(moe, chunk + 1).load(row);
        if (moe.has_checksums && !oh_is_intact(view, oh_decode_chunk(encoded)))
            return call.refuse_corrupt(OH_MOE_AWAITED_ROW, source);
        oh_fan_out(call, oh_dispatch_slot(moe.dispatch_slots, call, source, token), view, encoded, topk.leaders,
                   topk.pe);
    }
    if (end > moe.dispatch_chunks && oh_lane() < moe.top_k) {
        bool is_source = topk.leaders >> oh_lane() & 1 && header.data.word[OH_HEADER_IS_SUMMED];
        moe.relay_combine_sources[(served_index * moe.max_tokens + token) * moe.top_k + oh_lane()] = {
            (unsigned char)topk.pe,
            (unsigned char)(is_source ? oh_lane() : (uint32_t)OH_MOE_NO_LEADER),
            (unsigned char)topk.relay_slot(),
            false,
            {oh_first_lane(topk.leaders)}};
    }
    return true;
}

/* ---- Receiving ---- */

/* The rows of the output that a token fills. Lane i has the i-th. */
struct oh_output_rows {
    uint32_t count = 0;
    uint32_t position = 0; /* the local expert, above the row's number within it */

    OH_INLINE bool find(const oh_moe_call &call, uint32_t token_bound, int source, uint32_t token)
    {
        const onehop_moe_internal &moe = call.moe;
        const uint32_t n_lists = moe.is_rank_major ? 1 : moe.n_local_experts;
#pragma unroll 1
        for (uint32_t first = 0; first < n_lists; first += 32) {
            oh_prefix_count prefix = oh_count_tokens_before(
                call, token_bound, moe.is_rank_major ? OH_MOE_LIST_OF_PE : OH_MOE_LIST_OF_EXPERTS + first,
                min(n_lists - first, 32u), moe.is_rank_major ? source : 0, source, token);
            if (!prefix.ok)
                return false;
            uint32_t lane_position = ((first + oh_lane()) << OH_MOE_ROW_BITS) + prefix.n_before +
                                     (moe.is_rank_major ? source * moe.max_tokens : 0);
#pragma unroll 1
            for (uint32_t lanes = oh_ballot(prefix.has_token); lanes; lanes &= lanes - 1, count++) {
                uint32_t found = oh_shfl(lane_position, oh_first_lane(lanes));
                position = oh_lane() == count ? found : position;
            }
        }
        return true;
    }

    static OH_INLINE uint32_t row_of(const oh_moe_call &call, uint32_t position)
    {
        return (position >> OH_MOE_ROW_BITS) * call.dev.n_pes * call.moe.max_tokens + position % (1 << OH_MOE_ROW_BITS);
    }

    /* With consecutive pieces, from `at(0)` on. */
    template <int kCount, class ViewOf>
    OH_INLINE void fill(const oh_moe_call &call, const onehop_moe_dispatch_t &args, ViewOf view,
                        const oh_moe_chunk (&chunks)[kCount]) const
    {
        const onehop_moe_internal &moe = call.moe;
        const uint32_t scale = view(0).scale(moe),
                       scale_stride = moe.is_rank_major ? 1 : call.dev.n_pes * moe.max_tokens;
        const uint32_t chunk_stride = scale_stride * (view(1).scale(moe) - scale);
#pragma unroll 1
        for (uint32_t nth = 0; nth < count; nth++) {
            uint32_t to = oh_shfl(position, nth), expert = to >> OH_MOE_ROW_BITS, row = to % (1 << OH_MOE_ROW_BITS);
            char *data = (char *)args.recv_x + (uint64_t)row_of(call, to) * moe.dispatch_bytes + view(0).data_offset;
            uint32_t *scales = (uint32_t *)args.recv_scales + (uint64_t)(expert * moe.n_scales + scale) * scale_stride +
                               (moe.is_rank_major ? row * moe.n_scales : row);
#pragma unroll
            for (int i = 0; i < kCount; i++) {
                if (view(i).has_data)
                    oh_store_global((oh_vector *)(data + i * OH_MOE_CHUNK_BYTES), chunks[i].data);
                if (view(i).has_scale)
                    oh_store_global(scales + i * chunk_stride, chunks[i].trailer);
            }
        }
    }
};

/* The ranks that share a leader add their weights to its own, in order. */
OH_INLINE float oh_merged_weight(float weight, uint32_t leader)
{
#pragma unroll 1
    for (uint32_t lanes = oh_ballot(leader < oh_lane()); lanes; lanes &= lanes - 1) {
        float more = oh_shfl(weight, oh_first_lane(lanes));
        weight = oh_shfl(leader, oh_first_lane(lanes)) == oh_lane() ? __fadd_rn(weight, more) : weight;
    }
    return weight;
}

/* Keeps what the combine needs of a header, and gives the caller the rest. */
template <bool kNetwork>
OH_INLINE void oh_record_recv_meta(const oh_moe_call &call, const onehop_moe_dispatch_t &args,
                                   const oh_output_rows &rows, int source, uint32_t token, const oh_moe_chunk &header)
{
    const onehop_moe_internal &moe = call.moe;
    const oh_header_topk topk(call, header, moe.forward_pes);
    const uint32_t topk_slot = oh_lane(), local = topk.expert - call.dev.pe * moe.n_local_experts,
                   index = source * moe.max_tokens + token;
    const bool is_here = topk.pe == call.dev.pe, is_summed = header.data.word[OH_HEADER_IS_SUMMED];
    const uint32_t list = moe.is_rank_major ? 0 : local, leader = oh_match_leader(is_here ? list : ~topk_slot);
    const float weight = __uint_as_float(header.data.word[OH_HEADER_WEIGHT]), merged = oh_merged_weight(weight, leader);
    uint32_t row = OH_MOE_NO_ROW;
#pragma unroll 1
    for (uint32_t i = 0; i < rows.count; i++) {
        uint32_t position = oh_shfl(rows.position, i);
        row = moe.is_rank_major || position >> OH_MOE_ROW_BITS == list ? rows.row_of(call, position) : row;
    }
    if (topk_slot < rows.count && args.recv_sources)
        args.recv_sources[rows.row_of(call, rows.position)] = index;
    if (topk_slot >= moe.top_k)
        return;
    uint32_t slot = !is_summed ? topk_slot : kNetwork && !call.is_on_nvlink(source) ? topk.relay_slot() : topk.leader;
    moe.recv_meta[index * moe.top_k + topk_slot] = {is_here && leader == topk_slot ? row : OH_MOE_NO_ROW,
                                                    is_summed && !moe.is_rank_major ? merged : 1, slot, is_summed};
    if (moe.is_rank_major && args.recv_ids)
        args.recv_ids[row * moe.top_k + topk_slot] = is_here ? local : moe.no_expert;
    if (moe.is_rank_major && args.recv_weights)
        args.recv_weights[row * moe.top_k + topk_slot] = is_here ? weight : 0;
}

template <bool kNetwork>
OH_INLINE bool oh_receive_token(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token_bound,
                                int source, uint32_t token, uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const int batch = 4;
    if (token_bound > 32 && !oh_list_has(call, source, OH_MOE_LIST_OF_PE, token)) /* else counting takes no longer */
        return true;
    oh_output_rows rows;
    if (!rows.find(call, token_bound, source, token))
        return false;
    const bool is_relayed = kNetwork && !call.is_on_nvlink(source);
    const oh_moe_wait_t what = is_relayed ? OH_MOE_AWAITED_RELAYED_ROW : OH_MOE_AWAITED_ROW;
    const int sender = is_relayed ? moe.routes[source].inbound_relay : source;
    char *row = oh_dispatch_slot(moe.dispatch_slots, call, source, token);
    if (!rows.count)
        return true;
    if (end > moe.dispatch_chunks) {
        oh_moe_chunk header[1];
        if (!oh_receive_chunks(
                call, row, [&](int) { return oh_dispatch_view(moe, moe.dispatch_chunks); }, what, sender, header))
            return false;
        oh_record_recv_meta<kNetwork>(call, args, rows, source, token, header[0]);
        end--;
    }
#pragma unroll 1
    for (; first < end; first += batch) {
        auto view = [&](int i) { return oh_dispatch_view(moe, first + i, first + i < end, false); };
        oh_moe_chunk chunks[batch];
        if (!oh_receive_chunks(call, row, view, what, sender, chunks))
            return false;
        rows.fill(call, args, view, chunks);
    }
    return true;
}

/* Marks rank-major rows as unused, for readers that go by the ids rather than the counts. */
OH_INLINE void oh_clear_ids(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t first, uint32_t end)
{
    if (call.moe.is_rank_major && args.recv_ids)
#pragma unroll 1
        for (uint32_t i = first * call.moe.top_k + oh_lane(); i < end * call.moe.top_k; i += 32)
            args.recv_ids[i] = call.moe.no_expert;
}

OH_INLINE void oh_zero_counts(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    oh_clear_ids(call, args, 0, call.dev.n_pes * call.moe.max_tokens);
    /* With its twin in oh_write_counts: either the zeros come after that warp's counts, or it sees the failure.
     * Survives mutation: the checker never lets a load pass its own thread's store. */
    oh_fence_sc_gpu();
#pragma unroll 1
    for (uint32_t i = oh_lane(); i < (call.moe.is_rank_major ? call.dev.n_pes : call.moe.n_local_experts); i += 32)
        oh_store_relaxed((uint32_t *)args.recv_counts + i, 0u);
}

/* Of one source, or of 32 experts. */
OH_INLINE bool oh_write_counts(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token_bound,
                               uint32_t list_group)
{
    const onehop_moe_internal &moe = call.moe;
    const bool per_source = moe.is_rank_major;
    const uint32_t first = per_source ? list_group : 32 * list_group,
                   n_lists = per_source ? 1 : min(moe.n_local_experts - first, 32u);
    oh_prefix_count prefix = oh_count_tokens_before(
        call, token_bound, per_source ? OH_MOE_LIST_OF_PE : OH_MOE_LIST_OF_EXPERTS + first, n_lists,
        per_source ? list_group : 0, per_source ? list_group : call.dev.n_pes - 1, OH_MOE_MAX_TOKENS);
    if (!prefix.ok)
        return false;
    if (oh_lane() < n_lists)
        oh_store_relaxed((uint32_t *)args.recv_counts + first + oh_lane(), prefix.n_before);
    oh_clear_ids(call, args, list_group * moe.max_tokens + prefix.n_before, (list_group + 1) * moe.max_tokens);
    oh_fence_sc_gpu(); /* Survives mutation: as its twin in oh_zero_counts. */
    return !oh_ballot(oh_status(call.dev) != ONEHOP_OK);
}

/* By whole blocks, whose warps may already have failed. */
template <bool kNetwork>
OH_INLINE void oh_dispatch_receive(const oh_moe_call &call, const onehop_moe_dispatch_t &args, bool ok)
{
    const onehop_moe_internal &moe = call.moe;
    uint32_t bound;
    ok = oh_await_tables<kNetwork>(call, ok, &bound);
    if (oh_moe_warp() == 0 && oh_lane() == 0)
        moe.state->token_bound = bound;
    if (kNetwork && ok)
        ok = oh_distribute_rows(bound * moe.n_served, moe.dispatch_chunks + 1,
                                [&](uint32_t i, uint32_t first, uint32_t end) {
                                    return oh_relay_token(call, i % moe.n_served, i / moe.n_served, first, end);
                                });
    ok = ok && oh_distribute_tasks(moe.is_rank_major ? call.dev.n_pes : (moe.n_local_experts + 31) / 32,
                                   [&](uint32_t list_group) { return oh_write_counts(call, args, bound, list_group); });
    ok = ok && oh_distribute_rows(bound * call.dev.n_pes, moe.dispatch_chunks + 1,
                                  [&](uint32_t i, uint32_t first, uint32_t end) {
                                      return oh_receive_token<kNetwork>(call, args, bound, i % call.dev.n_pes,
                                                                        i / call.dev.n_pes, first, end);
                                  });
    if (!ok)
        oh_zero_counts(call, args);
}

#endif
