/* The flight recorder. It keeps this PE's last operations, logs the world's failure, and decides when to write a flight
 * record. It makes no CUDA call. */
#ifndef ONEHOP_HOST_FAILURE_RECORDER_H
#define ONEHOP_HOST_FAILURE_RECORDER_H
#include "base/gpu/journal.h"

#include <onehop.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

typedef struct oh_world oh_world_t;

typedef struct {
    const char *name;
    uint64_t team;   /* the tag of the team's host group */
    uint64_t number; /* among the team's collectives that block; 0 for a stream-ordered call */
    uint64_t bytes, time;
    int peer; /* in the world, or -1 */
    bool is_open, is_captured;
} oh_host_call_t;

enum { OH_HOST_CALLS = 64 };

typedef struct {
    pthread_mutex_t lock; /* guards `calls` and `n_calls` */
    oh_host_call_t calls[OH_HOST_CALLS];
    uint64_t n_calls;

    atomic_bool is_running;     /* set once init has succeeded */
    pthread_mutex_t write_lock; /* guards the rest */
    char *folder;               /* NULL without option record_dir */
    uint64_t opened_at, ring_lengths[OH_N_RINGS], ring_times[OH_N_RINGS];
    unsigned n_signals;
    bool holds_signal, has_reported_failure, has_interruption;
    pthread_t writer_thread;
    bool has_writer_thread, is_writer_pending;
} oh_recorder_t;

/* Prepares the folder and the signal that the options name. */
onehop_status_t oh_recorder_open(oh_world_t *world);

/* Call it at the end of init, which all PEs reach at nearly the same time. */
void oh_recorder_start(oh_recorder_t *recorder);

/* Call it before the teams and the journal are freed. It works on a world that is only partly built. */
void oh_recorder_close(oh_world_t *world);

/* Runs on the control thread. */
void oh_recorder_tick(oh_world_t *world);

/* Logs the world's failure and writes the record, unless that has been done. Keeps this thread's error message. */
void oh_recorder_report_failure(oh_world_t *world);

/* Whether at least `count` other teams have begun stream-ordered calls since this team's last one began. */
bool oh_recorder_was_overtaken(const oh_world_t *world, uint32_t team_id, int count);

/* ---- Recording host calls. `name` is not copied, and must last for ever. ---- */

/* Records a call that has no number, such as a stream-ordered call. `peer` is a member, or -1. */
void oh_record_enqueued(const onehop_team_t *team, const char *name, uint64_t bytes, int peer);

/* As oh_record_enqueued, for a collective that moves data. Its kernel records the collective too. */
void oh_record_enqueued_collective(onehop_team_t *team, const char *name, uint64_t bytes, bool is_captured);

typedef struct {
    oh_world_t *world;
    uint64_t position;
} oh_recorded_call_t;

/* Records a call that blocks until all members have made it. The call counts as unfinished until the enclosing block
 * ends. */
#define OH_RECORD_CALL(team, name, bytes)                                                                              \
    __attribute__((cleanup(oh_record_return), unused)) const oh_recorded_call_t oh_recorded =                          \
        oh_record_call(team, name, bytes)
oh_recorded_call_t oh_record_call(onehop_team_t *team, const char *name, uint64_t bytes);
void oh_record_return(const oh_recorded_call_t *call);

#endif
