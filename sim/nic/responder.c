/* The receiving half of a QP. It carries out each packet as it comes, and answers it. */
#include "nic/nic.h"

#include <inttypes.h>
#include <stdio.h>

enum { INVALID = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, FORBIDDEN = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR };

#define FAIL(syndrome, ...) (snprintf(why, WHY_BYTES, __VA_ARGS__), syndrome)

static unsigned access_for(uint8_t opcode)
{
    return is_atomic(opcode)                 ? IBV_ACCESS_REMOTE_ATOMIC
           : opcode == MLX5_OPCODE_RDMA_READ ? IBV_ACCESS_REMOTE_READ
                                             : IBV_ACCESS_REMOTE_WRITE;
}

static uint8_t check_request(const qp_t *qp, const packet_t *packet, char why[WHY_BYTES])
{
    if (packet->route.mtu != qp->attributes.path_mtu)
        return FAIL(INVALID, "the two QPs have different path MTUs");
    if (!(qp->attributes.qp_access_flags & access_for(packet->opcode)))
        return FAIL(is_atomic(packet->opcode) ? INVALID : FORBIDDEN, "the peer's qp_access_flags do not allow it");
    if (has_result(packet->opcode) && packet->route.reads_at_once > qp->attributes.max_dest_rd_atomic)
        return FAIL(INVALID, "max_rd_atomic is %u, and the peer's max_dest_rd_atomic only %u",
                    packet->route.reads_at_once, qp->attributes.max_dest_rd_atomic);
    if (is_masked(packet->opcode) && qp->refuses_masked)
        return FAIL(INVALID, "the peer's atomic_mode allows no atomics on 4 bytes");
    if (is_atomic(packet->opcode) && packet->address % packet->length)
        return FAIL(INVALID, "an atomic's address, 0x%" PRIx64 ", is not aligned to %u bytes", packet->address,
                    packet->length);
    return 0;
}

/* A read and then a write, between which a GPU's atomic is lost. */
static bool update(const region_key_t *key, const packet_t *packet, char *result, dma_t *dma)
{
    const operands_t *with = &packet->operands;
    const bool adds = packet->opcode == MLX5_OPCODE_ATOMIC_FA || packet->opcode == OPCODE_MASKED_FA;
    uint64_t old = 0;
    dma->purpose = DMA_UNCHECKED;
    if (!key_read(key, packet->address, &old, packet->length, dma))
        return false;
    memcpy(result, &old, packet->length);
    if ((old ^ with->comparand) & with->compare_mask)
        return true;
    const uint64_t updated =
        adds ? ((old & ~with->mask) + (with->value & ~with->mask)) ^ ((old ^ with->value) & with->mask)
             : (old & ~with->mask) | (with->value & with->mask);
    dma->purpose = DMA_ATOMIC;
    return key_write(key, packet->address, &updated, packet->length, dma);
}

static uint8_t carry_out(const qp_t *qp, const packet_t *packet, packet_t *answer, char why[WHY_BYTES])
{
    uint8_t syndrome = check_request(qp, packet, why);
    if (syndrome || !packet->length)
        return syndrome;
    const region_key_t *key =
        key_check(qp, packet->rkey, true, packet->address, packet->length, access_for(packet->opcode), why);
    if (!key)
        return FORBIDDEN;
    const uint64_t address = packet->address + packet->offset;
    const bool is_read = packet->opcode == MLX5_OPCODE_RDMA_READ;
    dma_t dma = {
        is_read ? DMA_REMOTE_READ : DMA_DATA, qp->nic, qp->verbs.qp_num, .cause = packet->cause, .stamp = packet->stamp,
        .is_ordered = packet->is_ordered};
    const bool is_done = is_atomic(packet->opcode) ? update(key, packet, answer->payload, &dma)
                         : is_read                 ? key_read(key, address, answer->payload, packet->size, &dma)
                                   : key_write_payload(key, address, packet->payload, packet->size, &dma);
    if (!is_done)
        return dma.found_no_room ? FAIL(FORBIDDEN, "the peer is out of host memory")
                                 : FAIL(FORBIDDEN, "the peer has freed the memory");
    answer->payload_bytes = has_result(packet->opcode) ? packet->size : 0;
    gpusim_bus_counters(qp->nic)->bytes_received += is_read ? 0 : packet->size;
    gpusim_bus_counters(qp->nic)->bytes_sent += answer->payload_bytes;
    return 0;
}

/* Requests come out of order, so those from before a refused one are still served. */
static const char *why_dropped(const qp_t *qp, const packet_t *packet)
{
    if (!qp)
        return "the destination QP does not exist";
    const bool has_refused = qp->refused_index != UINT64_MAX;
    if (has_refused ? packet->index > qp->refused_index : qp->state == IBV_QPS_ERR)
        return "the peer's QP is in the error state";
    return address_why_unreachable(&packet->route, qp);
}

void responder_serve(link_t *link, const packet_t *packet)
{
    qp_t *qp = queue_find(packet->route.destination_qpn);
    packet_t *answer = wire_draft(link, GREATER(has_result(packet->opcode) ? packet->size : 0, WHY_BYTES));
    *answer = *packet;
    answer->kind = PACKET_ANSWER;
    answer->payload_bytes = 0;
    char refusal[WHY_BYTES];
    const char *why = why_dropped(qp, packet);
    if (why) {
        answer->kind = PACKET_LOSS;
    } else if ((answer->syndrome = carry_out(qp, packet, answer, refusal))) {
        answer->kind = PACKET_REFUSAL;
        why = refusal;
        qp->refused_index = packet->index;
        /* A QP that is its own peer gets there when the refusal completes. */
        if (packet->route.source_qpn != qp->verbs.qp_num)
            requester_enter_error(qp);
    }
    if (why)
        answer->payload_bytes = snprintf(answer->payload, WHY_BYTES, "%s", why) + 1;
    wire_send(link, answer);
}
