/* The QPs of the mode ibgda-gpu, whose send queues and doorbell records lie in GPU memory. libmlx5 cannot put them
 * there, so onehop creates and connects these QPs with commands to the NIC's firmware. */
#ifndef ONEHOP_IBGDA_DEVX_DEVX_H
#define ONEHOP_IBGDA_DEVX_DEVX_H
#include "ibgda/gpu/qp.h"
#include "ibgda/nic.h"

/* QP i rings through register i mod this number. The number is a prime above 32, so the lanes of a warp that post to 32
 * consecutive PEs or channels store to 32 different registers. */
enum { OH_DEVX_REGISTERS = 37 };

typedef struct {
    const oh_nic_t *nic;
    uint32_t count, depth;
    uint32_t pdn, clock, log_max_message;
    char *memory; /* on the GPU: first all send queues, then all doorbell records */
    size_t queue_bytes, used_bytes, allocated_bytes;
    bool is_mapped;
    struct mlx5dv_devx_umem *umem;                   /* the NIC's name for `memory` */
    struct mlx5dv_devx_uar *uars[OH_DEVX_REGISTERS]; /* each holds one doorbell register */
    struct mlx5dv_devx_obj **qps;
} oh_devx_t;

struct ibv_qp_attr;

/* Prepares `count` QPs on the GPU whose context is current. The caller must zero the used part of `memory` before it
 * connects one, and call oh_devx_close even after a failure. ONEHOP_ERR_UNSUPPORTED means that the machine lacks
 * something. */
onehop_status_t oh_devx_open(const oh_nic_t *nic, uint32_t count, uint32_t depth, oh_devx_t *devx);

/* Destroys the QPs too, so it comes before the destruction of their CQs. No register may still be mapped to the GPU. */
void oh_devx_close(oh_devx_t *devx);

/* Creates a QP that completes into the CQ numbered `cqn`, and fills in its send queue, its record and its number. */
onehop_status_t oh_devx_create_qp(oh_devx_t *devx, uint32_t index, uint32_t cqn, oh_qp_state_t *state,
                                  uint64_t **doorbell_register);

/* Does what ibv_modify_qp does with `attributes` on the way from RESET to RTS. */
onehop_status_t oh_devx_connect(const oh_devx_t *devx, uint32_t index, uint32_t qpn, struct ibv_qp_attr *attributes);

#endif
