/* The NVSHMEM layer's one world, and what its files share. It uses only the library's public API. */
#ifndef ONEHOP_COMPAT_LAYER_H
#define ONEHOP_COMPAT_LAYER_H
#include "compat/onehop_nvshmem/host.h"

#include <stdbool.h>

enum { OH_PREDEFINED_TEAMS = NVSHMEMX_TEAM_SAME_MYPE_NODE + 1 };

/* What the NVSHMEM_* variables come to. */
typedef struct {
    char options[1536];
    char origins[2048]; /* the variables behind them, for messages */
    uint64_t symmetric_bytes;
    int max_teams; /* of the program's own */
    bool prints_version, is_verbose;
} oh_settings_t;

typedef struct {
    int references; /* inits that no finalize has matched */
    oh_settings_t settings;
    onehop_team_t *world;
    onehop_launch_info_t launch; /* it outlives the world */
    bool is_forked;              /* from a PE, whose world this process has forgotten */
    bool is_exiting_with_0;      /* the process has begun to exit, with status 0 */
    /* The rest exists once the world is on its GPU. */
    bool is_on_gpu;
    CUcontext context;
    cudaStream_t stream; /* for the host's calls */
    bool needs_quiet;    /* some of them may not have arrived */
    uint64_t *result;    /* pinned, for what they fetch */
    oh_nvshmem_state_t state;
} oh_layer_t;

extern oh_layer_t oh_layer;

/* ---- setup.c ---- */

/* The world, after the second stage of init if that is still to do. Ends the job before an init. */
onehop_team_t *oh_ready_world(const char *call);

static inline cudaStream_t oh_stream_of(oh_nvshmem_call_t call)
{
    return call.has_stream ? call.stream : oh_layer.stream;
}

/* Waits for a stream, and ends the job if the world has failed meanwhile. */
void oh_finish_stream(const char *call, cudaStream_t stream);

/* Copies to the GPU and waits, beside any capture and on any thread. */
void oh_upload(const char *call, void *to, const void *from, size_t bytes);

/* A function of the CUDA driver, or NULL without one. */
#define OH_DRIVER(function) ((__typeof__(function) *)oh_find_in_driver(OH_QUOTED(function)))
#define OH_QUOTED(name) #name
void *oh_find_in_driver(const char *name);

/* ---- variables.c ---- */

/* False after a complaint. */
bool oh_read_variables(const char *call, oh_settings_t *settings);
void oh_list_variables(const oh_settings_t *settings);

/* ---- mpi.c ---- */

/* Fills in `config` for the communicator at `comm`. False after a complaint. */
bool oh_configure_for_mpi(const char *call, void *comm, onehop_config_t *config);

/* ---- exit.c ---- */

/* Prints a cause, and gives `code`. */
int oh_report_error(int code, const char *call, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Ends every PE with a status of 1, once the cause has been printed. */
_Noreturn void oh_end_job(void);

/* For a call that cannot return an error: ends the job unless all is well. */
void oh_require(const char *call, onehop_status_t status);
void oh_require_cuda(const char *call, cudaError_t error);

/* For one that can: prints the cause and gives NVSHMEM's code. A failure of the world still ends the job. */
int oh_error_code_of(const char *call, onehop_status_t status);

/* In between, a thread ends the process when the world fails, since the program may be blocked in CUDA. */
void oh_start_watchdog(void);
void oh_stop_watchdog(void);

/* A program that returns without nvshmem_finalize waits for the other PEs all the same, and a forked child does
 * neither. Call it after each stage of init. */
void oh_handle_exit_and_fork(void);

/* ---- modules.c, teams.c and memory.c ---- */

void oh_fill_modules(void);
void oh_fill_late_units(void);
void oh_clear_modules(void);
void oh_reset_modules_in_child(void); /* in a forked child */

void oh_open_teams(const char *call);
void oh_close_teams(void);

void oh_clear_memory_lists(void);

#endif
