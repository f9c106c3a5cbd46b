/* The two ibgda modes: mlx5 queue pairs whose rings lie in memory that kernels reach. A parent domain lets us supply
 * that memory, and the kernel's driver still fills in the pair's context. */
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

/* The arena goes as a whole. */
static void keep_memory(struct ibv_pd *domain, void *arena, void *memory, uint64_t use)
{
    (void)domain, (void)arena, (void)memory, (void)use;
}

/* Kernels do not report what they have consumed; the ring has room for every request in flight. */
static onehop_status_t create_completions(const oh_queues_t *queues, uint32_t depth, oh_pair_t *pair)
{
    struct ibv_cq_init_attr_ex general = {.cqe = depth - 1,
                                          .comp_mask = IBV_CQ_INIT_ATTR_MASK_FLAGS | IBV_CQ_INIT_ATTR_MASK_PD,
                                          .flags = IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN,
                                          .parent_domain = queues->parent_domain};
    struct mlx5dv_cq_init_attr mlx5 = {.comp_mask = MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, .cqe_size = OH_CQE_BYTES};
    struct ibv_cq_ex *made = oh_mlx5.create_cq(queues->nic->context, &general, &mlx5);
    if (!made)
        return oh_verbs_error(queues->nic, errno, "make a completion queue in pinned memory");
    pair->completions = ibv_cq_ex_to_cq(made);
    return ONEHOP_OK;
}

/* Naming the operations, and no inline data, keeps libmlx5 from making the ring several times larger. */
static onehop_status_t create_pair(const oh_queues_t *queues, uint32_t depth, oh_pair_t *pair)
{
    struct ibv_qp_init_attr_ex general = {.send_cq = pair->completions,
                                          .recv_cq = pair->completions,
                                          .cap = {.max_send_wr = depth, .max_send_sge = 1},
                                          .qp_type = IBV_QPT_RC,
                                          .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                          .pd = queues->parent_domain,
                                          .send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ |
                                                            IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                                                            IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD};
    struct mlx5dv_qp_init_attr mlx5 = {.comp_mask = MLX5DV_QP_INIT_ATTR_MASK_QP_CREATE_FLAGS,
                                       .create_flags = MLX5DV_QP_CREATE_DISABLE_SCATTER_TO_CQE};
    pair->pair = oh_mlx5.create_qp(queues->nic->context, &general, &mlx5);
    return pair->pair ? ONEHOP_OK : oh_verbs_error(queues->nic, errno, "make a queue pair in pinned memory");
}

static onehop_status_t find_rings(const oh_nic_t *nic, uint32_t depth, oh_pair_t *pair, oh_send_queue_t *ring)
{
    struct mlx5dv_qp send = {0};
    struct mlx5dv_cq done = {0};
    struct mlx5dv_obj objects = {.qp = {pair->pair, &send}, .cq = {pair->completions, &done}};
    int error = oh_mlx5.init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ);
    if (error)
        return oh_verbs_error(nic, abs(error), "show a queue pair's rings");
    if (send.sq.stride != OH_WQE_BYTES || send.sq.wqe_cnt < depth || done.cqe_size != OH_CQE_BYTES ||
        done.cqe_cnt < depth || !send.bf.reg)
        return OH_ERROR(
            ONEHOP_ERR_UNSUPPORTED,
            "%s made rings of %u requests of %u bytes and %u completions of %u, which do not suit a depth of %u",
            nic->address.name, send.sq.wqe_cnt, send.sq.stride, done.cqe_cnt, done.cqe_size, depth);
    ring->requests = send.sq.buf;
    ring->n_requests = send.sq.wqe_cnt;
    ring->completions = done.buf;
    ring->n_completions = done.cqe_cnt;
    ring->record = (uint32_t *)&send.dbrec[MLX5_SND_DBR];
    pair->nic_register = send.bf.reg;
    return ONEHOP_OK;
}

/* Queue pairs share pages of registers, and CUDA maps a page only once. */
static onehop_status_t map_register(oh_queues_t *queues, uint64_t *nic_register, uint64_t **on_gpu)
{
    size_t page_bytes = (size_t)sysconf(_SC_PAGESIZE), offset = (uintptr_t)nic_register % page_bytes;
    char *page = (char *)nic_register - offset, *mapped;
    uint32_t i = 0;
    while (i < queues->n_mapped_pages && queues->mapped_pages[i] != page)
        i++;
    if (i == queues->n_mapped_pages) {
        unsigned flags = cudaHostRegisterIoMemory | cudaHostRegisterMapped | cudaHostRegisterPortable;
        if (oh_runtime_status(cudaHostRegister(page, page_bytes, flags), "map the NIC's doorbell to the GPU"))
            return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                            "%s; load the nvidia module with NVreg_RegistryDwords=\"PeerMappingOverride=1;\"",
                            oh_message());
        queues->mapped_pages[queues->n_mapped_pages++] = page;
    }
    OH_TRY(
        oh_runtime_status(cudaHostGetDevicePointer((void **)&mapped, page, 0), "find the NIC's doorbell on the GPU"));
    *on_gpu = (uint64_t *)(mapped + offset);
    return ONEHOP_OK;
}

onehop_status_t oh_direct_open(oh_queues_t *queues, uint32_t depth)
{
    const oh_nic_t *nic = queues->nic;
    OH_TRY(oh_mlx5_load());
    if (!oh_mlx5.is_supported(nic->context->device))
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s is not an mlx5 NIC (ConnectX-4 or later)", nic->address.name);
    if (getenv("MLX5_QP_SIGNATURE"))
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "kernels do not sign their requests; unset MLX5_QP_SIGNATURE");
    struct ibv_parent_domain_init_attr domain = {.pd = nic->domain,
                                                 .comp_mask = IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS |
                                                              IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT,
                                                 .alloc = supply_memory,
                                                 .free = keep_memory,
                                                 .pd_context = &queues->arena};
    if (!(queues->parent_domain = ibv_alloc_parent_domain(nic->context, &domain)))
        return oh_verbs_error(nic, errno, "make a parent domain");
    if (!(queues->mapped_pages = calloc(queues->count, sizeof *queues->mapped_pages)))
        return OH_NO_HOST_MEMORY();
    for (uint32_t i = 0; i < queues->count; i++) {
        oh_pair_t *pair = &queues->pairs[i];
        OH_TRY(create_completions(queues, depth, pair));
        OH_TRY(create_pair(queues, depth, pair));
        OH_TRY(find_rings(nic, depth, pair, &queues->rings[i]));
        if (queues->mode == OH_NET_IBGDA)
            OH_TRY(map_register(queues, pair->nic_register, &queues->rings[i].doorbell));
    }
    return ONEHOP_OK;
}

void oh_direct_unmap(oh_queues_t *queues)
{
    for (uint32_t i = 0; i < queues->n_mapped_pages; i++)
        cudaHostUnregister(queues->mapped_pages[i]);
    free(queues->mapped_pages);
}
