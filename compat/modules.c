/* Giving each CUDA module its copy of the state. Source files enrol themselves; a module that the program loads is
 * named to us. */
#include "compat/layer.h"

#include <pthread.h>

/* Without -rdc, and with it. */
#define STATE_SYMBOL "oh_nvshmem_state"
#define LINKED_STATE_SYMBOL "_Z23oh_nvshmem_linked_stateILi0EE"

/* A loaded module that waits for the second stage of init. */
typedef struct early {
    struct early *next;
    const void *owner;
    void *state;
} early_t;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; /* ending the job runs the units' destructors */
static oh_nvshmem_unit_t *units;
static _Atomic bool has_late_units;
static bool is_filling;
static early_t *early_modules;

/* The caller may be a thread that loads a library, with any context. With -rdc, CUDA learns of a program's or a
 * library's files only when the last has started, so each later call tries those again. */
static void fill_units(void)
{
    bool are_some_late = false;
    CUcontext before = NULL;
    OH_DRIVER(cuCtxGetCurrent)(&before);
    OH_DRIVER(cuCtxSetCurrent)(oh_layer.context);
    for (oh_nvshmem_unit_t *unit = units; unit; unit = unit->next) {
        if (unit->filled_at)
            continue;
        void *address;
        int error = unit->locate(&address);
        if (error == cudaSuccess)
            oh_upload("init", unit->filled_at = address, &oh_layer.state, sizeof oh_layer.state);
        are_some_late |= error == cudaErrorInvalidSymbol; /* with another error it has no code for this GPU */
    }
    OH_DRIVER(cuCtxSetCurrent)(before);
    has_late_units = are_some_late;
}

void oh_nvshmem_add_unit(oh_nvshmem_unit_t *unit)
{
    pthread_mutex_lock(&lock);
    unit->next = units;
    units = unit;
    if (is_filling)
        fill_units();
    pthread_mutex_unlock(&lock);
}

void oh_nvshmem_remove_unit(oh_nvshmem_unit_t *unit)
{
    pthread_mutex_lock(&lock);
    oh_nvshmem_unit_t **place = &units;
    while (*place && *place != unit)
        place = &(*place)->next;
    if (*place)
        *place = unit->next;
    pthread_mutex_unlock(&lock);
}

void oh_fill_late_units(void)
{
    if (!has_late_units)
        return;
    pthread_mutex_lock(&lock);
    fill_units();
    pthread_mutex_unlock(&lock);
}

void oh_fill_modules(void)
{
    pthread_mutex_lock(&lock);
    is_filling = true;
    fill_units();
    pthread_mutex_unlock(&lock);
    for (early_t *module; (module = early_modules); free(module)) {
        early_modules = module->next;
        oh_upload("init", module->state, &oh_layer.state, sizeof oh_layer.state);
    }
}

void oh_clear_modules(void)
{
    pthread_mutex_lock(&lock);
    is_filling = false;
    has_late_units = false;
    for (oh_nvshmem_unit_t *unit = units; unit; unit = unit->next) {
        if (unit->filled_at)
            oh_upload("nvshmem_finalize", unit->filled_at, &(oh_nvshmem_state_t){0}, sizeof(oh_nvshmem_state_t));
        unit->filled_at = NULL;
    }
    pthread_mutex_unlock(&lock);
}

void oh_disown_modules(void)
{
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; /* a thread of the parent may have held it */
    is_filling = false;
    has_late_units = false;
}

/* ---- Modules that the program loads ---- */

static int adopt(const char *call, const void *owner, CUresult found, CUdeviceptr address, size_t bytes)
{
    if (found == CUDA_ERROR_NOT_FOUND) /* it makes no NVSHMEM call */
        return NVSHMEMX_SUCCESS;
    if (found != CUDA_SUCCESS)
        return oh_complain(NVSHMEMX_ERROR_INVALID_VALUE, call,
                           "the driver gave error %d for it; pass one that is loaded, with this PE's GPU current",
                           found);
    if (bytes != sizeof oh_layer.state)
        return oh_complain(NVSHMEMX_ERROR_NOT_SUPPORTED, call,
                           "it was built with other headers; recompile it with those of onehop %s", onehop_version());
    if (oh_layer.is_complete) {
        oh_upload(call, (void *)address, &oh_layer.state, bytes);
        return NVSHMEMX_SUCCESS;
    }
    early_t *module = malloc(sizeof *module);
    if (!module)
        return oh_complain(NVSHMEMX_ERROR_OUT_OF_MEMORY, call, "the host is out of memory");
    *module = (early_t){early_modules, owner, (void *)address};
    early_modules = module;
    return NVSHMEMX_SUCCESS;
}

static int disown(const void *owner)
{
    for (early_t **place = &early_modules, *module; (module = *place);) {
        if (module->owner == owner) {
            *place = module->next;
            free(module);
        } else {
            place = &module->next;
        }
    }
    return NVSHMEMX_SUCCESS;
}

int nvshmemx_cumodule_init(CUmodule cumodule)
{
    CUdeviceptr address = 0;
    size_t bytes = 0;
    __typeof__(cuModuleGetGlobal) *find = OH_DRIVER(cuModuleGetGlobal);
    CUresult found = find && cumodule ? find(&address, &bytes, cumodule, STATE_SYMBOL) : CUDA_ERROR_INVALID_HANDLE;
    if (found == CUDA_ERROR_NOT_FOUND)
        found = find(&address, &bytes, cumodule, LINKED_STATE_SYMBOL);
    return adopt(__func__, cumodule, found, address, bytes);
}

int nvshmemx_culibrary_init(CUlibrary library)
{
    CUdeviceptr address = 0;
    size_t bytes = 0;
    __typeof__(cuLibraryGetGlobal) *find = OH_DRIVER(cuLibraryGetGlobal);
    CUresult found = find && library ? find(&address, &bytes, library, STATE_SYMBOL) : CUDA_ERROR_INVALID_HANDLE;
    if (found == CUDA_ERROR_NOT_FOUND)
        found = find(&address, &bytes, library, LINKED_STATE_SYMBOL);
    return adopt(__func__, library, found, address, bytes);
}

int nvshmemx_cumodule_finalize(CUmodule cumodule)
{
    return disown(cumodule);
}

int nvshmemx_culibrary_finalize(CUlibrary library)
{
    return disown(library);
}
