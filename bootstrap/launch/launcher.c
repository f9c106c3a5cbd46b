/* Recognises the launcher from the environment, and refuses a launcher of several tasks that offers no PMIx. */
#include "bootstrap/launch/launcher.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/options/units.h"
#include "base/system.h"
#include "bootstrap/launch/pmix.h"
#include "bootstrap/launch/star.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The variable's value, or -1 if it is unset or not a number. */
static int number_in(const char *variable)
{
    const char *text = getenv(variable);
    uint64_t value;
    return text && oh_parse_count(text, &value) && value <= INT_MAX ? (int)value : -1;
}

/* ---- onehop run ---- */

static bool under_onehop_run(void)
{
    return getenv("ONEHOP_RUN_JOB") != NULL;
}

static onehop_status_t ask_onehop_run(onehop_launch_info_t *info, oh_job_t *job)
{
    info->pe = number_in("ONEHOP_RUN_PE");
    info->n_pes = number_in("ONEHOP_RUN_N_PES");
    info->local_pe = number_in("ONEHOP_RUN_LOCAL_PE");
    info->n_local_pes = number_in("ONEHOP_RUN_LOCAL_N_PES");
    const char *hex = getenv("ONEHOP_RUN_JOB");
    if (!hex || !oh_job_from_hex(hex, job) || info->pe < 0 || info->pe >= info->n_pes || info->local_pe < 0 ||
        info->local_pe >= info->n_local_pes)
        return OH_ERROR(ONEHOP_ERR_INVALID, "the ONEHOP_RUN_* variables are not as `onehop run` sets them; unset them, "
                                            "or start the program with `onehop run -n`");
    return ONEHOP_OK;
}

/* Once a PE has failed, `onehop run` writes the job's hex string and that PE's number to the in-memory file that
 * ONEHOP_RUN_NOTICE names. */
static int find_dead_pe(void)
{
    char text[96] = "";
    const char *job = getenv("ONEHOP_RUN_JOB"), *path = getenv("ONEHOP_RUN_NOTICE");
    int fd = job && path ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK) : -1;
    uint64_t pe;
    bool has_died = fd >= 0 && pread(fd, text, sizeof text - 1, 0) > 0 && strncmp(text, job, strlen(job)) == 0 &&
                    oh_parse_count(text + strlen(job), &pe);
    oh_close(&fd);
    return has_died ? (int)pe : -1;
}

int oh_launcher_emulated_node(void)
{
    return number_in("ONEHOP_RUN_NODE");
}

/* ---- Other launchers ---- */

#define OR_BY_HAND ", or give onehop_init a unique id or an allgather callback"

typedef struct {
    const char *name; /* NULL for none */
    int n_tasks;
    const char *remedy; /* what to advise if the launcher offers no PMIx */
} launcher_t;

/* A batch script or salloc's shell sees the job's task count, but is one process. Slurm gives such pseudo-steps no
 * number, or one beyond INT_MAX. */
static int slurm_tasks(void)
{
    bool in_step = number_in("SLURM_STEP_ID") >= 0 || number_in("SLURM_STEPID") >= 0;
    if (!in_step && (getenv("SLURM_JOB_ID") || getenv("SLURM_JOBID")))
        return -1;
    int in_this_step = number_in("SLURM_STEP_NUM_TASKS");
    return in_this_step >= 0 ? in_this_step : number_in("SLURM_NTASKS");
}

/* Launchers nest, so a launcher that started several tasks takes precedence over one that started a single task. */
static launcher_t launcher_in_environment(void)
{
    const char *use_another = "start it with Open MPI's mpirun or `srun --mpi=pmix`" OR_BY_HAND;
    const launcher_t launchers[] = {
        {"Slurm", slurm_tasks(), "start it with `srun --mpi=pmix`" OR_BY_HAND},
        {"mpirun", number_in("OMPI_COMM_WORLD_SIZE"), use_another},
        {"a PMI launcher", number_in("PMI_SIZE"), use_another},
        {"MVAPICH's launcher", number_in("MV2_COMM_WORLD_SIZE"), use_another},
        {"torchrun", getenv("LOCAL_RANK") ? number_in("WORLD_SIZE") : -1,
         "give onehop_init a unique id or an allgather callback"},
    };
    launcher_t found = {0};
    for (size_t i = 0; i < OH_COUNT_OF(launchers) && found.n_tasks <= 1; i++)
        if (launchers[i].n_tasks > found.n_tasks)
            found = launchers[i];
    return found;
}

static bool under_pmix(void)
{
    return getenv("PMIX_NAMESPACE") && getenv("PMIX_RANK");
}

/* Fails for several tasks without PMIx, since each task would otherwise take itself for a world of one. */
static onehop_status_t choose_pmix(bool *chosen)
{
    launcher_t launcher = launcher_in_environment();
    *chosen = under_pmix() && oh_pmix_load() == ONEHOP_OK;
    if (*chosen || launcher.n_tasks == 1)
        return ONEHOP_OK;
    if (under_pmix())
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "the launcher offers PMIx, as `srun --mpi=pmix` and mpirun do, but %s; %s" OR_BY_HAND,
                        oh_message(),
                        OH_HAS_PMIX ? "put libpmix.so.2 on LD_LIBRARY_PATH" : "rebuild it with -Dpmix=enabled");
    if (launcher.name)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s started this program as one of %d tasks, but offers no PMIx; %s",
                        launcher.name, launcher.n_tasks, launcher.remedy);
    return ONEHOP_OK;
}

const char *oh_launcher_name(void)
{
    return under_onehop_run() ? "onehop run" : under_pmix() ? "PMIx" : launcher_in_environment().name;
}

onehop_status_t oh_launcher_info(uint64_t timeout, onehop_launch_info_t *info)
{
    *info = (onehop_launch_info_t){.size = sizeof *info, .n_pes = 1, .n_local_pes = 1};
    oh_job_t job;
    if (under_onehop_run())
        return ask_onehop_run(info, &job);
    bool use_pmix;
    OH_TRY(choose_pmix(&use_pmix));
    return use_pmix ? oh_pmix_info(timeout, info) : ONEHOP_OK;
}

static onehop_status_t meet_through_onehop_run(oh_rendezvous_t *rendezvous)
{
    onehop_launch_info_t info;
    oh_job_t job;
    OH_TRY(ask_onehop_run(&info, &job));
    rendezvous->pe = info.pe;
    rendezvous->n_pes = info.n_pes;
    rendezvous->node = oh_launcher_emulated_node();
    rendezvous->find_dead_pe = find_dead_pe;
    return oh_star_open(&job, rendezvous);
}

/* Refuses a forked child, which would pass for its parent at the other PEs' next onehop_init, and would use its
 * parent's PMIx connection. */
static onehop_status_t claim_launcher_pe(void)
{
    static _Atomic unsigned owner; /* the fork depth of the process that has used the launcher, plus 1 */
    unsigned own = oh_fork_depth() + 1;
    if (owner && owner != own)
        return OH_ERROR(ONEHOP_ERR_INVALID, "this process was forked from one of the launcher's PEs, and cannot take "
                                            "its place; give onehop_init a unique id of its own");
    owner = own;
    return ONEHOP_OK;
}

onehop_status_t oh_launcher_rendezvous(oh_rendezvous_t *rendezvous)
{
    rendezvous->pe = 0;
    rendezvous->n_pes = 1;
    bool use_pmix = false;
    if (!under_onehop_run()) {
        OH_TRY(choose_pmix(&use_pmix));
        if (!use_pmix)
            return ONEHOP_OK;
    }
    OH_TRY(claim_launcher_pe());
    return use_pmix ? oh_pmix_open(rendezvous) : meet_through_onehop_run(rendezvous);
}
