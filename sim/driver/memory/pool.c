/* Stream-ordered allocation, and its pools. A pool keeps nothing back, so no address is used twice by chance. */
#include "driver/driver.h"
#include "memory/leases.h"

typedef struct pool {
    int device;
    uint64_t max_size; /* 0 for any */
    devices_t users;
    usage_t usage;
    uint64_t release_threshold;
    int may_reuse[CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES + 1];
    struct pool *next;
} pool_t;

static pool_t *pools; /* also the destroyed ones, whose allocations may live on */
static pool_t *default_pools[GPUSIM_MAX_GPUS], *chosen_pools[GPUSIM_MAX_GPUS];
static usage_t graph_usage[GPUSIM_MAX_GPUS];

static pool_t *create_pool(int device, uint64_t max_size)
{
    const devices_t own = UINT64_C(1) << device;
    pools = gpusim_duplicate(&(pool_t){device, max_size, own, .may_reuse = {1, 1, 1, 1}, .next = pools}, sizeof *pools);
    gpusim_set_handle(pools, HANDLE_POOL);
    return pools;
}

static pool_t *default_pool(int device)
{
    if (!default_pools[device])
        default_pools[device] = create_pool(device, 0);
    return default_pools[device];
}

static pool_t *current_pool(int device)
{
    return chosen_pools[device] ? chosen_pools[device] : default_pool(device);
}

#define ENTER_POOL(handle)                                                                                             \
    ENTER(NEEDS_NO_FAULT);                                                                                             \
    REQUIRE(gpusim_check_handle(handle, HANDLE_POOL) == CUDA_SUCCESS);                                                 \
    pool_t *pool = (pool_t *)(handle)

static CUresult check_properties(const CUmemPoolProps *properties)
{
    REQUIRE(properties && properties->allocType && properties->location.type);
    if (properties->allocType != CU_MEM_ALLOCATION_TYPE_PINNED || properties->handleTypes ||
        properties->location.type != CU_MEM_LOCATION_TYPE_DEVICE)
        return gpusim_refuse("a pool that is managed, shareable or on the host");
    REQUIRE(gpusim_check_ordinal(properties->location.id) == CUDA_SUCCESS);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *handle, const CUmemPoolProps *properties)
{
    ENTER(NEEDS_NO_FAULT);
    REQUIRE(handle);
    TRY(check_properties(properties));
    *handle = (CUmemoryPool)create_pool(properties->location.id, properties->maxSize);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolDestroy(CUmemoryPool handle)
{
    ENTER_POOL(handle);
    REQUIRE(pool != default_pools[pool->device]);
    if (chosen_pools[pool->device] == pool)
        chosen_pools[pool->device] = NULL;
    gpusim_set_handle(pool, HANDLE_NONE);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *handle, CUdevice ordinal)
{
    ENTER(NEEDS_NO_FAULT);
    REQUIRE(handle);
    TRY(gpusim_check_ordinal(ordinal));
    *handle = (CUmemoryPool)default_pool(ordinal);
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetMemPool(CUmemoryPool *handle, CUdevice ordinal)
{
    ENTER(NEEDS_NO_FAULT);
    REQUIRE(handle);
    TRY(gpusim_check_ordinal(ordinal));
    *handle = (CUmemoryPool)current_pool(ordinal);
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetMemPool(CUdevice ordinal, CUmemoryPool handle)
{
    ENTER_POOL(handle);
    REQUIRE(pool->device == ordinal);
    chosen_pools[ordinal] = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool handle, UNUSED size_t bytes_to_keep)
{
    ENTER(NEEDS_NO_FAULT);
    REQUIRE(gpusim_check_handle(handle, HANDLE_POOL) == CUDA_SUCCESS);
    return CUDA_SUCCESS;
}

static CUresult reset_highest(usage_t *usage, const void *value)
{
    REQUIRE(*(const uint64_t *)value == 0);
    usage->highest = usage->current;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    ENTER_POOL(handle);
    REQUIRE(value && attribute > 0);
    if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        return reset_highest(&pool->usage, value);
    REQUIRE(attribute <= CU_MEMPOOL_ATTR_RELEASE_THRESHOLD);
    if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->release_threshold = *(uint64_t *)value;
    else
        pool->may_reuse[attribute] = *(int *)value;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool handle, CUmemPool_attribute attribute, void *value)
{
    ENTER_POOL(handle);
    REQUIRE(value && attribute > 0 && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH);
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        *(int *)value = pool->may_reuse[attribute];
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        *(uint64_t *)value = pool->release_threshold;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH || attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH)
        *(uint64_t *)value = pool->usage.highest;
    else
        *(uint64_t *)value = pool->usage.current;
    return CUDA_SUCCESS;
}

static CUresult grant(devices_t *users, int owner, const CUmemAccessDesc *grants, size_t count)
{
    REQUIRE(grants || !count);
    for (size_t i = 0; i < count; i++) {
        const int device = grants[i].location.id;
        const bool is_granted = grants[i].flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        REQUIRE(grants[i].location.type == CU_MEM_LOCATION_TYPE_DEVICE);
        TRY(gpusim_check_ordinal(device));
        REQUIRE(is_granted || (grants[i].flags == CU_MEM_ACCESS_FLAGS_PROT_NONE && device != owner));
        if (device != owner && is_granted && !gpusim_settings.peer_access)
            return CUDA_ERROR_INVALID_DEVICE;
        *users = (*users & ~(UINT64_C(1) << device)) | (devices_t)is_granted << device;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAccess(CUmemoryPool handle, const CUmemAccessDesc *grants, size_t count)
{
    ENTER_POOL(handle);
    devices_t users = pool->users;
    TRY(grant(&users, pool->device, grants, count));
    pool->users = users;
    for (region_t *region = gpusim_region_below(UINT64_MAX); region; region = gpusim_region_below(region->base - 1))
        if (region->lease && region->lease->pool == pool)
            gpusim_set_lease_access(region, users);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolGetAccess(CUmemAccess_flags *flags, CUmemoryPool handle, CUmemLocation *location)
{
    ENTER_POOL(handle);
    REQUIRE(flags && location && location->type == CU_MEM_LOCATION_TYPE_DEVICE);
    TRY(gpusim_check_ordinal(location->id));
    *flags = pool->users >> location->id & 1 ? CU_MEM_ACCESS_FLAGS_PROT_READWRITE : CU_MEM_ACCESS_FLAGS_PROT_NONE;
    return CUDA_SUCCESS;
}

static CUresult plan_allocation(size_t size, int device, lease_t terms, task_t *task)
{
    const region_t *region = gpusim_create_lease(size, device, terms);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *task = (task_t){.kind = TASK_ALLOCATE, .destination = region->base};
    return CUDA_SUCCESS;
}

CUresult gpusim_plan_graph_allocation(const CUDA_MEM_ALLOC_NODE_PARAMS_v2 *request, task_t *task)
{
    TRY(check_properties(&request->poolProps));
    REQUIRE(request->bytesize);
    const int device = request->poolProps.location.id;
    lease_t terms = {.usage = &graph_usage[device], .users = UINT64_C(1) << device};
    TRY(grant(&terms.users, device, request->accessDescs, request->accessDescCount));
    return plan_allocation(request->bytesize, device, terms, task);
}

static CUresult allocate(CUdeviceptr *address, size_t size, pool_t *pool, stream_t *stream)
{
    REQUIRE(address);
    *address = 0;
    if (!size)
        return CUDA_SUCCESS;
    lease_t terms = {.usage = &graph_usage[pool->device], .users = pool->users};
    if (!stream->capture) {
        if (pool->max_size && size > pool->max_size - pool->usage.current)
            return CUDA_ERROR_OUT_OF_MEMORY;
        terms.usage = &pool->usage;
        terms.pool = pool;
        terms.is_outstanding = true;
    }
    task_t task;
    TRY(plan_allocation(size, pool->device, terms, &task));
    CUresult result = gpusim_submit(stream, task, NULL);
    if (result)
        gpusim_drop_lease(gpusim_find_region(task.destination));
    else
        *address = task.destination;
    return result;
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream handle)
{
    ENTER_STREAM(handle);
    return allocate(address, size, current_pool(stream->device->ordinal), stream);
}

CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool handle, CUstream stream_handle)
{
    ENTER_POOL(handle);
    stream_t *stream;
    TRY(gpusim_find_stream(stream_handle, &stream));
    return allocate(address, size, pool, stream);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream handle)
{
    ENTER_STREAM(handle);
    if (!address)
        return CUDA_SUCCESS;
    const region_t *region = gpusim_find_region(address);
    REQUIRE(region && region->base == address && region->kind == REGION_DEVICE);
    lease_t *lease = stream->capture ? NULL : region->lease;
    REQUIRE(!lease || lease->is_outstanding);
    TRY(gpusim_submit(stream, (task_t){.kind = TASK_FREE, .destination = address}, NULL));
    if (lease)
        lease->is_outstanding = false;
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void *value)
{
    ENTER(NEEDS_NO_FAULT);
    TRY(gpusim_check_ordinal(ordinal));
    REQUIRE(value && (unsigned)attribute <= CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH);
    bool is_highest = attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH;
    *(uint64_t *)value = is_highest ? graph_usage[ordinal].highest : graph_usage[ordinal].current;
    return CUDA_SUCCESS;
}

CUresult cuDeviceSetGraphMemAttribute(CUdevice ordinal, CUgraphMem_attribute attribute, void *value)
{
    ENTER(NEEDS_NO_FAULT);
    TRY(gpusim_check_ordinal(ordinal));
    REQUIRE(value &&
            (attribute == CU_GRAPH_MEM_ATTR_USED_MEM_HIGH || attribute == CU_GRAPH_MEM_ATTR_RESERVED_MEM_HIGH));
    return reset_highest(&graph_usage[ordinal], value);
}

CUresult cuDeviceGraphMemTrim(CUdevice ordinal)
{
    ENTER(NEEDS_NO_FAULT);
    return gpusim_check_ordinal(ordinal);
}
