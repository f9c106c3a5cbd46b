/* Building the mesh. The PEs gather their identities and then their listeners' addresses. Each PE then connects to its
 * lower neighbours and accepts its higher ones. */
#include "bootstrap/mesh.h"

#include "base/deadline.h"
#include "base/error.h"
#include "base/log.h"
#include "base/options/units.h"
#include "base/system.h"
#include "bootstrap/socket/listener.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* The first data that the PEs gather. Its size and first fields never change, so that PEs of different versions can
 * report the mismatch. */
typedef struct {
    int32_t protocol, pe, n_pes, launcher_node;
    uint64_t host, process;
    uint64_t id;      /* random; all PEs use PE 0's */
    oh_token_t token; /* random; all PEs use PE 0's */
} identity_t;

typedef struct {
    oh_outcome_t outcome;
    oh_address_t local, remote;
} addresses_t;

static uint64_t process_nonce;

static void draw_process_nonce(void)
{
    oh_random(&process_nonce, sizeof process_nonce);
}

/* Containers can repeat a process id, and a fork repeats the nonce, so the key takes both. */
static uint64_t process_key(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, draw_process_nonce);
    return process_nonce + (uint64_t)getpid();
}

static int ring_distance(const oh_mesh_t *mesh, int from, int to)
{
    return (to - from + mesh->n_pes) % mesh->n_pes;
}

static bool on_this_node(const oh_mesh_t *mesh, int pe)
{
    return mesh->locations[pe].node == mesh->locations[mesh->pe].node;
}

bool oh_mesh_adjacent(const oh_mesh_t *mesh, int pe)
{
    return pe != mesh->pe &&
           (on_this_node(mesh, pe) || __builtin_popcount((unsigned)ring_distance(mesh, mesh->pe, pe)) == 1 ||
            __builtin_popcount((unsigned)ring_distance(mesh, pe, mesh->pe)) == 1);
}

int oh_mesh_next_hop(const oh_mesh_t *mesh, int pe)
{
    if (oh_mesh_adjacent(mesh, pe))
        return pe;
    int longest_stride = 1 << (31 - __builtin_clz((unsigned)ring_distance(mesh, mesh->pe, pe)));
    return (mesh->pe + longest_stride) % mesh->n_pes;
}

static onehop_status_t gather_locations(oh_rendezvous_t *rendezvous, oh_mesh_t *mesh, identity_t *all)
{
    identity_t mine = {OH_PROTOCOL_VERSION, mesh->pe,      mesh->n_pes, rendezvous->node,
                       oh_host_key(),       process_key(), 0,           {{0}}};
    OH_TRY(oh_random(&mine.id, sizeof mine.id));
    OH_TRY(oh_random(&mine.token, sizeof mine.token));
    OH_TRY(rendezvous->allgather(rendezvous, all, &mine, sizeof mine));
    for (int pe = 0; pe < mesh->n_pes; pe++) {
        const identity_t *other = &all[pe];
        if (other->pe != pe || other->n_pes != mesh->n_pes)
            return OH_ERROR(ONEHOP_ERR_MISMATCH,
                            "in the place of PE %d of %d, the all-gather brought number %d of %d; pe and n_pes must "
                            "match its order",
                            pe, mesh->n_pes, other->pe, other->n_pes);
        if (other->protocol != OH_PROTOCOL_VERSION)
            return OH_ERROR(ONEHOP_ERR_MISMATCH,
                            "PE %d speaks control protocol %d and this PE %d; run one version of onehop on all", pe,
                            other->protocol, OH_PROTOCOL_VERSION);
        int node = 0;
        while (all[node].host != other->host || all[node].launcher_node != other->launcher_node)
            node++;
        int process = node;
        while (process < pe && (mesh->locations[process].node != node || all[process].process != other->process))
            process++;
        mesh->locations[pe] = (oh_location_t){node, process};
    }
    mesh->id = all[0].id;
    return ONEHOP_OK;
}

static onehop_status_t open_listener(const oh_mesh_t *mesh, const identity_t *identities, const char *interface,
                                     oh_listener_t *listener, addresses_t *mine)
{
    bool other_nodes = false, other_hosts = false;
    for (int pe = 0; pe < mesh->n_pes; pe++) {
        other_nodes |= !on_this_node(mesh, pe);
        other_hosts |= identities[pe].host != identities[mesh->pe].host;
    }
    mine->local.family = AF_UNIX;
    OH_TRY(oh_random(mine->local.bytes, sizeof mine->local.bytes));
    OH_TRY(oh_listener_add_address(listener, &mine->local));
    oh_address_t unused; /* a wrong interface name should already fail a trial run on one node */
    if (!other_nodes)
        return *interface && strcmp(interface, "auto") != 0 ? oh_interface_address(interface, &unused) : ONEHOP_OK;
    OH_TRY(other_hosts || *interface ? oh_interface_address(interface, &mine->remote)
                                     : oh_loopback_address(&mine->remote));
    return oh_listener_add_address(listener, &mine->remote);
}

static onehop_status_t connect_to_lower_pes(oh_mesh_t *mesh, const addresses_t *all, const oh_token_t *token,
                                            uint64_t deadline)
{
    for (int pe = 0; pe < mesh->pe; pe++) {
        const oh_address_t *address = on_this_node(mesh, pe) ? &all[pe].local : &all[pe].remote;
        if (!oh_mesh_adjacent(mesh, pe) ||
            oh_connect_with_handshake(address, token, mesh->pe, mesh->n_pes, deadline, &mesh->fds[pe]))
            continue;
        onehop_status_t status = errno == ETIMEDOUT ? ONEHOP_ERR_TIMEOUT : ONEHOP_ERR_SYSTEM;
        oh_set_errno_message("connect");
        return OH_ERROR(
            status,
            "PE %d at %s: %s; check that it still runs, and that ONEHOP_INTERFACE names a network that all hosts share",
            pe, oh_address_text(address).text, oh_message());
    }
    return ONEHOP_OK;
}

static oh_pe_list_t unconnected_neighbours(const oh_mesh_t *mesh)
{
    oh_pe_list_t list = {0};
    for (int pe = 0; pe < mesh->n_pes; pe++)
        if (oh_mesh_adjacent(mesh, pe) && mesh->fds[pe] < 0)
            oh_pe_list_add(&list, pe);
    return list;
}

static onehop_status_t accept_higher_pes(oh_mesh_t *mesh, oh_listener_t *listener, const oh_token_t *token,
                                         uint64_t deadline)
{
    uint64_t warning_time = oh_warning_time();
    for (int awaited = unconnected_neighbours(mesh).count; awaited > 0;) {
        oh_handshake_t handshake;
        int fd;
        onehop_status_t status = oh_listener_accept(listener, token, OH_MIN(deadline, warning_time), &handshake, &fd);
        if (status == ONEHOP_ERR_TIMEOUT && warning_time < deadline && oh_warning_is_due(&warning_time)) {
            oh_warn_of_wait(mesh->pe, unconnected_neighbours(mesh).text, "onehop_init");
            continue;
        }
        if (status == ONEHOP_ERR_TIMEOUT)
            return OH_ERROR(status,
                            "%s did not connect to this PE in onehop_init; check that it still runs, and that "
                            "ONEHOP_INTERFACE names a network that all hosts share",
                            unconnected_neighbours(mesh).text);
        OH_TRY(status);
        if (handshake.pe > mesh->pe && handshake.pe < mesh->n_pes && oh_mesh_adjacent(mesh, handshake.pe) &&
            mesh->fds[handshake.pe] < 0) {
            mesh->fds[handshake.pe] = fd;
            awaited--;
        } else {
            oh_close(&fd);
        }
    }
    return ONEHOP_OK;
}

static onehop_status_t gather_addresses(oh_rendezvous_t *rendezvous, const addresses_t *mine, addresses_t *all)
{
    OH_TRY(rendezvous->allgather(rendezvous, all, mine, sizeof *mine));
    for (int pe = 0; pe < rendezvous->n_pes; pe++)
        OH_TRY(oh_raise_from(pe, &all[pe].outcome));
    return ONEHOP_OK;
}

/* A connect completes in the listener's backlog, before any accept. So all PEs connect first and, if the rendezvous
 * allows a third gather, meet again before they accept. That gather notices a PE that has died, where a listener would
 * have waited for it until the timeout. */
static onehop_status_t build_mesh(oh_rendezvous_t *rendezvous, const char *interface, oh_mesh_t *mesh,
                                  identity_t *identities, addresses_t *addresses, oh_listener_t *listener)
{
    OH_TRY(gather_locations(rendezvous, mesh, identities));
    addresses_t mine = {0};
    mine.outcome = oh_outcome_of(open_listener(mesh, identities, interface, listener, &mine));
    OH_TRY(gather_addresses(rendezvous, &mine, addresses));
    const oh_token_t *token = &identities[0].token;
    /* Half the timeout, so that the other PEs are still waiting when this PE reports why it could not connect. */
    uint64_t connect_timeout = rendezvous->timeout - rendezvous->timeout / 2;
    mine.outcome = oh_outcome_of(connect_to_lower_pes(mesh, addresses, token, oh_deadline_in(connect_timeout)));
    OH_TRY(rendezvous->allows_only_two_gathers ? oh_raise(&mine.outcome)
                                               : gather_addresses(rendezvous, &mine, addresses));
    return accept_higher_pes(mesh, listener, token, oh_deadline_in(rendezvous->timeout));
}

onehop_status_t oh_mesh_connect(oh_rendezvous_t *rendezvous, const char *interface, oh_mesh_t *mesh)
{
    size_t n_pes = (size_t)rendezvous->n_pes;
    *mesh = (oh_mesh_t){.pe = rendezvous->pe,
                        .n_pes = rendezvous->n_pes,
                        .locations = calloc(n_pes, sizeof(oh_location_t)),
                        .fds = malloc(n_pes * sizeof(int))};
    for (size_t pe = 0; mesh->fds && pe < n_pes; pe++)
        mesh->fds[pe] = -1;
    identity_t *identities = calloc(n_pes, sizeof *identities);
    addresses_t *addresses = calloc(n_pes, sizeof *addresses);
    oh_listener_t listener = {0};
    onehop_status_t status = mesh->locations && mesh->fds && identities && addresses
                                 ? build_mesh(rendezvous, interface, mesh, identities, addresses, &listener)
                                 : OH_NO_HOST_MEMORY();
    oh_listener_close(&listener);
    free(addresses);
    free(identities);
    if (status != ONEHOP_OK)
        oh_mesh_free(mesh);
    return status;
}

void oh_mesh_free(oh_mesh_t *mesh)
{
    for (int pe = 0; mesh->fds && pe < mesh->n_pes; pe++)
        oh_close(&mesh->fds[pe]);
    free(mesh->fds);
    free(mesh->locations);
    *mesh = (oh_mesh_t){0};
}

int oh_mesh_local_pe(const oh_mesh_t *mesh)
{
    int place = 0;
    for (int pe = 0; pe < mesh->pe; pe++)
        place += mesh->locations[pe].node == mesh->locations[mesh->pe].node;
    return place;
}
