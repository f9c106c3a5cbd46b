/* Opens NVML at run time, and asks it about atomics between two GPUs. */
#include "host/topology/nvml.h"

#include "base/error.h"
#include "base/library.h"

#include <pthread.h>

/* From the NVML reference, since a minimal toolkit lacks nvml.h. */
enum { NVML_SUCCESS = 0, NVML_P2P_CAPS_INDEX_ATOMICS = 3, NVML_P2P_STATUS_OK = 0, NVML_P2P_STATUS_UNKNOWN = 6 };
enum { NVML_NVLINK_MAX_LINKS = 18, NVML_NVLINK_DEVICE_TYPE_SWITCH = 2 };

static struct {
    int (*init)(void);
    int (*device_by_uuid)(const char *uuid, void **device);
    int (*p2p_status)(void *from, void *to, int capability, int *status);
    int (*far_end)(void *device, unsigned link, int *type);
} nvml;
static oh_outcome_t loaded;

static void load_once(void)
{
    const oh_symbol_t symbols[] = {{"nvmlInit_v2", &nvml.init},
                                   {"nvmlDeviceGetHandleByUUID", &nvml.device_by_uuid},
                                   {"nvmlDeviceGetP2PStatus", &nvml.p2p_status},
                                   {"nvmlDeviceGetNvLinkRemoteDeviceType", &nvml.far_end},
                                   {0}};
    onehop_status_t status = oh_library_open("libnvidia-ml.so.1", 0, symbols);
    int result = status == ONEHOP_OK ? nvml.init() : NVML_SUCCESS;
    loaded = oh_outcome_of(result == NVML_SUCCESS ? status
                                                  : OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "nvmlInit returned %d", result));
}

onehop_status_t oh_nvml_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return oh_raise(&loaded);
}

static bool is_on_switch(void *device)
{
    int type;
    for (unsigned link = 0; link < NVML_NVLINK_MAX_LINKS; link++)
        if (nvml.far_end(device, link, &type) == NVML_SUCCESS && type == NVML_NVLINK_DEVICE_TYPE_SWITCH)
            return true;
    return false;
}

bool oh_nvml_finds_atomics(const char *from, const char *to, bool otherwise)
{
    void *source, *target;
    int status;
    if (oh_nvml_load() != ONEHOP_OK || nvml.device_by_uuid(from, &source) != NVML_SUCCESS)
        return otherwise;
    if (nvml.device_by_uuid(to, &target) == NVML_SUCCESS &&
        nvml.p2p_status(source, target, NVML_P2P_CAPS_INDEX_ATOMICS, &status) == NVML_SUCCESS &&
        status != NVML_P2P_STATUS_UNKNOWN)
        return status == NVML_P2P_STATUS_OK;
    return otherwise || is_on_switch(source); /* a cgroup hides the other GPU from NVML too */
}
