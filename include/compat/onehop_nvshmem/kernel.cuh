/* The device functions behind NVSHMEM's inline calls. Each calls the native device API, with a handle from the module's
 * copy of the state.
 *
 * Every call uses channel 0, but queues.cuh gives each block its own queue pairs. The longer functions are out of line,
 * and shared by all element types. */
#ifndef ONEHOP_NVSHMEM_KERNEL_CUH
#define ONEHOP_NVSHMEM_KERNEL_CUH
#include "constants.h"

#include <onehop/device.cuh>

/* Each module has one copy of the state. A module is one source file, or with -rdc all files that are linked together.
 * With -rdc the state is a template, because the device linker merges a template's copies and keeps its name, which
 * nvshmemx_cumodule_init looks up. */
#if defined(__CUDACC_RDC__)
#ifdef __CUDACC_RTC__
template <int> __constant__ oh_nvshmem_state_t oh_nvshmem_linked_state;
#else
template <int> __constant__ __attribute__((visibility("hidden"))) oh_nvshmem_state_t oh_nvshmem_linked_state;
#endif
#define oh_nvshmem_state oh_nvshmem_linked_state<0>
#elif defined(__CUDACC_RTC__)
__constant__ oh_nvshmem_state_t oh_nvshmem_state;
#else
static __constant__ oh_nvshmem_state_t oh_nvshmem_state;
#endif

#ifndef __CUDACC_RTC__
namespace
{
/* Registers this file with libonehop-nvshmem. It is a static object, because a constructor function would run before
 * CUDA has registered the file. */
struct oh_nvshmem_this_unit {
    oh_nvshmem_unit_t unit;

    oh_nvshmem_this_unit() : unit{locate, nullptr, nullptr}
    {
        oh_nvshmem_add_unit(&unit);
    }

    ~oh_nvshmem_this_unit()
    {
        oh_nvshmem_remove_unit(&unit);
    }

    static int locate(void **address)
    {
        cudaError_t error = cudaGetSymbolAddress(address, oh_nvshmem_state);
        if (error != cudaSuccess)
            cudaGetLastError(); /* clears the error, so that the program does not see it */
        return error;
    }
} oh_nvshmem_unit_of_this_file;
} // namespace
#endif

#define OH_NVSHMEM_INLINE static __device__ __forceinline__
#ifdef __CUDACC_RDC__ /* ptxas does not hold a static function to its limit on registers */
#define OH_NVSHMEM_SHARED_BODY OH_OUT_OF_LINE
#else
#define OH_NVSHMEM_SHARED_BODY static OH_OUT_OF_LINE
#endif

/* The PTX system call behind assert. It is called directly, so that NDEBUG cannot remove the report. */
#if defined(__CUDA_ARCH__) && !defined(__CUDACC_RTC__)
extern "C" __device__ void __assertfail(const char *message, const char *file, unsigned line, const char *function,
                                        size_t char_size);
#endif

OH_NVSHMEM_SHARED_BODY void oh_nvshmem_report_no_state()
{
#ifdef __CUDA_ARCH__
    __assertfail("NVSHMEM is not set up for this kernel: call nvshmem_init, then nvshmem_malloc or "
                 "nvshmem_barrier_all, and nvshmemx_cumodule_init for a module that the program loads itself",
                 __FILE__, __LINE__, "nvshmem", sizeof(char));
#endif
}

OH_NVSHMEM_INLINE const onehop_dev_t &oh_nvshmem_world()
{
    if (__builtin_expect(oh_nvshmem_state.world.n_pes == 0, 0))
        oh_nvshmem_report_no_state();
    return oh_nvshmem_state.world;
}

/* Stops the thread for good after a failure. NVSHMEM's device calls cannot return an error, and the kernel must not go
 * on with data that never arrived. The host's watchdog thread ends the process, and under MPS first asks for a
 * trap. */
OH_NVSHMEM_INLINE void oh_nvshmem_require(onehop_status_t status)
{
    if (__builtin_expect(status == ONEHOP_OK, 1))
        return;
    const auto *must_trap = (const uint32_t *const *)(oh_nvshmem_state.teams + oh_nvshmem_state.n_teams);
    while (!oh_nvshmem_state.is_under_mps || !oh_load_relaxed(*must_trap))
        __nanosleep(1000000);
    __trap();
}

/* Returns the team's device handle, or NULL if `team` is invalid. */
OH_NVSHMEM_INLINE const onehop_dev_t *oh_nvshmem_team(nvshmem_team_t team)
{
    oh_nvshmem_require(oh_check_layout(oh_nvshmem_world()));
    bool exists = (uint32_t)team < (uint32_t)oh_nvshmem_state.n_teams && oh_nvshmem_state.teams[team].n_pes > 0;
    return exists ? oh_nvshmem_state.teams + team : nullptr;
}

#include "queues.cuh"

/* ---- Transfers ---- */

/* An element of a strided transfer. It is made of words of at most 8 bytes, because a 16-byte element need not be
 * aligned to 16. */
template <size_t kWidth> struct oh_nvshmem_element {
    oh_bits<(kWidth < 8 ? kWidth : 8)> word[(kWidth + 7) / 8];
};

template <onehop_scope_t kScope, int kForm>
OH_NVSHMEM_SHARED_BODY void oh_nvshmem_put(void *dest, const void *source, size_t bytes, int pe)
{
    oh_nvshmem_require(kForm == OH_NVSHMEM_NBI ? onehop_put_nbi(oh_nvshmem_to(pe), kScope, dest, source, bytes, pe)
                                               : onehop_put(oh_nvshmem_to(pe), kScope, dest, source, bytes, pe));
}

template <onehop_scope_t kScope, int kForm>
OH_NVSHMEM_SHARED_BODY void oh_nvshmem_get(void *dest, const void *source, size_t bytes, int pe)
{
    oh_nvshmem_require(kForm == OH_NVSHMEM_NBI ? onehop_get_nbi(oh_nvshmem_to(pe), kScope, dest, source, bytes, pe)
                                               : onehop_get(oh_nvshmem_to(pe), kScope, dest, source, bytes, pe));
}

/* An invalid `op` maps to an invalid native operation, which the native call refuses. */
OH_NVSHMEM_INLINE onehop_signal_op_t oh_nvshmem_signal_op(int op)
{
    return (onehop_signal_op_t)(op - NVSHMEM_SIGNAL_SET);
}

template <onehop_scope_t kScope, int kForm>
OH_NVSHMEM_SHARED_BODY void oh_nvshmem_put_signal(void *dest, const void *source, size_t bytes, uint64_t *signal,
                                                  uint64_t value, int op, int pe)
{
    const onehop_dev_t dev = oh_nvshmem_to(pe, true);
    onehop_signal_op_t native_op = oh_nvshmem_signal_op(op);
    oh_nvshmem_require(kForm == OH_NVSHMEM_NBI
                           ? onehop_put_signal_nbi(dev, kScope, dest, source, bytes, signal, native_op, value, pe)
                           : onehop_put_signal(dev, kScope, dest, source, bytes, signal, native_op, value, pe));
}

template <onehop_scope_t kScope, size_t kWidth>
OH_NVSHMEM_SHARED_BODY void oh_nvshmem_iput(void *dest, const void *source, ptrdiff_t dest_stride,
                                            ptrdiff_t source_stride, size_t count, int pe)
{
    typedef oh_nvshmem_element<kWidth> T;
    oh_nvshmem_require(onehop_put_strided(oh_nvshmem_to(pe), kScope, (T *)dest, (const T *)source, dest_stride,
                                          source_stride, count, pe));
}

template <onehop_scope_t kScope, size_t kWidth>
OH_NVSHMEM_SHARED_BODY void oh_nvshmem_iget(void *dest, const void *source, ptrdiff_t dest_stride,
                                            ptrdiff_t source_stride, size_t count, int pe)
{
    typedef oh_nvshmem_element<kWidth> T;
    oh_nvshmem_require(onehop_get_strided(oh_nvshmem_to(pe), kScope, (T *)dest, (const T *)source, dest_stride,
                                          source_stride, count, pe));
}

/* ---- Ordering ---- */

OH_NVSHMEM_INLINE void oh_nvshmem_fence()
{
    oh_nvshmem_require(onehop_fence(oh_nvshmem_finished(ONEHOP_THREAD, OH_NVSHMEM_FENCE)));
}

OH_NVSHMEM_INLINE void oh_nvshmem_quiet()
{
    oh_nvshmem_require(onehop_quiet(oh_nvshmem_finished(ONEHOP_THREAD, OH_NVSHMEM_QUIET)));
}

OH_NVSHMEM_INLINE void oh_nvshmem_flush(onehop_scope_t scope)
{
    oh_nvshmem_require(onehop_flush(oh_nvshmem_finished(scope, OH_NVSHMEM_FLUSH), scope));
}

/* ---- Collectives ---- */

template <class Call> OH_NVSHMEM_INLINE int oh_nvshmem_on_team(nvshmem_team_t team, Call call)
{
    const onehop_dev_t *dev = oh_nvshmem_team(team);
    if (!dev)
        return NVSHMEMX_ERROR_INVALID_VALUE;
    oh_nvshmem_require(call(*dev));
    return NVSHMEMX_SUCCESS;
}

OH_NVSHMEM_SHARED_BODY int oh_nvshmem_sync(onehop_scope_t scope, nvshmem_team_t team)
{
    return oh_nvshmem_on_team(team, [&](const onehop_dev_t &dev) { return onehop_sync(dev, scope); });
}

/* The layer makes all puts through the world's handle, so a barrier of any other team needs a quiet on the world
 * first. */
OH_NVSHMEM_SHARED_BODY int oh_nvshmem_barrier_on_first_qps(onehop_scope_t scope, nvshmem_team_t team)
{
    const onehop_dev_t &world = oh_nvshmem_world();
    if (team == NVSHMEM_TEAM_WORLD) {
        oh_nvshmem_require(onehop_barrier(world, scope));
        return NVSHMEMX_SUCCESS;
    }
    if (oh_has_network(world)) /* the quiet fences only in its first thread; see oh_nvshmem_finish_spread_qps */
        oh_fence_acq_rel_gpu();
    oh_nvshmem_require(onehop_quiet(world, scope));
    return oh_nvshmem_sync(scope, team);
}

OH_NVSHMEM_INLINE int oh_nvshmem_barrier(onehop_scope_t scope, nvshmem_team_t team)
{
    oh_nvshmem_finished(scope, OH_NVSHMEM_QUIET);
    return oh_nvshmem_barrier_on_first_qps(scope, team);
}

OH_NVSHMEM_SHARED_BODY int oh_nvshmem_broadcast(onehop_scope_t scope, nvshmem_team_t team, void *dest,
                                                const void *source, size_t bytes, int root)
{
    return oh_nvshmem_on_team(
        team, [&](const onehop_dev_t &dev) { return onehop_broadcast(dev, scope, dest, source, bytes, root); });
}

OH_NVSHMEM_SHARED_BODY int oh_nvshmem_fcollect(onehop_scope_t scope, nvshmem_team_t team, void *dest,
                                               const void *source, size_t bytes)
{
    return oh_nvshmem_on_team(
        team, [&](const onehop_dev_t &dev) { return onehop_allgather(dev, scope, dest, source, bytes); });
}

OH_NVSHMEM_SHARED_BODY int oh_nvshmem_alltoall(onehop_scope_t scope, nvshmem_team_t team, void *dest,
                                               const void *source, size_t bytes)
{
    return oh_nvshmem_on_team(
        team, [&](const onehop_dev_t &dev) { return onehop_alltoall(dev, scope, dest, source, bytes); });
}

OH_NVSHMEM_SHARED_BODY int oh_nvshmem_reduce(onehop_scope_t scope, nvshmem_team_t team, void *dest, const void *source,
                                             size_t count, onehop_dtype_t dtype, onehop_op_t op)
{
    return oh_nvshmem_on_team(
        team, [&](const onehop_dev_t &dev) { return onehop_allreduce(dev, scope, dest, source, count, dtype, op); });
}

OH_NVSHMEM_SHARED_BODY int oh_nvshmem_reducescatter(onehop_scope_t scope, nvshmem_team_t team, void *dest,
                                                    const void *source, size_t count, onehop_dtype_t dtype,
                                                    onehop_op_t op)
{
    return oh_nvshmem_on_team(team, [&](const onehop_dev_t &dev) {
        return onehop_reduce_scatter(dev, scope, dest, source, count, dtype, op);
    });
}

#endif
