/* Calls, variables, address spaces and printf. This is built twice, the second time with -G. */
#include "cases.cuh"

#include <alloca.h>
#include <unistd.h>

struct record {
    char tag;
    double weight;
    short parts[5];
};

#define OUT_OF_LINE __host__ __device__ __noinline__ static

OUT_OF_LINE record advance(record value, const int *step)
{
    value.tag ^= *step;
    value.weight += *step;
    value.parts[*step % 5] -= *step;
    return value;
}

OUT_OF_LINE unsigned fibonacci(unsigned n)
{
    return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}

OUT_OF_LINE unsigned twice(unsigned x)
{
    return 2 * x;
}

struct shape {
    __host__ __device__ virtual unsigned area(unsigned side) const
    {
        return side;
    }
};

struct square : shape {
    __host__ __device__ unsigned area(unsigned side) const override
    {
        return side * side;
    }
};

OUT_OF_LINE unsigned measure(const shape *which, unsigned side)
{
    return which->area(side);
}

/* Neighbouring threads take different paths through all of this. */
__host__ __device__ static uint64_t wander(unsigned own, const record &start)
{
    record value = start;
    int steps[9];
    for (int i = 0; i < 9; i++)
        steps[i] = scramble(own + i) % 50;
    for (unsigned i = 0; i < own % 7; i++)
        value = advance(value, &steps[(own + i) % 9]);
    unsigned (*function)(unsigned) = own % 3 ? fibonacci : twice;
    shape plain;
    square squared;
    uint64_t total = function(own % 9) + measure(own & 4 ? &squared : &plain, own) + start.parts[own % 5];
    for (int i = 0; i < 9; i++) {
        // clang-format off
        switch (steps[i] % 12) {
        case 0: total += 11; break;
        case 1: total *= 3; break;
        case 2: total ^= own; continue;
        case 3: total = twice(total); break;
        case 4: total -= fibonacci(i); break;
        case 5: i++; break;
        case 6: total <<= 2; break;
        case 7: return total;
        case 8: total = ~total; break;
        case 9: total /= 3; break;
        }
        // clang-format on
        total += i;
    }
    return total + value.tag + (uint64_t)value.weight + value.parts[own % 5];
}

__global__ static void wander_all(const __grid_constant__ record start, uint64_t *results)
{
    results[threadIdx.x] = wander(threadIdx.x, start);
}

static void calls_and_branches(void)
{
    record start = {'x', 2.5, {1, -2, 3, -4, 5}};
    uint64_t *results = shared_array<uint64_t>(200);
    wander_all<<<1, 200>>>(start, results);
    finish_kernels();
    for (unsigned i = 0; i < 200; i++)
        CHECK_EQUAL(results[i], wander(i, start));
}

/* Each level keeps its own numbers across the call to the next. */
OUT_OF_LINE unsigned stack_up(unsigned count, int levels)
{
    volatile unsigned *numbers = (unsigned *)alloca(count * sizeof(unsigned));
    for (unsigned i = 0; i < count; i++)
        numbers[i] = scramble(i + levels);
    unsigned sum = levels ? stack_up(count / 2 + 1, levels - 1) : 0;
    for (unsigned i = 0; i < count; i++)
        sum = sum * 3 + numbers[i];
    return sum;
}

__global__ static void stack_up_all(unsigned *results)
{
    for (int round = 0; round < 20; round++)
        results[threadIdx.x] += stack_up(1 + threadIdx.x, 2);
    unsigned reused;
    asm("{ .reg .u64 top, first, second; stacksave.u64 top; alloca.u64 first, 100; stackrestore.u64 top;"
        "alloca.u64 second, 100; set.eq.u32.u64 %0, first, second; }"
        : "=r"(reused));
    results[threadIdx.x] &= reused;
}

static void stacks_grow_and_shrink(void)
{
    unsigned *results = shared_array<unsigned>(40);
    stack_up_all<<<1, 40>>>(results);
    finish_kernels();
    for (unsigned i = 0; i < 40; i++)
        CHECK_EQUAL(results[i], 20 * stack_up(1 + i, 2));
}

__device__ static int table[6] = {10, -20, 30};
__device__ static int *into_table = &table[2];
__constant__ static double scales[2] = {0.5, -4};
__managed__ static int managed = 7;

__global__ static void use_variables(unsigned *spaces)
{
    __shared__ int in_shared;
    int in_local = 0;
    void *volatile pointers[] = {table, &in_shared, &in_local, (void *)scales};
    for (int i = 0; i < 4; i++)
        spaces[i] = (i < 3 && __isGlobal(pointers[i])) | __isShared(pointers[i]) << 1 | __isLocal(pointers[i]) << 2 |
                    __isConstant(pointers[i]) << 3;
    *(int *)pointers[1] = *into_table;
    *(int *)pointers[2] = table[1] + table[4];
    table[5] = in_shared * scales[0] + in_local * scales[1] + table[3];
    managed *= 6;
}

static void variables_and_spaces(void)
{
    unsigned *spaces = shared_array<unsigned>(4);
    int thousand = 1000, result = 0;
    size_t size = 0;
    managed++;
    OK(cudaMemcpyToSymbol(table, &thousand, sizeof thousand, 3 * sizeof(int)));
    use_variables<<<1, 1>>>(spaces);
    OK(cudaMemcpyFromSymbol(&result, table, sizeof result, 5 * sizeof(int)));
    finish_kernels();
    CHECK_EQUAL(result, 15 + 80 + 1000);
    CHECK_EQUAL(managed, 48);
    for (int i = 0; i < 4; i++)
        CHECK_EQUAL(spaces[i], 1 << i);
    OK(cudaGetSymbolSize(&size, table));
    CHECK_EQUAL(size, sizeof table);
    FAILS(cudaMemcpyToSymbol(table, &thousand, sizeof thousand, sizeof table), cudaErrorInvalidValue);
}

#define PRINTED "%d|%5u|%-6x|%lld|%c|%s|%.3f|%e|100%%\n", -12, 34u, 0xbeef, -(1ll << 40), 'q', "text", 2.0f / 3, 1e-9

__global__ static void print(void)
{
    printf(PRINTED);
}

static void printf_formats(void)
{
    char expected[200], printed[200] = "";
    snprintf(expected, sizeof expected, PRINTED);
    FILE *file = tmpfile();
    fflush(stdout);
    int saved = dup(STDOUT_FILENO);
    dup2(fileno(file), STDOUT_FILENO);
    print<<<1, 1>>>();
    finish_kernels();
    fflush(stdout);
    dup2(saved, STDOUT_FILENO);
    CHECK(pread(fileno(file), printed, sizeof printed - 1, 0) > 0);
    if (!CHECK(strcmp(printed, expected) == 0))
        fprintf(stderr, "printed: %s", printed);
    fclose(file);
}

int main(int argc, char **argv)
{
    return run_cases(
        argc, argv,
        {CASE(calls_and_branches), CASE(stacks_grow_and_shrink), CASE(variables_and_spaces), CASE(printf_formats)});
}
