/* The program onehop-bench, which `onehop bench` starts. It runs one PE of a launched job, or several PEs as
 * threads. */
#include "measure.h"
#include "tools/bench/calls/calls.h"
#include "tools/bench/collectives/driver.h"
#include "tools/bench/moe/moe.h"
#include "tools/bench/output/json.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
    const settings_t *settings;
    onehop_config_t config;
    bool right;
} assignment_t;

static void *run_pe(void *argument)
{
    assignment_t *assignment = argument;
    const settings_t *settings = assignment->settings;
    char options[128] = "", *end = options;
    if (settings->benchmark == BENCH_COLLECTIVE && settings->sms)
        end += sprintf(end, "collective_sms=%d,", settings->sms);
    if (settings->timeout_s)
        end += sprintf(end, "timeout=%ds,", settings->timeout_s);
    if (settings->fp8_wire) /* only its own rows have it */
        sprintf(end, "allreduce_wire=exact");
    onehop_config_t config = assignment->config;
    config.options = options;
    ticket_t unread, *ticket = settings->ticket ? settings->ticket : &unread;
    if (settings->ticket) {
        config.unique_id = &ticket->id;
        config.pe = ticket->pe;
        config.n_pes = ticket->n_pes;
    }
    pe_t pe = pe_start(settings, &config);
    json_open_file(&pe);
    assignment->right = pe.settings->benchmark == BENCH_COLLECTIVE ? bench_collectives(&pe)
                        : pe.settings->benchmark == BENCH_MOE      ? bench_moe(&pe)
                                                                   : bench_calls(&pe);
    if (!assignment->right && pe.pe == 0)
        fputs("onehop bench: some results were wrong, which is a fault of the library or of the hardware\n", stderr);
    pe_stop(&pe);
    ticket->has_finished = true;
    return NULL;
}

static bool run_threads(const settings_t *settings)
{
    const int n_threads = settings->n_threads;
    onehop_unique_id_t id;
    require_ok(onehop_get_unique_id(&id));
    pthread_t threads[MAX_THREADS];
    assignment_t assignments[MAX_THREADS];
    for (int pe = 0; pe < n_threads; pe++) {
        assignments[pe] = (assignment_t){
            settings, {.size = sizeof(onehop_config_t), .pe = pe, .n_pes = n_threads, .unique_id = &id}, false};
        if (pthread_create(&threads[pe], NULL, run_pe, &assignments[pe]) != 0) {
            fputs("onehop bench: cannot start a thread; ask for fewer\n", stderr);
            _Exit(1);
        }
    }
    bool right = true;
    for (int pe = 0; pe < n_threads; pe++) {
        pthread_join(threads[pe], NULL);
        right &= assignments[pe].right;
    }
    return right;
}

/* Symmetric buffers and the peers' workspaces come from the heap. The workspaces take a bounded amount, and a few times
 * the largest message. MoE's peers and its baseline keep several rows for each token of each PE. */
static void enlarge_heap(const settings_t *settings)
{
    const size_t messages = settings->benchmark == BENCH_MOE ? 128 : settings->drivers[0] ? 8 : settings->norm ? 5 : 2;
    char bytes[32];
    snprintf(bytes, sizeof bytes, "%zu", ((size_t)2 << 30) + messages * max_message_bytes(settings));
    setenv("ONEHOP_HEAP_SIZE", bytes, false);
}

int main(int argc, char **argv)
{
    settings_t settings = parse_settings(argc, argv);
    if (settings.validate_only)
        return 0;
    if (settings.json)
        json_reserve_stdout();
    if (settings.drivers[0] || settings.buffers == BUFFERS_SYMMETRIC ||
        (settings.baseline && settings.benchmark == BENCH_MOE))
        enlarge_heap(&settings);
    ask_for_model();
    if (settings.n_threads)
        return !run_threads(&settings);
    assignment_t assignment = {&settings, {.size = sizeof(onehop_config_t)}, false};
    run_pe(&assignment);
    return !assignment.right;
}
