/* Many warps on one short queue, with its counters crossing each width at which they could be cut. */
#include "network.cuh"

#include <initializer_list>

constexpr int WARPS_IN_CROWD = 32, SLOTS = 64;

struct tally_t {
    uint64_t total, tickets;
    uint64_t stored[WARPS_IN_CROWD][SLOTS][2]; /* apart, or a warp's stores would become one request */
    uint64_t put[WARPS_IN_CROWD][8];
};

__host__ __device__ uint64_t addend(int pe, int warp, int round, int lane)
{
    return test_hash(pe * WARPS_IN_CROWD + warp, round, lane);
}

constexpr int REQUESTS_A_ROUND = 32 + 16 + 1 + 1;

/* Each round has every way to post: lanes together, one thread, staged, and with a wait for the result. */
__global__ void crowd(probe_t probe, tally_t *tally, uint64_t *drawn, int rounds, int pe)
{
    int warp = (blockIdx.x * blockDim.x + threadIdx.x) / 32, lane = threadIdx.x % 32;
    onehop_dev_t dev = onehop_channel(probe.dev, warp);
    for (int round = 0; round < rounds; round++) {
        uint64_t value = addend(dev.pe, warp, round, lane), letter[8];
        EXPECT_OK(onehop_add(dev, &tally->total, value, pe));
        if (lane < 16)
            EXPECT_OK(onehop_store(dev, tally->stored[warp][round % 4 * 16 + lane], value, pe));
        for (int i = 0; i < 8; i++)
            letter[i] = addend(dev.pe, warp, round, 100 + i);
        EXPECT_OK(onehop_put_nbi(dev, ONEHOP_WARP, tally->put[warp], letter, sizeof letter, pe));
        if (lane == 0) {
            atomicAdd((unsigned long long *)drawn, onehop_fetch_add(dev, &tally->tickets, 1, pe));
            EXPECT_OK(onehop_quiet(dev));
        }
        __syncwarp();
    }
}

static void run_crowd(test_t *t, int requests)
{
    int rounds = requests / (WARPS_IN_CROWD * REQUESTS_A_ROUND) + 1;
    tally_t *tally = symmetric_array<tally_t>(t, 1);
    uint64_t *drawn = device_array<uint64_t>(t, 1);
    probe_t probe = make_probe(t, WARPS);
    gpusim_nic_counters_t counted = count_on_nic(t, [&] {
        if (t->pe == 0)
            crowd<<<WARPS_IN_CROWD / 4, 128, 0, t->stream>>>(probe, tally, drawn, rounds, far_pe(t));
    });
    CHECK_PROBE(t, probe, "the crowd");
    uint64_t n_tickets = (uint64_t)rounds * WARPS_IN_CROWD;
    if (t->pe == 0) {
        /* A quiet posts an add if it finds a write, perhaps another warp's, that no add follows. */
        CHECK(!t->simulated || counted.requests - n_tickets * REQUESTS_A_ROUND <= n_tickets);
        CHECK(test_read_word(t, drawn) == n_tickets * (n_tickets - 1) / 2);
    }
    if (far_pe(t) != 0)
        return;
    host_array<tally_t> expected(1);
    expected[0].tickets = n_tickets;
    for (int round = 0; round < rounds; round++)
        for (int warp = 0; warp < WARPS_IN_CROWD; warp++)
            for (int lane = 0; lane < 32; lane++) {
                expected[0].total += addend(0, warp, round, lane);
                if (lane < 16)
                    expected[0].stored[warp][round % 4 * 16 + lane][0] = addend(0, warp, round, lane);
                if (lane < 8)
                    expected[0].put[warp][lane] = addend(0, warp, round, 100 + lane);
            }
    CHECK_BYTES(t, tally, expected.data, expected.bytes, "the tally");
}

/* A NIC's own index cannot be set, so the idle queue's counters jump by whole wraps of it. */
static void start_below(test_t *t, int bits)
{
    oh_qp_state_t queue, *on_gpu = t->dev.internal.qps + far_pe(t);
    test_download(t, &queue, on_gpu, sizeof queue);
    if (t->pe != 0)
        return;
    CHECK(queue.depth == 16 && queue.completed == queue.reserved && queue.reserved < 1ull << bits);
    uint64_t jump = (1ull << bits) - 0x10000 - queue.reserved / 0x10000 * 0x10000;
    queue.reserved = queue.published = queue.completed += jump;
    queue.written = OH_TALLY(queue.reserved);
    test_upload(t, on_gpu, &queue, sizeof queue);
}

static void check_passed(test_t *t, int bits)
{
    CHECK(t->pe != 0 || test_read_word(t, &t->dev.internal.qps[far_pe(t)].completed) > 1ull << bits);
}

static void requests_200000(test_t *t)
{
    start_below(t, 32);
    run_crowd(t, 200000);
    check_passed(t, 32);
}

static void wraps(test_t *t)
{
    for (int bits : {16, 24, 31}) {
        start_below(t, bits);
        run_crowd(t, 0x10000);
        check_passed(t, bits);
    }
}

static void few_requests(test_t *t)
{
    run_crowd(t, 5000);
}

#define ONE_SHORT_QUEUE "queues=1,queue_depth=16"
static const test_case_t cases[] = {
    {"requests_200000", requests_200000, ONE_SHORT_QUEUE, false},
    {"wraps", wraps, ONE_SHORT_QUEUE, false},
    {"few_requests", few_requests, ONE_SHORT_QUEUE, false},
};
TEST_MAIN(cases)
