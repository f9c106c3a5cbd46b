/* The routing tables of a dispatch. Every PE sends one to every PE, even with no tokens. It has a bit for each token in
 * each list, so a receiver finds a row's place by counting bits: there is no atomic, and the order never varies. */
#ifndef ONEHOP_DEVICE_MOE_TABLES_CUH
#define ONEHOP_DEVICE_MOE_TABLES_CUH
#include "network.cuh"

enum { OH_NO_EXPERT = -1, OH_INVALID_EXPERT = -2 };

OH_INLINE int oh_load_expert(const onehop_moe_internal &moe, const void *ids, uint32_t token, uint32_t rank)
{
    const uint32_t *words = (const uint32_t *)ids + (token * moe.top_k + rank) * moe.id_words;
    int id = oh_load_global(words), high = oh_load_global(words + moe.id_words - 1);
    return ((uint32_t)id + 1 <= moe.n_experts) & ((moe.id_words == 1) | (high == id >> 31)) ? id : OH_INVALID_EXPERT;
}

/* A packet is 32 tokens' bits, and those again under the round's tag. Every round rewrites every packet of its
 * generation, so one that has not arrived has the tag of two rounds ago; and any other tag is damage. */
struct oh_table_tag {
    static constexpr uint32_t kStep = 0x9e3779b1;
    uint32_t tag;

    OH_INLINE explicit oh_table_tag(const oh_moe_call &call) : tag((uint32_t)(call.round / 2 + 1) * kStep) {}

    OH_INLINE uint64_t on(uint32_t bits) const
    {
        return (uint64_t)(bits ^ tag) << 32 | bits;
    }

    OH_INLINE bool is_on(uint64_t packet) const
    {
        return ((uint32_t)(packet >> 32) ^ (uint32_t)packet) == tag;
    }

    OH_INLINE bool is_damaged(uint64_t packet) const
    {
        return !is_on(packet) && ((uint32_t)(packet >> 32) ^ (uint32_t)packet) != tag - kStep;
    }
};

OH_INLINE uint64_t *oh_packet_of(const oh_moe_call &call, int source, uint32_t chunk, uint32_t list)
{
    uint32_t table = (uint32_t)call.round % 2 * call.dev.n_pes + source;
    return call.moe.tables + (table * call.moe.chunks + chunk) * call.moe.lists + list;
}

/* For a packet that this block has awaited. */
OH_INLINE uint32_t oh_listed_tokens(const oh_moe_call &call, int source, uint32_t list, uint32_t chunk)
{
    return (uint32_t)oh_load_relaxed(oh_packet_of(call, source, chunk, list));
}

OH_INLINE bool oh_list_has(const oh_moe_call &call, int source, uint32_t list, uint32_t token)
{
    return oh_listed_tokens(call, source, list, token / 32) >> token % 32 & 1;
}

/* ---- Sending ---- */

/* Bit j of lane i becomes bit i of lane j. */
OH_INLINE uint32_t oh_transposed(uint32_t bits)
{
#pragma unroll
    for (uint32_t distance = 16, low = 0xffff; distance; distance /= 2, low ^= low << distance) {
        uint32_t other = __shfl_xor_sync(OH_ALL_LANES, bits, distance);
        bits = oh_lane() & distance ? (bits & ~low) | (other >> distance & low)
                                    : (bits & low) | (other << distance & ~low);
    }
    return bits;
}

OH_INLINE bool oh_refuse_expert(const oh_moe_call &call, const void *ids, uint32_t token)
{
    uint32_t rank = 0;
#pragma unroll 1
    while (rank + 1 < call.moe.top_k && oh_load_expert(call.moe, ids, token, rank) != OH_INVALID_EXPERT)
        rank++;
    uint32_t at = token * call.moe.top_k + rank;
    int64_t id = call.moe.id_words == 1 ? ((const int32_t *)ids)[at] : ((const int64_t *)ids)[at];
    oh_fail(call.dev, ONEHOP_ERR_INVALID, {OH_BAD_EXPERT, (int)rank, token, call.moe.n_experts, (uint64_t)id});
    return false;
}

/* One chunk of tokens, in the lists of 32 PEs, relays or experts from `first` on. */
template <bool kNetwork>
OH_INLINE bool oh_send_packets(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t chunk,
                               uint32_t kind, uint32_t first)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t batch = 8, token = chunk * 32 + oh_lane();
    uint32_t named = 0;
    bool is_invalid = false;
#pragma unroll 1
    for (uint32_t rank = 0; rank < moe.top_k && token < (uint32_t)args.n_tokens; rank += batch) {
        int experts[batch];
#pragma unroll
        for (uint32_t i = 0; i < batch; i++)
            experts[i] = oh_load_expert(moe, args.topk_ids, token, min(rank + i, moe.top_k - 1));
#pragma unroll
        for (int expert : experts) {
            uint32_t item = kind == OH_MOE_LIST_OF_EXPERTS ? expert : call.pe_of(max(expert, 0));
            if (kNetwork && kind == OH_MOE_LIST_OF_RELAY)
                item = moe.routes[item].relay;
            named |= (expert >= 0) & (item - first < 32) ? 1u << item % 32 : 0;
            is_invalid |= expert == OH_INVALID_EXPERT;
        }
    }
    if (oh_lanes_where(is_invalid)) { /* without these packets no peer can finish the dispatch */
        if (is_invalid)
            oh_refuse_expert(call, args.topk_ids, token);
        return false;
    }
    uint64_t packet = oh_table_tag(call).on(oh_transposed(named));
    uint32_t item = first + oh_lane(), pe = kind == OH_MOE_LIST_OF_EXPERTS ? call.pe_of(item) : item;
    uint32_t list = kind == OH_MOE_LIST_OF_EXPERTS ? kind + item - pe * moe.n_local : kind;
    if (item >= (kind == OH_MOE_LIST_OF_EXPERTS ? moe.n_experts : call.dev.n_pes))
        return true;
    uint64_t *packets = kNetwork && !call.is_near(pe) ? oh_staged_packet_for(moe, pe, chunk, 0)
                                                      : call.on_near(pe, oh_packet_of(call, call.dev.pe, chunk, 0));
    oh_store_relaxed(packets + list, packet);
    if (kind == OH_MOE_LIST_OF_PE && chunk == 0)
        oh_store_relaxed(packets + OH_MOE_LIST_OF_REFUSALS, oh_table_tag(call).on(oh_moe_block_state().n_refused));
    return true;
}

/* A group is 32 PEs, relays or experts. */
template <bool kNetwork> struct oh_table_groups {
    uint32_t of_pes, before_experts, count;

    OH_INLINE explicit oh_table_groups(const oh_moe_call &call)
        : of_pes((call.dev.n_pes + 31) / 32), before_experts(kNetwork ? 2 * of_pes : of_pes),
          count(before_experts + (call.moe.is_rank_major ? 0 : (call.moe.n_experts + 31) / 32))
    {
    }
};

template <bool kNetwork> OH_INLINE bool oh_send_tables(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    const oh_table_groups<kNetwork> groups(call);
    return oh_share_chores(groups.count * call.moe.chunks, [&](uint32_t i) {
        uint32_t chunk = i / groups.count, group = i % groups.count;
        uint32_t kind = group < groups.of_pes           ? OH_MOE_LIST_OF_PE
                        : group < groups.before_experts ? OH_MOE_LIST_OF_RELAY
                                                        : OH_MOE_LIST_OF_EXPERTS;
        group -= kind == OH_MOE_LIST_OF_EXPERTS ? groups.before_experts : kind * groups.of_pes;
        if (!oh_send_packets<kNetwork>(call, args, chunk, kind, 32 * group))
            return false;
        __syncwarp();
        if (kNetwork && oh_lane() == 0) {
            oh_fence_acq_rel_gpu(); /* shows the warp's packets to the one that posts the tables */
            oh_atomic_add(&call.moe.state->staged_groups, (uint64_t)1);
        }
        return !kNetwork || kind != OH_MOE_LIST_OF_RELAY || oh_stage_chunk(call, args.n_tokens, chunk, 1);
    });
}

/* By one warp. A post takes microseconds, so this comes after the warp's share of the rows. */
OH_INLINE bool oh_post_tables(const oh_moe_call &call)
{
    const onehop_moe_internal &moe = call.moe;
    const uint64_t whole = oh_table_groups<true>(call).count * moe.chunks;
    /* The fence in each lane's post acquires the packets, and passes them on to the NIC. */
    if (oh_lanes_where(!call.await_grid([&] { return oh_load_relaxed(&moe.state->staged_groups) == whole; })))
        return false;
    if (oh_lane() == 0)
        oh_store_relaxed(&moe.state->staged_groups, (uint64_t)0);
    bool is_posted = true;
#pragma unroll 1
    for (int pe = oh_lane(); pe < call.dev.n_pes && is_posted; pe += 32)
        if (!call.is_near(pe))
            is_posted = oh_moe_queue(call, pe, ~0u)
                            .put(oh_packet_of(call, call.dev.pe, 0, 0), oh_staged_packet_for(moe, pe, 0, 0),
                                 moe.chunks * moe.lists * sizeof(uint64_t), moe.tables_arrived + call.dev.pe, 1);
    return !oh_lanes_where(!is_posted);
}

/* ---- Receiving ---- */

/* This thread's wait for the packets of up to kCount sources, `step` apart, from `first` to before `end`. */
template <int kCount>
OH_INLINE bool oh_await_packets(const oh_moe_call &call, int first, int end, int step, uint32_t chunk, uint32_t list,
                                uint32_t (&bits)[kCount])
{
    const oh_table_tag tag(call);
    const uint64_t *packets = oh_packet_of(call, first, chunk, list);
    const uint32_t stride = step * call.moe.chunks * call.moe.lists;
    int missing;
    bool is_damaged = false;
    auto poll = [&] {
        uint64_t seen[kCount], odd_one = 0;
#pragma unroll
        for (int i = 0; i < kCount; i++)
            seen[i] = first + i * step < end ? oh_load_relaxed(packets + i * stride) : tag.on(0);
        missing = -1;
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            bits[i] = (uint32_t)seen[i];
            missing = tag.is_on(seen[i]) ? missing : first + i * step;
            odd_one = tag.is_on(seen[i]) ? odd_one : seen[i];
        }
        is_damaged = missing >= 0 && call.moe.has_checksums && tag.is_damaged(odd_one);
        return missing < 0 || is_damaged;
    };
    return call.await(OH_MOE_AWAITED_TABLE, poll, [&] { return missing; }) &&
           (!is_damaged || call.refuse_corrupt(OH_MOE_AWAITED_TABLE, missing));
}

/* The block waits until it has heard from every PE, and learns the bound on their tokens' numbers. After the chunks,
 * one more thread for each PE reads its refusals: if they differ, one of the two may have skipped a round. */
template <bool kNetwork> OH_INLINE bool oh_call_roll(const oh_moe_call &call, bool is_well, uint32_t *token_bound)
{
    const oh_group block = oh_group_of(ONEHOP_BLOCK);
#pragma unroll 1
    for (uint32_t i = block.rank; i < call.dev.n_pes * (call.moe.chunks + 1) && is_well; i += block.size) {
        int source = i % call.dev.n_pes;
        const bool has_tokens = i < call.dev.n_pes * call.moe.chunks;
        uint32_t chunk = has_tokens ? i / call.dev.n_pes : 0, own[1] = {}, relayed[1] = {};
        if (kNetwork && !call.is_near(source)) /* the acquire shows this thread, and then its block, the whole table */
            is_well = call.await(
                          OH_MOE_AWAITED_TABLE,
                          /* Survives mutation: the software NIC places each packet whole, so its tag is enough. */
                          [&] { return oh_load_acquire(call.moe.tables_arrived + source) > call.round; },
                          [&] { return source; }) &&
                      oh_await_packets(call, source, source + 1, 1, chunk, OH_MOE_LIST_OF_RELAY, relayed);
        is_well = is_well && oh_await_packets(call, source, source + 1, 1, chunk,
                                              has_tokens ? OH_MOE_LIST_OF_PE : OH_MOE_LIST_OF_REFUSALS, own);
        const uint32_t n_refused = oh_moe_block_state().n_refused;
        if (is_well && !has_tokens && own[0] != n_refused)
            is_well = !oh_fail(call.dev, ONEHOP_ERR_MISMATCH, {OH_MOE_REFUSALS_DIFFER, source, 0, n_refused, own[0]});
        if (is_well && has_tokens && own[0] | relayed[0])
            atomicMax(&oh_moe_block_state().token_bound, 32 * chunk + 32 - __clz(own[0] | relayed[0]));
    }
    is_well = __syncthreads_and(is_well);
    *token_bound = oh_moe_block_state().token_bound;
    return is_well;
}

/* What a warp finds in up to 32 lists. Lane i has the answer for the i-th. */
struct oh_tally {
    uint32_t before; /* tokens that come before the one asked for */
    bool has_it, is_known;
};

/* Counts from the source `first` up to a token of `source`. Few lists leave lanes over, which share out the sources. */
OH_INLINE oh_tally oh_tally_lists(const oh_moe_call &call, uint32_t token_bound, uint32_t first_list, uint32_t n_lists,
                                  int first, int source, uint32_t token)
{
    const int batch = 8;
    const uint32_t shift = 32 - __clz(n_lists - 1), list = oh_lane() & ((1 << shift) - 1), step = 32 >> shift;
    uint32_t count = 0; /* twice `before`, and `has_it` */
    bool is_known = true;
#pragma unroll 1
    for (uint32_t chunk = 0; 32 * chunk < token_bound && list < n_lists; chunk++) {
        uint32_t it = chunk == token / 32 ? 1u << token % 32 : 0, earlier = chunk <= token / 32 ? it - 1 : 0;
#pragma unroll 1
        for (int pe = first + (oh_lane() >> shift); pe <= source && is_known; pe += batch * step) {
            uint32_t bits[batch];
            is_known = oh_await_packets(call, pe, source + 1, step, chunk, first_list + list, bits);
#pragma unroll
            for (int i = 0; i < batch; i++) {
                bool is_source = pe + i * (int)step == source;
                count += 2 * __popc(is_source ? bits[i] & earlier : bits[i]) + (is_source & ((bits[i] & it) != 0));
            }
        }
    }
    count = oh_sum_of_lanes(count, 1 << shift);
    return {count / 2, oh_lane() < n_lists && count % 2, !oh_lanes_where(!is_known)};
}

#endif
