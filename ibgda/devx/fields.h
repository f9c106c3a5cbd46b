/* The commands that onehop sends to an mlx5 NIC's firmware through DEVX, rdma-core's way of passing them unchanged.
 * rdma-core installs no description of them, so this file spells out the fields that onehop uses.
 * tests/network/test_devx_fields.py compares every line with Linux's headers, by the names in the later columns. */
#ifndef ONEHOP_IBGDA_DEVX_FIELDS_H
#define ONEHOP_IBGDA_DEVX_FIELDS_H

/* Name, bytes, and Linux's structure. */
#define OH_DEVX_SIZES(X)                                                                                               \
    X(COMMAND_BYTES, 272, create_qp_in)                                                                                \
    X(ANSWER_BYTES, 16, create_qp_out)                                                                                 \
    X(QUERY_BYTES, 16, query_hca_cap_in)                                                                               \
    X(CAPS_BYTES, 4112, query_hca_cap_out)

/* Where a QP's context starts in each command on a QP, where its path starts, and where an answer's capabilities do. */
enum { OH_DEVX_QP = 0xc0, OH_DEVX_PATH = OH_DEVX_QP + 0xc0, OH_DEVX_CAPS = 0x80 };

/* Name, first bit, width in bits, and Linux's structure and member. A command is big-endian, and its bits are counted
 * from the top of the first byte. Linux has no name for DBR_UMEM_ID, which is as in rdma-core's
 * providers/mlx5/mlx5_ifc.h. */
#define OH_DEVX_FIELDS(X)                                                                                              \
    X(OPCODE, 0x00, 16, create_qp_in, opcode)                                                                          \
    X(OP_MOD, 0x30, 16, query_hca_cap_in, op_mod)                                                                      \
    X(STATUS, 0x00, 8, create_qp_out, status)                                                                          \
    X(SYNDROME, 0x20, 32, create_qp_out, syndrome)                                                                     \
    X(NEW_QPN, 0x48, 24, create_qp_out, qpn)                                                                           \
    X(QPN, 0x48, 24, init2rtr_qp_in, qpn)                                                                              \
    X(OPTIONAL_FIELDS, 0x80, 32, init2rtr_qp_in, opt_param_mask)                                                       \
    X(WQ_UMEM_OFFSET, 0x800, 64, create_qp_in, wq_umem_offset)                                                         \
    X(WQ_UMEM_ID, 0x840, 32, create_qp_in, wq_umem_id)                                                                 \
    X(WQ_UMEM_VALID, 0x860, 1, create_qp_in, wq_umem_valid)                                                            \
    X(SERVICE_TYPE, OH_DEVX_QP + 0x08, 8, create_qp_in, qpc.st)                                                        \
    X(PM_STATE, OH_DEVX_QP + 0x13, 2, create_qp_in, qpc.pm_state)                                                      \
    X(PD, OH_DEVX_QP + 0x28, 24, create_qp_in, qpc.pd)                                                                 \
    X(MTU, OH_DEVX_QP + 0x40, 3, init2rtr_qp_in, qpc.mtu)                                                              \
    X(LOG_MSG_MAX, OH_DEVX_QP + 0x43, 5, init2rtr_qp_in, qpc.log_msg_max)                                              \
    X(LOG_SQ_SIZE, OH_DEVX_QP + 0x51, 4, create_qp_in, qpc.log_sq_size)                                                \
    X(TS_FORMAT, OH_DEVX_QP + 0x58, 2, create_qp_in, qpc.ts_format)                                                    \
    X(UAR_PAGE, OH_DEVX_QP + 0x68, 24, create_qp_in, qpc.uar_page)                                                     \
    X(REMOTE_QPN, OH_DEVX_QP + 0xa8, 24, init2rtr_qp_in, qpc.remote_qpn)                                               \
    X(LOG_ACK_REQ_FREQ, OH_DEVX_QP + 0x380, 4, rtr2rts_qp_in, qpc.log_ack_req_freq)                                    \
    X(LOG_SRA_MAX, OH_DEVX_QP + 0x388, 3, rtr2rts_qp_in, qpc.log_sra_max)                                              \
    X(RETRY_COUNT, OH_DEVX_QP + 0x38d, 3, rtr2rts_qp_in, qpc.retry_count)                                              \
    X(RNR_RETRY, OH_DEVX_QP + 0x390, 3, rtr2rts_qp_in, qpc.rnr_retry)                                                  \
    X(NEXT_SEND_PSN, OH_DEVX_QP + 0x3c8, 24, rtr2rts_qp_in, qpc.next_send_psn)                                         \
    X(CQN_SND, OH_DEVX_QP + 0x3e8, 24, create_qp_in, qpc.cqn_snd)                                                      \
    X(LOG_RRA_MAX, OH_DEVX_QP + 0x488, 3, init2rtr_qp_in, qpc.log_rra_max)                                             \
    X(ATOMIC_MODE, OH_DEVX_QP + 0x48c, 4, rst2init_qp_in, qpc.atomic_mode)                                             \
    X(ALLOWS_READS, OH_DEVX_QP + 0x490, 1, rst2init_qp_in, qpc.rre)                                                    \
    X(ALLOWS_WRITES, OH_DEVX_QP + 0x491, 1, rst2init_qp_in, qpc.rwe)                                                   \
    X(ALLOWS_ATOMICS, OH_DEVX_QP + 0x492, 1, rst2init_qp_in, qpc.rae)                                                  \
    X(MIN_RNR_NAK, OH_DEVX_QP + 0x4a3, 5, init2rtr_qp_in, qpc.min_rnr_nak)                                             \
    X(NEXT_RCV_PSN, OH_DEVX_QP + 0x4a8, 24, init2rtr_qp_in, qpc.next_rcv_psn)                                          \
    X(CQN_RCV, OH_DEVX_QP + 0x4e8, 24, create_qp_in, qpc.cqn_rcv)                                                      \
    X(DBR_OFFSET, OH_DEVX_QP + 0x500, 64, create_qp_in, qpc.dbr_addr)                                                  \
    X(RQ_TYPE, OH_DEVX_QP + 0x565, 3, create_qp_in, qpc.rq_type)                                                       \
    X(DBR_UMEM_VALID, OH_DEVX_QP + 0x683, 1, create_qp_in, qpc.dbr_umem_valid)                                         \
    X(DBR_UMEM_ID, OH_DEVX_QP + 0x720, 32, create_qp_in, qpc.dbr_umem_id)                                              \
    X(PKEY_INDEX, OH_DEVX_PATH + 0x10, 16, rst2init_qp_in, qpc.primary_address_path.pkey_index)                        \
    X(HAS_GRH, OH_DEVX_PATH + 0x28, 1, init2rtr_qp_in, qpc.primary_address_path.grh)                                   \
    X(REMOTE_LID, OH_DEVX_PATH + 0x30, 16, init2rtr_qp_in, qpc.primary_address_path.rlid)                              \
    X(ACK_TIMEOUT, OH_DEVX_PATH + 0x40, 5, rtr2rts_qp_in, qpc.primary_address_path.ack_timeout)                        \
    X(GID_INDEX, OH_DEVX_PATH + 0x48, 8, init2rtr_qp_in, qpc.primary_address_path.src_addr_index)                      \
    X(HOP_LIMIT, OH_DEVX_PATH + 0x58, 8, init2rtr_qp_in, qpc.primary_address_path.hop_limit)                           \
    X(TRAFFIC_CLASS, OH_DEVX_PATH + 0x64, 8, init2rtr_qp_in, qpc.primary_address_path.tclass)                          \
    X(REMOTE_GID, OH_DEVX_PATH + 0x80, 128, init2rtr_qp_in, qpc.primary_address_path.rgid_rip)                         \
    X(DSCP, OH_DEVX_PATH + 0x10a, 6, init2rtr_qp_in, qpc.primary_address_path.dscp)                                    \
    X(UDP_PORT, OH_DEVX_PATH + 0x110, 16, init2rtr_qp_in, qpc.primary_address_path.udp_sport)                          \
    X(ETHERNET_PRIORITY, OH_DEVX_PATH + 0x121, 3, init2rtr_qp_in, qpc.primary_address_path.eth_prio)                   \
    X(SERVICE_LEVEL, OH_DEVX_PATH + 0x124, 4, init2rtr_qp_in, qpc.primary_address_path.sl)                             \
    X(PORT, OH_DEVX_PATH + 0x128, 8, rst2init_qp_in, qpc.primary_address_path.vhca_port_num)                           \
    X(REMOTE_MAC_HIGH, OH_DEVX_PATH + 0x130, 16, init2rtr_qp_in, qpc.primary_address_path.rmac_47_32)                  \
    X(REMOTE_MAC_LOW, OH_DEVX_PATH + 0x140, 32, init2rtr_qp_in, qpc.primary_address_path.rmac_31_0)                    \
    X(CAP_LOG_MAX_QP_SIZE, OH_DEVX_CAPS + 0x88, 8, query_hca_cap_out, capability.cmd_hca_cap.log_max_qp_sz)            \
    X(CAP_LOG_MAX_MSG, OH_DEVX_CAPS + 0x1c3, 5, query_hca_cap_out, capability.cmd_hca_cap.log_max_msg)                 \
    X(CAP_TS_FORMAT, OH_DEVX_CAPS + 0x440, 2, query_hca_cap_out, capability.cmd_hca_cap.sq_ts_format)                  \
    X(CAP_ROCE_TS_FORMAT, OH_DEVX_CAPS + 0x1e, 2, query_hca_cap_out, capability.roce_cap.qp_ts_format)                 \
    X(CAP_ATOMICS, OH_DEVX_CAPS + 0x90, 16, query_hca_cap_out, capability.atomic_caps.atomic_operations)               \
    X(CAP_ATOMIC_SIZES, OH_DEVX_CAPS + 0xb0, 16, query_hca_cap_out, capability.atomic_caps.atomic_size_qp)

/* Name, value, and Linux's expression for it. */
#define OH_DEVX_VALUES(X)                                                                                              \
    X(QUERY_HCA_CAP, 0x100, MLX5_CMD_OP_QUERY_HCA_CAP)                                                                 \
    X(CREATE_QP, 0x500, MLX5_CMD_OP_CREATE_QP)                                                                         \
    X(RST2INIT_QP, 0x502, MLX5_CMD_OP_RST2INIT_QP)                                                                     \
    X(INIT2RTR_QP, 0x503, MLX5_CMD_OP_INIT2RTR_QP)                                                                     \
    X(RTR2RTS_QP, 0x504, MLX5_CMD_OP_RTR2RTS_QP)                                                                       \
    X(GENERAL_CAPS, 1, MLX5_CAP_GENERAL << 1 | HCA_CAP_OPMOD_GET_CUR)                                                  \
    X(ATOMIC_CAPS, 7, MLX5_CAP_ATOMIC << 1 | HCA_CAP_OPMOD_GET_CUR)                                                    \
    X(ROCE_CAPS, 9, MLX5_CAP_ROCE << 1 | HCA_CAP_OPMOD_GET_CUR)                                                        \
    X(MASKED_ATOMICS, 0xc, MLX5_ATOMIC_OPS_EXTENDED_CMP_SWAP | MLX5_ATOMIC_OPS_EXTENDED_FETCH_ADD)                     \
    X(SIZES_4_AND_8, 0xc, MLX5_ATOMIC_CAPS_ATOMIC_SIZE_QP_4_BYTES | MLX5_ATOMIC_CAPS_ATOMIC_SIZE_QP_8_BYTES)           \
    X(RELIABLY_CONNECTED, 0, MLX5_QPC_ST_RC)                                                                           \
    X(MIGRATED, 3, MLX5_QPC_PM_STATE_MIGRATED)                                                                         \
    X(NO_RECEIVE_QUEUE, 3, MLX5_ZERO_LEN_RQ)                                                                           \
    X(FREE_RUNNING_CLOCK, 0, MLX5_TIMESTAMP_FORMAT_FREE_RUNNING)                                                       \
    X(DEFAULT_CLOCK, 1, MLX5_TIMESTAMP_FORMAT_DEFAULT)                                                                 \
    X(UP_TO_8_BYTES, 3, MLX5_QPC_ATOMIC_MODE_UP_TO_8B)                                                                 \
    X(SETS_ACCESS, 0xe, MLX5_QP_OPTPAR_RRE | MLX5_QP_OPTPAR_RAE | MLX5_QP_OPTPAR_RWE)                                  \
    X(MTU_256, 1, MLX5_QPC_MTU_256_BYTES)                                                                              \
    X(MTU_4096, 5, MLX5_QPC_MTU_4K_BYTES)

#define OH_DECLARE(name, value, ...) OH_DEVX_##name = (value),
enum { OH_DEVX_SIZES(OH_DECLARE) OH_DEVX_VALUES(OH_DECLARE) };
#undef OH_DECLARE

/* A field's value holds its first bit and its width. */
#define OH_DECLARE(name, first_bit, width, ...) OH_FIELD_##name = (first_bit) << 8 | (width),
typedef enum { OH_DEVX_FIELDS(OH_DECLARE) } oh_field_t;
#undef OH_DECLARE

#endif
