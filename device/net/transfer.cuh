/* Puts, gets and signals over the network. What the NIC cannot reach is staged, a chunk to a warp.
 *
 * A kernel needs the registers of its deepest chain of calls, so the functions here call only the ring's. */
#ifndef ONEHOP_DEVICE_NET_TRANSFER_CUH
#define ONEHOP_DEVICE_NET_TRANSFER_CUH
#include "../../ibgda/gpu/staging.cuh"
#include "../copy.cuh"
#include "../handle.cuh"

/* `word` is NULL for none. */
struct oh_net_signal {
    uint64_t *word;
    uint64_t value;
    onehop_signal_op_t op;
};

OH_INLINE uint64_t oh_on_the_peer(const oh_link &link, const void *symmetric)
{
    return (uint64_t)symmetric + link.queue->remote_offset;
}

/* From the last word to the first, each pushing the others up: an indexed array would go to the stack. */
OH_INLINE oh_inline_payload oh_payload_at(const void *source, uint32_t bytes)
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

/* Whether the peer's kernels can already see every write that happened before. */
OH_INLINE bool oh_is_settled(oh_send_queue_t *queue)
{
    return queue->peer_orders_writes &&
           oh_poll_counter(queue, nullptr, oh_load_relaxed(&queue->reserved)) == OH_CQE_DONE;
}

/* Posts a write of `bytes`, if any, and a signal, if any, with one doorbell. A write that fits goes inline, from any
 * memory. Only an atomic waits for the writes before it, so a signal that sets is fenced behind an add of nothing. */
OH_OUT_OF_LINE uint64_t oh_post_write(oh_link link, void *dst, oh_keyed source, uint32_t bytes, oh_net_signal signal)
{
    oh_send_queue_t *queue = link.queue;
    bool writes = bytes != 0, sets = signal.word && signal.op == ONEHOP_SET;
    bool adds = signal.word && !(sets && !writes && oh_is_settled(queue));
    return oh_post(link, writes + adds + sets, [&](uint64_t index) {
        if (writes) {
            bool is_inline = bytes <= OH_MAX_INLINE_BYTES;
            oh_vector *wqe = oh_wqe_begin_write(queue, index, 0, oh_on_the_peer(link, dst), is_inline ? bytes : 0);
            if (is_inline)
                oh_wqe_end_inline(wqe, oh_payload_at((void *)source.address, bytes), bytes);
            else
                oh_wqe_end_transfer(wqe, source, bytes);
        }
        uint64_t word = oh_on_the_peer(link, signal.word);
        if (adds)
            oh_wqe_add(queue, index + writes, sets ? queue->remote_sink : word, sets ? 0 : signal.value);
        if (sets)
            oh_wqe_inline(queue, index + writes + adds, OH_WQE_FENCED, word,
                          {{(uint32_t)signal.value, (uint32_t)(signal.value >> 32)}}, sizeof signal.value);
    });
}

/* A thread's place in its group, and how the call ends, in one register. */
struct oh_part {
    uint32_t bits;

    OH_INLINE oh_part(const oh_group &group, bool blocking) : bits(group.rank | group.size << 12 | blocking << 24) {}
    OH_INLINE uint32_t rank() const
    {
        return bits & 0xfff;
    }
    OH_INLINE uint32_t size() const
    {
        return bits >> 12 & 0xfff;
    }
    OH_INLINE bool blocks() const
    {
        return bits >> 24;
    }

    /* The threads that share a chunk: the group's in this warp. */
    OH_INLINE oh_group crew() const
    {
        return {ONEHOP_WARP, rank() % 32, min(32u, size() - rank() / 32 * 32)};
    }
    OH_INLINE uint32_t crew_lanes() const
    {
        return oh_warp_mask(crew()) << (oh_lane() - rank() % 32);
    }
    OH_INLINE uint32_t first_chunk_at() const
    {
        return rank() / 32 * OH_STAGED_BYTES;
    }
    OH_INLINE uint32_t chunk_stride() const
    {
        return (size() + 31) / 32 * OH_STAGED_BYTES;
    }
};

/* A chunk has room to give its data the alignment of the caller's buffer. */
OH_INLINE oh_keyed oh_chunk_like(const oh_pool_t *pool, uint32_t chunk, const void *buffer)
{
    oh_keyed start = oh_chunk_of(pool, chunk);
    return {start.address + (uint64_t)buffer % sizeof(oh_vector), start.key};
}

template <class Way> OH_INLINE void oh_copy_chunk(const oh_group &crew, void *to, const void *from, uint32_t bytes)
{
    uint32_t head = min(-(uint32_t)(uint64_t)to % 16, bytes), body = (bytes - head) / 16 * 16;
#pragma unroll 1
    for (uint32_t at = head + crew.rank * 16; at < head + body; at += crew.size * 32) {
        /* A load under a condition would keep its registers through every call round this loop. */
        uint32_t second = at + crew.size * 16 < head + body ? at + crew.size * 16 : at;
        oh_vector low = Way::load(oh_add_bytes((const oh_vector *)from, at));
        oh_vector high = Way::load(oh_add_bytes((const oh_vector *)from, second));
        Way::store(oh_add_bytes((oh_vector *)to, at), low);
        if (second != at)
            Way::store(oh_add_bytes((oh_vector *)to, second), high);
    }
#pragma unroll 1
    for (uint32_t i = crew.rank; i < bytes - body; i += crew.size) {
        uint32_t at = i < head ? i : i + body;
        Way::store((unsigned char *)to + at, Way::load((const unsigned char *)from + at));
    }
}

/* What is left of a put for the group's first thread. */
struct oh_put_rest {
    enum : uint32_t { kNothing, kAll, kFailed } kind;
    uint32_t key;
};

/* Sends this warp's chunks of a source that needs staging. */
OH_OUT_OF_LINE oh_put_rest oh_put_part(oh_link link, oh_part part, char *dst, const char *src, size_t bytes)
{
    oh_keyed source;
    /* For a blocking put, copying one chunk frees the source sooner than a round trip does. */
    if (!(part.blocks() && bytes <= OH_STAGED_BYTES) && oh_find_key(link.queue->endpoint, src, bytes, &source))
        return {oh_put_rest::kAll, source.key};
    const uint32_t lanes = part.crew_lanes();
    bool is_posted = true;
#pragma unroll 1
    for (uint32_t skip = part.first_chunk_at(); skip < bytes; skip = part.chunk_stride()) {
        dst += skip, src += skip, bytes -= skip;
        uint32_t chunk = oh_borrow_together(link, &link.queue->endpoint->staging, lanes);
        if (chunk == OH_NO_CHUNK)
            return {oh_put_rest::kFailed, 0};
        auto staged = [&] { return oh_chunk_like(&link.queue->endpoint->staging, chunk, src); };
        auto length = [&] { return (uint32_t)min(bytes, (size_t)OH_STAGED_BYTES); };
        oh_copy_chunk<oh_to_heap>(part.crew(), (void *)staged().address, src, length());
        __syncwarp(lanes);           /* the leader's fence covers the crew's stores */
        if (part.rank() % 32 == 0) { /* if this fails, the crew learns so from the next loan */
            uint64_t ticket = oh_post(link, 1, [&](uint64_t index) {
                oh_wqe_transfer(link.queue, index, OH_OPCODE_WRITE, oh_on_the_peer(link, dst), staged(), length());
            });
            oh_give_back(&link.queue->endpoint->staging, chunk, link.queue, ticket);
            is_posted = oh_note_write(link, ticket);
        }
    }
    return {is_posted ? oh_put_rest::kNothing : oh_put_rest::kFailed, 0};
}

/* A group's put, with its signal. It returns this thread's own success. */
OH_INLINE bool oh_net_put(const oh_link &link, const oh_group &group, void *dst, const void *src, size_t bytes,
                          bool blocking, const oh_net_signal &signal)
{
    const bool is_inline = bytes <= OH_MAX_INLINE_BYTES;
    oh_put_rest rest = {oh_put_rest::kAll, 0};
    if (!is_inline)
        rest = oh_put_part(link, oh_part(group, blocking), (char *)dst, (const char *)src, bytes);
    if (group.scope == ONEHOP_BLOCK && signal.word)
        oh_group_sync(group); /* every warp's chunks are in the ring before the signal, which a failure holds back */
    size_t at = rest.kind == oh_put_rest::kAll ? 0 : bytes;
    if (group.rank != 0 || rest.kind == oh_put_rest::kFailed || (at == bytes && !signal.word))
        return rest.kind != oh_put_rest::kFailed;
    uint64_t ticket;
#pragma unroll 1
    do {
        uint32_t length = bytes - at;
        if (bytes - at > OH_STAGED_BYTES) /* spares a short put the loads */
            length = min(bytes - at, (size_t)link.queue->endpoint->max_bytes);
        ticket = oh_post_write(link, (char *)dst + at, {(uint64_t)src + at, rest.key}, length,
                               {at + length == bytes ? signal.word : nullptr, signal.value, signal.op});
        at += length;
    } while (ticket && at < bytes);
    oh_atomic_max(signal.word && signal.op == ONEHOP_ADD ? &link.queue->last_add : &link.queue->last_write, ticket);
    return ticket && (!blocking || is_inline || rest.kind != oh_put_rest::kAll || oh_await_completion(link, ticket));
}

/* This thread's part of a get. */
OH_OUT_OF_LINE bool oh_get_part(oh_link link, oh_part part, char *dst, const char *src, size_t bytes)
{
    oh_keyed target = {};
    bool stages = !oh_find_key(link.queue->endpoint, dst, bytes, &target);
    bool lands_on_host = stages && bytes <= OH_RESULT_BYTES, waits = stages || part.blocks();
    uint32_t skip = stages ? part.first_chunk_at() : 0;
    if (!stages && part.rank() != 0)
        return true;
#pragma unroll 1
    while (skip < bytes) {
        dst += skip, src += skip, bytes -= skip;
        skip = stages ? part.chunk_stride() : link.queue->endpoint->max_bytes;
        uint32_t length = min(bytes, (size_t)(stages ? OH_STAGED_BYTES : skip)), chunk = 0;
        oh_pool_t *pool = lands_on_host ? &link.queue->endpoint->results : &link.queue->endpoint->staging;
        target.address = (uint64_t)dst;
        if (stages) {
            if ((chunk = oh_borrow_together(link, pool, part.crew_lanes())) == OH_NO_CHUNK)
                return false;
            target = oh_chunk_like(pool, chunk, dst);
        }
        bool succeeded = true;
        if (part.rank() % 32 == 0) {
            bool dumps = waits && !lands_on_host;
            uint64_t ticket = oh_post(link, 1 + dumps, [&](uint64_t index) {
                oh_wqe_transfer(link.queue, index, OH_OPCODE_READ, oh_on_the_peer(link, src), target, length);
                if (dumps)
                    oh_wqe_dump(link.queue, index + 1);
            });
            if (!waits) /* its DUMP is left to the quiet, as it would hold up the requests behind it */
                oh_atomic_max(&link.queue->last_read, ticket);
            succeeded = ticket && (!waits || oh_await_completion(link, ticket));
        }
        if (stages) {
            __syncwarp(part.crew_lanes()); /* shows the crew the data that its leader has acquired */
            succeeded = __all_sync(part.crew_lanes(), succeeded);
        }
        if (!succeeded)
            return false;
        if (stages) {
            oh_copy_chunk<oh_from_heap>(part.crew(), dst, (const void *)target.address, length);
            __syncwarp(part.crew_lanes()); /* the crew has read the chunk before it goes back */
            if (part.rank() % 32 == 0)
                oh_give_back(pool, chunk, nullptr, 0);
        }
    }
    return true;
}

OH_INLINE bool oh_net_get(const oh_link &link, const oh_group &group, void *dst, const void *src, size_t bytes,
                          bool blocking)
{
    return oh_get_part(link, oh_part(oh_writers_of(group, dst), blocking), (char *)dst, (const char *)src, bytes);
}

#endif
