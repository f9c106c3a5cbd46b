/* What the unit tests share: assertions on the status of the library's internal calls, and seeded random numbers. */
#ifndef TESTS_UNIT_SUPPORT_H
#define TESTS_UNIT_SUPPORT_H
#include "../check.h"
#include "base/error.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define CHECK_OK(call) CHECK_THAT((call) == ONEHOP_OK, "%s: %s", #call, oh_message())
#define CHECK_ERROR(call, status, words)                                                                               \
    CHECK_THAT((call) == (status) && strstr(oh_message(), words), "%s: \"%s\"; expected " #status " with \"%s\"",      \
               #call, oh_message(), words)

/* A seeded generator (splitmix64), giving a number below `bound`. */
static inline uint64_t draw(uint64_t *state, uint64_t bound)
{
    uint64_t x = *state += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return (x ^ x >> 31) % bound;
}

#endif
