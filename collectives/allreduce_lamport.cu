/* The plain floating-point AllReduce within an NVLink domain. */
#include "collectives/allreduce_lamport.cuh"

namespace
{

/* The kernel counts bytes in 32 bits. */
constexpr size_t MAX_KERNEL_BYTES = 1 << 30;

struct store_sums {
    static constexpr bool STREAMS = true, LOADS_INPUT_FIRST = false;
    char *out;

    OH_INLINE oh_place_in_message place(uint32_t lane, uint32_t thread) const
    {
        return {lane * OH_ROW_BYTES + thread * OH_VECTOR_BYTES, true};
    }

    template <bool> OH_INLINE int prefetch(uint32_t, bool) const
    {
        return 0;
    }

    template <class Buffer>
    OH_INLINE onehop_status_t complete(const onehop_dev_t &, const oh_sum_plan &plan, uint32_t at, bool exists, int,
                                       oh_vector sum, onehop_status_t failure) const
    {
        if (exists)
            Buffer::store(out + at, plan.bytes - at, sum);
        return failure;
    }
};

template <class Buffer, class Size, bool IS_TWO_SHOT> auto kernel_for(onehop_dtype_t dtype)
{
    return dtype == ONEHOP_FP32   ? oh_sum_kernel<oh_fp32, Buffer, Size, IS_TWO_SHOT, store_sums>
           : dtype == ONEHOP_BF16 ? oh_sum_kernel<oh_bf16, Buffer, Size, IS_TWO_SHOT, store_sums>
                                  : oh_sum_kernel<oh_fp16, Buffer, Size, IS_TWO_SHOT, store_sums>;
}

/* All kernels of an algorithm use the scratch alike, so PEs need not agree on one. A plain call has whole vectors,
 * and takes one step. */
auto kernel_for(onehop_dtype_t dtype, int n_pes, bool is_two_shot, bool is_plain)
{
    if (!is_plain || n_pes > OH_MAX_UNROLLED_PES)
        return is_two_shot ? kernel_for<oh_ragged_buffer, oh_any_size, true>(dtype)
                           : kernel_for<oh_ragged_buffer, oh_any_size, false>(dtype);
    if (is_two_shot)
        return n_pes <= 4 ? kernel_for<oh_vector_buffer, oh_team_size<1, 4>, true>(dtype)
                          : kernel_for<oh_vector_buffer, oh_team_size<5, 8>, true>(dtype);
    return n_pes <= 2   ? kernel_for<oh_vector_buffer, oh_team_size<1, 2>, false>(dtype)
           : n_pes <= 4 ? kernel_for<oh_vector_buffer, oh_team_size<3, 4>, false>(dtype)
                        : kernel_for<oh_vector_buffer, oh_team_size<5, 8>, false>(dtype);
}

auto multicast_kernel_for(onehop_dtype_t dtype, int n_pes, bool is_two_shot, bool is_plain)
{
    typedef oh_team_size<2, OH_MAX_UNROLLED_PES, true> unrolled;
    if (!is_plain || n_pes > OH_MAX_UNROLLED_PES)
        return is_two_shot ? kernel_for<oh_ragged_buffer, oh_any_size_multicast, true>(dtype)
                           : kernel_for<oh_ragged_buffer, oh_any_size_multicast, false>(dtype);
    return is_two_shot ? kernel_for<oh_vector_buffer, unrolled, true>(dtype)
                       : kernel_for<oh_vector_buffer, unrolled, false>(dtype);
}

} // namespace

cudaError_t oh_preload_multicast_sums(oh_kernel_limits_t *limits)
{
    for (onehop_dtype_t dtype : {ONEHOP_BF16, ONEHOP_FP16, ONEHOP_FP32})
        for (int form = 0; form < 4; form++)
            if (cudaError_t error =
                    oh_preload_sum_kernel((const void *)multicast_kernel_for(dtype, 2, form & 1, form < 2), limits))
                return error;
    return cudaSuccess;
}

cudaError_t oh_preload_sums(int n_pes, oh_kernel_limits_t *limits)
{
    for (onehop_dtype_t dtype : {ONEHOP_BF16, ONEHOP_FP16, ONEHOP_FP32})
        for (int size = 2; size <= OH_MAX_UNROLLED_PES && size / 2 <= n_pes; size *= 2)
            for (int form = 0; form < (size == 2 ? 4 : 2); form++)
                if (cudaError_t error =
                        oh_preload_sum_kernel((const void *)kernel_for(dtype, size, form & 1, form < 2), limits))
                    return error;
    return cudaSuccess;
}

cudaError_t oh_launch_sums(oh_launch_t launch, const onehop_dev_t *dev, const oh_sum_scratch_t *scratch,
                           oh_algorithm_t algorithm, uint64_t signature, void *out, const void *in)
{
    oh_sum_plan plan = oh_plan_sum(launch, *dev, *scratch, algorithm);
    plan.signature = signature;
    size_t bytes = OH_SIGNED_BYTES(signature), at = 0;
    do {
        plan.in = (const char *)in + at;
        plan.continues_call = at != 0;
        plan.bytes = min(bytes - at, MAX_KERNEL_BYTES);
        plan.lanes = min((plan.bytes + OH_ROW_BYTES - 1) / OH_ROW_BYTES, scratch->lanes);
        plan.pass_bytes = plan.lanes * OH_ROW_BYTES;
        bool is_plain = ((uintptr_t)in | (uintptr_t)out | plan.bytes) % OH_VECTOR_BYTES == 0 &&
                        plan.bytes <= plan.passes * plan.pass_bytes && algorithm != OH_STREAMED;
        auto dtype = (onehop_dtype_t)OH_SIGNED_DTYPE(signature);
        auto kernel = scratch->multicast_slots
                          ? multicast_kernel_for(dtype, dev->n_pes, algorithm != OH_ONE_SHOT, is_plain)
                          : kernel_for(dtype, dev->n_pes, algorithm != OH_ONE_SHOT, is_plain);
        if (cudaError_t error = oh_launch_sum(launch, kernel, *dev, *scratch, plan, store_sums{(char *)out + at}))
            return error;
    } while ((at += plan.bytes) < bytes);
    return cudaSuccess;
}
