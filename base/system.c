/* A hash, random bytes, threads, and argument structs that carry their size. */
#include "base/system.h"

#include "base/error.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

uint64_t oh_hash(uint64_t seed, const void *data, size_t bytes)
{
    const uint64_t fnv_basis = 0xcbf29ce484222325, fnv_prime = 0x100000001b3;
    uint64_t hash = (seed ^ fnv_basis) * fnv_prime;
    for (size_t i = 0; i < bytes; i++)
        hash = (hash ^ ((const unsigned char *)data)[i]) * fnv_prime;
    return hash;
}

onehop_status_t oh_random(void *data, size_t bytes)
{
    ssize_t got;
    do
        got = getrandom(data, bytes, 0);
    while (got < 0 && errno == EINTR);
    return got == (ssize_t)bytes ? ONEHOP_OK : OH_SYSTEM_ERROR("read random bytes");
}

onehop_status_t oh_start_thread(pthread_t *thread, const char *name, void *(*body)(void *), void *argument)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(thread, NULL, body, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = error;
    if (error)
        return OH_SYSTEM_ERROR("start a thread");
    pthread_setname_np(*thread, name);
    return ONEHOP_OK;
}

onehop_status_t oh_read_sized(const char *name, const void *given, void *known, size_t known_size)
{
    enum { IMPLAUSIBLE = 4096 };
    size_t size;
    memcpy(&size, given, sizeof size);
    size = size ? size : known_size;
    if (size % sizeof size || size > IMPLAUSIBLE)
        return OH_ERROR(ONEHOP_ERR_INVALID, "the `size` of an %s is %zu; set it to sizeof(%s)", name, size, name);
    for (size_t i = known_size; i < size; i++)
        if (((const char *)given)[i])
            return OH_ERROR(ONEHOP_ERR_MISMATCH,
                            "this %s sets fields that onehop " ONEHOP_BUILD_VERSION
                            " does not know; run with the library that the program was built for",
                            name);
    memset(known, 0, known_size);
    memcpy(known, given, OH_MIN(size, known_size));
    return ONEHOP_OK;
}
