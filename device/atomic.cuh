/* Remote atomics. A NIC's atomics and a GPU's are not atomic with respect to each other. So a team that uses the
 * network sends every atomic through the target's NIC, even to an NVLink peer or to this PE. */
#ifndef ONEHOP_DEVICE_ATOMIC_CUH
#define ONEHOP_DEVICE_ATOMIC_CUH
#include "rma.cuh"

/* oh_integer<T> and oh_addend<T> are the types that PTX works in: unsigned bits for an integer, and for an add also
 * float and double. */
/* clang-format off */
template <class T, class = int> struct oh_is_integer { enum { kValue = 0 }; };
template <class T> struct oh_is_integer<T, decltype((int)(T() % T()))> { enum { kValue = !__is_class(T) }; };

template <class T> struct oh_integer_of {
    static_assert(oh_is_integer<T>::kValue, "atomics take integers; add also takes float and double");
    typedef oh_bits<sizeof(T)> type;
};
template <class T> using oh_integer = typename oh_integer_of<T>::type;

template <class T> struct oh_addend_of : oh_integer_of<T> {};
template <> struct oh_addend_of<float> { typedef float type; };
template <> struct oh_addend_of<double> { typedef double type; };
/* clang-format on */
template <class T> using oh_addend = typename oh_addend_of<T>::type;

/* Checks that the GPU may do an atomic on `pe` itself. In a team without a network, a bad PE or layout passes this
 * check, and oh_access_peer reports it. */
OH_INLINE onehop_status_t oh_check_atomics(const onehop_dev_t &dev, int pe)
{
    if (dev.internal.qps) /* the NIC was not used, so the PE is bad or ONEHOP_NO_NETWORK is defined */
        return oh_refuse_peer(dev, pe);
    bool unsupported =
        !dev.internal.peer_atomics && pe != dev.pe && (uint32_t)pe < (uint32_t)dev.n_pes && oh_layout_matches(dev);
    return unsupported ? oh_refuse(dev, ONEHOP_ERR_UNSUPPORTED, OH_NO_PEER_ATOMICS, pe) : ONEHOP_OK;
}

/* Has the target's NIC do the atomic. `old_value` is NULL if the caller does not want the word's old value. */
template <class T>
OH_INLINE onehop_status_t oh_update_by_nic(const onehop_dev_t &dev, oh_update_kind kind, const T *dst, T value,
                                           T expected, int pe, T *old_value)
{
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "atomics take 32- and 64-bit values");
    typedef oh_bits<sizeof(T)> Bits;
    return oh_over_network(dev, dst, sizeof(T), sizeof(T), pe, [&](const oh_qp &qp) {
        oh_net_word word =
            oh_net_update(qp, kind == OH_UPDATE_add && !oh_is_integer<T>::kValue ? OH_UPDATE_FLOAT_ADD : kind,
                          (const Bits *)dst, oh_bit_cast<Bits>(value), oh_bit_cast<Bits>(expected), old_value);
        if (old_value)
            *old_value = oh_bit_cast<T>((Bits)word.bits);
        return word.valid;
    });
}

/* Does one atomic: `kind` through the NIC, or else `update(remote word, operand)` on the mapped heap. */
template <class Word, class T, class Update>
OH_INLINE onehop_status_t oh_update(const onehop_dev_t &dev, oh_update_kind kind, T *dst, T value, int pe,
                                    Update update, Word expected = 0, Word *old_value = nullptr)
{
    if (oh_has_qp_to(dev, pe))
        return oh_update_by_nic(dev, kind, (Word *)dst, oh_bit_cast<Word>(value), expected, pe, old_value);
    if (onehop_status_t refused = oh_check_atomics(dev, pe))
        return refused;
    return oh_access_peer(dev, (Word *)dst, sizeof(T), sizeof(T), pe,
                          [&](Word *remote) { update(remote, oh_bit_cast<Word>(value)); });
}

template <class Word, class T, class Update>
OH_INLINE T oh_fetch_update(const onehop_dev_t &dev, oh_update_kind kind, T *dst, T value, int pe, Update update,
                            Word expected = 0)
{
    Word old_value = 0;
    oh_update<Word>(
        dev, kind, dst, value, pe, [&](Word *remote, Word operand) { old_value = update(remote, operand); }, expected,
        &old_value);
    return oh_bit_cast<T>(old_value);
}

/* Defines onehop_NAME and onehop_fetch_NAME. */
#define OH_DEFINE_REMOTE_ATOMIC(name, Word)                                                                            \
    template <class T>                                                                                                 \
    ONEHOP_DEVICE onehop_status_t onehop_##name(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe)               \
    {                                                                                                                  \
        return oh_update<Word<T>>(dev, OH_UPDATE_##name, dst, value, pe,                                               \
                                  [](Word<T> *word, Word<T> v) { oh_atomic_##name(word, v); });                        \
    }                                                                                                                  \
    template <class T> ONEHOP_DEVICE T onehop_fetch_##name(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe)    \
    {                                                                                                                  \
        return oh_fetch_update<Word<T>>(dev, OH_UPDATE_##name, dst, value, pe,                                         \
                                        [](Word<T> *word, Word<T> v) { return oh_fetch_##name(word, v); });            \
    }

OH_DEFINE_REMOTE_ATOMIC(add, oh_addend)
OH_DEFINE_REMOTE_ATOMIC(and, oh_integer)
OH_DEFINE_REMOTE_ATOMIC(or, oh_integer)
OH_DEFINE_REMOTE_ATOMIC(xor, oh_integer)

template <class T> ONEHOP_DEVICE T onehop_swap(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe)
{
    typedef oh_bits<sizeof(T)> Word;
    return oh_fetch_update<Word>(dev, OH_UPDATE_SWAP, dst, value, pe,
                                 [](Word *word, Word v) { return oh_fetch_swap(word, v); });
}

template <class T>
ONEHOP_DEVICE T onehop_compare_swap(onehop_dev_t dev, T *dst, onehop_value<T> expected, onehop_value<T> value, int pe)
{
    typedef oh_integer<T> Word;
    return oh_fetch_update<Word>(
        dev, OH_UPDATE_COMPARE_SWAP, dst, value, pe,
        [&](Word *word, Word v) { return oh_compare_swap(word, (Word)expected, v); }, (Word)expected);
}

template <class T> ONEHOP_DEVICE T onehop_fetch(onehop_dev_t dev, const T *src, int pe)
{
    static_assert(sizeof(T) == 4 || sizeof(T) == 8, "atomics take 32- and 64-bit values");
    if (!oh_has_qp_to(dev, pe))
        return onehop_load(dev, src, pe);
    /* An RDMA read, fenced behind the earlier atomics. An add of 0 would write the word back, and could undo a
     * store. */
    oh_net_result result = {};
    oh_over_network(dev, src, sizeof(T), sizeof(T), pe,
                    [&](const oh_qp &qp) { return (result = oh_net_load(qp, src, sizeof(T), OH_WQE_FENCED)).valid; });
    return oh_bit_cast<T>(result.bits);
}

template <class T> ONEHOP_DEVICE onehop_status_t onehop_set(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe)
{
    typedef oh_bits<sizeof(T)> Word;
    if (oh_has_qp_to(dev, pe))
        return oh_update_by_nic<Word>(dev, OH_UPDATE_SWAP, (Word *)dst, oh_bit_cast<Word>(value), 0, pe, nullptr);
    return dev.internal.qps ? oh_refuse_peer(dev, pe) : onehop_store(dev, dst, value, pe);
}

#endif
