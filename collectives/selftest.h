/* The self-test that a network mode must pass at start-up. It is one-sided, so the peers need not run a kernel. */
#ifndef ONEHOP_COLLECTIVES_SELFTEST_H
#define ONEHOP_COLLECTIVES_SELFTEST_H
#include "collectives/kernels.h"
#ifdef __cplusplus
extern "C" {
#endif

enum { OH_PROBE_WORDS = 4 };

/* The test's memory for one QP. The array of probes starts zeroed, at the same offset in every PE's heap. */
typedef struct {
    uint64_t sent[OH_PROBE_WORDS];
    /* Written by the PE at the QP's other end, through its QP of the same `qp_index`. */
    struct oh_probe_target {
        uint64_t written[OH_PROBE_WORDS], signal, counter;
        uint32_t halves[2];
    } target;
    struct oh_probe_target read_back;
} oh_probe_t;

cudaError_t oh_preload_network_test(void);

/* Tests every QP of `dev`. A failure is recorded in the failure word that the QP's `health` points to. */
cudaError_t oh_launch_network_test(oh_launch_t launch, const onehop_dev_t *dev, oh_probe_t *probes, uint64_t seed);

#ifdef __cplusplus
}
#endif
#endif
