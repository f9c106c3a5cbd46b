/* Lays out a team's scratch, which holds its descriptor, its barrier slots and the buffers of its collectives. */
#include "host/team/scratch.h"

#include "base/options/scratch_size.h"
#include "base/system.h"
#include "host/heap/heap.h"
#include "host/team/rail_scratch.h"
#include "host/team/rails.h"
#include "host/world.h"

#include <stdlib.h>

/* Offsets into a team's scratch. They depend only on what all PEs agree on. */
typedef struct {
    uint64_t barrier_slots, pairs, checksums; /* the descriptor and its tables come first, at offset 0 */
    uint64_t parities, bulk_legs, bulk_flags, norm_handovers, norm_counters, ll_buffers, stream_ll_buffers;
    uint64_t alltoallv_calls, alltoallv_counts, part_starts;
    uint64_t slots, norm_mailboxes; /* filled with the sentinel at first */
    uint64_t bulk_slots, rail, norm_input, end;
    uint32_t slot_bytes, stream_slot_bytes, n_stream_ll_buffers, leg_bytes, bulk_sender_bytes, max_tracks;
} layout_t;

static uint64_t budget_of(const onehop_team_t *team)
{
    const oh_options_t *options = &team->world->options;
    if (team->options.team_scratch_size && team != &team->world->team)
        return team->options.team_scratch_size;
    return options->scratch_size ? options->scratch_size
                                 : oh_auto_scratch_bytes(options->heap_size, (uint64_t)team->host_group.n_pes);
}

static uint32_t slot_bytes_for(uint64_t bytes, uint64_t n_ll_buffers, int n_pes, int n_domains)
{
    const uint64_t max_slot_bytes = 1 << 20;
    uint64_t fixed = OH_LL_BUFFER_BYTES(n_pes, n_domains, 0),
             per_slot_byte = OH_LL_BUFFER_BYTES(n_pes, n_domains, 1) - fixed;
    uint64_t slot = (OH_MAX(bytes / n_ll_buffers, fixed) - fixed) / per_slot_byte;
    return (uint32_t)OH_MAX(OH_MIN(slot, max_slot_bytes) / OH_MIN_LL_SLOT_BYTES, 1) * OH_MIN_LL_SLOT_BYTES;
}

static uint32_t lamport_leg_bytes(uint64_t bytes, uint64_t n_pes)
{
    const uint64_t least = n_pes * OH_CHUNK_BYTES;
    return (uint32_t)(OH_MAX(bytes / OH_LAMPORT_SLOTS_BYTES(least), 1) * least);
}

/* The flags of the bulk protocol take their room from its slots. */
static void size_bulk(layout_t *layout, uint64_t bytes, uint64_t n_pes)
{
    const uint64_t per_pe = OH_MIN(bytes, (uint64_t)1 << 30) / n_pes, least_track_bytes = 2 << 10;
    layout->max_tracks = (uint32_t)OH_MAX(OH_MIN(per_pe / least_track_bytes, OH_USUAL_TRACKS), 1);
    const uint64_t for_slots = per_pe - OH_MIN(2 * sizeof(uint64_t) * layout->max_tracks, per_pe);
    layout->bulk_sender_bytes = (uint32_t)OH_MAX(for_slots / 2 / OH_LINE_BYTES, 1) * OH_LINE_BYTES;
}

static uint64_t place_after(uint64_t *end, uint64_t bytes)
{
    uint64_t start = *end;
    *end = oh_round_up(start + bytes, OH_BLOCK_ALIGNMENT);
    return start;
}

/* Within one domain, the budget is for send and receive, the channels' LL buffers, the Lamport slots and the bulk
 * slots. By default the Lamport slots just hold a two-shot step of 4 MiB, or 8 MiB of BF16 as FP8. A program that sets
 * the size may do so for its channels, which then get a larger part. With several domains, the rail protocol and LL
 * buffers take the place of both kinds of slots. With option checksums LL buffers do, since only they carry checksums.
 */
static layout_t layout_of(const onehop_team_t *team, int n_domains)
{
    const oh_world_t *world = team->world;
    int n_pes = team->host_group.n_pes;
    uint64_t n = (uint64_t)n_pes, n_channels = (uint64_t)world->n_channels, budget = budget_of(team);
    const uint64_t for_pairs = oh_pairs_bytes(budget, n_pes, n_domains), norm_input_bytes = budget / 32;
    budget -= OH_MIN(for_pairs, budget / 2);
    bool has_lamport = n_domains == 1 && !world->options.checksums;
    uint64_t for_lamport = !has_lamport ? 0 : world->options.scratch_size ? budget / 3 : budget / 25 * 11;
    uint64_t for_channels = !has_lamport                  ? budget / 2
                            : world->options.scratch_size ? budget / 8 * 3
                                                          : budget / 31 * 8,
             rest = budget - norm_input_bytes - for_lamport - for_channels;
    const uint64_t least_for_rails = 64 << 10; /* with less, LL would run most calls, and needs the room */
    uint64_t for_rails = has_lamport || world->options.checksums || rest < least_for_rails ? 0 : rest / 4 * 3;
    uint64_t for_streams = has_lamport ? 0 : rest - for_rails;
    /* Across domains more blocks gain nothing, because each posts its own writes. */
    const uint64_t max_ll_buffers = OH_MAX_STREAM_LL_BUFFERS / (n_domains > 1 ? 2 : 1);
    layout_t layout = {.slot_bytes = slot_bytes_for(for_channels, n_channels, n_pes, n_domains)};
    layout.n_stream_ll_buffers =
        (uint32_t)OH_MAX(1, OH_MIN(max_ll_buffers, for_streams / OH_LL_BUFFER_BYTES(n_pes, n_domains, 1024)));
    layout.stream_slot_bytes = slot_bytes_for(for_streams, layout.n_stream_ll_buffers, n_pes, n_domains);
    layout.leg_bytes = has_lamport ? lamport_leg_bytes(for_lamport, n) : 0;
    if (has_lamport)
        size_bulk(&layout, rest, n);

    uint64_t n_checksums = world->options.checksums ? (n_channels + layout.n_stream_ll_buffers) * n : 0;
    place_after(&layout.end, OH_DESCRIPTOR_AND_TABLES_BYTES(n_pes));
    layout.barrier_slots = place_after(&layout.end, (n_channels + 1) * n * sizeof(oh_barrier_slot_t));
    layout.pairs = place_after(&layout.end, for_pairs);
    layout.checksums = place_after(&layout.end, n_checksums * sizeof(oh_checksums_t));
    layout.parities = place_after(&layout.end, OH_MAX_BLOCKS * sizeof(uint32_t));
    layout.bulk_legs = place_after(&layout.end, OH_MAX_TRACKS * sizeof(uint64_t));
    layout.bulk_flags = place_after(&layout.end, 2 * n * layout.max_tracks * sizeof(uint64_t));
    layout.alltoallv_calls = place_after(&layout.end, OH_MAX_BLOCKS * sizeof(uint32_t));
    layout.alltoallv_counts = place_after(&layout.end, 4 * n * sizeof(uint64_t));
    layout.part_starts = place_after(&layout.end, (n + 1) * sizeof(uint64_t));
    layout.norm_handovers = place_after(&layout.end, 2 * layout.max_tracks * sizeof(uint64_t));
    layout.norm_counters = place_after(&layout.end, layout.n_stream_ll_buffers * sizeof(uint32_t));
    layout.ll_buffers = place_after(&layout.end, n_channels * OH_LL_BUFFER_BYTES(n_pes, n_domains, layout.slot_bytes));
    layout.stream_ll_buffers = place_after(
        &layout.end, layout.n_stream_ll_buffers * OH_LL_BUFFER_BYTES(n_pes, n_domains, layout.stream_slot_bytes));
    layout.slots = place_after(&layout.end, OH_LAMPORT_SLOTS_BYTES(layout.leg_bytes));
    layout.norm_mailboxes =
        place_after(&layout.end, OH_MIN(for_lamport / 64, (uint64_t)OH_MAX_BLOCKS * OH_MAILBOX_BYTES));
    layout.bulk_slots = place_after(&layout.end, OH_BULK_SLOTS_BYTES(n, layout.bulk_sender_bytes));
    layout.rail = place_after(&layout.end, for_rails);
    layout.norm_input = place_after(&layout.end, norm_input_bytes);
    return layout;
}

uint64_t oh_scratch_bytes(const onehop_team_t *team)
{
    uint64_t in_one_domain = layout_of(team, 1).end;
    return oh_world_may_span_domains(team->world) ? OH_MAX(in_one_domain, layout_of(team, 2).end) : in_one_domain;
}

static int domain_of(const onehop_team_t *team, int pe)
{
    return oh_heap_domain_of(&team->world->heap, team->host_group.world_pes[pe]);
}

static bool is_first_of_domain(const onehop_team_t *team, int pe)
{
    int first = 0;
    while (domain_of(team, first) != domain_of(team, pe))
        first++;
    return first == pe;
}

static oh_team_shape_t shape_of(const onehop_team_t *team)
{
    const int n_pes = team->host_group.n_pes, me = team->host_group.pe;
    oh_team_shape_t shape = {.n_pes = n_pes, .own.n_owners = n_pes};
    for (int first = 0, n_listed = 0; first < n_pes; first++) {
        if (!is_first_of_domain(team, first))
            continue;
        const int size = oh_team_count_in_domain(team, first, n_pes), n_owners = OH_MIN(shape.own.n_owners, size);
        if (domain_of(team, first) == domain_of(team, me))
            shape.own = (oh_domains_t){n_listed, size, oh_team_count_in_domain(team, me, me), shape.n_domains, 0};
        shape.own.n_owners = n_owners;
        shape.largest_domain = OH_MAX(shape.largest_domain, size);
        shape.n_domains++;
        n_listed += size;
    }
    return shape;
}

/* Fills in the descriptor's list of members by domain, and this PE's rail. */
static void list_domains(const onehop_team_t *team, oh_team_descriptor_t *descriptor)
{
    int n_pes = team->host_group.n_pes, n_listed = 0, n_domains = 0;
    int32_t *members = (int32_t *)OH_MEMBERS_BY_DOMAIN(descriptor, n_pes);
    int32_t *rail = (int32_t *)OH_RAIL_MEMBERS(descriptor, n_pes);
    for (int first = 0; first < n_pes; first++) {
        if (!is_first_of_domain(team, first))
            continue;
        int start = n_listed;
        for (int pe = first; pe < n_pes; pe++)
            if (domain_of(team, pe) == domain_of(team, first))
                members[n_listed++] = pe;
        int size = n_listed - start;
        rail[n_domains] = members[start + OH_MIN(descriptor->domains.local_index, size - 1)];
        members[start] |= start ? OH_STARTS_DOMAIN : 0;
        n_domains++;
    }
}

/* Fills a zeroed host copy of the descriptor and of the tables that follow it. */
static void fill_descriptor(const onehop_team_t *team, oh_checksums_t *checksums, oh_team_descriptor_t *descriptor)
{
    const oh_heap_t *heap = &team->world->heap;
    descriptor->heap = (uintptr_t)oh_heap_base(heap);
    descriptor->heap_bytes = oh_heap_symmetric_bytes(heap);
    descriptor->checksums = team->world->options.checksums ? checksums : NULL;
    oh_peer_entry_t *peers = (oh_peer_entry_t *)OH_PEER_ENTRY(descriptor, 0);
    const oh_rail_reach_t reach = oh_team_survey_rails(team).reach;
    for (int pe = 0; pe < team->host_group.n_pes; pe++) {
        peers[pe].detour = oh_team_detour(team, reach, pe);
        peers[pe].world_pe = team->host_group.world_pes[pe];
        peers[pe].heap_offset = oh_heap_offset_to(team->world, peers[pe].world_pe);
    }
    list_domains(team, descriptor);
}

cudaError_t oh_scratch_fill(const onehop_team_t *team, char *scratch)
{
    const oh_team_shape_t shape = shape_of(team);
    layout_t layout = layout_of(team, shape.n_domains);
    cudaStream_t stream = team->world->gpu.stream;
    oh_team_descriptor_t *descriptor = calloc(layout.barrier_slots, 1);
    if (!descriptor)
        return cudaErrorMemoryAllocation;
    descriptor->domains = shape.own;
    fill_descriptor(team, (oh_checksums_t *)(scratch + layout.checksums), descriptor);
    /* A copy from pageable memory has read its source when it returns. */
    cudaError_t error = cudaMemcpyAsync(scratch, descriptor, layout.barrier_slots, cudaMemcpyHostToDevice, stream);
    const oh_rail_scratch_t rail = oh_rail_scratch_in(scratch + layout.rail, layout.norm_input - layout.rail, &shape);
    if (error == cudaSuccess)
        error = oh_rail_scratch_fill(&rail, &shape, descriptor, stream);
    free(descriptor);
    if (error == cudaSuccess)
        error = cudaMemsetAsync(scratch + layout.barrier_slots, 0, layout.slots - layout.barrier_slots, stream);
    if (error == cudaSuccess && layout.bulk_slots > layout.slots)
        error = cudaMemsetAsync(scratch + layout.slots, OH_SENTINEL_BYTE, layout.bulk_slots - layout.slots, stream);
    return error;
}

void oh_scratch_adopt(onehop_team_t *team, char *scratch)
{
    const oh_world_t *world = team->world;
    const oh_team_shape_t shape = shape_of(team);
    int n_pes = shape.n_pes, n_domains = shape.n_domains;
    layout_t layout = layout_of(team, n_domains);
    struct onehop_dev_internal *handle = &team->dev.internal;
    team->scratch = scratch;
    oh_pairs_adopt(&team->pairs, scratch + layout.pairs, budget_of(team), n_pes);
    handle->barrier_slots = (oh_barrier_slot_t *)(scratch + layout.barrier_slots);
    handle->team = (const oh_team_descriptor_t *)scratch;
    handle->ll_buffers = scratch + layout.ll_buffers;
    handle->slot_bytes = layout.slot_bytes;
    handle->n_domains = (unsigned short)n_domains;

    oh_stream_team_t *stream = &team->stream;
    stream->ll = (oh_ll_scratch_t){layout.n_stream_ll_buffers};
    stream->rail = oh_rail_scratch_in(scratch + layout.rail, layout.norm_input - layout.rail, &shape);
    stream->rail.has_narrow_sums = world->options.partial_sums == OH_PARTIAL_SUMS_16_BIT;
    stream->norm =
        (oh_norm_scratch_t){.mailboxes = (uint64_t *)(scratch + layout.norm_mailboxes),
                            .n_mailboxes = (uint32_t)((layout.bulk_slots - layout.norm_mailboxes) / OH_MAILBOX_BYTES),
                            .handovers = (uint64_t *)(scratch + layout.norm_handovers),
                            .stored_bytes = (uint32_t *)(scratch + layout.norm_counters),
                            .spare_bytes = layout.end - layout.norm_input,
                            .spare = scratch + layout.norm_input};
    stream->dev.internal.ll_buffers = scratch + layout.stream_ll_buffers;
    stream->dev.internal.slot_bytes = layout.stream_slot_bytes;
    stream->uneven = (oh_uneven_scratch_t){(uint32_t *)(scratch + layout.alltoallv_calls),
                                           (uint64_t *)(scratch + layout.alltoallv_counts),
                                           (uint64_t *)(scratch + layout.part_starts)};
    stream->lamport = (oh_lamport_scratch_t){.slots = scratch + layout.slots,
                                             .parities = (uint32_t *)(scratch + layout.parities),
                                             .leg_bytes = layout.leg_bytes};
    stream->bulk = (oh_bulk_scratch_t){.slots = scratch + layout.bulk_slots,
                                       .flags = (uint64_t *)(scratch + layout.bulk_flags),
                                       .legs = (uint64_t *)(scratch + layout.bulk_legs),
                                       .sender_bytes = layout.bulk_sender_bytes,
                                       .max_tracks = layout.max_tracks,
                                       .stage_bytes = world->gpu.bulk_stage_bytes};
    for (int turn = 0; turn < n_pes && n_pes <= OH_SMALL_TEAM; turn++) {
        int world_pe = team->host_group.world_pes[(team->host_group.pe + 1 + turn) % n_pes];
        stream->lamport.slots_in_turn[turn] = stream->lamport.slots + oh_heap_offset_to(world, world_pe);
    }
}
