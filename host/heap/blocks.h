/* Allocating a block at the same offset on every member of a team, and freeing it. */
#ifndef ONEHOP_HOST_HEAP_BLOCKS_H
#define ONEHOP_HOST_HEAP_BLOCKS_H
#include "host/world.h"

typedef struct {
    oh_call_t call;
    uint64_t bytes, alignment;
    oh_block_state_t use; /* OH_BLOCK_USER or OH_BLOCK_SCRATCH */
    /* Enqueues the block's first content on the library's stream; NULL for zeros. */
    cudaError_t (*fill)(const onehop_team_t *team, char *block);
} oh_block_request_t;

/* Collective. Takes the lowest range that is free on every member, and returns once all members have filled it.
 * `status` is this PE's status so far: if any member has failed, all return that member's failure. */
onehop_status_t oh_block_allocate(const onehop_team_t *team, onehop_status_t status, oh_block_request_t request,
                                  char **block);

/* Waits until the library's stream has filled a block. A timeout fails the world. */
onehop_status_t oh_finish_filling(const onehop_team_t *team, const char *action);

/* Local. Returns false if no block in the state `use` starts at `block`. */
bool oh_block_release(oh_world_t *world, const void *block, oh_block_state_t use);

#endif
