/* The stand-in for libmlx5. */
#include "nic/direct.h"

#include <errno.h>

bool mlx5dv_is_supported(struct ibv_device *device)
{
    return device && gpusim_direct_is_supported();
}

struct ibv_cq_ex *mlx5dv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attributes,
                                   struct mlx5dv_cq_init_attr *direct)
{
    if (gpusim_direct_is_supported())
        return gpusim_direct_create_cq(context, attributes, direct);
    errno = EOPNOTSUPP;
    return NULL;
}

struct ibv_qp *mlx5dv_create_qp(struct ibv_context *context, struct ibv_qp_init_attr_ex *attributes,
                                struct mlx5dv_qp_init_attr *direct)
{
    if (gpusim_direct_is_supported())
        return gpusim_direct_create_qp(context, attributes, direct);
    errno = EOPNOTSUPP;
    return NULL;
}

int mlx5dv_init_obj(struct mlx5dv_obj *objects, uint64_t types)
{
    if (!gpusim_direct_is_supported() ||
        types & ~(uint64_t)(MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ | MLX5DV_OBJ_AH | MLX5DV_OBJ_PD))
        return EOPNOTSUPP;
    int error = types & MLX5DV_OBJ_QP ? gpusim_direct_expose_qp(objects->qp.in, objects->qp.out) : 0;
    if (!error && types & MLX5DV_OBJ_CQ)
        error = gpusim_direct_expose_cq(objects->cq.in, objects->cq.out);
    if (!error && types & MLX5DV_OBJ_AH)
        error = gpusim_direct_show_ah(objects->ah.in, objects->ah.out);
    return !error && types & MLX5DV_OBJ_PD ? gpusim_direct_show_pd(objects->pd.in, objects->pd.out) : error;
}

struct ibv_context *mlx5dv_open_device(struct ibv_device *device, struct mlx5dv_context_attr *attributes)
{
    return gpusim_direct_open_device(device, attributes);
}

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg(struct ibv_context *context, void *address, size_t size, uint32_t access)
{
    return gpusim_direct_register_umem(context, &(umem_request_t){address, size, access, .pgsz_bitmap = UINT64_MAX});
}

struct mlx5dv_devx_umem_in;
struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *context, struct mlx5dv_devx_umem_in *request);

struct mlx5dv_devx_umem *mlx5dv_devx_umem_reg_ex(struct ibv_context *context, struct mlx5dv_devx_umem_in *request)
{
    return gpusim_direct_register_umem(context, (const umem_request_t *)request);
}

int mlx5dv_devx_umem_dereg(struct mlx5dv_devx_umem *umem)
{
    return gpusim_direct_deregister_umem(umem);
}

struct mlx5dv_devx_uar *mlx5dv_devx_alloc_uar(struct ibv_context *context, uint32_t flags)
{
    return gpusim_direct_alloc_uar(context, flags);
}

void mlx5dv_devx_free_uar(struct mlx5dv_devx_uar *uar)
{
    gpusim_direct_free_uar(uar);
}

int mlx5dv_devx_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn)
{
    return gpusim_direct_query_eqn(context, vector, eqn);
}

int mlx5dv_devx_general_cmd(struct ibv_context *context, const void *in, size_t inlen, void *out, size_t outlen)
{
    return gpusim_direct_general_command(context, &(mailboxes_t){in, inlen, out, outlen});
}

struct mlx5dv_devx_obj *mlx5dv_devx_obj_create(struct ibv_context *context, const void *in, size_t inlen, void *out,
                                               size_t outlen)
{
    return gpusim_direct_create_object(context, &(mailboxes_t){in, inlen, out, outlen});
}

int mlx5dv_devx_obj_modify(struct mlx5dv_devx_obj *object, const void *in, size_t inlen, void *out, size_t outlen)
{
    return gpusim_direct_modify_object(object, &(mailboxes_t){in, inlen, out, outlen});
}

int mlx5dv_devx_obj_destroy(struct mlx5dv_devx_obj *object)
{
    return gpusim_direct_destroy_object(object);
}
