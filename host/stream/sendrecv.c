/* The host's entry points of send and receive. See docs/internals/sendrecv.md. */
#include "base/system.h"
#include "host/stream/enqueue.h"
#include "host/stream/sequence.h"

#include <stdlib.h>

/* ---- Launching ---- */

/* Both PEs must cut a message alike, so only its size, its path and the scratch may count. Over NVLink more stripes
 * bring more SMs. Over the network each stripe posts its own writes, and those that share a QP hold each other up. */
static void cut_into_stripes(const oh_sendrecv_scratch_t *scratch, oh_side_call_t *message)
{
    const uint64_t max_short = (uint64_t)OH_MAX_SHORT_PACKETS(*scratch) * 8, sector_bytes = 32;
    const bool is_mapped = message->heap_offset != OH_NOT_MAPPED;
    message->is_short = message->bytes <= OH_STRIPES * max_short;
    const bool needs_all = message->is_short && message->bytes > OH_NETWORK_STRIPES * max_short;
    const uint64_t most = is_mapped || needs_all ? OH_STRIPES : OH_NETWORK_STRIPES;
    const uint64_t least_bytes = OH_MIN(max_short, OH_CHUNK_BYTES);
    message->stripe_bytes = OH_MAX(oh_round_up(message->bytes, most * sector_bytes) / most, least_bytes);
    message->n_stripes = (uint32_t)OH_MAX((message->bytes + message->stripe_bytes - 1) / message->stripe_bytes, 1);
}

typedef struct {
    const onehop_team_t *team;
    oh_sendrecv_t kernel;
} call_t;

/* The share is 0, so that these calls never join the admission queue. The queue keeps the host's order, in which a
 * receive may come before the send that its peer is waiting for. */
static onehop_status_t fit(void *arguments, int sms, float *share)
{
    call_t *call = arguments;
    const onehop_team_t *team = call->team;
    oh_side_call_t *sides = call->kernel.sides;
    uint64_t room = (uint64_t)(sms / team->world->n_pes_on_gpu);
    room = team->options.collective_sms ? OH_MIN(room, team->options.collective_sms) : room;
    room = OH_MAX(sides[OH_SENDS].n_stripes && sides[OH_RECEIVES].n_stripes ? room / 2 : room, 1);
    for (int side = 0; side < OH_N_SIDES; side++)
        sides[side].n_blocks = (uint32_t)OH_MIN(sides[side].n_stripes, room);
    *share = 0;
    return ONEHOP_OK;
}

static cudaError_t launch(oh_launch_t config, const void *arguments)
{
    const call_t *call = arguments;
    onehop_dev_t dev = call->team->dev;
    dev.internal.channel = dev.internal.n_channels; /* marks the call as stream-ordered */
    return oh_launch_sendrecv(config, &dev, &call->kernel);
}

/* A call is ordered only behind the earlier calls with the same peer on the same side. */
static onehop_status_t find_client(onehop_team_t *team, int pe, int side, oh_admission_client_t **client)
{
    oh_pairs_t *pairs = &team->pairs;
    if (!pairs->clients) {
        oh_pair_orders_t *made = calloc((size_t)team->host_group.n_pes, sizeof *made), *none = NULL;
        if (!made)
            return OH_NO_HOST_MEMORY();
        if (!atomic_compare_exchange_strong(&pairs->clients, &none, made))
            free(made);
    }
    if (!pairs->clients[pe][side])
        OH_TRY(oh_admission_add(&team->world->admission, &team->world->gpu, &pairs->clients[pe][side]));
    *client = pairs->clients[pe][side];
    return ONEHOP_OK;
}

/* ---- Arguments ---- */

typedef struct {
    bool is_used;
    const void *buffer;
    size_t bytes;
    int pe;
} side_t;

static onehop_status_t check_peer(const oh_entry_t *entry, int pe)
{
    const int n_pes = entry->team->host_group.n_pes;
    return pe >= 0 && pe < n_pes
               ? ONEHOP_OK
               : OH_ERROR(ONEHOP_ERR_INVALID, "there is no PE %d; the team has 0 to %d", pe, n_pes - 1);
}

static int64_t offset_to(const onehop_team_t *team, int pe)
{
    return oh_heap_offset_to(team->world, team->host_group.world_pes[pe]);
}

static bool reaches(const onehop_team_t *team, int pe)
{
    return offset_to(team, pe) != OH_NOT_MAPPED || (team->dev.internal.qps && oh_team_nic_reaches(team, pe));
}

static onehop_status_t check_arguments(const oh_entry_t *entry, const side_t sides[OH_N_SIDES])
{
    const side_t *sent = &sides[OH_SENDS], *received = &sides[OH_RECEIVES];
    for (const side_t *side = sides; side < sides + OH_N_SIDES; side++) {
        if (side->is_used && !reaches(entry->team, side->pe))
            return oh_check_network_peer(entry->team, entry->name, side->pe);
        if (side->bytes >= OH_REFUSED_BYTES)
            return OH_ERROR(ONEHOP_ERR_INVALID, "%s: the size is %zu, more than any memory holds; was it negative?",
                            entry->name, side->bytes);
        OH_TRY(oh_check_buffer(entry, side == sent ? "in" : "out", side->buffer, side->bytes, 1));
    }
    if (sent->bytes && received->bytes && oh_overlap(sent->buffer, sent->bytes, received->buffer, received->bytes))
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: `out` and `in` overlap; receive into another buffer", entry->name);
    return ONEHOP_OK;
}

/* Enqueues the call, or else its refusal. In a failed world the kernel still runs, and only fills `out` with ones. */
static onehop_status_t enqueue(const oh_entry_t *entry, const side_t sides[OH_N_SIDES])
{
    onehop_team_t *team = entry->team;
    oh_world_t *world = team->world;
    oh_admission_client_t *clients[OH_N_SIDES] = {NULL, NULL};
    for (int side = 0, n_clients = 0; side < OH_N_SIDES; side++) {
        const int pe = sides[side].pe;
        onehop_status_t status = sides[side].is_used ? check_peer(entry, pe) : ONEHOP_OK;
        if (status == ONEHOP_OK && sides[side].is_used && reaches(team, pe))
            status = find_client(team, pe, side, &clients[n_clients++]);
        /* No refusal can keep this call's place, so the next message could pair with the wrong call. */
        if (status != ONEHOP_OK)
            return oh_control_fail(world->control, OH_ERROR_OF(world->mesh.pe, status, "PE %d, in %s: %s",
                                                               world->mesh.pe, entry->name, oh_message()));
    }
    const onehop_status_t checked = check_arguments(entry, sides);
    call_t call = {team, {.scratch = team->pairs.scratch}};
    for (int side = 0; side < OH_N_SIDES; side++) {
        const side_t *given = &sides[side];
        oh_side_call_t *message = &call.kernel.sides[side];
        if (!given->is_used || !reaches(team, given->pe))
            continue;
        *message = (oh_side_call_t){(char *)given->buffer, given->bytes, given->bytes, .pe = given->pe};
        if (checked != ONEHOP_OK)
            *message = (oh_side_call_t){.announced_bytes = OH_REFUSED_BYTES, .pe = given->pe};
        else if (!oh_control_is_failing(world->control))
            oh_record_enqueued(team, entry->name, given->bytes, given->pe);
        message->heap_offset = offset_to(team, given->pe);
        cut_into_stripes(&call.kernel.scratch, message);
    }
    const oh_sequenced_call_t sequenced = {clients[0], fit, launch, &call, clients[1]};
    if (checked != ONEHOP_OK)
        return clients[0] ? oh_enqueue_refusal(entry, &sequenced, checked) : checked;
    return oh_enqueue_in_sequence(entry, &sequenced, NULL);
}

static onehop_status_t run(oh_entry_t entry, side_t sent, side_t received)
{
    const onehop_status_t failure = oh_monitor_check(entry.team->world);
    const onehop_status_t status = enqueue(&entry, (side_t[]){sent, received});
    return failure == ONEHOP_OK ? status : oh_monitor_check(entry.team->world);
}

onehop_status_t onehop_send_on_stream(onehop_team_t *team, const void *in, size_t bytes, int pe, cudaStream_t stream)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    return run((oh_entry_t){__func__, team, stream}, (side_t){true, in, bytes, pe}, (side_t){0});
}

onehop_status_t onehop_recv_on_stream(onehop_team_t *team, void *out, size_t bytes, int pe, cudaStream_t stream)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    return run((oh_entry_t){__func__, team, stream}, (side_t){0}, (side_t){true, out, bytes, pe});
}

onehop_status_t onehop_sendrecv_on_stream(onehop_team_t *team, void *out, size_t out_bytes, int from, const void *in,
                                          size_t in_bytes, int to, cudaStream_t stream)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    return run((oh_entry_t){__func__, team, stream}, (side_t){true, in, in_bytes, to},
               (side_t){true, out, out_bytes, from});
}
