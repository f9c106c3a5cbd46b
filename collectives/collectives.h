/* The launchers of the stream-ordered collectives, among which host/stream/select.c chooses. */
#ifndef ONEHOP_COLLECTIVES_COLLECTIVES_H
#define ONEHOP_COLLECTIVES_COLLECTIVES_H
#include "collectives/kernels.h"
#include "collectives/norm/norm.h"
#include "device/protocol/bulk_layout.h"
#include "device/protocol/rail/layout.h"
#ifdef __cplusplus
extern "C" {
#endif

/* The scratch of the stream-ordered LL kernel. */
enum { OH_MAX_STREAM_LL_BUFFERS = 32 };
typedef struct {
    uint32_t n_buffers;
} oh_ll_scratch_t;

/* The scratch of the collectives with unequal parts. It is 0 at first. */
typedef struct {
    uint32_t *calls;  /* the number of all-to-alls with counts so far, OH_MAX_BLOCKS times */
    uint64_t *counts; /* [parity][sender][2] */
    uint64_t *starts; /* in a large team: where each part starts, and where the last ends */
} oh_uneven_scratch_t;

/* What the kernels know of a team. */
typedef struct {
    onehop_dev_t dev; /* it has LL buffers of its own, and the first channel that no user's kernel can name */
    oh_lamport_scratch_t lamport;
    oh_bulk_scratch_t bulk;
    oh_rail_scratch_t rail;
    oh_ll_scratch_t ll;
    oh_norm_scratch_t norm;
    oh_uneven_scratch_t uneven;
} oh_stream_team_t;

/* The longest message that an algorithm of one leg can send through the Lamport slots, or 0 if it cannot use them. */
static inline uint32_t oh_lamport_room(const oh_stream_team_t *team)
{
    return team->dev.n_pes > OH_MAX_WIDE_THREADS ? 0 : 2 * team->lamport.leg_bytes / (uint32_t)team->dev.n_pes;
}

typedef struct {
    uint32_t blocks, threads;
} oh_grid_t;

typedef struct {
    const oh_stream_team_t *team;
    uint64_t signature;
    void *out;
    const void *in;
    const oh_norm_t *norm;          /* or NULL */
    oh_algorithm_t algorithm;       /* OH_ONE_SHOT for a collective that has only one */
    oh_grid_t limit;                /* the largest grid that this PE allows the call; at least one block of two warps */
    const struct oh_uneven *uneven; /* NULL if the parts are equal */
} oh_stream_call_t;

/* A family of kernels: some algorithms on one protocol. */
typedef struct {
    /* Whether the family can run the call. All PEs must agree, so this may not depend on the pointers or the limit. */
    bool (*fits)(const oh_stream_call_t *call);
    oh_grid_t (*grid)(const oh_stream_call_t *call);
    cudaError_t (*launch)(oh_launch_t launch, const oh_stream_call_t *call);
    cudaError_t (*preload)(void);
} oh_kernels_t;

/* These are never written. nvcc would also compile a constant for the GPU, where it cannot name host functions. */
extern oh_kernels_t oh_lamport_kernels, oh_bulk_kernels, oh_rail_kernels, oh_ll_kernels;
extern oh_kernels_t oh_lamport_norm_kernels, oh_bulk_norm_kernels, oh_rail_norm_kernels;

oh_algorithm_t oh_choose_stream_ll_algorithm(const oh_stream_team_t *team, uint64_t signature);

/* How many times its own size a partial result of the call takes along a rail. */
uint32_t oh_rail_planes_of(const oh_stream_call_t *call);

/* The AllReduce with FP8 on the wire, and how many bytes of the call's buffers each of its launches takes. */
extern oh_kernels_t oh_fp8_kernels;
uint32_t oh_fp8_step_bytes(const oh_stream_call_t *call);

/* Gives the shared memory of a data warp of the bulk protocol, on the current GPU. */
cudaError_t oh_bulk_stage_bytes(uint32_t *bytes);

/* Takes the place of a call that the host has refused, and tells the peers. */
cudaError_t oh_launch_refusal(oh_launch_t launch, const onehop_dev_t *dev);

#ifdef __cplusplus
}
#endif
#endif
