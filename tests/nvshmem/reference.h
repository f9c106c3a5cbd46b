/* What each row of the generated test is given, and what it must leave, worked out on the host in plain C. */
#ifndef TESTS_NVSHMEM_REFERENCE_H
#define TESTS_NVSHMEM_REFERENCE_H
#include "test_pe.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <string.h>
#include <type_traits>

enum place_t { BLOCK, HOST, STREAM, THREAD, WARP };
/* clang-format off */
enum family_t { PUT, GET, PUT_SIGNAL, IPUT, IGET, STORE, LOAD, ATOMIC, FETCHING_ATOMIC,
                BROADCAST, ALL_GATHER, ALL_TO_ALL, ALL_REDUCE, REDUCE_SCATTER, WAIT, WAIT_VECTOR, TEST, TEST_VECTOR };
enum { SUM, PROD, MIN, MAX, AND, OR, XOR, KEEP, REPLACE, REPLACE_IF_EQUAL, INCREMENT, ONE, ALL, ANY, SOME };
enum kind_t { SIGNED, UNSIGNED, FP16, BF16, FP32, FP64 };
/* clang-format on */

/* A wait looks at WORDS words, of which one comes late, and one is masked and would change the answer. */
constexpr int COUNT = 5, DEST_STRIDE = 2, SOURCE_STRIDE = 3, WORDS = 4, LATE = 2, MASKED = 3;
constexpr int MAX_PES = 6, SLICE_BYTES = 256;

struct type_t {
    int width;
    kind_t kind;
};

template <class T> constexpr type_t type_of()
{
    return {sizeof(T), std::is_same<T, half>::value            ? FP16
                       : std::is_same<T, __nv_bfloat16>::value ? BF16
                       : std::is_floating_point<T>::value      ? (sizeof(T) == 4 ? FP32 : FP64)
                       : std::is_signed<T>::value              ? SIGNED
                                                               : UNSIGNED};
}

struct row_t {
    const char *name;
    place_t place;
    family_t family;
    int op;
    type_t type;
};

struct result_t {
    uint64_t value, late_word; /* the second as the caller saw it on return */
    size_t indices[WORDS];
};

/* A row's part of symmetric memory. */
struct alignas(16) slice_t {
    char dest[SLICE_BYTES], source[SLICE_BYTES];
    result_t result;
    uint64_t signal, late_value;
    int status[WORDS];
};

/* ---- Elements, as their bits ---- */

static uint64_t get(const type_t &type, const char *array, int i)
{
    uint64_t bits = 0;
    memcpy(&bits, array + i * type.width, type.width);
    return bits;
}

static void set(const type_t &type, char *array, int i, uint64_t bits)
{
    memcpy(array + i * type.width, &bits, type.width);
}

template <class To, class From> static To cast_bits(From from)
{
    To to = {};
    memcpy((void *)&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

static uint64_t bits_of(const type_t &type, double value)
{
    return type.kind == FP16   ? cast_bits<uint64_t>(half((float)value))
           : type.kind == BF16 ? cast_bits<uint64_t>(__nv_bfloat16((float)value))
           : type.kind == FP32 ? cast_bits<uint64_t>((float)value)
                               : cast_bits<uint64_t>(value);
}

static double real_of(const type_t &type, uint64_t bits)
{
    return type.kind == FP16   ? (float)cast_bits<half>(bits)
           : type.kind == BF16 ? (float)cast_bits<__nv_bfloat16>(bits)
           : type.kind == FP32 ? cast_bits<float>(bits)
                               : cast_bits<double>(bits);
}

static bool is_less(const type_t &type, uint64_t a, uint64_t b)
{
    int spare = 64 - 8 * type.width;
    return type.kind == SIGNED     ? (int64_t)(a << spare) < (int64_t)(b << spare)
           : type.kind == UNSIGNED ? a < b
                                   : real_of(type, a) < real_of(type, b);
}

static uint64_t combine(const type_t &type, int op, uint64_t a, uint64_t b)
{
    if (op == MIN || op == MAX)
        return is_less(type, a, b) == (op == MIN) ? a : b;
    if (type.kind >= FP16)
        return bits_of(type, op == SUM ? real_of(type, a) + real_of(type, b) : real_of(type, a) * real_of(type, b));
    return op == SUM ? a + b : op == PROD ? a * b : op == AND ? a & b : op == OR ? a | b : a ^ b;
}

static bool holds(const type_t &type, uint64_t word, int cmp, uint64_t value)
{
    bool less = is_less(type, word, value), equal = word == value;
    const bool by_cmp[] = {equal, !equal, !less && !equal, less || equal, less, !less};
    return by_cmp[cmp];
}

/* ---- Inputs ---- */

static uint64_t scramble(uint64_t x)
{
    x = (x ^ x >> 31) * 0x9e3779b97f4a7c15;
    return (x ^ x >> 29) * 0xbf58476d1ce4e5b9 >> 3 ^ x << 40;
}

/* Rows take turns on the world, and on a team that numbers it backwards. */
static bool is_backwards(int index)
{
    return scramble(index) % 2;
}

static int cmp_of(const row_t &row, int index)
{
    if (row.family >= TEST)
        return (int)(scramble(index) % 6);
    return row.op != ONE ? NVSHMEM_CMP_EQ : row.type.kind == SIGNED ? NVSHMEM_CMP_LT : NVSHMEM_CMP_GT;
}

static void prepare_words(const row_t &row, slice_t *slice)
{
    bool is_vector = row.family == WAIT_VECTOR || row.family == TEST_VECTOR;
    const int64_t tested[WORDS] = {-3, 7, 9, 7}, values[WORDS] = {7, 6, 8, 7};
    for (int i = 0; i < WORDS; i++) {
        int64_t value = is_vector ? values[i] : values[0];
        bool matches = i != LATE && (row.op == ALL) != (i == MASKED);
        set(row.type, slice->source, i, value);
        set(row.type, slice->dest, i, row.family >= TEST ? tested[i] : matches ? value : 7 * (row.op == ONE));
    }
    slice->status[MASKED] = 1;
    slice->late_value = row.op == ONE ? (uint64_t)-3 : get(row.type, slice->source, LATE);
}

/* Floats are so small that every sum and product is exact. */
static slice_t initial_slice(const row_t &row, int index, int pe)
{
    slice_t slice = {};
    type_t unit = row.type.kind >= FP16 ? row.type : type_t{8, UNSIGNED};
    const double reals[] = {-2, -1, -0.5, 0.5, 1, 2, 4};
    for (int i = 0; i < 2 * SLICE_BYTES / unit.width; i++) {
        uint64_t random = scramble(scramble(index * 8 + pe + 1) + i);
        set(unit, i % 2 ? slice.source : slice.dest, i / 2,
            unit.kind >= FP16 ? bits_of(unit, reals[random % 7]) : random);
    }
    slice.signal = 1000 + pe;
    if (row.op == REPLACE_IF_EQUAL) { /* it succeeds on every other PE */
        set(row.type, slice.dest, 0, scramble(index));
        set(row.type, slice.source, 1, scramble(index) + pe % 2);
    }
    if (row.family >= WAIT)
        prepare_words(row, &slice);
    return slice;
}

/* ---- Outcomes ---- */

static void expect_of_words(const row_t &row, int index, uint64_t answer, slice_t *mine)
{
    if (row.family < TEST)
        set(row.type, mine->dest, LATE, mine->late_value);
    result_t &result = mine->result;
    result.late_word = get(row.type, mine->dest, LATE);
    size_t n_found = 0, found[WORDS];
    for (int i = 0; i < WORDS; i++)
        if (row.op == ONE ? i == LATE : i != MASKED)
            if (holds(row.type, get(row.type, mine->dest, i), cmp_of(row, index), get(row.type, mine->source, i)))
                found[n_found++] = i;
    if (row.op == SOME)
        memcpy(result.indices, found, n_found * sizeof *found);
    if (row.op == ANY || row.op == SOME)
        result.value = row.op == SOME ? n_found : n_found ? found[0] : SIZE_MAX;
    else if (row.family >= TEST)
        result.value = n_found == (row.op == ONE ? 1 : WORDS - 1);
    for (size_t i = 0; row.op == ANY && i < n_found; i++)
        if (found[i] == answer)
            result.value = answer;
}

static void expect_of_collective(const row_t &row, int index, int pe, int n_pes, slice_t *mine)
{
    int me = is_backwards(index) ? n_pes - 1 - pe : pe, bytes = COUNT * row.type.width;
    for (int member = 0; member < n_pes; member++) {
        slice_t theirs = initial_slice(row, index, is_backwards(index) ? n_pes - 1 - member : member);
        const char *part = theirs.source + (row.family == ALL_TO_ALL || row.family == REDUCE_SCATTER ? me * bytes : 0);
        if (row.family == ALL_GATHER || row.family == ALL_TO_ALL)
            memcpy(mine->dest + member * bytes, part, bytes);
        else if (member == (row.family == BROADCAST ? index % n_pes : 0))
            memcpy(mine->dest, part, bytes);
        else if (row.family != BROADCAST)
            for (int i = 0; i < COUNT; i++)
                set(row.type, mine->dest, i,
                    combine(row.type, row.op, get(row.type, mine->dest, i), get(row.type, part, i)));
    }
}

static uint64_t after_atomic(const row_t &row, uint64_t word, const char *operands)
{
    uint64_t operand = get(row.type, operands, 0);
    return row.op == KEEP               ? word
           : row.op == REPLACE          ? operand
           : row.op == REPLACE_IF_EQUAL ? (word == get(row.type, operands, 1) ? operand : word)
           : row.op == INCREMENT        ? word + 1
                                        : combine(row.type, row.op, word, operand);
}

/* Every PE acts on the next one. The call's `answer` counts only where several are right. */
static slice_t expected_slice(const row_t &row, int index, int pe, int n_pes, uint64_t answer)
{
    slice_t mine = initial_slice(row, index, pe), next = initial_slice(row, index, (pe + 1) % n_pes),
            previous = initial_slice(row, index, (pe + n_pes - 1) % n_pes);
    int width = row.type.width;
    const char *from = row.family == GET || row.family == IGET ? next.source : previous.source;
    if (row.family >= WAIT)
        expect_of_words(row, index, answer, &mine);
    else if (row.family >= BROADCAST)
        expect_of_collective(row, index, pe, n_pes, &mine);
    else if (row.family >= ATOMIC)
        set(row.type, mine.dest, 0, after_atomic(row, get(row.type, mine.dest, 0), previous.source));
    else if (row.family == IPUT || row.family == IGET)
        for (int i = 0; i < COUNT; i++)
            memcpy(mine.dest + i * DEST_STRIDE * width, from + i * SOURCE_STRIDE * width, width);
    else if (row.family != LOAD)
        memcpy(mine.dest, from, row.family == STORE ? width : COUNT * width);
    if (row.family == LOAD || row.family == FETCHING_ATOMIC)
        mine.result.value = get(row.type, row.family == LOAD ? next.source : next.dest, 0);
    if (row.family == PUT_SIGNAL)
        mine.signal = index + (is_backwards(index) ? mine.signal : 0);
    return mine;
}

#endif
