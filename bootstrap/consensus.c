/* Heartbeats, and how the PEs of a failed world come to one first cause and one list of survivors.
 *
 * Both are settled in rounds. A PE sends its neighbours the best answer that it knows, and goes on once it has that
 * round's message from each that is alive. After more rounds than the mesh is wide, all have the same. The first round
 * also releases the kernels, and shows up a neighbour that no longer answers. */
#include "base/deadline.h"
#include "base/log.h"
#include "base/options/units.h"
#include "base/system.h"
#include "bootstrap/channel.h"

#include <stdlib.h>
#include <string.h>

#define HEARTBEAT (200 * OH_MILLISECOND)
/* Once the world has failed anyway, this much silence is enough to be blamed. */
#define SUSPECT_SILENCE (1500 * OH_MILLISECOND)
#define SHOWN_SILENCE_STEP (100 * OH_MILLISECOND)

/* A timeout is often only the effect of something else, and says least if it names nobody. */
enum { GONE, SILENT, DEFINITE, MISSED_A_PE, MISSED_A_WORD };

static _Thread_local bool is_control_thread;

void oh_inquest_claim_thread(void)
{
    is_control_thread = true;
}

static uint32_t roll_bytes(const oh_control_t *control)
{
    return (uint32_t)(offsetof(oh_roll_t, present) + (size_t)(OH_MIN(control->mesh->n_pes, OH_MAX_ON_ROLL) + 7) / 8);
}

static void send_round(oh_control_t *control, oh_question_t question)
{
    control->rounds_sent[question]++;
    for (int i = 0; i < control->n_neighbours; i++)
        if (question == OH_QUESTION_CAUSE)
            oh_tell_neighbour(control, &control->neighbours[i], OH_KIND_CAUSE, &control->cause, sizeof control->cause);
        else
            oh_tell_neighbour(control, &control->neighbours[i], OH_KIND_ROLL, &control->roll, roll_bytes(control));
}

static bool precedes(const oh_candidate_t *a, const oh_candidate_t *b)
{
    return a->rank != b->rank ? a->rank < b->rank : a->time != b->time ? a->time < b->time : a->origin < b->origin;
}

static void consider(oh_control_t *control, const oh_candidate_t *candidate)
{
    if (control->is_settled[OH_QUESTION_CAUSE] || control->close_by)
        return;
    if (!control->failing || precedes(candidate, &control->cause))
        control->cause = *candidate;
    if (control->failing)
        return;
    control->failing = candidate->outcome.status;
    control->hooks.on_failure(control->hooks.context, (onehop_status_t)candidate->outcome.status);
    send_round(control, OH_QUESTION_CAUSE);
    pthread_cond_broadcast(&control->changed);
}

/* The hosts' clocks only break ties, so their error can change which cause wins, but not that all PEs agree. */
static void propose(oh_control_t *control, uint64_t rank, onehop_status_t status)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    consider(control, &(oh_candidate_t){rank, (uint64_t)now.tv_sec * OH_SECOND + (uint64_t)now.tv_nsec,
                                        (uint64_t)control->mesh->pe, oh_outcome_of(status)});
}

static bool is_connected(const oh_neighbour_t *neighbour)
{
    return neighbour->link.socket >= 0 && !neighbour->said_goodbye;
}

static bool holds_up(const oh_control_t *control, const oh_neighbour_t *neighbour, oh_question_t question)
{
    return is_connected(neighbour) && !neighbour->is_left_out[question] &&
           neighbour->rounds_heard[question] < control->rounds_sent[question];
}

static bool is_given_up(const oh_control_t *control, int pe)
{
    return control->cause.rank == SILENT && control->cause.outcome.blamed_pe == pe;
}

static bool is_suspect(const oh_control_t *control, const oh_neighbour_t *neighbour)
{
    return neighbour->silence >= SUSPECT_SILENCE || is_given_up(control, neighbour->pe);
}

static int count_rounds(const oh_control_t *control)
{
    int n_rounds = 1;
    for (int reach = 1; reach < control->mesh->n_pes; reach *= 2)
        n_rounds += 2; /* twice the mesh's width, for the way round PEs that are lost */
    return n_rounds;
}

/* Of a neighbour that has missed the roll: it has ended, or will read that it came too late. Only one that is silent on
 * another node may be cut off, and going on there. */
static bool knows_an_absentee(const oh_control_t *control)
{
    const oh_place_t *places = control->mesh->places;
    for (const oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours;
         other++)
        if (!other->rounds_heard[OH_QUESTION_ROLL] &&
            (!is_suspect(control, other) || places[other->pe].node == places[control->mesh->pe].node))
            return true;
    return false;
}

static void advance(oh_control_t *control, oh_question_t question)
{
    while (control->rounds_sent[question] && !control->is_settled[question]) {
        for (const oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours;
             other++)
            if (holds_up(control, other, question))
                return;
        if (question == OH_QUESTION_ROLL && control->rounds_sent[question] == 1)
            control->roll.is_only_one |= knows_an_absentee(control);
        if (control->rounds_sent[question] < count_rounds(control))
            send_round(control, question);
        else
            control->is_settled[question] = true;
    }
}

static void merge_roll(oh_control_t *control, const oh_roll_t *other)
{
    if (other->seniority > control->roll.seniority) {
        control->roll.seniority = other->seniority;
        control->roll.id = other->id;
    }
    control->roll.is_late |= other->is_late;
    control->roll.is_only_one |= other->is_only_one;
    for (size_t i = 0; i < sizeof other->present; i++)
        control->roll.present[i] |= other->present[i];
}

bool oh_inquest_hear(oh_control_t *control, oh_neighbour_t *neighbour, const oh_message_t *message)
{
    oh_frame_t frame = message->frame;
    if (frame.kind == OH_KIND_CAUSE && frame.bytes == sizeof(oh_candidate_t)) {
        oh_candidate_t candidate;
        memcpy(&candidate, message->data, sizeof candidate);
        candidate.outcome.message[OH_MESSAGE_BYTES - 1] = '\0';
        if (candidate.outcome.status == ONEHOP_OK)
            return false;
        neighbour->rounds_heard[OH_QUESTION_CAUSE]++;
        if (!neighbour->is_left_out[OH_QUESTION_CAUSE])
            consider(control, &candidate);
        return true;
    }
    if (frame.kind == OH_KIND_ROLL && frame.bytes == roll_bytes(control)) {
        oh_roll_t roll = {0};
        memcpy(&roll, message->data, frame.bytes);
        neighbour->rounds_heard[OH_QUESTION_ROLL]++;
        if (!neighbour->is_left_out[OH_QUESTION_ROLL] && !control->is_settled[OH_QUESTION_ROLL]) {
            merge_roll(control, &roll);
            bool is_final = neighbour->rounds_heard[OH_QUESTION_ROLL] >= count_rounds(control);
            control->roll.is_late |= is_final && !oh_roll_has(&roll, control->mesh->pe);
        }
        return true;
    }
    neighbour->said_goodbye |= frame.kind == OH_KIND_GOODBYE;
    return frame.kind == OH_KIND_GOODBYE || frame.kind == OH_KIND_HEARTBEAT;
}

/* A PE that knew of a failure before it went is not its cause. */
static bool may_be_blamed(const oh_neighbour_t *neighbour)
{
    return !neighbour->rounds_heard[OH_QUESTION_CAUSE] && !neighbour->is_left_out[OH_QUESTION_CAUSE];
}

void oh_inquest_lose(oh_control_t *control, const oh_neighbour_t *neighbour, bool was_garbled)
{
    if (!may_be_blamed(neighbour) || (neighbour->said_goodbye && !was_garbled))
        return;
    propose(
        control, GONE,
        was_garbled
            ? OH_ERROR_OF(neighbour->pe, ONEHOP_ERR_PEER_LOST,
                          "PE %d sent a control message that makes no sense; run one version of onehop on all PEs",
                          neighbour->pe)
            : OH_ERROR_OF(neighbour->pe, ONEHOP_ERR_PEER_LOST,
                          "PE %d is gone: it died, or exited without onehop_finalize; its own output should say why",
                          neighbour->pe));
}

static void judge_silence(oh_control_t *control, oh_neighbour_t *neighbour)
{
    if (!(control->failing && is_suspect(control, neighbour)) &&
        !(control->longest_silence && neighbour->silence >= control->longest_silence))
        return;
    if (may_be_blamed(neighbour) && !is_given_up(control, neighbour->pe))
        propose(control, SILENT,
                OH_ERROR_OF(
                    neighbour->pe, ONEHOP_ERR_TIMEOUT,
                    "PE %d has sent no heartbeat for %s, as seen by PE %d: its process is stopped, or its host is "
                    "down or cut off; a debugger needs ONEHOP_TIMEOUT=none",
                    neighbour->pe, oh_format_time(neighbour->silence / SHOWN_SILENCE_STEP * SHOWN_SILENCE_STEP).text,
                    control->mesh->pe));
    neighbour->is_left_out[OH_QUESTION_CAUSE] = true;
    neighbour->is_left_out[OH_QUESTION_ROLL] |=
        is_suspect(control, neighbour) && control->rounds_sent[OH_QUESTION_ROLL];
}

/* While all is well, it is enough that each PE is watched by the two beside it. */
static bool trades_heartbeats(const oh_control_t *control, const oh_neighbour_t *neighbour)
{
    int distance = abs(neighbour->pe - control->mesh->pe);
    return is_connected(neighbour) && !control->close_by &&
           (control->failing || distance == 1 || distance == control->mesh->n_pes - 1);
}

void oh_inquest_tick(oh_control_t *control)
{
    uint64_t now = oh_awake_time(), gap = control->last_look ? now - control->last_look : 0;
    bool beats = now >= control->next_heartbeat;
    control->last_look = now;
    control->next_heartbeat = beats ? now + HEARTBEAT : control->next_heartbeat;
    for (oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours; other++) {
        if (!trades_heartbeats(control, other))
            continue;
        if (beats && !other->link.outgoing.first)
            oh_tell_neighbour(control, other, OH_KIND_HEARTBEAT, NULL, 0);
        other->silence += gap;
        judge_silence(control, other);
        /* Only the first round has a deadline: a neighbour that has begun may itself be waiting out its own. */
        other->is_left_out[OH_QUESTION_ROLL] |= control->rounds_sent[OH_QUESTION_ROLL] &&
                                                !other->rounds_heard[OH_QUESTION_ROLL] && now >= control->roll_deadline;
    }
    advance(control, OH_QUESTION_CAUSE);
    advance(control, OH_QUESTION_ROLL);
}

void oh_control_limit_silence(oh_control_t *control, uint64_t longest)
{
    pthread_mutex_lock(&control->lock);
    control->longest_silence = longest;
    pthread_mutex_unlock(&control->lock);
}

onehop_status_t oh_control_fail(oh_control_t *control, onehop_status_t status)
{
    pthread_mutex_lock(&control->lock);
    if (!control->failing && status != ONEHOP_OK)
        propose(control,
                status != ONEHOP_ERR_TIMEOUT           ? DEFINITE
                : oh_outcome_of(status).blamed_pe >= 0 ? MISSED_A_PE
                                                       : MISSED_A_WORD,
                status);
    advance(control, OH_QUESTION_CAUSE);
    pthread_mutex_unlock(&control->lock);
    return oh_control_failure(control);
}

bool oh_control_is_failing(const oh_control_t *control)
{
    return control->failing;
}

bool oh_control_has_verdict(const oh_control_t *control)
{
    return control->is_settled[OH_QUESTION_CAUSE];
}

onehop_status_t oh_control_failure(const oh_control_t *control)
{
    if (!control->failing)
        return ONEHOP_OK;
    for (uint64_t deadline = oh_deadline_in(20 * SUSPECT_SILENCE); !oh_control_has_verdict(control);) {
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

static void warn_of_roll(oh_control_t *control)
{
    oh_pe_list_t awaited = {0};
    pthread_mutex_lock(&control->lock);
    for (const oh_neighbour_t *other = control->neighbours; other < control->neighbours + control->n_neighbours;
         other++)
        if (holds_up(control, other, OH_QUESTION_ROLL))
            oh_pe_list_add(&awaited, other->pe);
    pthread_mutex_unlock(&control->lock);
    if (awaited.count)
        oh_warn_of_wait(control->mesh->pe, awaited.text, "onehop_shrink");
}

bool oh_control_call_roll(oh_control_t *control, const onehop_unique_id_t *id, uint64_t deadline, oh_roll_t *roll)
{
    int pe = control->mesh->pe;
    *roll = (oh_roll_t){.seniority = (uint32_t)(control->mesh->n_pes - pe), .id = *id};
    roll->present[pe / 8] = (uint8_t)(1 << pe % 8);
    pthread_mutex_lock(&control->lock);
    merge_roll(control, roll);
    control->roll_deadline = deadline;
    send_round(control, OH_QUESTION_ROLL);
    advance(control, OH_QUESTION_ROLL);
    pthread_mutex_unlock(&control->lock);
    for (uint64_t warning_time = oh_warning_time(); !control->is_settled[OH_QUESTION_ROLL]; oh_sleep(OH_MILLISECOND))
        if (oh_warning_is_due(&warning_time))
            warn_of_roll(control);
    *roll = control->roll;
    return !roll->is_late;
}
