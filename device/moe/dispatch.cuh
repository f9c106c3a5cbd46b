/* The MoE dispatch: its SEND phase, the relay across nodes, and its RECV phase. onehop_moe_dispatch (host/moe/calls.c)
 * launches a kernel (collectives/moe.cu) that enters through oh_moe_dispatch (calls.cuh). docs/internals/moe.md has the
 * diagrams and the rules.
 *
 * 1. oh_dispatch_send sends every PE a routing table (tables.cuh), which says which tokens to expect.
 * 2. oh_send_token stores each token's row once to each PE that has one of its experts, into that PE's dispatch slot
 *    [source][token]. To another node the row goes once, to a relay, and oh_relay_token passes it on over NVLink.
 * 3. oh_dispatch_receive waits for all tables. oh_receive_token then waits for each row that they announce, resets
 *    its slot, and copies it to the rows of each local expert that the token names.
 *
 * No torn row is taken. An empty slot holds the sentinel in every word, no word of an encoded row is the sentinel
 * (chunk.cuh), and the receiver polls until every word of a chunk has changed.
 *
 * No stale row is taken. The receiver resets each chunk to the sentinel as it reads it, and a table's entries carry a
 * flag that depends on the round.
 *
 * No slot is overwritten before it is read and reset. The combine returns a result for every dispatched row, and the
 * source waits for them all before its next dispatch. The receiver sends its result only after the reset, with a
 * kernel's end or a system fence in between. oh_moe_take_turns (grid.cuh) enforces that order of calls. */
#ifndef ONEHOP_DEVICE_MOE_DISPATCH_CUH
#define ONEHOP_DEVICE_MOE_DISPATCH_CUH
#include "chunk.cuh"
#include "tables.cuh"

/* The words that a row's header has for each top-k slot. The expert is stored as its id + 1. */
enum { OH_HEADER_EXPERT, OH_HEADER_WEIGHT, OH_HEADER_IS_SUMMED };

/* Called by a warp. Stores a chunk into the dispatch slot `slot` on several PEs. Each lane in the mask `lanes` passes
 * one of these PEs as `lane_pe`. */
OH_INLINE void oh_fan_out(const oh_moe_call &call, char *slot, const oh_dispatch_view &view,
                          const oh_moe_chunk &encoded, uint32_t lanes, int lane_pe)
{
#pragma unroll 1
    for (; lanes; lanes &= lanes - 1)
        view.store(call.peer_ptr(oh_shfl(lane_pe, oh_first_lane(lanes)), slot), encoded);
}

/* ---- Sending. Lane k handles the token's top-k slot k. ---- */

/* What one lane loads from the caller's buffers for one chunk of a token, or for its header. */
struct oh_token_input {
    oh_vector elements[2];
    uint32_t word; /* a scale from `x_scales`, or for the header a weight; 1.0 if there is none */

    static OH_INLINE bool is_quantised_here(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
    {
        return call.moe.n_scales && !args.x_scales;
    }

    OH_INLINE oh_token_input(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token, uint32_t chunk)
    {
        const onehop_moe_internal &moe = call.moe;
        oh_dispatch_view view(moe, chunk);
        bool is_header = chunk == moe.dispatch_chunks, has_elements = view.has_data & !is_header;
        bool quantises = is_quantised_here(call, args);
        auto *x = (const oh_vector *)((const char *)args.x +
                                      ((uint64_t)token * moe.dispatch_bytes + view.data_offset << quantises));
        auto *words = is_header ? (const uint32_t *)args.topk_weights : (const uint32_t *)args.x_scales;
        elements[0] = has_elements ? oh_load_global(x) : oh_vector{};
        elements[1] = has_elements & quantises ? oh_load_global(x + 1) : oh_vector{};
        word = (is_header ? view.has_data : view.has_scale) & (words != nullptr)
                   ? oh_load_global(
                         words + (is_header ? token * moe.top_k + oh_lane() : token * moe.n_scales + view.scale(moe)))
                   : __float_as_uint(1);
    }
};

/* Whether each PE will return one sum for a token, rather than each expert's row. */
OH_INLINE bool oh_is_summed(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    return args.topk_weights || call.moe.is_rank_major;
}

/* This lane's part of a chunk before it is encoded: the header, the input as it is, or the input quantised to FP8. */
OH_INLINE oh_moe_chunk oh_make_chunk(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t chunk,
                                     const oh_token_input &input, int expert)
{
    if (chunk == call.moe.dispatch_chunks)
        return {{{(uint32_t)(expert + 1), input.word, oh_is_summed(call, args), 0}}, 0};
    if (!oh_token_input::is_quantised_here(call, args))
        return {input.elements[0], input.word};
    oh_moe_chunk quantised = oh_quantise_chunk(input.elements, call.moe.scale_format);
    if (call.moe.scale_format == ONEHOP_MOE_SCALE_UE8M0)
        quantised.trailer = oh_packed_exponents(oh_dispatch_view(call.moe, chunk), quantised.trailer);
    return quantised;
}

/* Records which rows the combine must await for `token`. `next_hop` is the PE to which the token went for this lane's
 * expert: the expert's own PE, or its relay. */
template <bool kNetwork>
OH_INLINE void oh_record_combine_sources(const oh_moe_call &call, uint32_t token, bool is_summed, int expert,
                                         int next_hop)
{
    uint32_t topk_slot = oh_lane(), leader = oh_match_leader(is_summed ? next_hop : expert);
    if (topk_slot >= call.moe.top_k)
        return;
    const uint32_t index = token * call.moe.top_k + topk_slot;
    const int sender = is_summed ? next_hop : call.pe_of(expert);
    const bool is_via_net = kNetwork && expert >= 0 && !call.is_on_nvlink(next_hop);
    uint32_t chunks_due = 0;
    if (is_via_net && leader == topk_slot)
        chunks_due = call.moe.net_chunks_due[oh_place_of(call, sender) + index] += call.moe.combine_chunks;
    call.moe.combine_sources[index] = {(unsigned char)sender,
                                       (unsigned char)(expert < 0 ? (uint32_t)OH_MOE_NO_LEADER : leader),
                                       (unsigned char)topk_slot,
                                       is_via_net,
                                       {chunks_due}};
}

/* Called by a warp. Sends the chunks from `first` to before `end` of one token: over NVLink to each PE that needs the
 * token, and into `staged_rows` if another node needs it. */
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
    /* Of the lanes that name one PE, only the first sends to it. */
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

/* The SEND phase, called by every warp. It waits for no peer. */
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

/* A received header, with top-k slot k in lane k. `leader` is the first top-k slot that names the same PE as this lane.
 * `leaders` is the mask of the leaders whose PE is in the mask `pes`. */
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

    /* Which of the token's `relay_combine_slots` takes the sum from this lane's PE. */
    OH_INLINE uint32_t relay_slot() const
    {
        return __popc(leaders & ((1u << leader) - 1));
    }
};

/* Called by a warp of a relay. If the source has sent `token` here, waits for it and forwards the chunks from `first`
 * to before `end`, still encoded, to each PE of this node that needs them. The warp that forwards the header also
 * records which PEs will return a sum. */
OH_INLINE bool oh_relay_token(const oh_moe_call &call, uint32_t served_index, uint32_t token, uint32_t first,
                              uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const int source = moe.routes[served_index].served_source, landed_index = moe.routes[served_index].landed_index;
    if (!oh_list_has(call, source, OH_MOE_LIST_OF_RELAY, token))
        return true;
    const uint64_t *arrived =
        call.landed_from(source, moe.rows_arrived + landed_index * moe.n_token_groups + token / 32);
    /* The acquire shows this thread the row that the NIC wrote before the add. */
    auto has_arrived = [&] { return oh_load_acquire(arrived) == call.round + 1; };
    if (oh_ballot(!call.await(OH_MOE_AWAITED_ROW, has_arrived, [&] { return source; })))
        return false;
    const char *row = call.landed_from(source, oh_dispatch_slot(moe.relay_dispatch_slots, call, landed_index, token));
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
        bool returns_sum = topk.leaders >> oh_lane() & 1 && header.data.word[OH_HEADER_IS_SUMMED];
        moe.relay_combine_sources[(served_index * moe.max_tokens + token) * moe.top_k + oh_lane()] = {
            (unsigned char)topk.pe,
            (unsigned char)(returns_sum ? oh_lane() : (uint32_t)OH_MOE_NO_LEADER),
            (unsigned char)topk.relay_slot(),
            false,
            {oh_first_lane(topk.leaders)}};
    }
    return true;
}

/* ---- Receiving ---- */

/* The rows of `recv_x` that one token fills: one for each of its local experts, or a single one in the rank-major
 * layout. Lane i has the position of row i. */
struct oh_output_rows {
    uint32_t count = 0;
    uint32_t position = 0; /* local expert << OH_MOE_ROW_BITS | the row's index within that expert */

    /* Finds the rows by counting the tokens that come before `token` in the routing tables. */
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

    /* Copies consecutive chunks, from `view(0)` on, and their scales to each of the rows. */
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

/* Called by a warp. Adds to each leader's weight the weights of the later top-k slots that it leads, in order. */
OH_INLINE float oh_merged_weight(float weight, uint32_t leader)
{
#pragma unroll 1
    for (uint32_t lanes = oh_ballot(leader < oh_lane()); lanes; lanes &= lanes - 1) {
        float more = oh_shfl(weight, oh_first_lane(lanes));
        weight = oh_shfl(leader, oh_first_lane(lanes)) == oh_lane() ? __fadd_rn(weight, more) : weight;
    }
    return weight;
}

/* Records in `recv_meta` what the combine needs from a token's header, and writes the token's `recv_sources`,
 * `recv_ids` and `recv_weights`. */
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

/* Called by a warp. If `source` has sent `token` to this PE, waits for its chunks from `first` to before `end`, and
 * copies them to `recv_x`. */
template <bool kNetwork>
OH_INLINE bool oh_receive_token(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token_bound,
                                int source, uint32_t token, uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const int batch = 4;
    /* This test is only a shortcut. With a single token group, `find` gives the answer as quickly. */
    if (token_bound > 32 && !oh_list_has(call, source, OH_MOE_LIST_OF_PE, token))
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

/* Marks the rank-major rows from `first` to before `end` as unused, for readers that go by `recv_ids` rather than by
 * `recv_counts`. */
OH_INLINE void oh_clear_ids(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t first, uint32_t end)
{
    if (call.moe.is_rank_major && args.recv_ids)
#pragma unroll 1
        for (uint32_t i = first * call.moe.top_k + oh_lane(); i < end * call.moe.top_k; i += 32)
            args.recv_ids[i] = call.moe.no_expert;
}

/* Called by each warp that has seen a failure, so that the caller takes no incomplete row for a result. */
OH_INLINE void oh_zero_counts(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    oh_clear_ids(call, args, 0, call.dev.n_pes * call.moe.max_tokens);
    /* Pairs with the fence in oh_write_counts: either these zeros come after that function's counts, or the warp that
     * wrote the counts sees the failure and zeroes them itself.
     * Survives mutation: the checker never lets a load pass its own thread's store. */
    oh_fence_sc_gpu();
#pragma unroll 1
    for (uint32_t i = oh_lane(); i < (call.moe.is_rank_major ? call.dev.n_pes : call.moe.n_local_experts); i += 32)
        oh_store_relaxed((uint32_t *)args.recv_counts + i, 0u);
}

/* Called by a warp. Writes `recv_counts` for 32 local experts, or in the rank-major layout for one source. Returns
 * false if the world has failed. */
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
    /* Pairs with the fence in oh_zero_counts, so that no count outlasts a failure.
     * Survives mutation: the checker never lets a load pass its own thread's store. */
    oh_fence_sc_gpu();
    return !oh_ballot(oh_status(call.dev) != ONEHOP_OK);
}

/* The RECV phase, called by every thread of every block. `ok` is false in a warp that has already failed. A relay
 * forwards its rows before it receives its own, since other PEs wait for them. */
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
