/* The kernel that proves a network mode at start-up. It needs no kernel on its peers. */
#ifndef ONEHOP_COLLECTIVES_SELFTEST_H
#define ONEHOP_COLLECTIVES_SELFTEST_H
#include "collectives/kernels.h"
#ifdef __cplusplus
extern "C" {
#endif

enum { OH_PROBE_WORDS = 4 };

/* One for each queue, zeroed, at the same place in every heap. */
typedef struct {
    uint64_t sent[OH_PROBE_WORDS];
    /* Written by the queue with this number on the other PE. */
    struct oh_probe_target {
        uint64_t written[OH_PROBE_WORDS], signal, counter;
        uint32_t halves[2];
    } target;
    struct oh_probe_target read_back;
} oh_probe_t;

cudaError_t oh_preload_network_test(void);

/* Failures go to the health word of `dev` and of its queues. */
cudaError_t oh_launch_network_test(oh_launch_t launch, const onehop_dev_t *dev, oh_probe_t *probes, uint64_t seed);

#ifdef __cplusplus
}
#endif
#endif
