/* The mesh: each PE's node and process, and the control connections between PEs. A PE's neighbours are all PEs of its
 * node, and the PEs whose number is a power of two away in either direction, which are at most 2 log2 N more. */
#ifndef ONEHOP_BOOTSTRAP_MESH_H
#define ONEHOP_BOOTSTRAP_MESH_H
#include "bootstrap/launch/rendezvous.h"

/* Nodes and processes are named by their lowest PE. */
typedef struct {
    int node;
    int process;
} oh_location_t;

typedef struct {
    int pe, n_pes;
    uint64_t id; /* random, and the same on all PEs */
    oh_location_t *locations;
    int *fds; /* by PE; -1 where there is no connection, or once the control plane has taken it over */
} oh_mesh_t;

/* Collective. Listens beyond this host only if some PE is on another host, and stops listening before it returns. */
onehop_status_t oh_mesh_connect(oh_rendezvous_t *rendezvous, const char *interface, oh_mesh_t *mesh);
void oh_mesh_free(oh_mesh_t *mesh);

bool oh_mesh_adjacent(const oh_mesh_t *mesh, int pe);

/* The neighbour through which to send to `pe`. The path is always the same, so messages keep their order. */
int oh_mesh_next_hop(const oh_mesh_t *mesh, int pe);

/* This PE's index among the PEs of its node. */
int oh_mesh_local_pe(const oh_mesh_t *mesh);

#endif
