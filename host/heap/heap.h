/* Making each PE's heap and mapping it on the PEs of its NVLink domain. */
#ifndef ONEHOP_HOST_HEAP_HEAP_H
#define ONEHOP_HOST_HEAP_HEAP_H
#include "host/world.h"

enum { OH_BLOCK_ALIGNMENT = 256, OH_MAX_ALIGNMENT = 2 << 20 };

/* Collective. The heap has the size of its option, and after that `own_bytes` for the world itself. */
onehop_status_t oh_heap_open(oh_world_t *world, uint64_t own_bytes);
void oh_heap_close(oh_heap_t *heap);

/* The handle types by which this PE's memory reaches the rest of its domain. */
unsigned oh_heap_handle_types(const oh_world_t *world);

/* Collective. Maps each PE's allocation at `offset` in its annex, throughout its domain. After a failure the caller
 * unmaps that range. */
onehop_status_t oh_heap_extend(oh_world_t *world, uint64_t offset, CUmemGenericAllocationHandle allocation,
                               uint64_t bytes);

/* The distance from this PE's heap to a world PE's, or OH_NOT_MAPPED. */
int64_t oh_heap_offset_to(const oh_world_t *world, int world_pe);

#endif
