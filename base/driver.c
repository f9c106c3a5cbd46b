/* Loads libcuda, and turns CUDA's errors into statuses and messages. */
#include "base/driver.h"

#include <dlfcn.h>
#include <pthread.h>

#define WITHOUT_A_GPU "; without a GPU, start the program with `onehop run`, which uses the simulator"

oh_driver_t oh_driver;
static oh_outcome_t loaded;

static onehop_status_t open_driver(void)
{
    void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return OH_ERROR(ONEHOP_ERR_CUDA, "cannot open the NVIDIA driver (%s)" WITHOUT_A_GPU, dlerror());
    __typeof__(cuGetProcAddress) *resolve = dlsym(library, "cuGetProcAddress_v2");
    if (!resolve)
        return OH_ERROR(ONEHOP_ERR_CUDA, "the NVIDIA driver is older than CUDA 12; update it");
#define RESOLVE(name, version)                                                                                         \
    if (resolve(#name, (void **)&oh_driver.name, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL) != CUDA_SUCCESS ||        \
        !oh_driver.name)                                                                                               \
        return OH_ERROR(ONEHOP_ERR_CUDA, "the NVIDIA driver lacks " #name "; update it");
    OH_DRIVER_FUNCTIONS(RESOLVE)
#undef RESOLVE
#define RESOLVE(name, version) resolve(#name, (void **)&oh_driver.name, version, CU_GET_PROC_ADDRESS_DEFAULT, NULL);
    OH_MULTICAST_FUNCTIONS(RESOLVE)
#undef RESOLVE
    CUresult result = oh_driver.cuInit(0);
    if (result == CUDA_ERROR_NO_DEVICE)
        return OH_ERROR(ONEHOP_ERR_CUDA, "CUDA sees no GPU; check CUDA_VISIBLE_DEVICES" WITHOUT_A_GPU);
    return oh_driver_status(result, "start the NVIDIA driver");
}

static void load_once(void)
{
    loaded = oh_outcome_of(open_driver());
}

onehop_status_t oh_driver_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return oh_raise(&loaded);
}

onehop_status_t oh_driver_status(CUresult result, const char *action)
{
    if (result == CUDA_SUCCESS)
        return ONEHOP_OK;
    const char *name = NULL, *text = NULL;
    oh_driver.cuGetErrorName(result, &name);
    oh_driver.cuGetErrorString(result, &text);
    return OH_ERROR(result == CUDA_ERROR_OUT_OF_MEMORY ? ONEHOP_ERR_NOMEM : ONEHOP_ERR_CUDA, "cannot %s: %s (%s)",
                    action, text ? text : "unknown error", name ? name : "no name");
}

bool oh_runtime_succeeds(cudaError_t result)
{
    if (result != cudaSuccess)
        cudaGetLastError();
    return result == cudaSuccess;
}

onehop_status_t oh_runtime_status(cudaError_t result, const char *action)
{
    if (oh_runtime_succeeds(result))
        return ONEHOP_OK;
    return OH_ERROR(result == cudaErrorMemoryAllocation ? ONEHOP_ERR_NOMEM : ONEHOP_ERR_CUDA, "cannot %s: %s (%s)",
                    action, cudaGetErrorString(result), cudaGetErrorName(result));
}
