/* The launchers of the collectives with unequal parts. docs/internals/uneven-parts.md describes them. */
#ifndef ONEHOP_COLLECTIVES_UNEVEN_H
#define ONEHOP_COLLECTIVES_UNEVEN_H
#include "collectives/collectives.h"

#include <onehop.h>
#ifdef __cplusplus
extern "C" {
#endif

/* A block of the all-to-all keeps three tables in shared memory, with 16 bytes for each PE. */
enum { OH_MAX_ALLTOALLV_PES = 2048 };

typedef struct oh_uneven {
    /* For all-gather and reduce-scatter. The call moves only the first `longest` bytes of each part. Without `counts`,
     * it reduces `longest` bytes to PE `root`, which only the bulk protocol does. */
    const size_t *counts;
    uint32_t element_bytes;
    int root;
    uint64_t longest;
    uint64_t recorded_bytes; /* for the flight recorder; 0 for the all-to-all, whose sizes the host does not know */
    onehop_alltoallv_args_t alltoallv;
} oh_uneven_t;

/* The listed calls are all-gather and reduce-scatter, whose sizes the host lists. */
extern oh_kernels_t oh_listed_lamport_kernels, oh_listed_bulk_kernels, oh_listed_rail_kernels;
extern oh_kernels_t oh_alltoallv_kernels, oh_uneven_ll_kernels;

#ifdef __cplusplus
}
#endif
#endif
