/* The stream-ordered collectives: every kind, type, operation and algorithm, alone and in sequences. */
#include "reference.cuh"

static void types_and_operations(test_t *t)
{
    order_t order(t);
    int call = 0;
    for (int dtype = ONEHOP_BF16; dtype <= ONEHOP_U16; dtype++)
        for (onehop_op_t op : OPERATIONS) {
            call++;
            call_t{call % 3 ? ALLREDUCE : REDUCE_SCATTER,
                   call % 2 ? 131u : 61u,
                   (onehop_dtype_t)dtype,
                   op,
                   0,
                   call,
                   call % 5 == 0}
                .run(t, order, call);
        }
    call_t{ALLREDUCE, 131, ONEHOP_U8, ONEHOP_AND, 0, 1}.run(t, order, ++call);
    call_t{REDUCE_SCATTER, 61, ONEHOP_I16, ONEHOP_OR, 0, 1}.run(t, order, ++call);
    call_t{ALLREDUCE, 61, ONEHOP_I64, ONEHOP_XOR}.run(t, order, ++call);
}

/* With a small scratch, the longer ones take several steps. */
static void prime_counts(test_t *t)
{
    order_t order(t);
    int call = 0;
    for (size_t count : {1, 263, 4099, 20011})
        for (onehop_dtype_t dtype : {ONEHOP_BF16, call % 4 ? ONEHOP_I64 : ONEHOP_FP8_E4M3}) {
            call++;
            call_t{ALLREDUCE, dtype == ONEHOP_BF16 ? count : count % 7919, dtype, ONEHOP_SUM, 0, call, call % 3 == 0}
                .run(t, order, call);
        }
    call_t{ALLREDUCE, 7168, ONEHOP_FP16}.run(t, order, 0);
    call_t{ALLREDUCE, 1000, ONEHOP_FP32}.run(t, order, 0);
}

static void forced(test_t *t, const char *in_one_domain, const char *in_several)
{
    CHECK(strcmp(onehop_allreduce_algorithm(t->world, 263, ONEHOP_BF16, ONEHOP_SUM),
                 t->dev.internal.n_domains == 1 ? in_one_domain : in_several) == 0);
    prime_counts(t);
}

/* The first token of a batch has the same inputs as a batch of one, and the reference does not know the algorithm. */
static void batches(test_t *t)
{
    order_t order(t);
    const size_t hidden = 1024;
    const char *alone = onehop_allreduce_algorithm(t->world, hidden, ONEHOP_BF16, ONEHOP_SUM);
    const bool is_in_one_domain = t->dev.internal.n_domains == 1;
    CHECK(t->n_pes < 4 || !is_in_one_domain ||
          strcmp(alone, onehop_allreduce_algorithm(t->world, 128 * hidden, ONEHOP_BF16, ONEHOP_SUM)) != 0);
    for (size_t tokens : {1, 128})
        call_t{ALLREDUCE, tokens * hidden}.run(t, order, 7);
    if (is_in_one_domain)
        return;
    uint32_t steps, bare_messages; /* across nodes, one call must have sent packets, and the other bare bytes */
    test_count_rail_steps(t, &steps, &bare_messages);
    CHECK_THAT(bare_messages > 0 && bare_messages < steps, "%u of %u", bare_messages, steps);
}

static void every_bit(test_t *t)
{
    order_t order(t);
    int call = 0;
    for (kind_t kind : {ALLGATHER, ALLTOALL, BROADCAST})
        for (size_t count : {0, 1, 13, 1021}) {
            call++;
            call_t{kind, count,        call % 2 ? ONEHOP_FP8_E4M3 : ONEHOP_I32, ONEHOP_SUM, call % t->n_pes,
                   call, call % 3 == 0}
                .run(t, order, call);
        }
}

/* Nothing but the protocol holds a fast PE back: all calls are enqueued at once, half of them from a graph. */
static void run_sequence(test_t *t, const order_t &order, call_t *calls, int n_calls, int rounds)
{
    for (int i = 0; i < n_calls; i++)
        calls[i].allocate(t);
    cudaGraphExec_t graph = capture(t, [&] {
        for (int i = 0; i < n_calls / 2; i++)
            CHECK_OK(calls[i].enqueue(t->world, t->stream));
    });
    for (int round = 0; round < rounds; round++) {
        for (int i = 0; i < n_calls; i++)
            calls[i].fill(t, round * n_calls + i);
        if (t->pe == (round + 1) % t->n_pes)
            test_sleep_ms(10);
        CHECK_CUDA(cudaGraphLaunch(graph, t->stream));
        for (int i = n_calls / 2; i < n_calls; i++) {
            if (test_hash(round, i, t->pe) % 8 == 0)
                test_sleep_ms(5);
            CHECK_OK(calls[i].enqueue(t->world, t->stream));
        }
        for (int i = 0; i < n_calls; i++)
            calls[i].check(t, order, round * n_calls + i);
    }
    test_barrier(t);
    CHECK_CUDA(cudaGraphExecDestroy(graph));
}

template <int N> static void sequence(test_t *t, const order_t &order, const call_t (&given)[N])
{
    call_t calls[N] = {};
    memcpy(calls, given, sizeof calls);
    run_sequence(t, order, calls, N, 2);
}

/* Each of these breaks a protocol that lacks one of the rules in docs/internals/collectives.md. */
static void counterexamples(test_t *t)
{
    order_t order(t);
    const call_t sum = {ALLREDUCE, 200}, integers = {ALLREDUCE, 50, ONEHOP_I32}, broadcast = {BROADCAST, 100};
    const call_t empty = {ALLREDUCE, 0}, two_warps = {ALLREDUCE, 500}, steps = {ALLREDUCE, 9000},
                 tagged_steps = {ALLREDUCE, 1500, ONEHOP_U64};
    sequence(t, order, {broadcast, broadcast, broadcast, broadcast});         /* a root that runs ahead */
    sequence(t, order, {integers, broadcast, integers, sum, broadcast, sum}); /* a PE that a broadcast does not hold */
    sequence(t, order, {sum, empty, sum, integers, {ALLTOALL, 0}, integers}); /* an empty call that flips the parity */
    sequence(t, order, {sum, two_warps, sum, two_warps});                     /* grids of different sizes */
    sequence(t, order, {integers, sum, sum});                                 /* a packet taken for a sum */
    sequence(t, order, {steps, steps, sum, tagged_steps, tagged_steps});      /* a reset that lands late */
}

static void random_mix(test_t *t)
{
    enum { CALLS = 14 };
    order_t order(t);
    for (uint32_t wrap : {1u << 31, 0u}) {
        call_t calls[CALLS] = {};
        for (int i = 0; i < CALLS; i++) {
            auto draw = [&, n = 0](int limit) mutable { return (int)(test_hash(wrap, i, n++) % limit); };
            bool is_sum = draw(3) == 0;
            calls[i] = {is_sum ? ALLREDUCE : (kind_t)draw(N_KINDS),
                        (size_t)draw(2 << draw(is_sum ? 13 : 10)),
                        (onehop_dtype_t)(1 + draw(is_sum ? 3 : 9)),
                        is_sum ? ONEHOP_SUM : OPERATIONS[draw(4)],
                        draw(t->n_pes),
                        draw(3),
                        draw(3) == 0};
        }
        test_wind_epochs(t, wrap, 5);
        run_sequence(t, order, calls, CALLS, 2);
    }
}

/* A long message leaves its tags in words that short ones do not touch, until those tags come round again. */
static void tags_come_round(test_t *t)
{
    order_t order(t);
    int call = 0;
    for (size_t count : {200, 200, 0, 1, 1, 200, 200}) {
        if (count == 0)
            test_wind_epochs(t, 1u << 31, 2);
        if (count && t->pe == 0)
            test_sleep_ms(5);
        if (count)
            call_t{ALLGATHER, count, ONEHOP_U32}.run(t, order, call++);
    }
}

/* A split team's comes from the heap, between these two blocks. */
static void scratch_size(test_t *t)
{
    onehop_team_t *team;
    char *before = (char *)test_symmetric_memory(t, 256);
    CHECK_OK(onehop_team_split(t->world, 0, 0, &team));
    size_t bytes = (char *)test_symmetric_memory(t, 256) - before - 256;
    CHECK_THAT(bytes > 16 << 20 && bytes <= 45 << 20, "%zu bytes", bytes);
}

static void bad_arguments(test_t *t)
{
    char *memory = (char *)test_device_memory(t, 4096);
    const onehop_status_t invalid = ONEHOP_ERR_INVALID;
    CHECK_ERROR(onehop_broadcast_on_stream(t->world, memory, memory, 8, t->n_pes, t->stream), invalid,
                "there is no PE");
    CHECK_ERROR(onehop_broadcast_on_stream(t->world, memory, NULL, 8, t->pe, t->stream), invalid, "`in`");
    CHECK_ERROR(onehop_allgather_on_stream(t->world, memory, memory + 3, 8, t->stream), invalid, "overlap");
    CHECK_ERROR(onehop_alltoall_on_stream(t->world, memory, memory + 1, 8, t->stream), invalid, "overlap");
    CHECK_ERROR(
        onehop_reduce_scatter_on_stream(t->world, memory + 4, memory + 1024, 8, ONEHOP_FP64, ONEHOP_MIN, t->stream),
        invalid, "aligned to 8");
    CHECK_ERROR(onehop_reduce_scatter_on_stream(t->world, memory, memory, 8, ONEHOP_I32, (onehop_op_t)5, t->stream),
                invalid, "op is 5");
    CHECK_ERROR(onehop_allreduce_on_stream(t->world, memory, memory, 8, ONEHOP_FP32, ONEHOP_XOR, t->stream),
                ONEHOP_ERR_INVALID, "bitwise");
    CHECK(!onehop_allreduce_algorithm(t->world, 8, (onehop_dtype_t)0, ONEHOP_SUM));
    call_t{ALLGATHER, 3}.run(t, order_t(t), 0);
}

#define SMALL "scratch_size=256k"
static const test_case_t cases[] = {
    {"types_and_operations", types_and_operations, NULL, false},
    {"types_by_shards", types_and_operations, SMALL ",allreduce=two-shot", false},
    {"one_shot", [](test_t *t) { forced(t, "one-shot", "direct"); }, "scratch_size=1M,allreduce=one-shot", false},
    {"two_shot", [](test_t *t) { forced(t, "two-shot", "rails"); }, "allreduce=two-shot", false},
    {"streamed", [](test_t *t) { forced(t, "streamed", "rails"); }, "scratch_size=65552,allreduce=streamed", false},
    {"split_rails", [](test_t *t) { forced(t, "two-shot", "split-rails"); }, "scratch_size=1M,allreduce=split-rails",
     false},
    {"batches", batches, "scratch_size=8M", false},
    {"every_bit", every_bit, SMALL, false},
    {"counterexamples", counterexamples, "scratch_size=64k,allreduce=one-shot", false},
    {"counterexamples_by_shards", counterexamples, "scratch_size=32k,allreduce=two-shot", false},
    {"counterexamples_on_rails", counterexamples, SMALL, false},
    {"random_mix", random_mix, SMALL, false},
    {"tags_come_round", tags_come_round, NULL, false},
    {"scratch_size", scratch_size, "heap_size=2G", false},
    {"bad_arguments", bad_arguments, NULL, false},
};
TEST_MAIN(cases)
