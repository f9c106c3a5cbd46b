/* What the host lays out in GPU memory for kernels that post requests. */
#ifndef ONEHOP_IBGDA_GPU_QP_H
#define ONEHOP_IBGDA_GPU_QP_H
#include "mlx5.h"

enum {
    OH_POOL_SLOTS = 1024,
    OH_STAGING_SLOT_BYTES = 4096, /* that a chunk holds, at any alignment */
    OH_RESULT_SLOT_BYTES = 48,
    OH_MAX_REGISTERED = 32,
    OH_QP_ALIGNMENT = 256
};

/* Memory that the NIC can read and write. */
typedef struct {
    uint64_t start, end;
    uint32_t lkey, unused;
} oh_local_range_t;

typedef struct {
    uint64_t n_returns;     /* how often it has been given back */
    struct oh_qp_state *qp; /* with `ticket`, a request that may still be reading it; or NULL */
    uint64_t wqe_end;
} oh_pool_slot_state_t;

/* Chunks of registered memory, lent in turn. */
typedef struct {
    uint64_t n_borrowed;
    char *slots;
    uint32_t lkey, slot_bytes;
    oh_pool_slot_state_t states[OH_POOL_SLOTS];
} oh_slot_pool_t;

/* What all queues of a PE share. */
typedef struct {
    oh_local_range_t heap;
    uint64_t sink;              /* in the heap: takes the results that nobody wants */
    uint32_t max_message_bytes; /* of one request */
    uint32_t n_registered;
    oh_local_range_t registered[OH_MAX_REGISTERED];
    oh_slot_pool_t staging; /* in GPU memory */
    oh_slot_pool_t results; /* in host memory beside the completions, which therefore cannot overtake them */
} oh_endpoint_t;

/* One send ring with its completion ring. Indices count requests in 64 bits, of which the NIC sees the low 16. A
 * request's ticket is its index plus one. */
typedef struct oh_qp_state {
    /* Where the rings lie, which is in host memory, and whom the doorbell reaches. */
    char *wqes, *cqes;
    uint32_t *dbrec;         /* the doorbell record's send word */
    uint64_t *doorbell;      /* the NIC's register, or a word that a CPU thread watches */
    uint32_t n_wqes, n_cqes; /* powers of two */
    uint32_t depth;          /* the most requests in flight */
    uint32_t qpn;            /* of the queue pair */

    int32_t peer;      /* in the world */
    uint32_t qp_index; /* among the queues to that peer */
    uint32_t rkey;
    int64_t remote_offset; /* from this PE's heap to the peer's */
    uint64_t remote_sink;  /* 16 bytes there that mean nothing */
    oh_endpoint_t *endpoint;
    uint32_t peer_orders_writes; /* its kernels see a write once it has completed, as its GPU reports */
    uint32_t reverses_results;   /* this NIC returns an atomic's result big-endian */
    struct oh_health *health;
    uint64_t unused[3]; /* the counters below have a cache line to themselves */

    /* The tickets up to which requests are: given out, published, and known to be complete. */
    uint64_t reserved, published, completed;
    uint64_t last_read; /* into GPU memory, with no DUMP of its own */
    uint64_t last_dump; /* that a quiet has posted */
    /* A program's last write; and a signal's or a quiet's last add, which pushes the writes before it ahead. */
    uint64_t last_write, last_add;
    uint64_t spare[9];
} oh_qp_state_t;

/* `last_add` where every GPU that maps the peer's heap sees a completed write. It is above all tickets, and as a signed
 * number below them, so that posting needs no flag. */
#define OH_NO_ADD_NEEDED 0x8000000000000000ull

#endif
