/* The variables through which a PE learns its place. */
#include "job.h"

#include "base/options/units.h"
#include "simulator.h"
#include "tools/command/process.h"
#include "tools/command/support.h"

#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>

/* The value of the first of these that holds a number, or -1. */
static int first_number_in(const char *const *variables)
{
    for (; *variables; variables++) {
        const char *text = getenv(*variables);
        uint64_t value;
        if (text && oh_parse_count(text, &value) && value <= INT_MAX)
            return (int)value;
    }
    return -1;
}
#define FIRST_NUMBER_IN(...) first_number_in((const char *const[]){__VA_ARGS__, NULL})

int outer_launcher_pe(void)
{
    return FIRST_NUMBER_IN("ONEHOP_RUN_PE", "PMIX_RANK", "SLURM_PROCID");
}

void leave_outer_job(void)
{
    static const char *const suffixes[] = {"PE", "N_PES", "NODE", "LOCAL_PE", "LOCAL_N_PES", "JOB", "NOTICE"};
    for (size_t i = 0; i < LENGTH_OF(suffixes); i++)
        unsetenv(text_of("ONEHOP_RUN_%s", suffixes[i]));
}

static const char *random_job_token(void)
{
    unsigned char bytes[32];
    if (getrandom(bytes, sizeof bytes, 0) != (ssize_t)sizeof bytes)
        fail("cannot get random bytes for the job's token: %m");
    char *token = allocate(2 * sizeof bytes + 1, 1);
    for (size_t i = 0; i < sizeof bytes; i++)
        snprintf(token + 2 * i, 3, "%02x", bytes[i]);
    return token;
}

void set_job_environment(const job_t *job)
{
    if (job->simulated)
        simulator_enable();
    if (job->simulated && job->n_nodes > 1)
        simulator_mention_missing_nic();
    if (job->checked) {
        set_variable("GPUSIM_CHECK", "1");
        set_variable("GPUSIM_SEED", text_of("%" PRIu64, job->seed));
    }
    if (job->profiled)
        set_variable("GPUSIM_PROFILE", "1");
    if (job->n_pes > 0)
        set_variable("ONEHOP_RUN_JOB", random_job_token());
}

static void set_number(const char *name, int value)
{
    set_variable(name, text_of("%d", value));
}

static void simulate_outer_launchers_node(void)
{
    int node = FIRST_NUMBER_IN("ONEHOP_RUN_NODE", "SLURM_NODEID");
    if (node >= 0 && !getenv("GPUSIM_NODE"))
        set_number("GPUSIM_NODE", node);
    simulator_size_node(
        FIRST_NUMBER_IN("ONEHOP_RUN_LOCAL_N_PES", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE"));
}

/* Blocks of consecutive PEs; the first nodes take one more where they do not divide evenly. */
static int first_pe_of_node(int node, int n_pes, int n_nodes)
{
    int n_larger = n_pes % n_nodes;
    return node * (n_pes / n_nodes) + (node < n_larger ? node : n_larger);
}

void set_pe_environment(const job_t *job, int pe)
{
    int shown_pe = job->n_pes > 0 ? pe : outer_launcher_pe();
    if (job->simulated && shown_pe >= 0)
        set_variable("GPUSIM_NAME", text_of("PE %d", shown_pe));
    if (job->n_pes == 0) {
        if (job->simulated)
            simulate_outer_launchers_node();
        return;
    }
    int n_nodes = job->n_nodes > 0 ? job->n_nodes : 1, node = 0;
    while (first_pe_of_node(node + 1, job->n_pes, n_nodes) <= pe)
        node++;
    int first_pe = first_pe_of_node(node, job->n_pes, n_nodes);
    int n_local_pes = first_pe_of_node(node + 1, job->n_pes, n_nodes) - first_pe;

    set_number("ONEHOP_RUN_PE", pe);
    set_number("ONEHOP_RUN_N_PES", job->n_pes);
    set_number("ONEHOP_RUN_NODE", node);
    set_number("ONEHOP_RUN_LOCAL_PE", pe - first_pe);
    set_number("ONEHOP_RUN_LOCAL_N_PES", n_local_pes);
    if (job->simulated) {
        set_number("GPUSIM_NODE", node);
        simulator_size_node(n_local_pes);
    }
}
