/* What DEVX commands refer to, and Linux hands out: umems, UARs and the event queue's number. */
#include "nic/devx/devx.h"

#include <inttypes.h>
#include <unistd.h>

#define UAR_NC_DEDICATED (UINT32_C(1) << 31) /* from rdma-core 45 */
enum { UMEM_HAS_DMABUF = 1, SMALLEST_PAGE_BYTES = 4096, OFFSETS_IN_A_PAGE = 64 };

static int check_context(const char *call, struct ibv_context *context)
{
    if (gpusim_bus_fail_call(call))
        return errno;
    return context_of(context)->has_devx ? 0 : nic_refuse(EINVAL, "%s: the context has no DEVX", call);
}

static struct mlx5dv_devx_umem *add_umem(context_t *context, const umem_request_t *request, uint64_t page_bytes)
{
    LOCKED;
    const char *call = "mlx5dv_devx_umem_reg";
    umem_t umem = {
        .context = context, .page_bytes = page_bytes, .is_writable = request->access & IBV_ACCESS_LOCAL_WRITE};
    if (request->access & ~(IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ) ||
        (request->access & IBV_ACCESS_REMOTE_WRITE && !umem.is_writable))
        return REFUSE_OBJECT(EINVAL, "%s: a umem cannot have the access flags 0x%x", call, request->access);
    if (request->comp_mask
            ? key_pin_dmabuf(call, request->dmabuf_fd, (uintptr_t)request->addr, request->size, &umem.pinned)
            : key_pin(call, request->addr, request->size, &umem.pinned))
        return NULL;
    umem_t *added = gpusim_duplicate(&umem, sizeof umem);
    added->handle.umem_id = number_give(context, NUMBERED_UMEM, added);
    context->users++;
    return &added->handle;
}

struct mlx5dv_devx_umem *gpusim_direct_register_umem(struct ibv_context *context, const umem_request_t *request)
{
    if (check_context("mlx5dv_devx_umem_reg", context))
        return NULL;
    if (request->comp_mask & ~(uint64_t)(NIC_SETTING(devx) == DEVX_OLD ? 0 : UMEM_HAS_DMABUF)) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    /* Only the host's own pages are sure to be contiguous. */
    const uint64_t sizes = request->pgsz_bitmap & (2 * sysconf(_SC_PAGESIZE) - SMALLEST_PAGE_BYTES);
    if (!sizes)
        return REFUSE_OBJECT(EINVAL, "mlx5dv_devx_umem_reg_ex: pgsz_bitmap has no size from 4 KiB to the host's page");
    const uint64_t largest = UINT64_C(1) << (63 - __builtin_clzll(request->pgsz_bitmap));
    return add_umem(context_of(context), request, request->pgsz_bitmap == UINT64_MAX ? 0 : largest);
}

int gpusim_direct_deregister_umem(struct mlx5dv_devx_umem *handle)
{
    LOCKED;
    umem_t *umem = OWNER_OF(handle, umem_t, handle);
    if (umem->users)
        return nic_refuse(EBUSY, "mlx5dv_devx_umem_dereg: a queue still lies in it");
    number_withdraw(umem->context, NUMBERED_UMEM, handle->umem_id);
    umem->context->users--;
    free(umem);
    return 0;
}

int resource_place(command_t *command, const char *what, uint32_t umem_id, uint64_t offset, uint64_t size,
                   uint64_t alignment, umem_t **found, buffer_t *buffer)
{
    const umem_t *umem = *found = number_find(command->context, NUMBERED_UMEM, umem_id);
    if (!umem)
        return command_refuse(command, BAD_RESOURCE, "the %s's umem 0x%x is not one of this context", what, umem_id);
    if (!umem->is_writable)
        return command_refuse(command, BAD_PARAMETER, "the %s's umem lacks IBV_ACCESS_LOCAL_WRITE", what);
    if (offset > umem->pinned.size || size > umem->pinned.size - offset)
        return command_refuse(command, BAD_PARAMETER,
                              "the %s's %" PRIu64 " bytes at offset %" PRIu64 " run past its umem of %" PRIu64, what,
                              size, offset, umem->pinned.size);
    /* The NIC counts a ring's start in 64ths of a page, so large pages leave few places for it. */
    const bool is_ring = alignment == BLOCK_BYTES;
    if (is_ring && offset && !umem->page_bytes)
        return command_refuse(command, BAD_PARAMETER, "a ring at an offset needs a umem with a pgsz_bitmap");
    alignment = is_ring ? GREATER(alignment, umem->page_bytes / OFFSETS_IN_A_PAGE) : alignment;
    if ((umem->pinned.address + offset) % alignment)
        return command_refuse(command, BAD_PARAMETER, "the %s is not aligned to %" PRIu64 " bytes", what, alignment);
    *buffer = (buffer_t){.pinned = umem->pinned, .is_in_umem = true};
    buffer->pinned.address += offset;
    buffer->pinned.size = size;
    return 0;
}

struct mlx5dv_devx_uar *gpusim_direct_alloc_uar(struct ibv_context *verbs, uint32_t kind)
{
    if (check_context("mlx5dv_devx_alloc_uar", verbs))
        return NULL;
    if (kind > MLX5DV_UAR_ALLOC_TYPE_NC && (kind != UAR_NC_DEDICATED || NIC_SETTING(devx) == DEVX_OLD)) {
        errno = EOPNOTSUPP;
        return NULL;
    }
    LOCKED;
    context_t *context = context_of(verbs);
    if (kind == MLX5DV_UAR_ALLOC_TYPE_NC && context->shared_uar)
        return &context->shared_uar->handle;
    doorbell_register_t *doorbell = doorbell_take_register(context);
    if (!doorbell)
        return NULL;
    uar_t *uar = gpusim_zalloc(sizeof *uar);
    *uar = (uar_t){.handle = {.reg_addr = doorbell->address,
                              .base_addr = (void *)((uintptr_t)doorbell->address & -sysconf(_SC_PAGESIZE)),
                              .page_id = number_give(context, NUMBERED_UAR, uar)},
                   .doorbell = doorbell};
    if (kind == MLX5DV_UAR_ALLOC_TYPE_NC)
        context->shared_uar = uar;
    else
        context->users++;
    return &uar->handle;
}

/* The shared UAR lasts as long as its context. */
void gpusim_direct_free_uar(struct mlx5dv_devx_uar *handle)
{
    LOCKED;
    uar_t *uar = OWNER_OF(handle, uar_t, handle);
    context_t *context = uar->doorbell->context;
    if (uar == context->shared_uar)
        return;
    if (uar->users) {
        nic_report(true, "mlx5dv_devx_free_uar: a queue still uses it");
        return;
    }
    number_withdraw(context, NUMBERED_UAR, handle->page_id);
    uar->doorbell->is_taken = false;
    context->users--;
    free(uar);
}

uint32_t resource_eqn(const context_t *context)
{
    return 7 + context->nic; /* the first few are Linux's own */
}

int gpusim_direct_query_eqn(struct ibv_context *context, uint32_t vector, uint32_t *eqn)
{
    if (gpusim_bus_fail_call("mlx5dv_devx_query_eqn"))
        return errno;
    if (vector >= (uint32_t)context->num_comp_vectors)
        return nic_refuse(ENOENT, "mlx5dv_devx_query_eqn: there is no vector %u", vector);
    *eqn = resource_eqn(context_of(context));
    return 0;
}
