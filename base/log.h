/* The process's log: standard error, or a file that PEs may share. */
#ifndef ONEHOP_BASE_LOG_H
#define ONEHOP_BASE_LOG_H
#include "base/options/options.h"

/* The log follows the options of the latest world. If the file cannot be written, the call fails and the log stays on
 * standard error. */
onehop_status_t oh_log_configure(const oh_options_t *options);

/* Writes one line, with one system call. Keeps this thread's error message. */
void oh_log(oh_log_level_t level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The time at which a wait that begins now gets a warning, by option warn_after. */
uint64_t oh_warning_time(void);

/* Returns true once, when `*warning_time` has passed. */
bool oh_warning_is_due(uint64_t *warning_time);

void oh_warn_of_wait(int pe, const char *awaited, const char *call);

#endif
