/* Waits and tests: what they find in words that stand still, and that they hold until words change. */
#include "probe.cuh"

constexpr int MAX_WORDS = 40, N_COMPARISONS = ONEHOP_GE + 1;

template <class T> __host__ __device__ bool compares(T word, onehop_cmp_t cmp, T value)
{
    switch (cmp) {
    case ONEHOP_EQ:
        return word == value;
    case ONEHOP_NE:
        return word != value;
    case ONEHOP_GT:
        return word > value;
    case ONEHOP_LE:
        return word <= value;
    case ONEHOP_LT:
        return word < value;
    default:
        return word >= value;
    }
}

/* Values whose order depends on the sign and on the width. */
constexpr int N_EDGES = 6;
template <class T> __host__ __device__ T edge(int which)
{
    uint64_t top_bit = 1ull << (8 * sizeof(T) - 1);
    return (T)(which < 3 ? which - 1 : top_bit + which - 4);
}

template <class T> struct trial_t {
    T words[MAX_WORDS], value;
    int skip[MAX_WORDS];
    size_t count;
    onehop_cmp_t cmp;
    bool has_skip;
    size_t n_awaited, n_holding, holding[MAX_WORDS];
};

template <class T> static void make_trial(dice_t &dice, int number, trial_t<T> &trial)
{
    enum { NO_MASK, RANDOM_MASK, SKIP_FAILING, SKIP_HOLDING, SKIP_ALL, N_MASKS };
    int mask = number / N_COMPARISONS % N_MASKS;
    trial.cmp = (onehop_cmp_t)(number % N_COMPARISONS);
    trial.value = edge<T>(dice.below(N_EDGES));
    trial.count = dice.below(2) ? dice.below(4) : MAX_WORDS - dice.below(8);
    trial.has_skip = mask != NO_MASK;
    for (size_t i = 0; i < MAX_WORDS; i++) {
        trial.words[i] = edge<T>(dice.below(N_EDGES));
        bool holds = compares(trial.words[i], trial.cmp, trial.value);
        const int skips[N_MASKS] = {0, dice.below(3) - 1, holds ? 0 : 256, holds, -1};
        trial.skip[i] = skips[mask];
        if (i >= trial.count || trial.skip[i])
            continue;
        trial.n_awaited++;
        if (holds)
            trial.holding[trial.n_holding++] = i;
    }
}

template <class T> __device__ bool lists_the_holding(const trial_t<T> &trial, const size_t *indices, size_t n_indices)
{
    bool same = n_indices == trial.n_holding;
    for (size_t i = 0; same && i < n_indices; i++)
        same = indices[i] == trial.holding[i];
    return same;
}

template <class T> __global__ void judge(probe_t probe, const trial_t<T> *trials, int n_trials)
{
    __shared__ size_t all_indices[MAX_GROUPS_A_BLOCK][MAX_WORDS];
    group_t group(probe.scope);
    onehop_dev_t dev = probe.dev;
    size_t *indices = all_indices[group.in_block];
    for (int i = group.in_grid; i < n_trials; i += group.n_in_grid) {
        const trial_t<T> &trial = trials[i];
        const T *words = trial.words;
        const int *skip = trial.has_skip ? trial.skip : nullptr;
        size_t count = trial.count, first = trial.n_holding ? trial.holding[0] : count;
        bool all_hold = trial.n_holding == trial.n_awaited;
        if (all_hold)
            EXPECT_OK(onehop_wait_all(dev, group.scope, words, count, trial.cmp, trial.value, skip));
        if (all_hold || trial.n_holding) {
            size_t index = 12345, n_indices = 12345;
            EXPECT_OK(onehop_wait_any(dev, group.scope, words, count, trial.cmp, trial.value, &index, skip));
            EXPECT(index == first);
            EXPECT_OK(
                onehop_wait_some(dev, group.scope, words, count, trial.cmp, trial.value, indices, &n_indices, skip));
            EXPECT(lists_the_holding(trial, indices, n_indices));
        }
        group.sync();
        if (group.rank == 0) {
            EXPECT(onehop_test_all(dev, words, count, trial.cmp, trial.value, skip) == all_hold);
            EXPECT(onehop_test_any(dev, words, count, trial.cmp, trial.value, skip) == first);
            memset(indices, 0xff, sizeof all_indices[0]);
            size_t n_indices = onehop_test_some(dev, words, count, trial.cmp, trial.value, indices, skip);
            EXPECT(lists_the_holding(trial, indices, n_indices));
        }
    }
}

template <class T> static void arrays_of(test_t *t)
{
    const int n_trials = 300;
    trial_t<T> *on_heap = symmetric_array<trial_t<T>>(t, n_trials);
    dice_t dice = {test_hash(t->pe, sizeof(T), 0)};
    for (const shape_t &shape : SHAPES) {
        host_array<trial_t<T>> trials(n_trials);
        for (int i = 0; i < n_trials; i++)
            make_trial(dice, i, trials[i]);
        test_upload(t, on_heap, trials.data, trials.bytes);
        probe_t probe = make_probe(t, shape);
        judge<<<1, shape.block, 0, t->stream>>>(probe, on_heap, n_trials);
        CHECK_PROBE(t, probe, shape.name);
    }
}

__global__ void judge_signals(probe_t probe, const uint64_t *edges)
{
    group_t group(probe.scope);
    for (int i = group.in_grid; i < N_EDGES * N_EDGES * N_COMPARISONS; i += group.n_in_grid) {
        const uint64_t *signal = edges + i % N_EDGES;
        uint64_t value = edges[i / N_EDGES % N_EDGES], seen = 12345;
        onehop_cmp_t cmp = (onehop_cmp_t)(i / (N_EDGES * N_EDGES));
        bool holds = compares(*signal, cmp, value);
        EXPECT(onehop_test(probe.dev, signal, cmp, value) == holds);
        if (holds) {
            EXPECT_OK(onehop_wait(probe.dev, group.scope, signal, cmp, value, &seen));
            EXPECT(seen == *signal);
        }
    }
}

static void signal_comparisons(test_t *t)
{
    uint64_t edges[N_EDGES], *on_heap = symmetric_array<uint64_t>(t, N_EDGES);
    for (int i = 0; i < N_EDGES; i++)
        edges[i] = edge<uint64_t>(i);
    test_upload(t, on_heap, edges, sizeof edges);
    for (const shape_t &shape : SHAPES) {
        probe_t probe = make_probe(t, shape);
        judge_signals<<<1, shape.block, 0, t->stream>>>(probe, on_heap);
        CHECK_PROBE(t, probe, shape.name);
    }
}

/* ---- Words that change late ---- */

struct inbox_t {
    int flags[MAX_WORDS];
    int letters[MAX_WORDS];
};

constexpr int NEVER_SENT = 7;
enum collector_t { ALL_AT_ONCE, ANY_BY_ANY, SOME_BY_SOME, N_COLLECTORS };

__device__ void send_slowly(const probe_t &probe, inbox_t *inbox)
{
    for (int turn = 0; turn < MAX_WORDS; turn++) {
        int i = (turn * 17 + probe.dev.pe) % MAX_WORDS;
        if (i == NEVER_SENT)
            continue;
        dawdle(turn % 8 ? 0 : 200);
        EXPECT_OK(onehop_store(probe.dev, &inbox->letters[i], (int)test_hash(probe.dev.pe, i, 0), probe.next));
        EXPECT_OK(onehop_fence(probe.dev));
        EXPECT_OK(onehop_set(probe.dev, &inbox->flags[i], -1 - i, probe.next));
    }
}

/* Block 0 sends to the next PE. The last group of block 1 takes each letter once. */
__global__ void collect(probe_t probe, inbox_t *inbox, collector_t how)
{
    __shared__ int taken[MAX_WORDS];
    __shared__ size_t indices[MAX_WORDS];
    group_t group(probe.scope);
    if (group.in_grid == 0 && group.rank == 0)
        send_slowly(probe, inbox);
    if (group.in_grid != group.n_in_grid - 1)
        return;
    for (int i = group.rank; i < MAX_WORDS; i += group.size)
        taken[i] = i == NEVER_SENT;
    auto check_letter = [&](size_t i) {
        EXPECT(inbox->flags[i] == -1 - (int)i && inbox->letters[i] == (int)test_hash(probe.previous, i, 0));
    };
    if (how == ALL_AT_ONCE) {
        EXPECT_OK(onehop_wait_all(probe.dev, group.scope, inbox->flags, MAX_WORDS, ONEHOP_LT, 0, taken));
        for (int i = 0; i < MAX_WORDS; i++)
            if (i != NEVER_SENT)
                check_letter(i);
        return;
    }
    int n_taken = 0;
    for (size_t n_found = 1; n_found && n_taken <= MAX_WORDS; n_taken += n_found) {
        size_t index = 0;
        if (how == ANY_BY_ANY) {
            EXPECT_OK(onehop_wait_any(probe.dev, group.scope, inbox->flags, MAX_WORDS, ONEHOP_LT, 0, &index, taken));
            n_found = index < MAX_WORDS;
        } else {
            EXPECT_OK(onehop_wait_some(probe.dev, group.scope, inbox->flags, MAX_WORDS, ONEHOP_LT, 0, indices, &n_found,
                                       taken));
        }
        for (size_t k = 0; k < n_found; k++) {
            size_t i = how == ANY_BY_ANY ? index : indices[k];
            check_letter(i);
            if (group.rank == 0)
                taken[i] = 1;
        }
    }
    EXPECT(n_taken == MAX_WORDS - 1);
}

static void late_words(test_t *t)
{
    inbox_t *inbox = symmetric_array<inbox_t>(t, N_SHAPES * N_COLLECTORS);
    for (const shape_t &shape : SHAPES) {
        probe_t probe = make_probe(t, shape);
        for (int how = 0; how < N_COLLECTORS; how++) {
            test_barrier(t);
            collect<<<2, shape.block, 0, t->stream>>>(probe, inbox++, (collector_t)how);
        }
        CHECK_PROBE(t, probe, shape.name);
    }
}

static const test_case_t cases[] = {
    {"int8", arrays_of<int8_t>, NULL, false},
    {"uint8", arrays_of<uint8_t>, NULL, false},
    {"int16", arrays_of<int16_t>, NULL, false},
    {"uint16", arrays_of<uint16_t>, NULL, false},
    {"int32", arrays_of<int32_t>, NULL, false},
    {"uint32", arrays_of<uint32_t>, NULL, false},
    {"int64", arrays_of<int64_t>, NULL, false},
    {"uint64", arrays_of<uint64_t>, NULL, false},
    {"signal_comparisons", signal_comparisons, NULL, false},
    {"late_words", late_words, NULL, false},
};
TEST_MAIN(cases)
