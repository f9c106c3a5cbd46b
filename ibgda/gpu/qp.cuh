/* Posting to a queue pair (QP) that many GPU threads share, with no lock. To post work queue entries (WQEs), a thread
 * 1. reserves their indices with one atomic add (oh_reserve_wqes),
 * 2. writes them into the send queue (wqe.cuh), and
 * 3. publishes them, in the order of reservation, and rings the doorbell if no later thread will (oh_publish_wqes).
 *
 * This is safe because a doorbell announces only finished WQEs, every thread fences at system scope before it
 * publishes, and a place in the send queue is reused only after its completion (CQE). Once the world has failed, a
 * function that would wait returns false, or a `wqe_end` of 0. See docs/internals/network.md. */
#ifndef ONEHOP_IBGDA_GPU_QP_CUH
#define ONEHOP_IBGDA_GPU_QP_CUH
#include "../../base/gpu/wait.cuh"
#include "wqe.cuh"

/* A QP as functions pass it: its state, and the handle's timeout. The whole handle would go to the stack if it were
 * passed to a function that is not inlined. */
struct oh_qp {
    oh_qp_state_t *state;
    uint64_t timeout_ns;
};

enum { OH_DOORBELL_BATCH = 32 };

/* False for the stand-in of a QP to a PE on another rail. Its depth is 0, so it is always idle, and no reservation
 * finds room. The call is refused only then, so a post on a real QP pays for no test. */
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
    if (!is_in_reach | (OH_CQE_TAIL_POSITION(tail) != OH_MAKE_CQE_TAIL(index, (index & size) != 0, 0)))
        return OH_CQE_INVALID;
    if (OH_CQE_TAIL_OPCODE(tail) == OH_CQE_DONE) {
        /* Survives mutation: the checker lets a fence of any scope pass on what the NIC has released. */
        oh_fence_acq_rel_gpu(); /* passes the NIC's writes on to the threads that acquire `completed` */
        oh_atomic_max(&state->completed, wqe_end);
    }
    return OH_CQE_TAIL_OPCODE(tail);
}

/* Polls once, and returns OH_CQE_DONE if `*counter` has reached `target`. A NULL `counter` stands for the QP's
 * `completed`, which advances only when some thread polls the CQ, so in that case this function polls the CQ too. */
OH_INLINE uint32_t oh_poll_counter(oh_qp_state_t *state, const uint64_t *counter, uint64_t target)
{
    /* The acquire shows this thread what was written before the counter advanced. For `completed` that is the NIC's
     * writes, for `published` the earlier WQEs and doorbell, and for `n_returns` the state of a pool's slot. */
    uint64_t reached = oh_load_acquire_gpu(counter ? counter : &state->completed);
    if (reached >= target)
        return OH_CQE_DONE;
    return counter ? (uint32_t)OH_CQE_INVALID : oh_poll_cqe(state, reached, target);
}

/* Spins until oh_poll_counter succeeds, and fails the world on a timeout or an error CQE. Every wait of the network's
 * code calls this function, so a kernel holds one copy of the loop. The result is true or false, in a uint32_t because
 * a bool would cost each caller more. */
OH_OUT_OF_LINE uint32_t oh_await_counter(oh_qp qp, const uint64_t *counter, uint64_t target)
{
    oh_spin_timer timer;
    for (uint32_t opcode; (opcode = oh_poll_counter(qp.state, counter, target)) != OH_CQE_DONE;) {
        bool is_silent = opcode == OH_CQE_INVALID;
        auto describe = [&] { return oh_qp_incident(qp, is_silent ? OH_WAITED_FOR_NIC : OH_NIC_REPORTED_ERROR); };
        oh_spin_result spin = is_silent ? timer.after_poll(oh_handle_for_waits(qp), describe)
                                        : oh_spin_result{ONEHOP_ERR_NETWORK, OH_OWN_FAILURE};
        if (spin.status) {
            oh_fail(oh_handle_for_waits(qp), spin.status, describe(), spin.record);
            return false;
        }
    }
    return true;
}

/* Waits for the CQE of the WQE that ends at `wqe_end`. CQEs arrive in order, so all earlier WQEs are complete too. */
OH_INLINE bool oh_await_cqe(const oh_qp &qp, uint64_t wqe_end)
{
    return oh_await_counter(qp, nullptr, wqe_end);
}

/* The most WQEs that one reservation may take, and also the most that are published without a doorbell; a power of two.
 * It is at most half the depth, so a thread that waits for room never needs the CQE of a WQE that only its own doorbell
 * would announce. */
OH_INLINE uint32_t oh_doorbell_batch(const oh_qp_state_t *state)
{
    return min(state->depth / 2, (uint32_t)OH_DOORBELL_BATCH);
}

/* Reserves `count` consecutive WQEs, waits until the send queue has room for them, and returns the `wqe_end` of the
 * last. The caller must write and publish them without waiting for anything else, as all later WQEs wait for them. */
OH_OUT_OF_LINE uint64_t oh_reserve_wqes(oh_qp qp, uint32_t count)
{
    oh_qp_state_t *state = qp.state;
    uint32_t depth = state->depth;
    uint64_t failed = oh_load_relaxed(&state->health->failed);
    uint64_t wqe_end = oh_fetch_add(&state->reserved, (uint64_t)count) + count;
    if (failed || wqe_end <= depth)
        return failed ? 0 : wqe_end;
    if (oh_qp_exists(state))
        return oh_await_cqe(qp, wqe_end - depth) ? wqe_end : 0;
    oh_fail(oh_handle_for_waits(qp), ONEHOP_ERR_UNSUPPORTED, oh_qp_incident(qp, OH_ON_ANOTHER_RAIL));
    return 0;
}

/* Publishes the `count` WQEs up to `wqe_end`, once all earlier WQEs are published, and returns `wqe_end`. If a later
 * reservation exists, the doorbell is left to its thread, unless these WQEs complete a batch (oh_doorbell_batch). */
OH_OUT_OF_LINE uint64_t oh_publish_wqes(oh_qp qp, uint64_t wqe_end, uint32_t count)
{
    oh_qp_state_t *state = qp.state;
    oh_fence_acq_rel_sys(); /* shows the NIC the WQEs and their payload, whichever thread rings the doorbell */
    if (!oh_await_counter(qp, &state->published, wqe_end - count))
        return 0;
    uint32_t next = (uint32_t)wqe_end;
    oh_store_relaxed(state->posted, next);
    if (((next - count) ^ next) >= oh_doorbell_batch(state) || (uint32_t)oh_load_relaxed(&state->reserved) == next) {
        uint64_t *doorbell = state->doorbell;
        uint64_t doorbell_value = (uint64_t)oh_bswap(state->qpn << 8) << 32 | oh_bswap((next & 0xffff) << 8);
        oh_store_relaxed(state->dbrec, oh_bswap(next & 0xffff));
        oh_fence_acq_rel_sys(); /* shows the NIC the doorbell record before the doorbell arrives */
        oh_store_mmio(doorbell, doorbell_value);
    }
    /* Survives mutation: the simulator delivers doorbells in the order in which they were stored. */
    oh_fence_acq_rel_gpu(); /* orders these stores before those of the next thread to acquire `published` */
    /* An atomic add, unlike a store, passes on the earlier publishers' releases to the thread that acquires it. */
    oh_atomic_add(&state->published, (uint64_t)count);
    return wqe_end;
}

/* Reserves, writes and publishes `count` WQEs. `write` gets the first one's index. Returns the last one's `wqe_end`. */
template <class Write> OH_INLINE uint64_t oh_post_wqes(const oh_qp &qp, uint32_t count, Write write)
{
    uint64_t wqe_end = oh_reserve_wqes(qp, count);
    if (!wqe_end)
        return 0;
    write(wqe_end - count);
    return oh_publish_wqes(qp, wqe_end, count);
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
    return __match_any_sync(__activemask(), (uint64_t)qp.state | (oh_lane() & -(oh_doorbell_batch(qp.state) / kEach)));
}

/* Each active lane posts kEach WQEs. Lanes on the same QP share one reservation and one doorbell, and all get the
 * `wqe_end` of that reservation. If the world fails while the WQEs are published, only the first lane gets 0. */
template <uint32_t kEach = 1, class Write> OH_INLINE uint64_t oh_post_coalesced(const oh_qp &qp, Write write)
{
    uint32_t lanes = oh_lanes_on_same_qp<kEach>(qp), count = kEach * __popc(lanes), rank = oh_rank_in_mask(lanes);
    uint64_t wqe_end = __shfl_sync(lanes, rank == 0 ? oh_reserve_wqes(qp, count) : 0, oh_first_lane(lanes));
    __syncwarp(lanes); /* shows every lane that its WQEs are free, or the failure that the first lane recorded */
    if (!wqe_end)
        return 0;
    write(wqe_end - count + kEach * rank);
    __syncwarp(lanes); /* so that the first lane's fence shows the NIC every lane's WQEs */
    if (rank == 0)
        wqe_end = oh_publish_wqes(qp, wqe_end, count);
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
 * last DUMP or add after `reserved` was read. The signed comparison ignores OH_NO_ADD_NEEDED. */
OH_INLINE uint64_t oh_latest_wqe_end(uint64_t reserved, uint64_t last_dump, uint64_t last_add)
{
    return max((int64_t)max(reserved, last_dump), (int64_t)last_add);
}

/* Whether oh_qp_quiet would have nothing to do. The loads are relaxed, so that they overlap each other and those for
 * the next QP. The caller must fence afterwards. */
OH_INLINE bool oh_qp_is_idle(const oh_qp_state_t *state)
{
    uint64_t reserved = oh_load_relaxed(&state->reserved), completed = oh_load_relaxed(&state->completed);
    uint64_t last_read = oh_load_relaxed(&state->last_read), last_dump = oh_load_relaxed(&state->last_dump);
    uint64_t last_write = oh_load_relaxed(&state->last_write), last_add = oh_load_relaxed(&state->last_add);
    return (oh_latest_wqe_end(reserved, last_dump, last_add) <= completed) & (last_read <= last_dump) &
           (last_write <= last_add);
}

/* Waits as oh_qp_drain does, and also until kernels can see the data. If reads need it, a DUMP flushes their data into
 * this GPU's memory. If writes need it, an add of 0 flushes theirs to the peer and to all GPUs that map its heap. */
OH_OUT_OF_LINE bool oh_qp_quiet(oh_qp qp)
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
    return oh_await_cqe(qp, wqe_end);
}

#endif
