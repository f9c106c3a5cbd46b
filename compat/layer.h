/* The NVSHMEM layer's global state, which holds one onehop world, and the functions that the layer's files share. The
 * layer uses only onehop's public API, which these files call the native API. docs/guide/nvshmem.md says how the layer
 * behaves.
 *
 * A `call` parameter names the NVSHMEM function that the program called, for messages. */
#ifndef ONEHOP_COMPAT_LAYER_H
#define ONEHOP_COMPAT_LAYER_H
#include "compat/onehop_nvshmem/host.h"

#include <stdbool.h>

enum { OH_PREDEFINED_TEAMS = NVSHMEMX_TEAM_SAME_MYPE_NODE + 1 };

/* A program may hold many teams, so only this many at once get the scratch that long collectives need. */
enum { OH_LARGE_TEAMS = 6 };

/* The settings that the NVSHMEM_* environment variables select. */
typedef struct {
    char options[1536]; /* for onehop_config_t */
    char origins[2048]; /* the variables that set the options, for messages */
    uint64_t symmetric_bytes;
    uint64_t team_bytes, large_team_bytes; /* of scratch */
    int max_teams;                         /* not counting the predefined teams */
    uint32_t n_spread;                     /* the most QPs to each PE that kernels use */
    bool prints_version, is_verbose;
} oh_settings_t;

typedef struct {
    int references; /* init calls that no finalize call has matched yet */
    oh_settings_t settings;
    onehop_team_t *world;
    onehop_launch_info_t launch; /* stays valid after finalize */
    bool is_forked;              /* this process is a PE's child, and has dropped the parent's world */
    bool is_exiting_with_0;      /* the process has begun to exit, with status 0 */
    /* The remaining fields are set by the second stage of init, which puts the world on its GPU. */
    bool is_on_gpu;
    CUcontext context;
    cudaStream_t stream; /* runs the host calls that take no stream */
    bool needs_quiet;    /* an operation on `stream` may not have reached its target yet */
    bool spreads;        /* kernels may post to other QPs than the host's calls do */
    uint64_t *result;    /* pinned memory for the value that a host call fetches */
    oh_nvshmem_state_t state;
} oh_layer_t;

extern oh_layer_t oh_layer;

/* ---- setup.c ---- */

/* Returns the world, after running the second stage of init if that stage has not run yet. Ends the job if NVSHMEM is
 * not initialised. */
onehop_team_t *oh_ready_world(const char *call);

static inline cudaStream_t oh_stream_of(oh_nvshmem_call_t call)
{
    return call.has_stream ? call.stream : oh_layer.stream;
}

/* Waits for a stream, and ends the job if the world has failed meanwhile. */
void oh_finish_stream(const char *call, cudaStream_t stream);

/* Copies to the GPU and waits for the copy. It is safe on any thread, and during a stream capture. */
void oh_upload(const char *call, void *to, const void *from, size_t bytes);

/* Looks up a function of the CUDA driver. Gives NULL if there is no driver. */
#define OH_DRIVER(function) ((__typeof__(function) *)oh_find_in_driver(OH_QUOTED(function)))
#define OH_QUOTED(name) #name
void *oh_find_in_driver(const char *name);

/* ---- variables.c ---- */

/* Reads the environment. If a value is bad, prints why and returns false. */
bool oh_read_variables(const char *call, oh_settings_t *settings);
void oh_list_variables(const oh_settings_t *settings);

/* ---- mpi.c ---- */

/* Fills in `config` so that the PEs meet through the MPI communicator at `comm`. On an error, prints why and returns
 * false. */
bool oh_configure_for_mpi(const char *call, void *comm, onehop_config_t *config);

/* ---- exit.c ---- */

/* Prints an error message, and returns `code`. */
int oh_report_error(int code, const char *call, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Ends every PE with exit status 1. The caller has printed the cause. */
_Noreturn void oh_end_job(void);

/* For NVSHMEM calls that cannot return an error: on any error, these print the cause and end the job. */
void oh_require(const char *call, onehop_status_t status);
void oh_require_cuda(const char *call, cudaError_t error);

/* For NVSHMEM calls that can return an error: prints the cause, and returns NVSHMEM's code for `status`. If the world
 * has failed, it ends the job instead. */
int oh_error_code_of(const char *call, onehop_status_t status);

/* The watchdog is a thread that ends the process when the world fails. The program cannot be relied on to notice the
 * failure, because it may be blocked in CUDA. */
void oh_start_watchdog(void);
void oh_stop_watchdog(void);

/* Installs the exit and fork handlers; call it after each stage of init. With them, a program that exits without
 * nvshmem_finalize still waits for the other PEs, and a forked child neither finalizes nor waits. */
void oh_handle_exit_and_fork(void);

/* ---- mps.c, which does nothing without MPS ---- */

/* Call the first once the teams are open, and the second with the layer's context current. */
void oh_prepare_for_mps(const char *call);
void oh_release_for_mps(void);

/* For a process that is about to exit from a failed job. Returns once its GPU is idle, within a few seconds. */
void oh_end_work_under_mps(void);

/* ---- modules.c ---- */

/* Copies oh_layer.state to every CUDA module that is known so far. */
void oh_fill_modules(void);

/* Retries the translation units whose symbols CUDA had not registered at the last attempt. */
void oh_fill_late_units(void);

/* Zeroes the state in every translation unit, so that its kernels see NVSHMEM as not initialised. */
void oh_clear_modules(void);
void oh_reset_modules_in_child(void);

/* ---- teams.c and memory.c ---- */

/* The native team, or NULL. Unlike onehop_nvshmem_team, it lets kernels go on spreading over the QPs. */
onehop_team_t *oh_native_team(nvshmem_team_t team);

void oh_open_teams(const char *call);
void oh_close_teams(void);

void oh_clear_memory_lists(void);

#endif
