/* Compares a team's shape with the network's rails, and refuses what they do not allow. A member's place is its index
 * among the members of its NVLink domain. */
#include "host/team/rails.h"

#include "base/system.h"

#include <stdio.h>

bool oh_team_share_domain(const onehop_team_t *team, int a, int b)
{
    const int *world_pes = team->host_group.world_pes;
    return oh_heap_domain_of(&team->world->heap, world_pes[a]) == oh_heap_domain_of(&team->world->heap, world_pes[b]);
}

static bool are_connected(const onehop_team_t *team, int a, int b)
{
    return oh_network_connects(&team->world->network, team->host_group.world_pes[a], team->host_group.world_pes[b]);
}

int oh_team_count_in_domain(const onehop_team_t *team, int pe, int end)
{
    int count = 0;
    for (int other = 0; other < end; other++)
        count += oh_team_share_domain(team, other, pe);
    return count;
}

/* The member of `pe`'s domain whose place is that of `like`, or -1. */
static int counterpart(const onehop_team_t *team, int pe, int like)
{
    int place = oh_team_count_in_domain(team, like, like);
    for (int other = 0; other < team->host_group.n_pes; other++)
        if (oh_team_share_domain(team, other, pe) && place-- == 0)
            return other;
    return -1;
}

oh_team_rails_t oh_team_survey_rails(const onehop_team_t *team)
{
    const int n_pes = team->host_group.n_pes;
    bool has_one_rail = true;
    for (int pe = 0; pe < n_pes; pe++)
        has_one_rail &= are_connected(team, 0, pe);
    if (has_one_rail || oh_team_count_in_domain(team, 0, n_pes) == n_pes)
        return (oh_team_rails_t){.reach = OH_ALL_MEET};
    int in_smallest = 0;
    for (int pe = 0; pe < n_pes; pe++)
        if (oh_team_count_in_domain(team, pe, n_pes) < oh_team_count_in_domain(team, in_smallest, n_pes))
            in_smallest = pe;
    oh_team_rails_t rails = {.reach = OH_BY_DETOURS};
    for (int pe = 0; pe < n_pes; pe++) {
        const int other = counterpart(team, in_smallest, pe);
        if (other >= 0 && !are_connected(team, pe, other))
            return (oh_team_rails_t){OH_RAILS_CROSSED, {other, pe}};
        if (other < 0 && rails.reach == OH_BY_DETOURS)
            rails = (oh_team_rails_t){OH_ALONG_RAILS, {pe, in_smallest}};
    }
    return rails;
}

oh_detour_t oh_team_detour(const onehop_team_t *team, oh_rail_reach_t reach, int pe)
{
    const int me = team->host_group.pe;
    if (reach != OH_BY_DETOURS || oh_team_share_domain(team, me, pe))
        return (oh_detour_t){(uint16_t)pe, (uint16_t)me};
    return (oh_detour_t){(uint16_t)counterpart(team, pe, me), (uint16_t)counterpart(team, me, pe)};
}

bool oh_team_nic_reaches(const onehop_team_t *team, int pe)
{
    return are_connected(team, team->host_group.pe, pe);
}

onehop_status_t oh_team_check_rails(const onehop_team_t *team, const char *call, oh_rail_reach_t least)
{
    if (team->rails.reach <= least)
        return ONEHOP_OK;
    const int a = team->host_group.world_pes[team->rails.members[0]],
              b = team->host_group.world_pes[team->rails.members[1]];
    const oh_nic_address_t *nics = team->world->network.addresses;
    if (team->rails.reach == OH_RAILS_CROSSED)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "%s: PE %d (NIC %s) and PE %d (NIC %s) have the same place among the team's members on their "
                        "nodes, but cannot reach each other, because the network's rails are separate; give the team "
                        "the same NICs in the same order on every node",
                        call, a, nics[a].name, b, nics[b].name);
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                    "%s: PE %d (NIC %s) has no counterpart on the node of PE %d, which this call needs because the "
                    "network's rails are separate; give the team equally many members on every node",
                    call, a, nics[a].name, b);
}

onehop_status_t oh_team_check_nic(const onehop_team_t *team, const char *call, int pe)
{
    if (!team->dev.internal.qps || oh_team_nic_reaches(team, pe))
        return ONEHOP_OK;
    char caller[64];
    snprintf(caller, sizeof caller, "%s:", call);
    return oh_network_refuse_rail(team->world, caller, team->host_group.world_pes[pe]);
}
