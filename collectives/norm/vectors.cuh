/* The arithmetic of the fused norm on the vectors that one lane holds, from the sum to each form of output. The type is
 * a run-time value, on which each function branches once for all its vectors. */
#ifndef ONEHOP_COLLECTIVES_NORM_VECTORS_CUH
#define ONEHOP_COLLECTIVES_NORM_VECTORS_CUH
#include "collectives/norm/norm.h"
#include "device/collective/buffer.cuh"
#include "device/collective/float_sum.cuh"
#include "device/group_scale.cuh"

/* Where one lane's kCount vectors lie: `stride` bytes apart, from byte `first` of token `token`. The last may lie past
 * the token's end. */
template <int kCount> struct oh_norm_places {
    uint64_t token;
    uint32_t token_bytes, first, stride;

    OH_INLINE uint32_t within(int i) const
    {
        return first + i * stride;
    }

    OH_INLINE bool has(int i) const
    {
        return within(i) < token_bytes;
    }

    OH_INLINE uint64_t token_offset() const
    {
        return token * token_bytes;
    }

    /* `row` is one token. Missing vectors, and all without `exists`, read as zeros. */
    OH_INLINE void load(const char *row, bool exists, oh_vector (&vectors)[kCount]) const
    {
#pragma unroll
        for (int i = 0; i < kCount; i++)
            vectors[i] = oh_load_global_if(exists & has(i), (const oh_vector *)(row + within(i)));
    }

    /* The stores are relaxed, because in a call in place another block has read these bytes of the input. No fence
     * orders the two, but what is stored here depends on what that block read. */
    OH_INLINE void store(char *row, bool exists, const oh_vector (&vectors)[kCount]) const
    {
#pragma unroll
        for (int i = 0; i < kCount; i++)
            oh_store_relaxed_if(exists & has(i), (oh_vector *)(row + within(i)), vectors[i]);
    }
};

/* The input's loads are relaxed for the sake of calls in place; see oh_norm_places::store. */
struct oh_relaxed_access {
    static OH_INLINE oh_vector load(const oh_range &range, uint32_t at)
    {
        return oh_load_relaxed_if(at < range.bytes, (const oh_vector *)(range.start + at));
    }
};

/* The products of a lane's hidden state and the weights. They lack only a factor for the whole token. */
template <int kCount> struct oh_weighted_vectors {
    typedef oh_vector vectors_t[kCount];
    oh_floats products[kCount];
    float group_peaks[kCount];

    template <class Type>
    OH_INLINE void weigh(Type type, const oh_norm_t &norm, const vectors_t &hidden, const vectors_t &weights)
    {
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            const oh_floats weight = type.widen(weights[i]);
            products[i] = type.widen(hidden[i]);
#pragma unroll
            for (int e = 0; e < Type::kElements; e++)
                products[i].at[e] = __fmul_rn(products[i].at[e], __fadd_rn(weight.at[e], norm.weight_bias));
        }
    }

    /* Adds the residual to `hidden`, which holds the sums, weighs the result, and gives each vector's sum of squares.
     */
    OH_INLINE void take(const oh_norm_t &norm, vectors_t &hidden, const vectors_t &residuals, const vectors_t &weights,
                        float (&squares)[kCount])
    {
        oh_with_float_type(norm.dtype, [&](auto type) {
#pragma unroll
            for (int i = 0; i < kCount; i++) {
#pragma unroll
                for (int w = 0; w < 4; w++)
                    hidden[i].word[w] =
                        norm.residual ? type.add(hidden[i].word[w], residuals[i].word[w]) : hidden[i].word[w];
                const oh_floats values = type.widen(hidden[i]);
                squares[i] = 0;
#pragma unroll
                for (int e = 0; e < type.kElements; e++)
                    squares[i] = __fmaf_rn(values.at[e], values.at[e], squares[i]);
            }
            weigh(type, norm, hidden, weights);
        });
    }

    /* The largest magnitude, as float bits, which compare as the floats do. A NaN wins. */
    OH_INLINE uint32_t amax() const
    {
        uint32_t largest = 0;
#pragma unroll
        for (const oh_floats &floats : products)
#pragma unroll
            for (float product : floats.at)
                largest = max(largest, __float_as_uint(fabsf(product)));
        return largest;
    }

    OH_INLINE oh_floats times(int i, float factor) const
    {
        oh_floats results;
#pragma unroll
        for (int e = 0; e < 8; e++)
            results.at[e] = __fmul_rn(products[i].at[e], factor);
        return results;
    }

    OH_INLINE void store(const oh_norm_t &norm, const oh_norm_places<kCount> &places, float factor) const
    {
        vectors_t results;
        oh_with_float_type(norm.dtype, [&](auto type) {
#pragma unroll
            for (int i = 0; i < kCount; i++)
                results[i] = type.round(times(i, factor));
        });
        places.store(norm.out + places.token_offset(), true, results);
    }

    /* Called by a warp. Finds the largest magnitude in each vector's group, if the call has groups. A NaN loses. */
    OH_INLINE void find_group_peaks(const oh_group_scales_t &scales)
    {
#pragma unroll
        for (int i = 0; i < kCount; i++)
            group_peaks[i] = 0;
        if (!scales.words)
            return;
#pragma unroll
        for (int i = 0; i < 8 * kCount; i++)
            group_peaks[i % kCount] = fmaxf(group_peaks[i % kCount], fabsf(products[i % kCount].at[i / kCount]));
#pragma unroll 1
        for (uint32_t distance = (1 << scales.log2_group_bytes) / OH_VECTOR_BYTES / 2; distance; distance /= 2)
#pragma unroll
            for (int i = 0; i < kCount; i++)
                group_peaks[i] = fmaxf(group_peaks[i], __shfl_xor_sync(~0u, group_peaks[i], distance));
    }

    /* Called by a warp. Stores the scales of the lanes' groups, and divides each of `factors` by its group's. */
    OH_INLINE void scale_groups(const oh_group_scales_t &scales, const oh_norm_places<kCount> &places,
                                float (&factors)[kCount]) const
    {
        const uint32_t group_bytes = 1 << scales.log2_group_bytes;
        const uint64_t token = places.token, in_tile = token % OH_SWIZZLED_TOKENS;
        uint32_t *words = scales.words + (scales.is_swizzled ? (token - in_tile) * scales.token_stride +
                                                                   in_tile % 32 * 4 + in_tile / 32
                                                             : token * scales.token_stride);
        oh_group_scale of_groups[kCount];
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            of_groups[i] = oh_group_scale::of(__fmul_rn(group_peaks[i], factors[i]), scales.is_pow2);
            factors[i] = __fmul_rn(factors[i], of_groups[i].inverse);
        }
        if (places.first % group_bytes)
            return;
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            const uint32_t group = places.within(i) >> scales.log2_group_bytes;
            uint32_t *word = words + (scales.is_packed ? group / 4 : group) * scales.word_stride;
            oh_store_global_if(places.has(i) & !scales.is_packed, word, of_groups[i].bits);
            oh_store_global_if(places.has(i) & scales.is_packed, (unsigned char *)word + group % 4,
                               (unsigned char)(of_groups[i].bits >> 23));
        }
        /* The token's first lane clears the bytes of the last word that no group has. */
        if (places.first == 0 && scales.is_packed)
#pragma unroll 1
            for (uint32_t group = scales.n_groups; group % 4; group++)
                ((unsigned char *)(words + group / 4 * scales.word_stride))[group % 4] = 0;
    }

    /* Called by a warp. */
    OH_INLINE void store_fp8(const oh_norm_t &norm, const oh_norm_places<kCount> &places, float factor) const
    {
        float factors[kCount];
#pragma unroll
        for (float &own : factors)
            own = factor;
        if (norm.group_scales.words)
            scale_groups(norm.group_scales, places, factors);
        const bool is_fp32 = norm.dtype == ONEHOP_FP32;
        char *row = norm.fp8_out + (places.token_offset() >> (1 + is_fp32));
#pragma unroll
        for (int i = 0; i < kCount; i++) {
            const oh_floats results = times(i, factors[i]);
            uint32_t bytes[2] = {};
#pragma unroll
            for (int e = 0; e < 8; e += 2)
                bytes[e / 4] |= oh_round_to_e4m3_pair(results.at[e], results.at[e + 1]) << e % 4 * 8;
            char *address = row + (places.within(i) >> (1 + is_fp32));
            oh_store_global_if(places.has(i) & is_fp32, (uint32_t *)address, bytes[0]);
            oh_store_global_if(places.has(i) & !is_fp32, (uint64_t *)address, oh_pair_of(bytes[0], bytes[1]));
        }
    }
};

#endif
