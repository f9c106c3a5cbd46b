/* A team's scratch in the heap: its size, its first content, and the handles that point into it. */
#ifndef ONEHOP_HOST_TEAM_SCRATCH_H
#define ONEHOP_HOST_TEAM_SCRATCH_H
#include "host/world.h"

/* It does not depend on where the PEs are, so the world's can be set aside before that is known. */
uint64_t oh_scratch_bytes(const onehop_team_t *team);

/* Enqueues the first content on the library's stream. */
cudaError_t oh_scratch_fill(const onehop_team_t *team, char *scratch);

/* Points the team's handles into its scratch. */
void oh_scratch_adopt(onehop_team_t *team, char *scratch);

#endif
