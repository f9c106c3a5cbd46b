/* Reads a WQE from the ring, checks it, and moves the local data that it names. */
#include "nic/nic.h"

#include <inttypes.h>
#include <stdio.h>

enum {
    MALFORMED = MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR,
    BAD_LENGTH = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
    BAD_KEY = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
    KNOWN_FLAGS = MLX5_WQE_CTRL_CQ_UPDATE | FENCE_MODE_BITS | MLX5_WQE_CTRL_SOLICITED,
};

#define FAIL(syndrome, ...) (snprintf(why, WHY_BYTES, __VA_ARGS__), syndrome)

bool decode_read_block(const qp_t *qp, uint64_t index, void *block, dma_purpose_t purpose)
{
    return gpusim_bus_read(&qp->buffer.pinned, qp->ring_offset + index % qp->ring_blocks * BLOCK_BYTES, block,
                           BLOCK_BYTES,
                           &(dma_t){purpose, qp->nic, qp->verbs.qp_num, .cause = request_at(qp, index)->cause});
}

/* A WQE that wraps around the ring lies in one piece here. */
static char *copy_of(const qp_t *qp, uint64_t index)
{
    return qp->copy + index % qp->ring_blocks * BLOCK_BYTES;
}

bool decode_is_unchanged(const qp_t *qp, const request_t *request)
{
    const size_t size = (size_t)request->units * UNIT_BYTES;
    for (size_t at = 0; at < size; at += BLOCK_BYTES) {
        char block[BLOCK_BYTES];
        if (!decode_read_block(qp, request->index + at / BLOCK_BYTES, block, DMA_UNCHECKED) ||
            memcmp(block, copy_of(qp, request->index) + at, LESSER(size - at, BLOCK_BYTES)) != 0)
            return false;
    }
    return true;
}

static uint8_t take_control(const qp_t *qp, request_t *request, char why[WHY_BYTES])
{
    const struct mlx5_wqe_ctrl_seg *control = (const void *)copy_of(qp, request->index);
    const uint32_t first_word = be32toh(control->opmod_idx_opcode), second_word = be32toh(control->qpn_ds);
    const uint8_t units = second_word;
    request->opcode = first_word;
    request->flags = control->fm_ce_se;
    if (second_word >> 8 != qp->verbs.qp_num)
        return FAIL(MALFORMED, "its control segment names QP 0x%06x", second_word >> 8);
    if ((uint16_t)(first_word >> 8) != (uint16_t)request->index)
        return FAIL(MALFORMED, "its control segment has index %u", (uint16_t)(first_word >> 8));
    if (is_masked(request->opcode) && first_word >> 24 != OPMOD_4_BYTES)
        return FAIL(MALFORMED, "its opmod is 0x%02x, and only masked atomics of 4 bytes, 0x08, are simulated",
                    first_word >> 24);
    if (!is_masked(request->opcode) && first_word >> 24)
        return FAIL(MALFORMED, "its opmod is 0x%02x, and not 0", first_word >> 24);
    if (!units || units > MAX_WQE_BYTES / UNIT_BYTES)
        return FAIL(MALFORMED, "its ds is %u", units);
    if (request->index + blocks_for(units) > qp->rung)
        return FAIL(MALFORMED, "its ds of %u reaches past the doorbell's index", units);
    request->units = units;
    request->blocks = blocks_for(units);
    if (control->signature || control->dci_stream_channel_id || control->imm)
        return FAIL(MALFORMED, "bytes 8 to 10 and 12 to 15 of its control segment are not all zero");
    const unsigned mode = request->flags & FENCE_MODE_BITS;
    if (mode == STRONG_ORDERING && !NIC_SETTING(has_strong_ordering))
        return FAIL(MALFORMED, "this NIC has no strong ordering");
    if (request->flags & ~KNOWN_FLAGS ||
        (mode && mode != FENCE_ONLY && mode != STRONG_ORDERING && mode != MLX5_WQE_CTRL_FENCE))
        return FAIL(MALFORMED, "some of its flags 0x%02x are not simulated", request->flags);
    return 0;
}

static uint8_t take_inline(request_t *request, uint32_t length, char why[WHY_BYTES])
{
    const uint64_t units = round_up(sizeof(struct mlx5_wqe_inl_data_seg) + length, UNIT_BYTES) / UNIT_BYTES;
    if (request->opcode != MLX5_OPCODE_RDMA_WRITE)
        return FAIL(MALFORMED, "only a write can have inline data");
    if (units != request->segments)
        return FAIL(MALFORMED, "its ds of %u does not match %u inline bytes", request->units, length);
    request->is_inline = true;
    request->data += sizeof(struct mlx5_wqe_inl_data_seg);
    request->length = length;
    return 0;
}

static const region_key_t *check_buffer(const qp_t *qp, const request_t *request,
                                        const struct mlx5_wqe_data_seg *buffer, char why[WHY_BYTES])
{
    return key_check(qp, be32toh(buffer->lkey), false, be64toh(buffer->addr), be32toh(buffer->byte_count),
                     has_result(request->opcode) ? IBV_ACCESS_LOCAL_WRITE : 0, why);
}

static uint8_t take_data(const qp_t *qp, request_t *request, unsigned first_unit, char why[WHY_BYTES])
{
    request->data = copy_of(qp, request->index) + (size_t)first_unit * UNIT_BYTES;
    request->segments = request->units - first_unit;
    const struct mlx5_wqe_data_seg *buffers = (const void *)request->data;
    for (unsigned i = 0; i < request->segments; i++) {
        const uint32_t length = be32toh(buffers[i].byte_count);
        if (length & MLX5_INLINE_SEG && i == 0)
            return take_inline(request, length & ~MLX5_INLINE_SEG, why);
        if (!length)
            return FAIL(BAD_LENGTH, "a byte count of 0 means 2 GiB");
        if (length > MAX_MESSAGE_BYTES - request->length)
            return FAIL(BAD_LENGTH, "it is longer than the port's max_msg_sz");
        if (!check_buffer(qp, request, &buffers[i], why))
            return BAD_KEY;
        request->length += length;
    }
    return 0;
}

static operands_t operands_in(uint8_t opcode, const void *segment)
{
    const struct mlx5_wqe_atomic_seg *wide = segment;
    const __be32 *narrow = segment;
    switch (opcode) {
    case MLX5_OPCODE_ATOMIC_FA:
        return (operands_t){.value = be64toh(wide->swap_add)};
    case MLX5_OPCODE_ATOMIC_CS:
        return (operands_t){be64toh(wide->swap_add), UINT64_MAX, be64toh(wide->compare), UINT64_MAX};
    case OPCODE_MASKED_FA:
        return (operands_t){.value = be32toh(narrow[0]), .mask = be32toh(narrow[1])};
    default:
        return (operands_t){be32toh(narrow[0]), be32toh(narrow[2]), be32toh(narrow[1]), be32toh(narrow[3])};
    }
}

static uint8_t take_remote(const qp_t *qp, request_t *request, char why[WHY_BYTES])
{
    const struct mlx5_wqe_raddr_seg *target = (const void *)(copy_of(qp, request->index) + UNIT_BYTES);
    request->address = be64toh(target->raddr);
    request->rkey = be32toh(target->rkey);
    if (target->reserved)
        return FAIL(MALFORMED, "the last 4 bytes of its remote address segment are not zero");
    if (has_result(request->opcode) && !qp->attributes.max_rd_atomic)
        return FAIL(MALFORMED, "a QP whose max_rd_atomic is 0 can send no read or atomic");
    if (!is_atomic(request->opcode))
        return take_data(qp, request, 2, why);
    if (NIC_SETTING(atomics) == ATOMICS_NONE)
        return FAIL(MALFORMED, "this NIC has no atomics");
    if (is_masked(request->opcode) && NIC_SETTING(atomics) == ATOMICS_UNMASKED)
        return FAIL(MALFORMED, "this NIC has no masked atomics");
    request->operands = operands_in(request->opcode, target + 1);
    const unsigned width = is_masked(request->opcode) ? sizeof(uint32_t) : sizeof(uint64_t);
    uint8_t syndrome = take_data(qp, request, 3, why);
    if (!syndrome && request->length != width)
        return FAIL(BAD_LENGTH, "an atomic's result has %u bytes, not %u", width, request->length);
    return syndrome;
}

static uint8_t check_size(const request_t *request, unsigned least, unsigned most, char why[WHY_BYTES])
{
    if (request->units < least || request->units > most)
        return FAIL(MALFORMED, "a ds of %u does not suit its opcode", request->units);
    return 0;
}

static uint8_t take_segments(const qp_t *qp, request_t *request, char why[WHY_BYTES])
{
    switch (request->opcode) {
    case MLX5_OPCODE_NOP:
        return 0;
    case OPCODE_DUMP:
        return check_size(request, 2, 2, why) ? MALFORMED : take_data(qp, request, 1, why);
    case MLX5_OPCODE_RDMA_WRITE:
    case MLX5_OPCODE_RDMA_READ:
        return check_size(request, 2, 2 + MAX_SEGMENTS, why) ? MALFORMED : take_remote(qp, request, why);
    case MLX5_OPCODE_ATOMIC_CS:
    case MLX5_OPCODE_ATOMIC_FA:
    case OPCODE_MASKED_CS:
    case OPCODE_MASKED_FA:
        return check_size(request, 4, 4, why) ? MALFORMED : take_remote(qp, request, why);
    default:
        return FAIL(MALFORMED, "its opcode is unknown, or not simulated");
    }
}

uint8_t decode_request(qp_t *qp, request_t *request, char why[WHY_BYTES])
{
    char *copy = copy_of(qp, request->index);
    if (!decode_read_block(qp, request->index, copy, DMA_REQUEST))
        return FAIL(BAD_KEY, "the ring was freed before the QP was destroyed");
    uint8_t syndrome = take_control(qp, request, why);
    for (unsigned i = 1; !syndrome && i < request->blocks; i++)
        decode_read_block(qp, request->index + i, copy + (size_t)i * BLOCK_BYTES, DMA_REQUEST);
    return syndrome ? syndrome : take_segments(qp, request, why);
}

uint8_t decode_move_data(const qp_t *qp, request_t *request, uint32_t offset, char *bytes, uint32_t size,
                         char why[WHY_BYTES])
{
    if (request->is_inline) {
        memcpy(bytes, request->data + offset, size);
        return 0;
    }
    const bool is_result = has_result(request->opcode);
    const dma_purpose_t purpose = is_result ? DMA_RESULT : request->opcode == OPCODE_DUMP ? DMA_UNCHECKED : DMA_SOURCE;
    dma_t dma = {
        purpose, qp->nic, qp->verbs.qp_num, request->cause, request->completed_stamp, .use = request->source_use};
    for (const struct mlx5_wqe_data_seg *buffer = (const void *)request->data; size; buffer++) {
        const uint32_t length = be32toh(buffer->byte_count);
        if (offset >= length) {
            offset -= length;
            continue;
        }
        const region_key_t *key = check_buffer(qp, request, buffer, why);
        if (!key)
            return BAD_KEY;
        const uint64_t address = be64toh(buffer->addr) + offset;
        const uint32_t part = LESSER(size, length - offset);
        if (!(is_result ? key_write_result(key, address, bytes, part, &dma)
                        : key_read(key, address, bytes, part, &dma)))
            return dma.found_no_room ? FAIL(BAD_KEY, "the host is out of memory")
                                     : FAIL(BAD_KEY, "its local buffer has been freed");
        bytes += part;
        size -= part;
        offset = 0;
    }
    if (is_fenced(request->flags)) /* it now follows the results that it pushed ahead */
        request->cause = dma.cause;
    request->source_use = dma.use;
    return 0;
}
