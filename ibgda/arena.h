/* An arena of pinned host memory, which kernels reach at the same address as the host. CUDA takes milliseconds to pin
 * memory, so the arena pins whole slabs and divides them. */
#ifndef ONEHOP_IBGDA_ARENA_H
#define ONEHOP_IBGDA_ARENA_H
#include "base/error.h"

enum { OH_ARENA_LINE = 128 };

typedef struct {
    struct oh_slab *slabs;
    size_t next_slab_bytes; /* the least size of the next slab */
} oh_arena_t;

/* Pins the first slab ahead of its use, so that a failure returns a status and a message of its own. */
onehop_status_t oh_arena_prepare(oh_arena_t *arena);

/* Returns zeroed memory that shares no cache line with other allocations. On failure, returns NULL and sets this
 * thread's message. */
void *oh_arena_take(oh_arena_t *arena, size_t bytes, size_t alignment);
void oh_arena_free(oh_arena_t *arena);

#endif
