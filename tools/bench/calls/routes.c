/* Finds PE 0's first peer over NVLink, and its first peer over the network. */
#include "routes.h"

#include <stdlib.h>

/* The first peer of each kind, or 0 if there is none. */
typedef struct {
    int same_gpu, other_gpu, network;
} first_peers_t;

static first_peers_t first_peers_of_pe_0(const pe_t *pe)
{
    first_peers_t mine = {0};
    for (int peer = pe->n_pes - 1; peer > 0; peer--) {
        if (!pe->places[peer].is_mapped)
            mine.network = pe_reaches(pe, peer) ? peer : mine.network;
        else if (pe->places[peer].gpu == pe->places[0].gpu)
            mine.same_gpu = peer;
        else
            mine.other_gpu = peer;
    }
    first_peers_t *all = pe_gather(pe, &mine, sizeof mine), first = all[0];
    free(all);
    return first;
}

/* Returns the team of this PE's NVLink domain. The node's team would not do, because a domain may span several
 * nodes. */
static onehop_team_t *split_by_mapping(const pe_t *pe)
{
    int first = 0;
    while (first < pe->pe && !pe->places[first].is_mapped)
        first++;
    onehop_team_t *team;
    require_ok(onehop_team_split(pe->world, first, pe->pe, &team));
    return team;
}

int find_routes(const pe_t *pe, route_t routes[MAX_ROUTES])
{
    const first_peers_t first = first_peers_of_pe_0(pe);
    int count = 0;
    if (first.other_gpu || first.same_gpu) {
        routes[count] = first.other_gpu ? (route_t){"nvlink", first.other_gpu, pe->world}
                                        : (route_t){"same-gpu", first.same_gpu, pe->world};
        if (first.network)
            routes[count].team = split_by_mapping(pe);
        count++;
    }
    if (first.network)
        routes[count++] = (route_t){"network", first.network, pe->world};
    return count;
}
