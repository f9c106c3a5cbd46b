/* The layout of an MoE object's scratch, which the host and the kernels share. docs/internals/moe.md has the protocol
 * and its diagrams. A source is the PE that dispatches a token, and a token group is 32 consecutive tokens of one
 * source. With T for max_tokens and K for top_k, the areas are:
 *
 *   tables                 [parity][source][token group][list]: the routing tables, with a bit for each token
 *   dispatch_slots         [source][T]: dispatched rows. An empty slot holds the sentinel.
 *   combine_slots          [T][K]: rows that return over NVLink. An empty slot holds the sentinel.
 *   combine_sources        [T][K]: the PEs from which each of this PE's tokens gets rows back
 *   recv_meta              [source][T][K]: where the dispatch put each row that this PE received
 *   calls_begun            [PE]: with the option `stragglers`, how many calls each PE has begun
 *
 * Across nodes, a source sends a token to one PE of each node, its relay there. A relay is said to serve its sources,
 * and [served] is a source's index among them. A team that spans nodes has these areas too:
 *
 *   routes                 [PE]: the relays, in both directions
 *   staged_tables          [PE][token group][list]: outgoing tables, where the NIC reads them
 *   tables_arrived         [source]: how many tables have arrived from the source
 *   staged_rows            [T]: outgoing rows, where the NIC reads them
 *   relay_dispatch_slots   [served][T]: rows that the NIC has delivered to this relay
 *   rows_arrived           [served][token group]: 1 + the last round in which rows of the group arrived
 *   rows_sent              [relay][token group]: the sender's copy of the relay's `rows_arrived`
 *   relay_combine_slots    [served][T][relay_slots_per_token]: sums from the node's PEs, or else the sentinel
 *   relay_combine_sources  [served][T][K]: the PEs from which the relay expects those sums
 *   staged_sums            [served][T]: the node's total for each token, where the NIC reads it
 *   net_combine_slots      [place][T][K]: rows that return over the network
 *   net_chunks_arrived     [place][T][K]: how many chunks each of the `net_combine_slots` has received, in all rounds
 *   net_chunks_due         [place][T][K]: how many are due to this PE's slots, on the PE of each place
 *   staged_chunks          [1 + served][token group]: how much of the group has been staged so far
 *   wqe_ends               [PE][QP]: the `wqe_end` of the object's last post on each queue pair
 *
 * With detours (device/detour.cuh), a PE also receives for the others of its node. Each of them then has a place, and
 * `tables` is followed by a second set, in which the NIC's tables land. Without detours there is only place 0. */
#ifndef ONEHOP_DEVICE_MOE_LAYOUT_H
#define ONEHOP_DEVICE_MOE_LAYOUT_H
#include <onehop/moe.h>

enum {
    OH_MOE_MAX_PES = 64,
    OH_MOE_MAX_TOP_K = 16,
    OH_MOE_MAX_HIDDEN = 1 << 18,
    OH_MOE_ROW_BITS = 18, /* the bits of a row's index within one expert's rows */
    OH_MOE_MAX_TOKENS = (1 << OH_MOE_ROW_BITS) / OH_MOE_MAX_PES,
    OH_MOE_MAX_EXPERTS = 1 << (32 - OH_MOE_ROW_BITS)
};

/* A dispatch slot holds the row's chunks, then a header of 16 bytes for each top-k slot, then a trailer for each chunk
 * and one for the header. A combine slot holds the row's chunks, and with the option `checksums` then one word for each
 * chunk. */
enum { OH_MOE_CHUNK_BYTES = 512, OH_MOE_HEADER_BYTES = 16 * OH_MOE_MAX_TOP_K, OH_MOE_TRAILER_BYTES = 32 };

/* The lists of a routing table, as its receiver sees them:
 *
 *   OF_PE        the tokens that have an expert on the receiver
 *   OF_RELAY     the tokens that the receiver must relay
 *   OF_REFUSALS  no tokens, but the source's `n_refused`; only in the first token group
 *   OF_EXPERTS   and all later lists: the tokens for each local expert; only for the expert-major layout */
enum { OH_MOE_LIST_OF_PE, OH_MOE_LIST_OF_RELAY, OH_MOE_LIST_OF_REFUSALS, OH_MOE_LIST_OF_EXPERTS };

/* The four phases of a round, in the order in which an object must run them. */
typedef enum { OH_DISPATCH_SEND, OH_DISPATCH_RECEIVE, OH_COMBINE_SEND, OH_COMBINE_RECEIVE, OH_MOE_TURNS } oh_moe_turn_t;

/* What a wait is for, from the shortest deadline to the longest. A live PE that keeps one of these waits going can
 * itself be stuck only in a wait that comes earlier in this list. So the first wait to time out names the absent PE. */
typedef enum {
    OH_MOE_AWAITED_ROW,
    OH_MOE_AWAITED_RELAYED_ROW,
    OH_MOE_AWAITED_RETURN,
    OH_MOE_AWAITED_NET_RETURN,
    OH_MOE_AWAITED_TABLE
} oh_moe_wait_t;

/* The `detail` of an OH_BAD_MOE_CALL incident. `seen` and `expected` are fields of the incident. */
typedef enum {
    OH_MOE_TOO_MANY_TOKENS, /* `seen` is the count, and `expected` the limit */
    OH_MOE_OTHER_TOKENS,    /* a combine's n_tokens is not its dispatch's, which is `expected` */
    OH_MOE_WEIGHTS_TWICE,
    OH_MOE_NO_WEIGHTS,
    OH_MOE_PARTIAL_WARP, /* `seen` is the size of the block */
    OH_MOE_BAD_BUFFER,
    OH_MOE_TWO_AT_ONCE
} oh_moe_mistake_t;

/* The low bits of `turns` and `grid_syncs` count the blocks that have arrived. The last block clears them, and advances
 * the count in the high bits. */
enum { OH_MOE_ARRIVAL_BITS = 16 };

typedef struct oh_moe_state {
    uint64_t turns, grid_syncs;   /* phases begun, and grid barriers passed */
    uint64_t staged_table_parts;  /* how many parts of `staged_tables` this dispatch has written */
    uint32_t n_tokens, is_summed; /* of the last dispatch; `is_summed`: PEs return sums, not experts' rows */
    uint32_t token_bound;         /* 1 + the highest token index that the last dispatch received or relayed */
    uint32_t n_refused;           /* dispatches that the host has refused, and that the program may have skipped */
    uint64_t combine_refused_at;  /* the phases begun when the host last refused a combine */
} oh_moe_state_t;

enum { OH_MOE_NO_LEADER = 0xff };

/* Where the result for one top-k slot of a token comes from. Several top-k slots can share one returned row. The first
 * of them is their leader, and only the leader's row is awaited. */
typedef struct oh_moe_combine_source {
    /* `pe` sends the row, into the token's combine slot `slot`. `leader` is a top-k slot, or OH_MOE_NO_LEADER if no row
     * is due. */
    unsigned char pe, leader, slot, is_via_net;
    union {
        uint32_t chunks_due;  /* on the source: the value that `net_chunks_arrived` must reach */
        uint32_t return_slot; /* on a relay: the source's combine slot for the node's total */
    };
} oh_moe_combine_source_t;

#define OH_MOE_NO_ROW 0xffffffffu

/* What a dispatch records about one top-k slot of a received token, so that the combine can send the result back. */
typedef struct oh_moe_recv_meta {
    uint32_t row; /* in `expert_out`; OH_MOE_NO_ROW unless this is the first top-k slot to use the row */
    float weight;
    uint32_t slot, is_summed; /* `slot` is the token's combine slot on the source, or on its relay */
} oh_moe_recv_meta_t;

/* Entry p of `routes`. A served index is a source's position among all the sources that its relay serves. On a
 * detour, `outbound_index` and `landed_index` are those of the sender in whose place the rows land. */
typedef struct oh_moe_route {
    unsigned char outbound_relay, outbound_index; /* this PE's relay on p's node, and this PE's served index */
    unsigned char inbound_relay, inbound_index;   /* p's relay on this node, and p's served index */
    unsigned char served_source, landed_index;    /* the p-th source that this PE serves, and where its rows land */
    unsigned char send_order;                     /* the p-th PE of the team, counting other nodes first */
    unsigned char place;                          /* p's part of the `net_combine_slots` of each PE of its node */
} oh_moe_route_t;

#endif
