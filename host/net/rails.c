/* Networks whose rails are separate: which PEs reach each other, and how start-up finds that out. A rail is the NICs
 * that have one name. See docs/internals/separate-rails.md. */
#include "base/deadline.h"
#include "base/system.h"
#include "host/net/network.h"
#include "host/world.h"

#include <stdlib.h>
#include <string.h>

static bool share_rail(const oh_network_t *network, int a, int b)
{
    return strcmp(network->addresses[a].name, network->addresses[b].name) == 0;
}

bool oh_network_connects(const oh_network_t *network, int a, int b)
{
    return !network->has_separate_rails || share_rail(network, a, b);
}

onehop_status_t oh_network_refuse_rail(const oh_world_t *world, const char *caller, int pe)
{
    const char *own = world->network.addresses[world->mesh.pe].name;
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                    "%s PE %d (NIC %s) cannot reach PE %d (NIC %s), because the network's rails are separate; %s",
                    caller, world->mesh.pe, own, pe, world->network.addresses[pe].name,
                    oh_heap_is_mapped(&world->heap, pe)
                        ? "a team that spans nodes sends atomics and ONEHOP_ADD through the NICs even within a node, "
                          "so use ONEHOP_SET, or the team of onehop_team_split_node"
                        : "send through a PE of that node whose NIC has this PE's name, or use a collective, in a "
                          "team whose nodes all have the same NICs in the same order");
}

#if OH_HAS_LIBIBVERBS

uint32_t oh_network_first_psn(const oh_world_t *world, uint64_t mode, int peer)
{
    const uint64_t connection[] = {mode, world->network.has_separate_rails, (uint64_t)OH_MIN(world->mesh.pe, peer),
                                   (uint64_t)OH_MAX(world->mesh.pe, peer)};
    return (uint32_t)oh_hash(world->mesh.id, connection, sizeof connection);
}

/* A node is named by its lowest PE. */
static int node_of(const oh_world_t *world, int pe)
{
    return world->mesh.locations[pe].node;
}

static bool rail_has_node(const oh_world_t *world, int on_rail, int node)
{
    for (int pe = 0; pe < world->mesh.n_pes; pe++)
        if (node_of(world, pe) == node && share_rail(&world->network, pe, on_rail))
            return true;
    return false;
}

/* Without such a rail, separate rails would leave nodes that cannot talk at all. */
static bool has_rail_through_all_nodes(const oh_world_t *world)
{
    const int n_pes = world->mesh.n_pes;
    for (int on_rail = 0; on_rail < n_pes; on_rail++) {
        int pe = 0;
        while (pe < n_pes && (node_of(world, pe) != pe || rail_has_node(world, on_rail, pe)))
            pe++;
        if (pe == n_pes)
            return true;
    }
    return false;
}

/* Pairs PEs that differ in both node and rail, and returns this PE's partner, or -1. Each PE has only one, because on
 * RoCE each search for a path that does not exist takes about a second. `is_paired` starts as all false. */
static int find_partner(const oh_world_t *world, bool *is_paired)
{
    const int me = world->mesh.pe;
    for (int pe = 0; pe <= me; pe++)
        for (int other = pe + 1; other < world->mesh.n_pes && !is_paired[pe]; other++) {
            if (is_paired[other] || node_of(world, other) == node_of(world, pe) ||
                share_rail(&world->network, pe, other))
                continue;
            if (pe == me || other == me)
                return pe + other - me;
            is_paired[pe] = is_paired[other] = true;
        }
    return -1;
}

/* What each PE tells the others after each step of the probe. */
typedef struct {
    int32_t partner;
    uint32_t qpn, is_connected, was_answered;
} report_t;

/* Collective. Each PE connects one QP to its partner, and sends one request. `set` must stay open until all have. */
static onehop_status_t probe(oh_world_t *world, uint64_t timeout, oh_qp_set_t *set, report_t *reports)
{
    const uint32_t depth = 16;
    const oh_host_group_t *all = &world->team.host_group;
    const oh_network_t *network = &world->network;
    oh_options_t options = world->options;
    options.ack_timeout = OH_MIN(options.ack_timeout, 14); /* 8 tries take half a second */
    bool *is_paired = calloc((size_t)all->n_pes, sizeof *is_paired);
    onehop_status_t status = is_paired && reports ? ONEHOP_OK : OH_NO_HOST_MEMORY();
    report_t own = {.partner = status == ONEHOP_OK ? find_partner(world, is_paired) : -1};
    free(is_paired);
    if (own.partner >= 0 && (status = oh_qp_set_open(&network->nic, OH_NET_PROXY, 1, depth, set)) == ONEHOP_OK)
        own.qpn = set->states[0].qpn;
    OH_TRY(oh_host_agree(all, OH_CALL_INIT, status));
    OH_TRY(oh_host_allgather(all, OH_CALL_INIT, ONEHOP_OK, reports, &own, sizeof own));
    if (own.partner >= 0) {
        /* The request needs no key, so only the PSN keeps another pair's QP from answering it. */
        const uint32_t psn = oh_network_first_psn(world, OH_NET_NONE, own.partner);
        const oh_remote_qp_t remote = {&network->addresses[own.partner], reports[own.partner].qpn, psn};
        own.is_connected = oh_qp_set_connect(set, 0, remote, &options) == ONEHOP_OK;
    }
    OH_TRY(oh_host_allgather(all, OH_CALL_INIT, ONEHOP_OK, reports, &own, sizeof own));
    own.was_answered = own.is_connected && reports[own.partner].is_connected && oh_qp_set_ping(set, 0, timeout);
    return oh_host_allgather(all, OH_CALL_INIT, ONEHOP_OK, reports, &own, sizeof own);
}

bool oh_network_find_separate_rails(oh_world_t *world, uint64_t timeout)
{
    if (!has_rail_through_all_nodes(world))
        return false;
    oh_qp_set_t set = {0};
    report_t *reports = calloc((size_t)world->mesh.n_pes, sizeof *reports);
    bool has_pairs = false, has_answers = false;
    if (probe(world, OH_MIN(timeout, 2 * OH_SECOND), &set, reports) == ONEHOP_OK)
        for (int pe = 0; reports && pe < world->mesh.n_pes; pe++) {
            has_pairs |= reports[pe].partner >= 0;
            has_answers |= reports[pe].was_answered;
        }
    oh_qp_set_close(&set);
    free(reports);
    return has_pairs && !has_answers;
}

#endif
