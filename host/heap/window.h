/* The window: the address range in which a process maps the heaps of its NVLink domain, each in a slot of equal size.
 * PEs that are threads of one process share the window, because two mappings of one allocation are not coherent within
 * a kernel. */
#ifndef ONEHOP_HOST_HEAP_WINDOW_H
#define ONEHOP_HOST_HEAP_WINDOW_H
#include "base/driver.h"

typedef struct oh_window oh_window_t;

typedef struct {
    int n_slots;
    uint64_t heap_bytes, annex_bytes; /* of each slot; the annex starts at a multiple of OH_HEAP_SPACING */
    uint64_t alignment;
} oh_window_shape_t;

/* Finds this process's window with `key`, or reserves it. */
onehop_status_t oh_window_acquire(uint64_t key, oh_window_shape_t shape, oh_window_t **window);

/* Whether another PE of this process uses the window too. */
bool oh_window_is_shared(const oh_window_t *window);

/* The last user unmaps everything. NULL is allowed. */
void oh_window_release(oh_window_t *window);

char *oh_window_slot(const oh_window_t *window, int slot);
uint64_t oh_window_stride(const oh_window_t *window); /* from one slot to the next */

/* The mapping keeps the allocation alive, so the caller may release its handle. */
onehop_status_t oh_window_map(oh_window_t *window, int slot, uint64_t offset, CUmemGenericAllocationHandle allocation,
                              uint64_t bytes);

/* Unmaps the mappings that start at offsets from `start` up to `end`, in one slot or in all slots. */
void oh_window_unmap_slot(oh_window_t *window, int slot, uint64_t start, uint64_t end);
void oh_window_unmap(oh_window_t *window, uint64_t start, uint64_t end);

/* Lets a GPU read and write a slot's latest mapping. */
onehop_status_t oh_window_grant(oh_window_t *window, int slot, int ordinal);

#endif
