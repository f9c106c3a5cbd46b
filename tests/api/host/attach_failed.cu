/* Attached buffers outlive a failed world, whose PEs must not write to them any more. */
#include "device/refusals.cuh"

#include "host/vmm_buffer.h"

#include <initializer_list>
#include <pthread.h>

constexpr size_t BYTES = 4 << 20, WATCHED = 64 << 10;

struct scene_t {
    test_t *t;
    char *own;
    uint64_t *symmetric;
    probe_t probe;
    host_array<char> before{WATCHED};

    explicit scene_t(test_t *t)
        : t(t), own(make_vmm_buffer(BYTES, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)), probe(make_probe(t, BLOCK))
    {
        memset(before.data, 7, WATCHED);
        test_upload(t, own, before.data, WATCHED);
        CHECK_OK(onehop_attach(t->world, own, BYTES, (void **)&symmetric));
    }

    void fail() const
    {
        line_up(t);
        if (t->pe == 0)
            CHECK_OK(onehop_abort(t->world));
        await_failure(t, ONEHOP_ERR_ABORTED, "PE 0");
    }

    /* A new world is the only way to learn that all have done their worst. */
    void check_intact() const
    {
        CHECK_PROBE(t, probe, "writes after a failure");
        await_failure(t, ONEHOP_ERR_ABORTED, "PE 0");
        CHECK_OK(onehop_shrink(t->world, &t->world, NULL));
        CHECK(onehop_n_pes(t->world) == t->n_pes);
        CHECK_BYTES(t, own, before.data, WATCHED, "the attached buffer");
        CHECK_OK(onehop_host_barrier(t->world));
        free_vmm_buffer(own, BYTES);
    }
};

__device__ void write_in_every_way(const probe_t &probe, uint64_t *dst, uint64_t *signal, int pe)
{
    const onehop_status_t failure = ONEHOP_ERR_ABORTED;
    __shared__ __align__(16) uint64_t tile[2];
    __shared__ onehop_tile_request_t request;
    onehop_dev_t dev = probe.dev;
    if (threadIdx.x == 0)
        tile[0] = tile[1] = 666;
    EXPECT(onehop_put(dev, ONEHOP_BLOCK, dst, tile, sizeof tile, pe) == failure);
    EXPECT(onehop_put_nbi(dev, ONEHOP_WARP, dst, tile, sizeof tile, pe) == failure);
    EXPECT(onehop_put_strided(dev, ONEHOP_BLOCK, dst, tile, 2, 1, 2, pe) == failure);
    EXPECT(onehop_put_signal(dev, ONEHOP_BLOCK, dst, tile, sizeof tile, signal, ONEHOP_SET, 1, pe) == failure);
    EXPECT(onehop_put_tile_nbi(dev, ONEHOP_BLOCK, dst, tile, sizeof tile, pe) == failure);
    EXPECT(onehop_flush(dev, ONEHOP_BLOCK) == failure);
    EXPECT(onehop_get_tile_nbi(dev, ONEHOP_BLOCK, tile, dst, sizeof tile, pe, &request) == failure);
    EXPECT(onehop_wait_tile(dev, ONEHOP_BLOCK, &request) == failure);
    EXPECT(onehop_load(dev, dst, pe) == 0 && tile[0] == 666);
    __syncthreads();
    EXPECT(onehop_signal(dev, dst, ONEHOP_SET, 666, pe) == failure);
    EXPECT(onehop_store(dev, dst, 666, pe) == failure);
    EXPECT(onehop_set(dev, dst, 666, pe) == failure);
    EXPECT(onehop_add(dev, (int *)dst, 666, pe) == failure);
    EXPECT(onehop_swap(dev, dst, 666, pe) == 0);
    EXPECT(onehop_compare_swap(dev, dst, 0x0707070707070707, 666, pe) == 0);
}

/* It goes on regardless of its wait's status, as the kernels behind a failed collective do. */
__global__ void wait_and_write(probe_t probe, uint64_t *dst, uint64_t *never)
{
    EXPECT(onehop_wait(probe.dev, ONEHOP_BLOCK, never, ONEHOP_NE, 0) == ONEHOP_ERR_ABORTED);
    for (int pe = 0; pe < probe.dev.n_pes; pe++)
        write_in_every_way(probe, dst, never, pe);
}

static void device_calls(test_t *t)
{
    scene_t scene(t);
    uint64_t *never = symmetric_array<uint64_t>(t, 1);
    scene.fail();
    wait_and_write<<<1, 64, 0, t->stream>>>(scene.probe, scene.symmetric, never);
    scene.check_intact();
}

/* All of it is on the stream before the failure. */
static void enqueued(test_t *t)
{
    scene_t scene(t);
    uint64_t *never = symmetric_array<uint64_t>(t, 8), *dst = scene.symmetric;
    char *zeros = device_array<char>(t, WATCHED);
    wait_and_write<<<1, 64, 0, t->stream>>>(scene.probe, dst, never);
    CHECK_OK(onehop_put_on_stream(t->world, dst, never, 64, t->next, t->stream));
    CHECK_OK(onehop_put_on_stream(t->world, dst, zeros, WATCHED, t->next, t->stream));
    CHECK_OK(onehop_put_strided_on_stream(t->world, dst, never, 2, 1, 8, 4, t->next, t->stream));
    CHECK_OK(onehop_atomic_on_stream(t->world, ONEHOP_ATOMIC_ADD, ONEHOP_U64, dst, 1, 0, NULL, t->next, t->stream));
    onehop_host_barrier(t->world);
    if (t->pe == 0)
        CHECK_OK(onehop_abort(t->world));
    scene.check_intact();
}

__global__ void store_plainly(probe_t probe, uint64_t *symmetric, uint64_t *from_host)
{
    *onehop_ptr(probe.dev, symmetric, probe.next) = 666;
    from_host[1] = from_host[BYTES / sizeof *from_host - 1] = 666;
}

/* What cannot look first: stores and a graph's copy, through pointers. */
static void pointers_and_graphs(test_t *t)
{
    scene_t scene(t);
    uint64_t *from_host = (uint64_t *)onehop_peer_ptr(t->world, scene.symmetric, t->next);
    char *zeros = device_array<char>(t, WATCHED);
    cudaGraph_t graph;
    cudaGraphExec_t launchable;
    CHECK_CUDA(cudaStreamBeginCapture(t->stream, cudaStreamCaptureModeThreadLocal));
    CHECK_OK(onehop_put_on_stream(t->world, scene.symmetric, zeros, WATCHED, t->next, t->stream));
    CHECK_CUDA(cudaMemcpyAsync(from_host, zeros, WATCHED, cudaMemcpyDefault, t->stream));
    CHECK_CUDA(cudaStreamEndCapture(t->stream, &graph));
    CHECK_CUDA(cudaGraphInstantiate(&launchable, graph, 0));
    scene.fail();
    store_plainly<<<1, 1, 0, t->stream>>>(scene.probe, scene.symmetric, from_host);
    CHECK_CUDA(cudaGraphLaunch(launchable, t->stream));
    scene.check_intact();
    CHECK_CUDA(cudaGraphExecDestroy(launchable));
    CHECK_CUDA(cudaGraphDestroy(graph));
}

__global__ void read_until_told(const uint64_t *peers, const volatile int *told)
{
    while (!*told && *(const volatile uint64_t *)peers)
        dawdle(100);
}

/* The report must come, and the mappings stay, while a kernel uses them and waits for the host. */
static void kernel_awaits_the_host(test_t *t)
{
    scene_t scene(t);
    uint64_t *from_host = (uint64_t *)onehop_peer_ptr(t->world, scene.symmetric, t->next);
    int *told;
    CHECK_CUDA(cudaHostAlloc((void **)&told, sizeof *told, cudaHostAllocMapped));
    *told = 0;
    read_until_told<<<1, 1, 0, t->stream>>>(from_host, told);
    onehop_host_barrier(t->world);
    if (t->pe == 0)
        CHECK_OK(onehop_abort(t->world));
    while (onehop_check(t->world) == ONEHOP_OK)
        test_sleep_ms(1);
    __atomic_store_n(told, 1, __ATOMIC_RELAXED);
    scene.check_intact();
    CHECK_CUDA(cudaFreeHost(told));
}

static void *watch(void *world)
{
    while (onehop_check((onehop_team_t *)world) == ONEHOP_OK)
        test_sleep_ms(1);
    return NULL;
}

/* A thread that only watches must not take a mapping from under the one that launches. */
static void another_thread_hears_first(test_t *t)
{
    scene_t scene(t);
    uint64_t *from_host = (uint64_t *)onehop_peer_ptr(t->world, scene.symmetric, t->next);
    pthread_t watcher;
    CHECK(pthread_create(&watcher, NULL, watch, t->world) == 0);
    test_finish(t);
    bool has_heard = onehop_host_barrier(t->world) != ONEHOP_OK || t->pe == 0;
    if (t->pe == 0)
        CHECK_OK(onehop_abort(t->world));
    CHECK(pthread_join(watcher, NULL) == 0);
    CHECK(has_heard || test_read_word(t, from_host) == 0x0707070707070707);
    scene.check_intact();
}

/* These go by kernel, in slices, and from pageable memory through a copy. */
static void long_puts_before(test_t *t)
{
    const size_t bytes = BYTES / 2 + 13;
    scene_t scene(t);
    char *pageable = test_pattern(bytes, t->pe, 1), *on_gpu = device_array<char>(t, bytes + 1) + 1;
    char *dst = (char *)scene.symmetric + WATCHED + 3;
    uint64_t *signal = symmetric_array<uint64_t>(t, 1), call = 0;
    test_upload_pattern(t, on_gpu, bytes, t->pe, 2);
    for (const char *src : {pageable, on_gpu}) {
        CHECK_OK(
            onehop_put_signal_on_stream(t->world, dst, src, bytes, signal, ONEHOP_SET, ++call, t->next, t->stream));
        CHECK_OK(onehop_wait_on_stream(t->world, signal, ONEHOP_EQ, call, t->stream));
        CHECK_PATTERN(t, dst, bytes, t->previous, call);
        test_barrier(t);
    }
    free(pageable);
    scene.fail();
    scene.check_intact();
}

#define ANNEX "annex_size=16M"
static const test_case_t cases[] = {
    {"long_puts_before", long_puts_before, ANNEX, false},
    {"device_calls", device_calls, ANNEX, false},
    {"enqueued", enqueued, ANNEX, false},
    {"pointers_and_graphs", pointers_and_graphs, ANNEX, false},
    {"kernel_awaits_the_host", kernel_awaits_the_host, ANNEX, false},
    {"another_thread_hears_first", another_thread_hears_first, ANNEX, false},
};
TEST_MAIN(cases)
