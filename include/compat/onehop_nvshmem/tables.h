/* NVSHMEM has a function for every combination of operation, element type and caller. This file holds the lists of
 * types, and the macros that define a function for the host, for a stream, or for a thread, warp or block. */
#ifndef ONEHOP_NVSHMEM_TABLES_H
#define ONEHOP_NVSHMEM_TABLES_H
#ifndef __CUDACC_RTC__
#include "host.h"
#endif
#if (defined(__CUDACC__) || defined(__CUDACC_RTC__)) && !defined(NVSHMEM_HOSTLIB_ONLY)
#define OH_NVSHMEM_HAS_DEVICE
#include "kernel.cuh"
#endif

/* ---- Types. Each list calls X(the type's part of a function name, the C type, its onehop_dtype_t). ---- */

/* clang-format off */
#if defined(__cplusplus) && __has_include(<cuda_bf16.h>)
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#define OH_NVSHMEM_HALF_TYPES(X) X(half, __half, ONEHOP_FP16) X(bfloat16, __nv_bfloat16, ONEHOP_BF16)
#else
#define OH_NVSHMEM_HALF_TYPES(X)
#endif

#define OH_NVSHMEM_FLOAT_TYPES(X) X(float, float, ONEHOP_FP32) X(double, double, ONEHOP_FP64)

#define OH_NVSHMEM_BITWISE_ATOMIC_TYPES(X)                                                                             \
    X(uint, unsigned int, ONEHOP_U32) X(ulong, unsigned long, ONEHOP_U64) X(ulonglong, unsigned long long, ONEHOP_U64) \
    X(int32, int32_t, ONEHOP_I32) X(int64, int64_t, ONEHOP_I64)                                                        \
    X(uint32, uint32_t, ONEHOP_U32) X(uint64, uint64_t, ONEHOP_U64)

#define OH_NVSHMEM_ATOMIC_TYPES(X)                                                                                     \
    OH_NVSHMEM_BITWISE_ATOMIC_TYPES(X)                                                                                 \
    X(int, int, ONEHOP_I32) X(long, long, ONEHOP_I64) X(longlong, long long, ONEHOP_I64)                               \
    X(size, size_t, ONEHOP_U64) X(ptrdiff, ptrdiff_t, ONEHOP_I64)

#define OH_NVSHMEM_WAIT_TYPES(X)                                                                                       \
    OH_NVSHMEM_ATOMIC_TYPES(X) X(short, short, ONEHOP_I16) X(ushort, unsigned short, ONEHOP_U16)

#define OH_NVSHMEM_INTEGER_TYPES(X)                                                                                    \
    OH_NVSHMEM_WAIT_TYPES(X)                                                                                           \
    X(char, char, ONEHOP_INTEGER_DTYPE(char)) X(schar, signed char, ONEHOP_I8) X(uchar, unsigned char, ONEHOP_U8)      \
    X(int8, signed char, ONEHOP_I8) X(uint8, unsigned char, ONEHOP_U8)                                                 \
    X(int16, short, ONEHOP_I16) X(uint16, unsigned short, ONEHOP_U16)

#define OH_NVSHMEM_TYPES(X) OH_NVSHMEM_INTEGER_TYPES(X) OH_NVSHMEM_FLOAT_TYPES(X) OH_NVSHMEM_HALF_TYPES(X)

/* ---- Macros that define functions. `parameters` is in parentheses, and a body is a list of statements. ---- */

#define OH_NVSHMEM_LIST(...) __VA_ARGS__

#ifdef OH_NVSHMEM_HAS_DEVICE
#define OH_NVSHMEM_DEVICE(Result, name, parameters, ...) OH_NVSHMEM_INLINE Result name parameters { __VA_ARGS__; }
#else
#define OH_NVSHMEM_DEVICE(...)
#endif

#ifdef __CUDACC_RTC__
#define OH_NVSHMEM_HOST(...)
#else
#define OH_NVSHMEM_HOST(Result, name, parameters, ...) static inline Result name parameters { __VA_ARGS__; }

static inline oh_nvshmem_call_t oh_nvshmem_call(const char *name, int has_stream, cudaStream_t stream)
{
    oh_nvshmem_call_t call = {name, has_stream, stream};
    return call;
}
#endif

/* The oh_nvshmem_call_t of a plain host call, and of an _on_stream call. */
#define OH_NVSHMEM_NO_STREAM oh_nvshmem_call(__func__, 0, NULL)
#define OH_NVSHMEM_ON_STREAM oh_nvshmem_call(__func__, 1, stream)

/* Defines a function that both the host and one thread of a kernel can call. The bodies `device` and `host` are each in
 * parentheses. */
#ifndef OH_NVSHMEM_HAS_DEVICE
#define OH_NVSHMEM_BOTH(Result, name, parameters, device, host)                                                        \
    OH_NVSHMEM_HOST(Result, name, parameters, OH_NVSHMEM_LIST host)
#elif defined(__CUDA_ARCH__)
#define OH_NVSHMEM_BOTH(Result, name, parameters, device, host)                                                        \
    static __host__ __device__ __forceinline__ Result name parameters { OH_NVSHMEM_LIST device; }
#else
#define OH_NVSHMEM_BOTH(Result, name, parameters, device, host)                                                        \
    static __host__ __device__ __forceinline__ Result name parameters { OH_NVSHMEM_LIST host; }
#endif

/* Defines the transfers nvshmem_STEM, nvshmemx_STEM_warp, nvshmemx_STEM_block and nvshmemx_STEM_on_stream. They call
 * oh_nvshmem_BODY<scope, form>(arguments) on the device, and oh_nvshmem_host_BODY(call, form, arguments) on the
 * host. */
#define OH_NVSHMEM_TRANSFER(stem, parameters, body, form, ...)                                                         \
    OH_NVSHMEM_BOTH(void, nvshmem_##stem, parameters, (oh_nvshmem_##body<ONEHOP_THREAD, form>(__VA_ARGS__)),           \
                    (oh_nvshmem_host_##body(OH_NVSHMEM_NO_STREAM, form, __VA_ARGS__)))                                 \
    OH_NVSHMEM_DEVICE(void, nvshmemx_##stem##_warp, parameters, oh_nvshmem_##body<ONEHOP_WARP, form>(__VA_ARGS__))     \
    OH_NVSHMEM_DEVICE(void, nvshmemx_##stem##_block, parameters, oh_nvshmem_##body<ONEHOP_BLOCK, form>(__VA_ARGS__))   \
    OH_NVSHMEM_HOST(void, nvshmemx_##stem##_on_stream, (OH_NVSHMEM_LIST parameters, cudaStream_t stream),              \
                    oh_nvshmem_host_##body(OH_NVSHMEM_ON_STREAM, form, __VA_ARGS__))

/* Defines the same four names for a collective. They return the status of oh_nvshmem_BODY(scope, arguments) on the
 * device, and of oh_nvshmem_host_BODY(call, arguments) on the host. */
#define OH_NVSHMEM_COLLECTIVE(stem, parameters, body, ...)                                                             \
    OH_NVSHMEM_BOTH(int, nvshmem_##stem, parameters, (return oh_nvshmem_##body(ONEHOP_THREAD, __VA_ARGS__)),           \
                    (return oh_nvshmem_host_##body(OH_NVSHMEM_NO_STREAM, __VA_ARGS__)))                                \
    OH_NVSHMEM_DEVICE(int, nvshmemx_##stem##_warp, parameters, return oh_nvshmem_##body(ONEHOP_WARP, __VA_ARGS__))     \
    OH_NVSHMEM_DEVICE(int, nvshmemx_##stem##_block, parameters, return oh_nvshmem_##body(ONEHOP_BLOCK, __VA_ARGS__))   \
    OH_NVSHMEM_HOST(int, nvshmemx_##stem##_on_stream, (OH_NVSHMEM_LIST parameters, cudaStream_t stream),               \
                    return oh_nvshmem_host_##body(OH_NVSHMEM_ON_STREAM, __VA_ARGS__))
/* clang-format on */

#endif
