/* A seeded random sequence of calls, against a plain model of all heaps. Barriers divide it into epochs. In an epoch a
 * cell has readers, or one writer, or adders, so the outcome does not depend on timing. TEST_SEED picks another one. */
#include "probe.cuh"

constexpr int CELL_BYTES = 192, CELL_WORDS = CELL_BYTES / 8, N_CELLS = 64, HEAP_BYTES = N_CELLS * CELL_BYTES;
constexpr int BLOCK_THREADS = 70, CALLS_AN_EPOCH = 12, EPOCHS_A_KERNEL = 5;

enum kind_t { PUT, PUT_SIGNAL, PUT_STRIDED, GET, GET_STRIDED, STORE, LOAD, ADD, SIGNAL, SWAP, FETCH_XOR, N_KINDS };

/* The local side is in the caller's own heap, so that later calls carry each result on. */
struct call_t {
    kind_t kind;
    onehop_scope_t scope;
    int thread; /* its group makes the call */
    int pe;
    int local, remote, signal; /* offsets */
    int count, stride;
    uint64_t value;
};

__device__ void make_call(const probe_t &probe, const call_t &call, char *heap)
{
    int width = group_width(call.scope, BLOCK_THREADS), first_thread = call.thread / width * width;
    if ((int)threadIdx.x / width != call.thread / width)
        return;
    onehop_dev_t dev = onehop_channel(probe.dev, first_thread);
    char *local = heap + call.local, *remote = heap + call.remote;
    uint64_t *local_word = (uint64_t *)local, *remote_word = (uint64_t *)remote;
    switch (call.kind) {
    case PUT:
        return EXPECT_OK(onehop_put_nbi(dev, call.scope, remote, local, call.count, call.pe));
    case PUT_SIGNAL:
        return EXPECT_OK(onehop_put_signal(dev, call.scope, remote, local, call.count, (uint64_t *)(heap + call.signal),
                                           ONEHOP_ADD, call.value, call.pe));
    case PUT_STRIDED:
        return EXPECT_OK(
            onehop_put_strided(dev, call.scope, (short *)remote, (short *)local, call.stride, 1, call.count, call.pe));
    case GET:
        return EXPECT_OK(onehop_get_nbi(dev, call.scope, local, remote, call.count, call.pe));
    case GET_STRIDED:
        return EXPECT_OK(
            onehop_get_strided(dev, call.scope, (short *)local, (short *)remote, 1, call.stride, call.count, call.pe));
    case STORE:
        return EXPECT_OK(onehop_store(dev, remote_word, *local_word, call.pe));
    case LOAD:
        *local_word = onehop_load(dev, remote_word, call.pe);
        return;
    case ADD:
        return EXPECT_OK(onehop_add(dev, remote_word, *local_word, call.pe));
    case SIGNAL:
        return EXPECT_OK(onehop_signal(dev, remote_word, ONEHOP_SET, call.value, call.pe));
    case SWAP:
        *local_word = onehop_swap(dev, remote_word, call.value, call.pe);
        return;
    default:
        *local_word = onehop_fetch_xor(dev, remote_word, call.value, call.pe);
    }
}

__global__ void make_calls(probe_t probe, const call_t *calls, char *heap)
{
    for (int epoch = 0; epoch < EPOCHS_A_KERNEL; epoch++) {
        for (int i = 0; i < CALLS_AN_EPOCH; i++)
            make_call(probe, *calls++, heap);
        __syncthreads();
        if (threadIdx.x == 0)
            EXPECT_OK(onehop_quiet_all(probe.dev));
        EXPECT_OK(onehop_barrier(probe.dev, ONEHOP_BLOCK));
    }
}

struct model_t {
    enum use_t : char { UNUSED, READ, WRITTEN, ADDED_TO };
    int n_pes;
    dice_t dice;
    host_array<char> heaps;
    host_array<use_t> uses;

    model_t(int n_pes, uint64_t seed) : n_pes(n_pes), dice{seed}, heaps(n_pes * HEAP_BYTES), uses(n_pes * N_CELLS)
    {
        test_fill(heaps.data, heaps.bytes, 0, seed);
    }

    char *heap(int pe) const
    {
        return heaps.data + pe * HEAP_BYTES;
    }

    /* The offset of a cell that can take this use. */
    int take_cell(int pe, use_t use)
    {
        for (int i = 0, start = dice.below(N_CELLS); i < N_CELLS; i++) {
            int cell = (start + i) % N_CELLS;
            use_t &present = uses[pe * N_CELLS + cell];
            if (present == UNUSED || (present == use && use != WRITTEN)) {
                present = use;
                return cell * CELL_BYTES;
            }
        }
        test_fail(__FILE__, __LINE__, "this seed needs more than %d cells", N_CELLS);
    }

    call_t draw(int caller)
    {
        call_t call = {};
        kind_t kind = call.kind = (kind_t)dice.below(N_KINDS);
        call.thread = dice.below(BLOCK_THREADS);
        call.pe = dice.below(n_pes);
        call.value = dice.bits();
        bool gets = kind == GET || kind == GET_STRIDED || kind == LOAD;
        call.local = take_cell(caller, gets || kind == SWAP || kind == FETCH_XOR ? WRITTEN : READ);
        call.remote = take_cell(call.pe, gets ? READ : kind == ADD ? ADDED_TO : WRITTEN);
        if (kind == PUT_SIGNAL)
            call.signal = take_cell(call.pe, ADDED_TO);
        if (kind >= STORE) {
            call.local += 8 * dice.below(CELL_WORDS);
            call.remote += kind == ADD ? 0 : 8 * dice.below(CELL_WORDS);
            return call;
        }
        call.scope = (onehop_scope_t)dice.below(3);
        if (kind == PUT_STRIDED || kind == GET_STRIDED) {
            call.stride = (1 + dice.below(3)) * (dice.below(2) ? 1 : -1);
            call.count = dice.below(CELL_BYTES / 2 / 3);
            call.remote += call.stride < 0 ? CELL_BYTES - 2 : 0;
        } else {
            call.count = dice.below(CELL_BYTES + 1);
            call.local += dice.below(CELL_BYTES - call.count + 1);
            call.remote += dice.below(CELL_BYTES - call.count + 1);
        }
        return call;
    }

    void apply(int caller, const call_t &call)
    {
        char *local = heap(caller) + call.local, *remote = heap(call.pe) + call.remote;
        kind_t kind = call.kind;
        if (kind == PUT || kind == PUT_SIGNAL)
            memcpy(remote, local, call.count);
        if (kind == PUT_SIGNAL)
            *(uint64_t *)(heap(call.pe) + call.signal) += call.value;
        if (kind == GET)
            memcpy(local, remote, call.count);
        for (int i = 0; i < call.count && kind == PUT_STRIDED; i++)
            memcpy(remote + 2 * i * call.stride, local + 2 * i, 2);
        for (int i = 0; i < call.count && kind == GET_STRIDED; i++)
            memcpy(local + 2 * i, remote + 2 * i * call.stride, 2);
        if (kind < STORE)
            return;
        uint64_t &near = *(uint64_t *)local, &far = *(uint64_t *)remote;
        if (kind == LOAD || kind == SWAP || kind == FETCH_XOR)
            near = far;
        if (kind == STORE)
            far = near;
        if (kind == ADD)
            far += near;
        if (kind == SIGNAL || kind == SWAP)
            far = call.value;
        if (kind == FETCH_XOR)
            far ^= call.value;
    }

    /* Plays an epoch of all PEs, and gives the calls of one. */
    void play_epoch(int pe, call_t *calls)
    {
        memset(uses.data, UNUSED, uses.bytes);
        for (int i = 0; i < CALLS_AN_EPOCH; i++)
            for (int caller = 0; caller < n_pes; caller++) {
                call_t call = draw(caller);
                apply(caller, call);
                if (caller == pe)
                    calls[i] = call;
            }
    }
};

static void against_the_model(test_t *t)
{
    model_t model(t->n_pes, 1 + t->seed);
    call_t calls[EPOCHS_A_KERNEL][CALLS_AN_EPOCH];
    call_t *on_device = device_array<call_t>(t, EPOCHS_A_KERNEL * CALLS_AN_EPOCH);
    char *heap = symmetric_array<char>(t, HEAP_BYTES);
    probe_t probe = make_probe(t, BLOCK);
    test_upload(t, heap, model.heap(t->pe), HEAP_BYTES);
    for (int kernel = 0; kernel < (t->on_simulated_network ? 80 : 400); kernel++) {
        for (call_t *epoch : calls)
            model.play_epoch(t->pe, epoch);
        test_upload(t, on_device, calls, sizeof calls);
        test_barrier(t);
        make_calls<<<1, BLOCK_THREADS, 0, t->stream>>>(probe, on_device, heap);
        char what[32];
        snprintf(what, sizeof what, "kernel %d", kernel);
        CHECK_PROBE(t, probe, what);
        CHECK_BYTES(t, heap, model.heap(t->pe), HEAP_BYTES, what);
    }
}

static const test_case_t cases[] = {{"against_the_model", against_the_model, NULL, false}};
TEST_MAIN(cases)
