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

/* An address of the interface `name`, with no port. "" or "auto" takes the first that is up and not virtual. */
onehop_status_t oh_interface_address(const char *name, oh_address_t *address);
onehop_status_t oh_loopback_address(oh_address_t *address);

/* Binds; a TCP port of 0 is replaced by the one chosen. Others of this user may bind that port too. */
onehop_status_t oh_bind(oh_address_t *address, int *fd);
onehop_status_t oh_listen(oh_address_t *address, int *fd);

/* The next connection of this user, or -1 if there is none now. Fails only if the process is out of descriptors. */
onehop_status_t oh_accept(int listen_fd, int *fd);

/* These set errno and no message, since only the caller knows whom it was talking to. ETIMEDOUT is the deadline,
 * ECONNRESET the end of the stream, and EACCES a listener of another user. */
bool oh_connect(const oh_address_t *address, uint64_t deadline, int *fd);
bool oh_await_input(int fd, uint64_t deadline);
bool oh_send_all(int fd, const void *data, size_t bytes, uint64_t deadline);
bool oh_receive_all(int fd, void *data, size_t bytes, uint64_t deadline);

#endif
