/* The host's two main objects: a world, which holds all of one PE's state, and its teams. */
#ifndef ONEHOP_HOST_WORLD_H
#define ONEHOP_HOST_WORLD_H
#include "base/fork.h"
#include "base/options/options.h"
#include "bootstrap/host_group.h"
#include "collectives/collectives.h"
#include "host/failure/monitor.h"
#include "host/failure/recorder.h"
#include "host/heap/heap.h"
#include "host/heap/memory.h"
#include "host/net/network.h"
#include "host/stream/admission.h"
#include "host/stream/buffers.h"
#include "host/team/pairs.h"
#include "host/topology/gpu.h"
#include "host/topology/placement.h"

#include <onehop.h>
#include <stdatomic.h>

typedef struct oh_world oh_world_t;
typedef struct oh_multicast oh_multicast_t;

/* How a team fits the network's rails. If the reach is worse than OH_BY_DETOURS, `members` show why. */
typedef struct {
    oh_rail_reach_t reach;
    int members[2];
} oh_team_rails_t;

struct onehop_team {
    oh_world_t *world;
    onehop_team_t *next;
    oh_host_group_t host_group;
    oh_options_t options; /* only those that have `is_per_team` count; read the others from the world */
    onehop_dev_t dev;
    char *scratch;
    oh_stream_team_t stream;   /* for the stream-ordered collectives */
    oh_multicast_t *multicast; /* NULL if the team has no multicast */
    oh_admission_client_t *admission_client;
    oh_pairs_t pairs;
    struct onehop_moe *moes; /* a list, guarded by the world's lock */
    uint32_t n_moes_made;
    int unmapped_pe; /* the first member outside this PE's NVLink domain, or -1 */
    oh_team_rails_t rails;

    _Atomic uint64_t n_host_calls, n_enqueued, n_captured; /* collectives, for the flight recorder */
    /* The waits for each member that onehop_find_straggler has counted, and when it last did. */
    uint64_t *waits_counted, waits_counted_at;
};

struct oh_world {
    onehop_team_t team; /* the world's team, and the head of the list of teams */
    oh_options_t options;
    char *config_options; /* as given, or NULL */
    oh_mesh_t mesh;
    oh_control_t *control;
    uint64_t heartbeat_timeout; /* the silence after which a PE is given up; 0 for none */
    unsigned fork_depth;        /* of the process that made the world */
    bool was_drained;           /* by onehop_drain */
    bool awaits_gpu;            /* from onehop_init_begin until onehop_init_end has succeeded */
    oh_gpu_t gpu;
    oh_gpu_facts_t *gpus; /* by PE */
    bool has_hidden_gpus; /* some PE cannot see the GPU of another PE of its node */
    oh_placement_t placement;
    int n_channels;
    int n_pes_on_gpu; /* PEs on this PE's GPU, itself included */
    oh_heap_t heap;
    oh_network_t network;
    oh_monitor_t monitor;
    oh_recorder_t recorder;
    oh_admission_t admission;
    oh_known_allocations_t known_allocations;
    atomic_bool lacks_multicast; /* some team of this PE has warned that it has no multicast */

    /* Guards the list of teams, the heap's allocator and the registrations; never held while waiting. */
    pthread_mutex_t lock;
    uint32_t n_teams_ever;
    oh_registration_t *registrations;
    oh_multicast_t *retired_multicast;
};

#define OH_REQUIRE(pointer)                                                                                            \
    do {                                                                                                               \
        if (!(pointer))                                                                                                \
            return OH_ERROR(ONEHOP_ERR_INVALID, "%s: `" #pointer "` is NULL", __func__);                               \
    } while (0)

/* Whether this process is a forked child of the PE. There the world has no threads, no connections and no GPU, and a
 * lock may be held for good. */
static inline bool oh_is_inherited(const oh_world_t *world)
{
    return world->fork_depth != oh_fork_depth();
}

static inline onehop_status_t oh_refuse_inherited(const oh_world_t *world)
{
    return oh_is_inherited(world) ? OH_ERROR(ONEHOP_ERR_INVALID,
                                             "this process was forked from PE %d, and cannot use its world; make "
                                             "onehop's calls in the parent",
                                             world->mesh.pe)
                                  : ONEHOP_OK;
}

#define OH_REQUIRE_TEAM(team)                                                                                          \
    do {                                                                                                               \
        OH_REQUIRE(team);                                                                                              \
        OH_TRY(oh_refuse_inherited((team)->world));                                                                    \
    } while (0)

/* For the calls that need the team's GPU or heap. */
#define OH_REQUIRE_GPU(team)                                                                                           \
    do {                                                                                                               \
        OH_REQUIRE_TEAM(team);                                                                                         \
        if ((team)->world->awaits_gpu)                                                                                 \
            return OH_ERROR(ONEHOP_ERR_INVALID, "%s: this world has no GPU yet; call onehop_init_end first",           \
                            __func__);                                                                                 \
    } while (0)

static inline onehop_status_t oh_require_world(const onehop_team_t *team, const char *call, const char *remedy)
{
    return team == &team->world->team ? ONEHOP_OK
                                      : OH_ERROR(ONEHOP_ERR_INVALID, "%s: this team is not a world; %s", call, remedy);
}

/* Needs the world's lock. Returns NULL once the team has been destroyed. */
static inline const onehop_team_t *oh_team_by_id(const oh_world_t *world, uint32_t team_id)
{
    const onehop_team_t *team = &world->team;
    while (team && team->dev.internal.team_id != team_id)
        team = team->next;
    return team;
}

/* Whether the world could have several NVLink domains. Only the mapping of the heaps decides whether it does. */
static inline bool oh_world_may_span_domains(const oh_world_t *world)
{
    for (int pe = 0; pe < world->mesh.n_pes; pe++)
        if (world->mesh.locations[pe].node != 0)
            return true;
    return !world->options.nvlink || world->has_hidden_gpus;
}

#endif
