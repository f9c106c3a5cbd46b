/* An all-gather over sockets, with PE 0 as the root and the other PEs as its clients. */
#include "bootstrap/launch/star.h"

#include "base/deadline.h"
#include "base/error.h"
#include "base/log.h"
#include "base/options/units.h"
#include "base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The clients wait this much longer than PE 0, so that they hear which PE was missing and do not blame PE 0. */
#define CLIENT_GRACE OH_SECOND

typedef struct {
    int n_fds;
    int fds[]; /* on PE 0, by PE; on a client, only the connection to PE 0 */
} star_t;

static void close_star(oh_rendezvous_t *self)
{
    star_t *star = self->state;
    for (int i = 0; i < star->n_fds; i++)
        oh_close(&star->fds[i]);
    free(star);
}

/* Only the launcher can notice the death of a PE that has not yet connected, so the launcher is asked this often. */
#define LAUNCHER_POLL_INTERVAL (20 * OH_MILLISECOND)

static onehop_status_t ask_launcher(const oh_rendezvous_t *self)
{
    int dead = self->find_dead_pe ? self->find_dead_pe() : -1;
    if (dead < 0)
        return ONEHOP_OK;
    return OH_ERROR(ONEHOP_ERR_PEER_LOST,
                    "PE %d ended before it was through onehop_init; its own output should say why", dead);
}

static onehop_status_t lost_contact(const oh_rendezvous_t *self, int pe)
{
    if (errno == ETIMEDOUT)
        return OH_ERROR(
            ONEHOP_ERR_TIMEOUT,
            "PE %d did not answer in onehop_init within %s; see whether it is stopped, or raise ONEHOP_TIMEOUT", pe,
            oh_format_time(self->timeout).text);
    OH_TRY(ask_launcher(self)); /* PE 0 may have closed the connection because another PE died */
    return OH_ERROR(ONEHOP_ERR_PEER_LOST, "PE %d went away during onehop_init; its own output should say why", pe);
}

/* Waits until `pe` has sent something, or until the warning time, when it logs the warning. */
static void await_input_or_warn(const oh_rendezvous_t *self, int pe, int fd, uint64_t *warning_time, uint64_t deadline)
{
    if (*warning_time < deadline && !oh_await_input(fd, *warning_time) && oh_warning_is_due(warning_time))
        oh_warn_of_wait(self->pe, pe ? oh_pe_list_of(pe).text : "PE 0, which gathers the others,", "onehop_init");
}

/* ---- PE 0 ---- */

static void answer(int fd, const oh_outcome_t *outcome, const void *data, size_t bytes, uint64_t deadline)
{
    /* A send to a client that has gone is ignored; the next wait for that client notices. */
    if (oh_send_all(fd, outcome, sizeof *outcome, deadline) && outcome->status == ONEHOP_OK)
        oh_send_all(fd, data, bytes, deadline);
}

static onehop_status_t answer_all(const oh_rendezvous_t *self, onehop_status_t status, const void *data, size_t bytes)
{
    const star_t *star = self->state;
    oh_outcome_t outcome = oh_outcome_of(status);
    uint64_t deadline = oh_deadline_in(self->timeout);
    for (int pe = 1; pe < star->n_fds; pe++)
        if (star->fds[pe] >= 0)
            answer(star->fds[pe], &outcome, data, bytes, deadline);
    return status;
}

static onehop_status_t gather_as_root(oh_rendezvous_t *self, void *all, const void *mine, size_t bytes)
{
    const star_t *star = self->state;
    uint64_t deadline = oh_deadline_in(self->timeout), warning_time = oh_warning_time();
    memcpy(all, mine, bytes);
    onehop_status_t status = ONEHOP_OK;
    for (int pe = 1; pe < self->n_pes && status == ONEHOP_OK; pe++) {
        await_input_or_warn(self, pe, star->fds[pe], &warning_time, deadline);
        if (!oh_receive_all(star->fds[pe], (char *)all + (size_t)pe * bytes, bytes, deadline))
            status = lost_contact(self, pe);
    }
    return answer_all(self, status, all, (size_t)self->n_pes * bytes);
}

static onehop_status_t check_client(const oh_rendezvous_t *self, const oh_handshake_t *client)
{
    const star_t *star = self->state;
    if (client->n_pes != self->n_pes)
        return OH_ERROR(ONEHOP_ERR_MISMATCH, "PE %d has n_pes %d but PE 0 has %d; all must pass the same", client->pe,
                        client->n_pes, self->n_pes);
    if (client->pe <= 0 || client->pe >= self->n_pes || star->fds[client->pe] >= 0)
        return OH_ERROR(ONEHOP_ERR_MISMATCH,
                        "two callers of onehop_init both claim to be PE %d; each needs its own number", client->pe);
    return ONEHOP_OK;
}

static oh_pe_list_t list_absent(const oh_rendezvous_t *self)
{
    const star_t *star = self->state;
    oh_pe_list_t absent = {0};
    for (int pe = 1; pe < self->n_pes; pe++)
        if (star->fds[pe] < 0)
            oh_pe_list_add(&absent, pe);
    return absent;
}

static onehop_status_t report_absent(const oh_rendezvous_t *self, uint64_t waited)
{
    return OH_ERROR(ONEHOP_ERR_TIMEOUT,
                    "%s did not arrive in onehop_init within %s; check that every PE was started with the same job, or "
                    "raise ONEHOP_TIMEOUT",
                    list_absent(self).text, oh_format_time(waited).text);
}

/* Gives up at the earliest deadline of any client. After a mismatch it keeps listening for a moment, to tell the
 * clients that are still on their way. */
static onehop_status_t accept_clients(const oh_job_t *job, oh_rendezvous_t *self, oh_listener_t *listener)
{
    star_t *star = self->state;
    uint64_t start = oh_awake_time(), deadline = oh_deadline_in(self->timeout), warning_time = oh_warning_time();
    oh_outcome_t mismatch = {0};
    for (int arrived = 1; arrived < self->n_pes; arrived++) {
        oh_handshake_t client;
        int fd;
        onehop_status_t status;
        do {
            if (oh_warning_is_due(&warning_time))
                oh_warn_of_wait(self->pe, list_absent(self).text, "onehop_init");
            status = oh_listener_accept(listener, &job->token, OH_MIN(deadline, oh_deadline_in(LAUNCHER_POLL_INTERVAL)),
                                        &client, &fd);
        } while (status == ONEHOP_ERR_TIMEOUT && !oh_expired(deadline) && (mismatch.status || !ask_launcher(self)));
        if (status != ONEHOP_OK && mismatch.status != ONEHOP_OK)
            break;
        if (status == ONEHOP_ERR_TIMEOUT) {
            OH_TRY(ask_launcher(self));
            return report_absent(self, (deadline - start) / OH_MILLISECOND * OH_MILLISECOND);
        }
        OH_TRY(status);
        if (mismatch.status == ONEHOP_OK)
            mismatch = oh_outcome_of(check_client(self, &client));
        if (mismatch.status == ONEHOP_OK) {
            star->fds[client.pe] = fd;
        } else {
            answer(fd, &mismatch, NULL, 0, deadline);
            oh_close(&fd);
            client.time_left = 2 * CLIENT_GRACE;
        }
        uint64_t client_deadline = oh_later(oh_awake_time(), client.time_left);
        deadline = OH_MIN(deadline, client_deadline);
    }
    return oh_raise(&mismatch);
}

static onehop_status_t open_listener(oh_job_t job, oh_listener_t *listener)
{
    if (job.host != oh_host_key())
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "PE 0 is not on the host that made the unique id; call onehop_get_unique_id on PE 0");
    if (oh_listener_add_address(listener, &job.local) != ONEHOP_OK)
        return errno != EADDRINUSE
                   ? ONEHOP_ERR_SYSTEM
                   : OH_ERROR(ONEHOP_ERR_MISMATCH, "two callers of onehop_init both claim to be PE 0; each needs its "
                                                   "own number, and each world its own unique id");
    if (job.remote.family)
        OH_TRY(oh_listener_add_address(listener, &job.remote));
    oh_job_release_port(&job);
    return ONEHOP_OK;
}

static onehop_status_t open_as_root(const oh_job_t *job, oh_rendezvous_t *self)
{
    oh_listener_t listener = {0};
    onehop_status_t status = open_listener(*job, &listener);
    if (status == ONEHOP_OK)
        status = accept_clients(job, self, &listener);
    oh_listener_close(&listener); /* before any answer, so that a client's next world cannot reach this listener */
    return answer_all(self, status, NULL, 0);
}

/* ---- The clients ---- */

static onehop_status_t receive_answer(const oh_rendezvous_t *self, uint64_t warning_time, uint64_t deadline, void *data,
                                      size_t bytes)
{
    const star_t *star = self->state;
    oh_outcome_t outcome;
    await_input_or_warn(self, 0, star->fds[0], &warning_time, deadline);
    if (!oh_receive_all(star->fds[0], &outcome, sizeof outcome, oh_later(deadline, CLIENT_GRACE)))
        return lost_contact(self, 0);
    OH_TRY(oh_raise(&outcome));
    return oh_receive_all(star->fds[0], data, bytes, oh_deadline_in(self->timeout)) ? ONEHOP_OK : lost_contact(self, 0);
}

static onehop_status_t gather_as_client(oh_rendezvous_t *self, void *all, const void *mine, size_t bytes)
{
    const star_t *star = self->state;
    uint64_t deadline = oh_deadline_in(self->timeout);
    oh_send_all(star->fds[0], mine, bytes, deadline); /* if PE 0 has hung up, its last answer says why */
    return receive_answer(self, oh_warning_time(), deadline, all, (size_t)self->n_pes * bytes);
}

static onehop_status_t open_as_client(const oh_job_t *job, oh_rendezvous_t *self)
{
    star_t *star = self->state;
    const oh_address_t *address = job->host == oh_host_key() ? &job->local : &job->remote;
    if (!address->family)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "the unique id was made on another host, for a job of one host; set ONEHOP_INTERFACE to auto "
                        "or to an interface where onehop_get_unique_id is called");
    uint64_t deadline = oh_deadline_in(self->timeout), warning_time = oh_warning_time();
    for (uint64_t pause = OH_MILLISECOND;; pause = OH_MIN(2 * pause, LAUNCHER_POLL_INTERVAL)) {
        if (oh_connect_with_handshake(address, &job->token, self->pe, self->n_pes, deadline, &star->fds[0]))
            return receive_answer(self, warning_time, deadline, NULL, 0);
        int error = errno;
        OH_TRY(ask_launcher(self));
        errno = error;
        if (errno != ECONNREFUSED || oh_expired(deadline))
            break;
        if (oh_warning_is_due(&warning_time))
            oh_warn_of_wait(self->pe, "PE 0", "onehop_init");
        oh_sleep(pause);
    }
    if (errno == ETIMEDOUT || errno == ECONNREFUSED)
        return OH_ERROR(ONEHOP_ERR_TIMEOUT,
                        "PE 0 did not arrive in onehop_init within %s; check that it was started with the same job and "
                        "can be reached at %s, or raise ONEHOP_TIMEOUT",
                        oh_format_time(self->timeout).text, oh_address_text(address).text);
    oh_set_errno_message("connect");
    return OH_ERROR(ONEHOP_ERR_SYSTEM, "PE 0 at %s: %s", oh_address_text(address).text, oh_message());
}

onehop_status_t oh_star_open(const oh_job_t *job, oh_rendezvous_t *rendezvous)
{
    bool is_root = rendezvous->pe == 0;
    int n_fds = is_root ? rendezvous->n_pes : 1;
    star_t *star = malloc(sizeof *star + (size_t)n_fds * sizeof(int));
    if (!star)
        return OH_NO_HOST_MEMORY();
    star->n_fds = n_fds;
    for (int i = 0; i < n_fds; i++)
        star->fds[i] = -1;
    rendezvous->state = star;
    rendezvous->close = close_star;
    rendezvous->allgather = is_root ? gather_as_root : gather_as_client;
    onehop_status_t status = is_root ? open_as_root(job, rendezvous) : open_as_client(job, rendezvous);
    if (status != ONEHOP_OK)
        oh_rendezvous_close(rendezvous);
    return status;
}
