/* NVSHMEM's symmetric memory and registered buffers. */
#include "compat/layer.h"

#include <inttypes.h>

typedef struct range {
    struct range *next;
    void *start;
    size_t bytes;
} range_t;

/* The native heap also holds the scratch space that is reserved for teams. So the layer counts the program's own blocks
 * against NVSHMEM_SYMMETRIC_SIZE. */
static range_t *blocks, *buffers;
static uint64_t allocated_bytes;

static void add_range(const char *call, range_t **list, void *start, size_t bytes)
{
    range_t *range = malloc(sizeof *range);
    if (!range) {
        oh_report_error(0, call, "the host is out of memory");
        oh_end_job();
    }
    *range = (range_t){*list, start, bytes};
    *list = range;
}

/* Returns the length of the removed range, or 0 if no range starts at `start`. */
static size_t remove_range(range_t **list, const void *start)
{
    while (*list && (*list)->start != start)
        list = &(*list)->next;
    range_t *range = *list;
    if (!range)
        return 0;
    size_t bytes = range->bytes;
    *list = range->next;
    free(range);
    return bytes;
}

void oh_clear_memory_lists(void)
{
    while (blocks)
        remove_range(&blocks, blocks->start);
    while (buffers)
        remove_range(&buffers, buffers->start);
    allocated_bytes = 0;
}

static void *allocate(const char *call, size_t alignment, size_t bytes)
{
    onehop_team_t *world = oh_ready_world(call);
    if (bytes == 0)
        return NULL;
    oh_nvshmem_host_quiet((oh_nvshmem_call_t){.name = call}); /* nvshmem_malloc includes a barrier */
    void *block = NULL;
    /* Every PE makes the collective call, even for a size over the limit, so that a disagreement about the size is
     * reported. */
    onehop_status_t status = onehop_malloc_aligned(world, alignment, bytes, &block);
    if (status == ONEHOP_OK && bytes <= oh_layer.settings.symmetric_bytes - allocated_bytes) {
        add_range(call, &blocks, block, bytes);
        allocated_bytes += bytes;
        return block;
    }
    if (status == ONEHOP_OK || status == ONEHOP_ERR_NOMEM) {
        onehop_free(world, block);
        oh_report_error(0, call,
                        "the heap has no room for %zu bytes, with %" PRIu64 " of %" PRIu64
                        " in use; raise NVSHMEM_SYMMETRIC_SIZE",
                        bytes, allocated_bytes, oh_layer.settings.symmetric_bytes);
    } else if (oh_error_code_of(call, status) != NVSHMEMX_ERROR_INVALID_VALUE) {
        oh_end_job();
    }
    return NULL;
}

void *nvshmem_malloc(size_t size)
{
    return allocate(__func__, 1, size);
}

/* onehop_malloc zeroes every block. */
void *nvshmem_calloc(size_t count, size_t size)
{
    size_t bytes;
    return allocate(__func__, 1, __builtin_mul_overflow(count, size, &bytes) ? SIZE_MAX : bytes);
}

void *nvshmem_align(size_t alignment, size_t size)
{
    return allocate(__func__, alignment, size);
}

void nvshmem_free(void *ptr)
{
    if (!ptr || oh_layer.is_forked)
        return;
    onehop_team_t *world = oh_ready_world(__func__);
    size_t bytes = remove_range(&blocks, ptr);
    if (!bytes) {
        oh_report_error(0, __func__, "%p is not a block from nvshmem_malloc, or is freed already", ptr);
        oh_end_job();
    }
    oh_nvshmem_host_barrier((oh_nvshmem_call_t){.name = __func__}, NVSHMEM_TEAM_WORLD);
    oh_require(__func__, onehop_free(world, ptr));
    allocated_bytes -= bytes;
}

void *oh_nvshmem_host_ptr(const void *symmetric, int pe)
{
    return oh_layer.is_on_gpu ? onehop_peer_ptr(oh_layer.world, symmetric, pe) : NULL;
}

int nvshmemx_buffer_register(void *addr, size_t length)
{
    int code = oh_error_code_of(__func__, onehop_register(oh_ready_world(__func__), addr, length));
    if (code == NVSHMEMX_SUCCESS)
        add_range(__func__, &buffers, addr, length);
    return code;
}

int nvshmemx_buffer_unregister(void *addr)
{
    oh_nvshmem_host_quiet((oh_nvshmem_call_t){.name = __func__});
    remove_range(&buffers, addr);
    return oh_error_code_of(__func__, onehop_unregister(oh_layer.world, addr));
}

void nvshmemx_buffer_unregister_all(void)
{
    while (buffers)
        nvshmemx_buffer_unregister(buffers->start);
}

void *nvshmemx_buffer_register_symmetric(void *buffer, size_t size, int flags)
{
    (void)flags; /* NVSHMEM defines no flags */
    void *symmetric = NULL;
    oh_error_code_of(__func__, onehop_attach(oh_ready_world(__func__), buffer, size, &symmetric));
    return symmetric;
}

int nvshmemx_buffer_unregister_symmetric(void *ptr, size_t size)
{
    return oh_error_code_of(__func__, onehop_detach(oh_ready_world(__func__), ptr, size));
}
