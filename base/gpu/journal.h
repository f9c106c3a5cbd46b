/* What kernels tell the flight recorder. They write it to mapped host memory, so the host also learns of graph replays
 * and of calls inside kernels, and can read it while CUDA is stuck. */
#ifndef ONEHOP_BASE_GPU_JOURNAL_H
#define ONEHOP_BASE_GPU_JOURNAL_H
#include <onehop/types.h>

/* Calls are numbered from 1 within their team, channel and series, so a number means one call on all members.
 * MoE's are numbered for each object, and their signature has the phase for its `kind` and the object for its `detail`.
 */
typedef enum { OH_SERIES_COLLECTIVE = 1, OH_SERIES_BARRIER, OH_SERIES_DISPATCH, OH_SERIES_COMBINE } oh_series_t;

/* In-kernel calls have a ring of their own, or one kernel's would push out all stream-ordered ones. */
enum { OH_STREAM_RING, OH_KERNEL_RING, OH_N_RINGS, OH_RING_ENTRIES = 512 };

/* The words land in any order, so a reader trusts only an entry whose words fit its seal. */
typedef struct {
    uint64_t position; /* in the ring, from 1 */
    uint64_t call_seq;
    uint64_t signature;
    uint32_t team_id;
    unsigned short channel, series;
    uint64_t checksum, unused;
} oh_journal_entry_t;

#define OH_JOURNAL_CHECKSUM(position, call_seq, signature, origin)                                                     \
    (((position) << 20) + (call_seq) + (signature) + (origin))

typedef struct oh_journal {
    oh_journal_entry_t rings[OH_N_RINGS][OH_RING_ENTRIES];
} oh_journal_t;

/* This PE's waits for one other. */
typedef struct oh_wait_stats {
    uint64_t total_ns, longest_ns;
} oh_wait_stats_t;

#endif
