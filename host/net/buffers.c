/* Registering local buffers with the NIC, and keeping their table in GPU memory, which kernels search for an lkey. */
#include "host/net/network.h"
#include "host/world.h"

#if OH_HAS_LIBIBVERBS

static int claim_entry(oh_world_t *world)
{
    pthread_mutex_lock(&world->lock);
    int entry = __builtin_ctzll(~world->network.entries_taken);
    if (entry < OH_MAX_REGISTERED)
        world->network.entries_taken |= UINT64_C(1) << entry;
    pthread_mutex_unlock(&world->lock);
    return entry;
}

static void release_entry(oh_world_t *world, int entry)
{
    pthread_mutex_lock(&world->lock);
    world->network.entries_taken &= ~(UINT64_C(1) << entry);
    pthread_mutex_unlock(&world->lock);
}

static onehop_status_t write_table(const oh_world_t *world, void *field, const void *value, size_t bytes)
{
    return oh_runtime_status(cudaMemcpyAsync(field, value, bytes, cudaMemcpyHostToDevice, world->gpu.stream),
                             "write the table of buffers");
}

/* Writes the number of table entries that kernels must search. Threads take turns, or else an older and smaller number
 * could land last, and hide a buffer from some threads of a group. */
static onehop_status_t write_count(oh_world_t *world)
{
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&turn);
    uint32_t n_entries = (uint32_t)(64 - __builtin_clzll(world->network.entries_taken));
    onehop_status_t status = write_table(world, &world->network.endpoint->n_registered, &n_entries, sizeof n_entries);
    pthread_mutex_unlock(&turn);
    return status;
}

/* Writes a buffer's table entry while kernels may be searching the table. An entry matches no address while its `end`
 * is 0, so `end` is written last. */
static onehop_status_t publish(oh_world_t *world, const oh_registration_t *registration, bool on_gpu)
{
    oh_endpoint_t *endpoint = world->network.endpoint;
    oh_local_range_t range = {(uintptr_t)registration->buffer, 0, registration->mr.lkey, !on_gpu};
    uint64_t end = range.start + registration->bytes;
    OH_TRY(write_table(world, &endpoint->registered[registration->entry], &range, sizeof range));
    OH_TRY(write_table(world, &endpoint->registered[registration->entry].end, &end, sizeof end));
    OH_TRY(write_count(world));
    return oh_gpu_finish(&world->gpu, world->options.timeout, "write the table of buffers");
}

static onehop_status_t try_to_register(oh_world_t *world, oh_registration_t *registration, bool on_gpu)
{
    if ((registration->entry = claim_entry(world)) >= OH_MAX_REGISTERED)
        return OH_ERROR(ONEHOP_ERR_NOMEM, "%d buffers are registered already", OH_MAX_REGISTERED);
    onehop_status_t status = oh_mr_register(&world->network.nic, registration->buffer, registration->bytes,
                                            on_gpu ? OH_GPU_BUFFER : OH_HOST_BUFFER, &registration->mr);
    if (status == ONEHOP_OK)
        return publish(world, registration, on_gpu);
    release_entry(world, registration->entry);
    return status;
}

void oh_network_register(oh_world_t *world, oh_registration_t *registration, bool on_gpu)
{
    if (!world->network.is_up || oh_heap_contains(&world->heap, registration->buffer, registration->bytes))
        return;
    if (try_to_register(world, registration, on_gpu) != ONEHOP_OK && oh_options_are_verbose(&world->options))
        oh_warn("PE %d will stage the buffer at %p: %s", world->mesh.pe, (void *)registration->buffer, oh_message());
}

void oh_network_unregister(oh_world_t *world, oh_registration_t *registration)
{
    if (!registration->mr.handle)
        return;
    const uint64_t empty = 0;
    if (write_table(world, &world->network.endpoint->registered[registration->entry].end, &empty, sizeof empty) ==
            ONEHOP_OK &&
        oh_gpu_finish(&world->gpu, world->options.timeout, "write the table of buffers") == ONEHOP_OK)
        release_entry(world, registration->entry);
    if (world->control) /* a finished kernel's put may still be reading the buffer */
        oh_network_drain(world);
    oh_mr_deregister(&registration->mr);
}

#else

void oh_network_register(oh_world_t *world, oh_registration_t *registration, bool on_gpu)
{
    (void)world, (void)registration, (void)on_gpu;
}

void oh_network_unregister(oh_world_t *world, oh_registration_t *registration)
{
    (void)world, (void)registration;
}

#endif
