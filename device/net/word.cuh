/* One thread's stores, loads and atomics over the network. Lanes of a warp that make them at the same time share a
 * reservation and a doorbell, and where they can, a WQE. See docs/internals/network.md. */
#ifndef ONEHOP_DEVICE_NET_WORD_CUH
#define ONEHOP_DEVICE_NET_WORD_CUH
#include "transfer.cuh"

/* The mask of the run of neighbouring lanes, this one included, that store to consecutive addresses through one QP. */
OH_INLINE uint32_t oh_adjacent_lanes(const oh_qp &qp, const void *dst, uint32_t bytes)
{
    uint32_t alike = __match_any_sync(__activemask(), (uint64_t)qp.state | bytes), lane = oh_lane();
    uint32_t others = ~__match_any_sync(alike, (uint64_t)dst - lane * bytes);
    uint32_t below = others & ((1u << lane) - 1), above = others - below;
    uint32_t up_to_gap_below = below ? ~0u >> __clz(below) : 0;
    return ((above & -above) - 1) & ~up_to_gap_below;
}

/* Stores the first kBytes of `value`. A lone lane's value goes inside its WQE. A run of adjacent lanes gathers its
 * values in one staging slot, and sends them in one write. */
template <uint32_t kBytes> OH_OUT_OF_LINE bool oh_net_store(oh_qp qp, void *dst, oh_vector value)
{
    typedef oh_bits<kBytes & -kBytes> word_t;
    const uint32_t run = oh_adjacent_lanes(qp, dst, kBytes), bytes = __popc(run) * kBytes, rank = oh_rank_in_mask(run);
    uint32_t slot = OH_NO_POOL_SLOT;
    if (bytes != kBytes) {
        if ((slot = oh_pool_borrow_for_lanes(qp, &qp.state->endpoint->staging, run)) == OH_NO_POOL_SLOT)
            return false;
        oh_local_address staged = oh_pool_slot(&qp.state->endpoint->staging, slot);
        word_t words[kBytes / sizeof(word_t)];
        memcpy(words, &value, kBytes);
#pragma unroll
        for (uint32_t i = 0; i < kBytes / sizeof(word_t); i++)
            oh_store_global((word_t *)(staged.address + rank * kBytes) + i, words[i]);
        __syncwarp(run); /* so that the first lane's fence shows the NIC every lane's value */
    }
    uint64_t wqe_end = 1;
    if (rank == 0) {
        wqe_end = oh_post_coalesced(qp, [&](uint64_t index) {
            oh_track_write(qp, index + 1);
            oh_vector *wqe =
                oh_wqe_begin_write(qp.state, index, 0, oh_remote_address(qp, dst), bytes == kBytes ? bytes : 0);
            if (bytes == kBytes)
                oh_wqe_end_inline(wqe, {{value.word[0], value.word[1], value.word[2], value.word[3]}}, kBytes);
            else
                oh_wqe_end_transfer(wqe, oh_pool_slot(&qp.state->endpoint->staging, slot), bytes);
        });
        if (bytes != kBytes)
            oh_pool_return(&qp.state->endpoint->staging, slot, qp.state, wqe_end);
    }
    __syncwarp(run); /* a later signal or quiet by any lane of the run comes after this WQE */
    return __all_sync(run, wqe_end != 0);
}

struct oh_net_result {
    oh_vector bits;
    bool valid;
};

/* Borrows a result slot, posts the WQE that `write` builds for the slot's address, waits for the CQE, and returns what
 * the NIC has put into the slot. */
template <class Write> OH_INLINE oh_net_result oh_fetch_result(const oh_qp &qp, Write write)
{
    auto pool = [&] { return &qp.state->endpoint->results; }; /* loaded anew, to take no registers during a wait */
    const uint32_t slot = oh_pool_borrow(qp, pool());
    if (slot == OH_NO_POOL_SLOT)
        return {};
    uint64_t wqe_end = oh_post_coalesced(qp, [&](uint64_t index) { write(index, oh_pool_slot(pool(), slot)); });
    if (!wqe_end || !oh_await_cqe(qp, wqe_end))
        return {};
    oh_vector bits = oh_load_relaxed((const oh_vector *)oh_pool_slot(pool(), slot).address);
    oh_pool_return(pool(), slot, nullptr, 0);
    return {bits, true};
}

/* Loads up to 16 bytes. */
OH_OUT_OF_LINE oh_net_result oh_net_load(oh_qp qp, const void *src, uint32_t bytes, uint32_t flags = 0)
{
    return oh_fetch_result(qp, [&](uint64_t index, oh_local_address result_address) {
        oh_wqe_transfer(qp.state, index, OH_OPCODE_RDMA_READ, oh_remote_address(qp, src), result_address, bytes, flags);
    });
}

struct oh_net_word {
    uint64_t bits;
    bool valid;
};

/* A fetch-add or compare-swap on 8 bytes, which are the NIC's only atomics of that width. Returns the earlier value. */
OH_INLINE oh_net_word oh_fetch_atomic64(const oh_qp &qp, uint32_t opcode, const uint64_t *word, uint64_t operand,
                                        uint64_t compare)
{
    oh_net_result result = oh_fetch_result(qp, [&](uint64_t index, oh_local_address result_address) {
        oh_wqe_atomic(qp.state, index, opcode, oh_remote_address(qp, word), operand, compare, result_address);
    });
    return {(uint64_t)result.bits.word[1] << 32 | result.bits.word[0], result.valid};
}

OH_OUT_OF_LINE oh_net_word oh_net_fetch_atomic64(oh_qp qp, uint32_t opcode, const uint64_t *word, uint64_t operand,
                                                 uint64_t compare)
{
    return oh_fetch_atomic64(qp, opcode, word, operand, compare);
}

/* Posts an add on 8 bytes, and does not wait for it. A signal with ONEHOP_ADD is such an add. */
OH_OUT_OF_LINE bool oh_net_add(oh_qp qp, const uint64_t *word, uint64_t addend)
{
    return oh_post_coalesced(qp, [&](uint64_t index) {
        oh_wqe_add(qp.state, index, oh_remote_address(qp, word), addend);
        oh_atomic_max(&qp.state->last_add, index + 1);
    });
}

/* Raises a barrier's count. Its lanes all use different QPs, so coalescing would gain nothing. If nothing else is in
 * flight, the next barrier or quiet need not read the CQ for this add. */
OH_OUT_OF_LINE bool oh_net_arrive(oh_qp qp, const uint64_t *count)
{
    oh_qp_state_t *state = qp.state;
    const uint64_t wqe_end =
        oh_post_wqes(qp, 1, [&](uint64_t index) { oh_wqe_add(state, index, oh_remote_address(qp, count), 1); });
    if (oh_settled_end(state) + 1 == wqe_end) {
        oh_fence_acq_rel_gpu(); /* passes the NIC's writes for earlier WQEs on to the threads that find the QP idle */
        oh_atomic_max(&state->settled, wqe_end);
    }
    return wqe_end;
}

/* ---- Atomics on 4 bytes, which are mlx5's masked atomics ---- */

OH_INLINE oh_net_word oh_fetch_atomic32(const oh_qp &qp, uint32_t opcode, const uint32_t *word,
                                        oh_masked_operands_t operands)
{
    oh_net_result result = oh_fetch_result(qp, [&](uint64_t index, oh_local_address result_address) {
        oh_wqe_masked(qp.state, index, opcode, oh_remote_address(qp, word), operands, result_address);
    });
    return {oh_bswap(result.bits.word[0]), result.valid};
}

OH_OUT_OF_LINE oh_net_word oh_net_fetch_atomic32(oh_qp qp, uint32_t opcode, const uint32_t *word,
                                                 oh_masked_operands_t operands)
{
    return oh_fetch_atomic32(qp, opcode, word, operands);
}

OH_OUT_OF_LINE bool oh_net_post_atomic32(oh_qp qp, uint32_t opcode, const uint32_t *word, oh_masked_operands_t operands)
{
    return oh_post_coalesced(qp, [&](uint64_t index) {
        oh_wqe_masked(qp.state, index, opcode, oh_remote_address(qp, word), operands, oh_local_sink(qp.state));
    });
}

/* ---- The atomics that the NIC lacks, as loops of compare-swap ---- */

OH_INLINE oh_net_word oh_net_compare_swap(const oh_qp &qp, const uint64_t *word, uint64_t expected, uint64_t desired)
{
    return oh_fetch_atomic64(qp, OH_OPCODE_COMPARE_SWAP, word, desired, expected);
}

OH_INLINE oh_net_word oh_net_compare_swap(const oh_qp &qp, const uint32_t *word, uint32_t expected, uint32_t desired)
{
    return oh_fetch_atomic32(qp, OH_OPCODE_MASKED_COMPARE_SWAP, word, {desired, expected, ~0u, ~0u});
}

/* The names in lower case are pasted together from those of the public calls, in device/atomic.cuh. */
enum oh_update_kind : uint32_t {
    OH_UPDATE_add,
    OH_UPDATE_and,
    OH_UPDATE_or,
    OH_UPDATE_xor,
    OH_UPDATE_SWAP,
    OH_UPDATE_COMPARE_SWAP,
    OH_UPDATE_FLOAT_ADD
};

OH_INLINE uint64_t oh_apply_update(oh_update_kind kind, uint64_t old, uint64_t operand)
{
    switch (kind) {
    case OH_UPDATE_and:
        return old & operand;
    case OH_UPDATE_or:
        return old | operand;
    case OH_UPDATE_xor:
        return old ^ operand;
    case OH_UPDATE_SWAP:
        return operand;
    default:
        return __double_as_longlong(__longlong_as_double(old) + __longlong_as_double(operand));
    }
}

/* On 4 bytes, the add of floats is the only update that the NIC lacks. */
OH_INLINE uint32_t oh_apply_update(oh_update_kind, uint32_t old, uint32_t operand)
{
    return __float_as_uint(__uint_as_float(old) + __uint_as_float(operand));
}

/* Applies the updates of all `lanes` to the local value `*word`, in lane order. Returns the value as it was just before
 * this lane's update. */
template <class Word>
OH_INLINE Word oh_apply_lane_updates(uint32_t lanes, oh_update_kind kind, Word operand, Word *word)
{
    Word earlier = 0;
#pragma unroll 1
    for (uint32_t left = lanes; left; left &= left - 1) {
        if (oh_lane() == oh_first_lane(left))
            *word = oh_apply_update(kind, earlier = *word, operand);
        *word = __shfl_sync(lanes, *word, oh_first_lane(left));
    }
    return earlier;
}

/* Updates a remote word by compare-swap until that succeeds, and returns the earlier value. Lanes that update the same
 * word send one compare-swap for all their updates; otherwise all but one of them would fail at each attempt. */
template <class Word>
OH_OUT_OF_LINE oh_net_word oh_net_update_by_cas(oh_qp qp, oh_update_kind kind, const Word *word, Word operand)
{
    uint32_t lanes = __match_any_sync(__match_any_sync(__activemask(), (uint64_t)qp.state), (uint64_t)word);
    oh_spin_timer timer;
    Word guess = 0;
    __syncwarp(lanes); /* every lane's earlier WQEs are posted before the first lane's compare-swap */
#pragma unroll 1
    for (bool swapped = false;;) {
        Word desired = guess, earlier = oh_apply_lane_updates(lanes, kind, operand, &desired);
        if (swapped)
            return {earlier, true};
        oh_net_word found = {};
        if (oh_lane() == oh_first_lane(lanes)) {
            auto describe = [&] { return oh_qp_incident(qp, OH_WAITED_FOR_ATOMIC); };
            oh_spin_result spin = timer.after_poll(oh_handle_for_waits(qp), describe);
            if (spin.status)
                oh_fail(oh_handle_for_waits(qp), spin.status, describe(), spin.record);
            else
                found = oh_net_compare_swap(qp, word, guess, desired);
        }
        __syncwarp(lanes); /* shows every lane a failure that the first lane has recorded */
        if (!__shfl_sync(lanes, found.valid, oh_first_lane(lanes)))
            return {};
        Word seen = __shfl_sync(lanes, (Word)found.bits, oh_first_lane(lanes));
        swapped = seen == guess;
        guess = seen;
    }
}

/* ---- Any atomic ---- */

/* Does any atomic on 8 bytes; an overload below takes 4 bytes. If `fetches` is false, the result may lack the earlier
 * value, and the update may still be in flight when the function returns. */
OH_INLINE oh_net_word oh_net_update(const oh_qp &qp, oh_update_kind kind, const uint64_t *word, uint64_t operand,
                                    uint64_t expected, bool fetches)
{
    if (kind == OH_UPDATE_COMPARE_SWAP)
        return oh_net_fetch_atomic64(qp, OH_OPCODE_COMPARE_SWAP, word, operand, expected);
    if (kind != OH_UPDATE_add)
        return oh_net_update_by_cas(qp, kind, word, operand);
    return fetches ? oh_net_fetch_atomic64(qp, OH_OPCODE_FETCH_ADD, word, operand, 0)
                   : oh_net_word{0, oh_net_add(qp, word, operand)};
}

OH_INLINE oh_masked_operands_t oh_masked_operands(oh_update_kind kind, uint32_t operand, uint32_t expected)
{
    switch (kind) {
    case OH_UPDATE_add:
        return {operand, 0, 0, 0};
    case OH_UPDATE_xor: /* an add that never carries */
        return {operand, ~0u, 0, 0};
    case OH_UPDATE_and:
        return {operand, 0, ~operand, 0};
    case OH_UPDATE_or:
        return {operand, 0, operand, 0};
    case OH_UPDATE_SWAP:
        return {operand, 0, ~0u, 0};
    default:
        return {operand, expected, ~0u, ~0u};
    }
}

OH_INLINE oh_net_word oh_net_update(const oh_qp &qp, oh_update_kind kind, const uint32_t *word, uint32_t operand,
                                    uint32_t expected, bool fetches)
{
    if (kind == OH_UPDATE_FLOAT_ADD)
        return oh_net_update_by_cas(qp, kind, word, operand);
    uint32_t opcode =
        kind == OH_UPDATE_add || kind == OH_UPDATE_xor ? OH_OPCODE_MASKED_ADD : OH_OPCODE_MASKED_COMPARE_SWAP;
    oh_masked_operands_t operands = oh_masked_operands(kind, operand, expected);
    return fetches ? oh_net_fetch_atomic32(qp, opcode, word, operands)
                   : oh_net_word{0, oh_net_post_atomic32(qp, opcode, word, operands)};
}

#endif
