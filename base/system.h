/* Small helpers over the C library. */
#ifndef ONEHOP_BASE_SYSTEM_H
#define ONEHOP_BASE_SYSTEM_H
#include "base/fork.h"

#include <onehop/types.h>
#include <pthread.h>

#define OH_COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define OH_MIN(a, b) ((a) < (b) ? (a) : (b))
#define OH_MAX(a, b) ((a) > (b) ? (a) : (b))

static inline uint64_t oh_round_up(uint64_t value, uint64_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

/* For names and identities, not for secrets. */
uint64_t oh_hash(uint64_t seed, const void *data, size_t bytes);

onehop_status_t oh_random(void *data, size_t bytes);

/* Starts a thread that takes none of the program's signals. */
onehop_status_t oh_start_thread(pthread_t *thread, const char *name, void *(*body)(void *), void *argument);

/* Copies an argument struct that begins with its own size into `known`. If the caller was built with an older, shorter
 * struct, the rest of `known` is zeroed. */
onehop_status_t oh_read_sized(const char *name, const void *given, void *known, size_t known_size);

#endif
