/* The host's side of the waits in kernels: it keeps their clock, and judges those that last. No CUDA call. */
#ifndef ONEHOP_HOST_FAILURE_LONG_WAIT_H
#define ONEHOP_HOST_FAILURE_LONG_WAIT_H
#include "host/world.h"

/* Before kernels can see the board, and then on the control thread. */
void oh_long_waits_update_clock(oh_world_t *world);

/* On the control thread. Prepares a warning of a long wait, and fails the world for one that can never end. */
void oh_long_waits_check(oh_world_t *world);

/* On any thread: whether a warning is ready, and logging it, which may stall. */
bool oh_long_waits_have_warning(const oh_world_t *world);
void oh_long_waits_warn(oh_world_t *world);

#endif
