/* Accepting control connections. Each connection begins with a handshake that carries the job's token, and a connection
 * with a wrong token is closed. A connection is pending until its handshake is complete. When the table of pending
 * connections is full, the oldest is closed to make room. */
#ifndef ONEHOP_BOOTSTRAP_SOCKET_LISTENER_H
#define ONEHOP_BOOTSTRAP_SOCKET_LISTENER_H
#include "bootstrap/socket/socket.h"

/* Raise this when any message that PEs exchange changes. */
enum { OH_PROTOCOL_VERSION = 3 };

typedef struct {
    uint8_t bytes[16];
} oh_token_t;

typedef struct {
    oh_token_t token;
    int32_t pe, n_pes;
    uint64_t time_left; /* how much longer the connecting PE will wait */
} oh_handshake_t;

/* A pending connection is kept at least this long, however many other connections arrive. */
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
    oh_pending_t pending[OH_MAX_PENDING]; /* accepted, with a handshake that is not yet complete */
    int n_pending;
    int n_unusable; /* entries of `pending` for which the process has no file descriptors */
} oh_listener_t;

/* A listener starts zeroed. It can listen on a Unix and a TCP address at once. */
onehop_status_t oh_listener_add_address(oh_listener_t *listener, oh_address_t *address);
void oh_listener_close(oh_listener_t *listener);

/* Returns the next connection whose handshake has `token`. At the deadline it returns ONEHOP_ERR_TIMEOUT without
 * setting an error message. */
onehop_status_t oh_listener_accept(oh_listener_t *listener, const oh_token_t *token, uint64_t deadline,
                                   oh_handshake_t *handshake, int *fd);

/* Connects and sends the handshake, retrying while the listener's backlog is full. Fails as oh_connect does. */
bool oh_connect_with_handshake(const oh_address_t *address, const oh_token_t *token, int pe, int n_pes,
                               uint64_t deadline, int *fd);

#endif
