/* Protection, thread and parent domains, and the memory of queues. */
#include "nic/nic.h"

#include <unistd.h>

static domain_t *add_domain(struct ibv_context *context)
{
    domain_t *domain = gpusim_zalloc(sizeof *domain);
    domain->verbs.context = context;
    domain->protection = domain;
    context_of(context)->users++;
    return domain;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    if (gpusim_bus_fail_call(__func__))
        return NULL;
    LOCKED;
    domain_t *domain = add_domain(context);
    domain->number = number_give(context_of(context), NUMBERED_DOMAIN, domain);
    return &domain->verbs;
}

int gpusim_direct_show_pd(struct ibv_pd *pd, struct mlx5dv_pd *out)
{
    if (gpusim_bus_fail_call("mlx5dv_init_obj"))
        return errno;
    *out = (struct mlx5dv_pd){.pdn = domain_of(pd)->protection->number};
    return 0;
}

struct ibv_pd *domain_alloc_parent(struct ibv_context *context, struct ibv_parent_domain_init_attr *attributes)
{
    if (gpusim_bus_fail_call("ibv_alloc_parent_domain"))
        return NULL;
    LOCKED;
    struct ibv_parent_domain_init_attr parent = {attributes->pd, attributes->td, .comp_mask = attributes->comp_mask};
    if (!parent.pd || parent.pd->context != context || domain_of(parent.pd)->parent.pd ||
        (parent.td && parent.td->context != context))
        return REFUSE_OBJECT(EINVAL, "ibv_alloc_parent_domain: pd and td must be plain domains of this context");
    if (parent.comp_mask & ~(IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT))
        return REFUSE_OBJECT(EINVAL, "ibv_alloc_parent_domain: unknown bits in comp_mask 0x%x", parent.comp_mask);
    if (parent.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS) {
        if (!attributes->alloc || !attributes->free)
            return REFUSE_OBJECT(EINVAL, "ibv_alloc_parent_domain: both alloc and free are needed");
        parent.alloc = attributes->alloc;
        parent.free = attributes->free;
    }
    if (parent.comp_mask & IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT)
        parent.pd_context = attributes->pd_context;
    domain_t *domain = add_domain(context);
    domain->parent = parent;
    domain->protection = domain_of(parent.pd);
    domain->protection->users++;
    if (parent.td)
        OWNER_OF(parent.td, thread_domain_t, verbs)->users++;
    return &domain->verbs;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    LOCKED;
    domain_t *domain = domain_of(pd);
    if (domain->users)
        return nic_refuse(EBUSY, "ibv_dealloc_pd: %u queues, regions or other objects still use it", domain->users);
    if (domain->parent.pd)
        domain->protection->users--;
    else
        number_withdraw(context_of(pd->context), NUMBERED_DOMAIN, domain->number);
    if (domain->parent.td)
        OWNER_OF(domain->parent.td, thread_domain_t, verbs)->users--;
    context_of(pd->context)->users--;
    free(domain);
    return 0;
}

struct ibv_td *domain_alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attributes)
{
    if (gpusim_bus_fail_call("ibv_alloc_td"))
        return NULL;
    LOCKED;
    if (attributes->comp_mask)
        return REFUSE_OBJECT(EINVAL, "ibv_alloc_td: comp_mask must be 0");
    doorbell_register_t *doorbell = doorbell_take_register(context_of(context));
    if (!doorbell)
        return NULL;
    thread_domain_t *domain = gpusim_zalloc(sizeof *domain);
    *domain = (thread_domain_t){.verbs.context = context, .doorbell = doorbell};
    context_of(context)->users++;
    return &domain->verbs;
}

int domain_dealloc_td(struct ibv_td *td)
{
    LOCKED;
    thread_domain_t *domain = OWNER_OF(td, thread_domain_t, verbs);
    if (domain->users)
        return nic_refuse(EBUSY, "ibv_dealloc_td: %u parent domains still use it", domain->users);
    domain->doorbell->is_taken = false;
    context_of(td->context)->users--;
    free(domain);
    return 0;
}

static void free_buffer(buffer_t *buffer)
{
    void *memory = (void *)buffer->pinned.address;
    domain_t *domain = buffer->allocator;
    if (memory && domain)
        domain->parent.free(&domain->verbs, domain->parent.pd_context, memory, buffer->resource_type);
    else if (!buffer->is_in_umem)
        free(memory);
    *buffer = (buffer_t){0};
}

static const char *pin_buffer(buffer_t *buffer, const char *memory, size_t size, size_t alignment)
{
    LOCKED;
    const char *why = gpusim_bus_pin((uintptr_t)memory, size, &buffer->pinned);
    if (buffer->pinned.is_on_gpu)
        return "it is device memory, which libmlx5 would write to from the CPU";
    if (why)
        return why;
    if ((uintptr_t)memory % alignment)
        return "it is not aligned as asked";
    return *memory || memcmp(memory, memory + 1, size - 1) != 0 ? "it is not zeroed" : NULL;
}

static int alloc_buffer(domain_t *domain, uint64_t resource_type, size_t size, size_t alignment, buffer_t *buffer)
{
    *buffer = (buffer_t){.resource_type = resource_type};
    void *memory = IBV_ALLOCATOR_USE_DEFAULT;
    if (domain && domain->parent.alloc)
        memory = domain->parent.alloc(&domain->verbs, domain->parent.pd_context, size, alignment, resource_type);
    if (memory != IBV_ALLOCATOR_USE_DEFAULT)
        buffer->allocator = domain;
    else if ((memory = aligned_alloc(alignment, size)))
        memset(memory, 0, size);
    if (!memory)
        return errno = ENOMEM;
    const char *why = pin_buffer(buffer, memory, size, alignment);
    if (!why)
        return 0;
    free_buffer(buffer);
    return nic_refuse(EINVAL, "the parent domain's allocator gave %zu bytes that cannot be used: %s", size, why);
}

int domain_alloc_queue(domain_t *domain, uint64_t resource_type, size_t size, buffer_t *ring, buffer_t *record)
{
    const size_t page = sysconf(_SC_PAGESIZE);
    int error = alloc_buffer(domain, resource_type, round_up(size, page), page, ring);
    if (error)
        return error;
    error = alloc_buffer(domain, MLX5DV_RES_TYPE_DBR, RECORD_BYTES, RECORD_BYTES, record);
    if (error)
        free_buffer(ring);
    return errno = error;
}

void domain_free_queue(buffer_t *ring, buffer_t *record)
{
    free_buffer(record);
    free_buffer(ring);
}
