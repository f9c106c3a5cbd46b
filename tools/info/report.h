/* What `onehop info` has found, and its two forms. */
#ifndef ONEHOP_TOOLS_INFO_REPORT_H
#define ONEHOP_TOOLS_INFO_REPORT_H
#include "host/topology/gpu_query.h"
#include "host/topology/nvml.h"
#include "host/topology/placement.h"

#include <onehop.h>
#include <stdio.h>

enum { N_FEATURES = 4, N_TRANSPORTS = 7, MAX_GPUS = 64, MAX_PROBLEMS = 64 };

typedef struct {
    const char *name;
    bool built;
    oh_outcome_t loaded;
} feature_t;

typedef struct {
    char name[128];
    CUuuid uuid;
    oh_clique_t clique;
    oh_pci_id_t pci;
    int architecture, sm_count;
    oh_gpu_link_t links[MAX_GPUS]; /* by ordinal */
} gpu_t;

/* nvidia-smi writes a cluster's UUID like a GPU's, but without the prefix. */
static inline oh_uuid_text_t cluster_text(const gpu_t *gpu)
{
    oh_uuid_text_t shown;
    snprintf(shown.text, sizeof shown.text, "%s", oh_uuid_text(&gpu->clique.cluster).text + sizeof "GPU");
    return shown;
}

/* For each GPU that hwloc or CUDA sees. */
typedef struct {
    oh_pci_id_t pci;
    int ordinal;               /* -1 if CUDA does not see it */
    const oh_device_t *device; /* NULL if hwloc does not */
    oh_placement_t placement;
} choice_t;

typedef struct {
    const char *name;
    bool taken;
    char reason[OH_MESSAGE_BYTES];
} transport_t;

#define VERDICT(transport, is_taken, ...)                                                                              \
    ((transport)->taken = (is_taken), (void)snprintf((transport)->reason, sizeof((transport)->reason), __VA_ARGS__))

typedef struct {
    bool is_error; /* onehop_init would fail */
    char message[OH_MESSAGE_BYTES];
} problem_t;

typedef struct {
    bool simulated;
    feature_t features[N_FEATURES];
    const char *launcher; /* NULL for none */
    oh_outcome_t launched;
    onehop_launch_info_t place;
    oh_options_t options;
    oh_outcome_t driver;
    int n_gpus;
    gpu_t gpus[MAX_GPUS];
    const oh_topology_t *topology;
    oh_outcome_t surveyed;
    int n_choices;
    choice_t choices[OH_MAX_DEVICES + MAX_GPUS];
    transport_t transports[N_TRANSPORTS];
    int n_problems;
    problem_t problems[MAX_PROBLEMS];
} report_t;

/* `report` starts zeroed. */
void gather_report(report_t *report);
void add_problem(report_t *report, bool is_error, const char *message);
void judge_transports(report_t *report);
void judge_network(const report_t *report, transport_t *transports); /* the four modes */

void print_text(const report_t *report);
void print_json(const report_t *report);

#endif
