/* The host's side of the waits in kernels: it keeps their clock, and judges those that last. No CUDA call. */
#ifndef ONEHOP_HOST_FAILURE_LONG_WAIT_H
#define ONEHOP_HOST_FAILURE_LONG_WAIT_H
#include "base/error.h"
#include "base/gpu/health.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct oh_world oh_world_t;

/* The control thread's own, but for the first four fields while `is_ready`, which are then the logging thread's. */
typedef struct {
    oh_pe_list_t awaited;
    const char *unnamed; /* what is awaited, if no PE */
    char call[96];
    uint32_t slots_gathered; /* a bit each */
    atomic_bool is_ready;
    uint64_t gather_deadline;                    /* not 0 while a warning is being put together */
    uint32_t warned_at;                          /* by the board's clock */
    uint32_t hopeless_since[OH_LONG_WAIT_SLOTS]; /* by that clock: when a wait for a PE that is idle for good was first
                                                    seen */
} oh_long_waits_t;

/* Before kernels can see the board, and then on the control thread. */
void oh_long_waits_update_clock(oh_world_t *world);

/* On the control thread. Prepares a warning of a long wait, and fails the world for one that can never end. */
void oh_long_waits_check(oh_world_t *world);

/* On any thread: whether a warning is ready, and logging it, which may stall. */
bool oh_long_waits_have_warning(const oh_world_t *world);
void oh_long_waits_warn(oh_world_t *world);

#endif
