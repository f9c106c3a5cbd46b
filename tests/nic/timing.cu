/* Modelled time over the NIC. Expected values are sums of the model's constants. */
#include "../../sim/model/constants.h"
#include "ring.cuh"

constexpr double START_NS = STREAM_LAUNCH_NS + L2_TRIP_NS; /* with the fetch of the kernel's parameters */

/* A system fence ends this long after a store to host memory: its answer comes later than a peer's would. */
constexpr double FENCE_NS = 2 * HOST_CROSSING_NS + SYSTEM_FENCE_NS - L2_TRIP_NS - 2 * CROSSING_NS;

/* A fence after the WQE and one after the record, and then the doorbell's crossing. */
constexpr double SUBMIT_NS = 2 * FENCE_NS + HOST_CROSSING_NS;
constexpr double WQE_NS = 2 * NIC_CROSSING_NS, SOURCE_NS = 2 * NIC_CROSSING_NS, TARGET_READ_NS = 2 * NIC_CROSSING_NS;

/* Into host memory. The poll that came too early for it costs one more round trip. */
constexpr double CQE_NS = NIC_CROSSING_NS + 2 * HOST_CROSSING_NS;
constexpr double INSTRUCTIONS_NS = 300;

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
    const double ns = model.microseconds * 1000 - START_NS;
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

__global__ static void run_one(ring queue, wqe request, uint32_t index)
{
    queue.store(index, request);
    queue.submit(index + 1);
    while (!queue.is_complete(index))
        continue;
}

/* test_nic.py also reads this case's profile, in which each launch has only its own crossings. */
static void the_crossings_of_launches_add_up()
{
    connection link(PROGRAM);
    mapped_ring queue(link.near.qp);
    const gpusim_model_t model = model_of([&] {
        for (uint32_t i = 0; i < 3; i++) /* the last is the longest, which a profile shows */
            run_one<<<1, 1>>>(queue, queue.transfer(i, MLX5_OPCODE_RDMA_WRITE, link.near.gpu, link.far.gpu, 4096 << i),
                              i);
    });
    CHECK(is_trusted);
    CHECK_EQUAL(model.network_crossings, 3 * 2);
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

constexpr double LANDING_NS = NIC_CROSSING_NS + L2_TRIP_NS; /* in GPU memory, and the poll that follows */
constexpr double SIGNAL_NS = SUBMIT_NS + WQE_NS + SOURCE_NS + NETWORK_NS + TARGET_READ_NS + LANDING_NS;

static void a_signal_crosses_once_however_slow_the_host()
{
    for (const char *milliseconds : {"0", "100"}) {
        setting delay("GPUSIM_NIC_DELAY_MS", milliseconds);
        connection link(PROGRAM);
        expect(put_with_signal(link, mapped_ring(link.near.qp), nullptr), SIGNAL_NS, 1);
    }
}

/* The write leaves behind the data, and the peer's NIC need not read the word as it does for an atomic. */
static void a_strongly_ordered_write_waits_only_for_results()
{
    for (bool follows_read : {false, true}) {
        connection link(PROGRAM);
        mapped_ring queue(link.near.qp);
        link.near.host.words[0] = 1;
        const uint8_t opcode = follows_read ? MLX5_OPCODE_RDMA_READ : MLX5_OPCODE_RDMA_WRITE;
        const batch put = {{queue.transfer(0, opcode, link.near.gpu, link.far.gpu, 8),
                            queue.transfer(1, MLX5_OPCODE_RDMA_WRITE, link.near.host, link.far.gpu + 1, 8, ORDERED)}};
        const gpusim_model_t model = model_of([&] {
            run_batch<2><<<1, 1>>>(queue, put, false);
            OK(cudaSetDevice(1));
            await_flag<<<1, 1>>>(link.far.gpu.words + 1, 1);
        });
        expect(model, follows_read ? SIGNAL_NS + 2 * NETWORK_NS : SIGNAL_NS - TARGET_READ_NS, follows_read ? 3 : 1);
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
    expect(put_with_signal(link, ring_of(link.near.qp), forward), SIGNAL_NS - FENCE_NS + HOST_CROSSING_NS, 1);
}

static void what_only_the_host_posts_starts_at_once()
{
    connection link;
    const gpusim_model_t model = model_of([&] {
        OK(perform(link.near, IBV_WR_ATOMIC_FETCH_AND_ADD, link.near.host, link.far.gpu, 8, 1));
        OK(cudaSetDevice(1));
        await_flag<<<1, 1>>>(link.far.gpu.words, 1);
    });
    expect(model, HOST_CROSSING_NS + WQE_NS + NETWORK_NS + TARGET_READ_NS + LANDING_NS - START_NS, 1);
}

/* Asks for two requests, the second after a pause, and waits for the answer to one of them. */
__global__ static void ask_proxy(volatile uint64_t *asked, const volatile uint64_t *done, unsigned pause_ns,
                                 int awaited)
{
    *asked = 1;
    __nanosleep(pause_ns);
    *asked = 2;
    while (!done[awaited])
        continue;
    __nanosleep(pause_ns);
}

static gpusim_model_t serve_as_proxy(const connection &link, unsigned pause_ns, int awaited, unsigned host_delay_us)
{
    uint64_t *words = shared_array<uint64_t>(3), *asked = words, *done = words + 1;
    const gpusim_model_t model = model_of([&] {
        ask_proxy<<<1, 1>>>(asked, done, pause_ns, awaited);
        for (uint64_t request = 1; request <= 2; request++) {
            do
                usleep(host_delay_us);
            while (__atomic_load_n(asked, __ATOMIC_ACQUIRE) < request);
            OK(post(link.near.qp, IBV_WR_RDMA_WRITE, link.near.gpu, link.far.gpu, 8));
        }
        for (int request = 0; request < 2; request++) {
            OK(await_completion(link.near.cq).status);
            __atomic_store_n(&done[request], 1, __ATOMIC_RELEASE);
        }
    });
    OK(cudaFreeHost(words));
    return model;
}

static void a_proxy_answers_each_flag_however_slow_it_is()
{
    constexpr unsigned pause_ns = 2000;
    constexpr double put_ns = 2 * HOST_CROSSING_NS + WQE_NS + SOURCE_NS + 2 * NETWORK_NS + CQE_NS;
    connection link;
    OK(perform(link.near, IBV_WR_RDMA_WRITE, link.near.gpu, link.far.gpu));
    for (unsigned host_delay_us : {20, 20000})
        for (int awaited : {0, 1})
            expect(serve_as_proxy(link, pause_ns, awaited, host_delay_us), put_ns + (1 + awaited) * pause_ns, 2);
}

static void a_request_can_follow_a_completion()
{
    connection link;
    const gpusim_model_t model = model_of([&] {
        for (int i = 0; i < 3; i++)
            OK(perform(link.near, IBV_WR_ATOMIC_FETCH_AND_ADD, link.near.host, link.far.gpu, 8, 1));
        OK(cudaSetDevice(1));
        await_flag<<<1, 1>>>(link.far.gpu.words, 3);
    });
    constexpr double there_ns = HOST_CROSSING_NS + WQE_NS + NETWORK_NS + TARGET_READ_NS;
    expect(model, 3 * there_ns + 2 * (NETWORK_NS + NIC_CROSSING_NS) + LANDING_NS - START_NS, 5);
}

/* Block 0 has another counter to draw from first, and the host would run each block to its end. */
__global__ static void draw_twice(uint32_t *counters, uint32_t *tickets)
{
    if (blockIdx.x == 0)
        counters += atomicAdd(counters + 1, 1);
#pragma unroll 1
    for (int round = 0; round < 2; round++)
        tickets[round * gridDim.x + blockIdx.x] = atomicAdd(counters, 1);
}

static void all_blocks_draw_a_first_ticket_before_any_draws_a_second()
{
    const uint32_t blocks = 5;
    connection link;
    uint32_t *counters = shared_array<uint32_t>(2), *tickets = shared_array<uint32_t>(2 * blocks);
    model_of([&] { draw_twice<<<blocks, 1>>>(counters, tickets); });
    for (uint32_t i = 0; i < 2 * blocks; i++)
        CHECK_EQUAL(tickets[i] / blocks, i / blocks);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        CASE(a_write_takes_a_round_trip_and_its_bytes),
        CASE(loopback_crosses_no_network),
        CASE(a_fenced_dump_follows_the_read),
        CASE(the_crossings_of_launches_add_up),
        CASE(a_signal_crosses_once_however_slow_the_host),
        CASE(a_strongly_ordered_write_waits_only_for_results),
        CASE(a_host_thread_rings_when_the_record_lands),
        CASE(what_only_the_host_posts_starts_at_once),
        CASE(a_proxy_answers_each_flag_however_slow_it_is),
        CASE(a_request_can_follow_a_completion),
        CASE(all_blocks_draw_a_first_ticket_before_any_draws_a_second),
    };
    SIMULATOR(gpusim_model_enable)();
    return run_cases(argc, argv, cases);
}
