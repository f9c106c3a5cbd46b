#include "host/crowd.h"

#include "base/system.h"

#include <stdlib.h>

onehop_status_t oh_crowd_add(oh_crowd_t *crowd, oh_tenant_t **tenant)
{
    oh_tenant_t *place = crowd->tenants;
    while (place && !place->is_gone)
        place = place->next;
    if (!place) {
        if (!(place = calloc(1, sizeof *place)))
            return OH_NO_HOST_MEMORY();
        place->next = crowd->tenants;
        crowd->tenants = place;
    }
    place->share = 0;
    place->is_gone = false;
    OH_TRY(oh_order_open(&place->order));
    *tenant = place;
    return ONEHOP_OK;
}

static bool takes_room(const oh_tenant_t *tenant)
{
    return !tenant->is_gone && tenant->share > 0;
}

/* A stream runs one call at a time, so it counts with its largest. */
static bool streams_overfill(const oh_crowd_t *crowd)
{
    const oh_tenant_t *largest[OH_SHARES_A_GPU + 1];
    size_t n_streams = 0;
    float total = 0;
    for (const oh_tenant_t *tenant = crowd->tenants; tenant; tenant = tenant->next) {
        if (!takes_room(tenant))
            continue;
        size_t i = 0;
        while (i < n_streams && largest[i]->stream != tenant->stream)
            i++;
        float counted = i < n_streams ? largest[i]->share : 0;
        if (tenant->share <= counted)
            continue;
        largest[i] = tenant;
        n_streams += i == n_streams;
        total += tenant->share - counted;
        if (total > 1 && n_streams > OH_CALLS_THAT_FIT)
            return true;
    }
    return false;
}

static bool graphs_may_overfill(const oh_crowd_t *crowd)
{
    float total = 0;
    for (const oh_tenant_t *tenant = crowd->tenants; tenant; tenant = tenant->next)
        total += takes_room(tenant) ? tenant->share : 0;
    return total > 1;
}

/* Asking CUDA is slow, so this waits until it matters. */
static void forget_idle(oh_crowd_t *crowd, const oh_tenant_t *caller)
{
    for (oh_tenant_t *tenant = crowd->tenants; tenant; tenant = tenant->next)
        if (tenant != caller && takes_room(tenant) && oh_order_is_idle(&tenant->order))
            tenant->share = 0;
}

onehop_status_t oh_crowd_admit(oh_crowd_t *crowd, oh_tenant_t *tenant, const oh_stream_t *on, float share)
{
    tenant->share = OH_MAX(tenant->share, share);
    tenant->stream = on->stream;
    if (streams_overfill(crowd))
        forget_idle(crowd, tenant);
    crowd->may_overfill = graphs_may_overfill(crowd);
    crowd->is_crowded = tenant->is_queued = streams_overfill(crowd);
    if (!tenant->is_queued)
        return ONEHOP_OK;
    /* The queue also waits for the calls that came before it was needed. */
    for (oh_tenant_t *other = crowd->tenants; other; other = other->next) {
        if (takes_room(other) && !other->is_queued)
            OH_TRY(oh_order_follow(&other->order, on));
        other->is_queued = true;
    }
    if (!crowd->queue.after_graph)
        OH_TRY(oh_order_open(&crowd->queue));
    return oh_order_follow(&crowd->queue, on);
}

void oh_crowd_close(oh_crowd_t *crowd)
{
    oh_order_close(&crowd->queue);
    while (crowd->tenants) {
        oh_tenant_t *tenant = crowd->tenants;
        crowd->tenants = tenant->next;
        oh_order_close(&tenant->order);
        free(tenant);
    }
}
