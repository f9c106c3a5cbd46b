/* Where this machine's GPUs and RDMA NICs are attached, as hwloc sees it. Plain data: no CUDA, and no hwloc types. */
#ifndef ONEHOP_HOST_TOPOLOGY_TOPOLOGY_H
#define ONEHOP_HOST_TOPOLOGY_TOPOLOGY_H
#include <onehop/types.h>
#include <sched.h>
#include <stdbool.h>

enum { OH_MAX_DEVICES = 128, OH_MAX_BRIDGES = 12 };

typedef struct {
    uint32_t domain;
    uint8_t bus, device, function;
} oh_pci_id_t;

typedef struct {
    char name[64]; /* of a NIC, as libibverbs has it */
    bool down;     /* a NIC none of whose ports is active */
    oh_pci_id_t pci;
    int numa_node;   /* the first NUMA node near the device, or -1 */
    cpu_set_t cores; /* the cores near the device */
    int n_bridges;
    uint64_t bridges[OH_MAX_BRIDGES]; /* identities, from the host bridge down */
} oh_device_t;

/* Devices are in PCI order. The GPUs include those that this process cannot use. */
typedef struct {
    bool is_this_machine; /* false with HWLOC_XMLFILE */
    int n_gpus, n_nics;
    oh_device_t gpus[OH_MAX_DEVICES], nics[OH_MAX_DEVICES];
} oh_topology_t;

onehop_status_t oh_hwloc_load(void);

/* Surveys the machine at a process's first call. If the survey fails, returns NULL and sets this thread's error
 * message. */
const oh_topology_t *oh_topology(void);

#endif
