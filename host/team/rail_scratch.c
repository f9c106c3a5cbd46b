/* Sizes and fills the scratch of the rail protocol. docs/internals/rails.md has the diagram. */
#include "host/team/rail_scratch.h"

#include "base/system.h"

#include <stdlib.h>

static uint32_t in_lines(uint64_t bytes)
{
    return (uint32_t)(bytes / OH_LINE_BYTES * OH_LINE_BYTES);
}

static uint64_t slots_bytes(const oh_rail_scratch_t *scratch)
{
    return OH_LAMPORT_SLOTS_BYTES(scratch->lamport.leg_bytes);
}

static uint64_t messages_bytes(const oh_rail_scratch_t *scratch, uint64_t n_domains)
{
    return 2 * n_domains * scratch->n_tracks * (2 * scratch->bare_bytes + scratch->tagged_bytes);
}

/* A track's messages from the whole rail get half the room of a leg. Small domains need more, since an owner's share is
 * then large, and takes twice its size as FP32. */
static oh_rail_scratch_t sizes_for(const oh_team_shape_t *shape, uint64_t n_tracks, uint64_t leg_bytes)
{
    const uint64_t n_domains = (uint64_t)shape->n_domains;
    const uint64_t on_rail = OH_MAX(leg_bytes / 2, 4 * leg_bytes / (uint64_t)OH_MAX(shape->largest_domain, 2));
    return (oh_rail_scratch_t){.lamport.leg_bytes = (uint32_t)(n_tracks * OH_RAIL_LEGS * in_lines(leg_bytes) / 4),
                               .n_tracks = (uint32_t)n_tracks,
                               .leg_bytes = in_lines(leg_bytes),
                               .bare_bytes = in_lines(on_rail / n_domains),
                               .tagged_bytes = in_lines(on_rail / n_domains / 2),
                               .largest_domain = (uint32_t)shape->largest_domain,
                               .domains = shape->own};
}

/* As many tracks as can have a leg of the usual size, which holds a whole token of the fused norm, or a few columns of
 * an all-to-all. A small scratch has a few short ones, and a tiny one none. */
static oh_rail_scratch_t size_tracks(const oh_team_shape_t *shape, uint64_t bytes)
{
    const uint64_t few_tracks = 4, least_leg = 2 << 10, n_domains = (uint64_t)shape->n_domains;
    const uint64_t for_alltoall = (uint64_t)shape->n_pes * (uint64_t)shape->largest_domain * 4 * OH_VECTOR_BYTES;
    const uint64_t usual_leg =
        OH_MIN(OH_MAX((shape->largest_domain > 4 ? 32U : 16U) << 10, for_alltoall), OH_MAX_RAIL_LEG_BYTES);
    const oh_rail_scratch_t one = sizes_for(shape, 1, usual_leg);
    const uint64_t track_bytes = slots_bytes(&one) + messages_bytes(&one, n_domains) + 6 * n_domains * OH_LINE_BYTES;
    const uint64_t all_legs = bytes * usual_leg / track_bytes;
    const uint64_t n_tracks =
        OH_MIN(OH_MAX(all_legs / usual_leg, OH_MIN(all_legs / least_leg, few_tracks)), OH_MAX_RAIL_TRACKS);
    return sizes_for(shape, n_tracks, n_tracks ? OH_MIN(all_legs / n_tracks, OH_MAX_RAIL_LEG_BYTES) : 0);
}

static char *take(char **end, uint64_t bytes)
{
    char *start = *end;
    *end += oh_round_up(bytes, OH_LINE_BYTES);
    return start;
}

oh_rail_scratch_t oh_rail_scratch_in(char *memory, uint64_t bytes, const oh_team_shape_t *shape)
{
    const uint64_t n_domains = (uint64_t)shape->n_domains;
    char *end = memory;
    char *members = take(&end, (uint64_t)shape->n_pes * sizeof(oh_rail_member_t));
    char *peers = take(&end, n_domains * sizeof(oh_rail_peer_t));
    char *tracks = take(&end, OH_MAX_RAIL_TRACKS * sizeof(oh_rail_track_t));
    char *links = take(&end, OH_MAX_RAIL_TRACKS * n_domains * sizeof(oh_rail_link_t));
    if (end > memory + bytes || shape->n_pes > UINT16_MAX)
        return (oh_rail_scratch_t){0};
    oh_rail_scratch_t scratch = size_tracks(shape, (uint64_t)(memory + bytes - end));
    scratch.members = (oh_rail_member_t *)members;
    scratch.peers = (oh_rail_peer_t *)peers;
    scratch.tracks = (oh_rail_track_t *)tracks;
    scratch.links = (oh_rail_link_t *)links;
    scratch.messages = take(&end, messages_bytes(&scratch, n_domains));
    scratch.lamport.slots = end;
    return scratch.bare_bytes ? scratch : (oh_rail_scratch_t){0};
}

static void list_members(const oh_team_shape_t *shape, const oh_team_descriptor_t *descriptor,
                         oh_rail_member_t *members, oh_rail_peer_t *peers)
{
    const int32_t *listed = OH_MEMBERS_BY_DOMAIN(descriptor, shape->n_pes);
    for (int domain = 0, first = 0; domain < shape->n_domains; domain++) {
        int size = 1;
        while (first + size < shape->n_pes && !(listed[first + size] & OH_STARTS_DOMAIN))
            size++;
        for (int index = 0; index < size; index++) {
            const int32_t pe = listed[first + index] & ~OH_STARTS_DOMAIN;
            const int64_t distance = OH_PEER_ENTRY(descriptor, pe)->heap_offset / (int64_t)OH_HEAP_SPACING;
            members[first + index] =
                (oh_rail_member_t){(int32_t)distance, pe, (uint16_t)domain, (uint16_t)index, (uint16_t)size, 0};
        }
        const int32_t on_rail = OH_RAIL_MEMBERS(descriptor, shape->n_pes)[domain];
        peers[domain] = (oh_rail_peer_t){OH_PEER_ENTRY(descriptor, on_rail)->world_pe, on_rail, (uint32_t)size, 0};
        first += size;
    }
}

cudaError_t oh_rail_scratch_fill(const oh_rail_scratch_t *scratch, const oh_team_shape_t *shape,
                                 const oh_team_descriptor_t *descriptor, cudaStream_t stream)
{
    if (!scratch->n_tracks)
        return cudaSuccess;
    char *const start = (char *)scratch->members, *const state = (char *)scratch->tracks;
    char *tables = calloc((size_t)(state - start), 1);
    if (!tables)
        return cudaErrorMemoryAllocation;
    list_members(shape, descriptor, (oh_rail_member_t *)tables,
                 (oh_rail_peer_t *)(tables + ((const char *)scratch->peers - start)));
    /* A copy from pageable memory has read its source when it returns. */
    cudaError_t error = cudaMemcpyAsync(start, tables, (size_t)(state - start), cudaMemcpyHostToDevice, stream);
    free(tables);
    if (error == cudaSuccess)
        error = cudaMemsetAsync(state, 0, (size_t)(scratch->lamport.slots - state), stream);
    if (error == cudaSuccess)
        error = cudaMemsetAsync(scratch->lamport.slots, OH_SENTINEL_BYTE, slots_bytes(scratch), stream);
    return error;
}
