/* How many requests each call takes, and that the data is right whichever way it goes. */
#include "network.cuh"

#include <initializer_list>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

template <class T> __global__ void store_lanes(probe_t probe, T *words, uint32_t lanes, int stride, int pe)
{
    if (lanes >> threadIdx.x & 1)
        EXPECT_OK(onehop_store(probe.dev, words + threadIdx.x * stride,
                               (T)(test_hash(probe.dev.pe, threadIdx.x, 0) | 1), pe));
    EXPECT_OK(onehop_quiet(probe.dev, ONEHOP_WARP));
}

/* The quiet posts one more request, and a post may ring twice. */
template <class T>
static void check_stores(test_t *t, uint32_t lanes, int stride, uint64_t requests, uint64_t max_posts)
{
    T *words = symmetric_array<T>(t, 64), expected[64] = {};
    probe_t probe = make_probe(t, THREADS);
    gpusim_nic_counters_t counted =
        count_on_nic(t, [&] { store_lanes<<<1, 32, 0, t->stream>>>(probe, words, lanes, stride, far_pe(t)); });
    CHECK_PROBE(t, probe, "a warp's stores");
    CHECK_THAT(counted.requests == requests + 1 && counted.doorbells <= 2 * (max_posts + 1),
               "lanes %x: %lu requests and %lu doorbells", lanes, (unsigned long)counted.requests,
               (unsigned long)counted.doorbells);
    for (int lane = 0; lane < 32; lane++)
        if (lanes >> lane & 1)
            expected[lane * stride] = (T)(test_hash(far_pe(t), lane, 0) | 1);
    CHECK_BYTES(t, words, expected, sizeof expected, "a warp's stores");
}

static void adjacent_stores(test_t *t)
{
    check_stores<char>(t, ~0u, 1, 1, 1);
    check_stores<uint32_t>(t, ~0u, 1, 1, 1);
    check_stores<uint64_t>(t, 0x0003ff00, 1, 1, 1);
    check_stores<uint32_t>(t, 0xc0ff0153, 1, 6, 4); /* three runs, and three lanes alone */
    check_stores<uint32_t>(t, ~0u, 2, 32, 1);
}

__global__ void move(probe_t probe, char *remote, char *local, size_t bytes, bool gets, int pe)
{
    EXPECT_OK(gets ? onehop_get_nbi(probe.dev, ONEHOP_BLOCK, local, remote, bytes, pe)
                   : onehop_put_nbi(probe.dev, ONEHOP_BLOCK, remote, local, bytes, pe));
    if (threadIdx.x == 0)
        EXPECT_OK(onehop_quiet(probe.dev));
}

/* Puts from `local`, and gets the same back. A get into GPU memory takes a DUMP as well, and the quiet after a put an
 * add. */
static void round_trip(test_t *t, char *local, size_t bytes, uint64_t pieces)
{
    static uint64_t call;
    char *remote = symmetric_array<char>(t, bytes), *pattern = test_pattern(bytes, t->pe, ++call);
    host_array<char> zeros(bytes);
    probe_t probe = make_probe(t, BLOCK);
    for (bool gets : {false, true}) {
        CHECK_CUDA(cudaMemcpyAsync(local, gets ? zeros.data : pattern, bytes, cudaMemcpyDefault, t->stream));
        uint64_t requests = count_on_nic(t, [&] {
                                move<<<1, 96, 0, t->stream>>>(probe, remote, local, bytes, gets, far_pe(t));
                            }).requests;
        CHECK_PROBE(t, probe, "a transfer");
        CHECK_THAT(requests == (gets ? 2 * pieces : pieces + 1), "%zu bytes took %lu requests", bytes,
                   (unsigned long)requests);
    }
    CHECK_PATTERN(t, remote, bytes, far_pe(t), call);
    CHECK_CUDA(cudaMemcpyAsync(zeros.data, local, bytes, cudaMemcpyDefault, t->stream));
    test_finish(t);
    CHECK(memcmp(zeros.data, pattern, bytes) == 0);
    free(pattern);
}

constexpr size_t BYTES = 40001, STAGED_PIECES = 10;

static void registered_buffers(test_t *t)
{
    char *device = device_array<char>(t, 2 * BYTES) + 3;
    host_array<char> host(BYTES);
    round_trip(t, symmetric_array<char>(t, BYTES), BYTES, 1);
    round_trip(t, device, BYTES, STAGED_PIECES);
    CHECK_OK(onehop_register(t->world, host.data, BYTES));
    CHECK_OK(onehop_register(t->world, device, BYTES));
    round_trip(t, device, BYTES, 1);
    round_trip(t, host.data, BYTES, 1);
    round_trip(t, device + 1, BYTES, STAGED_PIECES); /* it ends outside */
    CHECK_OK(onehop_unregister(t->world, host.data));
    round_trip(t, device + 5, BYTES - 5, 1);
    CHECK_OK(onehop_unregister(t->world, device));
    round_trip(t, device, BYTES, STAGED_PIECES);
}

static void more_buffers_than_keys(test_t *t)
{
    const size_t bytes = 8192, count = OH_MAX_REGISTERED + 2;
    char *buffers = device_array<char>(t, count * bytes);
    for (size_t i = 0; i < count; i++)
        CHECK_OK(onehop_register(t->world, buffers + i * bytes, bytes));
    round_trip(t, buffers + (OH_MAX_REGISTERED - 1) * bytes, bytes, 1);
    round_trip(t, buffers + (count - 1) * bytes, bytes, 2);
}

/* Every chunk is lent more than once. */
static void more_than_the_staging_holds(test_t *t)
{
    const size_t pieces = 2 * OH_POOL_SLOTS + 1, bytes = pieces * OH_STAGING_SLOT_BYTES - 7;
    round_trip(t, device_array<char>(t, bytes + 1) + 1, bytes, pieces);
}

__global__ void send_signal(probe_t probe, uint64_t *words, size_t bytes, onehop_signal_op_t op, int pe)
{
    EXPECT_OK(onehop_put_signal_nbi(probe.dev, ONEHOP_WARP, words + 1, words + 100, bytes, words, op, 1, pe));
    if (threadIdx.x == 0) /* after a signal that sets, this sends an add */
        EXPECT_OK(onehop_quiet(probe.dev));
}

static void signals(test_t *t)
{
    const struct {
        size_t bytes;
        onehop_signal_op_t op;
        uint64_t requests;
    } calls[] = {{0, ONEHOP_SET, 1},
                 {0, ONEHOP_ADD, 1},
                 {28, ONEHOP_ADD, 2},
                 {500, ONEHOP_ADD, 2},
                 {500, ONEHOP_SET, 2u + !queue_to(t, far_pe(t)).has_strong_ordering}};
    for (auto call : calls) {
        uint64_t *words = symmetric_array<uint64_t>(t, 200);
        probe_t probe = make_probe(t, WARPS);
        gpusim_nic_counters_t counted = count_on_nic(
            t, [&] { send_signal<<<1, 32, 0, t->stream>>>(probe, words, call.bytes, call.op, far_pe(t)); });
        CHECK_PROBE(t, probe, "a signal");
        CHECK(counted.requests == call.requests + (call.op == ONEHOP_SET) && test_read_word(t, words) == 1);
    }
}

/* The rings and records lie close together, in pages that a child process does not share. */
static void pinned_rings(test_t *t)
{
    const size_t count = t->n_pes * t->dev.internal.n_qps, page = sysconf(_SC_PAGESIZE);
    host_array<oh_qp_state_t> queues(count);
    test_download(t, queues.data, t->dev.internal.qps, queues.bytes);
    uintptr_t lowest = UINTPTR_MAX, highest = 0;
    for (size_t i = 0; i < count; i++)
        for (char *place :
             {queues[i].is_in_gpu ? queues[i].cqes : queues[i].wqes, queues[i].cqes, (char *)queues[i].posted}) {
            lowest = (uintptr_t)place < lowest ? (uintptr_t)place : lowest;
            highest = (uintptr_t)place > highest ? (uintptr_t)place : highest;
        }
    size_t ring_bytes = (queues[0].depth * OH_WQE_BYTES + page - 1) / page * page;
    CHECK(highest - lowest <= 2 * count * ring_bytes + page);
    pid_t child = fork();
    if (child == 0)
        _exit(msync((void *)(lowest / page * page), page, MS_ASYNC) == 0);
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static const test_case_t cases[] = {
    {"adjacent_stores", adjacent_stores, NULL, false},
    {"registered_buffers", registered_buffers, NULL, false},
    {"more_buffers_than_keys", more_buffers_than_keys, NULL, false},
    {"more_than_the_staging_holds", more_than_the_staging_holds, NULL, false},
    {"signals", signals, NULL, false},
    {"pinned_rings", pinned_rings, NULL, false},
};
TEST_MAIN(cases)
