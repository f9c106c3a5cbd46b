/* Turns the failure record of an MoE kernel into an error message. */
#include "base/options/units.h"
#include "host/moe/object.h"

#include <inttypes.h>
#include <stdio.h>

static const char *name_turn(uint64_t turn)
{
    static const char *const names[OH_MOE_TURNS] = {"a dispatch", "the RECV phase of a dispatch", "a combine",
                                                    "the RECV phase of a combine"};
    return names[turn % OH_MOE_TURNS];
}

static const char *name_awaited(uint64_t what)
{
    static const char *const names[] = {[OH_MOE_AWAITED_ROW] = "a row of MoE dispatch",
                                        [OH_MOE_AWAITED_RELAYED_ROW] = "a row that it relays in MoE dispatch",
                                        [OH_MOE_AWAITED_RETURN] = "a row of MoE combine",
                                        [OH_MOE_AWAITED_NET_RETURN] = "a row of MoE combine",
                                        [OH_MOE_AWAITED_TABLE] = "its routing for MoE dispatch"};
    return names[what % (OH_MOE_AWAITED_TABLE + 1)];
}

const char *oh_moe_name_kind(const oh_incident_t *incident)
{
    bool returns = incident->expected == OH_MOE_AWAITED_RETURN || incident->expected == OH_MOE_AWAITED_NET_RETURN;
    return returns ? "combine" : "dispatch";
}

oh_phrase_t oh_moe_name_call(const oh_incident_t *incident)
{
    oh_phrase_t name;
    snprintf(name.text, sizeof name.text, "MoE %s %" PRIu64, oh_moe_name_kind(incident), incident->seen + 1);
    return name;
}

static onehop_status_t describe_mistake(uint32_t status, const oh_incident_t *incident, int me)
{
    int seen = (int)incident->seen, expected = (int)incident->expected;
    switch (incident->detail) {
    case OH_MOE_TOO_MANY_TOKENS:
        return OH_ERROR(status,
                        "a kernel on PE %d passed n_tokens %d; it must be from 0 to the MoE object's max_tokens, %d",
                        me, seen, expected);
    case OH_MOE_OTHER_TOKENS:
        return OH_ERROR(status,
                        "PE %d called an MoE combine with n_tokens %d, after a dispatch of %d; pass the same to both",
                        me, seen, expected);
    case OH_MOE_WEIGHTS_TWICE:
        return OH_ERROR(status,
                        "PE %d passed topk_weights to an MoE combine whose rows are weighted already; pass them to the "
                        "dispatch or to the combine",
                        me);
    case OH_MOE_NO_WEIGHTS:
        return OH_ERROR(status,
                        "PE %d passed topk_weights to neither an MoE dispatch nor its combine; pass them to one", me);
    case OH_MOE_PARTIAL_WARP:
        return OH_ERROR(status, "a kernel on PE %d made an MoE call in blocks of %d threads; use a multiple of 32", me,
                        seen);
    case OH_MOE_BAD_BUFFER:
        return OH_ERROR(status,
                        "a kernel on PE %d passed an MoE call a buffer that is NULL, misaligned or not global memory, "
                        "or one that the object's dtype or layout has no use for; see onehop/moe.h",
                        me);
    default:
        return OH_ERROR(status,
                        "PE %d ran two calls on one MoE object at once; order a kernel that makes such calls against "
                        "the others with an event, or give it an object of its own",
                        me);
    }
}

onehop_status_t oh_moe_describe(const oh_failure_record_t *record, int me, const char *peer, const char *remedy)
{
    const oh_incident_t *incident = &record->incident;
    uint32_t status = record->status;
    oh_quantity_t timeout = oh_format_time(record->timeout_ns);
    switch (incident->cause) {
    case OH_WAITED_IN_MOE:
        return OH_ERROR(
            status,
            "%s did not send %s %" PRIu64
            " within %s, as seen by PE %d; every member must dispatch and combine in turn, also with no tokens; %s",
            peer, name_awaited(incident->expected), incident->seen + 1, timeout.text, me, remedy);
    case OH_MOE_CORRUPT:
        return OH_ERROR(status,
                        "%s sent %s %" PRIu64
                        " that reached PE %d changed; test the link between the two and both GPUs' memory, and look "
                        "for a stray write to the heap",
                        peer, name_awaited(incident->expected), incident->seen + 1, me);
    case OH_MOE_OUT_OF_TURN:
        return OH_ERROR(status,
                        "PE %d began %s out of turn, when %s was due; an MoE object takes dispatch and combine in "
                        "turn, each whole or as SEND and then RECV",
                        me, name_turn(incident->seen), name_turn(incident->expected));
    case OH_BAD_EXPERT:
        return OH_ERROR(status,
                        "PE %d dispatched with expert id %" PRId64 " in topk_ids[%" PRIu64
                        "][%d], which is out of range; ids go from 0 to %" PRIu64
                        ", or are -1, in the object's ids_dtype",
                        me, (int64_t)incident->seen, incident->address, incident->detail, incident->expected - 1);
    case OH_WAITED_FOR_MOE_GRID:
        return OH_ERROR(status,
                        "a kernel on PE %d waited %s for its other blocks in an MoE call; all its threads must call, "
                        "and be resident: launch it with onehop_launch_on_stream",
                        me, timeout.text);
    default:
        return describe_mistake(status, incident, me);
    }
}
