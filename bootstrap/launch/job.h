/* The content of a unique id: the addresses at which PE 0 listens, and the job's secret token. */
#ifndef ONEHOP_BOOTSTRAP_LAUNCH_JOB_H
#define ONEHOP_BOOTSTRAP_LAUNCH_JOB_H
#include "bootstrap/socket/listener.h"

#include <onehop.h>

typedef struct {
    char magic[8];
    uint64_t host; /* oh_host_key of PE 0's host */
    oh_token_t token;
    oh_address_t local;  /* a Unix socket; anybody can list its name, so the name is not the token */
    oh_address_t remote; /* TCP, for other hosts; no address in a job of one host */
} oh_job_t;

/* Other hosts can join the job only if `interface` is not "". */
onehop_status_t oh_job_new_unique_id(const char *interface, onehop_unique_id_t *id);
onehop_status_t oh_job_from_unique_id(const onehop_unique_id_t *id, oh_job_t *job);

/* Reads a job of one host from the 64 hex digits that `onehop run` hands out. */
bool oh_job_from_hex(const char *hex, oh_job_t *job);

/* Closes the socket that reserves the job's TCP port, if this process made the id. */
void oh_job_release_port(const oh_job_t *job);

#endif
