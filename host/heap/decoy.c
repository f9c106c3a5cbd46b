/* Maps the decoy. CUDA cannot swap a mapping in one step, cuMemUnmap waits for no kernel, and an access between the
 * unmap and the map destroys the context. So the GPU must be idle, and stay idle. Only the program knows when it
 * launches kernels. The swap therefore happens inside one of the program's calls, on the thread that attached, and
 * never in the background. */
#include "host/heap/decoy.h"

#include "base/deadline.h"
#include "base/system.h"
#include "host/world.h"

/* How long to wait for an idle GPU. onehop's own waits have ended by now, but a kernel of the program may be waiting
 * for its host code to learn of the failure. */
#define IDLE_TIMEOUT (2 * OH_SECOND)

/* One allocation is mapped about this many times to cover an annex. More mappings take the driver longer, and fewer
 * need more GPU memory. */
enum { MAPPINGS_PER_ANNEX = 256 };

typedef struct {
    CUmemGenericAllocationHandle allocation;
    uint64_t bytes;
} decoy_memory_t;

/* An id for the calling thread. Unlike a pthread_t, it is never reused for a later thread. */
static uint64_t this_thread(void)
{
    static _Atomic uint64_t n_threads;
    static _Thread_local uint64_t number;
    if (!number)
        number = ++n_threads;
    return number;
}

void oh_decoy_set_owner(oh_decoy_t *decoy)
{
    pthread_mutex_lock(&decoy->lock);
    decoy->owner_thread = this_thread();
    pthread_mutex_unlock(&decoy->lock);
}

void oh_decoy_close(oh_decoy_t *decoy)
{
    if (decoy->has_sync_thread)
        pthread_join(decoy->sync_thread, NULL);
    decoy->has_sync_thread = false;
}

static void *wait_for_gpu(void *context)
{
    oh_world_t *world = context;
    OH_ON_GPU(&world->gpu);
    world->heap.decoy.gpu = cudaDeviceSynchronize() == cudaSuccess ? OH_GPU_IDLE : OH_GPU_UNKNOWN;
    return NULL;
}

/* An earlier call's synchronization does not count, since the program may have launched more kernels since. */
static bool await_idle_gpu(oh_world_t *world)
{
    oh_decoy_t *decoy = &world->heap.decoy;
    if (decoy->has_sync_thread && decoy->gpu == OH_GPU_BUSY)
        return false;
    oh_decoy_close(decoy);
    decoy->gpu = OH_GPU_BUSY;
    decoy->has_sync_thread = oh_start_thread(&decoy->sync_thread, "onehop-decoy", wait_for_gpu, world) == ONEHOP_OK;
    uint64_t deadline = oh_deadline_in(IDLE_TIMEOUT);
    while (decoy->has_sync_thread && decoy->gpu == OH_GPU_BUSY && !oh_expired(deadline))
        oh_sleep(OH_MILLISECOND / 10);
    return decoy->gpu == OH_GPU_IDLE;
}

/* Allocates `granules`, or fewer if the GPU has no room. */
static onehop_status_t allocate_decoy(const oh_world_t *world, uint64_t granules, decoy_memory_t *memory)
{
    CUmemAllocationProp wanted = oh_gpu_allocation(&world->gpu, 0);
    CUresult result;
    do {
        memory->bytes = granules * world->heap.granularity;
        result = oh_driver.cuMemCreate(&memory->allocation, memory->bytes, &wanted, 0);
    } while (result == CUDA_ERROR_OUT_OF_MEMORY && (granules /= 2));
    return oh_driver_status(result, "allocate a decoy");
}

static onehop_status_t replace_annex(const oh_world_t *world, int slot, decoy_memory_t large, decoy_memory_t granule)
{
    const oh_heap_t *heap = &world->heap;
    oh_window_unmap_slot(heap->window, slot, heap->slot_bytes, UINT64_MAX);
    for (uint64_t left = heap->annex_used; left;) {
        decoy_memory_t memory = left >= large.bytes ? large : granule;
        OH_TRY(oh_window_map(heap->window, slot, heap->slot_bytes + heap->annex_used - left, memory.allocation,
                             memory.bytes));
        OH_TRY(oh_window_grant(heap->window, slot, world->gpu.ordinal));
        left -= memory.bytes;
    }
    return ONEHOP_OK;
}

static onehop_status_t replace_annexes(const oh_world_t *world)
{
    OH_ON_GPU(&world->gpu);
    OH_RELAX_CAPTURE_MODE();
    const oh_heap_t *heap = &world->heap;
    decoy_memory_t granule, large;
    OH_TRY(allocate_decoy(world, 1, &granule));
    uint64_t granules = heap->annex_used / heap->granularity / MAPPINGS_PER_ANNEX;
    bool has_large = granules > 1 && allocate_decoy(world, granules, &large) == ONEHOP_OK;
    onehop_status_t status = ONEHOP_OK;
    for (int pe = 0; pe < world->mesh.n_pes && status == ONEHOP_OK; pe++)
        if (pe != world->mesh.pe && heap->slots[pe] >= 0)
            status = replace_annex(world, heap->slots[pe], has_large ? large : granule, granule);
    oh_driver.cuMemRelease(granule.allocation);
    if (has_large)
        oh_driver.cuMemRelease(large.allocation);
    return status;
}

/* PEs that are threads of one process share their mappings. There, the mapping of a peer's buffer is also that peer's
 * own symmetric address, and must stay. */
static bool has_own_mappings_of_peers(const oh_world_t *world)
{
    for (int pe = 0; pe < world->mesh.n_pes; pe++)
        if (pe != world->mesh.pe && world->heap.slots[pe] >= 0)
            return !oh_window_is_shared(world->heap.window);
    return false;
}

void oh_decoy_replace_annexes(oh_world_t *world)
{
    oh_decoy_t *decoy = &world->heap.decoy;
    if (!world->heap.annex_used || !has_own_mappings_of_peers(world))
        return;
    oh_outcome_t failure = oh_outcome_of(ONEHOP_ERR_ABORTED); /* only to save the error message */
    pthread_mutex_lock(&decoy->lock);
    if (!decoy->is_in_place && decoy->owner_thread == this_thread() && await_idle_gpu(world)) {
        decoy->is_in_place = true;
        if (replace_annexes(world) != ONEHOP_OK)
            oh_warn("PE %d must launch nothing more that uses its peers' attached buffers, and finalize: %s",
                    world->mesh.pe, oh_message());
    }
    pthread_mutex_unlock(&decoy->lock);
    oh_raise(&failure);
}
