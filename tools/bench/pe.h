/* One PE of a benchmark, and helpers for it. On any error, a helper prints the cause and ends the process. */
#ifndef TOOLS_BENCH_PE_H
#define TOOLS_BENCH_PE_H
#include "tools/bench/settings/settings.h"

#include <cuda_runtime_api.h>
#include <onehop.h>
#include <stdio.h>

typedef struct {
    int gpu;        /* identified by the first PE that uses it */
    bool is_mapped; /* whether this PE maps that PE's heap; if not, it uses the network */
} place_t;

/* The team on which collectives run: the world, or this PE's part of a split. */
typedef struct {
    onehop_team_t *handle;
    int pe, n_pes;
    int leader;   /* its first PE, as the world numbers it */
    int *domains; /* for each member, the first member of its NVLink domain */
    bool spans_network;
} team_t;

typedef struct {
    const settings_t *settings;
    onehop_team_t *world;
    int pe, n_pes;
    team_t team;
    cudaStream_t stream;
    bool simulated;
    bool has_separate_rails; /* so that transfers do not reach every PE */
    int sm_count;
    int n_gpus;      /* in the whole job */
    place_t *places; /* by PE */
    char gpu_name[256];
} pe_t;

/* `config` is as for onehop_init. */
pe_t pe_start(const settings_t *settings, const onehop_config_t *config);
void pe_stop(pe_t *pe);

__attribute__((noreturn)) void give_up(const char *cause);
void require_ok(onehop_status_t status);
void require_cuda(cudaError_t error);
void *allocate(size_t bytes);
void *reallocate(void *memory, size_t bytes);

/* Ends the job because the command line does not suit it. All PEs call, and PE 0 prints why. */
__attribute__((noreturn, format(printf, 2, 3))) void refuse_job(const pe_t *pe, const char *format, ...);

bool pe_spans_network(const pe_t *pe);
bool pe_reaches(const pe_t *pe, int peer);

/* Waits for the stream, and checks the world. */
void pe_finish(const pe_t *pe);
void pe_copy(const pe_t *pe, void *to, const void *from, size_t bytes);

/* These three are collective. pe_gather returns every PE's `bytes` of host memory, in PE order; the caller frees the
 * result. */
void *pe_gather(const pe_t *pe, const void *mine, size_t bytes);
uint64_t pe_sum(const pe_t *pe, uint64_t mine);
uint64_t pe_sum_wrong(const pe_t *pe, uint64_t mine); /* first tells the survey, as the sum may never end */
uint64_t pe_max(const pe_t *pe, uint64_t mine);

/* Why something does not run; empty if it does. */
typedef struct {
    char text[256];
} reason_t;

#define SET_REASON(reason, ...) snprintf((reason)->text, sizeof(reason)->text, __VA_ARGS__)

/* Collective. Gives every PE the reason of the first PE that has one, and returns that PE, or -1. */
int pe_share_reason(const pe_t *pe, reason_t *reason);

#endif
