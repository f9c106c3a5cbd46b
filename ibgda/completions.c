#include "ibgda/completions.h"

#include "ibgda/proxy/decode.h"

#include <endian.h>

enum { FLUSHED = 0x05 };

static const uint8_t *completion_at(const oh_send_queue_t *ring, uint32_t index)
{
    return (const uint8_t *)ring->completions + (size_t)(index & (ring->n_completions - 1)) * OH_CQE_BYTES;
}

static uint32_t tail_at(const oh_send_queue_t *ring, uint32_t index)
{
    /* Shows us the rest of the completion. */
    return __atomic_load_n((const uint32_t *)(completion_at(ring, index) + OH_CQE_TAIL), __ATOMIC_ACQUIRE);
}

static bool reports_error(uint32_t tail)
{
    return OH_TAIL_KIND(tail) != OH_CQE_DONE && OH_TAIL_KIND(tail) != OH_CQE_INVALID;
}

static uint16_t last_rung(const oh_send_queue_t *ring)
{
    return (uint16_t)be32toh(__atomic_load_n(ring->record, __ATOMIC_ACQUIRE));
}

/* A kernel may have left its doorbell to another that still runs. */
uint16_t oh_ring_last_posted(const oh_send_queue_t *ring)
{
    uint16_t rung = last_rung(ring), ticket = rung;
    for (uint32_t left = ring->depth; left && oh_request_is_written(ring, ticket); left--)
        ticket++;
    /* A slot that was reused meanwhile cuts the count short, but then a newer doorbell covers those requests. */
    __atomic_thread_fence(__ATOMIC_ACQUIRE);
    uint16_t rung_since = last_rung(ring);
    return rung_since != rung ? rung_since : ticket;
}

static bool is_passed(const oh_send_queue_t *ring, uint16_t ticket)
{
    uint16_t index = ticket - 1;
    uint32_t tail = tail_at(ring, index);
    if (OH_TAIL_KIND(tail) == OH_CQE_INVALID)
        return ticket == 0; /* nothing was ever posted: by the time 16 bits wrap, every slot has been written */
    return (int16_t)(be16toh((uint16_t)tail) - index) >= 0;
}

/* The second test is for a caller that has fallen half a wrap behind. */
bool oh_ring_has_completed(const oh_send_queue_t *ring, uint16_t ticket)
{
    return is_passed(ring, ticket) || is_passed(ring, oh_ring_last_posted(ring));
}

bool oh_ring_is_broken(const oh_send_queue_t *ring)
{
    return reports_error(tail_at(ring, last_rung(ring) - 1u));
}

static const char *request_name(uint8_t opcode)
{
    bool is_atomic = opcode == OH_OPCODE_FETCH_ADD || opcode == OH_OPCODE_COMPARE_SWAP || oh_is_masked(opcode);
    return opcode == OH_OPCODE_WRITE  ? "a write"
           : opcode == OH_OPCODE_READ ? "a read"
           : is_atomic                ? "an atomic"
                                      : "a request";
}

#define CHECK_ADDRESSES "check the call's addresses; ONEHOP_DEBUG_CHECKS does so in the kernel"
#define SEE_DMESG "see the NIC driver's messages in dmesg"

static const oh_ring_error_t known_errors[] = {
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

/* No slot is reused past a failed request, so its completion is still there, among flushed ones. */
oh_ring_error_t oh_ring_error(const oh_send_queue_t *ring)
{
    const uint8_t *cqe = NULL;
    for (uint32_t i = 0; i < ring->n_completions && (!cqe || cqe[OH_CQE_SYNDROME] == FLUSHED); i++)
        if (reports_error(tail_at(ring, i)))
            cqe = completion_at(ring, i);
    oh_ring_error_t error = {.meaning = "unknown error", .remedy = SEE_DMESG};
    for (size_t i = 0; cqe && i < sizeof known_errors / sizeof *known_errors; i++)
        if (known_errors[i].syndrome == cqe[OH_CQE_SYNDROME])
            error = known_errors[i];
    error.request = request_name(cqe ? cqe[OH_CQE_OPCODE] : 0);
    error.syndrome = cqe ? cqe[OH_CQE_SYNDROME] : 0;
    error.vendor_syndrome = cqe ? cqe[OH_CQE_VENDOR_SYNDROME] : 0;
    return error;
}
