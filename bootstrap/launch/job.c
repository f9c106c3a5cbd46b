/* Making and parsing unique ids, and reserving their TCP ports. */
#include "bootstrap/launch/job.h"

#include "base/error.h"
#include "base/system.h"
#include "bootstrap/launch/rendezvous.h"

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define MAGIC "onehop1"

_Static_assert(sizeof(oh_job_t) <= sizeof(onehop_unique_id_t), "a job must fit its id");

/* A bound socket reserves an id's port until PE 0 listens on it. Programs often make ids that they never use, so only
 * the newest ports stay reserved. */
static struct {
    uint16_t port;
    int fd;
} held[16];
static size_t n_ever_held;
static pthread_mutex_t held_lock = PTHREAD_MUTEX_INITIALIZER;

static void release_held(size_t i)
{
    if (held[i].port)
        oh_close(&held[i].fd);
    held[i].port = 0;
}

static onehop_status_t hold_port(const char *interface, oh_address_t *address)
{
    int fd;
    OH_TRY(oh_interface_address(interface, address));
    OH_TRY(oh_bind(address, &fd));
    pthread_mutex_lock(&held_lock);
    size_t i = n_ever_held++ % OH_COUNT_OF(held);
    release_held(i);
    held[i].port = address->port;
    held[i].fd = fd;
    pthread_mutex_unlock(&held_lock);
    return ONEHOP_OK;
}

void oh_job_release_port(const oh_job_t *job)
{
    pthread_mutex_lock(&held_lock);
    for (size_t i = 0; i < OH_COUNT_OF(held); i++)
        if (held[i].port == job->remote.port)
            release_held(i);
    pthread_mutex_unlock(&held_lock);
}

static oh_job_t job_of_this_host(void)
{
    return (oh_job_t){.magic = MAGIC, .host = oh_host_key(), .local.family = AF_UNIX};
}

onehop_status_t oh_job_new_unique_id(const char *interface, onehop_unique_id_t *id)
{
    oh_job_t job = job_of_this_host();
    OH_TRY(oh_random(&job.token, sizeof job.token));
    OH_TRY(oh_random(job.local.bytes, sizeof job.local.bytes));
    if (*interface)
        OH_TRY(hold_port(interface, &job.remote));
    memset(id, 0, sizeof *id);
    memcpy(id, &job, sizeof job);
    return ONEHOP_OK;
}

onehop_status_t oh_job_from_unique_id(const onehop_unique_id_t *id, oh_job_t *job)
{
    memcpy(job, id, sizeof *job);
    if (memcmp(job->magic, MAGIC, sizeof MAGIC) != 0 || job->local.family != AF_UNIX)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "the config's unique_id did not come from onehop_get_unique_id; make it on one PE and send all "
                        "%zu bytes to the others",
                        sizeof *id);
    return ONEHOP_OK;
}

static void read_hex(const char *hex, uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)strtoul((const char[]){hex[2 * i], hex[2 * i + 1], '\0'}, NULL, 16);
}

bool oh_job_from_hex(const char *hex, oh_job_t *job)
{
    *job = job_of_this_host();
    const size_t digits = 2 * (sizeof job->local.bytes + sizeof job->token);
    if (strlen(hex) != digits || strspn(hex, "0123456789abcdefABCDEF") != digits)
        return false;
    read_hex(hex, job->local.bytes, sizeof job->local.bytes);
    read_hex(hex + 2 * sizeof job->local.bytes, job->token.bytes, sizeof job->token);
    return true;
}
