/* Turns a kernel's failure record into an error message. A message names the blamed PE first, in the world's
 * numbering. */
#include "base/options/units.h"
#include "base/system.h"
#include "host/failure/monitor.h"
#include "host/failure/recorder.h"
#include "host/moe/object.h"
#include "host/net/network.h"
#include "host/world.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

static const char *const kinds[] = {"a collective",
                                    "an AllReduce",
                                    "a reduce-scatter",
                                    "an all-gather",
                                    "an all-to-all",
                                    "a broadcast",
                                    "an AllReduce with RMSNorm",
                                    "a call after refused ones",
                                    "an uneven all-gather",
                                    "an uneven reduce-scatter",
                                    "an uneven all-to-all"};

/* A signature that was corrupted in transit can have any kind. */
static uint32_t known_kind(uint64_t signature)
{
    return OH_SIG_KIND(signature) < OH_COUNT_OF(kinds) ? OH_SIG_KIND(signature) : 0;
}

static oh_phrase_t name_peer(oh_world_t *world, uint32_t team_id, int pe)
{
    oh_phrase_t name;
    pthread_mutex_lock(&world->lock);
    const onehop_team_t *team = oh_team_by_id(world, team_id);
    if (!team || pe < 0 || pe >= team->host_group.n_pes)
        snprintf(name.text, sizeof name.text, "member %d of the team", pe);
    else if (team->host_group.world_pes[pe] == pe)
        snprintf(name.text, sizeof name.text, "PE %d", pe);
    else
        snprintf(name.text, sizeof name.text, "PE %d (member %d of its team)", team->host_group.world_pes[pe], pe);
    pthread_mutex_unlock(&world->lock);
    return name;
}

static oh_phrase_t name_address(const oh_world_t *world, uint64_t address)
{
    oh_phrase_t name;
    uint64_t offset = oh_heap_offset_of(&world->heap, address);
    if (offset < oh_heap_allocatable_bytes(&world->heap))
        snprintf(name.text, sizeof name.text, "0x%" PRIx64 " (heap offset %" PRIu64 ")", address, offset);
    else
        snprintf(name.text, sizeof name.text, "0x%" PRIx64, address);
    return name;
}

static void name_values(const oh_incident_t *incident, oh_phrase_t *expected, oh_phrase_t *seen)
{
    static const char *const comparisons[] = {"==", "!=", ">", "<=", "<", ">="};
    const char *comparison = comparisons[(uint32_t)incident->detail % OH_SIGNED_WORD % (ONEHOP_GE + 1)];
    if (incident->detail & OH_SIGNED_WORD) {
        snprintf(expected->text, sizeof expected->text, "%s %" PRId64, comparison, (int64_t)incident->expected);
        snprintf(seen->text, sizeof seen->text, "%" PRId64, (int64_t)incident->seen);
    } else {
        snprintf(expected->text, sizeof expected->text, "%s %" PRIu64, comparison, incident->expected);
        snprintf(seen->text, sizeof seen->text, "%" PRIu64, incident->seen);
    }
}

static oh_phrase_t name_condition(const oh_incident_t *incident)
{
    oh_phrase_t name, expected, seen;
    name_values(incident, &expected, &seen);
    snprintf(name.text, sizeof name.text, "%.32s, but it was %.32s", expected.text, seen.text);
    return name;
}

oh_phrase_t oh_name_call(uint64_t signature)
{
    static const char *const types[] = {"bytes", "BF16", "FP16", "FP32", "FP64", "FP8", "I32",  "I64",
                                        "U32",   "U64",  "I8",   "U8",   "I16",  "U16", "bytes"};
    static const char *const operations[] = {" (sum)", " (min)", " (max)", " (product)",
                                             " (and)", " (or)",  " (xor)", ""};
    uint32_t kind = known_kind(signature), dtype = OH_SIG_DTYPE(signature) % (OH_DTYPE_BITS + 1),
             detail = OH_SIG_DETAIL(signature);
    oh_phrase_t name;
    if (OH_SIG_SIDE(signature) < OH_N_SIDES)
        return oh_name_message(signature);
    if (kind == 0 || kind == OH_AFTER_REFUSALS) {
        snprintf(name.text, sizeof name.text, "%s", kinds[kind]);
        return name;
    }
    char ending[32] = "";
    if (kind == OH_BROADCAST || kind == OH_ALLREDUCE_RMSNORM)
        snprintf(ending, sizeof ending, kind == OH_BROADCAST ? " (root %u)" : " (hidden %u)",
                 kind == OH_BROADCAST ? detail : 8 * detail);
    else if (dtype && OH_SIG_IS_AVERAGE(signature))
        snprintf(ending, sizeof ending, " (average)");
    const char *operation =
        *ending || !dtype ? ending : operations[4 * (dtype == OH_DTYPE_BITS) + OH_SIG_OP(signature)];
    if (OH_SIG_HAS_HASH(signature))
        snprintf(name.text, sizeof name.text, "%.36s of %s%.12s, sizes #%010" PRIx64, kinds[kind], types[dtype],
                 operation, OH_SIG_BYTES(signature));
    else if (kind == OH_ALLTOALLV)
        snprintf(name.text, sizeof name.text, "%s of %" PRIu64 "-byte rows", kinds[kind], OH_SIG_BYTES(signature));
    else
        snprintf(name.text, sizeof name.text, "%s of %" PRIu64 " %s%s%s",
                 kind == OH_ALLREDUCE && (detail & OH_SIG_SPLIT_CALL) ? "the halves of an AllReduce" : kinds[kind],
                 OH_SIG_BYTES(signature) / (dtype % OH_DTYPE_BITS ? OH_DTYPE_BYTES(dtype) : 1), types[dtype], operation,
                 kind == OH_ALLREDUCE && (detail & OH_SIG_FP8_WIRE) ? " with allreduce_wire=fp8" : "");
    return name;
}

static oh_phrase_t name_channel(const oh_world_t *world, const oh_failure_record_t *record)
{
    oh_phrase_t name = {""};
    if (record->channel < world->n_channels)
        snprintf(name.text, sizeof name.text, " on channel %d", record->channel);
    return name;
}

static const char *timeout_remedy(const oh_world_t *world)
{
    return world->n_pes_on_gpu == 1
               ? "a slow PE needs a longer ONEHOP_TIMEOUT"
               : "a slow PE needs a longer ONEHOP_TIMEOUT, and PEs that share a GPU need a non-blocking stream each, "
                 "CUDA_DEVICE_MAX_CONNECTIONS=32 and CUDA_MODULE_LOADING=EAGER";
}

const char *oh_name_kind(uint64_t signature)
{
    return strchr(kinds[known_kind(signature)], ' ') + 1;
}

oh_incident_facts_t oh_facts_of(const oh_incident_t *incident, const onehop_team_t *team)
{
    int detail = incident->detail;
    int member = team && detail >= 0 && detail < team->host_group.n_pes ? team->host_group.world_pes[detail] : -1;
    oh_incident_facts_t facts = {.what = "other", .peer = -1};
    switch (incident->cause) {
    case OH_WAITED_FOR_WORD:
        facts = (oh_incident_facts_t){.what = "wait for a word", .peer = -1, .has_address = true};
        name_values(incident, &facts.expected, &facts.seen);
        return facts;
    case OH_WAITED_IN_BARRIER:
        facts = (oh_incident_facts_t){.what = "wait in a barrier", .peer = member};
        snprintf(facts.expected.text, sizeof facts.expected.text, "barrier %" PRIu64, incident->expected);
        return facts;
    case OH_WAITED_IN_COLLECTIVE:
        return (oh_incident_facts_t){"wait in a collective", member, false, oh_name_call(incident->expected), {""}};
    case OH_CALLS_DIFFER:
        return (oh_incident_facts_t){"other call", member, false, oh_name_call(incident->expected),
                                     oh_name_call(incident->seen)};
    case OH_MOE_REFUSALS_DIFFER:
        return (oh_incident_facts_t){.what = "other call",
                                     .peer = member,
                                     .expected = {"an MoE dispatch"},
                                     .seen = {"an MoE dispatch after other refusals"}};
    case OH_CORRUPTED_IN_TRANSIT:
        return (oh_incident_facts_t){"corrupt data", member, false, oh_name_call(incident->expected), {""}};
    case OH_RESULTS_DIFFER:
        return (oh_incident_facts_t){"other result", member, false, oh_name_call(incident->expected), {""}};
    case OH_WAITED_IN_MOE:
        return (oh_incident_facts_t){"wait in a collective", member, false, oh_moe_name_call(incident), {""}};
    case OH_MOE_CORRUPT:
        return (oh_incident_facts_t){"corrupt data", member, false, oh_moe_name_call(incident), {""}};
    case OH_WAITED_FOR_NIC:
    case OH_WAITED_FOR_ATOMIC:
        return (oh_incident_facts_t){.what = "wait for the NIC", .peer = detail};
    case OH_NIC_REPORTED_ERROR:
        return (oh_incident_facts_t){.what = "network error", .peer = detail};
    case OH_UNREACHABLE_PE:
    case OH_NETWORK_COMPILED_AWAY:
    case OH_NO_PEER_ATOMICS:
        facts.peer = member;
        return facts;
    default:
        return facts;
    }
}

/* The result that fewer PEs have counts as the wrong one. */
static onehop_status_t describe_results(oh_world_t *world, const oh_failure_record_t *record)
{
    const oh_incident_t *incident = &record->incident;
    oh_phrase_t peer = name_peer(world, record->team_id, incident->detail), own,
                call = oh_name_call(incident->expected);
    snprintf(own.text, sizeof own.text, "PE %d", world->mesh.pe);
    if (incident->address == incident->seen)
        return OH_ERROR(record->status,
                        "%s and %s got different results from equal parts of %s%s; test both GPUs and their link",
                        peer.text, own.text, call.text, name_channel(world, record).text);
    return OH_ERROR(record->status,
                    "%s got another result than %" PRIu64 " other PEs from equal parts of %s%s, as seen by %s; test "
                    "its GPU, and check that nothing else writes to `out`",
                    incident->address < incident->seen ? own.text : peer.text,
                    OH_MAX(incident->address, incident->seen), call.text, name_channel(world, record).text, own.text);
}

typedef struct {
    uint64_t own, peers;
} refusals_t;

static uint64_t refusals_in(uint64_t header)
{
    return OH_SIG_KIND(header) == OH_AFTER_REFUSALS ? OH_SIG_DETAIL(header) : 0;
}

/* How many calls were refused on each of two PEs that disagree. */
static refusals_t refusals_of(const oh_incident_t *incident)
{
    if (incident->cause == OH_MOE_REFUSALS_DIFFER)
        return (refusals_t){incident->expected, incident->seen};
    if (incident->cause == OH_CALLS_DIFFER)
        return (refusals_t){refusals_in(incident->expected), refusals_in(incident->seen)};
    return (refusals_t){0, 0};
}

static onehop_status_t describe_refusals(const oh_failure_record_t *record, int me, const char *peer)
{
    const refusals_t refusals = refusals_of(&record->incident);
    const bool is_moe = record->incident.cause == OH_MOE_REFUSALS_DIFFER, is_own = refusals.own > refusals.peers;
    const uint64_t max_refusals = OH_MAX(refusals.own, refusals.peers);
    oh_phrase_t own;
    snprintf(own.text, sizeof own.text, "PE %d", me);
    if (refusals.own == refusals.peers)
        return OH_ERROR(record->status,
                        "%s and %s are in different calls, after one that both had refused; every member must make the "
                        "same calls, with equal arguments",
                        peer, own.text);
    return OH_ERROR(record->status,
                    "%s had %" PRIu64 " %s%s refused, but %s had %" PRIu64
                    ", so their calls no longer pair; mend the argument that the refusal named, or call onehop_abort "
                    "when a call is refused",
                    is_own ? own.text : peer, max_refusals, is_moe ? "MoE dispatch" : "call",
                    max_refusals == 1 ? ""
                    : is_moe          ? "es"
                                      : "s",
                    is_own ? peer : own.text, OH_MIN(refusals.own, refusals.peers));
}

static bool only_sizes_differ(uint64_t own, uint64_t theirs)
{
    return OH_SIG_HAS_HASH(own) && ((own ^ theirs) & ~OH_SIG_OF_SIZES(UINT64_MAX)) == 0;
}

static onehop_status_t describe_rows(const oh_failure_record_t *record, int me, const char *peer)
{
    const oh_incident_t *incident = &record->incident;
    const int64_t rows = (int64_t)incident->seen, first = (int64_t)incident->address;
    if (incident->cause == OH_BAD_RECEIVED_ROWS)
        return OH_ERROR(record->status,
                        "PE %d has no room for the %" PRId64 " rows that %s sent in an all-to-all: they follow %" PRId64
                        " other rows, and out_rows is %" PRIu64 "; make `out` large enough for the rows of all PEs",
                        me, rows, peer, first, incident->expected);
    return OH_ERROR(record->status,
                    "PE %d passed an all-to-all a count of %" PRId64 " for %s, starting at row %" PRId64
                    ", and in_rows is %" PRIu64 "; %s",
                    me, rows, peer, first, incident->expected,
                    rows < 0 || first < 0 ? "counts and offsets are int64_t, and cannot be negative"
                                          : "the rows to send must lie within `in`");
}

/* Whether the peer may be late because the kernels of other teams fill its GPU. */
static bool may_await_room(oh_world_t *world, uint32_t cause, uint32_t team_id)
{
    if (cause != OH_WAITED_IN_COLLECTIVE && cause != OH_WAITED_IN_BARRIER && cause != OH_WAITED_IN_RMSNORM &&
        cause != OH_WAITED_IN_MOE)
        return false;
    return world->admission.is_queueing ||
           (world->admission.may_overfill && oh_recorder_was_overtaken(world, team_id, OH_CALLS_THAT_FIT - 1));
}

static onehop_status_t set_failure_message(oh_world_t *world, const oh_failure_record_t *record)
{
    const oh_incident_t *incident = &record->incident;
    uint32_t status = record->status;
    int me = world->mesh.pe, detail = incident->detail;
    oh_quantity_t timeout = oh_format_time(record->timeout_ns);
    oh_phrase_t peer = name_peer(world, record->team_id, detail), address = name_address(world, incident->address);
    if (refusals_of(incident).own || refusals_of(incident).peers)
        return describe_refusals(record, me, peer.text);
    if ((incident->cause == OH_WAITED_IN_COLLECTIVE || incident->cause == OH_CALLS_DIFFER) &&
        OH_SIG_SIDE(incident->expected) < OH_N_SIDES)
        return oh_describe_message(record, me, peer.text, timeout.text, timeout_remedy(world));
    if (may_await_room(world, incident->cause, record->team_id))
        return OH_ERROR(status,
                        "%s kept a collective on PE %d waiting for %s, while the calls of many teams or MoE objects do "
                        "not fit the GPU together; enqueue them in one order on every PE, and launch graphs on the "
                        "streams that captured them, or use fewer streams; if they are so already, check that every "
                        "member has made the call",
                        incident->cause == OH_WAITED_IN_RMSNORM ? "A block" : peer.text, me, timeout.text);
    switch (incident->cause) {
    case OH_WAITED_FOR_WORD:
        return OH_ERROR(status,
                        "a kernel on PE %d waited %s for the word at %s to be %s; check that its sender signals this "
                        "PE and address; %s",
                        me, timeout.text, address.text, name_condition(incident).text, timeout_remedy(world));
    case OH_WAITED_IN_BARRIER:
        if (record->channel == world->n_channels)
            return OH_ERROR(status,
                            "%s did not arrive in stream-ordered barrier %" PRIu64
                            " within %s, as seen by PE %d; every member must make the same calls; %s",
                            peer.text, incident->expected, timeout.text, me, timeout_remedy(world));
        return OH_ERROR(status,
                        "%s did not arrive in barrier %" PRIu64
                        " of channel %d within %s, as seen by PE %d; every member must call it on the same channel; %s",
                        peer.text, incident->expected, record->channel, timeout.text, me, timeout_remedy(world));
    case OH_WAITED_IN_COLLECTIVE:
        return OH_ERROR(
            status,
            "%s did not send its part of %s%s within %s, as seen by PE %d; every member must make the same calls; %s",
            peer.text, oh_name_call(incident->expected).text, name_channel(world, record).text, timeout.text, me,
            timeout_remedy(world));
    case OH_WAITED_IN_RMSNORM:
        return OH_ERROR(
            status,
            "part of an AllReduce with RMSNorm on PE %d did not run within %s; another kernel may be filling the GPU",
            me, timeout.text);
    case OH_BAD_SEND_ROWS:
    case OH_BAD_RECEIVED_ROWS:
        return describe_rows(record, me, peer.text);
    case OH_CALLS_DIFFER:
        if (only_sizes_differ(incident->expected, incident->seen))
            return OH_ERROR(
                status,
                "%s and PE %d passed different sizes to %s; every member must pass the same array, with the "
                "size of each PE's part",
                peer.text, me, kinds[known_kind(incident->expected)]);
        return OH_ERROR(
            status, "%s is in %s, but PE %d is in %s%s; every member must make the same calls, with equal arguments",
            peer.text, oh_name_call(incident->seen).text, me, oh_name_call(incident->expected).text,
            name_channel(world, record).text);
    case OH_CORRUPTED_IN_TRANSIT:
        return OH_ERROR(status,
                        "%s sent data that reached PE %d changed, in %s%s; test the link between the two and both "
                        "GPUs' memory, and look for a stray write to the heap",
                        peer.text, me, oh_name_call(incident->expected).text, name_channel(world, record).text);
    case OH_RESULTS_DIFFER:
        return describe_results(world, record);
    case OH_CHECKSUMS_COMPILED_AWAY:
        return OH_ERROR(status,
                        "a kernel on PE %d called a collective that cannot follow option checksums; compile it with "
                        "-DONEHOP_DIAGNOSTICS, or turn the option off",
                        me);
    case OH_COLLECTIVES_OVERLAP:
        if (record->channel >= world->n_channels)
            return OH_ERROR(
                status,
                "PE %d ran two collectives of one team at once; with option order_graphs off, order each launch of a "
                "graph with a stream or an event",
                me);
        return OH_ERROR(
            status,
            "PE %d has two collectives on channel %d at once, or a send and a receive that do not alternate; give "
            "each group a channel of its own",
            me, record->channel);
    case OH_BAD_REDUCTION:
        return OH_ERROR(status,
                        "a kernel on PE %d passed %d, which is no reduction of its type; use ONEHOP_SUM and its kin",
                        me, detail);
    case OH_KERNEL_ABORTED:
        return oh_describe_abort(me, detail);
    case OH_BAD_COUNT:
        return OH_ERROR(status,
                        "a kernel on PE %d passed a count of %" PRIu64 " to a collective that takes at most %" PRIu64
                        "; %s",
                        me, incident->seen, incident->expected,
                        detail ? "see onehop_allreduce_capacity, or raise ONEHOP_SCRATCH_SIZE" : "was it negative?");
    case OH_WAITED_FOR_TILE:
        return OH_ERROR(status,
                        "a kernel on PE %d waited %s in onehop_wait_tile; each wait needs an onehop_get_tile_nbi with "
                        "the same request",
                        me, timeout.text);
    case OH_BAD_LAYOUT:
        return OH_ERROR(status,
                        "a kernel on PE %d was built against handle layout %d, but the library has layout %d; "
                        "recompile it with the headers of this library, onehop " ONEHOP_BUILD_VERSION
                        ", or run it with the library that it was built for",
                        me, detail, ONEHOP_LAYOUT_VERSION);
    case OH_BAD_PE:
        return OH_ERROR(status,
                        "a kernel on PE %d named PE %d, which its team does not have; PEs go from 0 to dev.n_pes - 1",
                        me, detail);
    case OH_BAD_CHANNEL:
        return OH_ERROR(
            status,
            "a kernel on PE %d asked for channel %d, but they go from 0 to %d; raise option channels (ONEHOP_CHANNELS)",
            me, detail, world->n_channels - 1);
    case OH_BAD_ADDRESS:
        return OH_ERROR(status,
                        "a kernel on PE %d used %" PRIu64 " bytes at %s as symmetric memory; they must lie in the "
                        "heap, in a block from onehop_malloc, and be aligned to %d",
                        me, incident->expected, address.text, detail);
    case OH_BAD_ENUM:
        return OH_ERROR(status,
                        "a kernel on PE %d passed %d, which is no comparison or no signal operation; use ONEHOP_EQ and "
                        "its kin, or ONEHOP_SET or ONEHOP_ADD",
                        me, detail);
    case OH_UNREACHABLE_PE:
        return OH_ERROR(status,
                        "%s is outside the NVLink domain of PE %d, whose kernel tried to reach it, and option net is "
                        "none; use onehop_team_split_node",
                        peer.text, me);
    case OH_NETWORK_COMPILED_AWAY:
        return OH_ERROR(
            status,
            "%s must be reached through the NIC, but a kernel on PE %d was compiled with ONEHOP_NO_NETWORK; "
            "compile it without, or use onehop_team_split_node",
            peer.text, me);
    case OH_WAITED_FOR_NIC:
    case OH_WAITED_FOR_ATOMIC:
    case OH_NIC_REPORTED_ERROR:
    case OH_ON_ANOTHER_RAIL:
        return oh_network_describe(world, record);
    case OH_NO_PEER_ATOMICS:
        return OH_ERROR(status,
                        "%s is the target of an atomic from PE %d, but this job's GPUs are linked without native "
                        "atomics (PCIe); use ONEHOP_SET, with a word for each sender" OH_OR_SHOW_THE_GPUS,
                        peer.text, me);
    case OH_WAITED_IN_MOE:
    case OH_MOE_OUT_OF_TURN:
    case OH_BAD_EXPERT:
    case OH_BAD_MOE_CALL:
    case OH_MOE_CORRUPT:
    case OH_WAITED_FOR_MOE_GRID:
        return oh_moe_describe(record, me, peer.text, timeout_remedy(world));
    default:
        return OH_ERROR(status,
                        "a kernel on PE %d failed for cause %" PRIu32
                        ", which this library does not know; build with the headers of onehop " ONEHOP_BUILD_VERSION,
                        me, incident->cause);
    }
}

int oh_peer_in(oh_world_t *world, const oh_failure_record_t *record)
{
    pthread_mutex_lock(&world->lock);
    int peer = oh_facts_of(&record->incident, oh_team_by_id(world, record->team_id)).peer;
    pthread_mutex_unlock(&world->lock);
    return peer;
}

/* A timeout or corrupt data is blamed on the peer, if the peer is known. A kernel's own mistake is blamed on its PE. */
static int find_blamed(oh_world_t *world, const oh_failure_record_t *record)
{
    const oh_incident_t *incident = &record->incident;
    if ((incident->cause == OH_RESULTS_DIFFER && incident->address < incident->seen) ||
        refusals_of(incident).own > refusals_of(incident).peers)
        return world->mesh.pe;
    int peer = oh_peer_in(world, record);
    bool is_own = peer < 0 && record->status != ONEHOP_ERR_TIMEOUT && record->status != ONEHOP_ERR_CORRUPT;
    return is_own ? world->mesh.pe : peer;
}

onehop_status_t oh_describe_failure(oh_world_t *world, const oh_failure_record_t *record)
{
    onehop_status_t status = set_failure_message(world, record);
    oh_blame(find_blamed(world, record));
    return status;
}
