/* Enqueues a stream-ordered collective in its place among the earlier ones. */
#ifndef ONEHOP_HOST_STREAM_SEQUENCE_H
#define ONEHOP_HOST_STREAM_SEQUENCE_H
#include "host/stream/collective.h"

typedef struct {
    oh_admission_client_t *client; /* of the team or the MoE object */
    float share;                   /* of this PE's room on the GPU that the call holds while it waits for peers */
    cudaError_t (*launch)(oh_launch_t config, const void *arguments);
    const void *arguments;
} oh_sequenced_call_t;

/* With the GPU current. A call that CUDA refuses fails the world, since this PE's next call would pair with it on the
 * peers; but not in a capture that has been invalidated, whose graph never runs. `is_captured` may be NULL. */
onehop_status_t oh_enqueue_in_sequence(const oh_entry_t *entry, const oh_sequenced_call_t *call, bool *is_captured);

/* Enqueues, in the place of a call that was refused with `status`, a kernel that notes the refusal. Returns `status`
 * with its message, unless the world fails. */
onehop_status_t oh_enqueue_refusal(const oh_entry_t *entry, const oh_sequenced_call_t *note, onehop_status_t status);

#endif
