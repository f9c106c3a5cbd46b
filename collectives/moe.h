/* Launchers of the MoE kernels. They check nothing, and only enqueue. */
#ifndef ONEHOP_COLLECTIVES_MOE_H
#define ONEHOP_COLLECTIVES_MOE_H
#include "collectives/kernels.h"
#include "device/moe/layout.h"
#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    int threads; /* in a block */
    int blocks_per_sm;
} oh_moe_occupancy_t;

/* Loads the kernels for a team with or without a network, and reports their occupancy. */
cudaError_t oh_preload_moe(bool has_network, oh_moe_occupancy_t *occupancy);

cudaError_t oh_launch_dispatch(oh_launch_t launch, int blocks, const onehop_moe_dev_t *moe,
                               const onehop_moe_dispatch_t *args);
cudaError_t oh_launch_combine(oh_launch_t launch, int blocks, const onehop_moe_dev_t *moe,
                              const onehop_moe_combine_t *args);

/* Launches a one-thread kernel that records a call which the host has refused: a combine, or a dispatch that has a SEND
 * phase. `turn` is the turn of that call's SEND phase. */
cudaError_t oh_launch_moe_refusal(oh_launch_t launch, const onehop_moe_dev_t *moe, oh_moe_turn_t turn);

#ifdef __cplusplus
}
#endif
#endif
