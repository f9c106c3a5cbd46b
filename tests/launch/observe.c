#include "observe.h"

#include "tests/api/harness.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { MAX_FDS = 1024, TEXT_BYTES = 512 };

static _Thread_local char line[4096]; /* PIPE_BUF, so that the lines of PEs never mix */

#define APPEND(text, ...) snprintf((text) + strlen(text), sizeof(text) - strlen(text), __VA_ARGS__)

void note(const char *name, const char *format, ...)
{
    char value[2 * TEXT_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(value, sizeof value, format, args);
    va_end(args);
    APPEND(line, "%s=%s\t", name, value);
}

void print_notes(void)
{
    size_t length = strlen(line);
    line[length - 1] = '\n';
    CHECK(write(STDOUT_FILENO, line, length) == (ssize_t)length);
    line[0] = '\0';
}

void note_status(const char *name, onehop_status_t status)
{
    note(name, "%s\t%s_message=%s", onehop_status_name(status), name, status == ONEHOP_OK ? "" : onehop_last_error());
}

void note_members(const char *name, const onehop_team_t *team, const onehop_team_t *world)
{
    char members[TEXT_BYTES] = "";
    for (int pe = 0; pe < onehop_n_pes(team); pe++)
        APPEND(members, "%s%d", pe ? " " : "", onehop_team_translate_pe(team, pe, world));
    note(name, "%s", members);
}

void note_gpu(void)
{
    int ordinal;
    struct cudaDeviceProp properties;
    char uuid[TEXT_BYTES] = "";
    CHECK_CUDA(cudaGetDevice(&ordinal));
    CHECK_CUDA(cudaGetDeviceProperties(&properties, ordinal));
    for (size_t i = 0; i < sizeof properties.uuid.bytes; i++)
        APPEND(uuid, "%02x", (unsigned char)properties.uuid.bytes[i]);
    note("uuid", "%s", uuid);
}

/* The rest of the line that starts with `key`, in a file of /proc. It lasts until this thread's next call. */
static const char *field_of(const char *path, const char *key)
{
    static _Thread_local char text[TEXT_BYTES];
    FILE *file = fopen(path, "re");
    bool found = false;
    while (file && !found && fgets(text, sizeof text, file))
        found = strncmp(text, key, strlen(key)) == 0;
    if (file)
        fclose(file);
    text[strcspn(text, "\n")] = '\0';
    return found ? text + strlen(key) + strspn(text + strlen(key), " \t") : "";
}

void note_memory(void)
{
    note("resident", "%s", field_of("/proc/self/smaps_rollup", "Rss:"));
    note("proportional", "%s", field_of("/proc/self/smaps_rollup", "Pss:"));
}

void note_affinities(void)
{
    glob_t threads;
    CHECK(glob("/proc/self/task/*/status", 0, NULL, &threads) == 0);
    for (size_t i = 0; i < threads.gl_pathc; i++)
        if (strcmp(field_of(threads.gl_pathv[i], "Name:"), "onehop-control") == 0)
            note("control_cores", "%s", field_of(threads.gl_pathv[i], "Cpus_allowed_list:"));
    globfree(&threads);
    note("own_cores", "%s", field_of("/proc/thread-self/status", "Cpus_allowed_list:"));
}

/* -1 for what is no socket. */
static int socket_option(int fd, int option)
{
    int value;
    socklen_t length = sizeof value;
    return getsockopt(fd, SOL_SOCKET, option, &value, &length) == 0 ? value : -1;
}

void note_listeners(const char *name)
{
    char listeners[TEXT_BYTES] = "";
    for (int fd = 0; fd < MAX_FDS; fd++) {
        union {
            struct sockaddr any;
            struct sockaddr_in v4;
            struct sockaddr_in6 v6;
        } address = {.v6 = {0}};
        socklen_t length = sizeof address;
        if (socket_option(fd, SO_ACCEPTCONN) != 1 || getsockname(fd, &address.any, &length) != 0)
            continue;
        char text[INET6_ADDRSTRLEN] = "unix";
        int family = address.any.sa_family;
        if (family != AF_UNIX)
            inet_ntop(family, family == AF_INET ? (void *)&address.v4.sin_addr : &address.v6.sin6_addr, text,
                      sizeof text);
        APPEND(listeners, "%s%s", *listeners ? " " : "", text);
    }
    note(name, "%s", listeners);
}

int count_tcp_connections(void)
{
    int count = 0;
    for (int fd = 0; fd < MAX_FDS; fd++)
        count += socket_option(fd, SO_PROTOCOL) == IPPROTO_TCP;
    return count;
}

int count_descriptors(void)
{
    int count = 0;
    for (int fd = 0; fd < MAX_FDS; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}
