/* Many threads on one send ring: reserve slots, write them, publish in order, and await completions. The functions
 * that wait give false or ticket 0 once the world has failed. */
#ifndef ONEHOP_IBGDA_GPU_QP_CUH
#define ONEHOP_IBGDA_GPU_QP_CUH
#include "../../base/gpu/wait.cuh"
#include "wqe.cuh"

/* A queue, with what a wait needs of the handle, which would go to the stack if it were passed whole. */
struct oh_link {
    oh_send_queue_t *queue;
    uint64_t timeout_ns;
};

enum { OH_DOORBELL_BATCH = 32 };

/* Failures on a link are recorded in the world's numbering. */
OH_INLINE onehop_dev_t oh_handle_of(const oh_link &link)
{
    onehop_dev_t dev = {};
    dev.internal.health = link.queue->health;
    dev.internal.timeout_ns = link.timeout_ns;
    return dev;
}

OH_INLINE oh_incident_t oh_incident_on(const oh_link &link, oh_cause_t cause)
{
    return {(uint32_t)cause, link.queue->peer, link.queue->lane, 0, 0};
}

/* The kind of `ticket`'s completion, or OH_CQE_INVALID while there is none. It lies beyond `completed`. */
OH_INLINE uint32_t oh_read_completion(oh_send_queue_t *queue, uint64_t completed, uint64_t ticket)
{
    /* Further on nothing is posted yet, and the 16 bits of a request's index could match an old completion. */
    uint32_t size = queue->n_completions, depth = queue->depth;
    bool is_in_reach = ticket - completed <= depth;
    uint32_t index = (uint32_t)(is_in_reach ? ticket : completed) - 1;
    const char *cqe = queue->completions + (index & (size - 1)) * OH_CQE_BYTES;
    uint32_t tail = oh_load_acquire((const uint32_t *)(cqe + OH_CQE_TAIL)); /* shows this thread what the NIC wrote */
    if (!is_in_reach | (OH_TAIL_PLACE(tail) != OH_TAIL(index, (index & size) != 0, 0)))
        return OH_CQE_INVALID;
    if (OH_TAIL_KIND(tail) == OH_CQE_DONE) {
        /* Survives mutation: the checker lets a fence of any scope pass on what the NIC has released. */
        oh_fence_acq_rel_gpu(); /* passes that on to the threads that acquire `completed` */
        oh_atomic_max(&queue->completed, ticket);
    }
    return OH_TAIL_KIND(tail);
}

/* One look at whether `counter` has reached `ticket`. NULL stands for the count of completions, which moves only when
 * somebody looks. */
OH_INLINE uint32_t oh_poll_counter(oh_send_queue_t *queue, const uint64_t *counter, uint64_t ticket)
{
    /* The acquire shows this thread what came before: the NIC's writes, requests, the doorbell, a chunk's state. */
    uint64_t reached = oh_load_acquire_gpu(counter ? counter : &queue->completed);
    if (reached >= ticket)
        return OH_CQE_DONE;
    return counter ? (uint32_t)OH_CQE_INVALID : oh_read_completion(queue, reached, ticket);
}

/* Every wait of the network's code, so that a kernel holds one copy of the loop. A bool would cost each caller more. */
OH_OUT_OF_LINE uint32_t oh_await_counter(oh_link link, const uint64_t *counter, uint64_t ticket)
{
    oh_spin_timer timer;
    for (uint32_t kind; (kind = oh_poll_counter(link.queue, counter, ticket)) != OH_CQE_DONE;) {
        bool is_silent = kind == OH_CQE_INVALID;
        auto describe = [&] { return oh_incident_on(link, is_silent ? OH_WAITED_FOR_NIC : OH_NIC_REPORTED_ERROR); };
        oh_spin_result spin = is_silent ? timer.after_poll(oh_handle_of(link), describe)
                                        : oh_spin_result{ONEHOP_ERR_NETWORK, OH_OWN_FAILURE};
        if (spin.status) {
            oh_fail(oh_handle_of(link), spin.status, describe(), spin.record);
            return false;
        }
    }
    return true;
}

/* Completions come in order, so this covers all earlier requests. */
OH_INLINE bool oh_await_completion(const oh_link &link, uint64_t ticket)
{
    return oh_await_counter(link, nullptr, ticket);
}

/* The most slots that one reservation may take, and also the most that stay unrung: so a reservation that waits for
 * room never needs the completion of a request that only its own doorbell would start. A power of two. */
OH_INLINE uint32_t oh_batch_of(const oh_send_queue_t *queue)
{
    return min(queue->depth / 2, (uint32_t)OH_DOORBELL_BATCH);
}

/* Gives the ticket of the last of `count` free slots. The caller must publish them without waiting for anything. */
OH_OUT_OF_LINE uint64_t oh_reserve(oh_link link, uint32_t count)
{
    oh_send_queue_t *queue = link.queue;
    uint32_t depth = queue->depth;
    uint64_t failed = oh_load_relaxed(&queue->health->failed);
    uint64_t end = oh_fetch_add(&queue->reserved, (uint64_t)count) + count;
    return !failed && (end <= depth || oh_await_completion(link, end - depth)) ? end : 0;
}

/* Hands the `count` slots up to ticket `end` to the NIC, after all earlier ones, and gives that ticket. It leaves the
 * doorbell to a later reservation if there is one, unless a batch is full. */
OH_OUT_OF_LINE uint64_t oh_publish(oh_link link, uint64_t end, uint32_t count)
{
    oh_send_queue_t *queue = link.queue;
    oh_fence_acq_rel_sys(); /* shows the NIC the requests and their payload, whichever thread rings for them */
    if (!oh_await_counter(link, &queue->published, end - count))
        return 0;
    uint32_t next = (uint32_t)end;
    if (((next - count) ^ next) >= oh_batch_of(queue) || (uint32_t)oh_load_relaxed(&queue->reserved) == next) {
        uint64_t *doorbell = queue->doorbell;
        uint64_t bell = (uint64_t)oh_reversed(queue->number << 8) << 32 | oh_reversed((next & 0xffff) << 8);
        oh_store_relaxed(queue->record, oh_reversed(next & 0xffff));
        oh_fence_acq_rel_sys(); /* shows the NIC the record, before the doorbell makes it look */
        oh_store_mmio(doorbell, bell);
        /* Survives mutation: the simulator delivers doorbells in the order in which they were stored. */
        oh_fence_acq_rel_gpu(); /* this doorbell, before that of the thread that acquires `published` */
    }
    oh_atomic_add(&queue->published, (uint64_t)count); /* an add, which carries on the earlier threads' releases */
    return end;
}

/* Posts `count` requests, which `write` fills from the index that it is given. Returns the last one's ticket. */
template <class Write> OH_INLINE uint64_t oh_post(const oh_link &link, uint32_t count, Write write)
{
    uint64_t end = oh_reserve(link, count);
    if (!end)
        return 0;
    write(end - count);
    return oh_publish(link, end, count);
}

/* ---- Lanes of a warp that post together ---- */

OH_INLINE uint32_t oh_first_lane(uint32_t lanes)
{
    return __ffs(lanes) - 1;
}

OH_INLINE uint32_t oh_rank_in(uint32_t lanes)
{
    return __popc(lanes & ((1u << oh_lane()) - 1));
}

/* The lanes that happen to be here with this queue, as far as kEach requests from every one fit a reservation. */
template <uint32_t kEach> OH_INLINE uint32_t oh_lanes_sharing(const oh_link &link)
{
    return __match_any_sync(__activemask(), (uint64_t)link.queue | (oh_lane() & -(oh_batch_of(link.queue) / kEach)));
}

/* Each lane that happens to be here posts kEach requests. Those on one queue share a reservation and a doorbell, and
 * all get the ticket of its last request. If the world fails on the way, only the first may get 0. */
template <uint32_t kEach = 1, class Write> OH_INLINE uint64_t oh_post_together(const oh_link &link, Write write)
{
    uint32_t lanes = oh_lanes_sharing<kEach>(link), count = kEach * __popc(lanes), rank = oh_rank_in(lanes);
    uint64_t end = __shfl_sync(lanes, rank == 0 ? oh_reserve(link, count) : 0, oh_first_lane(lanes));
    __syncwarp(lanes); /* shows every lane that the slots are free, or the failure that the first has recorded */
    if (!end)
        return 0;
    write(end - count + kEach * rank);
    __syncwarp(lanes); /* the first lane's fence covers every lane's request */
    if (rank == 0)
        end = oh_publish(link, end, count);
    __syncwarp(lanes); /* a lane that went ahead to await its completion would hold up the one that rings */
    return end;
}

/* ---- Completing a queue ---- */

/* Waits until the requests that happened before have read their sources, and the peer's NIC has taken them. */
OH_INLINE bool oh_drain(const oh_link &link)
{
    return oh_await_completion(link, oh_load_relaxed(&link.queue->reserved));
}

/* Tells oh_settle of a write with no add behind it, and gives its ticket back. */
OH_INLINE uint64_t oh_note_write(const oh_link &link, uint64_t ticket)
{
    oh_atomic_max(&link.queue->last_write, ticket);
    return ticket;
}

/* Another thread may have posted that DUMP or add since `reserved` was read. */
OH_INLINE uint64_t oh_latest_of(uint64_t reserved, uint64_t last_dump, uint64_t last_add)
{
    return max((int64_t)max(reserved, last_dump), (int64_t)last_add);
}

/* Whether oh_settle would have nothing to do. Its loads overlap each other and the next queue's, and acquire nothing.
 */
OH_INLINE bool oh_is_idle(const oh_send_queue_t *queue)
{
    uint64_t reserved = oh_load_relaxed(&queue->reserved), completed = oh_load_relaxed(&queue->completed);
    uint64_t last_read = oh_load_relaxed(&queue->last_read), last_dump = oh_load_relaxed(&queue->last_dump);
    uint64_t last_write = oh_load_relaxed(&queue->last_write), last_add = oh_load_relaxed(&queue->last_add);
    return (oh_latest_of(reserved, last_dump, last_add) <= completed) & (last_read <= last_dump) &
           (last_write <= last_add);
}

/* As oh_drain, and until kernels can see their data: a read's here, and a write's on the peer and its neighbours. */
OH_OUT_OF_LINE bool oh_settle(oh_link link)
{
    oh_send_queue_t *queue = link.queue;
    uint64_t ticket = oh_load_relaxed(&queue->reserved);
    uint64_t last_dump = oh_load_relaxed(&queue->last_dump), last_add = oh_load_relaxed(&queue->last_add);
    uint32_t dumps = oh_load_relaxed(&queue->last_read) > last_dump;
    uint32_t flushes = oh_load_relaxed(&queue->last_write) > last_add;
    ticket = oh_latest_of(ticket, last_dump, last_add);
    if (dumps | flushes) {
        ticket = oh_post(link, dumps + flushes, [&](uint64_t index) {
            if (dumps) {
                oh_wqe_dump(queue, index);
                oh_atomic_max(&queue->last_dump, index + 1);
            }
            if (flushes) { /* an atomic reads the peer's GPU memory, which pushes the writes ahead */
                oh_wqe_add(queue, index + dumps, queue->remote_sink, 0);
                oh_atomic_max(&queue->last_add, index + dumps + 1);
            }
        });
        if (!ticket)
            return false;
    }
    return oh_await_completion(link, ticket);
}

#endif
