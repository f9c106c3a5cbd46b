/* Message passing: who sees a signal sees the data, by every way to send and every way to wait. */
#include "probe.cuh"

constexpr int PAYLOAD_WORDS = 37;

struct mailbox_t {
    uint32_t payload[PAYLOAD_WORDS];
    alignas(128) uint64_t ready; /* on another cache line than the payload, which then stays cached */
    uint64_t taken;
};

enum sender_t { PUT_SIGNAL, PUT_SIGNAL_NBI, PUT_NBI, STORES, POINTER, FENCE, QUIET, QUIET_ALL, N_SENDERS };
enum receiver_t { WAIT, TEST, WAIT_ALL, WAIT_ANY, WAIT_SOME, N_RECEIVERS };
constexpr int N_SIGNAL_OPS = 3; /* an add, then two sets */
static_assert(N_SENDERS % N_RECEIVERS != 0, "the rounds must go through every pair");

__device__ void send(const probe_t &probe, onehop_dev_t dev, const group_t &group, mailbox_t *box,
                     const uint32_t *letter, uint64_t round)
{
    sender_t how = (sender_t)(round % N_SENDERS);
    onehop_signal_op_t op = round % N_SIGNAL_OPS ? ONEHOP_SET : ONEHOP_ADD;
    uint64_t value = op == ONEHOP_SET ? round : 1;
    size_t bytes = sizeof box->payload;
    int pe = probe.next;
    if (how == PUT_SIGNAL) {
        EXPECT_OK(onehop_put_signal(dev, group.scope, box->payload, letter, bytes, &box->ready, op, value, pe));
        return;
    }
    if (how == PUT_SIGNAL_NBI) {
        EXPECT_OK(onehop_put_signal_nbi(dev, group.scope, box->payload, letter, bytes, &box->ready, op, value, pe));
        return;
    }
    if (how == STORES || how == POINTER) {
        for (int i = group.rank; i < PAYLOAD_WORDS; i += group.size)
            if (how == STORES || !onehop_ptr(dev, box, pe))
                EXPECT_OK(onehop_store(dev, box->payload + i, letter[i], pe));
            else
                onehop_ptr(dev, box, pe)->payload[i] = letter[i];
        group.sync();
    } else {
        EXPECT_OK(onehop_put_nbi(dev, group.scope, box->payload, letter, bytes, pe));
    }
    if (group.rank != group.size - 1) /* any thread that has synchronised with the writers may signal */
        return;
    if (how < FENCE) {
        EXPECT_OK(onehop_signal(dev, &box->ready, op, value, pe));
    } else {
        EXPECT_OK(how == FENCE ? onehop_fence(dev) : how == QUIET ? onehop_quiet(dev) : onehop_quiet_all(dev));
        EXPECT_OK(onehop_set(dev, &box->ready, round, pe));
    }
}

__device__ void receive(const probe_t &probe, onehop_dev_t dev, const group_t &group, const uint64_t *ready,
                        uint64_t round, size_t *indices)
{
    size_t found;
    switch (round % N_RECEIVERS) {
    case WAIT:
        EXPECT_OK(onehop_wait(dev, group.scope, ready, ONEHOP_EQ, round));
        break;
    case TEST:
        for (int turn = 1; !onehop_test(dev, ready, ONEHOP_GE, round); turn++)
            if (turn % 1024 == 0 && onehop_dev_check(dev) != ONEHOP_OK)
                break;
        break;
    case WAIT_ALL:
        EXPECT_OK(onehop_wait_all(dev, group.scope, ready, 1, ONEHOP_GT, round - 1));
        break;
    case WAIT_ANY:
        EXPECT_OK(onehop_wait_any(dev, group.scope, ready, 1, ONEHOP_NE, round - 1, &found));
        break;
    default:
        EXPECT_OK(onehop_wait_some(dev, group.scope, ready, 1, ONEHOP_GE, round, indices, &found));
    }
}

/* The payload is read with plain loads just before the next may be sent, so a missing acquire finds it in the cache. */
__global__ void pass_messages(probe_t probe, mailbox_t *boxes, int rounds)
{
    __shared__ uint32_t letters[MAX_GROUPS_A_BLOCK][PAYLOAD_WORDS];
    __shared__ size_t indices[MAX_GROUPS_A_BLOCK];
    group_t group(probe.scope);
    onehop_dev_t dev = onehop_channel(probe.dev, group.in_grid);
    mailbox_t *box = boxes + group.in_grid;
    uint32_t *letter = letters[group.in_block];
    for (int round = 1; round <= rounds; round++) {
        EXPECT_OK(onehop_flush(dev, group.scope));
        uint32_t mine = test_hash(dev.pe, round, group.in_grid),
                 theirs = test_hash(probe.previous, round, group.in_grid);
        for (int i = group.rank; i < PAYLOAD_WORDS; i += group.size)
            letter[i] = mine + i;
        EXPECT_OK(onehop_wait(dev, group.scope, &box->taken, ONEHOP_EQ, round - 1));
        send(probe, dev, group, box, letter, round);
        receive(probe, dev, group, &box->ready, round, indices + group.in_block);
        for (int i = group.size - 1 - group.rank; i < PAYLOAD_WORDS; i += group.size)
            EXPECT(box->payload[i] == theirs + i);
        group.sync();
        if (group.rank == 0)
            EXPECT_OK(onehop_signal(dev, &box->taken, ONEHOP_SET, round, probe.previous));
    }
}

static void message_passing(test_t *t)
{
    for (const shape_t &shape : SHAPES) {
        const int every_combination = N_SENDERS * N_RECEIVERS * N_SIGNAL_OPS;
        int rounds = t->simulated ? every_combination : shape.scope == ONEHOP_THREAD ? 400 : 8000;
        int blocks = t->simulated || shape.scope == ONEHOP_THREAD ? 1 : 8;
        mailbox_t *boxes = symmetric_array<mailbox_t>(t, blocks * groups_of(shape));
        probe_t probe = make_probe(t, shape);
        pass_messages<<<blocks, shape.block, 0, t->stream>>>(probe, boxes, rounds);
        CHECK_PROBE(t, probe, shape.name);
    }
}

/* Block 0 sends, with all its warps at work. Block 1 looks first at the end, which the signalling thread did not send.
 */
__global__ void pass_long_messages(probe_t probe, mailbox_t *box, uint32_t *inbox, uint32_t *letter, int length,
                                   int rounds)
{
    onehop_dev_t dev = onehop_channel(probe.dev, blockIdx.x);
    for (int round = 1; round <= rounds; round++) {
        if (blockIdx.x == 0) {
            for (int i = threadIdx.x; i < length; i += blockDim.x)
                letter[i] = test_hash(dev.pe, round, 0) + i;
            EXPECT_OK(onehop_wait(dev, ONEHOP_BLOCK, &box->taken, ONEHOP_EQ, round - 1));
            EXPECT_OK(onehop_put_signal(dev, ONEHOP_BLOCK, inbox, letter, length * sizeof *letter, &box->ready,
                                        ONEHOP_SET, round, probe.next));
        } else if (threadIdx.x < 32) {
            EXPECT_OK(onehop_wait(dev, ONEHOP_WARP, &box->ready, ONEHOP_EQ, round));
            for (int i = length - 1 - threadIdx.x; i >= 0; i -= 32)
                EXPECT(inbox[i] == (uint32_t)(test_hash(probe.previous, round, 0) + i));
            __syncwarp();
            if (threadIdx.x == 0)
                EXPECT_OK(onehop_signal(dev, &box->taken, ONEHOP_SET, round, probe.previous));
        }
    }
}

static void long_messages(test_t *t)
{
    const int threads = 512, length = 16 * threads;
    mailbox_t *box = symmetric_array<mailbox_t>(t, 1);
    uint32_t *inbox = symmetric_array<uint32_t>(t, length), *letter = device_array<uint32_t>(t, length);
    probe_t probe = make_probe(t, BLOCK);
    pass_long_messages<<<2, threads, 0, t->stream>>>(probe, box, inbox, letter, length, t->simulated ? 50 : 4000);
    CHECK_PROBE(t, probe, "long messages");
}

/* Every group of every PE adds to one word. A step above 2^32 shows that all 64 bits travel. */
constexpr uint64_t STEP = (1ull << 32) + 1;

__global__ void gather(probe_t probe, uint64_t *pieces, uint64_t *arrived)
{
    group_t group(probe.scope);
    onehop_dev_t dev = onehop_channel(probe.dev, group.in_grid);
    int mine = dev.pe * group.n_in_grid + group.in_grid, n_pieces = dev.n_pes * group.n_in_grid;
    for (int pe = 0; pe < dev.n_pes; pe++) {
        uint64_t piece = test_hash(mine, pe, 0);
        EXPECT_OK(
            onehop_put_signal(dev, group.scope, pieces + mine, &piece, sizeof piece, arrived, ONEHOP_ADD, STEP, pe));
    }
    uint64_t seen;
    EXPECT_OK(onehop_wait(dev, group.scope, arrived, ONEHOP_GE, n_pieces * STEP, &seen));
    EXPECT(seen == n_pieces * STEP);
    for (int i = group.rank; i < n_pieces; i += group.size)
        EXPECT(pieces[i] == test_hash(i, dev.pe, 0));
}

static void many_senders(test_t *t)
{
    const int blocks = 3;
    for (const shape_t &shape : SHAPES) {
        uint64_t *words = symmetric_array<uint64_t>(t, 1 + t->n_pes * blocks * groups_of(shape));
        probe_t probe = make_probe(t, shape);
        gather<<<blocks, shape.block, 0, t->stream>>>(probe, words + 1, words);
        CHECK_PROBE(t, probe, shape.name);
    }
}

static const test_case_t cases[] = {
    {"message_passing", message_passing, NULL, false},
    {"long_messages", long_messages, NULL, false},
    {"many_senders", many_senders, NULL, false},
};
TEST_MAIN(cases)
