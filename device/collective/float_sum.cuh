/* BF16, FP16 and FP32 as one type that is known only at run time, and their sum. */
#ifndef ONEHOP_DEVICE_COLLECTIVE_FLOAT_SUM_CUH
#define ONEHOP_DEVICE_COLLECTIVE_FLOAT_SUM_CUH
#include "reduce.cuh"

/* The elements of one vector, in FP32. A vector of FP32 leaves the last four 0. */
struct oh_floats {
    float at[8];
};

template <onehop_dtype_t kDtype> struct oh_float_type {
    static constexpr int kElements = OH_VECTOR_BYTES / OH_DTYPE_BYTES(kDtype), kPerUnit = kElements / 2;

    static OH_INLINE oh_sum_of<kDtype> sum()
    {
        return oh_sum_of<kDtype>::of(0, 0);
    }

    static OH_INLINE oh_floats widen(const oh_vector &vector)
    {
        oh_floats floats = {};
#pragma unroll
        for (int i = 0; i < kElements; i++) {
            const uint32_t *unit = vector.word + i / kPerUnit * 2;
            floats.at[i] = oh_float_in(sum().widen(oh_pair_of(unit[0], unit[1])).word[i % kPerUnit / 2], i % 2);
        }
        return floats;
    }

    static OH_INLINE oh_vector round(const oh_floats &floats)
    {
        oh_vector_total total;
#pragma unroll
        for (int i = 0; i < kElements; i += 2)
            total.half[i / kPerUnit].word[i % kPerUnit / 2] = oh_pair_of(floats.at[i], floats.at[i + 1]);
        return total.round(sum());
    }

    /* Adding two narrow floats directly gives the same bits as adding them in FP32 and rounding. */
    static OH_INLINE uint32_t add(uint32_t a, uint32_t b)
    {
        const uint32_t ones = kDtype == ONEHOP_BF16 ? 0x3f803f80 : kDtype == ONEHOP_FP16 ? 0x3c003c00 : 0x3f800000;
        return oh_fma_elements<kDtype>(a, ones, b);
    }
};

template <class Work> OH_INLINE void oh_with_float_type(onehop_dtype_t dtype, Work work)
{
    if (dtype == ONEHOP_BF16)
        work(oh_float_type<ONEHOP_BF16>());
    else if (dtype == ONEHOP_FP16)
        work(oh_float_type<ONEHOP_FP16>());
    else
        work(oh_float_type<ONEHOP_FP32>());
}

/* The sum of BF16, FP16 or FP32, as a reduction for the protocols. */
struct oh_float_sum : oh_reduction {
    static OH_INLINE oh_float_sum of(onehop_dtype_t dtype)
    {
        return {{dtype, ONEHOP_SUM}};
    }

    static OH_INLINE oh_float_sum of(uint64_t signature, uint32_t)
    {
        return of((onehop_dtype_t)OH_SIG_DTYPE(signature));
    }

    template <int kCount>
    OH_INLINE void add(oh_partial *total, const uint64_t (&units)[kCount], uint32_t count, bool are_first) const
    {
        oh_with_float_type(dtype, [&](auto type) { type.sum().add(total, units, count, are_first); });
    }

    OH_INLINE uint64_t round(const oh_partial &partial) const
    {
        uint64_t unit;
        oh_with_float_type(dtype, [&](auto type) { unit = type.sum().round(partial); });
        return unit;
    }
};

#endif
