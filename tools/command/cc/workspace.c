#include "workspace.h"

#include "tools/command/process.h"
#include "tools/command/support.h"

#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static char folder[PATH_MAX];
static sigset_t awaited_signals, original_mask;

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
    (void)status, (void)type, (void)position;
    remove(path);
    return 0;
}

static void remove_folder(void)
{
    enum { MAX_OPEN_DIRS = 8 };
    nftw(folder, remove_entry, MAX_OPEN_DIRS, FTW_DEPTH | FTW_PHYS);
}

/* Signals that would end us wait until workspace_run can act on them. */
static void defer_signals(void)
{
    static const int ending_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE};
    sigemptyset(&awaited_signals);
    sigaddset(&awaited_signals, SIGCHLD);
    for (size_t i = 0; i < LENGTH_OF(ending_signals); i++) {
        struct sigaction inherited;
        if (sigaction(ending_signals[i], NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN)
            sigaddset(&awaited_signals, ending_signals[i]);
    }
    sigprocmask(SIG_BLOCK, &awaited_signals, &original_mask);
}

const char *workspace_open(void)
{
    defer_signals();
    prctl(PR_SET_CHILD_SUBREAPER, 1); /* to wait for a killed tool's children */
    const char *parent = getenv("TMPDIR");
    parent = parent && *parent ? parent : "/tmp";
    char *created = mkdtemp(text_of("%s/onehop-cc-XXXXXX", parent));
    if (!created || !realpath(created, folder))
        fail("cannot make a temporary folder in %s: %m. Set TMPDIR to a writable folder.", parent);
    atexit(remove_folder);
    set_variable("TMPDIR", folder);
    return folder;
}

static _Noreturn void die_of_signal(int signal_number, pid_t tool_group)
{
    /* Nothing may still be writing to the folder. */
    kill(-tool_group, SIGKILL);
    while (waitpid(-tool_group, NULL, 0) > 0)
        continue;
    remove_folder();
    raise(signal_number);
    sigprocmask(SIG_UNBLOCK, &awaited_signals, NULL);
    _exit(EXIT_SIGNAL_BASE + signal_number);
}

static _Noreturn void become_tool(const char *const *argv, const char *capture)
{
    setpgid(0, 0);
    /* Outside the terminal's foreground group, these would stop the tool for good. */
    signal(SIGTTOU, SIG_IGN);
    signal(SIGTTIN, SIG_IGN);
    sigprocmask(SIG_SETMASK, &original_mask, NULL);
    if (capture) {
        int fd = open(capture, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600);
        if (fd < 0 || dup2(fd, STDOUT_FILENO) < 0 || dup2(fd, STDERR_FILENO) < 0)
            _exit(EXIT_FAILURE);
    }
    become_program(argv);
}

int workspace_run(const char *const *argv, const char *capture)
{
    pid_t tool = fork_process();
    if (tool == 0)
        become_tool(argv, capture);
    setpgid(tool, tool); /* whichever of us runs first */
    int status;
    while (waitpid(tool, &status, WNOHANG) == 0) {
        int signal_number = sigwaitinfo(&awaited_signals, NULL);
        if (signal_number > 0 && signal_number != SIGCHLD)
            die_of_signal(signal_number, tool);
    }
    return exit_status_of(status);
}
