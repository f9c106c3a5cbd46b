/* Which ranges of one PE's heap are taken. Plain bookkeeping: no locks, no messages, no CUDA. */
#ifndef ONEHOP_HOST_HEAP_ALLOCATOR_H
#define ONEHOP_HOST_HEAP_ALLOCATOR_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef enum {
    OH_BLOCK_CLAIMED, /* by a malloc that has not finished */
    OH_BLOCK_USER,
    OH_BLOCK_SCRATCH,
    OH_BLOCK_FREED, /* here; another member may still put to it */
} oh_block_state_t;

typedef struct {
    uint64_t offset, bytes;
    oh_block_state_t state;
    int n_members, n_holders; /* the holders are the members that have not freed it */
    int *members;             /* world PEs; the ledger frees the list */
} oh_block_t;

typedef struct {
    uint64_t capacity;
    oh_block_t *blocks; /* by offset; a pointer into it lasts until the next change */
    size_t n_blocks, max_blocks;
} oh_allocator_t;

#define OH_NO_ROOM UINT64_MAX

/* The lowest aligned offset, `least` or more, where `bytes` are free; or OH_NO_ROOM. */
uint64_t oh_allocator_find_room(const oh_allocator_t *allocator, uint64_t min_offset, uint64_t alignment,
                                uint64_t bytes);

/* Enters a block in a free range. False if the host is out of memory. */
bool oh_allocator_insert(oh_allocator_t *allocator, oh_block_t block);
oh_block_t *oh_allocator_block_at(const oh_allocator_t *allocator, uint64_t offset);
void oh_allocator_remove(oh_allocator_t *allocator, oh_block_t *block);

uint64_t oh_allocator_bytes_in(const oh_allocator_t *allocator, oh_block_state_t state);
void oh_allocator_clear(oh_allocator_t *allocator);

#endif
