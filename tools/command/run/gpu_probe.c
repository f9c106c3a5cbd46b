#include "gpu_probe.h"

#include "tools/command/process.h"

#include <cuda.h>
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

/* A cold driver takes many seconds on a large node; a wedged one never answers. */
enum { PROBE_TIMEOUT_SECONDS = 120 };

#define LOOK_UP(library, function) ((__typeof__(function) *)dlsym(library, #function))

static int architecture_of(void *driver, int ordinal)
{
    __typeof__(cuDeviceGet) *get_device = LOOK_UP(driver, cuDeviceGet);
    __typeof__(cuDeviceGetAttribute) *get_attribute = LOOK_UP(driver, cuDeviceGetAttribute);
    CUdevice device;
    int major, minor;
    if (!get_device || !get_attribute || get_device(&device, ordinal) != CUDA_SUCCESS ||
        get_attribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device) != CUDA_SUCCESS ||
        get_attribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device) != CUDA_SUCCESS)
        return 0;
    return 10 * major + minor;
}

static gpus_t ask_driver(void)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    __typeof__(cuInit) *init = driver ? LOOK_UP(driver, cuInit) : NULL;
    __typeof__(cuDeviceGetCount) *get_count = driver ? LOOK_UP(driver, cuDeviceGetCount) : NULL;
    if (!init || !get_count)
        return (gpus_t){.why_none = "no CUDA driver"};

    gpus_t gpus = {.why_none = "the CUDA driver sees none"};
    CUresult result = init(0);
    if (result == CUDA_SUCCESS)
        result = get_count(&gpus.count);
    if (result != CUDA_SUCCESS)
        gpus.count = 0;
    if (result != CUDA_SUCCESS && result != CUDA_ERROR_NO_DEVICE)
        snprintf(gpus.why_none, sizeof gpus.why_none, "the CUDA driver failed to start, with error %d", (int)result);
    for (int i = 0; i < gpus.count && i < MAX_PROBED_GPUS; i++)
        gpus.architectures[i] = architecture_of(driver, i);
    return gpus;
}

gpus_t probe_gpus(void)
{
    gpus_t gpus;
    pipe_t answer = open_pipe();
    pid_t child = fork_process();
    if (child == 0) {
        alarm(PROBE_TIMEOUT_SECONDS);
        gpus = ask_driver();
        _exit(write(answer.write_fd, &gpus, sizeof gpus) != (ssize_t)sizeof gpus);
    }
    close(answer.write_fd);
    if (read(answer.read_fd, &gpus, sizeof gpus) != (ssize_t)sizeof gpus)
        gpus = (gpus_t){.why_none = "the CUDA driver crashed or did not answer"};
    close(answer.read_fd);
    wait_for_child(child);
    return gpus;
}
