/* The table of options, with their defaults, limits and help. */
#include "base/options/options.h"
#include "base/system.h"

#include <string.h>

#define OPTION(field) .name = #field, .offset = offsetof(oh_options_t, field)

const oh_option_t oh_option_table[] = {
    {OPTION(heap_size), .kind = OH_OPTION_SIZE, .fallback = "1G", .min = 1, .max = UINT64_C(1) << 40,
     .must_agree = true,
     .help = "The size of each PE's symmetric heap, which serves onehop_malloc and the scratch of split teams. The "
             "world's own scratch is allocated in addition."},
    {OPTION(annex_size), .kind = OH_OPTION_SIZE, .fallback = "0", .max = UINT64_C(1) << 40, .must_agree = true,
     .help = "The address range reserved after each heap for buffers that onehop_attach makes symmetric. The "
             "reservation takes no memory."},
    {OPTION(scratch_size), .kind = OH_OPTION_SIZE, .fallback = "auto", .min = 16 << 10, .max = 1 << 30,
     .must_agree = true,
     .help = "The approximate size of a team's scratch memory for collectives. A message that does not fit takes "
             "several steps. Auto is 44 MiB, or 256 KiB for each member if that is more, but at most 1/23 of the "
             "heap."},
    {OPTION(team_scratch_size), .kind = OH_OPTION_SIZE, .fallback = "auto", .min = 16 << 10, .max = 1 << 30,
     .must_agree = true, .is_per_team = true,
     .help = "Overrides scratch_size for teams other than the world. A team's value applies to the teams that are made "
             "from it. Auto follows scratch_size."},
    {OPTION(allreduce), .kind = OH_OPTION_CHOICE, .fallback = "auto", .must_agree = true,
     .choices = "auto, one-shot, two-shot, streamed, split-rails, in-switch",
     .help = "Forces an AllReduce algorithm. Auto chooses by the message's size and the team's shape."},
    {OPTION(allreduce_wire), .kind = OH_OPTION_CHOICE, .fallback = "exact", .choices = "exact, fp8", .must_agree = true,
     .is_per_team = true,
     .help = "With fp8, long stream-ordered AllReduce sums and averages of BF16, FP16 and FP32 in one NVLink domain "
             "travel as FP8. They are faster, and have an error of about 4%."},
    {OPTION(partial_sums), .kind = OH_OPTION_CHOICE, .fallback = "fp32", .choices = "fp32, 16-bit", .must_agree = true,
     .help = "The type in which a node's partial sum of BF16 or FP16 crosses the network, in stream-ordered calls. "
             "With 16-bit it is first rounded to the call's own type, which halves the bytes and changes the bits."},
    {OPTION(multicast), .kind = OH_OPTION_CHOICE, .fallback = "off", .choices = "off, stores, reduce",
     .must_agree = true,
     .help = "Uses NVSwitch multicast in teams that can set it up. With stores, sums are sent by multicast and keep "
             "the same bits. With reduce, the switch also adds large sums (NVLS), in an unspecified order."},
    {OPTION(timeout), .kind = OH_OPTION_TIME, .fallback = "10min",
     .help = "How long a wait for a peer may last, on the host or in a kernel; 0 or none means no limit. A value that "
             "you set applies to every wait. The default does not apply to onehop_finalize, or when the option "
             "patient is on."},
    {OPTION(patient), .kind = OH_OPTION_SWITCH, .fallback = "off",
     .help = "Waits without a deadline for PEs that keep sending heartbeats, unless the option timeout is set. The "
             "NVSHMEM layer turns this option on."},
    {OPTION(warn_after), .kind = OH_OPTION_TIME, .fallback = "1min",
     .help = "After this long, a wait logs one warning that names the awaited PE and the call."},
    {OPTION(channels), .kind = OH_OPTION_COUNT, .fallback = "auto", .min = 1, .max = 4096, .must_agree = true,
     .help = "The number of channels in each team. Auto is one for each SM of the largest GPU, and at least 128."},
    {OPTION(collective_sms), .kind = OH_OPTION_COUNT, .fallback = "auto", .min = 1, .max = 1024, .is_per_team = true,
     .help = "The most SMs that one stream-ordered collective takes, which leaves the others to kernels that run "
             "beside it. Auto is as many as the call gains from."},
    {OPTION(net), .kind = OH_OPTION_CHOICE, .fallback = "auto",
     .choices = "auto, ibgda-gpu, ibgda, ibgda-cpu, proxy, none", .must_agree = true,
     .help = "The network mode for reaching PEs outside the NVLink domain. Auto takes the first of ibgda-gpu, ibgda, "
             "ibgda-cpu and proxy that passes a self-test on all PEs. With none, PEs outside the domain are "
             "unreachable."},
    {OPTION(rails), .kind = OH_OPTION_CHOICE, .fallback = "auto", .choices = "auto, joined, separate",
     .must_agree = true,
     .help = "Whether every NIC reaches every other (joined), or only the NICs that have its own name (separate). Auto "
             "tries joined first. If no NIC then answers across rails, it warns and takes separate."},
    {OPTION(nvlink), .kind = OH_OPTION_SWITCH, .fallback = "on", .must_agree = true,
     .help = "Maps the heaps of other PEs for direct access. With off, all traffic goes through the NIC, which lets "
             "you test the network within one node."},
    {OPTION(fabric), .kind = OH_OPTION_SWITCH, .fallback = "on", .must_agree = true,
     .help = "Maps the heaps of PEs on other hosts through fabric handles, if the GPUs share an NVLink domain "
             "(multi-node NVLink). It also serves PEs of one host whose GPUs are hidden from each other."},
    {OPTION(early_launch), .kind = OH_OPTION_SWITCH, .fallback = "on",
     .help = "Launches a collective's kernel with programmatic dependent launch (PDL), so that it can start while the "
             "previous kernel ends. It needs sm_90 or later."},
    {OPTION(early_release), .kind = OH_OPTION_SWITCH, .fallback = "off",
     .help = "Lets the next kernel start, by PDL, while a collective waits for its peers. This is faster, but can "
             "deadlock a GPU that communicates on more than one stream."},
    {OPTION(order_graphs), .kind = OH_OPTION_SWITCH, .fallback = "on",
     .help = "Adds event nodes to a captured graph, which order its collectives against the team's other calls. "
             "Conditional nodes and device launch allow no event nodes; for them, turn this off and order the "
             "launches yourself."},
    {OPTION(interface), .kind = OH_OPTION_TEXT, .fallback = "",
     .help = "The network interface for control connections between hosts: a name, or auto. Unset means auto, except "
             "that a unique id then works only within one host."},
    {OPTION(nic), .kind = OH_OPTION_TEXT, .fallback = "auto",
     .help = "The RDMA NICs to choose from, as in mlx5_0+mlx5_4. A leading ^ excludes the listed NICs instead. Auto "
             "is all NICs that have an active port. Each GPU takes the nearest NIC, and equally near NICs are "
             "assigned in turn."},
    {OPTION(nic_port), .kind = OH_OPTION_COUNT, .fallback = "auto", .min = 1, .max = 254,
     .help = "The NIC's port. Auto is the first active port."},
    {OPTION(gid_index), .kind = OH_OPTION_COUNT, .fallback = "auto", .max = 255,
     .help = "The index of the port's GID (global identifier). On RoCE, auto takes a RoCE v2 entry, preferring IPv4, "
             "then IPv6, then link-local."},
    {OPTION(partition_key), .kind = OH_OPTION_HEXADECIMAL, .fallback = "auto", .min = 1, .max = 0xffff,
     .help = "The InfiniBand partition, by its key, as in 0x8001. The port must be a full member of it. Auto is the "
             "first key in the port's table. RoCE has no partitions."},
    {OPTION(service_level), .kind = OH_OPTION_COUNT, .fallback = "0", .max = 15,
     .help = "The InfiniBand service level, or the Ethernet priority."},
    {OPTION(traffic_class), .kind = OH_OPTION_COUNT, .fallback = "auto", .max = 255,
     .help = "The traffic class on RoCE, which is four times the DSCP value. Auto is the port's global class "
             "in NVIDIA's OFED, or else 0."},
    {OPTION(ack_timeout), .kind = OH_OPTION_COUNT, .fallback = "20", .min = 1, .max = 31,
     .help = "The NIC waits 4.096 us times 2 to this power for an acknowledgement, and tries 8 times. At 20, a "
             "request fails after 34 s."},
    {OPTION(queues), .kind = OH_OPTION_COUNT, .fallback = "auto", .min = 1, .max = 128, .must_agree = true,
     .is_power_of_two = true,
     .help = "The number of queue pairs (QPs) to each PE. A channel uses the QP whose index is the channel's number "
             "modulo this value. Auto is 8 for up to 32 PEs, 4 for up to 64 PEs, and otherwise 2."},
    {OPTION(queue_depth), .kind = OH_OPTION_COUNT, .fallback = "256", .min = 16, .max = 16384, .is_power_of_two = true,
     .help = "The number of work queue entries (WQEs) that a QP can have in flight. A kernel that posts more waits "
             "for completions."},
    {OPTION(pin_threads), .kind = OH_OPTION_SWITCH, .fallback = "on",
     .help = "Pins onehop's threads to the cores near the GPU, among the cores that the process may use."},
    {OPTION(verbose), .kind = OH_OPTION_SWITCH, .fallback = "off", .help = "A short form of log=info."},
    {OPTION(log), .kind = OH_OPTION_CHOICE, .fallback = "warning", .choices = "none, error, warning, info",
     .help = "The log level. With error, each PE logs one line when its world fails. With info, each PE also logs "
             "which GPU, NIC, cores and network mode it took, and why."},
    {OPTION(log_file), .kind = OH_OPTION_TEXT, .fallback = "",
     .help = "A file to which the log is appended, with timestamps, in place of standard error. Several PEs may share "
             "one file."},
    {OPTION(heartbeat_timeout), .kind = OH_OPTION_TIME, .fallback = "auto",
     .help = "The world fails when a PE has sent no heartbeat for this long. A time under 1 s counts as 1 s. Auto is "
             "half of the option timeout, but from 2 s to 50 s; if you set timeout to none, auto is none too."},
    {OPTION(record_dir), .kind = OH_OPTION_TEXT, .fallback = "",
     .help = "The folder for flight records, which is created if its parent exists. If it is unset, a failure writes "
             "no record, and record_signal and onehop_write_record write to the current folder."},
    {OPTION(record_kernels), .kind = OH_OPTION_SWITCH, .fallback = "on", .must_agree = true,
     .help =
         "Kernels log each collective and barrier in host memory, for the flight record. With off they store nothing "
         "to host memory, and records hold only host calls and failed waits."},
    {OPTION(record_signal), .kind = OH_OPTION_CHOICE, .fallback = "none",
     .choices = "none, SIGUSR1, SIGUSR2, SIGHUP, SIGQUIT",
     .help = "A signal that makes each PE of the process write its flight record. The program keeps running."},
    {OPTION(stragglers), .kind = OH_OPTION_SWITCH, .fallback = "off", .must_agree = true,
     .help = "Adds up how long collectives wait for each PE, for onehop_find_straggler and `onehop report`."},
    {OPTION(checksums), .kind = OH_OPTION_SWITCH, .fallback = "off", .must_agree = true,
     .help = "Checksums the data that collectives send, and compares the PEs' AllReduce results. Sums then use the LL "
             "protocol (the tagged algorithms) and no multicast, which gives the same bits more slowly."},
};

const size_t oh_n_options = OH_COUNT_OF(oh_option_table);

const char *oh_net_name(uint64_t mode)
{
    static const char *const names[] = {"auto", "ibgda-gpu", "ibgda", "ibgda-cpu", "proxy", "none"};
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
