/* Making and destroying queue pairs. Rings get the sizes that libmlx5 gives them. */
#include "nic/nic.h"

#include <inttypes.h>

enum {
    CONTROL_BYTES = sizeof(struct mlx5_wqe_ctrl_seg),
    RDMA_HEAD_BYTES = CONTROL_BYTES + sizeof(struct mlx5_wqe_raddr_seg),
    ATOMIC_HEAD_BYTES = RDMA_HEAD_BYTES + sizeof(struct mlx5_wqe_atomic_seg),
    BIND_HEAD_BYTES = 192, /* what binding a window takes, for which a QP has room unless it names its operations */
    INLINE_HEAD_BYTES = sizeof(struct mlx5_wqe_inl_data_seg),
    ATOMIC_OPERATIONS = IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP | IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD,
    KNOWN_OPERATIONS = ATOMIC_OPERATIONS | IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ,
};

static map_t qps;

qp_t *queue_find(uint32_t qpn)
{
    return gpusim_map_get(&qps, &qpn, sizeof qpn);
}

static int check_attributes(const struct ibv_context *context, const struct ibv_qp_init_attr_ex *attributes,
                            const struct mlx5dv_qp_init_attr *direct)
{
    const uint32_t mask = attributes->comp_mask;
    if (!(mask & IBV_QP_INIT_ATTR_PD) || !attributes->pd || attributes->pd->context != context)
        return nic_refuse(EINVAL, "a QP needs IBV_QP_INIT_ATTR_PD and a protection domain of its context");
    if (attributes->qp_type != IBV_QPT_RC || attributes->srq ||
        mask & ~(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
        return nic_refuse(EOPNOTSUPP, "only plain RC QPs are simulated");
    if (!attributes->send_cq || attributes->send_cq->context != context || !attributes->recv_cq ||
        attributes->recv_cq->context != context)
        return nic_refuse(EINVAL, "a QP needs a send_cq and a recv_cq of its context");
    const uint64_t operations = mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS ? attributes->send_ops_flags : 0;
    if (operations & ~(uint64_t)KNOWN_OPERATIONS)
        return nic_refuse(EOPNOTSUPP, "some of send_ops_flags 0x%" PRIx64 " are not simulated", operations);
    if (operations & ATOMIC_OPERATIONS && NIC_SETTING(atomics) == ATOMICS_NONE)
        return errno = EOPNOTSUPP;
    if (direct && direct->comp_mask &&
        (direct->comp_mask != MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS ||
         direct->create_flags & ~MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE))
        return nic_refuse(EOPNOTSUPP, "of mlx5dv_qp_init_attr only DISABLE_SCATTER_TO_CQE is simulated");
    return 0;
}

static unsigned head_bytes(const struct ibv_qp_init_attr_ex *attributes)
{
    if (!(attributes->comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS))
        return BIND_HEAD_BYTES;
    return attributes->send_ops_flags & ATOMIC_OPERATIONS ? ATOMIC_HEAD_BYTES
           : attributes->send_ops_flags                   ? RDMA_HEAD_BYTES
                                                          : CONTROL_BYTES;
}

static int size_rings(qp_t *qp, const struct ibv_qp_init_attr_ex *attributes)
{
    struct ibv_qp_cap *cap = &qp->attributes.cap;
    *cap = attributes->cap;
    const uint64_t head = head_bytes(attributes);
    const uint64_t inlined = cap->max_inline_data ? INLINE_HEAD_BYTES + (uint64_t)cap->max_inline_data : 0;
    const uint64_t wqe_bytes = round_up(head + GREATER(inlined, (uint64_t)cap->max_send_sge * UNIT_BYTES), BLOCK_BYTES);
    if (wqe_bytes > MAX_WQE_BYTES)
        return nic_refuse(EINVAL, "max_send_sge and max_inline_data make a WQE of more than %d bytes", MAX_WQE_BYTES);
    const uint64_t ring_bytes = power_of_two_from(cap->max_send_wr * wqe_bytes);
    if (!cap->max_send_wr || ring_bytes / BLOCK_BYTES > MAX_RING_BLOCKS)
        return nic_refuse(EINVAL, "%u requests of %" PRIu64 " bytes do not make a ring of 1 to %d blocks",
                          cap->max_send_wr, wqe_bytes, MAX_RING_BLOCKS);
    if (cap->max_recv_wr > MAX_RING_BLOCKS || cap->max_recv_sge > MAX_SEGMENTS)
        return nic_refuse(EINVAL, "max_recv_wr or max_recv_sge is above the device's limit");
    qp->ring_blocks = ring_bytes / BLOCK_BYTES;
    cap->max_send_wr = ring_bytes / wqe_bytes;
    cap->max_inline_data = wqe_bytes - head - INLINE_HEAD_BYTES;
    if (cap->max_recv_wr) {
        /* The receive ring comes first in the buffer. */
        qp->receive_stride = power_of_two_from(GREATER(cap->max_recv_sge, 1) * UNIT_BYTES);
        qp->ring_offset = GREATER(power_of_two_from(cap->max_recv_wr) * qp->receive_stride, BLOCK_BYTES);
        cap->max_recv_wr = qp->receive_entries = qp->ring_offset / qp->receive_stride;
    }
    return 0;
}

static doorbell_register_t *choose_register(const domain_t *domain)
{
    if (domain->parent.td)
        return OWNER_OF(domain->parent.td, thread_domain_t, verbs)->doorbell;
    context_t *context = context_of(domain->verbs.context);
    doorbell_register_t **shared = &context->shared_registers[context->qps_made++ % SHARED_REGISTERS];
    return *shared = *shared ? *shared : doorbell_take_register(context);
}

static void count_users(const qp_t *qp, int change)
{
    domain_of(qp->verbs.pd)->users += change;
    cq_of(qp->verbs.send_cq)->users += change;
    cq_of(qp->verbs.recv_cq)->users += change;
}

qp_t *queue_add(const qp_t *plan)
{
    doorbell_register_t *doorbell = plan->doorbell ? plan->doorbell : choose_register(domain_of(plan->verbs.pd));
    const uint32_t qpn = doorbell ? wire_new_qpn() : 0;
    if (!qpn)
        return REFUSE_OBJECT(ENOMEM, "cannot make a QP: %m");
    qp_t *qp = gpusim_duplicate(plan, sizeof *plan);
    qp->doorbell = doorbell;
    qp->verbs.qp_num = qpn;
    qp->requests = gpusim_zalloc(qp->ring_blocks * sizeof *qp->requests);
    qp->copy = gpusim_zalloc((size_t)qp->ring_blocks * BLOCK_BYTES + MAX_WQE_BYTES);
    gpusim_map_set(&qps, &qpn, sizeof qpn, qp);
    count_users(qp, 1);
    requester_reset(qp);
    return qp;
}

static qp_t *lock_and_add(const qp_t *plan)
{
    LOCKED;
    return queue_add(plan);
}

static void detach(qp_t *qp)
{
    LOCKED;
    doorbell_withdraw(qp);
    requester_reset(qp);
    gpusim_map_set(&qps, &qp->verbs.qp_num, sizeof qp->verbs.qp_num, NULL);
    count_users(qp, -1);
}

struct ibv_qp *gpusim_direct_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
                                       const struct mlx5dv_qp_init_attr *direct)
{
    if (gpusim_bus_fail_call(direct ? "mlx5dv_create_qp" : "ibv_create_qp"))
        return NULL;
    qp_t plan = {.verbs = {.context = context,
                           .qp_context = attributes->qp_context,
                           .pd = attributes->pd,
                           .send_cq = attributes->send_cq,
                           .recv_cq = attributes->recv_cq,
                           .qp_type = IBV_QPT_RC},
                 .nic = context_of(context)->nic,
                 .signals_all = attributes->sq_sig_all};
    if (check_attributes(context, attributes, direct) || size_rings(&plan, attributes))
        return NULL;
    plan.scatters_to_cqe = plan.signals_all && !(direct && direct->comp_mask && direct->create_flags);
    const size_t ring_bytes = (size_t)plan.ring_blocks * BLOCK_BYTES;
    if (domain_alloc_queue(domain_of(attributes->pd), MLX5DV_RES_TYPE_QP, plan.ring_offset + ring_bytes, &plan.buffer,
                           &plan.record))
        return NULL;
    qp_t *qp = lock_and_add(&plan);
    if (!qp) {
        domain_free_queue(&plan.buffer, &plan.record);
        errno = ENOMEM;
        return NULL;
    }
    attributes->cap = qp->attributes.cap;
    return &qp->verbs;
}

struct ibv_qp *queue_create(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes)
{
    return gpusim_direct_create_qp(context, attributes, NULL);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *attributes)
{
    struct ibv_qp_init_attr_ex extended = {.qp_context = attributes->qp_context,
                                           .send_cq = attributes->send_cq,
                                           .recv_cq = attributes->recv_cq,
                                           .srq = attributes->srq,
                                           .cap = attributes->cap,
                                           .qp_type = attributes->qp_type,
                                           .sq_sig_all = attributes->sq_sig_all,
                                           .comp_mask = IBV_QP_INIT_ATTR_PD,
                                           .pd = pd};
    struct ibv_qp *qp = queue_create(pd->context, &extended);
    attributes->cap = extended.cap;
    return qp;
}

int ibv_destroy_qp(struct ibv_qp *verbs)
{
    qp_t *qp = qp_of(verbs);
    detach(qp);
    domain_free_queue(&qp->buffer, &qp->record);
    free(qp->requests);
    free(qp->copy);
    free(qp);
    return 0;
}

int gpusim_direct_expose_qp(struct ibv_qp *verbs, struct mlx5dv_qp *out)
{
    if (gpusim_bus_fail_call("mlx5dv_init_obj"))
        return errno;
    LOCKED;
    qp_t *qp = qp_of(verbs);
    if (out->comp_mask)
        return nic_refuse(EOPNOTSUPP, "mlx5dv_init_obj: comp_mask of mlx5dv_qp is an input, and only 0 is simulated");
    if (qp->scatters_to_cqe)
        return nic_refuse(EOPNOTSUPP, "mlx5dv_init_obj: with sq_sig_all, small results come in the CQE unless "
                                      "MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE is given. That is not simulated");
    char *buffer = (char *)qp->buffer.pinned.address;
    *out = (struct mlx5dv_qp){.dbrec = (__be32 *)qp->record.pinned.address,
                              .sq = {buffer + qp->ring_offset, qp->ring_blocks, BLOCK_BYTES},
                              .rq = {buffer, qp->receive_entries, qp->receive_stride},
                              .bf = {qp->doorbell->address, REGISTER_HALF_BYTES}};
    doorbell_expose(qp);
    return 0;
}
