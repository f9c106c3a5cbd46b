/* The address range in which a process maps the heaps of its NVLink domain, each in a slot of one size. PEs that are
 * threads of one process share it, because two mappings of one allocation are not coherent within a kernel. */
#ifndef ONEHOP_HOST_WINDOW_H
#define ONEHOP_HOST_WINDOW_H
#include "base/driver.h"

typedef struct oh_window oh_window_t;

/* Finds this process's window with `key`, or reserves it. */
onehop_status_t oh_window_acquire(uint64_t key, int n_slots, uint64_t slot_bytes, uint64_t alignment,
                                  oh_window_t **window);

/* The last user unmaps everything. NULL is allowed. */
void oh_window_release(oh_window_t *window);

char *oh_window_slot(const oh_window_t *window, int slot);
uint64_t oh_window_stride(const oh_window_t *window); /* from one slot to the next */

/* The mapping keeps the allocation alive, so the caller may release its handle. */
onehop_status_t oh_window_map(oh_window_t *window, int slot, uint64_t offset, CUmemGenericAllocationHandle allocation,
                              uint64_t bytes);

/* Unmaps, in every slot, what starts from offset `start` up to `end`. */
void oh_window_unmap(oh_window_t *window, uint64_t start, uint64_t end);

/* Lets a GPU read and write a slot's latest mapping. */
onehop_status_t oh_window_grant(oh_window_t *window, int slot, int ordinal);

#endif
