/* The network's state that the host lays out in GPU memory for kernels: the queue pairs (QPs), the table of registered
 * memory and the two pools of slots. docs/internals/network.md has diagrams. */
#ifndef ONEHOP_IBGDA_GPU_QP_H
#define ONEHOP_IBGDA_GPU_QP_H
#include "mlx5.h"

enum {
    OH_POOL_SLOTS = 1024,
    OH_STAGING_SLOT_BYTES = 4096, /* the payload that a staging slot holds, at any alignment */
    OH_RESULT_SLOT_BYTES = 48,
    OH_MAX_REGISTERED = 32,
    OH_QP_ALIGNMENT = 256
};

/* A range of local memory that is registered with the NIC. */
typedef struct {
    uint64_t start, end;
    uint32_t lkey, unused;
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
    uint64_t sink;              /* a local address that receives the results of atomics that nobody reads */
    uint32_t max_message_bytes; /* the longest write or read that one WQE may ask for */
    uint32_t n_registered;
    oh_local_range_t registered[OH_MAX_REGISTERED];
    oh_slot_pool_t staging; /* in GPU memory */
    oh_slot_pool_t results; /* in host memory like the CQs, so that a CQE cannot overtake its result */
} oh_endpoint_t;

/* One QP as kernels see it: its send queue, its CQ and its counters. WQEs are numbered in 64 bits, of which the NIC
 * sees the low 16. A `wqe_end` is a WQE's index plus one, so 0 can stand for "none" or for failure. */
typedef struct oh_qp_state {
    /* The CQ lies in pinned host memory, and so do the send queue and the doorbell record unless `is_in_gpu`. */
    char *wqes, *cqes;
    uint32_t *dbrec;         /* the send counter of the doorbell record */
    uint64_t *doorbell;      /* the NIC's doorbell register, or a word that a CPU thread watches */
    uint32_t n_wqes, n_cqes; /* powers of two */
    uint32_t depth;          /* the most WQEs that may be in flight */
    uint32_t qpn;            /* the QP's number */

    int32_t peer;      /* the PE at the other end, in the world's numbering */
    uint32_t qp_index; /* this QP's position among the QPs to `peer` */
    uint32_t rkey;
    int64_t remote_offset; /* added to an address in this PE's heap, gives the address in the peer's */
    uint64_t remote_sink;  /* 16 bytes in the peer's heap that anybody may overwrite */
    oh_endpoint_t *endpoint;
    uint32_t peer_orders_writes; /* the peer's GPU promises its own kernels the data of a completed write */
    uint32_t reverses_results;   /* this NIC returns the result of an 8-byte atomic big-endian */
    struct oh_health *health;
    /* In pinned host memory, for the host: the low half of the `wqe_end` of the last WQE that is published. */
    uint32_t *posted;
    uint32_t is_in_gpu; /* the send queue and the record are in this GPU's memory, and `doorbell` is the NIC's own */
    uint32_t has_strong_ordering; /* the NIC can order a write behind earlier writes */
    uint64_t unused;              /* padding, so that the counters have a cache line to themselves */

    /* How many WQEs have been reserved by threads, published for the NIC, and seen to be complete. */
    uint64_t reserved, published, completed;

    /* From these four values of `wqe_end`, oh_qp_quiet learns whether it must post a DUMP or an add.
     * last_read:  the last read into GPU memory that has no DUMP of its own.
     * last_dump:  the last DUMP that a quiet has posted.
     * last_write: the last write of a put, store or signal that has no add of its own.
     * last_add:   the last add of a signal, an atomic or a quiet. An add flushes the writes before it. */
    uint64_t last_read;
    uint64_t last_dump;
    uint64_t last_write, last_add;
    uint64_t spare[9];
} oh_qp_state_t;

/* The value of `last_add` where every GPU that maps the peer's heap sees a completed write, so that a quiet needs no
 * add. Unsigned, it is above every `wqe_end`, so no post replaces it and `last_write` never passes it. Signed, it is
 * below every `wqe_end`, so oh_latest_wqe_end ignores it. Posting therefore needs no flag. */
#define OH_NO_ADD_NEEDED 0x8000000000000000ull

#endif
