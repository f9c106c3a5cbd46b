/* Agreeing on blocks of the heap, and giving them back. */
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

/* Collective. Takes the lowest range that is free on every member, and returns once all have filled it. `status` is
 * this PE's so far: if any has failed, all return that. */
onehop_status_t oh_block_allocate(const onehop_team_t *team, onehop_status_t status, oh_block_request_t request,
                                  char **block);

/* Waits for what the library's stream writes into a block. If that takes too long, the world fails. */
onehop_status_t oh_finish_filling(const onehop_team_t *team, const char *action);

/* Local. False if no block of that use starts there. */
bool oh_block_release(oh_world_t *world, const void *block, oh_block_state_t use);

#endif
