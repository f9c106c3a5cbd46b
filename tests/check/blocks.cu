/* Litmus tests within one GPU: shared memory, TMA, grid barriers and PDL. */
#include "litmus.cuh"

#include <cooperative_groups.h>

enum barrier_t { NO_BARRIER, WARP_BARRIER, BLOCK_BARRIER };

static __device__ void meet(barrier_t barrier)
{
    if (barrier == WARP_BARRIER)
        __syncwarp();
    else if (barrier == BLOCK_BARRIER)
        __syncthreads();
}

/* Each thread reads the word of the thread at `distance`, twice over the same memory. */
__global__ void swap_words(board_t *board, int distance, barrier_t before_read, barrier_t before_write)
{
    __shared__ uint32_t words[WORDS];
    uint32_t sum = 0;
    for (int round = 0; round < 2; round++) {
        words[threadIdx.x] = round ? payload(threadIdx.x ^ distance) - 1 : 1;
        meet(before_read);
        sum += words[threadIdx.x ^ distance];
        meet(before_write);
    }
    board->result[threadIdx.x] = sum;
}

static void swap(int distance, barrier_t before_read, barrier_t before_write)
{
    board_t *board = new_board(swap_words);
    swap_words<<<1, WORDS, 0, on_gpu(0)>>>(board, distance, before_read, before_write);
    expect_payload(board, WORDS);
}

/* Neighbours write the bytes of one word, and all threads write one value to another. */
__global__ void share_words(board_t *board)
{
    __shared__ uint32_t same;
    same = gridDim.x;
    uint32_t byte = blockIdx.x + gridDim.x * threadIdx.x;
    ((uint8_t *)board->result)[byte] = payload(byte / 4) >> byte % 4 * 8;
    asm volatile("" ::: "memory");
    board->flag[0] = same;
}

static void bytes_and_equal_stores()
{
    board_t *board = new_board(share_words);
    share_words<<<4, WORDS, 0, on_gpu(0)>>>(board);
    expect_payload(board, WORDS);
}

__global__ void cross_grid(board_t *board)
{
    uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
    board->data[WORDS - 1 - index] = payload(WORDS - 1 - index);
    cooperative_groups::this_grid().sync();
    board->result[index] = board->data[index];
}

static void grid_barrier()
{
    board_t *board = new_board(cross_grid);
    void *arguments[] = {&board};
    OK(cudaLaunchCooperativeKernel((void *)cross_grid, 4, WORDS / 4, arguments, 0, on_gpu(0)));
    expect_payload(board, WORDS);
}

__global__ void copy_tile([[maybe_unused]] board_t *board, [[maybe_unused]] bool has_proxy_fence)
{
#if __CUDA_ARCH__ >= 900
    __shared__ alignas(16) uint32_t tile[WORDS];
    tile[threadIdx.x] = payload(threadIdx.x);
    if (has_proxy_fence)
        asm volatile("fence.proxy.async;" ::: "memory");
    __syncthreads();
    if (threadIdx.x == 0)
        asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2; cp.async.bulk.commit_group;"
                     "cp.async.bulk.wait_group 0;" ::"l"(__cvta_generic_to_global(board->result)),
                     "r"((uint32_t)__cvta_generic_to_shared(tile)), "n"(sizeof tile)
                     : "memory");
#endif
}

static void require_sm90()
{
    if (preload(copy_tile).ptxVersion < 90)
        exit(77);
}

static void tile(bool has_proxy_fence)
{
    require_sm90();
    board_t *board = new_board(copy_tile);
    copy_tile<<<1, WORDS, 0, on_gpu(0)>>>(board, has_proxy_fence);
    expect_payload(board, WORDS);
}

__global__ void primary([[maybe_unused]] board_t *board, [[maybe_unused]] bool triggers)
{
#if __CUDA_ARCH__ >= 900
    if (triggers)
        cudaTriggerProgrammaticLaunchCompletion();
    for (int i = 0; i < 20; i++) /* time for the host to launch the next */
        __nanosleep(1000000);
    board->data[threadIdx.x] = payload(threadIdx.x);
#endif
}

__global__ void secondary([[maybe_unused]] board_t *board, [[maybe_unused]] bool waits)
{
#if __CUDA_ARCH__ >= 900
    if (waits)
        cudaGridDependencySynchronize();
    board->result[threadIdx.x] = board->data[threadIdx.x];
#endif
}

static void early_launch(bool triggers, bool waits)
{
    require_sm90();
    board_t *board = new_board(primary, secondary);
    cudaLaunchAttribute early = {};
    early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {1, WORDS, 0, on_gpu(0), &early, 1};
    primary<<<1, WORDS, 0, config.stream>>>(board, triggers);
    OK(cudaLaunchKernelEx(&config, secondary, board, waits));
    expect_payload(board, WORDS);
}

static const test_case cases[] = {
    {"block_barriers", [] { swap(32, BLOCK_BARRIER, BLOCK_BARRIER); }},
    {"warp_barriers", [] { swap(1, WARP_BARRIER, WARP_BARRIER); }},
    CASE(bytes_and_equal_stores),
    CASE(grid_barrier),
    {"tile", [] { tile(true); }},
    {"early_launch", [] { early_launch(true, true); }},
    {"early_launch_at_the_end", [] { early_launch(false, true); }},

    {"bad_warp_barrier_between_warps", [] { swap(32, WARP_BARRIER, BLOCK_BARRIER); }},
    {"bad_no_barrier_before_reuse", [] { swap(32, BLOCK_BARRIER, NO_BARRIER); }},
    {"bad_lockstep_lanes", [] { swap(1, NO_BARRIER, WARP_BARRIER); }},
    {"bad_no_proxy_fence", [] { tile(false); }},
    {"bad_early_launch_without_wait", [] { early_launch(true, false); }},
    {"bad_launch_at_the_end_without_wait", [] { early_launch(false, false); }},
};

int main(int argc, char **argv)
{
    return run_litmus(argc, argv, cases);
}
