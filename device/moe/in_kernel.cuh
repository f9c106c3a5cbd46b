/* The bodies of <onehop/moe.cuh>. They check their arguments as host/moe/calls.c does for the stream-ordered calls, and
 * run a phase of calls.cuh between grid barriers. */
#ifndef ONEHOP_DEVICE_MOE_IN_KERNEL_CUH
#define ONEHOP_DEVICE_MOE_IN_KERNEL_CUH
#include "calls.cuh"

OH_INLINE bool oh_is_buffer(const void *buffer, size_t alignment)
{
    return buffer && __isGlobal(buffer) && (uint64_t)buffer % alignment == 0;
}

/* Checks an optional array of 32-bit words. Unless `is_allowed`, the array must be NULL. */
OH_INLINE bool oh_is_null_or_words(const void *buffer, bool is_allowed = true)
{
    return !buffer || (is_allowed && oh_is_buffer(buffer, sizeof(uint32_t)));
}

/* oh_moe_run is two overloads and not a generic lambda, which NVRTC would treat as host code. */
template <bool kNetwork>
OH_INLINE void oh_moe_run(const onehop_moe_dev_t &moe, const onehop_moe_dispatch_t &args, onehop_moe_phase_t phase)
{
    oh_moe_dispatch<kNetwork>(moe, args, phase);
}

template <bool kNetwork>
OH_INLINE void oh_moe_run(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args, onehop_moe_phase_t phase)
{
    oh_moe_combine<kNetwork>(moe, args, phase);
}

/* Runs `phase`, unless the call is refused. A grid barrier comes before each phase, and another after a RECV phase. */
template <class Args>
OH_INLINE onehop_status_t oh_moe_in_kernel(const onehop_moe_dev_t &moe, const Args &args, onehop_moe_phase_t phase,
                                           int n_tokens, bool has_buffers)
{
    const bool sends = phase == ONEHOP_MOE_SEND;
    const oh_moe_call call = {moe.dev, moe.internal, 0};
    const uint32_t threads = oh_group_of(ONEHOP_BLOCK).size;
    if (onehop_status_t refused = oh_check_layout(moe.dev))
        return refused;
    if (moe.internal.routes && !oh_has_network(moe.dev))
        return oh_refuse_peer(moe.dev, __ffsll(~moe.internal.nvlink_pes) - 1);
    if (!(threads % 32 == 0 || call.refuse(OH_MOE_PARTIAL_WARP, 0, threads)) ||
        !((uint32_t)n_tokens <= moe.internal.max_tokens ||
          call.refuse(OH_MOE_TOO_MANY_TOKENS, moe.internal.max_tokens, n_tokens)) ||
        !(has_buffers || call.refuse(OH_MOE_BAD_BUFFER)))
        return oh_status(moe.dev);
    oh_moe_grid_sync(call, sends);
    if (oh_has_network(moe.dev))
        oh_moe_run<true>(moe, args, phase);
    else
        oh_moe_run<false>(moe, args, phase);
    if (!sends)
        oh_moe_grid_sync(call, false);
    return __syncthreads_or(oh_status(moe.dev)) ? oh_status(moe.dev) : ONEHOP_OK;
}

ONEHOP_DEVICE onehop_status_t onehop_moe_dispatch_send(const onehop_moe_dev_t &moe, const onehop_moe_dispatch_t &args)
{
    bool has_buffers = !args.n_tokens || (oh_is_buffer(args.x, sizeof(oh_vector)) &&
                                          oh_is_buffer(args.topk_ids, moe.internal.id_words * sizeof(int32_t)) &&
                                          oh_is_null_or_words(args.topk_weights) &&
                                          oh_is_null_or_words(args.x_scales, moe.internal.n_scales));
    return oh_moe_in_kernel(moe, args, ONEHOP_MOE_SEND, args.n_tokens, has_buffers);
}

ONEHOP_DEVICE onehop_status_t onehop_moe_dispatch_receive(const onehop_moe_dev_t &moe,
                                                          const onehop_moe_dispatch_t &args)
{
    bool has_buffers =
        oh_is_buffer(args.recv_x, sizeof(oh_vector)) && oh_is_buffer(args.recv_counts, sizeof(int32_t)) &&
        (!moe.internal.n_scales || oh_is_buffer(args.recv_scales, sizeof(float))) &&
        oh_is_null_or_words(args.recv_sources) && oh_is_null_or_words(args.recv_ids, moe.internal.is_rank_major) &&
        oh_is_null_or_words(args.recv_weights, moe.internal.is_rank_major);
    return oh_moe_in_kernel(moe, args, ONEHOP_MOE_RECV, 0, has_buffers);
}

ONEHOP_DEVICE onehop_status_t onehop_moe_combine_send(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args)
{
    return oh_moe_in_kernel(moe, args, ONEHOP_MOE_SEND, 0, oh_is_buffer(args.expert_out, sizeof(oh_vector)));
}

ONEHOP_DEVICE onehop_status_t onehop_moe_combine_receive(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args)
{
    bool has_buffers =
        !args.n_tokens || (oh_is_buffer(args.out, sizeof(oh_vector)) && oh_is_null_or_words(args.topk_weights));
    return oh_moe_in_kernel(moe, args, ONEHOP_MOE_RECV, args.n_tokens, has_buffers);
}

#endif
