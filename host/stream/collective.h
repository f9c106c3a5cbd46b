/* What the entry points of the collectives that move data share. */
#ifndef ONEHOP_HOST_STREAM_COLLECTIVE_H
#define ONEHOP_HOST_STREAM_COLLECTIVE_H
#include "host/world.h"

typedef struct {
    const char *name; /* of the entry point */
    onehop_team_t *team;
    cudaStream_t stream;
} oh_entry_t;

/* Refuses a team that spans NVLink domains and has no network. */
onehop_status_t oh_check_reach(const onehop_team_t *team, const char *call);

/* As oh_read_sized, and refuses NULL. */
onehop_status_t oh_read_args(const oh_entry_t *entry, const char *type, const void *args, void *call, size_t size);

/* Refuses memory that the GPU cannot use, or that is misaligned; with `bytes` of 0, nothing. */
onehop_status_t oh_check_buffer(const oh_entry_t *entry, const char *name, const void *buffer, uint64_t bytes,
                                size_t alignment);

static inline bool oh_overlap(const void *a, uint64_t a_bytes, const void *b, uint64_t b_bytes)
{
    return a && b && ((uintptr_t)b - (uintptr_t)a < a_bytes || (uintptr_t)a - (uintptr_t)b < b_bytes);
}

/* Enqueues a call whose arguments came to `checked`, or else its refusal. `norm` may be NULL. */
onehop_status_t oh_enqueue_collective(const oh_entry_t *entry, onehop_status_t checked, uint64_t signature, void *out,
                                      const void *in, const oh_norm_t *norm);

/* Whether the norm of such tokens needs the scratch's `sums`. */
bool oh_norm_uses_ll(const onehop_team_t *team, onehop_dtype_t dtype, uint64_t token_bytes);

#endif
