/* What the host can tell of a queue from its rings, with no CUDA call, while kernels use it. */
#ifndef ONEHOP_IBGDA_COMPLETIONS_H
#define ONEHOP_IBGDA_COMPLETIONS_H
#include "ibgda/gpu/qp.h"

#include <stdbool.h>

/* The low bits of the ticket of the last request that a finished kernel can have posted. */
uint16_t oh_ring_last_posted(const oh_send_queue_t *ring);

/* Whether that request has completed, well or not. */
bool oh_ring_has_completed(const oh_send_queue_t *ring, uint16_t ticket);

enum { OH_RETRIES_EXCEEDED = 0x15 }; /* a syndrome */

typedef struct {
    const char *request, *meaning, *remedy;
    uint8_t syndrome, vendor_syndrome;
} oh_ring_error_t;

/* Whether the last request that was rung for has failed, as all do after an error. It reads two words. */
bool oh_ring_is_broken(const oh_send_queue_t *ring);

/* The first error of a broken queue. */
oh_ring_error_t oh_ring_error(const oh_send_queue_t *ring);

#endif
