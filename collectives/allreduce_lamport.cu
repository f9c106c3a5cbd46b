/* Instantiates and launches the Lamport AllReduce. The kernel and its protocol are in allreduce_lamport.cuh. */
#include "collectives/allreduce_lamport.cuh"

namespace
{

/* The kernel counts bytes in 32 bits. */
constexpr size_t MAX_KERNEL_BYTES = 1 << 30;

/* Writes each sum to the output. */
struct store_epilogue {
    static constexpr bool STREAMS = true, LOADS_INPUT_FIRST = false;
    char *out;

    OH_INLINE oh_message_position position(uint32_t warp, uint32_t lane) const
    {
        return {warp * OH_CHUNK_BYTES + lane * OH_VECTOR_BYTES, true};
    }

    template <bool> OH_INLINE int prefetch(uint32_t, bool) const
    {
        return 0;
    }

    template <class Buffer>
    OH_INLINE onehop_status_t complete(const onehop_dev_t &, const oh_lamport_plan &plan, uint32_t at, bool exists, int,
                                       oh_vector sum, onehop_status_t failure) const
    {
        if (exists)
            Buffer::store(out + at, plan.bytes - at, sum);
        return failure;
    }
};

template <class Buffer, class Size, bool IS_TWO_SHOT> auto kernel_for(onehop_dtype_t dtype)
{
    return dtype == ONEHOP_FP32   ? oh_lamport_kernel<oh_fp32, Buffer, Size, IS_TWO_SHOT, store_epilogue>
           : dtype == ONEHOP_BF16 ? oh_lamport_kernel<oh_bf16, Buffer, Size, IS_TWO_SHOT, store_epilogue>
                                  : oh_lamport_kernel<oh_fp16, Buffer, Size, IS_TWO_SHOT, store_epilogue>;
}

/* All kernels of one algorithm use the scratch in the same way, so the PEs need not choose the same kernel. A simple
 * call has aligned buffers of whole vectors, and takes one step. */
auto kernel_for(onehop_dtype_t dtype, int n_pes, bool is_two_shot, bool is_simple)
{
    if (!is_simple || n_pes > OH_MAX_UNROLLED_PES)
        return is_two_shot ? kernel_for<oh_unaligned_buffer, oh_any_size, true>(dtype)
                           : kernel_for<oh_unaligned_buffer, oh_any_size, false>(dtype);
    if (is_two_shot)
        return n_pes <= 4 ? kernel_for<oh_aligned_buffer, oh_team_size<1, 4>, true>(dtype)
                          : kernel_for<oh_aligned_buffer, oh_team_size<5, 8>, true>(dtype);
    return n_pes <= 2   ? kernel_for<oh_aligned_buffer, oh_team_size<1, 2>, false>(dtype)
           : n_pes <= 4 ? kernel_for<oh_aligned_buffer, oh_team_size<3, 4>, false>(dtype)
                        : kernel_for<oh_aligned_buffer, oh_team_size<5, 8>, false>(dtype);
}

auto multicast_kernel_for(onehop_dtype_t dtype, int n_pes, bool is_two_shot, bool is_simple)
{
    typedef oh_team_size<2, OH_MAX_UNROLLED_PES, true> unrolled;
    if (!is_simple || n_pes > OH_MAX_UNROLLED_PES)
        return is_two_shot ? kernel_for<oh_unaligned_buffer, oh_any_size_multicast, true>(dtype)
                           : kernel_for<oh_unaligned_buffer, oh_any_size_multicast, false>(dtype);
    return is_two_shot ? kernel_for<oh_aligned_buffer, unrolled, true>(dtype)
                       : kernel_for<oh_aligned_buffer, unrolled, false>(dtype);
}

} // namespace

cudaError_t oh_preload_multicast_lamport(oh_kernel_limits_t *limits)
{
    for (onehop_dtype_t dtype : {ONEHOP_BF16, ONEHOP_FP16, ONEHOP_FP32})
        for (int form = 0; form < 4; form++)
            if (cudaError_t error =
                    oh_preload_lamport_kernel((const void *)multicast_kernel_for(dtype, 2, form & 1, form < 2), limits))
                return error;
    return cudaSuccess;
}

cudaError_t oh_preload_lamport(int n_pes, oh_kernel_limits_t *limits)
{
    for (onehop_dtype_t dtype : {ONEHOP_BF16, ONEHOP_FP16, ONEHOP_FP32})
        for (int size = 2; size <= OH_MAX_UNROLLED_PES && size / 2 <= n_pes; size *= 2)
            for (int form = 0; form < (size == 2 ? 4 : 2); form++)
                if (cudaError_t error =
                        oh_preload_lamport_kernel((const void *)kernel_for(dtype, size, form & 1, form < 2), limits))
                    return error;
    return cudaSuccess;
}

cudaError_t oh_launch_lamport(oh_launch_t launch, const onehop_dev_t *dev, const oh_lamport_scratch_t *scratch,
                              oh_algorithm_t algorithm, uint64_t signature, void *out, const void *in)
{
    oh_lamport_plan plan = oh_plan_lamport(launch, *dev, *scratch, algorithm);
    plan.signature = signature;
    size_t bytes = OH_SIG_BYTES(signature), at = 0;
    do {
        plan.in = (const char *)in + at;
        plan.continues_call = at != 0;
        plan.bytes = min(bytes - at, MAX_KERNEL_BYTES);
        plan.n_warps = min((plan.bytes + OH_CHUNK_BYTES - 1) / OH_CHUNK_BYTES, scratch->n_warps);
        plan.pass_bytes = plan.n_warps * OH_CHUNK_BYTES;
        bool is_simple = ((uintptr_t)in | (uintptr_t)out | plan.bytes) % OH_VECTOR_BYTES == 0 &&
                         plan.bytes <= plan.passes * plan.pass_bytes && algorithm != OH_STREAMED;
        auto dtype = (onehop_dtype_t)OH_SIG_DTYPE(signature);
        auto kernel = scratch->multicast_slots
                          ? multicast_kernel_for(dtype, dev->n_pes, algorithm != OH_ONE_SHOT, is_simple)
                          : kernel_for(dtype, dev->n_pes, algorithm != OH_ONE_SHOT, is_simple);
        if (cudaError_t error =
                oh_launch_planned(launch, kernel, *dev, *scratch, plan, store_epilogue{(char *)out + at}))
            return error;
    } while ((at += plan.bytes) < bytes);
    return cudaSuccess;
}
