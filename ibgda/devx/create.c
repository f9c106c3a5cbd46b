/* Creating DEVX QPs, and what they share: the GPU memory of their queues, and the doorbell registers. */
#include "base/driver.h"
#include "base/system.h"
#include "ibgda/devx/command.h"
#include "ibgda/devx/devx.h"
#include "ibgda/mr.h"
#include "ibgda/verbs.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RECORD_STRIDE = 128 }; /* a line of the GPU's cache, so that QPs do not contend for one */

static onehop_status_t query_caps(const oh_nic_t *nic, uint16_t kind, uint8_t caps[OH_DEVX_CAPS_BYTES])
{
    oh_command_t command = oh_command(OH_DEVX_QUERY_HCA_CAP);
    oh_command_set(&command, OH_FIELD_OP_MOD, kind);
    memset(caps, 0, OH_DEVX_CAPS_BYTES);
    int error = oh_mlx5.devx_general_cmd(nic->context, command.in, OH_DEVX_QUERY_BYTES, caps, OH_DEVX_CAPS_BYTES);
    return error ? oh_command_error(nic, caps, error, "report its capabilities") : ONEHOP_OK;
}

static onehop_status_t read_capabilities(oh_devx_t *devx)
{
    const oh_nic_t *nic = devx->nic;
    uint8_t caps[OH_DEVX_CAPS_BYTES];
    OH_TRY(query_caps(nic, OH_DEVX_GENERAL_CAPS, caps));
    if ((uint64_t)__builtin_ctz(devx->depth) > oh_answer_get(caps, OH_FIELD_CAP_LOG_MAX_QP_SIZE))
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s has no send queues of %u requests; lower ONEHOP_QUEUE_DEPTH",
                        nic->address.name, devx->depth);
    devx->log_max_message = (uint32_t)oh_answer_get(caps, OH_FIELD_CAP_LOG_MAX_MSG);
    /* A QP must name a clock that the NIC has, although onehop reads no timestamp. This is Linux's choice. */
    if (nic->address.is_ethernet)
        OH_TRY(query_caps(nic, OH_DEVX_ROCE_CAPS, caps));
    bool has_real_time =
        oh_answer_get(caps, nic->address.is_ethernet ? OH_FIELD_CAP_ROCE_TS_FORMAT : OH_FIELD_CAP_TS_FORMAT);
    devx->clock = has_real_time ? OH_DEVX_DEFAULT_CLOCK : OH_DEVX_FREE_RUNNING_CLOCK;
    OH_TRY(query_caps(nic, OH_DEVX_ATOMIC_CAPS, caps));
    if (OH_DEVX_MASKED_ATOMICS & ~oh_answer_get(caps, OH_FIELD_CAP_ATOMICS) ||
        OH_DEVX_SIZES_4_AND_8 & ~oh_answer_get(caps, OH_FIELD_CAP_ATOMIC_SIZES))
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s has no atomics on 4 bytes; only the mode proxy does without them",
                        nic->address.name);
    return ONEHOP_OK;
}

static onehop_status_t find_pdn(oh_devx_t *devx)
{
    struct mlx5dv_pd pd = {0};
    int error = oh_mlx5.init_obj(&(struct mlx5dv_obj){.pd = {devx->nic->pd, &pd}}, MLX5DV_OBJ_PD);
    devx->pdn = pd.pdn;
    return error ? oh_verbs_error(devx->nic, abs(error), "show its protection domain") : ONEHOP_OK;
}

/* The queues have an allocation of their own, since in the heap a peer could overwrite them. It does not come from
 * cudaMalloc, because cudaFree waits for every kernel on the GPU. */
static onehop_status_t allocate_on_gpu(oh_devx_t *devx)
{
    const char *action = "allocate the send queues on the GPU";
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                      .location.type = CU_MEM_LOCATION_TYPE_DEVICE,
                                      .allocFlags.gpuDirectRDMACapable = 1};
    OH_TRY(oh_runtime_status(cudaGetDevice(&properties.location.id), action));
    size_t granule;
    OH_TRY(oh_driver_status(
        oh_driver.cuMemGetAllocationGranularity(&granule, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM), action));
    devx->allocated_bytes = oh_round_up(devx->used_bytes, granule);
    CUdeviceptr start;
    OH_TRY(oh_driver_status(oh_driver.cuMemAddressReserve(&start, devx->allocated_bytes, 0, 0, 0), action));
    devx->memory = (char *)start;
    CUmemGenericAllocationHandle allocation;
    OH_TRY(oh_driver_status(oh_driver.cuMemCreate(&allocation, devx->allocated_bytes, &properties, 0), action));
    CUresult mapped = oh_driver.cuMemMap(start, devx->allocated_bytes, 0, allocation, 0);
    oh_driver.cuMemRelease(allocation); /* the mapping keeps it */
    OH_TRY(oh_driver_status(mapped, action));
    devx->is_mapped = true;
    CUmemAccessDesc access = {properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return oh_driver_status(oh_driver.cuMemSetAccess(start, devx->allocated_bytes, &access, 1), action);
}

/* A UAR is a page of the NIC's registers. The first kind gives each caller a register, and came with rdma-core 45. The
 * second does too, but needs a CPU that can combine writes. The third is one register for the whole context. */
static onehop_status_t allocate_uar(const oh_nic_t *nic, struct mlx5dv_devx_uar **uar)
{
    const uint32_t uncached_and_dedicated = 1u << 31;
    const uint32_t kinds[] = {uncached_and_dedicated, MLX5DV_UAR_ALLOC_TYPE_BF, MLX5DV_UAR_ALLOC_TYPE_NC};
    for (size_t i = 0; i < OH_COUNT_OF(kinds); i++)
        if ((*uar = oh_mlx5.devx_alloc_uar(nic->context, kinds[i])))
            return ONEHOP_OK;
    return oh_verbs_error(nic, errno, "hand out a doorbell register");
}

onehop_status_t oh_devx_open(const oh_nic_t *nic, uint32_t count, uint32_t depth, oh_devx_t *devx)
{
    *devx = (oh_devx_t){.nic = nic,
                        .depth = depth,
                        .queue_bytes = oh_round_up((size_t)depth * OH_WQE_BYTES, (size_t)sysconf(_SC_PAGESIZE))};
    OH_TRY(oh_devx_load());
    if (nic->devx_error) {
        oh_verbs_error(nic, nic->devx_error, "be opened for DEVX commands");
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s; update the NIC's firmware", oh_message());
    }
    if (!(devx->qps = calloc(count, sizeof(struct mlx5dv_devx_obj *))))
        return OH_NO_HOST_MEMORY();
    devx->count = count;
    OH_TRY(read_capabilities(devx));
    OH_TRY(find_pdn(devx));
    devx->used_bytes = count * (devx->queue_bytes + RECORD_STRIDE);
    OH_TRY(allocate_on_gpu(devx));
    OH_TRY(oh_umem_register(nic, devx->memory, devx->allocated_bytes, &devx->umem));
    for (uint32_t i = 0; i < OH_MIN(count, (uint32_t)OH_DEVX_REGISTERS); i++)
        OH_TRY(allocate_uar(nic, &devx->uars[i]));
    return ONEHOP_OK;
}

onehop_status_t oh_devx_create_qp(oh_devx_t *devx, uint32_t index, uint32_t cqn, oh_qp_state_t *state,
                                  uint64_t **doorbell_register)
{
    const struct mlx5dv_devx_uar *uar = devx->uars[index % OH_DEVX_REGISTERS];
    size_t queue_at = index * devx->queue_bytes;
    size_t record_at = devx->count * devx->queue_bytes + (size_t)index * RECORD_STRIDE;
    oh_command_t command = oh_command(OH_DEVX_CREATE_QP);
    oh_command_set(&command, OH_FIELD_SERVICE_TYPE, OH_DEVX_RELIABLY_CONNECTED);
    oh_command_set(&command, OH_FIELD_PM_STATE, OH_DEVX_MIGRATED);
    oh_command_set(&command, OH_FIELD_PD, devx->pdn);
    oh_command_set(&command, OH_FIELD_TS_FORMAT, devx->clock);
    oh_command_set(&command, OH_FIELD_UAR_PAGE, uar->page_id);
    oh_command_set(&command, OH_FIELD_CQN_SND, cqn);
    oh_command_set(&command, OH_FIELD_CQN_RCV, cqn);
    oh_command_set(&command, OH_FIELD_RQ_TYPE, OH_DEVX_NO_RECEIVE_QUEUE);
    oh_command_set(&command, OH_FIELD_LOG_SQ_SIZE, (uint64_t)__builtin_ctz(devx->depth));
    oh_command_set(&command, OH_FIELD_WQ_UMEM_VALID, 1);
    oh_command_set(&command, OH_FIELD_WQ_UMEM_ID, devx->umem->umem_id);
    oh_command_set(&command, OH_FIELD_WQ_UMEM_OFFSET, queue_at);
    oh_command_set(&command, OH_FIELD_DBR_UMEM_VALID, 1);
    oh_command_set(&command, OH_FIELD_DBR_UMEM_ID, devx->umem->umem_id);
    oh_command_set(&command, OH_FIELD_DBR_OFFSET, record_at);
    devx->qps[index] =
        oh_mlx5.devx_obj_create(devx->nic->context, command.in, sizeof command.in, command.out, sizeof command.out);
    if (!devx->qps[index])
        return oh_command_error(devx->nic, command.out, errno, "make a queue pair in GPU memory");
    state->qpn = (uint32_t)oh_answer_get(command.out, OH_FIELD_NEW_QPN);
    state->wqes = devx->memory + queue_at;
    state->n_wqes = devx->depth;
    state->dbrec = (uint32_t *)(devx->memory + record_at) + MLX5_SND_DBR;
    state->is_in_gpu = true;
    *doorbell_register = uar->reg_addr;
    return ONEHOP_OK;
}

void oh_devx_close(oh_devx_t *devx)
{
    for (uint32_t i = 0; i < devx->count && devx->qps[i]; i++)
        oh_mlx5.devx_obj_destroy(devx->qps[i]);
    for (uint32_t i = 0; i < OH_DEVX_REGISTERS && devx->uars[i]; i++)
        oh_mlx5.devx_free_uar(devx->uars[i]);
    if (devx->umem)
        oh_mlx5.devx_umem_dereg(devx->umem);
    if (devx->is_mapped)
        oh_driver.cuMemUnmap((CUdeviceptr)devx->memory, devx->allocated_bytes);
    if (devx->memory)
        oh_driver.cuMemAddressFree((CUdeviceptr)devx->memory, devx->allocated_bytes);
    free(devx->qps);
}
