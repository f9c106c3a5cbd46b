/* Completion queues: making them, writing CQEs, and reading those back for ibv_poll_cq. */
#include "nic/nic.h"

enum { CONSUMED_BITS = 0xffffff, OPCODE_SHIFT = 4 };

static const struct {
    uint8_t syndrome;
    enum ibv_wc_status status;
    const char *text;
} statuses[] = {
    {0, IBV_WC_SUCCESS, "success"},
    {MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR, IBV_WC_LOC_LEN_ERR, "local length error"},
    {MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR, IBV_WC_LOC_QP_OP_ERR, "local QP operation error"},
    {MLX5_CQE_SYNDROME_LOCAL_PROT_ERR, IBV_WC_LOC_PROT_ERR, "local protection error"},
    {MLX5_CQE_SYNDROME_WR_FLUSH_ERR, IBV_WC_WR_FLUSH_ERR, "Work Request Flushed Error"},
    {MLX5_CQE_SYNDROME_MW_BIND_ERR, IBV_WC_MW_BIND_ERR, "memory management operation error"},
    {MLX5_CQE_SYNDROME_BAD_RESP_ERR, IBV_WC_BAD_RESP_ERR, "bad response error"},
    {MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR, IBV_WC_LOC_ACCESS_ERR, "local access error"},
    {MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR, IBV_WC_REM_INV_REQ_ERR, "remote invalid request error"},
    {MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR, IBV_WC_REM_ACCESS_ERR, "remote access error"},
    {MLX5_CQE_SYNDROME_REMOTE_OP_ERR, IBV_WC_REM_OP_ERR, "remote operation error"},
    {MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR, IBV_WC_RETRY_EXC_ERR, "transport retry counter exceeded"},
    {MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR, IBV_WC_RNR_RETRY_EXC_ERR, "RNR retry counter exceeded"},
    {MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR, IBV_WC_REM_ABORT_ERR, "aborted error"},
};

enum ibv_wc_status completion_status(uint8_t syndrome)
{
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        if (statuses[i].syndrome == syndrome)
            return statuses[i].status;
    return IBV_WC_GENERAL_ERR;
}

const char *ibv_wc_status_str(enum ibv_wc_status status)
{
    for (size_t i = 0; i < COUNT_OF(statuses); i++)
        if (statuses[i].status == status)
            return statuses[i].text;
    return status == IBV_WC_GENERAL_ERR ? "general error" : "unknown";
}

static struct mlx5_cqe64 *cqe_at(const cq_t *cq, uint64_t number)
{
    return (struct mlx5_cqe64 *)cq->ring.pinned.address + number % cq->capacity;
}

static int check_attributes(const struct ibv_context *context, const struct ibv_cq_init_attr_ex *attributes,
                            const struct mlx5dv_cq_init_attr *direct)
{
    const uint32_t mask = attributes->comp_mask;
    if (!attributes->cqe || attributes->cqe > MAX_CQES)
        return nic_refuse(EINVAL, "a CQ has from 1 to %d entries, not %u", MAX_CQES, attributes->cqe);
    if (mask & ~(IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD) || attributes->comp_vector)
        return nic_refuse(EINVAL, "a CQ's comp_mask has unknown bits, or its comp_vector is not 0");
    if (mask & IBV_CQ_INIT_ATTR_MASK_FLAGS &&
        attributes->flags & ~(IBV_CREATE_CQ_ATTR_SINGLE_THREADED | IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN))
        return nic_refuse(EINVAL, "a CQ's flags 0x%x have unknown bits", attributes->flags);
    struct ibv_pd *parent = attributes->parent_domain;
    if (mask & IBV_CQ_INIT_ATTR_MASK_PD && (!parent || parent->context != context || !domain_of(parent)->parent.pd))
        return nic_refuse(EINVAL, "a CQ's parent_domain must come from ibv_alloc_parent_domain on its context");
    if (direct && direct->comp_mask &&
        (direct->comp_mask != MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE || direct->cqe_size != CQE_BYTES))
        return nic_refuse(EOPNOTSUPP, "only plain CQEs of %d bytes are simulated", CQE_BYTES);
    return attributes->channel ? nic_refuse(EOPNOTSUPP, "completion channels are not simulated") : 0;
}

static int refuse_extended_poll(UNUSED struct ibv_cq_ex *cq, UNUSED struct ibv_poll_cq_attr *attributes)
{
    return nic_refuse(EOPNOTSUPP, "ibv_start_poll is not simulated");
}

cq_t *completion_add_queue(const cq_t *plan)
{
    cq_t *cq = gpusim_duplicate(plan, sizeof *plan);
    context_t *context = context_of(cq->verbs.context);
    cq->number = number_give(context, NUMBERED_CQ, cq);
    context->users++;
    if (cq->parent)
        cq->parent->users++;
    return cq;
}

struct ibv_cq_ex *gpusim_direct_create_cq(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attributes,
                                          const struct mlx5dv_cq_init_attr *direct)
{
    if (gpusim_bus_fail_call(direct ? "mlx5dv_create_cq" : "ibv_create_cq"))
        return NULL;
    if (check_attributes(context, attributes, direct))
        return NULL;
    cq_t cq = {.capacity = power_of_two_from(attributes->cqe + 1)};
    if (attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_PD)
        cq.parent = domain_of(attributes->parent_domain);
    if (attributes->comp_mask & IBV_CQ_INIT_ATTR_MASK_FLAGS)
        cq.ignores_overrun = attributes->flags & IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN;
    if (domain_alloc_queue(cq.parent, MLX5DV_RES_TYPE_CQ, (size_t)cq.capacity * CQE_BYTES, &cq.ring, &cq.record))
        return NULL;
    for (uint32_t i = 0; i < cq.capacity; i++)
        cqe_at(&cq, i)->op_own = MLX5_CQE_INVALID << OPCODE_SHIFT;
    cq.extended = (struct ibv_cq_ex){.context = context,
                                     .cq_context = attributes->cq_context,
                                     .cqe = (int)cq.capacity - 1,
                                     .start_poll = refuse_extended_poll};
    LOCKED;
    return &completion_add_queue(&cq)->extended;
}

struct ibv_cq_ex *completion_create_queue(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes)
{
    return gpusim_direct_create_cq(context, attributes, NULL);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int entries, void *cq_context,
                             struct ibv_comp_channel *channel, int vector)
{
    struct ibv_cq_init_attr_ex attributes = {entries, cq_context, channel, .comp_vector = vector};
    return ibv_cq_ex_to_cq(completion_create_queue(context, &attributes));
}

static int detach(cq_t *cq)
{
    LOCKED;
    if (cq->users)
        return nic_refuse(EBUSY, "ibv_destroy_cq: a QP still uses it");
    number_withdraw(context_of(cq->verbs.context), NUMBERED_CQ, cq->number);
    context_of(cq->verbs.context)->users--;
    if (cq->parent)
        cq->parent->users--;
    return 0;
}

int ibv_destroy_cq(struct ibv_cq *verbs)
{
    cq_t *cq = cq_of(verbs);
    int error = detach(cq);
    if (error)
        return error;
    domain_free_queue(&cq->ring, &cq->record);
    free(cq);
    return 0;
}

int gpusim_direct_expose_cq(struct ibv_cq *verbs, struct mlx5dv_cq *out)
{
    if (gpusim_bus_fail_call("mlx5dv_init_obj"))
        return errno;
    LOCKED;
    cq_t *cq = cq_of(verbs);
    cq->is_exposed = true;
    *out = (struct mlx5dv_cq){.buf = cqe_at(cq, 0),
                              .dbrec = (__be32 *)cq->record.pinned.address,
                              .cqe_cnt = cq->capacity,
                              .cqe_size = CQE_BYTES,
                              .cqn = cq->number};
    return 0;
}

static bool has_room(cq_t *cq, const qp_t *qp)
{
    __be32 consumed = 0;
    if (cq->ignores_overrun || cq->is_overrun)
        return !cq->is_overrun;
    gpusim_bus_read(&cq->record.pinned, 0, &consumed, sizeof consumed, &(dma_t){.purpose = DMA_UNCHECKED});
    cq->is_overrun = ((cq->produced - be32toh(consumed)) & CONSUMED_BITS) >= cq->capacity;
    if (cq->is_overrun)
        nic_report(true, "%s: the CQ of QP 0x%06x overruns its %u entries, and takes no more", nic_name(qp->nic),
                   qp->verbs.qp_num, cq->capacity);
    return !cq->is_overrun;
}

void completion_write(qp_t *qp, const request_t *request)
{
    cq_t *cq = cq_of(qp->verbs.send_cq);
    if (!has_room(cq, qp))
        return;
    const uint8_t opcode = request->syndrome ? MLX5_CQE_REQ_ERR : MLX5_CQE_REQ;
    union {
        struct mlx5_cqe64 good;
        struct mlx5_err_cqe bad;
        char bytes[CQE_BYTES];
    } cqe = {.bytes = {0}};
    cqe.good.byte_cnt = htobe32(request->syndrome || !has_result(request->opcode) ? 0 : request->length);
    cqe.bad.syndrome = request->syndrome;
    cqe.good.sop_drop_qpn = htobe32((uint32_t)request->opcode << 24 | qp->verbs.qp_num);
    cqe.good.wqe_counter = htobe16(request->index);
    cqe.good.op_own = opcode << OPCODE_SHIFT | (cq->produced / cq->capacity & MLX5_CQE_OWNER_MASK);

    /* The word with the owner bit goes last. */
    const uint64_t offset = cq->produced++ % cq->capacity * CQE_BYTES, body = CQE_BYTES - 8;
    dma_t dma = {DMA_COMPLETION, qp->nic, qp->verbs.qp_num, .cause = request->cause, .stamp = request->completed_stamp};
    if (!gpusim_bus_write(&cq->ring.pinned, offset, cqe.bytes, body, &dma) ||
        !gpusim_bus_write(&cq->ring.pinned, offset + body, cqe.bytes + body, CQE_BYTES - body, &dma)) {
        nic_report(true, "%s: the CQ of QP 0x%06x was freed before it was destroyed", nic_name(qp->nic), dma.qpn);
        cq->is_overrun = true;
    }
    nic_note_write();
}

static enum ibv_wc_opcode verbs_opcode(uint8_t opcode)
{
    return opcode == MLX5_OPCODE_RDMA_READ   ? IBV_WC_RDMA_READ
           : opcode == MLX5_OPCODE_ATOMIC_CS ? IBV_WC_COMP_SWAP
           : opcode == MLX5_OPCODE_ATOMIC_FA ? IBV_WC_FETCH_ADD
                                             : IBV_WC_RDMA_WRITE;
}

/* Returns false for what a QP left behind when it was reset or destroyed. */
static bool translate(const cq_t *cq, const struct mlx5_cqe64 *cqe, struct ibv_wc *completion)
{
    const uint32_t opcode_and_qpn = be32toh(cqe->sop_drop_qpn);
    qp_t *qp = queue_find(opcode_and_qpn & 0xffffff);
    if (!qp || cq->consumed < qp->first_cqe)
        return false;
    const request_t *request = request_at(qp, be16toh(cqe->wqe_counter));
    const uint8_t syndrome = ((const struct mlx5_err_cqe *)cqe)->syndrome;
    qp->posts_polled = request->post_number + 1;
    /* Only four fields of a failed completion mean anything. */
    memset(completion, syndrome ? 0xcd : 0, sizeof *completion);
    completion->wr_id = request->wr_id;
    completion->status = completion_status(syndrome);
    completion->qp_num = qp->verbs.qp_num;
    completion->vendor_err = 0;
    if (!syndrome) {
        completion->opcode = verbs_opcode(opcode_and_qpn >> 24);
        completion->byte_len = be32toh(cqe->byte_cnt);
    }
    return true;
}

static bool has_news(const cq_t *cq)
{
    return __atomic_load_n(&cq->produced, __ATOMIC_RELAXED) != __atomic_load_n(&cq->consumed, __ATOMIC_RELAXED);
}

/* For the time model; 0 if the completion's QP is gone. */
static uint64_t stamp_of_next(const cq_t *cq)
{
    const struct mlx5_cqe64 *cqe = cqe_at(cq, cq->consumed);
    const qp_t *qp = queue_find(be32toh(cqe->sop_drop_qpn) & 0xffffff);
    return qp ? request_at(qp, be16toh(cqe->wqe_counter))->completed_stamp : 0;
}

int completion_poll(struct ibv_cq *verbs, int most, struct ibv_wc *completions)
{
    cq_t *cq = cq_of(verbs);
    if (cq->is_exposed)
        return -nic_refuse(EINVAL, "ibv_poll_cq: mlx5dv_init_obj has handed this CQ over to the program");
    if (!has_news(cq))
        nic_hurry();
    if (!has_news(cq))
        return cq->is_overrun ? -EOVERFLOW : 0;
    LOCKED;
    most = gpusim_bus_admit_completions(stamp_of_next(cq), most);
    int count = 0;
    for (; count < most && has_news(cq); cq->consumed++)
        count += translate(cq, cqe_at(cq, cq->consumed), &completions[count]);
    *(__be32 *)cq->record.pinned.address = htobe32(cq->consumed & CONSUMED_BITS);
    return count;
}
