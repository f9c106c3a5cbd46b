/* The input is what a client sends to a listener, or what two neighbours send on their control connections while this
 * PE is in a host collective. All the sockets are pairs within this process. */
#include "base/deadline.h"
#include "base/system.h"
#include "bootstrap/host_group.h"
#include "bootstrap/socket/listener.h"
#include "target.h"

#include <stdatomic.h>
#include <sys/socket.h>
#include <unistd.h>

/* The first byte of the input. With PADS, a frame is followed by a count, that many bytes, and zeros up to its length.
 */
enum { TO_LISTENER = 1, PADS = 2, ALTERNATES = 4, SENDS_DESCRIPTORS = 8, FAILS_FIRST = 16, FINDS_SURVIVORS = 32 };

enum { N_PES = 3, OWN_PE = 1, GROUP_TAG = 7, MAX_FRAMES = 12, MAX_BYTES = 32 << 10 };

static void make_pair(int ends[2])
{
    PROMISE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
}

static void put(int socket, const void *data, size_t bytes)
{
    PROMISE(!bytes || send(socket, data, bytes, MSG_NOSIGNAL) == (ssize_t)bytes);
}

static void send_handshake(input_t input)
{
    static const oh_token_t token = {"the job's token."};
    oh_listener_t listener = {.n_pending = 1};
    int ends[2], accepted = -1;
    make_pair(ends);
    listener.pending[0].fd = ends[0];
    oh_handshake_t handshake;
    const size_t cut = input.size ? input.data[input.size - 1] % input.size : 0;
    put(ends[1], input.data, cut);
    if (oh_listener_accept(&listener, &token, 0, &handshake, &accepted) != ONEHOP_OK && listener.n_pending) {
        put(ends[1], input.data + cut, input.size - cut);
        oh_listener_accept(&listener, &token, 0, &handshake, &accepted);
    }
    const bool is_whole = input.size >= sizeof handshake;
    PROMISE((accepted >= 0) == (is_whole && memcmp(input.data, &token, sizeof token) == 0));
    PROMISE(listener.n_pending == !is_whole && (accepted < 0 || memcmp(&handshake, input.data, sizeof handshake) == 0));
    oh_close(&accepted);
    oh_close(&ends[1]);
    oh_listener_close(&listener);
}

static void send_frame(int socket, input_t *input, unsigned flags)
{
    char body[OH_MAX_MESSAGE_BYTES] = {0};
    oh_frame_t frame;
    take_bytes(input, &frame, sizeof frame);
    take_bytes(input, body, take_byte(input));
    if (frame.bytes > sizeof body) {
        put(socket, &frame, sizeof frame);
        return;
    }
    oh_connection_t connection = oh_connection_new(socket);
    oh_message_t *message = oh_message_new(frame, body);
    PROMISE(message);
    message->fd = flags & SENDS_DESCRIPTORS ? dup(STDERR_FILENO) : -1;
    oh_message_queue_push(&connection.outgoing, message);
    oh_connection_flush(&connection);
    PROMISE(!connection.outgoing.first);
}

static void tick(void *context)
{
    (void)context;
}

static void count_failure(void *count, onehop_status_t status)
{
    PROMISE(status != ONEHOP_OK && ++*(atomic_int *)count == 1);
}

static void take_part(input_t input, unsigned flags)
{
    int lower[2], higher[2];
    make_pair(lower);
    make_pair(higher);
    for (int i = 0; flags & PADS && input.size && i < MAX_FRAMES; i++)
        send_frame(flags & ALTERNATES && i % 2 ? higher[1] : lower[1], &input, flags);
    put(lower[1], input.data, input.size);
    shutdown(lower[1], SHUT_WR);
    shutdown(higher[1], SHUT_WR);

    oh_location_t locations[N_PES] = {{0, 0}, {1, 1}, {2, 2}};
    oh_mesh_t mesh = {
        .pe = OWN_PE, .n_pes = N_PES, .id = 1, .locations = locations, .fds = (int[]){lower[0], -1, higher[0]}};
    atomic_int n_failures = 0;
    oh_control_t *control;
    const oh_control_hooks_t hooks = {.context = &n_failures, .on_tick = tick, .on_failure = count_failure};
    PROMISE(oh_control_open(&mesh, hooks, &control) == ONEHOP_OK);
    if (flags & FAILS_FIRST)
        oh_control_fail(control, OH_ERROR(ONEHOP_ERR_ABORTED, "this PE gave up"));
    const oh_host_group_t group = {control, GROUP_TAG, 2 * OH_MILLISECOND, OWN_PE, N_PES, (int[]){0, 1, 2}};
    const uint64_t mine = 42;
    uint64_t all[N_PES];
    const onehop_status_t status = oh_host_allgather(&group, OH_CALL_MALLOC, ONEHOP_OK, all, &mine, sizeof mine);
    PROMISE(status == ONEHOP_OK || strlen(oh_message()) < OH_MESSAGE_BYTES);
    if (flags & FINDS_SURVIVORS && oh_control_failure(control) != ONEHOP_OK) {
        oh_survivors_t survivors;
        PROMISE(oh_control_cause_is_agreed(control));
        oh_control_find_survivors(control, &(onehop_unique_id_t){0}, 0, &survivors);
        PROMISE(survivors.present[0] >> OWN_PE & 1);
    }
    oh_control_close(control);
    oh_close(&lower[1]);
    oh_close(&higher[1]);
}

/* Descriptors are numbered from the lowest that is free, so a leak soon shows in this. */
static int sum_of_next_descriptors(void)
{
    int fds[8], sum = 0;
    for (size_t i = 0; i < OH_COUNT_OF(fds); i++)
        sum += fds[i] = dup(STDERR_FILENO);
    for (size_t i = 0; i < OH_COUNT_OF(fds); i++)
        oh_close(&fds[i]);
    return sum;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input_t input = {data, OH_MIN(size, (size_t)MAX_BYTES)};
    const unsigned flags = take_byte(&input);
    const int descriptors = sum_of_next_descriptors();
    if (flags & TO_LISTENER)
        send_handshake(input);
    else
        take_part(input, flags);
    PROMISE(sum_of_next_descriptors() == descriptors);
    return 0;
}
