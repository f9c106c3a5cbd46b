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
    uint64_t patience; /* how much longer the caller will wait */
} oh_greeting_t;

/* For so long after it has connected, a silent caller keeps its place however many others come. */
#define OH_DOOR_GRACE (OH_SECOND / 4)

enum { OH_DOOR_LISTENERS = 2, OH_DOOR_CALLERS = 128 };

typedef struct {
    int fd;
    size_t received;
    uint64_t since;
    oh_greeting_t greeting;
} oh_caller_t;

typedef struct {
    int listeners[OH_DOOR_LISTENERS], n_listeners;
    oh_caller_t callers[OH_DOOR_CALLERS]; /* connected, and not yet through their greeting */
    int n_callers;
    int n_lost_places; /* for which the process has no descriptors */
} oh_door_t;

/* A door starts zeroed. */
onehop_status_t oh_door_listen(oh_door_t *door, oh_address_t *address);
void oh_door_close(oh_door_t *door);

/* The next caller that knows `token`. At the deadline it gives ONEHOP_ERR_TIMEOUT, and leaves the message to you. */
onehop_status_t oh_door_admit(oh_door_t *door, const oh_token_t *token, uint64_t deadline, oh_greeting_t *greeting,
                              int *fd);

/* Connects and greets, trying again while the backlog is full. Fails as oh_connect does. */
bool oh_knock(const oh_address_t *address, const oh_token_t *token, int pe, int n_pes, uint64_t deadline, int *fd);

#endif
