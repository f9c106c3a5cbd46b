/* Connecting a DEVX QP: the attributes of verbs, turned into three commands as Linux's mlx5 driver turns them. */
#include "base/system.h"
#include "ibgda/devx/command.h"
#include "ibgda/devx/devx.h"
#include "ibgda/verbs.h"

#include <stdlib.h>

enum { FIRST_UDP_PORT = 0xc000, LOG_PACKETS_PER_ACK = 8 };

_Static_assert((int)IBV_MTU_256 == OH_DEVX_MTU_256 && (int)IBV_MTU_4096 == OH_DEVX_MTU_4096, "MTUs have one code");

static oh_command_t step_of(uint16_t opcode, uint32_t qpn)
{
    oh_command_t command = oh_command(opcode);
    oh_command_set(&command, OH_FIELD_QPN, qpn);
    return command;
}

static onehop_status_t take_step(const oh_devx_t *devx, uint32_t index, oh_command_t *command, const char *action)
{
    int error =
        oh_mlx5.devx_obj_modify(devx->qps[index], command->in, sizeof command->in, command->out, sizeof command->out);
    return error ? oh_command_error(devx->nic, command->out, error, action) : ONEHOP_OK;
}

/* Rounds down, so a sender never has more reads in flight than its peer allows. */
static uint64_t log_of(uint8_t count)
{
    return (uint64_t)(31 - __builtin_clz(count | 1u));
}

static void set_access(oh_command_t *command, unsigned access)
{
    oh_command_set(command, OH_FIELD_ALLOWS_READS, !!(access & IBV_ACCESS_REMOTE_READ));
    oh_command_set(command, OH_FIELD_ALLOWS_WRITES, !!(access & IBV_ACCESS_REMOTE_WRITE));
    oh_command_set(command, OH_FIELD_ALLOWS_ATOMICS, !!(access & IBV_ACCESS_REMOTE_ATOMIC));
    oh_command_set(command, OH_FIELD_ATOMIC_MODE, OH_DEVX_UP_TO_8_BYTES);
}

/* Only Linux knows the route to a GID, and an address handle shows the Ethernet address of its first hop. */
static onehop_status_t set_next_hop(const oh_nic_t *nic, oh_command_t *command, struct ibv_ah_attr *path)
{
    struct ibv_ah *handle = oh_verbs.create_ah(nic->pd, path);
    if (!handle)
        return oh_verbs_error(nic, errno, OH_FIND_A_PATH);
    struct mlx5dv_ah shown = {0};
    int error = oh_mlx5.init_obj(&(struct mlx5dv_obj){.ah = {handle, &shown}}, MLX5DV_OBJ_AH);
    if (!error) {
        oh_command_copy(command, OH_FIELD_REMOTE_MAC_HIGH, shown.av->rmac);
        oh_command_copy(command, OH_FIELD_REMOTE_MAC_LOW, shown.av->rmac + 2);
    }
    oh_verbs.destroy_ah(handle);
    return error ? oh_verbs_error(nic, abs(error), "show an address handle") : ONEHOP_OK;
}

static onehop_status_t set_path(const oh_nic_t *nic, oh_command_t *command, uint32_t qpn,
                                struct ibv_qp_attr *attributes)
{
    struct ibv_ah_attr *path = &attributes->ah_attr;
    oh_command_set(command, OH_FIELD_PORT, path->port_num);
    if (path->is_global) {
        oh_command_set(command, OH_FIELD_GID_INDEX, path->grh.sgid_index);
        oh_command_set(command, OH_FIELD_HOP_LIMIT, path->grh.hop_limit);
        oh_command_set(command, OH_FIELD_TRAFFIC_CLASS, path->grh.traffic_class);
        oh_command_copy(command, OH_FIELD_REMOTE_GID, path->grh.dgid.raw);
    }
    if (!nic->address.is_ethernet) {
        oh_command_set(command, OH_FIELD_HAS_GRH, path->is_global);
        oh_command_set(command, OH_FIELD_REMOTE_LID, path->dlid);
        oh_command_set(command, OH_FIELD_SERVICE_LEVEL, path->sl);
        return ONEHOP_OK;
    }
    oh_command_set(command, OH_FIELD_ETHERNET_PRIORITY, path->sl);
    if (nic->sends_udp) { /* switches spread the QPs over their links by this port */
        uint64_t flow = oh_hash(qpn, &attributes->dest_qp_num, sizeof attributes->dest_qp_num);
        oh_command_set(command, OH_FIELD_UDP_PORT, FIRST_UDP_PORT | (uint16_t)flow);
        oh_command_set(command, OH_FIELD_DSCP, path->grh.traffic_class >> 2);
    }
    return set_next_hop(nic, command, path);
}

onehop_status_t oh_devx_connect(const oh_devx_t *devx, uint32_t index, uint32_t qpn, struct ibv_qp_attr *attributes)
{
    oh_command_t command = step_of(OH_DEVX_RST2INIT_QP, qpn);
    oh_command_set(&command, OH_FIELD_PM_STATE, OH_DEVX_MIGRATED);
    oh_command_set(&command, OH_FIELD_PORT, attributes->port_num);
    oh_command_set(&command, OH_FIELD_PKEY_INDEX, attributes->pkey_index);
    set_access(&command, attributes->qp_access_flags);
    OH_TRY(take_step(devx, index, &command, OH_INITIALISE_A_QP));

    command = step_of(OH_DEVX_INIT2RTR_QP, qpn);
    oh_command_set(&command, OH_FIELD_MTU, attributes->path_mtu);
    oh_command_set(&command, OH_FIELD_LOG_MSG_MAX, devx->log_max_message);
    oh_command_set(&command, OH_FIELD_REMOTE_QPN, attributes->dest_qp_num);
    oh_command_set(&command, OH_FIELD_NEXT_RCV_PSN, attributes->rq_psn);
    oh_command_set(&command, OH_FIELD_LOG_RRA_MAX, log_of(attributes->max_dest_rd_atomic));
    oh_command_set(&command, OH_FIELD_MIN_RNR_NAK, attributes->min_rnr_timer);
    /* Linux gives the access rights again here, where the QP gets the resources for reads and atomics. */
    oh_command_set(&command, OH_FIELD_OPTIONAL_FIELDS, OH_DEVX_SETS_ACCESS);
    set_access(&command, attributes->qp_access_flags);
    OH_TRY(set_path(devx->nic, &command, qpn, attributes));
    OH_TRY(take_step(devx, index, &command, "make a queue pair ready to receive"));

    command = step_of(OH_DEVX_RTR2RTS_QP, qpn);
    oh_command_set(&command, OH_FIELD_NEXT_SEND_PSN, attributes->sq_psn);
    oh_command_set(&command, OH_FIELD_LOG_SRA_MAX, log_of(attributes->max_rd_atomic));
    oh_command_set(&command, OH_FIELD_LOG_ACK_REQ_FREQ, LOG_PACKETS_PER_ACK);
    oh_command_set(&command, OH_FIELD_ACK_TIMEOUT, attributes->timeout);
    oh_command_set(&command, OH_FIELD_RETRY_COUNT, attributes->retry_cnt);
    oh_command_set(&command, OH_FIELD_RNR_RETRY, attributes->rnr_retry);
    return take_step(devx, index, &command, OH_MAKE_READY_TO_SEND);
}
