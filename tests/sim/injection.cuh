/* For tests that have the simulator fail a call, slow a GPU or flip a bit. */
#ifndef TESTS_SIM_INJECTION_CUH
#define TESTS_SIM_INJECTION_CUH
#include "cases.cuh"
#include "gpusim.h"

#include <dlfcn.h>
#include <initializer_list>
#include <stdarg.h>

#define SIMULATOR_FUNCTION(name) ((decltype(&name))dlsym(RTLD_DEFAULT, #name))

/* Holds a rule until the end of the scope. */
struct injected {
    const char *name;
    __attribute__((format(printf, 3, 4))) injected(const char *variable, const char *format, ...) : name(variable)
    {
        char rule[200];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(rule, sizeof rule, format, arguments);
        va_end(arguments);
        CHECK(SIMULATOR_FUNCTION(gpusim_inject)(name, rule));
    }
    ~injected()
    {
        SIMULATOR_FUNCTION(gpusim_inject)(name, nullptr);
    }
    gpusim_injection_t tally() const
    {
        gpusim_injection_t now;
        CHECK(SIMULATOR_FUNCTION(gpusim_read_injection)(name, &now));
        return now;
    }
};

enum : int64_t { NONE = -1, SEVERAL = -2 };

static inline int64_t differing_bit(const void *one, const void *other, size_t bytes)
{
    int64_t found = NONE;
    for (size_t bit = 0; bit < 8 * bytes; bit++)
        if ((((const unsigned char *)one)[bit / 8] ^ ((const unsigned char *)other)[bit / 8]) >> bit % 8 & 1)
            found = found == NONE ? (int64_t)bit : SEVERAL;
    return found;
}

#endif
