/* Letting PEs in. Every control connection begins with a greeting that carries the job's token; a caller that sends
 * anything else is dropped, and one that sends nothing gives way to the next when the hall is full. */
#ifndef ONEHOP_BOOTSTRAP_SOCKET_LISTENER_H
#define ONEHOP_BOOTSTRAP_SOCKET_LISTENER_H
#include "bootstrap/socket/socket.h"

/* Changes with any message that PEs exchange. */
enum { OH_PROTOCOL_VERSION = 3 };

typedef struct {
    uint8_t bytes[16];
} oh_token_t;

typedef struct {
    oh_token_t token;
    int32_t pe, n_pes;
    uint64_t time_left; /* how much longer the caller will wait */
} oh_handshake_t;

/* For so long after it has connected, a silent caller keeps its place however many others come. */
#define OH_HANDSHAKE_GRACE (OH_SECOND / 4)

enum { OH_MAX_LISTEN_FDS = 2, OH_MAX_PENDING = 128 };

typedef struct {
    int fd;
    size_t received;
    uint64_t since;
    oh_handshake_t handshake;
} oh_pending_t;

typedef struct {
    int listen_fds[OH_MAX_LISTEN_FDS], n_listen_fds;
    oh_pending_t pending[OH_MAX_PENDING]; /* connected, and not yet through their greeting */
    int n_pending;
    int n_unusable; /* for which the process has no descriptors */
} oh_listener_t;

/* A door starts zeroed. */
onehop_status_t oh_listener_add_address(oh_listener_t *listener, oh_address_t *address);
void oh_listener_close(oh_listener_t *listener);

/* The next caller that knows `token`. At the deadline it gives ONEHOP_ERR_TIMEOUT, and leaves the message to you. */
onehop_status_t oh_listener_accept(oh_listener_t *listener, const oh_token_t *token, uint64_t deadline,
                                   oh_handshake_t *handshake, int *fd);

/* Connects and greets, trying again while the backlog is full. Fails as oh_connect does. */
bool oh_connect_with_handshake(const oh_address_t *address, const oh_token_t *token, int pe, int n_pes,
                               uint64_t deadline, int *fd);

#endif
