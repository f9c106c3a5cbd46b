/* Puts, gets and signals over the network. A local buffer that is not registered with the NIC goes through staging
 * slots, one slot to a warp at a time.
 *
 * A put with a signal is oh_net_put, which onehop_put_signal (device/signal.cuh) calls. It posts these WQEs to one QP:
 * ONEHOP_ADD: the RDMA writes of the data, then a fetch-add on the signal word.
 * ONEHOP_SET: the RDMA writes of the data, then an RDMA write of the signal word, with strong ordering.
 *
 * The signal can never pass its data. A NIC may place writes in any order, but it carries out an atomic or a strongly
 * ordered write only after all earlier writes of the QP are placed. docs/internals/network.md traces the whole path,
 * from the call to the target's wait.
 *
 * A kernel needs the registers of its deepest chain of calls, so the out-of-line functions here never call each other,
 * only those of ibgda/gpu/qp.cuh. */
#ifndef ONEHOP_DEVICE_NET_TRANSFER_CUH
#define ONEHOP_DEVICE_NET_TRANSFER_CUH
#include "../../ibgda/gpu/staging.cuh"
#include "../copy.cuh"
#include "../handle.cuh"

/* The signal that follows a put. `word` is NULL for a put without one. */
struct oh_net_signal {
    uint64_t *word;
    uint64_t value;
    onehop_signal_op_t op;
};

OH_INLINE uint64_t oh_remote_address(const oh_qp &qp, const void *symmetric)
{
    return (uint64_t)symmetric + qp.state->remote_offset;
}

/* Loads the data of an inline write, from any memory and at any alignment. It loads the last word first and shifts the
 * words up each time, because an array with a variable index would go to the stack. */
OH_INLINE oh_inline_payload oh_load_inline_payload(const void *source, uint32_t bytes)
{
    oh_inline_payload payload = {};
#pragma unroll 1
    for (int at = (bytes - 1) / 4 * 4; at >= 0; at -= 4) {
#pragma unroll
        for (int i = OH_MAX_INLINE_BYTES / 4 - 1; i >= 0; i--)
            payload.word[i] = i ? payload.word[i - 1] : 0;
#pragma unroll
        for (uint32_t i = 0; i < 4; i++)
            if (i == 0 || at + i < bytes)
                payload.word[0] |= (uint32_t)oh_load_generic((const unsigned char *)source + at + i) << i * 8;
    }
    return payload;
}

/* In place of an lkey: the source is in the heap. The post then loads the key together with all else that it needs. */
enum : uint32_t { OH_HEAP_LKEY = ~0u };

/* Whether a signal that sets must be a fenced write behind an add of 0 to the peer's sink: an atomic waits for earlier
 * writes, and a fenced WQE for earlier atomics. It must if the peer's GPU may show two writes out of order, or if the
 * NIC lacks strong ordering and there is a write to wait for. */
OH_INLINE bool oh_set_needs_add(const oh_qp &qp, bool writes)
{
    const bool peer_orders_writes = qp.state->peer_orders_writes, is_strong = qp.state->has_strong_ordering;
    return !peer_orders_writes ||
           (!is_strong && (writes || !oh_has_cqe(qp.state, oh_load_relaxed(&qp.state->reserved))));
}

/* Posts a write, if `bytes` is not 0, and then the signal, if there is one, in one reservation. Returns the last WQE's
 * `wqe_end`, and records it for oh_qp_quiet. A write of up to OH_MAX_INLINE_BYTES goes inside its WQE, so its source
 * needs no lkey. */
OH_OUT_OF_LINE uint64_t oh_post_write_signal(oh_qp qp, void *dst, oh_local_address source, uint32_t bytes,
                                             oh_net_signal signal)
{
    oh_qp_state_t *state = qp.state;
    const bool writes = bytes != 0, sets = signal.word && signal.op == ONEHOP_SET;
    const bool adds = sets ? oh_set_needs_add(qp, writes) : signal.word != nullptr;
    return oh_post_wqes(qp, writes + adds + sets, [&](uint64_t index) {
        const oh_qp_state_t loaded = *state; /* a store between two loads would make them wait in turn */
        if (writes) {
            const bool is_inline = bytes <= OH_MAX_INLINE_BYTES;
            oh_vector *wqe =
                oh_wqe_begin_write(&loaded, index, 0, (uint64_t)dst + loaded.remote_offset, is_inline ? bytes : 0);
            source.lkey = source.lkey == OH_HEAP_LKEY ? loaded.lkey : source.lkey;
            if (is_inline)
                oh_wqe_end_inline(wqe, oh_load_inline_payload((void *)source.address, bytes), bytes);
            else
                oh_wqe_end_transfer(wqe, source, bytes);
        }
        const uint64_t word = (uint64_t)signal.word + loaded.remote_offset;
        if (adds)
            oh_wqe_add(&loaded, index + writes, sets ? state->remote_sink : word, sets ? 0 : signal.value);
        if (sets)
            oh_wqe_inline(&loaded, index + writes + adds,
                          loaded.has_strong_ordering ? OH_WQE_STRONG_ORDERING : OH_WQE_FENCED, word,
                          {{(uint32_t)signal.value, (uint32_t)(signal.value >> 32)}}, sizeof signal.value);
        oh_atomic_max(adds && !sets ? &state->last_add : &state->last_write, index + writes + adds + sets);
    });
}

/* A thread's rank, its group's size and some flags of the call, packed so that they take one register. */
struct oh_packed_group {
    enum : uint32_t {
        kBlocking = 1 << 24,
        kStages = 1 << 25,      /* the data goes through slots */
        kLandsOnHost = 1 << 26, /* of a get: through a result slot */
        kPostsAll = 1 << 27,    /* of a put: no write is left to the caller */
        kHasFailed = 1 << 28
    };
    uint32_t bits;

    OH_INLINE oh_packed_group(const oh_group &group, uint32_t flags) : bits(group.rank | group.size << 12 | flags) {}
    OH_INLINE uint32_t rank() const
    {
        return bits & 0xfff;
    }
    OH_INLINE uint32_t size() const
    {
        return bits >> 12 & 0xfff;
    }
    OH_INLINE bool has(uint32_t flag) const
    {
        return bits & flag;
    }

    /* The group's threads in this warp, which share a staging slot. */
    OH_INLINE oh_group warp_group() const
    {
        return {ONEHOP_WARP, rank() % 32, min(32u, size() - rank() / 32 * 32)};
    }
    OH_INLINE uint32_t warp_lanes() const
    {
        return oh_warp_mask(warp_group()) << (oh_lane() - rank() % 32);
    }
    /* The warps interleave along the buffer: each stages one slot's worth at first_offset(), and then one every
     * stride() bytes. */
    OH_INLINE uint32_t first_offset() const
    {
        return rank() / 32 * OH_STAGING_SLOT_BYTES;
    }
    OH_INLINE uint32_t stride() const
    {
        return (size() + 31) / 32 * OH_STAGING_SLOT_BYTES;
    }
};

/* The place in `slot` that has the same alignment as `buffer`, modulo 16. Every slot has room to spare for the
 * shift. */
OH_INLINE oh_local_address oh_pool_slot_aligned_like(const oh_slot_pool_t *pool, uint32_t slot, const void *buffer)
{
    oh_local_address start = oh_pool_slot(pool, slot);
    return {start.address + (uint64_t)buffer % sizeof(oh_vector), start.lkey};
}

/* Copies to or from a slot, in 16-byte vectors with single bytes at both ends. `to` and `from` are aligned alike. */
template <class Way>
OH_INLINE void oh_copy_staged(const oh_group &warp_group, void *to, const void *from, uint32_t bytes)
{
    uint32_t head = min(-(uint32_t)(uint64_t)to % 16, bytes), body = (bytes - head) / 16 * 16;
#pragma unroll 1
    for (uint32_t at = head + warp_group.rank * 16; at < head + body; at += warp_group.size * 32) {
        /* With no second vector left, load the first again. A conditional load would keep its registers live through
         * every call in the caller's loop. */
        uint32_t second = at + warp_group.size * 16 < head + body ? at + warp_group.size * 16 : at;
        oh_vector low = Way::load(oh_add_bytes((const oh_vector *)from, at));
        oh_vector high = Way::load(oh_add_bytes((const oh_vector *)from, second));
        Way::store(oh_add_bytes((oh_vector *)to, at), low);
        if (second != at)
            Way::store(oh_add_bytes((oh_vector *)to, second), high);
    }
#pragma unroll 1
    for (uint32_t i = warp_group.rank; i < bytes - body; i += warp_group.size) {
        uint32_t at = i < head ? i : i + body;
        Way::store((unsigned char *)to + at, Way::load((const unsigned char *)from + at));
    }
}

/* Makes the compiler derive what it needs from these two afresh. It would otherwise do so once, ahead of a loop, and
 * hold the results in registers through every wait. */
OH_INLINE void oh_recompute(oh_qp &qp, oh_packed_group &group)
{
    oh_forget(qp.state);
    oh_forget(group.bits);
}

/* The last bytes of a put, which the group's first thread posts with the signal. */
struct oh_put_remainder {
    char *dst;
    oh_local_address source;
    uint32_t bytes;
    uint32_t slot; /* the staging slot that holds them, or one of the values below */
    enum : uint32_t { kInPlace = OH_POOL_SLOTS, kInWqe, kFailed = OH_NO_POOL_SLOT };
};

/* This thread's part of a put whose source may need staging, or more than one WQE. Each warp copies its share of such a
 * source into staging slots, and posts one write for each slot. If one slot holds it all, or the first thread alone
 * posts from registered memory, the last write is left to the caller. */
OH_OUT_OF_LINE oh_put_remainder oh_prepare_put(oh_qp qp, oh_packed_group group, char *dst, const char *src,
                                               size_t bytes)
{
    oh_local_address found;
    const bool is_short = bytes <= OH_STAGING_SLOT_BYTES;
    /* A blocking put that fits one slot is always staged: the copy frees the source sooner than a round trip does. */
    if ((group.has(group.kBlocking) && is_short) || !oh_find_lkey(qp.state->endpoint, src, bytes, &found))
        group.bits |= group.kStages | (is_short ? 0 : group.kPostsAll);
    else if (group.rank() != 0)
        bytes = 0;
    uint32_t skip = group.first_offset(), slot_or_lkey = found.lkey;
    auto pool = [&] { return &qp.state->endpoint->staging; };
    auto source = [&]() -> oh_local_address {
        if (group.has(group.kStages))
            return oh_pool_slot_aligned_like(pool(), slot_or_lkey, src);
        return {(uint64_t)src, slot_or_lkey};
    };
#pragma unroll 1
    while (skip < bytes) {
        dst += skip, src += skip, bytes -= skip;
        oh_recompute(qp, group);
        if (group.has(group.kStages)) {
            if ((slot_or_lkey = oh_pool_borrow_for_lanes(qp, pool(), group.warp_lanes())) == OH_NO_POOL_SLOT) {
                group.bits |= group.kHasFailed;
                break;
            }
            oh_recompute(qp, group);
            skip = min(bytes, (size_t)OH_STAGING_SLOT_BYTES);
            oh_copy_staged<oh_to_heap>(group.warp_group(),
                                       (void *)oh_pool_slot_aligned_like(pool(), slot_or_lkey, src).address, src, skip);
            __syncwarp(group.warp_lanes()); /* so that the first lane's fence shows the NIC every lane's stores */
        } else {
            skip = min(bytes, (size_t)qp.state->endpoint->max_message_bytes);
        }
        if (!group.has(group.kPostsAll) && skip == bytes)
            return {dst, source(), skip, group.has(group.kStages) ? slot_or_lkey : oh_put_remainder::kInPlace};
        if (group.rank() % 32 == 0) { /* if the post fails, the other lanes learn so at their next borrow */
            const uint64_t wqe_end = oh_post_wqes(qp, 1, [&](uint64_t index) {
                oh_recompute(qp, group);
                oh_wqe_transfer(qp.state, index, OH_OPCODE_RDMA_WRITE, oh_remote_address(qp, dst), source(), skip);
                oh_track_write(qp, index + 1);
            });
            oh_recompute(qp, group);
            if (group.has(group.kStages))
                oh_pool_return(pool(), slot_or_lkey, qp.state, wqe_end);
            if (!wqe_end)
                group.bits |= group.kHasFailed;
        }
        if (group.has(group.kStages))
            skip = group.stride();
    }
    return {dst,
            {(uint64_t)src, slot_or_lkey},
            0,
            group.has(group.kHasFailed) ? oh_put_remainder::kFailed : oh_put_remainder::kInWqe};
}

/* A group's put, followed by its signal if it has one. Returns whether this thread's part succeeded. `is_from_heap`
 * spares the search for the source's lkey. */
OH_INLINE bool oh_net_put(const oh_qp &qp, const oh_group &group, void *dst, const void *src, size_t bytes,
                          bool blocking, const oh_net_signal &signal, bool is_from_heap = false)
{
    const bool is_inline = bytes <= OH_MAX_INLINE_BYTES, is_copied = blocking && bytes <= OH_STAGING_SLOT_BYTES;
    oh_put_remainder rest = {(char *)dst,
                             {(uint64_t)src, OH_HEAP_LKEY},
                             (uint32_t)bytes,
                             is_inline ? oh_put_remainder::kInWqe : oh_put_remainder::kInPlace};
    if (!is_inline & (!is_from_heap | is_copied | (bytes > OH_SHORT_MESSAGE_BYTES))) {
        const oh_packed_group packed(group, blocking * oh_packed_group::kBlocking);
        rest = oh_prepare_put(qp, packed, (char *)dst, (const char *)src, bytes);
        /* Every warp must post its writes before the signal is posted. If a post has failed, so has the world, and then
         * the signal is not posted either. */
        if (group.scope == ONEHOP_BLOCK && signal.word)
            oh_group_sync(group);
    }
    if ((group.rank != 0) | (rest.slot == rest.kFailed) | (!rest.bytes & !signal.word))
        return rest.slot != rest.kFailed;
    const uint64_t wqe_end = oh_post_write_signal(qp, rest.dst, rest.source, rest.bytes, signal);
    if (rest.slot < OH_POOL_SLOTS)
        oh_pool_return(&qp.state->endpoint->staging, rest.slot, qp.state, wqe_end);
    /* A blocking put waits for its CQE only if the NIC reads the caller's own buffer. */
    return wqe_end && (!blocking || rest.slot != rest.kInPlace || oh_await_cqe(qp, wqe_end));
}

/* This thread's part of a get. The group's first thread alone reads into registered memory. Other memory is filled
 * through slots, by every warp: a result slot in host memory for a short get, which needs no DUMP, and otherwise
 * staging slots. */
OH_OUT_OF_LINE bool oh_get_per_thread(oh_qp qp, oh_packed_group group, char *dst, const char *src, size_t bytes)
{
    oh_local_address found;
    if (!oh_find_lkey(qp.state->endpoint, dst, bytes, &found))
        group.bits |= group.kStages | group.kBlocking | (bytes <= OH_RESULT_SLOT_BYTES ? group.kLandsOnHost : 0);
    else if (group.rank() != 0)
        return true;
    auto pool = [&] {
        return group.has(group.kLandsOnHost) ? &qp.state->endpoint->results : &qp.state->endpoint->staging;
    };
    uint32_t skip = group.has(group.kStages) ? group.first_offset() : 0, slot_or_lkey = found.lkey;
#pragma unroll 1
    while (skip < bytes) {
        dst += skip, src += skip, bytes -= skip;
        oh_recompute(qp, group);
        if (group.has(group.kStages) &&
            (slot_or_lkey = oh_pool_borrow_for_lanes(qp, pool(), group.warp_lanes())) == OH_NO_POOL_SLOT)
            return false;
        oh_recompute(qp, group);
        const uint32_t length = min(
            bytes, (size_t)(group.has(group.kStages) ? OH_STAGING_SLOT_BYTES : qp.state->endpoint->max_message_bytes));
        bool succeeded = true;
        if (group.rank() % 32 == 0) {
            auto dumps = [&] { return group.has(group.kBlocking) && !group.has(group.kLandsOnHost); };
            uint64_t wqe_end = oh_post_wqes(qp, 1 + dumps(), [&](uint64_t index) {
                oh_recompute(qp, group);
                oh_local_address target = {(uint64_t)dst, slot_or_lkey};
                if (group.has(group.kStages))
                    target = oh_pool_slot_aligned_like(pool(), slot_or_lkey, dst);
                oh_wqe_transfer(qp.state, index, OH_OPCODE_RDMA_READ, oh_remote_address(qp, src), target, length);
                if (dumps())
                    oh_wqe_dump(qp.state, index + 1);
                /* The DUMP is left to the quiet, because its fence bit would hold up later WQEs. */
                if (!group.has(group.kBlocking))
                    oh_atomic_max(&qp.state->last_read, index + 1);
            });
            succeeded = wqe_end && (!group.has(group.kBlocking) || oh_await_cqe(qp, wqe_end));
        }
        oh_recompute(qp, group);
        if (group.has(group.kStages)) {
            __syncwarp(group.warp_lanes()); /* shows every lane the data that the first lane has acquired */
            succeeded = __all_sync(group.warp_lanes(), succeeded);
        }
        if (!succeeded)
            return false;
        skip = length;
        if (group.has(group.kStages)) {
            const oh_local_address staged = oh_pool_slot_aligned_like(pool(), slot_or_lkey, dst);
            oh_copy_staged<oh_from_heap>(group.warp_group(), dst, (const void *)staged.address, length);
            __syncwarp(group.warp_lanes()); /* every lane has read the slot before it is returned */
            if (group.rank() % 32 == 0)
                oh_pool_return(pool(), slot_or_lkey, nullptr, 0);
            skip = group.stride();
        }
    }
    return true;
}

OH_INLINE bool oh_net_get(const oh_qp &qp, const oh_group &group, void *dst, const void *src, size_t bytes,
                          bool blocking)
{
    return oh_get_per_thread(qp, oh_packed_group(oh_writers_of(group, dst), blocking * oh_packed_group::kBlocking),
                             (char *)dst, (const char *)src, bytes);
}

#endif
