/* The progress lines of --progress. */
#include "progress.h"

#include "base/deadline.h"

#include <inttypes.h>
#include <stdio.h>

static _Thread_local struct {
    uint64_t start, last_sign_of_life;
    int done, total;
} progress;

void progress_postpone(void)
{
    progress.last_sign_of_life = oh_now();
}

void progress_step(const pe_t *pe, int done, int total)
{
    if (!progress.total)
        progress.start = progress.last_sign_of_life = oh_now();
    progress.done = done;
    progress.total = total;
    progress_tick(pe);
}

void progress_tick(const pe_t *pe)
{
    const uint64_t interval = pe->settings->progress_ns, now = oh_now();
    if (pe->pe != 0 || !interval || !progress.total || now - progress.last_sign_of_life < interval)
        return;
    fprintf(stderr, "onehop bench: at size %d of %d, after %" PRIu64 " s\n", progress.done + 1, progress.total,
            (now - progress.start) / OH_SECOND);
    progress_postpone();
}
