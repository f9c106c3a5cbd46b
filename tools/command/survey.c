/* `onehop survey`: starts onehop-survey, as one PE of a launcher's job or as a job of its own. */
#include "commands.h"

#include "arguments.h"
#include "base/options/units.h"
#include "layout.h"
#include "process.h"
#include "support.h"
#include "tools/command/run/gpu_probe.h"
#include "tools/command/run/job.h"
#include "tools/command/run/simulator.h"

#include <stdio.h>

static const char help[] =
    "Usage: srun --mpi=pmix -N 2 --ntasks-per-node=8 onehop survey [OPTIONS]\n"
    "       onehop survey [--pes N] [--nodes K] [OPTIONS]\n"
    "\n"
    "Tests and times every network mode, and writes one report of the results and the machines.\n"
    "The second form starts the PEs on this machine, on the simulator if there is no GPU.\n"
    "\n"
    "  -o, --output FILE  where PE 0 writes the report (default survey.json)\n"
    "  --modes MODE,...   only these network modes\n"
    "  --limit TIME       how long one benchmark may take before it counts as hung (default 120s)\n"
    "  --pes N            start N PEs (default: one for each GPU, or 2 on the simulator)\n"
    "  --nodes K          spread them over K pretend nodes\n"
    "  --sim              use the simulator even where there is a GPU\n"
    "\n"
    "The exit status is 1 if any result was wrong. Otherwise it is 3 if a benchmark failed or hung, or if\n"
    "no mode starts, and else 0.\n";

/* PEs that took turns on a GPU would need milliseconds for each message. */
static void choose_pes(job_t *job)
{
    const gpus_t gpus = job->simulated ? (gpus_t){0} : probe_gpus();
    if (!job->n_pes)
        job->n_pes = gpus.count > 2 ? gpus.count : job->n_nodes > 2 ? job->n_nodes : 2;
    require_pe_on_each_node(job->n_pes, job->n_nodes);
    if (gpus.count && gpus.count < job->n_pes)
        fail_usage("%d PEs need a GPU each, and this machine has %d. Use srun or mpirun for more nodes.", job->n_pes,
                   gpus.count);
    if (gpus.count == 0)
        simulator_announce(job->simulated ? NULL : gpus.why_none);
    job->simulated = gpus.count == 0;
}

int survey_command(const char *const *arguments)
{
    job_t job = {.grace_ns = DEFAULT_GRACE_NS};
    const char *output = "survey.json", *modes = "", *limit = "120s";
    for (cursor_t cursor = arguments; *cursor;) {
        if (is_among(*cursor, "--help -h"))
            return fputs(help, stdout) == EOF;
        if (take_flag(&cursor, "--sim"))
            job.simulated = true;
        else if (!take_value(&cursor, "-o", &output) && !take_value(&cursor, "--output", &output) &&
                 !take_value(&cursor, "--modes", &modes) && !take_value(&cursor, "--limit", &limit) &&
                 !take_count(&cursor, "--pes", &job.n_pes) && !take_count(&cursor, "--nodes", &job.n_nodes))
            fail_usage("unknown option '%s'.%s", *cursor,
                       suggestion_for(*cursor, "--output --modes --limit --pes --nodes --sim --help"));
    }
    uint64_t limit_ns;
    if (!oh_parse_time(limit, &limit_ns) || limit_ns < NANOSECONDS_PER_SECOND)
        fail_usage("--limit takes a time of at least 1s, such as 300s, not '%s'.", limit);

    const layout_t *layout = find_layout();
    job.argv = (const char *const[]){require_part(layout->survey_program),
                                     require_part(layout->bench_program),
                                     require_part(layout->info_program),
                                     output,
                                     limit,
                                     modes,
                                     NULL};
    if (job.n_pes || outer_launcher_pe() < 0)
        choose_pes(&job);
    else if (job.n_nodes)
        fail_usage("--nodes needs --pes. Without it, the launcher that started this PE has placed it.");
    else if (job.simulated)
        simulator_announce(NULL);
    else
        become_program(job.argv);
    return job_run(&job);
}
