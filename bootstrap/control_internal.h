/* The inside of the control channel, which control.c and inquest.c share. Callers hold its lock. */
#ifndef ONEHOP_BOOTSTRAP_CONTROL_INTERNAL_H
#define ONEHOP_BOOTSTRAP_CONTROL_INTERNAL_H
#include "bootstrap/control.h"

#include <stdatomic.h>

enum { OH_KIND_DATA = 1, OH_KIND_CAUSE, OH_KIND_GOODBYE, OH_KIND_HEARTBEAT, OH_KIND_SURVIVORS };

/* Announcements travel as data, so that they keep their place among a PE's other messages. */
#define OH_TAG_OF_STAGE UINT64_C(16)

/* What the PEs of a failed world settle among themselves. */
typedef enum { OH_TOPIC_CAUSE, OH_TOPIC_SURVIVORS, OH_N_TOPICS } oh_topic_t;

/* Of two candidates for the first cause, the one that is less in these fields, in their order, wins. */
typedef struct {
    uint64_t priority, time, origin;
    oh_outcome_t outcome;
} oh_candidate_t;

typedef struct {
    int pe;
    oh_connection_t connection;
    bool said_goodbye;
    uint64_t silence; /* since its last message, not counting time in which this PE did not run */
    int rounds_received[OH_N_TOPICS];
    bool is_excluded[OH_N_TOPICS];
} oh_neighbour_t;

struct oh_control {
    const oh_mesh_t *mesh;
    oh_control_hooks_t hooks;
    pthread_t thread;
    int wake_fd;
    struct pollfd *poll_fds; /* the thread's own: one for each neighbour, then wake_fd */

    pthread_mutex_t lock; /* guards all below */
    pthread_cond_t changed;
    oh_neighbour_t *neighbours; /* in PE order */
    int n_neighbours;
    oh_message_queue_t *inboxes; /* by sender */
    /* By sender, how often it has announced each. It may be one round ahead of this PE. */
    uint32_t (*stages)[OH_N_STAGES];
    int n_at_stage[OH_N_STAGES];
    uint64_t close_deadline; /* 0 until oh_control_close */
    uint64_t heartbeat_timeout, last_tick, next_heartbeat;

    int rounds_sent[OH_N_TOPICS];
    atomic_bool is_agreed[OH_N_TOPICS]; /* publishes the answer, which then never changes */
    oh_candidate_t cause;
    atomic_int failing; /* a status, from before the hook, which releases kernels whose owners then ask why */
    oh_survivors_t survivors;
    uint64_t survivors_deadline;
};

void oh_send_to_neighbour(oh_control_t *control, oh_neighbour_t *neighbour, uint32_t kind, const void *data,
                          uint32_t bytes);

/* Takes in a message other than data. False if it makes no sense. */
bool oh_consensus_receive(oh_control_t *control, oh_neighbour_t *neighbour, const oh_message_t *message);

/* The connection has ended, or has been closed for its nonsense. */
void oh_consensus_connection_lost(oh_control_t *control, const oh_neighbour_t *neighbour, bool was_malformed);

/* After each look at the connections: sends heartbeats, judges silence and takes the next rounds. */
void oh_consensus_tick(oh_control_t *control);

/* Keeps this thread from waiting for answers that it must itself bring about. */
void oh_consensus_mark_control_thread(void);

#endif
