/* The network's part of `onehop info`. It tries each network mode as onehop_init would, in a world of one PE that talks
 * to itself through the NIC. */
#include "report.h"

#include "host/init.h"
#include "host/net/network.h"
#include "host/world.h"

#include <string.h>

static int gather_from_self(void *context, void *all, const void *mine, size_t bytes)
{
    (void)context;
    memcpy(all, mine, bytes);
    return 0;
}

/* On success, this thread's message describes the NIC's port and how the heap was registered. */
static onehop_status_t try_mode(uint64_t mode)
{
    char options[128];
    snprintf(options, sizeof options, "nvlink=off,heap_size=1M,verbose=off,log=none,log_file=,record_dir=,net=%s",
             oh_net_name(mode));
    onehop_config_t config = {.size = sizeof config, .n_pes = 1, .allgather = gather_from_self, .options = options};
    onehop_team_t *team;
    OH_TRY(oh_world_open(&config, &team));
    oh_network_text_t used = oh_network_text(&team->world->network);
    OH_TRY(onehop_finalize(team));
    return OH_ERROR(ONEHOP_OK, "%s", used.text);
}

static onehop_status_t find_hardware(const report_t *report)
{
    if (report->options.net == OH_NET_NONE)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "option net is none, which leaves PEs outside the NVLink domain unreachable");
    OH_TRY(oh_network_find_nic(&report->options));
    return report->n_gpus ? ONEHOP_OK : OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "there is no usable GPU");
}

void judge_network(const report_t *report, transport_t *transports)
{
    oh_outcome_t hardware = oh_outcome_of(find_hardware(report));
    const char *taken = NULL;
    for (uint64_t mode = OH_NET_IBGDA_GPU; mode <= OH_NET_PROXY; mode++) {
        transport_t *transport = transports++;
        transport->name = oh_net_name(mode);
        size_t prefix = strlen(transport->name) + strlen(": ");
        if (hardware.status != ONEHOP_OK)
            VERDICT(transport, false, "%s", hardware.message);
        else if (try_mode(mode) != ONEHOP_OK)
            VERDICT(transport, false, "%s",
                    oh_message() + (strncmp(oh_message(), transport->name, prefix - 2) ? 0 : prefix));
        else if (report->options.net != OH_NET_AUTO && report->options.net != mode)
            VERDICT(transport, false, "it works, but option net is %s", oh_net_name(report->options.net));
        else if (taken)
            VERDICT(transport, false, "it works, but %s comes first", taken);
        else
            VERDICT(transport, true, "the self-test passes in loopback on %s", oh_message());
        taken = transport->taken ? transport->name : taken;
    }
}
