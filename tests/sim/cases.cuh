/* What the simulator's test programs share. Each runs all its cases, or those named on its command line. */
#ifndef TESTS_SIM_CASES_CUH
#define TESTS_SIM_CASES_CUH
#define CHECK_FAILED(...) count_failure(__FILE__, __LINE__, __VA_ARGS__)
#include "../check.h"

#include <cuda_runtime.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

static int failures;

/* In these programs every assertion goes on after a failure, so that one run on hardware shows every disagreement. */
#define CHECK_EQUAL(actual, expected) check_equal((uint64_t)(actual), (uint64_t)(expected), #actual, __FILE__, __LINE__)
#define OK(call) CHECK_EQUAL(call, 0)
#define FAILS(call, error) (CHECK_EQUAL(call, error), (void)cudaGetLastError())

static inline bool check_equal(uint64_t actual, uint64_t expected, const char *text, const char *file, int line)
{
    if (actual != expected && failures++ < 50)
        fprintf(stderr, "%s:%d: %s is %llu (0x%llx), expected %llu (0x%llx)\n", file, line, text,
                (unsigned long long)actual, (unsigned long long)actual, (unsigned long long)expected,
                (unsigned long long)expected);
    return actual == expected;
}

__attribute__((format(printf, 3, 4))) static inline void count_failure(const char *file, int line, const char *format,
                                                                       ...)
{
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    check_equal(false, true, text, file, line);
}

static inline void finish_kernels(void)
{
    OK(cudaGetLastError());
    OK(cudaDeviceSynchronize());
}

/* Zeroed memory that both sides can touch. It lasts until the program ends. */
template <typename T> static T *shared_array(size_t count)
{
    void *memory = nullptr;
    if (!OK(cudaHostAlloc(&memory, count * sizeof(T), cudaHostAllocMapped | cudaHostAllocPortable)))
        exit(1);
    memset(memory, 0, count * sizeof(T));
    return (T *)memory;
}

template <typename T> static T *device_array(size_t count)
{
    void *memory = nullptr;
    OK(cudaMalloc(&memory, count * sizeof(T)));
    OK(cudaMemset(memory, 0, count * sizeof(T)));
    OK(cudaDeviceSynchronize());
    return (T *)memory;
}

template <typename T> static T read_device(const T *address)
{
    T value{};
    OK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost));
    return value;
}

template <typename Kernel> static cudaFuncAttributes preload(Kernel kernel)
{
    cudaFuncAttributes attributes{};
    OK(cudaFuncGetAttributes(&attributes, kernel));
    return attributes;
}

static inline cudaStream_t new_stream(unsigned flags = cudaStreamNonBlocking)
{
    cudaStream_t stream = nullptr;
    OK(cudaStreamCreateWithFlags(&stream, flags));
    return stream;
}

static inline double seconds(clockid_t clock = CLOCK_MONOTONIC)
{
    timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

__host__ __device__ static inline uint64_t scramble(uint64_t x) /* splitmix64 */
{
    x = (x + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

template <typename To, typename From> __host__ __device__ static inline To bits_as(From from)
{
    To to{};
    memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

struct test_case {
    const char *name;
    void (*run)(void);
};
// clang-format off
#define CASE(name) {#name, name}
// clang-format on

template <size_t count> static int run_cases(int argc, char **argv, const test_case (&cases)[count])
{
    int devices = 0, first = 1, ran = 0;
    if (argc > 1 && strcmp(argv[1], "--needs-gpu") == 0) {
        first++;
        if (cudaGetDeviceCount(&devices) != cudaSuccess || !devices)
            return 77;
    }
    for (const test_case &test : cases) {
        bool is_wanted = argc == first;
        for (int i = first; i < argc; i++)
            is_wanted |= strcmp(argv[i], test.name) == 0;
        if (!is_wanted)
            continue;
        int before = failures;
        test.run();
        printf("%s %s\n", failures == before ? "ok" : "FAILED", test.name);
        ran++;
    }
    return failures || !ran;
}

#endif
