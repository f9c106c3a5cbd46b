/* Threads together: warp intrinsics, barriers, atomics, cooperative groups, asynchronous copies and spinning. */
#include "cases.cuh"

#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda_fp16.h>
#include <cuda_pipeline_primitives.h>
#include <initializer_list>

namespace cg = cooperative_groups;

constexpr unsigned ALL = 0xffffffff;

__host__ __device__ static unsigned value_of(unsigned thread)
{
    return scramble(thread) % 11;
}

struct lane_results {
    unsigned indexed, up, down, butterfly, ballot, any, all, same, sum, least, across_branches, after_exits;
};

__global__ static void use_warp(lane_results *all_results, int width, unsigned distance)
{
    unsigned lane = threadIdx.x, value = value_of(lane), half = lane < 16 ? 0xffff : 0xffff0000;
    lane_results &results = all_results[lane];
    results.indexed = __shfl_sync(ALL, value, distance, width);
    results.up = __shfl_up_sync(ALL, value, distance, width);
    results.down = __shfl_down_sync(ALL, value, distance, width);
    results.butterfly = __shfl_xor_sync(ALL, (uint64_t)value << 32, distance % width, width) >> 32;
    results.ballot = __ballot_sync(ALL, value > distance);
    results.any = __any_sync(half, value == distance);
    results.all = __all_sync(half, value != distance);
    results.same = __match_any_sync(ALL, value);
    results.sum = __reduce_add_sync(half, value);
    results.least = __reduce_min_sync(ALL, (int)value - 5);
    if (lane & 1)
        asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1;" : "=r"(results.across_branches) : "r"(value + 100));
    else
        results.across_branches = __shfl_xor_sync(ALL, value, 1);
    if (lane >= 20)
        return;
    results.after_exits = __ballot_sync(0xfffff, true);
}

static void warp_intrinsics(void)
{
    lane_results *results = shared_array<lane_results>(32);
    for (unsigned width = 2; width <= 32; width *= 2) {
        for (unsigned distance : {0, 1, 3, 7, 17}) {
            use_warp<<<1, 32>>>(results, width, distance);
            finish_kernels();
            for (unsigned lane = 0; lane < 32; lane++) {
                unsigned ballot = 0, same = 0, sum = 0, any = 0, least = 99;
                for (unsigned other = 0; other < 32; other++) {
                    ballot |= (unsigned)(value_of(other) > distance) << other;
                    same |= (unsigned)(value_of(other) == value_of(lane)) << other;
                    sum += other / 16 == lane / 16 ? value_of(other) : 0;
                    any |= other / 16 == lane / 16 && value_of(other) == distance;
                    least = value_of(other) < least ? value_of(other) : least;
                }
                const lane_results &got = results[lane];
                CHECK_EQUAL(got.indexed, value_of(lane / width * width + distance % width));
                CHECK_EQUAL(got.up, value_of(lane % width >= distance ? lane - distance : lane));
                CHECK_EQUAL(got.down, value_of(lane % width + distance < width ? lane + distance : lane));
                CHECK_EQUAL(got.butterfly, value_of(lane ^ distance % width));
                CHECK_EQUAL(got.ballot, ballot);
                CHECK_EQUAL(got.any, any);
                CHECK_EQUAL(got.all, !any);
                CHECK_EQUAL(got.same, same);
                CHECK_EQUAL(got.sum, sum);
                CHECK_EQUAL(got.least, least - 5);
                CHECK_EQUAL(got.across_branches, value_of(lane ^ 1) + (lane & 1 ? 0 : 100));
                CHECK_EQUAL(got.after_exits, lane < 20 ? 0xfffff : 0);
            }
        }
    }
}

__global__ static void use_barriers(unsigned *results)
{
    extern __shared__ unsigned values[];
    unsigned count = blockDim.x * blockDim.y * blockDim.z, own = cg::this_thread_block().thread_rank();
    values[own] = value_of(own);
    for (unsigned step = 1; step < count; step *= 2) {
        __syncthreads();
        unsigned earlier = own >= step ? values[own - step] : 0;
        __syncthreads();
        values[own] += earlier;
    }
    unsigned votes =
        __syncthreads_count(own % 3 == 0) * 4 + __syncthreads_and(own < 100) * 2 + __syncthreads_or(own == 40);
    results[(blockIdx.y * gridDim.x + blockIdx.x) * count + own] = values[own] << 16 | votes;
}

static void block_barriers(void)
{
    unsigned *results = shared_array<unsigned>(6 * 1024);
    for (dim3 block : {dim3(1), dim3(33), dim3(7, 5, 3), dim3(16, 64)}) {
        unsigned count = block.x * block.y * block.z, votes = (count + 2) / 3 * 4 + (count <= 100) * 2 + (count > 40);
        use_barriers<<<dim3(3, 2), block, count * sizeof(unsigned)>>>(results);
        finish_kernels();
        for (unsigned i = 0, sum = 0; i < 6 * count; i++) {
            sum = (i % count ? sum : 0) + value_of(i % count);
            CHECK_EQUAL(results[i], sum << 16 | votes);
        }
    }
}

__global__ static void hand_over(unsigned *sum)
{
    __shared__ unsigned slot[32];
    for (unsigned round = 0; round < 10; round++) {
        if (threadIdx.x < 32) {
            slot[threadIdx.x] = round * threadIdx.x;
            asm volatile("bar.arrive 1, 64; bar.sync 2, 64;" ::: "memory");
        } else if (threadIdx.x < 64) {
            asm volatile("bar.sync 1, 64;" ::: "memory");
            atomicAdd(sum, slot[63 - threadIdx.x]);
            asm volatile("bar.arrive 2, 64;" ::: "memory");
        }
    }
}

static void named_barriers(void)
{
    unsigned *sum = device_array<unsigned>(1);
    hand_over<<<1, 128>>>(sum);
    CHECK_EQUAL(read_device(sum), 45 * 496);
}

struct totals {
    unsigned long long wide;
    double real;
    float single;
    unsigned wrapped, toggled, most, locked, lock;
    int least;
    __half2 halves;
};

__global__ static void use_atomics(totals *total)
{
    __shared__ unsigned long long in_block;
    unsigned own = blockIdx.x * blockDim.x + threadIdx.x;
    if (threadIdx.x == 0)
        in_block = 0;
    __syncthreads();
    atomicAdd_block(&in_block, (unsigned long long)own << 24);
    atomicAdd(&total->real, own * 0.5);
    atomicAdd_system(&total->single, 0.25f);
    atomicAdd(&total->halves, __floats2half2_rn(1, -2));
    atomicInc(&total->wrapped, 99);
    atomicXor(&total->toggled, scramble(own));
    atomicMax(&total->most, own * 0x400000u);
    atomicMin(&total->least, 500 - (int)own);
    while (atomicCAS(&total->lock, 0, 1))
        continue;
    __threadfence();
    *(volatile unsigned *)&total->locked = *(volatile unsigned *)&total->locked + 1;
    __threadfence();
    atomicExch(&total->lock, 0);
    __syncthreads();
    if (threadIdx.x == 0)
        atomicAdd(&total->wide, in_block);
}

static void atomics_and_locks(void)
{
    totals *on_device = device_array<totals>(1);
    use_atomics<<<7, 90>>>(on_device);
    totals total = read_device(on_device);
    unsigned toggled = 0;
    for (unsigned i = 0; i < 630; i++)
        toggled ^= scramble(i);
    CHECK_EQUAL(total.wide, 630ull * 629 / 2 << 24);
    CHECK(total.real == 630 * 629 / 4.0 && total.single == 157.5f);
    CHECK(__low2float(total.halves) == 630 && __high2float(total.halves) == -1260);
    CHECK_EQUAL(total.wrapped, 30);
    CHECK_EQUAL(total.toggled, toggled);
    CHECK_EQUAL(total.most, 629 * 0x400000u);
    CHECK_EQUAL(total.least, -129);
    CHECK_EQUAL(total.locked, 630);
}

/* Each thread waits for the next higher one, so none may run to its end before the others have a turn. */
__global__ static void pass_down(volatile unsigned *turn, volatile unsigned *noise, int style)
{
    unsigned own = gridDim.x * blockDim.x - 1 - (blockIdx.x * blockDim.x + threadIdx.x);
    while (*turn != own) {
        if (style == 1)
            __nanosleep(50);
        if (style == 2)
            *noise = own;
    }
    *turn = own + 1;
}

__global__ static void wait_as_block(volatile unsigned *flag)
{
    if (blockIdx.x == 1)
        *flag = 1;
    while (!__syncthreads_or(threadIdx.x == 70 && *flag))
        continue;
}

static void spinning_threads_let_others_run(void)
{
    for (int style = 0; style < 3; style++) {
        unsigned *words = device_array<unsigned>(2);
        pass_down<<<2, 40>>>(words, words + 1, style);
        CHECK_EQUAL(read_device(words), 80);
    }
    wait_as_block<<<2, 128>>>(device_array<unsigned>(1));
    finish_kernels();
}

__global__ static void rotate_over_grid(unsigned *values, unsigned *sums, int rounds)
{
    cg::grid_group grid = cg::this_grid();
    unsigned own = grid.thread_rank(), value = own;
    for (int round = 0; round < rounds; round++) {
        values[own] = value;
        grid.sync();
        value = values[(own + 77) % grid.size()];
        grid.sync();
    }
    values[own] = value;
    auto tile = cg::tiled_partition<64>(cg::this_thread_block());
    unsigned sum = cg::reduce(tile, own, cg::plus<unsigned>());
    if (own % 5 == 0) {
        cg::coalesced_group some = cg::coalesced_threads();
        unsigned count = cg::reduce(some, 1u, cg::plus<unsigned>());
        if (some.thread_rank() == 0)
            atomicAdd(&sums[0], count);
    }
    if (tile.thread_rank() == 63)
        sums[1 + own / 64] = sum;
}

static void cooperative_groups_work(void)
{
    unsigned *values = device_array<unsigned>(20 * 128), *sums = device_array<unsigned>(41);
    int rounds = 5, per_sm, sms;
    void *arguments[] = {&values, &sums, &rounds};
    OK(cudaLaunchCooperativeKernel(rotate_over_grid, 20, 128, arguments));
    for (unsigned i = 0; i < 2560; i += 97)
        CHECK_EQUAL(read_device(values + i), (i + 5 * 77) % 2560);
    CHECK_EQUAL(read_device(sums), 512);
    for (unsigned tile = 0; tile < 40; tile++)
        CHECK_EQUAL(read_device(sums + 1 + tile), tile * 64 * 64 + 63 * 32);
    OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_sm, rotate_over_grid, 128, 0));
    OK(cudaDeviceGetAttribute(&sms, cudaDevAttrMultiProcessorCount, 0));
    FAILS(cudaLaunchCooperativeKernel(rotate_over_grid, per_sm * sms + 1, 128, arguments),
          cudaErrorCooperativeLaunchTooLarge);
}

__global__ static void copy_through_tile(const uint4 *source, uint4 *destination, [[maybe_unused]] int rounds)
{
    __shared__ uint4 tile[64];
    __pipeline_memcpy_async(&tile[threadIdx.x], &source[threadIdx.x], 16, threadIdx.x % 2 * 8);
    __pipeline_commit();
    __pipeline_wait_prior(0);
    destination[threadIdx.x] = tile[threadIdx.x];
#if __CUDA_ARCH__ >= 900
    __shared__ uint64_t mbarrier;
    unsigned barrier = __cvta_generic_to_shared(&mbarrier), shared = __cvta_generic_to_shared(tile);
    if (threadIdx.x == 0)
        asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(barrier) : "memory");
    asm volatile("fence.proxy.async;" ::: "memory");
    for (int round = 1; round <= rounds; round++) {
        __syncthreads();
        if (threadIdx.x == 63)
            asm volatile(
                "mbarrier.arrive.expect_tx.shared.b64 _, [%0], 1024;"
                "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%1], [%2], 1024, [%0];" ::"r"(
                    barrier),
                "r"(shared), "l"(source + 64 * round)
                : "memory");
        asm volatile(
            "{ .reg .pred done; again: mbarrier.try_wait.parity.shared.b64 done, [%0], %1; @!done bra again; }" ::"r"(
                barrier),
            "r"((round - 1) & 1)
            : "memory");
        tile[threadIdx.x].x++;
        asm volatile("fence.proxy.async;" ::: "memory");
        __syncthreads();
        if (threadIdx.x == 0)
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 1024;"
                         "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;" ::"l"(destination + 64 * round),
                         "r"(shared)
                         : "memory");
    }
#endif
}

static void asynchronous_copies(void)
{
    unsigned rounds = preload(copy_through_tile).ptxVersion >= 90 ? 3 : 0, words[1024];
    unsigned *source = device_array<unsigned>(1024), *destination = device_array<unsigned>(1024);
    for (unsigned i = 0; i < 1024; i++)
        words[i] = scramble(i);
    OK(cudaMemcpy(source, words, sizeof words, cudaMemcpyDefault));
    copy_through_tile<<<1, 64>>>((uint4 *)source, (uint4 *)destination, rounds);
    OK(cudaMemcpy(words, destination, sizeof words, cudaMemcpyDefault));
    for (unsigned i = 0; i < 256 * (1 + rounds); i++)
        CHECK_EQUAL(words[i], i >= 256 ? (unsigned)scramble(i) + (i % 4 == 0) : i % 8 >= 6 ? 0 : (unsigned)scramble(i));
}

int main(int argc, char **argv)
{
    return run_cases(argc, argv,
                     {CASE(warp_intrinsics), CASE(block_barriers), CASE(named_barriers), CASE(atomics_and_locks),
                      CASE(spinning_threads_let_others_run), CASE(cooperative_groups_work), CASE(asynchronous_copies)});
}
