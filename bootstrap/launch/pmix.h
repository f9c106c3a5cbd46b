/* PMIx, which srun --mpi=pmix and mpirun serve. The first call connects, and the process stays connected until it
 * exits. PMIx counts its users, so MPI may start and end before, between or after. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_PMIX_H
#define ONEHOP_BOOTSTRAP_LAUNCH_PMIX_H
#include "bootstrap/launch/rendezvous.h"

/* Only opens the library. */
onehop_status_t oh_pmix_load(void);

onehop_status_t oh_pmix_info(uint64_t timeout, onehop_launch_info_t *info);

/* `rendezvous` has its timeout set, and gets the rest. All PEs must make their worlds in the same order. */
onehop_status_t oh_pmix_open(oh_rendezvous_t *rendezvous);

#endif
