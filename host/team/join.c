/* onehop_team_join: forms a team of PEs that share only an id. Each member sends a request to every PE of the parent.
 * The PEs that do not join never read those requests. */
#include "base/deadline.h"
#include "base/log.h"
#include "base/options/units.h"
#include "base/system.h"
#include "base/trace.h"
#include "host/failure/monitor.h"
#include "host/world.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    int32_t pe, n_pes;
} join_request_t;

/* If the request of the parent's PE `from` has arrived, enters that PE in `members`. */
static onehop_status_t receive_request(const oh_host_group_t *parent, uint64_t tag, int from, int *members, int n_pes,
                                       int *n_received)
{
    oh_message_t *message = oh_control_receive(parent->control, parent->world_pes[from], tag, 0);
    if (!message)
        return oh_control_failure(parent->control);
    join_request_t request = {0};
    memcpy(&request, message->data, OH_MIN(sizeof request, message->frame.bytes));
    oh_message_free(message);
    if (request.n_pes != n_pes || request.pe < 0 || request.pe >= n_pes || members[request.pe] >= 0)
        return OH_ERROR_OF(
            parent->world_pes[from], ONEHOP_ERR_MISMATCH,
            "PE %d joined a team as member %d of %d, which does not fit the others; all must pass the same "
            "size, each a number of its own, and an id that has not been used",
            parent->world_pes[from], request.pe, request.n_pes);
    members[request.pe] = from;
    ++*n_received;
    return ONEHOP_OK;
}

/* Fails if too few PEs are left to fill the team. A PE that makes no more calls cannot be a member, since a member
 * would still be in onehop_team_join. */
static onehop_status_t require_enough_pes(const oh_host_group_t *parent, int n_pes)
{
    for (int i = 0, n_left = parent->n_pes; i < parent->n_pes; i++)
        if (oh_control_has_reached(parent->control, parent->world_pes[i], OH_STAGE_NO_MORE_CALLS) && --n_left < n_pes)
            return oh_describe_early_finalize(parent->world_pes[i], parent->world_pes[parent->pe], "onehop_team_join");
    return ONEHOP_OK;
}

static onehop_status_t find_members(const oh_host_group_t *parent, uint64_t id, join_request_t mine, int *members)
{
    uint64_t tag = oh_hash(~parent->tag, &id, sizeof id), deadline = oh_deadline_in(parent->timeout);
    uint64_t warning_time = oh_warning_time();
    memset(members, -1, (size_t)mine.n_pes * sizeof *members);
    for (int to = 0; to < parent->n_pes; to++)
        OH_TRY(oh_control_send(parent->control, parent->world_pes[to], tag, &mine, sizeof mine, -1));
    for (int n_received = 0;; oh_sleep(OH_MILLISECOND)) {
        for (int from = 0; from < parent->n_pes; from++)
            OH_TRY(receive_request(parent, tag, from, members, mine.n_pes, &n_received));
        if (n_received == mine.n_pes)
            return ONEHOP_OK;
        OH_TRY(require_enough_pes(parent, mine.n_pes));
        if (oh_warning_is_due(&warning_time))
            oh_warn_of_wait(parent->world_pes[parent->pe], "the other members", "onehop_team_join");
        if (oh_expired(deadline))
            return OH_ERROR(ONEHOP_ERR_TIMEOUT,
                            "only %d of %d PEs joined a team within %s, as seen by PE %d; all must pass the same id",
                            n_received, mine.n_pes, oh_format_time(parent->timeout).text,
                            parent->world_pes[parent->pe]);
    }
}

onehop_status_t onehop_team_join(onehop_team_t *parent, uint64_t id, int pe, int n_pes, onehop_team_t **team)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(parent);
    OH_REQUIRE(team);
    if (pe < 0 || pe >= n_pes || n_pes > parent->host_group.n_pes)
        return OH_ERROR(
            ONEHOP_ERR_INVALID,
            "%s: this PE would be member %d of %d; the size is at most the parent's %d, and members go from 0",
            __func__, pe, n_pes, parent->host_group.n_pes);
    int *members = malloc((size_t)n_pes * sizeof *members);
    if (!members)
        return OH_NO_HOST_MEMORY();
    onehop_status_t status = find_members(&parent->host_group, id, (join_request_t){pe, n_pes}, members);
    /* No PE knows which other PEs are waiting to join, so the only way to tell them is to fail the world. */
    status = status == ONEHOP_OK
                 ? onehop_team_create(parent, members, n_pes, team)
                 : oh_monitor_final_status(parent->world, oh_control_fail(parent->host_group.control, status));
    free(members);
    return status;
}
