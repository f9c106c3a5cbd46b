/* Tiles: TMA, its fallback, and what completes it. */
#include "transfers.cuh"

struct tiled : silent_mover {
    __device__ static void move(const probe_t &probe, const group_t &group, const call_t &c, const transfer_t &transfer)
    {
        __shared__ onehop_tile_request_t requests[MAX_GROUPS_A_BLOCK];
        onehop_tile_request_t *request = &requests[group.in_block];
        if (c.direction == GET) {
            EXPECT_OK(onehop_get_tile_nbi(c.dev, group.scope, c.local, c.remote, transfer.count, c.pe, request));
            EXPECT_OK(onehop_wait_tile(c.dev, group.scope, request));
        } else {
            EXPECT_OK(onehop_put_tile_nbi(c.dev, group.scope, c.remote, c.local, transfer.count, c.pe));
            EXPECT_OK(onehop_flush(c.dev, group.scope));
        }
    }
};

/* Each group's tile and request serve many transfers in turn, by TMA and not. */
static void aligned_and_not(test_t *t)
{
    for_each_shape_and_buffer(t, 1, [](plan_t &plan) {
        dice_t &dice = plan.dice;
        int max_vectors = plan.room() / 16 < 40 ? plan.room() / 16 : 40;
        for (int i = 0; i < (plan.memory == IN_SHARED ? 150 : 12); i++) {
            int bytes = 16 * dice.below(max_vectors), flaw = dice.below(8), skew = 1 + dice.below(15);
            plan.add(bytes + (flaw == 0) * skew, {(flaw == 1) * skew, 1}, {(flaw == 2) * skew, 1});
        }
        plan.add(0, {0, 1}, {0, 1});
        plan.add(plan.room(), {0, 1}, {0, 1});
        plan.run<tiled>();
    });
}

constexpr int TILE_WORDS = 64;

struct mailbox_t {
    alignas(16) uint32_t tile[TILE_WORDS];
    uint64_t ready, taken;
};

enum cover_t { BY_SIGNAL, BY_PUT_SIGNAL, BY_FENCE, BY_QUIET, BY_GROUP_QUIET, BY_BARRIER, BY_SPLIT_BARRIER, N_COVERS };

/* Completes the group's tile put, and returns once the previous PE's has arrived. */
__device__ void cover(const probe_t &probe, onehop_dev_t dev, const group_t &group, mailbox_t *box, uint64_t round)
{
    cover_t how = (cover_t)(round % N_COVERS);
    if (how == BY_BARRIER) {
        EXPECT_OK(onehop_barrier(dev, group.scope));
    } else if (how == BY_SPLIT_BARRIER) {
        EXPECT_OK(onehop_barrier_arrive(dev, group.scope));
        EXPECT_OK(onehop_barrier_wait(dev, group.scope));
    } else {
        if (how == BY_PUT_SIGNAL) {
            EXPECT_OK(onehop_put_signal(dev, group.scope, box, box, 0, &box->ready, ONEHOP_SET, round, probe.next));
        } else if (how == BY_GROUP_QUIET) {
            EXPECT_OK(onehop_quiet(dev, group.scope));
            if (group.rank == 0)
                EXPECT_OK(onehop_set(dev, &box->ready, round, probe.next));
        } else if (group.rank == 0 && how == BY_SIGNAL) {
            EXPECT_OK(onehop_signal(dev, &box->ready, ONEHOP_SET, round, probe.next));
        } else if (group.rank == 0) {
            EXPECT_OK(how == BY_FENCE ? onehop_fence(dev) : onehop_quiet(dev));
            EXPECT_OK(onehop_set(dev, &box->ready, round, probe.next));
        }
        EXPECT_OK(onehop_wait(dev, group.scope, &box->ready, ONEHOP_EQ, round));
    }
}

/* A tile goes round the ring through the same buffers in every round, and is read back by two gets in flight. */
__global__ void pipeline(probe_t probe, mailbox_t *boxes, int rounds)
{
    __shared__ __align__(16) uint32_t tiles[MAX_GROUPS_A_BLOCK][2][TILE_WORDS];
    __shared__ onehop_tile_request_t all_requests[MAX_GROUPS_A_BLOCK][2];
    group_t group(probe.scope);
    onehop_dev_t dev = onehop_channel(probe.dev, group.in_grid);
    mailbox_t *box = boxes + group.in_grid;
    uint32_t *out = tiles[group.in_block][0], *in = tiles[group.in_block][1];
    onehop_tile_request_t *requests = all_requests[group.in_block];
    for (int round = 1; round <= rounds; round++) {
        EXPECT_OK(onehop_wait(dev, group.scope, &box->taken, ONEHOP_EQ, round - 1));
        for (int i = group.rank; i < TILE_WORDS; i += group.size)
            out[i] = test_hash(dev.pe, round, group.in_grid * TILE_WORDS + i);
        if (round % N_COVERS != BY_GROUP_QUIET) {
            EXPECT_OK(onehop_put_tile_nbi(dev, group.scope, box->tile, out, sizeof box->tile, probe.next));
        } else { /* which must also complete what one thread began on its own */
            group.sync();
            if (group.rank == group.size - 1)
                EXPECT_OK(onehop_put_tile_nbi(dev, ONEHOP_THREAD, box->tile, out, sizeof box->tile, probe.next));
        }
        cover(probe, dev, group, box, round);

#pragma unroll 1
        for (int half = 0; half < 2; half++)
            EXPECT_OK(onehop_get_tile_nbi(dev, group.scope, in + half * TILE_WORDS / 2,
                                          box->tile + half * TILE_WORDS / 2, sizeof box->tile / 2, dev.pe,
                                          &requests[half]));
#pragma unroll 1
        for (int half = 1; half >= 0; half--)
            EXPECT_OK(onehop_wait_tile(dev, group.scope, &requests[half]));
        for (int i = group.rank; i < TILE_WORDS; i += group.size)
            EXPECT(in[i] == (uint32_t)test_hash(probe.previous, round, group.in_grid * TILE_WORDS + i));
        if (group.rank == 0)
            EXPECT_OK(onehop_signal(dev, &box->taken, ONEHOP_ADD, 1, probe.previous));
    }
}

static void with_signals(test_t *t)
{
    const int blocks = 2;
    for (const shape_t &shape : SHAPES) {
        mailbox_t *boxes = symmetric_array<mailbox_t>(t, blocks * groups_of(shape));
        probe_t probe = make_probe(t, shape);
        pipeline<<<blocks, shape.block, 0, t->stream>>>(probe, boxes, t->simulated ? 6 * N_COVERS : 300);
        CHECK_PROBE(t, probe, shape.name);
    }
}

static const test_case_t cases[] = {
    {"aligned_and_not", aligned_and_not, NULL, false},
    {"with_signals", with_signals, NULL, false},
};
TEST_MAIN(cases)
