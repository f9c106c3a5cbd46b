/* Questions about a GPU that need no context. The driver must be loaded. */
#ifndef ONEHOP_HOST_TOPOLOGY_GPU_QUERY_H
#define ONEHOP_HOST_TOPOLOGY_GPU_QUERY_H
#include "base/driver.h"
#include "host/topology/topology.h"

/* 0 for an attribute that the driver does not know: it then lacks the feature. */
onehop_status_t oh_gpu_read_attribute(int ordinal, CUdevice_attribute which, int *value);

/* 0 after an error too, for where that is safe. */
int oh_gpu_attribute(int ordinal, CUdevice_attribute which);

/* 90 for sm_90. */
int oh_gpu_architecture(int ordinal);

/* Whether the GPU and its driver claim multicast. The switch may still refuse it. */
bool oh_gpu_has_multicast(int ordinal);

oh_pci_id_t oh_gpu_pci_id(int ordinal);
onehop_status_t oh_gpu_uuid(int ordinal, CUuuid *uuid);

/* As nvidia-smi and CUDA_VISIBLE_DEVICES write it. */
typedef struct {
    char text[48];
} oh_uuid_text_t;
oh_uuid_text_t oh_uuid_text(const CUuuid *uuid);

/* What the link to a GPU of this host carries. Of one that this process cannot see, CUDA tells nothing: then mapping
 * its memory decides on access, and NVML on atomics. */
typedef struct {
    bool access, atomics;
} oh_gpu_link_t;
onehop_status_t oh_gpu_link_to(int ordinal, const CUuuid *peer, oh_gpu_link_t *link);

/* Ends the refusal of an atomic, since a link of which nothing is known counts as one without them. */
#define OH_OR_SHOW_THE_GPUS ". If they do have NVLink, list them all in each PE's CUDA_VISIBLE_DEVICES"

#endif
