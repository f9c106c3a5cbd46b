/* Puts and gets. Over NVLink the calling threads move the data themselves, so the non-blocking forms block too. */
#ifndef ONEHOP_DEVICE_RMA_CUH
#define ONEHOP_DEVICE_RMA_CUH
#include "copy.cuh"
#include "route.cuh"

/* A value of any plain type, as the 16-byte vectors in which the network moves it. */
template <class T> struct oh_vectors {
    enum { kCount = (sizeof(T) + 15) / 16 };
    oh_vector vector[kCount];

    static OH_INLINE uint32_t bytes_in(int i)
    {
        return i + 1 < kCount ? 16 : sizeof(T) - 16 * i;
    }
};

template <class T> OH_INLINE bool oh_net_store_value(const oh_qp &qp, T *dst, const T &value)
{
    oh_vectors<T> bits = {};
    memcpy(&bits, &value, sizeof(T));
    const int last = oh_vectors<T>::kCount - 1;
    bool posted = true;
#pragma unroll
    for (int i = 0; i < last; i++)
        posted &= oh_net_store<16>(qp, (char *)dst + 16 * i, bits.vector[i]);
    return oh_net_store<sizeof(T) - 16 * last>(qp, (char *)dst + 16 * last, bits.vector[last]) && posted;
}

template <class T> OH_INLINE bool oh_net_load_value(const oh_qp &qp, const T *src, oh_words<T> *value)
{
    oh_vectors<T> bits;
    bool valid = true;
#pragma unroll
    for (int i = 0; i < oh_vectors<T>::kCount; i++) {
        oh_net_result result = oh_net_load(qp, (const char *)src + 16 * i, bits.bytes_in(i));
        bits.vector[i] = result.bits;
        valid &= result.valid;
    }
    *value = oh_bit_cast<oh_words<T>>(bits);
    return valid;
}

template <class T> ONEHOP_DEVICE onehop_status_t onehop_store(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe)
{
    auto store = [&](T *remote) {
        oh_words<T> bits = oh_bit_cast<oh_words<T>>(value);
#pragma unroll
        for (int i = 0; i < oh_words<T>::kCount; i++)
            oh_store_relaxed((typename oh_words<T>::word_t *)remote + i, bits.word[i]);
    };
    return oh_route(dev, dst, sizeof(T), alignof(T), pe, store,
                    [&](const oh_qp &qp) { return oh_net_store_value(qp, dst, value); });
}

template <class T> ONEHOP_DEVICE T onehop_load(onehop_dev_t dev, const T *src, int pe)
{
    oh_words<T> bits = {};
    auto load = [&](const T *remote) {
#pragma unroll
        for (int i = 0; i < oh_words<T>::kCount; i++)
            bits.word[i] = oh_load_relaxed((const typename oh_words<T>::word_t *)remote + i);
    };
    oh_route(dev, src, sizeof(T), alignof(T), pe, load,
             [&](const oh_qp &qp) { return oh_net_load_value(qp, src, &bits); });
    return oh_bit_cast<T>(bits);
}

OH_INLINE onehop_status_t oh_put(const onehop_dev_t &dev, onehop_scope_t scope, void *dst, const void *src,
                                 size_t bytes, int pe, bool blocking)
{
    auto copy = [&](const oh_group &group, void *remote) { oh_copy<oh_to_heap>(group, remote, src, bytes); };
    auto send = [&](const oh_group &group, const oh_qp &qp) {
        return oh_net_put(qp, group, dst, src, bytes, blocking, {}, oh_is_in_heap(dev, src));
    };
    return oh_route_group(dev, scope, dst, bytes, 1, pe, copy, send);
}

OH_INLINE onehop_status_t oh_get(const onehop_dev_t &dev, onehop_scope_t scope, void *dst, const void *src,
                                 size_t bytes, int pe, bool blocking)
{
    auto copy = [&](const oh_group &group, const void *remote) {
        oh_copy<oh_from_heap>(oh_writers_of(group, dst), dst, remote, bytes);
    };
    auto fetch = [&](const oh_group &group, const oh_qp &qp) {
        return oh_net_get(qp, group, dst, src, bytes, blocking);
    };
    return oh_route_group(dev, scope, src, bytes, 1, pe, copy, fetch);
}

ONEHOP_DEVICE onehop_status_t onehop_put(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                         size_t bytes, int pe)
{
    return oh_put(dev, scope, dst, src, bytes, pe, true);
}

ONEHOP_DEVICE onehop_status_t onehop_put_nbi(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                             size_t bytes, int pe)
{
    return oh_put(dev, scope, dst, src, bytes, pe, false);
}

ONEHOP_DEVICE onehop_status_t onehop_get(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                         size_t bytes, int pe)
{
    return oh_get(dev, scope, dst, src, bytes, pe, true);
}

ONEHOP_DEVICE onehop_status_t onehop_get_nbi(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                             size_t bytes, int pe)
{
    return oh_get(dev, scope, dst, src, bytes, pe, false);
}

/* The range that `count` strided elements span. `lowest` is the index of the element with the lowest address, which is
 * negative for a negative stride. */
struct oh_span {
    ptrdiff_t lowest;
    size_t bytes;
};

template <class T> OH_INLINE oh_span oh_span_of(ptrdiff_t stride, size_t count)
{
    ptrdiff_t last = count ? (ptrdiff_t)(count - 1) * stride : 0;
    return {last < 0 ? last : 0, count ? ((last < 0 ? -last : last) + 1) * sizeof(T) : 0};
}

template <class Move> OH_INLINE bool oh_for_each_element(const oh_group &group, size_t count, Move move)
{
#pragma unroll 1
    for (size_t i = group.rank; i < count; i += group.size)
        if (!move((ptrdiff_t)i))
            return false;
    return true;
}

template <class T> OH_INLINE void oh_store_words(T *local, const oh_words<T> &value)
{
#pragma unroll
    for (int i = 0; i < oh_words<T>::kCount; i++)
        oh_store_generic((typename oh_words<T>::word_t *)local + i, value.word[i]);
}

template <class T>
ONEHOP_DEVICE onehop_status_t onehop_put_strided(onehop_dev_t dev, onehop_scope_t scope, T *dst, const T *src,
                                                 ptrdiff_t dst_stride, ptrdiff_t src_stride, size_t count, int pe)
{
    oh_span span = oh_span_of<T>(dst_stride, count);
    auto copy = [&](const oh_group &group, T *remote) {
        oh_copy_strided<oh_to_heap>(group, remote - span.lowest, src, dst_stride, src_stride, count);
    };
    auto send = [&](const oh_group &group, const oh_qp &qp) {
        return oh_for_each_element(group, count, [&](ptrdiff_t i) {
            return oh_net_store_value(qp, dst + i * dst_stride, src[i * src_stride]);
        });
    };
    return oh_route_group(dev, scope, dst + span.lowest, span.bytes, alignof(T), pe, copy, send);
}

template <class T>
ONEHOP_DEVICE onehop_status_t onehop_get_strided(onehop_dev_t dev, onehop_scope_t scope, T *dst, const T *src,
                                                 ptrdiff_t dst_stride, ptrdiff_t src_stride, size_t count, int pe)
{
    oh_span span = oh_span_of<T>(src_stride, count);
    auto copy = [&](const oh_group &group, const T *remote) {
        oh_copy_strided<oh_from_heap>(oh_writers_of(group, dst), dst, remote - span.lowest, dst_stride, src_stride,
                                      count);
    };
    auto fetch = [&](const oh_group &group, const oh_qp &qp) {
        return oh_for_each_element(oh_writers_of(group, dst), count, [&](ptrdiff_t i) {
            oh_words<T> value;
            bool valid = oh_net_load_value(qp, src + i * src_stride, &value);
            if (valid)
                oh_store_words(dst + i * dst_stride, value);
            return valid;
        });
    };
    return oh_route_group(dev, scope, src + span.lowest, span.bytes, alignof(T), pe, copy, fetch);
}

#endif
