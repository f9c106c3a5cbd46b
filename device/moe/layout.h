/* What the host lays out for an MoE object. docs/guide/moe.md has the protocol. With T for max_tokens and K for top_k:
 *
 *   tables          [2 generations][source][chunk of 32 tokens][list]   which tokens a source sends, a bit each
 *   rows            [source][T]      dispatched rows, armed while empty
 *   returns         [T][K]           rows that come back over NVLink, likewise
 *   terms           [T][K]           what each of this PE's tokens waits for in the combine
 *   held            [source][T][K]   where the dispatch put each row that this PE received
 *   arrivals        [source]         with option stragglers, the calls that it has begun
 *
 * Across nodes, a source sends a token to one relay on each. A PE is the relay of the sources that it serves.
 *
 *   routes          [PE]
 *   staged_tables   [PE][chunk][list], and `tables_arrived` [source], which counts them
 *   staged_rows     [T]
 *   relay_dispatch_slots    [served][T]
 *   rows_arrived    [served][chunk]  the number of the last dispatch in which the chunk had a row
 *   rows_sent       [relay][chunk]   the same number, on the sender
 *   relay_combine_slots   [served][T][relay_slots_per_token], armed; and `relay_combine_sources` [served][T][K]
 *   staged_sums  [served][T]
 *   net_combine_slots     [T][K], and `net_chunks_arrived`, alike, which counts their pieces
 *   staged_chunks   [1 + served][chunk]  how much has been staged
 *   tickets         [PE][lane]       of the last request on each queue */
#ifndef ONEHOP_DEVICE_MOE_LAYOUT_H
#define ONEHOP_DEVICE_MOE_LAYOUT_H
#include <onehop/moe.h>

enum {
    OH_MOE_MAX_PES = 64,
    OH_MOE_MAX_TOP_K = 16,
    OH_MOE_MAX_HIDDEN = 1 << 18,
    OH_MOE_ROW_BITS = 18, /* of a row's number within an expert */
    OH_MOE_MAX_TOKENS = (1 << OH_MOE_ROW_BITS) / OH_MOE_MAX_PES,
    OH_MOE_MAX_EXPERTS = 1 << (32 - OH_MOE_ROW_BITS)
};

/* A dispatched row is its pieces, then a header of 16 bytes for each topk_slot of the top-k, then a note for each piece
 * and for the header. A returned row is its pieces, and with checksums then a word for each. */
enum { OH_MOE_CHUNK_BYTES = 512, OH_MOE_HEADER_BYTES = 16 * OH_MOE_MAX_TOP_K, OH_MOE_TRAILER_BYTES = 32 };

/* The tokens for this PE; those that it must relay; the source's `n_refused`, in the first chunk only; and for
 * expert-major output, the tokens for each local expert. */
enum { OH_MOE_LIST_OF_PE, OH_MOE_LIST_OF_RELAY, OH_MOE_LIST_OF_REFUSALS, OH_MOE_LIST_OF_EXPERTS };

typedef enum { OH_DISPATCH_SEND, OH_DISPATCH_RECEIVE, OH_COMBINE_SEND, OH_COMBINE_RECEIVE, OH_MOE_TURNS } oh_moe_turn_t;

/* In order of their deadlines. A PE that one of these waits for can itself be held up only in an earlier one, and so
 * the PE that is absent is named first. */
typedef enum {
    OH_MOE_AWAITED_ROW,
    OH_MOE_AWAITED_RELAYED_ROW,
    OH_MOE_AWAITED_RETURN,
    OH_MOE_AWAITED_NET_RETURN,
    OH_MOE_AWAITED_TABLE
} oh_moe_wait_t;

typedef enum {
    OH_MOE_TOO_MANY_TOKENS, /* `seen` is the count, and `expected` the limit */
    OH_MOE_OTHER_TOKENS,    /* `expected` is the dispatch's count */
    OH_MOE_WEIGHTS_TWICE,
    OH_MOE_NO_WEIGHTS,
    OH_MOE_PARTIAL_WARP, /* `seen` is the size of the block */
    OH_MOE_BAD_BUFFER,
    OH_MOE_TWO_AT_ONCE
} oh_moe_mistake_t;

/* The low bits of `turns` and `meetings` count the blocks that have come to the next. */
enum { OH_MOE_ARRIVAL_BITS = 16 };

typedef struct oh_moe_state {
    uint64_t turns, grid_syncs;
    uint64_t staged_table_parts;  /* of the tables for other nodes */
    uint32_t n_tokens, is_summed; /* of the dispatch: whether PEs return sums rather than experts' rows */
    uint32_t token_bound;         /* no token that came in the dispatch has this number or a higher one */
    uint32_t n_refused;           /* dispatches that the host has refused, and that the program may have skipped */
    uint64_t combine_refused_at;  /* the turns taken by then */
} oh_moe_state_t;

enum { OH_MOE_NO_LEADER = 0xff };

/* One topk_slot of a token's top-k. The ranks that share a returned row have the first of them as their leader. */
typedef struct oh_moe_combine_source {
    unsigned char pe, leader, slot, is_via_net;
    union {
        uint32_t chunks_due;  /* on the source: what `net_chunks_arrived` must reach */
        uint32_t return_slot; /* on a relay: the slot of the source that takes the sum */
    };
} oh_moe_combine_source_t;

#define OH_MOE_NO_ROW 0xffffffffu

typedef struct oh_moe_recv_meta {
    uint32_t row; /* of `expert_out`, for the first topk_slot that names each local expert */
    float weight;
    uint32_t slot, is_summed;
} oh_moe_recv_meta_t;

typedef struct oh_moe_route {
    unsigned char outbound_relay, outbound_index; /* of this PE, on that PE's node */
    unsigned char inbound_relay, inbound_index;   /* of that PE, on this node */
    unsigned char served_source;                  /* the source that this PE serves in this place */
    unsigned char send_order;                     /* the PEs of other nodes, and then those of this one */
    unsigned char unused[2];
} oh_moe_route_t;

#endif
