/* The arena of pinned host memory: pinning slabs, and dividing them. */
#include "ibgda/arena.h"

#include "base/driver.h"
#include "base/system.h"

#include <sys/mman.h>
#include <unistd.h>

/* A slab's header, which lies at the start of the slab. */
typedef struct oh_slab {
    struct oh_slab *next;
    size_t bytes;
    char *low, *high; /* the free range */
} slab_t;

/* Page-aligned allocations come from the top of the slab and small ones from the bottom, so small ones leave no
 * gaps. */
static char *carve(slab_t *slab, size_t bytes, size_t alignment)
{
    size_t gap = alignment > OH_ARENA_LINE ? ((uintptr_t)slab->high - bytes) % alignment : 0;
    if (bytes + gap > (size_t)(slab->high - slab->low))
        return NULL;
    if (alignment > OH_ARENA_LINE)
        return slab->high -= bytes + gap;
    slab->low += bytes;
    return slab->low - bytes;
}

static onehop_status_t pin(void *memory, size_t bytes)
{
    /* Without this, a write after a fork could copy the page, and leave the NIC with the old one. */
    if (madvise(memory, bytes, MADV_DONTFORK) != 0)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "cannot keep the network's queues from child processes");
    OH_TRY(oh_runtime_status(cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable),
                             "pin host memory for the network's queues"));
    void *on_gpu = NULL;
    onehop_status_t status =
        oh_runtime_status(cudaHostGetDevicePointer(&on_gpu, memory, 0), "find the network's queues on the GPU");
    if (status == ONEHOP_OK && on_gpu != memory)
        status = OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "the GPU cannot reach pinned host memory at its own address");
    if (status != ONEHOP_OK)
        oh_runtime_succeeds(cudaHostUnregister(memory));
    return status;
}

/* Slabs come from mmap, not from CUDA, which may free its own memory at exit while onehop's threads still read it. */
static onehop_status_t add_slab(oh_arena_t *arena, size_t room)
{
    size_t bytes = oh_round_up(OH_ARENA_LINE + room, (size_t)sysconf(_SC_PAGESIZE));
    char *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED)
        return OH_NO_HOST_MEMORY();
    onehop_status_t status = pin(memory, bytes);
    if (status != ONEHOP_OK) {
        munmap(memory, bytes);
        return status;
    }
    *(slab_t *)memory = (slab_t){arena->slabs, bytes, memory + OH_ARENA_LINE, memory + bytes};
    arena->slabs = (slab_t *)memory;
    return ONEHOP_OK;
}

onehop_status_t oh_arena_prepare(oh_arena_t *arena)
{
    return add_slab(arena, arena->next_slab_bytes);
}

void *oh_arena_take(oh_arena_t *arena, size_t bytes, size_t alignment)
{
    bytes = oh_round_up(bytes, OH_ARENA_LINE);
    char *taken = arena->slabs ? carve(arena->slabs, bytes, alignment) : NULL;
    if (taken || add_slab(arena, OH_MAX(arena->next_slab_bytes, alignment + bytes)) != ONEHOP_OK)
        return taken;
    return carve(arena->slabs, bytes, alignment);
}

void oh_arena_free(oh_arena_t *arena)
{
    while (arena->slabs) {
        slab_t *slab = arena->slabs;
        arena->slabs = slab->next;
        cudaHostUnregister(slab);
        munmap(slab, slab->bytes);
    }
}
