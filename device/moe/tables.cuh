/* The routing tables of a dispatch. Every PE sends a table to every PE, even when it has no tokens. A table has several
 * lists (see layout.h), and a list has one bit for each of the source's tokens. So the tables tell a receiver which
 * slots to wait for, and it finds a token's output row by counting bits. Counting needs no atomic, and the order of the
 * rows never varies.
 *
 * No stale entry is taken, because each carries a flag that depends on the round. No unread table is overwritten,
 * because tables are double-buffered and no PE finishes a dispatch without every peer's table, so no PE gets two rounds
 * ahead. See docs/internals/moe.md. */
#ifndef ONEHOP_DEVICE_MOE_TABLES_CUH
#define ONEHOP_DEVICE_MOE_TABLES_CUH
#include "network.cuh"

enum { OH_NO_EXPERT = -1, OH_INVALID_EXPERT = -2 };

/* The expert in one top-k slot of a token: OH_NO_EXPERT for the id -1, and OH_INVALID_EXPERT for an id out of range. */
OH_INLINE int oh_load_expert(const onehop_moe_internal &moe, const void *ids, uint32_t token, uint32_t topk_slot)
{
    const uint32_t *words = (const uint32_t *)ids + (token * moe.top_k + topk_slot) * moe.id_words;
    int id = oh_load_global(words), high = oh_load_global(words + moe.id_words - 1);
    return ((uint32_t)id + 1 <= moe.n_experts) & ((moe.id_words == 1) | (high == id >> 31)) ? id : OH_INVALID_EXPERT;
}

/* The flag of this round's table entries. An entry is one 8-byte word: the bits of 32 tokens in its low half, and those
 * bits XORed with the flag in its high half. Every round rewrites every entry that its receiver reads, so an entry that
 * has not arrived yet has the flag of two rounds ago. Any other flag means that the entry is corrupt. */
struct oh_table_flag {
    static constexpr uint32_t kStep = 0x9e3779b1;
    uint32_t flag;

    OH_INLINE explicit oh_table_flag(const oh_moe_call &call) : flag((uint32_t)(call.round / 2 + 1) * kStep) {}

    OH_INLINE uint64_t pack(uint32_t bits) const
    {
        return (uint64_t)(bits ^ flag) << 32 | bits;
    }

    OH_INLINE bool is_current(uint64_t entry) const
    {
        return ((uint32_t)(entry >> 32) ^ (uint32_t)entry) == flag;
    }

    OH_INLINE bool is_damaged(uint64_t entry) const
    {
        return !is_current(entry) && ((uint32_t)(entry >> 32) ^ (uint32_t)entry) != flag - kStep;
    }
};

/* The address of an entry in the table that `source` sends in this round. */
OH_INLINE uint64_t *oh_table_entry(const oh_moe_call &call, int source, uint32_t token_group, uint32_t list)
{
    uint32_t table = (uint32_t)call.round % 2 * call.dev.n_pes + source;
    return call.moe.tables + (table * call.moe.n_token_groups + token_group) * call.moe.n_lists + list;
}

OH_INLINE uint32_t oh_table_words(const onehop_moe_internal &moe)
{
    return moe.n_token_groups * moe.n_lists;
}

/* Where a NIC writes this round's table of `source`. */
OH_INLINE uint64_t *oh_landed_table(const oh_moe_call &call, int source)
{
    return oh_table_entry(call, source + (oh_takes_detours(call.dev) ? 2 * call.dev.n_pes : 0), 0, 0);
}

/* The bits of an entry, without waiting. oh_await_tables must have seen the entry arrive. */
OH_INLINE uint32_t oh_listed_tokens(const oh_moe_call &call, int source, uint32_t list, uint32_t token_group)
{
    return (uint32_t)oh_load_relaxed(oh_table_entry(call, source, token_group, list));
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

/* Fails the world, and names the first id of `token` that is out of range. */
OH_INLINE bool oh_refuse_expert(const oh_moe_call &call, const void *ids, uint32_t token)
{
    uint32_t topk_slot = 0;
#pragma unroll 1
    while (topk_slot + 1 < call.moe.top_k && oh_load_expert(call.moe, ids, token, topk_slot) != OH_INVALID_EXPERT)
        topk_slot++;
    uint32_t index = token * call.moe.top_k + topk_slot;
    int64_t id = call.moe.id_words == 1 ? ((const int32_t *)ids)[index] : ((const int64_t *)ids)[index];
    oh_fail(call.dev, ONEHOP_ERR_INVALID, {OH_BAD_EXPERT, (int)topk_slot, token, call.moe.n_experts, (uint64_t)id});
    return false;
}

/* Called by a warp. Builds one token group's entries for 32 targets from `first` on, and stores each in its receiver's
 * table, or stages it for the NIC. The targets are PEs, relays or experts, as `kind` says. Lane i first collects the
 * targets of token i, and after the transposition holds the tokens of target i. */
template <bool kNetwork>
OH_INLINE bool oh_send_entries(const oh_moe_call &call, const onehop_moe_dispatch_t &args, uint32_t token_group,
                               uint32_t kind, uint32_t first)
{
    const onehop_moe_internal &moe = call.moe;
    const uint32_t batch = 8, token = token_group * 32 + oh_lane();
    uint32_t targets = 0;
    bool is_invalid = false;
#pragma unroll 1
    for (uint32_t topk_slot = 0; topk_slot < moe.top_k && token < (uint32_t)args.n_tokens; topk_slot += batch) {
        int experts[batch];
#pragma unroll
        for (uint32_t i = 0; i < batch; i++)
            experts[i] = oh_load_expert(moe, args.topk_ids, token, min(topk_slot + i, moe.top_k - 1));
#pragma unroll
        for (int expert : experts) {
            uint32_t target = kind == OH_MOE_LIST_OF_EXPERTS ? expert : call.pe_of(max(expert, 0));
            if (kNetwork && kind == OH_MOE_LIST_OF_RELAY)
                target = moe.routes[target].outbound_relay;
            targets |= (expert >= 0) & (target - first < 32) ? 1u << target % 32 : 0;
            is_invalid |= expert == OH_INVALID_EXPERT;
        }
    }
    if (oh_ballot(is_invalid)) { /* these entries stay unsent, so no peer can finish the dispatch */
        if (is_invalid)
            oh_refuse_expert(call, args.topk_ids, token);
        return false;
    }
    uint64_t entry = oh_table_flag(call).pack(oh_transposed(targets));
    uint32_t target = first + oh_lane(), pe = kind == OH_MOE_LIST_OF_EXPERTS ? call.pe_of(target) : target;
    uint32_t list = kind == OH_MOE_LIST_OF_EXPERTS ? kind + target - pe * moe.n_local_experts : kind;
    if (target >= (kind == OH_MOE_LIST_OF_EXPERTS ? moe.n_experts : call.dev.n_pes))
        return true;
    uint64_t *entries = kNetwork && !call.is_on_nvlink(pe)
                            ? oh_staged_table_entry(moe, pe, token_group, 0)
                            : call.peer_ptr(pe, oh_table_entry(call, call.dev.pe, token_group, 0));
    oh_store_relaxed(entries + list, entry);
    if (kind == OH_MOE_LIST_OF_PE && token_group == 0)
        oh_store_relaxed(entries + OH_MOE_LIST_OF_REFUSALS, oh_table_flag(call).pack(oh_moe_block_state().n_refused));
    return true;
}

/* Counts the list groups of all the tables that this PE sends. A list group is the lists for 32 PEs, 32 relays or 32
 * experts, and the groups are numbered in that order. */
template <bool kNetwork> struct oh_list_groups {
    uint32_t n_pe_groups, before_experts, count;

    OH_INLINE explicit oh_list_groups(const oh_moe_call &call)
        : n_pe_groups((call.dev.n_pes + 31) / 32), before_experts(kNetwork ? 2 * n_pe_groups : n_pe_groups),
          count(before_experts + (call.moe.is_rank_major ? 0 : (call.moe.n_experts + 31) / 32))
    {
    }
};

/* Sends the tables within this NVLink domain, and stages those for other nodes. A warp takes one list group of one
 * token group at a time. */
template <bool kNetwork> OH_INLINE bool oh_send_tables(const oh_moe_call &call, const onehop_moe_dispatch_t &args)
{
    const oh_list_groups<kNetwork> list_groups(call);
    return oh_distribute_tasks(list_groups.count * call.moe.n_token_groups, [&](uint32_t i) {
        uint32_t token_group = i / list_groups.count, list_group = i % list_groups.count;
        uint32_t kind = list_group < list_groups.n_pe_groups      ? OH_MOE_LIST_OF_PE
                        : list_group < list_groups.before_experts ? OH_MOE_LIST_OF_RELAY
                                                                  : OH_MOE_LIST_OF_EXPERTS;
        list_group -= kind == OH_MOE_LIST_OF_EXPERTS ? list_groups.before_experts : kind * list_groups.n_pe_groups;
        if (!oh_send_entries<kNetwork>(call, args, token_group, kind, 32 * list_group))
            return false;
        __syncwarp();
        if (kNetwork && oh_lane() == 0) {
            oh_fence_acq_rel_gpu(); /* shows this warp's entries to the warp in oh_post_tables */
            oh_atomic_add(&call.moe.state->staged_table_parts, (uint64_t)1);
        }
        return !kNetwork || kind != OH_MOE_LIST_OF_RELAY || oh_stage_token_group(call, args.n_tokens, token_group, 1);
    });
}

/* Called by one warp. Waits until the grid has staged all tables, and puts each to its PE on another node. A post takes
 * microseconds, so the warp sends its share of the rows first. */
OH_INLINE bool oh_post_tables(const oh_moe_call &call)
{
    const onehop_moe_internal &moe = call.moe;
    const uint64_t whole = oh_list_groups<true>(call).count * moe.n_token_groups;
    /* The fence in each lane's post acquires the staged entries, and shows them to the NIC. */
    if (oh_ballot(!call.await_grid([&] { return oh_load_relaxed(&moe.state->staged_table_parts) == whole; })))
        return false;
    if (oh_lane() == 0)
        oh_store_relaxed(&moe.state->staged_table_parts, (uint64_t)0);
    bool is_posted = true;
#pragma unroll 1
    for (int pe = oh_lane(); pe < call.dev.n_pes && is_posted; pe += 32) {
        const uint32_t as_source = oh_detour_to(call.dev, pe).here;
        if (!call.is_on_nvlink(pe))
            is_posted = oh_moe_qp(call, pe, ~0u)
                            .put(oh_landed_table(call, as_source), oh_staged_table_entry(moe, pe, 0, 0),
                                 oh_table_words(moe) * sizeof(uint64_t), moe.tables_arrived + as_source, 1);
    }
    return !oh_ballot(!is_posted);
}

/* ---- Receiving ---- */

/* This thread waits for one entry from each of up to kCount sources: `first`, `first + step` and so on, below `end`. It
 * leaves the entries' bits in `bits`. */
template <int kCount>
OH_INLINE bool oh_await_entries(const oh_moe_call &call, int first, int end, int step, uint32_t token_group,
                                uint32_t list, uint32_t (&bits)[kCount])
{
    const oh_table_flag flag(call);
    const uint64_t *entries = oh_table_entry(call, first, token_group, list);
    const uint32_t stride = step * call.moe.n_token_groups * call.moe.n_lists;
    int missing;
    bool is_damaged = false;
    auto poll = [&] {
        uint64_t seen[kCount], stale_entry = 0;
#pragma unroll
        for (int i = 0; i < kCount; i++)
            seen[i] = first + i * step < end ? oh_load_relaxed(entries + i * stride) : flag.pack(0);
        missing = -1;
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            bits[i] = (uint32_t)seen[i];
            missing = flag.is_current(seen[i]) ? missing : first + i * step;
            stale_entry = flag.is_current(seen[i]) ? stale_entry : seen[i];
        }
        is_damaged = missing >= 0 && call.moe.has_checksums && flag.is_damaged(stale_entry);
        return missing < 0 || is_damaged;
    };
    return call.await(OH_MOE_AWAITED_TABLE, poll, [&] { return missing; }) &&
           (!is_damaged || call.refuse_corrupt(OH_MOE_AWAITED_TABLE, missing));
}

/* This thread waits until a NIC has written the table of `source`. The acquire shows the whole table to this thread,
 * and then to its block. */
OH_INLINE bool oh_await_landed_table(const oh_moe_call &call, int source, const uint64_t *arrived)
{
    return call.await(
        OH_MOE_AWAITED_TABLE,
        /* Survives mutation: the software NIC places each entry whole, so its flag is enough. */
        [&] { return oh_load_acquire(arrived) > call.round; }, [&] { return source; });
}

/* Called by every block, in a team with detours. Copies the other nodes' tables from where they land into `tables`, as
 * if their sources had stored them over NVLink. Each block first waits for all of them, so that a timeout names the
 * absent source, and not one whose copy it holds up. */
OH_INLINE bool oh_fetch_tables(const oh_moe_call &call, bool ok)
{
    const oh_group block = oh_group_of(ONEHOP_BLOCK);
#pragma unroll 1
    for (int source = block.rank; source < call.dev.n_pes && ok; source += block.size)
        ok =
            call.is_on_nvlink(source) ||
            oh_await_landed_table(
                call, source, call.landed_from(source, call.moe.tables_arrived + oh_detour_to(call.dev, source).there));
    const uint32_t words = oh_table_words(call.moe);
    return __syncthreads_and(ok) && oh_distribute_tasks(call.dev.n_pes * ((words + 31) / 32), [&](uint32_t i) {
               const uint32_t source = i % call.dev.n_pes, word = i / call.dev.n_pes * 32 + oh_lane();
               const uint64_t *landed = oh_landed_table(call, oh_detour_to(call.dev, source).there);
               if (!call.is_on_nvlink(source) && word < words)
                   oh_store_relaxed(oh_table_entry(call, source, 0, 0) + word,
                                    oh_load_relaxed(call.landed_from(source, landed) + word));
               return true;
           });
}

/* Called by every block. Waits until every PE's table has this round's lists of tokens for this PE, and sets
 * `token_bound` to 1 + the highest token index in them. The per-expert lists are awaited later, when they are counted.
 *
 * One more thread for each PE compares that PE's count of refused dispatches with this PE's. If the counts differ, one
 * of the two PEs may have skipped a round, and the world fails. */
template <bool kNetwork> OH_INLINE bool oh_await_tables(const oh_moe_call &call, bool ok, uint32_t *token_bound)
{
    const oh_group block = oh_group_of(ONEHOP_BLOCK);
    if (kNetwork && oh_takes_detours(call.dev))
        ok = oh_fetch_tables(call, ok);
#pragma unroll 1
    for (uint32_t i = block.rank; i < call.dev.n_pes * (call.moe.n_token_groups + 1) && ok; i += block.size) {
        int source = i % call.dev.n_pes;
        const bool has_tokens = i < call.dev.n_pes * call.moe.n_token_groups;
        uint32_t token_group = has_tokens ? i / call.dev.n_pes : 0, own[1] = {}, relayed[1] = {};
        if (kNetwork && !call.is_on_nvlink(source))
            ok =
                (oh_takes_detours(call.dev) || oh_await_landed_table(call, source, call.moe.tables_arrived + source)) &&
                oh_await_entries(call, source, source + 1, 1, token_group, OH_MOE_LIST_OF_RELAY, relayed);
        ok = ok && oh_await_entries(call, source, source + 1, 1, token_group,
                                    has_tokens ? OH_MOE_LIST_OF_PE : OH_MOE_LIST_OF_REFUSALS, own);
        const uint32_t n_refused = oh_moe_block_state().n_refused;
        if (ok && !has_tokens && own[0] != n_refused)
            ok = !oh_fail(call.dev, ONEHOP_ERR_MISMATCH, {OH_MOE_REFUSALS_DIFFER, source, 0, n_refused, own[0]});
        if (ok && has_tokens && own[0] | relayed[0])
            atomicMax(&oh_moe_block_state().token_bound, 32 * token_group + 32 - __clz(own[0] | relayed[0]));
    }
    ok = __syncthreads_and(ok);
    *token_bound = oh_moe_block_state().token_bound;
    return ok;
}

/* The result of oh_count_tokens_before for up to 32 lists. Lane i has the result for list i. */
struct oh_prefix_count {
    uint32_t n_before; /* how many tokens of the list come before the given token */
    bool has_token, ok;
};

/* Called by a warp. For each of `n_lists` lists from `first_list` on, counts the tokens of the sources from `first` to
 * before `source`, and the tokens of `source` below `token`. It waits for the entries that it reads. With fewer than 32
 * lists, the spare lanes divide the sources among them. */
OH_INLINE oh_prefix_count oh_count_tokens_before(const oh_moe_call &call, uint32_t token_bound, uint32_t first_list,
                                                 uint32_t n_lists, int first, int source, uint32_t token)
{
    const int batch = 8;
    const uint32_t shift = 32 - __clz(n_lists - 1), list = oh_lane() & ((1 << shift) - 1), step = 32 >> shift;
    uint32_t count = 0; /* 2 * n_before + has_token */
    bool ok = true;
#pragma unroll 1
    for (uint32_t token_group = 0; 32 * token_group < token_bound && list < n_lists; token_group++) {
        uint32_t token_bit = token_group == token / 32 ? 1u << token % 32 : 0,
                 earlier = token_group <= token / 32 ? token_bit - 1 : 0;
#pragma unroll 1
        for (int pe = first + (oh_lane() >> shift); pe <= source && ok; pe += batch * step) {
            uint32_t bits[batch];
            ok = oh_await_entries(call, pe, source + 1, step, token_group, first_list + list, bits);
#pragma unroll
            for (int i = 0; i < batch; i++) {
                bool is_source = pe + i * (int)step == source;
                count +=
                    2 * __popc(is_source ? bits[i] & earlier : bits[i]) + (is_source & ((bits[i] & token_bit) != 0));
            }
        }
    }
    count = oh_sum_over_lanes(count, 1 << shift);
    return {count / 2, oh_lane() < n_lists && count % 2, !oh_ballot(!ok)};
}

#endif
