/* What the host can tell of a queue from its rings, with no CUDA call, while kernels use it. */
#ifndef ONEHOP_IBGDA_CQ_H
#define ONEHOP_IBGDA_CQ_H
#include "ibgda/gpu/qp.h"

#include <stdbool.h>

/* The low bits of the ticket of the last request that a finished kernel can have posted. */
uint16_t oh_qp_last_posted(const oh_qp_state_t *qp);

/* Whether that request has completed, well or not. */
bool oh_qp_has_completed(const oh_qp_state_t *qp, uint16_t wqe_end);

enum { OH_RETRIES_EXCEEDED = 0x15 }; /* a syndrome */

typedef struct {
    const char *operation, *meaning, *remedy;
    uint8_t syndrome, vendor_syndrome;
} oh_qp_error_t;

/* Whether the last request that was rung for has failed, as all do after an error. It reads two words. */
bool oh_qp_is_broken(const oh_qp_state_t *qp);

/* The first error of a broken queue. */
oh_qp_error_t oh_qp_error(const oh_qp_state_t *qp);

#endif
