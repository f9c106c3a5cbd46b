/* A request of PE 0 fails: every kernel ends, and every host learns the peer, the queue and the syndrome. */
#include "network.cuh"

#include <initializer_list>

enum ending_t { WAITS_FOR_ANSWER, QUIETS, FETCHES, FLOODS };

/* The other PEs, and PE 0's other block, wait for a signal that never comes. */
__global__ void send_or_wait(probe_t probe, uint64_t *target, uint64_t *never, ending_t ending, int pe,
                             onehop_status_t failure)
{
    onehop_dev_t dev = onehop_channel(probe.dev, 1);
    if (dev.pe == 0 && blockIdx.x == 0) {
        if (ending == FETCHES) {
            EXPECT(onehop_fetch_xor(dev, target, 1, pe) == 0);
        } else if (ending == FLOODS) {
            onehop_status_t status = ONEHOP_OK;
            for (int i = 0; i < 100000 && status == ONEHOP_OK; i++)
                status = onehop_store(dev, target, 1, pe);
            EXPECT(status == failure);
        } else {
            onehop_put_nbi(dev, ONEHOP_BLOCK, target, never + 1, 32, pe);
            if (ending == QUIETS)
                EXPECT(onehop_quiet(dev) == failure);
        }
    }
    EXPECT(onehop_wait(dev, ONEHOP_BLOCK, never, ONEHOP_NE, 0) == failure);
    EXPECT(onehop_signal(dev, never, ONEHOP_ADD, 1, pe) == failure);
}

template <class Spoil>
static void fail_a_request(test_t *t, ending_t ending, onehop_status_t status, const char *words, Spoil spoil)
{
    uint64_t *target = make_target(t), *never = symmetric_array<uint64_t>(t, 8);
    probe_t probe = make_probe(t, BLOCK);
    if (status == ONEHOP_ERR_TIMEOUT && t->pe == 0) /* only the quiet is to time out */
        probe.dev.internal.timeout_ns = 1000000000;
    line_up(t);
    if (t->pe == 0)
        spoil(&target);
    send_or_wait<<<status == ONEHOP_ERR_TIMEOUT ? 1 : 2, 64, 0, t->stream>>>(probe, target, never, ending, far_pe(t),
                                                                             status);
    CHECK_PROBE(t, probe, words);
    char opening[64];
    snprintf(opening, sizeof opening, "PE %d (NIC mlx5_0), on queue 1 from PE 0", t->n_pes / 2);
    await_failure(t, status, opening);
    CHECK_ERROR(onehop_check(t->world), status, words);
    CHECK(test_read_word(t, never) == 0);
    for (const char *name :
         {"GPUSIM_NIC_FAIL_AT", "GPUSIM_NIC_SYNDROME", "GPUSIM_NIC_DROP_AFTER", "GPUSIM_NIC_RETRY_MS"})
        set_nic(name, NULL);
}

/* The software NIC counts requests from the start of the process. */
static void set_after_requests(const char *name, uint64_t more)
{
    gpusim_nic_counters_t counted;
    SIMULATOR(gpusim_read_nic_counters)(-1, &counted);
    char number[24];
    snprintf(number, sizeof number, "%lu", (unsigned long)(counted.requests + more));
    set_nic(name, number);
}

template <ending_t ENDING> static void injected(test_t *t)
{
    fail_a_request(t, ENDING, ONEHOP_ERR_NETWORK, "remote operation error (syndrome 0x14", [](uint64_t **) {
        set_nic("GPUSIM_NIC_SYNDROME", "0x14");
        set_after_requests("GPUSIM_NIC_FAIL_AT", ENDING == FLOODS ? 700 : 1);
    });
}

static void outside_the_heap(test_t *t)
{
    fail_a_request(t, QUIETS, ONEHOP_ERR_NETWORK, "a write that failed: remote access error (syndrome 0x13",
                   [](uint64_t **target) { *target += 1 << 28; });
}

static void link_goes_down(test_t *t)
{
    fail_a_request(t, FETCHES, ONEHOP_ERR_NETWORK, "an atomic that failed: transport retries exceeded",
                   [](uint64_t **) { set_after_requests("GPUSIM_NIC_DROP_AFTER", 0); });
}

static void nic_is_silent(test_t *t)
{
    fail_a_request(t, QUIETS, ONEHOP_ERR_TIMEOUT, "did not answer within 1 s", [](uint64_t **) {
        set_nic("GPUSIM_NIC_RETRY_MS", "600000");
        set_after_requests("GPUSIM_NIC_DROP_AFTER", 0);
    });
}

__global__ void add_to_int(probe_t probe, int *word, int pe)
{
    EXPECT(onehop_fetch_add(probe.dev, word, 1, pe) == 0);
}

template <size_t OFFSET> static void bad_int(test_t *t)
{
    uint64_t *target = make_target(t);
    const char *words = OFFSET % sizeof(int) ? "an atomic that failed: remote invalid request"
                                             : "an atomic that failed: remote access error";
    fail_on_pe_0(t, THREADS, ONEHOP_ERR_NETWORK, words, [&](probe_t probe) {
        add_to_int<<<1, 1, 0, t->stream>>>(probe, (int *)((char *)target + OFFSET), far_pe(t));
    });
    check_untouched(t, target);
}

__global__ void load_often(probe_t probe, uint64_t *target, int pe)
{
    const int loads = 5 * OH_POOL_SLOTS;
    for (int i = 0; i < loads; i++)
        EXPECT(onehop_load(probe.dev, target, pe) == 0);
}

/* The first load never returns its result slot. A later one that waited for a slot would take a millisecond. */
static void loads_afterwards(test_t *t)
{
    uint64_t *target = make_target(t);
    fail_on_pe_0(t, THREADS, ONEHOP_ERR_NETWORK, "a read that failed", [&](probe_t probe) {
        double start = test_seconds();
        load_often<<<1, 1, 0, t->stream>>>(probe, target + (1 << 28), far_pe(t));
        test_finish(t);
        CHECK(test_seconds() - start < 4);
    });
}

__global__ void greet(probe_t probe, uint64_t *word, int pe)
{
    EXPECT_OK(onehop_signal(probe.dev, word, ONEHOP_SET, 10 + probe.dev.pe, pe));
    EXPECT_OK(onehop_wait(probe.dev, ONEHOP_THREAD, word, ONEHOP_EQ, 10 + pe));
}

static void new_world_afterwards(test_t *t)
{
    probe_t probe = make_probe(t, THREADS);
    greet<<<1, 1, 0, t->stream>>>(probe, symmetric_array<uint64_t>(t, 1), far_pe(t));
    CHECK_PROBE(t, probe, "a new world");
}

static const test_case_t cases[] = {
    {"nobody_polls", injected<WAITS_FOR_ANSWER>, NULL, true},
    {"in_a_quiet", injected<QUIETS>, NULL, true},
    {"in_a_fetch", injected<FETCHES>, NULL, true},
    {"in_a_full_ring", injected<FLOODS>, NULL, true},
    {"outside_the_heap", outside_the_heap, NULL, true},
    {"misaligned_int", bad_int<2>, NULL, true},
    {"int_outside_the_heap", bad_int<1u << 31>, NULL, true},
    {"link_goes_down", link_goes_down, NULL, true},
    {"nic_is_silent", nic_is_silent, NULL, true},
    {"loads_afterwards", loads_afterwards, NULL, true},
    {"new_world_afterwards", new_world_afterwards, NULL, false},
};
TEST_MAIN(cases)
