/* The masked atomics, for the proxy. Plain verbs has only atomics on 8 bytes, which would rewrite a neighbour. So the
 * sender takes a lock in the target's heap, reads the 4 bytes, writes them, and gives the lock back. The target's
 * threads take no part. */
#ifndef ONEHOP_IBGDA_PROXY_MASKED_H
#define ONEHOP_IBGDA_PROXY_MASKED_H
#include "ibgda/gpu/qp.h"

#include <stdbool.h>

struct ibv_qp;

enum { OH_MAX_MASKED_WORDS = 32 };

/* One for each target. It lies in memory that the NIC can write. */
typedef struct {
    uint64_t lock; /* its address on the target, where it starts as 0 */
    uint32_t lkey; /* of this struct */
    char *results; /* the slots in which kernels await results; any other place is a sink */
    size_t result_bytes;

    /* A batch: consecutive requests of one queue, which share the lock and each word's read and write. */
    struct ibv_qp *qp; /* NULL while there is none */
    enum { OH_MASKED_LOCKS, OH_MASKED_READS, OH_MASKED_WRITES, OH_MASKED_UNLOCKS } step;
    uint32_t n_wqes, n_words, n_awaited;
    uint64_t lock_found;
    struct oh_masked_word {
        uint64_t address;
        uint32_t rkey, found, updated;
    } words[OH_MAX_MASKED_WORDS];
} oh_masked_t;

typedef struct {
    uint32_t n_done; /* requests */
    int failure;     /* enum ibv_wc_status, of the first */
    bool has_moved;
} oh_masked_progress_t;

/* Works on the masked atomic at `first`, and on those that follow it before `end`. Until some are done or it fails,
 * nothing else may be in flight on `pair`. It never waits. */
oh_masked_progress_t oh_masked_advance(oh_masked_t *masked, const oh_qp_state_t *state, struct ibv_qp *qp,
                                       uint64_t first, uint64_t end);

#endif
