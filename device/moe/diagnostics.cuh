/* How a dispatch or a combine enters the flight record, and times its peers for the option `stragglers`. */
#ifndef ONEHOP_DEVICE_MOE_DIAGNOSTICS_CUH
#define ONEHOP_DEVICE_MOE_DIAGNOSTICS_CUH
#include "grid.cuh"

/* Called by a warp. A SEND phase tells every PE that this PE has begun the call, and a RECV phase times how long each
 * PE takes to say so. Timing the waits for rows would mislead: a relay may be late only because it is kept waiting, and
 * nobody waits for a PE that has no rows to send. */
template <bool kNetwork>
OH_INLINE bool oh_moe_time_arrivals(const oh_moe_call &call, bool is_combine, onehop_moe_phase_t phase)
{
    const onehop_dev_t &dev = call.dev;
    const uint64_t calls = 2 * call.round + 1 + is_combine;
    bool ok = true;
#pragma unroll 1
    for (int pe = oh_lane(); pe < dev.n_pes && phase != ONEHOP_MOE_RECV && ok; pe += 32) {
        if (!kNetwork || call.is_on_nvlink(pe))
            oh_store_relaxed(call.peer_ptr(pe, call.moe.calls_begun + dev.pe), calls);
        else if (oh_detour_to(dev, pe).there == (uint32_t)pe) /* a counterpart's count serves its whole node */
            ok = oh_net_add(oh_qp_at(dev, pe, 0), call.moe.calls_begun + dev.pe, 1);
    }
    __syncwarp();
    int pe = phase == ONEHOP_MOE_SEND || !ok ? dev.n_pes : oh_lane();
    oh_stopwatch watch = {true};
    auto count_of = [&](int peer) {
        return kNetwork ? call.landed_from(peer, call.moe.calls_begun + peer) : call.moe.calls_begun + peer;
    };
    auto poll = [&] {
#pragma unroll 1
        for (; pe < dev.n_pes && oh_load_relaxed(count_of(pe)) >= calls; pe += 32)
            watch.charge(dev, pe);
        watch.tick();
        return pe >= dev.n_pes;
    };
    ok &= call.await(is_combine ? OH_MOE_AWAITED_RETURN : OH_MOE_AWAITED_TABLE, poll, [&] { return pe; });
    return !oh_ballot(!ok);
}

/* Called by every warp that has not failed, between the call's sends and its first wait. Only the middle warp of the
 * grid does the work, because oh_distribute_rows starts at one end and oh_distribute_tasks at the other. */
template <bool kNetwork>
OH_INLINE bool oh_moe_record_call(const oh_moe_call &call, oh_series_t series, onehop_moe_phase_t phase, uint64_t bytes)
{
    if (oh_moe_warp() != oh_moe_n_warps() / 2)
        return true;
    if (oh_lane() == 0) {
        onehop_dev_t on_stream = call.dev;
        on_stream.internal.channel = on_stream.internal.n_channels;
        oh_journal_slot(on_stream).fill(on_stream, series, call.round + 1,
                                        OH_SIGNATURE(bytes, phase, 0, call.moe.object_number));
    }
    /* The test is not oh_times_waits, which depends on how this kernel was compiled. A peer that makes the call from
     * the host waits for this PE's `calls_begun` in any case. */
    return !(call.dev.internal.diagnostics & OH_TIMES_WAITS) ||
           oh_moe_time_arrivals<kNetwork>(call, series == OH_SERIES_COMBINE, phase);
}

#endif
