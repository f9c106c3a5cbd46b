/* The clock of deadlines: CLOCK_MONOTONIC, less the long gaps in which no thread read it. */
#include "base/deadline.h"

#include <stdatomic.h>

/* A longer gap between two readings counts as a suspension. It is well above the pauses of a busy host. */
#define MAX_GAP (4 * OH_MAX_SLEEP)

/* The clock's latest value, and the total of the skipped gaps. Both only grow. There is no lock, since a fork or a
 * stopped thread could leave one held. */
static _Atomic uint64_t latest, skipped;

static uint64_t raise_to(_Atomic uint64_t *word, uint64_t value)
{
    uint64_t before = *word;
    while (before < value && !atomic_compare_exchange_weak(word, &before, value))
        ;
    return before < value ? value : before;
}

uint64_t oh_awake_time(void)
{
    /* With the reads in this order, a thread that is descheduled between them sees no gap if other threads have kept
     * reading the clock. */
    uint64_t now = oh_now();
    uint64_t before = latest;
    uint64_t behind = skipped;
    if (now <= before + behind)
        return before;
    if (now - behind - before <= MAX_GAP)
        return raise_to(&latest, now - behind);
    raise_to(&skipped, now - before - 1);
    return raise_to(&latest, before + 1);
}
