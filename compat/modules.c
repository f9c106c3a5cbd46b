/* NVSHMEM's device calls take no handle, so every CUDA module has a copy of the layer's state in constant memory. This
 * file fills those copies. A unit is a CUDA translation unit that includes nvshmem.h, and registers itself when it is
 * loaded. A module that the program loads by itself is registered by nvshmemx_cumodule_init or
 * nvshmemx_culibrary_init. */
#include "compat/layer.h"

#include <pthread.h>

/* The state's symbol in a module that was compiled without -rdc, and in one compiled with -rdc. */
#define STATE_SYMBOL "oh_nvshmem_state"
#define LINKED_STATE_SYMBOL "_Z23oh_nvshmem_linked_stateILi0EE"

/* A module that was registered before the second stage of init, and gets its state then. */
typedef struct pending_module {
    struct pending_module *next;
    const void *owner;
    void *state;
} pending_module_t;

/* The lock is recursive, because a thread that ends the job while it holds the lock runs the units' destructors. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static oh_nvshmem_unit_t *units;
static _Atomic bool has_late_units;
static bool is_filling;
static pending_module_t *pending_modules;

/* Copies the state to every unit that lacks it. The caller may be a thread that is loading a library, with any CUDA
 * context current. With -rdc, CUDA registers the symbols of a program or library only after the constructors of all its
 * units have run. A unit whose symbol is not found yet is late, and every later NVSHMEM call retries it. */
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
        are_some_late |= error == cudaErrorInvalidSymbol; /* other errors mean no code for this GPU */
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
    oh_nvshmem_unit_t **slot = &units;
    while (*slot && *slot != unit)
        slot = &(*slot)->next;
    if (*slot)
        *slot = unit->next;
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
    for (pending_module_t *module; (module = pending_modules); free(module)) {
        pending_modules = module->next;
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

void oh_reset_modules_in_child(void)
{
    lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP; /* a thread of the parent may have held it */
    is_filling = false;
    has_late_units = false;
}

/* ---- Modules that the program loads ---- */

static int register_module(const char *call, const void *owner, CUresult found, CUdeviceptr address, size_t bytes)
{
    if (found == CUDA_ERROR_NOT_FOUND) /* the module makes no NVSHMEM call */
        return NVSHMEMX_SUCCESS;
    if (found != CUDA_SUCCESS)
        return oh_report_error(NVSHMEMX_ERROR_INVALID_VALUE, call,
                               "the driver gave error %d for it; pass one that is loaded, with this PE's GPU current",
                               found);
    if (bytes != sizeof oh_layer.state)
        return oh_report_error(NVSHMEMX_ERROR_NOT_SUPPORTED, call,
                               "it was built with other headers; recompile it with those of onehop %s",
                               onehop_version());
    if (oh_layer.is_on_gpu) {
        oh_upload(call, (void *)address, &oh_layer.state, bytes);
        return NVSHMEMX_SUCCESS;
    }
    pending_module_t *module = malloc(sizeof *module);
    if (!module)
        return oh_report_error(NVSHMEMX_ERROR_OUT_OF_MEMORY, call, "the host is out of memory");
    *module = (pending_module_t){pending_modules, owner, (void *)address};
    pending_modules = module;
    return NVSHMEMX_SUCCESS;
}

static int unregister_module(const void *owner)
{
    for (pending_module_t **slot = &pending_modules, *module; (module = *slot);) {
        if (module->owner == owner) {
            *slot = module->next;
            free(module);
        } else {
            slot = &module->next;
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
    return register_module(__func__, cumodule, found, address, bytes);
}

int nvshmemx_culibrary_init(CUlibrary library)
{
    CUdeviceptr address = 0;
    size_t bytes = 0;
    __typeof__(cuLibraryGetGlobal) *find = OH_DRIVER(cuLibraryGetGlobal);
    CUresult found = find && library ? find(&address, &bytes, library, STATE_SYMBOL) : CUDA_ERROR_INVALID_HANDLE;
    if (found == CUDA_ERROR_NOT_FOUND)
        found = find(&address, &bytes, library, LINKED_STATE_SYMBOL);
    return register_module(__func__, library, found, address, bytes);
}

int nvshmemx_cumodule_finalize(CUmodule cumodule)
{
    return unregister_module(cumodule);
}

int nvshmemx_culibrary_finalize(CUlibrary library)
{
    return unregister_module(library);
}
