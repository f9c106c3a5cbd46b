/* Registering memory with the NIC. Ordering stays strict, or a signal could pass its data on PCIe. */
#include "base/driver.h"
#include "base/system.h"
#include "ibgda/verbs.h"

#include <unistd.h>

static onehop_status_t register_dma_buf(const oh_nic_t *nic, const void *start, size_t bytes, int rights,
                                        oh_region_t *region)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)start, skip = address % page;
    int fd = -1;
    OH_TRY(
        oh_driver_status(oh_driver.cuMemGetHandleForAddressRange(&fd, address - skip, oh_round_up(skip + bytes, page),
                                                                 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
                         "export it"));
    region->handle = oh_verbs.reg_dmabuf_mr(nic->domain, skip, bytes, address, fd, rights);
    int error = errno;
    oh_close(&fd); /* the region holds the buffer */
    return region->handle ? ONEHOP_OK : oh_verbs_error(nic, error, "import it");
}

static onehop_status_t register_gpu_memory(const oh_nic_t *nic, void *start, size_t bytes, int rights,
                                           oh_region_t *region)
{
    region->method = "dma-buf";
    oh_outcome_t by_dma_buf = oh_outcome_of(register_dma_buf(nic, start, bytes, rights, region));
    if (by_dma_buf.status == ONEHOP_OK)
        return ONEHOP_OK;
    region->method = "nvidia-peermem";
    if ((region->handle = oh_verbs.reg_mr(nic->domain, start, bytes, rights)))
        return ONEHOP_OK;
    oh_verbs_error(nic, errno, "register it");
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                    "GPU memory is out of the NIC's reach (dma-buf: %.110s; nvidia-peermem: %.110s); use NVIDIA's open "
                    "kernel modules, or run `modprobe nvidia-peermem`",
                    by_dma_buf.message, oh_message());
}

onehop_status_t oh_region_open(const oh_nic_t *nic, void *start, size_t bytes, oh_region_kind_t kind,
                               oh_region_t *region)
{
    int rights = IBV_ACCESS_LOCAL_WRITE;
    if (kind == OH_GPU_HEAP)
        rights |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    if (kind != OH_HOST_BUFFER)
        OH_TRY(register_gpu_memory(nic, start, bytes, rights, region));
    else if (!(region->handle = oh_verbs.reg_mr(nic->domain, start, bytes, rights)))
        return oh_verbs_error(nic, errno, "register host memory");
    region->local_key = region->handle->lkey;
    region->remote_key = region->handle->rkey;
    return ONEHOP_OK;
}

void oh_region_close(oh_region_t *region)
{
    if (region->handle)
        oh_verbs.dereg_mr(region->handle);
    region->handle = NULL;
}
