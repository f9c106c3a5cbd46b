/* What the host lays out in device memory for the device API to read. docs/internals/handle.md has a diagram. */
#ifndef ONEHOP_DEVICE_LAYOUT_H
#define ONEHOP_DEVICE_LAYOUT_H
#include <onehop/types.h>

/* The host and the kernel each add their layout version to a PE's number. If the versions differ, no PE is in the near
 * run, and every access takes the slow path, which reports the mismatch. So the fast path checks the version at no
 * cost. This holds for versions up to 255, and for every PE number, valid or not, within 2^23 of 0. */
#define OH_NEAR_ORIGIN(pe) ((uint32_t)(pe) + ((uint32_t)ONEHOP_LAYOUT_VERSION << 24))

/* Mapped heaps lie a multiple of 4 GiB apart, so a peer's address differs from this PE's only in its upper half. */
#define OH_HEAP_SPACING ((uint64_t)1 << 32)

/* The `heap_offset` of a PE whose heap is not mapped here. No distance between heaps is odd. */
enum { OH_NOT_MAPPED = 1 };

/* A team has a barrier slot for each channel and PE. Stream-ordered barriers use one more channel, after the last. */
typedef struct oh_barrier_slot {
    uint64_t peer_arrivals; /* the barriers that the slot's PE has arrived at; only that PE writes it */
    /* The count that this PE last sent to the slot's PE. With a copy for each peer, the threads of a group can send
     * without synchronising. */
    uint64_t own_arrivals;
} oh_barrier_slot_t;

/* The bits of a handle's `diagnostics`: options stragglers and checksums. */
enum { OH_TIMES_WAITS = 1, OH_CHECKS_DATA = 2 };

/* This PE's place among the team's NVLink domains, which are in the order of their first members. */
typedef struct {
    int32_t first, size; /* of this PE's domain, in OH_MEMBERS_BY_DOMAIN */
    int32_t local_index; /* this PE's index in its domain */
    int32_t domain;      /* the index of this PE's domain */
    int32_t n_owners;    /* the smallest domain's size: the first `n_owners` members of each domain own a shard */
} oh_domains_t;

/* The part of a team that is too large or too seldom read for the handle. It starts the team's scratch, and the three
 * tables below follow it. The host writes all of them once, so kernels may read them with __ldg. */
typedef struct oh_team_descriptor {
    uint64_t heap, heap_bytes;      /* the range of this PE's symmetric addresses, annex included */
    struct oh_checksums *checksums; /* [LL buffer][PE], with the stream-ordered buffers last; NULL without the option */
    oh_domains_t domains;
    uint32_t reserved[5];
} oh_team_descriptor_t;

/* A handle's `reach`: which members in different NVLink domains reach each other's NICs, from best to worst. Members
 * are counterparts if they have the same `local_index`. */
typedef enum {
    OH_ALL_MEET,
    OH_BY_DETOURS,  /* counterparts do, and the domains have equal sizes */
    OH_ALONG_RAILS, /* counterparts that own a shard do */
    OH_RAILS_CROSSED
} oh_rail_reach_t;

/* The way between this PE and a peer. This PE writes to `there`, in the place of the sender `here`. The peer's messages
 * land on `here`, in the place of the sender `there`. Without a detour, they are the peer and this PE. */
typedef struct {
    unsigned short there; /* this PE's counterpart in the peer's domain */
    unsigned short here;  /* the peer's counterpart in this PE's domain */
} oh_detour_t;

typedef struct {
    int64_t heap_offset; /* from this PE's heap to the member's, or OH_NOT_MAPPED */
    int32_t world_pe;
    oh_detour_t detour;
} oh_peer_entry_t;

/* The peer table has an entry for each member. It directly follows the descriptor, so reading an entry takes one load.
 * The constant is added last, which lets the compiler fold it into that load. */
#define OH_PEER_ENTRY(descriptor, pe)                                                                                  \
    ((const oh_peer_entry_t *)(descriptor) + (pe) + sizeof(oh_team_descriptor_t) / sizeof(oh_peer_entry_t))

/* The members, domain by domain. The first member of every domain but the first has OH_STARTS_DOMAIN set. */
#define OH_MEMBERS_BY_DOMAIN(descriptor, n_pes) ((const int32_t *)OH_PEER_ENTRY(descriptor, (uint32_t)(n_pes)))
enum { OH_STARTS_DOMAIN = 1 << 30 };

/* This PE's rail, if this PE owns a shard: from each domain, the member with this PE's `local_index`. */
#define OH_RAIL_MEMBERS(descriptor, n_pes) (OH_MEMBERS_BY_DOMAIN(descriptor, n_pes) + (uint32_t)(n_pes))

#define OH_DESCRIPTOR_AND_TABLES_BYTES(n_pes)                                                                          \
    (sizeof(oh_team_descriptor_t) + (uint32_t)(n_pes) * (sizeof(oh_peer_entry_t) + 2 * sizeof(int32_t)))

#endif
