#ifndef ONEHOP_HOST_SELFTEST_H
#define ONEHOP_HOST_SELFTEST_H
#include "host/world.h"

/* Collective. Proves each mapped link with a real store, since ACS or an IOMMU can break peer access that CUDA reports
 * as fine. `words` has one for each PE. No kernel waits, so it is quick on a GPU that processes take turns on. */
onehop_status_t oh_test_links(oh_world_t *world, uint64_t *words);

#endif
