/* As much of libnvidia-ml.so.1 as the library calls. MOCK_P2P_STATUS is its answer about atomics, and
 * MOCK_FAR_END the kind of device that the third NVLink leads to. */
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, ATOMICS = 3, UUID_LENGTH = 40 };

int nvmlInit_v2(void);
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device);
int nvmlDeviceGetP2PStatus(void *from, void *to, int capability, int *status);
int nvmlDeviceGetNvLinkRemoteDeviceType(void *device, unsigned link, int *type);

int nvmlInit_v2(void)
{
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device)
{
    *device = (void *)uuid;
    return strncmp(uuid, "GPU-", 4) == 0 && strlen(uuid) == UUID_LENGTH ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetP2PStatus(void *from, void *to, int capability, int *status)
{
    const char *answer = getenv("MOCK_P2P_STATUS");
    if (!answer || capability != ATOMICS || strcmp(from, to) == 0)
        return INVALID_ARGUMENT;
    *status = (int)strtol(answer, NULL, 10);
    return SUCCESS;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(void *device, unsigned link, int *type)
{
    const char *answer = getenv("MOCK_FAR_END");
    if (!answer || !device || link != 2)
        return INVALID_ARGUMENT;
    *type = (int)strtol(answer, NULL, 10);
    return SUCCESS;
}
