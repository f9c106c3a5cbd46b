/* The host's side of waits in kernels. It publishes the clock of their deadlines, warns of long waits, and fails the
 * world for a wait that can never end. It makes no CUDA call. */
#ifndef ONEHOP_HOST_FAILURE_LONG_WAIT_H
#define ONEHOP_HOST_FAILURE_LONG_WAIT_H
#include "base/error.h"
#include "base/gpu/health.h"

#include <stdatomic.h>
#include <stdbool.h>

typedef struct oh_world oh_world_t;

/* Only the control thread uses this struct, except that the recorder's writer thread owns the first four fields while
 * `is_ready` is set. */
typedef struct {
    oh_pe_list_t awaited;
    const char *unnamed; /* what is awaited, if no PE can be named */
    char call[96];
    uint32_t slots_gathered; /* a bit for each slot whose PE is in `awaited` */
    atomic_bool is_ready;
    uint64_t gather_deadline; /* not 0 while a warning is being put together */
    uint32_t warned_at;       /* by the clock in the table of long waits */
    /* By the table's clock: when each slot first reported a wait for a PE that is idle in finalize. */
    uint32_t hopeless_since[OH_LONG_WAIT_SLOTS];
} oh_long_waits_t;

/* Call it before kernels can see the table of long waits, and after that on the control thread. */
void oh_long_waits_update_clock(oh_world_t *world);

/* Runs on the control thread. Prepares the warning of a long wait, and fails the world for a wait that can never
 * end. */
void oh_long_waits_check(oh_world_t *world);

/* Whether a warning is ready, and logging that warning, which may stall. Any thread may call these. */
bool oh_long_waits_have_warning(const oh_world_t *world);
void oh_long_waits_warn(oh_world_t *world);

#endif
