#include "host/stream/sequence.h"

#include "host/stream/enqueue.h"

static onehop_status_t launch_in_order(const oh_entry_t *entry, const oh_sequenced_call_t *call, const oh_stream_t *on)
{
    oh_order_t *order = &call->tenant->order;
    OH_TRY(oh_order_follow(order, on));
    OH_TRY(oh_runtime_status(call->launch(oh_launch_on(entry->team, on->stream), call->arguments), "launch the call"));
    return oh_order_append(order, on);
}

/* Other threads may be calling on other teams, and a launch can block. So only a launch that is queued keeps the lock,
 * and a small call never waits for it. */
static onehop_status_t admit_and_launch(const oh_entry_t *entry, const oh_sequenced_call_t *call, const oh_stream_t *on)
{
    oh_crowd_t *crowd = &entry->team->world->crowd;
    const bool has_share = call->share > OH_MIN_SHARE;
    if (!has_share && !on->graph)
        return launch_in_order(entry, call, on);
    bool is_queued = false;
    pthread_mutex_lock(&crowd->lock);
    onehop_status_t status = has_share ? oh_crowd_admit(crowd, call->tenant, on, call->share, &is_queued) : ONEHOP_OK;
    const bool keeps_lock = is_queued || on->graph;
    if (!keeps_lock)
        pthread_mutex_unlock(&crowd->lock);
    if (status == ONEHOP_OK)
        status = launch_in_order(entry, call, on);
    if (status == ONEHOP_OK && is_queued)
        status = oh_order_append(&crowd->queue, on);
    if (keeps_lock)
        pthread_mutex_unlock(&crowd->lock);
    return status;
}

onehop_status_t oh_enqueue_in_sequence(const oh_entry_t *entry, const oh_sequenced_call_t *call, bool *is_captured)
{
    oh_world_t *world = entry->team->world;
    oh_stream_t on;
    bool is_invalidated;
    onehop_status_t status = oh_inspect_stream(entry->stream, world->options.order_graphs, &on, &is_invalidated);
    if (is_captured)
        *is_captured = on.graph != NULL;
    if (status == ONEHOP_OK)
        status = admit_and_launch(entry, call, &on);
    if (status == ONEHOP_OK || is_invalidated)
        return status;
    return oh_control_fail(world->control, OH_ERROR_OF(world->mesh.pe, status, "PE %d, in %s: %s", world->mesh.pe,
                                                       entry->name, oh_message()));
}

onehop_status_t oh_enqueue_refusal(const oh_entry_t *entry, const oh_sequenced_call_t *note, onehop_status_t status)
{
    oh_outcome_t refusal = oh_outcome_of(status);
    OH_ON_GPU(&entry->team->world->gpu);
    if (oh_enqueue_in_sequence(entry, note, NULL) != ONEHOP_OK)
        OH_TRY(oh_monitor_check(entry->team->world));
    return oh_raise(&refusal);
}
