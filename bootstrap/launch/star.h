/* The rendezvous of a unique id and of `onehop run`: every PE connects to PE 0, which gathers and answers. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_STAR_H
#define ONEHOP_BOOTSTRAP_LAUNCH_STAR_H
#include "bootstrap/launch/job.h"
#include "bootstrap/launch/rendezvous.h"

/* Returns when all have come. `rendezvous` has its pe, n_pes and timeout set, and gets the rest. */
onehop_status_t oh_star_open(const oh_job_t *job, oh_rendezvous_t *rendezvous);

#endif
