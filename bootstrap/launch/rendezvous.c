/* Chooses the rendezvous: the launcher, a unique id, the program's callback, or a world of one. */
#include "bootstrap/launch/rendezvous.h"

#include "base/error.h"
#include "base/system.h"
#include "bootstrap/launch/launcher.h"
#include "bootstrap/launch/star.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_PES = 1 << 20 };

uint64_t oh_host_key(void)
{
    char name[256] = {0};
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    if (fd < 0 || read(fd, name, sizeof name) <= 0)
        gethostname(name, sizeof name - 1);
    oh_close(&fd);
    struct stat network;
    return oh_hash(stat("/proc/self/ns/net", &network) == 0 ? network.st_ino : 0, name, sizeof name);
}

static onehop_status_t gather_alone(oh_rendezvous_t *self, void *all, const void *mine, size_t bytes)
{
    (void)self;
    memcpy(all, mine, bytes);
    return ONEHOP_OK;
}

static onehop_status_t gather_by_callback(oh_rendezvous_t *self, void *all, const void *mine, size_t bytes)
{
    const onehop_config_t *config = self->state;
    int result = config->allgather(config->context, all, mine, bytes);
    return result == 0 ? ONEHOP_OK : OH_ERROR(ONEHOP_ERR_SYSTEM, "the config's allgather callback returned %d", result);
}

onehop_status_t oh_rendezvous_open(const onehop_config_t *config, uint64_t timeout, oh_rendezvous_t *rendezvous)
{
    *rendezvous = (oh_rendezvous_t){
        .pe = config->pe, .n_pes = config->n_pes, .node = -1, .timeout = timeout, .allgather = gather_alone};
    bool has_source = config->unique_id || config->allgather;
    if (config->n_pes == 0 && !has_source)
        return oh_launcher_rendezvous(rendezvous);
    if (config->n_pes < 1 || config->n_pes > MAX_PES || config->pe < 0 || config->pe >= config->n_pes)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "the config has pe %d and n_pes %d; n_pes must be from 1 to %d, and pe from 0 to n_pes - 1",
                        config->pe, config->n_pes, MAX_PES);
    if (config->unique_id ? config->allgather != NULL : !has_source && config->n_pes > 1)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "a config with n_pes needs either unique_id or allgather; set n_pes to 0 to ask the launcher");

    rendezvous->node = oh_launcher_emulated_node();
    if (config->unique_id) {
        oh_job_t job;
        OH_TRY(oh_job_from_unique_id(config->unique_id, &job));
        return oh_star_open(&job, rendezvous);
    }
    if (config->allgather) {
        rendezvous->allgather = gather_by_callback;
        rendezvous->state = (void *)config;
        rendezvous->allows_only_two_gathers = true;
    }
    return ONEHOP_OK;
}

void oh_rendezvous_close(oh_rendezvous_t *rendezvous)
{
    if (rendezvous->close)
        rendezvous->close(rendezvous);
    rendezvous->close = NULL;
}
