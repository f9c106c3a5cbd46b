/* Modelled time over the NIC. Expected values are sums of the model's constants. */
#include "../../sim/model/constants.h"
#include "ring.cuh"

constexpr double PCIE_NS = HOST_CROSSING_NS;
/* Two fences; the first waits for the WQE's answer and the second for the record's. Then the doorbell's crossing. */
constexpr double SUBMIT_NS = 2 * 2 * PCIE_NS + PCIE_NS;
constexpr double WQE_NS = 2 * PCIE_NS, SOURCE_NS = 2 * PCIE_NS, TARGET_READ_NS = 2 * PCIE_NS;
constexpr double CQE_NS = 2 * PCIE_NS; /* into host memory, and from there to the poll */
constexpr double INSTRUCTIONS_NS = 250;

static uint32_t window;
static bool is_trusted;

template <class Submit> static gpusim_model_t model_of(Submit submit)
{
    SIMULATOR(gpusim_model_window)(++window);
    submit();
    SIMULATOR(gpusim_model_window)(0);
    for (int gpu : {1, 0}) {
        OK(cudaSetDevice(gpu));
        finish_kernels();
    }
    gpusim_model_t model;
    is_trusted = SIMULATOR(gpusim_model_read)(window, &model);
    return model;
}

static void expect(gpusim_model_t model, double min_ns, uint32_t network_crossings)
{
    const double ns = model.microseconds * 1000 - STREAM_LAUNCH_NS;
    if (!CHECK(is_trusted && ns >= min_ns && ns <= min_ns + INSTRUCTIONS_NS))
        fprintf(stderr, "modelled %.0f ns, and expected %.0f\n", ns, min_ns);
    CHECK_EQUAL(model.network_crossings, network_crossings);
    CHECK_EQUAL(model.crossings, 0);
}

struct batch {
    wqe blocks[2];
};

template <int COUNT> __global__ static void run_batch(ring queue, batch requests, bool awaits)
{
    for (int i = 0; i < COUNT; i++)
        queue.store(i, requests.blocks[i]);
    queue.fence();
    queue.set_record(COUNT);
    queue.fence();
    if (queue.doorbell)
        queue.knock(COUNT);
    while (awaits && !queue.is_complete(COUNT - 1))
        continue;
}

__global__ static void await_flag(const volatile uint64_t *flag, uint64_t least)
{
    while (*flag < least)
        continue;
}

static void a_write_takes_a_round_trip_and_its_bytes()
{
    for (uint32_t size : {8U, 1U << 20}) {
        connection link(PROGRAM);
        mapped_ring queue(link.near.qp);
        const batch write = {{queue.transfer(0, MLX5_OPCODE_RDMA_WRITE, link.near.gpu, link.far.gpu, size)}};
        expect(model_of([&] { run_batch<1><<<1, 1>>>(queue, write, true); }),
               SUBMIT_NS + WQE_NS + SOURCE_NS + 2 * NETWORK_NS + size / NIC_GBPS + CQE_NS, 2);
    }
}

static void loopback_crosses_no_network()
{
    endpoint self(0, PROGRAM);
    connect(self.qp, path_to(self));
    mapped_ring queue(self.qp);
    const batch add = {{queue.add(0, self.host, self.gpu, 1)}};
    expect(model_of([&] { run_batch<1><<<1, 1>>>(queue, add, true); }), SUBMIT_NS + WQE_NS + TARGET_READ_NS + CQE_NS,
           0);
}

static void a_fenced_dump_follows_the_read()
{
    connection link(PROGRAM);
    mapped_ring queue(link.near.qp);
    const batch get = {{queue.transfer(0, MLX5_OPCODE_RDMA_READ, link.near.gpu, link.far.gpu, 8),
                        queue.dump(1, link.near.gpu, FENCED)}};
    expect(model_of([&] { run_batch<2><<<1, 1>>>(queue, get, true); }),
           SUBMIT_NS + WQE_NS + 2 * NETWORK_NS + TARGET_READ_NS + SOURCE_NS + CQE_NS, 2);
}

static gpusim_model_t put_with_signal(const connection &link, const ring &queue, void (*host)(const ring &))
{
    const batch put = {{queue.transfer(0, MLX5_OPCODE_RDMA_WRITE, link.near.gpu, link.far.gpu, 8),
                        queue.add(1, link.near.host, link.far.gpu + 1, 1)}};
    ring kernels = queue;
    kernels.doorbell = host ? nullptr : queue.doorbell;
    return model_of([&] {
        run_batch<2><<<1, 1>>>(kernels, put, false);
        if (host)
            host(queue);
        OK(cudaSetDevice(1));
        await_flag<<<1, 1>>>(link.far.gpu.words + 1, 1);
    });
}

constexpr double SIGNAL_NS = SUBMIT_NS + WQE_NS + SOURCE_NS + NETWORK_NS + TARGET_READ_NS + PCIE_NS;

static void a_signal_crosses_once_however_slow_the_host()
{
    for (const char *milliseconds : {"0", "100"}) {
        setting delay("GPUSIM_NIC_DELAY_MS", milliseconds);
        connection link(PROGRAM);
        expect(put_with_signal(link, mapped_ring(link.near.qp), nullptr), SIGNAL_NS, 1);
    }
}

/* The record's crossing takes the place of the second fence. */
static void a_host_thread_rings_when_the_record_lands()
{
    connection link(PROGRAM);
    const auto forward = [](const ring &queue) {
        while (!__atomic_load_n(&queue.record[MLX5_SND_DBR], __ATOMIC_ACQUIRE))
            usleep(100);
        queue.knock(2);
    };
    expect(put_with_signal(link, ring_of(link.near.qp), forward), SIGNAL_NS - PCIE_NS, 1);
}

static void what_the_host_posts_is_not_trusted()
{
    connection link;
    model_of([&] {
        OK(perform(link.near, IBV_WR_ATOMIC_FETCH_AND_ADD, link.near.host, link.far.gpu, 8, 1));
        OK(cudaSetDevice(1));
        await_flag<<<1, 1>>>(link.far.gpu.words, 1);
    });
    CHECK(!is_trusted);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        CASE(a_write_takes_a_round_trip_and_its_bytes),
        CASE(loopback_crosses_no_network),
        CASE(a_fenced_dump_follows_the_read),
        CASE(a_signal_crosses_once_however_slow_the_host),
        CASE(a_host_thread_rings_when_the_record_lands),
        CASE(what_the_host_posts_is_not_trusted),
    };
    SIMULATOR(gpusim_model_enable)();
    return run_cases(argc, argv, cases);
}
