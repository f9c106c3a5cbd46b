/* A flight record: a snapshot of everything that the recorder knows, and the writing of its file. */
#ifndef ONEHOP_HOST_FAILURE_RECORD_H
#define ONEHOP_HOST_FAILURE_RECORD_H
#include "host/world.h"

typedef struct {
    oh_journal_entry_t entries[OH_RING_ENTRIES]; /* newest first */
    int count;
    uint64_t length;   /* the ring's entries so far, including those that were overwritten */
    uint64_t quiet_ns; /* the time since the newest entry */
} oh_ring_copy_t;

typedef struct {
    const char *reason;
    oh_outcome_t failure;
    oh_failure_record_t kernel[OH_N_RECORDS];
    oh_ring_copy_t rings[OH_N_RINGS];
    oh_host_call_t calls[OH_HOST_CALLS]; /* newest first */
    int n_calls;
    uint64_t n_calls_ever, taken_at;
    oh_wait_stats_t waits[]; /* by world PE */
} oh_record_t;

/* Replaces `path` atomically, so that a reader never sees half a file. */
onehop_status_t oh_record_write(oh_world_t *world, const oh_record_t *record, const char *path);

/* "AllReduce", "barrier". */
const char *oh_entry_kind(const oh_journal_entry_t *entry);

#endif
