/* Memory regions (MRs): the memory that is registered with a NIC. */
#ifndef ONEHOP_IBGDA_MR_H
#define ONEHOP_IBGDA_MR_H
#include "ibgda/nic.h"

/* WQEs name an MR's memory by its ordinary virtual address, also where it is GPU memory. */
typedef struct {
    struct ibv_mr *handle;
    uint32_t lkey, rkey;
    const char *method;
} oh_mr_t;

/* Peers may access only the last two kinds. The last spans several allocations, which only a dma-buf can. */
typedef enum { OH_HOST_BUFFER, OH_GPU_BUFFER, OH_GPU_HEAP, OH_GPU_HEAP_AND_ANNEX } oh_mr_kind_t;

/* To register GPU memory, the GPU's context must be current. */
onehop_status_t oh_mr_register(const oh_nic_t *nic, void *start, size_t bytes, oh_mr_kind_t kind, oh_mr_t *mr);
void oh_mr_deregister(oh_mr_t *mr);

/* Registers whole pages of GPU memory as a umem: memory in which DEVX commands can place queues. */
struct mlx5dv_devx_umem;
onehop_status_t oh_umem_register(const oh_nic_t *nic, void *start, size_t bytes, struct mlx5dv_devx_umem **umem);

#endif
