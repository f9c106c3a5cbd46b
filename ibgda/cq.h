/* What the host can learn about a QP from its CQ and its word `posted`, while kernels use them. The rest of the QP may
 * be in GPU memory, and these functions make no CUDA call. */
#ifndef ONEHOP_IBGDA_CQ_H
#define ONEHOP_IBGDA_CQ_H
#include "ibgda/gpu/qp.h"

#include <stdbool.h>

/* The low 16 bits of the `wqe_end` of the last WQE that a finished kernel can have posted. */
uint16_t oh_qp_last_posted(const oh_qp_state_t *qp);

/* Whether the WQE that ends at `wqe_end` has completed, with or without an error. */
bool oh_qp_has_completed(const oh_qp_state_t *qp, uint16_t wqe_end);

enum { OH_RETRIES_EXCEEDED = 0x15 }; /* the syndrome of a CQE whose peer never answered */

typedef struct {
    const char *operation, *meaning, *remedy;
    uint8_t syndrome, vendor_syndrome;
} oh_qp_error_t;

/* Whether the last posted WQE has failed. After one error every later WQE fails, so this detects any error, and it
 * reads only two words. */
bool oh_qp_is_broken(const oh_qp_state_t *qp);

/* Describes the first error of a broken QP. */
oh_qp_error_t oh_qp_error(const oh_qp_state_t *qp);

#endif
