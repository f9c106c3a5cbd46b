/* The arithmetic of reductions, for every protocol, on units of 8 bytes. The type and the operation are run-time
 * values, and the compiler drops the other cases where the caller passes constants. */
#ifndef ONEHOP_DEVICE_COLLECTIVE_REDUCE_CUH
#define ONEHOP_DEVICE_COLLECTIVE_REDUCE_CUH
#include "../../base/gpu/ptx.cuh"
#include "layout.h"

OH_INLINE float oh_float_from_e4m3(uint32_t bits)
{
    float magnitude = (bits & 0x7f) == 0x7f ? __uint_as_float(0x7fffffff)
                      : bits & 0x78         ? __uint_as_float(((bits & 0x7f) << 20) + (120 << 23))
                                            : (bits & 7) * 0x1p-9f;
    return __uint_as_float(__float_as_uint(magnitude) | (bits & 0x80) << 24);
}

OH_INLINE float2 oh_floats_from_e4m3_pair(uint32_t pair)
{
#if OH_SM90
    const uint32_t halves = oh_convert_from_e4m3_pair((unsigned short)pair);
    return {oh_float_from_fp16(oh_half_of(halves, 0)), oh_float_from_fp16(oh_half_of(halves, 1))};
#else
    return {oh_float_from_e4m3(pair), oh_float_from_e4m3(pair >> 8)};
#endif
}

/* Rounds to the nearest value, and saturates at 448. */
OH_INLINE uint32_t oh_round_to_e4m3(float value)
{
    if (value != value)
        return 0x7f;
    float magnitude = fminf(fabsf(value), 448);
    uint32_t bits = __float_as_uint(magnitude);
    bits = magnitude < 0x1p-6f ? __float2uint_rn(magnitude * 0x1p9f)
                               : (bits + 0x7ffff + (bits >> 20 & 1) >> 20) - (120 << 3);
    return bits | (__float_as_uint(value) >> 24 & 0x80);
}

OH_INLINE uint32_t oh_round_to_e4m3_pair(float low, float high)
{
#if OH_SM90
    return oh_convert_to_e4m3_pair(low, high);
#else
    return oh_round_to_e4m3(low) | oh_round_to_e4m3(high) << 8;
#endif
}

/* A partial result of one unit. Narrow floats are widened to FP32, and all other types stay as they are. */
struct oh_partial {
    uint64_t word[4];
};

/* How many of its words a type uses. */
#define OH_PARTIAL_WIDTH(dtype) ((dtype) == ONEHOP_FP8_E4M3 ? 4 : (dtype) <= ONEHOP_FP16 ? 2 : 1)

OH_INLINE uint64_t oh_pair_of(uint32_t low, uint32_t high)
{
    return (uint64_t)high << 32 | low;
}

OH_INLINE uint64_t oh_pair_of(float low, float high)
{
    return oh_pair_of(__float_as_uint(low), __float_as_uint(high));
}

OH_INLINE uint64_t oh_unit_of(const oh_vector &vector, uint32_t half)
{
    return half ? oh_pair_of(vector.word[2], vector.word[3]) : oh_pair_of(vector.word[0], vector.word[1]);
}

OH_INLINE oh_vector oh_vector_of(uint64_t low, uint64_t high)
{
    return {{(uint32_t)low, (uint32_t)(low >> 32), (uint32_t)high, (uint32_t)(high >> 32)}};
}

OH_INLINE float oh_float_in(uint64_t pair, int half)
{
    return __uint_as_float((uint32_t)(pair >> 32 * half));
}

struct oh_reduction {
    onehop_dtype_t dtype;
    onehop_op_t op;       /* its low 2 bits */
    uint32_t divisor = 0; /* for an average, the team's size */

    static OH_INLINE oh_reduction of(uint64_t signature, uint32_t n_pes)
    {
        return {(onehop_dtype_t)OH_SIG_DTYPE(signature), (onehop_op_t)OH_SIG_OP(signature),
                OH_SIG_IS_AVERAGE(signature) ? n_pes : 0};
    }

    /* The top bit of each element of a unit. */
    static OH_INLINE uint64_t top_bits(uint32_t element_bytes)
    {
        return ~0ull / (~0ull >> (64 - 8 * element_bytes)) << (8 * element_bytes - 1);
    }

    OH_INLINE uint32_t width() const
    {
        return OH_PARTIAL_WIDTH(dtype);
    }

    OH_INLINE oh_partial widen(uint64_t unit) const
    {
        oh_partial partial = {{unit, 0, 0, 0}};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            uint32_t halves = (uint32_t)(unit >> 32 * (i % 2)), bytes = (uint32_t)(unit >> 16 * i);
            if (dtype == ONEHOP_FP8_E4M3)
                partial.word[i] = oh_pair_of(oh_floats_from_e4m3_pair(bytes).x, oh_floats_from_e4m3_pair(bytes).y);
            else if (i < 2 && dtype == ONEHOP_BF16)
                partial.word[i] = oh_pair_of(halves << 16, halves & 0xffff0000u);
            else if (i < 2 && dtype == ONEHOP_FP16)
                partial.word[i] = oh_pair_of(oh_float_from_fp16(halves), oh_float_from_fp16(halves >> 16));
        }
        return partial;
    }

    /* Divides each integer of a unit, towards zero. Below 32 bits, a multiplication by the rounded-up inverse is exact,
     * and far quicker. */
    template <uint32_t kBits> OH_INLINE uint64_t divide_integers(uint64_t unit) const
    {
        typedef oh_bits<(kBits == 64 ? 8 : 4)> word_t;
        const uint32_t spare = 8 * sizeof(word_t) - kBits, inverse = ~0u / divisor + 1;
        uint64_t result = 0;
#pragma unroll
        for (uint32_t at = 0; at < 64; at += kBits) {
            const word_t top = (word_t)(unit >> at) << spare;
            const bool is_negative = OH_IS_SIGNED(dtype) & (top >> (spare + kBits - 1));
            const word_t magnitude = (is_negative ? -top : top) >> spare;
            const word_t quotient = kBits < 32 ? __umulhi(magnitude, inverse) : magnitude / divisor;
            result |= (uint64_t)((is_negative ? -quotient : quotient) << spare >> spare) << at;
        }
        return result;
    }

    OH_INLINE oh_partial divide(oh_partial sum) const
    {
        if (dtype == ONEHOP_FP64) {
            sum.word[0] = __double_as_longlong(__ddiv_rn(__longlong_as_double(sum.word[0]), divisor));
        } else if (OH_IS_INTEGER(dtype)) {
            const uint32_t bytes = OH_DTYPE_BYTES(dtype);
            sum.word[0] = bytes == 1   ? divide_integers<8>(sum.word[0])
                          : bytes == 2 ? divide_integers<16>(sum.word[0])
                          : bytes == 4 ? divide_integers<32>(sum.word[0])
                                       : divide_integers<64>(sum.word[0]);
        } else {
#pragma unroll
            for (uint32_t i = 0; i < 4; i++)
                if (i < width())
                    sum.word[i] = oh_pair_of(__fdiv_rn(oh_float_in(sum.word[i], 0), (float)divisor),
                                             __fdiv_rn(oh_float_in(sum.word[i], 1), (float)divisor));
        }
        return sum;
    }

    /* The result, once the units of all PEs have been combined. */
    OH_INLINE uint64_t round(oh_partial partial) const
    {
        if (divisor > 1)
            partial = divide(partial);
        uint64_t unit = width() == 1 ? partial.word[0] : 0;
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float low = oh_float_in(partial.word[i], 0), high = oh_float_in(partial.word[i], 1);
            if (dtype == ONEHOP_FP8_E4M3)
                unit |= (uint64_t)oh_round_to_e4m3_pair(low, high) << 16 * i;
            else if (i < 2 && dtype <= ONEHOP_FP16)
                unit |= (uint64_t)(dtype == ONEHOP_BF16 ? oh_round_to_bf16_pair(low, high)
                                                        : oh_round_to_fp16_pair(low, high))
                        << 32 * (i % 2);
        }
        return unit;
    }

    /* The minimum or maximum. A NaN wins, and of two equal values the first wins. */
    template <class T> OH_INLINE T choose(T a, T b) const
    {
        return (op == ONEHOP_MIN ? b < a : b > a) || b != b ? b : a;
    }

    OH_INLINE float of_floats(float a, float b) const
    {
        if (op == ONEHOP_MAX)
            return a == b ? a : oh_max_or_nan(a, b);
        return op == ONEHOP_SUM ? __fadd_rn(a, b) : op == ONEHOP_PROD ? __fmul_rn(a, b) : choose(a, b);
    }

    OH_INLINE double of_doubles(double a, double b) const
    {
        return op == ONEHOP_SUM ? __dadd_rn(a, b) : op == ONEHOP_PROD ? __dmul_rn(a, b) : choose(a, b);
    }

    /* Sums and products wrap. With its sign flipped, a signed value compares as an unsigned one. */
    template <class T> OH_INLINE T of_integers(T a, T b) const
    {
        T flip = (T)OH_IS_SIGNED(dtype) << (8 * sizeof(T) - 1);
        return op == ONEHOP_SUM ? a + b : op == ONEHOP_PROD ? a * b : choose<T>(a ^ flip, b ^ flip) ^ flip;
    }

    template <uint32_t kBits> static OH_INLINE uint32_t largest_of(uint32_t a, uint32_t b)
    {
        const uint32_t even = 0x00ff00ff;
        return kBits == 16 ? __vmaxu2(a, b) : __vmaxu2(a & even, b & even) | __vmaxu2(a & ~even, b & ~even);
    }

    /* A sum adds all elements at once, without their top bits, so that no carry passes between them. Otherwise each
     * element moves to the top of 32 bits, where it wraps and compares as a 32-bit value does. */
    template <uint32_t kBits> OH_INLINE uint64_t of_narrow_integers(uint64_t a, uint64_t b) const
    {
        const uint64_t tops = top_bits(kBits / 8);
        if (op == ONEHOP_SUM)
            return ((a & ~tops) + (b & ~tops)) ^ ((a ^ b) & tops);
        if (op == ONEHOP_MAX && !OH_IS_SIGNED(dtype))
            return oh_pair_of(largest_of<kBits>(a, b), largest_of<kBits>(a >> 32, b >> 32));
        const uint32_t spare = 32 - kBits;
        uint32_t result[2] = {};
#pragma unroll
        for (uint32_t at = 0; at < 64; at += kBits) {
            uint32_t x = (uint32_t)(a >> at) << spare, y = (uint32_t)(b >> at) << (op == ONEHOP_PROD ? 0 : spare);
            result[at / 32] |= of_integers(x, y) >> spare << at % 32;
        }
        return oh_pair_of(result[0], result[1]);
    }

    OH_INLINE oh_partial combine(oh_partial a, const oh_partial &b) const
    {
        uint64_t x = a.word[0], y = b.word[0];
        if (dtype == ONEHOP_FP64) {
            a.word[0] = __double_as_longlong(of_doubles(__longlong_as_double(x), __longlong_as_double(y)));
        } else if (dtype == ONEHOP_I64 || dtype == ONEHOP_U64) {
            a.word[0] = of_integers(x, y);
        } else if (dtype == ONEHOP_I32 || dtype == ONEHOP_U32) {
            a.word[0] = oh_pair_of(of_integers<uint32_t>(x, y), of_integers<uint32_t>(x >> 32, y >> 32));
        } else if ((uint32_t)dtype == OH_DTYPE_BITS) {
            a.word[0] = op == (ONEHOP_AND & 3) ? x & y : op == (ONEHOP_OR & 3) ? x | y : x ^ y;
        } else if (dtype == ONEHOP_I8 || dtype == ONEHOP_U8) {
            a.word[0] = of_narrow_integers<8>(x, y);
        } else if (dtype == ONEHOP_I16 || dtype == ONEHOP_U16) {
            a.word[0] = of_narrow_integers<16>(x, y);
        } else {
#pragma unroll
            for (uint32_t i = 0; i < 4; i++)
                if (i < width())
                    a.word[i] = oh_pair_of(of_floats(oh_float_in(a.word[i], 0), oh_float_in(b.word[i], 0)),
                                           of_floats(oh_float_in(a.word[i], 1), oh_float_in(b.word[i], 1)));
        }
        return a;
    }

    /* Combines the first `count` of `units` with `total`, in order. With `are_first`, `total` holds nothing yet. */
    template <int kCount>
    OH_INLINE void add(oh_partial *total, const uint64_t (&units)[kCount], uint32_t count, bool are_first) const
    {
        *total = are_first ? widen(units[0]) : combine(*total, widen(units[0]));
#pragma unroll
        for (uint32_t i = 1; i < kCount; i++)
            if (i < count)
                *total = combine(*total, widen(units[i]));
    }

    static constexpr bool kIsLong = false; /* whether `add` is too much code to repeat */
};

/* A reduction whose type and operation are known only at run time. It branches once for a whole batch of units, to code
 * that was compiled for that type and operation. */
struct oh_any_reduction : oh_reduction {
    static constexpr bool kIsLong = true;

    OH_INLINE oh_any_reduction(oh_reduction reduction = {}) : oh_reduction(reduction) {}

    static OH_INLINE oh_any_reduction of(uint64_t signature, uint32_t n_pes)
    {
        return {oh_reduction::of(signature, n_pes)};
    }

    template <int kCount>
    OH_INLINE void add(oh_partial *total, const uint64_t (&units)[kCount], uint32_t count, bool are_first) const
    {
        auto add_as = [&](onehop_dtype_t type) {
            if (op == ONEHOP_SUM)
                return oh_reduction{type, ONEHOP_SUM}.add(total, units, count, are_first);
            if (op == ONEHOP_PROD)
                return oh_reduction{type, ONEHOP_PROD}.add(total, units, count, are_first);
            /* With the right bits flipped, every minimum and maximum is the maximum of floats or unsigned integers. */
            const oh_reduction largest = {type, ONEHOP_MAX};
            const uint64_t signs = top_bits(OH_DTYPE_BYTES(type)), for_min = op == ONEHOP_MIN ? ~0ull : 0;
            const uint64_t flip = OH_IS_INTEGER(type) ? (dtype == type ? 0 : signs) ^ for_min : signs & for_min;
            auto flip_total = [&] {
#pragma unroll
                for (uint32_t i = 0; i < 4; i++)
                    if (i < largest.width())
                        total->word[i] ^= largest.width() > 1 ? top_bits(4) & for_min : flip;
            };
            uint64_t flipped[kCount];
#pragma unroll
            for (int i = 0; i < kCount; i++)
                flipped[i] = units[i] ^ flip;
            flip_total();
            largest.add(total, flipped, count, are_first);
            flip_total();
        };
        switch ((uint32_t)dtype) {
        case ONEHOP_BF16:
            return add_as(ONEHOP_BF16);
        case ONEHOP_FP16:
            return add_as(ONEHOP_FP16);
        case ONEHOP_FP32:
            return add_as(ONEHOP_FP32);
        case ONEHOP_FP64:
            return add_as(ONEHOP_FP64);
        case ONEHOP_FP8_E4M3:
            return add_as(ONEHOP_FP8_E4M3);
        case ONEHOP_I8:
        case ONEHOP_U8:
            return add_as(ONEHOP_U8);
        case ONEHOP_I16:
        case ONEHOP_U16:
            return add_as(ONEHOP_U16);
        case ONEHOP_I32:
        case ONEHOP_U32:
            return add_as(ONEHOP_U32);
        case ONEHOP_I64:
        case ONEHOP_U64:
            return add_as(ONEHOP_U64);
        default:
            return oh_reduction{(onehop_dtype_t)OH_DTYPE_BITS, op}.add(total, units, count, are_first);
        }
    }
};

/* The sum of one type, for a kernel that does nothing else. */
template <onehop_dtype_t kDtype> struct oh_sum_of : oh_reduction {
    static OH_INLINE oh_sum_of of(uint64_t, uint32_t)
    {
        return {{kDtype, ONEHOP_SUM}};
    }
};

/* For a collective that only moves bytes. */
typedef oh_sum_of<(onehop_dtype_t)0> oh_no_reduction;

/* The reduction of vectors, which come in batches. */
struct oh_vector_total {
    oh_partial half[2] = {};

    template <class Reduction, int kCount>
    OH_INLINE void add(const Reduction &reduction, const oh_vector (&terms)[kCount], uint32_t count, bool are_first)
    {
        constexpr int kUnrolled = Reduction::kIsLong ? 1 : 2;
#pragma unroll kUnrolled
        for (int i = 0; i < 2; i++) {
            uint64_t units[kCount];
#pragma unroll
            for (int term = 0; term < kCount; term++)
                units[term] = oh_unit_of(terms[term], i);
            oh_partial total = half[0];
            reduction.add(&total, units, count, are_first);
            half[0] = half[1], half[1] = total;
        }
    }

    template <class Reduction> OH_INLINE oh_vector round(const Reduction &reduction) const
    {
        constexpr int kUnrolled = Reduction::kIsLong ? 1 : 2;
        oh_partial next = half[0];
        uint64_t low = 0, high = 0;
#pragma unroll kUnrolled
        for (int i = 0; i < 2; i++, next = half[1])
            low = high, high = reduction.round(next);
        return oh_vector_of(low, high);
    }
};

#endif
