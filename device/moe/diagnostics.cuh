/* How dispatch and combine enter the flight record, and time their waits for option stragglers. */
#ifndef ONEHOP_DEVICE_MOE_DIAGNOSTICS_CUH
#define ONEHOP_DEVICE_MOE_DIAGNOSTICS_CUH
#include "grid.cuh"

/* A wait for a row may be for a relay that is itself kept waiting, and a PE with no rows to send is awaited by nobody.
 * So the waits that are timed are for a word of their own, from every PE. */
template <bool kNetwork>
OH_INLINE bool oh_moe_time_arrivals(const oh_moe_call &call, bool is_combine, onehop_moe_phase_t phase)
{
    const onehop_dev_t &dev = call.dev;
    const uint64_t calls = 2 * call.round + 1 + is_combine;
    bool is_well = true;
#pragma unroll 1
    for (int pe = oh_lane(); pe < dev.n_pes && phase != ONEHOP_MOE_RECV && is_well; pe += 32) {
        if (kNetwork && !call.is_near(pe))
            is_well = oh_net_add(oh_qp_at(dev, pe, 0), call.moe.arrivals + dev.pe, 1);
        else
            oh_store_relaxed(call.on_near(pe, call.moe.arrivals + dev.pe), calls);
    }
    __syncwarp();
    int pe = phase == ONEHOP_MOE_SEND || !is_well ? dev.n_pes : oh_lane();
    oh_stopwatch watch = {true};
    auto poll = [&] {
#pragma unroll 1
        for (; pe < dev.n_pes && oh_load_relaxed(call.moe.arrivals + pe) >= calls; pe += 32)
            watch.charge(dev, pe);
        watch.tick();
        return pe >= dev.n_pes;
    };
    is_well &= call.await(is_combine ? OH_MOE_AWAITED_RETURN : OH_MOE_AWAITED_TABLE, poll, [&] { return pe; });
    return !oh_lanes_where(!is_well);
}

/* By every warp that is well, between the sends and the first wait. The work falls to the one in the middle, which
 * rows and chores reach last. */
template <bool kNetwork>
OH_INLINE bool oh_moe_check_in(const oh_moe_call &call, oh_series_t series, onehop_moe_phase_t phase, uint64_t bytes)
{
    if (oh_worker() != oh_workers() / 2)
        return true;
    if (oh_lane() == 0) {
        onehop_dev_t on_stream = call.dev;
        on_stream.internal.channel = on_stream.internal.n_channels;
        oh_journal_slot(on_stream).fill(on_stream, series, call.round + 1,
                                        OH_SIGNATURE(bytes, 0, 0, phase, call.moe.number));
    }
    /* Not oh_times_waits: a peer may make this call from the host, whatever this kernel was compiled with. */
    return !(call.dev.internal.diagnostics & OH_TIMES_WAITS) ||
           oh_moe_time_arrivals<kNetwork>(call, series == OH_SERIES_COMBINE, phase);
}

#endif
