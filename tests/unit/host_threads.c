/* Which host threads keep the checker from calling a job stuck. */
#include "check/hosts.h"

#include "support.h"

#include <time.h>
#include <unistd.h>

static last_looks_t last;

static bool is_active(int id, char state, uint64_t cpu_ticks)
{
    return gpusim_thread_is_active(&last, (thread_look_t){.id = id, .state = state, .cpu_ticks = cpu_ticks});
}

static void a_heartbeat_is_not_work(void)
{
    for (uint64_t ticks = 50; ticks < 60; ticks += 2)
        CHECK(!is_active(1, 'S', ticks) && !is_active(1, 'R', ticks + 1));
}

static void work_counts(void)
{
    CHECK(is_active(2, 'R', 0));
    CHECK(!is_active(3, 'S', 5) && is_active(3, 'R', 15));
    CHECK(!is_active(4, 'S', 5) && !is_active(4, 'R', 6) && !is_active(4, 'R', 7) && is_active(4, 'R', 8));
    CHECK(!is_active(5, 'S', 5) && is_active(5 + REMEMBERED_THREADS, 'R', 5));
}

static void sleeping_and_stopped_threads_count(void)
{
    CHECK(gpusim_thread_is_active(&last, (thread_look_t){.id = 6, .state = 'S', .is_in_nanosleep = true}));
    CHECK(is_active(6, 'R', 0));
    CHECK(!is_active(7, 'S', 0) && is_active(7, 'T', 0));
    CHECK(!is_active(8, 'S', 0) && is_active(8, 'D', 0));
    CHECK(!is_active(9, 'Z', 0));
}

static void reads_this_threads_time(void)
{
    const uint64_t min_ticks = 5;
    while (clock() < (clock_t)(min_ticks + 2) * CLOCKS_PER_SEC / sysconf(_SC_CLK_TCK))
        continue;
    CHECK(gpusim_process_is_alive(getpid()) && gpusim_has_active_thread(&last, getpid()));
    const uint64_t ticks = last.threads[getpid() % REMEMBERED_THREADS].cpu_ticks;
    CHECK(ticks >= min_ticks && ticks <= (uint64_t)(clock() * sysconf(_SC_CLK_TCK) / CLOCKS_PER_SEC) + 1);
}

int main(void)
{
    a_heartbeat_is_not_work();
    work_counts();
    sleeping_and_stopped_threads_count();
    reads_this_threads_time();
    return 0;
}
