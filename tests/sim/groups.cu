/* Cooperative groups, and libcu++'s barriers and pipelines, against loops on the host. */
#include "cases.cuh"

#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
#include <cuda/barrier>
#include <cuda/pipeline>

namespace cg = cooperative_groups;

enum { THREADS = 256, BLOCKS = 3, ALL = THREADS * BLOCKS };

__host__ __device__ static unsigned value_of(unsigned thread)
{
    return scramble(thread) % 1000;
}

struct answers_t {
    unsigned size, rank, sum, least, before, through, last, any, leader, unused;
    double wide_sum;
};

template <typename Group> __device__ static void ask(const Group &group, answers_t *answers)
{
    const unsigned id = blockIdx.x * THREADS + threadIdx.x, value = value_of(id);
    answers_t &own = answers[id];
    own.size = group.num_threads();
    own.rank = group.thread_rank();
    own.sum = cg::reduce(group, value, cg::plus<unsigned>());
    own.least = cg::reduce(group, value, cg::less<unsigned>());
    own.wide_sum = cg::reduce(group, value * 0.5, cg::plus<double>());
    own.before = cg::exclusive_scan(group, value);
    own.through = cg::inclusive_scan(group, value, cg::greater<unsigned>());
    own.last = group.shfl(value, group.num_threads() - 1);
    own.any = group.any(value < 30);
    own.leader = cg::invoke_one_broadcast(group, [=] { return id; });
}

template <unsigned size> __global__ static void ask_tiles(answers_t *answers)
{
    ask(cg::tiled_partition<size>(cg::this_thread_block()), answers);
}

__global__ static void ask_labels(answers_t *answers, unsigned labels)
{
    auto warp = cg::tiled_partition<32>(cg::this_thread_block());
    const unsigned label = value_of(blockIdx.x * THREADS + threadIdx.x) % labels;
    ask(labels == 2 ? cg::binary_partition(warp, label) : cg::labeled_partition(warp, label), answers);
}

/* Threads are in one group if they share a tile and a label. */
static void expect_answers(const answers_t *answers, unsigned tile, unsigned labels)
{
    finish_kernels();
    for (unsigned id = 0; id < ALL; id++) {
        answers_t want = {};
        bool has_leader = false;
        want.least = UINT32_MAX;
        for (unsigned other = id / tile * tile; other < (id / tile + 1) * tile; other++) {
            const unsigned value = value_of(other);
            if (value % labels != value_of(id) % labels)
                continue;
            want.size++, want.sum += value, want.last = value, want.any |= value < 30;
            want.least = min(want.least, value);
            want.rank += other < id, want.before += other < id ? value : 0;
            want.through = max(want.through, other <= id ? value : 0);
            has_leader |= answers[id].leader == other && answers[other].leader == other;
        }
        want.leader = answers[id].leader;
        want.wide_sum = want.sum * 0.5;
        CHECK(has_leader && memcmp(&answers[id], &want, sizeof want) == 0);
    }
}

static void groups_reduce_and_scan(void)
{
    answers_t *answers = shared_array<answers_t>(ALL);
    ask_tiles<4><<<BLOCKS, THREADS>>>(answers), expect_answers(answers, 4, 1);
    ask_tiles<32><<<BLOCKS, THREADS>>>(answers), expect_answers(answers, 32, 1);
    for (unsigned labels = 2; labels <= 5; labels += 3)
        ask_labels<<<BLOCKS, THREADS>>>(answers, labels), expect_answers(answers, 32, labels);
}

static void tiles_span_warps(void)
{
    answers_t *answers = shared_array<answers_t>(ALL);
    ask_tiles<128><<<BLOCKS, THREADS>>>(answers), expect_answers(answers, 128, 1);
}

__global__ static void sum_over_grid(unsigned *total, unsigned *seen)
{
    cg::grid_group grid = cg::this_grid();
    cuda::atomic_ref<unsigned, cuda::thread_scope_device> sum(*total);
    cg::reduce_update_async(cg::tiled_partition<32>(cg::this_thread_block()), sum, value_of(grid.thread_rank()),
                            cg::plus<unsigned>());
    grid.barrier_wait(grid.barrier_arrive());
    seen[grid.thread_rank()] = grid.is_valid() ? *total : 0;
}

static void grids_arrive_and_wait(void)
{
    unsigned *total = device_array<unsigned>(1), *seen = shared_array<unsigned>(ALL), sum = 0;
    void *arguments[] = {&total, &seen};
    OK(cudaLaunchCooperativeKernel(sum_over_grid, BLOCKS, THREADS, arguments));
    finish_kernels();
    for (unsigned id = 0; id < ALL; id++)
        sum += value_of(id);
    for (unsigned id = 0; id < ALL; id++)
        CHECK_EQUAL(seen[id], sum);
}

enum way_t { BY_GROUP, BY_BARRIER, BY_ALIGNED_BARRIER, BY_PIPELINE };

/* One block reverses each of several tiles, which come through shared memory. */
#pragma nv_diag_suppress static_var_with_dynamic_init
__global__ static void reverse_tiles(const unsigned *source, unsigned *destination, way_t way)
{
    __shared__ alignas(16) unsigned tile[THREADS];
    __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
    __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 2> state;
    cg::thread_block block = cg::this_thread_block();
    if (threadIdx.x == 0)
        init(&barrier, THREADS);
    auto pipeline = cuda::make_pipeline(block, &state);
    for (unsigned first = 0; first < ALL; first += THREADS) {
        if (way == BY_GROUP) {
            cg::memcpy_async(block, tile, source + first, sizeof tile);
            cg::wait(block);
        } else if (way == BY_PIPELINE) {
            pipeline.producer_acquire();
            cuda::memcpy_async(block, tile, source + first, sizeof tile, pipeline);
            pipeline.producer_commit();
            pipeline.consumer_wait();
        } else {
            if (way == BY_BARRIER)
                cuda::memcpy_async(block, tile, source + first, sizeof tile, barrier);
            else
                cuda::memcpy_async(block, tile, source + first, cuda::aligned_size_t<16>(sizeof tile), barrier);
            barrier.arrive_and_wait();
        }
        destination[first + threadIdx.x] = tile[THREADS - 1 - threadIdx.x];
        if (way == BY_PIPELINE)
            pipeline.consumer_release();
        block.sync();
    }
}

static void copies_are_awaited(void)
{
    unsigned *source = device_array<unsigned>(ALL), *words = shared_array<unsigned>(ALL);
    for (int way = BY_GROUP; way <= BY_PIPELINE; way++) {
        for (unsigned i = 0; i < ALL; i++)
            words[i] = value_of(i) + way;
        OK(cudaMemcpy(source, words, ALL * sizeof *words, cudaMemcpyDefault));
        reverse_tiles<<<1, THREADS>>>(source, words, (way_t)way);
        finish_kernels();
        for (unsigned i = 0; i < ALL; i++)
            CHECK_EQUAL(words[i], value_of(i ^ (THREADS - 1)) + way);
    }
}

__global__ static void use_hints(unsigned *words)
{
    __shared__ uint64_t barrier;
    asm volatile("{ .reg .b64 policy, state; .reg .b32 value;"
                 "createpolicy.range.L2::evict_last.L2::evict_unchanged.b64 policy, [%1], 128, 256;"
                 "applypriority.global.L2::evict_normal [%1], 128;"
                 "ld.global.L2::cache_hint.b32 value, [%1], policy; add.u32 value, value, 5;"
                 "mbarrier.init.b64 [%2], value; mbarrier.arrive.noComplete.b64 state, [%2], 2;"
                 "mbarrier.arrive.noComplete.b64 state, [%2], 1; mbarrier.pending_count.b64 %0, state; }"
                 : "=r"(words[1])
                 : "l"(words), "l"(&barrier)
                 : "memory");
#if __CUDA_ARCH__ >= 900
    asm volatile("cp.async.bulk.prefetch.L2.global [%0], 64;" ::"l"(words));
#endif
}

static void arrivals_are_counted_past_hints(void)
{
    unsigned *words = device_array<unsigned>(64);
    use_hints<<<1, 1>>>(words);
    CHECK_EQUAL(read_device(words + 1), 3);
}

int main(int argc, char **argv)
{
    return run_cases(argc, argv,
                     {CASE(groups_reduce_and_scan), CASE(tiles_span_warps), CASE(grids_arrive_and_wait),
                      CASE(copies_are_awaited), CASE(arrivals_are_counted_past_hints)});
}
