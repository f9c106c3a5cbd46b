/* A group is the threads that make a call together: one thread, a warp or a block. The scope is nearly always a
 * constant, so the compiler drops the branches for other scopes. */
#ifndef ONEHOP_DEVICE_GROUP_CUH
#define ONEHOP_DEVICE_GROUP_CUH
#include "../base/gpu/wait.cuh"

struct oh_group {
    onehop_scope_t scope;
    uint32_t rank, size;
};

OH_INLINE oh_group oh_group_of(onehop_scope_t scope)
{
    uint32_t thread = threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z);
    uint32_t threads = blockDim.x * blockDim.y * blockDim.z;
    if (scope == ONEHOP_BLOCK)
        return {scope, thread, threads};
    if (scope == ONEHOP_WARP) /* a block's last warp may be short */
        return {scope, thread % 32, min(32u, threads - thread / 32 * 32)};
    return {scope, 0, 1};
}

OH_INLINE uint32_t oh_warp_mask(const oh_group &group)
{
    return 0xffffffffu >> (32 - group.size);
}

OH_INLINE void oh_group_sync(const oh_group &group)
{
    if (group.scope == ONEHOP_BLOCK)
        __syncthreads();
    else if (group.scope == ONEHOP_WARP)
        __syncwarp(oh_warp_mask(group));
}

OH_INLINE oh_group oh_group_enter(onehop_scope_t scope)
{
    oh_group group = oh_group_of(scope);
    oh_group_sync(group);
    return group;
}

/* Synchronises the group, and gives all its threads one status. The threads share only whether any of them failed,
 * since every failure is also in the PE's failure word. */
OH_INLINE onehop_status_t oh_group_leave(const onehop_dev_t &dev, const oh_group &group, onehop_status_t status)
{
    if (group.scope == ONEHOP_BLOCK)
        return __syncthreads_or(status) ? oh_status(dev) : ONEHOP_OK;
    if (group.scope != ONEHOP_WARP)
        return status;
    __syncwarp(oh_warp_mask(group)); /* a vote alone orders no memory */
    return __any_sync(oh_warp_mask(group), status) ? oh_status(dev) : ONEHOP_OK;
}

/* Gives every thread the `value` of rank 0. A block must synchronise again before its next broadcast. */
OH_INLINE uint64_t oh_group_broadcast(const oh_group &group, uint64_t value)
{
    if (group.scope == ONEHOP_WARP)
        return __shfl_sync(oh_warp_mask(group), value, 0);
    if (group.scope != ONEHOP_BLOCK)
        return value;
    __shared__ uint64_t shared;
    if (group.rank == 0)
        shared = value;
    __syncthreads();
    return shared;
}

#endif
