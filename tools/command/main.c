/* The `onehop` command: picks the subcommand. */
#include "commands.h"
#include "support.h"

#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static const struct {
    const char *name;
    int (*run)(const char *const *arguments);
    const char *summary;
} commands[] = {
    {"run", run_command, "start a program's PEs on this machine, on GPUs or on the simulator"},
    {"cc", cc_command, "compile and link with nvcc, for GPUs and the simulator alike"},
    {"info", info_command, "show the build, the options and the GPUs"},
    {"bench", bench_command, "check and time a collective"},
    {"survey", survey_command, "test and time every network mode of a cluster, and write a report"},
    {"report", report_command, "plot or compare benchmarks, or say from flight records which PE made a job fail"},
};

static void print_help(FILE *out)
{
    fputs("Usage: onehop COMMAND [ARGUMENTS]\n\n", out);
    for (size_t i = 0; i < LENGTH_OF(commands); i++)
        fprintf(out, "  %-7s%s\n", commands[i].name, commands[i].summary);
    fputs("\n'onehop COMMAND --help' describes a command; 'onehop --version' prints the version.\n", out);
}

/* A parent may leave us closed standard streams, whose numbers our pipes would take, or children that reap themselves.
 */
static void repair_inherited_state(void)
{
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            fail("cannot open /dev/null: %m");
    signal(SIGCHLD, SIG_DFL);
}

static int dispatch(const char *name, const char *const *arguments)
{
    const char *names = "--help --version";
    for (size_t i = 0; i < LENGTH_OF(commands); i++) {
        if (strcmp(name, commands[i].name) == 0) {
            set_command_name(name);
            return commands[i].run(arguments);
        }
        names = text_of("%s %s", commands[i].name, names);
    }
    fail_usage("unknown %s '%s'.%s", name[0] == '-' ? "option" : "command", name, suggestion_for(name, names));
}

int main(int argc, char **argv)
{
    repair_inherited_state();
    if (argc < 2) {
        print_help(stderr);
        return EXIT_USAGE;
    }
    if (is_among(argv[1], "--version -V version")) {
        puts("onehop " ONEHOP_BUILD_VERSION);
        return 0;
    }
    if (!is_among(argv[1], "--help -h help"))
        return dispatch(argv[1], (const char *const *)argv + 2);
    if (argc > 2 && argv[2][0] != '-')
        return dispatch(argv[2], (const char *const[]){"--help", NULL});
    print_help(stdout);
    return 0;
}
