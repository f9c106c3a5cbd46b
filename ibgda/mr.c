/* Registering memory with the NIC: GPU memory through dma-buf, or else through nvidia-peermem. No MR has
 * IBV_ACCESS_RELAXED_ORDERING, with which a signal could pass its data on PCIe. */
#include "ibgda/mr.h"

#include "base/driver.h"
#include "base/system.h"
#include "ibgda/verbs.h"

#include <unistd.h>

static onehop_status_t register_dma_buf(const oh_nic_t *nic, const void *start, size_t bytes, int access, oh_mr_t *mr)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), address = (uintptr_t)start, skip = address % page;
    int fd = -1;
    OH_TRY(
        oh_driver_status(oh_driver.cuMemGetHandleForAddressRange(&fd, address - skip, oh_round_up(skip + bytes, page),
                                                                 CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0),
                         "export it"));
    mr->handle = oh_verbs.reg_dmabuf_mr(nic->pd, skip, bytes, address, fd, access);
    int error = errno;
    oh_close(&fd); /* the MR keeps its own reference to the dma-buf */
    return mr->handle ? ONEHOP_OK : oh_verbs_error(nic, error, "import it");
}

static onehop_status_t register_gpu_memory(const oh_nic_t *nic, void *start, size_t bytes, int access, oh_mr_t *mr)
{
    mr->method = "dma-buf";
    oh_outcome_t by_dma_buf = oh_outcome_of(register_dma_buf(nic, start, bytes, access, mr));
    if (by_dma_buf.status == ONEHOP_OK)
        return ONEHOP_OK;
    mr->method = "nvidia-peermem";
    if ((mr->handle = oh_verbs.reg_mr(nic->pd, start, bytes, access)))
        return ONEHOP_OK;
    oh_verbs_error(nic, errno, "register it");
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                    "GPU memory is out of the NIC's reach (dma-buf: %.110s; nvidia-peermem: %.110s); use NVIDIA's open "
                    "kernel modules, or run `modprobe nvidia-peermem`",
                    by_dma_buf.message, oh_message());
}

onehop_status_t oh_mr_register(const oh_nic_t *nic, void *start, size_t bytes, oh_mr_kind_t kind, oh_mr_t *mr)
{
    int access = IBV_ACCESS_LOCAL_WRITE;
    if (kind == OH_GPU_HEAP)
        access |= IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
    if (kind != OH_HOST_BUFFER)
        OH_TRY(register_gpu_memory(nic, start, bytes, access, mr));
    else if (!(mr->handle = oh_verbs.reg_mr(nic->pd, start, bytes, access)))
        return oh_verbs_error(nic, errno, "register host memory");
    mr->lkey = mr->handle->lkey;
    mr->rkey = mr->handle->rkey;
    return ONEHOP_OK;
}

void oh_mr_deregister(oh_mr_t *mr)
{
    if (mr->handle)
        oh_verbs.dereg_mr(mr->handle);
    mr->handle = NULL;
}
