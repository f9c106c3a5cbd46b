/* What the host and the kernels share about collectives: a call's signature, the layout of an LL buffer, and the choice
 * of an LL algorithm. docs/internals/collectives.md has the buffer diagrams. */
#ifndef ONEHOP_DEVICE_COLLECTIVE_LAYOUT_H
#define ONEHOP_DEVICE_COLLECTIVE_LAYOUT_H
#include "../layout.h"

/* A vector is what a thread moves at once, and a chunk is what a warp moves. NVLink carries a line in one packet. */
enum { OH_VECTOR_BYTES = 16, OH_WARP_THREADS = 32, OH_CHUNK_BYTES = OH_WARP_THREADS * OH_VECTOR_BYTES };
enum { OH_LINE_BYTES = 128 };

/* Every byte of an empty Lamport slot has this value. */
enum { OH_SENTINEL_BYTE = 0xff };

/* The Lamport protocol XORs data other than floats with this key, so that -1 does not look like an empty slot. */
#define OH_LAMPORT_KEY 0x6b5ca1d3U

/* In the order of the choices of option `allreduce`. */
typedef enum {
    OH_ALGORITHM_AUTO,
    OH_ONE_SHOT,
    OH_TWO_SHOT,
    OH_STREAMED,
    OH_SPLIT_RAILS,
    OH_NVLS, /* never in a handle: only stream-ordered calls can use it */
} oh_algorithm_t;

typedef enum {
    OH_ALLREDUCE = 1,
    OH_REDUCE_SCATTER,
    OH_ALLGATHER,
    OH_ALLTOALL,
    OH_BROADCAST,
    OH_ALLREDUCE_RMSNORM,
    OH_AFTER_REFUSALS, /* any call after refused ones; `bytes` is a hash of its own signature */
    OH_ALLGATHERV,     /* for these two, see OH_SIG_OF_SIZES */
    OH_REDUCE_SCATTERV,
    OH_ALLTOALLV, /* `bytes` is the size of a row */
} oh_collective_t;

/* A call's signature: what all PEs must agree on. From bit 0 up it has 40 bits of `bytes`, 5 of `kind`, 4 of `dtype`
 * and 15 of `detail`, whose meaning depends on the kind:
 *   OH_ALLREDUCE, OH_REDUCE_SCATTER   the operation's low 2 bits, OH_SIG_SPLIT_CALL and OH_SIG_AVERAGE
 *   OH_BROADCAST                      the root
 *   OH_ALLREDUCE_RMSNORM              the hidden size / 8; the operation is always a sum
 *   OH_AFTER_REFUSALS                 the number of refused calls */
#define OH_MAX_COLLECTIVE_BYTES (((uint64_t)1 << 40) - 1)
#define OH_MAX_SIG_KIND 31U
#define OH_MAX_SIG_DETAIL 0x7fffU
#define OH_SIGNATURE(bytes, kind, dtype, detail)                                                                       \
    ((uint64_t)(bytes) | (uint64_t)(kind) << 40 | (uint64_t)(dtype) << 45 | (uint64_t)(detail) << 49)
#define OH_SIG_BYTES(signature) (OH_MAX_COLLECTIVE_BYTES & (signature))
#define OH_SIG_KIND(signature) ((uint32_t)((signature) >> 40) & OH_MAX_SIG_KIND)
#define OH_SIG_DTYPE(signature) ((uint32_t)((signature) >> 45) & 15)
#define OH_SIG_DETAIL(signature) ((uint32_t)((signature) >> 49))
#define OH_SIG_OP(signature)                                                                                           \
    (OH_SIG_KIND(signature) == OH_ALLREDUCE_RMSNORM ? (uint32_t)ONEHOP_SUM : OH_SIG_DETAIL(signature) & 3)

/* In `detail`: the call is onehop_allreduce_send or onehop_allreduce_receive; the sum is divided by the team's size. */
enum { OH_SIG_SPLIT_CALL = 4, OH_SIG_AVERAGE = 8 };
enum { OH_SIG_FP8_WIRE = 16 }; /* in `detail`: option allreduce_wire lets this AllReduce travel as FP8 */
#define OH_SIG_IS_SUM(signature) ((OH_SIG_DETAIL(signature) & ~(uint32_t)OH_SIG_FP8_WIRE) == ONEHOP_SUM)
#define OH_DETAIL_FOR_SIG(op) ((op) == ONEHOP_AVG ? (uint32_t)OH_SIG_AVERAGE : (uint32_t)(op)&3)
#define OH_SIG_IS_AVERAGE(signature)                                                                                   \
    (OH_SIG_KIND(signature) != OH_ALLREDUCE_RMSNORM && (OH_SIG_DETAIL(signature) & OH_SIG_AVERAGE))

/* The signature of a call whose parts have listed sizes holds 48 bits of their hash: in place of `bytes`, and at the
 * top of `detail`. */
#define OH_SIG_OF_SIZES(hash) ((OH_MAX_COLLECTIVE_BYTES & (hash)) | (hash) >> 40 << 56)
#define OH_SIG_HAS_HASH(signature)                                                                                     \
    (OH_SIG_KIND(signature) == OH_ALLGATHERV || OH_SIG_KIND(signature) == OH_REDUCE_SCATTERV)

/* A bitwise reduction is the same in every integer type. So its signature holds this pseudo-type, which also tells the
 * operation's low 2 bits apart from those of a sum, minimum or maximum. */
enum { OH_DTYPE_BITS = 14 };
#define OH_DTYPE_FOR_SIG(dtype, op) ((op) >= ONEHOP_AND ? (uint32_t)OH_DTYPE_BITS : (uint32_t)(dtype))

#define OH_IS_INTEGER(dtype) ((dtype) >= ONEHOP_I32 && (dtype) <= ONEHOP_U16)
#define OH_IS_SIGNED(dtype)                                                                                            \
    ((dtype) == ONEHOP_I8 || (dtype) == ONEHOP_I16 || (dtype) == ONEHOP_I32 || (dtype) == ONEHOP_I64)
#define OH_IS_REDUCTION(dtype, op)                                                                                     \
    ((uint32_t)(op) <= ONEHOP_AVG ? (dtype) >= ONEHOP_BF16 && (dtype) <= ONEHOP_U16                                    \
                                  : (op) >= ONEHOP_AND && (op) <= ONEHOP_XOR && OH_IS_INTEGER(dtype))

#define OH_DTYPE_BYTES(dtype)                                                                                          \
    ((dtype) == ONEHOP_FP8_E4M3 || (dtype) == ONEHOP_I8 || (dtype) == ONEHOP_U8 ? 1u                                   \
     : (dtype) <= ONEHOP_FP16 || (dtype) == ONEHOP_I16 || (dtype) == ONEHOP_U16 ? 2u                                   \
     : (dtype) == ONEHOP_FP64 || (dtype) == ONEHOP_I64 || (dtype) == ONEHOP_U64 ? 8u                                   \
                                                                                : 4u)

/* The largest grid of a stream-ordered collective. Its kernels keep to the registers and the shared memory with which
 * an SM holds OH_BLOCKS_PER_SM blocks. */
enum { OH_MAX_BLOCKS = 256, OH_MAX_THREADS = 256, OH_BLOCKS_PER_SM = 2 };

/* The Lamport protocol has a thread for each column in a small team. In any other it needs a thread for each PE, and
 * its kernels have so few registers that half an SM holds four for each of 72 PEs, and one more warp. */
enum { OH_SMALL_TEAM = 8, OH_MAX_WIDE_THREADS = 288 };

/* The scratch of the Lamport protocol. It has the same shape on all members of the team. */
typedef struct {
    char *slots; /* [parity][leg][chunk][sender], and then a byte for each vector's escapes; the sentinel at first */
    uint32_t *parities;    /* the offset of the half that the next step uses, OH_MAX_BLOCKS times; 0 at first */
    char *multicast_slots; /* the multicast address of all members' slots, or NULL */
    uint32_t leg_bytes;    /* whole chunks of every sender; 0 with several NVLink domains, or option checksums */
    char *slots_in_turn[OH_SMALL_TEAM]; /* in a small team, the slots of each PE, starting at the next PE */
} oh_lamport_scratch_t;

#define OH_LAMPORT_SLOTS_BYTES(leg_bytes) (4 * (uint64_t)(leg_bytes) / OH_VECTOR_BYTES * (OH_VECTOR_BYTES + 1))

/* An LL buffer has these parts, in order:
 *   - this state, padded to OH_LL_STATE_BYTES;
 *   - with several NVLink domains, an oh_ll_counters_t for each PE;
 *   - the receive slots, [parity][sender];
 *   - with several domains, the send slots that the NIC reads, [parity][receiver]. */
typedef struct {
    uint32_t is_busy; /* a call is using the buffer, or a send awaits its receive */
    uint32_t epoch;   /* steps so far; it gives the flag and the parity */
    uint64_t calls;   /* calls so far, for the flight recorder */
    /* The next two are used only in the first stream-ordered LL buffer. */
    uint32_t n_refused; /* calls that the host has refused since the last accepted call */
    uint64_t notice;    /* a peer's last refusal; from bit 0 up: 32 bits of epoch, 16 of `n_refused`, 16 of PE */
} oh_ll_state_t;

typedef struct {
    uint64_t arrived;     /* messages from this peer; its NIC adds 1 after each */
    uint64_t consumed;    /* messages from this peer that this PE has waited for */
    uint64_t wqe_ends[2]; /* by parity: the write to this peer whose send slot the NIC may still be reading, or 0 */
} oh_ll_counters_t;

enum { OH_LL_STATE_BYTES = 128, OH_LL_HEADER_BYTES = 16, OH_LL_UNIT_BYTES = 8, OH_MIN_LL_SLOT_BYTES = 128 };

#define OH_LL_SLOTS_OFFSET(n_pes, n_domains)                                                                           \
    (OH_LL_STATE_BYTES + ((n_domains) > 1 ? ((uint32_t)(n_pes) + 3) / 4 * 128 : 0))
#define OH_LL_BUFFER_BYTES(n_pes, n_domains, slot_bytes)                                                               \
    (OH_LL_SLOTS_OFFSET(n_pes, n_domains) + (uint64_t)((n_domains) > 1 ? 4 : 2) * (uint32_t)(n_pes) * (slot_bytes))

/* The data bytes that fit a slot. Over NVLink, flags take half of the room. */
#define OH_LL_SLOT_PAYLOAD(slot_bytes) (((slot_bytes)-OH_LL_HEADER_BYTES) / 2)

/* With option checksums, the team's descriptor points to one of these for each LL buffer and PE. */
typedef struct oh_checksums {
    uint64_t sent, received; /* checksums of the units so far in this call */
} oh_checksums_t;

#ifdef __CUDACC__
#define OH_HOST_DEVICE __host__ __device__ inline
#else
#define OH_HOST_DEVICE static inline
#endif

OH_HOST_DEVICE uint32_t oh_chunks_in(uint32_t bytes)
{
    return (bytes + OH_CHUNK_BYTES - 1) / OH_CHUNK_BYTES;
}

/* The size of each shard but the last, when `bytes` are cut into `n_shards`. */
OH_HOST_DEVICE uint32_t oh_shard_bytes(uint32_t bytes, uint32_t n_shards)
{
    return (bytes + n_shards * OH_LINE_BYTES - 1) / (n_shards * OH_LINE_BYTES) * OH_LINE_BYTES;
}

/* Chooses the LL algorithm that the time model favours, when each of `n_ll_buffers` carries `bytes`. */
OH_HOST_DEVICE oh_algorithm_t oh_choose_ll_algorithm(const onehop_dev_t *dev, uint32_t kind, uint64_t bytes,
                                                     uint32_t n_ll_buffers)
{
    /* The break-even points. `link_bytes` is what NVLink moves in the time of a second crossing, and `sm_bytes` what
     * one SM sends in that time. `nic_bytes` is what a NIC moves in the time of two NVLink crossings, and
     * `nic_crossing_bytes` in the time of a second network crossing. */
    const uint64_t link_bytes = 512 << 10, sm_bytes = 40 << 10, nic_bytes = 64 << 10, nic_crossing_bytes = 256 << 10;
    uint64_t n_pes = (uint64_t)dev->n_pes, n_domains = dev->internal.n_domains, total = bytes * n_ll_buffers;
    if (kind == OH_BROADCAST ? n_domains > 1 || n_pes <= 2 : kind != OH_ALLREDUCE && kind != OH_ALLREDUCE_RMSNORM)
        return OH_ONE_SHOT;
    if (dev->internal.algorithm == OH_ONE_SHOT || (dev->internal.algorithm == OH_SPLIT_RAILS && n_domains > 1))
        return (oh_algorithm_t)dev->internal.algorithm;
    if (dev->internal.algorithm != OH_ALGORITHM_AUTO)
        return OH_TWO_SHOT;
    const int is_one_step = bytes <= OH_LL_SLOT_PAYLOAD(dev->internal.slot_bytes);
    if (n_domains == 1)
        return n_pes <= 2 || (is_one_step && 2 * n_pes * total <= link_bytes && 2 * (n_pes - 2) * bytes <= sm_bytes)
                   ? OH_ONE_SHOT
                   : OH_TWO_SHOT;
    /* One-shot posts a write to every PE of the other domains, and rails only to one of each. */
    if (is_one_step && n_pes * total <= nic_bytes && n_pes <= n_domains + 3 && dev->internal.reach == OH_ALL_MEET)
        return OH_ONE_SHOT;
    /* Splitting the rails saves each NIC about n_domains - 2 shards. */
    return n_domains > 2 && (n_domains - 2) * n_domains * total > nic_crossing_bytes * n_pes ? OH_SPLIT_RAILS
                                                                                             : OH_TWO_SHOT;
}

#endif
