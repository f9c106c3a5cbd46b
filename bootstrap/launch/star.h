/* The rendezvous for a unique id and for `onehop run`: every PE connects to PE 0, the root, which gathers their parts
 * and sends each PE the result. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_STAR_H
#define ONEHOP_BOOTSTRAP_LAUNCH_STAR_H
#include "bootstrap/launch/job.h"
#include "bootstrap/launch/rendezvous.h"

/* Returns once all PEs have connected. The caller sets pe, n_pes and timeout of `rendezvous`, and this call fills in
 * the rest. */
onehop_status_t oh_star_open(const oh_job_t *job, oh_rendezvous_t *rendezvous);

#endif
