/* Host collectives. In each, a member sends one message to every member, itself included, and then reads one from
 * each. */
#include "bootstrap/host_group.h"

#include "base/deadline.h"
#include "base/log.h"
#include "base/options/units.h"
#include "base/system.h"

#include <stdlib.h>
#include <string.h>

/* Starts each message. The data follows, or after a failure the error message. */
typedef struct {
    uint32_t call;
    int32_t status;
} header_t;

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

static onehop_status_t fail_for_absence(const oh_host_group_t *group, oh_call_t call, const oh_pe_list_t *absent)
{
    return oh_control_fail(
        group->control,
        OH_ERROR_OF(absent->first, ONEHOP_ERR_TIMEOUT,
                    "%s did not arrive in %s within %s, as seen by PE %d; every member must make the "
                    "same calls in the same order, and a slow one needs a longer ONEHOP_TIMEOUT",
                    absent->text, call_name(call), oh_format_time(group->timeout).text, group->world_pes[group->pe]));
}

onehop_status_t oh_describe_early_finalize(int pe, int waiter, const char *call)
{
    return OH_ERROR_OF(pe, ONEHOP_ERR_MISMATCH,
                       "PE %d is in onehop_finalize while PE %d is in %s; every member must make the same calls before "
                       "it finalizes or returns",
                       pe, waiter, call);
}

/* Lists the members whose messages have not arrived by `deadline`. A member that is finalizing will never send its
 * message, and fails the world. */
static oh_pe_list_t list_absent(const oh_host_group_t *group, oh_call_t call, uint64_t deadline)
{
    oh_control_t *control = group->control;
    oh_pe_list_t absent = {0};
    for (const int *pe = group->world_pes; pe < group->world_pes + group->n_pes; pe++) {
        if (oh_control_await(control, *pe, group->tag, deadline, is_ending(call)))
            continue;
        /* Looks for the message again, since it may have arrived just now, together with the announcement. */
        if (!is_ending(call) && oh_control_has_reached(control, *pe, OH_STAGE_NO_MORE_CALLS) &&
            !oh_control_await(control, *pe, group->tag, 0, true))
            oh_control_fail(control, oh_describe_early_finalize(*pe, group->world_pes[group->pe], call_name(call)));
        oh_pe_list_add(&absent, *pe);
    }
    return absent;
}

static onehop_status_t await_messages(const oh_host_group_t *group, oh_call_t call)
{
    uint64_t deadline = oh_deadline_in(group->timeout), warning_time = oh_warning_time();
    oh_pe_list_t absent = list_absent(group, call, OH_MIN(deadline, warning_time));
    if (absent.count && warning_time < deadline && !oh_control_is_failing(group->control)) {
        oh_warn_of_wait(group->world_pes[group->pe], absent.text, call_name(call));
        absent = list_absent(group, call, deadline);
    }
    return absent.count ? fail_for_absence(group, call, &absent) : ONEHOP_OK;
}

static onehop_status_t send_to_all(const oh_host_group_t *group, oh_call_t call, onehop_status_t status,
                                   const char *mine, size_t bytes, size_t stride)
{
    struct {
        header_t header;
        char body[OH_MAX_MESSAGE_BYTES - sizeof(header_t)];
    } message;
    message.header = (header_t){call, (int32_t)status};
    if (status != ONEHOP_OK) {
        mine = oh_message();
        bytes = strlen(mine);
        stride = 0;
    }
    for (int i = 1; i <= group->n_pes; i++) {
        int to = (group->pe + i) % group->n_pes;
        if (bytes)
            memcpy(message.body, mine + (size_t)to * stride, bytes);
        OH_TRY(
            oh_control_send(group->control, group->world_pes[to], group->tag, &message, sizeof(header_t) + bytes, -1));
    }
    return ONEHOP_OK;
}

static onehop_status_t read_message(const oh_host_group_t *group, oh_call_t call, const oh_message_t *message,
                                    void *data, size_t bytes)
{
    header_t header = {UINT32_MAX, ONEHOP_OK};
    if (message->frame.bytes >= sizeof header)
        memcpy(&header, message->data, sizeof header);
    const char *body = message->data + sizeof header;
    size_t length = message->frame.bytes - sizeof header;
    if (is_ending(call) && !is_ending(header.call)) /* the same text as the other PE reports */
        return oh_describe_early_finalize(group->world_pes[group->pe], message->frame.from, call_name(header.call));
    if (header.call != call || (header.status == ONEHOP_OK && length != bytes))
        return OH_ERROR_OF(
            message->frame.from, ONEHOP_ERR_MISMATCH,
            "PE %d is in %s while PE %d is in %s; every member must make the same calls in the same order",
            message->frame.from, call_name(header.call), group->world_pes[group->pe], call_name(call));
    if (header.status != ONEHOP_OK)
        return OH_ERROR_OF(message->frame.from, header.status, "PE %d: %.*s", message->frame.from, (int)length, body);
    if (data)
        memcpy(data, body, bytes);
    return ONEHOP_OK;
}

static onehop_status_t run_collective(const oh_host_group_t *group, oh_call_t call, onehop_status_t status, void *all,
                                      const void *mine, size_t bytes, size_t stride)
{
    OH_TRY(oh_control_failure(group->control));
    OH_TRY(send_to_all(group, call, status, mine, bytes, stride));
    OH_TRY(await_messages(group, call));
    status = ONEHOP_OK;
    /* Takes every message even after an error, so that the next call finds none left over. */
    for (int i = 0; i < group->n_pes; i++) {
        oh_message_t *message = oh_control_receive(group->control, group->world_pes[i], group->tag, 0);
        if (message && status == ONEHOP_OK)
            status = read_message(group, call, message, all ? (char *)all + (size_t)i * bytes : NULL, bytes);
        oh_message_free(message);
    }
    return status;
}

onehop_status_t oh_host_allgather(const oh_host_group_t *group, oh_call_t call, onehop_status_t status, void *all,
                                  const void *mine, size_t bytes)
{
    return run_collective(group, call, status, all, mine, bytes, 0);
}

onehop_status_t oh_host_alltoall(const oh_host_group_t *group, oh_call_t call, onehop_status_t status, void *all,
                                 const void *mine, size_t bytes)
{
    return run_collective(group, call, status, all, mine, bytes, bytes);
}

onehop_status_t oh_host_allgather_alloc(const oh_host_group_t *group, oh_call_t call, onehop_status_t status,
                                        void **all, const void *mine, size_t bytes)
{
    *all = calloc((size_t)group->n_pes, bytes);
    if (*all)
        return oh_host_allgather(group, call, status, *all, mine, bytes);
    oh_host_agree(group, call, OH_NO_HOST_MEMORY());
    return ONEHOP_ERR_NOMEM;
}

onehop_status_t oh_host_agree(const oh_host_group_t *group, oh_call_t call, onehop_status_t status)
{
    onehop_status_t agreed = oh_host_allgather(group, call, status, NULL, NULL, 0);
    return agreed != ONEHOP_OK ? agreed : status;
}

onehop_status_t oh_host_final_barrier(const oh_host_group_t *world, oh_call_t call)
{
    uint64_t deadline = oh_deadline_in(world->timeout);
    for (int stride = 1; stride < world->n_pes; stride *= 2) {
        int from = (world->pe - stride + world->n_pes) % world->n_pes;
        OH_TRY(oh_control_send(world->control, (world->pe + stride) % world->n_pes, OH_TAG_FINAL_BARRIER, NULL, 0, -1));
        oh_message_t *message = oh_control_receive(world->control, from, OH_TAG_FINAL_BARRIER, deadline);
        if (!message) {
            oh_pe_list_t absent = oh_pe_list_of(from);
            return fail_for_absence(world, call, &absent);
        }
        oh_message_free(message);
    }
    return ONEHOP_OK;
}
