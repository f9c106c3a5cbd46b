/* Surveys the machine through hwloc, which is opened at run time. */
#include "host/topology/topology.h"

#include "base/error.h"

#if OH_HAS_HWLOC
#include "base/library.h"
#include "base/system.h"

#include <hwloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* hwloc's inline helpers would link to it, so the walk below follows the objects' own pointers. */
#define HWLOC_FUNCTIONS(X)                                                                                             \
    X(topology_init)                                                                                                   \
    X(topology_set_flags)                                                                                              \
    X(topology_set_components)                                                                                         \
    X(topology_set_cache_types_filter)                                                                                 \
    X(topology_set_io_types_filter)                                                                                    \
    X(topology_load)                                                                                                   \
    X(topology_is_thissystem)                                                                                          \
    X(topology_destroy)                                                                                                \
    X(get_obj_by_depth)                                                                                                \
    X(bitmap_next)

static struct {
#define DECLARE(name) __typeof__(hwloc_##name) *(name);
    HWLOC_FUNCTIONS(DECLARE)
#undef DECLARE
} hwloc;
static oh_outcome_t loaded, surveyed;
static oh_topology_t machine;

static void load_once(void)
{
#define SYMBOL(name) {"hwloc_" #name, &hwloc.name},
    const oh_symbol_t symbols[] = {HWLOC_FUNCTIONS(SYMBOL){0}};
#undef SYMBOL
    loaded = oh_outcome_of(oh_library_open("libhwloc.so.15", 0, symbols));
}

onehop_status_t oh_hwloc_load(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_once);
    return oh_raise(&loaded);
}

static oh_device_t describe(const struct hwloc_obj *pci)
{
    const struct hwloc_pcidev_attr_s *address = &pci->attr->pcidev;
    oh_device_t device = {.pci = {address->domain, address->bus, address->dev, address->func}};
    const struct hwloc_obj *above = pci->parent;
    for (; !above->cpuset; above = above->parent) { /* if there are too many bridges, the lowest are dropped */
        memmove(device.bridges + 1, device.bridges, sizeof device.bridges - sizeof *device.bridges);
        device.bridges[0] = above->gp_index;
        device.n_bridges = OH_MIN(device.n_bridges + 1, OH_MAX_BRIDGES);
    }
    device.numa_node = hwloc.bitmap_next(above->nodeset, -1);
    for (int core = -1; (core = hwloc.bitmap_next(above->cpuset, core)) >= 0 && core < CPU_SETSIZE;)
        CPU_SET(core, &device.cores);
    return device;
}

static bool is_gpu(const struct hwloc_obj *pci)
{
    enum { NVIDIA = 0x10de, DISPLAY_CLASS = 0x03 };
    return pci->attr->pcidev.vendor_id == NVIDIA && pci->attr->pcidev.class_id >> 8 == DISPLAY_CLASS;
}

/* hwloc gives each port's ibv_port_state as "Port1State" and so on. With none given, the NIC counts as up. */
static bool is_down(const struct hwloc_obj *nic)
{
    const char *active = "4";
    bool down = false;
    for (const struct hwloc_info_s *info = nic->infos; info < nic->infos + nic->infos_count; info++) {
        if (strncmp(info->name, "Port", 4) != 0 || !strstr(info->name, "State"))
            continue;
        if (strcmp(info->value, active) == 0)
            return false;
        down = true;
    }
    return down;
}

static void add_nics(const struct hwloc_obj *pci)
{
    for (const struct hwloc_obj *child = pci->io_first_child; child; child = child->next_sibling) {
        if (child->type != HWLOC_OBJ_OS_DEVICE || child->attr->osdev.type != HWLOC_OBJ_OSDEV_OPENFABRICS ||
            !child->name || machine.n_nics == OH_MAX_DEVICES)
            continue;
        oh_device_t *nic = &machine.nics[machine.n_nics++];
        *nic = describe(pci);
        nic->down = is_down(child);
        snprintf(nic->name, sizeof nic->name, "%s", child->name);
    }
}

static uint64_t pci_order(const oh_device_t *device)
{
    const oh_pci_id_t *id = &device->pci;
    return (uint64_t)id->domain << 24 | (uint64_t)id->bus << 16 | (uint64_t)id->device << 8 | id->function;
}

static int compare_devices(const void *a, const void *b)
{
    return (pci_order(a) > pci_order(b)) - (pci_order(a) < pci_order(b));
}

static onehop_status_t walk(hwloc_topology_t topology)
{
    /* These hwloc components are slow, leak, visit every core or start other vendors' runtimes. Linux's own view of the
     * machine has all that we need. */
    static const char *const unwanted[] = {"x86", "pci", "gl", "opencl", "cuda", "nvml", "rsmi", "levelzero"};
    for (size_t i = 0; i < OH_COUNT_OF(unwanted); i++)
        hwloc.topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, unwanted[i]);
    /* Every process of the machine must see the same topology, whatever cores it was given. */
    hwloc.topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    hwloc.topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc.topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
    if (hwloc.topology_load(topology) != 0)
        return OH_SYSTEM_ERROR("load hwloc's topology");
    machine.is_this_machine = hwloc.topology_is_thissystem(topology);
    for (const struct hwloc_obj *pci = hwloc.get_obj_by_depth(topology, HWLOC_TYPE_DEPTH_PCI_DEVICE, 0); pci;
         pci = pci->next_cousin) {
        if (is_gpu(pci) && machine.n_gpus < OH_MAX_DEVICES)
            machine.gpus[machine.n_gpus++] = describe(pci);
        add_nics(pci);
    }
    qsort(machine.gpus, (size_t)machine.n_gpus, sizeof *machine.gpus, compare_devices);
    qsort(machine.nics, (size_t)machine.n_nics, sizeof *machine.nics, compare_devices);
    return ONEHOP_OK;
}

static onehop_status_t survey(void)
{
    OH_TRY(oh_hwloc_load());
    hwloc_topology_t topology;
    if (hwloc.topology_init(&topology) != 0)
        return OH_SYSTEM_ERROR("start hwloc");
    onehop_status_t status = walk(topology);
    hwloc.topology_destroy(topology);
    return status;
}

static void survey_once(void)
{
    surveyed = oh_outcome_of(survey());
}

const oh_topology_t *oh_topology(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, survey_once);
    return oh_raise(&surveyed) == ONEHOP_OK ? &machine : NULL;
}

#else

onehop_status_t oh_hwloc_load(void)
{
    return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "onehop was built without hwloc");
}

const oh_topology_t *oh_topology(void)
{
    oh_hwloc_load();
    return NULL;
}

#endif
