/* The table that selects how a stream-ordered collective runs. Every PE must select the same row, so a rule may use
 * only the call's signature, the team's shape, and options on which the PEs agree. The limits come from the time
 * model. */
#include "host/stream/select.h"

#include "base/system.h"
#include "collectives/uneven/uneven.h"

static oh_algorithm_t forced(const onehop_team_t *team)
{
    return (oh_algorithm_t)team->stream.dev.internal.algorithm;
}

static bool is_allreduce(const oh_stream_call_t *call)
{
    return OH_SIG_KIND(call->signature) == OH_ALLREDUCE || OH_SIG_KIND(call->signature) == OH_ALLREDUCE_RMSNORM;
}

/* On N PEs, two-shot saves an AllReduce's links (N - 1)(N - 2) / N times the message, and the link of a broadcast's
 * root N - 2 times. It costs one more crossing, in which a link could move `crossing_bytes`. */
static bool wants_one_shot(const onehop_team_t *team, const oh_stream_call_t *call)
{
    const uint64_t crossing_bytes = 230 << 10;
    const uint64_t n = (uint64_t)team->host_group.n_pes, bytes = OH_SIG_BYTES(call->signature);
    if (!is_allreduce(call) && (OH_SIG_KIND(call->signature) != OH_BROADCAST || n == 1))
        return true;
    if (forced(team) != OH_ALGORITHM_AUTO)
        return forced(team) == OH_ONE_SHOT;
    return n <= 2 || bytes <= crossing_bytes / (n - 2) * (is_allreduce(call) ? n : n - 1) / (n - 1);
}

static bool is_not_streamed(const onehop_team_t *team, const oh_stream_call_t *call)
{
    (void)call;
    return forced(team) != OH_STREAMED;
}

static bool wants_lamport_one_shot(const onehop_team_t *team, const oh_stream_call_t *call)
{
    return is_not_streamed(team, call) && wants_one_shot(team, call);
}

static bool wants_lamport_two_shot(const onehop_team_t *team, const oh_stream_call_t *call)
{
    return is_not_streamed(team, call) && !wants_one_shot(team, call);
}

/* On N PEs, NVLS saves each link (N - 3) / N times the message. It costs two alias fences, two crossings and a local
 * copy, in which a link could move `break_even_bytes`. One Lamport step is faster still. */
static bool wants_in_switch(const onehop_team_t *team, const oh_stream_call_t *call)
{
    const uint64_t break_even_bytes = 2 << 20;
    const oh_options_t *options = &team->world->options;
    const uint64_t n = (uint64_t)team->host_group.n_pes, signature = call->signature;
    if (!team->multicast || options->multicast != OH_MULTICAST_REDUCE || !OH_SIG_IS_SUM(signature) ||
        OH_SIG_DTYPE(signature) > ONEHOP_FP32)
        return false;
    return options->allreduce == OH_NVLS ||
           (options->allreduce == OH_ALGORITHM_AUTO && n > 3 && !oh_lamport_kernels.fits(call) &&
            OH_SIG_BYTES(signature) > break_even_bytes * n / (n - 3));
}

/* On 2 PEs a two-shot AllReduce moves as much as one-shot, and reduces half as much. */
static bool wants_bulk_one_shot(const onehop_team_t *team, const oh_stream_call_t *call)
{
    return is_allreduce(call) ? forced(team) == OH_ONE_SHOT : wants_one_shot(team, call);
}

static bool may_travel_as_fp8(const onehop_team_t *team, uint64_t signature)
{
    return team->options.allreduce_wire == OH_WIRE_FP8 && OH_SIG_KIND(signature) == OH_ALLREDUCE &&
           OH_SIG_OP(signature) == ONEHOP_SUM && OH_SIG_DTYPE(signature) <= ONEHOP_FP32;
}

/* Below `least_bytes` in a launch, the conversions take longer than the bytes that they save. */
static bool wants_fp8(const onehop_team_t *team, const oh_stream_call_t *call)
{
    const uint64_t least_bytes = OH_MAX(640 << 10, (56 << 10) * (uint64_t)team->host_group.n_pes);
    if (!may_travel_as_fp8(team, call->signature))
        return false;
    return forced(team) == OH_ALGORITHM_AUTO ? team->host_group.n_pes > 1 && oh_fp8_step_bytes(call) >= least_bytes
                                             : forced(team) == OH_TWO_SHOT;
}

/* On D domains, splitting the rails saves each NIC all but about one of the D - 1 partial results that it would
 * receive. It costs one more crossing of the network, in which a NIC could move `crossing_bytes`. */
static bool wants_split_rails(const onehop_team_t *team, const oh_stream_call_t *call)
{
    const uint64_t crossing_bytes = 220 << 10, n_domains = team->stream.dev.internal.n_domains;
    const oh_rail_scratch_t *rail = &team->stream.rail;
    if (forced(team) != OH_ALGORITHM_AUTO || !rail->n_tracks)
        return forced(team) == OH_SPLIT_RAILS;
    const uint64_t planes = oh_rail_planes_of(call),
                   shard = OH_SIG_BYTES(call->signature) / (uint64_t)rail->domains.n_owners;
    return n_domains > 2 && shard * (n_domains - 1) / n_domains * (planes * (n_domains - 1) - 1) > crossing_bytes;
}

static bool wants_rails(const onehop_team_t *team, const oh_stream_call_t *call)
{
    return !is_allreduce(call) || (forced(team) != OH_ONE_SHOT && forced(team) != OH_SPLIT_RAILS);
}

static bool wants_on_ll(const onehop_team_t *team, const oh_stream_call_t *call)
{
    return call->algorithm == oh_choose_stream_ll_algorithm(&team->stream, call->signature);
}

static bool wants_across_nodes(const onehop_team_t *team, const oh_stream_call_t *call)
{
    return team->stream.dev.internal.n_domains > 1 && wants_on_ll(team, call);
}

/* Sets of collectives. The sizes of a listed call's parts are in an array on the host. */
enum {
    ALLREDUCE = 1 << OH_ALLREDUCE,
    NORM = 1 << OH_ALLREDUCE_RMSNORM,
    BROADCAST = 1 << OH_BROADCAST,
    EVEN = ALLREDUCE | BROADCAST | 1 << OH_REDUCE_SCATTER | 1 << OH_ALLGATHER | 1 << OH_ALLTOALL,
    LISTED = 1 << OH_ALLGATHERV | 1 << OH_REDUCE_SCATTERV,
    ALLTOALLV = 1 << OH_ALLTOALLV,
};

/* The first row that has the call's kind, is wanted and fits runs the call. The last row takes any other call. Only the
 * rail and LL protocols fit a team across nodes, and only LL one with option checksums. */
static const oh_selection_t table[] = {
    {ALLREDUCE, &oh_fp8_kernels, OH_TWO_SHOT, wants_fp8, "fp8-two-shot", NULL},
    {ALLREDUCE, &oh_bulk_kernels, OH_NVLS, wants_in_switch, "in-switch", NULL},
    {EVEN, &oh_lamport_kernels, OH_ONE_SHOT, wants_lamport_one_shot, "one-shot", "multicast-one-shot"},
    {EVEN, &oh_lamport_kernels, OH_TWO_SHOT, wants_lamport_two_shot, "two-shot", "multicast-two-shot"},
    {EVEN, &oh_bulk_kernels, OH_ONE_SHOT, wants_bulk_one_shot, "one-shot", "multicast-one-shot"},
    {EVEN, &oh_bulk_kernels, OH_TWO_SHOT, NULL, "streamed", "multicast-streamed"},
    {NORM, &oh_lamport_norm_kernels, OH_ONE_SHOT, wants_lamport_one_shot, NULL, NULL},
    {NORM, &oh_lamport_norm_kernels, OH_TWO_SHOT, is_not_streamed, NULL, NULL},
    {NORM, &oh_bulk_norm_kernels, OH_TWO_SHOT, NULL, NULL, NULL},
    {LISTED, &oh_listed_lamport_kernels, OH_ONE_SHOT, is_not_streamed, NULL, NULL},
    {LISTED, &oh_listed_bulk_kernels, OH_ONE_SHOT, NULL, NULL, NULL},
    {ALLTOALLV, &oh_alltoallv_kernels, OH_ONE_SHOT, NULL, NULL, NULL},
    {ALLREDUCE | BROADCAST, &oh_rail_kernels, OH_SPLIT_RAILS, wants_split_rails, "split-rails", NULL},
    {EVEN, &oh_rail_kernels, OH_TWO_SHOT, wants_rails, "rails", NULL},
    {NORM, &oh_rail_norm_kernels, OH_SPLIT_RAILS, wants_split_rails, NULL, NULL},
    {NORM, &oh_rail_norm_kernels, OH_TWO_SHOT, wants_rails, NULL, NULL},
    {LISTED, &oh_listed_rail_kernels, OH_TWO_SHOT, NULL, NULL, NULL},
    {LISTED | ALLTOALLV, &oh_uneven_ll_kernels, OH_ONE_SHOT, NULL, NULL, NULL},
    {EVEN | NORM, &oh_ll_kernels, OH_ONE_SHOT, wants_across_nodes, "direct", NULL},
    {EVEN | NORM, &oh_ll_kernels, OH_TWO_SHOT, wants_across_nodes, "rails", NULL},
    {EVEN | NORM, &oh_ll_kernels, OH_SPLIT_RAILS, wants_across_nodes, "split-rails", NULL},
    {EVEN | NORM, &oh_ll_kernels, OH_ONE_SHOT, wants_on_ll, "tagged-one-shot", NULL},
    {EVEN | NORM, &oh_ll_kernels, OH_TWO_SHOT, NULL, "tagged-two-shot", NULL},
};

const oh_selection_t *oh_select(const onehop_team_t *team, oh_stream_call_t *call)
{
    /* The signature has the option at every size, so that PEs that differ in it fail at their first sum. */
    if (may_travel_as_fp8(team, call->signature))
        call->signature |= OH_SIGNATURE(0, 0, 0, OH_SIG_FP8_WIRE);
    for (const oh_selection_t *row = table;; row++) {
        call->algorithm = row->algorithm;
        if (row == &table[OH_COUNT_OF(table) - 1] ||
            (row->kinds >> OH_SIG_KIND(call->signature) & 1 && (!row->is_wanted || row->is_wanted(team, call)) &&
             row->kernels->fits(call)))
            return row;
    }
}

cudaError_t oh_preload_collectives(void)
{
    cudaError_t error = cudaSuccess;
    for (size_t i = 0; i < OH_COUNT_OF(table) && error == cudaSuccess; i++) {
        size_t first = 0;
        while (table[first].kernels != table[i].kernels)
            first++;
        if (first == i)
            error = table[i].kernels->preload();
    }
    return error;
}

const char *onehop_allreduce_algorithm(const onehop_team_t *team, size_t count, onehop_dtype_t dtype, onehop_op_t op)
{
    if (!team || team->world->awaits_gpu || !OH_IS_REDUCTION(dtype, op) ||
        count > OH_MAX_COLLECTIVE_BYTES / OH_DTYPE_BYTES(dtype))
        return NULL;
    oh_stream_call_t call = {.team = &team->stream,
                             .signature = OH_SIGNATURE(count * OH_DTYPE_BYTES(dtype), OH_ALLREDUCE,
                                                       OH_DTYPE_FOR_SIG(dtype, op), OH_DETAIL_FOR_SIG(op))};
    const oh_selection_t *row = oh_select(team, &call);
    return team->multicast && row->multicast_name ? row->multicast_name : row->name;
}
