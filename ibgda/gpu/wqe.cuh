/* Writing one request into a ring, in 16-byte stores. */
#ifndef ONEHOP_IBGDA_GPU_WQE_CUH
#define ONEHOP_IBGDA_GPU_WQE_CUH
#include "../../base/gpu/ptx.cuh"
#include "qp.h"

/* An address in registered memory. */
struct oh_keyed {
    uint64_t address;
    uint32_t key;
};

OH_INLINE uint32_t oh_reversed(uint32_t value)
{
    return __byte_perm(value, 0, 0x0123);
}

OH_INLINE uint64_t oh_reversed(uint64_t value)
{
    return (uint64_t)oh_reversed((uint32_t)value) << 32 | oh_reversed((uint32_t)(value >> 32));
}

OH_INLINE oh_vector oh_big_endian_segment(uint64_t first, uint64_t second)
{
    return {{oh_reversed((uint32_t)(first >> 32)), oh_reversed((uint32_t)first), oh_reversed((uint32_t)(second >> 32)),
             oh_reversed((uint32_t)second)}};
}

OH_INLINE oh_vector oh_data_segment(oh_keyed local, uint32_t bytes)
{
    return oh_big_endian_segment((uint64_t)bytes << 32 | local.key, local.address);
}

/* Writes the control segment, and returns the request's place. `opcode` may have an opmod in its top byte. */
OH_INLINE oh_vector *oh_wqe_begin(const oh_send_queue_t *queue, uint64_t index, uint32_t opcode, uint32_t segments,
                                  uint32_t flags)
{
    oh_vector *wqe = (oh_vector *)(queue->requests + ((uint32_t)index & (queue->n_requests - 1)) * OH_WQE_BYTES);
    oh_store_global(wqe, {{oh_reversed(((uint32_t)index & 0xffff) << 8 | opcode),
                           oh_reversed(queue->number << 8 | segments), (flags | OH_WQE_SIGNALLED) << 24, 0}});
    return wqe;
}

/* The same, followed by the address on the peer. */
OH_INLINE oh_vector *oh_wqe_begin_remote(const oh_send_queue_t *queue, uint64_t index, uint32_t opcode,
                                         uint32_t segments, uint32_t flags, uint64_t remote)
{
    oh_vector *wqe = oh_wqe_begin(queue, index, opcode, segments, flags);
    oh_store_global(wqe + 1, oh_big_endian_segment(remote, (uint64_t)queue->remote_key << 32));
    return wqe;
}

/* `bytes` is never 0, which the NIC would take for 2 GiB. */
OH_INLINE void oh_wqe_end_transfer(oh_vector *wqe, oh_keyed local, uint32_t bytes)
{
    oh_store_global(wqe + 2, oh_data_segment(local, bytes));
}

/* A write or a read. */
OH_INLINE void oh_wqe_transfer(const oh_send_queue_t *queue, uint64_t index, uint32_t opcode, uint64_t remote,
                               oh_keyed local, uint32_t bytes, uint32_t flags = 0)
{
    oh_wqe_end_transfer(oh_wqe_begin_remote(queue, index, opcode, 3, flags, remote), local, bytes);
}

struct oh_inline_payload {
    uint32_t word[OH_MAX_INLINE_BYTES / 4];
};

OH_INLINE bool oh_takes_fourth_segment(uint32_t inline_bytes)
{
    return inline_bytes > OH_SEGMENT_BYTES - 4;
}

/* What both kinds of write share. `inline_bytes` is 0 for one that ends as a transfer. */
OH_INLINE oh_vector *oh_wqe_begin_write(const oh_send_queue_t *queue, uint64_t index, uint32_t flags, uint64_t remote,
                                        uint32_t inline_bytes)
{
    return oh_wqe_begin_remote(queue, index, OH_OPCODE_WRITE, 3 + oh_takes_fourth_segment(inline_bytes), flags, remote);
}

OH_INLINE void oh_wqe_end_inline(oh_vector *wqe, const oh_inline_payload &payload, uint32_t bytes)
{
    const uint32_t *word = payload.word;
    oh_store_global(wqe + 2, {{oh_reversed(OH_INLINE_SEGMENT | bytes), word[0], word[1], word[2]}});
    if (oh_takes_fourth_segment(bytes))
        oh_store_global(wqe + 3, {{word[3], word[4], word[5], word[6]}});
}

OH_INLINE void oh_wqe_inline(const oh_send_queue_t *queue, uint64_t index, uint32_t flags, uint64_t remote,
                             const oh_inline_payload &payload, uint32_t bytes)
{
    oh_wqe_end_inline(oh_wqe_begin_write(queue, index, flags, remote, bytes), payload, bytes);
}

/* Adds `operand`, or swaps it in where the word equals `compare`. */
OH_INLINE void oh_wqe_atomic(const oh_send_queue_t *queue, uint64_t index, uint32_t opcode, uint64_t remote,
                             uint64_t operand, uint64_t compare, oh_keyed result)
{
    oh_vector *wqe = oh_wqe_begin_remote(queue, index, opcode, 4, 0, remote);
    oh_store_global(wqe + 2, oh_big_endian_segment(operand, compare));
    oh_store_global(wqe + 3, oh_data_segment(result, sizeof(uint64_t)));
}

/* An atomic that changes 4 bytes, and no others. */
OH_INLINE void oh_wqe_masked(const oh_send_queue_t *queue, uint64_t index, uint32_t opcode, uint64_t remote,
                             oh_masked_operands_t operands, oh_keyed result)
{
    oh_vector *wqe = oh_wqe_begin_remote(queue, index, OH_OPMOD_4_BYTES << 24 | opcode, 4, 0, remote);
    oh_store_global(wqe + 2, {{oh_reversed(operands.value), oh_reversed(operands.compare),
                               oh_reversed(operands.swap_mask), oh_reversed(operands.compare_mask)}});
    oh_store_global(wqe + 3, oh_data_segment(result, sizeof(uint32_t)));
}

OH_INLINE oh_keyed oh_sink_of(const oh_send_queue_t *queue)
{
    return {queue->endpoint->sink, queue->endpoint->heap.key};
}

/* An add whose result nobody wants. Like every atomic, it acts only once the queue's earlier writes are placed. */
OH_INLINE void oh_wqe_add(const oh_send_queue_t *queue, uint64_t index, uint64_t remote, uint64_t addend)
{
    oh_wqe_atomic(queue, index, OH_OPCODE_FETCH_ADD, remote, addend, 0, oh_sink_of(queue));
}

/* When it completes, the data of the queue's earlier reads has reached GPU memory. */
OH_INLINE void oh_wqe_dump(const oh_send_queue_t *queue, uint64_t index)
{
    oh_keyed source = oh_sink_of(queue);
    source.address += sizeof(uint64_t); /* past the word that results overwrite, since a proxy sends this byte */
    oh_store_global(oh_wqe_begin(queue, index, OH_OPCODE_DUMP, 2, OH_WQE_FENCED) + 1, oh_data_segment(source, 1));
}

#endif
