/* MoE dispatch and combine. Expert e lives on PE e / (n_experts / n_pes). One object holds one dispatch until its
 * combine; objects own their scratch, and several may overlap on a team. The rules of onehop.h apply.
 *
 * Turns.     Every PE calls dispatch, then combine, and so on, also when it has no tokens. Either is one call, or its
 *            SEND and then its RECV phase. A SEND waits for no peer. Anything out of turn fails the world with
 *            ONEHOP_ERR_INVALID, as does an id out of range. PEs need not agree on tokens, phases or who has weights.
 * Buffers.   Any memory that the GPU can use. Rows are aligned to 16 bytes, and the rest to their element. A phase
 *            ignores the other's fields, and with no tokens the pointers to them may be NULL.
 * Failure.   Dispatch gives counts of zero, and `no_expert` for ids that are missing. Combine gives NaN for what is. */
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
typedef enum { ONEHOP_MOE_BOTH = 0, ONEHOP_MOE_SEND = 1, ONEHOP_MOE_RECV = 2 } onehop_moe_phase_t;

/* The scale of 128 FP8 channels, by which a reader multiplies them. */
typedef enum {
    ONEHOP_MOE_SCALE_FP32 = 0, /* max(largest magnitude, 1e-4) / 448 */
    ONEHOP_MOE_SCALE_POW2 = 1, /* that, raised to a power of two */
    ONEHOP_MOE_SCALE_UE8M0 = 2 /* that one's exponent byte; four share an int32_t, the first in its low byte */
} onehop_moe_scale_t;

typedef enum {
    ONEHOP_MOE_EXPERT_MAJOR = 0, /* a row for each token and local expert */
    ONEHOP_MOE_RANK_MAJOR = 1    /* a row for each token, with its ids and weights */
} onehop_moe_layout_t;

/* All PEs pass the same, but for `ids_dtype`, `max_sms` and `no_expert`. */
typedef struct {
    size_t size;
    /* n_experts: a multiple of the PEs, up to 16,384. top_k: up to 16. hidden: a multiple of 8, and for FP8 of 128.
     * max_tokens: of one PE, up to 4,096. */
    int n_experts, top_k, hidden, max_tokens;
    onehop_dtype_t dispatch_dtype; /* BF16 (default) or FP8_E4M3 */
    onehop_dtype_t ids_dtype;      /* I64 (default) or I32 */
    onehop_moe_scale_t scale_format;
    onehop_moe_layout_t layout;
    int max_sms;       /* the most that a call occupies; by default all */
    int direct;        /* 1: over the network, send to each PE rather than once to each node */
    int expert_buffer; /* 1: also allocate the buffer of onehop_moe_expert_buffer, from the heap */
    int no_expert;     /* what `recv_ids` has where no local expert is meant; by default -1 */
} onehop_moe_config_t;

/* Below, `rows` is n_pes * max_tokens, and `scales` is hidden / 128, or for UE8M0 a quarter of that, rounded up. */
typedef struct {
    size_t size;
    onehop_moe_phase_t phase;
    /* SEND reads these. */
    int n_tokens;
    const void *x;             /* BF16 [n_tokens, hidden]; FP8 if there are `x_scales` */
    const void *topk_ids;      /* [n_tokens, top_k]; -1 selects nothing. An expert named twice gets one row. */
    const float *topk_weights; /* [n_tokens, top_k], or NULL to give them to combine */
    /* RECV writes these, and leaves rows beyond the counts alone. Rows are in order of source PE, then token.
     *                Expert-major                        Rank-major */
    void *recv_x;         /* [local experts, rows, hidden]    [n_pes, max_tokens, hidden] */
    void *recv_scales;    /* [local experts, scales, rows]    [n_pes, max_tokens, scales]; FP8 only */
    int32_t *recv_counts; /* [local experts]                  [n_pes]: how many rows of each are valid */

    const void *x_scales; /* SEND: [n_tokens, scales] in the object's format, for input that is FP8 already */

    /* RECV writes those of these that are not NULL. */
    int32_t *recv_sources; /* one for each row of `recv_x`: its source PE * max_tokens + its token */
    int32_t *recv_ids;     /* rank-major: [rows, top_k] local experts; `no_expert` for others, and in unused rows */
    float *recv_weights;   /* rank-major: [rows, top_k]; 0 for others' experts, and 1 if the source gave none */
} onehop_moe_dispatch_t;

/* A token's result is the weighted sum of its experts' rows, added in FP32. Where dispatch had the weights, each PE
 * (across the network, each node) rounds its part to BF16 first. Where combine has them, every row travels, and the sum
 * is rounded once. Rank-major rows are weighted by the caller, and only added. */
typedef struct {
    size_t size;
    onehop_moe_phase_t phase;
    int n_tokens;              /* RECV: as in the dispatch */
    const void *expert_out;    /* SEND: BF16, laid out as recv_x; it must not change until RECV has ended */
    const float *topk_weights; /* RECV: NULL where dispatch had them, and for rank-major */
    void *out;                 /* RECV: BF16 [n_tokens, hidden] */
} onehop_moe_combine_t;

/* Not for callers. device/moe/layout.h says what the areas hold. */
struct onehop_moe_internal {
    uint32_t n_experts, n_local_experts, inverse_n_local_experts, top_k, max_tokens;
    uint32_t n_token_groups, n_lists;                          /* of a table */
    uint32_t dispatch_bytes, dispatch_chunks, dispatch_stride; /* of a dispatched row */
    uint32_t combine_bytes, combine_chunks, combine_stride;    /* of a returned one */
    uint32_t n_scales, n_served, relay_slots_per_token;        /* scales of a row; sources that this PE relays for */
    uint32_t object_number, unused;                            /* among its team's objects, for the flight recorder */
    int32_t no_expert;
    unsigned char scale_format, id_words, is_rank_major, has_checksums;
    uint64_t nvlink_pes, forward_pes; /* a bit each: in this NVLink domain; that this PE relays to */
    struct oh_moe_state *state;
    uint64_t *tables, *calls_begun;
    char *dispatch_slots, *combine_slots;
    struct oh_moe_combine_source *combine_sources;
    struct oh_moe_recv_meta *recv_meta;
    /* NULL within one domain. */
    const struct oh_moe_route *routes;
    uint64_t *staged_tables, *tables_arrived, *rows_sent, *rows_arrived, *net_chunks_arrived, *wqe_ends;
    char *staged_rows, *relay_dispatch_slots, *relay_combine_slots, *staged_sums, *net_combine_slots;
    struct oh_moe_combine_source *relay_combine_sources;
    uint32_t *staged_chunks;
};

/* An object as a kernel sees it; see <onehop/moe.cuh>. Only `dev`, its team's handle, is public. */
typedef struct {
    onehop_dev_t dev;
    struct onehop_moe_internal internal;
} onehop_moe_dev_t;

#ifndef __CUDACC_RTC__
#pragma GCC visibility push(default)

/* Collective, on a team of up to 64 PEs. The scratch comes from the heap. PEs whose configurations differ all get
 * ONEHOP_ERR_MISMATCH. */
onehop_status_t onehop_moe_create(onehop_team_t *team, const onehop_moe_config_t *config, onehop_moe_t **moe);

/* Collective, and ordered on the stream. An object's calls run in the host's order, on any streams. All PEs enqueue the
 * RECV phases of several objects in one order, unless those have a stream each and fit the GPU together; see
 * docs/guide/moe.md. A dispatch that only some PEs refused makes the next one fail the world with ONEHOP_ERR_MISMATCH.
 * A refused RECV phase or combine can be repeated. */
onehop_status_t onehop_moe_dispatch(onehop_moe_t *moe, const onehop_moe_dispatch_t *args, cudaStream_t stream);
onehop_status_t onehop_moe_combine(onehop_moe_t *moe, const onehop_moe_combine_t *args, cudaStream_t stream);

/* Local. This PE's work on the object must have finished. NULL is allowed. onehop_finalize destroys what is left. */
onehop_status_t onehop_moe_destroy(onehop_moe_t *moe);

/* Local; no CUDA call. A place for `expert_out` that the NIC reads directly, where it would stage other memory's
 * rows. It needs `expert_buffer` in the configuration. Over NVLink no buffer is ever copied. */
onehop_status_t onehop_moe_expert_buffer(const onehop_moe_t *moe, void **buffer);

/* Local; no CUDA call. The bytes of heap that the object holds; 0 for NULL. */
size_t onehop_moe_heap_bytes(const onehop_moe_t *moe);

/* Local; no CUDA call. For kernels; valid as long as the object. */
onehop_moe_dev_t onehop_moe_dev(const onehop_moe_t *moe);

#pragma GCC visibility pop
#endif
#ifdef __cplusplus
}
#endif
#endif
