/* What the host and the kernels share about the rail protocol: its scratch. docs/internals/rails.md has the diagram. */
#ifndef ONEHOP_DEVICE_PROTOCOL_RAIL_LAYOUT_H
#define ONEHOP_DEVICE_PROTOCOL_RAIL_LAYOUT_H
#include "../../collective/layout.h"

#include <stdbool.h>

/* Items of a leg are counted in 15 bits; see oh_divisor. */
enum { OH_MAX_RAIL_TRACKS = 64, OH_MAX_RAIL_LEG_BYTES = 256 << 10 };

/* A track's Lamport slots: those towards the owners, for each parity, and those back from them. */
enum { OH_RAIL_LEGS = 3 };

/* A member of the team. The table lists them domain by domain. */
typedef struct {
    int32_t heap_distance; /* in units of OH_HEAP_SPACING; only for members of this PE's domain */
    int32_t pe;
    uint16_t domain, index, domain_size, unused; /* `index` counts within the domain */
} oh_rail_member_t;

/* The PE of one domain that is on this PE's rail. */
typedef struct {
    int32_t world_pe, pe;
    uint32_t domain_size, unused;
} oh_rail_peer_t;

typedef struct {
    uint32_t epoch;  /* steps so far; it gives the tag and the parity */
    uint32_t n_bare; /* the bare messages that each PE of the rail has sent in those steps */
} oh_rail_track_t;

/* For each track and domain. */
typedef struct {
    uint64_t arrived;     /* bare messages from that domain; its NIC adds 1 after each */
    uint64_t wqe_ends[2]; /* by parity: the last write to that domain, until it is known to be complete; or 0 */
    uint64_t unused;
} oh_rail_link_t;

/* The pointers and sizes are the same on all members. */
typedef struct {
    oh_lamport_scratch_t lamport; /* only `slots`, which are [track][leg], and `leg_bytes`, a quarter of them all */
    char *messages;               /* [track][parity][domain]: a send slot, a slot for bare bytes, and one for packets */
    oh_rail_track_t *tracks;
    oh_rail_link_t *links;
    const oh_rail_member_t *members;
    const oh_rail_peer_t *peers;
    uint32_t n_tracks; /* 0 in one domain, with option checksums, or if the scratch is too small */
    uint32_t leg_bytes, bare_bytes, tagged_bytes;
    uint32_t largest_domain;
    oh_domains_t domains;
    bool has_narrow_sums; /* option partial_sums is 16-bit */
} oh_rail_scratch_t;

#endif
