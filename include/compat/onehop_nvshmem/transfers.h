/* NVSHMEM's puts, gets and signals, and the calls that order them. */
#ifndef ONEHOP_NVSHMEM_TRANSFERS_H
#define ONEHOP_NVSHMEM_TRANSFERS_H
#include "tables.h"

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): T is a type */
#define OH_NVSHMEM_BULK(put_stem, get_stem, signal_stem, T, width, form)                                               \
    OH_NVSHMEM_TRANSFER(put_stem, (T *dest, const T *source, size_t nelems, int pe),                                   \
                        put, form, dest, source, nelems * (width), pe)                                                 \
    OH_NVSHMEM_TRANSFER(get_stem, (T *dest, const T *source, size_t nelems, int pe),                                   \
                        get, form, dest, source, nelems * (width), pe)                                                 \
    OH_NVSHMEM_TRANSFER(signal_stem,                                                                                   \
                        (T *dest, const T *source, size_t nelems, uint64_t *sig_addr, uint64_t value, int op, int pe), \
                        put_signal, form, dest, source, nelems * (width), sig_addr, value, op, pe)

#define OH_NVSHMEM_CONTIGUOUS(put_stem, get_stem, T, width)                                                            \
    OH_NVSHMEM_BULK(put_stem, get_stem, put_stem##_signal, T, width, OH_NVSHMEM_BLOCKING)                              \
    OH_NVSHMEM_BULK(put_stem##_nbi, get_stem##_nbi, put_stem##_signal_nbi, T, width, OH_NVSHMEM_NBI)

#define OH_NVSHMEM_STRIDED(stem, body, T, width)                                                                       \
    OH_NVSHMEM_TRANSFER(stem, (T *dest, const T *source, ptrdiff_t dst, ptrdiff_t sst, size_t nelems, int pe),         \
                        body, width, dest, source, dst, sst, nelems, pe)

#define OH_NVSHMEM_TYPED_TRANSFERS(name, T, dtype)                                                                     \
    OH_NVSHMEM_CONTIGUOUS(name##_put, name##_get, T, sizeof(T))                                                        \
    OH_NVSHMEM_STRIDED(name##_iput, iput, T, sizeof(T))                                                                \
    OH_NVSHMEM_STRIDED(name##_iget, iget, T, sizeof(T))                                                                \
    OH_NVSHMEM_BOTH(void, nvshmem_##name##_p, (T *dest, T value, int pe),                                              \
                    (oh_nvshmem_require(onehop_store(oh_nvshmem_to(pe), dest, value, pe))),                            \
                    (oh_nvshmem_host_store(OH_NVSHMEM_NO_STREAM, dest, &value, sizeof value, pe)))                     \
    OH_NVSHMEM_HOST(void, nvshmemx_##name##_p_on_stream, (T *dest, T value, int pe, cudaStream_t stream),              \
                    oh_nvshmem_host_store(OH_NVSHMEM_ON_STREAM, dest, &value, sizeof value, pe))                       \
    OH_NVSHMEM_BOTH(T, nvshmem_##name##_g, (const T *source, int pe),                                                  \
                    (return onehop_load(oh_nvshmem_to(pe), source, pe)),                                               \
                    (T value; oh_nvshmem_host_load(OH_NVSHMEM_NO_STREAM, &value, source, sizeof value, pe);            \
                     return value))                                                                                    \
    OH_NVSHMEM_HOST(T, nvshmemx_##name##_g_on_stream, (const T *source, int pe, cudaStream_t stream),                  \
                    T value; oh_nvshmem_host_load(OH_NVSHMEM_ON_STREAM, &value, source, sizeof value, pe); return value)

#define OH_NVSHMEM_SIZED_TRANSFERS(bits)                                                                               \
    OH_NVSHMEM_CONTIGUOUS(put##bits, get##bits, void, bits / 8)                                                        \
    OH_NVSHMEM_STRIDED(iput##bits, iput, void, bits / 8)                                                               \
    OH_NVSHMEM_STRIDED(iget##bits, iget, void, bits / 8)
/* NOLINTEND(bugprone-macro-parentheses) */

OH_NVSHMEM_TYPES(OH_NVSHMEM_TYPED_TRANSFERS)
OH_NVSHMEM_SIZED_TRANSFERS(8)
OH_NVSHMEM_SIZED_TRANSFERS(16)
OH_NVSHMEM_SIZED_TRANSFERS(32)
OH_NVSHMEM_SIZED_TRANSFERS(64)
OH_NVSHMEM_SIZED_TRANSFERS(128)
OH_NVSHMEM_CONTIGUOUS(putmem, getmem, void, 1)

/* ---- Signals ---- */

OH_NVSHMEM_BOTH(void, nvshmemx_signal_op, (uint64_t *sig_addr, uint64_t value, int op, int pe),
                (oh_nvshmem_require(onehop_signal(oh_nvshmem_to(pe, true), sig_addr, oh_nvshmem_signal_op(op), value,
                                                  pe))),
                (oh_nvshmem_host_put_signal(OH_NVSHMEM_NO_STREAM, OH_NVSHMEM_BLOCKING, NULL, NULL, 0, sig_addr,
                                            value, op, pe)))
OH_NVSHMEM_HOST(void, nvshmemx_signal_op_on_stream,
                (uint64_t *sig_addr, uint64_t value, int op, int pe, cudaStream_t stream),
                oh_nvshmem_host_put_signal(OH_NVSHMEM_ON_STREAM, OH_NVSHMEM_NBI, NULL, NULL, 0, sig_addr,
                                           value, op, pe))

/* ---- Ordering ---- */

OH_NVSHMEM_BOTH(void, nvshmem_fence, (void), (oh_nvshmem_fence()), (oh_nvshmem_host_fence(OH_NVSHMEM_NO_STREAM)))
OH_NVSHMEM_BOTH(void, nvshmem_quiet, (void), (oh_nvshmem_quiet()), (oh_nvshmem_host_quiet(OH_NVSHMEM_NO_STREAM)))
OH_NVSHMEM_HOST(void, nvshmemx_quiet_on_stream, (cudaStream_t stream), oh_nvshmem_host_quiet(OH_NVSHMEM_ON_STREAM))

OH_NVSHMEM_BOTH(void, nvshmemx_flush, (void), (oh_nvshmem_flush(ONEHOP_THREAD)),
                (oh_nvshmem_host_quiet(OH_NVSHMEM_NO_STREAM)))
OH_NVSHMEM_DEVICE(void, nvshmemx_flush_warp, (void), oh_nvshmem_flush(ONEHOP_WARP))
OH_NVSHMEM_DEVICE(void, nvshmemx_flush_block, (void), oh_nvshmem_flush(ONEHOP_BLOCK))
OH_NVSHMEM_HOST(void, nvshmemx_flush_on_stream, (cudaStream_t stream), oh_nvshmem_host_quiet(OH_NVSHMEM_ON_STREAM))
/* clang-format on */

#endif
