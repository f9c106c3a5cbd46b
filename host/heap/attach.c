/* onehop_attach and onehop_detach. They make a program's own allocations symmetric, by mapping them a second time in
 * the annex that follows each heap. */
#include "base/options/units.h"
#include "base/trace.h"
#include "host/failure/monitor.h"
#include "host/failure/recorder.h"
#include "host/heap/heap.h"
#include "host/net/network.h"
#include "host/world.h"

#include <inttypes.h>
#include <stdlib.h>

/* Waits for kernels and network requests, which use the memory keys and the mappings that are about to change. */
static onehop_status_t quiesce(oh_world_t *world)
{
    OH_TRY(oh_runtime_status(cudaDeviceSynchronize(), "wait for the GPU"));
    oh_monitor_collect(world);
    return oh_network_drain(world);
}

/* Agrees on `status`. On success, `*other` is the first PE whose `value` differs from PE 0's, or 0 if none does. */
static onehop_status_t compare(const oh_world_t *world, oh_call_t call, onehop_status_t status, uint64_t value,
                               int *other)
{
    uint64_t *values;
    status = oh_host_allgather_alloc(&world->team.host_group, call, status, (void **)&values, &value, sizeof value);
    *other = 0;
    for (int pe = world->mesh.n_pes - 1; status == ONEHOP_OK && pe > 0; pe--)
        *other = values[pe] != values[0] ? pe : *other;
    free(values);
    return status;
}

/* ---- Gaps ---- */

/* The lowest offset in the annex that has room for `bytes`; `annex_used` if no gap has room. */
static uint64_t find_room(const oh_heap_t *heap, uint64_t bytes)
{
    uint64_t found = heap->annex_used;
    for (const oh_attachment_t *above = heap->attachments; above; above = above->below) {
        uint64_t gap = above->below ? above->below->offset + above->below->bytes : 0;
        found = above->offset - gap >= bytes ? gap : found;
    }
    return found;
}

/* The list pointer that leads to the highest buffer at `offset` or below. */
static oh_attachment_t **find_attachment(oh_heap_t *heap, uint64_t offset)
{
    oh_attachment_t **entry = &heap->attachments;
    while (*entry && (*entry)->offset > offset)
        entry = &(*entry)->below;
    return entry;
}

static void unmap(const oh_heap_t *heap, uint64_t start, uint64_t end)
{
    oh_window_unmap(heap->window, heap->slot_bytes + start, heap->slot_bytes + end);
}

/* The NIC's MR cannot have a hole, so with a network each gap is padded with one granule, mapped repeatedly. */
static onehop_status_t create_gap_padding(oh_world_t *world)
{
    oh_heap_t *heap = &world->heap;
    if (!world->network.is_up || heap->gap_padding)
        return ONEHOP_OK;
    return oh_driver_status(oh_driver.cuMemCreate(&heap->gap_padding, heap->granularity, &heap->properties, 0),
                            "allocate what takes a detached buffer's place");
}

static onehop_status_t pad_gap(const oh_world_t *world, uint64_t start, uint64_t end)
{
    const oh_heap_t *heap = &world->heap;
    int slot = heap->slots[world->mesh.pe];
    for (uint64_t offset = start; offset < end; offset += heap->granularity) {
        OH_TRY(oh_window_map(heap->window, slot, heap->slot_bytes + offset, heap->gap_padding, heap->granularity));
        OH_TRY(oh_window_grant(heap->window, slot, world->gpu.ordinal));
    }
    return ONEHOP_OK;
}

/* Collective. Unmaps a range below `annex_used`. The NIC must release the range first, and reaches only the heap until
 * its MR is extended again. */
static onehop_status_t open_gap(oh_world_t *world, oh_call_t call, uint64_t start, uint64_t end)
{
    OH_TRY(oh_network_register_annex(world, call, 0));
    unmap(&world->heap, start, end);
    return ONEHOP_OK;
}

/* Collective. Pads the gap, and lets the NIC reach the attached buffers again. A failure fails the world, which cannot
 * go on without those buffers. */
static onehop_status_t close_gap(oh_world_t *world, oh_call_t call, uint64_t start, uint64_t end)
{
    if (!world->network.is_up)
        return ONEHOP_OK;
    OH_TRY(
        /* A late unmap by another PE of this process would remove the padding. */
        oh_host_agree(&world->team.host_group, call, ONEHOP_OK));
    onehop_status_t status = oh_host_agree(&world->team.host_group, call, pad_gap(world, start, end));
    if (status == ONEHOP_OK)
        status = oh_network_register_annex(world, call, world->heap.annex_used);
    return status == ONEHOP_OK ? status : oh_control_fail(world->control, status);
}

/* ---- Attaching ---- */

static const char *name_types(unsigned types)
{
    static const char *const names[] = {"CU_MEM_HANDLE_TYPE_NONE", "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR",
                                        "CU_MEM_HANDLE_TYPE_FABRIC",
                                        "CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR | CU_MEM_HANDLE_TYPE_FABRIC"};
    return names[!!(types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) + 2 * !!(types & CU_MEM_HANDLE_TYPE_FABRIC)];
}

static onehop_status_t check_properties(const oh_world_t *world, CUmemGenericAllocationHandle allocation)
{
    CUmemAllocationProp given = {0};
    const CUmemAllocationProp *heap = &world->heap.properties;
    OH_TRY(oh_driver_status(oh_driver.cuMemGetAllocationPropertiesFromHandle(&given, allocation),
                            "read the buffer's properties"));
    if (given.location.type != CU_MEM_LOCATION_TYPE_DEVICE || given.location.id != world->gpu.ordinal)
        return OH_ERROR(ONEHOP_ERR_INVALID, "onehop_attach: the buffer is not on this PE's GPU; create it on device %d",
                        world->gpu.ordinal);
    /* CUDA exports a range as a dma-buf only if its allocations have identical properties. */
    if (world->network.is_up && (given.requestedHandleTypes != heap->requestedHandleTypes ||
                                 given.allocFlags.gpuDirectRDMACapable != heap->allocFlags.gpuDirectRDMACapable ||
                                 given.allocFlags.compressionType != heap->allocFlags.compressionType))
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "onehop_attach: the NIC takes only a buffer that is made like the heap; create it with "
                        "requestedHandleTypes = %s, gpuDirectRDMACapable = %d and no compression",
                        name_types(heap->requestedHandleTypes), heap->allocFlags.gpuDirectRDMACapable);
    unsigned needed = oh_heap_handle_types(world);
    if (needed & ~(unsigned)given.requestedHandleTypes)
        return OH_ERROR(
            ONEHOP_ERR_INVALID,
            "onehop_attach: the buffer cannot be exported to the other PEs; create it with requestedHandleTypes = %s",
            name_types(needed));
    return ONEHOP_OK;
}

static onehop_status_t check_range(const oh_heap_t *heap, const void *buffer, size_t bytes)
{
    if ((uintptr_t)buffer - (uintptr_t)heap->base < heap->slot_bytes + heap->annex_bytes)
        return OH_ERROR(ONEHOP_ERR_INVALID, "onehop_attach: %p is a symmetric address already; use it as it is",
                        buffer);
    if (bytes == 0 || bytes % heap->granularity)
        return OH_ERROR(ONEHOP_ERR_INVALID, "onehop_attach: the size is %zu; make it a multiple of the granularity, %s",
                        bytes, oh_format_size(heap->granularity).text);
    CUdeviceptr start;
    size_t mapped;
    OH_TRY(oh_driver_status(oh_driver.cuMemGetAddressRange(&start, &mapped, (uintptr_t)buffer), "look up the buffer"));
    if (start != (uintptr_t)buffer || mapped != bytes)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "onehop_attach: the %zu bytes at %p are not one whole allocation; pass the %zu bytes at 0x%llx",
                        bytes, buffer, mapped, start);
    if (bytes > heap->annex_bytes - find_room(heap, bytes))
        return OH_ERROR(ONEHOP_ERR_NOMEM,
                        "onehop_attach: the annex has no room for %zu bytes, with buffers up to %" PRIu64
                        " of its %" PRIu64 "; raise option annex_size (ONEHOP_ANNEX_SIZE), or detach some",
                        bytes, (uint64_t)heap->annex_used, heap->annex_bytes);
    return ONEHOP_OK;
}

static onehop_status_t check_and_quiesce(oh_world_t *world, const void *buffer, size_t bytes,
                                         CUmemGenericAllocationHandle allocation)
{
    OH_TRY(check_range(&world->heap, buffer, bytes));
    OH_TRY(check_properties(world, allocation));
    return quiesce(world);
}

static onehop_status_t map_everywhere(oh_world_t *world, onehop_status_t status,
                                      CUmemGenericAllocationHandle allocation, uint64_t offset, size_t bytes)
{
    oh_heap_t *heap = &world->heap;
    int other;
    OH_TRY(compare(world, OH_CALL_ATTACH, status, bytes, &other));
    if (other)
        return OH_ERROR(
            ONEHOP_ERR_MISMATCH,
            "onehop_attach: the buffers of PE 0 and PE %d differ in size; give every PE one of the same size", other);
    bool is_in_gap = offset < heap->annex_used;
    if (is_in_gap)
        OH_TRY(open_gap(world, OH_CALL_ATTACH, offset, offset + bytes));
    status = oh_heap_extend(world, offset, allocation, bytes);
    if (status == ONEHOP_OK)
        status = oh_network_register_annex(world, OH_CALL_ATTACH, is_in_gap ? heap->annex_used : offset + bytes);
    if (status == ONEHOP_OK)
        return ONEHOP_OK;
    oh_outcome_t refusal = oh_outcome_of(status);
    unmap(heap, offset, offset + bytes);
    if (is_in_gap)
        OH_TRY(close_gap(world, OH_CALL_ATTACH, offset, offset + bytes));
    return oh_raise(&refusal);
}

static onehop_status_t attach(oh_world_t *world, void *buffer, size_t bytes, void **symmetric)
{
    OH_ON_GPU(&world->gpu);
    oh_heap_t *heap = &world->heap;
    oh_attachment_t *attachment = malloc(sizeof *attachment);
    CUmemGenericAllocationHandle allocation = 0;
    bool is_retained = oh_driver.cuMemRetainAllocationHandle(&allocation, buffer) == CUDA_SUCCESS;
    /* A bad argument's error goes to all PEs, or they would wait for this PE. */
    onehop_status_t status =
        !attachment  ? OH_NO_HOST_MEMORY()
        : !symmetric ? OH_ERROR(ONEHOP_ERR_INVALID, "onehop_attach: `symmetric` is NULL")
        : !is_retained
            ? OH_ERROR(
                  ONEHOP_ERR_INVALID,
                  "onehop_attach: %p is not memory of CUDA's VMM API; make the buffer with cuMemCreate and cuMemMap",
                  buffer)
            : check_and_quiesce(world, buffer, bytes, allocation);
    uint64_t offset = find_room(heap, bytes);
    status = map_everywhere(world, status, allocation, offset, bytes);
    if (is_retained)
        oh_driver.cuMemRelease(allocation);
    if (status != ONEHOP_OK || !attachment || !symmetric) {
        free(attachment);
        return status;
    }
    oh_attachment_t **entry = find_attachment(heap, offset);
    *attachment = (oh_attachment_t){.below = *entry, .offset = offset, .bytes = bytes};
    *entry = attachment;
    heap->annex_used = heap->attachments->offset + heap->attachments->bytes;
    oh_decoy_set_owner(&heap->decoy);
    *symmetric = heap->base + heap->slot_bytes + attachment->offset;
    return ONEHOP_OK;
}

/* ---- Detaching ---- */

/* Unmaps the highest buffer, and the gap below it. */
static onehop_status_t unmap_highest(oh_world_t *world)
{
    oh_heap_t *heap = &world->heap;
    const oh_attachment_t *next = heap->attachments->below;
    uint64_t used = next ? next->offset + next->bytes : 0;
    OH_TRY(oh_network_register_annex(world, OH_CALL_DETACH, used));
    unmap(heap, used, heap->annex_bytes);
    heap->annex_used = used;
    if (!next && heap->gap_padding) {
        oh_driver.cuMemRelease(heap->gap_padding);
        heap->gap_padding = 0;
    }
    return ONEHOP_OK;
}

static onehop_status_t unmap_lower(oh_world_t *world, uint64_t start, uint64_t end)
{
    OH_TRY(oh_host_agree(&world->team.host_group, OH_CALL_DETACH, create_gap_padding(world)));
    OH_TRY(open_gap(world, OH_CALL_DETACH, start, end));
    return close_gap(world, OH_CALL_DETACH, start, end);
}

static onehop_status_t detach(oh_world_t *world, const void *symmetric, size_t bytes)
{
    OH_ON_GPU(&world->gpu);
    oh_heap_t *heap = &world->heap;
    uint64_t offset = (uintptr_t)symmetric - (uintptr_t)heap->base - heap->slot_bytes;
    oh_attachment_t **entry = find_attachment(heap, offset),
                    *attachment = *entry && (*entry)->offset == offset ? *entry : NULL;
    onehop_status_t status =
        !attachment
            ? OH_ERROR(ONEHOP_ERR_INVALID,
                       "onehop_detach: %p is not an address that onehop_attach gave, or is detached already", symmetric)
        : attachment->bytes != bytes
            ? OH_ERROR(ONEHOP_ERR_INVALID, "onehop_detach: the size is %zu; pass the %" PRIu64 " that were attached",
                       bytes, attachment->bytes)
            : quiesce(world);
    int other;
    status = compare(world, OH_CALL_DETACH, status, offset, &other);
    if (status != ONEHOP_OK || !attachment)
        return status;
    if (other)
        return OH_ERROR(ONEHOP_ERR_MISMATCH,
                        "onehop_detach: PE 0 and PE %d name different buffers; detach in the same order on every PE",
                        other);
    OH_TRY(attachment == heap->attachments ? unmap_highest(world) : unmap_lower(world, offset, offset + bytes));
    *entry = attachment->below;
    free(attachment);
    /* The barrier ensures that on return no peer still maps the memory. */
    return oh_host_agree(&world->team.host_group, OH_CALL_DETACH, ONEHOP_OK);
}

/* ---- The calls ---- */

onehop_status_t onehop_attach(onehop_team_t *world, void *buffer, size_t bytes, void **symmetric)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(world);
    OH_TRY(oh_require_world(world, __func__, "all PEs take part, so pass the world"));
    OH_RECORD_CALL(world, "onehop_attach", bytes);
    return oh_monitor_final_status(world->world, attach(world->world, buffer, bytes, symmetric));
}

onehop_status_t onehop_detach(onehop_team_t *world, void *symmetric, size_t bytes)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(world);
    OH_TRY(oh_require_world(world, __func__, "all PEs take part, so pass the world"));
    OH_RECORD_CALL(world, "onehop_detach", bytes);
    return oh_monitor_final_status(world->world, detach(world->world, symmetric, bytes));
}
