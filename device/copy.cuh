/* A copy by a group of threads, between local memory and a mapped heap. */
#ifndef ONEHOP_DEVICE_COPY_CUH
#define ONEHOP_DEVICE_COPY_CUH
#include "group.cuh"

/* clang-format off */
/* The two directions of a copy. kSkewedDepth is the number of vectors that a thread loads before its first store, when
 * the source and the destination are aligned differently. */
struct oh_to_heap {
    enum { kSkewedDepth = 1 }; /* local loads are quick, and a depth of 2 would take a put past 64 registers */
    template <class Bits> static OH_INLINE Bits load(const Bits *local) { return oh_load_generic(local); }
    template <class Bits> static OH_INLINE void store(Bits *heap, Bits value) { oh_store_global(heap, value); }
};

/* Relaxed loads bypass the L1 cache, so a second get never returns stale data from the first. */
struct oh_from_heap {
    enum { kSkewedDepth = 2 };
    template <class Bits> static OH_INLINE Bits load(const Bits *heap) { return oh_load_relaxed(heap); }
    template <class Bits> static OH_INLINE void store(Bits *local, Bits value) { oh_store_generic(local, value); }
};
/* clang-format on */

/* A value of any plain type, as the widest words that its alignment allows. */
template <class T> struct oh_words {
    enum { kWidth = alignof(T) < 16 ? alignof(T) : 16, kCount = sizeof(T) / kWidth };
    typedef oh_bits<kWidth> word_t;
    word_t word[kCount];
};

/* The cast goes through a union, so that To needs no default constructor. */
template <class To, class From> OH_INLINE To oh_bit_cast(const From &from)
{
    union holder {
        To value;
        OH_INLINE holder() {}
    } to;
    memcpy((void *)&to.value, &from, sizeof(To));
    return to.value;
}

/* The 16 bytes that start `skew` bytes into `low` and go on into `high`. It uses selects, because an array with a
 * variable index would go to the stack. */
OH_INLINE oh_vector oh_realign(oh_vector low, oh_vector high, uint32_t skew)
{
    uint32_t word[8] = {low.word[0],  low.word[1],  low.word[2],  low.word[3],
                        high.word[0], high.word[1], high.word[2], high.word[3]};
#pragma unroll
    for (int i = 0; i < 6; i++)
        word[i] = skew & 8 ? word[i + 2] : word[i];
#pragma unroll
    for (int i = 0; i < 5; i++)
        word[i] = skew & 4 ? word[i + 1] : word[i];
    oh_vector aligned;
#pragma unroll
    for (int i = 0; i < 4; i++)
        aligned.word[i] = __funnelshift_r(word[i], word[i + 1], skew * 8);
    return aligned;
}

/* Copies `count` items. A thread loads kDepth items before its first store, so that their latencies overlap. */
template <int kDepth, class Count, class Load, class Store>
OH_INLINE void oh_copy_items(const oh_group &group, Count count, Load load, Store store)
{
#pragma unroll 1
    for (Count first = group.rank; first < count; first += kDepth * group.size) {
        decltype(load(first)) item[kDepth];
#pragma unroll
        for (int i = 0; i < kDepth; i++)
            if (i == 0 || first + i * group.size < count)
                item[i] = load(first + i * group.size);
#pragma unroll
        for (int i = 0; i < kDepth; i++)
            if (i == 0 || first + i * group.size < count)
                store(first + i * group.size, item[i]);
    }
}

/* As oh_copy_items, for vectors. It advances pointers, which takes half the instructions of an index for each item. */
template <int kDepth, class Load, class Store>
OH_INLINE void oh_copy_vectors(const oh_group &group, oh_vector *dst, const oh_vector *src, size_t count, Load load,
                               Store store)
{
    const uint32_t stride = kDepth * group.size;
    dst += group.rank, src += group.rank;
#pragma unroll 1
    for (int64_t left = count - group.rank; left > 0; left -= stride, dst += stride, src += stride) {
        const uint32_t ahead = left >> 32 ? ~0u : (uint32_t)left;
        decltype(load(src)) item[kDepth];
#pragma unroll
        for (uint32_t i = 0; i < kDepth; i++)
            if (i == 0 || i * group.size < ahead)
                item[i] = load(src + i * group.size);
#pragma unroll
        for (uint32_t i = 0; i < kDepth; i++)
            if (i == 0 || i * group.size < ahead)
                store(dst + i * group.size, item[i]);
    }
}

/* Copies the body in 16-byte accesses, whatever the two alignments are, and the few bytes at each end one by one. No
 * access goes outside the source or the destination. `skew` is the source's misalignment where the destination is
 * aligned. */
template <class Direction> OH_INLINE void oh_copy(const oh_group &group, void *to, const void *from, size_t bytes)
{
    unsigned char *dst = (unsigned char *)to;
    const unsigned char *src = (const unsigned char *)from;
    uint32_t head = -(uint32_t)(uint64_t)dst % 16;
    uint32_t skew = ((uint32_t)(uint64_t)src + head) % 16;
    head += head < skew ? 16 : 0; /* a skewed load starts `skew` bytes early, and ends 16 - skew late */
    uint32_t overhang = skew ? 16 - skew : 0;
    size_t vectors = bytes > head + overhang ? (bytes - head - overhang) / 16 : 0;

    oh_vector *dst_body = (oh_vector *)(dst + head);
    const oh_vector *src_body = (const oh_vector *)(src + head - skew);
    struct pair {
        oh_vector low, high;
    };
    auto load_one = [](const oh_vector *at) { return Direction::load(at); };
    auto store_one = [](oh_vector *at, oh_vector vector) { Direction::store(at, vector); };
    auto load_pair = [](const oh_vector *at) { return pair{Direction::load(at), Direction::load(at + 1)}; };
    auto store_pair = [&](oh_vector *at, pair both) { Direction::store(at, oh_realign(both.low, both.high, skew)); };
    if (skew == 0)
        oh_copy_vectors<4>(group, dst_body, src_body, vectors, load_one, store_one);
    else
        oh_copy_vectors<Direction::kSkewedDepth>(group, dst_body, src_body, vectors, load_pair, store_pair);

    auto edge = [&](uint32_t i) { return i < head ? i : i + vectors * 16; };
    auto load = [&](uint32_t i) { return Direction::load(src + edge(i)); };
    auto store = [&](uint32_t i, unsigned char byte) { Direction::store(dst + edge(i), byte); };
    if (group.scope == ONEHOP_THREAD)
        oh_copy_items<4>(group, (uint32_t)(bytes - vectors * 16), load, store);
    else
        oh_copy_items<1>(group, (uint32_t)(bytes - vectors * 16), load, store);
}

template <class Direction, class T>
OH_INLINE void oh_copy_strided(const oh_group &group, T *dst, const T *src, ptrdiff_t dst_stride, ptrdiff_t src_stride,
                               size_t count)
{
    typedef typename oh_words<T>::word_t word_t;
    const size_t words_per_element = oh_words<T>::kCount;
    oh_copy_items<4>(
        group, count * words_per_element,
        [&](size_t i) {
            return Direction::load((const word_t *)(src + (ptrdiff_t)(i / words_per_element) * src_stride) +
                                   i % words_per_element);
        },
        [&](size_t i, word_t v) {
            Direction::store((word_t *)(dst + (ptrdiff_t)(i / words_per_element) * dst_stride) + i % words_per_element,
                             v);
        });
}

/* The threads that share the work of writing `dst`. If `dst` is on the stack, each thread has its own `dst`, and must
 * write all of it. */
OH_INLINE oh_group oh_writers_of(const oh_group &group, const void *dst)
{
    return __isLocal(dst) ? oh_group_of(ONEHOP_THREAD) : group;
}

#endif
