/* How an MoE object sends rows and tables through the NIC. The NIC may place the bytes of a write in any order, and may
 * place them twice, so the data cannot be its own flag. Every put is followed by an atomic add to a counter, and the
 * receiver waits for the counter.
 *
 * A combine ends with oh_moe_quiet, so no write of one round can land in the next. See docs/internals/moe.md. */
#ifndef ONEHOP_DEVICE_MOE_NETWORK_CUH
#define ONEHOP_DEVICE_MOE_NETWORK_CUH
#include "grid.cuh"

/* One of the queue pairs (QPs) to `pe`, or to the PE on which a detour to `pe` lands; `spread` picks which. It records
 * the object's posts for oh_moe_quiet. */
struct oh_moe_qp {
    oh_qp qp;
    uint64_t *wqe_end;

    OH_INLINE oh_moe_qp(const oh_moe_call &call, int pe, uint32_t spread)
    {
        uint32_t qp_index = spread & (call.dev.internal.n_qps - 1);
        pe = oh_detour_to(call.dev, pe).there;
        qp = oh_qp_at(call.dev, pe, qp_index);
        wqe_end = call.moe.wqe_ends + pe * call.dev.internal.n_qps + qp_index;
    }

    OH_INLINE void write(uint64_t index, void *dst, const void *staged, uint32_t bytes) const
    {
        oh_wqe_transfer(qp.state, index, OH_OPCODE_RDMA_WRITE, oh_remote_address(qp, dst),
                        {(uint64_t)staged, qp.state->lkey}, bytes);
    }

    /* Records the `wqe_end` that a post returned. A post that failed returned 0, and the result is then false. */
    OH_INLINE bool track(uint64_t posted) const
    {
        oh_atomic_max(wqe_end, posted);
        return posted != 0;
    }

    /* Called by any lane on its own. Puts `bytes` from the heap, and then adds to `signal`. Lanes that post to one QP
     * together share a doorbell. */
    OH_INLINE bool put(void *dst, const void *staged, uint32_t bytes, uint64_t *signal, uint64_t addend) const
    {
        return track(oh_post_coalesced<2>(qp, [&](uint64_t index) {
            write(index, dst, staged, bytes);
            oh_wqe_add(qp.state, index + 1, oh_remote_address(qp, signal), addend);
        }));
    }

    /* Called by one thread. Of 32 consecutive rows in the heap, puts those that have a bit in `rows`, and then adds to
     * `signal`. Each run of adjacent rows takes one WQE. */
    OH_INLINE bool put_runs(char *dst, const char *staged, uint32_t stride, uint32_t rows, uint64_t *signal,
                            uint64_t addend) const
    {
        bool is_posted = true;
#pragma unroll 1
        while (rows && is_posted) {
            uint32_t left = __popc(rows & ~(rows << 1)), runs = min(left, oh_doorbell_batch(qp.state) - 1);
            is_posted = track(oh_post_wqes(qp, runs + (runs == left), [&](uint64_t index) {
#pragma unroll 1
                for (uint32_t i = 0; i < runs; i++) {
                    uint32_t run = rows & ~(rows + (rows & -rows)), offset = oh_first_lane(run) * stride;
                    write(index + i, dst + offset, staged + offset, __popc(run) * stride);
                    rows -= run;
                }
                if (runs == left)
                    oh_wqe_add(qp.state, index + runs, oh_remote_address(qp, signal), addend);
            }));
        }
        return is_posted;
    }

    /* Called by a warp. Puts `bytes` from any memory, and then adds to `signal`. */
    OH_INLINE bool warp_put(void *dst, const void *src, uint32_t bytes, uint64_t *signal, uint64_t addend) const
    {
        bool is_posted =
            oh_net_put(qp, {ONEHOP_WARP, oh_lane(), 32}, dst, src, bytes, false, {signal, addend, ONEHOP_ADD});
        if (oh_lane() == 0)
            track(oh_load_relaxed(&qp.state->reserved));
        return !oh_ballot(!is_posted);
    }
};

/* The counter of a token group's staged chunks. `served_index` is -1 for the rows of this PE's own tokens, and
 * otherwise names the source whose sums this PE relays. */
OH_INLINE uint32_t *oh_staged_chunks_of(const onehop_moe_internal &moe, int served_index, uint32_t token_group)
{
    return moe.staged_chunks + (served_index + 1) * moe.n_token_groups + token_group;
}

/* Several warps stage the data of one put. Each calls this function to add its `part` to `counter`. The warp that
 * brings the counter to `whole` gets true, and may post the put. */
OH_INLINE bool oh_completes_staging(uint32_t *counter, uint32_t part, uint32_t whole)
{
    bool is_last = false;
    __syncwarp();
    if (oh_lane() == 0) {
        oh_fence_acq_rel_gpu(); /* shows this warp's part to the warp that counts last */
        is_last = oh_fetch_add(counter, part) + part == whole;
        if (is_last) {
            /* Acquires the other warps' parts, which the fence in the post then shows to the NIC. */
            oh_fence_acq_rel_gpu();
            oh_store_relaxed(counter, 0u);
        }
    }
    __syncwarp();
    return oh_shfl(is_last, 0);
}

/* The index of the first slot of `pe`'s place, in `net_combine_slots` and in its counters. */
OH_INLINE uint32_t oh_place_of(const oh_moe_call &call, int pe)
{
    return oh_takes_detours(call.dev) ? call.moe.routes[pe].place * call.moe.max_tokens * call.moe.top_k : 0;
}

/* The slot [source][token] of an area of dispatched rows. */
OH_INLINE char *oh_dispatch_slot(char *area, const oh_moe_call &call, uint32_t source, uint32_t token)
{
    return area + (uint64_t)(source * call.moe.max_tokens + token) * call.moe.dispatch_stride;
}

OH_INLINE uint64_t *oh_staged_table_entry(const onehop_moe_internal &moe, int pe, uint32_t token_group, uint32_t list)
{
    return moe.staged_tables + (pe * moe.n_token_groups + token_group) * moe.n_lists + list;
}

/* Called by a warp that has staged `part` chunks of a token group's rows, or the token group's relay lists for 32
 * relays. The warp that completes the token group puts its rows to each relay. A post for each token would take more
 * fences and WQEs. */
OH_INLINE bool oh_stage_token_group(const oh_moe_call &call, uint32_t n_tokens, uint32_t token_group, uint32_t part)
{
    const onehop_moe_internal &moe = call.moe;
    if (32 * token_group >= n_tokens ||
        !oh_completes_staging(oh_staged_chunks_of(moe, -1, token_group), part,
                              min(n_tokens - 32 * token_group, 32u) * (moe.dispatch_chunks + 1) +
                                  (call.dev.n_pes + 31) / 32))
        return true;
    bool is_posted = true;
#pragma unroll 1
    for (int relay = oh_lane(); relay < call.dev.n_pes && is_posted; relay += 32) {
        uint32_t tokens = call.is_on_nvlink(relay)
                              ? 0
                              : oh_load_global(oh_staged_table_entry(moe, relay, token_group, OH_MOE_LIST_OF_RELAY));
        uint32_t outbound_index = moe.routes[relay].outbound_index;
        /* The add brings the relay's `rows_arrived` to round + 1, however many rounds had no rows for the relay. */
        uint64_t *sent = moe.rows_sent + relay * moe.n_token_groups + token_group,
                 rounds_since = call.round + 1 - *sent;
        if (!tokens)
            continue;
        *sent = call.round + 1;
        is_posted =
            oh_moe_qp(call, relay, 0)
                .put_runs(oh_dispatch_slot(moe.relay_dispatch_slots, call, outbound_index, 32 * token_group),
                          oh_dispatch_slot(moe.staged_rows, call, 0, 32 * token_group), moe.dispatch_stride, tokens,
                          moe.rows_arrived + outbound_index * moe.n_token_groups + token_group, rounds_since);
    }
    return !oh_ballot(!is_posted);
}

/* Called by every block at the end of a combine, after a __syncthreads. Waits until the object's WQEs have completed.
 * Until a write has completed, the NIC may read its source again and place it again, on top of what another PE has put
 * there for the next round. */
OH_INLINE void oh_moe_quiet(const oh_moe_call &call)
{
    uint32_t n_qps = call.dev.internal.n_qps;
    oh_group block = oh_group_of(ONEHOP_BLOCK);
#pragma unroll 1
    for (uint32_t i = block.rank; i < call.dev.n_pes * n_qps; i += block.size)
        if (uint64_t wqe_end = oh_load_relaxed(call.moe.wqe_ends + i))
            if (!oh_await_cqe(oh_qp_at(call.dev, i / n_qps, i % n_qps), wqe_end))
                return;
}

#endif
