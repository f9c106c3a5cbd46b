#include "report.h"

#include "base/json.h"
#include "system.h"

#include <string.h>

/* Changes when a key goes, or changes its meaning. */
enum { FORMAT_VERSION = 1 };

static const char *error_of(const oh_outcome_t *outcome)
{
    return outcome->status == ONEHOP_OK ? NULL : outcome->message;
}

static void write_list(json_t *json, const char *key, const char *list)
{
    char copy[256], *rest = copy;
    snprintf(copy, sizeof copy, "%s", list);
    json_open_array(json, key);
    for (const char *word; (word = strtok_r(rest, ", ", &rest));)
        json_string(json, NULL, word);
    json_close_array(json);
}

static void write_features(json_t *json, const report_t *report)
{
    json_open_object(json, "features");
    for (const feature_t *feature = report->features; feature < report->features + N_FEATURES; feature++) {
        json_open_object(json, feature->name);
        json_bool(json, "built", feature->built);
        json_bool(json, "loadable", feature->loaded.status == ONEHOP_OK);
        json_string(json, "error", error_of(&feature->loaded));
        json_close_object(json);
    }
    json_close_object(json);
}

static void write_launcher(json_t *json, const report_t *report)
{
    json_open_object(json, "launcher");
    json_string(json, "name", report->launcher);
    json_string(json, "error", error_of(&report->launched));
    if (report->launched.status == ONEHOP_OK) {
        json_integer(json, "pe", report->place.pe);
        json_integer(json, "n_pes", report->place.n_pes);
        json_integer(json, "local_pe", report->place.local_pe);
        json_integer(json, "n_local_pes", report->place.n_local_pes);
    }
    json_close_object(json);
}

static void write_peers(json_t *json, const char *key, const report_t *report, int from, bool needs_atomics)
{
    json_open_array(json, key);
    for (int to = 0; to < report->n_gpus; to++) {
        oh_gpu_link_t link = report->gpus[from].links[to];
        if (to != from && (needs_atomics ? link.atomics : link.access))
            json_integer(json, NULL, to);
    }
    json_close_array(json);
}

static void write_gpus(json_t *json, const report_t *report)
{
    json_string(json, "driver_error", error_of(&report->driver));
    json_open_array(json, "gpus");
    for (int ordinal = 0; ordinal < report->n_gpus; ordinal++) {
        const gpu_t *gpu = &report->gpus[ordinal];
        char architecture[16];
        snprintf(architecture, sizeof architecture, "sm_%d", gpu->architecture);
        json_open_object(json, NULL);
        json_integer(json, "ordinal", ordinal);
        json_string(json, "name", gpu->name);
        json_string(json, "uuid", oh_uuid_text(&gpu->uuid).text);
        json_string(json, "pci", oh_pci_text(gpu->pci).text);
        json_string(json, "architecture", architecture);
        json_integer(json, "sms", gpu->sm_count);
        if (gpu->clique.is_known) {
            json_string(json, "cluster", cluster_text(gpu).text);
            json_integer(json, "clique", gpu->clique.id);
        }
        write_peers(json, "peer_access", report, ordinal, false);
        write_peers(json, "peer_atomics", report, ordinal, true);
        json_close_object(json);
    }
    json_close_array(json);
}

static void write_attachment(json_t *json, const oh_device_t *device)
{
    json_string(json, "pci", oh_pci_text(device->pci).text);
    json_integer(json, "numa_node", device->numa_node);
    json_string(json, "cores", oh_cores_text(&device->cores).text);
}

static void write_devices(json_t *json, const oh_topology_t *topology)
{
    const oh_device_t *nics_end = topology->nics + topology->n_nics;
    json_bool(json, "this_machine", topology->is_this_machine);
    json_open_array(json, "nics");
    for (const oh_device_t *nic = topology->nics; nic < nics_end; nic++) {
        json_open_object(json, NULL);
        json_string(json, "name", nic->name);
        write_attachment(json, nic);
        json_bool(json, "down", nic->down);
        json_close_object(json);
    }
    json_close_array(json);
    json_open_array(json, "gpus");
    for (const oh_device_t *gpu = topology->gpus; gpu < topology->gpus + topology->n_gpus; gpu++) {
        json_open_object(json, NULL);
        write_attachment(json, gpu);
        json_open_object(json, "distances");
        for (const oh_device_t *nic = topology->nics; nic < nics_end; nic++)
            json_string(json, nic->name, oh_distance_code(oh_distance(gpu, nic)));
        json_close_object(json);
        json_close_object(json);
    }
    json_close_array(json);
}

static void write_choices(json_t *json, const report_t *report)
{
    json_open_array(json, "choices");
    for (const choice_t *choice = report->choices; choice < report->choices + report->n_choices; choice++) {
        const oh_placement_t *placement = &choice->placement;
        json_open_object(json, NULL);
        json_string(json, "pci", oh_pci_text(choice->pci).text);
        if (choice->ordinal >= 0)
            json_integer(json, "ordinal", choice->ordinal);
        json_string(json, "nic", placement->nic ? placement->nic->name : NULL);
        json_string(json, "nic_reason", placement->nic_reason);
        json_string(json, "cores", placement->pins ? oh_cores_text(&placement->cores).text : NULL);
        json_string(json, "cores_reason", placement->cores_reason);
        json_close_object(json);
    }
    json_close_array(json);
}

static void write_transports(json_t *json, const report_t *report)
{
    json_open_object(json, "transports");
    for (int i = 0; i < N_TRANSPORTS; i++) {
        json_open_object(json, report->transports[i].name);
        json_bool(json, "taken", report->transports[i].taken);
        json_string(json, "reason", report->transports[i].reason);
        json_close_object(json);
    }
    json_close_object(json);
}

static void write_options(json_t *json, const report_t *report)
{
    json_open_object(json, "options");
    for (const oh_option_t *option = oh_option_table; option < oh_option_table + oh_n_options; option++) {
        json_open_object(json, option->name);
        json_string(json, "variable", oh_option_variable(option).text);
        json_string(json, "value", oh_option_value(option, &report->options).text);
        json_string(json, "default", option->fallback);
        json_string(json, "takes", oh_option_takes(option).text);
        json_bool(json, "must_agree", option->must_agree);
        json_bool(json, "per_team", option->is_per_team);
        json_string(json, "help", option->help);
        json_close_object(json);
    }
    json_close_object(json);
}

static void write_problems(json_t *json, const char *key, const report_t *report, bool errors)
{
    json_open_array(json, key);
    for (int i = 0; i < report->n_problems; i++)
        if (report->problems[i].is_error == errors)
            json_string(json, NULL, report->problems[i].message);
    json_close_array(json);
}

void print_json(const report_t *report)
{
    json_t json = {.file = stdout};
    json_open_object(&json, NULL);
    json_integer(&json, "format", FORMAT_VERSION);
    json_string(&json, "version", ONEHOP_BUILD_VERSION);
    write_list(&json, "architectures", ONEHOP_BUILD_ARCHS);
    json_bool(&json, "simulated", report->simulated);
    write_system(&json);
    write_features(&json, report);
    write_launcher(&json, report);
    write_gpus(&json, report);
    json_open_object(&json, "topology");
    json_string(&json, "error", error_of(&report->surveyed));
    if (report->topology)
        write_devices(&json, report->topology);
    json_close_object(&json);
    write_choices(&json, report);
    write_transports(&json, report);
    write_options(&json, report);
    write_problems(&json, "errors", report, true);
    write_problems(&json, "warnings", report, false);
    json_close_object(&json);
}
