/* Many threads on one send ring: reserve slots, write them, publish in order, and await completions. The functions
 * that wait give false or ticket 0 once the world has failed. */
#ifndef ONEHOP_IBGDA_GPU_QP_CUH
#define ONEHOP_IBGDA_GPU_QP_CUH
#include "../../base/gpu/wait.cuh"
#include "wqe.cuh"

/* A queue, with what a wait needs of the handle, which would go to the stack if it were passed whole. */
struct oh_qp {
    oh_qp_state_t *state;
    uint64_t timeout_ns;
};

enum { OH_DOORBELL_BATCH = 32 };

/* Failures on a link are recorded in the world's numbering. */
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

/* The kind of `ticket`'s completion, or OH_CQE_INVALID while there is none. It lies beyond `completed`. */
OH_INLINE uint32_t oh_poll_cqe(oh_qp_state_t *state, uint64_t completed, uint64_t wqe_end)
{
    /* Further on nothing is posted yet, and the 16 bits of a request's index could match an old completion. */
    uint32_t size = state->n_cqes, depth = state->depth;
    bool is_in_reach = wqe_end - completed <= depth;
    uint32_t index = (uint32_t)(is_in_reach ? wqe_end : completed) - 1;
    const char *cqe = state->cqes + (index & (size - 1)) * OH_CQE_BYTES;
    uint32_t tail = oh_load_acquire((const uint32_t *)(cqe + OH_CQE_TAIL)); /* shows this thread what the NIC wrote */
    if (!is_in_reach | (OH_CQE_TAIL_POSITION(tail) != OH_MAKE_CQE_TAIL(index, (index & size) != 0, 0)))
        return OH_CQE_INVALID;
    if (OH_CQE_TAIL_OPCODE(tail) == OH_CQE_DONE) {
        /* Survives mutation: the checker lets a fence of any scope pass on what the NIC has released. */
        oh_fence_acq_rel_gpu(); /* passes that on to the threads that acquire `completed` */
        oh_atomic_max(&state->completed, wqe_end);
    }
    return OH_CQE_TAIL_OPCODE(tail);
}

/* One look at whether `counter` has reached `ticket`. NULL stands for the count of completions, which moves only when
 * somebody looks. */
OH_INLINE uint32_t oh_poll_counter(oh_qp_state_t *state, const uint64_t *counter, uint64_t target)
{
    /* The acquire shows this thread what came before: the NIC's writes, requests, the doorbell, a chunk's state. */
    uint64_t reached = oh_load_acquire_gpu(counter ? counter : &state->completed);
    if (reached >= target)
        return OH_CQE_DONE;
    return counter ? (uint32_t)OH_CQE_INVALID : oh_poll_cqe(state, reached, target);
}

/* Every wait of the network's code, so that a kernel holds one copy of the loop. A bool would cost each caller more. */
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

/* Completions come in order, so this covers all earlier requests. */
OH_INLINE bool oh_await_cqe(const oh_qp &qp, uint64_t wqe_end)
{
    return oh_await_counter(qp, nullptr, wqe_end);
}

/* The most slots that one reservation may take, and also the most that stay unrung: so a reservation that waits for
 * room never needs the completion of a request that only its own doorbell would start. A power of two. */
OH_INLINE uint32_t oh_doorbell_batch(const oh_qp_state_t *state)
{
    return min(state->depth / 2, (uint32_t)OH_DOORBELL_BATCH);
}

/* Gives the ticket of the last of `count` free slots. The caller must publish them without waiting for anything. */
OH_OUT_OF_LINE uint64_t oh_reserve_wqes(oh_qp qp, uint32_t count)
{
    oh_qp_state_t *state = qp.state;
    uint32_t depth = state->depth;
    uint64_t failed = oh_load_relaxed(&state->health->failed);
    uint64_t wqe_end = oh_fetch_add(&state->reserved, (uint64_t)count) + count;
    return !failed && (wqe_end <= depth || oh_await_cqe(qp, wqe_end - depth)) ? wqe_end : 0;
}

/* Hands the `count` slots up to ticket `end` to the NIC, after all earlier ones, and gives that ticket. It leaves the
 * doorbell to a later reservation if there is one, unless a batch is full. */
OH_OUT_OF_LINE uint64_t oh_publish_wqes(oh_qp qp, uint64_t wqe_end, uint32_t count)
{
    oh_qp_state_t *state = qp.state;
    oh_fence_acq_rel_sys(); /* shows the NIC the requests and their payload, whichever thread rings for them */
    if (!oh_await_counter(qp, &state->published, wqe_end - count))
        return 0;
    uint32_t next = (uint32_t)wqe_end;
    if (((next - count) ^ next) >= oh_doorbell_batch(state) || (uint32_t)oh_load_relaxed(&state->reserved) == next) {
        uint64_t *doorbell = state->doorbell;
        uint64_t doorbell_value = (uint64_t)oh_bswap(state->qpn << 8) << 32 | oh_bswap((next & 0xffff) << 8);
        oh_store_relaxed(state->dbrec, oh_bswap(next & 0xffff));
        oh_fence_acq_rel_sys(); /* shows the NIC the record, before the doorbell makes it look */
        oh_store_mmio(doorbell, doorbell_value);
        /* Survives mutation: the simulator delivers doorbells in the order in which they were stored. */
        oh_fence_acq_rel_gpu(); /* this doorbell, before that of the thread that acquires `published` */
    }
    oh_atomic_add(&state->published, (uint64_t)count); /* an add, which carries on the earlier threads' releases */
    return wqe_end;
}

/* Posts `count` requests, which `write` fills from the index that it is given. Returns the last one's ticket. */
template <class Write> OH_INLINE uint64_t oh_post_wqes(const oh_qp &qp, uint32_t count, Write write)
{
    uint64_t wqe_end = oh_reserve_wqes(qp, count);
    if (!wqe_end)
        return 0;
    write(wqe_end - count);
    return oh_publish_wqes(qp, wqe_end, count);
}

/* ---- Lanes of a warp that post together ---- */

OH_INLINE uint32_t oh_first_lane(uint32_t lanes)
{
    return __ffs(lanes) - 1;
}

OH_INLINE uint32_t oh_rank_in_mask(uint32_t lanes)
{
    return __popc(lanes & ((1u << oh_lane()) - 1));
}

/* The lanes that happen to be here with this queue, as far as kEach requests from every one fit a reservation. */
template <uint32_t kEach> OH_INLINE uint32_t oh_lanes_on_same_qp(const oh_qp &qp)
{
    return __match_any_sync(__activemask(), (uint64_t)qp.state | (oh_lane() & -(oh_doorbell_batch(qp.state) / kEach)));
}

/* Each lane that happens to be here posts kEach requests. Those on one queue share a reservation and a doorbell, and
 * all get the ticket of its last request. If the world fails on the way, only the first may get 0. */
template <uint32_t kEach = 1, class Write> OH_INLINE uint64_t oh_post_coalesced(const oh_qp &qp, Write write)
{
    uint32_t lanes = oh_lanes_on_same_qp<kEach>(qp), count = kEach * __popc(lanes), rank = oh_rank_in_mask(lanes);
    uint64_t wqe_end = __shfl_sync(lanes, rank == 0 ? oh_reserve_wqes(qp, count) : 0, oh_first_lane(lanes));
    __syncwarp(lanes); /* shows every lane that the slots are free, or the failure that the first has recorded */
    if (!wqe_end)
        return 0;
    write(wqe_end - count + kEach * rank);
    __syncwarp(lanes); /* the first lane's fence covers every lane's request */
    if (rank == 0)
        wqe_end = oh_publish_wqes(qp, wqe_end, count);
    __syncwarp(lanes); /* a lane that went ahead to await its completion would hold up the one that rings */
    return wqe_end;
}

/* ---- Completing a queue ---- */

/* Waits until the requests that happened before have read their sources, and the peer's NIC has taken them. */
OH_INLINE bool oh_qp_drain(const oh_qp &qp)
{
    return oh_await_cqe(qp, oh_load_relaxed(&qp.state->reserved));
}

/* Tells oh_qp_quiet of a write with no add behind it, and gives its ticket back. */
OH_INLINE uint64_t oh_track_write(const oh_qp &qp, uint64_t wqe_end)
{
    oh_atomic_max(&qp.state->last_write, wqe_end);
    return wqe_end;
}

/* Another thread may have posted that DUMP or add since `reserved` was read. */
OH_INLINE uint64_t oh_latest_wqe_end(uint64_t reserved, uint64_t last_dump, uint64_t last_add)
{
    return max((int64_t)max(reserved, last_dump), (int64_t)last_add);
}

/* Whether oh_qp_quiet would have nothing to do. Its loads overlap each other and the next queue's, and acquire nothing.
 */
OH_INLINE bool oh_qp_is_idle(const oh_qp_state_t *state)
{
    uint64_t reserved = oh_load_relaxed(&state->reserved), completed = oh_load_relaxed(&state->completed);
    uint64_t last_read = oh_load_relaxed(&state->last_read), last_dump = oh_load_relaxed(&state->last_dump);
    uint64_t last_write = oh_load_relaxed(&state->last_write), last_add = oh_load_relaxed(&state->last_add);
    return (oh_latest_wqe_end(reserved, last_dump, last_add) <= completed) & (last_read <= last_dump) &
           (last_write <= last_add);
}

/* As oh_qp_drain, and until kernels can see their data: a read's here, and a write's on the peer and its neighbours. */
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
            if (adds) { /* an atomic reads the peer's GPU memory, which pushes the writes ahead */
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
