/* The control channel: tagged messages between any two PEs, and the world's first failure. One thread serves it; it
 * forwards for other PEs, notices a PE that is gone or silent, and makes no CUDA call. */
#ifndef ONEHOP_BOOTSTRAP_CONTROL_H
#define ONEHOP_BOOTSTRAP_CONTROL_H
#include "base/error.h"
#include "bootstrap/mesh.h"
#include "bootstrap/socket/connection.h"

#include <pthread.h>

typedef struct oh_control oh_control_t;

typedef struct {
    void *context;
    void (*on_tick)(void *context); /* some 50 times a second, on the control thread */
    /* Once, on any thread, before any caller can learn of the failure. It must not call the channel. */
    void (*on_failure)(void *context, onehop_status_t status);
} oh_control_hooks_t;

/* Takes the mesh's connections. The mesh must outlive the channel. */
onehop_status_t oh_control_open(oh_mesh_t *mesh, oh_control_hooks_t hooks, oh_control_t **control);

/* Says goodbye. Unless the world has failed, no PE may still need this one to forward. NULL is allowed. */
void oh_control_close(oh_control_t *control);

pthread_t oh_control_thread(const oh_control_t *control);

/* Never waits. Messages from one PE to another keep their order. `fd` is -1, or a descriptor to copy to a PE of this
 * node. */
onehop_status_t oh_control_send(oh_control_t *control, int to, uint64_t tag, const void *data, size_t bytes, int fd);

/* The oldest message from `from` with `tag`, to be freed; NULL if the deadline passes or the world fails first. */
oh_message_t *oh_control_receive(oh_control_t *control, int from, uint64_t tag, uint64_t deadline);

/* The same, but it leaves the message there. Unless `waits_past_finalize`, it also gives up on a PE that makes no more
 * calls. */
bool oh_control_await(oh_control_t *control, int from, uint64_t tag, uint64_t deadline, bool waits_past_finalize);

/* What a PE tells all others as it ends, so that none waits for it in vain. When it is idle, all that its kernels sent
 * has arrived. An announcement follows the PE's earlier messages. */
typedef enum { OH_STAGE_NO_MORE_CALLS, OH_STAGE_IDLE, OH_N_STAGES } oh_stage_t;

onehop_status_t oh_control_announce(oh_control_t *control, oh_stage_t stage);
bool oh_control_has_reached(oh_control_t *control, int pe, oh_stage_t stage);
int oh_control_count_reached(oh_control_t *control, oh_stage_t stage);

/* Once every PE has announced both, takes that back. */
void oh_control_reset_stages(oh_control_t *control);

/* From now on a neighbour that sends no heartbeat for this long fails the world; with 0, none does. */
void oh_control_set_heartbeat_timeout(oh_control_t *control, uint64_t longest);

/* Fails the world, and unless it had failed, proposes `status` with this thread's message as the first cause. Returns
 * as oh_control_failure does. */
onehop_status_t oh_control_fail(oh_control_t *control, onehop_status_t status);

/* The world's failure, which becomes this thread's message; or ONEHOP_OK. Takes no lock. Who has seen any effect of
 * the hook `on_failure` gets the failure. Except on the control thread, it waits until the PEs agree on the cause. */
onehop_status_t oh_control_failure(const oh_control_t *control);

/* These never wait: whether the world has failed, and whether its cause is agreed. */
bool oh_control_is_failing(const oh_control_t *control);
bool oh_control_cause_is_agreed(const oh_control_t *control);

/* ---- After the verdict ---- */

/* Whether the others have given this PE up. */
bool oh_control_was_silent(const oh_control_t *control);

enum { OH_MAX_SHRINK_PES = 16384 };

typedef struct {
    uint32_t id_precedence; /* of the PE that made `id`; the lowest PE has most */
    uint8_t is_late;        /* another group has finished its list without a PE of this one */
    uint8_t is_sole_group;  /* some absent PE is known not to be going on elsewhere */
    onehop_unique_id_t id;
    uint8_t present[OH_MAX_SHRINK_PES / 8]; /* a bit for each PE */
} oh_survivors_t;

static inline bool oh_is_survivor(const oh_survivors_t *survivors, int pe)
{
    return pe < OH_MAX_SHRINK_PES && survivors->present[pe / 8] >> pe % 8 & 1;
}

/* Once. Gives all PEs that call by the deadline the same list of themselves, and the lowest one's `id`. It waits for
 * no PE that is gone, silent or has said goodbye. False if the others have made their list without this PE. */
bool oh_control_find_survivors(oh_control_t *control, const onehop_unique_id_t *id, uint64_t deadline,
                               oh_survivors_t *survivors);

#endif
