/* The host's reading of a QP's CQ: how far the WQEs have completed, and what an error's syndrome means. */
#include "ibgda/cq.h"

#include "ibgda/proxy/decode.h"

#include <endian.h>

enum { FLUSHED = 0x05 };

static const uint8_t *cqe_at(const oh_qp_state_t *qp, uint32_t index)
{
    return (const uint8_t *)qp->cqes + (size_t)(index & (qp->n_cqes - 1)) * OH_CQE_BYTES;
}

static uint32_t tail_at(const oh_qp_state_t *qp, uint32_t index)
{
    /* The acquire shows this thread the rest of the CQE, which the NIC or the proxy wrote before the tail. */
    return __atomic_load_n((const uint32_t *)(cqe_at(qp, index) + OH_CQE_TAIL), __ATOMIC_ACQUIRE);
}

static bool reports_error(uint32_t tail)
{
    return OH_CQE_TAIL_OPCODE(tail) != OH_CQE_DONE && OH_CQE_TAIL_OPCODE(tail) != OH_CQE_INVALID;
}

uint16_t oh_qp_last_posted(const oh_qp_state_t *qp)
{
    return (uint16_t)__atomic_load_n(qp->posted, __ATOMIC_RELAXED);
}

static bool cq_has_reached(const oh_qp_state_t *qp, uint16_t wqe_end)
{
    uint16_t index = wqe_end - 1;
    uint32_t tail = tail_at(qp, index);
    /* If the CQE was never written, only a QP that has posted nothing is complete. A `wqe_end` of 0 is unambiguous
     * here, because every CQE has been written by the time 16 bits wrap. */
    if (OH_CQE_TAIL_OPCODE(tail) == OH_CQE_INVALID)
        return wqe_end == 0;
    return (int16_t)(be16toh((uint16_t)tail) - index) >= 0;
}

/* The second test serves a caller whose `wqe_end` is so old (32,768 WQEs) that the 16-bit comparison has wrapped. */
bool oh_qp_has_completed(const oh_qp_state_t *qp, uint16_t wqe_end)
{
    return cq_has_reached(qp, wqe_end) || cq_has_reached(qp, oh_qp_last_posted(qp));
}

bool oh_qp_is_broken(const oh_qp_state_t *qp)
{
    return reports_error(tail_at(qp, oh_qp_last_posted(qp) - 1u));
}

static const char *wqe_name(uint8_t opcode)
{
    bool is_atomic = opcode == OH_OPCODE_FETCH_ADD || opcode == OH_OPCODE_COMPARE_SWAP || oh_is_masked(opcode);
    return opcode == OH_OPCODE_RDMA_WRITE  ? "a write"
           : opcode == OH_OPCODE_RDMA_READ ? "a read"
           : is_atomic                     ? "an atomic"
                                           : "a request";
}

#define CHECK_ADDRESSES "check the call's addresses; ONEHOP_DEBUG_CHECKS does so in the kernel"
#define SEE_DMESG "see the NIC driver's messages in dmesg"

static const oh_qp_error_t known_errors[] = {
    {.syndrome = 0x01, .meaning = "local length error", .remedy = SEE_DMESG},
    {.syndrome = 0x02,
     .meaning = "local queue pair operation error",
     .remedy = "the request was malformed; try ONEHOP_NET=proxy"},
    {.syndrome = 0x04,
     .meaning = "local protection error",
     .remedy = "a registered buffer must stay allocated until it is unregistered"},
    {.syndrome = FLUSHED,
     .meaning = "flushed",
     .remedy = "the queue pair had failed, perhaps on a bad request from the peer"},
    {.syndrome = 0x10, .meaning = "bad response", .remedy = SEE_DMESG},
    {.syndrome = 0x11, .meaning = "local access error", .remedy = SEE_DMESG},
    {.syndrome = 0x12,
     .meaning = "remote invalid request",
     .remedy = "atomics and signals must be aligned; " CHECK_ADDRESSES},
    {.syndrome = 0x13,
     .meaning = "remote access error",
     .remedy = "the remote side must lie in the heap; " CHECK_ADDRESSES},
    {.syndrome = 0x14,
     .meaning = "remote operation error",
     .remedy = "on the peer's node, turn off ACS and " SEE_DMESG},
    {.syndrome = OH_RETRIES_EXCEEDED,
     .meaning = "transport retries exceeded",
     .remedy = "the peer or its link is down, or on RoCE ONEHOP_GID_INDEX is wrong"},
    {.syndrome = 0x16, .meaning = "receiver-not-ready retries exceeded", .remedy = SEE_DMESG},
    {.syndrome = 0x22, .meaning = "aborted by the peer", .remedy = SEE_DMESG},
};

/* The send queue never advances past a failed WQE, so its CQE is still in the CQ, among those of flushed WQEs. */
oh_qp_error_t oh_qp_error(const oh_qp_state_t *qp)
{
    const uint8_t *cqe = NULL;
    for (uint32_t i = 0; i < qp->n_cqes && (!cqe || cqe[OH_CQE_SYNDROME] == FLUSHED); i++)
        if (reports_error(tail_at(qp, i)))
            cqe = cqe_at(qp, i);
    oh_qp_error_t error = {.meaning = "unknown error", .remedy = SEE_DMESG};
    for (size_t i = 0; cqe && i < sizeof known_errors / sizeof *known_errors; i++)
        if (known_errors[i].syndrome == cqe[OH_CQE_SYNDROME])
            error = known_errors[i];
    error.operation = wqe_name(cqe ? cqe[OH_CQE_WQE_OPCODE] : 0);
    error.syndrome = cqe ? cqe[OH_CQE_SYNDROME] : 0;
    error.vendor_syndrome = cqe ? cqe[OH_CQE_VENDOR_SYNDROME] : 0;
    return error;
}
