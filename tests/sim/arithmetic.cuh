/* Compares a device expression with a host expression of the same three 64-bit inputs, a, b and c. */
#ifndef TESTS_SIM_ARITHMETIC_CUH
#define TESTS_SIM_ARITHMETIC_CUH
#include "cases.cuh"

struct inputs_t {
    uint64_t a, b, c;
};

/* A program lists its operations in a macro, as X(name, inputs, equality, device expression, host expression). One
 * kernel holds them all, which compiles much faster than a kernel each. */
#define OPERATION_NUMBER(name, ...) name,
#define OPERATION_ON_DEVICE(name, inputs, equality, device, host)                                                      \
    case name:                                                                                                         \
        results[i] = bits_as<uint64_t>(device);                                                                        \
        break;
#define OPERATION_ON_HOST(name, inputs, equality, device, host)                                                        \
    compare(#name, name, inputs, equality,                                                                             \
            []([[maybe_unused]] uint64_t a, [[maybe_unused]] uint64_t b, [[maybe_unused]] uint64_t c) {                \
                return bits_as<uint64_t>(host);                                                                        \
            });

struct input_set_t {
    inputs_t *values;
    size_t count;
};

enum { MAX_INPUTS = 1 << 18 };

template <typename Make> static input_set_t make_inputs(size_t count, Make make)
{
    input_set_t set = {shared_array<inputs_t>(count), count};
    for (size_t i = 0; i < count; i++)
        set.values[i] = make(i);
    return set;
}

__global__ static void evaluate(int operation, const inputs_t *inputs, uint64_t *results, size_t count);

static void compare(const char *name, int operation, input_set_t inputs, bool (*agree)(uint64_t, uint64_t),
                    uint64_t (*reference)(uint64_t, uint64_t, uint64_t))
{
    static uint64_t *results = shared_array<uint64_t>(MAX_INPUTS);
    evaluate<<<(inputs.count + 255) / 256, 256>>>(operation, inputs.values, results, inputs.count);
    finish_kernels();
    size_t wrong = 0;
    for (size_t i = 0; i < inputs.count; i++) {
        inputs_t in = inputs.values[i];
        uint64_t expected = reference(in.a, in.b, in.c);
        if (!agree(results[i], expected) && wrong++ < 2)
            fprintf(stderr, "%s(0x%lx, 0x%lx, 0x%lx) is 0x%lx, expected 0x%lx\n", name, in.a, in.b, in.c, results[i],
                    expected);
    }
    if (wrong)
        fprintf(stderr, "%s: %zu of %zu wrong\n", name, wrong, inputs.count);
    failures += wrong > 0;
}

#define DEFINE_EVALUATE(OPERATIONS)                                                                                    \
    enum { OPERATIONS(OPERATION_NUMBER) };                                                                             \
    __global__ static void evaluate(int operation, const inputs_t *inputs, uint64_t *results, size_t count)            \
    {                                                                                                                  \
        size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;                                                      \
        if (i >= count)                                                                                                \
            return;                                                                                                    \
        uint64_t a = inputs[i].a, b = inputs[i].b, c = inputs[i].c;                                                    \
        switch (operation) {                                                                                           \
            OPERATIONS(OPERATION_ON_DEVICE)                                                                            \
        }                                                                                                              \
    }

static inline bool exactly(uint64_t actual, uint64_t expected)
{
    return actual == expected;
}

#endif
