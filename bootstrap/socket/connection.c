/* Message queues, and non-blocking reads and writes of frames. File descriptors travel as SCM_RIGHTS. */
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

void oh_message_queue_push(oh_message_queue_t *queue, oh_message_t *message)
{
    message->next = NULL;
    *(queue->first ? &queue->last->next : &queue->first) = message;
    queue->last = message;
}

static oh_message_t *remove_after(oh_message_queue_t *queue, oh_message_t *before)
{
    oh_message_t **place = before ? &before->next : &queue->first, *message = *place;
    *place = message->next;
    if (queue->last == message)
        queue->last = before;
    return message;
}

oh_message_t *oh_message_queue_take(oh_message_queue_t *queue, uint64_t tag)
{
    for (oh_message_t *before = NULL, *message = queue->first; message; before = message, message = message->next)
        if (message->frame.tag == tag)
            return remove_after(queue, before);
    return NULL;
}

bool oh_message_queue_has(const oh_message_queue_t *queue, uint64_t tag)
{
    const oh_message_t *message = queue->first;
    while (message && message->frame.tag != tag)
        message = message->next;
    return message;
}

void oh_message_queue_clear(oh_message_queue_t *queue)
{
    while (queue->first)
        oh_message_free(remove_after(queue, NULL));
}

oh_connection_t oh_connection_new(int socket)
{
    return (oh_connection_t){.socket = socket, .incoming_fd = -1};
}

void oh_connection_close(oh_connection_t *connection)
{
    oh_close(&connection->socket);
    oh_close(&connection->incoming_fd);
    oh_message_queue_clear(&connection->outgoing);
    oh_message_free(connection->incoming);
    *connection = oh_connection_new(-1);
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

void oh_connection_flush(oh_connection_t *connection)
{
    while (connection->outgoing.first) {
        oh_message_t *message = connection->outgoing.first;
        size_t total = sizeof message->frame + message->frame.bytes;
        const char *wire = (const char *)message + offsetof(oh_message_t, frame);
        ssize_t sent = send_part(connection->socket, wire + connection->sent, total - connection->sent, message->fd);
        /* ETOOMANYREFS: too many descriptors are in flight, until the receivers take some. */
        if (sent < 0 && (errno == EAGAIN || errno == EINTR || errno == ETOOMANYREFS || errno == ENOBUFS))
            return;
        oh_close(&message->fd); /* the descriptor went with the first byte */
        if (sent < 0 || (connection->sent += (size_t)sent) == total) {
            oh_message_free(remove_after(&connection->outgoing, NULL));
            connection->sent = 0;
        }
    }
}

/* Fills `data` as far as the socket allows. Returns OH_CONNECTION_MESSAGE once `data` is full. */
static oh_connection_event_t receive_part(oh_connection_t *connection, void *data, size_t bytes)
{
    while (connection->received < bytes) {
        descriptor_space_t space;
        struct iovec part = {(char *)data + connection->received, bytes - connection->received};
        /* Room for exactly one descriptor: the kernel closes any more. */
        struct msghdr header = {
            .msg_iov = &part, .msg_iovlen = 1, .msg_control = &space, .msg_controllen = CMSG_LEN(sizeof(int))};
        ssize_t got = recvmsg(connection->socket, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (got <= 0)
            return got < 0 && (errno == EAGAIN || errno == EINTR) ? OH_CONNECTION_IDLE : OH_CONNECTION_ENDED;
        if (header.msg_controllen >= CMSG_LEN(sizeof(int)) && space.header.cmsg_type == SCM_RIGHTS) {
            oh_close(&connection->incoming_fd);
            memcpy(&connection->incoming_fd, CMSG_DATA(&space.header), sizeof(int));
        }
        connection->received += (size_t)got;
    }
    connection->received = 0;
    return OH_CONNECTION_MESSAGE;
}

oh_connection_event_t oh_connection_read(oh_connection_t *connection, oh_message_t **message)
{
    if (!connection->incoming) {
        oh_connection_event_t event = receive_part(connection, &connection->frame, sizeof connection->frame);
        if (event != OH_CONNECTION_MESSAGE)
            return event;
        if (connection->frame.bytes > OH_MAX_MESSAGE_BYTES ||
            !(connection->incoming = oh_message_new(connection->frame, NULL)))
            return OH_CONNECTION_MALFORMED;
    }
    oh_connection_event_t event = receive_part(connection, connection->incoming->data, connection->frame.bytes);
    if (event == OH_CONNECTION_MESSAGE) {
        *message = connection->incoming;
        (*message)->fd = connection->incoming_fd;
        connection->incoming = NULL;
        connection->incoming_fd = -1;
    }
    return event;
}
