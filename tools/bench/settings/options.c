/* The table of onehop-bench's options, and which benchmarks take each. */
#include "options.h"

#include "base/options/units.h"
#include "base/system.h"
#include "usage.h"

#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    FOR_ALLREDUCE = 1,
    FOR_SUITE = 2,
    FOR_OTHER_COLLECTIVES = 4,
    FOR_MOE = 8,
    FOR_RATE = 16,
    FOR_OTHER_CALLS = 32,
    FOR_COLLECTIVES = FOR_ALLREDUCE | FOR_SUITE | FOR_OTHER_COLLECTIVES,
    FOR_TOKENS = FOR_COLLECTIVES | FOR_MOE,
    FOR_BYTES = FOR_COLLECTIVES | FOR_RATE | FOR_OTHER_CALLS,
    FOR_ALL = FOR_TOKENS | FOR_BYTES,
    IS_FLAG = 64 /* it has no value */
};

static const struct {
    const char *name;
    int number, traits;
} options[] = {
    {"help", 'h', FOR_ALL | IS_FLAG},
    {"validate", VALIDATE, FOR_ALL | IS_FLAG},
    {"ticket", TICKET, FOR_ALL},
    {"json", JSON, FOR_ALL | IS_FLAG},
    {"threads", THREADS, FOR_ALL},
    {"calls", CALLS, FOR_BYTES},
    {"replays", REPLAYS, FOR_ALL},
    {"progress", PROGRESS, FOR_ALL},
    {"bytes", BYTES, FOR_BYTES},
    {"tokens", TOKENS, FOR_TOKENS},
    {"hidden", HIDDEN, FOR_TOKENS},
    {"dtype", DTYPE, FOR_TOKENS},
    {"preset", PRESET, FOR_TOKENS},
    {"overlap", OVERLAP, FOR_TOKENS | IS_FLAG},
    {"sms", SMS, FOR_TOKENS},
    {"split", SPLIT, FOR_COLLECTIVES},
    {"no-nccl", NO_NCCL, FOR_COLLECTIVES | IS_FLAG},
    {"norm", NORM, FOR_ALLREDUCE | FOR_SUITE | IS_FLAG},
    {"norm-forms", NORM_FORMS, FOR_ALLREDUCE | FOR_SUITE},
    {"fp8-wire", FP8_WIRE, FOR_ALLREDUCE | FOR_SUITE | IS_FLAG},
    {"baseline", BASELINE, FOR_ALLREDUCE | FOR_SUITE | FOR_MOE | IS_FLAG},
    {"drivers", DRIVERS, FOR_ALLREDUCE | FOR_MOE},
    {"only", ONLY, FOR_ALLREDUCE | FOR_MOE},
    {"experts", EXPERTS, FOR_MOE},
    {"top-k", TOP_K, FOR_MOE},
    {"routing", ROUTING, FOR_MOE},
    {"weights", WEIGHTS, FOR_MOE},
    {"direct", DIRECT, FOR_MOE | IS_FLAG},
    {"warps", WARPS, FOR_RATE},
    /* These are nccl-tests'. `onehop bench` has already taken its -g and -t. */
    {"minbytes", MIN_BYTES, FOR_BYTES},
    {"maxbytes", MAX_BYTES, FOR_BYTES},
    {"stepfactor", STEP_FACTOR, FOR_BYTES},
    {"stepbytes", STEP_BYTES, FOR_BYTES},
    {"op", OP, FOR_COLLECTIVES},
    {"datatype", DTYPE, FOR_TOKENS},
    {"root", ROOT, FOR_COLLECTIVES},
    {"iters", ITERS, FOR_ALL},
    {"warmup_iters", WARMUP, FOR_ALL},
    {"agg_iters", AGGREGATE, FOR_ALL},
    {"run_cycles", CYCLES, FOR_COLLECTIVES},
    {"average", AVERAGE, FOR_TOKENS},
    {"per_iter_timing", EACH_ITERATION, FOR_ALL},
    {"per_iter_skip", SKIPPED_ITERATIONS, FOR_ALL},
    {"parallel_init", PARALLEL_INIT, FOR_ALL},
    {"check", CHECKS, FOR_COLLECTIVES},
    {"blocking", BLOCKING, FOR_COLLECTIVES},
    {"cudagraph", GRAPH, FOR_ALL},
    {"report_cputime", CPU_TIME, FOR_ALL},
    {"local_register", REGISTER, FOR_COLLECTIVES},
    {"device_implementation", DEVICE_API, FOR_COLLECTIVES},
    {"host_rma_implementation", HOST_RMA, FOR_COLLECTIVES},
    {"device_cta_count", DEVICE_BLOCKS, FOR_COLLECTIVES},
    {"report_timestamps", TIMESTAMPS, FOR_TOKENS},
    {"output_file", OUTPUT_FILE, FOR_ALL},
    {"timeout", TIMEOUT, FOR_ALL},
    {"memory", MEMORY, FOR_ALL},
    {"memory_report", MEMORY, FOR_ALL},
    {"unalign", UNALIGN, FOR_COLLECTIVES},
    {"tuning", TUNING, FOR_ALL},
};

enum { N_OPTIONS = OH_COUNT_OF(options) };

int collect_options(int argc, char **argv, given_t given)
{
    struct option long_options[N_OPTIONS + 1] = {0};
    char letters[2 * N_OPTIONS + 2] = ":", *end = letters + 1;
    for (int i = 0; i < N_OPTIONS; i++) {
        const bool has_value = !(options[i].traits & IS_FLAG);
        long_options[i] = (struct option){options[i].name, has_value, NULL, options[i].number};
        if (options[i].number < VALIDATE)
            end += sprintf(end, "%c%s", options[i].number, has_value ? ":" : "");
    }
    for (int option; (option = getopt_long(argc, argv, letters, long_options, NULL)) != -1;) {
        if (option == 'h') {
            print_usage();
            exit(0);
        }
        if (option == ':')
            refuse("%s needs a value.", argv[optind - 1]);
        if (option == '?' && optopt && optopt < VALIDATE)
            refuse("there is no option '-%c'.", optopt);
        if (option == '?')
            refuse("there is no option '%s'.", argv[optind - 1]);
        given[option] = optarg ? optarg : "";
    }
    return optind;
}

void refuse_foreign_options(given_t given, const settings_t *settings)
{
    const int kind = settings->benchmark == BENCH_MOE          ? FOR_MOE
                     : settings->benchmark == BENCH_RATE       ? FOR_RATE
                     : settings->benchmark != BENCH_COLLECTIVE ? FOR_OTHER_CALLS
                     : !settings->collective                   ? FOR_SUITE
                     : is_allreduce(settings->collective)      ? FOR_ALLREDUCE
                                                               : FOR_OTHER_COLLECTIVES;
    for (int i = 0; i < N_OPTIONS; i++)
        if (given[options[i].number] && !(options[i].traits & kind))
            refuse("%s takes no --%s.", benchmark_name(settings), options[i].name);
}

option_name_t option_name(int option)
{
    int i = 0;
    while (options[i].number != option)
        i++;
    option_name_t name;
    if (option < VALIDATE)
        snprintf(name.text, sizeof name.text, "-%c (--%s)", option, options[i].name);
    else
        snprintf(name.text, sizeof name.text, "--%s", options[i].name);
    return name;
}

int read_number(given_t given, int option, int min, int max, int fallback)
{
    uint64_t value;
    if (!given[option])
        return fallback;
    if (!oh_parse_count(given[option], &value) || value < (uint64_t)min || value > (uint64_t)max)
        refuse("%s takes a whole number from %d to %d, not '%s'.", option_name(option).text, min, max, given[option]);
    return (int)value;
}
