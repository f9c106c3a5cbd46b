/* Registering memory with the NIC: GPU memory through dma-buf, or else through nvidia-peermem. No MR has
 * IBV_ACCESS_RELAXED_ORDERING, with which a signal could pass its data on PCIe. */
#include "ibgda/mr.h"

#include "base/driver.h"
#include "base/system.h"
#include "ibgda/verbs.h"

#include <unistd.h>

/* Memory on its way to the NIC. */
typedef struct range {
    void *start;
    size_t bytes;
    int access;
    /* Registers the range through a dma-buf that starts at its first page, or by its address if `dma_buf` is -1.
     * Returns the handle, or NULL and errno. */
    void *(*import)(const oh_nic_t *nic, const struct range *range, int dma_buf);
    const char *dma_buf_needs;
    void *handle;
    const char *method;
} range_t;

static uint64_t page_bytes(void)
{
    return (uint64_t)sysconf(_SC_PAGESIZE);
}

static void *import_mr(const oh_nic_t *nic, const range_t *range, int dma_buf)
{
    uintptr_t address = (uintptr_t)range->start;
    if (dma_buf < 0)
        return oh_verbs.reg_mr(nic->pd, range->start, range->bytes, range->access);
    return oh_verbs.reg_dmabuf_mr(nic->pd, address % page_bytes(), range->bytes, address, dma_buf, range->access);
}

/* Linux allows a queue at an offset into a umem only if the umem was given a page size. */
static void *import_umem(const oh_nic_t *nic, const range_t *range, int dma_buf)
{
    oh_umem_request_t request = {.address = dma_buf < 0 ? range->start : NULL,
                                 .bytes = range->bytes,
                                 .access = (uint32_t)range->access,
                                 .page_sizes = page_bytes(),
                                 .optional_fields = dma_buf < 0 ? 0 : OH_UMEM_HAS_DMA_BUF,
                                 .dma_buf = dma_buf};
    return oh_mlx5.devx_umem_reg_ex(nic->context, &request);
}

static onehop_status_t register_dma_buf(const oh_nic_t *nic, range_t *range)
{
    uint64_t address = (uintptr_t)range->start, skip = address % page_bytes();
    int fd = -1;
    OH_TRY(oh_driver_status(oh_driver.cuMemGetHandleForAddressRange(&fd, address - skip,
                                                                    oh_round_up(skip + range->bytes, page_bytes()),
                                                                    CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
                            "export it"));
    range->method = "dma-buf";
    range->handle = range->import(nic, range, fd);
    int error = errno;
    oh_close(&fd); /* Linux keeps its own reference to the dma-buf */
    return range->handle ? ONEHOP_OK : oh_verbs_error(nic, error, "import it");
}

static onehop_status_t register_gpu_memory(const oh_nic_t *nic, range_t *range, bool needs_dma_buf)
{
    oh_outcome_t by_dma_buf = oh_outcome_of(register_dma_buf(nic, range));
    if (range->handle)
        return ONEHOP_OK;
    if (needs_dma_buf)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "dma-buf: %.110s; nvidia-peermem cannot do this, so use %s",
                        by_dma_buf.message, range->dma_buf_needs);
    range->method = "nvidia-peermem";
    if ((range->handle = range->import(nic, range, -1)))
        return ONEHOP_OK;
    oh_verbs_error(nic, errno, "register it");
    return OH_ERROR(
        ONEHOP_ERR_UNSUPPORTED,
        "GPU memory is out of the NIC's reach (dma-buf: %.110s; nvidia-peermem: %.110s); use %s, or NVIDIA's "
        "OFED and `modprobe nvidia-peermem`",
        by_dma_buf.message, oh_message(), range->dma_buf_needs);
}

onehop_status_t oh_mr_register(const oh_nic_t *nic, void *start, size_t bytes, oh_mr_kind_t kind, oh_mr_t *mr)
{
    range_t range = {start, bytes, IBV_ACCESS_LOCAL_WRITE, import_mr, .dma_buf_needs = "NVIDIA's open kernel modules"};
    if (kind >= OH_GPU_HEAP)
        range.access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    if (kind != OH_HOST_BUFFER)
        OH_TRY(register_gpu_memory(nic, &range, kind == OH_GPU_HEAP_AND_ANNEX));
    else if (!(range.handle = import_mr(nic, &range, -1)))
        return oh_verbs_error(nic, errno, "register host memory");
    struct ibv_mr *handle = range.handle;
    *mr = (oh_mr_t){handle, handle->lkey, handle->rkey, range.method};
    return ONEHOP_OK;
}

onehop_status_t oh_umem_register(const oh_nic_t *nic, void *start, size_t bytes, struct mlx5dv_devx_umem **umem)
{
    range_t range = {start, bytes, IBV_ACCESS_LOCAL_WRITE, import_umem,
                     .dma_buf_needs = "Linux 6.1, rdma-core 43 and NVIDIA's open kernel modules"};
    OH_TRY(register_gpu_memory(nic, &range, false));
    *umem = range.handle;
    return ONEHOP_OK;
}

void oh_mr_deregister(oh_mr_t *mr)
{
    if (mr->handle)
        oh_verbs.dereg_mr(mr->handle);
    mr->handle = NULL;
}
