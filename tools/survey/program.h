/* Runs onehop-info or onehop-bench as a child, for a limited time, and keeps what it prints. */
#ifndef TOOLS_SURVEY_PROGRAM_H
#define TOOLS_SURVEY_PROGRAM_H
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    int status; /* the exit code, or 128 plus the signal */
    bool has_hung;
} ending_t;

typedef struct {
    ending_t ending;
    char *json;   /* its standard output if that is a whole object, else empty */
    char *errors; /* the end of its standard error */
} output_t;

/* The child gets our environment without the launcher's variables, and with `settings`: a list of NAME=VALUE, closed by
 * NULL. It also inherits `shared_fd`, unless that is -1. */
output_t run_program(const char *const *argv, const char *const *settings, int shared_fd, uint64_t limit);

int open_memory_file(void);

#endif
