/* The network's state that the host lays out in GPU memory for kernels: the queue pairs (QPs), the table of registered
 * memory and the two pools of slots. docs/internals/network.md has diagrams. */
#ifndef ONEHOP_IBGDA_GPU_QP_H
#define ONEHOP_IBGDA_GPU_QP_H
#include "mlx5.h"

enum {
    OH_POOL_SLOTS = 1024,
    OH_STAGING_SLOT_BYTES = 4096, /* the payload that a staging slot holds, at any alignment */
    OH_RESULT_SLOT_BYTES = 48,
    OH_SHORT_MESSAGE_BYTES = 16 << 10, /* one WQE may ask for this much on every NIC */
    OH_MAX_REGISTERED = 32,
    OH_QP_ALIGNMENT = 256
};

/* A range of local memory that is registered with the NIC. */
typedef struct {
    uint64_t start, end;
    uint32_t lkey, is_on_host;
} oh_local_range_t;

typedef struct {
    uint64_t n_returns;     /* how often the slot has been returned to its pool */
    struct oh_qp_state *qp; /* with `wqe_end`, the WQE that may still be reading the slot; or NULL */
    uint64_t wqe_end;
} oh_pool_slot_state_t;

/* Equal slots of registered memory, lent round-robin: borrow number n gets slot n % OH_POOL_SLOTS. */
typedef struct {
    uint64_t n_borrowed;
    char *slots;
    uint32_t lkey, slot_bytes;
    oh_pool_slot_state_t states[OH_POOL_SLOTS];
} oh_slot_pool_t;

/* What all QPs of a PE share. */
typedef struct {
    oh_local_range_t heap;
    uint32_t max_message_bytes; /* the longest write or read that one WQE may ask for */
    uint32_t n_registered;
    oh_local_range_t registered[OH_MAX_REGISTERED];
    oh_slot_pool_t staging; /* in GPU memory */
    oh_slot_pool_t results; /* in host memory like the CQs, so that a CQE cannot overtake its result */
} oh_endpoint_t;

/* One QP as kernels see it: its send queue, its CQ and its counters. WQEs are numbered in 64 bits, of which the NIC
 * sees the low 16. A `wqe_end` is a WQE's index plus one, so 0 can stand for "none" or for failure. */
typedef struct oh_qp_state {
    /* The first two sectors of 32 bytes hold all that a post reads before it can fence. */
    char *wqes;            /* the send queue */
    int64_t remote_offset; /* added to an address in this PE's heap, gives the address in the peer's */
    uint32_t n_wqes;       /* a power of two */
    uint32_t qpn;          /* the QP's number */
    uint32_t rkey, lkey;   /* of the peer's heap, and of this PE's without its attached buffers */

    uint64_t sink;      /* 16 bytes in this PE's heap, which receive the results of atomics that nobody reads */
    uint64_t *doorbell; /* the NIC's doorbell register, or a word that a CPU thread watches */
    uint32_t *dbrec;    /* the send counter of the doorbell record; NULL if a CPU thread rings the NIC */
    uint32_t depth;     /* the most WQEs that may be in flight */
    /* The send queue and the doorbell record are in this GPU's memory, and not in pinned host memory. */
    unsigned char is_in_gpu;
    /* `is_in_gpu`, and no store over NVLink reaches the peer, so a post needs to fence only at GPU scope. */
    unsigned char fences_in_gpu;
    unsigned char has_strong_ordering; /* the NIC can order a write behind earlier writes */
    unsigned char peer_orders_writes;  /* the peer's GPU shows its own kernels a NIC's writes in their order */

    uint64_t remote_sink; /* 16 bytes in the peer's heap that anybody may overwrite */
    uint32_t *posted;     /* in pinned host memory, for the host: the low half of `published` */
    oh_endpoint_t *endpoint;
    struct oh_health *health;

    char *cqes;         /* the CQ, in pinned host memory */
    uint32_t n_cqes;    /* a power of two */
    int32_t peer;       /* the PE at the other end, in the world's numbering */
    uint32_t qp_index;  /* this QP's position among the QPs to `peer` */
    uint32_t unused[3]; /* padding, so that the counters have a cache line to themselves */

    /* How many WQEs have been announced by a doorbell, seen to be complete, and reserved by threads. */
    uint64_t published, completed, reserved;
    uint64_t written; /* the tally of the WQEs that have been written; see OH_TALLY */

    /* From these four values of `wqe_end`, oh_qp_quiet learns whether it must post a DUMP or an add.
     * last_read:  the last read into GPU memory that has no DUMP of its own.
     * last_dump:  the last DUMP that a quiet has posted.
     * last_write: the last write of a put, store or signal that has no add of its own.
     * last_add:   the last add of a signal, an atomic or a quiet. An add flushes the writes before it. */
    uint64_t last_read;
    uint64_t last_dump;
    uint64_t last_write, last_add;
    uint64_t settled; /* a `wqe_end` up to which every WQE is complete, or is a barrier's add */
    uint64_t spare[7];
} oh_qp_state_t;

enum { OH_QP_COMPLETED_AT = 136 }; /* the offset of `completed`, since NVRTC has no offsetof */

/* The tally of the first n WQEs: n in the low half, and its square in the high half. A thread that has written the WQEs
 * from a to b adds OH_TALLY(b) - OH_TALLY(a) to `written`. The low half then counts the written WQEs, in whatever order
 * the threads finish. A later WQE adds more to the high half than an earlier one, so the high half is the square of the
 * low half only if there is no gap among them. Gaps span at most `depth` WQEs, too few to make the high half wrap. */
#define OH_TALLY(n) ((uint64_t)((uint32_t)(n) * (uint32_t)(n)) << 32 | (uint32_t)(n))

#endif
