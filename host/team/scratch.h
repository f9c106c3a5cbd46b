/* A team's scratch in the heap: its size, its first content, and the team's pointers into it. */
#ifndef ONEHOP_HOST_TEAM_SCRATCH_H
#define ONEHOP_HOST_TEAM_SCRATCH_H
#include "host/world.h"

/* The size does not depend on the PEs' NVLink domains, so the world's scratch can be reserved before those are
 * known. */
uint64_t oh_scratch_bytes(const onehop_team_t *team);

/* Enqueues the writing of the scratch's first content on the library's stream. */
cudaError_t oh_scratch_fill(const onehop_team_t *team, char *scratch);

/* Points the team's handles into its scratch. */
void oh_scratch_adopt(onehop_team_t *team, char *scratch);

#endif
