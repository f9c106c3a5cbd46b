/* Heartbeats, and the consensus by which the PEs of a failed world agree on one first cause and one list of survivors.
 * See docs/internals/control.md.
 *
 * Both topics are decided by flooding, in rounds. In each round a PE sends its neighbours the best answer that it
 * knows, and moves on once it has that round's message from every live neighbour. There are more rounds than the mesh
 * has hops from end to end, so all PEs that can reach each other end with the same answer. The first round on the cause
 * also releases the kernels, and exposes a neighbour that has stopped answering. */
#include "base/deadline.h"
#include "base/log.h"
#include "base/options/units.h"
#include "base/system.h"
#include "bootstrap/control_internal.h"

#include <stdlib.h>
#include <string.h>

#define HEARTBEAT_INTERVAL (200 * OH_MILLISECOND)
/* Once the world has failed anyway, a neighbour that is silent for this long is blamed. */
#define SUSPECT_SILENCE (1500 * OH_MILLISECOND)
#define SHOWN_SILENCE_STEP (100 * OH_MILLISECOND)

/* The lowest priority wins. Timeouts come last, since a timeout is often only the effect of another failure. */
enum { PRIORITY_PE_GONE, PRIORITY_PE_SILENT, PRIORITY_ERROR, PRIORITY_TIMEOUT_ON_PE, PRIORITY_TIMEOUT_UNATTRIBUTED };

static _Thread_local bool is_control_thread;

void oh_consensus_mark_control_thread(void)
{
    is_control_thread = true;
}

static uint32_t survivors_bytes(const oh_control_t *control)
{
    return (uint32_t)(offsetof(oh_survivors_t, present) +
                      (size_t)(OH_MIN(control->mesh->n_pes, OH_MAX_SHRINK_PES) + 7) / 8);
}

static void send_round(oh_control_t *control, oh_topic_t topic)
{
    control->rounds_sent[topic]++;
    for (int i = 0; i < control->n_neighbours; i++)
        if (topic == OH_TOPIC_CAUSE)
            oh_send_to_neighbour(control, &control->neighbours[i], OH_KIND_CAUSE, &control->cause,
                                 sizeof control->cause);
        else
            oh_send_to_neighbour(control, &control->neighbours[i], OH_KIND_SURVIVORS, &control->survivors,
                                 survivors_bytes(control));
}

static bool precedes(const oh_candidate_t *a, const oh_candidate_t *b)
{
    return a->priority != b->priority ? a->priority < b->priority
           : a->time != b->time       ? a->time < b->time
                                      : a->origin < b->origin;
}

static void merge_candidate(oh_control_t *control, const oh_candidate_t *candidate)
{
    if (control->is_agreed[OH_TOPIC_CAUSE] || control->close_deadline)
        return;
    if (!control->failing || precedes(candidate, &control->cause))
        control->cause = *candidate;
    if (control->failing)
        return;
    control->failing = candidate->outcome.status;
    control->hooks.on_failure(control->hooks.context, (onehop_status_t)candidate->outcome.status);
    send_round(control, OH_TOPIC_CAUSE);
    pthread_cond_broadcast(&control->changed);
}

/* The hosts' clocks only break ties. Clock skew can change which cause wins, but all PEs still agree. */
static void propose(oh_control_t *control, uint64_t priority, onehop_status_t status)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    merge_candidate(control, &(oh_candidate_t){priority, (uint64_t)now.tv_sec * OH_SECOND + (uint64_t)now.tv_nsec,
                                               (uint64_t)control->mesh->pe, oh_outcome_of(status)});
}

static bool is_connected(const oh_neighbour_t *neighbour)
{
    return neighbour->connection.socket >= 0 && !neighbour->said_goodbye;
}

static bool is_awaited(const oh_control_t *control, const oh_neighbour_t *neighbour, oh_topic_t topic)
{
    return is_connected(neighbour) && !neighbour->is_excluded[topic] &&
           neighbour->rounds_received[topic] < control->rounds_sent[topic];
}

static bool is_given_up(const oh_control_t *control, int pe)
{
    return control->cause.priority == PRIORITY_PE_SILENT && control->cause.outcome.blamed_pe == pe;
}

static bool is_suspect(const oh_control_t *control, const oh_neighbour_t *neighbour)
{
    return neighbour->silence >= SUSPECT_SILENCE || is_given_up(control, neighbour->pe);
}

static int count_rounds(const oh_control_t *control)
{
    int n_rounds = 1;
    for (int reach = 1; reach < control->mesh->n_pes; reach *= 2)
        n_rounds += 2; /* twice the longest path, to allow for detours round lost PEs */
    return n_rounds;
}

/* Whether some neighbour is missing from the search for survivors and cannot be continuing in another group: it has
 * ended, or it will read that it came too late. Only a silent neighbour on another node may be cut off and continuing
 * there. */
static bool rules_out_other_group(const oh_control_t *control)
{
    const oh_location_t *locations = control->mesh->locations;
    for (const oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours;
         other++)
        if (!other->rounds_received[OH_TOPIC_SURVIVORS] &&
            (!is_suspect(control, other) || locations[other->pe].node == locations[control->mesh->pe].node))
            return true;
    return false;
}

static void advance(oh_control_t *control, oh_topic_t topic)
{
    while (control->rounds_sent[topic] && !control->is_agreed[topic]) {
        for (const oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours;
             other++)
            if (is_awaited(control, other, topic))
                return;
        if (topic == OH_TOPIC_SURVIVORS && control->rounds_sent[topic] == 1)
            control->survivors.is_sole_group |= rules_out_other_group(control);
        if (control->rounds_sent[topic] < count_rounds(control))
            send_round(control, topic);
        else
            control->is_agreed[topic] = true;
    }
}

static void merge_survivors(oh_control_t *control, const oh_survivors_t *other)
{
    if (other->id_precedence > control->survivors.id_precedence) {
        control->survivors.id_precedence = other->id_precedence;
        control->survivors.id = other->id;
    }
    control->survivors.is_late |= other->is_late;
    control->survivors.is_sole_group |= other->is_sole_group;
    for (size_t i = 0; i < sizeof other->present; i++)
        control->survivors.present[i] |= other->present[i];
}

bool oh_consensus_receive(oh_control_t *control, oh_neighbour_t *neighbour, const oh_message_t *message)
{
    oh_frame_t frame = message->frame;
    if (frame.kind == OH_KIND_CAUSE && frame.bytes == sizeof(oh_candidate_t)) {
        oh_candidate_t candidate;
        memcpy(&candidate, message->data, sizeof candidate);
        candidate.outcome.message[OH_MESSAGE_BYTES - 1] = '\0';
        if (candidate.outcome.status == ONEHOP_OK)
            return false;
        neighbour->rounds_received[OH_TOPIC_CAUSE]++;
        if (!neighbour->is_excluded[OH_TOPIC_CAUSE])
            merge_candidate(control, &candidate);
        return true;
    }
    if (frame.kind == OH_KIND_SURVIVORS && frame.bytes == survivors_bytes(control)) {
        oh_survivors_t survivors = {0};
        memcpy(&survivors, message->data, frame.bytes);
        neighbour->rounds_received[OH_TOPIC_SURVIVORS]++;
        if (!neighbour->is_excluded[OH_TOPIC_SURVIVORS] && !control->is_agreed[OH_TOPIC_SURVIVORS]) {
            merge_survivors(control, &survivors);
            bool is_final = neighbour->rounds_received[OH_TOPIC_SURVIVORS] >= count_rounds(control);
            control->survivors.is_late |= is_final && !oh_is_survivor(&survivors, control->mesh->pe);
        }
        return true;
    }
    neighbour->said_goodbye |= frame.kind == OH_KIND_GOODBYE;
    return frame.kind == OH_KIND_GOODBYE || frame.kind == OH_KIND_HEARTBEAT;
}

/* A PE that knew of the failure before it left did not cause the failure. */
static bool may_be_blamed(const oh_neighbour_t *neighbour)
{
    return !neighbour->rounds_received[OH_TOPIC_CAUSE] && !neighbour->is_excluded[OH_TOPIC_CAUSE];
}

void oh_consensus_connection_lost(oh_control_t *control, const oh_neighbour_t *neighbour, bool was_malformed)
{
    if (!may_be_blamed(neighbour) || (neighbour->said_goodbye && !was_malformed))
        return;
    propose(
        control, PRIORITY_PE_GONE,
        was_malformed
            ? OH_ERROR_OF(neighbour->pe, ONEHOP_ERR_PEER_LOST,
                          "PE %d sent a control message that makes no sense; run one version of onehop on all PEs",
                          neighbour->pe)
            : OH_ERROR_OF(neighbour->pe, ONEHOP_ERR_PEER_LOST,
                          "PE %d is gone: it died, or exited without onehop_finalize; its own output should say why",
                          neighbour->pe));
}

static void check_silence(oh_control_t *control, oh_neighbour_t *neighbour)
{
    if (!(control->failing && is_suspect(control, neighbour)) &&
        !(control->heartbeat_timeout && neighbour->silence >= control->heartbeat_timeout))
        return;
    if (may_be_blamed(neighbour) && !is_given_up(control, neighbour->pe))
        propose(control, PRIORITY_PE_SILENT,
                OH_ERROR_OF(
                    neighbour->pe, ONEHOP_ERR_TIMEOUT,
                    "PE %d has sent no heartbeat for %s, as seen by PE %d: its process is stopped, or its host is "
                    "down or cut off; a debugger needs ONEHOP_TIMEOUT=none",
                    neighbour->pe, oh_format_time(neighbour->silence / SHOWN_SILENCE_STEP * SHOWN_SILENCE_STEP).text,
                    control->mesh->pe));
    neighbour->is_excluded[OH_TOPIC_CAUSE] = true;
    neighbour->is_excluded[OH_TOPIC_SURVIVORS] |=
        is_suspect(control, neighbour) && control->rounds_sent[OH_TOPIC_SURVIVORS];
}

/* Until the world fails, it is enough that PEs pe - 1 and pe + 1 watch each PE. */
static bool exchanges_heartbeats(const oh_control_t *control, const oh_neighbour_t *neighbour)
{
    int distance = abs(neighbour->pe - control->mesh->pe);
    return is_connected(neighbour) && !control->close_deadline &&
           (control->failing || distance == 1 || distance == control->mesh->n_pes - 1);
}

void oh_consensus_tick(oh_control_t *control)
{
    uint64_t now = oh_awake_time(), gap = control->last_tick ? now - control->last_tick : 0;
    bool heartbeat_is_due = now >= control->next_heartbeat;
    control->last_tick = now;
    control->next_heartbeat = heartbeat_is_due ? now + HEARTBEAT_INTERVAL : control->next_heartbeat;
    for (oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours; other++) {
        if (!exchanges_heartbeats(control, other))
            continue;
        if (heartbeat_is_due && !other->connection.outgoing.first)
            oh_send_to_neighbour(control, other, OH_KIND_HEARTBEAT, NULL, 0);
        other->silence += gap;
        check_silence(control, other);
        /* Only the first round has a deadline: a neighbour that has begun may be waiting out its own deadline. */
        other->is_excluded[OH_TOPIC_SURVIVORS] |= control->rounds_sent[OH_TOPIC_SURVIVORS] &&
                                                  !other->rounds_received[OH_TOPIC_SURVIVORS] &&
                                                  now >= control->survivors_deadline;
    }
    advance(control, OH_TOPIC_CAUSE);
    advance(control, OH_TOPIC_SURVIVORS);
}

void oh_control_set_heartbeat_timeout(oh_control_t *control, uint64_t longest)
{
    pthread_mutex_lock(&control->lock);
    control->heartbeat_timeout = longest;
    pthread_mutex_unlock(&control->lock);
}

onehop_status_t oh_control_fail(oh_control_t *control, onehop_status_t status)
{
    pthread_mutex_lock(&control->lock);
    if (!control->failing && status != ONEHOP_OK)
        propose(control,
                status != ONEHOP_ERR_TIMEOUT           ? PRIORITY_ERROR
                : oh_outcome_of(status).blamed_pe >= 0 ? PRIORITY_TIMEOUT_ON_PE
                                                       : PRIORITY_TIMEOUT_UNATTRIBUTED,
                status);
    advance(control, OH_TOPIC_CAUSE);
    pthread_mutex_unlock(&control->lock);
    return oh_control_failure(control);
}

bool oh_control_is_failing(const oh_control_t *control)
{
    return control->failing;
}

bool oh_control_cause_is_agreed(const oh_control_t *control)
{
    return control->is_agreed[OH_TOPIC_CAUSE];
}

onehop_status_t oh_control_failure(const oh_control_t *control)
{
    if (!control->failing)
        return ONEHOP_OK;
    for (uint64_t deadline = oh_deadline_in(20 * SUSPECT_SILENCE); !oh_control_cause_is_agreed(control);) {
        if (is_control_thread || oh_expired(deadline))
            return OH_ERROR(control->failing, "the world has failed, and its PEs have not yet agreed on the cause");
        oh_sleep(OH_MILLISECOND / 5);
    }
    return oh_raise(&control->cause.outcome);
}

bool oh_control_was_silent(const oh_control_t *control)
{
    return is_given_up(control, control->mesh->pe);
}

static void warn_of_awaited_survivors(oh_control_t *control)
{
    oh_pe_list_t awaited = {0};
    pthread_mutex_lock(&control->lock);
    for (const oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours;
         other++)
        if (is_awaited(control, other, OH_TOPIC_SURVIVORS))
            oh_pe_list_add(&awaited, other->pe);
    pthread_mutex_unlock(&control->lock);
    if (awaited.count)
        oh_warn_of_wait(control->mesh->pe, awaited.text, "onehop_shrink");
}

bool oh_control_find_survivors(oh_control_t *control, const onehop_unique_id_t *id, uint64_t deadline,
                               oh_survivors_t *survivors)
{
    int pe = control->mesh->pe;
    *survivors = (oh_survivors_t){.id_precedence = (uint32_t)(control->mesh->n_pes - pe), .id = *id};
    survivors->present[pe / 8] = (uint8_t)(1 << pe % 8);
    pthread_mutex_lock(&control->lock);
    merge_survivors(control, survivors);
    control->survivors_deadline = deadline;
    send_round(control, OH_TOPIC_SURVIVORS);
    advance(control, OH_TOPIC_SURVIVORS);
    pthread_mutex_unlock(&control->lock);
    for (uint64_t warning_time = oh_warning_time(); !control->is_agreed[OH_TOPIC_SURVIVORS]; oh_sleep(OH_MILLISECOND))
        if (oh_warning_is_due(&warning_time))
            warn_of_awaited_survivors(control);
    *survivors = control->survivors;
    return !survivors->is_late;
}
