/* How kernels and the host tell each other of a failure; see docs/internals/handle.md. These structs grow only at their
 * end, so that a kernel built against another handle layout can still report the mismatch. */
#ifndef ONEHOP_BASE_GPU_HEALTH_H
#define ONEHOP_BASE_GPU_HEALTH_H
#include <onehop/types.h>

/* Why a kernel failed. The comments say what the other fields of its oh_incident_t hold. */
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
    /* For the next four causes, `detail` is the peer's world PE, and `address` is the qp_index. */
    OH_WAITED_FOR_NIC = 12,
    OH_WAITED_FOR_ATOMIC = 13,
    OH_NIC_REPORTED_ERROR = 14,
    OH_NIC_GAVE_WRONG_DATA = 15, /* `expected` is an oh_probe_step_t */
    OH_NETWORK_COMPILED_AWAY = 16,
    OH_CALLS_DIFFER = 17, /* `expected` is this PE's signature, and `seen` is the peer's */
    OH_COLLECTIVES_OVERLAP = 18,
    OH_BAD_REDUCTION = 19,
    OH_BAD_COUNT = 20, /* `expected` is the limit; `detail` is 1 for onehop_allreduce_send or _receive */
    OH_WAITED_IN_RMSNORM = 21,
    OH_CORRUPTED_IN_TRANSIT = 22, /* `detail` is the sender, and `expected` is the call's signature */
    /* `expected` is the call's signature. `address` counts the PEs that have this PE's result, and `seen` counts the
     * PEs that have the result of PE `detail`. */
    OH_RESULTS_DIFFER = 23,
    OH_CHECKSUMS_COMPILED_AWAY = 24,
    /* `seen` rows from row `address` do not fit a buffer of `expected` rows. They are for, or from, PE `detail`. */
    OH_BAD_SEND_ROWS = 30,
    OH_BAD_RECEIVED_ROWS = 31,
    OH_ON_ANOTHER_RAIL = 35, /* `detail` is the peer's world PE */
    OH_KERNEL_ABORTED = 40,  /* `detail` is the code given to onehop_dev_abort */
    OH_WAITED_IN_MOE = 60,   /* `expected` is an oh_moe_wait_t, and `seen` counts the object's earlier dispatches */
    OH_MOE_OUT_OF_TURN = 61, /* `expected` is the oh_moe_turn_t that was due, and `seen` the one called */
    /* `seen` is the expert id at token `address` and top-k slot `detail`; `expected` is the number of experts. */
    OH_BAD_EXPERT = 62,
    OH_BAD_MOE_CALL = 63, /* `detail` is an oh_moe_mistake_t */
    OH_MOE_CORRUPT = 64,  /* the fields are those of OH_WAITED_IN_MOE */
    OH_WAITED_FOR_MOE_GRID = 65,
    OH_MOE_REFUSALS_DIFFER = 66, /* `expected` counts this PE's refused calls, and `seen` the peer's */
} oh_cause_t;

typedef enum {
    OH_PROBED_FETCH_ADD,
    OH_PROBED_COMPARE_SWAP,
    OH_PROBED_WRITE_AND_READ,
    OH_PROBED_ATOMIC_BYTE_ORDER,
    OH_PROBED_MASKED_ATOMICS
} oh_probe_step_t;

/* In the `detail` of OH_WAITED_FOR_WORD: the awaited word has a signed type. */
enum { OH_SIGNED_WORD = 0x100 };

typedef struct {
    uint32_t cause; /* oh_cause_t */
    int32_t detail; /* the PE, in the team's numbering, or the bad value, unless the cause says otherwise */
    uint64_t address, expected, seen;
} oh_incident_t;

/* A failure's description. It lies in mapped host memory, so the CPU reads it without a CUDA call. Atomics do not work
 * there, so each word has one writer. */
typedef struct {
    uint32_t abort; /* a onehop_status_t that the CPU writes, to end the kernels' waits */
    /* A onehop_status_t from the thread that failed first. It is written last, and publishes the fields below. */
    uint32_t status;
    uint32_t team_id;
    int32_t channel;
    uint64_t timeout_ns;
    oh_incident_t incident;
} oh_failure_record_t;

/* Each PE has two records: one for its own first failure, and one for the first wait that was cut short by a failure
 * elsewhere. */
enum { OH_OWN_FAILURE, OH_INTERRUPTED_WAIT, OH_N_RECORDS };

/* Picks a record's one writer: the thread whose compare-swap changes `status` from 0. */
typedef struct {
    uint64_t status;
    oh_failure_record_t *record;
} oh_failure_latch_t;

/* A wait counts time in ticks of 2^20 ns, about a millisecond. */
enum { OH_LOG2_NS_PER_TICK = 20 };

/* A wait that is still going on. Any thread may overwrite the slot, and the host clears it, so the fields may come from
 * different waits. */
typedef struct {
    uint64_t what;    /* from the top: 32 bits of team id, 24 of the incident's `detail`, and 8 of its cause */
    uint64_t subject; /* the incident's `address` for OH_WAITED_FOR_WORD, and otherwise its `expected` */
    uint32_t since;   /* the wait's start, by the host's clock */
    uint32_t unused[3];
} oh_long_wait_t;

/* A wait for a PE takes slot pe % OH_PEER_SLOTS, so that waits for different PEs seldom hide each other. All other
 * waits share the last slot. */
enum { OH_PEER_SLOTS = 16, OH_LONG_WAIT_SLOTS };

/* What the host and long waits tell each other. It lies in mapped host memory. */
typedef struct {
    /* The host's clock in ticks, or 0 for none. Unlike a GPU's clock, it stands still while the process is
     * suspended. */
    uint32_t clock;
    uint32_t report_after; /* a wait that has lasted this many ticks keeps refilling its slot */
    uint32_t unused[6];
    oh_long_wait_t long_waits[OH_LONG_WAIT_SLOTS];
} oh_long_wait_table_t;

/* A PE's failure state, which all its teams share. It lies in device memory, so a read costs only an L2 access. */
typedef struct oh_health {
    /* The failure word, which holds two statuses. Kernels set the low half, by compare-swap on the whole word, and the
     * host copies a status into the high half. The low half wins if it is set, and cannot be set after the high half,
     * so a status never changes once it has been seen. */
    uint64_t failed;
    oh_failure_record_t *record;
    /* The latch of OH_INTERRUPTED_WAIT. `failed` and `record` together are the latch of OH_OWN_FAILURE. */
    oh_failure_latch_t interrupted;
    struct oh_journal *journal;
    struct oh_wait_stats *waits, *host_waits; /* by world PE: in device memory, and a copy in host memory */
    oh_long_wait_table_t *wait_table;
    uint64_t unused[8]; /* keeps the atomics on `ring_lengths` off the cache line of `failed`, which all calls read */
    /* The number of entries ever written to each of the journal's rings. */
    uint64_t ring_lengths[2];
} oh_health_t;

#endif
