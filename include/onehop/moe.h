/* Dispatch and combine for a mixture of experts (MoE). A dispatch sends each token's row to the PEs that have its
 * experts, and a combine brings the experts' results back and adds them. Expert e lives on PE e / (n_experts / n_pes).
 * The rules of onehop.h apply, and docs/guide/moe.md is the guide.
 *
 * Objects.   An onehop_moe_t carries one dispatch at a time, until its combine. Each object has its own scratch, so the
 *            calls of several objects on one team may overlap.
 * Turns.     Every PE calls dispatch, then combine, then dispatch again, also when it has no tokens. Each is either one
 *            call, or a call for its SEND phase and then one for its RECV phase. A SEND phase waits for no peer. A call
 *            out of turn fails the world with ONEHOP_ERR_INVALID. PEs may differ in their number of tokens, in whether
 *            they split a call into phases, and in which call they give their weights to.
 * Buffers.   A buffer may be any memory that the GPU can use. Rows must be aligned to 16 bytes, and other arrays to
 *            their element. An output must overlap no other buffer of the call. A phase ignores the fields of the other
 *            phase. With n_tokens 0, the arrays that have n_tokens rows may be NULL.
 * Failure.   When the world fails, a dispatch writes counts of zero, and `no_expert` to the `recv_ids` of each missing
 *            row. A combine writes NaN to each output that lacks a contribution. */
#ifndef ONEHOP_MOE_H
#define ONEHOP_MOE_H
#ifdef __CUDACC_RTC__
#include <onehop/types.h>
#else
#include <onehop.h>
#endif
#ifdef __cplusplus
extern "C" {
#endif

typedef struct onehop_moe onehop_moe_t;

/* The part of a dispatch or a combine that one call runs. */
typedef enum { ONEHOP_MOE_BOTH = 0, ONEHOP_MOE_SEND = 1, ONEHOP_MOE_RECV = 2 } onehop_moe_phase_t;

/* The format of FP8 scales. Each 128 elements share a scale, and a reader multiplies the elements by it. */
typedef enum {
    ONEHOP_MOE_SCALE_FP32 = 0, /* max(largest magnitude, 1e-4) / 448 */
    ONEHOP_MOE_SCALE_POW2 = 1, /* the FP32 scale, rounded up to a power of two */
    ONEHOP_MOE_SCALE_UE8M0 = 2 /* the POW2 scale's exponent byte; four share an int32_t, the first in its low byte */
} onehop_moe_scale_t;

/* How a dispatch arranges the rows that a PE receives. */
typedef enum {
    ONEHOP_MOE_EXPERT_MAJOR = 0, /* grouped by local expert: a row for each token and each of its local experts */
    ONEHOP_MOE_RANK_MAJOR = 1    /* grouped by source PE: a row for each token, with its ids and weights */
} onehop_moe_layout_t;

/* All PEs must pass the same values, except in `ids_dtype`, `max_sms` and `no_expert`. */
typedef struct {
    size_t size;
    /* n_experts:  the experts of the whole team; a multiple of the team's PEs, up to 16,384.
     * top_k:      the experts that a token names; up to 16.
     * hidden:     the elements of a row; a multiple of 8, or for FP8 of 128, up to 262,144.
     * max_tokens: the most tokens that one PE dispatches in one call; up to 4,096. */
    int n_experts, top_k, hidden, max_tokens;
    onehop_dtype_t dispatch_dtype;   /* the type in which rows arrive: BF16 (default) or FP8_E4M3 */
    onehop_dtype_t ids_dtype;        /* the type of `topk_ids`: I64 (default) or I32 */
    onehop_moe_scale_t scale_format; /* must be 0 for BF16 */
    onehop_moe_layout_t layout;
    int max_sms;       /* the most SMs that a call occupies; by default all */
    int direct;        /* 1: over the network, send a token to each PE rather than once to each node */
    int expert_buffer; /* 1: also allocate the buffer of onehop_moe_expert_buffer, from the heap */
    int no_expert;     /* the value in `recv_ids` that means no local expert; by default -1 */
} onehop_moe_config_t;

/* The arguments of a dispatch. In the shapes below, `rows` is n_pes * max_tokens. `scales` counts the 4-byte words
 * of one row's scales: hidden / 128, or for UE8M0 a quarter of that, rounded up. */
typedef struct {
    size_t size;
    onehop_moe_phase_t phase;
    /* The SEND phase reads these fields. */
    int n_tokens;              /* from 0 to max_tokens */
    const void *x;             /* [n_tokens, hidden]: BF16, or FP8 if `x_scales` is given */
    const void *topk_ids;      /* [n_tokens, top_k]; -1 selects nothing. An expert named twice gets one row. */
    const float *topk_weights; /* [n_tokens, top_k], or NULL if the combine gets the weights */
    /* The RECV phase writes these buffers, and leaves the rows beyond the counts unchanged. Rows are in order of source
     * PE, then token.
     *                       Expert-major                     Rank-major */
    void *recv_x;         /* [local experts, rows, hidden]    [n_pes, max_tokens, hidden] */
    void *recv_scales;    /* [local experts, scales, rows]    [n_pes, max_tokens, scales]; FP8 only */
    int32_t *recv_counts; /* [local experts]                  [n_pes]: how many rows of each are valid */

    const void *x_scales; /* SEND: [n_tokens, scales] in `scale_format`, if `x` is already FP8; else NULL */

    /* The RECV phase writes each of these buffers that is not NULL. The last two must be NULL for expert-major. */
    int32_t *recv_sources; /* one for each row of `recv_x`: its source PE * max_tokens + its token */
    int32_t *recv_ids;     /* [rows, top_k]: local expert ids; `no_expert` for other PEs' experts and unused rows */
    float *recv_weights;   /* [rows, top_k]: 0 for other PEs' experts; 1 if the source gave no weights */
} onehop_moe_dispatch_t;

/* The arguments of a combine. A token's result is the weighted sum of its experts' rows, added in FP32.
 *
 * If the dispatch had the weights, each PE rounds its part of the sum to BF16 before it returns it, and across the
 * network so does each node. If the combine has the weights, every expert's row returns, and the sum is rounded once.
 * For the rank-major layout the caller weights the rows, and the combine only adds them. */
typedef struct {
    size_t size;
    onehop_moe_phase_t phase;
    int n_tokens;              /* RECV: must equal the `n_tokens` of the dispatch */
    const void *expert_out;    /* SEND: BF16, laid out as `recv_x`; it must not change until RECV has ended */
    const float *topk_weights; /* RECV: [n_tokens, top_k]; NULL if the dispatch had them, and for rank-major */
    void *out;                 /* RECV: BF16 [n_tokens, hidden] */
} onehop_moe_combine_t;

/* Private to the library. device/moe/layout.h says what the scratch areas hold. */
struct onehop_moe_internal {
    uint32_t n_experts, n_local_experts, inverse_n_local_experts, top_k, max_tokens;
    uint32_t n_token_groups, n_lists;                          /* the shape of a routing table */
    uint32_t dispatch_bytes, dispatch_chunks, dispatch_stride; /* a dispatched row, and the size of its slot */
    uint32_t combine_bytes, combine_chunks, combine_stride;    /* a returned row, and the size of its slot */
    uint32_t n_scales, n_served, relay_slots_per_token;        /* n_served: the sources that this PE relays for */
    uint32_t object_number, unused;                            /* names the object in the flight record */
    int32_t no_expert;
    unsigned char scale_format, id_words, is_rank_major, has_checksums;
    uint64_t nvlink_pes, forward_pes; /* masks: the PEs of this NVLink domain, and those that this PE relays to */
    struct oh_moe_state *state;
    uint64_t *tables, *calls_begun;
    char *dispatch_slots, *combine_slots;
    struct oh_moe_combine_source *combine_sources;
    struct oh_moe_recv_meta *recv_meta;
    /* The remaining areas are NULL if the team is within one NVLink domain. */
    const struct oh_moe_route *routes;
    uint64_t *staged_tables, *tables_arrived, *rows_sent, *rows_arrived, *net_chunks_arrived, *wqe_ends;
    char *staged_rows, *relay_dispatch_slots, *relay_combine_slots, *staged_sums, *net_combine_slots;
    struct oh_moe_combine_source *relay_combine_sources;
    uint32_t *staged_chunks, *net_chunks_due;
};

/* An object's handle for kernels; see <onehop/moe.cuh>. Only `dev`, the handle of the object's team, is public. */
typedef struct {
    onehop_dev_t dev;
    struct onehop_moe_internal internal;
} onehop_moe_dev_t;

#ifndef __CUDACC_RTC__
#pragma GCC visibility push(default)

/* Collective. Creates an MoE object on `team`, with its scratch in the heap. When the call returns, the object is ready
 * on every PE.
 *
 * All PEs get the same error: ONEHOP_ERR_INVALID for a bad field on any PE, ONEHOP_ERR_MISMATCH if their configurations
 * differ, ONEHOP_ERR_NOMEM if the heap is too small, and ONEHOP_ERR_UNSUPPORTED for a team of more than 64 PEs. */
onehop_status_t onehop_moe_create(onehop_team_t *team, const onehop_moe_config_t *config, onehop_moe_t **moe);

/* Collective, and ordered on `stream`. Both calls only enqueue a kernel, and can be captured in a CUDA graph.
 *
 * Order.     The calls of one object run in the order in which the host enqueued them, on any streams. All PEs must
 *            enqueue the RECV phases of different objects in the same order, unless each object has its own stream and
 *            their calls fit the GPU together; see docs/guide/moe.md.
 * Buffers.   A phase's outputs are ready, and its inputs may change, when the stream has passed the phase. The
 *            exception is `expert_out`, which must not change until the stream has passed the combine's RECV phase.
 * Refusals.  A bad phase, token count or buffer returns ONEHOP_ERR_INVALID, and nothing is sent. A refused combine or
 *            RECV phase can be repeated. If only some PEs had a dispatch or its SEND phase refused, the next dispatch
 *            fails the world with ONEHOP_ERR_MISMATCH.
 * Failures.  The kernel fails the world with ONEHOP_ERR_INVALID for a call out of turn, an expert id out of range, or a
 *            combine whose token count or weights do not fit its dispatch. An absent PE gives ONEHOP_ERR_TIMEOUT.
 *            onehop_check reports these failures. In a failed world a call returns the failure, and still enqueues the
 *            kernel that writes zero counts or NaN. */
onehop_status_t onehop_moe_dispatch(onehop_moe_t *moe, const onehop_moe_dispatch_t *args, cudaStream_t stream);
onehop_status_t onehop_moe_combine(onehop_moe_t *moe, const onehop_moe_combine_t *args, cudaStream_t stream);

/* Local. Destroys the object, and frees its scratch and its expert buffer. This PE's work on the object must have
 * finished. `moe` may be NULL. Destroy a team's objects before the team; onehop_finalize destroys all that are left. */
onehop_status_t onehop_moe_destroy(onehop_moe_t *moe);

/* Local; no CUDA call. Gives a buffer for `expert_out` that the NIC reads directly, and that lives as long as the
 * object. Rows in memory that the NIC cannot reach are copied before they cross the network; over NVLink no buffer is
 * ever copied. Returns ONEHOP_ERR_INVALID unless the configuration had `expert_buffer`. */
onehop_status_t onehop_moe_expert_buffer(const onehop_moe_t *moe, void **buffer);

/* Local; no CUDA call. Returns the bytes of heap that the object holds, or 0 if `moe` is NULL. */
size_t onehop_moe_heap_bytes(const onehop_moe_t *moe);

/* Local; no CUDA call. Returns the handle for the calls of <onehop/moe.cuh>. Pass it to a kernel by value. It is valid
 * as long as the object. */
onehop_moe_dev_t onehop_moe_dev(const onehop_moe_t *moe);

#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
