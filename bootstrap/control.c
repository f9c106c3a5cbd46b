/* The control plane's thread, message routing and inboxes. consensus.c handles heartbeats and failures. */
#include "bootstrap/control.h"

#include "base/deadline.h"
#include "base/system.h"
#include "bootstrap/control_internal.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#define TICK (20 * OH_MILLISECOND) /* base/gpu/wait.cuh relies on this period */
#define CLOSE_TIMEOUT (500 * OH_MILLISECOND)

static int compare_pe(const void *pe, const void *neighbour)
{
    return *(const int *)pe - ((const oh_neighbour_t *)neighbour)->pe;
}

/* Writes from the calling thread if it can, so that a message is out even if the process exits next. */
static void post(oh_control_t *control, oh_neighbour_t *neighbour, oh_message_t *message)
{
    oh_message_queue_push(&neighbour->connection.outgoing, message);
    oh_connection_flush(&neighbour->connection);
    if (neighbour->connection.outgoing.first)
        eventfd_write(control->wake_fd, 1);
}

void oh_send_to_neighbour(oh_control_t *control, oh_neighbour_t *neighbour, uint32_t kind, const void *data,
                          uint32_t bytes)
{
    oh_message_t *message = oh_message_new((oh_frame_t){0, control->mesh->pe, neighbour->pe, kind, bytes}, data);
    if (message)
        post(control, neighbour, message);
}

static void deliver(oh_control_t *control, oh_message_t *message)
{
    uint64_t stage = message->frame.tag - OH_TAG_OF_STAGE;
    if (stage >= OH_N_STAGES) {
        oh_message_queue_push(&control->inboxes[message->frame.from], message);
        return;
    }
    control->n_at_stage[stage] += control->stages[message->frame.from][stage]++ == 0;
    oh_message_free(message);
}

static void route(oh_control_t *control, oh_message_t *message)
{
    if (message->frame.to == control->mesh->pe) {
        deliver(control, message);
        pthread_cond_broadcast(&control->changed);
        return;
    }
    int hop = oh_mesh_next_hop(control->mesh, message->frame.to);
    post(control, bsearch(&hop, control->neighbours, (size_t)control->n_neighbours, sizeof(oh_neighbour_t), compare_pe),
         message);
}

/* Takes ownership of the message. Returns false if the message is malformed. */
static bool handle(oh_control_t *control, oh_neighbour_t *neighbour, oh_message_t *message)
{
    oh_frame_t frame = message->frame;
    uint32_t n_pes = (uint32_t)control->mesh->n_pes;
    neighbour->silence = 0;
    if (frame.kind == OH_KIND_DATA && (uint32_t)frame.from < n_pes && (uint32_t)frame.to < n_pes) {
        route(control, message);
        return true;
    }
    bool is_valid = oh_consensus_receive(control, neighbour, message);
    oh_message_free(message);
    return is_valid;
}

static void serve(oh_control_t *control, oh_neighbour_t *neighbour)
{
    oh_connection_flush(&neighbour->connection);
    oh_message_t *message;
    oh_connection_event_t event;
    do
        event = oh_connection_read(&neighbour->connection, &message);
    while (event == OH_CONNECTION_MESSAGE && handle(control, neighbour, message));
    if (event == OH_CONNECTION_IDLE)
        return;
    oh_connection_close(&neighbour->connection);
    oh_consensus_connection_lost(control, neighbour, event != OH_CONNECTION_ENDED);
}

/* Fills the poll set, and returns whether the thread continues. While closing, it shuts down our side of each
 * connection and waits for the neighbour to shut down the other side. Closing at once could reset the connection before
 * our last message is read. */
static bool prepare_to_wait(oh_control_t *control)
{
    bool any_open = false;
    for (int i = 0; i < control->n_neighbours; i++) {
        const oh_connection_t *connection = &control->neighbours[i].connection;
        control->poll_fds[i] = (struct pollfd){.fd = connection->socket,
                                               .events = (short)(POLLIN | (connection->outgoing.first ? POLLOUT : 0))};
        any_open |= connection->socket >= 0;
        if (control->close_deadline && connection->socket >= 0 && !connection->outgoing.first)
            shutdown(connection->socket, SHUT_WR);
    }
    control->poll_fds[control->n_neighbours] = (struct pollfd){.fd = control->wake_fd, .events = POLLIN};
    return !control->close_deadline || (any_open && !oh_expired(control->close_deadline));
}

static void *run(void *argument)
{
    oh_control_t *control = argument;
    oh_consensus_mark_control_thread();
    pthread_mutex_lock(&control->lock);
    while (prepare_to_wait(control)) {
        pthread_mutex_unlock(&control->lock);
        poll(control->poll_fds, (nfds_t)control->n_neighbours + 1, (int)(TICK / OH_MILLISECOND));
        eventfd_t wakes;
        if (control->poll_fds[control->n_neighbours].revents)
            eventfd_read(control->wake_fd, &wakes);
        /* Before the connections, since our own failure may be why a peer left. */
        control->hooks.on_tick(control->hooks.context);
        pthread_mutex_lock(&control->lock);
        for (int i = 0; i < control->n_neighbours; i++)
            if (control->poll_fds[i].revents)
                serve(control, &control->neighbours[i]);
        oh_consensus_tick(control);
    }
    pthread_mutex_unlock(&control->lock);
    return NULL;
}

static void destroy(oh_control_t *control)
{
    for (int i = 0; i < control->n_neighbours; i++)
        oh_connection_close(&control->neighbours[i].connection);
    for (int pe = 0; control->inboxes && pe < control->mesh->n_pes; pe++)
        oh_message_queue_clear(&control->inboxes[pe]);
    oh_close(&control->wake_fd);
    pthread_cond_destroy(&control->changed);
    pthread_mutex_destroy(&control->lock);
    free(control->inboxes);
    free(control->stages);
    free(control->neighbours);
    free(control->poll_fds);
    free(control);
}

static onehop_status_t start(oh_control_t *control, oh_mesh_t *mesh)
{
    control->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (control->wake_fd < 0)
        return OH_SYSTEM_ERROR("make an eventfd");
    size_t n_pes = (size_t)mesh->n_pes;
    control->inboxes = calloc(n_pes, sizeof *control->inboxes);
    control->stages = calloc(n_pes, sizeof *control->stages);
    control->neighbours = calloc(n_pes, sizeof *control->neighbours);
    control->poll_fds = calloc(n_pes, sizeof *control->poll_fds);
    if (!control->inboxes || !control->stages || !control->neighbours || !control->poll_fds)
        return OH_NO_HOST_MEMORY();
    for (int pe = 0; pe < mesh->n_pes; pe++)
        if (mesh->fds[pe] >= 0) {
            control->neighbours[control->n_neighbours++] =
                (oh_neighbour_t){.pe = pe, .connection = oh_connection_new(mesh->fds[pe])};
            mesh->fds[pe] = -1;
        }
    return oh_start_thread(&control->thread, "onehop-control", run, control);
}

onehop_status_t oh_control_open(oh_mesh_t *mesh, oh_control_hooks_t hooks, oh_control_t **opened)
{
    oh_control_t *control = calloc(1, sizeof *control);
    if (!control)
        return OH_NO_HOST_MEMORY();
    control->mesh = mesh;
    control->hooks = hooks;
    pthread_mutex_init(&control->lock, NULL);
    pthread_condattr_t monotonic;
    pthread_condattr_init(&monotonic);
    pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
    pthread_cond_init(&control->changed, &monotonic);
    pthread_condattr_destroy(&monotonic);
    onehop_status_t status = start(control, mesh);
    if (status != ONEHOP_OK) {
        destroy(control);
        return status;
    }
    *opened = control;
    return ONEHOP_OK;
}

void oh_control_close(oh_control_t *control)
{
    if (!control)
        return;
    pthread_mutex_lock(&control->lock);
    for (int i = 0; i < control->n_neighbours; i++)
        oh_send_to_neighbour(control, &control->neighbours[i], OH_KIND_GOODBYE, NULL, 0);
    control->close_deadline = oh_deadline_in(CLOSE_TIMEOUT);
    pthread_mutex_unlock(&control->lock);
    eventfd_write(control->wake_fd, 1);
    pthread_join(control->thread, NULL);
    destroy(control);
}

pthread_t oh_control_thread(const oh_control_t *control)
{
    return control->thread;
}

onehop_status_t oh_control_send(oh_control_t *control, int to, uint64_t tag, const void *data, size_t bytes, int fd)
{
    oh_message_t *message =
        oh_message_new((oh_frame_t){tag, control->mesh->pe, to, OH_KIND_DATA, (uint32_t)bytes}, data);
    if (!message)
        return oh_control_fail(control, OH_NO_HOST_MEMORY());
    if (fd >= 0 && (message->fd = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0) {
        onehop_status_t status = OH_SYSTEM_ERROR("copy a descriptor");
        oh_message_free(message);
        return oh_control_fail(control, status);
    }
    pthread_mutex_lock(&control->lock);
    route(control, message);
    pthread_mutex_unlock(&control->lock);
    return ONEHOP_OK;
}

bool oh_control_await(oh_control_t *control, int from, uint64_t tag, uint64_t deadline, bool waits_past_finalize)
{
    bool has_come;
    pthread_mutex_lock(&control->lock);
    while (!(has_come = oh_message_queue_has(&control->inboxes[from], tag)) && !control->failing &&
           !oh_expired(deadline) && (waits_past_finalize || !control->stages[from][OH_STAGE_NO_MORE_CALLS])) {
        struct timespec until = oh_timespec_of(oh_later(oh_now(), oh_time_left(deadline)));
        pthread_cond_timedwait(&control->changed, &control->lock, &until);
    }
    pthread_mutex_unlock(&control->lock);
    return has_come;
}

oh_message_t *oh_control_receive(oh_control_t *control, int from, uint64_t tag, uint64_t deadline)
{
    oh_control_await(control, from, tag, deadline, true);
    pthread_mutex_lock(&control->lock);
    oh_message_t *message = oh_message_queue_take(&control->inboxes[from], tag);
    pthread_mutex_unlock(&control->lock);
    return message;
}

onehop_status_t oh_control_announce(oh_control_t *control, oh_stage_t stage)
{
    for (int to = 0; to < control->mesh->n_pes; to++)
        if (to != control->mesh->pe)
            OH_TRY(oh_control_send(control, to, OH_TAG_OF_STAGE + stage, NULL, 0, -1));
    return ONEHOP_OK;
}

bool oh_control_has_reached(oh_control_t *control, int pe, oh_stage_t stage)
{
    pthread_mutex_lock(&control->lock);
    bool has_reached = control->stages[pe][stage];
    pthread_mutex_unlock(&control->lock);
    return has_reached;
}

int oh_control_count_reached(oh_control_t *control, oh_stage_t stage)
{
    pthread_mutex_lock(&control->lock);
    int count = control->n_at_stage[stage];
    pthread_mutex_unlock(&control->lock);
    return count;
}

void oh_control_reset_stages(oh_control_t *control)
{
    pthread_mutex_lock(&control->lock);
    for (int pe = 0; pe < control->mesh->n_pes; pe++)
        for (int stage = 0; stage < OH_N_STAGES; stage++)
            if (control->stages[pe][stage])
                control->n_at_stage[stage] -= --control->stages[pe][stage] == 0;
    pthread_mutex_unlock(&control->lock);
}
