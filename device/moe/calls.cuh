/* A whole dispatch and a whole combine, as every thread of a grid runs them. The library's kernels (collectives/moe.cu)
 * and users' kernels (in_kernel.cuh) both enter here. docs/internals/moe.md has the protocol. */
#ifndef ONEHOP_DEVICE_MOE_CALLS_CUH
#define ONEHOP_DEVICE_MOE_CALLS_CUH
#include "combine.cuh"
#include "diagnostics.cuh"

/* Takes the turns that `phase` stands for. `send` is the turn of the call's SEND phase. */
OH_INLINE bool oh_moe_take_phase(oh_moe_call &call, oh_moe_turn_t send, onehop_moe_phase_t phase)
{
    return oh_moe_take_turns(call, (oh_moe_turn_t)(send + (phase == ONEHOP_MOE_RECV)),
                             phase == ONEHOP_MOE_BOTH ? 2 : 1);
}

/* kNetwork compiles in the code for teams that span nodes. The RECV phase runs even after a failure, to write zero
 * counts. */
template <bool kNetwork>
OH_INLINE void oh_moe_dispatch(const onehop_moe_dev_t &moe, const onehop_moe_dispatch_t &args, onehop_moe_phase_t phase)
{
    oh_moe_call call = {moe.dev, moe.internal, 0};
    bool ok = oh_moe_take_phase(call, OH_DISPATCH_SEND, phase);
    if (phase != ONEHOP_MOE_RECV && ok)
        ok = oh_dispatch_send<kNetwork>(call, args);
    ok = ok && oh_moe_record_call<kNetwork>(
                   call, OH_SERIES_DISPATCH, phase,
                   phase == ONEHOP_MOE_RECV ? 0 : (uint64_t)args.n_tokens * moe.internal.dispatch_bytes);
    if (phase != ONEHOP_MOE_SEND)
        oh_dispatch_receive<kNetwork>(call, args, ok);
}

/* Fails the world unless the combine has its dispatch's token count, and has weights exactly when the returned rows are
 * still unweighted. */
OH_INLINE bool oh_follows_dispatch(const oh_moe_call &call, const onehop_moe_combine_t &args, uint32_t n_tokens,
                                   bool is_summed)
{
    if (args.n_tokens != (int)n_tokens)
        return call.refuse(OH_MOE_OTHER_TOKENS, n_tokens, args.n_tokens);
    return !n_tokens || is_summed == !args.topk_weights ||
           call.refuse(is_summed ? OH_MOE_WEIGHTS_TWICE : OH_MOE_NO_WEIGHTS);
}

/* The RECV phase runs even after a failure, to write NaN. */
template <bool kNetwork>
OH_INLINE void oh_moe_combine(const onehop_moe_dev_t &moe, const onehop_moe_combine_t &args, onehop_moe_phase_t phase)
{
    oh_moe_call call = {moe.dev, moe.internal, 0};
    const oh_moe_state_t *state = moe.internal.state;
    const uint32_t n_tokens = oh_load_global(&state->n_tokens), is_summed = oh_load_global(&state->is_summed),
                   token_bound = oh_load_global(&state->token_bound);
    bool ok = oh_moe_take_phase(call, OH_COMBINE_SEND, phase) &&
              (phase == ONEHOP_MOE_SEND || oh_follows_dispatch(call, args, n_tokens, is_summed));
    if (phase != ONEHOP_MOE_RECV && ok)
        ok = oh_combine_send<kNetwork>(call, args, token_bound);
    ok = ok && oh_moe_record_call<kNetwork>(
                   call, OH_SERIES_COMBINE, phase,
                   phase == ONEHOP_MOE_SEND ? 0 : (uint64_t)args.n_tokens * moe.internal.combine_bytes);
    if (phase != ONEHOP_MOE_SEND)
        oh_combine_receive<kNetwork>(call, args, token_bound, ok);
}

#endif
