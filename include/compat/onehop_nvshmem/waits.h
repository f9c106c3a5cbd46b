/* NVSHMEM's waits and tests, which read words in this PE's own memory. */
#ifndef ONEHOP_NVSHMEM_WAITS_H
#define ONEHOP_NVSHMEM_WAITS_H
#include "tables.h"

#ifdef OH_NVSHMEM_HAS_DEVICE
enum { OH_NVSHMEM_ALL, OH_NVSHMEM_ANY, OH_NVSHMEM_SOME };

/* Turns the result of a native `any` call into NVSHMEM's. The native call gives the lowest index that satisfies the
 * comparison, as `first`, or `count` if there is none. NVSHMEM gives SIZE_MAX for none, and requires that repeated
 * calls sooner or later give every such index. So this function tests again, from an index that the clock picks. */
template <class T>
OH_NVSHMEM_INLINE size_t oh_nvshmem_pick(size_t first, const T *words, size_t count, const int *skip, onehop_cmp_t cmp,
                                         T value, const T *values)
{
    if (first >= count)
        return ~(size_t)0;
    const uint64_t golden_ratio = 0x9e3779b97f4a7c15;
    size_t start = first + __umul64hi(clock64() * golden_ratio, count - first);
    size_t other = start + onehop_test_any(oh_nvshmem_world(), words + start, count - start, cmp, value,
                                           skip ? skip + start : nullptr, values ? values + start : nullptr);
    return other < count ? other : first;
}

template <int kForm, class T>
OH_NVSHMEM_SHARED_BODY size_t oh_nvshmem_wait(const T *words, size_t count, size_t *indices, const int *skip, int cmp,
                                              T value, const T *values)
{
    const onehop_dev_t &dev = oh_nvshmem_world();
    onehop_cmp_t how = (onehop_cmp_t)cmp;
    size_t found = 0;
    oh_nvshmem_require(
        kForm == OH_NVSHMEM_ALL ? onehop_wait_all(dev, ONEHOP_THREAD, words, count, how, value, skip, values)
        : kForm == OH_NVSHMEM_ANY
            ? onehop_wait_any(dev, ONEHOP_THREAD, words, count, how, value, &found, skip, values)
            : onehop_wait_some(dev, ONEHOP_THREAD, words, count, how, value, indices, &found, skip, values));
    return kForm == OH_NVSHMEM_ANY ? oh_nvshmem_pick(found, words, count, skip, how, value, values) : found;
}

template <int kForm, class T>
OH_NVSHMEM_SHARED_BODY size_t oh_nvshmem_test(const T *words, size_t count, size_t *indices, const int *skip, int cmp,
                                              T value, const T *values)
{
    const onehop_dev_t &dev = oh_nvshmem_world();
    onehop_cmp_t how = (onehop_cmp_t)cmp;
    return kForm == OH_NVSHMEM_ALL   ? onehop_test_all(dev, words, count, how, value, skip, values)
           : kForm == OH_NVSHMEM_ANY ? oh_nvshmem_pick(onehop_test_any(dev, words, count, how, value, skip, values),
                                                       words, count, skip, how, value, values)
                                     : onehop_test_some(dev, words, count, how, value, indices, skip, values);
}
#endif

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): T is a type */

/* Defines the `all`, `any` and `some` forms of a wait or a test. `operand` declares their last parameter, which becomes
 * the native call's `value` or `values`. */
#define OH_NVSHMEM_ARRAY_FORMS(stem, suffix, body, AllResult, T, operand, value, values)                               \
    OH_NVSHMEM_DEVICE(AllResult, stem##_all##suffix, (T *ivars, size_t nelems, const int *status, int cmp, operand),   \
                      return (AllResult)body<OH_NVSHMEM_ALL, T>(ivars, nelems, nullptr, status, cmp, value, values))   \
    OH_NVSHMEM_DEVICE(size_t, stem##_any##suffix, (T *ivars, size_t nelems, const int *status, int cmp, operand),      \
                      return body<OH_NVSHMEM_ANY, T>(ivars, nelems, nullptr, status, cmp, value, values))              \
    OH_NVSHMEM_DEVICE(size_t, stem##_some##suffix,                                                                     \
                      (T *ivars, size_t nelems, size_t *indices, const int *status, int cmp, operand),                 \
                      return body<OH_NVSHMEM_SOME, T>(ivars, nelems, indices, status, cmp, value, values))

#define OH_NVSHMEM_ARRAY_WAITS(wait, test, suffix, T, dtype, operand, value, values)                                   \
    OH_NVSHMEM_ARRAY_FORMS(nvshmem_##wait, suffix, oh_nvshmem_wait, void, T, operand, value, values)                   \
    OH_NVSHMEM_ARRAY_FORMS(nvshmem_##test, suffix, oh_nvshmem_test, int, T, operand, value, values)                    \
    OH_NVSHMEM_HOST(void, nvshmemx_##wait##_all##suffix##_on_stream,                                                   \
                    (T *ivars, size_t nelems, const int *status, int cmp, operand, cudaStream_t stream),               \
                    oh_nvshmem_host_wait_all(OH_NVSHMEM_ON_STREAM, dtype, ivars, nelems, status, cmp, (uint64_t)value, \
                                             values))

#define OH_NVSHMEM_WAITS(name, T, dtype)                                                                               \
    OH_NVSHMEM_ARRAY_WAITS(name##_wait_until, name##_test, , T, dtype, T cmp_value, cmp_value, (const T *)0)           \
    OH_NVSHMEM_ARRAY_WAITS(name##_wait_until, name##_test, _vector, T, dtype, const T *cmp_values, 0, cmp_values)      \
    OH_NVSHMEM_DEVICE(void, nvshmem_##name##_wait_until, (T *ivar, int cmp, T cmp_value),                              \
                      oh_nvshmem_require(onehop_wait_all(oh_nvshmem_world(), ONEHOP_THREAD, ivar, 1,                   \
                                                         (onehop_cmp_t)cmp, cmp_value)))                               \
    OH_NVSHMEM_DEVICE(int, nvshmem_##name##_test, (T *ivar, int cmp, T cmp_value),                                     \
                      return onehop_test_all(oh_nvshmem_world(), ivar, 1, (onehop_cmp_t)cmp, cmp_value))               \
    OH_NVSHMEM_HOST(void, nvshmemx_##name##_wait_until_on_stream,                                                      \
                    (T *ivar, int cmp, T cmp_value, cudaStream_t stream),                                              \
                    oh_nvshmem_host_wait_all(OH_NVSHMEM_ON_STREAM, dtype, ivar, 1, NULL, cmp, (uint64_t)cmp_value,     \
                                             NULL))
/* NOLINTEND(bugprone-macro-parentheses) */

OH_NVSHMEM_WAIT_TYPES(OH_NVSHMEM_WAITS)

OH_NVSHMEM_DEVICE(uint64_t, nvshmem_signal_wait_until, (uint64_t *sig_addr, int cmp, uint64_t cmp_value),
                  uint64_t seen;
                  oh_nvshmem_require(onehop_wait(oh_nvshmem_world(), ONEHOP_THREAD, sig_addr, (onehop_cmp_t)cmp,
                                                 cmp_value, &seen));
                  return seen)
OH_NVSHMEM_HOST(void, nvshmemx_signal_wait_until_on_stream,
                (uint64_t *sig_addr, int cmp, uint64_t cmp_value, cudaStream_t stream),
                oh_nvshmem_host_wait_all(OH_NVSHMEM_ON_STREAM, ONEHOP_U64, sig_addr, 1, NULL, cmp, cmp_value, NULL))

/* On the device, nvshmem_signal_fetch is a wait whose comparison is always true. It is then an acquire, so a thread
 * that polls with it sees the data that the signal covers. */
OH_NVSHMEM_BOTH(uint64_t, nvshmem_signal_fetch, (const uint64_t *sig_addr),
                (return nvshmem_signal_wait_until((uint64_t *)sig_addr, NVSHMEM_CMP_GE, 0)),
                (uint64_t value;
                 oh_nvshmem_host_load(OH_NVSHMEM_NO_STREAM, &value, sig_addr, sizeof value,
                                      oh_nvshmem_host_my_pe(NVSHMEM_TEAM_WORLD));
                 return value))
/* clang-format on */

#endif
