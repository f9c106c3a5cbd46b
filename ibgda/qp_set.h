/* A PE's queue pairs in one of the three modes, with the rings that its kernels use. */
#ifndef ONEHOP_IBGDA_QP_SET_H
#define ONEHOP_IBGDA_QP_SET_H
#include "ibgda/arena.h"
#include "ibgda/gpu/qp.h"
#include "ibgda/nic.h"
#include "ibgda/proxy/masked.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

typedef struct {
    struct ibv_qp *pair;
    struct ibv_cq *completions;
    uint64_t *nic_register; /* in the ibgda modes */
    uint64_t last_doorbell; /* that the thread has served */

    /* The proxy's. */
    uint64_t rung, posted, retired;
    uint64_t refused;    /* the ticket of the first request that it could not carry out, or 0 */
    uint8_t syndrome;    /* of that one */
    oh_masked_t *masked; /* shared by the queues to one PE */
} oh_pair_t;

typedef struct {
    const oh_nic_t *nic;
    uint64_t mode; /* OH_NET_IBGDA and so on */
    uint32_t count;
    oh_send_queue_t *rings; /* the host's copy: its counters stay 0 */
    oh_pair_t *pairs;
    oh_arena_t arena;
    struct ibv_pd *parent_domain;
    void **mapped_pages; /* of NIC registers */
    uint32_t n_mapped_pages;
    pthread_t thread;
    bool has_thread;
    atomic_bool stops;
} oh_queues_t;

/* The other end of one queue. */
typedef struct {
    const oh_nic_address_t *address;
    uint32_t number;
    uint32_t first_packet; /* the same at both ends */
} oh_remote_end_t;

/* Makes `count` queues, and fills in the first part of each ring. Close them whatever the status. The GPU's context
 * must be current for both. */
onehop_status_t oh_queues_open(const oh_nic_t *nic, uint64_t mode, uint32_t count, uint32_t depth, oh_queues_t *queues);
void oh_queues_close(oh_queues_t *queues);

onehop_status_t oh_queues_connect(oh_queues_t *queues, uint32_t index, oh_remote_end_t remote,
                                  const oh_options_t *options);

/* Starts the thread that the mode needs, if any, once the rings are complete. `cores` may be NULL. */
onehop_status_t oh_queues_serve(oh_queues_t *queues, const cpu_set_t *cores);

/* ---- For ibgda/ alone ---- */

onehop_status_t oh_direct_open(oh_queues_t *queues, uint32_t depth);
void oh_direct_unmap(oh_queues_t *queues);

onehop_status_t oh_proxy_open(oh_queues_t *queues, uint32_t depth);

/* Posts what it can of the requests up to `rung`, and writes the completions that have come. Says whether anything
 * happened. */
bool oh_proxy_serve(const oh_send_queue_t *ring, oh_pair_t *pair);

#endif
