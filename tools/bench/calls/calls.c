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
    exchange_t exchange;
    char *seen;
    unsigned char *host;
    unsigned generation; /* makes each run's data new, so that stale data shows */
} trial_t;

/* There is always a gap after a message, in which an overrun shows. */
static size_t stride_for(size_t bytes)
{
    return (bytes / LINE_BYTES + 1) * LINE_BYTES;
}

static size_t extent_of(const exchange_t *exchange)
{
    return (size_t)exchange->warps * exchange->stride;
}

/* Never 0, which is what an inbox starts with. */
static unsigned char byte_of(const trial_t *trial, int sender, size_t index)
{
    uint64_t bits = (index + ((uint64_t)trial->generation << 52) + ((uint64_t)sender << 36)) * 0x9e3779b97f4a7c15;
    return (unsigned char)(1 + ((bits ^ bits >> 29) * 0xd6e8feb86659fd93 >> 32) % 255);
}

static void prepare(trial_t *trial)
{
    const pe_t *pe = trial->pe;
    const exchange_t *exchange = &trial->exchange;
    const size_t extent = extent_of(exchange);
    trial->generation++;
    if (pe->pe == 0 || trial->benchmark == BENCH_GET || trial->benchmark == BENCH_BARRIER) {
        for (size_t i = 0; i < extent; i++)
            trial->host[i] = byte_of(trial, exchange->dev.pe, i);
        pe_copy(pe, exchange->source, trial->host, extent);
    }
    require_cuda(cudaMemsetAsync(exchange->inbox, 0, extent, pe->stream));
    require_cuda(cudaMemsetAsync(exchange->tally, 0, sizeof(tally_t), pe->stream));
    pe_finish(pe);
    require_ok(onehop_host_barrier(pe->world));
}

/* Whose message this PE's inbox must hold. */
static int sender_to_me(const trial_t *trial)
{
    const int me = trial->exchange.dev.pe, n_pes = trial->exchange.dev.n_pes, peer = trial->exchange.peer;
    switch (trial->benchmark) {
    case BENCH_BARRIER:
        return (me + n_pes - 1) % n_pes;
    case BENCH_GET:
        return me == 0 ? peer : NOBODY;
    case BENCH_SIGNAL:
        return me == 0 || me == peer ? 0 : NOBODY;
    default:
        return me == peer ? 0 : NOBODY;
    }
}

static uint64_t count_wrong_bytes(const trial_t *trial, int sender, uint64_t rounds_done)
{
    const exchange_t *exchange = &trial->exchange;
    uint64_t wrong = 0;
    pe_copy(trial->pe, trial->host, exchange->seen ? exchange->seen : exchange->inbox, extent_of(exchange));
    for (size_t i = 0; i < extent_of(exchange); i++) {
        unsigned char expected =
            trial->benchmark == BENCH_ATOMIC ? (unsigned char)(rounds_done >> i % 8 * 8) : byte_of(trial, sender, i);
        wrong += trial->host[i] != (i % exchange->stride < exchange->bytes ? expected : 0);
    }
    return wrong;
}

static uint64_t check(const trial_t *trial)
{
    const pe_t *pe = trial->pe;
    const int sender = sender_to_me(trial);
    tally_t tally;
    pe_copy(pe, &tally, trial->exchange.tally, sizeof tally);
    require_ok(onehop_host_barrier(pe->world));
    return pe_sum(pe, tally.wrong + (sender == NOBODY ? 0 : count_wrong_bytes(trial, sender, tally.rounds_done)));
}

static void enqueue(const pe_t *pe, const void *arguments)
{
    require_cuda(launch_exchange(pe->settings->benchmark, arguments, pe->stream));
}

static uint64_t run_once_and_check(trial_t *trial)
{
    trial->exchange.rounds = 1;
    trial->exchange.seen = trial->benchmark == BENCH_BARRIER ? trial->seen : NULL;
    prepare(trial);
    enqueue(trial->pe, &trial->exchange);
    uint64_t wrong = check(trial);
    trial->exchange.seen = NULL;
    return wrong;
}

static uint64_t share_of(uint64_t more, uint64_t less, double parts)
{
    return more > less ? (uint64_t)llround((double)(more - less) / parts) : 0;
}

/* The difference of two kernels holds neither the launch, nor the PEs' skew, nor a final quiet. */
static void find_cost(const trial_t *trial, exchange_row_t *row)
{
    const pe_t *pe = trial->pe;
    exchange_t shorter = trial->exchange, longer = shorter;
    const int rounds = pe->simulated ? SIMULATED_ROUNDS : pe->settings->calls;
    shorter.rounds = pe->simulated ? 1 : rounds; /* on a GPU, long enough for the host to get ahead */
    longer.rounds = shorter.rounds + rounds;
    const double each_way = (double)rounds * shorter.warps,
                 calls = trial->benchmark == BENCH_SIGNAL ? 2 * each_way : each_way;
    if (pe->simulated) {
        traffic_t base = count_traffic(pe, (operation_t){enqueue, &shorter});
        traffic_t whole = count_traffic(pe, (operation_t){enqueue, &longer});
        row->traffic = (traffic_t){.wire_bytes = share_of(whole.wire_bytes, base.wire_bytes, each_way),
                                   .sys_fences = share_of(whole.sys_fences, base.sys_fences, calls),
                                   .is_modelled = whole.is_modelled && base.is_modelled,
                                   .hops = (unsigned)share_of(whole.hops, base.hops, calls),
                                   .model_us = (whole.model_us - base.model_us) / calls};
    } else {
        timing_t base = measure_time(pe, (operation_t){enqueue, &shorter}, 1);
        timing_t whole = measure_time(pe, (operation_t){enqueue, &longer}, 1);
        row->timing = (timing_t){(whole.median_us - base.median_us) / calls, (whole.p99_us - base.median_us) / calls,
                                 (whole.p25_us - base.p75_us) / calls, (whole.p75_us - base.p25_us) / calls};
    }
}

static exchange_row_t run_size(trial_t *trial, size_t bytes)
{
    trial->exchange.bytes = bytes;
    trial->exchange.stride = stride_for(bytes);
    exchange_row_t row = {.bytes = bytes, .wrong = run_once_and_check(trial)};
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

/* The heap's blocks last until the world ends. */
static trial_t set_up(const pe_t *pe)
{
    const settings_t *settings = pe->settings;
    trial_t trial = {pe, settings->benchmark, .exchange.warps = choose_warps(pe)};
    size_t max_bytes = 0;
    for (int i = 0; i < settings->n_sizes; i++)
        max_bytes = settings->sizes[i] > max_bytes ? settings->sizes[i] : max_bytes;
    trial.exchange.stride = stride_for(max_bytes);
    const size_t extent = extent_of(&trial.exchange);
    require_ok(onehop_malloc(pe->world, extent, (void **)&trial.exchange.source));
    require_ok(onehop_malloc(pe->world, extent, (void **)&trial.exchange.inbox));
    require_ok(onehop_malloc(pe->world, sizeof(tally_t), (void **)&trial.exchange.tally));
    if (trial.benchmark == BENCH_BARRIER)
        require_ok(onehop_malloc(pe->world, extent, (void **)&trial.seen));
    trial.host = allocate(extent);
    return trial;
}

/* In a team that spans nodes all atomics go through the NIC, and a quiet is long enough to hide a rate's last puts. */
static void take_route(trial_t *trial, const route_t *route)
{
    const pe_t *pe = trial->pe;
    const bool needs_team =
        trial->benchmark == BENCH_BARRIER ||
        ((trial->benchmark == BENCH_ATOMIC || trial->benchmark == BENCH_RATE) && pe->places[0].is_mapped);
    const onehop_team_t *team = needs_team ? route->team : pe->world;
    trial->exchange.dev = onehop_dev(team);
    trial->exchange.peer = onehop_team_translate_pe(pe->world, route->peer, team);
}

bool bench_exchange(const pe_t *pe)
{
    if (pe->n_pes < 2)
        refuse_job(pe, "%s needs two PEs or more.", benchmark_name(pe->settings->benchmark));
    trial_t trial = set_up(pe);
    route_t routes[MAX_ROUTES];
    series_t series[MAX_ROUTES];
    const int n_routes = find_routes(pe, routes);
    bool right = true;
    exchange_output_begin(pe, trial.exchange.warps);
    for (int i = 0; i < n_routes; i++) {
        series[i].route = routes[i];
        take_route(&trial, &routes[i]);
        for (int size = 0; size < pe->settings->n_sizes; size++) {
            progress_step(pe, i * pe->settings->n_sizes + size, n_routes * pe->settings->n_sizes);
            series[i].rows[size] = run_size(&trial, pe->settings->sizes[size]);
            right &= series[i].rows[size].wrong == 0;
            exchange_output_row(pe, &routes[i], &series[i].rows[size]);
        }
    }
    exchange_output_end(pe, trial.exchange.warps, series, n_routes);
    free(trial.host);
    return right;
}
