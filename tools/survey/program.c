/* Starting a child, and ending it when its time is up. */
#include "program.h"

#include "base/deadline.h"
#include "base/system.h"
#include "crew.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_JSON_BYTES = 16 << 20, MAX_ERROR_BYTES = 2000, SIGNAL_BASE = 128, NOT_STARTED = 127 };

/* A process that is stuck in a driver may never die. */
#define TIME_TO_DIE (30 * OH_SECOND)

int open_memory_file(void)
{
    const int fd = memfd_create("onehop-survey", MFD_CLOEXEC);
    if (fd < 0)
        break_off("cannot make a memory file: %m. Raise the limit on open files (ulimit -n).");
    return fd;
}

/* A child that took itself for the launcher's task would take this process's place there. */
static bool is_inherited(const char *variable, const char *const *settings)
{
    static const char *const launchers[] = {"ONEHOP_RUN_", "PMIX_", "PMI_", "OMPI_", "SLURM_"};
    for (size_t i = 0; i < OH_COUNT_OF(launchers); i++)
        if (strncmp(variable, launchers[i], strlen(launchers[i])) == 0)
            return false;
    for (; *settings; settings++)
        if (strncmp(variable, *settings, strcspn(*settings, "=") + 1) == 0)
            return false;
    return true;
}

static const char **environment_with(const char *const *settings)
{
    size_t room = 1, count = 0;
    for (char **variable = environ; *variable; variable++)
        room++;
    for (const char *const *setting = settings; *setting; setting++)
        room++;
    const char **all = allocate(room, sizeof *all);
    for (char **variable = environ; *variable; variable++)
        if (is_inherited(*variable, settings))
            all[count++] = *variable;
    while (*settings)
        all[count++] = *settings++;
    return all;
}

static pid_t start(const char *const *argv, const char *const *settings, int shared_fd, int out_fd, int error_fd)
{
    const char **environment = environment_with(settings);
    const pid_t parent = getpid(), child = fork();
    if (child < 0)
        break_off("cannot start a process: %m. Raise the limit on processes (ulimit -u).");
    if (child == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent && dup2(out_fd, STDOUT_FILENO) >= 0 &&
            dup2(error_fd, STDERR_FILENO) >= 0 && (shared_fd < 0 || fcntl(shared_fd, F_SETFD, 0) == 0))
            execve(argv[0], (char *const *)argv, (char *const *)environment);
        _exit(NOT_STARTED);
    }
    free(environment);
    return child;
}

static bool ends_within(pid_t child, uint64_t time, int *status)
{
    for (const uint64_t deadline = oh_deadline_in(time); !oh_expired(deadline); oh_sleep(5 * OH_MILLISECOND))
        if (waitpid(child, status, WNOHANG) == child)
            return true;
    return false;
}

/* Returns the last bytes of the file, and closes it. */
static char *take_tail(int fd, off_t max_bytes)
{
    const off_t size = OH_MAX(lseek(fd, 0, SEEK_END), 0), bytes = OH_MIN(size, max_bytes);
    char *text = allocate((size_t)bytes + 1, 1);
    if (pread(fd, text, (size_t)bytes, size - bytes) != bytes)
        break_off("cannot read a program's output: %m");
    close(fd);
    return text;
}

/* Our JSON writer indents all lines but an object's first and last. */
static bool is_one_object(const char *text)
{
    const char *end = strstr(text, "\n}\n");
    return strncmp(text, "{\n", 2) == 0 && end && !end[3];
}

output_t run_program(const char *const *argv, const char *const *settings, int shared_fd, uint64_t limit)
{
    const int out_fd = open_memory_file(), error_fd = open_memory_file();
    const pid_t child = start(argv, settings, shared_fd, out_fd, error_fd);
    output_t output = {.ending.status = SIGNAL_BASE + SIGKILL};
    int status;
    if (ends_within(child, limit, &status)) {
        output.ending.status = WIFSIGNALED(status) ? SIGNAL_BASE + WTERMSIG(status) : WEXITSTATUS(status);
    } else {
        output.ending.has_hung = true;
        kill(child, SIGKILL);
        ends_within(child, TIME_TO_DIE, &status);
    }
    output.json = take_tail(out_fd, MAX_JSON_BYTES);
    if (!is_one_object(output.json))
        output.json[0] = '\0';
    output.errors = take_tail(error_fd, MAX_ERROR_BYTES);
    return output;
}
