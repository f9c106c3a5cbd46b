/* Decoding the WQEs that kernels write into a send queue, and writing CQEs as an mlx5 NIC does. */
#ifndef ONEHOP_IBGDA_PROXY_DECODE_H
#define ONEHOP_IBGDA_PROXY_DECODE_H
#include "ibgda/gpu/qp.h"

#include <stdbool.h>

typedef struct {
    uint8_t opcode;
    bool is_fenced, is_inline;
    uint32_t bytes;
    uint64_t local, remote; /* for an inline write, `local` points into the send queue */
    uint32_t lkey, rkey;
    uint64_t operand, compare;
    oh_masked_operands_t masked;
} oh_decoded_wqe_t;

static inline bool oh_is_masked(uint8_t opcode)
{
    return opcode == OH_OPCODE_MASKED_COMPARE_SWAP || opcode == OH_OPCODE_MASKED_ADD;
}

static inline const uint8_t *oh_wqe_at(const oh_qp_state_t *qp, uint64_t index)
{
    return (const uint8_t *)qp->wqes + (index & (qp->n_wqes - 1)) * OH_WQE_BYTES;
}

/* Returns false unless the WQE is of a form that onehop's kernels write. */
bool oh_wqe_decode(const oh_qp_state_t *qp, uint64_t index, oh_decoded_wqe_t *decoded);

/* The full `wqe_end` that a doorbell announces in 16 bits. `earlier` is a `wqe_end` at most 65,535 before it. */
uint64_t oh_doorbell_wqe_end(uint64_t doorbell, uint64_t earlier);

/* Writes the CQE for WQE `index`. `syndrome` is 0 for success. */
void oh_write_cqe(const oh_qp_state_t *qp, uint64_t index, uint8_t syndrome, uint8_t vendor_syndrome);

#endif
