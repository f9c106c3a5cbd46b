/* Making a team and its handle. */
#ifndef ONEHOP_HOST_TEAM_TEAM_H
#define ONEHOP_HOST_TEAM_TEAM_H
#include "host/world.h"

/* Makes the handle of a team whose party is set and whose scratch is filled. */
void oh_team_make_handle(onehop_team_t *team, char *scratch);

/* Gives the handle the world's queues, if the team spans NVLink domains and there are any. */
void oh_team_adopt_network(onehop_team_t *team);

/* Collective on `world_pes`, a list that it takes and frees, where this PE is number `pe`. `tag` is new, and the same
 * on all of them. */
onehop_status_t oh_team_new(oh_world_t *world, oh_call_t call, uint64_t tag, int *world_pes, int n_pes, int pe,
                            onehop_team_t **team);

/* Any team but the world's. It leaves the scratch to the caller. */
void oh_team_delete(onehop_team_t *team);

#endif
