/* The mlx5 formats that kernels and the proxy share. They are spelled out because mlx5dv.h does not compile under
 * NVRTC; a test compares the two. */
#ifndef ONEHOP_IBGDA_GPU_MLX5_H
#define ONEHOP_IBGDA_GPU_MLX5_H
#include <onehop/types.h>

/* A request is one block of up to four 16-byte segments. Its fields are big-endian. */
enum { OH_WQE_BYTES = 64, OH_SEGMENT_BYTES = 16, OH_MAX_INLINE_BYTES = 28 };

enum {
    OH_OPCODE_RDMA_WRITE = 0x08,
    OH_OPCODE_RDMA_READ = 0x10,
    OH_OPCODE_COMPARE_SWAP = 0x11,
    OH_OPCODE_FETCH_ADD = 0x12,
    OH_OPCODE_MASKED_COMPARE_SWAP = 0x14,
    OH_OPCODE_MASKED_ADD = 0x15,
    OH_OPCODE_DUMP = 0x23 /* the NIC reads local memory, which pushes its earlier writes ahead */
};

/* The opmod of a masked atomic on 4 bytes. Its result is big-endian on every NIC. */
enum { OH_OPMOD_4_BYTES = 0x08 };

/* Its operands, in their order. An add has only the first two. */
typedef struct {
    uint32_t value;
    uint32_t compare;   /* for an add, the bits that no carry leaves */
    uint32_t swap_mask; /* these bits are replaced, if those of `compare_mask` are equal */
    uint32_t compare_mask;
} oh_masked_operands_t;

/* A fenced request starts once the earlier reads and atomics of its queue have completed. */
enum { OH_WQE_CQ_UPDATE = 0x08, OH_WQE_FENCED = 0x80 };

#define OH_INLINE_SEGMENT 0x80000000u

/* Every request is signalled, so completion n belongs to request n. Its last four bytes are its "tail". */
enum { OH_CQE_BYTES = 64, OH_CQE_VENDOR_SYNDROME = 54, OH_CQE_SYNDROME = 55, OH_CQE_WQE_OPCODE = 56, OH_CQE_TAIL = 60 };
enum { OH_CQE_DONE = 0, OH_CQE_ERROR = 13, OH_CQE_INVALID = 15 };

/* The tail, read as a little-endian word, holds the request's 16-bit index, the parity of the lap and the kind. */
#define OH_MAKE_CQE_TAIL(index, owner, opcode)                                                                         \
    (((uint32_t)(index) >> 8 & 0xff) | ((uint32_t)(index) << 8 & 0xff00) | (uint32_t)(owner) << 24 |                   \
     (uint32_t)(opcode) << 28)
#define OH_CQE_TAIL_OPCODE(tail) ((tail) >> 28)
#define OH_CQE_TAIL_POSITION(tail) (0x0100ffff & (tail))

#endif
