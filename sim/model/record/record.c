/* Runs instructions and logs them. */
#include "model/record/log.h"

#include <malloc.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_ROUND = 1536, TRIMMED_BYTES = 32 << 20, SHORT_LOG = 256, LONGEST_LOG = 1 << 16, MAX_PAUSES = 64 };

static inline void append_entry(warp_log_t *log, entry_t entry, const effect_t *effects)
{
    if (log->entry_count == log->entry_capacity) {
        log->entry_capacity = GREATER(2 * log->entry_capacity, 64);
        log->entries = gpusim_realloc(log->entries, log->entry_capacity * sizeof entry);
    }
    entry.first_effect = log->effect_count;
    log->entries[log->entry_count++] = entry;
    if (!entry.effect_count)
        return;
    log->effect_count += entry.effect_count;
    if (log->effect_count > log->effect_capacity) {
        log->effect_capacity = 2 * log->effect_count;
        log->effects = gpusim_realloc(log->effects, log->effect_capacity * sizeof *effects);
    }
    memcpy(log->effects + entry.first_effect, effects, entry.effect_count * sizeof *effects);
}

/* Processes that share memory agree on the trace with the lowest process id. */
static bool *place_locks(void)
{
    trace_t *lowest = gpusim_traces[0];
    for (unsigned i = __atomic_load_n(&gpusim_trace_count, __ATOMIC_ACQUIRE); --i;)
        lowest = gpusim_traces[i]->pid < lowest->pid ? gpusim_traces[i] : lowest;
    return lowest->place_locks;
}

static void take_lock(bool *lock)
{
    for (int64_t start = 0; __atomic_test_and_set(lock, __ATOMIC_ACQUIRE); sched_yield()) {
        start = start ? start : gpusim_now();
        if (gpusim_now() - start > SECOND) /* its holder has died, or is stopped */
            break;
    }
}

/* Half a store would let half a warp out of its wait. In a loop those lanes then stay a round ahead, and share
 * instructions with the others, which no later step can sort out. */
void gpusim_run_whole(handler_t *run, warp_t *warp, const instruction_t *ins, lanes_t mask, place_t place)
{
    bool *lock = &place_locks()[place % MAX_TRACES];
    take_lock(lock);
    run(warp, ins, mask);
    __atomic_clear(lock, __ATOMIC_RELEASE);
}

/* A barrier adds to a counter on each GPU. Were the host to stop half way, a GPU that is through could add for the next
 * barrier first, and a third GPU would seem to wait for that. */
void gpusim_update_whole(warp_t *warp, const instruction_t *ins, lanes_t mask, const place_t *places)
{
    bool *locks = place_locks(), is_needed[MAX_TRACES] = {0};
    FOR_LANES (lane, mask)
        is_needed[places[lane] % MAX_TRACES] = true;
    for (unsigned i = 0; i < MAX_TRACES; i++)
        if (is_needed[i])
            take_lock(&locks[i]);
    ins->run(warp, ins, mask);
    for (unsigned i = 0; i < MAX_TRACES; i++)
        if (is_needed[i])
            __atomic_clear(&locks[i], __ATOMIC_RELEASE);
}

/* A fence is long, and code that batches its work must find that other warps have come meanwhile. The warp's
 * own lanes keep their order, unless these ones go on for so long that they may be waiting for the others. */
void gpusim_pause_for_fence(warp_t *warp)
{
    warp_log_t *log = warp->log;
    log->pauses = log->paused == warp->group ? log->pauses + 1 : 1;
    log->paused = warp->group;
    gpusim_yield(warp);
    warp->keeps_lane_order = log->pauses % MAX_PAUSES;
}

void gpusim_record_barrier(warp_t *warp, unsigned number)
{
    static const instruction_t arrival = {.guard = OPERAND_TRUE, .timing = TIMING_BRANCH};
    bool waits = warp->pc[first_lane(warp->live)][-1].operation != BARRIER_ARRIVE;
    effect_t effect = {waits ? EVENT_BARRIER : EVENT_ARRIVE, number, warp->live,
                       .amount = warp->block->barriers[number].expected / LANES};
    append_entry(warp->log, (entry_t){&arrival, warp->live, warp->live, .effect_count = 1}, &effect);
    gpusim_note_change(warp->log, ALL_LANES);
}

void gpusim_free_log(warp_t *warp)
{
    warp_log_t *log = warp->log;
    if (!log)
        return;
    static _Thread_local size_t freed_bytes;
    freed_bytes += log->entry_capacity * sizeof *log->entries;
    free(log->entries);
    free(log->effects);
    free(log->looks);
    free(log->pipeline.values);
    free(log->pipeline.sightings);
    free(log);
    warp->log = NULL;
    if (freed_bytes >= TRIMMED_BYTES) { /* the replay needs that memory, and may run in another process */
        malloc_trim(0);
        freed_bytes = 0;
    }
}

/* How many entries no failed poll can take back any more. */
static inline size_t settled_entries(const warp_t *warp, lanes_t group)
{
    const warp_log_t *log = warp->log;
    if (log->entry_count >= LONGEST_LOG)
        return log->entry_count;
    if (group != warp->live)
        return 0;
    if (!log->look_count)
        return log->entry_count;
    if (log->is_split)
        return 0;
    /* A loop that is this long is a scan, not a round of polls. */
    return GREATER(log->looks[0].entry, log->entry_count - LESSER(log->entry_count, LONGEST_ROUND));
}

void gpusim_record_group(warp_t *warp)
{
    if (!warp->log)
        warp->log = gpusim_zalloc(sizeof *warp->log);
    warp_log_t *log = warp->log;
    static _Thread_local effects_t storage;
    effects_t *effects = log->fresh = &storage;
    log->region = NULL;
    const lanes_t group = warp->group;
    do {
        const instruction_t *ins = warp->next++;
        entry_t entry = {ins, group, group & predicate(warp, ins->guard), .frame = warp->group_frame};
        if (ins->timing == TIMING_ATOMIC && entry.active && gpusim_hold_for_wave(warp, ins, entry.active)) {
            warp->next = ins;
            return;
        }
        warp->budget--;
        effects->count = 0;
        bool changes = false;
        if (entry.active && ins->timing >= TIMING_CLOCK)
            changes = gpusim_run_with_effects(warp, &entry);
        else if (entry.active)
            ins->run(warp, ins, entry.active);
        entry.effect_count = effects->count;
        append_entry(log, entry, effects->items);
        if (ins->timing == TIMING_ATOMIC)
            log->idle_atomic = changes ? NULL : ins;
        if (changes)
            gpusim_note_change(log, group);
        const size_t settled = settled_entries(warp, group);
        if (settled >= SHORT_LOG)
            gpusim_issue_log(warp, settled);
    } while ((uintptr_t)warp->next < warp->limit);
    if (!warp->live) {
        gpusim_issue_log(warp, log->entry_count);
        gpusim_free_log(warp);
    }
}
