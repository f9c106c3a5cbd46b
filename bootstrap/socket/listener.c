/* Both ends of a connection's handshake, and the listener's table of pending connections. */
#include "bootstrap/socket/listener.h"

#include "base/deadline.h"
#include "base/error.h"
#include "base/system.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

onehop_status_t oh_listener_add_address(oh_listener_t *listener, oh_address_t *address)
{
    OH_TRY(oh_listen(address, &listener->listen_fds[listener->n_listen_fds]));
    listener->n_listen_fds++;
    return ONEHOP_OK;
}

static void drop_pending(oh_listener_t *listener, oh_pending_t *entry)
{
    oh_close(&entry->fd);
    *entry = listener->pending[--listener->n_pending];
}

void oh_listener_close(oh_listener_t *listener)
{
    while (listener->n_listen_fds)
        oh_close(&listener->listen_fds[--listener->n_listen_fds]);
    while (listener->n_pending)
        drop_pending(listener, listener->pending);
}

/* Compares in constant time, so that timing does not reveal where the tokens differ. */
static bool same_token(const oh_token_t *a, const oh_token_t *b)
{
    volatile uint8_t difference = 0;
    for (size_t i = 0; i < sizeof a->bytes; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}

static oh_pending_t *oldest_pending(oh_listener_t *listener)
{
    oh_pending_t *oldest = listener->pending;
    for (oh_pending_t *entry = listener->pending; entry < listener->pending + listener->n_pending; entry++)
        oldest = entry->since < oldest->since ? entry : oldest;
    return oldest;
}

static bool is_full(const oh_listener_t *listener)
{
    return listener->n_pending && listener->n_pending + listener->n_unusable >= OH_MAX_PENDING;
}

/* The time at which the listener can next accept. Until then new connections wait in the socket's backlog. */
static uint64_t next_accept_time(oh_listener_t *listener)
{
    return is_full(listener) ? oldest_pending(listener)->since + OH_HANDSHAKE_GRACE : 0;
}

/* If the table of pending connections is full, the oldest is closed to make room. */
static onehop_status_t accept_pending(oh_listener_t *listener, int listen_fd)
{
    if (!oh_expired(next_accept_time(listener)))
        return ONEHOP_OK;
    if (is_full(listener))
        drop_pending(listener, oldest_pending(listener));
    int fd;
    onehop_status_t status = oh_accept(listen_fd, &fd);
    /* Pending connections hold the last descriptors, so treat the table as full. */
    if (status != ONEHOP_OK && listener->n_pending) {
        listener->n_unusable = OH_MAX_PENDING - listener->n_pending;
        return ONEHOP_OK;
    }
    if (fd >= 0)
        listener->pending[listener->n_pending++] = (oh_pending_t){.fd = fd, .since = oh_awake_time()};
    return status;
}

/* Reads the bytes that have arrived. Returns true if they complete a handshake with the right token. */
static bool read_handshake(oh_listener_t *listener, oh_pending_t *entry, const oh_token_t *token)
{
    ssize_t got =
        recv(entry->fd, (char *)&entry->handshake + entry->received, sizeof entry->handshake - entry->received, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (got > 0 && (entry->received += (size_t)got) < sizeof entry->handshake)
        return false;
    if (got > 0 && same_token(&entry->handshake.token, token))
        return true;
    drop_pending(listener, entry);
    return false;
}

onehop_status_t oh_listener_accept(oh_listener_t *listener, const oh_token_t *token, uint64_t deadline,
                                   oh_handshake_t *handshake, int *fd)
{
    do {
        struct pollfd poll_fds[OH_MAX_LISTEN_FDS + OH_MAX_PENDING], *pending_fds = poll_fds + listener->n_listen_fds;
        const uint64_t room_at = next_accept_time(listener);
        const bool has_room = oh_expired(room_at);
        const int timeout = oh_poll_timeout(has_room ? deadline : OH_MIN(deadline, room_at));
        for (int i = 0; i < listener->n_listen_fds; i++)
            poll_fds[i] = (struct pollfd){.fd = has_room ? listener->listen_fds[i] : -1, .events = POLLIN};
        for (int i = 0; i < listener->n_pending; i++)
            pending_fds[i] = (struct pollfd){.fd = listener->pending[i].fd, .events = POLLIN};
        if (poll(poll_fds, (nfds_t)listener->n_listen_fds + (nfds_t)listener->n_pending, timeout) <= 0)
            continue;
        for (int i = listener->n_pending - 1; i >= 0; i--) { /* downwards, since drop_pending moves the last entry */
            oh_pending_t *entry = &listener->pending[i];
            if (pending_fds[i].revents && read_handshake(listener, entry, token)) {
                *handshake = entry->handshake;
                *fd = entry->fd;
                entry->fd = -1;
                drop_pending(listener, entry);
                return ONEHOP_OK;
            }
        }
        for (int i = 0; i < listener->n_listen_fds; i++)
            if (poll_fds[i].revents)
                OH_TRY(accept_pending(listener, listener->listen_fds[i]));
    } while (!oh_expired(deadline));
    return ONEHOP_ERR_TIMEOUT;
}

bool oh_connect_with_handshake(const oh_address_t *address, const oh_token_t *token, int pe, int n_pes,
                               uint64_t deadline, int *fd)
{
    const uint64_t longest_pause = 20 * OH_MILLISECOND;
    for (uint64_t pause = OH_MILLISECOND; !oh_connect(address, deadline, fd);
         pause = OH_MIN(2 * pause, longest_pause)) {
        if (errno != EAGAIN)
            return false;
        if (oh_expired(deadline)) {
            errno = ETIMEDOUT;
            return false;
        }
        oh_sleep(pause);
    }
    oh_handshake_t handshake = {.token = *token, .pe = pe, .n_pes = n_pes, .time_left = oh_time_left(deadline)};
    if (oh_send_all(*fd, &handshake, sizeof handshake, deadline))
        return true;
    oh_close(fd);
    return false;
}
