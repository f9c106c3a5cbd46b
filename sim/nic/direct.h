/* What the stand-in for libmlx5 needs from the one for libibverbs. Programs have no use for it. */
#ifndef GPUSIM_NIC_DIRECT_H
#define GPUSIM_NIC_DIRECT_H
#include <infiniband/mlx5dv.h>
#include <stdbool.h>

bool gpusim_direct_is_supported(void);
struct ibv_cq_ex *gpusim_direct_create_cq(struct ibv_context *context, const struct ibv_cq_init_attr_ex *attributes,
                                          const struct mlx5dv_cq_init_attr *direct);
struct ibv_qp *gpusim_direct_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
                                       const struct mlx5dv_qp_init_attr *direct);

/* Each hands a queue over to the program, and returns an errno. */
int gpusim_direct_expose_cq(struct ibv_cq *cq, struct mlx5dv_cq *out);
int gpusim_direct_expose_qp(struct ibv_qp *qp, struct mlx5dv_qp *out);

/* Each shows what DEVX commands need of an object, and returns an errno. */
int gpusim_direct_show_pd(struct ibv_pd *pd, struct mlx5dv_pd *out);
int gpusim_direct_show_ah(struct ibv_ah *ah, struct mlx5dv_ah *out);

struct ibv_context *gpusim_direct_open_device(struct ibv_device *device, const struct mlx5dv_context_attr *attributes);

/* struct mlx5dv_devx_umem_in, which older headers lack. */
typedef struct {
    void *addr;
    size_t size;
    uint32_t access;
    uint64_t pgsz_bitmap, comp_mask;
    int dmabuf_fd;
} umem_request_t;

/* A command, and room for its answer. */
typedef struct {
    const void *in;
    size_t in_bytes;
    void *out;
    size_t out_bytes;
} mailboxes_t;

struct mlx5dv_devx_umem *gpusim_direct_register_umem(struct ibv_context *context, const umem_request_t *request);
int gpusim_direct_deregister_umem(struct mlx5dv_devx_umem *handle);
struct mlx5dv_devx_uar *gpusim_direct_alloc_uar(struct ibv_context *context, uint32_t kind);
void gpusim_direct_free_uar(struct mlx5dv_devx_uar *handle);
int gpusim_direct_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn);
int gpusim_direct_general_command(struct ibv_context *context, const mailboxes_t *boxes);
struct mlx5dv_devx_obj *gpusim_direct_create_object(struct ibv_context *context, const mailboxes_t *boxes);
int gpusim_direct_modify_object(struct mlx5dv_devx_obj *object, const mailboxes_t *boxes);
int gpusim_direct_destroy_object(struct mlx5dv_devx_obj *object);

#endif
