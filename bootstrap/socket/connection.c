#include "bootstrap/socket/connection.h"

#include "base/system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

_Static_assert(offsetof(oh_message_t, data) == offsetof(oh_message_t, frame) + sizeof(oh_frame_t),
               "frame and data go out in one piece");

typedef union {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} descriptor_space_t;

oh_message_t *oh_message_new(oh_frame_t frame, const void *data)
{
    oh_message_t *message = malloc(sizeof *message + frame.bytes);
    if (!message)
        return NULL;
    *message = (oh_message_t){.fd = -1, .frame = frame};
    if (data)
        memcpy(message->data, data, frame.bytes);
    return message;
}

void oh_message_free(oh_message_t *message)
{
    if (message)
        oh_close(&message->fd);
    free(message);
}

void oh_queue_push(oh_queue_t *queue, oh_message_t *message)
{
    message->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = message;
    queue->last = message;
}

static oh_message_t *remove_after(oh_queue_t *queue, oh_message_t *before)
{
    oh_message_t **place = before ? &before->next : &queue->first, *message = *place;
    *place = message->next;
    if (queue->last == message)
        queue->last = before;
    return message;
}

oh_message_t *oh_queue_take(oh_queue_t *queue, uint64_t tag)
{
    for (oh_message_t *before = NULL, *message = queue->first; message; before = message, message = message->next)
        if (message->frame.tag == tag)
            return remove_after(queue, before);
    return NULL;
}

bool oh_queue_holds(const oh_queue_t *queue, uint64_t tag)
{
    const oh_message_t *message = queue->first;
    while (message && message->frame.tag != tag)
        message = message->next;
    return message;
}

void oh_queue_clear(oh_queue_t *queue)
{
    while (queue->first)
        oh_message_free(remove_after(queue, NULL));
}

oh_link_t oh_link_on(int socket)
{
    return (oh_link_t){.socket = socket, .incoming_fd = -1};
}

void oh_link_close(oh_link_t *link)
{
    oh_close(&link->socket);
    oh_close(&link->incoming_fd);
    oh_queue_clear(&link->outgoing);
    oh_message_free(link->incoming);
    *link = oh_link_on(-1);
}

static ssize_t send_part(int socket, const char *data, size_t bytes, int fd)
{
    struct iovec part = {(void *)data, bytes};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    descriptor_space_t space = {.room = {0}};
    if (fd >= 0) {
        header.msg_control = &space;
        header.msg_controllen = sizeof space;
        space.header.cmsg_len = CMSG_LEN(sizeof fd);
        space.header.cmsg_level = SOL_SOCKET;
        space.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&space.header), &fd, sizeof fd);
    }
    return sendmsg(socket, &header, MSG_NOSIGNAL | MSG_DONTWAIT);
}

void oh_link_flush(oh_link_t *link)
{
    while (link->outgoing.first) {
        oh_message_t *message = link->outgoing.first;
        size_t total = sizeof message->frame + message->frame.bytes;
        const char *wire = (const char *)message + offsetof(oh_message_t, frame);
        ssize_t sent = send_part(link->socket, wire + link->sent, total - link->sent, message->fd);
        /* ETOOMANYREFS: too many descriptors are in flight, until the receivers take some. */
        if (sent < 0 && (errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS || errno == ENOBUFS))
            return;
        oh_close(&message->fd); /* it went with the first byte */
        if (sent < 0 || (link->sent += (size_t)sent) == total) {
            oh_message_free(remove_after(&link->outgoing, NULL));
            link->sent = 0;
        }
    }
}

/* Fills `data` as far as the socket allows; OH_LINK_MESSAGE once it is full. */
static oh_link_event_t receive_part(oh_link_t *link, void *data, size_t bytes)
{
    while (link->received < bytes) {
        descriptor_space_t space;
        struct iovec part = {(char *)data + link->received, bytes - link->received};
        /* Room for exactly one descriptor: the kernel closes any more. */
        struct msghdr header = {
            .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = CMSG_LEN(sizeof(int))};
        ssize_t got = recvmsg(link->socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (got <= 0)
            return got < 0 && (errno == EAGAIN || errno == EINTR) ? OH_LINK_IDLE : OH_LINK_ENDED;
        if (header.msg_controllen >= CMSG_LEN(sizeof(int)) && space.header.cmsg_type == SCM_RIGHTS) {
            oh_close(&link->incoming_fd);
            memcpy(&link->incoming_fd, CMSG_DATA(&space.header), sizeof(int));
        }
        link->received += (size_t)got;
    }
    link->received = 0;
    return OH_LINK_MESSAGE;
}

oh_link_event_t oh_link_read(oh_link_t *link, oh_message_t **message)
{
    if (!link->incoming) {
        oh_link_event_t event = receive_part(link, &link->frame, sizeof link->frame);
        if (event != OH_LINK_MESSAGE)
            return event;
        if (link->frame.bytes > OH_MAX_MESSAGE_BYTES || !(link->incoming = oh_message_new(link->frame, NULL)))
            return OH_LINK_GARBLED;
    }
    oh_link_event_t event = receive_part(link, link->incoming->data, link->frame.bytes);
    if (event == OH_LINK_MESSAGE) {
        *message = link->incoming;
        (*message)->fd = link->incoming_fd;
        link->incoming = NULL;
        link->incoming_fd = -1;
    }
    return event;
}
