/* The commands that make CQs and QPs, and that connect QPs. They end in the same objects and steps as the verbs do. */
#include "nic/devx/devx.h"

/* Where the contexts start in their commands. */
enum { CQC = 0x10, QPC = 0x18, PATH = QPC + 0x18 };

enum { MIGRATED = 3, NO_RECEIVE_QUEUE = 3, FREE_RUNNING_CLOCK = 0, REAL_TIME_CLOCK = 2 };
enum { ATOMICS_OF_THE_STANDARD = 1, ATOMICS_UP_TO_8_BYTES = 3, ATOMICS_UP_TO_256_BYTES = 8 };
enum { SETS_READS = 1 << 1, SETS_ATOMICS = 1 << 2, SETS_WRITES = 1 << 3, SETS_PKEY_INDEX = 1 << 4 };

#define TAKE(offset, top, bottom) command_take(command, offset, top, bottom)
#define REQUIRE(condition, status, ...)                                                                                \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            return command_refuse(command, status, __VA_ARGS__);                                                       \
    } while (0)

static int take_uar(command_t *command, unsigned offset, struct mlx5dv_devx_obj *object)
{
    object->uar = number_find(command->context, NUMBERED_UAR, TAKE(offset, 23, 0));
    REQUIRE(object->uar, BAD_RESOURCE, "uar_page is not the page_id of a UAR of this context");
    return 0;
}

/* Linux sets the bits that declare the umems valid, whatever the program gave. So no command has a physical address. */
int devx_create_cq(command_t *command, struct mlx5dv_devx_obj *object)
{
    TAKE(0x5c, 31, 31);
    TAKE(CQC, 25, 25);
    const uint32_t log_size = TAKE(CQC + 0x0c, 28, 24);
    REQUIRE(log_size <= (uint32_t)__builtin_ctz(MAX_CQES + 1), BAD_PARAMETER, "log_cq_size is above log_max_cq_sz");
    REQUIRE(TAKE(CQC + 0x14, 31, 0) == resource_eqn(command->context), BAD_RESOURCE,
            "c_eqn is not from mlx5dv_devx_query_eqn");
    cq_t cq = {.verbs.context = &command->context->verbs.context,
               .capacity = UINT32_C(1) << log_size,
               .ignores_overrun = TAKE(CQC, 17, 17),
               .is_exposed = true};
    if (take_uar(command, CQC + 0x0c, object) ||
        resource_place(command, "ring", TAKE(0x58, 31, 0), command_take_64(command, 0x50),
                       (uint64_t)cq.capacity * CQE_BYTES, BLOCK_BYTES, &object->ring_umem, &cq.ring) ||
        resource_place(command, "doorbell record", TAKE(CQC + 0x04, 31, 0), command_take_64(command, CQC + 0x38),
                       RECORD_BYTES, RECORD_BYTES, &object->record_umem, &cq.record) ||
        command_refuse_the_rest(command))
        return errno;
    object->cq = completion_add_queue(&cq);
    return 0;
}

int devx_create_qp(command_t *command, struct mlx5dv_devx_obj *object)
{
    context_t *context = command->context;
    TAKE(0x10c, 31, 31);
    TAKE(QPC + 0xd0, 28, 28);
    TAKE(QPC + 0x00, 12, 11); /* pm_state counts from the next step */
    TAKE(QPC + 0x10, 23, 0);  /* user_index shows only in the CQEs of receives */
    REQUIRE(TAKE(QPC + 0x00, 23, 16) == 0, BAD_PARAMETER, "only RC QPs are simulated");
    REQUIRE(TAKE(QPC + 0xac, 26, 24) == NO_RECEIVE_QUEUE, BAD_PARAMETER, "only an rq_type of 3 is simulated");
    const uint32_t clock = TAKE(QPC + 0x08, 7, 6), receive_cqn = TAKE(QPC + 0x9c, 23, 0);
    REQUIRE(clock != FREE_RUNNING_CLOCK && clock <= REAL_TIME_CLOCK, BAD_PARAMETER,
            "ts_format is %u, but the capabilities offer only the real-time clock", clock);
    domain_t *domain = number_find(context, NUMBERED_DOMAIN, TAKE(QPC + 0x04, 23, 0));
    REQUIRE(domain, BAD_RESOURCE, "pd is not the pdn of a protection domain of this context");
    cq_t *cq = number_find(context, NUMBERED_CQ, TAKE(QPC + 0x7c, 23, 0));
    cq_t *receive_cq = receive_cqn ? number_find(context, NUMBERED_CQ, receive_cqn) : cq;
    REQUIRE(cq && receive_cq, BAD_RESOURCE, "cqn_snd or cqn_rcv is not the number of a CQ of this context");
    qp_t plan = {.verbs = {.context = &context->verbs.context,
                           .pd = &domain->verbs,
                           .send_cq = &cq->verbs,
                           .recv_cq = &receive_cq->verbs,
                           .qp_type = IBV_QPT_RC},
                 .nic = context->nic,
                 .ring_blocks = UINT32_C(1) << TAKE(QPC + 0x08, 14, 11)};
    if (take_uar(command, QPC + 0x0c, object) ||
        resource_place(command, "ring", TAKE(0x108, 31, 0), command_take_64(command, 0x100),
                       (uint64_t)plan.ring_blocks * BLOCK_BYTES, BLOCK_BYTES, &object->ring_umem, &plan.buffer) ||
        resource_place(command, "doorbell record", TAKE(QPC + 0xe4, 31, 0), command_take_64(command, QPC + 0xa0),
                       RECORD_BYTES, RECORD_BYTES, &object->record_umem, &plan.record) ||
        command_refuse_the_rest(command))
        return errno;
    plan.doorbell = object->uar->doorbell;
    if (!(object->qp = queue_add(&plan)))
        return errno;
    doorbell_expose(object->qp);
    return 0;
}

/* A step, in the terms of verbs. */
typedef struct {
    struct ibv_qp_attr attributes;
    int mask;
    bool refuses_masked;
} step_t;

static step_t step_to(const qp_t *qp, enum ibv_qp_state state, int mask)
{
    step_t step = {qp->attributes, IBV_QP_STATE | mask, qp->refuses_masked};
    step.attributes.qp_state = state;
    return step;
}

/* Takes the rights that `sets` names. The firmware ignores the others. */
static int take_access(command_t *command, uint32_t sets, step_t *step)
{
    static const struct {
        uint32_t bit, named_by, flag;
    } rights[] = {{15, SETS_READS, IBV_ACCESS_REMOTE_READ},
                  {14, SETS_WRITES, IBV_ACCESS_REMOTE_WRITE},
                  {13, SETS_ATOMICS, IBV_ACCESS_REMOTE_ATOMIC}};
    unsigned *access = &step->attributes.qp_access_flags;
    for (size_t i = 0; i < COUNT_OF(rights); i++) {
        const bool is_given = TAKE(QPC + 0x90, rights[i].bit, rights[i].bit);
        if (sets & rights[i].named_by)
            *access = is_given ? *access | rights[i].flag : *access & ~rights[i].flag;
    }
    step->mask |= IBV_QP_ACCESS_FLAGS;
    const uint32_t mode = TAKE(QPC + 0x90, 19, 16);
    if (!(sets & SETS_ATOMICS && *access & IBV_ACCESS_REMOTE_ATOMIC))
        return 0;
    const uint32_t widest =
        NIC_SETTING(atomics) == ATOMICS_UNMASKED ? ATOMICS_OF_THE_STANDARD : ATOMICS_UP_TO_256_BYTES;
    REQUIRE(mode && mode <= widest, BAD_PARAMETER, "rae needs an atomic_mode from 1 to %u, not %u", widest, mode);
    step->refuses_masked = mode < ATOMICS_UP_TO_8_BYTES;
    return 0;
}

static int take_optional_fields(command_t *command, uint32_t allowed, step_t *step)
{
    const uint32_t sets = TAKE(0x10, 31, 0), pkey_index = TAKE(PATH + 0x00, 15, 0);
    allowed |= SETS_READS | SETS_WRITES | SETS_ATOMICS;
    REQUIRE(!(sets & ~allowed), BAD_PARAMETER, "the bits 0x%x of opt_param_mask are not simulated", sets & ~allowed);
    if (sets & SETS_PKEY_INDEX) {
        step->attributes.pkey_index = pkey_index;
        step->mask |= IBV_QP_PKEY_INDEX;
    }
    return take_access(command, sets, step);
}

static int finish_step(command_t *command, qp_t *qp, const step_t *step)
{
    if (command_refuse_the_rest(command))
        return errno;
    REQUIRE(connect_step(command->name, qp, &step->attributes, step->mask) == 0, BAD_PARAMETER, "so it is refused");
    qp->refuses_masked = step->refuses_masked;
    return 0;
}

int devx_reset_to_init(command_t *command, qp_t *qp)
{
    step_t step = step_to(qp, IBV_QPS_INIT, IBV_QP_PORT | IBV_QP_PKEY_INDEX);
    REQUIRE(TAKE(QPC + 0x00, 12, 11) == MIGRATED, BAD_PARAMETER, "a QP with one path needs a pm_state of 3");
    step.attributes.pkey_index = TAKE(PATH + 0x00, 15, 0);
    step.attributes.port_num = TAKE(PATH + 0x24, 23, 16);
    return take_access(command, UINT32_MAX, &step) ? errno : finish_step(command, qp, &step);
}

static void take_global_route(command_t *command, struct ibv_ah_attr *path)
{
    path->is_global = true;
    path->grh.sgid_index = TAKE(PATH + 0x08, 23, 16);
    path->grh.hop_limit = TAKE(PATH + 0x08, 7, 0);
    path->grh.traffic_class = TAKE(PATH + 0x0c, 27, 20);
    path->grh.flow_label = TAKE(PATH + 0x0c, 19, 0);
    path->grh.dgid.global.subnet_prefix = htobe64(command_take_64(command, PATH + 0x10));
    path->grh.dgid.global.interface_id = htobe64(command_take_64(command, PATH + 0x18));
}

static int take_ethernet_path(command_t *command, qp_t *qp, struct ibv_ah_attr *path)
{
    take_global_route(command, path);
    path->sl = TAKE(PATH + 0x24, 30, 28);
    TAKE(PATH + 0x20, 21, 16); /* dscp */
    const uint32_t port = TAKE(PATH + 0x20, 15, 0);
    struct ibv_gid_entry source;
    address_gid(qp->nic, path->grh.sgid_index, &source);
    REQUIRE(source.gid_type != IBV_GID_TYPE_ROCE_V2 || port >= FIRST_UDP_PORT, BAD_PARAMETER,
            "udp_sport is %u, and RoCE v2 needs at least %d", port, FIRST_UDP_PORT);
    const uint64_t mac = (uint64_t)TAKE(PATH + 0x24, 15, 0) << 32 | TAKE(PATH + 0x28, 31, 0);
    qp->has_wrong_mac = mac != address_next_hop(&path->grh.dgid);
    return 0;
}

int devx_init_to_rtr(command_t *command, qp_t *qp)
{
    step_t step = step_to(qp, IBV_QPS_RTR,
                          IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                              IBV_QP_MIN_RNR_TIMER);
    struct ibv_qp_attr *given = &step.attributes;
    REQUIRE(TAKE(QPC + 0x08, 28, 24) == (uint32_t)__builtin_ctz(MAX_MESSAGE_BYTES), BAD_PARAMETER,
            "only the log_msg_max that the capabilities give is simulated");
    given->path_mtu = TAKE(QPC + 0x08, 31, 29);
    given->dest_qp_num = TAKE(QPC + 0x14, 23, 0);
    given->max_dest_rd_atomic = 1U << TAKE(QPC + 0x90, 23, 21);
    given->min_rnr_timer = TAKE(QPC + 0x94, 28, 24);
    given->rq_psn = TAKE(QPC + 0x94, 23, 0);
    const uint8_t port = TAKE(PATH + 0x24, 23, 16);
    struct ibv_ah_attr *path = &given->ah_attr;
    *path = (struct ibv_ah_attr){.port_num = port ? port : given->port_num};
    if (!NIC_SETTING(is_roce)) {
        path->dlid = TAKE(PATH + 0x04, 15, 0);
        path->sl = TAKE(PATH + 0x24, 27, 24);
        if (TAKE(PATH + 0x04, 23, 23))
            take_global_route(command, path);
    } else if (take_ethernet_path(command, qp, path)) {
        return errno;
    }
    return take_optional_fields(command, SETS_PKEY_INDEX, &step) ? errno : finish_step(command, qp, &step);
}

int devx_rtr_to_rts(command_t *command, qp_t *qp)
{
    step_t step =
        step_to(qp, IBV_QPS_RTS,
                IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC);
    TAKE(QPC + 0x70, 31, 28); /* log_ack_req_freq */
    step.attributes.max_rd_atomic = 1U << TAKE(QPC + 0x70, 23, 21);
    step.attributes.retry_cnt = TAKE(QPC + 0x70, 18, 16);
    step.attributes.rnr_retry = TAKE(QPC + 0x70, 15, 13);
    step.attributes.sq_psn = TAKE(QPC + 0x78, 23, 0);
    step.attributes.timeout = TAKE(PATH + 0x08, 31, 27);
    if (take_optional_fields(command, 0, &step) || finish_step(command, qp, &step))
        return errno;
    /* A NIC reads the record whenever it thinks that it has lost a doorbell. */
    __be32 record = 0;
    gpusim_bus_read(&qp->record.pinned, MLX5_SND_DBR * sizeof record, &record, sizeof record,
                    &(dma_t){.purpose = DMA_UNCHECKED});
    if (record)
        nic_report(true, "%s: QP 0x%06x is ready to send, but its doorbell record holds 0x%08x and not 0",
                   nic_name(qp->nic), qp->verbs.qp_num, be32toh(record));
    return 0;
}
