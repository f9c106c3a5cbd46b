/* The proxy's emulation of mlx5's masked atomics on 4 bytes. Plain verbs has only atomics on 8 bytes, which would
 * rewrite the neighbouring word. So the sender takes a lock in the target's heap, reads the 4 bytes, writes the new
 * value, and releases the lock. The target's threads take no part.
 *
 * This is atomic because every sender takes the same lock for all 4-byte atomics on a target. See
 * docs/internals/network.md. */
#ifndef ONEHOP_IBGDA_PROXY_MASKED_H
#define ONEHOP_IBGDA_PROXY_MASKED_H
#include "ibgda/gpu/qp.h"

#include <stdbool.h>

struct ibv_qp;

enum { OH_MAX_MASKED_WORDS = 32 };

/* The emulation's state for one target PE. It lies in registered memory, because the NIC writes results into it. */
typedef struct {
    uint64_t lock; /* the lock's address on the target; the lock is 0 while free */
    uint32_t lkey; /* of the MR that holds this struct */
    char *results; /* the pool of result slots; a result that is bound for any other address is dropped */
    size_t result_bytes;

    /* The batch in progress: consecutive masked atomics of one QP, which share the lock and each word's read and
     * write. */
    struct ibv_qp *qp; /* NULL while no batch is in progress */
    enum { OH_MASKED_LOCKS, OH_MASKED_READS, OH_MASKED_WRITES, OH_MASKED_UNLOCKS } step;
    uint32_t n_wqes, n_words, n_awaited;
    uint64_t lock_found;
    struct oh_masked_word {
        uint64_t address;
        uint32_t rkey, found, updated;
    } words[OH_MAX_MASKED_WORDS];
} oh_masked_t;

typedef struct {
    uint32_t n_done; /* the number of WQEs that have been carried out */
    int failure;     /* the enum ibv_wc_status with which the WQE at `first` has failed, or 0 */
    bool has_moved;
} oh_masked_progress_t;

/* Advances the batch that starts with the masked atomic at index `first`, and that may take the WQEs up to `end`. It
 * never waits, so call it again until `n_done` or `failure` is set. Until then, nothing else may be in flight on
 * `qp`. */
oh_masked_progress_t oh_masked_advance(oh_masked_t *masked, const oh_qp_state_t *state, struct ibv_qp *qp,
                                       uint64_t first, uint64_t end);

#endif
