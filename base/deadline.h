/* Deadlines on the host, in nanoseconds of a clock that stands still while the process is suspended. */
#ifndef ONEHOP_BASE_DEADLINE_H
#define ONEHOP_BASE_DEADLINE_H
#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#define OH_MILLISECOND UINT64_C(1000000)
#define OH_SECOND UINT64_C(1000000000)
#define OH_NEVER UINT64_MAX

static inline uint64_t oh_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * OH_SECOND + (uint64_t)now.tv_nsec;
}

#define OH_MAX_SLEEP (50 * OH_MILLISECOND)

/* The clock of deadlines, which is never 0. It skips any long gap in which no thread has read it. So a thread that
 * waits for a deadline must read the clock at least every OH_MAX_SLEEP, unless a control thread does so. */
uint64_t oh_awake_time(void);

static inline uint64_t oh_later(uint64_t time, uint64_t delay)
{
    return delay > OH_NEVER - time ? OH_NEVER : time + delay;
}

/* A timeout of 0 means no deadline. */
static inline uint64_t oh_deadline_in(uint64_t timeout)
{
    return timeout ? oh_later(oh_awake_time(), timeout) : OH_NEVER;
}

static inline uint64_t oh_time_left(uint64_t deadline)
{
    uint64_t now = oh_awake_time();
    return deadline > now ? deadline - now : 0;
}

static inline bool oh_expired(uint64_t deadline)
{
    return oh_time_left(deadline) == 0;
}

static inline uint64_t oh_sleep_time_before(uint64_t deadline)
{
    uint64_t left = oh_time_left(deadline);
    return left < OH_MAX_SLEEP ? left : OH_MAX_SLEEP;
}

/* A timeout for poll, in milliseconds. It may end before the deadline, so call poll in a loop. */
static inline int oh_poll_timeout(uint64_t deadline)
{
    return (int)(oh_sleep_time_before(deadline) / OH_MILLISECOND) + 1;
}

static inline struct timespec oh_timespec_of(uint64_t time)
{
    return (struct timespec){.tv_sec = (time_t)(time / OH_SECOND), .tv_nsec = (long)(time % OH_SECOND)};
}

static inline void oh_sleep(uint64_t time)
{
    struct timespec span = oh_timespec_of(time);
    nanosleep(&span, NULL);
}

#endif
