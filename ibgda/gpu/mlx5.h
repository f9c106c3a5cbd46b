/* The mlx5 formats of work queue entries (WQEs) and completion queue entries (CQEs), for kernels and the proxy. They
 * are spelled out because mlx5dv.h does not compile under NVRTC. tests/network/wqe.cu compares the two. */
#ifndef ONEHOP_IBGDA_GPU_MLX5_H
#define ONEHOP_IBGDA_GPU_MLX5_H
#include <onehop/types.h>

/* Each of onehop's WQEs is one 64-byte block of up to four 16-byte segments. Its fields are big-endian. */
enum { OH_WQE_BYTES = 64, OH_SEGMENT_BYTES = 16, OH_MAX_INLINE_BYTES = 28 };

enum {
    OH_OPCODE_RDMA_WRITE = 0x08,
    OH_OPCODE_RDMA_READ = 0x10,
    OH_OPCODE_COMPARE_SWAP = 0x11,
    OH_OPCODE_FETCH_ADD = 0x12,
    OH_OPCODE_MASKED_COMPARE_SWAP = 0x14,
    OH_OPCODE_MASKED_ADD = 0x15,
    OH_OPCODE_DUMP = 0x23 /* the NIC reads local memory, which flushes its earlier writes to that memory */
};

/* The opmod (opcode modifier) of a masked atomic on 4 bytes. The result is big-endian on every NIC. */
enum { OH_OPMOD_4_BYTES = 0x08 };

/* The operands of a masked atomic, in their order in the WQE. A masked add uses only the first two. */
typedef struct {
    uint32_t value;
    uint32_t compare;   /* for an add: the bits out of which nothing is carried */
    uint32_t swap_mask; /* the bits to replace, if the word equals `compare` in the bits of `compare_mask` */
    uint32_t compare_mask;
} oh_masked_operands_t;

/* Flags of the control segment. CQ_UPDATE asks for a CQE. A FENCED WQE starts only once the earlier reads and atomics
 * of its QP have completed; it does not wait for writes. A WQE with STRONG_ORDERING follows those and the writes. */
enum { OH_WQE_CQ_UPDATE = 0x08, OH_WQE_FENCED = 0x80, OH_WQE_STRONG_ORDERING = 0x60 };

/* Set in a data segment's byte count when the data follows inside the WQE. */
#define OH_INLINE_SEGMENT 0x80000000u

/* A CQE's size, and the offsets of its fields. Every WQE asks for a CQE, so CQE n belongs to WQE n. The "tail" is the
 * last four bytes, which are all that a kernel reads. */
enum { OH_CQE_BYTES = 64, OH_CQE_VENDOR_SYNDROME = 54, OH_CQE_SYNDROME = 55, OH_CQE_WQE_OPCODE = 56, OH_CQE_TAIL = 60 };
/* A CQE's own opcode: MLX5_CQE_REQ, MLX5_CQE_REQ_ERR, or MLX5_CQE_INVALID in an entry that was never written. */
enum { OH_CQE_DONE = 0, OH_CQE_ERROR = 13, OH_CQE_INVALID = 15 };

/* The tail, read as a little-endian word, holds the low 16 bits of the WQE's index, the owner bit and the CQE's opcode.
 * The owner bit flips with each lap of the CQ, so the "position" (index and owner bit) tells a new CQE from an old
 * one. */
#define OH_MAKE_CQE_TAIL(index, owner, opcode)                                                                         \
    (((uint32_t)(index) >> 8 & 0xff) | ((uint32_t)(index) << 8 & 0xff00) | (uint32_t)(owner) << 24 |                   \
     (uint32_t)(opcode) << 28)
#define OH_CQE_TAIL_OPCODE(tail) ((tail) >> 28)
#define OH_CQE_TAIL_POSITION(tail) (0x0100ffff & (tail))

#endif
