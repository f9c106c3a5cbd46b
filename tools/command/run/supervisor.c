/* The supervisor's half of a job: see job.h. */
#include "job.h"

#include "base/options/units.h"
#include "simulator.h"
#include "tagger.h"
#include "tools/command/process.h"
#include "tools/command/support.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define TERM_TO_KILL_NS (2 * NANOSECONDS_PER_SECOND)
#define NEVER UINT64_MAX

typedef struct {
    const job_t *job;
    int signal_fd;
    int death_fd; /* tells PEs that are still waiting to meet which one has failed; or -1 */
    const sigset_t *pe_signal_mask;
    const char *check_file; /* to remove, or NULL */
    tagger_t *tagger;       /* or NULL */
    pid_t *pes;             /* each leads a process group; 0 once reaped */
    int n_started, n_running;
    int exit_status;
    int next_signal; /* what the survivors of a failure get at `deadline_ns` */
    uint64_t deadline_ns;
} supervisor_t;

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NANOSECONDS_PER_SECOND + (uint64_t)now.tv_nsec;
}

static uint64_t deadline_after(uint64_t duration_ns)
{
    uint64_t now = now_ns();
    return duration_ns < NEVER - now ? now + duration_ns : NEVER;
}

/* For poll: at most a minute, which fits its argument. */
static int milliseconds_until(uint64_t deadline_ns)
{
    uint64_t now = now_ns(), milliseconds = deadline_ns > now ? (deadline_ns - now) / 1000000 + 1 : 0;
    return milliseconds < 60000 ? (int)milliseconds : 60000;
}

static void clean_up(const supervisor_t *self)
{
    kill_all_children();
    if (self->check_file)
        unlink(self->check_file);
}

/* The number under which the user knows our process `pe`, or -1. */
static int number_of(const supervisor_t *self, int pe)
{
    return self->job->n_pes > 0 ? pe : outer_launcher_pe();
}

/* Returns only on failure, with errno set. */
static void become_pe(const supervisor_t *self, int pe, pid_t supervisor, int out_fd, int error_fd)
{
    if (setpgid(0, 0) != 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != supervisor)
        return;
    if (dup2(out_fd, STDOUT_FILENO) < 0 || dup2(error_fd, STDERR_FILENO) < 0)
        return;
    if (pe > 0 && (close(STDIN_FILENO) != 0 || open("/dev/null", O_RDONLY) != STDIN_FILENO))
        return;
    set_pe_environment(self->job, pe);
    sigprocmask(SIG_SETMASK, self->pe_signal_mask, NULL);
    execvp(self->job->argv[0], (char *const *)self->job->argv);
}

/* Returns 0 once the program runs, or the error that kept it from starting. */
static int start_pe(supervisor_t *self, int pe)
{
    int tag = number_of(self, pe) > 0 ? number_of(self, pe) : 0;
    int out_fd = self->tagger ? tagger_add_stream(self->tagger, tag, STDOUT_FILENO) : STDOUT_FILENO;
    int error_fd = self->tagger ? tagger_add_stream(self->tagger, tag, STDERR_FILENO) : STDERR_FILENO;
    pipe_t exec_error = open_pipe();
    pid_t supervisor = getpid(), child = fork_process();
    if (child == 0) {
        become_pe(self, pe, supervisor, out_fd, error_fd);
        _exit(write(exec_error.write_fd, &errno, sizeof errno) < 0 ? EXIT_FAILURE : EXIT_NOT_FOUND);
    }
    self->pes[self->n_started++] = child;
    self->n_running++;
    if (self->tagger) {
        close(out_fd);
        close(error_fd);
    }
    close(exec_error.write_fd);
    int error;
    if (read(exec_error.read_fd, &error, sizeof error) != (ssize_t)sizeof error)
        error = 0;
    close(exec_error.read_fd);
    return error;
}

static bool asks_to_end(int signal_number)
{
    return signal_number == SIGINT || signal_number == SIGTERM || signal_number == SIGHUP || signal_number == SIGQUIT;
}

/* As from a terminal, a PE's children get it too; but USR1 and USR2 would kill children that do not expect them. */
static void signal_pes(const supervisor_t *self, int signal_number)
{
    bool pe_alone = signal_number == SIGUSR1 || signal_number == SIGUSR2;
    for (int pe = 0; pe < self->n_started; pe++)
        if (self->pes[pe] && (pe_alone || kill(-self->pes[pe], signal_number) != 0))
            kill(self->pes[pe], signal_number);
}

static void note_first_failure(supervisor_t *self, int pe, int status)
{
    int shown_pe = number_of(self, pe);
    const char *who = shown_pe >= 0 ? text_of("PE %d", shown_pe) : text_of("'%s'", self->job->argv[0]);
    if (WIFSIGNALED(status))
        say("%s was killed by signal %d (%s)", who, WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        say("%s exited with status %d", who, WEXITSTATUS(status));
    const char *notice = self->death_fd < 0 ? "" : text_of("%s%d", getenv("ONEHOP_RUN_JOB"), pe);
    if (*notice && write(self->death_fd, notice, strlen(notice)) < 0)
        say("cannot tell the other PEs: %m");
    self->exit_status = exit_status_of(status);
    self->next_signal = SIGTERM;
    self->deadline_ns = deadline_after(self->job->grace_ns);
}

static void reap_children(supervisor_t *self)
{
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        for (int pe = 0; pe < self->n_started; pe++) {
            if (self->pes[pe] != child)
                continue;
            self->pes[pe] = 0;
            self->n_running--;
            if (status != 0 && self->exit_status == 0)
                note_first_failure(self, pe, status);
        }
    }
}

static void stop_survivors(supervisor_t *self)
{
    const char *survivors = self->n_running == 1 ? "1 PE is" : text_of("%d PEs are", self->n_running);
    if (self->next_signal == SIGTERM) {
        say("%s still running after the grace period (--grace); sending SIGTERM", survivors);
        signal_pes(self, SIGTERM);
        self->next_signal = SIGKILL;
        self->deadline_ns = deadline_after(TERM_TO_KILL_NS);
    } else {
        say("%s still running %s after SIGTERM; sending SIGKILL", survivors, oh_format_time(TERM_TO_KILL_NS).text);
        signal_pes(self, SIGKILL);
        self->deadline_ns = NEVER;
    }
}

/* Waits for `other_fd`, the deadline or a signal from the launcher, and returns that signal or 0. If the launcher
 * has been killed, ends the job instead. */
static int await_event(const supervisor_t *self, int other_fd, bool *other_ready)
{
    struct pollfd events[] = {{.fd = self->signal_fd, .events = POLLIN}, {.fd = other_fd, .events = POLLIN}};
    poll(events, LENGTH_OF(events), milliseconds_until(self->deadline_ns));
    *other_ready = events[1].revents != 0;
    unsigned char signal_number = 0;
    if (events[0].revents && read(self->signal_fd, &signal_number, 1) != 1) {
        clean_up(self);
        _exit(EXIT_FAILURE);
    }
    return signal_number;
}

static void await_pes(supervisor_t *self)
{
    sigset_t child_signal;
    sigemptyset(&child_signal);
    sigaddset(&child_signal, SIGCHLD);
    int child_fd = signalfd(-1, &child_signal, SFD_CLOEXEC);
    if (child_fd < 0)
        fail("cannot watch the PEs: %m. Raise the limit on open files (ulimit -n).");

    while (self->n_running > 0) {
        bool child_changed;
        struct signalfd_siginfo unused;
        int signal_number = await_event(self, child_fd, &child_changed);
        if (signal_number)
            signal_pes(self, signal_number);
        if (child_changed && read(child_fd, &unused, sizeof unused) > 0)
            reap_children(self);
        if (self->n_running > 0 && now_ns() >= self->deadline_ns)
            stop_survivors(self);
    }
    self->deadline_ns = NEVER;
}

static void await_tagged_output(supervisor_t *self, int done_fd)
{
    for (bool done = false; !done;) {
        int signal_number = await_event(self, done_fd, &done);
        if (!done && asks_to_end(signal_number)) {
            if (self->exit_status == 0)
                self->exit_status = EXIT_SIGNAL_BASE + signal_number;
            return;
        }
    }
}

int supervise(const job_t *job, int signal_fd, const sigset_t *pe_signal_mask)
{
    if (setsid() < 0 || prctl(PR_SET_CHILD_SUBREAPER, 1) != 0)
        fail("cannot take charge of the job's processes: %m");
    int n_processes = job->n_pes > 0 ? job->n_pes : 1;
    int fault_fd = job->simulated ? simulator_watch_faults() : -1;
    supervisor_t self = {.job = job,
                         .check_file = job->checked ? simulator_open_check_file(job->n_pes == 0) : NULL,
                         .signal_fd = signal_fd,
                         .death_fd = job->n_pes > 0 ? memfd_create("onehop-run", MFD_CLOEXEC) : -1,
                         .pe_signal_mask = pe_signal_mask,
                         .tagger = job->tagged ? tagger_create(2 * n_processes) : NULL,
                         .pes = allocate((size_t)n_processes, sizeof(pid_t)),
                         .deadline_ns = NEVER};
    if (self.death_fd >= 0)
        set_variable("ONEHOP_RUN_NOTICE", text_of("/proc/%d/fd/%d", (int)getpid(), self.death_fd));

    for (int pe = 0; pe < n_processes; pe++) {
        int error = start_pe(&self, pe);
        if (error) {
            clean_up(&self);
            return report_exec_error(job->argv[0], error);
        }
    }
    int tagger_done_fd = self.tagger ? tagger_start(self.tagger) : -1;
    await_pes(&self);
    clean_up(&self);
    if (self.tagger)
        await_tagged_output(&self, tagger_done_fd);

    if (job->simulated && simulator_found_fault(fault_fd)) {
        say("the simulator found a fault; its report is above%s",
            job->checked ? text_of(". To repeat the run, use --check --seed %" PRIu64, job->seed) : "");
        return self.exit_status ? self.exit_status : EXIT_FAILURE;
    }
    return self.exit_status;
}
