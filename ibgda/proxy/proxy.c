/* The mode proxy, for any verbs NIC. The send queue and CQ that kernels use are plain pinned memory. A CPU thread
 * decodes each WQE, posts it through libibverbs, and writes an mlx5 CQE when it completes. The thread keeps the order
 * of the WQEs and their fence bits, so kernels can rely on the same rules as in the other modes. See
 * docs/internals/network.md. */
#include "ibgda/proxy/decode.h"
#include "ibgda/qp_set.h"
#include "ibgda/verbs.h"

enum { BATCH = 32 };

static onehop_status_t create_buffers(oh_arena_t *arena, uint32_t depth, oh_qp_state_t *state)
{
    state->n_wqes = state->n_cqes = depth;
    state->wqes = oh_arena_take(arena, (size_t)depth * OH_WQE_BYTES, OH_WQE_BYTES);
    state->cqes = oh_arena_take(arena, (size_t)depth * OH_CQE_BYTES, OH_CQE_BYTES);
    if (!state->wqes || !state->cqes)
        return ONEHOP_ERR_NOMEM;
    for (size_t i = 0; i < depth; i++)
        *(uint32_t *)(state->cqes + i * OH_CQE_BYTES + OH_CQE_TAIL) = OH_MAKE_CQE_TAIL(0, 0, OH_CQE_INVALID);
    return ONEHOP_OK;
}

onehop_status_t oh_proxy_open(oh_qp_set_t *set, uint32_t depth)
{
    const oh_nic_t *nic = set->nic;
    for (uint32_t i = 0; i < set->count; i++) {
        oh_host_qp_t *host_qp = &set->host_qps[i];
        OH_TRY(create_buffers(&set->arena, depth, &set->states[i]));
        if (!(host_qp->cq = oh_verbs.create_cq(nic->context, (int)depth, NULL, NULL, 0)))
            return oh_verbs_error(nic, errno, "make a completion queue");
        /* sq_sig_all stays off: with it, mlx5 leaves short results for the CPU to copy, and the CPU cannot write GPU
         * memory. */
        struct ibv_qp_init_attr attributes = {.send_cq = host_qp->cq,
                                              .recv_cq = host_qp->cq,
                                              /* Some providers refuse a QP that cannot receive. */
                                              .cap = {.max_send_wr = depth,
                                                      .max_recv_wr = 1,
                                                      .max_send_sge = 1,
                                                      .max_recv_sge = 1,
                                                      .max_inline_data = OH_MAX_INLINE_BYTES},
                                              .qp_type = IBV_QPT_RC};
        if (!(host_qp->qp = oh_verbs.create_qp(nic->pd, &attributes)))
            return oh_verbs_error(nic, errno, "make a reliably connected queue pair");
    }
    return ONEHOP_OK;
}

static void translate(const oh_qp_state_t *state, const oh_decoded_wqe_t *wqe, struct ibv_send_wr *wr,
                      struct ibv_sge *local)
{
    *local = (struct ibv_sge){wqe->local, wqe->bytes, wqe->lkey};
    *wr = (struct ibv_send_wr){.sg_list = local,
                               .num_sge = 1,
                               .opcode = wqe->opcode == OH_OPCODE_RDMA_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                               .send_flags = IBV_SEND_SIGNALED | (wqe->is_fenced ? IBV_SEND_FENCE : 0) |
                                             (wqe->is_inline ? IBV_SEND_INLINE : 0),
                               .wr.rdma = {wqe->remote, wqe->rkey}};
    if (wqe->opcode == OH_OPCODE_DUMP) { /* verbs has no DUMP, but a write also reads its local source */
        wr->wr.rdma.remote_addr = state->remote_sink + sizeof(uint64_t);
        wr->wr.rdma.rkey = state->rkey;
    } else if (wqe->opcode == OH_OPCODE_FETCH_ADD || wqe->opcode == OH_OPCODE_COMPARE_SWAP) {
        bool adds = wqe->opcode == OH_OPCODE_FETCH_ADD;
        wr->opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        wr->wr.atomic.remote_addr = wqe->remote;
        wr->wr.atomic.compare_add = adds ? wqe->operand : wqe->compare;
        wr->wr.atomic.swap = adds ? 0 : wqe->operand;
        wr->wr.atomic.rkey = wqe->rkey;
    }
}

static void refuse(oh_host_qp_t *host_qp, uint64_t index, uint8_t syndrome)
{
    host_qp->refused = index + 1;
    host_qp->syndrome = syndrome;
}

/* Posts up to BATCH WQEs as one chain of work requests, and stops at a masked atomic. Returns whether it made
 * progress. */
static bool post_batch(const oh_qp_state_t *state, oh_host_qp_t *host_qp)
{
    struct ibv_send_wr wrs[BATCH], *refused = wrs;
    struct ibv_sge sges[BATCH];
    oh_decoded_wqe_t wqe;
    uint32_t count = 0;
    for (; count < BATCH && host_qp->posted + count < host_qp->doorbell_end; count++) {
        if (!oh_wqe_decode(state, host_qp->posted + count, &wqe))
            refuse(host_qp, host_qp->posted + count, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
        if (host_qp->refused || oh_is_masked(wqe.opcode))
            break;
        translate(state, &wqe, &wrs[count], &sges[count]);
        if (count)
            wrs[count - 1].next = &wrs[count];
    }
    if (count && ibv_post_send(host_qp->qp, wrs, &refused) != 0) {
        count = (uint32_t)(refused - wrs);
        refuse(host_qp, host_qp->posted + count, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    }
    host_qp->posted += count;
    return count || host_qp->refused;
}

static uint8_t syndrome_of(enum ibv_wc_status status)
{
    static const uint8_t syndromes[] = {[IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
                                        [IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
                                        [IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
                                        [IBV_WC_BAD_RESP_ERR] = MLX5_CQE_SYNDROME_BAD_RESP_ERR,
                                        [IBV_WC_LOC_ACCESS_ERR] = MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
                                        [IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
                                        [IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
                                        [IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
                                        [IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
                                        [IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
                                        [IBV_WC_REM_ABORT_ERR] = MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR};
    if (status == IBV_WC_SUCCESS)
        return 0;
    return status < sizeof syndromes && syndromes[status] ? syndromes[status] : MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

static bool retire_posted(const oh_qp_state_t *state, oh_host_qp_t *host_qp)
{
    struct ibv_wc done[BATCH];
    int n_done = ibv_poll_cq(host_qp->cq, BATCH, done);
    if (n_done < 0)
        refuse(host_qp, host_qp->retired, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    for (int i = 0; i < n_done; i++)
        oh_write_cqe(state, host_qp->retired++, syndrome_of(done[i].status), (uint8_t)done[i].vendor_err);
    return n_done != 0;
}

/* Masked atomics have the QP to themselves, so they take effect after all earlier WQEs and before all later ones. */
static bool serve_masked(const oh_qp_state_t *state, oh_host_qp_t *host_qp)
{
    oh_masked_progress_t progress =
        oh_masked_advance(host_qp->masked, state, host_qp->qp, host_qp->retired, host_qp->doorbell_end);
    if (progress.failure != IBV_WC_SUCCESS)
        refuse(host_qp, host_qp->retired, syndrome_of((enum ibv_wc_status)progress.failure));
    for (host_qp->posted += progress.n_done; host_qp->retired < host_qp->posted;)
        oh_write_cqe(state, host_qp->retired++, 0, 0);
    return progress.has_moved;
}

bool oh_proxy_serve(const oh_qp_state_t *state, oh_host_qp_t *host_qp)
{
    /* As on a NIC, a WQE that cannot be carried out fails in its turn, and all later WQEs are flushed. */
    if (host_qp->refused && host_qp->retired + 1 >= host_qp->refused) {
        bool is_first = host_qp->retired + 1 == host_qp->refused;
        oh_write_cqe(state, host_qp->retired++, is_first ? host_qp->syndrome : MLX5_CQE_SYNDROME_WR_FLUSH_ERR, 0);
        return true;
    }
    bool has_moved = false;
    while (!host_qp->refused && host_qp->posted < host_qp->doorbell_end && post_batch(state, host_qp))
        has_moved = true;
    if (host_qp->retired < host_qp->posted)
        return retire_posted(state, host_qp) || has_moved;
    return host_qp->refused || serve_masked(state, host_qp);
}
