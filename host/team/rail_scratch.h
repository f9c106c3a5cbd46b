/* The scratch of the rail protocol, on which a team across NVLink domains runs its stream-ordered collectives. */
#ifndef ONEHOP_HOST_TEAM_RAIL_SCRATCH_H
#define ONEHOP_HOST_TEAM_RAIL_SCRATCH_H
#include "device/protocol/rail/layout.h"

#include <cuda_runtime_api.h>

typedef struct {
    int n_pes, n_domains, largest_domain;
    oh_domains_t own;
} oh_team_shape_t;

/* Divides `bytes` at `memory`. The result lacks `has_narrow_sums`. */
oh_rail_scratch_t oh_rail_scratch_in(char *memory, uint64_t bytes, const oh_team_shape_t *shape);

/* Enqueues the first contents. `descriptor` is a host copy, with its tables. */
cudaError_t oh_rail_scratch_fill(const oh_rail_scratch_t *scratch, const oh_team_shape_t *shape,
                                 const oh_team_descriptor_t *descriptor, cudaStream_t stream);

#endif
