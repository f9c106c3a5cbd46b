/* How kernels and the host tell each other of a failure. These structs grow only at their end, so that a
 * kernel built against another handle layout can still report it. */
#ifndef ONEHOP_BASE_GPU_HEALTH_H
#define ONEHOP_BASE_GPU_HEALTH_H
#include <onehop/types.h>

/* What a kernel was doing when it failed. */
typedef enum {
    OH_WAITED_FOR_WORD = 1, /* `detail` is the comparison, plus OH_SIGNED_WORD */
    OH_WAITED_IN_BARRIER = 2,
    OH_WAITED_IN_COLLECTIVE = 3, /* `expected` is the call's signature */
    OH_WAITED_FOR_TILE = 4,
    OH_BAD_LAYOUT = 5, /* `detail` is the kernel's layout version */
    OH_BAD_PE = 6,
    OH_BAD_CHANNEL = 7,
    OH_BAD_ADDRESS = 8, /* `expected` is the length and `detail` the alignment */
    OH_BAD_ENUM = 9,
    OH_UNREACHABLE_PE = 10,
    OH_NO_PEER_ATOMICS = 11,
    /* For these four, `detail` is the PE in the world's numbering, and `address` the queue among those to it. */
    OH_WAITED_FOR_NIC = 12,
    OH_WAITED_FOR_ATOMIC = 13,
    OH_NIC_REPORTED_ERROR = 14,
    OH_NIC_GAVE_WRONG_DATA = 15, /* `expected` is the self-test's step */
    OH_NETWORK_COMPILED_AWAY = 16,
    OH_CALLS_DIFFER = 17, /* `expected` is this PE's signature, and `seen` the other's */
    OH_COLLECTIVES_OVERLAP = 18,
    OH_BAD_REDUCTION = 19,
    OH_BAD_COUNT = 20, /* `expected` is the limit, and `detail` says whether it is that of a send or receive half */
    OH_WAITED_IN_RMSNORM = 21,
    OH_CORRUPTED_IN_TRANSIT = 22, /* from the PE; `expected` is the call's signature */
    OH_RESULTS_DIFFER = 23,       /* the same; `address` PEs have this PE's result, and `seen` have the other's */
    OH_CHECKSUMS_COMPILED_AWAY = 24,
    OH_KERNEL_ABORTED = 40,  /* `detail` is its code */
    OH_WAITED_IN_MOE = 60,   /* `expected` is an oh_moe_wait_t, and `seen` counts the object's earlier dispatches */
    OH_MOE_OUT_OF_TURN = 61, /* `expected` is the oh_moe_turn_t that was due, and `seen` the one called */
    OH_BAD_EXPERT = 62,      /* `seen` is the id of token `address` and rank `detail`, and `expected` the limit */
    OH_BAD_MOE_CALL = 63,    /* `detail` is an oh_moe_mistake_t */
    OH_MOE_CORRUPT = 64,     /* as OH_WAITED_IN_MOE */
    OH_WAITED_FOR_MOE_GRID = 65,
    OH_MOE_REFUSALS_DIFFER = 66, /* `expected` is this PE's count, and `seen` the other's */
} oh_cause_t;

typedef enum {
    OH_PROBED_FETCH_ADD,
    OH_PROBED_COMPARE_SWAP,
    OH_PROBED_WRITE_AND_READ,
    OH_PROBED_ATOMIC_BYTE_ORDER,
    OH_PROBED_MASKED_ATOMICS
} oh_probe_step_t;

enum { OH_SIGNED_WORD = 0x100 };

typedef struct {
    uint32_t cause; /* oh_cause_t */
    int32_t detail; /* the PE, in the team's numbering, or the bad value, unless the cause says otherwise */
    uint64_t address, expected, seen;
} oh_incident_t;

/* In mapped host memory, where the CPU needs no CUDA call. Atomics do not work there, so each word has one writer. */
typedef struct {
    uint32_t abort;  /* onehop_status_t, from the CPU */
    uint32_t status; /* onehop_status_t, from the one thread that failed first; written last, it publishes the rest */
    uint32_t team_id;
    int32_t channel;
    uint64_t timeout_ns;
    oh_incident_t incident;
} oh_failure_record_t;

/* There are two records. The second has the first wait that was cut short by a failure elsewhere. */
enum { OH_OWN_FAILURE, OH_INTERRUPTED_WAIT, OH_N_RECORDS };

/* Whoever first sets `status` may write the record. */
typedef struct {
    uint64_t status;
    oh_failure_record_t *record;
} oh_failure_latch_t;

/* A wait counts time in steps of about a millisecond. */
enum { OH_LOG2_NS_PER_TICK = 20 };

/* A wait that is still going on. Any thread may overwrite it, and the host clears it, so only each word is whole. */
typedef struct {
    uint64_t what;    /* the team's id in the upper half; below it 24 bits of the incident's `detail`, and its cause */
    uint64_t subject; /* its `address` if it awaits a word, and otherwise its `expected` */
    uint32_t since;   /* by the host's clock */
    uint32_t unused[3];
} oh_long_wait_t;

/* Waits for different PEs have different slots, so that one does not hide another. The last slot is for the rest. */
enum { OH_PEER_SLOTS = 16, OH_LONG_WAIT_SLOTS };

/* In mapped host memory, for waits that have lasted a while. */
typedef struct {
    uint32_t clock;        /* in steps. Unlike a GPU's, it stands still while the process is suspended. 0 for none */
    uint32_t report_after; /* steps, after which a wait keeps filling its slot */
    uint32_t unused[6];
    oh_long_wait_t long_waits[OH_LONG_WAIT_SLOTS];
} oh_long_wait_table_t;

/* In device memory, where a look costs an L2 access. */
typedef struct oh_health {
    /* Two statuses. Kernels set the low half, by compare-swap on the whole word, and the host copies into the high
     * half. The low one counts if set, so a status never changes once it has been seen. */
    uint64_t failed;
    oh_failure_record_t *record;
    oh_failure_latch_t interrupted; /* the two fields above are the claim before it */
    struct oh_journal *journal;
    struct oh_wait_stats *waits, *host_waits; /* by world PE */
    oh_long_wait_table_t *wait_table;
    uint64_t unused[8]; /* every call reads `failed`, so atomics stay off its cache line */
    uint64_t ring_lengths[2];
} oh_health_t;

#endif
