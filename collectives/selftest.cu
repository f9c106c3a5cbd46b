/* The network's self-test kernel. On each QP, one thread puts with a signal that sets, which uses strong ordering
 * where the mode has it. The thread then runs the atomics of both widths, and reads everything back. */
#include "collectives/selftest.h"

#include "collectives/launch.cuh"

#include <onehop/device.cuh>

namespace
{

constexpr unsigned THREADS = 256;

OH_INLINE bool expect(const oh_qp &qp, bool holds, oh_probe_step_t step)
{
    if (!holds) {
        oh_incident_t incident = oh_qp_incident(qp, OH_NIC_GAVE_WRONG_DATA);
        incident.expected = step;
        oh_fail(oh_handle_for_waits(qp), ONEHOP_ERR_NETWORK, incident);
    }
    return holds;
}

/* Tests the 8-byte atomics, and leaves `last` in the counter. */
__device__ bool try_atomics(const oh_qp &qp, uint64_t *counter, uint64_t last)
{
    const uint64_t first = 0x0102030405060708, step = 0x11;
    if (!oh_net_add(qp, counter, first))
        return false;
    oh_net_word found = oh_net_fetch_atomic64(qp, OH_OPCODE_FETCH_ADD, counter, step, 0);
    if (!found.valid || !expect(qp, found.bits == first, OH_PROBED_FETCH_ADD))
        return false;
    found = oh_net_fetch_atomic64(qp, OH_OPCODE_COMPARE_SWAP, counter, last, first + step);
    return found.valid && expect(qp, found.bits == first + step, OH_PROBED_COMPARE_SWAP);
}

/* Operands for the 4-byte atomics. Each would expose a wrong mask or byte order, and the sum of the first two would
 * expose a carry into the neighbouring word. */
constexpr uint32_t LOW_FIRST = 0xf1f2f3f4, LOW_STEP = 0x1020304f, FLIPPED = 0x0ff0f00f, RAISED = 0x80000201;
constexpr uint32_t LOW_LAST = ((LOW_FIRST + LOW_STEP) ^ FLIPPED) | RAISED, HIGH_LAST = 0x05060708;

__device__ bool try_masked_atomics(const oh_qp &qp, uint32_t *halves)
{
    auto post = [&](oh_update_kind kind, uint32_t *half, uint32_t operand, uint32_t expected) {
        return oh_net_update(qp, kind, half, operand, expected, false).valid;
    };
    if (!post(OH_UPDATE_SWAP, halves, LOW_FIRST, 0) || !post(OH_UPDATE_add, halves, LOW_STEP, 0) ||
        !post(OH_UPDATE_xor, halves, FLIPPED, 0) || !post(OH_UPDATE_or, halves, RAISED, 0) ||
        !post(OH_UPDATE_COMPARE_SWAP, halves + 1, HIGH_LAST, 0))
        return false;
    oh_net_word found = oh_net_update(qp, OH_UPDATE_COMPARE_SWAP, halves, 0, ~LOW_LAST, true);
    return found.valid && expect(qp, found.bits == LOW_LAST, OH_PROBED_MASKED_ATOMICS);
}

__device__ void try_qp(const oh_qp &qp, oh_probe_t *own, oh_probe_t::oh_probe_target *target, uint64_t stamp)
{
    oh_group thread = oh_group_of(ONEHOP_THREAD);
    for (int i = 0; i < OH_PROBE_WORDS; i++)
        own->sent[i] = stamp + i;
    if (!oh_net_put(qp, thread, target->written, own->sent, sizeof own->sent, false,
                    {&target->signal, ~stamp, ONEHOP_SET}) ||
        !try_atomics(qp, &target->counter, stamp) || !try_masked_atomics(qp, target->halves) || !oh_qp_quiet(qp) ||
        !oh_net_get(qp, thread, &own->read_back, target, sizeof *target, true))
        return;
    bool intact = own->read_back.signal == ~stamp;
    for (int i = 0; i < OH_PROBE_WORDS; i++)
        intact &= own->read_back.written[i] == stamp + i;
    if (expect(qp, intact, OH_PROBED_WRITE_AND_READ) &&
        expect(qp, own->read_back.counter == stamp, OH_PROBED_ATOMIC_BYTE_ORDER))
        expect(qp, own->read_back.halves[0] == LOW_LAST && own->read_back.halves[1] == HIGH_LAST,
               OH_PROBED_MASKED_ATOMICS);
}

__global__ void __launch_bounds__(THREADS, 1) try_qps(onehop_dev_t dev, oh_probe_t *probes, uint64_t seed)
{
    oh_begin_kernel(false);
    uint32_t n_qps = dev.internal.n_qps;
    for (uint32_t i = threadIdx.x; i < dev.n_pes * n_qps; i += THREADS)
        if (const oh_qp qp = oh_qp_at(dev, i / n_qps, i % n_qps); oh_qp_exists(qp.state))
            try_qp(qp, probes + i, &probes[dev.pe * n_qps + i % n_qps].target,
                   (seed + dev.pe) * 0x9e3779b97f4a7c15 + i * OH_PROBE_WORDS);
}

} // namespace

cudaError_t oh_preload_network_test(void)
{
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, (const void *)try_qps);
}

cudaError_t oh_launch_network_test(oh_launch_t launch, const onehop_dev_t *dev, oh_probe_t *probes, uint64_t seed)
{
    return oh_launch(launch, try_qps, 1, THREADS, *dev, probes, seed);
}
