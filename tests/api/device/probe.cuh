/* What the kernels of these tests share: the shapes of a calling group, and assertions on the device.
 *
 * Keep a kernel's stack under 1 KiB. CUDA grows it only once the GPU is idle, which a waiting peer never lets it be. */
#ifndef TESTS_API_DEVICE_PROBE_CUH
#define TESTS_API_DEVICE_PROBE_CUH
#include "bytes.h"

#include <onehop/device.cuh>
#include <stdio.h>

struct shape_t {
    onehop_scope_t scope;
    dim3 block;
    const char *name;
};

static const shape_t SHAPES[] = {
    {ONEHOP_THREAD, {11, 3}, "threads"},
    {ONEHOP_WARP, {64}, "whole warps"},
    {ONEHOP_WARP, {34}, "a short last warp"},
    {ONEHOP_WARP, {5, 3, 3}, "warps of a 3-D block"},
    {ONEHOP_BLOCK, {128}, "a block"},
    {ONEHOP_BLOCK, {3}, "a tiny block"},
    {ONEHOP_BLOCK, {23, 3}, "a 2-D block with a short last warp"},
    {ONEHOP_BLOCK, {4, 5, 2}, "a 3-D block"},
};
constexpr int N_SHAPES = sizeof SHAPES / sizeof *SHAPES;
constexpr int MAX_GROUPS_A_BLOCK = 33;
static const shape_t &THREADS = SHAPES[0], &WARPS = SHAPES[1], &RAGGED_WARPS = SHAPES[2], &BLOCK = SHAPES[4],
                     &RAGGED_BLOCK = SHAPES[6];

inline int threads_of(const shape_t &shape)
{
    return shape.block.x * shape.block.y * shape.block.z;
}

__host__ __device__ inline int group_width(onehop_scope_t scope, int threads)
{
    return scope == ONEHOP_THREAD ? 1 : scope == ONEHOP_WARP ? 32 : threads;
}

inline int groups_of(const shape_t &shape)
{
    int width = group_width(shape.scope, threads_of(shape));
    return (threads_of(shape) + width - 1) / width;
}

/* Worked out apart from the library's own idea of a group. */
struct group_t {
    onehop_scope_t scope;
    int rank, size;
    int in_block, in_grid, n_in_block, n_in_grid;

    __device__ explicit group_t(onehop_scope_t scope) : scope(scope)
    {
        int threads = blockDim.x * blockDim.y * blockDim.z, width = group_width(scope, threads);
        int thread = (threadIdx.z * blockDim.y + threadIdx.y) * blockDim.x + threadIdx.x;
        rank = thread % width;
        in_block = thread / width;
        size = min(width, threads - in_block * width);
        n_in_block = (threads + width - 1) / width;
        in_grid = blockIdx.x * n_in_block + in_block;
        n_in_grid = gridDim.x * n_in_block;
    }

    __device__ void sync() const
    {
        if (scope == ONEHOP_BLOCK)
            __syncthreads();
        else if (scope == ONEHOP_WARP)
            __syncwarp(size == 32 ? ~0u : (1u << size) - 1);
    }
};

/* Every kernel's first argument, named `probe`. */
struct probe_t {
    onehop_dev_t dev;
    onehop_scope_t scope;
    int next, previous;
    int *failed_line;
};

inline probe_t make_probe(test_t *t, const shape_t &shape, const onehop_team_t *team = nullptr)
{
    onehop_dev_t dev = team ? onehop_dev(team) : t->dev;
    return {dev, shape.scope, (dev.pe + 1) % dev.n_pes, (dev.pe + dev.n_pes - 1) % dev.n_pes,
            (int *)test_device_memory(t, sizeof(int))};
}

/* A failed assertion does not end the thread, which its group may be waiting for. */
#define EXPECT(condition) ((condition) ? (void)0 : (void)atomicCAS(probe.failed_line, 0, __LINE__))
#define EXPECT_OK(call) EXPECT((call) == ONEHOP_OK)

/* Waits for the stream, and fails if one of its kernels' assertions did. */
#define CHECK_PROBE(t, probe, what) check_probe(t, __FILE__, __LINE__, probe, what)

inline void check_probe(test_t *t, const char *file, int line, const probe_t &probe, const char *what)
{
    int failed_line;
    test_download(t, &failed_line, probe.failed_line, sizeof failed_line);
    if (failed_line)
        test_fail(file, line, "%s: the kernel's assertion in line %d failed (%s)", what, failed_line,
                  onehop_check(t->world) == ONEHOP_OK ? "the world is healthy" : onehop_last_error());
}

__device__ inline void dawdle(int microseconds)
{
    if (microseconds)
        __nanosleep(1000 * microseconds);
}

template <class T> T *symmetric_array(test_t *t, size_t count)
{
    return (T *)test_symmetric_memory(t, count * sizeof(T));
}

template <class T> T *device_array(test_t *t, size_t count)
{
    return (T *)test_device_memory(t, count * sizeof(T));
}

/* Zeroed. The tests link without the C++ library. */
template <class T> struct host_array {
    T *data;
    size_t bytes;

    explicit host_array(size_t count) : data((T *)calloc(count + 1, sizeof(T))), bytes(count * sizeof(T))
    {
        CHECK(data);
    }
    host_array(const host_array &) = delete;
    ~host_array()
    {
        free(data);
    }
    T &operator[](size_t i) const
    {
        return data[i];
    }
};

/* Gives the same numbers on every PE. */
struct dice_t {
    uint64_t seed, n_throws = 0;

    uint64_t bits()
    {
        return test_hash(seed, n_throws++, 0);
    }
    int below(int limit)
    {
        return (int)(bits() % limit);
    }
};

#endif
