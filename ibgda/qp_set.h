/* A PE's queue pairs in one of the three modes, with the rings that its kernels use. */
#ifndef ONEHOP_IBGDA_QP_SET_H
#define ONEHOP_IBGDA_QP_SET_H
#include "ibgda/arena.h"
#include "ibgda/gpu/qp.h"
#include "ibgda/mr.h"
#include "ibgda/nic.h"
#include "ibgda/proxy/masked.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

typedef struct {
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    uint64_t *doorbell_register; /* in the ibgda modes */
    uint64_t last_doorbell;      /* that the thread has served */

    /* The proxy's. */
    uint64_t doorbell_end, posted, retired;
    uint64_t refused;    /* the ticket of the first request that it could not carry out, or 0 */
    uint8_t syndrome;    /* of that one */
    oh_masked_t *masked; /* shared by the queues to one PE */
} oh_host_qp_t;

typedef struct {
    const oh_nic_t *nic;
    uint64_t mode; /* OH_NET_IBGDA and so on */
    uint32_t count;
    oh_qp_state_t *states; /* the host's copy: its counters stay 0 */
    oh_host_qp_t *host_qps;
    oh_arena_t arena;
    struct ibv_pd *parent_domain;
    void **mapped_pages; /* of NIC registers */
    uint32_t n_mapped_pages;
    pthread_t thread;
    bool has_thread;
    atomic_bool stops;
} oh_qp_set_t;

/* The other end of one queue. */
typedef struct {
    const oh_nic_address_t *address;
    uint32_t qpn;
    uint32_t psn; /* the same at both ends */
} oh_remote_qp_t;

/* Makes `count` queues, and fills in the first part of each ring. Close them whatever the status. The GPU's context
 * must be current for both. */
onehop_status_t oh_qp_set_open(const oh_nic_t *nic, uint64_t mode, uint32_t count, uint32_t depth, oh_qp_set_t *set);
void oh_qp_set_close(oh_qp_set_t *set);

onehop_status_t oh_qp_set_connect(oh_qp_set_t *set, uint32_t index, oh_remote_qp_t remote, const oh_options_t *options);

/* Starts the thread that the mode needs, if any, once the rings are complete. `cores` may be NULL. */
onehop_status_t oh_qp_set_start_thread(oh_qp_set_t *set, const cpu_set_t *cores);

/* ---- For ibgda/ alone ---- */

onehop_status_t oh_direct_open(oh_qp_set_t *set, uint32_t depth);
void oh_direct_unmap(oh_qp_set_t *set);

onehop_status_t oh_proxy_open(oh_qp_set_t *set, uint32_t depth);

/* Posts what it can of the requests up to `rung`, and writes the completions that have come. Says whether anything
 * happened. */
bool oh_proxy_serve(const oh_qp_state_t *state, oh_host_qp_t *host_qp);

#endif
