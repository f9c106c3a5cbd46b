/* NVSHMEM's collectives on the host and on a stream, and nvshmemx_collective_launch. */
#include "compat/layer.h"

#include <string.h>

/* Returns the native team. If the handle is not valid on this PE, prints why and returns NULL. */
static onehop_team_t *team_of(oh_nvshmem_call_t call, nvshmem_team_t team)
{
    oh_ready_world(call.name);
    onehop_team_t *native = oh_native_team(team);
    if (!native)
        oh_report_error(0, call.name, "team %d is not valid on this PE; only a team's members call its collectives",
                        team);
    return native;
}

static int finish_call(oh_nvshmem_call_t call, onehop_status_t status)
{
    int code = oh_error_code_of(call.name, status);
    if (code == NVSHMEMX_SUCCESS && !call.has_stream)
        oh_finish_stream(call.name, oh_layer.stream);
    return code;
}

/* nvshmem_sync_all and nvshmem_barrier_all cannot return an error, so the job ends if another PE is in a different
 * call. */
int oh_nvshmem_host_sync(oh_nvshmem_call_t call, nvshmem_team_t team)
{
    onehop_team_t *native = team_of(call, team);
    if (!native)
        return NVSHMEMX_ERROR_INVALID_VALUE;
    oh_require(call.name,
               call.has_stream ? onehop_barrier_on_stream(native, call.stream) : onehop_host_barrier(native));
    return NVSHMEMX_SUCCESS;
}

/* A native barrier on a stream completes all puts over NVLink, but over the network only those to its own members. */
static bool barrier_completes_puts(oh_nvshmem_call_t call, nvshmem_team_t team)
{
    const onehop_team_t *world = oh_ready_world(call.name);
    return call.has_stream && (onehop_n_pes(oh_native_team(team)) == onehop_n_pes(world) ||
                               strcmp(onehop_network_mode(world), "none") == 0);
}

int oh_nvshmem_host_barrier(oh_nvshmem_call_t call, nvshmem_team_t team)
{
    if (!barrier_completes_puts(call, team))
        oh_nvshmem_host_quiet(call);
    return oh_nvshmem_host_sync(call, team);
}

#define RUN(collective, ...)                                                                                           \
    onehop_team_t *native = team_of(call, team);                                                                       \
    return native ? finish_call(call, collective(native, dest, source, __VA_ARGS__, oh_stream_of(call)))               \
                  : NVSHMEMX_ERROR_INVALID_VALUE

int oh_nvshmem_host_broadcast(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t bytes,
                              int root)
{
    RUN(onehop_broadcast_on_stream, bytes, root);
}

int oh_nvshmem_host_fcollect(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t bytes)
{
    RUN(onehop_allgather_on_stream, bytes);
}

int oh_nvshmem_host_alltoall(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t bytes)
{
    RUN(onehop_alltoall_on_stream, bytes);
}

int oh_nvshmem_host_reduce(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source, size_t count,
                           onehop_dtype_t dtype, onehop_op_t op)
{
    RUN(onehop_allreduce_on_stream, count, dtype, op);
}

int oh_nvshmem_host_reducescatter(oh_nvshmem_call_t call, nvshmem_team_t team, void *dest, const void *source,
                                  size_t count, onehop_dtype_t dtype, onehop_op_t op)
{
    RUN(onehop_reduce_scatter_on_stream, count, dtype, op);
}

/* ---- Kernels that wait ---- */

static int volume_of(dim3 shape)
{
    double volume = (double)shape.x * shape.y * shape.z;
    return volume < INT_MAX ? (int)volume : INT_MAX;
}

static int find_max_blocks(const char *call, const void *kernel, dim3 block, size_t shared_bytes, int *blocks)
{
    onehop_team_t *world = oh_ready_world(call);
    return oh_error_code_of(call, onehop_max_resident_blocks(world, kernel, volume_of(block), shared_bytes, blocks));
}

int oh_nvshmem_host_most_blocks(const void *kernel, dim3 block, size_t shared_bytes, int *blocks)
{
    return find_max_blocks("nvshmemx_collective_launch_query_gridsize", kernel, block, shared_bytes, blocks);
}

/* A grid of size 0 selects the largest grid whose blocks can all be resident. */
int oh_nvshmem_host_launch(const void *kernel, dim3 grid, dim3 block, void **args, size_t shared_bytes,
                           cudaStream_t stream)
{
    const char *call = "nvshmemx_collective_launch";
    int max_blocks, code = find_max_blocks(call, kernel, block, shared_bytes, &max_blocks);
    if (code != NVSHMEMX_SUCCESS)
        return code;
    if (volume_of(grid) > max_blocks)
        return oh_report_error(NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED, call,
                               "%d blocks cannot all be resident; the most is %d, which a grid of 0 selects",
                               volume_of(grid), max_blocks);
    dim3 largest = {(unsigned)max_blocks, 1, 1};
    cudaError_t error =
        cudaLaunchCooperativeKernel(kernel, volume_of(grid) ? grid : largest, block, args, shared_bytes, stream);
    return error == cudaSuccess ? NVSHMEMX_SUCCESS
                                : oh_report_error(NVSHMEMX_ERROR_COLLECTIVE_LAUNCH_FAILED, call, "CUDA refused it: %s",
                                                  cudaGetErrorString(error));
}
