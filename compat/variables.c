/* Translates the NVSHMEM_* environment variables into onehop's options. An option's own ONEHOP_* variable takes
 * precedence. */
#include "base/options/scratch_size.h"
#include "base/options/units.h"
#include "compat/layer.h"

#include <ctype.h>
#include <ifaddrs.h>
#include <inttypes.h>
#include <net/if.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define APPEND(array, ...) snprintf((array) + strlen(array), sizeof(array) - strlen(array), __VA_ARGS__)

enum {
    TEXT_BYTES = 320 /* longer than any option's value, so onehop refuses a value that was cut */,
    DEFAULT_MAX_TEAMS = 128,
    DEFAULT_TEAM_BYTES = 1 << 20
};

typedef struct {
    const char *call;
    oh_settings_t *settings;
    bool is_valid;
} reader_t;

static const char *value_of(const char *variable)
{
    const char *text = getenv(variable);
    return text && *text ? text : NULL;
}

static void refuse(reader_t *reader, const char *variable, const char *takes)
{
    reader->is_valid =
        oh_report_error(false, reader->call, "%s is \"%.80s\"; it takes %s", variable, value_of(variable), takes);
}

/* Sets an option, unless its ONEHOP_* variable is set. `variable` is the NVSHMEM variable behind the value, or NULL for
 * a default of this layer. */
static void set(reader_t *reader, const char *variable, const char *option, const char *value)
{
    char native[64] = "ONEHOP_";
    for (size_t i = 0, at = strlen(native); option[i]; i++)
        native[at + i] = (char)toupper(option[i]);
    if (value_of(native))
        return;
    APPEND(reader->settings->options, ",%s=%s", option, value);
    if (variable)
        APPEND(reader->settings->origins, " %s=%.80s (%s)", variable, value_of(variable), option);
}

/* Returns 1 or 0, or -1 if the variable is unset or bad. */
static int read_switch(reader_t *reader, const char *variable)
{
    static const char *const words[] = {"0", "1", "false", "true", "no", "yes", "n", "y", "f", "t", "off", "on"};
    const char *text = value_of(variable);
    for (size_t i = 0; text && i < sizeof words / sizeof *words; i++)
        if (strcasecmp(text, words[i]) == 0)
            return (int)(i % 2);
    if (text)
        refuse(reader, variable, "1 or 0, or true or false");
    return -1;
}

static bool read_number(reader_t *reader, const char *variable, uint64_t *number)
{
    const char *text = value_of(variable);
    if (!text || strcmp(text, "-1") == 0) /* in NVSHMEM, -1 asks for the default */
        return false;
    if (oh_parse_count(text, number) && *number <= 1 << 16)
        return true;
    refuse(reader, variable, "a whole number, at most 65536");
    return false;
}

static void set_number(reader_t *reader, const char *variable, const char *option, uint64_t number)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    set(reader, variable, option, text);
}

/* ---- The heap ---- */

/* Text after the unit's letter is ignored, as NVSHMEM documents. */
static void read_size(reader_t *reader, const char *variable, uint64_t *bytes)
{
    const char *text = value_of(variable);
    if (!text)
        return;
    char start[TEXT_BYTES];
    int digits = (int)strspn(text, "0123456789. ");
    snprintf(start, sizeof start, "%s%.*s", *text == '.' ? "0" : "", digits + 1, text);
    if (!oh_parse_size(start, bytes) || *bytes == 0 || *bytes > UINT64_C(1) << 40)
        refuse(reader, variable, "a size up to 1T, such as 512M or 1.5G");
}

/* The native heap must hold the program's symmetric memory, and the scratch space of every team that the program may
 * create. */
static void read_heap(reader_t *reader)
{
    const uint64_t padding_per_team = 64 << 10;
    oh_settings_t *settings = reader->settings;
    uint64_t max_teams = DEFAULT_MAX_TEAMS, team_bytes = DEFAULT_TEAM_BYTES;
    settings->symmetric_bytes = 1 << 30;
    read_size(reader, value_of("ONEHOP_HEAP_SIZE") ? "ONEHOP_HEAP_SIZE" : "NVSHMEM_SYMMETRIC_SIZE",
              &settings->symmetric_bytes);
    const uint64_t large_bytes = oh_auto_scratch_bytes(settings->symmetric_bytes, 1); /* the PEs have not met yet */
    read_size(reader, "ONEHOP_TEAM_SCRATCH_SIZE", &team_bytes);
    read_number(reader, "NVSHMEM_MAX_TEAMS", &max_teams);
    settings->max_teams = (int)max_teams;
    settings->team_bytes = team_bytes;
    settings->large_team_bytes =
        large_bytes > team_bytes && !value_of("ONEHOP_TEAM_SCRATCH_SIZE") ? large_bytes : team_bytes;
    const uint64_t teams_bytes = (max_teams + OH_PREDEFINED_TEAMS) * (team_bytes + padding_per_team) +
                                 OH_LARGE_TEAMS * (settings->large_team_bytes - team_bytes);
    snprintf(settings->options, sizeof settings->options, "heap_size=%" PRIu64 ",team_scratch_size=%" PRIu64,
             settings->symmetric_bytes + teams_bytes, team_bytes);
    if (value_of("NVSHMEM_SYMMETRIC_SIZE") && !value_of("ONEHOP_HEAP_SIZE"))
        APPEND(settings->origins, " NVSHMEM_SYMMETRIC_SIZE=%.80s (heap_size)", value_of("NVSHMEM_SYMMETRIC_SIZE"));
    set(reader, NULL, "channels", "1"); /* the layer's collectives use only channel 0, which so gets all the scratch */
    set(reader, NULL, "annex_size", "16G");
}

/* ---- The network ---- */

/* Reads a list such as "mlx5_0:1,mlx5_1:1", of devices and ports. In NVSHMEM_HCA_PE_MAPPING each entry also has a
 * count, which is ignored. A leading ^ excludes the listed devices. */
static void read_nics(reader_t *reader)
{
    const char *variable = value_of("NVSHMEM_HCA_LIST") ? "NVSHMEM_HCA_LIST" : "NVSHMEM_HCA_PE_MAPPING";
    const char *text = value_of(variable);
    if (!text)
        return;
    char list[4 * TEXT_BYTES], names[TEXT_BYTES] = "", *rest = list;
    snprintf(list, sizeof list, "%s", text + strspn(text, "^="));
    unsigned long port = 0;
    bool has_one_port = *text != '^';
    for (char *entry; (entry = strtok_r(rest, ", ", &rest));) {
        char *colon = strchr(entry, ':');
        unsigned long its_port = colon ? strtoul(colon + 1, NULL, 10) : 0;
        has_one_port &= its_port && (!port || its_port == port);
        port = its_port;
        APPEND(names, "%s%.*s", *names ? "+" : *text == '^' ? "^" : "", (int)strcspn(entry, ":"), entry);
    }
    if (!*names) {
        refuse(reader, variable, "a list such as mlx5_0:1,mlx5_1:1");
        return;
    }
    set(reader, variable, "nic", names);
    if (has_one_port)
        set_number(reader, variable, "nic_port", port);
}

static void read_mode(reader_t *reader)
{
    const char *transport = value_of("NVSHMEM_REMOTE_TRANSPORT"), *handler = value_of("NVSHMEM_IBGDA_NIC_HANDLER");
    int has_ibgda = read_switch(reader, "NVSHMEM_IB_ENABLE_IBGDA");
    /* The handler "gpu" sets nothing: the modes in which the GPU rings come first anyway, and either may be missing. */
    if (has_ibgda == 1 && handler && strcasecmp(handler, "auto") != 0 && strcasecmp(handler, "gpu") != 0)
        set(reader, "NVSHMEM_IBGDA_NIC_HANDLER", "net", "ibgda-cpu");
    else if (has_ibgda != 1 && transport && strcasecmp(transport, "none") == 0) /* a CPU transport, not IBGDA */
        set(reader, "NVSHMEM_REMOTE_TRANSPORT", "net", "none");
    else if (has_ibgda == 0)
        set(reader, "NVSHMEM_IB_ENABLE_IBGDA", "net", "proxy");
}

static void read_network(reader_t *reader)
{
    static const char *const numbers[][2] = {{"NVSHMEM_IB_GID_INDEX", "gid_index"},
                                             {"NVSHMEM_IB_SL", "service_level"},
                                             {"NVSHMEM_IB_TRAFFIC_CLASS", "traffic_class"},
                                             {"NVSHMEM_IB_TIMEOUT", "ack_timeout"}};
    static const char *const disablers[][2] = {
        {"NVSHMEM_DISABLE_P2P", "nvlink"}, {"NVSHMEM_DISABLE_MNNVL", "fabric"}, {"NVSHMEM_DISABLE_NVLS", "multicast"}};
    uint64_t number, depth = 16, queues = 1;
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++)
        if (read_number(reader, numbers[i][0], &number))
            set_number(reader, numbers[i][0], numbers[i][1], number);
    for (size_t i = 0; i < sizeof disablers / sizeof *disablers; i++)
        if (read_switch(reader, disablers[i][0]) == 1)
            set(reader, disablers[i][0], disablers[i][1], "off");
    if (read_number(reader, "NVSHMEM_QP_DEPTH", &number)) {
        while (depth < number && depth < 16384)
            depth *= 2;
        set_number(reader, "NVSHMEM_QP_DEPTH", "queue_depth", depth);
    }
    reader->settings->n_spread = 2; /* more post little faster, and each slows a fence and a quiet */
    if (read_number(reader, "NVSHMEM_IBGDA_NUM_RC_PER_PE", &number) && number) { /* 0 asks for DC, which onehop lacks */
        while (queues < number && queues < 128)
            queues *= 2;
        set_number(reader, "NVSHMEM_IBGDA_NUM_RC_PER_PE", "queues", queues);
        reader->settings->n_spread = (uint32_t)queues;
    }
    read_nics(reader);
    read_mode(reader);
}

/* `list` holds prefixes of interface names, or whole names if it starts with =. A leading ^ excludes the listed
 * interfaces. */
static bool allows_interface(const char *list, const char *name)
{
    bool excludes = *list == '^', is_exact = list[excludes] == '=';
    for (list += excludes + is_exact; *list; list += strspn(list, ",")) {
        size_t length = strcspn(list, ",");
        if (strncmp(list, name, length) == 0 && (!is_exact || !name[length]))
            return !excludes;
        list += length;
    }
    return excludes;
}

/* NVSHMEM's unique ids work across hosts by default, so the option `interface` defaults to auto here. */
static void read_interface(reader_t *reader)
{
    const char *variable = "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", *list = value_of(variable);
    struct ifaddrs *entries, *best = NULL;
    if (!list || getifaddrs(&entries) != 0) {
        set(reader, NULL, "interface", "auto");
        return;
    }
    for (struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
        int family = entry->ifa_addr && entry->ifa_flags & IFF_UP ? entry->ifa_addr->sa_family : AF_UNSPEC;
        if ((family == AF_INET || family == AF_INET6) && allows_interface(list, entry->ifa_name) &&
            (!best || best->ifa_flags & IFF_LOOPBACK))
            best = entry;
    }
    if (best)
        set(reader, variable, "interface", best->ifa_name);
    else
        refuse(reader, variable, "the start of the name of an interface that is up; `ip address` lists them");
    freeifaddrs(entries);
}

/* %h stands for the host's name, and %p for the process's id. */
static void read_log_file(reader_t *reader)
{
    const char *variable = "NVSHMEM_DEBUG_FILE", *pattern = value_of(variable);
    if (!pattern)
        return;
    char path[TEXT_BYTES] = "", host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    for (const char *at = pattern; *at; at++) {
        bool is_field = *at == '%' && (at[1] == 'h' || at[1] == 'p');
        if (!is_field)
            APPEND(path, "%c", *at);
        else if (*++at == 'h')
            APPEND(path, "%s", host);
        else
            APPEND(path, "%d", getpid());
    }
    if (strchr(path, ','))
        refuse(reader, variable, "a path with no comma");
    else
        set(reader, variable, "log_file", path);
}

bool oh_read_variables(const char *call, oh_settings_t *settings)
{
    *settings = (oh_settings_t){0};
    reader_t reader = {call, settings, true};
    read_heap(&reader);
    set(&reader, NULL, "patient", "on"); /* NVSHMEM programs do not expect timeouts */
    read_network(&reader);
    read_interface(&reader);
    read_log_file(&reader);
    const char *level = value_of("NVSHMEM_DEBUG");
    if (level && (strcasecmp(level, "INFO") == 0 || strcasecmp(level, "TRACE") == 0)) {
        set(&reader, "NVSHMEM_DEBUG", "verbose", "on");
        settings->is_verbose = true;
    }
    settings->is_verbose |= read_switch(&reader, "NVSHMEM_INFO") == 1;
    settings->prints_version = settings->is_verbose || read_switch(&reader, "NVSHMEM_VERSION") == 1 ||
                               (level && strcasecmp(level, "VERSION") == 0);
    return reader.is_valid;
}

void oh_list_variables(const oh_settings_t *settings)
{
    if (settings->prints_version)
        fprintf(stderr, "onehop: " NVSHMEM_VENDOR_STRING " %s\n", onehop_version());
    if (settings->is_verbose)
        fprintf(stderr, "onehop: options %s%s%s\n", settings->options, *settings->origins ? ", from" : "",
                settings->origins);
}
