/* The CPU reference of the collectives. It is host code, compiled as CUDA so that the toolkit's own conversions
 * do the rounding. */
#include "reference.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <math.h>
#include <string.h>
#include <type_traits>

namespace
{

/* The type in which elements of type T are combined. */
template <class T> using wide_t = std::conditional_t<(sizeof(T) < sizeof(float) && !std::is_integral_v<T>), float, T>;

uint64_t bits_of(int pe, int call, size_t index)
{
    uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15ULL + ((uint64_t)call << 20 | pe) * 0xc2b2ae3d27d4eb4fULL;
    return (bits ^ bits >> 32) * 0xd6e8feb86659fd93ULL;
}

constexpr float LARGEST_TERM = 8;

/* A value of the narrow type T, whose magnitude is from 2^-5 to LARGEST_TERM. It is built from its bits, because a
 * conversion for each PE and element would be most of the check's time. */
template <class T> float narrow_term(uint64_t bits)
{
    constexpr int dropped_bits = std::is_same_v<T, __half> ? 13 : sizeof(T) == 2 ? 16 : 20;
    const uint32_t high = bits >> 32, sign_and_fraction = (high & 0x807fffff) >> dropped_bits << dropped_bits;
    const uint32_t word = sign_and_fraction | (127 - 5 + (high >> 23 & 7)) << 23;
    float term;
    memcpy(&term, &word, sizeof term);
    return term;
}

/* The terms of a sum span a factor of 2^8, so that another order of adding would give other bits. The factors of a
 * product stay near 1, or are odd integers, so that the product neither overflows nor becomes 0. For `and` and `or`,
 * most bits are neutral, so that each PE's input shows in the result. */
template <class T> inline wide_t<T> input_of(onehop_op_t op, int pe, int call, size_t index)
{
    const uint64_t bits = bits_of(pe, call, index);
    if constexpr (std::is_integral_v<T>) {
        const uint64_t one_bit = (uint64_t)1 << (bits >> 58) % (8 * sizeof(T));
        return (T)(op == ONEHOP_AND ? ~one_bit : op == ONEHOP_OR ? one_bit : (bits ^ bits >> 32) | (op == ONEHOP_PROD));
    } else if (sizeof(T) < sizeof(float) && op != ONEHOP_PROD) {
        return narrow_term<T>(bits);
    } else {
        const wide_t<T> term = (wide_t<T>)(int32_t)(bits >> 32) * 0x1p-35f;
        return (wide_t<T>)T(op == ONEHOP_PROD ? 1 + 4 * term : term * (float)(1 << (bits >> 20 & 7)));
    }
}

/* `index` counts from the start of the reduction's range. */
template <class T> inline wide_t<T> input_of(const reduction_t *reduction, int pe, size_t index)
{
    return input_of<T>(reduction->is_copy ? ONEHOP_SUM : reduction->op, pe, reduction->call, reduction->first + index);
}

template <class W> W combine(onehop_op_t op, W a, W b)
{
    if (op == ONEHOP_MIN || op == ONEHOP_MAX)
        return (b < a) == (op == ONEHOP_MIN) ? b : a;
    if constexpr (std::is_integral_v<W>) {
        const uint64_t x = a, y = b;
        return (W)(op == ONEHOP_PROD  ? x * y
                   : op == ONEHOP_AND ? x & y
                   : op == ONEHOP_OR  ? x | y
                   : op == ONEHOP_XOR ? x ^ y
                                      : x + y);
    } else {
        return op == ONEHOP_PROD ? a * b : a + b;
    }
}

template <class W> W finish(const reduction_t *reduction, W total)
{
    typedef std::conditional_t<(sizeof(W) < sizeof(int)), int, W> divisor_t;
    return reduction->op == ONEHOP_AVG ? (W)(total / (divisor_t)reduction->n_pes) : total;
}

template <class T> T result_of(const reduction_t *reduction, size_t index)
{
    wide_t<T> total = 0;
    for (int first = 0; first < reduction->n_pes; first++) {
        if (reduction->domains[first] != first)
            continue;
        wide_t<T> partial = input_of<T>(reduction, first, index);
        for (int pe = first + 1; pe < reduction->n_pes; pe++) {
            if (reduction->domains[pe] == first)
                partial = combine(reduction->op, partial, input_of<T>(reduction, pe, index));
            if (reduction->rounds_each_term)
                partial = (wide_t<T>)T(partial);
        }
        if (reduction->rounds_partials)
            partial = (wide_t<T>)T(partial);
        total = first ? combine(reduction->op, total, partial) : partial;
    }
    return T(finish(reduction, total));
}

template <class T> bool differs(T expected, const void *result, size_t index)
{
    return memcmp(&expected, (const T *)result + index, sizeof(T)) != 0;
}

/* The largest relative error of one rounding, and the largest absolute one among subnormals. */
struct rounding_t {
    double relative, absolute;
};

rounding_t rounding_of(onehop_dtype_t dtype)
{
    return dtype == ONEHOP_FP8_E4M3 ? rounding_t{0x1p-4, 0x1p-10}
           : dtype == ONEHOP_BF16   ? rounding_t{0x1p-8, 0}
           : dtype == ONEHOP_FP16   ? rounding_t{0x1p-11, 0x1p-25}
           : dtype == ONEHOP_FP32   ? rounding_t{0x1p-24, 0}
                                    : rounding_t{0x1p-53, 0};
}

template <class T> T new_residual_of(const reduction_t *reduction, size_t index)
{
    return T((float)result_of<T>(reduction, index) + input_of<T>(ONEHOP_SUM, RESIDUAL_PE, 0, reduction->first + index));
}

/* The norm of the token that starts at `first`, before its last rounding. */
template <class T> const double *norm_of(const reduction_t *reduction, size_t first)
{
    double *token = reduction->token;
    double squares = 0;
    for (size_t i = 0; i < reduction->hidden; i++) {
        token[i] = (float)new_residual_of<T>(reduction, first + i);
        squares += token[i] * token[i];
    }
    const norm_form_t *form = reduction->form;
    for (size_t i = 0; i < reduction->hidden; i++)
        token[i] *= (form->has_no_weight ? 1 : input_of<T>(ONEHOP_SUM, WEIGHT_PE, 0, i) + form->weight_bias) /
                    sqrt(squares / reduction->hidden + NORM_EPSILON);
    return token;
}

double norm_tolerance(const reduction_t *reduction)
{
    return rounding_of(reduction->dtype).relative + 1e-5;
}

/* Checks `count` elements in FP8, and the scale that they share. */
uint64_t count_wrong_in_group(const reduction_t *reduction, const double *expected, const __nv_fp8_e4m3 *result,
                              size_t count, double scale)
{
    const rounding_t fp8 = rounding_of(ONEHOP_FP8_E4M3);
    const double tolerance = norm_tolerance(reduction);
    double largest = 0;
    uint64_t wrong = 0;
    for (size_t i = 0; i < count; i++) {
        const double wanted = fmax(-448, fmin(448, expected[i] / scale));
        wrong += !(fabs((float)result[i] - wanted) <= (fp8.relative + 2 * tolerance) * fabs(wanted) + fp8.absolute);
        largest = fmax(largest, fabs(expected[i]));
    }
    const double excess = scale / (fmax(largest, 1e-4) / 448), most = reduction->form->has_byte_scales ? 2 : 1;
    return wrong +
           (reduction->form->scales != SCALE_FIXED && !(excess >= 1 - tolerance && excess <= most * (1 + tolerance)));
}

template <class Body> auto with_usual_type(onehop_dtype_t dtype, Body body)
{
    return dtype == ONEHOP_BF16 ? body(__nv_bfloat16()) : dtype == ONEHOP_FP16 ? body(__half()) : body(float());
}

template <class Body> auto with_float_type(onehop_dtype_t dtype, Body body)
{
    return dtype == ONEHOP_FP64       ? body(double())
           : dtype == ONEHOP_FP8_E4M3 ? body(__nv_fp8_e4m3())
                                      : with_usual_type(dtype, body);
}

template <class Body> auto with_type(onehop_dtype_t dtype, Body body)
{
    return dtype == ONEHOP_I32   ? body(int32_t())
           : dtype == ONEHOP_I64 ? body(int64_t())
           : dtype == ONEHOP_U32 ? body(uint32_t())
           : dtype == ONEHOP_U64 ? body(uint64_t())
           : dtype == ONEHOP_I8  ? body(int8_t())
           : dtype == ONEHOP_U8  ? body(uint8_t())
           : dtype == ONEHOP_I16 ? body(int16_t())
           : dtype == ONEHOP_U16 ? body(uint16_t())
                                 : with_float_type(dtype, body);
}

/* Data that is only moved is made as integers, so that it has every bit pattern. */
onehop_dtype_t input_dtype(const reduction_t *reduction)
{
    const size_t bytes = dtype_bytes(reduction->dtype);
    return !reduction->is_copy ? reduction->dtype
           : bytes == 1        ? ONEHOP_U8
           : bytes == 2        ? ONEHOP_U16
           : bytes == 4        ? ONEHOP_U32
                               : ONEHOP_U64;
}

} // namespace

void fill_input(const reduction_t *reduction, int pe, void *input)
{
    with_type(input_dtype(reduction), [&](auto zero) {
        typedef decltype(zero) T;
        for (size_t i = 0; i < reduction->count; i++)
            ((T *)input)[i] = T(input_of<T>(reduction, pe, i));
    });
}

uint64_t count_wrong_in_copy(const reduction_t *reduction, int pe, const void *result)
{
    return with_type(input_dtype(reduction), [&](auto zero) {
        typedef decltype(zero) T;
        uint64_t wrong = 0;
        for (size_t i = 0; i < reduction->count; i++)
            wrong += differs(T(input_of<T>(reduction, pe, i)), result, i);
        return wrong;
    });
}

uint64_t count_wrong(const reduction_t *reduction, const void *result)
{
    return with_type(reduction->dtype, [&](auto zero) {
        typedef decltype(zero) T;
        const bool chooses = reduction->op == ONEHOP_MIN || reduction->op == ONEHOP_MAX;
        uint64_t wrong = 0;
        for (size_t i = 0; i < reduction->count; i++) {
            const T expected = result_of<T>(reduction, i);
            /* Of 0 and -0, either may be chosen. */
            wrong += chooses ? (wide_t<T>)expected != (wide_t<T>)((const T *)result)[i] : differs(expected, result, i);
        }
        return wrong;
    });
}

uint64_t count_wrong_in_residual(const reduction_t *reduction, const void *result)
{
    return with_usual_type(reduction->dtype, [&](auto zero) {
        uint64_t wrong = 0;
        for (size_t i = 0; i < reduction->count; i++)
            wrong += differs(new_residual_of<decltype(zero)>(reduction, i), result, i);
        return wrong;
    });
}

uint64_t count_wrong_in_norm(const reduction_t *reduction, const void *result)
{
    return with_usual_type(reduction->dtype, [&](auto zero) {
        typedef decltype(zero) T;
        uint64_t wrong = 0;
        for (size_t first = 0; first < reduction->count; first += reduction->hidden) {
            const double *expected = norm_of<T>(reduction, first);
            for (size_t i = 0; i < reduction->hidden; i++)
                wrong += !(fabs((float)((const T *)result)[first + i] - expected[i]) <=
                           norm_tolerance(reduction) * fabs(expected[i]) + 0x1p-25);
        }
        return wrong;
    });
}

uint64_t count_wrong_in_fp8_norm(const reduction_t *reduction, const void *result, const void *scales, size_t stride)
{
    const norm_form_t *form = reduction->form;
    const size_t hidden = reduction->hidden, group_size = form->group_size ? form->group_size : hidden;
    uint64_t wrong = 0;
    for (size_t token = 0; token < reduction->count / hidden; token++) {
        const double *expected = with_usual_type(
            reduction->dtype, [&](auto zero) { return norm_of<decltype(zero)>(reduction, token * hidden); });
        const uint8_t *own_scales = (const uint8_t *)scales + token * stride;
        for (size_t first = 0, group = 0; first < hidden; first += group_size, group++)
            wrong += count_wrong_in_group(
                reduction, &expected[first], (const __nv_fp8_e4m3 *)result + token * hidden + first,
                group_size < hidden - first ? group_size : hidden - first,
                form->has_byte_scales ? ldexp(1, own_scales[group] - 127) : ((const float *)own_scales)[group]);
    }
    return wrong;
}

uint64_t count_wrong_with_fp8_wire(const reduction_t *reduction, const void *result)
{
    return with_usual_type(reduction->dtype, [&](auto zero) {
        typedef decltype(zero) T;
        uint64_t wrong = 0;
        for (size_t i = 0; i < reduction->count; i++) {
            double exact = 0, magnitude = 0;
            for (int pe = 0; pe < reduction->n_pes; pe++) {
                exact += input_of<T>(reduction, pe, i);
                magnitude += fabs(input_of<T>(reduction, pe, i));
            }
            const double bound = (magnitude + fabs(exact)) / 16 + reduction->n_pes * LARGEST_TERM / 32768;
            wrong +=
                !(fabs((float)((const T *)result)[i] - finish(reduction, exact)) <= finish(reduction, bound) + 0x1p-24);
        }
        return wrong;
    });
}

uint64_t count_wrong_in_ring(const reduction_t *reduction, const void *result)
{
    return with_usual_type(reduction->dtype, [&](auto zero) {
        typedef decltype(zero) T;
        uint64_t wrong = 0;
        for (size_t i = 0; i < reduction->count; i++) {
            int first = (reduction->first + i) * sizeof(T) / reduction->shard_bytes;
            T sum = T(input_of<T>(reduction, first, i));
            for (int term = 1; term < reduction->n_pes; term++)
                sum = T((float)sum + input_of<T>(reduction, (first + term) % reduction->n_pes, i));
            wrong += differs(sum, result, i);
        }
        return wrong;
    });
}

uint64_t count_wrong_in_any_order(const reduction_t *reduction, const void *result)
{
    const onehop_op_t op = reduction->op;
    if (reduction->dtype >= ONEHOP_I32 || op == ONEHOP_MIN || op == ONEHOP_MAX)
        return count_wrong(reduction, result);
    return with_float_type(reduction->dtype, [&](auto zero) {
        typedef decltype(zero) T;
        const rounding_t rounding = rounding_of(reduction->dtype);
        const int roundings = 2 * reduction->n_pes; /* those of the result, and of this check */
        const bool is_wide = !reduction->rounds_each_term && sizeof(T) < sizeof(float);
        const double growth = expm1(roundings * (is_wide ? rounding_of(ONEHOP_FP32) : rounding).relative);
        uint64_t wrong = 0;
        for (size_t i = 0; i < reduction->count; i++) {
            double exact = op == ONEHOP_PROD, magnitude = exact;
            for (int pe = 0; pe < reduction->n_pes; pe++) {
                const double input = input_of<T>(reduction, pe, i);
                exact = combine(op, exact, input);
                magnitude = combine(op, magnitude, fabs(input));
            }
            exact = finish(reduction, exact);
            magnitude = finish(reduction, magnitude);
            wrong += !(fabs((wide_t<T>)((const T *)result)[i] - exact) <= growth * magnitude * (1 + rounding.relative) +
                                                                              rounding.relative * fabs(exact) +
                                                                              roundings * rounding.absolute);
        }
        return wrong;
    });
}
