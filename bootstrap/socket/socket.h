/* Non-blocking stream sockets with deadlines. Within a host they are Unix sockets in the abstract namespace, which
 * leave no file behind; between hosts, TCP. */
#ifndef ONEHOP_BOOTSTRAP_SOCKET_SOCKET_H
#define ONEHOP_BOOTSTRAP_SOCKET_SOCKET_H
#include <onehop/types.h>
#include <stdbool.h>

typedef struct {
    uint16_t family;   /* AF_UNIX, AF_INET or AF_INET6; 0 for no address */
    uint16_t port;     /* in network order */
    uint8_t bytes[16]; /* the IP address, or the random part of the socket's name */
} oh_address_t;

typedef struct {
    char text[64];
} oh_address_text_t;

oh_address_text_t oh_address_text(const oh_address_t *address);

/* An address of the interface `name`, with no port. "" or "auto" takes the first interface that is up, and prefers one
 * that is neither loopback nor a container bridge. */
onehop_status_t oh_interface_address(const char *name, oh_address_t *address);
onehop_status_t oh_loopback_address(oh_address_t *address);

/* Binds a new socket. A TCP port of 0 is replaced by the port that the kernel chose. Other sockets of this user may
 * bind that port too. */
onehop_status_t oh_bind(oh_address_t *address, int *fd);
onehop_status_t oh_listen(oh_address_t *address, int *fd);

/* Accepts a connection, or sets `*fd` to -1 if none is waiting or a Unix socket's peer is another user. Fails only if
 * the process is out of file descriptors. */
onehop_status_t oh_accept(int listen_fd, int *fd);

/* These four set errno but no error message, since only the caller knows which PE is at the other end. ETIMEDOUT means
 * the deadline, ECONNRESET the end of the stream, and EACCES a listener of another user. */
bool oh_connect(const oh_address_t *address, uint64_t deadline, int *fd);
bool oh_await_input(int fd, uint64_t deadline);
bool oh_send_all(int fd, const void *data, size_t bytes, uint64_t deadline);
bool oh_receive_all(int fd, void *data, size_t bytes, uint64_t deadline);

#endif
