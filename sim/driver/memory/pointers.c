/* Asking about pointers. */
#include "driver/driver.h"
#include "memory/leases.h"

#include <string.h>

CUresult cuMemGetAddressRange(CUdeviceptr *base, size_t *size, CUdeviceptr address)
{
    ENTER(NEEDS_CONTEXT);
    const region_t *region = gpusim_find_region(address);
    if (!region)
        return CUDA_ERROR_NOT_FOUND;
    if (base)
        *base = region->base;
    if (size)
        *size = region->size;
    return CUDA_SUCCESS;
}

static CUresult describe_pointer(void *data, CUpointer_attribute attribute, CUdeviceptr address, const region_t *region)
{
    const device_t *current = gpusim_current_device();
    devices_t own = current ? UINT64_C(1) << current->ordinal : 0;
    devices_t readers = region->lease ? region->lease->users : region->readers;
    devices_t writers = region->lease ? region->lease->users : region->writers;
    range_t range =
        region->kind == REGION_MAPPED ? gpusim_reservation_at(address) : (range_t){region->base, region->size};
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)data =
            region->kind == REGION_MAPPED || region->lease ? NULL : (CUcontext)&gpusim_devices[region->device];
        break;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)data = region->kind >= REGION_PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        REQUIRE(readers & own);
        *(CUdeviceptr *)data = address;
        break;
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
        REQUIRE(is_host_accessible(region));
        *(CUdeviceptr *)data = address;
        break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(uint64_t *)data = region->id;
        break;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(unsigned *)data = region->kind == REGION_MANAGED;
        break;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)data = region->device;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
        *(CUdeviceptr *)data = attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ? range.base : region->base;
        break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
        *(size_t *)data = attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ? range.size : region->size;
        break;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(unsigned *)data = region->makes_calls_wait;
        break;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(void **)data = region->lease ? region->lease->pool : NULL;
        break;
    case CU_POINTER_ATTRIBUTE_MAPPED:
        *(bool *)data = true;
        break;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(CUmemAllocationHandleType *)data = gpusim_handle_types_of(region);
        break;
    case CU_POINTER_ATTRIBUTE_ACCESS_FLAGS:
        *(unsigned *)data = (readers & own ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READ : 0) |
                            (writers & own ? CU_POINTER_ATTRIBUTE_ACCESS_FLAG_READWRITE : 0);
        break;
    default:
        return gpusim_refuse("pointer attribute %d", attribute);
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerGetAttribute(void *data, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(NEEDS_NO_FAULT);
    const region_t *region = gpusim_find_region(address);
    REQUIRE(data && region);
    return describe_pointer(data, attribute, address, region);
}

static size_t attribute_size(CUpointer_attribute attribute)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_MAPPED:
        return sizeof(bool);
    case CU_POINTER_ATTRIBUTE_CONTEXT:
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
    case CU_POINTER_ATTRIBUTE_HOST_POINTER:
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
    case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
    case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        return sizeof(uint64_t);
    default:
        return sizeof(unsigned);
    }
}

/* Unlike the single form, this gives zeros for what a pointer lacks. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **data, CUdeviceptr address)
{
    ENTER(NEEDS_NO_FAULT);
    REQUIRE(attributes && data);
    const region_t *region = gpusim_find_region(address);
    for (unsigned i = 0; i < count; i++) {
        REQUIRE(data[i]);
        memset(data[i], 0, attribute_size(attributes[i]));
        if (region && describe_pointer(data[i], attributes[i], address, region) == CUDA_ERROR_NOT_SUPPORTED)
            return CUDA_ERROR_NOT_SUPPORTED;
    }
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    ENTER(NEEDS_NO_FAULT);
    region_t *region = gpusim_find_region(address);
    REQUIRE(value && region && attribute == CU_POINTER_ATTRIBUTE_SYNC_MEMOPS);
    if (region->kind == REGION_MAPPED)
        return CUDA_ERROR_NOT_SUPPORTED;
    region->makes_calls_wait = *(const unsigned *)value;
    return CUDA_SUCCESS;
}
