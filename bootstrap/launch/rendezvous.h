/* The rendezvous, by which PEs first find each other. It is an all-gather over PMIx, a star of sockets, or the
 * program's callback. onehop_init uses it a few times, until the control plane is up. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_RENDEZVOUS_H
#define ONEHOP_BOOTSTRAP_LAUNCH_RENDEZVOUS_H
#include "base/options/options.h"

#include <onehop.h>

typedef struct oh_rendezvous oh_rendezvous_t;
struct oh_rendezvous {
    int pe, n_pes;
    /* The launcher's number for this node, or -1 without a launcher. PEs share a node only if they have both the same
     * host and the same number, so a launcher can make several nodes of one host. */
    int node;
    uint64_t timeout;
    /* A failure names the PEs that are missing, where the source can tell. */
    onehop_status_t (*allgather)(oh_rendezvous_t *self, void *all, const void *mine, size_t bytes);
    void (*close)(oh_rendezvous_t *self); /* may be NULL */
    void *state;
    bool allows_only_two_gathers; /* the API promises a program's callback exactly two calls */
    int (*find_dead_pe)(void);    /* returns -1 for none; NULL if the launcher does not report deaths */
};

/* Chooses the source from `config` and the environment. */
onehop_status_t oh_rendezvous_open(const onehop_config_t *config, uint64_t timeout, oh_rendezvous_t *rendezvous);
void oh_rendezvous_close(oh_rendezvous_t *rendezvous);

/* Identifies a host: the key is equal in all processes that can reach each other's abstract Unix sockets. */
uint64_t oh_host_key(void);

#endif
