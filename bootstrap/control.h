/* The control plane: tagged messages between any two PEs over sockets, and the world's first failure. Each PE has one
 * control thread, which forwards messages for other PEs and notices a PE that is gone or silent. The control thread
 * makes no CUDA call. See docs/internals/control.md. */
#ifndef ONEHOP_BOOTSTRAP_CONTROL_H
#define ONEHOP_BOOTSTRAP_CONTROL_H
#include "base/error.h"
#include "bootstrap/mesh.h"
#include "bootstrap/socket/connection.h"

#include <pthread.h>

typedef struct oh_control oh_control_t;

typedef struct {
    void *context;
    void (*on_tick)(void *context); /* runs about 50 times a second, on the control thread */
    /* Runs once, on any thread, before any caller can learn of the failure. It must not call the control plane. */
    void (*on_failure)(void *context, onehop_status_t status);
} oh_control_hooks_t;

/* Takes over the mesh's connections and starts the control thread. The mesh must outlive the control plane. */
onehop_status_t oh_control_open(oh_mesh_t *mesh, oh_control_hooks_t hooks, oh_control_t **control);

/* Says goodbye to the neighbours and stops the thread. Unless the world has failed, no PE may still need this PE to
 * forward messages. NULL is allowed. */
void oh_control_close(oh_control_t *control);

pthread_t oh_control_thread(const oh_control_t *control);

/* Never waits. Messages from one PE to another keep their order. `fd` is -1, or a file descriptor of which the receiver
 * gets a copy; the receiver must then be on this node. */
onehop_status_t oh_control_send(oh_control_t *control, int to, uint64_t tag, const void *data, size_t bytes, int fd);

/* Returns the oldest message from `from` with `tag`, which the caller frees. Returns NULL if the deadline passes or the
 * world fails first. */
oh_message_t *oh_control_receive(oh_control_t *control, int from, uint64_t tag, uint64_t deadline);

/* Waits as oh_control_receive does, but leaves the message in the inbox. Unless `waits_past_finalize` is set, it also
 * gives up once `from` has announced OH_STAGE_NO_MORE_CALLS. */
bool oh_control_await(oh_control_t *control, int from, uint64_t tag, uint64_t deadline, bool waits_past_finalize);

/* The stages of shutdown, which a PE announces to all others so that no PE waits for it needlessly. OH_STAGE_IDLE means
 * that everything the PE's kernels sent has arrived. An announcement arrives after the PE's earlier messages. */
typedef enum { OH_STAGE_NO_MORE_CALLS, OH_STAGE_IDLE, OH_N_STAGES } oh_stage_t;

onehop_status_t oh_control_announce(oh_control_t *control, oh_stage_t stage);
bool oh_control_has_reached(oh_control_t *control, int pe, oh_stage_t stage);
int oh_control_count_reached(oh_control_t *control, oh_stage_t stage);

/* Withdraws one announcement of each stage. Call it once every PE has announced both stages. */
void oh_control_reset_stages(oh_control_t *control);

/* From now on, a neighbour that is silent for this long fails the world. With 0, silence alone never does. */
void oh_control_set_heartbeat_timeout(oh_control_t *control, uint64_t longest);

/* Fails the world. Unless the world had already failed, proposes `status` and this thread's error message as the first
 * cause. Returns the result of oh_control_failure. */
onehop_status_t oh_control_fail(oh_control_t *control, onehop_status_t status);

/* Returns the world's failure and makes it this thread's error message, or returns ONEHOP_OK. Takes no lock. A thread
 * that has seen any effect of the hook `on_failure` is sure to get the failure. Except on the control thread, the call
 * waits until the PEs agree on the cause. */
onehop_status_t oh_control_failure(const oh_control_t *control);

/* Whether the world has failed, and whether the PEs have agreed on the cause. Neither call waits. */
bool oh_control_is_failing(const oh_control_t *control);
bool oh_control_cause_is_agreed(const oh_control_t *control);

/* ---- Finding the survivors, once the cause is agreed ---- */

/* Whether the agreed cause is this PE's own silence, so that the others have given this PE up. */
bool oh_control_was_silent(const oh_control_t *control);

enum { OH_MAX_SHRINK_PES = 16384 };

typedef struct {
    uint32_t id_precedence; /* n_pes minus the PE that made `id`; the highest precedence wins */
    uint8_t is_late;        /* another group has finished its list without some PE of this group */
    uint8_t is_sole_group;  /* some absent PE is known not to be continuing in another group */
    onehop_unique_id_t id;
    uint8_t present[OH_MAX_SHRINK_PES / 8]; /* a bit for each PE */
} oh_survivors_t;

static inline bool oh_is_survivor(const oh_survivors_t *survivors, int pe)
{
    return pe < OH_MAX_SHRINK_PES && survivors->present[pe / 8] >> pe % 8 & 1;
}

/* Call it once. All PEs that call by the deadline get the same list of those PEs, and the `id` of the lowest. It does
 * not wait for a PE that is gone, is silent or has said goodbye. Returns false if the others have finished their list
 * without this PE. */
bool oh_control_find_survivors(oh_control_t *control, const onehop_unique_id_t *id, uint64_t deadline,
                               oh_survivors_t *survivors);

#endif
