/* The host's objects: a world, and its teams. */
#ifndef ONEHOP_HOST_WORLD_H
#define ONEHOP_HOST_WORLD_H
#include "base/fork.h"
#include "base/gpu/health.h"
#include "base/gpu/journal.h"
#include "base/options/options.h"
#include "bootstrap/host_group.h"
#include "host/heap/allocator.h"
#include "host/heap/decoy.h"
#include "host/heap/window.h"
#include "host/stream/admission.h"
#include "host/topology/gpu.h"
#include "host/topology/placement.h"
#include "ibgda/qp_set.h"

#include <onehop.h>
#include <stdatomic.h>

typedef struct oh_world oh_world_t;
typedef struct oh_multicast oh_multicast_t;

struct onehop_team {
    oh_world_t *world;
    onehop_team_t *next;
    oh_host_group_t host_group;
    onehop_dev_t dev;
    char *scratch;
    oh_lamport_scratch_t lamport;
    oh_multicast_t *multicast; /* NULL without */
    oh_ll_scratch_t ll;
    char *stream_ll_buffers;
    uint32_t stream_slot_bytes;
    oh_admission_client_t *admission_client;
    struct onehop_moe *moes; /* a list, guarded by the world's lock */
    uint32_t n_moes_made;
    int unmapped_pe; /* the first member outside this PE's NVLink domain, or -1 */

    _Atomic uint64_t n_host_calls, n_enqueued, n_captured; /* collectives, for the flight recorder */
    uint64_t *waits_counted, waits_counted_at;             /* by onehop_find_straggler, for each member */
};

typedef struct oh_attachment {
    struct oh_attachment *below;
    uint64_t offset, bytes; /* in the annex */
} oh_attachment_t;

typedef struct {
    oh_window_t *window;
    int *slots;   /* by world PE; -1 outside this PE's NVLink domain */
    int *domains; /* by world PE: the lowest PE of its domain */
    char *base;   /* this PE's slot: first the range that the ledger hands out, then the world's own */
    uint64_t slot_bytes, granularity;
    CUmemAllocationProp properties;
    uint64_t annex_bytes;         /* addresses after the slot, for attached buffers */
    _Atomic uint64_t annex_used;  /* up to the end of the highest buffer */
    oh_attachment_t *attachments; /* from the highest down */
    bool peer_atomics;            /* on every mapped link of the world */
    int first_outside_pe;         /* the first PE outside PE 0's NVLink domain, */
    const char *why_outside;      /* and why; NULL where one domain holds the world */
    oh_allocator_t allocator;
    CUmemGenericAllocationHandle gap_padding; /* one granule, mapped into every gap between buffers for the NIC; or 0 */
    oh_decoy_t decoy;
} oh_heap_t;

typedef struct {
    atomic_bool is_up; /* publishes the rest */
    oh_nic_t nic;
    oh_nic_address_t *addresses; /* by PE */
    oh_mr_t heap_mr, results_mr;
    oh_mr_t heap_and_annex_mr; /* the heap again and the attached buffers, while there are any */
    oh_arena_t pinned;
    oh_qp_set_t qp_set; /* [PE][lane] */
    uint32_t n_qps;
    oh_endpoint_t *endpoint; /* these two are in the heap */
    oh_qp_state_t *qps;
    _Atomic uint64_t entries_taken; /* of the endpoint's table of buffers, a bit each */
} oh_network_t;

/* The control thread's own, but for the first four fields while `is_ready`, which are then the logging thread's. */
typedef struct {
    oh_pe_list_t awaited;
    const char *unnamed; /* what is awaited, if no PE */
    char call[96];
    uint32_t slots_gathered; /* a bit each */
    atomic_bool is_ready;
    uint64_t gather_deadline;                    /* not 0 while a warning is being put together */
    uint32_t warned_at;                          /* by the board's clock */
    uint32_t hopeless_since[OH_LONG_WAIT_SLOTS]; /* by that clock: when a wait for a PE that is idle for good was first
                                                    seen */
} oh_long_waits_t;

/* The host's side of base/gpu/health.h. */
typedef struct oh_monitor {
    struct oh_monitor *next_open;
    pthread_mutex_t lock; /* guards `health` and starting the courier */
    _Atomic(oh_failure_record_t *) record;
    oh_long_wait_table_t *wait_table, *wait_table_for_gpu;
    oh_journal_t *journal;  /* the board and these two follow the record */
    oh_wait_stats_t *waits; /* by world PE */
    struct oh_health *health;
    pthread_t abort_thread;
    bool has_abort_thread;
    _Atomic uint64_t delivery_deadline; /* not 0 while the courier is on its way */
    atomic_bool reported;               /* some call has returned the failure */
    oh_long_waits_t long_waits;
    _Atomic uint64_t draining_since; /* not 0 while finalize waits for the GPU */
} oh_monitor_t;

typedef struct {
    const char *name;
    uint64_t team;   /* its party's tag */
    uint64_t number; /* among the team's collectives that block; 0 for a stream-ordered call */
    uint64_t bytes, time;
    int peer; /* in the world, or -1 */
    bool is_open, is_captured;
} oh_host_call_t;

enum { OH_HOST_CALLS = 64 };

typedef struct {
    pthread_mutex_t lock; /* guards these two */
    oh_host_call_t calls[OH_HOST_CALLS];
    uint64_t n_calls;

    atomic_bool is_running;     /* from when the world is whole */
    pthread_mutex_t write_lock; /* guards the rest */
    char *folder;               /* NULL without option record_dir */
    uint64_t opened_at, ring_lengths[OH_N_RINGS], ring_times[OH_N_RINGS];
    unsigned n_signals;
    bool holds_signal, has_reported_failure, has_interruption;
    pthread_t writer_thread;
    bool has_writer_thread, is_writer_pending;
} oh_recorder_t;

typedef struct oh_registration {
    struct oh_registration *next;
    char *buffer;
    size_t bytes;
    bool pinned_by_us;
    oh_mr_t mr; /* with the NIC, if it could be */
    int entry;
} oh_registration_t;

struct oh_world {
    onehop_team_t team; /* the world's own, and the head of the list of teams */
    oh_options_t options;
    char *config_options; /* as given, or NULL */
    oh_mesh_t mesh;
    oh_control_t *control;
    uint64_t heartbeat_timeout; /* of a PE that counts as alive; 0 for any */
    unsigned fork_depth;        /* of the process that made it */
    bool was_drained;           /* by onehop_drain */
    bool awaits_gpu;            /* from onehop_init_begin until onehop_init_end has succeeded */
    oh_gpu_t gpu;
    oh_gpu_facts_t *gpus; /* by PE */
    oh_placement_t placement;
    int n_channels;
    int max_lamport_warps, max_stream_ll_buffers; /* the most that can be resident on every GPU */
    int n_pes_on_gpu;                             /* PEs on this PE's GPU, itself included */
    oh_heap_t heap;
    oh_network_t network;
    oh_monitor_t monitor;
    oh_recorder_t recorder;
    oh_admission_t admission;
    atomic_bool lacks_multicast; /* some team of this PE has warned of that */

    pthread_mutex_t lock; /* guards the list of teams, the ledger and the registrations; never held while waiting */
    uint32_t n_teams_ever;
    oh_registration_t *registrations;
    oh_multicast_t *retired_multicast;
};

#define OH_REQUIRE(pointer)                                                                                            \
    do {                                                                                                               \
        if (!(pointer))                                                                                                \
            return OH_ERROR(ONEHOP_ERR_INVALID, "%s: `" #pointer "` is NULL", __func__);                               \
    } while (0)

/* In a forked child, where the world has no threads, no connections and no GPU, and a lock may be held for good. */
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

/* With the world's lock held. NULL once the team has been destroyed. */
static inline const onehop_team_t *oh_team_by_id(const oh_world_t *world, uint32_t team_id)
{
    const onehop_team_t *team = &world->team;
    while (team && team->dev.internal.team_id != team_id)
        team = team->next;
    return team;
}

/* Before the heap is mapped, which settles it. */
static inline bool oh_world_may_span_domains(const oh_world_t *world)
{
    for (int pe = 0; pe < world->mesh.n_pes; pe++)
        if (world->mesh.locations[pe].node != 0)
            return true;
    return !world->options.nvlink;
}

/* Whether a range lies in the part of this PE's heap that onehop_malloc hands out, or in attached buffers. */
static inline bool oh_heap_contains(const oh_heap_t *heap, const void *address, size_t bytes)
{
    uint64_t offset = (uintptr_t)address - (uintptr_t)heap->base;
    uint64_t end = offset >= heap->slot_bytes ? heap->slot_bytes + heap->annex_used : heap->allocator.capacity;
    return offset <= end && bytes <= end - offset;
}

#endif
