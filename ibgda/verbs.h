/* The functions of libibverbs and libmlx5, which are loaded at run time. Functions that <infiniband/verbs.h> defines
 * inline need no entry here. */
#ifndef ONEHOP_IBGDA_VERBS_H
#define ONEHOP_IBGDA_VERBS_H
#include "base/error.h"
#include "ibgda/nic.h"

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>

#define OH_VERBS_FUNCTIONS(X)                                                                                          \
    X(get_device_list)                                                                                                 \
    X(free_device_list)                                                                                                \
    X(get_device_name)                                                                                                 \
    X(open_device)                                                                                                     \
    X(close_device)                                                                                                    \
    X(query_device)                                                                                                    \
    X(query_port)                                                                                                      \
    X(alloc_pd)                                                                                                        \
    X(dealloc_pd)                                                                                                      \
    X(reg_mr)                                                                                                          \
    X(reg_dmabuf_mr)                                                                                                   \
    X(dereg_mr)                                                                                                        \
    X(create_cq)                                                                                                       \
    X(destroy_cq)                                                                                                      \
    X(create_qp)                                                                                                       \
    X(modify_qp)                                                                                                       \
    X(destroy_qp)                                                                                                      \
    X(query_pkey)

#define OH_MLX5_FUNCTIONS(X) X(is_supported) X(create_cq) X(create_qp) X(init_obj)

#define OH_DEVX_FUNCTIONS(X)                                                                                           \
    X(open_device)                                                                                                     \
    X(devx_general_cmd)                                                                                                \
    X(devx_alloc_uar)                                                                                                  \
    X(devx_free_uar)                                                                                                   \
    X(devx_umem_dereg)                                                                                                 \
    X(devx_obj_create)                                                                                                 \
    X(devx_obj_modify)                                                                                                 \
    X(devx_obj_destroy)

/* struct mlx5dv_devx_umem_in, which the headers of rdma-core 34 lack, and which has its last field from 43. */
typedef struct {
    void *address; /* in a dma-buf, an offset */
    size_t bytes;
    uint32_t access;
    uint64_t page_sizes, optional_fields;
    int dma_buf;
} oh_umem_request_t;
enum { OH_UMEM_HAS_DMA_BUF = 1 };

extern struct oh_verbs {
#define OH_DECLARE(name) __typeof__(ibv_##name) *(name);
    OH_VERBS_FUNCTIONS(OH_DECLARE)
    OH_DECLARE(create_ah)
    OH_DECLARE(destroy_ah) /* these two are loaded for DEVX */
#undef OH_DECLARE
    __typeof__(_ibv_query_gid_ex) *query_gid;
} oh_verbs;

extern struct oh_mlx5 {
#define OH_DECLARE(name) __typeof__(mlx5dv_##name) *(name);
    OH_MLX5_FUNCTIONS(OH_DECLARE)
    OH_DEVX_FUNCTIONS(OH_DECLARE)
#undef OH_DECLARE
    struct mlx5dv_devx_umem *(*devx_umem_reg_ex)(struct ibv_context *, oh_umem_request_t *);
} oh_mlx5;

/* The first loads what all modes on an mlx5 NIC need, and the second also what only ibgda-gpu does. */
onehop_status_t oh_mlx5_load(void);
onehop_status_t oh_devx_load(void);

/* The steps of connecting a QP, as actions for oh_verbs_error. */
#define OH_INITIALISE_A_QP "initialise a queue pair"
#define OH_FIND_A_PATH "find a path to the peer's NIC (on RoCE, check ONEHOP_GID_INDEX and the routes between rails)"
#define OH_MAKE_READY_TO_SEND "make a queue pair ready to send"

/* Sets this thread's message for a verbs call that failed with the errno value `error`, and returns the status. */
onehop_status_t oh_verbs_error(const oh_nic_t *nic, int error, const char *action);

#endif
