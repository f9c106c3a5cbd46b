#include "tests/network/wqe_reference.h"

#include "ibgda/cq.h"
#include "ibgda/proxy/decode.h"
#include "tests/unit/support.h"

#include <infiniband/mlx5dv.h>
#include <stdlib.h>

_Static_assert(OH_WQE_BYTES == (int)MLX5_SEND_WQE_BB && OH_CQE_BYTES == sizeof(struct mlx5_cqe64), "sizes");
_Static_assert(OH_CQE_TAIL == offsetof(struct mlx5_cqe64, wqe_counter) &&
                   OH_CQE_WQE_OPCODE == offsetof(struct mlx5_err_cqe, s_wqe_opcode_qpn) &&
                   OH_CQE_SYNDROME == offsetof(struct mlx5_err_cqe, syndrome) &&
                   OH_CQE_VENDOR_SYNDROME == offsetof(struct mlx5_err_cqe, vendor_err_synd),
               "a completion's fields");
_Static_assert(OH_CQE_DONE == (int)MLX5_CQE_REQ && OH_CQE_ERROR == (int)MLX5_CQE_REQ_ERR &&
                   OH_CQE_INVALID == (int)MLX5_CQE_INVALID,
               "kinds");

/* What libmlx5 of rdma-core 44 posts for trial 0. */
#define REMOTE "00007f00 11223340 a1b2c3d4 00000000 "
#define LOCAL "55667788 00007e00 00001000"
static const char *const recorded[] = {
    [WRITE] = "00fffe08 12345603 00000008 00000000 " REMOTE "00001000 " LOCAL,
    [READ] = "00ffff10 12345603 00000008 00000000 " REMOTE "00001000 " LOCAL,
    [FETCH_ADD] = "00000012 12345604 00000008 00000000 " REMOTE "00000000 00000005 00000000 00000000 00000008 " LOCAL,
    [COMPARE_SWAP] =
        "00000111 12345604 00000008 00000000 " REMOTE "00000000 00000009 00000000 00000005 00000008 " LOCAL,
    [SHORT_INLINE] = "00000208 12345603 00000008 00000000 " REMOTE "80000008 01020304 05060708",
    [LONG_INLINE] = "00000308 12345604 00000008 00000000 " REMOTE
                    "8000001c 01020304 05060708 090a0b0c 0d0e0f10 11121314 15161718 191a1b1c",
};

wqe_inputs_t wqe_inputs(int trial)
{
    wqe_inputs_t in = {0xfffe,     0x7f0011223340, 0x7e0000001000, 5, 9,  0x123456,
                       0xa1b2c3d4, 0x55667788,     4096,           8, 28, {0}};
    uint64_t seed = (uint64_t)trial;
    for (unsigned char *byte = (unsigned char *)&in; trial && byte < (unsigned char *)(&in + 1); byte++)
        *byte = (unsigned char)draw(&seed, 256);
    if (trial) {
        in.qpn &= 0xffffff;
        in.bytes = 1 + in.bytes % (1u << 30);
        in.short_bytes = 1 + in.short_bytes % 12;
        in.long_bytes = 13 + in.long_bytes % 16;
    }
    for (int i = 0; i < OH_MAX_INLINE_BYTES && !trial; i++)
        in.payload[i] = (unsigned char)(i + 1);
    return in;
}

static void check_recorded(const uint8_t *wqe, const char *text, int request)
{
    for (char *end; *text; text = end, wqe += 4) {
        uint32_t word = htobe32((uint32_t)strtoul(text, &end, 16));
        CHECK_THAT(memcmp(wqe, &word, sizeof word) == 0, "request %d differs at \"%s\"", request, text);
    }
}

typedef struct {
    struct mlx5_wqe_ctrl_seg control;
    union {
        struct mlx5_wqe_raddr_seg remote;
        struct mlx5_wqe_data_seg dumped;
    };
    union {
        struct mlx5_wqe_data_seg data;
        struct {
            struct mlx5_wqe_atomic_seg operands;
            struct mlx5_wqe_data_seg result;
        };
        struct {
            struct mlx5_wqe_inl_data_seg length;
            unsigned char payload[OH_MAX_INLINE_BYTES];
        };
    };
} block_t;

static bool is_fenced(int request)
{
    return request == FENCED_INLINE || request == DUMP;
}

/* Returns how many bytes of the block count. */
static size_t build(const wqe_inputs_t *in, int request, block_t *block)
{
    static const uint8_t opcodes[] = {MLX5_OPCODE_RDMA_WRITE,
                                      MLX5_OPCODE_RDMA_READ,
                                      MLX5_OPCODE_ATOMIC_FA,
                                      MLX5_OPCODE_ATOMIC_CS,
                                      MLX5_OPCODE_RDMA_WRITE,
                                      MLX5_OPCODE_RDMA_WRITE,
                                      MLX5_OPCODE_RDMA_WRITE,
                                      0x23,
                                      0x15,
                                      0x14};
    size_t bytes = 64;
    memset(block, 0, sizeof *block);
    block->remote = (struct mlx5_wqe_raddr_seg){htobe64(in->remote), htobe32(in->rkey), 0};
    if (request == DUMP) {
        mlx5dv_set_data_seg(&block->dumped, 1, in->lkey, in->local);
        bytes = 32;
    } else if (request >= MASKED_ADD) {
        uint32_t operands[4];
        memcpy(operands, in->payload, sizeof operands);
        block->operands.swap_add = htobe64((uint64_t)operands[0] << 32 | operands[1]);
        block->operands.compare = htobe64((uint64_t)operands[2] << 32 | operands[3]);
        mlx5dv_set_data_seg(&block->result, 4, in->lkey, in->local);
    } else if (request <= READ) {
        mlx5dv_set_data_seg(&block->data, in->bytes, in->lkey, in->local);
        bytes = 48;
    } else if (request <= COMPARE_SWAP) {
        block->operands.swap_add = htobe64(request == FETCH_ADD ? in->first_operand : in->second_operand);
        block->operands.compare = htobe64(request == FETCH_ADD ? 0 : in->first_operand);
        mlx5dv_set_data_seg(&block->result, 8, in->lkey, in->local);
    } else {
        uint32_t length = request == LONG_INLINE ? in->long_bytes : in->short_bytes;
        block->length.byte_count = htobe32(MLX5_INLINE_SEG | length);
        memcpy(block->payload, in->payload, length);
        bytes = offsetof(block_t, payload) + length;
    }
    mlx5dv_set_ctrl_seg(&block->control, (uint16_t)(in->first_index + (uint64_t)request), opcodes[request],
                        request >= MASKED_ADD ? 0x08 : 0, in->qpn,
                        MLX5_WQE_CTRL_CQ_UPDATE | (is_fenced(request) ? MLX5_WQE_CTRL_FENCE : 0),
                        (uint8_t)((bytes + 15) / 16), 0, 0);
    return bytes;
}

static void check_decoded(const wqe_inputs_t *in, const oh_qp_state_t *ring, int request)
{
    oh_decoded_wqe_t read;
    uint64_t index = in->first_index + (uint64_t)request;
    CHECK(!oh_wqe_decode(ring, index + RING_BLOCKS, &read) && oh_wqe_decode(ring, index, &read));
    CHECK(request == DUMP || (read.remote == in->remote && read.rkey == in->rkey));
    CHECK(read.is_fenced == is_fenced(request) && read.is_inline == (request >= SHORT_INLINE && request < DUMP));
    CHECK(request < MASKED_ADD || memcmp(&read.masked, in->payload, sizeof read.masked) == 0);
    CHECK(read.is_inline ? memcmp((const void *)(uintptr_t)read.local, in->payload, read.bytes) == 0
                         : read.local == in->local && read.lkey == in->lkey);
    CHECK(request != COMPARE_SWAP || (read.operand == in->second_operand && read.compare == in->first_operand));
}

/* The proxy's completions, as mlx5dv.h's getters read them; and one that a ConnectX wrote. */
static void check_completions(const wqe_inputs_t *in, oh_qp_state_t ring)
{
    static const uint8_t captured[] = {0x88, 0x13, 0x11, 0x08, 0x18, 0xb2, 0x00, 0x00, 0x01, 0xd0};
    struct mlx5_cqe64 entries[RING_BLOCKS] = {0}, *entry = &entries[in->first_index % RING_BLOCKS];
    ring.cqes = (char *)entries;
    ring.n_cqes = RING_BLOCKS;
    oh_write_cqe(&ring, in->first_index, 0, 0);
    CHECK(mlx5dv_get_cqe_opcode(entry) == MLX5_CQE_REQ && be16toh(entry->wqe_counter) == (uint16_t)in->first_index);
    CHECK(mlx5dv_get_cqe_owner(entry) == in->first_index / RING_BLOCKS % 2);
    memcpy((char *)(entry + 1) - sizeof captured, captured, sizeof captured);
    oh_qp_error_t error = oh_qp_error(&ring);
    CHECK(strcmp(error.meaning, "remote access error") == 0 && strcmp(error.operation, "an atomic") == 0 &&
          error.vendor_syndrome == 0x88);
}

void wqe_check(int trial, const oh_qp_state_t *ring)
{
    wqe_inputs_t in = wqe_inputs(trial);
    for (int request = 0; request < N_REQUESTS; request++) {
        const uint8_t *wqe = (const uint8_t *)ring->wqes + (in.first_index + (uint64_t)request) % RING_BLOCKS * 64;
        block_t block;
        size_t bytes = build(&in, request, &block);
        CHECK_THAT(memcmp(wqe, &block, bytes) == 0, "trial %d, request %d", trial, request);
        if (trial == 0 && request <= LONG_INLINE)
            check_recorded(wqe, recorded[request], request);
        check_decoded(&in, ring, request);
    }
    check_completions(&in, *ring);
}
