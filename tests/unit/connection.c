/* Framing on one control connection, over a socket pair. */
#include "bootstrap/socket/connection.h"
#include "support.h"

#include <fcntl.h>
#include <sys/socket.h>

typedef struct {
    oh_connection_t sender, receiver;
} pair_t;

static pair_t open_pair(void)
{
    int fds[2];
    CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, fds) == 0);
    return (pair_t){oh_connection_new(fds[0]), oh_connection_new(fds[1])};
}

static void close_pair(pair_t *pair)
{
    oh_connection_close(&pair->sender);
    oh_connection_close(&pair->receiver);
}

/* Its length and content follow from `tag`. */
static oh_message_t *message_with(uint64_t tag)
{
    uint64_t seed = tag;
    uint32_t bytes = tag == 0 ? 0 : tag == 1 ? OH_MAX_MESSAGE_BYTES : (uint32_t)draw(&seed, OH_MAX_MESSAGE_BYTES);
    oh_message_t *message = oh_message_new((oh_frame_t){tag, 1, 2, 3, bytes}, NULL);
    CHECK(message);
    for (uint32_t i = 0; i < bytes; i++)
        message->data[i] = (char)draw(&seed, 256);
    return message;
}

static void check_and_free(oh_message_t *message, uint64_t tag)
{
    oh_message_t *expected = message_with(tag);
    CHECK(message && memcmp(&message->frame, &expected->frame, sizeof message->frame) == 0);
    CHECK(memcmp(message->data, expected->data, expected->frame.bytes) == 0);
    oh_message_free(expected);
    oh_message_free(message);
}

/* Every tenth message carries a pipe that holds its tag. */
static void backlog_keeps_order_and_descriptors(void)
{
    enum { N_MESSAGES = 400 };
    pair_t pair = open_pair();
    const int small = 1;
    CHECK(setsockopt(pair.sender.socket, SOL_SOCKET, SO_SNDBUF, &small, sizeof small) == 0);
    for (uint64_t tag = 0; tag < N_MESSAGES; tag++) {
        oh_message_t *message = message_with(tag);
        int ends[2];
        if (tag % 10 == 0) {
            CHECK(pipe(ends) == 0 && write(ends[1], &tag, sizeof tag) == sizeof tag && close(ends[1]) == 0);
            message->fd = ends[0];
        }
        oh_message_queue_push(&pair.sender.outgoing, message);
    }
    oh_connection_flush(&pair.sender);
    CHECK(pair.sender.outgoing.first);
    for (uint64_t tag = 0, carried; tag < N_MESSAGES; tag++) {
        oh_message_t *message;
        oh_connection_event_t event;
        while ((event = oh_connection_read(&pair.receiver, &message)) == OH_CONNECTION_IDLE)
            oh_connection_flush(&pair.sender);
        CHECK(event == OH_CONNECTION_MESSAGE && (message->fd >= 0) == (tag % 10 == 0));
        if (message->fd >= 0) {
            CHECK(fcntl(message->fd, F_GETFD) & FD_CLOEXEC);
            CHECK(read(message->fd, &carried, sizeof carried) == sizeof carried && carried == tag);
        }
        check_and_free(message, tag);
    }
    close_pair(&pair);
}

static void one_byte_at_a_time(void)
{
    pair_t pair = open_pair();
    for (uint64_t tag = 0; tag < 3; tag++) {
        oh_message_t *sent = message_with(tag), *got = NULL;
        const char *wire = (const char *)sent + offsetof(oh_message_t, frame);
        for (size_t left = sizeof sent->frame + sent->frame.bytes; left; left--) {
            CHECK(write(pair.sender.socket, wire++, 1) == 1);
            CHECK(oh_connection_read(&pair.receiver, &got) == (left == 1 ? OH_CONNECTION_MESSAGE : OH_CONNECTION_IDLE));
        }
        check_and_free(got, tag);
        oh_message_free(sent);
    }
    close_pair(&pair);
}

static oh_connection_event_t read_frame_then_end(uint32_t bytes)
{
    pair_t pair = open_pair();
    oh_frame_t frame = {.bytes = bytes};
    CHECK(write(pair.sender.socket, &frame, sizeof frame) == sizeof frame);
    oh_connection_close(&pair.sender);
    oh_message_t *message;
    oh_connection_event_t event = oh_connection_read(&pair.receiver, &message);
    close_pair(&pair);
    return event;
}

static void sending_to_a_closed_end_raises_no_signal(void)
{
    pair_t pair = open_pair();
    oh_connection_close(&pair.receiver);
    oh_message_queue_push(&pair.sender.outgoing, message_with(5));
    oh_connection_flush(&pair.sender);
    oh_message_t *message;
    CHECK(!pair.sender.outgoing.first && oh_connection_read(&pair.sender, &message) == OH_CONNECTION_ENDED);
    close_pair(&pair);
}

static void a_queue_gives_the_oldest_of_a_tag(void)
{
    oh_message_queue_t queue = {0};
    oh_message_t *older = message_with(7);
    oh_message_queue_push(&queue, older);
    oh_message_queue_push(&queue, message_with(7));
    oh_message_queue_push(&queue, message_with(8));
    check_and_free(oh_message_queue_take(&queue, 8), 8);
    oh_message_queue_push(&queue, message_with(9));
    CHECK(!oh_message_queue_take(&queue, 8) && oh_message_queue_take(&queue, 7) == older);
    oh_message_free(older);
    check_and_free(oh_message_queue_take(&queue, 9), 9);
    check_and_free(oh_message_queue_take(&queue, 7), 7);
    CHECK(!queue.first);
}

int main(void)
{
    backlog_keeps_order_and_descriptors();
    one_byte_at_a_time();
    CHECK(read_frame_then_end(OH_MAX_MESSAGE_BYTES) == OH_CONNECTION_ENDED);
    CHECK(read_frame_then_end(OH_MAX_MESSAGE_BYTES + 1) == OH_CONNECTION_MALFORMED);
    CHECK(read_frame_then_end(UINT32_MAX) == OH_CONNECTION_MALFORMED);
    sending_to_a_closed_end_raises_no_signal();
    a_queue_gives_the_oldest_of_a_tag();
    return 0;
}
