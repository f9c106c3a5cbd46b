/* Creating the QPs of the three ibgda modes: mlx5 QPs whose send queue, CQ and doorbell record kernels access directly.
 * The allocator of a verbs parent domain places those in the pinned arena, while the Linux driver still fills in the
 * QP's context. The mode ibgda-gpu makes only its CQs that way, and its QPs in devx/. */
#include "base/driver.h"
#include "ibgda/qp_set.h"
#include "ibgda/verbs.h"

#include <stdlib.h>
#include <unistd.h>

static void *supply_memory(struct ibv_pd *domain, void *arena, size_t bytes, size_t alignment, uint64_t use)
{
    (void)domain, (void)use;
    return oh_arena_take(arena, bytes, alignment);
}

/* Frees nothing, because the arena is freed as a whole. */
static void keep_memory(struct ibv_pd *domain, void *arena, void *memory, uint64_t use)
{
    (void)domain, (void)arena, (void)memory, (void)use;
}

/* Kernels never update the CQ's consumer index, so the NIC must ignore overruns. No CQE is lost, since the CQ has room
 * for every WQE in flight. */
static onehop_status_t create_cq(const oh_qp_set_t *set, oh_host_qp_t *host_qp, oh_qp_state_t *state, uint32_t *cqn)
{
    const oh_nic_t *nic = set->nic;
    struct ibv_cq_init_attr_ex attributes = {.cqe = state->depth - 1,
                                             .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
                                             .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
                                             .parent_domain = set->parent_domain};
    struct mlx5dv_cq_init_attr mlx5 = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = OH_CQE_BYTES};
    struct ibv_cq_ex *cq = oh_mlx5.create_cq(nic->context, &attributes, &mlx5);
    if (!cq)
        return oh_verbs_error(nic, errno, "make a completion queue in pinned memory");
    host_qp->cq = ibv_cq_ex_to_cq(cq);
    struct mlx5dv_cq shown = {0};
    int error = oh_mlx5.init_obj(&(struct mlx5dv_obj){.cq = {host_qp->cq, &shown}}, MLX5DV_OBJ_CQ);
    if (error)
        return oh_verbs_error(nic, abs(error), "show a completion queue's ring");
    if (shown.cqe_size != OH_CQE_BYTES || shown.cqe_cnt < state->depth)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "%s made a ring of %u completions of %u bytes, which does not suit a depth of %u",
                        nic->address.name, shown.cqe_cnt, shown.cqe_size, state->depth);
    state->cqes = shown.buf;
    state->n_cqes = shown.cqe_cnt;
    *cqn = shown.cqn;
    return ONEHOP_OK;
}

/* Listing the operations, and asking for no inline data, keeps libmlx5 from making the send queue several times
 * larger. */
static onehop_status_t create_qp(const oh_qp_set_t *set, oh_host_qp_t *host_qp, oh_qp_state_t *state)
{
    const oh_nic_t *nic = set->nic;
    struct ibv_qp_init_attr_ex attributes = {.send_cq = host_qp->cq,
                                             .recv_cq = host_qp->cq,
                                             .cap = {.max_send_wr = state->depth, .max_send_sge = 1},
                                             .qp_type = IBV_QPT_RC,
                                             .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                             .pd = set->parent_domain,
                                             .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                                                               IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                                               IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD};
    struct mlx5dv_qp_init_attr mlx5 = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                       .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
    if (!(host_qp->qp = oh_mlx5.create_qp(nic->context, &attributes, &mlx5)))
        return oh_verbs_error(nic, errno, "make a queue pair in pinned memory");
    struct mlx5dv_qp shown = {0};
    int error = oh_mlx5.init_obj(&(struct mlx5dv_obj){.qp = {host_qp->qp, &shown}}, MLX5DV_OBJ_QP);
    if (error)
        return oh_verbs_error(nic, abs(error), "show a queue pair's ring");
    if (shown.sq.stride != OH_WQE_BYTES || shown.sq.wqe_cnt < state->depth || !shown.bf.reg)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "%s made a ring of %u requests of %u bytes, which does not suit a depth of %u",
                        nic->address.name, shown.sq.wqe_cnt, shown.sq.stride, state->depth);
    state->wqes = shown.sq.buf;
    state->n_wqes = shown.sq.wqe_cnt;
    state->dbrec = (uint32_t *)&shown.dbrec[MLX5_SND_DBR];
    host_qp->doorbell_register = shown.bf.reg;
    return ONEHOP_OK;
}

/* Maps a doorbell register to the GPU. QPs share pages of registers, and CUDA maps each page only once. */
static onehop_status_t map_register(oh_qp_set_t *set, uint64_t *doorbell_register, uint64_t **on_gpu)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), offset = (uintptr_t)doorbell_register % page_bytes;
    char *page = (char *)doorbell_register - offset, *mapped;
    uint32_t i = 0;
    while (i < set->n_mapped_pages && set->mapped_pages[i] != page)
        i++;
    if (i == set->n_mapped_pages) {
        unsigned flags = cudaHostRegisterIoMemory | cudaHostRegisterMapped | cudaHostRegisterPortable;
        if (oh_runtime_status(cudaHostRegister(page, page_bytes, flags), "map the NIC's doorbell to the GPU"))
            return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                            "%s; load the nvidia module with NVreg_RegistryDwords=\"PeerMappingOverride=1;\"",
                            oh_message());
        set->mapped_pages[set->n_mapped_pages++] = page;
    }
    OH_TRY(
        oh_runtime_status(cudaHostGetDevicePointer((void **)&mapped, page, 0), "find the NIC's doorbell on the GPU"));
    *on_gpu = (uint64_t *)(mapped + offset);
    return ONEHOP_OK;
}

onehop_status_t oh_mlx5_qps_open(oh_qp_set_t *set, uint32_t depth)
{
    const oh_nic_t *nic = set->nic;
    OH_TRY(oh_mlx5_load());
    if (!oh_mlx5.is_supported(nic->context->device))
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s is not an mlx5 NIC (ConnectX-4 or later)", nic->address.name);
    if (getenv("MLX5_QP_SIGNATURE"))
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "kernels do not sign their requests; unset MLX5_QP_SIGNATURE");
    if (set->mode == OH_NET_IBGDA_GPU)
        OH_TRY(oh_devx_open(nic, set->count, depth, &set->devx));
    struct ibv_parent_domain_init_attr domain = {.pd = nic->pd,
                                                 .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                                              IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                                                 .alloc = supply_memory,
                                                 .free = keep_memory,
                                                 .pd_context = &set->arena};
    if (!(set->parent_domain = ibv_alloc_parent_domain(nic->context, &domain)))
        return oh_verbs_error(nic, errno, "make a parent domain");
    if (!(set->mapped_pages = calloc(set->count, sizeof *set->mapped_pages)))
        return OH_NO_HOST_MEMORY();
    for (uint32_t i = 0; i < set->count; i++) {
        oh_host_qp_t *host_qp = &set->host_qps[i];
        oh_qp_state_t *state = &set->states[i];
        uint32_t cqn = 0;
        OH_TRY(create_cq(set, host_qp, state, &cqn));
        OH_TRY(set->mode == OH_NET_IBGDA_GPU ? oh_devx_create_qp(&set->devx, i, cqn, state, &host_qp->doorbell_register)
                                             : create_qp(set, host_qp, state));
        if (oh_kernels_ring_the_nic(set))
            OH_TRY(map_register(set, host_qp->doorbell_register, &state->doorbell));
    }
    return ONEHOP_OK;
}

void oh_mlx5_qps_unmap(oh_qp_set_t *set)
{
    for (uint32_t i = 0; i < set->n_mapped_pages; i++)
        cudaHostUnregister(set->mapped_pages[i]);
    free(set->mapped_pages);
}
