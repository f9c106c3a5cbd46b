/* Asking whether a QP's peer answers. The host does it through plain verbs, so the answer does not depend on a mode. */
#include "base/deadline.h"
#include "ibgda/qp_set.h"
#include "ibgda/verbs.h"

bool oh_qp_set_ping(const oh_qp_set_t *set, uint32_t index, uint64_t timeout)
{
    const oh_host_qp_t *host_qp = &set->host_qps[index];
    /* A write of 0 bytes is acknowledged like any other, and needs no key. */
    struct ibv_send_wr request = {.opcode = IBV_WR_RDMA_WRITE, .send_flags = IBV_SEND_SIGNALED}, *refused;
    if (ibv_post_send(host_qp->qp, &request, &refused) != 0)
        return false;
    for (uint64_t deadline = oh_deadline_in(timeout);; oh_sleep(OH_MILLISECOND / 10)) {
        const bool is_last_poll = oh_expired(deadline);
        struct ibv_wc done;
        const int n_done = ibv_poll_cq(host_qp->cq, 1, &done);
        if (n_done || is_last_poll)
            return n_done == 1 && done.status == IBV_WC_SUCCESS;
    }
}
