/* Makes and deletes teams, and fills their handles. See docs/internals/handle.md. */
#include "host/team/team.h"

#include "base/system.h"
#include "device/collective/layout.h"
#include "host/heap/blocks.h"
#include "host/heap/heap.h"
#include "host/team/multicast.h"
#include "host/team/rails.h"
#include "host/team/scratch.h"
#include "host/world.h"

#include <stdlib.h>

_Static_assert(sizeof(onehop_dev_t) == 128, "the handle's size is ABI");
_Static_assert(sizeof(oh_team_descriptor_t) == 64, "a new field takes its bytes from `reserved`");
_Static_assert(ONEHOP_LAYOUT_VERSION < 256, "OH_NEAR_ORIGIN has 8 bits for the version");

/* A kernel of any layout reads these fields to find and report a mismatch. */
#define ASSERT_OFFSET(field, offset) _Static_assert(offsetof(onehop_dev_t, field) == (offset), #field " must not move")
ASSERT_OFFSET(pe, 0);
ASSERT_OFFSET(n_pes, 4);
ASSERT_OFFSET(internal.health, 8);
ASSERT_OFFSET(internal.layout, 16);
ASSERT_OFFSET(internal.team_id, 20);
ASSERT_OFFSET(internal.near_origin, 24);
ASSERT_OFFSET(internal.near_count, 28);

static int64_t offset_to(const onehop_team_t *team, int pe)
{
    return oh_heap_offset_to(team->world, team->host_group.world_pes[pe]);
}

/* Finds the near run: the consecutive members around this PE whose heaps are evenly spaced. */
static void find_near_run(const onehop_team_t *team, struct onehop_dev_internal *handle)
{
    int me = team->host_group.pe, n_pes = team->host_group.n_pes, first = me, last = me;
    int64_t stride = 0;
    if (me + 1 < n_pes && offset_to(team, me + 1) != OH_NOT_MAPPED)
        stride = offset_to(team, me + 1);
    else if (me > 0 && offset_to(team, me - 1) != OH_NOT_MAPPED)
        stride = -offset_to(team, me - 1);
    while (first > 0 && offset_to(team, first - 1) == (first - 1 - me) * stride)
        first--;
    while (last + 1 < n_pes && offset_to(team, last + 1) == (last + 1 - me) * stride)
        last++;
    handle->near_origin = OH_NEAR_ORIGIN(first);
    handle->near_count = (uint32_t)(last - first + 1);
    handle->near_stride = (int32_t)(stride / (int64_t)OH_HEAP_SPACING);
}

/* The handle of stream-ordered calls has its own LL buffers, and the first channel that no user's kernel can name. */
static void copy_handle_for_streams(onehop_team_t *team)
{
    onehop_dev_t dev = team->dev;
    dev.internal.channel = dev.internal.n_channels;
    dev.internal.slot_bytes = team->stream.dev.internal.slot_bytes;
    dev.internal.ll_buffers = team->stream.dev.internal.ll_buffers;
    team->stream.dev = dev;
}

void oh_team_make_handle(onehop_team_t *team, char *scratch)
{
    const oh_world_t *world = team->world;
    uint64_t algorithm = world->options.allreduce == OH_NVLS ? OH_ALGORITHM_AUTO : world->options.allreduce;
    unsigned diagnostics =
        (world->options.stragglers ? OH_TIMES_WAITS : 0) | (world->options.checksums ? OH_CHECKS_DATA : 0);
    const oh_heap_t *heap = &world->heap;
    uint64_t annex = oh_heap_annex_bytes(heap) ? oh_heap_annex_start(heap) : UINT64_MAX;
    uint64_t base = (uintptr_t)oh_heap_base(heap), last = base + oh_heap_symmetric_bytes(heap) - 1;
    team->dev = (onehop_dev_t){.pe = team->host_group.pe,
                               .n_pes = team->host_group.n_pes,
                               .internal = {.health = world->monitor.health,
                                            .layout = ONEHOP_LAYOUT_VERSION,
                                            .annex_upper = (uint32_t)(annex >> 32),
                                            .heap_first_mib = (uint32_t)(base >> 20),
                                            .heap_mib = (uint32_t)((last >> 20) - (base >> 20) + 1),
                                            .timeout_ns = world->options.timeout,
                                            .n_channels = world->n_channels,
                                            .peer_atomics = oh_heap_has_peer_atomics(heap),
                                            .algorithm = (unsigned char)algorithm,
                                            .diagnostics = (unsigned char)diagnostics}};
    find_near_run(team, &team->dev.internal);
    oh_scratch_adopt(team, scratch);
    uint32_t n_mapped = 0;
    team->unmapped_pe = -1;
    for (int pe = team->host_group.n_pes - 1; pe >= 0; pe--) {
        if (offset_to(team, pe) == OH_NOT_MAPPED)
            team->unmapped_pe = pe;
        else
            n_mapped++;
    }
    /* A team that can do without the peer table saves a load in each call to a network peer. Attached buffers always
     * need the table. */
    team->dev.internal.uses_peer_table = n_mapped != team->dev.internal.near_count || oh_heap_annex_bytes(heap);
    copy_handle_for_streams(team);
}

void oh_team_adopt_network(onehop_team_t *team)
{
    const oh_world_t *world = team->world;
    if (!world->network.is_up || team->unmapped_pe < 0)
        return;
    team->rails = oh_team_survey_rails(team);
    team->dev.internal.reach = (unsigned char)team->rails.reach;
    team->dev.internal.qps = world->network.qps;
    team->dev.internal.n_qps = world->network.n_qps;
    copy_handle_for_streams(team);
}

onehop_status_t oh_team_new(const onehop_team_t *parent, oh_call_t call, uint64_t tag, int *world_pes, int n_pes,
                            int pe, onehop_team_t **made)
{
    oh_world_t *world = parent->world;
    onehop_team_t new_team = {.world = world,
                              .options = parent->options,
                              .host_group = {world->control, tag, world->options.timeout, pe, n_pes, world_pes}};
    onehop_team_t *team = malloc(sizeof *team);
    oh_block_request_t request = {call, oh_scratch_bytes(&new_team), OH_BLOCK_ALIGNMENT, OH_BLOCK_SCRATCH,
                                  oh_scratch_fill};
    char *scratch;
    onehop_status_t status =
        team ? oh_admission_add(&world->admission, &world->gpu, &new_team.admission_client) : OH_NO_HOST_MEMORY();
    status = oh_block_allocate(&new_team, status, request, &scratch);
    if (status != ONEHOP_OK || !team) {
        oh_admission_remove(new_team.admission_client);
        free(team);
        free(world_pes);
        return status;
    }
    *team = new_team;
    oh_team_make_handle(team, scratch);
    oh_team_adopt_network(team);
    pthread_mutex_lock(&world->lock);
    team->dev.internal.team_id = team->stream.dev.internal.team_id = ++world->n_teams_ever;
    team->next = world->team.next;
    world->team.next = team;
    pthread_mutex_unlock(&world->lock);
    status = oh_multicast_open(team, call);
    if (status == ONEHOP_OK)
        *made = team;
    return status; /* a failure here fails the world, and onehop_finalize then releases the team */
}

void oh_team_delete(onehop_team_t *team)
{
    oh_world_t *world = team->world;
    pthread_mutex_lock(&world->lock);
    onehop_team_t *before = &world->team;
    while (before->next != team)
        before = before->next;
    before->next = team->next;
    oh_multicast_retire(team);
    pthread_mutex_unlock(&world->lock);
    oh_admission_remove(team->admission_client);
    oh_pairs_close(&team->pairs, team->host_group.n_pes);
    free(team->host_group.world_pes);
    free(team->waits_counted);
    free(team);
}
