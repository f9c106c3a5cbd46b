/* Multicast objects: who has joined one, what each has bound, and this process's way to that memory. */
#include "driver/memory/vmm.h"
#include "memory/multimem.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { RECOMMENDED_GRANULARITY = 512 << 20 };

typedef struct {
    uint32_t gpu;     /* among all nodes, from 1; 0 while the place is free */
    uint32_t version; /* odd while memory is bound; it publishes the rest */
    uint64_t start, size, memory_offset;
    fabric_handle_t memory;
    allocation_t *held; /* in the process that bound it */
} member_t;

/* In the object's own bytes, which all its processes share. */
typedef struct {
    unsigned count;
    member_t members[GPUSIM_MAX_GPUS];
} roster_t;

typedef struct mapping {
    multicast_copies_t copies;
    const roster_t *roster;
    uint32_t versions[GPUSIM_MAX_GPUS];
    region_t *regions[GPUSIM_MAX_GPUS];
    struct mapping *next;
} mapping_t;

static mapping_t *mappings;

static roster_t *roster_of(const allocation_t *object)
{
    return (roster_t *)object->host;
}

static uint32_t number_of(int device)
{
    return 1 + (uint32_t)gpusim_settings.node * GPUSIM_MAX_GPUS + gpusim_settings.visible[device];
}

static member_t *find_member(const allocation_t *object, int device)
{
    roster_t *roster = roster_of(object);
    for (unsigned i = 0; i < roster->count; i++)
        if (__atomic_load_n(&roster->members[i].gpu, __ATOMIC_ACQUIRE) == number_of(device))
            return &roster->members[i];
    return NULL;
}

CUresult gpusim_multicast_refusal(void)
{
    const settings_t *settings = &gpusim_settings;
    const device_t *device = gpusim_current_device();
    if (!settings->multicast)
        return CUDA_ERROR_NOT_SUPPORTED;
    return device && settings->visible[device->ordinal] == settings->refusing_gpu &&
                   strcmp(gpusim_current_call(), settings->refused_call) == 0
               ? CUDA_ERROR_SYSTEM_NOT_READY
               : CUDA_SUCCESS;
}

#define ENTER_OBJECT(handle)                                                                                           \
    ENTER(NEEDS_NO_FAULT);                                                                                             \
    allocation_t *object;                                                                                              \
    TRY(gpusim_multicast_refusal());                                                                                   \
    TRY(gpusim_find_allocation(handle, &object));                                                                      \
    REQUIRE(object->label.is_multicast)

CUresult cuMulticastGetGranularity(size_t *granularity, const CUmulticastObjectProp *properties,
                                   CUmulticastGranularity_flags option)
{
    ENTER(NEEDS_INIT);
    TRY(gpusim_multicast_refusal());
    REQUIRE(granularity && properties && (unsigned)option <= CU_MULTICAST_GRANULARITY_RECOMMENDED);
    *granularity = option == CU_MULTICAST_GRANULARITY_MINIMUM ? GRANULARITY : RECOMMENDED_GRANULARITY;
    return CUDA_SUCCESS;
}

CUresult cuMulticastCreate(CUmemGenericAllocationHandle *handle, const CUmulticastObjectProp *properties)
{
    ENTER(NEEDS_NO_FAULT);
    TRY(gpusim_multicast_refusal());
    REQUIRE(properties && !properties->flags && properties->numDevices >= 2);
    if (properties->numDevices > GPUSIM_MAX_GPUS)
        return gpusim_refuse("more than %d devices", GPUSIM_MAX_GPUS);
    const CUmemAllocationProp memory = {.requestedHandleTypes = (CUmemAllocationHandleType)properties->handleTypes};
    TRY(gpusim_create_allocation(handle, properties->size, &memory, true));
    *roster_of((allocation_t *)*handle) = (roster_t){.count = properties->numDevices};
    return CUDA_SUCCESS;
}

CUresult cuMulticastAddDevice(CUmemGenericAllocationHandle handle, CUdevice device)
{
    ENTER_OBJECT(handle);
    TRY(gpusim_check_ordinal(device));
    roster_t *roster = roster_of(object);
    for (unsigned i = 0; i < roster->count; i++) {
        uint32_t present = __sync_val_compare_and_swap(&roster->members[i].gpu, 0, number_of(device));
        REQUIRE(present != number_of(device));
        if (!present)
            return CUDA_SUCCESS;
    }
    return CUDA_ERROR_INVALID_VALUE;
}

CUresult gpusim_await_members(const allocation_t *object)
{
    const roster_t *roster = roster_of(object);
    const int64_t start = gpusim_now();
    for (bool has_warned = false; !__atomic_load_n(&roster->members[roster->count - 1].gpu, __ATOMIC_ACQUIRE);) {
        const int64_t seconds = (gpusim_now() - start) / SECOND;
        const bool is_deadlock = seconds >= gpusim_settings.deadlock_seconds;
        if (is_deadlock || (!has_warned && seconds >= gpusim_settings.warn_seconds)) {
            gpusim_report("%s: %s waits until all %u devices are added to the multicast object",
                          is_deadlock ? "deadlock" : "warning", gpusim_current_call(), roster->count);
            has_warned = true;
        }
        if (is_deadlock) {
            gpusim_signal_fault();
            return CUDA_ERROR_TIMEOUT;
        }
        pthread_mutex_unlock(&gpusim_lock);
        usleep(1000);
        pthread_mutex_lock(&gpusim_lock);
    }
    return CUDA_SUCCESS;
}

static CUresult bind(const allocation_t *object, size_t start, allocation_t *memory, size_t offset, size_t size)
{
    REQUIRE(size && (start | offset | size) % GRANULARITY == 0 && !memory->label.is_multicast);
    REQUIRE(size <= object->label.size && start <= object->label.size - size);
    REQUIRE(size <= memory->label.size && offset <= memory->label.size - size);
    REQUIRE(memory->label.properties.requestedHandleTypes || !object->label.properties.requestedHandleTypes);
    if (memory->is_imported)
        return gpusim_refuse("binding an imported allocation");
    TRY(gpusim_await_members(object));
    member_t *member = find_member(object, memory->device);
    REQUIRE(member);
    if (member->version % 2)
        return gpusim_refuse("a second binding on one device");
    TRY(gpusim_export_allocation(memory, &member->memory));
    member->start = start;
    member->size = size;
    member->memory_offset = offset;
    member->held = memory;
    memory->mappings++;
    __atomic_fetch_add(&member->version, 1, __ATOMIC_RELEASE);
    return CUDA_SUCCESS;
}

CUresult cuMulticastBindMem(CUmemGenericAllocationHandle handle, size_t start, CUmemGenericAllocationHandle memory,
                            size_t offset, size_t size, unsigned long long flags)
{
    ENTER_OBJECT(handle);
    allocation_t *allocation;
    REQUIRE(!flags);
    TRY(gpusim_find_allocation(memory, &allocation));
    return bind(object, start, allocation, offset, size);
}

CUresult cuMulticastBindAddr(CUmemGenericAllocationHandle handle, size_t start, CUdeviceptr address, size_t size,
                             unsigned long long flags)
{
    ENTER_OBJECT(handle);
    const region_t *region = gpusim_find_region(address);
    REQUIRE(!flags && region && region->kind == REGION_MAPPED);
    return bind(object, start, region->allocation, address - region->base, size);
}

CUresult cuMulticastUnbind(CUmemGenericAllocationHandle handle, CUdevice device, size_t start, size_t size)
{
    ENTER_OBJECT(handle);
    TRY(gpusim_check_ordinal(device));
    member_t *member = find_member(object, device);
    REQUIRE(member && member->version % 2 && member->start == start && member->size == size);
    if (member->memory.pid != getpid())
        return gpusim_refuse("unbinding what another process bound");
    __atomic_fetch_add(&member->version, 1, __ATOMIC_RELEASE);
    member->held->mappings--;
    gpusim_free_if_unused(member->held);
    return CUDA_SUCCESS;
}

static void close_copy(mapping_t *mapping, unsigned index)
{
    region_t *region = mapping->regions[index];
    if (!region)
        return;
    const range_t addresses = {region->base, region->size};
    __atomic_store_n(&mapping->copies.items[index].size, 0, __ATOMIC_RELEASE);
    mapping->regions[index] = NULL;
    gpusim_unmap(region);
    gpusim_free_addresses(addresses);
}

/* If this fails, as when the member's process has died, an access finds nothing bound. */
static void open_copy(mapping_t *mapping, unsigned index)
{
    const member_t *member = &mapping->roster->members[index];
    CUmemGenericAllocationHandle handle;
    if (gpusim_import_allocation(&member->memory, &handle) != CUDA_SUCCESS)
        return;
    allocation_t *memory = (allocation_t *)handle;
    region_t region = gpusim_describe_mapping(memory, gpusim_reserve_addresses(memory->label.size, GRANULARITY));
    region.readers = region.writers = ALL_DEVICES;
    region.is_behind_switch = true;
    if (region.base) {
        multicast_copy_t *copy = &mapping->copies.items[index];
        mapping->regions[index] = gpusim_add_region(region);
        memory->mappings++;
        copy->start = member->start;
        copy->address = region.base + member->memory_offset;
        __atomic_store_n(&copy->size, member->size, __ATOMIC_RELEASE);
    }
    memory->handles--;
    gpusim_free_if_unused(memory);
}

void gpusim_follow_bindings(void)
{
    for (mapping_t *mapping = mappings; mapping; mapping = mapping->next) {
        for (unsigned i = 0; i < mapping->copies.count; i++) {
            const uint32_t version = __atomic_load_n(&mapping->roster->members[i].version, __ATOMIC_ACQUIRE);
            if (version == mapping->versions[i])
                continue;
            mapping->versions[i] = version;
            close_copy(mapping, i);
            if (version % 2)
                open_copy(mapping, i);
        }
    }
}

multicast_copies_t *gpusim_open_copies(const allocation_t *object)
{
    mapping_t *mapping = gpusim_zalloc(sizeof *mapping);
    mapping->roster = roster_of(object);
    mapping->copies.count = mapping->roster->count;
    for (unsigned i = 0; i < mapping->copies.count; i++)
        mapping->copies.items[i].gpu = (int)((mapping->roster->members[i].gpu - 1) % GPUSIM_MAX_GPUS);
    mapping->next = mappings;
    mappings = mapping;
    return &mapping->copies;
}

void gpusim_close_copies(multicast_copies_t *copies)
{
    mapping_t *mapping = (mapping_t *)copies, **link = &mappings;
    while (*link != mapping)
        link = &(*link)->next;
    *link = mapping->next;
    for (unsigned i = 0; i < copies->count; i++)
        close_copy(mapping, i);
    free(mapping);
}
