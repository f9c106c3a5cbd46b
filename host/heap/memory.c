/* The API's memory calls: malloc, free, peer pointers and registration. */
#include "host/heap/memory.h"
#include "base/trace.h"
#include "device/layout.h"
#include "host/failure/monitor.h"
#include "host/failure/recorder.h"
#include "host/heap/blocks.h"
#include "host/heap/heap.h"
#include "host/net/network.h"
#include "host/world.h"

#include <stdlib.h>

onehop_status_t onehop_malloc_aligned(onehop_team_t *team, size_t alignment, size_t bytes, void **ptr)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    oh_monitor_collect(team->world);
    OH_RECORD_CALL(team, "onehop_malloc", bytes);
    onehop_status_t status = ONEHOP_OK; /* a bad argument's error goes to all members, or they would wait for this PE */
    if (!ptr)
        status = OH_ERROR(ONEHOP_ERR_INVALID, "onehop_malloc: `ptr` is NULL");
    else if (__builtin_popcountll(alignment) != 1 || alignment > OH_MAX_ALIGNMENT)
        status = OH_ERROR(ONEHOP_ERR_INVALID,
                          "onehop_malloc_aligned: the alignment is %zu; it must be a power of two, at most 2 MiB",
                          alignment);
    oh_block_request_t request = {OH_CALL_MALLOC, bytes,
                                  alignment < OH_BLOCK_ALIGNMENT ? OH_BLOCK_ALIGNMENT : alignment, OH_BLOCK_USER, NULL};
    return oh_monitor_final_status(team->world, oh_block_allocate(team, status, request, (char **)ptr));
}

onehop_status_t onehop_malloc(onehop_team_t *team, size_t bytes, void **ptr)
{
    return onehop_malloc_aligned(team, OH_BLOCK_ALIGNMENT, bytes, ptr);
}

onehop_status_t onehop_free(onehop_team_t *team, void *ptr)
{
    OH_TRACE_CALL();
    if (team && oh_is_inherited(team->world))
        return ONEHOP_OK;
    OH_REQUIRE_GPU(team);
    if (!ptr || oh_block_release(team->world, ptr, OH_BLOCK_USER))
        return ONEHOP_OK;
    return OH_ERROR(ONEHOP_ERR_INVALID,
                    "onehop_free: %p is not a block from this world's onehop_malloc, or is freed already", ptr);
}

void *onehop_peer_ptr(const onehop_team_t *team, const void *symmetric, int pe)
{
    if (!team || pe < 0 || pe >= team->host_group.n_pes || !oh_heap_contains(&team->world->heap, symmetric, 1))
        return NULL;
    int64_t offset = oh_heap_offset_to(team->world, team->host_group.world_pes[pe]);
    return offset == OH_NOT_MAPPED ? NULL : (char *)symmetric + offset;
}

/* ---- Registered buffers ---- */

static bool add_registration(oh_world_t *world, oh_registration_t *new)
{
    pthread_mutex_lock(&world->lock);
    const oh_registration_t *other = world->registrations;
    while (other && (other->buffer + other->bytes <= new->buffer || new->buffer + new->bytes <= other->buffer))
        other = other->next;
    if (!other) {
        new->next = world->registrations;
        world->registrations = new;
    }
    pthread_mutex_unlock(&world->lock);
    return !other;
}

static onehop_status_t prepare(oh_world_t *world, oh_registration_t *registration)
{
    OH_ON_GPU(&world->gpu);
    OH_RELAX_CAPTURE_MODE();
    struct cudaPointerAttributes attributes;
    OH_TRY(oh_runtime_status(cudaPointerGetAttributes(&attributes, registration->buffer), "look up the buffer"));
    if (attributes.type == cudaMemoryTypeUnregistered) {
        OH_TRY(oh_runtime_status(cudaHostRegister(registration->buffer, registration->bytes,
                                                  cudaHostRegisterMapped | cudaHostRegisterPortable),
                                 "pin the buffer"));
        registration->pinned_by_us = true;
    }
    /* The NIC does not register managed memory, which moves, or the memory of another GPU, which it is not near. */
    bool on_gpu = attributes.type == cudaMemoryTypeDevice;
    if (on_gpu ? attributes.device == world->gpu.ordinal : attributes.type != cudaMemoryTypeManaged)
        oh_network_register(world, registration, on_gpu);
    return ONEHOP_OK;
}

static onehop_status_t unregister(oh_world_t *world, const void *buffer)
{
    pthread_mutex_lock(&world->lock);
    oh_registration_t **place = &world->registrations;
    while (*place && (*place)->buffer != buffer)
        place = &(*place)->next;
    oh_registration_t *found = *place;
    if (found)
        *place = found->next;
    pthread_mutex_unlock(&world->lock);
    if (!found)
        return OH_ERROR(ONEHOP_ERR_INVALID, "onehop_unregister: no registered buffer starts at %p", buffer);
    OH_ON_GPU(&world->gpu);
    OH_RELAX_CAPTURE_MODE();
    oh_network_unregister(world, found);
    bool pinned = found->pinned_by_us;
    free(found);
    return pinned ? oh_runtime_status(cudaHostUnregister((void *)buffer), "unpin the buffer") : ONEHOP_OK;
}

onehop_status_t onehop_register(onehop_team_t *team, void *buffer, size_t bytes)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    OH_REQUIRE(buffer);
    if (bytes == 0 || bytes > UINTPTR_MAX - (uintptr_t)buffer)
        return OH_ERROR(ONEHOP_ERR_INVALID, "onehop_register: %zu is not the length of a buffer", bytes);
    oh_registration_t *registration = malloc(sizeof *registration);
    if (!registration)
        return OH_NO_HOST_MEMORY();
    *registration = (oh_registration_t){.buffer = buffer, .bytes = bytes};
    if (!add_registration(team->world, registration)) {
        free(registration);
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "onehop_register: the %zu bytes at %p overlap a registered buffer; unregister that first",
                        bytes, buffer);
    }
    onehop_status_t status = prepare(team->world, registration);
    if (status != ONEHOP_OK)
        unregister(team->world, buffer);
    return status;
}

onehop_status_t onehop_unregister(onehop_team_t *team, void *buffer)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    return unregister(team->world, buffer);
}

void oh_unregister_all(oh_world_t *world)
{
    while (world->registrations)
        unregister(world, world->registrations->buffer);
}
