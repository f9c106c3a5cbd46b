/* Lays out and fills an MoE object's scratch, which device/moe/layout.h describes, and chooses the relays between
 * nodes. */
#include "base/system.h"
#include "host/heap/heap.h"
#include "host/moe/object.h"
#include "host/team/rails.h"
#include "host/world.h"

/* The team's PEs in the NVLink domain of `pe`, as a mask. */
static uint64_t domain_of(const onehop_team_t *team, int pe)
{
    uint64_t members = 0;
    for (int other = 0; other < team->host_group.n_pes; other++)
        members |= (uint64_t)oh_team_share_domain(team, pe, other) << other;
    return members;
}

static int count_below(uint64_t pes, int pe)
{
    return __builtin_popcountll(pes & ((UINT64_C(1) << pe) - 1));
}

/* The PE through which `source` reaches `pe`. On another node that is the PE on the source's rail, which has the
 * source's position within its own node. In a smaller node, the positions wrap around. */
static int relay_between(const onehop_moe_t *moe, int source, int pe)
{
    if (moe->config.direct || oh_team_share_domain(moe->team, source, pe))
        return pe;
    uint64_t members = domain_of(moe->team, pe);
    for (int rail = count_below(domain_of(moe->team, source), source) % __builtin_popcountll(members); rail; rail--)
        members &= members - 1;
    return __builtin_ctzll(members);
}

/* The sources on other nodes that send through `relay`, as a mask. */
static uint64_t served_by(const onehop_moe_t *moe, int relay)
{
    uint64_t sources = 0;
    for (int source = 0; source < moe->team->host_group.n_pes; source++)
        if (!oh_team_share_domain(moe->team, source, relay) && relay_between(moe, source, relay) == relay)
            sources |= UINT64_C(1) << source;
    return sources;
}

/* Whether rows return to a source from other PEs than its counterparts, and so land on other PEs of its node. */
static bool has_places(const onehop_moe_t *moe)
{
    return moe->team->rails.reach == OH_BY_DETOURS &&
           (moe->config.direct || moe->config.layout != ONEHOP_MOE_RANK_MAJOR);
}

static void list_routes(const onehop_moe_t *moe, oh_moe_route_t *routes)
{
    int me = moe->team->host_group.pe, n_served = 0, n_net_pes = 0;
    int n_listed = moe->team->host_group.n_pes - __builtin_popcountll(moe->handle.internal.nvlink_pes);
    for (int pe = 0; pe < moe->team->host_group.n_pes; pe++) {
        int relay = relay_between(moe, me, pe), inbound_relay = relay_between(moe, pe, me);
        const oh_detour_t outward = oh_team_detour(moe->team, moe->team->rails.reach, relay),
                          inward = oh_team_detour(moe->team, moe->team->rails.reach, pe);
        routes[pe].place = (unsigned char)(has_places(moe) ? count_below(domain_of(moe->team, pe), pe) : 0);
        routes[pe].outbound_relay = (unsigned char)relay;
        routes[pe].outbound_index = (unsigned char)count_below(served_by(moe, outward.there), outward.here);
        routes[pe].inbound_relay = (unsigned char)inbound_relay;
        routes[pe].inbound_index = (unsigned char)count_below(served_by(moe, inbound_relay), pe);
        if (inbound_relay == me && !oh_team_share_domain(moe->team, pe, me)) {
            routes[n_served].served_source = (unsigned char)pe;
            routes[n_served++].landed_index = (unsigned char)count_below(served_by(moe, inward.here), inward.there);
        }
        routes[oh_team_share_domain(moe->team, pe, me) ? n_listed++ : n_net_pes++].send_order = (unsigned char)pe;
    }
}

static uint32_t chunks_in(uint32_t bytes)
{
    return (bytes + OH_MOE_CHUNK_BYTES - 1) / OH_MOE_CHUNK_BYTES;
}

static struct onehop_moe_internal shape_of(const onehop_moe_t *moe)
{
    const uint64_t cache_line = 128;
    const onehop_moe_config_t *config = &moe->config;
    const onehop_team_t *team = moe->team;
    uint32_t hidden = (uint32_t)config->hidden,
             n_local_experts = (uint32_t)(config->n_experts / team->host_group.n_pes);
    bool is_fp8 = config->dispatch_dtype == ONEHOP_FP8_E4M3, is_rank_major = config->layout == ONEHOP_MOE_RANK_MAJOR;
    struct onehop_moe_internal shape = {.n_experts = (uint32_t)config->n_experts,
                                        .n_local_experts = n_local_experts,
                                        .inverse_n_local_experts = (1U << 31) / n_local_experts + 1,
                                        .top_k = (uint32_t)config->top_k,
                                        .max_tokens = (uint32_t)config->max_tokens,
                                        .n_token_groups = ((uint32_t)config->max_tokens + 31) / 32,
                                        .n_lists = OH_MOE_LIST_OF_EXPERTS + (is_rank_major ? 0 : n_local_experts),
                                        .dispatch_bytes = is_fp8 ? hidden : 2 * hidden,
                                        .combine_bytes = 2 * hidden,
                                        .n_served = (uint32_t)__builtin_popcountll(served_by(moe, team->host_group.pe)),
                                        .no_expert = config->no_expert,
                                        .scale_format = (unsigned char)config->scale_format,
                                        .id_words = config->ids_dtype == ONEHOP_I64 ? 2 : 1,
                                        .is_rank_major = is_rank_major,
                                        .has_checksums = team->world->options.checksums != 0,
                                        .object_number = moe->object_number,
                                        .nvlink_pes = domain_of(team, team->host_group.pe)};
    shape.forward_pes = config->direct ? UINT64_C(1) << team->host_group.pe : shape.nvlink_pes;
    shape.dispatch_chunks = chunks_in(shape.dispatch_bytes);
    shape.combine_chunks = chunks_in(shape.combine_bytes);
    shape.dispatch_stride = (uint32_t)oh_round_up(shape.dispatch_chunks * (OH_MOE_CHUNK_BYTES + OH_MOE_TRAILER_BYTES) +
                                                      OH_MOE_HEADER_BYTES + OH_MOE_TRAILER_BYTES,
                                                  cache_line);
    shape.combine_stride = (uint32_t)oh_round_up(
        shape.combine_chunks * (OH_MOE_CHUNK_BYTES + (shape.has_checksums ? sizeof(uint32_t) : 0)), cache_line);
    if (is_fp8)
        shape.n_scales = config->scale_format == ONEHOP_MOE_SCALE_UE8M0 ? shape.dispatch_chunks : hidden / 128;
    return shape;
}

/* Appends an area to the scratch. While the scratch is not allocated, it only counts the bytes. */
static void *take(onehop_moe_t *moe, uint64_t bytes)
{
    char *area = moe->memory ? moe->memory + moe->bytes : NULL;
    moe->bytes = oh_round_up(moe->bytes + bytes, OH_BLOCK_ALIGNMENT);
    return area;
}

#define TAKE(area, count) (shape->area = take(moe, (count) * sizeof *shape->area))

/* The scratch is symmetric, so every PE gets room for as many served sources and relay slots as any PE needs.
 * `relay_combine_slots` comes first, so that all areas that start as the sentinel form one range. */
static void lay_out_network(onehop_moe_t *moe, struct onehop_moe_internal *shape)
{
    const onehop_team_t *team = moe->team;
    uint64_t n_pes = (uint64_t)team->host_group.n_pes, tokens = shape->max_tokens, topk_slots = tokens * shape->top_k;
    uint64_t max_served = 0, largest_domain = 0;
    for (int pe = 0; pe < team->host_group.n_pes; pe++) {
        max_served = OH_MAX(max_served, (uint64_t)__builtin_popcountll(served_by(moe, pe)));
        largest_domain = OH_MAX(largest_domain, (uint64_t)__builtin_popcountll(domain_of(team, pe)));
    }
    shape->relay_slots_per_token = moe->config.direct ? 1 : (uint32_t)OH_MIN(largest_domain, (uint64_t)shape->top_k);
    TAKE(relay_combine_slots, max_served * tokens * shape->relay_slots_per_token * shape->combine_stride);
    moe->sentinel_bytes = moe->bytes - moe->sentinel_offset;
    TAKE(routes, n_pes);
    TAKE(staged_tables, n_pes * shape->n_token_groups * shape->n_lists);
    TAKE(tables_arrived, n_pes);
    TAKE(staged_rows, tokens * shape->dispatch_stride);
    TAKE(relay_dispatch_slots, max_served * tokens * shape->dispatch_stride);
    TAKE(rows_arrived, max_served * shape->n_token_groups);
    TAKE(rows_sent, n_pes * shape->n_token_groups);
    TAKE(relay_combine_sources, max_served * topk_slots);
    TAKE(staged_sums, max_served * tokens * shape->combine_stride);
    const uint64_t net_slots = (has_places(moe) ? largest_domain : 1) * topk_slots;
    TAKE(net_combine_slots, net_slots * shape->combine_stride);
    TAKE(net_chunks_arrived, net_slots);
    TAKE(net_chunks_due, net_slots);
    TAKE(staged_chunks, (1 + max_served) * shape->n_token_groups);
    TAKE(wqe_ends, n_pes * team->dev.internal.n_qps);
}

void oh_moe_lay_out(onehop_moe_t *moe)
{
    moe->handle = (onehop_moe_dev_t){moe->team->dev, shape_of(moe)};
    struct onehop_moe_internal *shape = &moe->handle.internal;
    uint64_t n_pes = (uint64_t)moe->team->host_group.n_pes, tokens = shape->max_tokens,
             topk_slots = tokens * shape->top_k;
    moe->bytes = 0;
    TAKE(state, 1);
    TAKE(calls_begun, n_pes);
    TAKE(tables, (moe->team->rails.reach == OH_BY_DETOURS ? 4 : 2) * n_pes * shape->n_token_groups * shape->n_lists);
    TAKE(combine_sources, topk_slots);
    TAKE(recv_meta, n_pes * topk_slots);
    moe->sentinel_offset = moe->bytes;
    TAKE(dispatch_slots, n_pes * tokens * shape->dispatch_stride);
    TAKE(combine_slots, topk_slots * shape->combine_stride);
    moe->sentinel_bytes = moe->bytes - moe->sentinel_offset;
    if (moe->team->unmapped_pe >= 0)
        lay_out_network(moe, shape);
    if (moe->config.expert_buffer)
        moe->expert_buffer =
            take(moe, (shape->is_rank_major ? n_pes : shape->n_experts) * tokens * shape->combine_bytes);
}

cudaError_t oh_moe_init_scratch(const onehop_moe_t *moe)
{
    cudaStream_t stream = moe->team->world->gpu.stream;
    cudaError_t error =
        cudaMemsetAsync(moe->memory + moe->sentinel_offset, OH_SENTINEL_BYTE, moe->sentinel_bytes, stream);
    if (error != cudaSuccess || !moe->handle.internal.routes)
        return error;
    oh_moe_route_t routes[OH_MOE_MAX_PES] = {0};
    list_routes(moe, routes);
    /* `routes` may be on the stack: a copy from pageable memory has read its source when the call returns. */
    return cudaMemcpyAsync((void *)moe->handle.internal.routes, routes,
                           (size_t)moe->team->host_group.n_pes * sizeof *routes, cudaMemcpyHostToDevice, stream);
}
