/* Posting to a queue pair (QP) that many GPU threads share. To post work queue entries (WQEs), a thread
 * 1. reserves their indices with one atomic add (oh_reserve_wqes),
 * 2. writes them into the send queue (wqe.cuh), and
 * 3. fences, and publishes them (oh_publish_wqes). The thread that is first in line rings the doorbell, for its own
 * WQEs and for all that are written behind them. The other threads wait for that.
 *
 * This is safe because a doorbell announces only WQEs whose threads have fenced, one thread rings at a time, and a
 * place in the send queue is reused only after its completion (CQE). Once the world has failed, a post returns a
 * `wqe_end` of 0, and a wait false. See docs/internals/network.md. */
#ifndef ONEHOP_IBGDA_GPU_QP_CUH
#define ONEHOP_IBGDA_GPU_QP_CUH
#include "../../base/gpu/wait.cuh"
#include "wqe.cuh"

/* A QP as functions pass it: its state, and two fields of the handle. The whole handle would go to the stack if it were
 * passed to a function that is not inlined. */
struct oh_qp {
    oh_qp_state_t *state;
    uint64_t timeout_ns;
    /* The failure word. A post tests it without first loading the state's `health`, which would take a second trip. */
    const uint64_t *failed;
};

/* False for the stand-in of a QP to a PE on another rail. Its depth is 0, so it is always idle, and no reservation
 * finds room. The wait for room refuses the call, so a post on a real QP pays for no test. */
OH_INLINE bool oh_qp_exists(const oh_qp_state_t *state)
{
    return state->depth != 0;
}

/* A stand-in handle, with only the fields that waiting and failing need. Failures on a QP are recorded in the world's
 * numbering of PEs, whichever team made the call. */
OH_INLINE onehop_dev_t oh_handle_for_waits(const oh_qp &qp)
{
    onehop_dev_t dev = {};
    dev.internal.health = qp.state->health;
    dev.internal.timeout_ns = qp.timeout_ns;
    return dev;
}

OH_INLINE oh_incident_t oh_qp_incident(const oh_qp &qp, oh_cause_t cause)
{
    return {(uint32_t)cause, qp.state->peer, qp.state->qp_index, 0, 0};
}

/* Returns the opcode of the CQE for `wqe_end`, or OH_CQE_INVALID if that CQE has not arrived. A good CQE advances the
 * QP's `completed`. The argument `completed` is the value that the caller has read, and is below `wqe_end`. */
OH_INLINE uint32_t oh_poll_cqe(oh_qp_state_t *state, uint64_t completed, uint64_t wqe_end)
{
    /* A WQE more than `depth` beyond `completed` is not posted yet, and its 16-bit index could match an old CQE. */
    uint32_t size = state->n_cqes, depth = state->depth;
    bool is_in_reach = wqe_end - completed <= depth;
    uint32_t index = (uint32_t)(is_in_reach ? wqe_end : completed) - 1;
    const char *cqe = state->cqes + (index & (size - 1)) * OH_CQE_BYTES;
    /* The acquire shows this thread all that the NIC wrote before the CQE. */
    uint32_t tail = oh_load_acquire((const uint32_t *)(cqe + OH_CQE_TAIL));
    if (!is_in_reach | (OH_CQE_TAIL_POSITION(tail) != (__byte_perm(index, 0, 0x4401) | ((index & size) != 0) << 24)))
        return depth ? OH_CQE_INVALID : OH_CQE_ERROR;
    if (OH_CQE_TAIL_OPCODE(tail) == OH_CQE_DONE) {
        /* Survives mutation: the checker lets a fence of any scope pass on what the NIC has released. */
        oh_fence_acq_rel_gpu(); /* passes the NIC's writes on to the threads that acquire `completed` */
        oh_atomic_max(&state->completed, wqe_end);
    }
    return OH_CQE_TAIL_OPCODE(tail);
}

/* What oh_await waits for is a counter, named by its distance in bytes from the QP's state. `completed` advances only
 * when some thread polls the CQ, so a wait for it does. With OH_ONCE added, the wait ends after one poll. */
enum : int32_t { OH_FOR_CQE = OH_QP_COMPLETED_AT, OH_ONCE = 1 };

OH_INLINE uint32_t oh_poll(oh_qp_state_t *state, int32_t subject, uint64_t target)
{
    /* The acquire shows this thread what was written before the counter advanced. For `completed` that is the NIC's
     * writes, for `published` the earlier doorbells, and for `n_returns` the state of a pool's slot. */
    uint64_t reached = oh_load_acquire_gpu((const uint64_t *)((char *)state + subject));
    if (reached >= target)
        return OH_CQE_DONE;
    return subject == OH_FOR_CQE ? oh_poll_cqe(state, reached, target) : (uint32_t)OH_CQE_INVALID;
}

/* Spins until `subject` has reached `target`, and fails the world on a timeout or an error CQE. Every wait of the
 * network's code calls this function, so a kernel holds one copy of the loop. Its registers come on top of those of
 * every caller, so it calls nothing. The result is true or false, in a uint32_t because a bool would cost more. */
OH_OUT_OF_LINE uint32_t oh_await(oh_qp_state_t *state, uint64_t timeout_ns, int32_t subject, uint64_t target)
{
    const oh_qp qp = {state, timeout_ns, nullptr};
    oh_spin_timer timer;
    oh_spin_result spin;
    oh_cause_t cause;
    for (;;) {
        const uint32_t opcode = oh_poll(qp.state, subject & ~OH_ONCE, target);
        if (opcode == OH_CQE_DONE || subject & OH_ONCE)
            return opcode == OH_CQE_DONE;
        if (opcode != OH_CQE_INVALID) {
            const bool exists = oh_qp_exists(qp.state);
            spin = {exists ? ONEHOP_ERR_NETWORK : ONEHOP_ERR_UNSUPPORTED, OH_OWN_FAILURE};
            cause = exists ? OH_NIC_REPORTED_ERROR : OH_ON_ANOTHER_RAIL;
            break;
        }
        spin = timer.after_poll(oh_handle_for_waits(qp), [&] { return oh_qp_incident(qp, OH_WAITED_FOR_NIC); });
        cause = OH_WAITED_FOR_NIC;
        if (spin.status)
            break;
    }
    oh_write_failure((oh_failure_latch_t *)qp.state->health + spin.record, spin.status, 0, 0, qp.timeout_ns,
                     oh_qp_incident(qp, cause));
    return false;
}

/* Waits for a counter of the QP or of a pool. */
OH_INLINE bool oh_await_counter(const oh_qp &qp, const uint64_t *counter, uint64_t target)
{
    return oh_await(qp.state, qp.timeout_ns, (int32_t)((const char *)counter - (const char *)qp.state), target);
}

/* Waits for the CQE of the WQE that ends at `wqe_end`. CQEs arrive in order, so all earlier WQEs are complete too. */
OH_INLINE bool oh_await_cqe(const oh_qp &qp, uint64_t wqe_end)
{
    return oh_await(qp.state, qp.timeout_ns, OH_FOR_CQE, wqe_end);
}

/* Whether that CQE has arrived, and reports success. It does not wait. */
OH_INLINE bool oh_has_cqe(oh_qp_state_t *state, uint64_t wqe_end)
{
    return oh_await(state, 0, OH_FOR_CQE + OH_ONCE, wqe_end);
}

/* The most WQEs that one reservation may take; a power of two. */
OH_INLINE uint32_t oh_doorbell_batch(const oh_qp_state_t *state)
{
    return min(state->depth / 2, 32u);
}

struct oh_reservation {
    uint64_t wqe_end; /* of the last WQE; 0 if the world has failed */
    bool is_first;    /* all earlier WQEs are published */
};

/* Reserves `count` consecutive WQEs, and waits until the send queue has room for them. The caller must write and
 * publish them without waiting for anything else, as all later WQEs wait for them.
 *
 * With room, this takes one trip to the L2 cache, and the post needs no other before its fence. `n_wqes` is never below
 * `depth`; reading both brings the state's first two sectors into the L1 cache, from which an acquire would drop them.
 */
OH_INLINE oh_reservation oh_reserve_wqes(const oh_qp &qp, uint32_t count)
{
    oh_qp_state_t *state = qp.state;
    const uint32_t depth = state->depth, n_wqes = state->n_wqes;
    const uint64_t failed = oh_load_relaxed(qp.failed);
    const oh_vector64 seen = oh_load_relaxed((const oh_vector64 *)&state->published);
    const uint64_t published = seen.word[0], completed = seen.word[1];
    const uint64_t first = oh_fetch_add(&state->reserved, (uint64_t)count), wqe_end = first + count;
    const bool is_first = (uint32_t)published == (uint32_t)first;
    const bool has_room = wqe_end <= completed + min(depth, n_wqes);
    if (__builtin_expect(failed || !has_room, 0) && (failed || !oh_await_cqe(qp, wqe_end - depth)))
        return {0, false};
    return {wqe_end, is_first};
}

/* Shows the NIC this thread's writes, and those that it has acquired. A NIC reads GPU memory through the L2 cache, so
 * GPU scope is enough where they all went to this GPU's memory; see docs/reference/memory-model.md. */
OH_INLINE void oh_fence_for_nic(bool stays_in_gpu)
{
    if (stays_in_gpu)
        oh_fence_acq_rel_gpu();
    else
        oh_fence_acq_rel_sys();
}

/* The low half of the `wqe_end` up to which all WQEs are written. If there is a gap among those, gives `known`. */
OH_INLINE uint32_t oh_written_end(const oh_qp_state_t *state, uint32_t known)
{
    const uint64_t tally = oh_load_acquire_gpu(&state->written); /* passes the writers' fences on to the doorbell */
    return tally == OH_TALLY(tally) ? (uint32_t)tally : known;
}

/* Where a thread stands in oh_try_to_publish. */
enum oh_turn : uint32_t { OH_IS_FIRST, OH_IS_BEHIND, OH_HAS_WAITED };

/* Publishes the WQEs from `first` to `end`, of which these are the low halves. A thread that OH_IS_BEHIND only fences,
 * and calls again once `published` has reached `first`. If `published` has not passed that, the thread is now first in
 * line. Only the first thread rings, and advances `published`.
 *
 * A NIC reads the doorbell record only if it has dropped a doorbell. So the first doorbell need not wait for the
 * record, as long as another one follows the record. Each doorbell also announces what other threads have written by
 * then. */
OH_OUT_OF_LINE void oh_try_to_publish(oh_qp_state_t *state, uint32_t first, uint32_t end, oh_turn turn)
{
    /* These hit the L1 cache only before the fence. */
    const bool fences_in_gpu = state->fences_in_gpu, is_in_gpu = state->is_in_gpu;
    uint64_t *doorbell = state->doorbell;
    uint32_t *dbrec = state->dbrec;
    const uint32_t qpn = oh_bswap(state->qpn << 8), depth = state->depth;
    if (turn != OH_HAS_WAITED) {
        oh_fence_for_nic(fences_in_gpu); /* shows the NIC the WQEs and their payload, whichever thread rings */
        oh_atomic_add(&state->written, OH_TALLY(end) - OH_TALLY(first));
        if (turn == OH_IS_BEHIND)
            return;
    } else if ((uint32_t)oh_load_relaxed(&state->published) != first) {
        return;
    } else {
        end = oh_written_end(state, end);
    }
#pragma unroll 1
    for (uint32_t recorded = first;; recorded = end, end = oh_written_end(state, end)) {
        oh_store_mmio(doorbell, (uint64_t)qpn << 32 | __byte_perm(end, 0, 0x4014));
        if (end == recorded || !dbrec)
            break;
        oh_store_relaxed(dbrec, __byte_perm(end, 0, 0x0144));
        oh_fence_for_nic(is_in_gpu); /* shows the NIC the record before the next doorbell */
    }
    oh_store_relaxed(state->posted, end);
    /* Survives mutation: the simulator delivers doorbells in the order in which they were stored. */
    oh_fence_acq_rel_gpu(); /* orders these stores before those of the next thread in line */
    oh_atomic_add(&state->published, (uint64_t)(end - first));
    /* Twice in a lap, makes room for later posts, so that they need not read the CQ before their doorbells. */
    if ((end ^ first) >= depth / 2)
        oh_has_cqe(state, oh_load_relaxed(&state->published) - depth / 4);
}

/* Publishes the `count` WQEs of a reservation, and returns its `wqe_end` once a doorbell has announced them. */
OH_INLINE uint64_t oh_publish_wqes(const oh_qp &qp, oh_reservation reserved, uint32_t count)
{
    const uint64_t wqe_end = reserved.wqe_end;
#pragma unroll 1
    for (oh_turn turn = reserved.is_first ? OH_IS_FIRST : OH_IS_BEHIND;; turn = OH_HAS_WAITED) {
        oh_try_to_publish(qp.state, wqe_end - count, wqe_end, turn);
        if (turn != OH_IS_BEHIND)
            break;
        oh_forget(count);
        if (!oh_await_counter(qp, &qp.state->published, wqe_end - count))
            return 0;
    }
    return wqe_end;
}

/* Reserves, writes and publishes `count` WQEs. `write` gets the first one's index. Returns the last one's `wqe_end`. */
template <class Write> OH_INLINE uint64_t oh_post_wqes(const oh_qp &qp, uint32_t count, Write write)
{
    const oh_reservation reserved = oh_reserve_wqes(qp, count);
    if (!reserved.wqe_end)
        return 0;
    write(reserved.wqe_end - count);
    return oh_publish_wqes(qp, reserved, count);
}

/* ---- Coalescing: the lanes of a warp post together ---- */

OH_INLINE uint32_t oh_first_lane(uint32_t lanes)
{
    return __ffs(lanes) - 1;
}

/* How many of `lanes` come before this lane. */
OH_INLINE uint32_t oh_rank_in_mask(uint32_t lanes)
{
    return __popc(lanes & ((1u << oh_lane()) - 1));
}

/* The mask of the active lanes that post to the same QP as this lane. The warp is split into aligned runs of lanes,
 * short enough that kEach WQEs from each lane fit one reservation. To match the QP and the run at once, the run's first
 * lane goes into the low bits of the QP's address, which are 0. */
template <uint32_t kEach> OH_INLINE uint32_t oh_lanes_on_same_qp(const oh_qp &qp)
{
    const uint32_t lane = oh_lane(); /* lane 0, which often posts alone, need not wait for the load */
    const uint32_t run = lane ? lane & -(oh_doorbell_batch(qp.state) / kEach) : 0;
    return __match_any_sync(__activemask(), (uint64_t)qp.state | run);
}

/* Each active lane posts kEach WQEs. Lanes on the same QP share one reservation and one doorbell, and all get the
 * `wqe_end` of that reservation. If the world fails while the WQEs are published, only the first lane gets 0. */
template <uint32_t kEach = 1, class Write> OH_INLINE uint64_t oh_post_coalesced(const oh_qp &qp, Write write)
{
    uint32_t lanes = oh_lanes_on_same_qp<kEach>(qp), count = kEach * __popc(lanes), rank = oh_rank_in_mask(lanes);
    const oh_reservation reserved = rank == 0 ? oh_reserve_wqes(qp, count) : oh_reservation{};
    uint64_t wqe_end = __shfl_sync(lanes, reserved.wqe_end, oh_first_lane(lanes));
    __syncwarp(lanes); /* shows every lane that its WQEs are free, or the failure that the first lane recorded */
    if (!wqe_end)
        return 0;
    write(wqe_end - count + kEach * rank);
    __syncwarp(lanes); /* so that the first lane's fence shows the NIC every lane's WQEs */
    if (rank == 0)
        wqe_end = oh_publish_wqes(qp, {wqe_end, reserved.is_first}, count);
    __syncwarp(lanes); /* a lane that ran ahead to poll for its CQE would hold up the lane that rings the doorbell */
    return wqe_end;
}

/* ---- Waiting for all of a QP's WQEs ---- */

/* Waits for the CQEs of all WQEs that were posted before this call. Their sources have then been read, and the peer's
 * NIC has taken them, but kernels may not see the data until oh_qp_quiet has returned. */
OH_INLINE bool oh_qp_drain(const oh_qp &qp)
{
    return oh_await_cqe(qp, oh_load_relaxed(&qp.state->reserved));
}

/* Records a write that no add follows, so that oh_qp_quiet posts one if need be. Returns `wqe_end`. */
OH_INLINE uint64_t oh_track_write(const oh_qp &qp, uint64_t wqe_end)
{
    oh_atomic_max(&qp.state->last_write, wqe_end);
    return wqe_end;
}

/* The `wqe_end` that a quiet must wait for. It is not simply `reserved`, because another thread may have posted the
 * last DUMP or add after `reserved` was read. */
OH_INLINE uint64_t oh_latest_wqe_end(uint64_t reserved, uint64_t last_dump, uint64_t last_add)
{
    return max(max(reserved, last_dump), last_add);
}

/* The `wqe_end` up to which no WQE needs to be waited for. */
OH_INLINE uint64_t oh_settled_end(const oh_qp_state_t *state)
{
    return max(oh_load_relaxed(&state->completed), oh_load_relaxed(&state->settled));
}

/* Whether oh_qp_quiet would have nothing to do. The loads are relaxed, so that they overlap each other and those for
 * the next QP. The caller must fence afterwards. */
OH_INLINE bool oh_qp_is_idle(const oh_qp_state_t *state)
{
    uint64_t reserved = oh_load_relaxed(&state->reserved), settled = oh_settled_end(state);
    uint64_t last_read = oh_load_relaxed(&state->last_read), last_dump = oh_load_relaxed(&state->last_dump);
    uint64_t last_write = oh_load_relaxed(&state->last_write), last_add = oh_load_relaxed(&state->last_add);
    return (oh_latest_wqe_end(reserved, last_dump, last_add) <= settled) & (last_read <= last_dump) &
           (last_write <= last_add);
}

/* Waits as oh_qp_drain does, and also until kernels can see the data. If reads need it, a DUMP flushes their data into
 * this GPU's memory. If writes need it, an add of 0 flushes theirs to the peer and to all GPUs that map its heap.
 * Without kWaits it only posts those, and a later call waits. */
template <bool kWaits = true> OH_OUT_OF_LINE bool oh_qp_quiet(oh_qp qp)
{
    oh_qp_state_t *state = qp.state;
    uint64_t wqe_end = oh_load_relaxed(&state->reserved);
    uint64_t last_dump = oh_load_relaxed(&state->last_dump), last_add = oh_load_relaxed(&state->last_add);
    uint32_t dumps = oh_load_relaxed(&state->last_read) > last_dump;
    uint32_t adds = oh_load_relaxed(&state->last_write) > last_add;
    wqe_end = oh_latest_wqe_end(wqe_end, last_dump, last_add);
    if (dumps | adds) {
        wqe_end = oh_post_wqes(qp, dumps + adds, [&](uint64_t index) {
            if (dumps) {
                oh_wqe_dump(state, index);
                oh_atomic_max(&state->last_dump, index + 1);
            }
            if (adds) { /* an atomic reads the peer's GPU memory, which flushes the earlier writes to it */
                oh_wqe_add(state, index + dumps, state->remote_sink, 0);
                oh_atomic_max(&state->last_add, index + dumps + 1);
            }
        });
        if (!wqe_end)
            return false;
    }
    return !kWaits || oh_await_cqe(qp, wqe_end);
}

#endif
