/* The command line of onehop-bench. `onehop bench` has already taken --pes, --nodes, --sim, --check and --seed. */
#ifndef ONEHOP_BENCH_SETTINGS_SETTINGS_H
#define ONEHOP_BENCH_SETTINGS_SETTINGS_H
#include "dtypes.h"
#include "norm_forms.h"
#include "tools/bench/collectives/collective.h"
#include "tools/bench/ticket.h"
#ifdef __cplusplus
extern "C" {
#endif

enum { MAX_SIZES = 16384, MAX_THREADS = 32, MAX_ATOMIC_BYTES = 8192, MAX_DRIVERS = 8, MAX_PATTERNS = 32 };

typedef enum {
    BENCH_COLLECTIVE,
    BENCH_MOE,
    BENCH_PUT,
    BENCH_GET,
    BENCH_SIGNAL,
    BENCH_ATOMIC,
    BENCH_ORDER,
    BENCH_BARRIER,
    BENCH_RATE,
    N_BENCHMARKS
} benchmark_t;

/* These three have the values of nccl-tests' -a, -R and -z. */
typedef enum { AVERAGE_FIRST, AVERAGE_MEAN, AVERAGE_FASTEST, AVERAGE_SLOWEST } average_t;
typedef enum { BUFFERS_PLAIN, BUFFERS_REGISTERED, BUFFERS_SYMMETRIC } buffers_t;
typedef enum { BLOCKING_NONE, BLOCKING_WITH_BARRIER, BLOCKING_ALONE } blocking_t;

/* PEs for which `pe sign value` is equal form a team. */
typedef struct {
    char sign; /* one of C's & | % /, or 0 for no split */
    int value;
} split_t;

typedef struct {
    benchmark_t benchmark;
    const collective_t *collective; /* for BENCH_COLLECTIVE; NULL for the suite of all of them */
    bool validate_only, json;
    const char *json_path; /* a file that gets the JSON too, or NULL */
    ticket_t *ticket;      /* from `onehop survey`, or NULL */
    bool timestamps;
    bool baseline;           /* also run the usual protocols */
    int norm;                /* the forms of the fused norm that also run */
    bool fp8_wire;           /* also run the AllReduce with FP8 on the wire */
    bool overlap;            /* also run beside a compute kernel */
    bool nccl;               /* also time NCCL, where it can run */
    int n_threads;           /* 0: this process is one PE of a launched job */
    bool is_sweep;           /* the sizes are bytes, as with nccl-tests' -b and -e */
    size_t sizes[MAX_SIZES]; /* tokens for collectives and MoE; bytes for the others, and in a sweep */
    int n_sizes;
    int warps; /* 0: the default */
    int hidden;
    int experts, top_k, sms;
    bool skewed, direct, weights_at_combine;
    onehop_dtype_t dtype;
    onehop_op_t op;
    int root;
    bool all_dtypes, all_ops, all_roots;
    split_t split;
    buffers_t buffers;
    int unalign;          /* the elements before each buffer */
    bool is_eager;        /* the calls are made one by one, and not replayed from a graph */
    blocking_t blocking;  /* what the host does after each eager call */
    average_t average;    /* which PE's time is a sample */
    int checks;           /* calls whose results are checked */
    int cycles;           /* runs through all sizes; 0: no end */
    int timeout_s;        /* 0: the library's option */
    int calls, replays;   /* calls in a graph or a kernel, and timed replays of it */
    int warmups;          /* untimed replays */
    uint64_t progress_ns; /* 0: never */
    /* The paths of the peers' drivers, and the names or patterns that choose among their algorithms. NULL ends each. */
    const char *drivers[MAX_DRIVERS + 1], *only[MAX_PATTERNS + 1];
} settings_t;

/* Exits with status 0 after --help, and with status 2 if the command line is wrong. */
settings_t parse_settings(int argc, char **argv);

const char *benchmark_name(const settings_t *settings);
bool moves_data(const settings_t *settings); /* false for the barrier on a stream */

/* Whether the collective's rows differ in their type, their operation or their root. */
bool has_all_dtypes(const settings_t *settings);
bool has_all_ops(const settings_t *settings);
bool has_all_roots(const settings_t *settings);

const char *routing_name(const settings_t *settings);

/* The size that was asked for, before it is rounded to whole elements and parts; and the largest in any type. */
size_t message_bytes(const settings_t *settings, onehop_dtype_t dtype, int index);
size_t max_message_bytes(const settings_t *settings);

#ifdef __cplusplus
}
#endif
#endif
