/* The assertions of every test program, in C and CUDA. This header needs neither onehop nor the simulator.
 *
 * By default a failed assertion prints "FAILED at FILE:LINE: ..." and ends the process. A suite that reports failures
 * in another way defines CHECK_FAILED(format, ...) before it includes this header. */
#ifndef TESTS_CHECK_H
#define TESTS_CHECK_H
#include <stdbool.h>

#ifndef CHECK_FAILED
#include <stdio.h>
#include <unistd.h>
#define CHECK_FAILED(format, ...)                                                                                      \
    (fprintf(stderr, "FAILED at %s:%d: " format "\n", __FILE__, __LINE__, ##__VA_ARGS__), _exit(1))
#endif

/* Both give the condition's value, for suites that go on after a failure. The message is printf's arguments. */
#define CHECK_THAT(condition, ...) check_outcome((condition) || (CHECK_FAILED(__VA_ARGS__), false))
#define CHECK(condition) CHECK_THAT(condition, "%s", #condition)

/* For a call of the CUDA runtime, whose header the test includes. */
#define CHECK_CUDA(call)                                                                                               \
    do {                                                                                                               \
        const cudaError_t checked_error = (call);                                                                      \
        CHECK_THAT(checked_error == cudaSuccess, "%s: %s", #call, cudaGetErrorString(checked_error));                  \
    } while (0)

/* A function call, so that the compiler does not warn when a test ignores the value. */
#ifdef __CUDACC__
__host__ __device__
#endif
    static inline bool
    check_outcome(bool holds)
{
    return holds;
}

#endif
