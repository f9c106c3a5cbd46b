/* How PEs first find each other: an all-gather, from whichever source the program was started with. It is used a few
 * times inside onehop_init, until the control channel stands. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_RENDEZVOUS_H
#define ONEHOP_BOOTSTRAP_LAUNCH_RENDEZVOUS_H
#include "base/options/options.h"

#include <onehop.h>

typedef struct oh_rendezvous oh_rendezvous_t;
struct oh_rendezvous {
    int pe, n_pes;
    /* The launcher's number for this node, or -1 without a launcher. PEs share a node only if these are equal too, so
     * a launcher can make several nodes of one host. */
    int node;
    uint64_t timeout;
    /* A failure names the PEs that are missing, where the source can tell. */
    onehop_status_t (*allgather)(oh_rendezvous_t *self, void *all, const void *mine, size_t bytes);
    void (*close)(oh_rendezvous_t *self); /* may be NULL */
    void *state;
    bool allows_only_two_gathers; /* as a program's callback is promised */
    int (*find_dead_pe)(void);    /* -1 for none; NULL where the launcher does not tell */
};

/* Chooses the source from `config` and the environment. */
onehop_status_t oh_rendezvous_open(const onehop_config_t *config, uint64_t timeout, oh_rendezvous_t *rendezvous);
void oh_rendezvous_close(oh_rendezvous_t *rendezvous);

/* The same for all processes that can reach each other's abstract sockets. */
uint64_t oh_host_key(void);

#endif
