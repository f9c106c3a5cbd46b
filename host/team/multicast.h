/* A team's multicast object, which is bound to the slots of its sums. */
#ifndef ONEHOP_HOST_TEAM_MULTICAST_H
#define ONEHOP_HOST_TEAM_MULTICAST_H
#include "host/world.h"

/* Collective, on a team that has run no call. Afterwards all members have `multicast_slots` or none has. It fails only
 * if the world does. */
onehop_status_t oh_multicast_open(onehop_team_t *team, oh_call_t call);

/* Leaves the team's object to be released later, since destroying a team makes no CUDA call. Needs the world's lock. */
void oh_multicast_retire(onehop_team_t *team);
void oh_multicast_release_retired(oh_world_t *world);

#endif
