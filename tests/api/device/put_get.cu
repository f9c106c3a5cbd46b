/* Contiguous puts and gets. */
#include "transfers.cuh"

struct contiguous {
    __host__ __device__ static bool signals(const transfer_t &transfer)
    {
        return transfer.form & 2;
    }

    __device__ static void move(const probe_t &probe, const group_t &group, const call_t &c, const transfer_t &transfer)
    {
        onehop_scope_t scope = group.scope;
        size_t bytes = transfer.count;
        bool blocking = transfer.form & 1;
        if (c.direction == GET && blocking) {
            EXPECT_OK(onehop_get(c.dev, scope, c.local, c.remote, bytes, c.pe));
        } else if (c.direction == GET) {
            EXPECT_OK(onehop_get_nbi(c.dev, scope, c.local, c.remote, bytes, c.pe));
            if (group.rank == 0)
                EXPECT_OK(onehop_quiet(c.dev));
            group.sync();
        } else if (signals(transfer)) {
            EXPECT_OK(
                blocking
                    ? onehop_put_signal(c.dev, scope, c.remote, c.local, bytes, c.signal, ONEHOP_ADD, 1, c.pe)
                    : onehop_put_signal_nbi(c.dev, scope, c.remote, c.local, bytes, c.signal, ONEHOP_ADD, 1, c.pe));
        } else {
            EXPECT_OK(blocking ? onehop_put(c.dev, scope, c.remote, c.local, bytes, c.pe)
                               : onehop_put_nbi(c.dev, scope, c.remote, c.local, bytes, c.pe));
        }
        if (c.direction == PUT && !blocking)
            EXPECT_OK(onehop_flush(c.dev, scope));
    }
};

/* Each pair of alignments gets a length that is mostly edges, or a middling one; some get one of several sweeps. */
static void every_alignment(test_t *t)
{
    for_each_shape_and_buffer(t, 1, [](plan_t &plan) {
        for (int repeat = 0; repeat < (plan.t->on_simulated_network ? 1 : 4); repeat++)
            for (int pair = 0; pair < 16 * 16; pair++) {
                int limit = plan.dice.below(24) == 0 ? plan.room() + 1 : plan.dice.below(2) ? 64 : 200;
                plan.add(plan.dice.below(limit), {pair / 16, 1}, {pair % 16, 1});
            }
        plan.add(plan.room(), {0, 1}, {0, 1});
        plan.add(plan.room() - 1, {5, 1}, {5, 1});
        plan.run<contiguous>();
    });
}

/* Up to where a copy has a head, a body of two vectors and a tail, whatever the alignments. */
static void every_short_length(test_t *t)
{
    for (direction_t direction : DIRECTIONS) {
        plan_t plan(t, THREADS, direction, IN_DEVICE);
        for (int bytes = 0; bytes < 78; bytes++)
            for (int pair = 0; pair < 16 * 16; pair++)
                plan.add(bytes, {pair / 16, 1}, {pair % 16, 1});
        plan.run<contiguous>();
    }
}

static void every_count_to_1025(test_t *t)
{
    for (direction_t direction : DIRECTIONS) {
        plan_t plan(t, direction == PUT ? BLOCK : WARPS, direction, IN_DEVICE);
        for (int count = 0; count <= 1025; count++)
            plan.add(count * sizeof(float), {4 * plan.dice.below(4), 1}, {4 * plan.dice.below(4), 1});
        plan.run<contiguous>();
    }
}

/* The scope and the kind of memory are constants here, as in most kernels, so the compiler folds other branches. */
__global__ void relay(probe_t probe, const int *source, int *destination)
{
    constexpr int LENGTH = 21;
    __shared__ int shared[LENGTH];
    int stack[LENGTH];
    EXPECT_OK(onehop_get(probe.dev, ONEHOP_BLOCK, stack, source, sizeof stack, probe.previous));
    EXPECT_OK(onehop_get(probe.dev, ONEHOP_BLOCK, shared, source, sizeof shared, probe.previous));
    for (int i = 0; i < LENGTH; i++)
        EXPECT(stack[i] == shared[i]);
    if (threadIdx.x < 32)
        EXPECT_OK(onehop_put(probe.dev, ONEHOP_WARP, destination, stack, sizeof stack, probe.next));
}

static void constant_arguments(test_t *t)
{
    const size_t bytes = 21 * sizeof(int);
    int *source = symmetric_array<int>(t, 21), *destination = symmetric_array<int>(t, 22);
    probe_t probe = make_probe(t, BLOCK);
    test_upload_pattern(t, source, bytes, t->pe, 0);
    test_barrier(t);
    relay<<<1, 50, 0, t->stream>>>(probe, source, destination);
    CHECK_PROBE(t, probe, "relay");
    test_barrier(t);
    CHECK_PATTERN(t, destination, bytes, (t->previous + t->n_pes - 1) % t->n_pes, 0);
    CHECK_ZEROS(t, destination + 21, sizeof(int));
}

static const test_case_t cases[] = {
    {"every_alignment", every_alignment, NULL, false},
    {"every_short_length", every_short_length, NULL, false},
    {"every_count_to_1025", every_count_to_1025, NULL, false},
    {"constant_arguments", constant_arguments, NULL, false},
};
TEST_MAIN(cases)
