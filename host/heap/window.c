/* Reserves each window, and keeps the list of mappings in each of its slots. */
#include "host/heap/window.h"

#include "base/system.h"
#include "device/layout.h"

#include <pthread.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct mapping {
    struct mapping *earlier;
    uint64_t offset, bytes;
    uint64_t granted; /* a bit for each GPU ordinal */
} mapping_t;

struct oh_window {
    oh_window_t *next;
    uint64_t key, slot_bytes;
    CUdeviceptr reservation, base;
    uint64_t slack; /* extra addresses, so that `base` can be moved to align the annex */
    int n_users, n_slots;
    pthread_mutex_t lock;       /* guards the mappings */
    mapping_t *last_mappings[]; /* by slot */
};

static oh_window_t *windows;
static pthread_mutex_t windows_lock = PTHREAD_MUTEX_INITIALIZER;

uint64_t oh_window_stride(const oh_window_t *window)
{
    return oh_round_up(window->slot_bytes, OH_HEAP_SPACING);
}

static uint64_t reserved_bytes(const oh_window_t *window)
{
    return (uint64_t)(window->n_slots - 1) * oh_window_stride(window) + window->slot_bytes + window->slack;
}

static CUdeviceptr slot_address(const oh_window_t *window, int slot)
{
    return window->base + (uint64_t)slot * oh_window_stride(window);
}

static onehop_status_t reserve(uint64_t key, oh_window_shape_t shape, oh_window_t **reserved)
{
    oh_window_t *window = calloc(1, sizeof *window + (size_t)shape.n_slots * sizeof(mapping_t *));
    if (!window)
        return OH_NO_HOST_MEMORY();
    *window = (oh_window_t){.next = windows,
                            .key = key,
                            .slot_bytes = shape.heap_bytes + shape.annex_bytes,
                            .slack = shape.annex_bytes ? OH_HEAP_SPACING : 0,
                            .n_slots = shape.n_slots,
                            .lock = PTHREAD_MUTEX_INITIALIZER};
    CUresult result =
        oh_driver.cuMemAddressReserve(&window->reservation, reserved_bytes(window), shape.alignment, 0, 0);
    window->base = window->reservation;
    if (shape.annex_bytes)
        window->base = oh_round_up(window->base + shape.heap_bytes, OH_HEAP_SPACING) - shape.heap_bytes;
    if (result == CUDA_SUCCESS)
        windows = *reserved = window;
    else
        free(window);
    return oh_driver_status(
        result, "reserve addresses for the heaps (raise `ulimit -v`, or lower ONEHOP_HEAP_SIZE or ONEHOP_ANNEX_SIZE)");
}

onehop_status_t oh_window_acquire(uint64_t key, oh_window_shape_t shape, oh_window_t **acquired)
{
    pthread_mutex_lock(&windows_lock);
    oh_window_t *window = windows;
    while (window && window->key != key)
        window = window->next;
    onehop_status_t status = window ? ONEHOP_OK : reserve(key, shape, &window);
    if (window)
        window->n_users++;
    pthread_mutex_unlock(&windows_lock);
    *acquired = window;
    return status;
}

bool oh_window_is_shared(const oh_window_t *window)
{
    pthread_mutex_lock(&windows_lock);
    bool is_shared = window->n_users > 1;
    pthread_mutex_unlock(&windows_lock);
    return is_shared;
}

void oh_window_release(oh_window_t *window)
{
    if (!window)
        return;
    pthread_mutex_lock(&windows_lock);
    bool last = --window->n_users == 0;
    for (oh_window_t **place = &windows; last && *place; place = &(*place)->next)
        if (*place == window) {
            *place = window->next;
            break;
        }
    pthread_mutex_unlock(&windows_lock);
    if (!last)
        return;
    oh_window_unmap(window, 0, UINT64_MAX);
    oh_driver.cuMemAddressFree(window->reservation, reserved_bytes(window));
    free(window);
}

char *oh_window_slot(const oh_window_t *window, int slot)
{
    return (char *)(uintptr_t)slot_address(window, slot);
}

onehop_status_t oh_window_map(oh_window_t *window, int slot, uint64_t offset, CUmemGenericAllocationHandle allocation,
                              uint64_t bytes)
{
    mapping_t *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return OH_NO_HOST_MEMORY();
    pthread_mutex_lock(&window->lock);
    *mapping = (mapping_t){.earlier = window->last_mappings[slot], .offset = offset, .bytes = bytes};
    CUresult result = oh_driver.cuMemMap(slot_address(window, slot) + mapping->offset, bytes, 0, allocation, 0);
    if (result == CUDA_SUCCESS)
        window->last_mappings[slot] = mapping;
    else
        free(mapping);
    pthread_mutex_unlock(&window->lock);
    return oh_driver_status(result, "map a heap");
}

void oh_window_unmap_slot(oh_window_t *window, int slot, uint64_t start, uint64_t end)
{
    pthread_mutex_lock(&window->lock);
    for (mapping_t **place = &window->last_mappings[slot], *mapping; (mapping = *place);) {
        if (mapping->offset < start || mapping->offset >= end) {
            place = &mapping->earlier;
            continue;
        }
        oh_driver.cuMemUnmap(slot_address(window, slot) + mapping->offset, mapping->bytes);
        *place = mapping->earlier;
        free(mapping);
    }
    pthread_mutex_unlock(&window->lock);
}

void oh_window_unmap(oh_window_t *window, uint64_t start, uint64_t end)
{
    for (int slot = 0; slot < window->n_slots; slot++)
        oh_window_unmap_slot(window, slot, start, end);
}

/* Grants access on one thread at a time, and once for each GPU: the driver fails concurrent grants of one range. */
onehop_status_t oh_window_grant(oh_window_t *window, int slot, int ordinal)
{
    CUmemAccessDesc access = {.location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = ordinal},
                              .flags = CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    uint64_t gpu_bit = ordinal < 64 ? UINT64_C(1) << ordinal : 0;
    CUresult result = CUDA_SUCCESS;
    pthread_mutex_lock(&window->lock);
    mapping_t *last = window->last_mappings[slot];
    if (!(last->granted & gpu_bit))
        result = oh_driver.cuMemSetAccess(slot_address(window, slot) + last->offset, last->bytes, &access, 1);
    if (result == CUDA_SUCCESS)
        last->granted |= gpu_bit;
    pthread_mutex_unlock(&window->lock);
    return oh_driver_status(result, "give the GPU access to a heap");
}
