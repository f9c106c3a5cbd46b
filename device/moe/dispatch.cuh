/* Dispatch. A token goes once to each PE that has one of its experts, into the slot [source][token]; the receiver
 * copies it to each expert's rows. To another node it goes once, to a relay that passes it on over NVLink. */
#ifndef ONEHOP_DEVICE_MOE_DISPATCH_CUH
#define ONEHOP_DEVICE_MOE_DISPATCH_CUH
#include "chunk.cuh"
#include "tables.cuh"

/* The words of a rank in the header. */
enum { OH_HEADER_EXPERT, OH_HEADER_WEIGHT, OH_HEADER_IS_SUMMED };

/* `pes` names a PE in each of `lanes`. */
OH_INLINE void oh_fan_out(const oh_moe_call &call, char *row, const oh_piece_place &place, const oh_piece &sealed,
                          uint32_t lanes, int pes)
{
#pragma unroll 1
    for (; lanes; lanes &= lanes - 1)
        place.store(call.on_near(oh_from_lane(pes, oh_first_of(lanes)), row), sealed);
}

/* ---- Sending. Lane k has rank k of the token's top-k. ---- */

struct oh_token_input {
    oh_vector channels[2];
    uint32_t word; /* a given scale, or a weight */

    static OH_INLINE bool is_quantised_here(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
    {
        return call.moe.n_scales && !args.x_scales;
    }

    OH_INLINE oh_token_input(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token, uint32_t piece)
    {
        const onehop_moe_internal &moe = call.moe;
        oh_piece_place place(moe, piece);
        bool is_header = piece == moe.out_pieces, has_channels = place.has_data & !is_header;
        bool widens = is_quantised_here(call, args);
        auto *x =
            (const oh_vector *)((const char *)args.x + ((uint64_t)token * moe.out_bytes + place.data_at << widens));
        auto *words = is_header ? (const uint32_t *)args.topk_weights : (const uint32_t *)args.x_scales;
        channels[0] = has_channels ? oh_load_global(x) : oh_vector{};
        channels[1] = has_channels & widens ? oh_load_global(x + 1) : oh_vector{};
        word = (is_header ? place.has_data : place.has_scale) & (words != nullptr)
                   ? oh_load_global(
                         words + (is_header ? token * moe.top_k + oh_lane() : token * moe.n_scales + place.scale(moe)))
                   : __float_as_uint(1);
    }
};

OH_INLINE bool oh_is_summed(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    return args.topk_weights || call.moe.is_rank_major;
}

OH_INLINE oh_piece oh_piece_of(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t piece,
                               const oh_token_input &input, int expert)
{
    if (piece == call.moe.out_pieces)
        return {{{(uint32_t)(expert + 1), input.word, oh_is_summed(call, args), 0}}, 0};
    if (!oh_token_input::is_quantised_here(call, args))
        return {input.channels[0], input.word};
    oh_piece quantised = oh_quantised(input.channels, call.moe.scale_format);
    if (call.moe.scale_format == ONEHOP_MOE_SCALE_UE8M0)
        quantised.note = oh_packed_exponents(oh_piece_place(call.moe, piece), quantised.note);
    return quantised;
}

/* `hop` is the PE to which this rank's token went. */
template <bool kNetwork>
OH_INLINE void oh_note_terms(const oh_moe_call &call, uint32_t token, bool is_summed, int expert, int hop)
{
    uint32_t rank = oh_lane(), leader = oh_leader_by(is_summed ? hop : expert);
    if (rank >= call.moe.top_k)
        return;
    oh_moe_term_t *term = call.moe.terms + token * call.moe.top_k + rank;
    bool is_far = kNetwork && expert >= 0 && !call.is_near(hop);
    *term = {(unsigned char)(is_summed ? hop : call.pe_of(expert)),
             (unsigned char)(expert < 0 ? (uint32_t)OH_MOE_NO_TERM : leader),
             (unsigned char)rank,
             is_far,
             {kNetwork ? term->pieces + (is_far && leader == rank ? call.moe.back_pieces : 0) : 0}};
}

template <bool kNetwork>
OH_INLINE bool oh_send_token(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token, uint32_t first,
                             uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    oh_token_input input(call, args, token, first);
    int expert = max(oh_load_expert(moe, args.topk_ids, token, min(oh_lane(), moe.top_k - 1)), OH_NO_EXPERT);
    expert = oh_lane() < moe.top_k ? expert : OH_NO_EXPERT;
    int hop = expert < 0 ? -1 : call.pe_of(expert);
    bool is_far = kNetwork && expert >= 0 && !call.is_near(hop);
    hop = is_far ? moe.routes[hop].relay : hop;
    bool leads = (oh_leader_by(hop) == oh_lane()) & (expert >= 0);
    uint32_t near = oh_lanes_where(leads & !is_far), far = kNetwork ? oh_lanes_where(leads & is_far) : 0;
#pragma unroll 1
    for (uint32_t piece = first; piece < end && near | far; piece++) {
        oh_piece_place place(moe, piece);
        oh_piece sealed = oh_sealed(moe, place, oh_piece_of(call, args, piece, input, expert));
        if (piece + 1 < end)
            input = oh_token_input(call, args, token, piece + 1);
        oh_fan_out(call, oh_row_in(moe.rows, call, call.dev.pe, token), place, sealed, near, hop);
        if (far)
            place.store(oh_row_in(moe.staged_rows, call, 0, token), sealed);
    }
    if (end > moe.out_pieces)
        oh_note_terms<kNetwork>(call, token, oh_is_summed(call, args), expert, hop);
    return !kNetwork || oh_stage_chunk(call, args.n_tokens, token / 32, end - first);
}

template <bool kNetwork> OH_INLINE bool oh_dispatch_send(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    if (oh_worker() == 0 && oh_lane() == 0) {
        call.moe.state->n_tokens = args.n_tokens;
        call.moe.state->is_summed = oh_is_summed(call, args);
    }
    return oh_send_tables<kNetwork>(call, args) &&
           oh_share_rows(args.n_tokens, call.moe.out_pieces + 1,
                         [&](uint32_t token, uint32_t first, uint32_t end) {
                             return oh_send_token<kNetwork>(call, args, token, first, end);
                         }) &&
           (!kNetwork || oh_share_chores(1, [&](uint32_t) { return oh_post_tables(call); }));
}

/* ---- Relaying ---- */

/* The ranks of a header, and which of them are the first to name each PE in `pes`. */
struct oh_header_ranks {
    int expert, pe;
    uint32_t leader, leaders;

    OH_INLINE oh_header_ranks(const oh_moe_call &call, const oh_piece &header, uint64_t pes)
    {
        expert = oh_lane() < call.moe.top_k ? (int)header.data.word[OH_HEADER_EXPERT] - 1 : OH_NO_EXPERT;
        pe = expert < 0 ? -1 : call.pe_of(expert);
        leader = oh_leader_by(pe);
        leaders = oh_lanes_where(expert >= 0 && leader == oh_lane() && pes >> pe & 1);
    }

    /* Where the relay takes the sum from this rank's PE. */
    OH_INLINE uint32_t relay_slot() const
    {
        return __popc(leaders & ((1u << leader) - 1));
    }
};

OH_INLINE bool oh_relay_token(const oh_moe_call &call, uint32_t served, uint32_t token, uint32_t first, uint32_t end)
{
    const onehop_moe_internal &moe = call.moe;
    const int source = moe.routes[served].nth_served;
    if (!oh_list_has(call, source, OH_MOE_LIST_OF_RELAY, token))
        return true;
    const uint64_t *arrived = moe.rows_arrived + served * moe.chunks + token / 32;
    auto has_arrived = [&] { return oh_load_acquire(arrived) == call.round + 1; }; /* and shows the row */
    if (oh_lanes_where(!call.await(OH_MOE_AWAITED_ROW, has_arrived, [&] { return source; })))
        return false;
    const char *row = oh_row_in(moe.relayed_rows, call, served, token);
    const oh_piece_place header_place(moe, moe.out_pieces);
    oh_piece next = oh_piece_place(moe, first).load(row);
    const oh_piece header = oh_unsealed(header_place.load(row));
    if (moe.has_checksums && !oh_is_intact(header_place, header))
        return call.refuse_corrupt(OH_MOE_AWAITED_ROW, source);
    const oh_header_ranks ranks(call, header, moe.fanned_pes);
#pragma unroll 1
    for (uint32_t piece = first; piece < end; piece++) {
        oh_piece_place place(moe, piece);
        oh_piece sealed = next;
        if (piece + 1 < end)
            next = oh_piece_place(moe, piece + 1).load(row);
        if (moe.has_checksums && !oh_is_intact(place, oh_unsealed(sealed)))
            return call.refuse_corrupt(OH_MOE_AWAITED_ROW, source);
        oh_fan_out(call, oh_row_in(moe.rows, call, source, token), place, sealed, ranks.leaders, ranks.pe);
    }
    if (end > moe.out_pieces && oh_lane() < moe.top_k) {
        bool is_term = ranks.leaders >> oh_lane() & 1 && header.data.word[OH_HEADER_IS_SUMMED];
        moe.relay_terms[(served * moe.max_tokens + token) * moe.top_k + oh_lane()] = {
            (unsigned char)ranks.pe,
            (unsigned char)(is_term ? oh_lane() : (uint32_t)OH_MOE_NO_TERM),
            (unsigned char)ranks.relay_slot(),
            false,
            {oh_first_of(ranks.leaders)}};
    }
    return true;
}

/* ---- Receiving ---- */

/* The rows of the output that a token fills. Lane i has the i-th. */
struct oh_output_rows {
    uint32_t count = 0;
    uint32_t place = 0; /* the local expert, above the row's number within it */

    OH_INLINE bool find(const oh_moe_call &call, uint32_t token_bound, int source, uint32_t token)
    {
        const onehop_moe_internal &moe = call.moe;
        const uint32_t n_lists = moe.is_rank_major ? 1 : moe.n_local;
#pragma unroll 1
        for (uint32_t first = 0; first < n_lists; first += 32) {
            oh_tally tally = oh_tally_lists(call, token_bound,
                                            moe.is_rank_major ? OH_MOE_LIST_OF_PE : OH_MOE_LIST_OF_EXPERTS + first,
                                            min(n_lists - first, 32u), moe.is_rank_major ? source : 0, source, token);
            if (!tally.is_known)
                return false;
            uint32_t own = ((first + oh_lane()) << OH_MOE_ROW_BITS) + tally.before +
                           (moe.is_rank_major ? source * moe.max_tokens : 0);
#pragma unroll 1
            for (uint32_t lanes = oh_lanes_where(tally.has_it); lanes; lanes &= lanes - 1, count++) {
                uint32_t found = oh_from_lane(own, oh_first_of(lanes));
                place = oh_lane() == count ? found : place;
            }
        }
        return true;
    }

    static OH_INLINE uint32_t row_of(const oh_moe_call &call, uint32_t place)
    {
        return (place >> OH_MOE_ROW_BITS) * call.dev.n_pes * call.moe.max_tokens + place % (1 << OH_MOE_ROW_BITS);
    }

    /* With consecutive pieces, from `at(0)` on. */
    template <int kCount, class Place>
    OH_INLINE void fill(const oh_moe_call &call, const onehop_moe_dispatch_t &args, Place at,
                        const oh_piece (&pieces)[kCount]) const
    {
        const onehop_moe_internal &moe = call.moe;
        const uint32_t scale = at(0).scale(moe), a_scale = moe.is_rank_major ? 1 : call.dev.n_pes * moe.max_tokens;
        const uint32_t a_piece = a_scale * (at(1).scale(moe) - scale);
#pragma unroll 1
        for (uint32_t nth = 0; nth < count; nth++) {
            uint32_t to = oh_from_lane(place, nth), expert = to >> OH_MOE_ROW_BITS, row = to % (1 << OH_MOE_ROW_BITS);
            char *data = (char *)args.recv_x + (uint64_t)row_of(call, to) * moe.out_bytes + at(0).data_at;
            uint32_t *scales = (uint32_t *)args.recv_scales + (uint64_t)(expert * moe.n_scales + scale) * a_scale +
                               (moe.is_rank_major ? row * moe.n_scales : row);
#pragma unroll
            for (int i = 0; i < kCount; i++) {
                if (at(i).has_data)
                    oh_store_global((oh_vector *)(data + i * OH_MOE_PIECE_BYTES), pieces[i].data);
                if (at(i).has_scale)
                    oh_store_global(scales + i * a_piece, pieces[i].note);
            }
        }
    }
};

/* The ranks that share a leader add their weights to its own, in order. */
OH_INLINE float oh_merged_weight(float weight, uint32_t leader)
{
#pragma unroll 1
    for (uint32_t lanes = oh_lanes_where(leader < oh_lane()); lanes; lanes &= lanes - 1) {
        float more = oh_from_lane(weight, oh_first_of(lanes));
        weight = oh_from_lane(leader, oh_first_of(lanes)) == oh_lane() ? __fadd_rn(weight, more) : weight;
    }
    return weight;
}

/* Keeps what the combine needs of a header, and gives the caller the rest. */
template <bool kNetwork>
OH_INLINE void oh_note_held(const oh_moe_call &call, const onehop_moe_dispatch_t &args, const oh_output_rows &rows,
                            int source, uint32_t token, const oh_piece &header)
{
    const onehop_moe_internal &moe = call.moe;
    const oh_header_ranks ranks(call, header, moe.fanned_pes);
    const uint32_t rank = oh_lane(), local = ranks.expert - call.dev.pe * moe.n_local,
                   index = source * moe.max_tokens + token;
    const bool is_here = ranks.pe == call.dev.pe, is_summed = header.data.word[OH_HEADER_IS_SUMMED];
    const uint32_t list = moe.is_rank_major ? 0 : local, leader = oh_leader_by(is_here ? list : ~rank);
    const float weight = __uint_as_float(header.data.word[OH_HEADER_WEIGHT]), merged = oh_merged_weight(weight, leader);
    uint32_t row = OH_MOE_NO_ROW;
#pragma unroll 1
    for (uint32_t i = 0; i < rows.count; i++) {
        uint32_t place = oh_from_lane(rows.place, i);
        row = moe.is_rank_major || place >> OH_MOE_ROW_BITS == list ? rows.row_of(call, place) : row;
    }
    if (rank < rows.count && args.recv_sources)
        args.recv_sources[rows.row_of(call, rows.place)] = index;
    if (rank >= moe.top_k)
        return;
    uint32_t slot = !is_summed ? rank : kNetwork && !call.is_near(source) ? ranks.relay_slot() : ranks.leader;
    moe.held[index * moe.top_k + rank] = {is_here && leader == rank ? row : OH_MOE_NO_ROW,
                                          is_summed && !moe.is_rank_major ? merged : 1, slot, is_summed};
    if (moe.is_rank_major && args.recv_ids)
        args.recv_ids[row * moe.top_k + rank] = is_here ? local : moe.no_expert;
    if (moe.is_rank_major && args.recv_weights)
        args.recv_weights[row * moe.top_k + rank] = is_here ? weight : 0;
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
    const bool is_relayed = kNetwork && !call.is_near(source);
    const oh_moe_wait_t what = is_relayed ? OH_MOE_AWAITED_RELAYED_ROW : OH_MOE_AWAITED_ROW;
    const int sender = is_relayed ? moe.routes[source].its_relay : source;
    char *row = oh_row_in(moe.rows, call, source, token);
    if (!rows.count)
        return true;
    if (end > moe.out_pieces) {
        oh_piece header[1];
        if (!oh_take_pieces(
                call, row, [&](int) { return oh_piece_place(moe, moe.out_pieces); }, what, sender, header))
            return false;
        oh_note_held<kNetwork>(call, args, rows, source, token, header[0]);
        end--;
    }
#pragma unroll 1
    for (; first < end; first += batch) {
        auto place = [&](int i) { return oh_piece_place(moe, first + i, first + i < end, false); };
        oh_piece pieces[batch];
        if (!oh_take_pieces(call, row, place, what, sender, pieces))
            return false;
        rows.fill(call, args, place, pieces);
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
    for (uint32_t i = oh_lane(); i < (call.moe.is_rank_major ? call.dev.n_pes : call.moe.n_local); i += 32)
        oh_store_relaxed((uint32_t *)args.recv_counts + i, 0u);
}

/* Of one source, or of 32 experts. */
OH_INLINE bool oh_write_counts(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token_bound,
                               uint32_t group)
{
    const onehop_moe_internal &moe = call.moe;
    const bool of_source = moe.is_rank_major;
    const uint32_t first = of_source ? group : 32 * group, n_lists = of_source ? 1 : min(moe.n_local - first, 32u);
    oh_tally tally =
        oh_tally_lists(call, token_bound, of_source ? OH_MOE_LIST_OF_PE : OH_MOE_LIST_OF_EXPERTS + first, n_lists,
                       of_source ? group : 0, of_source ? group : call.dev.n_pes - 1, OH_MOE_MAX_TOKENS);
    if (!tally.is_known)
        return false;
    if (oh_lane() < n_lists)
        oh_store_relaxed((uint32_t *)args.recv_counts + first + oh_lane(), tally.before);
    oh_clear_ids(call, args, group * moe.max_tokens + tally.before, (group + 1) * moe.max_tokens);
    oh_fence_sc_gpu(); /* Survives mutation: as its twin in oh_zero_counts. */
    return !oh_lanes_where(oh_status(call.dev) != ONEHOP_OK);
}

/* By whole blocks, whose warps may already have failed. */
template <bool kNetwork>
OH_INLINE void oh_dispatch_receive(const oh_moe_call &call, const onehop_moe_dispatch_t &args, bool is_well)
{
    const onehop_moe_internal &moe = call.moe;
    uint32_t bound;
    is_well = oh_call_roll<kNetwork>(call, is_well, &bound);
    if (oh_worker() == 0 && oh_lane() == 0)
        moe.state->token_bound = bound;
    if (kNetwork && is_well)
        is_well =
            oh_share_rows(bound * moe.n_served, moe.out_pieces + 1, [&](uint32_t i, uint32_t first, uint32_t end) {
                return oh_relay_token(call, i % moe.n_served, i / moe.n_served, first, end);
            });
    is_well = is_well && oh_share_chores(moe.is_rank_major ? call.dev.n_pes : (moe.n_local + 31) / 32,
                                         [&](uint32_t group) { return oh_write_counts(call, args, bound, group); });
    is_well =
        is_well &&
        oh_share_rows(bound * call.dev.n_pes, moe.out_pieces + 1, [&](uint32_t i, uint32_t first, uint32_t end) {
            return oh_receive_token<kNetwork>(call, args, bound, i % call.dev.n_pes, i / call.dev.n_pes, first, end);
        });
    if (!is_well)
        oh_zero_counts(call, args);
}

#endif
