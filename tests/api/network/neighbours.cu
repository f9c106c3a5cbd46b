/* A 32-bit atomic over the network changes only its own bytes. Each PE's kernel counts in one half of every 8 bytes,
 * while all PEs update the other halves. Under --check, any write of the NIC's to a counter is a race. */
#include "network.cuh"

constexpr int N_PAIRS = 40, ROUNDS = 6; /* more words than the proxy takes at a time */

template <class T> constexpr bool IS_INTEGER = (T)0.5 == 0;

/* Both halves take their turn. */
__host__ __device__ int target_in(int pair)
{
    return 2 * pair + pair % 2;
}

__host__ __device__ int counter_in(int pair)
{
    return target_in(pair) ^ 1;
}

/* It adds 3 in all, and then uses every other atomic on a word of this PE's own, to which it also adds 3. */
template <class T> __device__ void update(const probe_t &probe, T *shared, T *own, T before, int pe)
{
    onehop_dev_t dev = probe.dev;
    EXPECT_OK(onehop_add(dev, shared, 1, pe));
    onehop_fetch_add(dev, shared, 2, pe);
    EXPECT_OK(onehop_set(dev, own, 100, pe));
    EXPECT(onehop_swap(dev, own, before, pe) == 100);
    if constexpr (IS_INTEGER<T>) {
        const T top = (T)0x80000000u;
        EXPECT_OK(onehop_or(dev, own, top, pe));
        EXPECT(onehop_fetch_add(dev, own, top, pe) == (before | top)); /* which carries out */
        EXPECT_OK(onehop_xor(dev, own, ~(T)0, pe));
        EXPECT(onehop_fetch_xor(dev, own, ~top, pe) == ~before);
        EXPECT_OK(onehop_and(dev, own, ~top, pe));
        EXPECT(onehop_fetch_or(dev, own, top, pe) == before);
        EXPECT(onehop_fetch_and(dev, own, ~top, pe) == (before | top));
        EXPECT(onehop_compare_swap(dev, own, before + 1, 77, pe) == before);
        EXPECT(onehop_compare_swap(dev, own, before, before + 3, pe) == before);
    } else {
        EXPECT(onehop_fetch_add(dev, own, 3, pe) == before);
    }
}

/* Row 0 of `words` is for all PEs, and row 1 + n for PE n. */
__device__ void count_until_done(const probe_t &probe, uint32_t *words, const uint64_t *done, uint32_t *counts)
{
    uint32_t count = 0;
    do {
        for (int row = 0; row <= probe.dev.n_pes; row++)
            atomicAdd(words + row * 2 * N_PAIRS + counter_in(threadIdx.x), 1);
        count++;
        dawdle(20);
    } while (!onehop_test(probe.dev, done, ONEHOP_GE, probe.dev.n_pes) && onehop_dev_check(probe.dev) == ONEHOP_OK);
    counts[threadIdx.x] = count;
}

template <class T> __global__ void update_beside_counters(probe_t probe, T *words, uint64_t *done, uint32_t *counts)
{
    onehop_dev_t dev = probe.dev;
    if (blockIdx.x == 1)
        return count_until_done(probe, (uint32_t *)words, done, counts);
    T *shared = words + target_in(threadIdx.x), *own = shared + (1 + dev.pe) * 2 * N_PAIRS;
    for (int round = 0; round < ROUNDS; round++)
        for (int pe = 0; pe < dev.n_pes; pe++)
            update<T>(probe, shared, own, 3 * round, pe);
    __syncthreads();
    if (threadIdx.x < dev.n_pes)
        EXPECT_OK(onehop_signal(dev, done, ONEHOP_ADD, 1, threadIdx.x));
}

template <class T> static void beside_counters(test_t *t)
{
    const int n_words = (1 + t->n_pes) * 2 * N_PAIRS;
    T *words = symmetric_array<T>(t, n_words);
    uint64_t *done = symmetric_array<uint64_t>(t, 1);
    uint32_t *counts = device_array<uint32_t>(t, N_PAIRS), counted[N_PAIRS];
    probe_t probe = make_probe(t, THREADS);
    test_barrier(t);
    update_beside_counters<<<2, N_PAIRS, 0, t->stream>>>(probe, words, done, counts);
    CHECK_PROBE(t, probe, "atomics beside counters");
    test_barrier(t);
    test_download(t, counted, counts, sizeof counted);
    host_array<T> wanted(n_words);
    for (int row = 0; row <= t->n_pes; row++)
        for (int pair = 0; pair < N_PAIRS; pair++) {
            wanted[row * 2 * N_PAIRS + target_in(pair)] = 3 * ROUNDS * (row ? 1 : t->n_pes);
            memcpy(&wanted[row * 2 * N_PAIRS + counter_in(pair)], &counted[pair], sizeof(T));
        }
    CHECK_BYTES(t, words, wanted.data, wanted.bytes, "the words and the counters beside them");
}

__global__ void count(uint32_t *counter, int times)
{
    for (int i = 0; i < times; i++) {
        atomicAdd(counter, 1);
        dawdle(20);
    }
}

/* Nothing orders a PE's counting against its peer's calls. */
static void on_stream(test_t *t)
{
    const uint32_t times = 50, calls = 20, wanted[] = {calls, calls * times};
    uint32_t *words = symmetric_array<uint32_t>(t, 2);
    test_barrier(t);
    for (uint32_t i = 0; i < calls; i++) {
        CHECK_OK(
            onehop_atomic_on_stream(t->world, ONEHOP_ATOMIC_ADD, ONEHOP_U32, words, 1, 0, NULL, far_pe(t), t->stream));
        count<<<1, 1, 0, t->stream>>>(words + 1, times);
    }
    test_barrier(t);
    CHECK_BYTES(t, words, wanted, sizeof wanted, "the word and the counter beside it");
}

__global__ void update_once(probe_t probe, int *word, int pe)
{
    EXPECT_OK(onehop_set(probe.dev, word, 6, pe));
    EXPECT(onehop_fetch_xor(probe.dev, word, 3, pe) == 6);
}

/* The proxy locks, reads, writes and unlocks, at worst for each atomic. */
static void requests(test_t *t)
{
    int *word = symmetric_array<int>(t, 1);
    probe_t probe = make_probe(t, THREADS);
    uint64_t counted = count_on_nic(t, [&] { update_once<<<1, 1, 0, t->stream>>>(probe, word, far_pe(t)); }).requests;
    CHECK_PROBE(t, probe, "two atomics");
    CHECK(strcmp(onehop_network_mode(t->world), "proxy") == 0 ? counted == 4 || counted == 8 : counted == 2);
}

static const test_case_t cases[] = {
    {"int32", beside_counters<int32_t>, NULL, false},
    {"uint32", beside_counters<uint32_t>, NULL, false},
    {"float", beside_counters<float>, NULL, false},
    {"on_stream", on_stream, NULL, false},
    {"requests", requests, NULL, false},
};
TEST_MAIN(cases)
