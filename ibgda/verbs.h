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
    X(destroy_qp)

#define OH_MLX5_FUNCTIONS(X) X(is_supported) X(create_cq) X(create_qp) X(init_obj)

extern struct oh_verbs {
#define OH_DECLARE(name) __typeof__(ibv_##name) *(name);
    OH_VERBS_FUNCTIONS(OH_DECLARE)
#undef OH_DECLARE
    __typeof__(_ibv_query_gid_ex) *query_gid;
} oh_verbs;

extern struct oh_mlx5 {
#define OH_DECLARE(name) __typeof__(mlx5dv_##name) *(name);
    OH_MLX5_FUNCTIONS(OH_DECLARE)
#undef OH_DECLARE
} oh_mlx5;

onehop_status_t oh_mlx5_load(void);

/* Sets this thread's message for a verbs call that failed with the errno value `error`, and returns the status. */
onehop_status_t oh_verbs_error(const oh_nic_t *nic, int error, const char *action);

#endif
