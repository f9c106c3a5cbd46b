/* The control plane's state, which control.c and consensus.c share. The functions here need `control->lock` held,
 * except for oh_consensus_mark_control_thread. */
#ifndef ONEHOP_BOOTSTRAP_CONTROL_INTERNAL_H
#define ONEHOP_BOOTSTRAP_CONTROL_INTERNAL_H
#include "bootstrap/control.h"

#include <stdatomic.h>

enum { OH_KIND_DATA = 1, OH_KIND_CAUSE, OH_KIND_GOODBYE, OH_KIND_HEARTBEAT, OH_KIND_SURVIVORS };

/* A stage is announced by a data message with this tag plus the stage, so that the announcement stays in order with the
 * PE's other messages. */
#define OH_TAG_OF_STAGE UINT64_C(16)

/* What the PEs of a failed world agree on. */
typedef enum { OH_TOPIC_CAUSE, OH_TOPIC_SURVIVORS, OH_N_TOPICS } oh_topic_t;

/* A candidate for the first cause. The lower priority wins, then the earlier time, then the lower origin PE. */
typedef struct {
    uint64_t priority, time, origin;
    oh_outcome_t outcome;
} oh_candidate_t;

typedef struct {
    int pe;
    oh_connection_t connection;
    bool said_goodbye;
    uint64_t silence; /* time since its last message, without the time in which this PE did not run */
    int rounds_received[OH_N_TOPICS];
    bool is_excluded[OH_N_TOPICS];
} oh_neighbour_t;

struct oh_control {
    const oh_mesh_t *mesh;
    oh_control_hooks_t hooks;
    pthread_t thread;
    int wake_fd;
    struct pollfd *poll_fds; /* control thread only: one for each neighbour, then wake_fd */

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    oh_neighbour_t *neighbours; /* in PE order */
    int n_neighbours;
    oh_message_queue_t *inboxes; /* by sender */
    /* By sender, how often it has announced each stage. A sender may be one onehop_drain ahead of this PE. */
    uint32_t (*stages)[OH_N_STAGES];
    int n_at_stage[OH_N_STAGES];
    uint64_t close_deadline; /* 0 until oh_control_close */
    uint64_t heartbeat_timeout, last_tick, next_heartbeat;

    int rounds_sent[OH_N_TOPICS];
    atomic_bool is_agreed[OH_N_TOPICS]; /* publishes `cause` or `survivors`, which then never changes */
    oh_candidate_t cause;
    /* The failure's status; set before on_failure releases the kernels, whose owners then ask for the cause. */
    atomic_int failing;
    oh_survivors_t survivors;
    uint64_t survivors_deadline;
};

void oh_send_to_neighbour(oh_control_t *control, oh_neighbour_t *neighbour, uint32_t kind, const void *data,
                          uint32_t bytes);

/* Handles any message other than data. Returns false if the message is malformed. */
bool oh_consensus_receive(oh_control_t *control, oh_neighbour_t *neighbour, const oh_message_t *message);

/* The neighbour's connection has ended, or was closed because of a malformed message. */
void oh_consensus_connection_lost(oh_control_t *control, const oh_neighbour_t *neighbour, bool was_malformed);

/* Runs after each poll of the connections: sends heartbeats, checks for silent neighbours and advances the rounds. */
void oh_consensus_tick(oh_control_t *control);

/* Marks the calling thread as a control thread. oh_control_failure must not wait there, since the control thread itself
 * drives the consensus. */
void oh_consensus_mark_control_thread(void);

#endif
