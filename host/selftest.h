/* The self-test of the mapped links, which onehop_init runs. */
#ifndef ONEHOP_HOST_SELFTEST_H
#define ONEHOP_HOST_SELFTEST_H
#include "host/world.h"

/* Collective. Tests each mapped link with a real store, since PCIe access control (ACS) or an IOMMU can break peer
 * access that CUDA reports as working. `words` is symmetric, with one word for each PE. No kernel waits, so the test is
 * quick even on a GPU that processes take turns on. */
onehop_status_t oh_test_links(oh_world_t *world, uint64_t *words);

#endif
