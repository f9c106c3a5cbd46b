/* Binding, accepting, connecting and transferring on Unix and TCP sockets. */
#include "bootstrap/socket/socket.h"

#include "base/deadline.h"
#include "base/error.h"
#include "base/system.h"

#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct {
    union {
        struct sockaddr any;
        struct sockaddr_un local;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t length;
} native_address_t;

oh_address_text_t oh_address_text(const oh_address_t *address)
{
    oh_address_text_t shown = {"@onehop-"};
    if (address->family == AF_UNIX) {
        for (size_t i = 0; i < sizeof address->bytes; i++)
            snprintf(shown.text + strlen(shown.text), 3, "%02x", address->bytes[i]);
        return shown;
    }
    char host[INET6_ADDRSTRLEN] = "?";
    inet_ntop(address->family, address->bytes, host, sizeof host);
    snprintf(shown.text, sizeof shown.text, "%s port %u", host, ntohs(address->port));
    return shown;
}

static native_address_t to_native(const oh_address_t *address)
{
    native_address_t native;
    memset(&native, 0, sizeof native);
    native.any.sa_family = address->family;
    if (address->family == AF_UNIX) {
        oh_address_text_t name = oh_address_text(address);
        memcpy(native.local.sun_path + 1, name.text + 1, strlen(name.text + 1));
        native.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(name.text));
    } else if (address->family == AF_INET) {
        native.v4.sin_port = address->port;
        memcpy(&native.v4.sin_addr, address->bytes, sizeof native.v4.sin_addr);
        native.length = sizeof native.v4;
    } else {
        native.v6.sin6_port = address->port;
        memcpy(&native.v6.sin6_addr, address->bytes, sizeof native.v6.sin6_addr);
        native.length = sizeof native.v6;
    }
    return native;
}

static void enable(int fd, int level, int option)
{
    const int on = 1;
    setsockopt(fd, level, option, &on, sizeof on);
}

/* A forked child closes the socket, unless the socket only reserves a port: the child may be the PE that listens
 * there. */
static int new_socket(int family, bool stays_in_child)
{
    oh_block_forks();
    int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    oh_unblock_forks_with(stays_in_child ? -1 : fd);
    if (fd >= 0 && family != AF_UNIX)
        enable(fd, IPPROTO_TCP, TCP_NODELAY); /* accepted sockets inherit it */
    return fd;
}

/* Any user of the host can connect to or bind an abstract name, so both ends check the peer's user id. TCP has only the
 * job's token. */
static bool peer_may_be_ours(int fd)
{
    int family = AF_UNIX;
    socklen_t length = sizeof family;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &family, &length);
    struct ucred peer;
    length = sizeof peer;
    return family != AF_UNIX || (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &length) == 0 && peer.uid == geteuid());
}

static onehop_status_t fail_at(const char *verb, const oh_address_t *address, int *fd)
{
    char action[96];
    oh_close(fd);
    snprintf(action, sizeof action, "%s %s", verb, oh_address_text(address).text);
    return OH_SYSTEM_ERROR(action);
}

static onehop_status_t bind_new_socket(oh_address_t *address, bool stays_in_child, int *fd)
{
    native_address_t native = to_native(address);
    *fd = new_socket(address->family, stays_in_child);
    if (*fd >= 0 && address->family != AF_UNIX)
        enable(*fd, SOL_SOCKET, SO_REUSEPORT);
    if (*fd < 0 || bind(*fd, &native.any, native.length) != 0 || getsockname(*fd, &native.any, &native.length) != 0)
        return fail_at("bind a socket to", address, fd);
    if (address->family != AF_UNIX)
        address->port = address->family == AF_INET ? native.v4.sin_port : native.v6.sin6_port;
    return ONEHOP_OK;
}

onehop_status_t oh_bind(oh_address_t *address, int *fd)
{
    return bind_new_socket(address, true, fd);
}

onehop_status_t oh_listen(oh_address_t *address, int *fd)
{
    OH_TRY(bind_new_socket(address, false, fd));
    return listen(*fd, SOMAXCONN) == 0 ? ONEHOP_OK : fail_at("listen on", address, fd);
}

onehop_status_t oh_accept(int listen_fd, int *fd)
{
    oh_block_forks();
    *fd = oh_unblock_forks_with(accept4(listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC));
    if (*fd < 0 && (errno == EMFILE || errno == ENFILE))
        return OH_SYSTEM_ERROR("accept a control connection");
    if (*fd >= 0 && !peer_may_be_ours(*fd))
        oh_close(fd);
    return ONEHOP_OK;
}

static bool await(int fd, short event, uint64_t deadline)
{
    struct pollfd poll_fds = {.fd = fd, .events = event};
    while (poll(&poll_fds, 1, oh_poll_timeout(deadline)) <= 0)
        if (oh_expired(deadline)) {
            errno = ETIMEDOUT;
            return false;
        }
    return true;
}

static bool finish_connecting(int fd, uint64_t deadline)
{
    int error = 0;
    socklen_t length = sizeof error;
    if (!await(fd, POLLOUT, deadline) || getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &length) != 0)
        return false;
    errno = error;
    return error == 0;
}

bool oh_connect(const oh_address_t *address, uint64_t deadline, int *fd)
{
    native_address_t native = to_native(address);
    *fd = new_socket(address->family, false);
    if (*fd < 0)
        return false;
    if (connect(*fd, &native.any, native.length) == 0 || (errno == EINPROGRESS && finish_connecting(*fd, deadline))) {
        if (peer_may_be_ours(*fd))
            return true;
        errno = EACCES;
    }
    oh_close(fd);
    return false;
}

static bool transfer_all(int fd, short event, char *data, size_t bytes, uint64_t deadline)
{
    while (bytes) {
        ssize_t moved = event == POLLOUT ? send(fd, data, bytes, MSG_NOSIGNAL) : recv(fd, data, bytes, 0);
        if (moved > 0) {
            data += moved;
            bytes -= (size_t)moved;
        } else if (moved == 0) {
            errno = ECONNRESET;
            return false;
        } else if ((errno != EAGAIN && errno != EINTR) || !await(fd, event, deadline)) {
            return false;
        }
    }
    return true;
}

bool oh_await_input(int fd, uint64_t deadline)
{
    return await(fd, POLLIN, deadline);
}

bool oh_send_all(int fd, const void *data, size_t bytes, uint64_t deadline)
{
    return transfer_all(fd, POLLOUT, (char *)data, bytes, deadline);
}

bool oh_receive_all(int fd, void *data, size_t bytes, uint64_t deadline)
{
    return transfer_all(fd, POLLIN, data, bytes, deadline);
}
