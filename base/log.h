/* The process's log: standard error, or a file that PEs may share. */
#ifndef ONEHOP_BASE_LOG_H
#define ONEHOP_BASE_LOG_H
#include "base/options/options.h"

/* Follows the options of the latest world. Fails, and keeps to standard error, if the file cannot be written. */
onehop_status_t oh_log_configure(const oh_options_t *options);

/* Writes one line, with one system call. This thread's message stays. */
void oh_log(oh_log_level_t level, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* The deadline at which a wait that begins now is to be warned of, by option warn_after. */
uint64_t oh_warning_time(void);

/* True once, when that has come. */
bool oh_warning_is_due(uint64_t *warning_time);

void oh_warn_of_wait(int pe, const char *awaited, const char *call);

#endif
