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
    size_t n_blocks, room;
} oh_ledger_t;

#define OH_NO_ROOM UINT64_MAX

/* The lowest aligned offset, `least` or more, where `bytes` are free; or OH_NO_ROOM. */
uint64_t oh_ledger_find_room(const oh_ledger_t *ledger, uint64_t least, uint64_t alignment, uint64_t bytes);

/* Enters a block in a free range. False if the host is out of memory. */
bool oh_ledger_insert(oh_ledger_t *ledger, oh_block_t block);
oh_block_t *oh_ledger_block_at(const oh_ledger_t *ledger, uint64_t offset);
void oh_ledger_remove(oh_ledger_t *ledger, oh_block_t *block);

uint64_t oh_ledger_bytes_in(const oh_ledger_t *ledger, oh_block_state_t state);
void oh_ledger_clear(oh_ledger_t *ledger);

#endif
