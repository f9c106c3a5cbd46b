/* Runs a list of transfers, and compares both sides, guard bytes and all, with the same list done on the host. */
#ifndef TESTS_API_DEVICE_TRANSFERS_CUH
#define TESTS_API_DEVICE_TRANSFERS_CUH
#include "probe.cuh"

enum direction_t { PUT, GET };
enum memory_t { IN_DEVICE, IN_SHARED, ON_STACK };
static const direction_t DIRECTIONS[] = {PUT, GET};
static const memory_t MEMORIES[] = {IN_DEVICE, IN_SHARED, ON_STACK};

constexpr int GUARD = 16, SHARED_BYTES = 16 << 10, STACK_BYTES = 256, TRANSFER_BLOCKS = 2;

/* One side of a transfer: where its first element is in the slot, in bytes, and the step to the next, in elements. */
struct side_t {
    int first, stride;
};

/* It has a slot to itself, at the same place in the local buffer and in the symmetric one. */
struct transfer_t {
    int slot, slot_bytes;
    int count;
    side_t local, remote;
    int form; /* random; chooses among calls that do the same */
};

/* What a mover gets. */
struct call_t {
    onehop_dev_t dev;
    direction_t direction;
    char *local, *remote; /* the first elements */
    uint64_t *signal;
    int pe;
};

/* Every PE is the target of one PE in each slot, and of itself in some. */
__host__ __device__ inline int peer_of(int pe, int n_pes, int transfer)
{
    return (pe + 1 + transfer) % n_pes;
}

/* No synchronisation surrounds the call: the library's own must be enough. */
template <class Mover>
__global__ void run_transfers(probe_t probe, const transfer_t *transfers, int n_transfers, direction_t direction,
                              memory_t memory, char *local, char *symmetric, uint64_t *signal)
{
    __shared__ uint4 shared[SHARED_BYTES / sizeof(uint4)];
    uint4 stack[STACK_BYTES / sizeof(uint4)];
    group_t group(probe.scope);
    onehop_dev_t dev = onehop_channel(probe.dev, group.in_grid);
    uint4 *staging = memory == ON_STACK ? stack : shared + group.in_block * (SHARED_BYTES / 16 / group.n_in_block);
    for (int i = group.in_grid; i < n_transfers; i += group.n_in_grid) {
        transfer_t transfer = transfers[i];
        uint4 *slot = (uint4 *)(local + transfer.slot);
        int vectors = memory == IN_DEVICE ? 0 : transfer.slot_bytes / 16;
        int first = memory == ON_STACK ? 0 : group.rank, step = memory == ON_STACK ? 1 : group.size;
        for (int v = first; v < vectors; v += step)
            staging[v] = slot[v];
        call_t call = {dev,
                       direction,
                       (char *)(memory == IN_DEVICE ? slot : staging) + transfer.local.first,
                       symmetric + transfer.slot + transfer.remote.first,
                       signal,
                       peer_of(dev.pe, dev.n_pes, i)};
        Mover::move(probe, group, call, transfer);
        bool writes_back = memory != ON_STACK || group.rank == transfer.form % group.size;
        for (int v = first; v < vectors && writes_back; v += step)
            slot[v] = staging[v];
    }
}

struct plan_t {
    static constexpr int MAX_TRANSFERS = 20000;
    test_t *t;
    const shape_t &shape;
    direction_t direction;
    memory_t memory;
    int element;
    dice_t dice;
    host_array<transfer_t> transfers{MAX_TRANSFERS};
    int n_transfers = 0, bytes = 0;

    plan_t(test_t *t, const shape_t &shape, direction_t direction, memory_t memory, int element = 1)
        : t(t), shape(shape), direction(direction), memory(memory),
          element(element), dice{test_hash(&shape - SHAPES + t->seed * N_SHAPES, direction * 4 + memory, element)}
    {
    }

    /* The longest span of a side that fits a slot in any alignment. */
    int room() const
    {
        int slot = memory == ON_STACK ? STACK_BYTES : memory == IN_SHARED ? SHARED_BYTES / groups_of(shape) : 20000;
        return slot / 16 * 16 - 2 * GUARD - 16;
    }

    int span(int count, int stride) const
    {
        return count ? ((count - 1) * abs(stride) + 1) * element : 0;
    }

    /* A side is given as its misalignment and stride. */
    void add(int count, side_t local, side_t remote)
    {
        int slot_bytes = 0;
        side_t *sides[] = {&local, &remote};
        for (side_t *side : sides) {
            int length = span(count, side->stride), end = (GUARD + side->first + length + GUARD + 15) / 16 * 16;
            CHECK(length <= room());
            side->first += GUARD + (side->stride < 0 && count ? length - element : 0);
            slot_bytes = end > slot_bytes ? end : slot_bytes;
        }
        CHECK(n_transfers < MAX_TRANSFERS);
        transfers[n_transfers++] = {bytes, slot_bytes, count, local, remote, dice.below(1 << 20)};
        bytes += slot_bytes;
    }

    enum { LOCAL_DATA, SYMMETRIC_DATA };

    /* Does what every PE's transfers do to this PE's two buffers. */
    void predict(char *local, char *symmetric) const
    {
        host_array<char> source(bytes);
        for (int pe = 0; pe < t->n_pes; pe++) {
            test_fill(source.data, bytes, pe, dice.seed + (direction == PUT ? LOCAL_DATA : SYMMETRIC_DATA));
            for (int i = 0; i < n_transfers; i++) {
                if (direction == PUT ? peer_of(pe, t->n_pes, i) != t->pe : peer_of(t->pe, t->n_pes, i) != pe)
                    continue;
                const transfer_t &transfer = transfers[i];
                side_t to = direction == PUT ? transfer.remote : transfer.local;
                side_t from = direction == PUT ? transfer.local : transfer.remote;
                for (int k = 0; k < transfer.count; k++)
                    memcpy((direction == PUT ? symmetric : local) + transfer.slot + to.first + k * to.stride * element,
                           source.data + transfer.slot + from.first + k * from.stride * element, element);
            }
        }
    }

    template <class Mover> void run() const
    {
        char what[128];
        const char *const memory_names[] = {"device", "shared", "stack"};
        snprintf(what, sizeof what, "%s of %d-byte elements in %s memory by %s", direction == PUT ? "put" : "get",
                 element, memory_names[memory], shape.name);
        size_t arena_used = t->arena_used;
        host_array<char> local(bytes), symmetric(bytes);
        test_fill(local.data, bytes, t->pe, dice.seed + LOCAL_DATA);
        test_fill(symmetric.data, bytes, t->pe, dice.seed + SYMMETRIC_DATA);
        char *device_local = device_array<char>(t, bytes), *heap = symmetric_array<char>(t, bytes + sizeof(uint64_t));
        uint64_t *signal = (uint64_t *)(heap + bytes);
        transfer_t *list = device_array<transfer_t>(t, n_transfers);
        probe_t probe = make_probe(t, shape);
        test_upload(t, device_local, local.data, bytes);
        test_upload(t, heap, symmetric.data, bytes);
        test_upload(t, list, transfers.data, n_transfers * sizeof *list);
        test_barrier(t);
        run_transfers<Mover><<<TRANSFER_BLOCKS, shape.block, 0, t->stream>>>(probe, list, n_transfers, direction,
                                                                             memory, device_local, heap, signal);
        CHECK_OK(onehop_quiet_on_stream(t->world, t->stream));
        CHECK_PROBE(t, probe, what);
        test_barrier(t);

        predict(local.data, symmetric.data);
        CHECK_BYTES(t, device_local, local.data, bytes, what);
        CHECK_BYTES(t, heap, symmetric.data, bytes, what);
        uint64_t n_signals = 0;
        for (int i = 0; i < n_transfers; i++)
            n_signals += direction == PUT && Mover::signals(transfers[i]);
        CHECK_THAT(test_read_word(t, signal) == n_signals, "%s: the count of signals is wrong", what);
        CHECK_OK(onehop_free(t->world, heap));
        t->arena_used = arena_used;
    }
};

struct silent_mover {
    static bool signals(const transfer_t &)
    {
        return false;
    }
};

template <class Body> void for_each_shape_and_buffer(test_t *t, int element, Body body)
{
    for (const shape_t &shape : SHAPES)
        for (direction_t direction : DIRECTIONS)
            for (memory_t memory : MEMORIES) {
                plan_t plan(t, shape, direction, memory, element);
                body(plan);
            }
}

#endif
