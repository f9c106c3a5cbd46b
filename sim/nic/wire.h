/* The network. A process claims a block of QP numbers by listening on a local socket that is named after the block, so
 * a number is all that it takes to find a QP. A link keeps its packets in order: requesters do the reordering. */
#ifndef GPUSIM_NIC_WIRE_H
#define GPUSIM_NIC_WIRE_H
#include "memory/bus.h"

#include <infiniband/verbs.h>
#include <poll.h>

enum { PIECE_BYTES = 16 << 10 };

/* How a QP was told to reach its peer. */
typedef struct {
    union ibv_gid source_gid, destination_gid;
    uint32_t source_qpn, destination_qpn, first_psn;
    uint16_t node, source_lid, destination_lid, pkey;
    uint8_t nic, is_roce, is_global, gid_type, hop_limit, mtu, reads_at_once, has_wrong_mac;
} route_t;

typedef enum { PACKET_REQUEST, PACKET_ANSWER, PACKET_REFUSAL, PACKET_LOSS, PACKET_GREETING } packet_kind_t;

/* Of an atomic. A compare-swap compares and replaces the bits of its masks. An add carries out of no bit of `mask`. */
typedef struct {
    uint64_t value, mask, comparand, compare_mask;
} operands_t;

/* One piece of a request. An answer repeats it, and the payload of a refusal or a loss says why. */
typedef struct {
    route_t route;
    uint8_t kind, opcode, syndrome, is_ordered;
    uint32_t payload_bytes;
    uint32_t resets; /* of the requester's QP */
    uint32_t rkey, length, offset, size;
    uint64_t index, address;
    operands_t operands;
    cause_t cause;
    uint64_t stamp;
    char payload[];
} packet_t;

typedef struct {
    char *bytes;
    size_t start, end, capacity;
} backlog_t;

typedef struct link {
    int fd;         /* -1 within the process */
    uint32_t block; /* of the peer's QP numbers; 0 if the peer connected */
    bool is_listener, is_broken;
    size_t unanswered; /* bytes */
    backlog_t in, out;
    struct link *next;
} link_t;

/* Returns 0, with errno set, if no block of numbers can be claimed. */
uint32_t wire_new_qpn(void);

/* A link that is broken from the start if no process has that number. It lasts until wire_close. */
link_t *wire_link_to(uint32_t qpn);

/* Makes room for a packet, which wire_send then queues. */
packet_t *wire_draft(link_t *link, size_t most_payload);
void wire_send(link_t *link, const packet_t *packet);

/* Sends what is queued, and delivers what stays in the process. Returns whether there was any of the latter. */
bool wire_flush(void);

/* For the NIC's thread: lists the sockets after `first` entries of a growing array, and then serves those that poll
 * marked. */
size_t wire_list_sockets(struct pollfd **sockets, size_t first);
void wire_serve(const struct pollfd *sockets, size_t count);

void wire_close(void);

#endif
