/* Runs the processes of one job to their end.
 *
 * The launcher, which the user started, only passes the signals that it gets down a pipe. Its child, the supervisor,
 * starts and reaps the PEs in a session of its own. So a signal to the launcher's terminal or process group reaches
 * the PEs once, and when the launcher is killed, the supervisor sees the pipe close and ends every descendant. */
#ifndef ONEHOP_COMMAND_RUN_JOB_H
#define ONEHOP_COMMAND_RUN_JOB_H
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#define NANOSECONDS_PER_SECOND UINT64_C(1000000000)
#define DEFAULT_GRACE_NS (15 * NANOSECONDS_PER_SECOND)
#define GRACE_FOR_EVER UINT64_MAX

typedef struct {
    const char *const *argv;
    int n_pes;   /* 0: one process that we do not number, since another launcher or the program itself does */
    int n_nodes; /* 0 counts as 1 */
    bool simulated, tagged;
    bool checked, profiled;
    uint64_t seed;     /* of a checked run */
    uint64_t grace_ns; /* how long the other PEs may go on after one has failed */
} job_t;

/* Returns the launcher's exit status. */
int job_run(const job_t *job);

/* This process's PE under the launcher that started it, or -1. */
int outer_launcher_pe(void);
/* Removes the variables through which an enclosing `onehop run` numbered this process. */
void leave_outer_job(void);

/* The parts of job_run. Each byte from `signal_fd` is a signal to pass on; PEs start with `pe_signal_mask`. */
int supervise(const job_t *job, int signal_fd, const sigset_t *pe_signal_mask);
void set_job_environment(const job_t *job);
void set_pe_environment(const job_t *job, int pe);

#endif
