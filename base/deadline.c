#include "base/deadline.h"

#include <stdatomic.h>

/* Well above the pauses of a busy host. */
#define MAX_GAP (4 * OH_MAX_SLEEP)

/* Both only grow. There is no lock, which a fork or a stopped thread could hold. */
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
    /* In this order, a thread that is held up between the reads finds no gap where others have kept looking. */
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
