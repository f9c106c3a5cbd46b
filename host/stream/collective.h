/* What the stream-ordered entry points of the collectives share. */
#ifndef ONEHOP_HOST_STREAM_COLLECTIVE_H
#define ONEHOP_HOST_STREAM_COLLECTIVE_H
#include "host/world.h"

/* A call of a stream-ordered entry point. */
typedef struct {
    const char *name; /* the entry point's name, for messages */
    onehop_team_t *team;
    cudaStream_t stream;
} oh_entry_t;

/* Refuses a team that spans NVLink domains and has no network, or whose reach is worse than `least`. */
onehop_status_t oh_check_reach(const onehop_team_t *team, const char *call, oh_rail_reach_t least);

/* Reads the caller's struct of arguments as oh_read_sized does, and refuses NULL. */
onehop_status_t oh_read_args(const oh_entry_t *entry, const char *type, const void *args, void *call, size_t size);

/* Refuses a type and an operation that make no reduction. */
onehop_status_t oh_check_reduction(const oh_entry_t *entry, onehop_dtype_t dtype, onehop_op_t op);

/* Refuses memory that the GPU cannot use, or that is misaligned. A buffer of 0 bytes always passes. */
onehop_status_t oh_check_buffer(const oh_entry_t *entry, const char *name, const void *buffer, uint64_t bytes,
                                size_t alignment);

static inline bool oh_overlap(const void *a, uint64_t a_bytes, const void *b, uint64_t b_bytes)
{
    return a && b && ((uintptr_t)b - (uintptr_t)a < a_bytes || (uintptr_t)a - (uintptr_t)b < b_bytes);
}

/* `checked` is the result of checking the arguments. Enqueues the call if that is ONEHOP_OK, and its refusal otherwise.
 * The caller sets the signature and the buffers of `call`. */
onehop_status_t oh_enqueue_collective(const oh_entry_t *entry, onehop_status_t checked, oh_stream_call_t call);

#endif
