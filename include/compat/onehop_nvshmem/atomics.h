/* NVSHMEM's remote atomics, for the host and for one thread of a kernel. */
#ifndef ONEHOP_NVSHMEM_ATOMICS_H
#define ONEHOP_NVSHMEM_ATOMICS_H
#include "tables.h"

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): T is a type */
#define OH_NVSHMEM_UPDATING(name, T, dtype, native, atomic)                                                            \
    OH_NVSHMEM_BOTH(void, name, (T *dest, T value, int pe),                                                            \
                    (oh_nvshmem_require(native(oh_nvshmem_to(pe, true), dest, value, pe))),                            \
                    (oh_nvshmem_host_atomic(OH_NVSHMEM_NO_STREAM, atomic, dtype, dest, &value, NULL, 0, pe)))

#define OH_NVSHMEM_FETCHING(name, T, dtype, native, atomic)                                                            \
    OH_NVSHMEM_BOTH(T, name, (T *dest, T value, int pe), (return native(oh_nvshmem_to(pe, true), dest, value, pe)),    \
                    (oh_nvshmem_host_atomic(OH_NVSHMEM_NO_STREAM, atomic, dtype, dest, &value, NULL, 1, pe);           \
                     return value))

#define OH_NVSHMEM_FETCH_SET_SWAP_ATOMICS(name, T, dtype)                                                              \
    OH_NVSHMEM_BOTH(T, nvshmem_##name##_atomic_fetch, (const T *source, int pe),                                       \
                    (return onehop_fetch(oh_nvshmem_to(pe, true), source, pe)),                                        \
                    (T value = 0;                                                                                      \
                     oh_nvshmem_host_atomic(OH_NVSHMEM_NO_STREAM, ONEHOP_ATOMIC_FETCH, dtype, source, &value, NULL, 1, \
                                            pe);                                                                       \
                     return value))                                                                                    \
    OH_NVSHMEM_UPDATING(nvshmem_##name##_atomic_set, T, dtype, onehop_set, ONEHOP_ATOMIC_SWAP)                         \
    OH_NVSHMEM_FETCHING(nvshmem_##name##_atomic_swap, T, dtype, onehop_swap, ONEHOP_ATOMIC_SWAP)

#define OH_NVSHMEM_INTEGER_ATOMICS(name, T, dtype)                                                                     \
    OH_NVSHMEM_UPDATING(nvshmem_##name##_atomic_add, T, dtype, onehop_add, ONEHOP_ATOMIC_ADD)                          \
    OH_NVSHMEM_FETCHING(nvshmem_##name##_atomic_fetch_add, T, dtype, onehop_fetch_add, ONEHOP_ATOMIC_ADD)              \
    OH_NVSHMEM_BOTH(void, nvshmem_##name##_atomic_inc, (T *dest, int pe),                                              \
                    (nvshmem_##name##_atomic_add(dest, 1, pe)), (nvshmem_##name##_atomic_add(dest, 1, pe)))            \
    OH_NVSHMEM_BOTH(T, nvshmem_##name##_atomic_fetch_inc, (T *dest, int pe),                                           \
                    (return nvshmem_##name##_atomic_fetch_add(dest, 1, pe)),                                           \
                    (return nvshmem_##name##_atomic_fetch_add(dest, 1, pe)))                                           \
    OH_NVSHMEM_BOTH(T, nvshmem_##name##_atomic_compare_swap, (T *dest, T cond, T value, int pe),                       \
                    (return onehop_compare_swap(oh_nvshmem_to(pe, true), dest, cond, value, pe)),                      \
                    (oh_nvshmem_host_atomic(OH_NVSHMEM_NO_STREAM, ONEHOP_ATOMIC_COMPARE_SWAP, dtype, dest, &value,     \
                                            &cond, 1, pe);                                                             \
                     return value))

#define OH_NVSHMEM_BITWISE_ATOMICS(name, T, dtype)                                                                     \
    OH_NVSHMEM_UPDATING(nvshmem_##name##_atomic_and, T, dtype, onehop_and, ONEHOP_ATOMIC_AND)                          \
    OH_NVSHMEM_UPDATING(nvshmem_##name##_atomic_or, T, dtype, onehop_or, ONEHOP_ATOMIC_OR)                             \
    OH_NVSHMEM_UPDATING(nvshmem_##name##_atomic_xor, T, dtype, onehop_xor, ONEHOP_ATOMIC_XOR)                          \
    OH_NVSHMEM_FETCHING(nvshmem_##name##_atomic_fetch_and, T, dtype, onehop_fetch_and, ONEHOP_ATOMIC_AND)              \
    OH_NVSHMEM_FETCHING(nvshmem_##name##_atomic_fetch_or, T, dtype, onehop_fetch_or, ONEHOP_ATOMIC_OR)                 \
    OH_NVSHMEM_FETCHING(nvshmem_##name##_atomic_fetch_xor, T, dtype, onehop_fetch_xor, ONEHOP_ATOMIC_XOR)

#define OH_NVSHMEM_FLOAT_ATOMICS(name, T, dtype)                                                                       \
    OH_NVSHMEM_UPDATING(nvshmemx_##name##_atomic_add, T, dtype, onehop_add, ONEHOP_ATOMIC_ADD)                         \
    OH_NVSHMEM_FETCHING(nvshmemx_##name##_atomic_fetch_add, T, dtype, onehop_fetch_add, ONEHOP_ATOMIC_ADD)
/* NOLINTEND(bugprone-macro-parentheses) */

OH_NVSHMEM_ATOMIC_TYPES(OH_NVSHMEM_FETCH_SET_SWAP_ATOMICS)
OH_NVSHMEM_ATOMIC_TYPES(OH_NVSHMEM_INTEGER_ATOMICS)
OH_NVSHMEM_BITWISE_ATOMIC_TYPES(OH_NVSHMEM_BITWISE_ATOMICS)
OH_NVSHMEM_FLOAT_TYPES(OH_NVSHMEM_FETCH_SET_SWAP_ATOMICS)
OH_NVSHMEM_FLOAT_TYPES(OH_NVSHMEM_FLOAT_ATOMICS)
/* clang-format on */

#endif
