#include "bootstrap/host_group.h"

#include "base/deadline.h"
#include "base/log.h"
#include "base/options/units.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>

/* Followed by the data, or after a failure by its message. */
typedef struct {
    uint32_t call;
    int32_t status;
} envelope_t;

static const char *call_name(uint32_t call)
{
    static const char *const names[] = {"onehop_init",       "onehop_finalize",       "onehop_malloc",
                                        "onehop_team_split", "onehop_team_create",    "onehop_host_barrier",
                                        "onehop_moe_create", "onehop_find_straggler", "onehop_attach",
                                        "onehop_detach",     "onehop_drain"};
    return call < OH_COUNT_OF(names) ? names[call] : "an unknown call";
}

static bool is_ending(uint32_t call)
{
    return call == OH_CALL_FINALIZE || call == OH_CALL_DRAIN;
}

static onehop_status_t fail_for_absence(const oh_party_t *party, oh_call_t call, const oh_pe_list_t *absent)
{
    return oh_control_fail(
        party->control,
        OH_ERROR_OF(absent->first, ONEHOP_ERR_TIMEOUT,
                    "%s did not arrive in %s within %s, as seen by PE %d; every member must make the "
                    "same calls in the same order, and a slow one needs a longer ONEHOP_TIMEOUT",
                    absent->text, call_name(call), oh_format_time(party->timeout).text, party->world_pes[party->pe]));
}

onehop_status_t oh_describe_departure(int pe, int waiter, const char *call)
{
    return OH_ERROR_OF(pe, ONEHOP_ERR_MISMATCH,
                       "PE %d is in onehop_finalize while PE %d is in %s; every member must make the same calls before "
                       "it finalizes or returns",
                       pe, waiter, call);
}

/* The members whose letters have not come by `deadline`. One that will never send its letter fails the world. */
static oh_pe_list_t list_absent(const oh_party_t *party, oh_call_t call, uint64_t deadline)
{
    oh_control_t *control = party->control;
    oh_pe_list_t absent = {0};
    for (const int *pe = party->world_pes; pe < party->world_pes + party->n_pes; pe++) {
        if (oh_control_await(control, *pe, party->tag, deadline, is_ending(call)))
            continue;
        /* It looks again, since the letter and the announcement may both have come just now. */
        if (!is_ending(call) && oh_control_has_reached(control, *pe, OH_STAGE_NO_MORE_CALLS) &&
            !oh_control_await(control, *pe, party->tag, 0, true))
            oh_control_fail(control, oh_describe_departure(*pe, party->world_pes[party->pe], call_name(call)));
        oh_pe_list_add(&absent, *pe);
    }
    return absent;
}

static onehop_status_t await_letters(const oh_party_t *party, oh_call_t call)
{
    uint64_t deadline = oh_deadline_in(party->timeout), warning_time = oh_warning_time();
    oh_pe_list_t absent = list_absent(party, call, OH_MIN(deadline, warning_time));
    if (absent.count && warning_time < deadline && !oh_control_is_failing(party->control)) {
        oh_warn_of_wait(party->world_pes[party->pe], absent.text, call_name(call));
        absent = list_absent(party, call, deadline);
    }
    return absent.count ? fail_for_absence(party, call, &absent) : ONEHOP_OK;
}

static onehop_status_t send_to_all(const oh_party_t *party, oh_call_t call, onehop_status_t status, const char *mine,
                                   size_t bytes, size_t stride)
{
    struct {
        envelope_t envelope;
        char body[OH_MAX_MESSAGE_BYTES - sizeof(envelope_t)];
    } letter;
    letter.envelope = (envelope_t){call, (int32_t)status};
    if (status != ONEHOP_OK) {
        mine = oh_message();
        bytes = strlen(mine);
        stride = 0;
    }
    for (int i = 1; i <= party->n_pes; i++) {
        int to = (party->pe + i) % party->n_pes;
        if (bytes)
            memcpy(letter.body, mine + (size_t)to * stride, bytes);
        OH_TRY(
            oh_control_send(party->control, party->world_pes[to], party->tag, &letter, sizeof(envelope_t) + bytes, -1));
    }
    return ONEHOP_OK;
}

static onehop_status_t open_letter(const oh_party_t *party, oh_call_t call, const oh_message_t *letter, void *data,
                                   size_t bytes)
{
    envelope_t envelope = {UINT32_MAX, ONEHOP_OK};
    if (letter->frame.bytes >= sizeof envelope)
        memcpy(&envelope, letter->data, sizeof envelope);
    const char *body = letter->data + sizeof envelope;
    size_t length = letter->frame.bytes - sizeof envelope;
    if (is_ending(call) && !is_ending(envelope.call)) /* as the other PE will put it */
        return oh_describe_departure(party->world_pes[party->pe], letter->frame.from, call_name(envelope.call));
    if (envelope.call != call || (envelope.status == ONEHOP_OK && length != bytes))
        return OH_ERROR_OF(
            letter->frame.from, ONEHOP_ERR_MISMATCH,
            "PE %d is in %s while PE %d is in %s; every member must make the same calls in the same order",
            letter->frame.from, call_name(envelope.call), party->world_pes[party->pe], call_name(call));
    if (envelope.status != ONEHOP_OK)
        return OH_ERROR_OF(letter->frame.from, envelope.status, "PE %d: %.*s", letter->frame.from, (int)length, body);
    if (data)
        memcpy(data, body, bytes);
    return ONEHOP_OK;
}

static onehop_status_t trade(const oh_party_t *party, oh_call_t call, onehop_status_t status, void *all,
                             const void *mine, size_t bytes, size_t stride)
{
    OH_TRY(oh_control_failure(party->control));
    OH_TRY(send_to_all(party, call, status, mine, bytes, stride));
    OH_TRY(await_letters(party, call));
    status = ONEHOP_OK;
    for (int i = 0; i < party->n_pes; i++) { /* takes every letter even after an error, so the next call starts clean */
        oh_message_t *letter = oh_control_receive(party->control, party->world_pes[i], party->tag, 0);
        if (letter && status == ONEHOP_OK)
            status = open_letter(party, call, letter, all ? (char *)all + (size_t)i * bytes : NULL, bytes);
        oh_message_free(letter);
    }
    return status;
}

onehop_status_t oh_party_gather(const oh_party_t *party, oh_call_t call, onehop_status_t status, void *all,
                                const void *mine, size_t bytes)
{
    return trade(party, call, status, all, mine, bytes, 0);
}

onehop_status_t oh_party_exchange(const oh_party_t *party, oh_call_t call, onehop_status_t status, void *all,
                                  const void *mine, size_t bytes)
{
    return trade(party, call, status, all, mine, bytes, bytes);
}

onehop_status_t oh_party_collect(const oh_party_t *party, oh_call_t call, onehop_status_t status, void **all,
                                 const void *mine, size_t bytes)
{
    *all = calloc((size_t)party->n_pes, bytes);
    if (*all)
        return oh_party_gather(party, call, status, *all, mine, bytes);
    oh_party_agree(party, call, OH_NO_HOST_MEMORY());
    return ONEHOP_ERR_NOMEM;
}

onehop_status_t oh_party_agree(const oh_party_t *party, oh_call_t call, onehop_status_t status)
{
    onehop_status_t agreed = oh_party_gather(party, call, status, NULL, NULL, 0);
    return agreed != ONEHOP_OK ? agreed : status;
}

onehop_status_t oh_party_disperse(const oh_party_t *world, oh_call_t call)
{
    uint64_t deadline = oh_deadline_in(world->timeout);
    for (int stride = 1; stride < world->n_pes; stride *= 2) {
        int from = (world->pe - stride + world->n_pes) % world->n_pes;
        OH_TRY(oh_control_send(world->control, (world->pe + stride) % world->n_pes, OH_TAG_LEAVING, NULL, 0, -1));
        oh_message_t *letter = oh_control_receive(world->control, from, OH_TAG_LEAVING, deadline);
        if (!letter) {
            oh_pe_list_t absent = oh_pe_list_of(from);
            return fail_for_absence(world, call, &absent);
        }
        oh_message_free(letter);
    }
    return ONEHOP_OK;
}
