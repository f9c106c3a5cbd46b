#include "host/stream/admission.h"

#include "base/system.h"

#include <stdlib.h>

static onehop_status_t add_locked(oh_crowd_t *crowd, oh_tenant_t **tenant)
{
    if (!crowd->queue.after_graph)
        OH_TRY(oh_order_open(&crowd->queue));
    oh_tenant_t *place = crowd->tenants;
    while (place && !place->is_gone)
        place = place->next;
    if (!place) {
        if (!(place = calloc(1, sizeof *place)))
            return OH_NO_HOST_MEMORY();
        place->next = crowd->tenants;
        crowd->tenants = place;
    }
    place->eager = place->captured = (oh_load_t){0};
    place->is_gone = false;
    OH_TRY(oh_order_open(&place->order));
    *tenant = place;
    return ONEHOP_OK;
}

onehop_status_t oh_crowd_add(oh_crowd_t *crowd, const oh_gpu_t *gpu, oh_tenant_t **tenant)
{
    OH_ON_GPU(gpu);
    pthread_mutex_lock(&crowd->lock);
    onehop_status_t status = add_locked(crowd, tenant);
    pthread_mutex_unlock(&crowd->lock);
    return status;
}

static bool is_same_stream(oh_stream_name_t a, oh_stream_name_t b)
{
    return a.id != OH_NO_STREAM && b.id != OH_NO_STREAM ? a.id == b.id : a.handle == b.handle;
}

static unsigned streams_of(const oh_load_t *load)
{
    return OH_MIN(load->n_streams, (unsigned)OH_STREAMS_A_TENANT);
}

static void add_call(oh_load_t *load, const oh_stream_t *on, float share)
{
    const oh_stream_name_t stream = {on->stream, on->graph ? OH_NO_STREAM : on->id};
    load->share = OH_MAX(load->share, share);
    load->is_followed = false;
    for (unsigned i = 0; i < streams_of(load); i++)
        if (is_same_stream(load->streams[i], stream))
            return;
    load->streams[load->n_streams++ % OH_STREAMS_A_TENANT] = stream;
}

/* A stream runs one call at a time, so it counts with its largest. */
typedef struct {
    oh_stream_name_t streams[OH_SHARES_A_GPU]; /* so many overfill, whatever their shares */
    float shares[OH_SHARES_A_GPU], total;
    size_t count;
} by_stream_t;

static float count_load(by_stream_t *sum, const oh_load_t *load)
{
    for (unsigned n = 0; n < streams_of(load) && sum->count < OH_SHARES_A_GPU; n++) {
        size_t i = 0;
        while (i < sum->count && !is_same_stream(sum->streams[i], load->streams[n]))
            i++;
        const float counted = i < sum->count ? sum->shares[i] : 0;
        sum->streams[i] = load->streams[n];
        sum->shares[i] = OH_MAX(counted, load->share);
        sum->total += sum->shares[i] - counted;
        sum->count += i == sum->count;
    }
    return load->share;
}

/* A graph may be launched beside any other, at any time. An eager call can meet only what is unfinished now. */
static bool overfills(const oh_crowd_t *crowd, bool is_capturing)
{
    by_stream_t by_stream;
    float by_tenant = by_stream.total = 0;
    by_stream.count = 0;
    for (const oh_tenant_t *tenant = crowd->tenants; tenant; tenant = tenant->next) {
        if (tenant->is_gone || tenant->is_idle)
            continue;
        const float captured = count_load(&by_stream, &tenant->captured);
        const float eager = is_capturing ? 0 : count_load(&by_stream, &tenant->eager);
        by_tenant += OH_MAX(captured, eager);
    }
    return by_stream.count > OH_CALLS_THAT_FIT && by_stream.total > 1 && by_tenant > 1;
}

/* Asking CUDA is slow, so this waits until it matters. */
static bool unfinished_overfill(oh_crowd_t *crowd, const oh_tenant_t *caller)
{
    if (!overfills(crowd, false))
        return false;
    for (oh_tenant_t *tenant = crowd->tenants; tenant; tenant = tenant->next) {
        tenant->is_idle = tenant != caller && !tenant->is_gone &&
                          (tenant->eager.n_streams || tenant->captured.n_streams) && oh_order_is_idle(&tenant->order);
        if (tenant->is_idle)
            tenant->eager = (oh_load_t){0};
    }
    const bool is_crowded = overfills(crowd, false);
    for (oh_tenant_t *tenant = crowd->tenants; tenant; tenant = tenant->next)
        tenant->is_idle = false;
    return is_crowded;
}

static bool graphs_may_overfill(const oh_crowd_t *crowd)
{
    float total = 0;
    for (const oh_tenant_t *tenant = crowd->tenants; tenant; tenant = tenant->next)
        total += tenant->is_gone ? 0 : tenant->captured.share;
    return total > 1;
}

static oh_load_t *load_like(oh_tenant_t *tenant, const oh_stream_t *on)
{
    return on->graph ? &tenant->captured : &tenant->eager;
}

onehop_status_t oh_crowd_admit(oh_crowd_t *crowd, oh_tenant_t *tenant, const oh_stream_t *on, float share,
                               bool *is_queued)
{
    add_call(load_like(tenant, on), on, share);
    if (on->graph)
        crowd->may_overfill = graphs_may_overfill(crowd);
    crowd->is_crowded = *is_queued = on->graph ? overfills(crowd, true) : unfinished_overfill(crowd, tenant);
    if (!*is_queued)
        return ONEHOP_OK;
    /* The queue also waits for the calls that came before it was needed. */
    for (oh_tenant_t *other = crowd->tenants; other; other = other->next) {
        oh_load_t *load = load_like(other, on);
        if (other != tenant && !other->is_gone && load->n_streams && !load->is_followed)
            OH_TRY(oh_order_follow(&other->order, on));
        load->is_followed = true;
    }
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
