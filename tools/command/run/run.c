/* `onehop run`: the local launcher. */
#include "tools/command/commands.h"

#include "base/options/units.h"
#include "gpu_probe.h"
#include "job.h"
#include "simulator.h"
#include "tools/command/arguments.h"
#include "tools/command/support.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char help[] =
    "Usage: onehop run -n PES [OPTIONS] PROGRAM [ARGUMENTS]\n"
    "       onehop run --sim PROGRAM [ARGUMENTS]\n"
    "\n"
    "Starts PES copies of PROGRAM on this machine, on the simulator if there is no GPU. The second\n"
    "form puts one PE of an srun or mpirun job on the simulator.\n"
    "\n"
    "  -n, --pes PES   the number of PEs\n"
    "  --nodes K       divide the PEs into K nodes, in blocks (default 1)\n"
    "  --sim           use the simulator even where there is a GPU\n"
    "  --check         on the simulator, reorder memory and warps, and report races and deadlocks\n"
    "  --seed S        the choices of --check (default: new ones, whose seed is printed)\n"
    "  --profile       on the simulator, print each kernel's modelled time, link crossings and bytes\n"
    "  --tag           start each line of output with its PE, as in '[PE 3] '\n"
    "  --grace TIME    how long the others may go on after a PE fails (default 15s; 'none': for ever)\n"
    "\n"
    "The exit status is 0 if every PE's was and the simulator found no fault; otherwise that of the\n"
    "first PE to fail. Only PE 0 gets standard input. For the simulator, build with 'onehop cc'.\n";

static uint64_t parse_grace(const char *text)
{
    uint64_t nanoseconds;
    if (!oh_parse_time(text, &nanoseconds))
        fail_usage("--grace takes a time such as 30s or 500ms, or 'none', not '%s'.", text);
    return strcasestr(text, "none") ? GRACE_FOR_EVER : nanoseconds;
}

static uint64_t parse_seed(const char *text)
{
    uint64_t seed;
    if (!oh_parse_count(text, &seed))
        fail_usage("--seed takes a whole number, not '%s'.", text);
    return seed;
}

static void choose_mode(job_t *job, const char *seed)
{
    if (job->checked && job->profiled)
        fail_usage("--check disturbs the timing that --profile models. Run them one after the other.");
    if (seed && !job->checked)
        fail_usage("--seed belongs to --check. Add --check, or leave the seed out.");
    job->simulated |= job->checked || job->profiled;
    if (job->checked)
        job->seed = seed ? parse_seed(seed) : simulator_fresh_seed();
}

int run_command(const char *const *arguments)
{
    job_t job = {.grace_ns = DEFAULT_GRACE_NS};
    cursor_t cursor = arguments;
    const char *seed = NULL;
    while (*cursor && **cursor == '-' && !take_flag(&cursor, "--")) {
        const char *grace;
        if (is_among(*cursor, "--help -h"))
            return fputs(help, stdout) == EOF;
        if (take_flag(&cursor, "--sim"))
            job.simulated = true;
        else if (take_flag(&cursor, "--check"))
            job.checked = true;
        else if (take_flag(&cursor, "--profile"))
            job.profiled = true;
        else if (take_flag(&cursor, "--tag"))
            job.tagged = true;
        else if (take_value(&cursor, "--grace", &grace))
            job.grace_ns = parse_grace(grace);
        else if (!take_count(&cursor, "-n", &job.n_pes) && !take_count(&cursor, "-np", &job.n_pes) &&
                 !take_count(&cursor, "--pes", &job.n_pes) && !take_count(&cursor, "--nodes", &job.n_nodes) &&
                 !take_value(&cursor, "--seed", &seed))
            fail_usage("unknown option '%s'.%s", *cursor,
                       suggestion_for(*cursor, "--pes --nodes --sim --check --seed --profile --tag --grace --help -n"));
    }
    choose_mode(&job, seed);
    job.argv = cursor;
    if (!job.argv[0])
        fail_usage("no program to run. For example: onehop run -n 4 ./ring");
    if (job.n_pes == 0 && (!job.simulated || job.n_nodes > 0))
        fail_usage("give the number of PEs before the program, as in: onehop run -n 4 %s", job.argv[0]);
    require_pe_on_each_node(job.n_pes, job.n_nodes);

    if (job.checked) {
        if (outer_launcher_pe() <= 0 || job.n_pes > 0)
            say("checking on the simulator with --seed %" PRIu64, job.seed);
    } else if (job.simulated) {
        simulator_announce(NULL);
    } else {
        gpus_t gpus = probe_gpus();
        job.simulated = gpus.count == 0;
        if (job.simulated)
            simulator_announce(gpus.why_none);
    }
    return job_run(&job);
}
