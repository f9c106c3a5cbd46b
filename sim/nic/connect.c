/* The states of a queue pair, and the attributes that each step takes. */
#include "nic/nic.h"

enum {
    TO_INIT = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    TO_RTR = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
    TO_RTS = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    WHEN_SENDING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
    LARGEST_24_BITS = 0xffffff,
};

static const struct {
    enum ibv_qp_state from, to;
    int required, optional;
} steps[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, TO_INIT, 0},
    {IBV_QPS_INIT, IBV_QPS_INIT, 0, TO_INIT},
    {IBV_QPS_INIT, IBV_QPS_RTR, TO_RTR, IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
    {IBV_QPS_RTR, IBV_QPS_RTS, TO_RTS, WHEN_SENDING},
    {IBV_QPS_RTS, IBV_QPS_RTS, 0, WHEN_SENDING},
};

const char *connect_name_state(enum ibv_qp_state state)
{
    static const char *const names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    return (size_t)state < COUNT_OF(names) ? names[state] : "an unknown state";
}

static int check_step(const char *call, enum ibv_qp_state from, enum ibv_qp_state to, int mask)
{
    int required = 0, optional = 0;
    bool exists = to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET);
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        if (steps[i].from == from && steps[i].to == to) {
            exists = true;
            required = steps[i].required;
            optional = steps[i].optional;
        }
    }
    if (!exists)
        return nic_refuse(EINVAL, "%s: there is no step from %s to %s", call, connect_name_state(from),
                          connect_name_state(to));
    const int missing = required & ~mask, extra = mask & ~(required | optional | IBV_QP_STATE);
    if (missing || extra)
        return nic_refuse(EINVAL, "%s from %s to %s: the mask lacks 0x%x, and has 0x%x too much", call,
                          connect_name_state(from), connect_name_state(to), missing, extra);
    return 0;
}

#define NUMBER(bit, field, least, most)                                                                                \
    {                                                                                                                  \
        IBV_QP_##bit, #field, offsetof(struct ibv_qp_attr, field), sizeof((struct ibv_qp_attr *)0)->field, least, most \
    }

static const struct {
    int bit;
    const char *name;
    size_t offset, size;
    uint32_t least, most;
} numbers[] = {
    NUMBER(ACCESS_FLAGS, qp_access_flags, 0, 2 * IBV_ACCESS_REMOTE_ATOMIC - 1),
    NUMBER(PKEY_INDEX, pkey_index, 0, PKEY_TABLE_LENGTH - 1),
    NUMBER(PORT, port_num, 1, 1),
    NUMBER(PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
    NUMBER(DEST_QPN, dest_qp_num, 0, LARGEST_24_BITS),
    NUMBER(RQ_PSN, rq_psn, 0, LARGEST_24_BITS),
    NUMBER(SQ_PSN, sq_psn, 0, LARGEST_24_BITS),
    NUMBER(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, MAX_READS_AT_ONCE),
    NUMBER(MAX_QP_RD_ATOMIC, max_rd_atomic, 0, MAX_READS_AT_ONCE),
    NUMBER(MIN_RNR_TIMER, min_rnr_timer, 0, 31),
    NUMBER(TIMEOUT, timeout, 0, 31),
    NUMBER(RETRY_CNT, retry_cnt, 0, 7),
    NUMBER(RNR_RETRY, rnr_retry, 0, 7),
};

static int take_numbers(const char *call, struct ibv_qp_attr *taken, const struct ibv_qp_attr *given, int mask)
{
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        if (!(mask & numbers[i].bit))
            continue;
        uint32_t value = 0; /* CUDA's hosts are little-endian */
        memcpy(&value, (const char *)given + numbers[i].offset, numbers[i].size);
        if (value < numbers[i].least || value > numbers[i].most)
            return nic_refuse(EINVAL, "%s: %s is %u, and not from %u to %u", call, numbers[i].name, value,
                              numbers[i].least, numbers[i].most);
        memcpy((char *)taken + numbers[i].offset, &value, numbers[i].size);
    }
    return 0;
}

static int check_path(const char *call, int nic, const struct ibv_ah_attr *path)
{
    struct ibv_gid_entry source;
    if (path->port_num != 1)
        return nic_refuse(EINVAL, "%s: ah_attr.port_num is %u, and not 1", call, path->port_num);
    if (path->sl > (NIC_SETTING(is_roce) ? 7 : 15) || path->src_path_bits)
        return nic_refuse(EINVAL, "%s: ah_attr.sl or ah_attr.src_path_bits is out of range", call);
    if (NIC_SETTING(is_roce) && !path->is_global)
        return nic_refuse(EINVAL, "%s: RoCE needs ah_attr.is_global", call);
    if (path->is_global && !address_gid(nic, path->grh.sgid_index, &source))
        return nic_refuse(ENODATA, "%s: entry %u of the GID table is empty", call, path->grh.sgid_index);
    if (path->is_global && path->grh.flow_label >> 20)
        return nic_refuse(EINVAL, "%s: a flow label has 20 bits", call);
    return address_resolve(nic, &path->grh.dgid);
}

static route_t plan_route(const qp_t *qp)
{
    const struct ibv_qp_attr *attributes = &qp->attributes;
    const struct ibv_ah_attr *path = &attributes->ah_attr;
    struct ibv_gid_entry source;
    address_gid(qp->nic, path->is_global ? path->grh.sgid_index : 0, &source);
    return (route_t){.source_gid = source.gid,
                     .destination_gid = path->grh.dgid,
                     .source_qpn = qp->verbs.qp_num,
                     .destination_qpn = attributes->dest_qp_num,
                     .first_psn = attributes->sq_psn,
                     .node = nic_machine->node,
                     .source_lid = address_lid(qp->nic),
                     .destination_lid = path->dlid,
                     .pkey = address_pkey(attributes->pkey_index),
                     .has_wrong_mac = qp->has_wrong_mac,
                     .nic = qp->nic,
                     .is_roce = NIC_SETTING(is_roce),
                     .is_global = path->is_global,
                     .gid_type = source.gid_type,
                     .hop_limit = path->grh.hop_limit,
                     .mtu = attributes->path_mtu,
                     .reads_at_once = attributes->max_rd_atomic};
}

int connect_step(const char *call, qp_t *qp, const struct ibv_qp_attr *given, int mask)
{
    const enum ibv_qp_state state = mask & IBV_QP_STATE ? given->qp_state : qp->state;
    struct ibv_qp_attr taken = qp->attributes;
    if (mask & IBV_QP_CUR_STATE && given->cur_qp_state != qp->state)
        return nic_refuse(EINVAL, "%s: the QP is in %s, which cur_qp_state is not", call,
                          connect_name_state(qp->state));
    if (check_step(call, qp->state, state, mask) || take_numbers(call, &taken, given, mask) ||
        (mask & IBV_QP_AV && check_path(call, qp->nic, &given->ah_attr)))
        return errno;
    if (mask & IBV_QP_ACCESS_FLAGS && taken.qp_access_flags & IBV_ACCESS_REMOTE_ATOMIC &&
        NIC_SETTING(atomics) == ATOMICS_NONE)
        return nic_refuse(EOPNOTSUPP, "%s: IBV_ACCESS_REMOTE_ATOMIC on a NIC that has no atomics", call);
    if (mask & IBV_QP_PKEY_INDEX && !address_pkey(taken.pkey_index))
        return nic_refuse(EINVAL, "%s: entry %u of the table of partition keys is empty", call, taken.pkey_index);
    if (mask & IBV_QP_AV)
        taken.ah_attr = given->ah_attr;
    qp->attributes = taken;
    qp->route = plan_route(qp);
    /* The time model needs the traces of all peers, also of those that get no request from here. */
    if (state == IBV_QPS_RTR && nic_machine->mode == MODE_PROFILE)
        qp->link = wire_link_to(taken.dest_qp_num);
    if (state == IBV_QPS_RESET) {
        requester_reset(qp);
        gpusim_bus_write(&qp->record.pinned, 0, &(uint64_t){0}, 8, &(dma_t){.purpose = DMA_UNCHECKED});
    } else if (state == IBV_QPS_ERR) {
        requester_enter_error(qp);
    }
    qp->verbs.state = qp->state = state;
    return 0;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *given, int mask)
{
    if (gpusim_bus_fail_call(__func__))
        return errno;
    LOCKED;
    return connect_step(__func__, qp_of(qp), given, mask);
}

/* An address handle serves only to show the next hop, since no datagrams are simulated. */
typedef struct {
    struct ibv_ah verbs;
    struct mlx5_wqe_av vector;
} handle_t;

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *path)
{
    if (gpusim_bus_fail_call(__func__) || check_path(__func__, context_of(pd->context)->nic, path))
        return NULL;
    handle_t *handle = gpusim_zalloc(sizeof *handle);
    handle->verbs = (struct ibv_ah){.context = pd->context, .pd = pd};
    const uint64_t mac = htobe64(NIC_SETTING(is_roce) ? address_next_hop(&path->grh.dgid) << 16 : 0);
    memcpy(handle->vector.rmac, &mac, sizeof handle->vector.rmac);
    LOCKED;
    domain_of(pd)->users++;
    return &handle->verbs;
}

int ibv_destroy_ah(struct ibv_ah *ah)
{
    LOCKED;
    domain_of(ah->pd)->users--;
    free(OWNER_OF(ah, handle_t, verbs));
    return 0;
}

int gpusim_direct_show_ah(struct ibv_ah *ah, struct mlx5dv_ah *out)
{
    if (gpusim_bus_fail_call("mlx5dv_init_obj"))
        return errno;
    *out = (struct mlx5dv_ah){.av = &OWNER_OF(ah, handle_t, verbs)->vector};
    return 0;
}

int ibv_query_qp(struct ibv_qp *verbs, struct ibv_qp_attr *attributes, UNUSED int mask, struct ibv_qp_init_attr *first)
{
    if (gpusim_bus_fail_call(__func__))
        return errno;
    LOCKED;
    const qp_t *qp = qp_of(verbs);
    *attributes = qp->attributes;
    verbs->state = attributes->qp_state = attributes->cur_qp_state = qp->state;
    *first = (struct ibv_qp_init_attr){.qp_context = verbs->qp_context,
                                       .send_cq = verbs->send_cq,
                                       .recv_cq = verbs->recv_cq,
                                       .cap = qp->attributes.cap,
                                       .qp_type = IBV_QPT_RC,
                                       .sq_sig_all = qp->signals_all};
    return 0;
}
