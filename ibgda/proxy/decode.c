/* The proxy's reading of mlx5 WQEs and writing of mlx5 CQEs. ibgda/gpu/wqe.cuh writes the WQEs. */
#include "ibgda/proxy/decode.h"

enum { CONTROL = 0, REMOTE = OH_SEGMENT_BYTES, THIRD = 2 * OH_SEGMENT_BYTES, FOURTH = 3 * OH_SEGMENT_BYTES };

static uint64_t big_endian_at(const uint8_t *field, int bytes)
{
    uint64_t value = 0;
    for (int i = 0; i < bytes; i++)
        value = value << 8 | field[i];
    return value;
}

/* Whether the send queue holds the WQE with this `index`, and not still an older one in its place. */
static bool is_written(const oh_qp_state_t *qp, uint64_t index)
{
    const uint8_t *wqe = oh_wqe_at(qp, index);
    return big_endian_at(wqe + 1, 2) == (uint16_t)index && big_endian_at(wqe + 4, 3) == qp->qpn && wqe[3] != 0;
}

static bool decode_data(const uint8_t *segment, oh_decoded_wqe_t *decoded)
{
    decoded->bytes = (uint32_t)big_endian_at(segment, 4);
    decoded->lkey = (uint32_t)big_endian_at(segment + 4, 4);
    decoded->local = big_endian_at(segment + 8, 8);
    return decoded->bytes != 0 && decoded->bytes < OH_INLINE_SEGMENT;
}

static bool decode_inline(const uint8_t *segment, uint32_t n_segments, oh_decoded_wqe_t *decoded)
{
    decoded->is_inline = true;
    decoded->bytes = (uint32_t)big_endian_at(segment, 4) - OH_INLINE_SEGMENT;
    decoded->local = (uintptr_t)(segment + 4);
    return decoded->bytes <= OH_MAX_INLINE_BYTES && n_segments == 3 + (decoded->bytes + 3) / OH_SEGMENT_BYTES;
}

bool oh_wqe_decode(const oh_qp_state_t *qp, uint64_t index, oh_decoded_wqe_t *decoded)
{
    const uint8_t *wqe = oh_wqe_at(qp, index);
    uint32_t n_segments = wqe[CONTROL + 7], flags = wqe[CONTROL + 11];
    *decoded = (oh_decoded_wqe_t){.opcode = wqe[CONTROL + 3],
                                  .is_fenced = flags & OH_WQE_FENCED,
                                  .remote = big_endian_at(wqe + REMOTE, 8),
                                  .rkey = (uint32_t)big_endian_at(wqe + REMOTE + 8, 4)};
    if (!is_written(qp, index) || (flags & ~(uint32_t)OH_WQE_FENCED) != OH_WQE_CQ_UPDATE ||
        wqe[CONTROL] != (oh_is_masked(decoded->opcode) ? OH_OPMOD_4_BYTES : 0))
        return false;
    switch (decoded->opcode) {
    case OH_OPCODE_RDMA_WRITE:
        if (big_endian_at(wqe + THIRD, 4) & OH_INLINE_SEGMENT)
            return decode_inline(wqe + THIRD, n_segments, decoded);
        return n_segments == 3 && decode_data(wqe + THIRD, decoded);
    case OH_OPCODE_RDMA_READ:
        return n_segments == 3 && decode_data(wqe + THIRD, decoded);
    case OH_OPCODE_COMPARE_SWAP:
    case OH_OPCODE_FETCH_ADD:
        decoded->operand = big_endian_at(wqe + THIRD, 8);
        decoded->compare = big_endian_at(wqe + THIRD + 8, 8);
        return n_segments == 4 && decode_data(wqe + FOURTH, decoded) && decoded->bytes == sizeof(uint64_t);
    case OH_OPCODE_MASKED_COMPARE_SWAP:
    case OH_OPCODE_MASKED_ADD:
        decoded->masked = (oh_masked_operands_t){
            (uint32_t)big_endian_at(wqe + THIRD, 4), (uint32_t)big_endian_at(wqe + THIRD + 4, 4),
            (uint32_t)big_endian_at(wqe + THIRD + 8, 4), (uint32_t)big_endian_at(wqe + THIRD + 12, 4)};
        return n_segments == 4 && decode_data(wqe + FOURTH, decoded) && decoded->bytes == sizeof(uint32_t);
    case OH_OPCODE_DUMP: /* the proxy turns a DUMP into a write to one word of the peer's sink */
        return n_segments == 2 && decode_data(wqe + REMOTE, decoded) && decoded->bytes <= sizeof(uint64_t);
    default:
        return false;
    }
}

uint64_t oh_doorbell_wqe_end(uint64_t doorbell, uint64_t earlier)
{
    return earlier + (uint16_t)(big_endian_at((const uint8_t *)&doorbell + 1, 2) - earlier);
}

void oh_write_cqe(const oh_qp_state_t *qp, uint64_t index, uint8_t syndrome, uint8_t vendor_syndrome)
{
    uint8_t *cqe = (uint8_t *)qp->cqes + (index & (qp->n_cqes - 1)) * OH_CQE_BYTES;
    cqe[OH_CQE_VENDOR_SYNDROME] = vendor_syndrome;
    cqe[OH_CQE_SYNDROME] = syndrome;
    cqe[OH_CQE_WQE_OPCODE] = oh_wqe_at(qp, index)[CONTROL + 3];
    uint32_t tail = OH_MAKE_CQE_TAIL(index, (index & qp->n_cqes) != 0, syndrome ? OH_CQE_ERROR : OH_CQE_DONE);
    /* The release shows the rest of the CQE, and any result that the NIC wrote, to the kernel that acquires the
     * tail. */
    __atomic_store_n((uint32_t *)(cqe + OH_CQE_TAIL), tail, __ATOMIC_RELEASE);
}
