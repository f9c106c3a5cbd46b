/* The host's side of all queue pairs (QPs) of a PE, in one of the four network modes. */
#ifndef ONEHOP_IBGDA_QP_SET_H
#define ONEHOP_IBGDA_QP_SET_H
#include "ibgda/arena.h"
#include "ibgda/devx/devx.h"
#include "ibgda/gpu/qp.h"
#include "ibgda/mr.h"
#include "ibgda/nic.h"
#include "ibgda/proxy/masked.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

typedef struct {
    struct ibv_qp *qp; /* NULL in the mode ibgda-gpu */
    struct ibv_cq *cq;
    uint64_t *doorbell_register; /* the NIC's register, in every mode but proxy */
    uint32_t *dbrec;             /* in the mode ibgda-cpu, where the CPU thread writes the doorbell record */
    uint64_t last_doorbell;      /* the last doorbell value that the CPU thread has seen */

    /* Only for the proxy. The first three count the WQEs that the kernel has announced, that have been posted to
     * libibverbs, and that have their CQE. */
    uint64_t doorbell_end, posted, retired;
    uint64_t refused;    /* the `wqe_end` of the first WQE that the proxy could not carry out, or 0 */
    uint8_t syndrome;    /* for the refused WQE's CQE */
    oh_masked_t *masked; /* shared by all QPs to one PE */
} oh_host_qp_t;

typedef struct {
    const oh_nic_t *nic;
    uint64_t mode; /* from OH_NET_IBGDA_GPU to OH_NET_PROXY */
    uint32_t count;
    oh_qp_state_t *states; /* the host's copy of what kernels use; its counters never advance */
    oh_host_qp_t *host_qps;
    oh_arena_t arena;
    oh_devx_t devx;
    struct ibv_pd *parent_domain;
    void **mapped_pages; /* the pages of doorbell registers that are mapped to the GPU */
    uint32_t n_mapped_pages;
    pthread_t thread;
    bool has_thread;
    atomic_bool stops;
} oh_qp_set_t;

/* The other end of one QP. */
typedef struct {
    const oh_nic_address_t *address;
    uint32_t qpn;
    uint32_t psn; /* the first packet sequence number, which is the same at both ends */
} oh_remote_qp_t;

/* Creates `count` QPs, and fills in each one's state from `wqes` to `qpn`. Call oh_qp_set_close even after a failure.
 * The GPU's context must be current for both calls. The caller must zero `devx.memory`, if there is any, before it
 * connects a QP. */
onehop_status_t oh_qp_set_open(const oh_nic_t *nic, uint64_t mode, uint32_t count, uint32_t depth, oh_qp_set_t *set);
void oh_qp_set_close(oh_qp_set_t *set);

onehop_status_t oh_qp_set_connect(oh_qp_set_t *set, uint32_t index, oh_remote_qp_t remote, const oh_options_t *options);

/* Starts the doorbell thread or the proxy thread, if the mode has one. Every QP's state must be filled in by then. The
 * thread is bound to `cores`, unless that is NULL. */
onehop_status_t oh_qp_set_start_thread(oh_qp_set_t *set, const cpu_set_t *cores);

/* Sends one request on a connected QP, and returns whether the peer's NIC answers within `timeout`. The set's mode must
 * be the proxy, with no thread started. */
bool oh_qp_set_ping(const oh_qp_set_t *set, uint32_t index, uint64_t timeout);

/* ---- Internal to ibgda/ ---- */

static inline bool oh_kernels_ring_the_nic(const oh_qp_set_t *set)
{
    return set->mode == OH_NET_IBGDA_GPU || set->mode == OH_NET_IBGDA;
}

onehop_status_t oh_mlx5_qps_open(oh_qp_set_t *set, uint32_t depth);
void oh_mlx5_qps_unmap(oh_qp_set_t *set);

onehop_status_t oh_proxy_open(oh_qp_set_t *set, uint32_t depth);

/* Posts as many of the WQEs up to `doorbell_end` as it can, and writes a CQE for each that has completed. Returns
 * whether it made progress. */
bool oh_proxy_serve(const oh_qp_state_t *state, oh_host_qp_t *host_qp);

#endif
