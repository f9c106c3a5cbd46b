/* NVML, which also knows the GPUs that CUDA_VISIBLE_DEVICES hides. It comes with the driver, and is optional. */
#ifndef ONEHOP_HOST_TOPOLOGY_NVML_H
#define ONEHOP_HOST_TOPOLOGY_NVML_H
#include <onehop/types.h>
#include <stdbool.h>

onehop_status_t oh_nvml_load(void);

/* Whether NVML shows that the link between two GPUs of this host, named by UUID, has native atomics. Gives `otherwise`
 * if it cannot tell. */
bool oh_nvml_finds_atomics(const char *from, const char *to, bool otherwise);

#endif
