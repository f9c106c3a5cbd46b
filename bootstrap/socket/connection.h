/* Framed messages on one control connection. Nothing here blocks or locks. */
#ifndef ONEHOP_BOOTSTRAP_SOCKET_CONNECTION_H
#define ONEHOP_BOOTSTRAP_SOCKET_CONNECTION_H
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { OH_MAX_MESSAGE_BYTES = 4096 };

typedef struct {
    uint64_t tag;
    int32_t from, to;
    uint32_t kind;
    uint32_t bytes;
} oh_frame_t;

typedef struct oh_message {
    struct oh_message *next;
    int fd; /* a file descriptor that travels with the message, or -1; the message owns it */
    oh_frame_t frame;
    char data[]; /* follows the frame in memory as on the wire */
} oh_message_t;

/* Returns NULL if out of memory. Copies `data` unless it is NULL. */
oh_message_t *oh_message_new(oh_frame_t frame, const void *data);
void oh_message_free(oh_message_t *message);

typedef struct {
    oh_message_t *first, *last;
} oh_message_queue_t;

void oh_message_queue_push(oh_message_queue_t *queue, oh_message_t *message);
/* Removes the oldest message with `tag`; NULL if there is none. */
oh_message_t *oh_message_queue_take(oh_message_queue_t *queue, uint64_t tag);
bool oh_message_queue_has(const oh_message_queue_t *queue, uint64_t tag);
void oh_message_queue_clear(oh_message_queue_t *queue);

typedef struct {
    int socket; /* -1 once closed */
    oh_message_queue_t outgoing;
    size_t sent; /* bytes of the first outgoing message that have been sent */
    oh_frame_t frame;
    oh_message_t *incoming; /* NULL until the message's frame has been read */
    int incoming_fd;
    size_t received;
} oh_connection_t;

typedef enum {
    OH_CONNECTION_IDLE,
    OH_CONNECTION_MESSAGE,
    OH_CONNECTION_ENDED,
    OH_CONNECTION_MALFORMED
} oh_connection_event_t;

oh_connection_t oh_connection_new(int socket);
void oh_connection_close(oh_connection_t *connection);

/* Sends as much as the socket takes. If the other end has gone, the queue is dropped, and the next read reports the
 * end. */
void oh_connection_flush(oh_connection_t *connection);

/* Reads until one message is complete or the socket has no more. The caller owns a complete message. */
oh_connection_event_t oh_connection_read(oh_connection_t *connection, oh_message_t **message);

#endif
