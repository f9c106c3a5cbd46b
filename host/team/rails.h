/* What a team can do on a network whose rails are separate. See docs/internals/separate-rails.md. */
#ifndef ONEHOP_HOST_TEAM_RAILS_H
#define ONEHOP_HOST_TEAM_RAILS_H
#include "host/world.h"

bool oh_team_share_domain(const onehop_team_t *team, int a, int b);

/* Counts the members below `end` in the NVLink domain of member `pe`. */
int oh_team_count_in_domain(const onehop_team_t *team, int pe, int end);

oh_team_rails_t oh_team_survey_rails(const onehop_team_t *team);

/* The way of the messages between this PE and member `pe`. `reach` is from the team's survey. */
oh_detour_t oh_team_detour(const onehop_team_t *team, oh_rail_reach_t reach, int pe);

/* Whether this PE's NIC reaches the NIC of member `pe`. The team must have a network. */
bool oh_team_nic_reaches(const onehop_team_t *team, int pe);

/* Refuses a collective that needs better reach than the team has. `least` is OH_BY_DETOURS if every member sends to
 * every other, and OH_ALONG_RAILS if only the owners of a shard send to each other. */
onehop_status_t oh_team_check_rails(const onehop_team_t *team, const char *call, oh_rail_reach_t least);

/* Refuses a call that would go through the NICs to member `pe`, if they do not reach each other. */
onehop_status_t oh_team_check_nic(const onehop_team_t *team, const char *call, int pe);

#endif
