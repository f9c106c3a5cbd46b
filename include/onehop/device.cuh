/* The device API: headers only, no -rdc. Outside NVRTC it also brings in <onehop.h>.
 *
 * Callers.   A call without a scope is made by one thread. With ONEHOP_WARP or ONEHOP_BLOCK, all threads of that group
 *            call with equal arguments; the group is synchronised on entry and exit, and all get one status.
 * Addresses. The remote side of a transfer and every signal are symmetric: this PE's own pointer into a block from
 *            onehop_malloc. The local side is any memory that the kernel can touch, shared and stack included.
 *            A group has a stack buffer in each thread: a get fills them all, and a put needs equal content in all.
 * Order.     Puts, stores and atomics arrive in any order. A signal, a fence, a quiet or a barrier orders those that
 *            happened before it on its channel: the caller's own, those of threads that it has synchronised with, and
 *            stores through onehop_ptr.
 * Failure.   A wait past its deadline, an abort, a lost peer or a bad argument fails the whole world for good, and
 *            onehop_check on the host says why. From then on waits return that status at once, and signals,
 *            collectives and the network send nothing; on NVLink, transfers and atomics are refused for an
 *            attached buffer, and go unchecked in the heap. A refused call that returns a value gives zero. Nothing
 *            traps.
 * Checks.    A PE or channel out of range is always refused. Define ONEHOP_DEBUG_CHECKS before including this file to
 *            also refuse symmetric addresses that are misaligned or outside the heap, which would otherwise fault.
 *            Define ONEHOP_DIAGNOSTICS, alike on all PEs, to compile options stragglers and checksums into barriers
 *            and collectives. Without it their waits are not timed, and option checksums refuses collectives.
 * Network.   The same calls reach other nodes. Their code takes registers, so give a kernel of more than 512 threads a
 *            block __launch_bounds__. Define ONEHOP_NO_NETWORK to leave it out; what needs the NIC is then refused. */
#ifndef ONEHOP_DEVICE_CUH
#define ONEHOP_DEVICE_CUH
#ifdef __CUDACC_RTC__
#include <onehop/types.h>
#else
#include <onehop.h>
#endif

#define ONEHOP_DEVICE __device__ __forceinline__

/* Keeps `value` out of deduction, so that T comes from the pointer alone. */
template <class T> struct onehop_same {
    typedef T type;
};
template <class T> using onehop_value = typename onehop_same<T>::type;

/* ---- The handle ---- */

/* The same team on another channel, from 0 to onehop_n_channels - 1. A channel serves one group at a time. */
ONEHOP_DEVICE onehop_dev_t onehop_channel(onehop_dev_t dev, int channel);

/* The same team with another deadline for its waits (0: none). A wait gives up some 35 ms after its deadline, once the
 * host has shown that the process is not suspended. */
ONEHOP_DEVICE onehop_dev_t onehop_with_timeout(onehop_dev_t dev, uint64_t nanoseconds);

/* The world's failure, or ONEHOP_OK. A loop round onehop_test should look now and then: it takes a microsecond. */
ONEHOP_DEVICE onehop_status_t onehop_dev_check(onehop_dev_t dev);

/* Fails the world with ONEHOP_ERR_ABORTED, as onehop_abort_with_code does on the host. */
ONEHOP_DEVICE onehop_status_t onehop_dev_abort(onehop_dev_t dev, int code);

/* The number in `to` of PE `pe` of `from`, or -1 if it has none there. Both are teams of one world. */
ONEHOP_DEVICE int onehop_translate_pe(onehop_dev_t from, int pe, onehop_dev_t to);

/* `pe`'s copy for plain loads and stores, or NULL where it is only reachable over the network. */
template <class T> ONEHOP_DEVICE T *onehop_ptr(onehop_dev_t dev, T *symmetric, int pe);

/* ---- Transfers ---- */

/* One value of any plain type. One of up to 8 bytes moves whole if its type is aligned to its size. */
template <class T> ONEHOP_DEVICE onehop_status_t onehop_store(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE T onehop_load(onehop_dev_t dev, const T *src, int pe);

/* Any length and alignment; source and destination must not overlap. On return `src` is free again; after the `_nbi`
 * form, only once onehop_flush or onehop_quiet has returned. */
ONEHOP_DEVICE onehop_status_t onehop_put(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                         size_t bytes, int pe);
ONEHOP_DEVICE onehop_status_t onehop_put_nbi(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                             size_t bytes, int pe);

/* On return the data is in `dst`; after the `_nbi` form, only once onehop_quiet has returned. */
ONEHOP_DEVICE onehop_status_t onehop_get(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                         size_t bytes, int pe);
ONEHOP_DEVICE onehop_status_t onehop_get_nbi(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                             size_t bytes, int pe);

/* dst[i * dst_stride] = src[i * src_stride] for `count` elements. Blocking, as onehop_put and onehop_get. */
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_put_strided(onehop_dev_t dev, onehop_scope_t scope, T *dst, const T *src,
                                                 ptrdiff_t dst_stride, ptrdiff_t src_stride, size_t count, int pe);
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_get_strided(onehop_dev_t dev, onehop_scope_t scope, T *dst, const T *src,
                                                 ptrdiff_t dst_stride, ptrdiff_t src_stride, size_t count, int pe);

/* ---- Tiles: shared memory moved by the copy unit, while the threads compute ----
 * They use the copy unit of sm_90 and later when `tile` is in shared memory, both addresses and `bytes` are multiples
 * of 16, and fall back to a plain copy otherwise. The group is the threads that wrote, or will read, the tile. */

/* The group's first thread starts the put. A signal, fence, quiet or barrier covers it only if that thread makes the
 * call or is in its group. One of those or onehop_flush must return before `tile` changes or the block exits. */
ONEHOP_DEVICE onehop_status_t onehop_put_tile_nbi(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *tile,
                                                  size_t bytes, int pe);

/* Tracks one get. It lives in shared memory, and needs no initialising. */
typedef struct {
    uint64_t internal;
} onehop_tile_request_t;

/* Starts a get into `tile`. Whatever it returns, the same group must call onehop_wait_tile before it touches the tile,
 * reuses the request or exits. */
ONEHOP_DEVICE onehop_status_t onehop_get_tile_nbi(onehop_dev_t dev, onehop_scope_t scope, void *tile, const void *src,
                                                  size_t bytes, int pe, onehop_tile_request_t *request);
ONEHOP_DEVICE onehop_status_t onehop_wait_tile(onehop_dev_t dev, onehop_scope_t scope, onehop_tile_request_t *request);

/* ---- Atomics ----
 * On aligned 32- and 64-bit integers; all but the bitwise ones and compare-swap also on float and double. They are
 * atomic among the calls made through one team, and order nothing. Those that return T give the earlier value. Between
 * GPUs whose link has no atomics (most PCIe), all but fetch and set are ONEHOP_ERR_UNSUPPORTED, as is ONEHOP_ADD.
 * Each changes only its own bytes. Those of different widths are not atomic against each other. */
template <class T> ONEHOP_DEVICE T onehop_fetch(onehop_dev_t dev, const T *src, int pe);
template <class T> ONEHOP_DEVICE T onehop_swap(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T>
ONEHOP_DEVICE T onehop_compare_swap(onehop_dev_t dev, T *dst, onehop_value<T> expected, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE T onehop_fetch_add(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE T onehop_fetch_and(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE T onehop_fetch_or(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE T onehop_fetch_xor(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE onehop_status_t onehop_set(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE onehop_status_t onehop_add(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE onehop_status_t onehop_and(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE onehop_status_t onehop_or(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);
template <class T> ONEHOP_DEVICE onehop_status_t onehop_xor(onehop_dev_t dev, T *dst, onehop_value<T> value, int pe);

/* ---- Signals ----
 * A signal sets or adds to a word on `pe`, and is a release: who sees it through a wait or a test also sees every put
 * to that PE that happened before it. Do not mix SET and ADD on a word at one time. */
ONEHOP_DEVICE onehop_status_t onehop_signal(onehop_dev_t dev, uint64_t *signal, onehop_signal_op_t op, uint64_t value,
                                            int pe);

/* A put, then the signal, which is sent even for 0 bytes. `src` is free again as for onehop_put and onehop_put_nbi. */
ONEHOP_DEVICE onehop_status_t onehop_put_signal(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                                size_t bytes, uint64_t *signal, onehop_signal_op_t op, uint64_t value,
                                                int pe);
ONEHOP_DEVICE onehop_status_t onehop_put_signal_nbi(onehop_dev_t dev, onehop_scope_t scope, void *dst, const void *src,
                                                    size_t bytes, uint64_t *signal, onehop_signal_op_t op,
                                                    uint64_t value, int pe);

/* ---- Waits and tests ----
 * They look at this PE's own words, and are acquires for the whole group. A wait ends when `word cmp value` holds, or
 * with the world's failure; a test looks once. `seen` gets the last value read, in every thread. A block shares it, or
 * the result of `any` or `some`, through 8 bytes of static shared memory. */
ONEHOP_DEVICE onehop_status_t onehop_wait(onehop_dev_t dev, onehop_scope_t scope, const uint64_t *signal,
                                          onehop_cmp_t cmp, uint64_t value, uint64_t *seen = nullptr);
ONEHOP_DEVICE bool onehop_test(onehop_dev_t dev, const uint64_t *signal, onehop_cmp_t cmp, uint64_t value);

/* The same over `count` integers of up to 64 bits. A word whose entry in `skip` is not 0 is left out; with none left,
 * a wait returns at once. `any` gives the lowest index that it found to hold, else `count`. `some` writes all such
 * indices, in order, to `indices`, which has room for `count` and which the group shares, and gives their number.
 * With `values`, each word is compared with its own entry there, and not with `value`. */
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_wait_all(onehop_dev_t dev, onehop_scope_t scope, const T *words, size_t count,
                                              onehop_cmp_t cmp, onehop_value<T> value, const int *skip = nullptr,
                                              const onehop_value<T> *values = nullptr);
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_wait_any(onehop_dev_t dev, onehop_scope_t scope, const T *words, size_t count,
                                              onehop_cmp_t cmp, onehop_value<T> value, size_t *index,
                                              const int *skip = nullptr, const onehop_value<T> *values = nullptr);
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_wait_some(onehop_dev_t dev, onehop_scope_t scope, const T *words, size_t count,
                                               onehop_cmp_t cmp, onehop_value<T> value, size_t *indices,
                                               size_t *n_indices, const int *skip = nullptr,
                                               const onehop_value<T> *values = nullptr);
template <class T>
ONEHOP_DEVICE bool onehop_test_all(onehop_dev_t dev, const T *words, size_t count, onehop_cmp_t cmp,
                                   onehop_value<T> value, const int *skip = nullptr,
                                   const onehop_value<T> *values = nullptr);
template <class T>
ONEHOP_DEVICE size_t onehop_test_any(onehop_dev_t dev, const T *words, size_t count, onehop_cmp_t cmp,
                                     onehop_value<T> value, const int *skip = nullptr,
                                     const onehop_value<T> *values = nullptr);
template <class T>
ONEHOP_DEVICE size_t onehop_test_some(onehop_dev_t dev, const T *words, size_t count, onehop_cmp_t cmp,
                                      onehop_value<T> value, size_t *indices, const int *skip = nullptr,
                                      const onehop_value<T> *values = nullptr);

/* ---- Ordering ---- Each returns the world's failure, if any. */

/* The sources of this channel's non-blocking puts are free again. It says nothing of their arrival. */
ONEHOP_DEVICE onehop_status_t onehop_flush(onehop_dev_t dev, onehop_scope_t scope);
ONEHOP_DEVICE onehop_status_t onehop_fence(onehop_dev_t dev);     /* orders this channel's puts, PE by PE */
ONEHOP_DEVICE onehop_status_t onehop_quiet(onehop_dev_t dev);     /* completes this channel's operations */
ONEHOP_DEVICE onehop_status_t onehop_quiet_all(onehop_dev_t dev); /* completes every channel's */
ONEHOP_DEVICE onehop_status_t onehop_quiet(onehop_dev_t dev, onehop_scope_t scope); /* by a group, for all of it */

/* ---- Collectives ----
 * One group on each PE calls, on the same channel, in the same order. A timeout names the PE that was missing. */

/* Completes this channel's operations and waits for all PEs; afterwards each sees what all did before. */
ONEHOP_DEVICE onehop_status_t onehop_barrier(onehop_dev_t dev, onehop_scope_t scope);

/* Its two halves, which alternate on a channel. Arrive never waits for a peer. */
ONEHOP_DEVICE onehop_status_t onehop_barrier_arrive(onehop_dev_t dev, onehop_scope_t scope);
ONEHOP_DEVICE onehop_status_t onehop_barrier_wait(onehop_dev_t dev, onehop_scope_t scope);

/* Waits for all PEs, and shows them the group's stores to its own memory. It completes no puts. */
ONEHOP_DEVICE onehop_status_t onehop_sync(onehop_dev_t dev, onehop_scope_t scope);

/* The calls below move data. `in` and `out` are global or shared memory, or for a lone thread its stack, aligned to
 * their element. Where they overlap, the shorter must be the longer or one PE's part of it. On return `in` is free and
 * `out` complete; after a failure `out` is all ones, which is NaN. They order no puts. PEs that disagree on an argument
 * fail with ONEHOP_ERR_MISMATCH, and two groups on one channel with ONEHOP_ERR_INVALID.
 *
 * T is __nv_bfloat16, __half, __nv_fp8_e4m3, float, double, or an integer of up to 64 bits. The results are those of
 * onehop_allreduce_on_stream, bit for bit. */
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_allreduce(onehop_dev_t dev, onehop_scope_t scope, T *out, const T *in,
                                               size_t count, onehop_op_t op);

/* Its two halves, with equal `count` and `op`, for up to onehop_allreduce_capacity elements. All PEs use the halves, or
 * none. Send never waits for a peer. No other call that moves data may come between them on their channel. */
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_allreduce_send(onehop_dev_t dev, onehop_scope_t scope, const T *in, size_t count,
                                                    onehop_op_t op);
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_allreduce_receive(onehop_dev_t dev, onehop_scope_t scope, T *out, size_t count,
                                                       onehop_op_t op);
template <class T> ONEHOP_DEVICE size_t onehop_allreduce_capacity(onehop_dev_t dev);

/* `in` has `count` elements for each PE, and each PE gets the reduction of its own. */
template <class T>
ONEHOP_DEVICE onehop_status_t onehop_reduce_scatter(onehop_dev_t dev, onehop_scope_t scope, T *out, const T *in,
                                                    size_t count, onehop_op_t op);

/* Both again, for a type that is a value. */
ONEHOP_DEVICE onehop_status_t onehop_allreduce(onehop_dev_t dev, onehop_scope_t scope, void *out, const void *in,
                                               size_t count, onehop_dtype_t dtype, onehop_op_t op);
ONEHOP_DEVICE onehop_status_t onehop_reduce_scatter(onehop_dev_t dev, onehop_scope_t scope, void *out, const void *in,
                                                    size_t count, onehop_dtype_t dtype, onehop_op_t op);

/* `out` gets `bytes` from each PE, in PE order. For all-to-all, `in` has `bytes` for each PE. */
ONEHOP_DEVICE onehop_status_t onehop_allgather(onehop_dev_t dev, onehop_scope_t scope, void *out, const void *in,
                                               size_t bytes);
ONEHOP_DEVICE onehop_status_t onehop_alltoall(onehop_dev_t dev, onehop_scope_t scope, void *out, const void *in,
                                              size_t bytes);

/* Every PE's `out`, the root's too, gets the root's `in`. Only the root reads `in`. */
ONEHOP_DEVICE onehop_status_t onehop_broadcast(onehop_dev_t dev, onehop_scope_t scope, void *out, const void *in,
                                               size_t bytes, int root);

#include "device/atomic.cuh"
#include "device/barrier.cuh"
#include "device/collective/api.cuh"
#include "device/handle.cuh"
#include "device/order.cuh"
#include "device/rma.cuh"
#include "device/signal.cuh"
#include "device/tile.cuh"
#include "device/wait.cuh"

#endif
