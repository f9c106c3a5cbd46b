/* Allocating, pinning and freeing memory. */
#include "driver/driver.h"
#include "memory/bus.h"
#include "memory/leases.h"

#include <unistd.h>

enum { PITCH_ALIGNMENT = 512 };

static CUresult allocate(region_kind_t kind, size_t size, unsigned flags, const device_t *device, CUdeviceptr *address)
{
    region_t *region = gpusim_allocate_region(kind, size, device->ordinal, true);
    if (!region)
        return CUDA_ERROR_OUT_OF_MEMORY;
    region->flags = flags;
    *address = region->base;
    return CUDA_SUCCESS;
}

static region_t *region_starting_at(CUdeviceptr address, unsigned kinds)
{
    region_t *region = gpusim_find_region(address);
    return region && region->base == address && kinds >> region->kind & 1 ? region : NULL;
}

/* Like the real calls, this first waits for the kernels that might use the memory. */
static CUresult release(CUdeviceptr address, unsigned kinds)
{
    TRY(gpusim_check_unsafe_call());
    region_t *region = region_starting_at(address, kinds);
    REQUIRE(region);
    device_t *device = &gpusim_devices[region->device];
    TRY(gpusim_await_kernels(device, gpusim_current_call()));
    TRY(gpusim_await_transfers(device, region->base, region->size));
    region = region_starting_at(address, kinds);
    REQUIRE(region && (!region->lease || region->lease->is_outstanding));
    if (region->lease)
        region->lease->is_outstanding = false;
    gpusim_give_up_region(region);
    return CUDA_SUCCESS;
}

CUresult cuMemGetInfo(size_t *available, size_t *total)
{
    ENTER(NEEDS_CONTEXT);
    if (available)
        *available = GPU_MEMORY_BYTES - gpusim_memory_in_use(gpusim_current_device()->ordinal);
    if (total)
        *total = GPU_MEMORY_BYTES;
    return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(address && size);
    TRY(gpusim_check_unsafe_call());
    return allocate(REGION_DEVICE, size, 0, gpusim_current_device(), address);
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(address && size && (flags == CU_MEM_ATTACH_GLOBAL || flags == CU_MEM_ATTACH_HOST));
    TRY(gpusim_check_unsafe_call());
    return allocate(REGION_MANAGED, size, flags, gpusim_current_device(), address);
}

CUresult cuMemFree(CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    return address ? release(address, 1 << REGION_DEVICE | 1 << REGION_MANAGED) : CUDA_SUCCESS;
}

CUresult cuMemAllocPitch(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element_size)
{
    REQUIRE(pitch && (element_size == 4 || element_size == 8 || element_size == 16));
    if (width > INT32_MAX || height > INT32_MAX)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *pitch = round_up(width, PITCH_ALIGNMENT);
    return cuMemAlloc(address, *pitch * height);
}

CUresult cuMemHostAlloc(void **pointer, size_t size, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(pointer && flags < 2 * CU_MEMHOSTALLOC_WRITECOMBINED);
    TRY(gpusim_check_unsafe_call());
    CUdeviceptr address = 0;
    if (size)
        TRY(allocate(REGION_PINNED, size, flags, gpusim_current_device(), &address));
    *pointer = (void *)address;
    return CUDA_SUCCESS;
}

CUresult cuMemAllocHost(void **pointer, size_t size)
{
    return cuMemHostAlloc(pointer, size, 0);
}

CUresult cuMemFreeHost(void *pointer)
{
    ENTER(NEEDS_NO_FAULT);
    return pointer ? release((uintptr_t)pointer, 1 << REGION_PINNED) : CUDA_SUCCESS;
}

CUresult cuMemHostRegister(void *pointer, size_t size, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(pointer && size && gpusim_is_valid_range((uintptr_t)pointer, 1));
    TRY(gpusim_check_unsafe_call());
    const bool is_doorbell = gpusim_is_doorbell_page((uintptr_t)pointer, size);
    REQUIRE(is_doorbell == !!(flags & CU_MEMHOSTREGISTER_IOMEMORY));
    if (is_doorbell && gpusim_settings.nic.doorbell == DOORBELL_REFUSED)
        return CUDA_ERROR_NOT_PERMITTED;
    region_t region = {.base = (uintptr_t)pointer,
                       .size = size,
                       .host = pointer,
                       .kind = REGION_REGISTERED,
                       .device = gpusim_current_device()->ordinal,
                       .gpu = -1,
                       .is_doorbell = is_doorbell,
                       .readers = ALL_DEVICES,
                       .writers = flags & CU_MEMHOSTREGISTER_READ_ONLY ? 0 : ALL_DEVICES,
                       .flags = flags};
    return gpusim_add_region(region) ? CUDA_SUCCESS : CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
}

CUresult cuMemHostUnregister(void *pointer)
{
    ENTER(NEEDS_NO_FAULT);
    if (!region_starting_at((uintptr_t)pointer, 1 << REGION_REGISTERED))
        return CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
    return release((uintptr_t)pointer, 1 << REGION_REGISTERED);
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr *address, void *pointer, unsigned flags)
{
    ENTER(NEEDS_CONTEXT);
    const region_t *region = gpusim_find_region((uintptr_t)pointer);
    REQUIRE(address && !flags && region && region->kind >= REGION_PINNED);
    *address = (uintptr_t)pointer;
    return CUDA_SUCCESS;
}

CUresult cuMemHostGetFlags(unsigned *flags, void *pointer)
{
    ENTER(NEEDS_CONTEXT);
    const region_t *region = gpusim_find_region((uintptr_t)pointer);
    REQUIRE(flags && region && region->kind >= REGION_PINNED);
    *flags = region->flags;
    return CUDA_SUCCESS;
}

/* Of a range that has been pinned. */
static bool has_one_kind_of_allocation(CUdeviceptr address, size_t size)
{
    const region_t *first = gpusim_find_region(address);
    for (const region_t *region = first; region->base + region->size < address + size;) {
        region = gpusim_find_region(region->base + region->size);
        if (!region)
            break;
        if (region->gpu != first->gpu || gpusim_handle_types_of(region) != gpusim_handle_types_of(first))
            return false;
    }
    return true;
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size, CUmemRangeHandleType type,
                                       unsigned long long flags)
{
    ENTER(NEEDS_CONTEXT);
    REQUIRE(handle && type == CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD);
    if (flags || !gpusim_has_dmabuf())
        return CUDA_ERROR_NOT_SUPPORTED;
    pinned_t pinned;
    const char *why = gpusim_bus_pin(address, size, &pinned);
    if (!why && !pinned.is_on_gpu)
        why = "that is not device memory";
    if (!why && (address | size) % sysconf(_SC_PAGESIZE))
        why = "the address and the size must be multiples of the host's page size";
    if (!why && !has_one_kind_of_allocation(address, size))
        why = "the range's allocations must be on one device and have identical properties";
    if (why) {
        gpusim_report("%s: %s", gpusim_current_call(), why);
        return CUDA_ERROR_INVALID_VALUE;
    }
    *(int *)handle = gpusim_export_dmabuf(&pinned);
    return *(int *)handle < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}
