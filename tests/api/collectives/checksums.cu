/* Option checksums changes no result and raises no false alarm, and a bit that flips in any phase is caught and placed.
 */
#define ONEHOP_DIAGNOSTICS
#include "flips.cuh"
#include "sums.cuh"

#include <onehop/device.cuh>

enum { COUNT = 96 };

/* Small whole numbers, whose sum is the same in any order. */
static uint32_t whole(onehop_dtype_t dtype, int pe, size_t index, int call)
{
    return bits_of(dtype, (float)(test_hash(pe, index, call) % 31) - 15);
}

static __global__ void in_halves(onehop_dev_t dev, float *out, const float *in, size_t count)
{
    count = count ? count : onehop_allreduce_capacity<float>(dev);
    onehop_allreduce_send(dev, ONEHOP_BLOCK, in, count, ONEHOP_SUM);
    onehop_allreduce_receive(dev, ONEHOP_BLOCK, out, count, ONEHOP_SUM);
}

static void no_false_alarm(test_t *t)
{
    int call = 0;
    for (size_t count : {0, 1, 7, 1030, 5001}) /* the last takes several blocks and steps */
        sum_t(t, DTYPES[call % 3], count, call % 2, 1, 3).run(call, whole), call++;
    sum_t halves(t, ONEHOP_FP32, 11), full(t, ONEHOP_FP32, 4096);
    in_halves<<<1, 40, 0, t->stream>>>(t->dev, (float *)full.out, (float *)full.in, 0);
    halves.fill(call, whole);
    in_halves<<<1, 40, 0, t->stream>>>(t->dev, (float *)halves.out, (float *)halves.in, halves.count);
    halves.check(call, whole);
    full.fill(call);
    CHECK_OK(onehop_reduce_scatter_on_stream(t->world, full.out, full.in, 33, ONEHOP_FP32, ONEHOP_MAX, t->stream));
    CHECK_OK(onehop_alltoall_on_stream(t->world, full.out, full.in, 37, t->stream));
    CHECK_OK(onehop_allgather_on_stream(t->world, full.out, full.in, 5, t->stream));
    CHECK_OK(onehop_broadcast_on_stream(t->world, full.out, full.in, 100, 1, t->stream));
    onehop_rmsnorm_args_t norm = {};
    norm.in = norm.weight = full.in;
    norm.out = full.out;
    norm.tokens = 3;
    norm.hidden = 64;
    CHECK_OK(onehop_allreduce_rmsnorm_on_stream(t->world, &norm, t->stream));
    test_barrier(t);
}

/* ---- Flips ---- */

/* A PE that hears of no failure has the right sum. */
template <class Call> static onehop_status_t flip_sum(test_t *t, const char *rule, const sum_t &sum, Call call)
{
    sum.fill(0, whole);
    return flip(t, rule, [&] {
        call();
        test_finish(t);
        if (onehop_check(t->world) == ONEHOP_OK)
            sum.check(0, whole);
    });
}

/* How many of the flips a checksum caught. The rest hit a header, which shows as a disagreement of the same two PEs. */
template <class Call> static int count_caught(test_t *t, const char *pattern, int receiver, const sum_t &sum, Call call)
{
    int n_corrupt = 0;
    sweep(t, pattern, receiver, [&](const char *rule) {
        onehop_status_t status = flip_sum(t, rule, sum, call);
        CHECK_THAT(!status || status == ONEHOP_ERR_CORRUPT || status == ONEHOP_ERR_MISMATCH, "%s: %s", rule,
                   onehop_last_error());
        n_corrupt += status == ONEHOP_ERR_CORRUPT;
        return status;
    });
    return n_corrupt;
}

/* Besides the phases of data, the two of checksums are struck. */
template <int NETWORK_PHASES> static void flips(test_t *t)
{
    /* Every store in turn. Two units go to PE 0: both at once, or its shard and then the result of SENDER's. */
    sum_t two_units(t, ONEHOP_BF16, 8), sum(t, ONEHOP_BF16, COUNT);
    CHECK(count_caught(t, "path=store,peer=0,nth=%d,bit=3", 0, two_units, [&] { two_units.enqueue(); }) == 2 + 2);
    auto call = [&] { sum.enqueue(); };
    if (t->dev.internal.n_domains > 1)
        CHECK(count_caught(t, "path=nic-write,peer=1,nth=%d,bit=133", 3, sum, call) == NETWORK_PHASES + 2);
}

static void flips_in_halves(test_t *t)
{
    sum_t sum(t, ONEHOP_FP32, COUNT);
    auto call = [&] { in_halves<<<1, 64, 0, t->stream>>>(t->dev, (float *)sum.out, (float *)sum.in, COUNT); };
    CHECK(count_caught(t, "path=store,peer=2,site=%d,bit=94", 2, sum, call) == 2);
}

/* A word with a wrong tag seems never to come. */
static void flipped_tag(test_t *t)
{
    sum_t sum(t, ONEHOP_BF16, COUNT);
    CHECK_ERROR(flip_sum(t, "path=store,peer=0,site=2,bit=50", sum, [&] { sum.enqueue(); }), ONEHOP_ERR_TIMEOUT,
                "as seen by PE 0");
    CHECK(onehop_blamed_pe(t->world) == SENDER);
}

/* SENDER's `out` lies on another GPU, so that the simulator can spoil a result that came from sound parts. */
static void wrong_result(test_t *t)
{
    sum_t sum(t, ONEHOP_BF16, COUNT);
    void *far = onehop_peer_ptr(t->world, test_symmetric_memory(t, sum.bytes()), 0);
    sum.fill(0);
    test_barrier(t);
    CHECK(t->pe != SENDER || SIMULATOR(gpusim_inject)("GPUSIM_FLIP", "path=store,bytes=8,nth=5"));
    onehop_allreduce_on_stream(t->world, t->pe == SENDER ? far : sum.out, sum.in, COUNT, ONEHOP_BF16, ONEHOP_SUM,
                               t->stream);
    test_finish(t);
    CHECK_ERROR(onehop_check(t->world), ONEHOP_ERR_CORRUPT, "PE 1 got another result than 2 other PEs");
    if (t->pe != SENDER)
        sum.check_all_nan();
}

static const test_case_t cases[] = {
    {"no_false_alarm", no_false_alarm, CHECKED "allreduce=one-shot", false},
    {"no_false_alarm_by_shards", no_false_alarm, CHECKED "allreduce=two-shot,stragglers=on", false},
    {"no_false_alarm_on_split_rails", no_false_alarm, CHECKED "allreduce=split-rails", false},
    {"flips", flips<1>, CHECKED "allreduce=one-shot", false},
    {"flips_by_shards", flips<1>, CHECKED "allreduce=two-shot", false},
    {"flips_on_split_rails", flips<2>, CHECKED "allreduce=split-rails", false},
    {"flips_in_halves", flips_in_halves, CHECKED, false},
    {"flipped_tag", flipped_tag, CHECKED "allreduce=one-shot,timeout=2s,heartbeat_timeout=none", true},
    {"wrong_result", wrong_result, CHECKED, true},
};
TEST_MAIN(cases)
