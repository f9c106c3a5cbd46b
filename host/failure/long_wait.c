/* Reads the reports that kernels write about their long waits. See docs/internals/control.md. */
#include "host/failure/long_wait.h"

#include "base/deadline.h"
#include "base/log.h"
#include "base/system.h"
#include "host/moe/object.h"
#include "host/world.h"

#include <inttypes.h>
#include <stdio.h>

/* Kernels report four times a second. Reports are gathered for longer than that period, so that a warning names all the
 * awaited PEs. */
#define GATHER_TIME (300 * OH_MILLISECOND)
/* One report may be about a wait that is just ending, so a wait must keep reporting for this long to count as
 * hopeless. */
#define CONFIRMATION_TIME (750 * OH_MILLISECOND)

static uint32_t steps_in(uint64_t time)
{
    return (uint32_t)OH_MIN(time >> OH_LOG2_NS_PER_TICK, UINT32_MAX);
}

static uint32_t steps_to_warning(const oh_world_t *world)
{
    return world->options.warn_after ? steps_in(world->options.warn_after) : UINT32_MAX;
}

static uint32_t read_clock(void)
{
    uint32_t clock = (uint32_t)(oh_awake_time() >> OH_LOG2_NS_PER_TICK);
    return clock ? clock : 1;
}

void oh_long_waits_update_clock(oh_world_t *world)
{
    oh_long_wait_table_t *wait_table = world->monitor.wait_table;
    uint32_t report_after = steps_to_warning(world);
    if (oh_control_count_reached(world->control, OH_STAGE_IDLE))
        report_after = OH_MIN(report_after, steps_in(OH_SECOND));
    __atomic_store_n(&wait_table->report_after, report_after, __ATOMIC_RELAXED);
    __atomic_store_n(&wait_table->clock, oh_is_exiting() ? 0 : read_clock(), __ATOMIC_RELAXED);
}

/* Returns false if no kernel has filled the slot since the last look. */
static bool take_report(oh_long_wait_t *slot, oh_failure_record_t *report, uint32_t *since)
{
    uint64_t what = __atomic_load_n(&slot->what, __ATOMIC_ACQUIRE);
    if (!what)
        return false;
    uint64_t subject = __atomic_load_n(&slot->subject, __ATOMIC_RELAXED);
    *since = __atomic_load_n(&slot->since, __ATOMIC_RELAXED);
    __atomic_store_n(&slot->what, 0, __ATOMIC_RELAXED);
    *report = (oh_failure_record_t){.team_id = (uint32_t)(what >> 32),
                                    .incident = {(uint8_t)what, (int32_t)((uint32_t)what >> 8), subject, subject, 0}};
    return true;
}

static oh_phrase_t name_call(const oh_world_t *world, const oh_incident_t *incident)
{
    oh_phrase_t name = {"a wait for a word"};
    switch (incident->cause) {
    case OH_WAITED_FOR_WORD:
        if (oh_heap_contains(&world->heap, (void *)(uintptr_t)incident->address, 1))
            snprintf(name.text, sizeof name.text, "a wait for the word at heap offset %" PRIu64,
                     oh_heap_offset_of(&world->heap, incident->address));
        return name;
    case OH_WAITED_IN_BARRIER:
        snprintf(name.text, sizeof name.text, "barrier %" PRIu64 " on the GPU", incident->expected);
        return name;
    case OH_WAITED_IN_COLLECTIVE:
        return oh_name_call(incident->expected);
    case OH_WAITED_IN_MOE:
        snprintf(name.text, sizeof name.text, "an MoE %s", oh_moe_name_kind(incident));
        return name;
    case OH_WAITED_FOR_NIC:
    case OH_WAITED_FOR_ATOMIC:
        return (oh_phrase_t){"a request to the NIC"};
    case OH_WAITED_FOR_TILE:
        return (oh_phrase_t){"onehop_wait_tile"};
    default:
        return (oh_phrase_t){"a collective"};
    }
}

/* In a barrier or a collective, the awaited PE is the PE that must act. An MoE row may instead be late because of its
 * relay. */
static bool awaits_peer_itself(const oh_incident_t *incident)
{
    return incident->cause == OH_WAITED_IN_BARRIER || incident->cause == OH_WAITED_IN_COLLECTIVE;
}

/* Adds a report to the next warning. The warning names the call of the first report that names a PE. */
static void gather(oh_world_t *world, int slot, int peer, const oh_incident_t *incident)
{
    oh_long_waits_t *waits = &world->monitor.long_waits;
    if (!waits->gather_deadline || (peer >= 0 && !waits->awaited.count)) {
        snprintf(waits->call, sizeof waits->call, "%s", name_call(world, incident).text);
        waits->unnamed = incident->cause == OH_WAITED_FOR_WORD ? "an unknown sender" : "its own GPU";
    }
    if (!waits->gather_deadline)
        waits->gather_deadline = oh_deadline_in(GATHER_TIME);
    if (peer >= 0 && !(waits->slots_gathered >> slot & 1))
        oh_pe_list_add(&waits->awaited, peer);
    waits->slots_gathered |= (uint32_t)(peer >= 0) << slot;
}

/* A warning covers the waits that were due, or nearly due, at its time: a call's threads do not all begin to wait at
 * once. */
static bool was_warned_of(const oh_world_t *world, uint32_t since)
{
    uint32_t warned_at = world->monitor.long_waits.warned_at, due = steps_to_warning(world);
    return warned_at && (int32_t)(warned_at - since) >= (int64_t)(due - OH_MIN(due, steps_in(OH_SECOND)));
}

static void check_slot(oh_world_t *world, int slot)
{
    oh_long_waits_t *waits = &world->monitor.long_waits;
    oh_failure_record_t report;
    uint32_t since;
    if (!take_report(&world->monitor.wait_table->long_waits[slot], &report, &since))
        return;
    int peer = oh_peer_in(world, &report);
    uint32_t age = read_clock() - since;
    if (age >= steps_to_warning(world) && !was_warned_of(world, since) && !waits->is_ready)
        gather(world, slot, peer, &report.incident);
    if (peer < 0 || !awaits_peer_itself(&report.incident) ||
        !oh_control_has_reached(world->control, peer, OH_STAGE_IDLE))
        return;
    /* Several waits may take turns in the slot, so a wait that began after `first_seen` restarts the count. An older
     * wait that still reports after CONFIRMATION_TIME has outlasted any data that the peer had in flight. */
    uint32_t *first_seen = &waits->hopeless_since[slot];
    if (!*first_seen || (int32_t)(since - *first_seen) > 0)
        *first_seen = read_clock();
    else if (read_clock() - *first_seen >= steps_in(CONFIRMATION_TIME))
        oh_control_fail(world->control,
                        oh_describe_early_finalize(peer, world->mesh.pe, name_call(world, &report.incident).text));
}

/* Warns of a long wait in finalize. The program's own kernels may cause that wait, and they report nothing. */
static void check_drain(oh_world_t *world)
{
    oh_long_waits_t *waits = &world->monitor.long_waits;
    uint64_t since = world->monitor.draining_since;
    if (!since || !world->options.warn_after || waits->is_ready || waits->gather_deadline ||
        (waits->warned_at && (int32_t)((uint32_t)(since >> OH_LOG2_NS_PER_TICK) - waits->warned_at) <= 0) ||
        !oh_expired(oh_later(since + 2 * GATHER_TIME, world->options.warn_after)))
        return;
    gather(world, OH_PEER_SLOTS, OH_NO_PE, &(oh_incident_t){0});
    snprintf(waits->call, sizeof waits->call, "onehop_finalize");
}

void oh_long_waits_check(oh_world_t *world)
{
    oh_long_waits_t *waits = &world->monitor.long_waits;
    if (oh_control_is_failing(world->control))
        return;
    for (int slot = 0; slot < OH_LONG_WAIT_SLOTS; slot++)
        check_slot(world, slot);
    check_drain(world);
    if (!waits->gather_deadline || !oh_expired(waits->gather_deadline))
        return;
    waits->gather_deadline = 0;
    waits->warned_at = read_clock();
    waits->is_ready = true;
}

bool oh_long_waits_have_warning(const oh_world_t *world)
{
    return world->monitor.long_waits.is_ready;
}

void oh_long_waits_warn(oh_world_t *world)
{
    oh_long_waits_t *waits = &world->monitor.long_waits;
    if (!waits->is_ready)
        return;
    oh_warn_of_wait(world->mesh.pe, waits->awaited.count ? waits->awaited.text : waits->unnamed, waits->call);
    waits->awaited = (oh_pe_list_t){0};
    waits->slots_gathered = 0;
    waits->is_ready = false;
}
