/* Option stragglers: finds the PE that keeps the others waiting. `onehop report` applies the same rule to flight
 * records. */
#include "base/deadline.h"
#include "base/system.h"
#include "base/trace.h"
#include "host/failure/monitor.h"
#include "host/failure/recorder.h"
#include "host/world.h"

#include <stdlib.h>
#include <string.h>

/* A straggler is waited for at least MIN_RATIO times as long as the median PE. The excess must also reach both
 * MIN_EXCESS and MIN_PERCENT_OF_PERIOD. */
enum { MIN_RATIO = 3, MIN_PERCENT_OF_PERIOD = 1 };
#define MIN_EXCESS OH_MILLISECOND

typedef struct {
    uint64_t wait_ns, period_ns;
} score_t;

static onehop_status_t require_option(const onehop_team_t *team, const char *call)
{
    if (team->world->options.stragglers)
        return ONEHOP_OK;
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s: waits are not being timed; set option stragglers (ONEHOP_STRAGGLERS)",
                    call);
}

onehop_status_t onehop_wait_times(const onehop_team_t *team, uint64_t *nanoseconds)
{
    OH_REQUIRE_GPU(team);
    OH_REQUIRE(nanoseconds);
    OH_TRY(require_option(team, __func__));
    for (int pe = 0; pe < team->host_group.n_pes; pe++)
        nanoseconds[pe] = oh_monitor_waits(&team->world->monitor, team->host_group.world_pes[pe]).total_ns;
    return ONEHOP_OK;
}

/* This PE's waits for each member since the last call. The longest wait is left out, since one late start does not make
 * a straggler. */
static void take_waits(onehop_team_t *team, uint64_t *waits)
{
    for (int pe = 0; pe < team->host_group.n_pes; pe++) {
        oh_wait_stats_t account = oh_monitor_waits(&team->world->monitor, team->host_group.world_pes[pe]);
        uint64_t steady = account.total_ns - OH_MIN(account.total_ns, account.longest_ns);
        waits[pe] = steady - OH_MIN(steady, team->waits_counted[pe]);
        team->waits_counted[pe] += waits[pe];
    }
}

static int compare_scores(const void *a, const void *b)
{
    uint64_t first = ((const score_t *)a)->wait_ns, second = ((const score_t *)b)->wait_ns;
    return (first > second) - (first < second);
}

static void pick_straggler(score_t *scores, int n_pes, onehop_straggler_t *found)
{
    int worst = 0;
    for (int pe = 0; pe < n_pes; pe++)
        worst = scores[pe].wait_ns > scores[worst].wait_ns ? pe : worst;
    found->wait_ns = scores[worst].wait_ns;
    found->period_ns = scores[worst].period_ns;
    qsort(scores, (size_t)n_pes, sizeof *scores, compare_scores);
    found->median_ns = scores[(n_pes - 1) / 2].wait_ns;
    uint64_t min_excess = OH_MAX(MIN_EXCESS, found->period_ns / 100 * MIN_PERCENT_OF_PERIOD);
    bool stands_out = found->wait_ns >= MIN_RATIO * found->median_ns && found->wait_ns - found->median_ns >= min_excess;
    found->pe = stands_out ? worst : -1;
}

/* `waits` has 2 * n_pes entries: this PE's wait for each member, and then each member's wait for this PE. */
static onehop_status_t compare_waits(onehop_team_t *team, uint64_t *waits, onehop_straggler_t *found)
{
    int n_pes = team->host_group.n_pes;
    uint64_t now = oh_now();
    score_t own = {0, now - OH_MAX(team->waits_counted_at, team->world->recorder.opened_at)}, *scores;
    take_waits(team, waits);
    team->waits_counted_at = now;
    OH_TRY(oh_host_alltoall(&team->host_group, OH_CALL_FIND_STRAGGLER, ONEHOP_OK, waits + n_pes, waits, sizeof *waits));
    for (int pe = 0; pe < n_pes; pe++)
        own.wait_ns += waits[n_pes + pe] / (uint64_t)OH_MAX(n_pes - 1, 1);
    onehop_status_t status = oh_host_allgather_alloc(&team->host_group, OH_CALL_FIND_STRAGGLER, ONEHOP_OK,
                                                     (void **)&scores, &own, sizeof own);
    if (status == ONEHOP_OK)
        pick_straggler(scores, n_pes, found);
    free(scores);
    return status;
}

onehop_status_t onehop_find_straggler(onehop_team_t *team, onehop_straggler_t *straggler)
{
    OH_TRACE_CALL();
    OH_REQUIRE_GPU(team);
    OH_TRY(require_option(team, __func__));
    oh_monitor_collect(team->world);
    OH_RECORD_CALL(team, __func__, 0);
    size_t n_pes = (size_t)team->host_group.n_pes;
    if (!team->waits_counted)
        team->waits_counted = calloc(n_pes, sizeof *team->waits_counted);
    uint64_t *waits = calloc(2 * n_pes, sizeof *waits);
    onehop_straggler_t found = {0};
    onehop_status_t own = !straggler ? OH_ERROR(ONEHOP_ERR_INVALID, "onehop_find_straggler: `straggler` is NULL")
                          : !waits || !team->waits_counted
                              ? OH_NO_HOST_MEMORY()
                              : oh_read_sized("onehop_straggler_t", straggler, &found, sizeof found);
    onehop_status_t status = oh_host_agree(&team->host_group, OH_CALL_FIND_STRAGGLER, own);
    if (status == ONEHOP_OK && own == ONEHOP_OK && (status = compare_waits(team, waits, &found)) == ONEHOP_OK)
        memcpy(straggler, &found, found.size ? OH_MIN(found.size, sizeof found) : sizeof found);
    free(waits);
    return oh_monitor_final_status(team->world, status);
}
