/* The launcher's half of a job: see job.h. */
#include "job.h"

#include "tools/command/process.h"
#include "tools/command/support.h"

#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const int passed_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT};

static int relay_signals(pid_t supervisor, int signal_fd, const sigset_t *awaited)
{
    int status;
    while (waitpid(supervisor, &status, WNOHANG) == 0) {
        int number = sigwaitinfo(awaited, NULL);
        if (number < 0 || number == SIGCHLD || number == SIGPIPE)
            continue;
        /* The write fails only once the supervisor has gone. */
        if (write(signal_fd, &(unsigned char){(unsigned char)number}, 1) == 1 && number == SIGTSTP)
            raise(SIGSTOP);
    }
    if (WIFSIGNALED(status))
        say("the job's supervisor was killed by signal %d (%s), and the PEs with it", WTERMSIG(status),
            strsignal(WTERMSIG(status)));
    return exit_status_of(status);
}

int job_run(const job_t *job)
{
    set_job_environment(job);

    /* They stay blocked in the supervisor, so one that is sent to both of us is still passed on once. */
    sigset_t awaited, original;
    sigemptyset(&awaited);
    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGPIPE);
    for (size_t i = 0; i < LENGTH_OF(passed_signals); i++)
        sigaddset(&awaited, passed_signals[i]);
    sigprocmask(SIG_BLOCK, &awaited, &original);

    pipe_t signals = open_pipe();
    pid_t supervisor = fork_process();
    if (supervisor == 0) {
        close(signals.write_fd);
        _exit(supervise(job, signals.read_fd, &original));
    }
    close(signals.read_fd);
    return relay_signals(supervisor, signals.write_fd, &awaited);
}
