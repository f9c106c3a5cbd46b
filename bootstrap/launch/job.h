/* A job's meeting place and secret: the content of a unique id. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_JOB_H
#define ONEHOP_BOOTSTRAP_LAUNCH_JOB_H
#include "bootstrap/socket/listener.h"

#include <onehop.h>

typedef struct {
    char magic[8];
    uint64_t host; /* where PE 0 listens */
    oh_token_t token;
    oh_address_t local;  /* its name is public, so it is not the token */
    oh_address_t remote; /* for other hosts; no address in a job of one host */
} oh_job_t;

/* With an `interface` other than "", other hosts can join. */
onehop_status_t oh_job_new_unique_id(const char *interface, onehop_unique_id_t *id);
onehop_status_t oh_job_from_unique_id(const onehop_unique_id_t *id, oh_job_t *job);

/* A job of this host, from the 64 hex digits that `onehop run` hands out. */
bool oh_job_from_hex(const char *hex, oh_job_t *job);

/* Gives up the hold on the job's port, if this process made the id. */
void oh_job_release_port(const oh_job_t *job);

#endif
