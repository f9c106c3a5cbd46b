/* Queries to the launcher that started this process: `onehop run`, or a PMIx server. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_LAUNCHER_H
#define ONEHOP_BOOTSTRAP_LAUNCH_LAUNCHER_H
#include "bootstrap/launch/rendezvous.h"

/* The launcher that the environment shows, usable or not; NULL for none. */
const char *oh_launcher_name(void);

/* With no launcher, this process is PE 0 of 1. */
onehop_status_t oh_launcher_info(uint64_t timeout, onehop_launch_info_t *info);

/* `rendezvous` must be set up for a world of one PE. It stays so if there is no launcher. */
onehop_status_t oh_launcher_rendezvous(oh_rendezvous_t *rendezvous);

/* The node that `onehop run --nodes` put this process on, or -1. It also applies to a world made from a unique id or a
 * callback. */
int oh_launcher_emulated_node(void);

#endif
