/* Two blocks share a queue and order nothing between themselves, so the library must order what one leaves to the
 * other. Their flags are relaxed, and only set the scene for --check. */
#include "network.cuh"

constexpr int WORDS = 64, ROUNDS = 20, LETTERS = OH_POOL_SLOTS + 1;

struct letter_t {
    uint32_t words[WORDS];
};

__device__ void fill(letter_t *letter, int number)
{
    for (int i = 0; i < WORDS; i++)
        letter->words[i] = test_hash(number, i, 0);
}

__device__ void await_cue(const onehop_dev_t &dev, const volatile int *cue, int value)
{
    for (int turn = 1; *cue != value; turn++)
        if (turn % 1024 == 0 && onehop_dev_check(dev) != ONEHOP_OK)
            break;
}

/* Block 1 is the one that sees each put's completion, after which block 0 overwrites the source. */
__global__ void complete_for_another(probe_t probe, letter_t *inbox, letter_t *source, volatile int *cue, int pe)
{
    const onehop_dev_t dev = onehop_channel(probe.dev, blockIdx.x);
    for (int round = 0; round < ROUNDS; round++) {
        if (blockIdx.x == 0) {
            fill(source, round);
            EXPECT_OK(onehop_put_nbi(dev, ONEHOP_THREAD, inbox + round, source, sizeof *source, pe));
            cue[0] = round + 1;
            await_cue(dev, cue + 1, round + 1);
            EXPECT_OK(onehop_flush(dev, ONEHOP_THREAD));
        } else {
            await_cue(dev, cue, round + 1);
            EXPECT_OK(onehop_flush(dev, ONEHOP_THREAD));
            cue[1] = round + 1;
        }
    }
}

/* Block 0 borrows each chunk of the staging pool once, so block 1 gets one that it has given back. */
__global__ void borrow_after_another(probe_t probe, letter_t *inbox, letter_t *, volatile int *cue, int pe)
{
    const onehop_dev_t dev = onehop_channel(probe.dev, blockIdx.x);
    if (blockIdx.x == 1)
        await_cue(dev, cue, 1);
    for (int number = blockIdx.x * (LETTERS - 1); number < LETTERS - 1 + (int)blockIdx.x; number++) {
        letter_t letter;
        fill(&letter, number);
        EXPECT_OK(onehop_put_nbi(dev, ONEHOP_THREAD, inbox + number, &letter, sizeof letter, pe));
    }
    cue[blockIdx.x] = 1;
}

/* A post's own fence may have GPU scope, which does not show the NIC a store to host memory. */
__global__ void fill_and_put(probe_t probe, letter_t *inbox, letter_t *source, volatile int *, int pe)
{
    for (int round = 0; round < ROUNDS && blockIdx.x == 0; round++) {
        fill(source, round);
        EXPECT_OK(onehop_put_nbi(probe.dev, ONEHOP_THREAD, inbox + round, source, sizeof *source, pe));
        EXPECT_OK(onehop_flush(probe.dev, ONEHOP_THREAD));
    }
}

template <class Kernel> static void send_letters(test_t *t, Kernel kernel, int count, letter_t *source = nullptr)
{
    letter_t *inbox = symmetric_array<letter_t>(t, count + 1);
    probe_t probe = make_probe(t, THREADS);
    int *cue = device_array<int>(t, 2);
    if (t->pe == 0)
        kernel<<<2, 1, 0, t->stream>>>(probe, inbox, source ? source : inbox + count, cue, far_pe(t));
    CHECK_OK(onehop_barrier_on_stream(t->world, t->stream));
    CHECK_PROBE(t, probe, "the letters");
    if (far_pe(t) != 0)
        return;
    host_array<letter_t> expected(count);
    for (int number = 0; number < count; number++)
        for (int i = 0; i < WORDS; i++)
            expected[number].words[i] = test_hash(number, i, 0);
    CHECK_BYTES(t, inbox, expected.data, expected.bytes, "the letters");
}

static void completion(test_t *t)
{
    send_letters(t, complete_for_another, ROUNDS);
}

static void staging_chunk(test_t *t)
{
    send_letters(t, borrow_after_another, LETTERS);
}

static void host_source(test_t *t)
{
    letter_t *source;
    CHECK_CUDA(cudaHostAlloc((void **)&source, sizeof *source, cudaHostAllocMapped));
    CHECK_OK(onehop_register(t->world, source, sizeof *source));
    send_letters(t, fill_and_put, ROUNDS, source);
    CHECK_OK(onehop_unregister(t->world, source));
    CHECK_CUDA(cudaFreeHost(source));
}

static const test_case_t cases[] = {
    {"host_source", host_source, NULL, false},
    {"completion", completion, "queues=1", false},
    {"staging_chunk", staging_chunk, "queues=1", false},
};
TEST_MAIN(cases)
