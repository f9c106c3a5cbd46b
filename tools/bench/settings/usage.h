/* What the command line's reader says to people. */
#ifndef ONEHOP_BENCH_SETTINGS_USAGE_H
#define ONEHOP_BENCH_SETTINGS_USAGE_H

void print_usage(void);

/* Names a mistake, and exits with 2. */
__attribute__((noreturn, format(printf, 1, 2))) void refuse(const char *format, ...);

#endif
