#include "base/options/options.h"
#include "base/system.h"

#include <string.h>

#define OPTION(field) .name = #field, .offset = offsetof(oh_options_t, field)

const oh_option_t oh_option_table[] = {
    {OPTION(heap_size), .kind = OH_OPTION_SIZE, .fallback = "1G", .min = 1, .max = UINT64_C(1) << 40,
     .must_agree = true,
     .help = "Symmetric memory on each PE, for onehop_malloc and split teams. The world's own scratch comes on top."},
    {OPTION(annex_size), .kind = OH_OPTION_SIZE, .fallback = "0", .max = UINT64_C(1) << 40, .must_agree = true,
     .help = "Addresses kept after each heap for the buffers of onehop_attach. They take no memory."},
    {OPTION(scratch_size), .kind = OH_OPTION_SIZE, .fallback = "auto", .min = 16 << 10, .max = 1 << 30,
     .must_agree = true,
     .help = "About how much scratch a team has for collectives; longer messages take more steps. Auto is 31 MiB, or "
             "256 KiB a member if that is more, but at most a 32nd of the heap."},
    {OPTION(team_scratch_size), .kind = OH_OPTION_SIZE, .fallback = "auto", .min = 16 << 10, .max = 1 << 30,
     .must_agree = true, .help = "The same for teams other than the world. Auto is as scratch_size."},
    {OPTION(allreduce), .kind = OH_OPTION_CHOICE, .fallback = "auto", .must_agree = true,
     .choices = "auto, one-shot, two-shot, streamed, split-rails, in-switch",
     .help = "Forces an AllReduce algorithm. Auto chooses by size and team."},
    {OPTION(multicast), .kind = OH_OPTION_CHOICE, .fallback = "off", .choices = "off, stores, reduce",
     .must_agree = true,
     .help = "Use NVSwitch multicast where a team can set it up. Stores changes no bit of a sum. Reduce also lets the "
             "switch add large sums, in an order of its own."},
    {OPTION(timeout), .kind = OH_OPTION_TIME, .fallback = "10min",
     .help = "The longest that a wait for a peer lasts, on the host or in a kernel; 0 or none waits for ever. If you "
             "set it, it holds for every wait. The default does not hold for onehop_finalize, or with option patient."},
    {OPTION(patient), .kind = OH_OPTION_SWITCH, .fallback = "off",
     .help = "Unless timeout is set, wait without a deadline for PEs that send heartbeats. The NVSHMEM layer turns "
             "this on."},
    {OPTION(warn_after), .kind = OH_OPTION_TIME, .fallback = "1min",
     .help = "A wait that has lasted this long is logged once, as a warning that names the awaited PE and the call."},
    {OPTION(channels), .kind = OH_OPTION_COUNT, .fallback = "auto", .min = 1, .max = 4096, .must_agree = true,
     .help = "Channels of each team. Auto is one for each SM of the largest GPU, and at least 128."},
    {OPTION(net), .kind = OH_OPTION_CHOICE, .fallback = "auto", .choices = "auto, ibgda, ibgda-cpu, proxy, none",
     .must_agree = true,
     .help = "How PEs outside the NVLink domain are reached. Auto takes the first of the three modes that passes a "
             "self-test on all PEs; none leaves such PEs unreachable."},
    {OPTION(nvlink), .kind = OH_OPTION_SWITCH, .fallback = "on", .must_agree = true,
     .help = "Map the heaps of other PEs. Off sends everything through the NIC, to test it within one node."},
    {OPTION(fabric), .kind = OH_OPTION_SWITCH, .fallback = "on", .must_agree = true,
     .help = "Map the heaps of other hosts through fabric handles, where the GPUs share an NVLink domain."},
    {OPTION(early_launch), .kind = OH_OPTION_SWITCH, .fallback = "on",
     .help =
         "Start a collective's kernel while the one before it ends (programmatic dependent launch, sm_90 and later)."},
    {OPTION(early_release), .kind = OH_OPTION_SWITCH, .fallback = "off",
     .help = "Also let the next kernel start while a collective waits for its peers. Faster, but it can deadlock a GPU "
             "that communicates on more than one stream."},
    {OPTION(order_graphs), .kind = OH_OPTION_SWITCH, .fallback = "on",
     .help = "Order a graph's collectives among other launches, by event nodes. Turn it off for conditional nodes and "
             "device launch, which allow none, and order the launches yourself."},
    {OPTION(interface), .kind = OH_OPTION_TEXT, .fallback = "",
     .help = "The interface for control connections between hosts: a name, or auto. Unset is auto, except that a "
             "unique id then serves one host."},
    {OPTION(nic), .kind = OH_OPTION_TEXT, .fallback = "auto",
     .help = "The RDMA NICs to choose from, as in mlx5_0+mlx5_4, or after a ^ those to leave out. Auto is all that "
             "have an active port. Each GPU gets "
             "the nearest, and equally near ones are dealt out in turn."},
    {OPTION(nic_port), .kind = OH_OPTION_COUNT, .fallback = "auto", .min = 1, .max = 254,
     .help = "The NIC's port. Auto is the first active one."},
    {OPTION(gid_index), .kind = OH_OPTION_COUNT, .fallback = "auto", .max = 255,
     .help = "The port's GID. On RoCE, auto takes a v2 entry: IPv4 first, then IPv6, then link-local."},
    {OPTION(service_level), .kind = OH_OPTION_COUNT, .fallback = "0", .max = 15,
     .help = "The InfiniBand service level, or the Ethernet priority."},
    {OPTION(traffic_class), .kind = OH_OPTION_COUNT, .fallback = "0", .max = 255,
     .help = "The traffic class on RoCE: four times the DSCP."},
    {OPTION(ack_timeout), .kind = OH_OPTION_COUNT, .fallback = "20", .min = 1, .max = 31,
     .help = "The NIC waits 4.096 us times 2 to this power for an answer, and tries 8 times: 34 s in all at 20."},
    {OPTION(queues), .kind = OH_OPTION_COUNT, .fallback = "auto", .min = 1, .max = 128, .must_agree = true,
     .is_power_of_two = true,
     .help = "Network queues to each PE. A channel uses the one of its number, modulo this. Auto is 8 for up to 32 "
             "PEs, 4 for up to 64, and then 2."},
    {OPTION(queue_depth), .kind = OH_OPTION_COUNT, .fallback = "256", .min = 16, .max = 16384, .is_power_of_two = true,
     .help = "Requests in flight on a network queue; a kernel that posts more waits."},
    {OPTION(pin_threads), .kind = OH_OPTION_SWITCH, .fallback = "on",
     .help = "Keep onehop's threads on the cores near the GPU, among those that the process may use."},
    {OPTION(verbose), .kind = OH_OPTION_SWITCH, .fallback = "off", .help = "The same as log=info."},
    {OPTION(log), .kind = OH_OPTION_CHOICE, .fallback = "warning", .choices = "none, error, warning, info",
     .help = "What is logged. Error is one line on each PE when its world fails. Info adds which GPU, NIC, cores and "
             "network mode each PE took, and why."},
    {OPTION(log_file), .kind = OH_OPTION_TEXT, .fallback = "",
     .help = "A file to append the log to, with times, in place of standard error. PEs may share it."},
    {OPTION(heartbeat_timeout), .kind = OH_OPTION_TIME, .fallback = "auto",
     .help = "A PE that is silent for this long fails the world; at least 1 s is allowed it. Auto is half of the "
             "option timeout, but from 2 s to 50 s, and none if you set that to none."},
    {OPTION(record_dir), .kind = OH_OPTION_TEXT, .fallback = "",
     .help = "The folder for flight records, which is made if its parent exists. Unset, a failure writes no file, and "
             "a signal or onehop_write_record writes to the current folder."},
    {OPTION(record_signal), .kind = OH_OPTION_CHOICE, .fallback = "none",
     .choices = "none, SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT",
     .help = "A signal on which each PE of the process writes its flight record, and goes on."},
    {OPTION(stragglers), .kind = OH_OPTION_SWITCH, .fallback = "off", .must_agree = true,
     .help = "Add up how long collectives wait for each PE, for onehop_find_straggler and `onehop report`."},
    {OPTION(checksums), .kind = OH_OPTION_SWITCH, .fallback = "off", .must_agree = true,
     .help = "Check what collectives send, and compare the results of AllReduce. Sums then take the tagged "
             "algorithms, which give the same bits more slowly, and no multicast."},
};

const size_t oh_n_options = OH_COUNT_OF(oh_option_table);

const char *oh_net_name(uint64_t mode)
{
    static const char *const names[] = {"auto", "ibgda", "ibgda-cpu", "proxy", "none"};
    return names[mode];
}

bool oh_options_name_nics(const oh_options_t *options)
{
    return options->nic.text[0] && options->nic.text[0] != '^' && strcmp(options->nic.text, "auto") != 0;
}

bool oh_options_allow_nic(const oh_options_t *options, const char *name)
{
    oh_option_text_t list = options->nic;
    bool excludes = list.text[0] == '^';
    char *rest = list.text + excludes;
    for (const char *entry; (entry = strtok_r(rest, OH_NIC_SEPARATORS, &rest));)
        if (strcmp(entry, name) == 0)
            return !excludes;
    return !oh_options_name_nics(options);
}
