/* Writing one work queue entry (WQE) into a QP's send queue, with one 16-byte store for each segment. The caller has
 * reserved the WQE's `index`, and publishes the WQE afterwards (qp.cuh).
 *
 * The stores are strong because a thread learns from a relaxed load that the place is free, and so is not ordered after
 * the thread that filled it a lap ago. That thread's stores have landed, since the NIC has read them. */
#ifndef ONEHOP_IBGDA_GPU_WQE_CUH
#define ONEHOP_IBGDA_GPU_WQE_CUH
#include "../../base/gpu/ptx.cuh"
#include "qp.h"

/* An address in local registered memory, with the lkey of its MR. */
struct oh_local_address {
    uint64_t address;
    uint32_t lkey;
};

OH_INLINE uint32_t oh_bswap(uint32_t value)
{
    return __byte_perm(value, 0, 0x0123);
}

OH_INLINE uint64_t oh_bswap(uint64_t value)
{
    return (uint64_t)oh_bswap((uint32_t)value) << 32 | oh_bswap((uint32_t)(value >> 32));
}

OH_INLINE oh_vector oh_big_endian_segment(uint64_t first, uint64_t second)
{
    return {{oh_bswap((uint32_t)(first >> 32)), oh_bswap((uint32_t)first), oh_bswap((uint32_t)(second >> 32)),
             oh_bswap((uint32_t)second)}};
}

OH_INLINE oh_vector oh_data_segment(oh_local_address local, uint32_t bytes)
{
    return oh_big_endian_segment((uint64_t)bytes << 32 | local.lkey, local.address);
}

/* Writes the control segment, and returns the WQE's address. `opcode` may have an opmod in its top byte. */
OH_INLINE oh_vector *oh_wqe_begin(const oh_qp_state_t *qp, uint64_t index, uint32_t opcode, uint32_t segments,
                                  uint32_t flags)
{
    oh_vector *wqe = (oh_vector *)(qp->wqes + ((uint32_t)index & (qp->n_wqes - 1)) * OH_WQE_BYTES);
    oh_store_relaxed(wqe, {{oh_bswap(((uint32_t)index & 0xffff) << 8 | opcode), oh_bswap(qp->qpn << 8 | segments),
                            (flags | OH_WQE_CQ_UPDATE) << 24, 0}});
    return wqe;
}

/* Writes the control segment and the remote address segment, and returns the WQE's address. */
OH_INLINE oh_vector *oh_wqe_begin_remote(const oh_qp_state_t *qp, uint64_t index, uint32_t opcode, uint32_t segments,
                                         uint32_t flags, uint64_t remote)
{
    oh_vector *wqe = oh_wqe_begin(qp, index, opcode, segments, flags);
    oh_store_relaxed(wqe + 1, oh_big_endian_segment(remote, (uint64_t)qp->rkey << 32));
    return wqe;
}

/* Writes the data segment of a write or read. `bytes` must not be 0, which the NIC would take for 2 GiB. */
OH_INLINE void oh_wqe_end_transfer(oh_vector *wqe, oh_local_address local, uint32_t bytes)
{
    oh_store_relaxed(wqe + 2, oh_data_segment(local, bytes));
}

/* A whole RDMA write or RDMA read. */
OH_INLINE void oh_wqe_transfer(const oh_qp_state_t *qp, uint64_t index, uint32_t opcode, uint64_t remote,
                               oh_local_address local, uint32_t bytes, uint32_t flags = 0)
{
    oh_wqe_end_transfer(oh_wqe_begin_remote(qp, index, opcode, 3, flags, remote), local, bytes);
}

struct oh_inline_payload {
    uint32_t word[OH_MAX_INLINE_BYTES / 4];
};

OH_INLINE bool oh_takes_fourth_segment(uint32_t inline_bytes)
{
    return inline_bytes > OH_SEGMENT_BYTES - 4;
}

/* Starts an RDMA write. Finish it with oh_wqe_end_inline, or, if `inline_bytes` is 0, with oh_wqe_end_transfer. */
OH_INLINE oh_vector *oh_wqe_begin_write(const oh_qp_state_t *qp, uint64_t index, uint32_t flags, uint64_t remote,
                                        uint32_t inline_bytes)
{
    return oh_wqe_begin_remote(qp, index, OH_OPCODE_RDMA_WRITE, 3 + oh_takes_fourth_segment(inline_bytes), flags,
                               remote);
}

OH_INLINE void oh_wqe_end_inline(oh_vector *wqe, const oh_inline_payload &payload, uint32_t bytes)
{
    const uint32_t *word = payload.word;
    oh_store_relaxed(wqe + 2, {{oh_bswap(OH_INLINE_SEGMENT | bytes), word[0], word[1], word[2]}});
    if (oh_takes_fourth_segment(bytes))
        oh_store_relaxed(wqe + 3, {{word[3], word[4], word[5], word[6]}});
}

/* A whole RDMA write that carries its data inside the WQE. */
OH_INLINE void oh_wqe_inline(const oh_qp_state_t *qp, uint64_t index, uint32_t flags, uint64_t remote,
                             const oh_inline_payload &payload, uint32_t bytes)
{
    oh_wqe_end_inline(oh_wqe_begin_write(qp, index, flags, remote, bytes), payload, bytes);
}

/* An atomic on 8 bytes: a fetch-add of `operand`, or a compare-swap that stores `operand` if the word equals `compare`.
 * The NIC writes the word's earlier value to `result`. */
OH_INLINE void oh_wqe_atomic(const oh_qp_state_t *qp, uint64_t index, uint32_t opcode, uint64_t remote,
                             uint64_t operand, uint64_t compare, oh_local_address result)
{
    oh_vector *wqe = oh_wqe_begin_remote(qp, index, opcode, 4, 0, remote);
    oh_store_relaxed(wqe + 2, oh_big_endian_segment(operand, compare));
    oh_store_relaxed(wqe + 3, oh_data_segment(result, sizeof(uint64_t)));
}

/* A masked atomic, which changes 4 bytes and leaves their neighbours alone. */
OH_INLINE void oh_wqe_masked(const oh_qp_state_t *qp, uint64_t index, uint32_t opcode, uint64_t remote,
                             oh_masked_operands_t operands, oh_local_address result)
{
    oh_vector *wqe = oh_wqe_begin_remote(qp, index, OH_OPMOD_4_BYTES << 24 | opcode, 4, 0, remote);
    oh_store_relaxed(wqe + 2, {{oh_bswap(operands.value), oh_bswap(operands.compare), oh_bswap(operands.swap_mask),
                                oh_bswap(operands.compare_mask)}});
    oh_store_relaxed(wqe + 3, oh_data_segment(result, sizeof(uint32_t)));
}

OH_INLINE oh_local_address oh_local_sink(const oh_qp_state_t *qp)
{
    return {qp->sink, qp->lkey};
}

/* A fetch-add whose result is discarded. Like every atomic, it acts only once the QP's earlier writes are placed in the
 * peer's memory. */
OH_INLINE void oh_wqe_add(const oh_qp_state_t *qp, uint64_t index, uint64_t remote, uint64_t addend)
{
    oh_wqe_atomic(qp, index, OH_OPCODE_FETCH_ADD, remote, addend, 0, oh_local_sink(qp));
}

/* A fenced DUMP of one byte of GPU memory. Once the DUMP has completed, the data of the QP's earlier reads has reached
 * GPU memory. */
OH_INLINE void oh_wqe_dump(const oh_qp_state_t *qp, uint64_t index)
{
    oh_local_address source = oh_local_sink(qp);
    /* Skip the word that results overwrite, because the proxy turns a DUMP into a write from this byte. */
    source.address += sizeof(uint64_t);
    oh_store_relaxed(oh_wqe_begin(qp, index, OH_OPCODE_DUMP, 2, OH_WQE_FENCED) + 1, oh_data_segment(source, 1));
}

#endif
