/* Launchers of the library's kernels. They take a handle and scratch, check nothing, and only enqueue. */
#ifndef ONEHOP_COLLECTIVES_KERNELS_H
#define ONEHOP_COLLECTIVES_KERNELS_H
#include "device/collective/layout.h"

#include <cuda_runtime_api.h>
#include <onehop/types.h>
#include <stdbool.h>
#ifdef __cplusplus
extern "C" {
#endif

/* Eight lanes for each SM of an H100. */
enum { OH_MAX_LAMPORT_WARPS = 1056, OH_MAX_STREAM_LL_BUFFERS = 32 };

typedef struct {
    cudaStream_t stream;
    bool use_pdl;     /* programmatic dependent launch */
    bool pdl_trigger; /* admit the next kernel while waiting for peers */
} oh_launch_t;

/* What the current GPU offers to our kernels. */
typedef struct {
    int lamport_threads_per_sm; /* that can be resident */
    bool supports_pdl;
} oh_kernel_limits_t;

/* These load every kernel now. Left to its first launch, the load could wait behind a kernel that waits for that
 * launch. Those that take `limits` lower them. */
cudaError_t oh_preload_lamport(int n_pes, oh_kernel_limits_t *limits);
cudaError_t oh_preload_rmsnorm(int n_pes, oh_kernel_limits_t *limits);
cudaError_t oh_preload_multicast(oh_kernel_limits_t *limits); /* it includes the next two */
cudaError_t oh_preload_multicast_lamport(oh_kernel_limits_t *limits);
cudaError_t oh_preload_multicast_rmsnorm(oh_kernel_limits_t *limits);
cudaError_t oh_preload_ll(void);
cudaError_t oh_preload_transfers(void);
cudaError_t oh_preload_elements(void);

/* ---- Collectives ----
 * They take the team's handle on the first channel past the user's, whose mailboxes are the stream-ordered calls'. */

enum { OH_MAX_LAMPORT_THREADS = 256, OH_VECTOR_BYTES = 16, OH_WARP_THREADS = 32, OH_NORM_PASSES = 8 };

/* What one lane moves at a time. */
enum { OH_CHUNK_BYTES = OH_WARP_THREADS * OH_VECTOR_BYTES };

OH_HOST_DEVICE uint32_t oh_chunks_in(uint32_t bytes)
{
    return (bytes + OH_CHUNK_BYTES - 1) / OH_CHUNK_BYTES;
}

/* For floating-point sums within a domain. It has the same shape on all members. */
typedef struct {
    uint32_t n_warps;        /* 0 in a team of several domains, and with option checksums */
    uint32_t n_chunks;       /* of a lane in one generation; more than there are PEs */
    uint32_t *parities;      /* that each lane uses next, at first 0 */
    char *slots;             /* [lane][2 generations][rows], at first armed */
    char *multicast_slots;   /* the slots of all members at once, or NULL */
    uint64_t *stats;         /* OH_NORM_PASSES for each lane, at first armed */
    uint32_t *readers;       /* as many, at first 0 */
    uint32_t sm_count;       /* of this GPU */
    int64_t peer_offsets[8]; /* to the first PEs */
} oh_lamport_scratch_t;

/* One-shot needs a row for each PE in every pass. Two-shot needs one, and those in every pass that it owns. */
static inline uint32_t oh_passes_per_step(const oh_lamport_scratch_t *scratch, int n_pes, oh_algorithm_t algorithm)
{
    uint32_t n = (uint32_t)n_pes, rounds = scratch->n_chunks / (2 * n), left = scratch->n_chunks % (2 * n);
    return algorithm == OH_ONE_SHOT ? scratch->n_chunks / n : rounds * n + (left > n ? left - n : 0);
}

/* For all other collectives. */
typedef struct {
    uint32_t n_buffers;
    uint64_t norm_input_bytes;
    char *norm_input; /* where tokens wait for their norm */
} oh_ll_scratch_t;

typedef struct {
    const char *residual, *weight;
    char *residual_out, *out;
    const float *scale;
    float *token_scales;
    uint32_t token_bytes, out_token_bytes;
    float inverse_hidden, epsilon;
    bool is_fp8_output;
} oh_norm_t;

/* The same for the tokens from `first` on. */
static inline oh_norm_t oh_norm_from(const oh_norm_t *whole, size_t first)
{
    oh_norm_t norm = *whole;
    norm.residual = norm.residual ? norm.residual + first * norm.token_bytes : NULL;
    norm.residual_out = norm.residual_out ? norm.residual_out + first * norm.token_bytes : NULL;
    norm.out = norm.out ? norm.out + first * norm.out_token_bytes : NULL;
    norm.token_scales = norm.token_scales ? norm.token_scales + first : NULL;
    return norm;
}

/* A sum of BF16, FP16 or FP32. */
cudaError_t oh_launch_lamport(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                              oh_algorithm_t algorithm, uint64_t signature, void *out, const void *in);

/* The same, added by the switch. It needs `multicast_slots`, and a word of one row for each PE. */
enum { OH_MAX_NVLS_PES = OH_CHUNK_BYTES / sizeof(uint32_t) };
cudaError_t oh_launch_nvls(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                           uint64_t signature, void *out, const void *in);

/* Of BF16 or FP16, with no more rows in a token than there are lanes. */
cudaError_t oh_launch_rmsnorm(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                              oh_algorithm_t algorithm, uint64_t signature, const void *in, const oh_norm_t *norm);

/* Anything. With `norm`, `out` is unused, and a token must fit the scratch's `sums`. */
cudaError_t oh_launch_ll(oh_launch_t launch, const onehop_dev_t *dev, const oh_ll_scratch_t *scratch,
                         uint64_t signature, void *out, const void *in, const oh_norm_t *norm);
oh_algorithm_t oh_choose_stream_ll_algorithm(const onehop_dev_t *dev, const oh_ll_scratch_t *scratch, uint64_t bytes);

/* The most blocks that such a call takes. An SM holds OH_LL_BLOCKS_PER_SM. */
enum { OH_LL_BLOCKS_PER_SM = 2 };
uint32_t oh_ll_blocks(const oh_ll_scratch_t *scratch, uint64_t bytes);

/* Stands in for a call that the host has refused. */
cudaError_t oh_launch_refusal(oh_launch_t launch, const onehop_dev_t *dev);

/* ---- Transfers and synchronisation ---- */

typedef struct {
    uint64_t *word; /* NULL for no signal */
    uint64_t value;
    onehop_signal_op_t op;
} oh_signal_t;

cudaError_t oh_launch_put(oh_launch_t launch, const onehop_dev_t *dev, void *dst, const void *src, size_t bytes,
                          oh_signal_t signal, int pe);
cudaError_t oh_launch_long_put(oh_launch_t launch, const onehop_dev_t *dev, void *dst, const void *src, size_t bytes,
                               int pe); /* by several blocks */
cudaError_t oh_launch_get(oh_launch_t launch, const onehop_dev_t *dev, void *dst, const void *src, size_t bytes,
                          int pe);
cudaError_t oh_launch_wait(oh_launch_t launch, const onehop_dev_t *dev, const uint64_t *signal, onehop_cmp_t cmp,
                           uint64_t value);
cudaError_t oh_launch_quiet(oh_launch_t launch, const onehop_dev_t *dev);
cudaError_t oh_launch_barrier(oh_launch_t launch, const onehop_dev_t *dev);

typedef struct {
    char *dst;
    const char *src;             /* or NULL, for one element that is `value` */
    size_t dst_pitch, src_pitch; /* in bytes */
    size_t element_bytes, count;
    uint64_t value;
    int pe;
    bool is_get;
} oh_elements_t;

typedef struct {
    onehop_atomic_t kind;
    onehop_dtype_t dtype;
    void *dst, *earlier;
    uint64_t operand, expected;
    int pe;
} oh_atomic_call_t;

typedef struct {
    const void *words, *values;
    const int *skip;
    size_t count;
    uint64_t value;
    onehop_dtype_t dtype;
    onehop_cmp_t cmp;
} oh_awaited_t;

cudaError_t oh_launch_elements(oh_launch_t launch, const onehop_dev_t *dev, const oh_elements_t *elements);
cudaError_t oh_launch_atomic(oh_launch_t launch, const onehop_dev_t *dev, const oh_atomic_call_t *call);
cudaError_t oh_launch_wait_all(oh_launch_t launch, const onehop_dev_t *dev, const oh_awaited_t *awaited);

/* Stores `stamp` into word `dev->pe` of `words` on every mapped PE. */
cudaError_t oh_launch_stamp(oh_launch_t launch, const onehop_dev_t *dev, uint64_t *words, uint64_t stamp);

cudaError_t oh_launch_multicast_store(oh_launch_t launch, uint32_t *word, uint32_t value);

#ifdef __cplusplus
}
#endif
#endif
