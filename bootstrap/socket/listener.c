#include "bootstrap/socket/listener.h"

#include "base/deadline.h"
#include "base/error.h"
#include "base/system.h"

#include <errno.h>
#include <poll.h>
#include <sys/socket.h>

onehop_status_t oh_door_listen(oh_door_t *door, oh_address_t *address)
{
    OH_TRY(oh_listen(address, &door->listeners[door->n_listeners]));
    door->n_listeners++;
    return ONEHOP_OK;
}

static void drop_caller(oh_door_t *door, oh_caller_t *caller)
{
    oh_close(&caller->fd);
    *caller = door->callers[--door->n_callers];
}

void oh_door_close(oh_door_t *door)
{
    while (door->n_listeners)
        oh_close(&door->listeners[--door->n_listeners]);
    while (door->n_callers)
        drop_caller(door, door->callers);
}

/* Takes the same time wherever the tokens differ. */
static bool same_token(const oh_token_t *a, const oh_token_t *b)
{
    volatile uint8_t difference = 0;
    for (size_t i = 0; i < sizeof a->bytes; i++)
        difference |= a->bytes[i] ^ b->bytes[i];
    return difference == 0;
}

static oh_caller_t *oldest_caller(oh_door_t *door)
{
    oh_caller_t *oldest = door->callers;
    for (oh_caller_t *caller = door->callers; caller < door->callers + door->n_callers; caller++)
        oldest = caller->since < oldest->since ? caller : oldest;
    return oldest;
}

static bool is_full(const oh_door_t *door)
{
    return door->n_callers && door->n_callers + door->n_lost_places >= OH_DOOR_CALLERS;
}

/* When the door can next take a caller. Until then new ones wait in the listener's backlog. */
static uint64_t time_of_room(oh_door_t *door)
{
    return is_full(door) ? oldest_caller(door)->since + OH_DOOR_GRACE : 0;
}

/* In a full hall, the caller that has been silent longest makes room. */
static onehop_status_t take_caller(oh_door_t *door, int listener)
{
    if (!oh_expired(time_of_room(door)))
        return ONEHOP_OK;
    if (is_full(door))
        drop_caller(door, oldest_caller(door));
    int fd;
    onehop_status_t status = oh_accept(listener, &fd);
    if (status != ONEHOP_OK && door->n_callers) { /* they hold the last descriptors, so the hall is no larger */
        door->n_lost_places = OH_DOOR_CALLERS - door->n_callers;
        return ONEHOP_OK;
    }
    if (fd >= 0)
        door->callers[door->n_callers++] = (oh_caller_t){.fd = fd, .since = oh_awake_time()};
    return status;
}

/* Reads what has come. True if that completed a good greeting. */
static bool hear_caller(oh_door_t *door, oh_caller_t *caller, const oh_token_t *token)
{
    ssize_t got =
        recv(caller->fd, (char *)&caller->greeting + caller->received, sizeof caller->greeting - caller->received, 0);
    if (got < 0 && (errno == EAGAIN || errno == EINTR))
        return false;
    if (got > 0 && (caller->received += (size_t)got) < sizeof caller->greeting)
        return false;
    if (got > 0 && same_token(&caller->greeting.token, token))
        return true;
    drop_caller(door, caller);
    return false;
}

onehop_status_t oh_door_admit(oh_door_t *door, const oh_token_t *token, uint64_t deadline, oh_greeting_t *greeting,
                              int *fd)
{
    do {
        struct pollfd watched[OH_DOOR_LISTENERS + OH_DOOR_CALLERS], *callers = watched + door->n_listeners;
        const uint64_t room_at = time_of_room(door);
        const bool has_room = oh_expired(room_at);
        const int timeout = oh_poll_timeout(has_room ? deadline : OH_MIN(deadline, room_at));
        for (int i = 0; i < door->n_listeners; i++)
            watched[i] = (struct pollfd){.fd = has_room ? door->listeners[i] : -1, .events = POLLIN};
        for (int i = 0; i < door->n_callers; i++)
            callers[i] = (struct pollfd){.fd = door->callers[i].fd, .events = POLLIN};
        if (poll(watched, (nfds_t)door->n_listeners + (nfds_t)door->n_callers, timeout) <= 0)
            continue;
        for (int i = door->n_callers - 1; i >= 0; i--) { /* downwards, since a drop moves the last one */
            oh_caller_t *caller = &door->callers[i];
            if (callers[i].revents && hear_caller(door, caller, token)) {
                *greeting = caller->greeting;
                *fd = caller->fd;
                caller->fd = -1;
                drop_caller(door, caller);
                return ONEHOP_OK;
            }
        }
        for (int i = 0; i < door->n_listeners; i++)
            if (watched[i].revents)
                OH_TRY(take_caller(door, door->listeners[i]));
    } while (!oh_expired(deadline));
    return ONEHOP_ERR_TIMEOUT;
}

bool oh_knock(const oh_address_t *address, const oh_token_t *token, int pe, int n_pes, uint64_t deadline, int *fd)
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
    oh_greeting_t greeting = {.token = *token, .pe = pe, .n_pes = n_pes, .patience = oh_time_left(deadline)};
    if (oh_send_all(*fd, &greeting, sizeof greeting, deadline))
        return true;
    oh_close(fd);
    return false;
}
