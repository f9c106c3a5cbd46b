/* Writes the log's lines, and the warnings of long waits. */
#include "base/log.h"

#include "base/deadline.h"
#include "base/error.h"
#include "base/options/units.h"
#include "base/system.h"

#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static struct {
    pthread_mutex_t lock;
    uint64_t level;
    char path[PATH_MAX]; /* opened for each line, so that it can be rotated and no descriptor outlives a world */
} settings = {PTHREAD_MUTEX_INITIALIZER, OH_LOG_WARNING, ""};
static _Atomic uint64_t warn_after;

static int open_log(const char *path)
{
    return open(path, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
}

/* A thread of the parent may have held the lock during the fork. */
static void free_lock_in_child(void)
{
    settings.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, free_lock_in_child);
}

onehop_status_t oh_log_configure(const oh_options_t *options)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    const char *path = options->log_file.text;
    int fd = *path ? open_log(path) : -1;
    onehop_status_t status = *path && fd < 0 ? OH_SYSTEM_ERROR("write to it") : ONEHOP_OK;
    warn_after = options->warn_after;
    pthread_mutex_lock(&settings.lock);
    settings.level = options->verbose ? OH_LOG_INFO : options->log;
    if (fd < 0 || !realpath(path, settings.path))
        snprintf(settings.path, sizeof settings.path, "%s", fd < 0 ? "" : path);
    pthread_mutex_unlock(&settings.lock);
    oh_close(&fd);
    if (status != ONEHOP_OK)
        return OH_ERROR(ONEHOP_ERR_INVALID, "option log_file (ONEHOP_LOG_FILE) is \"%s\": %s", path, oh_message());
    return ONEHOP_OK;
}

static void write_line(oh_log_level_t level, const char *format, va_list arguments)
{
    static const char *const labels[] = {
        [OH_LOG_ERROR] = "error: ", [OH_LOG_WARNING] = "warning: ", [OH_LOG_INFO] = ""};
    pthread_mutex_lock(&settings.lock);
    bool is_wanted = level <= settings.level;
    int fd = is_wanted && settings.path[0] ? open_log(settings.path) : -1;
    pthread_mutex_unlock(&settings.lock);
    if (!is_wanted)
        return;
    char line[4 * OH_MESSAGE_BYTES];
    struct tm now;
    size_t length = fd < 0 ? 0 : strftime(line, sizeof line, "%FT%TZ ", gmtime_r(&(time_t){time(NULL)}, &now));
    length += (size_t)snprintf(line + length, sizeof line - length, "onehop: %s", labels[level]);
    vsnprintf(line + length, sizeof line - length, format, arguments);
    length = strlen(line);
    line[length++] = '\n';
    if (fd < 0 || write(fd, line, length) != (ssize_t)length)
        (void)!write(STDERR_FILENO, line, length);
    oh_close(&fd);
}

void oh_log(oh_log_level_t level, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(level, format, arguments);
    va_end(arguments);
}

void oh_warn(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    write_line(OH_LOG_WARNING, format, arguments);
    va_end(arguments);
}

uint64_t oh_warning_time(void)
{
    return oh_deadline_in(warn_after);
}

bool oh_warning_is_due(uint64_t *warning_time)
{
    if (!oh_expired(*warning_time))
        return false;
    *warning_time = OH_NEVER;
    return true;
}

void oh_warn_of_wait(int pe, const char *awaited, const char *call)
{
    oh_warn("PE %d has waited %s for %s in %s, and goes on waiting; ONEHOP_WARN_AFTER sets when this is said", pe,
            oh_format_time(warn_after).text, awaited, call);
}
