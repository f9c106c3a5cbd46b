/* The host's entry points of the collectives: they check the arguments, and enqueue the kernel that select.c
 * chooses. docs/internals/collectives.md describes the protocols. */
#include "host/stream/collective.h"

#include "base/system.h"
#include "collectives/uneven/uneven.h"
#include "host/failure/recorder.h"
#include "host/net/network.h"
#include "host/stream/enqueue.h"
#include "host/stream/select.h"
#include "host/stream/sequence.h"
#include "host/world.h"

onehop_status_t onehop_host_barrier(onehop_team_t *team)
{
    OH_TRACE_CALL();
    OH_REQUIRE_TEAM(team);
    oh_monitor_collect(team->world);
    OH_RECORD_CALL(team, __func__, 0);
    onehop_status_t drained = oh_network_drain(team->world);
    return oh_monitor_final_status(team->world, oh_host_agree(&team->host_group, OH_CALL_HOST_BARRIER, drained));
}

onehop_status_t oh_check_reach(const onehop_team_t *team, const char *call, oh_rail_reach_t least)
{
    return team->unmapped_pe < 0 || team->dev.internal.qps ? oh_team_check_rails(team, call, least)
                                                           : oh_refuse_unmapped(team, call, team->unmapped_pe);
}

/* Option stragglers needs every PE to hear from every other, or it would blame the owners that pass a delay on. */
static oh_rail_reach_t least_reach(const onehop_team_t *team, bool keeps_to_rails)
{
    return keeps_to_rails && !team->world->options.stragglers ? OH_ALONG_RAILS : OH_BY_DETOURS;
}

static cudaError_t launch_barrier(oh_launch_t config, const void *arguments)
{
    const onehop_team_t *team = arguments;
    return oh_launch_barrier(config, &team->stream.dev, team->world->gpu.spare_sync_domain);
}

onehop_status_t onehop_barrier_on_stream(onehop_team_t *team, cudaStream_t stream)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    OH_TRY(oh_monitor_check(team->world));
    OH_TRY(oh_check_reach(team, __func__, least_reach(team, true)));
    oh_record_enqueued(team, __func__, 0, -1);
    return oh_enqueue_in_sequence(&(oh_entry_t){__func__, team, stream},
                                  &(oh_sequenced_call_t){team->admission_client, NULL, launch_barrier, team, NULL},
                                  NULL);
}

typedef struct {
    const onehop_team_t *team;
    oh_stream_call_t call;
    const oh_kernels_t *kernels;
} selected_t;

/* All blocks must be resident, beside those of another call and of the GPU's other PEs. No protocol needs the PEs to
 * have equal grids, so each PE fits the grid to its own stream. */
static onehop_status_t fit(void *arguments, int sms, float *share)
{
    selected_t *selected = arguments;
    const onehop_team_t *team = selected->team;
    const uint32_t block_warps = OH_MAX_THREADS / OH_WARP_THREADS, least_warps = 2;
    const uint32_t all_warps = (uint32_t)sms * OH_BLOCKS_PER_SM * block_warps;
    const uint32_t warps = OH_MAX(all_warps / (uint32_t)team->world->n_pes_on_gpu / OH_CALLS_THAT_FIT, least_warps);
    const uint32_t max_blocks = team->options.collective_sms ? (uint32_t)team->options.collective_sms : OH_MAX_BLOCKS;
    selected->call.limit = (oh_grid_t){OH_MIN(OH_MAX(warps / block_warps, 1), OH_MIN(max_blocks, OH_MAX_BLOCKS)),
                                       OH_MIN(warps, block_warps) * OH_WARP_THREADS};
    const oh_grid_t grid = selected->kernels->grid(&selected->call);
    *share =
        (float)(grid.blocks * grid.threads) * (float)team->world->n_pes_on_gpu / (float)(all_warps * OH_WARP_THREADS);
    return ONEHOP_OK;
}

static cudaError_t launch(oh_launch_t config, const void *arguments)
{
    const selected_t *selected = arguments;
    return selected->kernels->launch(config, &selected->call);
}

static cudaError_t launch_refusal(oh_launch_t config, const void *team)
{
    return oh_launch_refusal(config, &((const onehop_team_t *)team)->stream.dev);
}

static onehop_status_t refuse(const oh_entry_t *entry, onehop_status_t status)
{
    const oh_sequenced_call_t refusal = {entry->team->admission_client, NULL, launch_refusal, entry->team, NULL};
    return oh_enqueue_refusal(entry, &refusal, status);
}

static bool is_on_rails(const oh_kernels_t *kernels)
{
    return kernels == &oh_rail_kernels || kernels == &oh_rail_norm_kernels || kernels == &oh_listed_rail_kernels;
}

static onehop_status_t enqueue(const oh_entry_t *entry, oh_stream_call_t call)
{
    onehop_team_t *team = entry->team;
    selected_t selected = {team, call, NULL};
    selected.call.team = &team->stream;
    selected.kernels = oh_select(team, &selected.call)->kernels;
    onehop_status_t reached = oh_check_reach(team, entry->name, least_reach(team, is_on_rails(selected.kernels)));
    if (reached != ONEHOP_OK)
        return refuse(entry, reached);
    bool is_captured;
    OH_TRY(oh_enqueue_in_sequence(entry, &(oh_sequenced_call_t){team->admission_client, fit, launch, &selected, NULL},
                                  &is_captured));
    oh_record_enqueued_collective(
        team, entry->name, call.uneven ? call.uneven->recorded_bytes : OH_SIG_BYTES(call.signature), is_captured);
    return ONEHOP_OK;
}

onehop_status_t oh_enqueue_collective(const oh_entry_t *entry, onehop_status_t checked, oh_stream_call_t call)
{
    /* In a failed world the kernel still runs, and only writes NaN. Otherwise old data in `out` could pass for a
     * result. */
    onehop_team_t *team = entry->team;
    onehop_status_t failure = oh_monitor_check(team->world);
    onehop_status_t status = checked == ONEHOP_OK ? enqueue(entry, call) : refuse(entry, checked);
    return failure == ONEHOP_OK ? status : oh_monitor_check(team->world);
}

/* ---- Arguments ---- */

onehop_status_t oh_read_args(const oh_entry_t *entry, const char *type, const void *args, void *call, size_t size)
{
    if (!args)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: `args` is NULL", entry->name);
    return oh_read_sized(type, args, call, size);
}

onehop_status_t oh_check_reduction(const oh_entry_t *entry, onehop_dtype_t dtype, onehop_op_t op)
{
    if (!OH_IS_REDUCTION(dtype, op))
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "%s: dtype is %d and op is %d; pass values such as ONEHOP_BF16 and ONEHOP_SUM, and an integer "
                        "type for a bitwise operation",
                        entry->name, dtype, op);
    return ONEHOP_OK;
}

typedef struct {
    oh_collective_t kind;
    void *out;
    const void *in;
    size_t count;
    onehop_dtype_t dtype; /* 0 for calls that only move bytes */
    onehop_op_t op;
    int root;
} arguments_t;

static onehop_status_t check_arguments(const oh_entry_t *entry, const arguments_t *call, uint64_t *signature)
{
    const oh_host_group_t *host_group = &entry->team->host_group;
    bool reduces = call->kind == OH_ALLREDUCE || call->kind == OH_REDUCE_SCATTER;
    if (reduces)
        OH_TRY(oh_check_reduction(entry, call->dtype, call->op));
    if (call->root < 0 || call->root >= host_group->n_pes)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: there is no PE %d; the team has 0 to %d", entry->name, call->root,
                        host_group->n_pes - 1);
    size_t element = reduces ? OH_DTYPE_BYTES(call->dtype) : 1;
    if (call->count > OH_MAX_COLLECTIVE_BYTES / element)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s: the count is %zu, more than any memory holds; was it negative?",
                        entry->name, call->count);
    uint64_t bytes = call->count * element, all_bytes = bytes * (uint64_t)host_group->n_pes;
    uint64_t in_bytes = call->kind == OH_REDUCE_SCATTER || call->kind == OH_ALLTOALL ? all_bytes
                        : call->kind == OH_BROADCAST && call->root != host_group->pe ? 0
                                                                                     : bytes;
    uint64_t out_bytes = call->kind == OH_ALLGATHER || call->kind == OH_ALLTOALL ? all_bytes : bytes;
    OH_TRY(oh_check_buffer(entry, "in", call->in, in_bytes, element));
    OH_TRY(oh_check_buffer(entry, "out", call->out, call->out == call->in && in_bytes ? 0 : out_bytes, element));
    uintptr_t shorter = (uintptr_t)(in_bytes < out_bytes ? call->in : call->out),
              longer = (uintptr_t)(in_bytes < out_bytes ? call->out : call->in);
    bool is_in_place = in_bytes == out_bytes ? shorter == longer : shorter >= longer && (shorter - longer) % bytes == 0;
    if (in_bytes && !is_in_place && oh_overlap(call->in, in_bytes, call->out, out_bytes))
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "%s: `out` and `in` overlap; the shorter must be the longer, one PE's part of it, or apart",
                        entry->name);
    uint32_t detail = reduces ? OH_DETAIL_FOR_SIG(call->op) : (uint32_t)call->root;
    *signature = OH_SIGNATURE(bytes, call->kind, OH_DTYPE_FOR_SIG(call->dtype, call->op), detail);
    return ONEHOP_OK;
}

static onehop_status_t run(oh_entry_t entry, arguments_t call)
{
    uint64_t signature = 0;
    onehop_status_t checked = check_arguments(&entry, &call, &signature);
    return oh_enqueue_collective(&entry, checked,
                                 (oh_stream_call_t){.signature = signature, .out = call.out, .in = call.in});
}

#define RUN(...)                                                                                                       \
    OH_TRACE_CALL();                                                                                                   \
    OH_REQUIRE_GPU(team);                                                                                              \
    return run((oh_entry_t){__func__, team, stream}, (arguments_t){.out = out, .in = in, __VA_ARGS__})

onehop_status_t onehop_allreduce_on_stream(onehop_team_t *team, void *out, const void *in, size_t count,
                                           onehop_dtype_t dtype, onehop_op_t op, cudaStream_t stream)
{
    RUN(.kind = OH_ALLREDUCE, .count = count, .dtype = dtype, .op = op);
}

onehop_status_t onehop_reduce_scatter_on_stream(onehop_team_t *team, void *out, const void *in, size_t count,
                                                onehop_dtype_t dtype, onehop_op_t op, cudaStream_t stream)
{
    RUN(.kind = OH_REDUCE_SCATTER, .count = count, .dtype = dtype, .op = op);
}

onehop_status_t onehop_allgather_on_stream(onehop_team_t *team, void *out, const void *in, size_t bytes,
                                           cudaStream_t stream)
{
    RUN(.kind = OH_ALLGATHER, .count = bytes);
}

onehop_status_t onehop_alltoall_on_stream(onehop_team_t *team, void *out, const void *in, size_t bytes,
                                          cudaStream_t stream)
{
    RUN(.kind = OH_ALLTOALL, .count = bytes);
}

onehop_status_t onehop_broadcast_on_stream(onehop_team_t *team, void *out, const void *in, size_t bytes, int root,
                                           cudaStream_t stream)
{
    RUN(.kind = OH_BROADCAST, .count = bytes, .root = root);
}
