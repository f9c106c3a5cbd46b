/* PCIe distances, and the choice of a GPU's NIC and cores. */
#include "host/topology/placement.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXPLAIN(reason, ...) ((void)snprintf(reason, sizeof(reason), __VA_ARGS__))

static const struct {
    const char *code, *words;
} distances[OH_N_DISTANCES] = {{"PIX", "on the same PCIe switch"},
                               {"PXB", "across several PCIe switches"},
                               {"PHB", "across a host bridge"},
                               {"NODE", "on the same NUMA node"},
                               {"SYS", "on another NUMA node"}};

oh_distance_t oh_distance(const oh_device_t *a, const oh_device_t *b)
{
    int shared = 0;
    while (shared < a->n_bridges && shared < b->n_bridges && a->bridges[shared] == b->bridges[shared])
        shared++;
    if (shared == 0)
        return a->numa_node == b->numa_node ? OH_SAME_NUMA_NODE : OH_OTHER_NUMA_NODE;
    if (shared == 1)
        return OH_SAME_HOST_BRIDGE;
    /* A switch shows as a bridge, with one more below it for each port. */
    return a->n_bridges - shared <= 1 && b->n_bridges - shared <= 1 ? OH_SAME_SWITCH : OH_SEVERAL_SWITCHES;
}

const char *oh_distance_code(oh_distance_t distance)
{
    return distances[distance].code;
}

const char *oh_distance_description(oh_distance_t distance)
{
    return distances[distance].words;
}

bool oh_same_pci_id(oh_pci_id_t a, oh_pci_id_t b)
{
    return a.domain == b.domain && a.bus == b.bus && a.device == b.device && a.function == b.function;
}

oh_place_text_t oh_pci_text(oh_pci_id_t id)
{
    oh_place_text_t shown;
    snprintf(shown.text, sizeof shown.text, "%04x:%02x:%02x.%x", id.domain, id.bus, id.device, id.function);
    return shown;
}

oh_place_text_t oh_cores_text(const cpu_set_t *cores)
{
    oh_place_text_t shown = {""};
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, cores))
            continue;
        int first = core;
        while (core + 1 < CPU_SETSIZE && CPU_ISSET(core + 1, cores))
            core++;
        size_t length = strlen(shown.text);
        snprintf(shown.text + length, sizeof shown.text - length, first == core ? "%s%d" : "%s%d-%d", length ? "," : "",
                 first, core);
    }
    return shown;
}

/* ---- The NIC ---- */

static onehop_status_t refuse_nic(const oh_topology_t *topology, const char *name)
{
    char names[256] = "";
    for (int i = 0; i < topology->n_nics; i++)
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", topology->nics[i].name);
    return OH_ERROR(ONEHOP_ERR_INVALID, "option nic (ONEHOP_NIC) names \"%s\", but this machine has%s", name, names);
}

static onehop_status_t find_candidates(const oh_topology_t *topology, const oh_options_t *options, bool *candidates)
{
    for (int i = 0; i < topology->n_nics; i++)
        candidates[i] = !oh_options_name_nics(options) && !topology->nics[i].down &&
                        oh_options_allow_nic(options, topology->nics[i].name);
    if (!oh_options_name_nics(options))
        return ONEHOP_OK;
    oh_option_text_t list = options->nic;
    char *rest = list.text;
    for (const char *name; (name = strtok_r(rest, OH_NIC_SEPARATORS, &rest));) {
        int i = 0;
        while (i < topology->n_nics && strcmp(topology->nics[i].name, name) != 0)
            i++;
        if (i == topology->n_nics)
            return refuse_nic(topology, name);
        candidates[i] = true;
    }
    return ONEHOP_OK;
}

/* Of the nearest candidates, the first with the fewest users; -1 if there is none. */
static int best_nic(const oh_topology_t *topology, const oh_device_t *gpu, const bool *candidates, const int *users)
{
    int best = -1;
    oh_distance_t min_distance = OH_N_DISTANCES;
    for (int i = 0; i < topology->n_nics; i++) {
        oh_distance_t distance = oh_distance(gpu, &topology->nics[i]);
        if (candidates[i] &&
            (best < 0 || distance < min_distance || (distance == min_distance && users[i] < users[best]))) {
            best = i;
            min_distance = distance;
        }
    }
    return best;
}

/* Assigns a NIC to every GPU of the machine, as every other process does, and keeps the NIC of `gpu`. */
static void choose_nic(const oh_topology_t *topology, const oh_device_t *gpu, const bool *candidates,
                       const oh_options_t *options, oh_placement_t *placement)
{
    int users[OH_MAX_DEVICES] = {0}, chosen = -1;
    for (const oh_device_t *other = topology->gpus; other < topology->gpus + topology->n_gpus; other++) {
        int nic = best_nic(topology, other, candidates, users);
        if (nic >= 0)
            users[nic]++;
        chosen = other == gpu ? nic : chosen;
    }
    if (chosen < 0) {
        EXPLAIN(placement->nic_reason, topology->n_nics ? "no NIC has an active port" : "the machine has no RDMA NIC");
        return;
    }
    placement->nic = &topology->nics[chosen];
    EXPLAIN(placement->nic_reason, "the nearest%s, %s; it serves %d GPU%s",
            oh_options_name_nics(options) ? " in option nic" : "",
            oh_distance_description(oh_distance(gpu, placement->nic)), users[chosen], users[chosen] == 1 ? "" : "s");
}

/* ---- The cores ---- */

static void choose_cores(const oh_topology_t *topology, const oh_device_t *gpu, const oh_options_t *options,
                         oh_placement_t *placement)
{
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        CPU_ZERO(&allowed);
    CPU_AND(&placement->cores, &allowed, &gpu->cores);
    if (!options->pin_threads) {
        EXPLAIN(placement->cores_reason, "option pin_threads is off");
    } else if (!topology->is_this_machine) {
        EXPLAIN(placement->cores_reason, "the topology is not this machine's");
    } else if (CPU_COUNT(&placement->cores) == 0) {
        EXPLAIN(placement->cores_reason, "the process may use none of the GPU's cores, %s",
                oh_cores_text(&gpu->cores).text);
    } else if (CPU_EQUAL(&placement->cores, &allowed)) {
        EXPLAIN(placement->cores_reason, "every core that the process may use is near the GPU");
    } else {
        placement->pins = true;
        EXPLAIN(placement->cores_reason, "those of the GPU's NUMA node %d that the process may use", gpu->numa_node);
    }
}

static onehop_status_t choose_nothing(const char *reason, oh_placement_t *placement)
{
    EXPLAIN(placement->nic_reason, "%.*s", (int)sizeof placement->nic_reason - 1, reason);
    EXPLAIN(placement->cores_reason, "%.*s", (int)sizeof placement->cores_reason - 1, reason);
    return ONEHOP_OK;
}

onehop_status_t oh_place(oh_pci_id_t gpu, const oh_options_t *options, oh_placement_t *placement)
{
    *placement = (oh_placement_t){0};
    const oh_topology_t *topology = oh_topology();
    if (!topology)
        return choose_nothing(oh_message(), placement);
    bool candidates[OH_MAX_DEVICES] = {false};
    /* Hwloc may miss all NICs, as in a container; the option is then checked against libibverbs. */
    if (topology->n_nics)
        OH_TRY(find_candidates(topology, options, candidates));
    for (const oh_device_t *device = topology->gpus; device < topology->gpus + topology->n_gpus; device++)
        if (oh_same_pci_id(device->pci, gpu)) {
            choose_nic(topology, device, candidates, options, placement);
            choose_cores(topology, device, options, placement);
            return ONEHOP_OK;
        }
    return choose_nothing("hwloc does not see this GPU", placement);
}

bool oh_placement_matters(const oh_options_t *options)
{
    bool cores_differ = access("/sys/devices/system/node/node1", F_OK) == 0 || getenv("HWLOC_XMLFILE");
    return oh_options_are_verbose(options) || oh_options_name_nics(options) || (options->pin_threads && cores_differ);
}
