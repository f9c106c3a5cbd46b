/* Starting and stopping a PE of a benchmark, and exchanging host data between PEs. */
#include "pe.h"

#include <dlfcn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

void give_up(const char *cause)
{
    fprintf(stderr, "onehop bench: %s\n", cause);
    _exit(1); /* exit would tear CUDA down under the other threads */
}

void require_ok(onehop_status_t status)
{
    if (status != ONEHOP_OK)
        give_up(onehop_last_error());
}

void require_cuda(cudaError_t error)
{
    if (error != cudaSuccess)
        give_up(cudaGetErrorString(error));
}

static void *require_memory(void *memory)
{
    if (!memory)
        give_up("the host is out of memory; ask for smaller messages");
    return memory;
}

void *allocate(size_t bytes)
{
    return require_memory(calloc(1, bytes));
}

void *reallocate(void *memory, size_t bytes)
{
    return require_memory(realloc(memory, bytes));
}

void refuse_job(const pe_t *pe, const char *format, ...)
{
    char text[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (pe->pe == 0)
        fprintf(stderr, "onehop bench: %s\n", text);
    onehop_finalize(pe->world); /* so that no PE reports another as lost */
    _exit(2);
}

bool pe_spans_network(const pe_t *pe)
{
    int peer = 0;
    while (peer < pe->n_pes && pe->places[peer].is_mapped)
        peer++;
    return peer < pe->n_pes;
}

bool pe_reaches(const pe_t *pe, int peer)
{
    return onehop_get_on_stream(pe->world, NULL, NULL, 0, peer, pe->stream) != ONEHOP_ERR_UNSUPPORTED;
}

void pe_finish(const pe_t *pe)
{
    require_cuda(cudaStreamSynchronize(pe->stream));
    require_ok(onehop_check(pe->world));
}

void pe_copy(const pe_t *pe, void *to, const void *from, size_t bytes)
{
    pe_finish(pe); /* a pageable copy behind a waiting kernel could hold up the other PEs of this process */
    require_cuda(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, pe->stream));
    pe_finish(pe);
}

static void *gather_across_rails(const pe_t *pe, const void *mine, size_t bytes)
{
    const size_t total = (size_t)pe->n_pes * bytes;
    char *parts, *all = allocate(total);
    require_ok(onehop_malloc(pe->world, total, (void **)&parts));
    pe_copy(pe, parts + (size_t)pe->pe * bytes, mine, bytes);
    require_ok(onehop_allgather_on_stream(pe->world, parts, parts + (size_t)pe->pe * bytes, bytes, pe->stream));
    pe_copy(pe, all, parts, total);
    require_ok(onehop_free(pe->world, parts));
    return all;
}

/* It uses gets where it can, so that the results of the collectives do not pass through a collective. */
void *pe_gather(const pe_t *pe, const void *mine, size_t bytes)
{
    if (pe->has_separate_rails)
        return gather_across_rails(pe, mine, bytes);
    void *symmetric;
    char *all = allocate((size_t)pe->n_pes * bytes);
    require_ok(onehop_malloc(pe->world, bytes, &symmetric));
    pe_copy(pe, symmetric, mine, bytes);
    require_ok(onehop_host_barrier(pe->world));
    for (int peer = 0; peer < pe->n_pes; peer++)
        require_ok(onehop_get_on_stream(pe->world, all + (size_t)peer * bytes, symmetric, bytes, peer, pe->stream));
    pe_finish(pe);
    require_ok(onehop_free(pe->world, symmetric));
    return all;
}

uint64_t pe_sum(const pe_t *pe, uint64_t mine)
{
    uint64_t *all = pe_gather(pe, &mine, sizeof mine), sum = 0;
    for (int i = 0; i < pe->n_pes; i++)
        sum += all[i];
    free(all);
    return sum;
}

uint64_t pe_sum_wrong(const pe_t *pe, uint64_t mine)
{
    if (mine && pe->settings->ticket)
        pe->settings->ticket->has_wrong_result = true;
    return pe_sum(pe, mine);
}

uint64_t pe_max(const pe_t *pe, uint64_t mine)
{
    uint64_t *all = pe_gather(pe, &mine, sizeof mine), largest = 0;
    for (int i = 0; i < pe->n_pes; i++)
        largest = all[i] > largest ? all[i] : largest;
    free(all);
    return largest;
}

int pe_share_reason(const pe_t *pe, reason_t *reason)
{
    reason_t *all = pe_gather(pe, reason, sizeof *reason);
    int first = 0;
    while (first < pe->n_pes && !all[first].text[0])
        first++;
    if (first < pe->n_pes)
        *reason = all[first];
    free(all);
    return first < pe->n_pes ? first : -1;
}

static void survey_gpus(pe_t *pe)
{
    int device;
    struct cudaDeviceProp properties;
    require_cuda(cudaGetDevice(&device));
    require_cuda(cudaGetDeviceProperties(&properties, device));
    snprintf(pe->gpu_name, sizeof pe->gpu_name, "%s", properties.name);
    pe->sm_count = properties.multiProcessorCount;
    cudaUUID_t *uuids = pe_gather(pe, &properties.uuid, sizeof *uuids);
    void *probe;
    require_ok(onehop_malloc(pe->world, 1, &probe));
    pe->places = allocate((size_t)pe->n_pes * sizeof *pe->places);
    for (int i = 0; i < pe->n_pes; i++) {
        int first = 0;
        while (memcmp(&uuids[first], &uuids[i], sizeof *uuids) != 0)
            first++;
        pe->n_gpus += first == i;
        pe->places[i] = (place_t){first, onehop_peer_ptr(pe->world, probe, i) != NULL};
    }
    require_ok(onehop_free(pe->world, probe));
    free(uuids);
}

static int color_of(split_t split, int pe)
{
    return split.sign == '&'   ? pe & split.value
           : split.sign == '|' ? pe | split.value
           : split.sign == '%' ? pe % split.value
                               : pe / split.value;
}

static team_t form_team(const pe_t *pe)
{
    team_t team = {.handle = pe->world};
    if (pe->settings->split.sign) {
        require_ok(onehop_team_split(pe->world, color_of(pe->settings->split, pe->pe), pe->pe, &team.handle));
        const uint64_t size = (uint64_t)onehop_n_pes(team.handle);
        if (pe_sum(pe, size) != pe_max(pe, size) * (uint64_t)pe->n_pes)
            refuse_job(pe, "the split makes teams of different sizes, which cannot share a row. Choose another.");
    }
    team.pe = onehop_my_pe(team.handle);
    team.n_pes = onehop_n_pes(team.handle);
    team.leader = onehop_team_translate_pe(team.handle, 0, pe->world);
    int first = 0;
    while (!pe->places[onehop_team_translate_pe(team.handle, first, pe->world)].is_mapped)
        first++;
    team.domains = pe_gather(pe, &first, sizeof first);
    for (int member = 0; member < team.n_pes; member++) { /* members keep their order, so none is overwritten early */
        team.domains[member] = team.domains[onehop_team_translate_pe(team.handle, member, pe->world)];
        team.spans_network |= team.domains[member] != 0;
    }
    return team;
}

pe_t pe_start(const settings_t *settings, const onehop_config_t *config)
{
    pe_t pe = {.settings = settings, .simulated = dlsym(RTLD_DEFAULT, "gpusim_read_counters") != NULL};
    const onehop_status_t status = onehop_init(config, &pe.world);
    /* Only these words tell a self-test that read wrong data from one whose request failed. */
    if (settings->ticket && status == ONEHOP_ERR_NETWORK && strstr(onehop_last_error(), "failed the self-test"))
        settings->ticket->has_wrong_result = true;
    require_ok(status);
    if (settings->ticket)
        settings->ticket->has_started = true;
    pe.pe = onehop_my_pe(pe.world);
    pe.n_pes = onehop_n_pes(pe.world);
    require_cuda(cudaStreamCreateWithFlags(&pe.stream, cudaStreamNonBlocking));
    for (int peer = 0; peer < pe.n_pes; peer++)
        pe.has_separate_rails |= !pe_reaches(&pe, peer);
    survey_gpus(&pe);
    pe.team = form_team(&pe);
    return pe;
}

void pe_stop(pe_t *pe)
{
    require_ok(onehop_finalize(pe->world));
    require_cuda(cudaStreamDestroy(pe->stream));
    free(pe->places);
    free(pe->team.domains);
}
