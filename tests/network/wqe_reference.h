#ifndef TESTS_NETWORK_WQE_REFERENCE_H
#define TESTS_NETWORK_WQE_REFERENCE_H
#include "ibgda/gpu/qp.h"
#ifdef __cplusplus
extern "C" {
#endif

/* The requests of a trial, in order. */
enum { WRITE, READ, FETCH_ADD, COMPARE_SWAP, SHORT_INLINE, LONG_INLINE, FENCED_INLINE, DUMP };
enum { MASKED_ADD = DUMP + 1, MASKED_SWAP, N_REQUESTS, RING_BLOCKS = 16 };

typedef struct {
    uint64_t first_index, remote, local, first_operand, second_operand;
    uint32_t qpn, rkey, lkey, bytes, short_bytes, long_bytes;
    unsigned char payload[OH_MAX_INLINE_BYTES];
} wqe_inputs_t;

/* Trial 0 has the inputs of the recorded bytes, and the others random ones. */
wqe_inputs_t wqe_inputs(int trial);

/* Ends the process unless the ring holds that trial's requests. */
void wqe_check(int trial, const oh_qp_state_t *ring);

#ifdef __cplusplus
}
#endif
#endif
