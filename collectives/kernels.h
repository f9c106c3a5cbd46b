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

/* 1056 is eight warps for each SM of an H100. */
enum { OH_MAX_LAMPORT_WARPS = 1056, OH_MAX_STREAM_LL_BUFFERS = 32 };

typedef struct {
    cudaStream_t stream;
    bool use_pdl;     /* launch with programmatic dependent launch (PDL) */
    bool pdl_trigger; /* let the next kernel start while this one waits for peers */
} oh_launch_t;

/* What the current GPU offers to the library's kernels. */
typedef struct {
    int lamport_threads_per_sm; /* threads of any Lamport kernel that an SM can hold */
    bool supports_pdl;
} oh_kernel_limits_t;

/* Each of these functions loads a family of kernels at once. A lazy load at the first launch could wait behind a
 * running kernel that is waiting for that launch. A function that takes `limits` lowers them to what its kernels
 * allow. */
cudaError_t oh_preload_lamport(int n_pes, oh_kernel_limits_t *limits);
cudaError_t oh_preload_rmsnorm(int n_pes, oh_kernel_limits_t *limits);
cudaError_t oh_preload_multicast(oh_kernel_limits_t *limits); /* also calls the next two */
cudaError_t oh_preload_multicast_lamport(oh_kernel_limits_t *limits);
cudaError_t oh_preload_multicast_rmsnorm(oh_kernel_limits_t *limits);
cudaError_t oh_preload_ll(void);
cudaError_t oh_preload_transfers(void);
cudaError_t oh_preload_elements(void);

/* ---- Collectives ----
 * These launchers take the team's stream handle (stream_handle in host/stream/collective.c), which selects the LL
 * buffers of the stream-ordered calls. */

enum { OH_MAX_LAMPORT_THREADS = 256, OH_VECTOR_BYTES = 16, OH_WARP_THREADS = 32, OH_NORM_PASSES = 8 };

/* A chunk is what a warp moves at once: one vector for each lane. */
enum { OH_CHUNK_BYTES = OH_WARP_THREADS * OH_VECTOR_BYTES };

OH_HOST_DEVICE uint32_t oh_chunks_in(uint32_t bytes)
{
    return (bytes + OH_CHUNK_BYTES - 1) / OH_CHUNK_BYTES;
}

/* The scratch of the Lamport and NVLS kernels. It has the same shape on all members of the team. */
typedef struct {
    uint32_t n_warps;        /* 0 if the team has several NVLink domains, or option checksums */
    uint32_t n_chunks;       /* slots of one warp and one parity; always more than there are PEs */
    uint32_t *parities;      /* the parity of each warp's next step; 0 at first */
    char *slots;             /* [warp][parity][chunk]; filled with the sentinel at first */
    char *multicast_slots;   /* the multicast address of all members' slots, or NULL */
    uint64_t *stats;         /* for RMSNorm: OH_NORM_PASSES words for each warp, all ones at first */
    uint32_t *readers;       /* for RMSNorm: OH_NORM_PASSES counters for each warp, 0 at first */
    uint32_t sm_count;       /* SMs of this PE's GPU */
    int64_t peer_offsets[8]; /* distance to the heap of each of the first 8 PEs */
} oh_lamport_scratch_t;

/* How many passes a warp's slots hold. One-shot needs n_pes chunks for each pass. Two-shot needs one chunk for each
 * pass's result, and n_pes more for each pass that this PE owns. */
static inline uint32_t oh_passes_per_step(const oh_lamport_scratch_t *scratch, int n_pes, oh_algorithm_t algorithm)
{
    uint32_t n = (uint32_t)n_pes, owned_passes = scratch->n_chunks / (2 * n), left = scratch->n_chunks % (2 * n);
    return algorithm == OH_ONE_SHOT ? scratch->n_chunks / n : owned_passes * n + (left > n ? left - n : 0);
}

/* The scratch of the stream-ordered LL kernel, which runs all other collectives. */
typedef struct {
    uint32_t n_buffers;
    uint64_t norm_input_bytes;
    char *norm_input; /* holds reduced tokens until the kernel normalises them */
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

/* Returns `whole` with its pointers advanced to token `first`. */
static inline oh_norm_t oh_norm_from(const oh_norm_t *whole, size_t first)
{
    oh_norm_t norm = *whole;
    norm.residual = norm.residual ? norm.residual + first * norm.token_bytes : NULL;
    norm.residual_out = norm.residual_out ? norm.residual_out + first * norm.token_bytes : NULL;
    norm.out = norm.out ? norm.out + first * norm.out_token_bytes : NULL;
    norm.token_scales = norm.token_scales ? norm.token_scales + first : NULL;
    return norm;
}

/* The Lamport AllReduce: a sum of BF16, FP16 or FP32. */
cudaError_t oh_launch_lamport(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                              oh_algorithm_t algorithm, uint64_t signature, void *out, const void *in);

/* The NVLS AllReduce: a sum of BF16, FP16 or FP32 that the NVSwitch adds. It needs `multicast_slots`. The ready flags
 * of all PEs must fit one chunk. */
enum { OH_MAX_NVLS_PES = OH_CHUNK_BYTES / sizeof(uint32_t) };
cudaError_t oh_launch_nvls(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                           uint64_t signature, void *out, const void *in);

/* The Lamport AllReduce with RMSNorm, of BF16 or FP16. A token may have at most `n_warps` chunks. */
cudaError_t oh_launch_rmsnorm(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                              oh_algorithm_t algorithm, uint64_t signature, const void *in, const oh_norm_t *norm);

/* Any collective, over the LL protocol. With `norm`, `out` is unused, and a token must fit in `norm_input`. */
cudaError_t oh_launch_ll(oh_launch_t launch, const onehop_dev_t *dev, const oh_ll_scratch_t *scratch,
                         uint64_t signature, void *out, const void *in, const oh_norm_t *norm);
oh_algorithm_t oh_choose_stream_ll_algorithm(const onehop_dev_t *dev, const oh_ll_scratch_t *scratch, uint64_t bytes);

/* oh_ll_blocks gives the most blocks that oh_launch_ll uses for `bytes`. An SM holds OH_LL_BLOCKS_PER_SM of them. */
enum { OH_LL_BLOCKS_PER_SM = 2 };
uint32_t oh_ll_blocks(const oh_ll_scratch_t *scratch, uint64_t bytes);

/* Takes the place of a call that the host has refused, and tells the peers. */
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
                               int pe); /* uses several blocks */
cudaError_t oh_launch_get(oh_launch_t launch, const onehop_dev_t *dev, void *dst, const void *src, size_t bytes,
                          int pe);
cudaError_t oh_launch_wait(oh_launch_t launch, const onehop_dev_t *dev, const uint64_t *signal, onehop_cmp_t cmp,
                           uint64_t value);
cudaError_t oh_launch_quiet(oh_launch_t launch, const onehop_dev_t *dev);
cudaError_t oh_launch_barrier(oh_launch_t launch, const onehop_dev_t *dev);

typedef struct {
    char *dst;
    const char *src;             /* NULL stores `value` as a single element */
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

/* Stores `value` through the multicast address `word`. */
cudaError_t oh_launch_multicast_store(oh_launch_t launch, uint32_t *word, uint32_t value);

#ifdef __cplusplus
}
#endif
#endif
