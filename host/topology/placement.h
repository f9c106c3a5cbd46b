/* Chooses the NIC and the cores that go with a GPU. The choice depends only on the GPU and the machine, never on a PE's
 * number, so that the PEs of separate worlds spread over the NICs too. */
#ifndef ONEHOP_HOST_TOPOLOGY_PLACEMENT_H
#define ONEHOP_HOST_TOPOLOGY_PLACEMENT_H
#include "base/options/options.h"
#include "host/topology/topology.h"

/* What lies between two devices, nearest first. */
typedef enum {
    OH_SAME_SWITCH,
    OH_SEVERAL_SWITCHES,
    OH_SAME_HOST_BRIDGE,
    OH_SAME_NUMA_NODE,
    OH_OTHER_NUMA_NODE,
    OH_N_DISTANCES
} oh_distance_t;

oh_distance_t oh_distance(const oh_device_t *a, const oh_device_t *b);
const char *oh_distance_code(oh_distance_t distance); /* as in `nvidia-smi topo -m` */
const char *oh_distance_description(oh_distance_t distance);

typedef struct {
    const oh_device_t *nic; /* may be NULL */
    bool pins;
    cpu_set_t cores; /* for onehop's threads, if `pins` */
    char nic_reason[192], cores_reason[192];
} oh_placement_t;

/* Fails only if option nic names a NIC that hwloc does not see, while hwloc does see other NICs. */
onehop_status_t oh_place(oh_pci_id_t gpu, const oh_options_t *options, oh_placement_t *placement);

/* Returns false if the choice would have no effect, so that init can skip the survey of the machine. */
bool oh_placement_matters(const oh_options_t *options);

bool oh_same_pci_id(oh_pci_id_t a, oh_pci_id_t b);

typedef struct {
    char text[128];
} oh_place_text_t;
oh_place_text_t oh_pci_text(oh_pci_id_t id);
oh_place_text_t oh_cores_text(const cpu_set_t *cores); /* "0-7,16-23" */

#endif
