/* Runs the benchmarks of single device calls: prepares the data, finds the cost of one call, and checks the results. */
#include "calls.h"

#include "kernels.h"
#include "output.h"
#include "tools/bench/output/progress.h"

#include <math.h>
#include <stdlib.h>

enum { SIMULATED_ROUNDS = 4, DEFAULT_WARPS = 128, LINE_BYTES = 128, NOBODY = -1 };

typedef struct {
    const pe_t *pe;
    benchmark_t benchmark;
    call_args_t args;
    char *snapshot;
    unsigned char *host;
    unsigned run_seq; /* makes each run's data new, so that stale data shows */
} trial_t;

/* Leaves a gap after every message, so that an overrun is detected. */
static size_t stride_for(size_t bytes)
{
    return (bytes / LINE_BYTES + 1) * LINE_BYTES;
}

static size_t extent_of(const call_args_t *args)
{
    return (size_t)args->warps * args->stride;
}

static bool is_ping_pong(const trial_t *trial)
{
    return count_notices(trial->benchmark) > 1;
}

/* Never returns 0, which is the value that an inbox starts with. */
static unsigned char byte_of(const trial_t *trial, int sender, size_t index)
{
    uint64_t bits = (index + ((uint64_t)trial->run_seq << 52) + ((uint64_t)sender << 36)) * 0x9e3779b97f4a7c15;
    return (unsigned char)(1 + ((bits ^ bits >> 29) * 0xd6e8feb86659fd93 >> 32) % 255);
}

static void prepare(trial_t *trial)
{
    const pe_t *pe = trial->pe;
    const call_args_t *args = &trial->args;
    const size_t extent = extent_of(args);
    trial->run_seq++;
    if (pe->pe == 0 || trial->benchmark == BENCH_GET || trial->benchmark == BENCH_BARRIER) {
        for (size_t i = 0; i < extent; i++)
            trial->host[i] = byte_of(trial, args->dev.pe, i);
        pe_copy(pe, args->source, trial->host, extent);
    }
    require_cuda(cudaMemsetAsync(args->inbox, 0, extent, pe->stream));
    require_cuda(cudaMemsetAsync(args->state, 0, sizeof(run_state_t), pe->stream));
    pe_finish(pe);
    require_ok(onehop_host_barrier(pe->world));
}

/* Returns the PE after or before this one in the ring of `barrier`. On separate rails, each rail has its own ring. */
static int neighbour(const trial_t *trial, int step)
{
    const pe_t *pe = trial->pe;
    const int me = trial->args.dev.pe, n_pes = trial->args.dev.n_pes;
    int other = me;
    do
        other = (other + n_pes + step) % n_pes;
    while (pe->has_separate_rails && n_pes == pe->n_pes && other != me &&
           (pe->places[other].is_mapped || !pe_reaches(pe, other)));
    return other;
}

/* Returns the PE whose message must be in this PE's inbox, or NOBODY. */
static int sender_to_me(const trial_t *trial)
{
    const int me = trial->args.dev.pe, peer = trial->args.peer;
    switch (trial->benchmark) {
    case BENCH_BARRIER:
        return neighbour(trial, -1);
    case BENCH_GET:
        return me == 0 ? peer : NOBODY;
    case BENCH_ORDER: /* its kernel checks */
        return NOBODY;
    case BENCH_SIGNAL:
        return me == 0 || me == peer ? 0 : NOBODY;
    default:
        return me == peer ? 0 : NOBODY;
    }
}

static uint64_t count_wrong_bytes(const trial_t *trial, int sender, uint64_t rounds_done)
{
    const call_args_t *args = &trial->args;
    uint64_t wrong = 0;
    pe_copy(trial->pe, trial->host, args->snapshot ? args->snapshot : args->inbox, extent_of(args));
    for (size_t i = 0; i < extent_of(args); i++) {
        unsigned char expected =
            trial->benchmark == BENCH_ATOMIC ? (unsigned char)(rounds_done >> i % 8 * 8) : byte_of(trial, sender, i);
        wrong += trial->host[i] != (i % args->stride < args->bytes ? expected : 0);
    }
    return wrong;
}

static uint64_t check(const trial_t *trial)
{
    const pe_t *pe = trial->pe;
    const int sender = sender_to_me(trial);
    run_state_t state;
    pe_copy(pe, &state, trial->args.state, sizeof state);
    require_ok(onehop_host_barrier(pe->world));
    if (is_ping_pong(trial))
        state.wrong += state.signal != state.rounds_done; /* an add that landed twice would pass the waits */
    const uint64_t wrong = state.wrong + (sender == NOBODY ? 0 : count_wrong_bytes(trial, sender, state.rounds_done));
    return pe_sum_wrong(pe, wrong);
}

static void enqueue(const pe_t *pe, const void *arguments)
{
    require_cuda(launch_calls(pe->settings->benchmark, arguments, pe->stream));
}

static uint64_t run_once_and_check(trial_t *trial)
{
    trial->args.rounds = 1;
    trial->args.snapshot = trial->benchmark == BENCH_BARRIER ? trial->snapshot : NULL;
    prepare(trial);
    enqueue(trial->pe, &trial->args);
    uint64_t wrong = check(trial);
    trial->args.snapshot = NULL;
    return wrong;
}

static uint64_t share_of(uint64_t more, uint64_t less, double parts)
{
    return more > less ? (uint64_t)llround((double)(more - less) / parts) : 0;
}

/* The cost of a call is the difference between a longer and a shorter kernel. The launch, the skew between PEs and the
 * final quiet cancel out. */
static void find_cost(const trial_t *trial, call_row_t *row)
{
    const pe_t *pe = trial->pe;
    call_args_t shorter = trial->args, longer = shorter;
    const int rounds = pe->simulated ? SIMULATED_ROUNDS : pe->settings->calls;
    shorter.rounds = pe->simulated ? 1 : rounds; /* on a GPU, long enough for the host to get ahead */
    longer.rounds = shorter.rounds + rounds;
    const double each_way = (double)rounds * shorter.warps, calls = is_ping_pong(trial) ? 2 * each_way : each_way;
    if (pe->simulated) {
        traffic_t base = count_traffic(pe, (operation_t){enqueue, &shorter});
        traffic_t whole = count_traffic(pe, (operation_t){enqueue, &longer});
        /* The messages of a rate overlap, so more of them add no hops. */
        const uint64_t hops = trial->benchmark == BENCH_RATE ? base.hops : share_of(whole.hops, base.hops, calls);
        row->traffic = (traffic_t){.wire_bytes = share_of(whole.wire_bytes, base.wire_bytes, each_way),
                                   .sys_fences = share_of(whole.sys_fences, base.sys_fences, calls),
                                   .is_modelled = whole.is_modelled && base.is_modelled,
                                   .hops = (unsigned)hops,
                                   .model_us = (whole.model_us - base.model_us) / calls};
    } else {
        timing_t base = measure_time(pe, (operation_t){enqueue, &shorter}, 1);
        timing_t whole = measure_time(pe, (operation_t){enqueue, &longer}, 1);
        row->timing = (timing_t){(whole.median_us - base.median_us) / calls, (whole.p99_us - base.median_us) / calls,
                                 (whole.p25_us - base.p75_us) / calls, (whole.p75_us - base.p25_us) / calls};
    }
}

static call_row_t run_size(trial_t *trial, size_t bytes)
{
    trial->args.bytes = bytes;
    trial->args.stride = stride_for(bytes);
    call_row_t row = {.bytes = bytes, .wrong = run_once_and_check(trial)};
    prepare(trial);
    find_cost(trial, &row);
    row.wrong += check(trial);
    return row;
}

static int choose_warps(const pe_t *pe)
{
    const int asked = pe->settings->warps, channels = onehop_n_channels(pe->world);
    if (pe->settings->benchmark != BENCH_RATE)
        return 1;
    if (asked > channels)
        refuse_job(pe, "each warp needs a channel. Give --warps %d or less, or raise ONEHOP_CHANNELS.", channels);
    return asked ? asked : channels < DEFAULT_WARPS ? channels : DEFAULT_WARPS;
}

/* The symmetric blocks are released with the world. */
static trial_t set_up(const pe_t *pe)
{
    const settings_t *settings = pe->settings;
    trial_t trial = {pe, settings->benchmark, .args.warps = choose_warps(pe)};
    size_t max_bytes = 0;
    for (int i = 0; i < settings->n_sizes; i++)
        max_bytes = settings->sizes[i] > max_bytes ? settings->sizes[i] : max_bytes;
    trial.args.stride = stride_for(max_bytes);
    const size_t extent = extent_of(&trial.args);
    require_ok(onehop_malloc(pe->world, extent, (void **)&trial.args.source));
    require_ok(onehop_malloc(pe->world, extent, (void **)&trial.args.inbox));
    require_ok(onehop_malloc(pe->world, sizeof(run_state_t), (void **)&trial.args.state));
    if (trial.benchmark == BENCH_BARRIER)
        require_ok(onehop_malloc(pe->world, extent, (void **)&trial.snapshot));
    trial.host = allocate(extent);
    return trial;
}

/* Chooses the team. In a team that spans nodes, all atomics go through the NIC, and a quiet takes long enough to hide
 * the last puts of `rate`. So over NVLink, atomics, signals that add and `rate` use the route's own team, as `barrier`
 * always does. */
static void begin_series(trial_t *trial, const series_t *series)
{
    const pe_t *pe = trial->pe;
    const route_t *route = &series->route;
    trial->args.notice = series->notice;
    const bool needs_team =
        trial->benchmark == BENCH_BARRIER ||
        ((trial->benchmark == BENCH_ATOMIC || trial->benchmark == BENCH_RATE || series->notice == NOTICE_ADD) &&
         pe->places[0].is_mapped);
    const onehop_team_t *team = needs_team ? route->team : pe->world;
    trial->args.dev = onehop_dev(team);
    trial->args.peer = onehop_team_translate_pe(pe->world, route->peer, team);
    trial->args.next = neighbour(trial, 1);
}

bool bench_calls(const pe_t *pe)
{
    if (pe->n_pes < 2)
        refuse_job(pe, "%s needs two PEs or more.", benchmark_name(pe->settings));
    trial_t trial = set_up(pe);
    route_t routes[MAX_ROUTES];
    series_t *series = allocate((size_t)N_NOTICES * MAX_ROUTES * sizeof *series);
    const int n_routes = find_routes(pe, routes);
    const int n_series = count_notices(trial.benchmark) * n_routes;
    bool right = true;
    calls_output_begin(pe, trial.args.warps);
    for (int i = 0; i < n_series; i++) {
        series[i].route = routes[i % n_routes];
        series[i].notice = (notice_t)(i / n_routes);
        begin_series(&trial, &series[i]);
        for (int size = 0; size < pe->settings->n_sizes; size++) {
            progress_step(pe, i * pe->settings->n_sizes + size, n_series * pe->settings->n_sizes);
            series[i].rows[size] = run_size(&trial, pe->settings->sizes[size]);
            right &= series[i].rows[size].wrong == 0;
            calls_output_row(pe, &series[i], &series[i].rows[size]);
        }
    }
    calls_output_end(pe, trial.args.warps, series, n_series);
    free(series);
    free(trial.host);
    return right;
}
