/* The functions that libonehop-nvshmem exports. No symbol has an NVSHMEM name, so a process may also load the real
 * NVSHMEM. */
#ifndef ONEHOP_NVSHMEM_HOST_H
#define ONEHOP_NVSHMEM_HOST_H
#include "constants.h"

/* Programs rely on nvshmem.h to include these headers. */
#if __has_include(<cuda_runtime.h>)
#include <cuda.h>
#include <cuda_runtime.h>
#endif
#include <limits.h>
#include <onehop.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

struct CUmod_st;
struct CUlib_st;

/* Declares the function `name`, whose symbol has the prefix "onehop_". */
#define OH_NVSHMEM_EXPORT(Result, name, parameters) Result name parameters __asm__("onehop_" #name)

/* clang-format off */
OH_NVSHMEM_EXPORT(void, nvshmem_init, (void));
OH_NVSHMEM_EXPORT(int, nvshmem_init_thread, (int requested, int *provided));
OH_NVSHMEM_EXPORT(void, nvshmem_query_thread, (int *provided));
OH_NVSHMEM_EXPORT(void, nvshmem_finalize, (void));
OH_NVSHMEM_EXPORT(int, nvshmemx_init_attr, (unsigned int flags, nvshmemx_init_attr_t *attributes));
OH_NVSHMEM_EXPORT(int, nvshmemx_hostlib_init_attr, (unsigned int flags, nvshmemx_init_attr_t *attributes));
OH_NVSHMEM_EXPORT(void, nvshmemx_hostlib_finalize, (void));
OH_NVSHMEM_EXPORT(int, nvshmemx_init_status, (void));
OH_NVSHMEM_EXPORT(int, nvshmemx_get_uniqueid, (nvshmemx_uniqueid_t *id));
OH_NVSHMEM_EXPORT(int, nvshmemx_set_attr_uniqueid_args,
                  (int myrank, int nranks, const nvshmemx_uniqueid_t *id, nvshmemx_init_attr_t *attributes));
OH_NVSHMEM_EXPORT(int, nvshmemx_set_attr_mpi_comm_args, (void *mpi_comm, nvshmemx_init_attr_t *attributes));

OH_NVSHMEM_EXPORT(int, nvshmemx_cumodule_init, (struct CUmod_st *cumodule));
OH_NVSHMEM_EXPORT(int, nvshmemx_cumodule_finalize, (struct CUmod_st *cumodule));
OH_NVSHMEM_EXPORT(int, nvshmemx_culibrary_init, (struct CUlib_st *library));
OH_NVSHMEM_EXPORT(int, nvshmemx_culibrary_finalize, (struct CUlib_st *library));

OH_NVSHMEM_EXPORT(void *, nvshmem_malloc, (size_t size));
OH_NVSHMEM_EXPORT(void *, nvshmem_calloc, (size_t count, size_t size));
OH_NVSHMEM_EXPORT(void *, nvshmem_align, (size_t alignment, size_t size));
OH_NVSHMEM_EXPORT(void, nvshmem_free, (void *ptr));
OH_NVSHMEM_EXPORT(int, nvshmemx_buffer_register, (void *addr, size_t length));
OH_NVSHMEM_EXPORT(int, nvshmemx_buffer_unregister, (void *addr));
OH_NVSHMEM_EXPORT(void, nvshmemx_buffer_unregister_all, (void));
OH_NVSHMEM_EXPORT(void *, nvshmemx_buffer_register_symmetric, (void *buffer, size_t size, int flags));
OH_NVSHMEM_EXPORT(int, nvshmemx_buffer_unregister_symmetric, (void *ptr, size_t size));

OH_NVSHMEM_EXPORT(int, nvshmem_team_split_strided,
                  (nvshmem_team_t parent, int start, int stride, int size, const nvshmem_team_config_t *config,
                   long config_mask, nvshmem_team_t *new_team));
OH_NVSHMEM_EXPORT(int, nvshmem_team_split_2d,
                  (nvshmem_team_t parent, int xrange, const nvshmem_team_config_t *xaxis_config, long xaxis_mask,
                   nvshmem_team_t *xaxis_team, const nvshmem_team_config_t *yaxis_config, long yaxis_mask,
                   nvshmem_team_t *yaxis_team));
OH_NVSHMEM_EXPORT(int, nvshmemx_team_get_uniqueid, (nvshmemx_team_uniqueid_t *id));
OH_NVSHMEM_EXPORT(int, nvshmemx_team_init,
                  (nvshmem_team_t *team, nvshmem_team_config_t *config, long config_mask, int npes, int pe_in_team));
OH_NVSHMEM_EXPORT(void, nvshmem_team_get_config, (nvshmem_team_t team, nvshmem_team_config_t *config));
OH_NVSHMEM_EXPORT(void, nvshmem_team_destroy, (nvshmem_team_t team));
/* clang-format on */

/* Calls that onehop does not provide. They are declared so that a use fails to compile. Otherwise C would declare them
 * implicitly, and only fail to link. */
#define OH_NVSHMEM_ABSENT(Result, name, parameters)                                                                    \
    Result name parameters __attribute__((error("onehop does not provide this call; see its docs/guide/nvshmem.md")))
/* clang-format off */
OH_NVSHMEM_ABSENT(void *, nvshmemx_buffer_register_symmetric_at_preferred_address,
                  (void *buffer, size_t size, void *preferred, int flags));
OH_NVSHMEM_ABSENT(int, nvshmemx_qp_create, (int count, void *handles));
/* clang-format on */

/* Returns the native team behind an NVSHMEM handle, or NULL if the handle is invalid. It lets a program move to the
 * native API step by step. The NVSHMEM layer still owns the team, so do not pass it to onehop_team_destroy. */
onehop_team_t *onehop_nvshmem_team(nvshmem_team_t team);

/* ---- Not for callers: the host functions behind NVSHMEM's inline calls ---- */

typedef struct {
    const char *name; /* the NVSHMEM function that the program called, for messages */
    int has_stream;
    cudaStream_t stream;
} oh_nvshmem_call_t;

/* A CUDA translation unit, which holds a copy of oh_nvshmem_state_t. */
typedef struct oh_nvshmem_unit {
    int (*locate)(void **address); /* finds the copy's device address; returns a cudaError_t */
    void *filled_at;
    struct oh_nvshmem_unit *next;
} oh_nvshmem_unit_t;

void oh_nvshmem_add_unit(oh_nvshmem_unit_t *unit);
void oh_nvshmem_remove_unit(oh_nvshmem_unit_t *unit);

int oh_nvshmem_host_my_pe(nvshmem_team_t team);
int oh_nvshmem_host_n_pes(nvshmem_team_t team);
int oh_nvshmem_host_translate_pe(nvshmem_team_t from, int pe, nvshmem_team_t to);
void *oh_nvshmem_host_ptr(const void *symmetric, int pe);
__attribute__((noreturn)) void oh_nvshmem_host_global_exit(int status);

void oh_nvshmem_host_put(oh_nvshmem_call_t call, int form, void *dest, const void *source, size_t bytes, int pe);
void oh_nvshmem_host_get(oh_nvshmem_call_t call, int form, void *dest, const void *source, size_t bytes, int pe);
void oh_nvshmem_host_put_signal(oh_nvshmem_call_t call, int form, void *dest, const void *source, size_t bytes,
                                uint64_t *signal, uint64_t value, int op, int pe);
void oh_nvshmem_host_iput(oh_nvshmem_call_t call, size_t width, void *dest, const void *source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, int pe);
void oh_nvshmem_host_iget(oh_nvshmem_call_t call, size_t width, void *dest, const void *source, ptrdiff_t dest_stride,
                          ptrdiff_t source_stride, size_t count, int pe);
void oh_nvshmem_host_store(oh_nvshmem_call_t call, void *dest, const void *value, size_t bytes, int pe);
void oh_nvshmem_host_load(oh_nvshmem_call_t call, void *value, const void *source, size_t bytes, int pe);
/* `*value` is the operand. If `fetches` is set, `*value` gets the word's previous value. `expected` may be NULL. */
void oh_nvshmem_host_atomic(oh_nvshmem_call_t call, onehop_atomic_t atomic, onehop_dtype_t dtype, const void *dest,
                            void *value, const void *expected, int fetches, int pe);
void oh_nvshmem_host_wait_all(oh_nvshmem_call_t call, onehop_dtype_t dtype, const void *words, size_t count,
                              const int *skip, int cmp, uint64_t value, const void *values);
void oh_nvshmem_host_fence(oh_nvshmem_call_t call);
void oh_nvshmem_host_quiet(oh_nvshmem_call_t call);

int oh_nvshmem_host_barrier(oh_nvshmem_call_t call, nvshmem_team_t team);
int oh_nvshmem_host_sync(oh_nvshmem_call_t call, nvshmem_team_t team);
int oh_nvshmem_host_broadcast(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t bytes,
                              int root);
int oh_nvshmem_host_fcollect(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t bytes);
int oh_nvshmem_host_alltoall(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t bytes);
int oh_nvshmem_host_reduce(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t count,
                           onehop_dtype_t dtype, onehop_op_t op);
int oh_nvshmem_host_reducescatter(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source,
                                  size_t count, onehop_dtype_t dtype, onehop_op_t op);

#if __has_include(<cuda_runtime.h>)
int oh_nvshmem_host_launch(const void *kernel, dim3 grid, dim3 block, void **args, size_t shared_bytes,
                           cudaStream_t stream);
int oh_nvshmem_host_most_blocks(const void *kernel, dim3 block, size_t shared_bytes, int *blocks);

/* With a static CUDA runtime, only the program's copy of the runtime knows the program's __global__ functions. So the
 * library is passed a cudaKernel_t, which every copy understands. */
static inline const void *oh_nvshmem_handle_of(const void *kernel)
{
    cudaKernel_t handle;
    return kernel && cudaGetKernel(&handle, kernel) == cudaSuccess ? (const void *)handle : kernel;
}

static inline int nvshmemx_collective_launch(const void *func, dim3 grid, dim3 block, void **args, size_t shared_bytes,
                                             cudaStream_t stream)
{
    return oh_nvshmem_host_launch(oh_nvshmem_handle_of(func), grid, block, args, shared_bytes, stream);
}

static inline int nvshmemx_collective_launch_query_gridsize(const void *func, dim3 block, void **args,
                                                            size_t shared_bytes, int *gridsize)
{
    (void)args;
    return oh_nvshmem_host_most_blocks(oh_nvshmem_handle_of(func), block, shared_bytes, gridsize);
}
#endif

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
