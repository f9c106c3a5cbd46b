/* What the stream-ordered entry points share. */
#ifndef ONEHOP_HOST_STREAM_ENQUEUE_H
#define ONEHOP_HOST_STREAM_ENQUEUE_H
#include "base/trace.h"
#include "host/failure/monitor.h"
#include "host/team/rails.h"
#include "host/world.h"

/* Opens an entry point that has a `stream`: refuses a NULL team or a failed world, and makes the team's GPU current. */
#define OH_BEGIN_ON_STREAM(team)                                                                                       \
    OH_TRACE_CALL();                                                                                                   \
    OH_REQUIRE_GPU(team);                                                                                              \
    OH_TRY(oh_monitor_check((team)->world));                                                                           \
    OH_ON_STREAM(&(team)->world->gpu, stream)

static inline oh_launch_t oh_launch_on(const onehop_team_t *team, cudaStream_t stream)
{
    return (oh_launch_t){.stream = stream,
                         .use_pdl = team->world->options.early_launch && team->world->gpu.supports_pdl,
                         .pdl_trigger = team->world->options.early_release};
}

static inline onehop_status_t oh_refuse_unmapped(const onehop_team_t *team, const char *call, int pe)
{
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                    "%s: PE %d is outside this PE's NVLink domain, and option net is none; use onehop_team_split_node",
                    call, team->host_group.world_pes[pe]);
}

/* Refuses a member outside this PE's NVLink domain, unless the network reaches it. */
static inline onehop_status_t oh_check_network_peer(const onehop_team_t *team, const char *call, int pe)
{
    return team->dev.internal.qps ? oh_team_check_nic(team, call, pe) : oh_refuse_unmapped(team, call, pe);
}

#endif
