/* The rendezvous through PMIx, which srun --mpi=pmix and mpirun serve. The first call connects to the server, and the
 * process stays connected until it exits. PMIx counts its users, so MPI may start and end before, between or after
 * onehop's calls. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_PMIX_H
#define ONEHOP_BOOTSTRAP_LAUNCH_PMIX_H
#include "bootstrap/launch/rendezvous.h"

/* Opens libpmix, but does not connect to the server. */
onehop_status_t oh_pmix_load(void);

onehop_status_t oh_pmix_info(uint64_t timeout, onehop_launch_info_t *info);

/* The caller sets the timeout of `rendezvous`, and this call fills in the rest. All PEs must make their worlds in the
 * same order. */
onehop_status_t oh_pmix_open(oh_rendezvous_t *rendezvous);

#endif
