#include "base/nic_settings.h"

#include "base/support.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    const char *name;
    size_t offset;
    int fallback;
    const char *choices; /* the value is a place in this list; without one, it is a number */
    int least, most;
} variable_t;

#define FIELD(name) offsetof(nic_settings_t, name)

static const variable_t variables[] = {
    {"GPUSIM_NIC", FIELD(kind), NIC_MLX5, .choices = "mlx5 other none system"},
    {"GPUSIM_NIC_LINK", FIELD(is_roce), 0, .choices = "infiniband roce"},
    {"GPUSIM_NIC_RAILS", FIELD(has_separate_rails), 0, .choices = "joined separate"},
    {"GPUSIM_NIC_MTU", FIELD(mtu_shift), 4, .choices = "256 512 1024 2048 4096"},
    {"GPUSIM_NIC_PORT", FIELD(is_port_down), 0, .choices = "up down"},
    {"GPUSIM_NIC_PARTITION", FIELD(partition), PARTITION_DEFAULT, .choices = "default limited tenant"},
    {"GPUSIM_NIC_DEVX", FIELD(devx), DEVX_ON, .choices = "on old off"},
    {"GPUSIM_NIC_DMABUF", FIELD(has_dmabuf), 1, .choices = "0 1"},
    {"GPUSIM_NIC_PEERMEM", FIELD(has_peermem), 1, .choices = "0 1"},
    {"GPUSIM_NIC_ATOMICS", FIELD(atomics), ATOMICS_HOST_ORDER, .choices = "host-order big-endian unmasked none"},
    {"GPUSIM_NIC_STRONG_ORDERING", FIELD(has_strong_ordering), 1, .choices = "0 1"},
    {"GPUSIM_NIC_WRITE_ORDERING", FIELD(write_ordering), 1, .choices = "0 100 200"},
    {"GPUSIM_NIC_DOORBELL", FIELD(doorbell), DOORBELL_MAPPED, .choices = "mapped refused lost"},
    {"GPUSIM_NIC_DROP_AFTER", FIELD(drop_after), NEVER, .most = INT_MAX},
    {"GPUSIM_NIC_FAIL_AT", FIELD(fail_at), NEVER, .least = 1, .most = INT_MAX},
    {"GPUSIM_NIC_SYNDROME", FIELD(syndrome), 0x13, .least = 1, .most = 0xff},
    {"GPUSIM_NIC_DELAY_MS", FIELD(delay_ms), 0, .most = INT_MAX},
    {"GPUSIM_NIC_LANDING_MS", FIELD(landing_ms), 0, .most = INT_MAX},
    {"GPUSIM_NIC_RETRY_MS", FIELD(retry_ms), 500, .most = INT_MAX},
    {"GPUSIM_NIC_REPEAT_MS", FIELD(repeat_ms), 0, .most = INT_MAX},
};

static bool parse_value(const variable_t *variable, const char *text, size_t length, int *value)
{
    if (!variable->choices) {
        char *end;
        long number = strtol(text, &end, strncmp(text, "0x", 2) == 0 ? 16 : 10);
        *value = (int)number;
        return length && end == text + length && number >= variable->least && number <= variable->most;
    }
    *value = 0;
    for (const char *choice = variable->choices; *choice; ++*value) {
        size_t choice_length = strcspn(choice, " ");
        if (choice_length == length && memcmp(choice, text, length) == 0)
            return true;
        choice += choice_length + (choice[choice_length] == ' ');
    }
    return false;
}

/* A list of VALUE and VALUE@NODE, of which the last that applies wins. */
static bool parse_list(const variable_t *variable, int node, const char *text, int *chosen)
{
    while (*text) {
        size_t length = strcspn(text, ",@");
        int value;
        if (!parse_value(variable, text, length, &value))
            return false;
        char *end = (char *)text + length;
        long named_node = node;
        if (*end == '@' && end[1] >= '0' && end[1] <= '9')
            named_node = strtol(end + 1, &end, 10);
        if (*end && *end != ',')
            return false;
        if (named_node == node)
            *chosen = value;
        text = end + (*end == ',');
    }
    return true;
}

static bool set_variable(nic_settings_t *settings, int node, const variable_t *variable, const char *text)
{
    int value = variable->fallback;
    bool is_good = !text || parse_list(variable, node, text, &value);
    if (is_good)
        *(int *)((char *)settings + variable->offset) = value;
    else if (variable->choices)
        gpusim_report("%s=%s is not one of these, each with or without @NODE: %s", variable->name, text,
                      variable->choices);
    else
        gpusim_report("%s=%s is not a whole number from %d to %d, with or without @NODE", variable->name, text,
                      variable->least, variable->most);
    return is_good;
}

bool gpusim_read_nic_settings(nic_settings_t *settings, int node)
{
    bool are_good = true;
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        are_good &= set_variable(settings, node, &variables[i], getenv(variables[i].name));
    return are_good;
}

bool gpusim_change_nic_setting(nic_settings_t *settings, int node, const char *name, const char *text)
{
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (strcmp(variables[i].name, name) == 0)
            return set_variable(settings, node, &variables[i], text);
    gpusim_report("%s is not a setting of the NIC", name);
    return false;
}
