/* A team's CUDA multicast object, which is bound to the team's Lamport slots. See docs/guide/multicast.md. */
#ifndef ONEHOP_HOST_TEAM_MULTICAST_H
#define ONEHOP_HOST_TEAM_MULTICAST_H
#include "host/world.h"

/* Collective. The team must not have run a call yet. Afterwards either all members have `multicast_slots`, or none has.
 * It returns an error only if the world has failed. */
onehop_status_t oh_multicast_open(onehop_team_t *team, oh_call_t call);

/* Leaves the team's object for oh_multicast_release_retired, since destroying a team makes no CUDA call. The caller
 * holds the world's lock. */
void oh_multicast_retire(onehop_team_t *team);
void oh_multicast_release_retired(oh_world_t *world);

#endif
