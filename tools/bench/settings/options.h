/* The options of onehop-bench, before their values have been parsed. */
#ifndef ONEHOP_BENCH_SETTINGS_OPTIONS_H
#define ONEHOP_BENCH_SETTINGS_OPTIONS_H
#include "settings.h"

/* An option of nccl-tests is numbered by its letter. */
enum {
    MIN_BYTES = 'b',
    MAX_BYTES = 'e',
    STEP_FACTOR = 'f',
    STEP_BYTES = 'i',
    OP = 'o',
    DTYPE = 'd',
    ROOT = 'r',
    ITERS = 'n',
    WARMUP = 'w',
    AGGREGATE = 'm',
    CYCLES = 'N',
    AVERAGE = 'a',
    EACH_ITERATION = 'I',
    SKIPPED_ITERATIONS = 'K',
    PARALLEL_INIT = 'p',
    CHECKS = 'c',
    BLOCKING = 'z',
    GRAPH = 'G',
    CPU_TIME = 'C',
    REGISTER = 'R',
    DEVICE_API = 'D',
    HOST_RMA = 'H',
    DEVICE_BLOCKS = 'V',
    TIMESTAMPS = 'S',
    OUTPUT_FILE = 'J',
    TIMEOUT = 'T',
    MEMORY = 'M',
    UNALIGN = 'u',
    TUNING = 'U',
    VALIDATE = 256,
    TICKET,
    JSON,
    THREADS,
    CALLS,
    REPLAYS,
    PROGRESS,
    PRESET,
    OVERLAP,
    NO_NCCL,
    BASELINE,
    DRIVERS,
    ONLY,
    NORM,
    NORM_FORMS,
    FP8_WIRE,
    SPLIT,
    TOKENS,
    HIDDEN,
    BYTES,
    WARPS,
    EXPERTS,
    TOP_K,
    ROUTING,
    WEIGHTS,
    SMS,
    DIRECT,
    END_OF_OPTIONS
};

/* The argument of each option that was given, indexed by the option's number; "" for a flag. The arguments are parsed
 * once the benchmark is known. */
typedef char *given_t[END_OF_OPTIONS];

/* Returns the index of the first word that belongs to no option. */
int collect_options(int argc, char **argv, given_t given);

/* Refuses each option that the settings' benchmark does not take. */
void refuse_foreign_options(given_t given, const settings_t *settings);

/* The name by which messages call an option, such as "--hidden" or "-c (--check)". */
typedef struct {
    char text[48];
} option_name_t;

option_name_t option_name(int option);

/* Returns the option's value, or `fallback` if it was not given. */
int read_number(given_t given, int option, int min, int max, int fallback);

#endif
