/* Records which ranges of one PE's heap are taken. It uses no locks, no messages and no CUDA; blocks.c adds the
 * agreement between PEs. */
#ifndef ONEHOP_HOST_HEAP_ALLOCATOR_H
#define ONEHOP_HOST_HEAP_ALLOCATOR_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    OH_BLOCK_CLAIMED, /* reserved by an allocation that has not finished */
    OH_BLOCK_USER,
    OH_BLOCK_SCRATCH,
    OH_BLOCK_FREED, /* freed on this PE; another member may still put to it */
} oh_block_state_t;

typedef struct {
    uint64_t offset, bytes;
    oh_block_state_t state;
    int n_members, n_holders; /* the holders are the members that have not freed it */
    int *members;             /* world PEs; the allocator frees the list */
} oh_block_t;

typedef struct {
    uint64_t capacity;
    oh_block_t *blocks; /* sorted by offset; a pointer into the array lasts until the next change */
    size_t n_blocks, max_blocks;
} oh_allocator_t;

#define OH_NO_ROOM UINT64_MAX

/* Returns the lowest aligned offset, `min_offset` or above, at which `bytes` are free; or OH_NO_ROOM. */
uint64_t oh_allocator_find_room(const oh_allocator_t *allocator, uint64_t min_offset, uint64_t alignment,
                                uint64_t bytes);

/* Records a block in a free range. Returns false if the host is out of memory. */
bool oh_allocator_insert(oh_allocator_t *allocator, oh_block_t block);
oh_block_t *oh_allocator_block_at(const oh_allocator_t *allocator, uint64_t offset);
void oh_allocator_remove(oh_allocator_t *allocator, oh_block_t *block);

uint64_t oh_allocator_bytes_in(const oh_allocator_t *allocator, oh_block_state_t state);
void oh_allocator_clear(oh_allocator_t *allocator);

#endif
