/* NVSHMEM's barriers, and its collectives that move data. */
#ifndef ONEHOP_NVSHMEM_COLLECTIVES_H
#define ONEHOP_NVSHMEM_COLLECTIVES_H
#include "tables.h"

/* clang-format off */
/* NOLINTBEGIN(bugprone-macro-parentheses): T is a type */
#define OH_NVSHMEM_WORLD_BARRIER(body)                                                                                 \
    OH_NVSHMEM_BOTH(void, nvshmem_##body##_all, (void), (oh_nvshmem_##body(ONEHOP_THREAD, NVSHMEM_TEAM_WORLD)),        \
                    (oh_nvshmem_host_##body(OH_NVSHMEM_NO_STREAM, NVSHMEM_TEAM_WORLD)))                                \
    OH_NVSHMEM_DEVICE(void, nvshmemx_##body##_all_warp, (void), oh_nvshmem_##body(ONEHOP_WARP, NVSHMEM_TEAM_WORLD))    \
    OH_NVSHMEM_DEVICE(void, nvshmemx_##body##_all_block, (void), oh_nvshmem_##body(ONEHOP_BLOCK, NVSHMEM_TEAM_WORLD))  \
    OH_NVSHMEM_HOST(void, nvshmemx_##body##_all_on_stream, (cudaStream_t stream),                                      \
                    oh_nvshmem_host_##body(OH_NVSHMEM_ON_STREAM, NVSHMEM_TEAM_WORLD))

#define OH_NVSHMEM_COPYING(broadcast_stem, fcollect_stem, alltoall_stem, T, width)                                     \
    OH_NVSHMEM_COLLECTIVE(broadcast_stem, (nvshmem_team_t team, T *dest, const T *source, size_t nelems, int root),    \
                          broadcast, team, dest, source, nelems * (width), root)                                       \
    OH_NVSHMEM_COLLECTIVE(fcollect_stem, (nvshmem_team_t team, T *dest, const T *source, size_t nelems),               \
                          fcollect, team, dest, source, nelems * (width))                                              \
    OH_NVSHMEM_COLLECTIVE(alltoall_stem, (nvshmem_team_t team, T *dest, const T *source, size_t nelems),               \
                          alltoall, team, dest, source, nelems * (width))

#define OH_NVSHMEM_REDUCING(stem, T, dtype, op)                                                                        \
    OH_NVSHMEM_COLLECTIVE(stem##_reduce, (nvshmem_team_t team, T *dest, const T *source, size_t nreduce),              \
                          reduce, team, dest, source, nreduce, dtype, op)                                              \
    OH_NVSHMEM_COLLECTIVE(stem##_reducescatter, (nvshmem_team_t team, T *dest, const T *source, size_t nreduce),       \
                          reducescatter, team, dest, source, nreduce, dtype, op)

#define OH_NVSHMEM_TYPED_COLLECTIVES(name, T, dtype)                                                                   \
    OH_NVSHMEM_COPYING(name##_broadcast, name##_fcollect, name##_alltoall, T, sizeof(T))                               \
    OH_NVSHMEM_REDUCING(name##_sum, T, dtype, ONEHOP_SUM)                                                              \
    OH_NVSHMEM_REDUCING(name##_prod, T, dtype, ONEHOP_PROD)                                                            \
    OH_NVSHMEM_REDUCING(name##_min, T, dtype, ONEHOP_MIN)                                                              \
    OH_NVSHMEM_REDUCING(name##_max, T, dtype, ONEHOP_MAX)

#define OH_NVSHMEM_BITWISE_REDUCTIONS(name, T, dtype)                                                                  \
    OH_NVSHMEM_REDUCING(name##_and, T, dtype, ONEHOP_AND)                                                              \
    OH_NVSHMEM_REDUCING(name##_or, T, dtype, ONEHOP_OR)                                                                \
    OH_NVSHMEM_REDUCING(name##_xor, T, dtype, ONEHOP_XOR)
/* NOLINTEND(bugprone-macro-parentheses) */

OH_NVSHMEM_WORLD_BARRIER(barrier)
OH_NVSHMEM_WORLD_BARRIER(sync)
OH_NVSHMEM_COLLECTIVE(barrier, (nvshmem_team_t team), barrier, team)
OH_NVSHMEM_COLLECTIVE(team_sync, (nvshmem_team_t team), sync, team)
OH_NVSHMEM_COLLECTIVE(sync, (nvshmem_team_t team), sync, team)

OH_NVSHMEM_COPYING(broadcastmem, fcollectmem, alltoallmem, void, 1)
OH_NVSHMEM_TYPES(OH_NVSHMEM_TYPED_COLLECTIVES)
OH_NVSHMEM_INTEGER_TYPES(OH_NVSHMEM_BITWISE_REDUCTIONS)
/* clang-format on */

#endif
