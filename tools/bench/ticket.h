/* What `onehop survey` and one PE of a benchmark share, in a memory file whose descriptor --ticket gives. */
#ifndef TOOLS_BENCH_TICKET_H
#define TOOLS_BENCH_TICKET_H
#include <onehop.h>
#include <stdbool.h>

typedef struct {
    /* The PE's place. The PEs cannot meet through the launcher, which would end the job if one of them were killed. */
    onehop_unique_id_t id;
    int pe, n_pes;
    /* The benchmark writes these as soon as it knows them, so that they outlast a crash or a hang. */
    bool has_started, has_wrong_result, has_finished;
} ticket_t;

#endif
