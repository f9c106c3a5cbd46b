/* Every type and operation, element by element, with the toolkit's host conversions. */
#ifndef TESTS_API_COLLECTIVES_REFERENCE_CUH
#define TESTS_API_COLLECTIVES_REFERENCE_CUH
#include "sums.cuh"

#include "device/collective/layout.h"

#include <cuda_fp8.h>
#include <type_traits>

constexpr onehop_op_t OPERATIONS[] = {ONEHOP_SUM, ONEHOP_MIN, ONEHOP_MAX, ONEHOP_PROD};

template <class Body> auto with_type(onehop_dtype_t dtype, Body body)
{
    switch (dtype) {
    case ONEHOP_BF16:
        return body(__nv_bfloat16());
    case ONEHOP_FP16:
        return body(__half());
    case ONEHOP_FP32:
        return body(float());
    case ONEHOP_FP64:
        return body(double());
    case ONEHOP_FP8_E4M3:
        return body(__nv_fp8_e4m3());
    case ONEHOP_I32:
        return body(int32_t());
    case ONEHOP_I64:
        return body(int64_t());
    case ONEHOP_U32:
        return body(uint32_t());
    case ONEHOP_I8:
        return body(int8_t());
    case ONEHOP_U8:
        return body(uint8_t());
    case ONEHOP_I16:
        return body(int16_t());
    case ONEHOP_U16:
        return body(uint16_t());
    default:
        return body(uint64_t());
    }
}

template <class T> using wide = std::conditional_t<std::is_class_v<T>, float, T>;

/* Some words of 32 bits are those that the Lamport protocol must escape, or zeros of either sign. Half of them lie in
 * the same place on all PEs, so that results have them too. Returns whether `word` is one. */
static inline bool special_word(int pe, size_t index, int call, uint32_t *word)
{
    const uint32_t words[] = {~0u, ~1u, ~OH_LAMPORT_KEY, ~OH_LAMPORT_KEY ^ 1};
    const uint64_t own = test_hash(pe, index, ~call), shared = test_hash(~0ull, index, ~call);
    *word = shared % 128 == 0 ? (uint32_t)own & 0x80008000 : words[(shared % 32 == 0 ? shared : own) >> 62];
    return shared % 32 == 0 || own % 128 == 0;
}

/* One in 32 has all bits set, which is the sentinel, a NaN or -1. FP8 sums reach saturation. */
template <class T> T element_of(int pe, size_t index, int call)
{
    uint64_t hash = test_hash(pe, index, call), ones = ~0ull;
    T value;
    if (hash >> 59 == 0 && (std::is_integral_v<T> || (size_t)pe == index % 16))
        memcpy((void *)&value, &ones, sizeof value);
    else if constexpr (std::is_integral_v<T>)
        value = (T)hash;
    else
        value = (T)(wide<T>)ldexp((double)(int32_t)hash / 3, (int)(hash >> 32 & 15) - (sizeof(T) == 1 ? 36 : 37));
    for (size_t byte = 0, at = index * sizeof value; byte < sizeof value; byte += 4)
        if (uint32_t word; special_word(pe, (at + byte) / 4, call, &word))
            memcpy((char *)&value + byte, (char *)&word + at % 4, sizeof value < 4 ? sizeof value : 4);
    return value;
}

template <class W> W combined(onehop_op_t op, W a, W b)
{
    if (op == ONEHOP_MIN || op == ONEHOP_MAX)
        return a != a || b != b ? a + b : (op == ONEHOP_MIN ? b < a : b > a) ? b : a;
    if constexpr (std::is_integral_v<W>)
        return (W)(op == ONEHOP_AND   ? a & b
                   : op == ONEHOP_OR  ? a | b
                   : op == ONEHOP_XOR ? a ^ b
                   : op == ONEHOP_SUM ? (uint64_t)a + (uint64_t)b
                                      : (uint64_t)a * (uint64_t)b);
    else
        return op == ONEHOP_SUM ? a + b : a * b;
}

constexpr int MAX_PES = 40;

/* The order in which a team reduces. */
struct order_t {
    int n_pes, domains[MAX_PES];  /* the first PE of each one's */
    bool rounds_partials = false; /* of a sum, as option partial_sums=16-bit does */

    /* For a team in one NVLink domain. */
    explicit order_t(int size) : n_pes(size), domains()
    {
        CHECK(n_pes <= MAX_PES);
    }

    /* Collective. */
    explicit order_t(test_t *t) : n_pes(t->n_pes), domains()
    {
        int *posted = (int *)test_symmetric_memory(t, sizeof domains), first = 0;
        CHECK(n_pes <= MAX_PES);
        while (!onehop_peer_ptr(t->world, posted, first))
            first++;
        test_upload(t, posted + t->pe, &first, sizeof first);
        /* On separate rails some puts are refused, but each reaches some PE of every domain. */
        for (int pe = 0; pe < n_pes; pe++)
            if (pe != t->pe &&
                onehop_put_on_stream(t->world, posted + t->pe, posted + t->pe, sizeof first, pe, t->stream))
                CHECK_THAT(strstr(onehop_last_error(), "rails are separate"), "%s", onehop_last_error());
        test_barrier(t);
        for (int pe = 0, seen[MAX_PES]; pe < n_pes; pe++) {
            if (!onehop_peer_ptr(t->world, posted, pe))
                continue;
            test_download(t, seen, onehop_peer_ptr(t->world, posted, pe), sizeof seen);
            for (int sender = 0; sender < n_pes; sender++)
                domains[sender] |= seen[sender];
        }
    }

    template <class T> T reduce(onehop_op_t op, size_t index, int call) const
    {
        const bool averages = op == ONEHOP_AVG;
        op = averages ? ONEHOP_SUM : op;
        wide<T> total = 0;
        for (int first = 0; first < n_pes; first++) {
            if (domains[first] != first)
                continue;
            wide<T> partial = (wide<T>)element_of<T>(first, index, call);
            for (int pe = first + 1; pe < n_pes; pe++)
                if (domains[pe] == first)
                    partial = combined(op, partial, (wide<T>)element_of<T>(pe, index, call));
            partial =
                rounds_partials && op == ONEHOP_SUM && !averages && sizeof(T) == 2 ? (wide<T>)(T)partial : partial;
            total = first ? combined(op, total, partial) : partial;
        }
        return (T)(averages ? total / (wide<T>)n_pes : total);
    }
};

template <class T> bool are_same(T a, T b)
{
    return memcmp(&a, &b, sizeof a) == 0 || ((wide<T>)a != (wide<T>)a && (wide<T>)b != (wide<T>)b);
}

enum kind_t { ALLREDUCE, REDUCE_SCATTER, ALLGATHER, ALLTOALL, BROADCAST, N_KINDS };

/* One call of any kind, with guarded buffers that are aligned to their element and no more. */
struct call_t {
    static constexpr size_t GUARD = 24;
    kind_t kind;
    size_t count; /* for each PE */
    onehop_dtype_t dtype = ONEHOP_BF16;
    onehop_op_t op = ONEHOP_SUM;
    int root = 0, skew = 0;
    bool in_place = false;
    char *in = nullptr, *out = nullptr;

    size_t element() const
    {
        return with_type(dtype, [](auto zero) { return sizeof zero; });
    }

    size_t in_count(const test_t *t) const
    {
        return count * (kind == REDUCE_SCATTER || kind == ALLTOALL ? t->n_pes : 1);
    }

    size_t out_count(const test_t *t) const
    {
        return count * (kind == ALLGATHER || kind == ALLTOALL ? t->n_pes : 1);
    }

    char *buffer(test_t *t, size_t elements, int shift) const
    {
        size_t room = elements * element() + 2 * GUARD + 48;
        char *memory = (char *)test_device_memory(t, room);
        CHECK_CUDA(cudaMemsetAsync(memory, 0xa5, room, t->stream));
        return memory + 32 + shift * element() % 16;
    }

    call_t &allocate(test_t *t)
    {
        size_t own_part = t->pe * count * element();
        in = buffer(t, in_count(t), skew * (1 + t->pe));
        out = in_place && kind != ALLGATHER ? in + (kind == REDUCE_SCATTER ? own_part : 0)
                                            : buffer(t, out_count(t), skew * (2 + t->pe));
        in = in_place && kind == ALLGATHER ? out + own_part : in;
        return *this;
    }

    void fill(test_t *t, int call) const
    {
        with_type(dtype, [&](auto zero) {
            typedef decltype(zero) T;
            T *host = (T *)malloc((in_count(t) + 1) * sizeof(T));
            for (size_t i = 0; i < in_count(t); i++)
                host[i] = element_of<T>(t->pe, i, call);
            test_upload(t, in, host, in_count(t) * sizeof(T));
            free(host);
        });
    }

    onehop_status_t enqueue(onehop_team_t *team, cudaStream_t stream) const
    {
        size_t bytes = count * element();
        return kind == ALLREDUCE        ? onehop_allreduce_on_stream(team, out, in, count, dtype, op, stream)
               : kind == REDUCE_SCATTER ? onehop_reduce_scatter_on_stream(team, out, in, count, dtype, op, stream)
               : kind == ALLGATHER      ? onehop_allgather_on_stream(team, out, in, bytes, stream)
               : kind == ALLTOALL
                   ? onehop_alltoall_on_stream(team, out, in, bytes, stream)
                   : onehop_broadcast_on_stream(team, out, onehop_my_pe(team) == root ? in : NULL, bytes, root, stream);
    }

    template <class T> bool is_right(const test_t *t, const order_t &order, int call, size_t i, T found) const
    {
        size_t own = kind == REDUCE_SCATTER || kind == ALLTOALL ? t->pe * count : 0;
        if (kind <= REDUCE_SCATTER)
            return are_same(found, order.reduce<T>(op, own + i, call));
        T expected = element_of<T>(kind == BROADCAST ? root : i / count, own + i % count, call);
        return memcmp(&found, &expected, sizeof found) == 0;
    }

    void check(test_t *t, const order_t &order, int call) const
    {
        size_t bytes = out_count(t) * element();
        unsigned char *host = (unsigned char *)malloc(bytes + 2 * GUARD);
        test_download(t, host, out - GUARD, bytes + 2 * GUARD);
        CHECK_OK(onehop_check(t->world));
        for (size_t i = 0; i < GUARD && !(in_place && kind == REDUCE_SCATTER); i++)
            CHECK_THAT(host[i] == 0xa5 && host[GUARD + bytes + i] == 0xa5, "kind %d changed a guard", kind);
        with_type(dtype, [&](auto zero) {
            for (size_t i = 0; i < out_count(t); i++)
                CHECK_THAT(is_right(t, order, call, i, ((decltype(zero) *)(host + GUARD))[i]),
                           "call %d, kind %d, dtype %d, op %d: element %zu of %zu is wrong", call, kind, dtype, op, i,
                           out_count(t));
        });
        free(host);
    }

    void run(test_t *t, const order_t &order, int call)
    {
        allocate(t).fill(t, call);
        CHECK_OK(enqueue(t->world, t->stream));
        check(t, order, call);
    }
};

/* Puts the epoch of each of the world's LL buffers and tracks `steps` before its 31 bits of flag, or all 32 bits, wrap.
 */
extern "C" void test_wind_epochs(test_t *t, uint32_t wrap, uint32_t steps);

/* What the first track of the rail protocol has done so far. */
extern "C" void test_count_rail_steps(test_t *t, uint32_t *steps, uint32_t *bare_messages);

#endif
