/* A kernel built against another handle layout is refused, whichever call it makes first. This one's is newer
 * than the library's. */
#ifndef ONEHOP_LAYOUT_VERSION
#define ONEHOP_LAYOUT_VERSION 77
#endif
#include "refusals.cuh"

#include <onehop/moe.cuh>

enum first_call_t {
    TRANSFERS,
    WAIT,
    TEST,
    BARRIER,
    BARRIER_WAIT,
    POINTER,
    CHECK_CALL,
    FLUSH,
    FENCE,
    QUIET,
    CAPACITY,
    ALLREDUCE,
    SIGNAL,
    MOE
};

template <first_call_t call> __global__ void call_first(probe_t probe, uint64_t *target)
{
    const onehop_status_t mismatch = ONEHOP_ERR_MISMATCH;
    onehop_dev_t dev = probe.dev;
    if (call == TRANSFERS)
        expect_all_refused(probe, dev, target, probe.next, mismatch);
    if (call == WAIT)
        EXPECT(onehop_wait(dev, probe.scope, target, ONEHOP_NE, 0) == mismatch);
    if (call == TEST)
        EXPECT(!onehop_test(dev, target, ONEHOP_NE, 0));
    if (call == BARRIER)
        EXPECT(onehop_barrier(dev, probe.scope) == mismatch);
    if (call == BARRIER_WAIT)
        EXPECT(onehop_barrier_wait(dev, probe.scope) == mismatch);
    if (call == POINTER)
        EXPECT(onehop_ptr(dev, target, dev.pe) == nullptr);
    if (call == CHECK_CALL)
        EXPECT(onehop_dev_check(dev) == mismatch);
    if (call == FLUSH)
        EXPECT(onehop_flush(dev, probe.scope) == mismatch);
    if (call == FENCE)
        EXPECT(onehop_fence(dev) == mismatch);
    if (call == QUIET)
        EXPECT(onehop_quiet(dev, probe.scope) == mismatch);
    if (call == CAPACITY)
        EXPECT(onehop_allreduce_capacity<float>(dev) == 0);
    if (call == ALLREDUCE) {
        __shared__ int sum;
        EXPECT(onehop_allreduce(dev, probe.scope, &sum, (const int *)target, 1, ONEHOP_SUM) == mismatch);
    }
    if (call == SIGNAL) { /* to the one PE number that the range test takes for a near one */
        int pe = (int)(dev.internal.near_origin - OH_NEAR_ORIGIN(0));
        EXPECT(onehop_signal(dev, target, ONEHOP_SET, 1, pe) == mismatch);
    }
    if (call == MOE) /* it must read nothing but the team's handle */
        EXPECT(onehop_moe_combine_receive({dev, {}}, {}) == mismatch);
}

template <first_call_t CALL> static void refused(test_t *t)
{
    char words[96];
    snprintf(words, sizeof words, "against handle layout %d, but the library has layout %u; recompile",
             ONEHOP_LAYOUT_VERSION, t->dev.internal.layout);
    uint64_t *target = make_target(t);
    fail_on_pe_0(t, RAGGED_BLOCK, ONEHOP_ERR_MISMATCH, words, [&](const probe_t &probe) {
        call_first<CALL><<<1, RAGGED_BLOCK.block, 0, t->stream>>>(probe, target);
    });
    check_untouched(t, target);
}

/* A thread for each version that a library can have. The ends of a run of PEs are where a wrong fold would show. */
__global__ void try_versions(probe_t probe)
{
    const int limit = 1 << 23, library = threadIdx.x;
    onehop_dev_t dev = probe.dev;
    for (int first = 0; first < limit; first = 2 * first + 1) {
        dev.internal.near_origin = first + ((uint32_t)library << 24);
        dev.internal.near_count = limit - first;
        const int pes[] = {-limit, -1, 0, first, limit - 1};
        for (int pe : pes)
            EXPECT(oh_is_near(dev, pe) == (library == ONEHOP_LAYOUT_VERSION && pe >= first));
    }
}

static void range_test(test_t *t)
{
    probe_t probe = make_probe(t, THREADS);
    try_versions<<<1, 256, 0, t->stream>>>(probe);
    CHECK_PROBE(t, probe, "the range test");
}

static const test_case_t cases[] = {
    {"transfers", refused<TRANSFERS>, NULL, true},
    {"wait", refused<WAIT>, NULL, true},
    {"test", refused<TEST>, NULL, true},
    {"barrier", refused<BARRIER>, NULL, true},
    {"barrier_wait", refused<BARRIER_WAIT>, NULL, true},
    {"pointer", refused<POINTER>, NULL, true},
    {"check", refused<CHECK_CALL>, NULL, true},
    {"flush", refused<FLUSH>, NULL, true},
    {"fence", refused<FENCE>, NULL, true},
    {"quiet", refused<QUIET>, NULL, true},
    {"capacity", refused<CAPACITY>, NULL, true},
    {"allreduce", refused<ALLREDUCE>, NULL, true},
    {"signal", refused<SIGNAL>, NULL, true},
    {"moe", refused<MOE>, NULL, true},
    {"range_test", range_test, NULL, false},
};
TEST_MAIN(cases)
