/* An abort with a code. The code reaches every PE as part of the first cause. */
#include "base/trace.h"
#include "host/failure/monitor.h"
#include "host/world.h"

onehop_status_t oh_describe_abort(int pe, int code)
{
    oh_outcome_t failure =
        oh_outcome_of(OH_ERROR_OF(pe, ONEHOP_ERR_ABORTED, "PE %d aborted the job with code %d", pe, code));
    failure.has_abort_code = true;
    failure.abort_code = code;
    return oh_raise(&failure);
}

onehop_status_t onehop_abort_with_code(onehop_team_t *team, int code)
{
    OH_TRACE_CALL();
    OH_REQUIRE_TEAM(team);
    oh_world_t *world = team->world;
    oh_monitor_collect(world);
    oh_control_fail(world->control, oh_describe_abort(world->mesh.pe, code));
    oh_monitor_check(world);
    return ONEHOP_OK;
}

int onehop_abort_code(const onehop_team_t *team, int *code)
{
    oh_outcome_t failure = oh_outcome_of(team && code ? onehop_check(team) : ONEHOP_OK);
    if (!code || !failure.has_abort_code)
        return 0;
    *code = failure.abort_code;
    return 1;
}
