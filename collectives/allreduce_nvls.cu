/* The NVLS AllReduce, in which the NVSwitch adds. It uses the warps, slots and parities of allreduce_lamport.cuh.
 * docs/internals/allreduce.md has the buffer diagram.
 *
 * In a step, a warp copies its chunks into its local input slots, and multicasts a ready flag. When the flags of all
 * PEs have arrived, each chunk's owner has the switch add all PEs' inputs, and multicasts the sum, which is its own
 * flag. Each half of the double buffer holds ready flags, results and inputs, all reset to the sentinel after use. A PE
 * finishes a step only after all PEs have begun it, so a peer that is ahead writes only to the other half. */
#include "collectives/allreduce_lamport.cuh"

namespace
{

/* The kernel counts bytes in 32 bits. */
constexpr size_t MAX_KERNEL_BYTES = 1 << 30;

/* How many loads a lane has in flight. */
constexpr uint32_t BATCH = 4;

/* One lane's part of one step. */
template <oh_vector (*load_sum)(const oh_vector *), class Buffer> struct nvls_step {
    const onehop_dev_t &dev;
    const oh_lamport_plan &plan;
    uint32_t first_at;      /* offset in the message of this lane's vector in the step's first pass */
    uint32_t parity_offset; /* offset in the slots of this warp's half for the step's parity */
    onehop_status_t failure;

    OH_INLINE uint32_t at(uint32_t pass) const
    {
        return first_at + pass * plan.pass_bytes;
    }

    OH_INLINE bool has(uint32_t pass) const
    {
        return pass < plan.passes && at(pass) < plan.bytes;
    }

    OH_INLINE oh_vector *result_slot(char *slots, uint32_t pass) const
    {
        return (oh_vector *)(slots + parity_offset + (1 + pass) * OH_CHUNK_BYTES) + oh_lane();
    }

    OH_INLINE oh_vector *input_slot(char *slots, uint32_t pass) const
    {
        return result_slot(slots, plan.passes + pass);
    }

    OH_INLINE uint32_t owner_of(uint32_t pass) const
    {
        return (oh_warp_in_grid() + pass) % dev.n_pes;
    }

    /* A wait may fail in only some lanes, and then no lane of the warp may send more. */
    OH_INLINE void share_failure()
    {
        uint32_t failed = __ballot_sync(~0u, failure != ONEHOP_OK);
        if (failed)
            failure = (onehop_status_t)__shfl_sync(~0u, (int)failure, __ffs(failed) - 1);
    }

    /* Copies this warp's chunks into its local input slots, and multicasts this PE's ready flag. The alias fence shows
     * the input slots to the switch's reads through the multicast address. */
    OH_INLINE void stage_input() const
    {
#pragma unroll 1
        for (uint32_t first = 0; has(first); first += BATCH) {
            oh_vector own[BATCH];
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++)
                own[i] =
                    has(first + i) ? Buffer::load(plan.in + at(first + i), plan.bytes - at(first + i)) : oh_vector{};
#pragma unroll
            for (uint32_t i = 0; i < BATCH; i++)
                if (has(first + i))
                    oh_store_relaxed(input_slot(plan.slots, first + i), own[i]);
        }
        __syncwarp();
        if (oh_lane() == 0) {
            /* Survives mutation: in the simulator a word's two addresses are always coherent. */
            oh_fence_proxy_alias();
            /* Shows the inputs, and the previous step's resets, to each PE that acquires the ready flag. */
            oh_fence_acq_rel_sys();
            oh_multimem_store((uint32_t *)(plan.multicast_slots + parity_offset) + dev.pe, 0);
        }
    }

    /* Waits for every PE's ready flag, and resets it. The acquire shows this warp each PE's inputs, and the alias fence
     * shows them to this warp's reads through the multicast address. */
    OH_INLINE void await_ready_flags()
    {
#pragma unroll 1
        for (int pe = (int)oh_lane(); pe < dev.n_pes && !failure; pe += OH_WARP_THREADS) {
            uint32_t *word = (uint32_t *)(plan.slots + parity_offset) + pe;
            failure = oh_wait_until(
                dev, ONEHOP_OK, [&] { return oh_load_acquire(word) != OH_SENTINEL; },
                [&] {
                    return oh_incident_t{OH_WAITED_IN_COLLECTIVE, pe, 0, plan.signature, 0};
                });
            oh_store_relaxed(word, OH_SENTINEL);
        }
        __syncwarp();
        share_failure();
        oh_fence_proxy_alias(); /* Survives mutation: in the simulator a word's two addresses are always coherent. */
    }

    /* Has the switch add the chunks that this PE owns, and multicasts each sum. */
    OH_INLINE void reduce_own_chunks() const
    {
        const uint32_t n_pes = dev.n_pes;
#pragma unroll 1
        for (uint32_t first = (dev.pe + n_pes - owner_of(0)) % n_pes; has(first); first += BATCH * n_pes) {
            oh_vector sum[BATCH];
#pragma unroll
            for (uint32_t i = 0, pass = first; i < BATCH; i++, pass += n_pes)
                sum[i] = has(pass) ? load_sum(input_slot(plan.multicast_slots, pass)) : oh_vector{};
#pragma unroll
            for (uint32_t i = 0, pass = first; i < BATCH; i++, pass += n_pes)
                if (has(pass))
                    oh_multimem_store(result_slot(plan.multicast_slots, pass), oh_without_sentinel(sum[i]));
        }
    }

    /* A sum that has arrived proves that the switch has read this PE's input, so the input slot can be reset too. */
    OH_INLINE void receive(char *out)
    {
#pragma unroll 1
        for (uint32_t pass = 0; has(pass); pass++) {
            oh_vector sum = oh_filled_with(OH_SUBSTITUTE_NAN), *slot = result_slot(plan.slots, pass);
            if (!failure && !(failure = oh_await_result(
                                  dev, plan, slot, [&] { return (int)owner_of(pass); }, &sum))) {
                oh_store_relaxed(slot, oh_filled_with(OH_SENTINEL));
                oh_store_relaxed(input_slot(plan.slots, pass), oh_filled_with(OH_SENTINEL));
            }
            Buffer::store(out + at(pass), plan.bytes - at(pass), sum);
        }
        share_failure();
    }
};

template <oh_vector (*load_sum)(const oh_vector *), class Buffer>
__global__ void __launch_bounds__(OH_MAX_LAMPORT_THREADS, 4)
    nvls_kernel(const onehop_dev_t dev, const oh_lamport_plan plan, char *const out)
{
    const uint32_t warp = oh_warp_in_grid(), lane = oh_lane();
    if (!oh_begin_data_warp(dev, plan, warp))
        return;
    const oh_warp_start start(dev, plan, warp, lane);
    nvls_step<load_sum, Buffer> step = {dev, plan, 0, 0, oh_status_in(start.failed)};
    step.share_failure();
    bool is_odd = start.is_odd();
#pragma unroll 1
    for (uint32_t at = warp * OH_CHUNK_BYTES; at < plan.bytes; at += plan.passes * plan.pass_bytes, is_odd = !is_odd) {
        step.first_at = at + lane * OH_VECTOR_BYTES;
        step.parity_offset = (2 * warp + is_odd) * plan.warp_bytes;
        if (!step.failure) {
            step.stage_input();
            step.await_ready_flags();
        }
        if (!step.failure)
            step.reduce_own_chunks();
        step.receive(out);
    }
    if (lane == 0)
        oh_store_relaxed(plan.parities + warp, (uint32_t)is_odd);
}

template <class Buffer> auto kernel_for(onehop_dtype_t dtype)
{
    return dtype == ONEHOP_FP32   ? nvls_kernel<oh_multimem_ld_reduce_fp32, Buffer>
           : dtype == ONEHOP_BF16 ? nvls_kernel<oh_multimem_ld_reduce_bf16, Buffer>
                                  : nvls_kernel<oh_multimem_ld_reduce_fp16, Buffer>;
}

auto kernel_for(onehop_dtype_t dtype, bool has_whole_vectors)
{
    return has_whole_vectors ? kernel_for<oh_aligned_buffer>(dtype) : kernel_for<oh_unaligned_buffer>(dtype);
}

/* The test store with which a team checks its multicast object. */
__global__ void multicast_store(uint32_t *word, uint32_t value)
{
    oh_begin_kernel(false);
    oh_multimem_store(word, value);
}

} // namespace

cudaError_t oh_preload_multicast(oh_kernel_limits_t *limits)
{
    for (onehop_dtype_t dtype : {ONEHOP_BF16, ONEHOP_FP16, ONEHOP_FP32})
        for (bool has_whole_vectors : {false, true})
            if (cudaError_t error =
                    oh_preload_lamport_kernel((const void *)kernel_for(dtype, has_whole_vectors), limits))
                return error;
    for (auto preload : {oh_preload_multicast_lamport, oh_preload_multicast_rmsnorm})
        if (cudaError_t error = preload(limits))
            return error;
    cudaFuncAttributes attributes;
    return cudaFuncGetAttributes(&attributes, multicast_store);
}

cudaError_t oh_launch_nvls(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                           uint64_t signature, void *out, const void *in)
{
    oh_lamport_plan plan = oh_plan_lamport(launch, *dev, *scratch, OH_NVLS);
    plan.signature = signature;
    plan.passes = (scratch->n_chunks - 1) / 2;
    size_t bytes = OH_SIG_BYTES(signature), at = 0;
    do {
        plan.in = (const char *)in + at;
        plan.continues_call = at != 0;
        plan.bytes = min(bytes - at, MAX_KERNEL_BYTES);
        plan.n_warps = min(oh_chunks_in(plan.bytes), scratch->n_warps);
        plan.pass_bytes = plan.n_warps * OH_CHUNK_BYTES;
        auto kernel = kernel_for((onehop_dtype_t)OH_SIG_DTYPE(signature),
                                 ((uintptr_t)in | (uintptr_t)out | plan.bytes) % OH_VECTOR_BYTES == 0);
        if (cudaError_t error = oh_launch_planned(launch, kernel, *dev, *scratch, plan, (char *)out + at))
            return error;
    } while ((at += plan.bytes) < bytes);
    return cudaSuccess;
}

cudaError_t oh_launch_multicast_store(oh_launch_t launch, uint32_t *word, uint32_t value)
{
    return oh_launch(launch, multicast_store, 1, 1, word, value);
}
