/* Choosing a NIC, its port and its GID. */
#include "base/system.h"
#include "ibgda/verbs.h"

#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NICS = 128, MAX_MESSAGE_BYTES = 1 << 30, MAX_GIDS = 256 };

static onehop_status_t choose_port(const oh_options_t *options, int n_ports, oh_nic_t *nic,
                                   struct ibv_port_attr *attributes)
{
    int last_error = 0;
    for (nic->port = 1; nic->port <= OH_MIN(n_ports, UINT8_MAX - 1); nic->port++) {
        if (options->nic_port && nic->port != options->nic_port)
            continue;
        *attributes = (struct ibv_port_attr){0}; /* ibv_query_port fills only the fields of the older layout */
        int error = oh_verbs.query_port(nic->context, nic->port, (struct _compat_ibv_port_attr *)attributes);
        if (!error && attributes->state == IBV_PORT_ACTIVE)
            return ONEHOP_OK;
        last_error = error ? error : last_error;
    }
    if (last_error)
        return oh_verbs_error(nic, last_error, "report the state of its port");
    if (options->nic_port)
        return OH_ERROR(ONEHOP_ERR_NETWORK, "%s has no active port %d, which option nic_port (ONEHOP_NIC_PORT) names",
                        nic->address.name, (int)options->nic_port);
    return OH_ERROR(ONEHOP_ERR_NETWORK, "%s has no active port; check its cable and the subnet manager with ibstat",
                    nic->address.name);
}

/* Scores a GID: the highest wins, and 0 is unusable. Only RoCE v2 crosses routers, and not with a link-local address.
 * IPv4 scores highest, because most sites route it. */
static int score_of(const struct ibv_gid_entry *entry)
{
    struct in6_addr address;
    memcpy(&address, entry->gid.raw, sizeof address);
    if (entry->gid_type == IBV_GID_TYPE_IB)
        return 1;
    if (entry->gid_type != IBV_GID_TYPE_ROCE_V2)
        return 0;
    bool is_ipv4 = IN6_IS_ADDR_V4MAPPED(&address);
    if (IN6_IS_ADDR_LINKLOCAL(&address) || (is_ipv4 && address.s6_addr[12] == 169 && address.s6_addr[13] == 254))
        return 1;
    return is_ipv4 ? 3 : 2;
}

static onehop_status_t choose_gid(const oh_options_t *options, int table_length, oh_nic_t *nic)
{
    int best = 0, last_error = 0;
    for (int index = 0; index < OH_MIN(table_length, MAX_GIDS); index++) {
        struct ibv_gid_entry entry;
        bool is_named = options->gid_index == (uint64_t)index;
        if (!is_named && options->gid_index != OH_AUTO_INDEX)
            continue;
        int error = oh_verbs.query_gid(nic->context, nic->port, (uint32_t)index, &entry, 0, sizeof entry);
        if (error && error != ENODATA && error != EINVAL) /* these two mean an empty entry, or one that is not ours */
            last_error = error;
        int score = error ? 0 : is_named ? 1 : score_of(&entry);
        if (score > best) {
            best = score;
            nic->gid_index = (uint8_t)index;
            nic->sends_udp = entry.gid_type == IBV_GID_TYPE_ROCE_V2;
            memcpy(nic->address.gid, entry.gid.raw, sizeof nic->address.gid);
        }
    }
    /* Without a routable GID, report a failed query: it may have hidden one. */
    if (last_error && best < (nic->address.is_ethernet ? 2 : 1))
        return oh_verbs_error(nic, last_error, "list its GIDs");
    if (best)
        return ONEHOP_OK;
    if (options->gid_index != OH_AUTO_INDEX)
        return OH_ERROR(
            ONEHOP_ERR_NETWORK,
            "%s has no GID %d, which option gid_index (ONEHOP_GID_INDEX) names; `ibv_devinfo -v` lists them",
            nic->address.name, (int)options->gid_index);
    return OH_ERROR(ONEHOP_ERR_NETWORK, "%s has no RoCE v2 GID; give its Ethernet interface an IP address",
                    nic->address.name);
}

/* A port's table can hold a partition twice, as a full and as a limited member. Two limited members cannot talk. */
static onehop_status_t choose_pkey(const oh_options_t *options, int table_length, oh_nic_t *nic)
{
    if (nic->address.is_ethernet) { /* RoCE has only the default partition */
        nic->address.pkey = UINT16_MAX;
        return ONEHOP_OK;
    }
    int n_entries = options->partition_key ? table_length : 1;
    for (int index = 0; index < n_entries && !(nic->address.pkey & OH_FULL_MEMBER); index++) {
        __be16 entry;
        if (oh_verbs.query_pkey(nic->context, nic->port, index, &entry) != 0)
            return oh_verbs_error(nic, errno, "list its partition keys");
        uint16_t pkey = be16toh(entry);
        if (pkey % OH_FULL_MEMBER &&
            (!options->partition_key || (pkey ^ options->partition_key) % OH_FULL_MEMBER == 0)) {
            nic->address.pkey = pkey;
            nic->pkey_index = (uint16_t)index;
        }
    }
    if (nic->address.pkey & OH_FULL_MEMBER)
        return ONEHOP_OK;
    unsigned partition = (unsigned)(options->partition_key ? options->partition_key : nic->address.pkey);
    return OH_ERROR(ONEHOP_ERR_NETWORK,
                    "%s is %s member of partition 0x%04x; set ONEHOP_PARTITION_KEY to a key above 0x8000 in "
                    "/sys/class/infiniband/%s/ports/%d/pkeys",
                    nic->address.name, nic->address.pkey ? "only a limited" : "not a", partition % OH_FULL_MEMBER,
                    nic->address.name, nic->port);
}

/* NVIDIA's OFED gives a port's global class to the QPs of verbs, but not to those of DEVX. Those would leave the site's
 * lossless class unless they asked for it. */
static uint8_t choose_traffic_class(const oh_options_t *options, const struct ibv_device *device, uint8_t port)
{
    if (options->traffic_class != OH_AUTO_INDEX)
        return (uint8_t)options->traffic_class;
    static const char label[] = "Global tclass=";
    char path[sizeof device->ibdev_path + 32], line[64];
    snprintf(path, sizeof path, "%s/tc/%d/traffic_class", device->ibdev_path, port);
    FILE *file = fopen(path, "re");
    if (!file)
        return 0;
    const bool has_class = fgets(line, sizeof line, file) && strncmp(line, label, strlen(label)) == 0;
    fclose(file);
    return has_class ? (uint8_t)strtoul(line + strlen(label), NULL, 10) : 0;
}

/* A context must be opened for DEVX before it is known whether the mode ibgda-gpu works. It serves the others too. */
static struct ibv_context *open_context(const oh_options_t *options, struct ibv_device *device, oh_nic_t *nic)
{
    nic->devx_error = EOPNOTSUPP;
    if ((options->net == OH_NET_AUTO || options->net == OH_NET_IBGDA_GPU) && oh_devx_load() == ONEHOP_OK &&
        oh_mlx5.is_supported(device)) {
        struct ibv_context *context =
            oh_mlx5.open_device(device, &(struct mlx5dv_context_attr){.flags = MLX5DV_CONTEXT_FLAGS_DEVX});
        nic->devx_error = context ? 0 : errno ? errno : EOPNOTSUPP;
        if (context)
            return context;
    }
    return oh_verbs.open_device(device);
}

static onehop_status_t open_device(const oh_options_t *options, struct ibv_device *device, oh_nic_t *nic)
{
    *nic = (oh_nic_t){0};
    snprintf(nic->address.name, sizeof nic->address.name, "%s", oh_verbs.get_device_name(device));
    if (!(nic->context = open_context(options, device, nic)))
        return oh_verbs_error(nic, errno, "be opened through /dev/infiniband");
    struct ibv_device_attr limits;
    int error = oh_verbs.query_device(nic->context, &limits);
    if (error)
        return oh_verbs_error(nic, error, "report its limits");
    if (limits.atomic_cap == IBV_ATOMIC_NONE)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "%s has no atomics, which signals need; name another NIC in ONEHOP_NIC",
                        nic->address.name);
    struct ibv_port_attr port;
    OH_TRY(choose_port(options, limits.phys_port_cnt, nic, &port));
    nic->max_rd_atomic = (uint8_t)OH_MIN(limits.max_qp_init_rd_atom, UINT8_MAX);
    nic->max_message_bytes = OH_MIN(port.max_msg_sz, (uint32_t)MAX_MESSAGE_BYTES);
    nic->max_depth = (uint32_t)limits.max_qp_wr;
    nic->address.max_dest_rd_atomic = (uint8_t)OH_MIN(limits.max_qp_rd_atom, UINT8_MAX);
    nic->address.lid = port.lid;
    nic->address.mtu = (uint8_t)port.active_mtu;
    nic->address.is_ethernet = port.link_layer == IBV_LINK_LAYER_ETHERNET;
    nic->address.needs_grh = nic->address.is_ethernet || port.flags & IBV_QPF_GRH_REQUIRED;
    if (nic->address.is_ethernet)
        nic->traffic_class = choose_traffic_class(options, device, nic->port);
    OH_TRY(choose_pkey(options, port.pkey_tbl_len, nic));
    return choose_gid(options, port.gid_tbl_len, nic);
}

static onehop_status_t choose_device(const oh_options_t *options, struct ibv_device **devices, int n_devices,
                                     const char *nearest, int pe_on_node, oh_nic_t *nic)
{
    struct ibv_device *usable[MAX_NICS];
    int n_usable = 0;
    char names[160] = "";
    oh_outcome_t refusal = {0};
    for (int i = 0; i < n_devices; i++)
        if (nearest && strcmp(oh_verbs.get_device_name(devices[i]), nearest) == 0)
            return open_device(options, devices[i], nic);
    for (int i = 0; i < OH_MIN(n_devices, MAX_NICS); i++) {
        const char *name = oh_verbs.get_device_name(devices[i]);
        snprintf(names + strlen(names), sizeof names - strlen(names), " %s", name);
        if (!oh_options_allow_nic(options, name))
            continue;
        onehop_status_t status = open_device(options, devices[i], nic);
        if (status == ONEHOP_OK)
            usable[n_usable++] = devices[i];
        else if (refusal.status == ONEHOP_OK)
            refusal = oh_outcome_of(status);
        oh_nic_close(nic);
    }
    if (n_usable)
        return open_device(options, usable[pe_on_node % n_usable], nic);
    if (refusal.status != ONEHOP_OK)
        return oh_raise(&refusal);
    return OH_ERROR(ONEHOP_ERR_INVALID, "option nic (ONEHOP_NIC) is \"%s\", but this machine has%s", options->nic.text,
                    names);
}

onehop_status_t oh_nic_open(const oh_options_t *options, const char *nearest, int pe_on_node, oh_nic_t *nic)
{
    OH_TRY(oh_verbs_load());
    int n_devices = 0;
    struct ibv_device **devices = oh_verbs.get_device_list(&n_devices);
    char text[64];
    if (!devices && errno != ENOSYS) /* ENOSYS means that the Linux kernel has no RDMA */
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "libibverbs cannot list the RDMA NICs: %s; try `ibv_devinfo`",
                        strerror_r(errno, text, sizeof text));
    onehop_status_t status =
        devices && n_devices > 0
            ? choose_device(options, devices, n_devices, nearest, pe_on_node, nic)
            : OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "libibverbs finds no RDMA NIC; a container needs /dev/infiniband");
    if (devices)
        oh_verbs.free_device_list(devices);
    OH_TRY(status);
    nic->pd = oh_verbs.alloc_pd(nic->context);
    return nic->pd ? ONEHOP_OK : oh_verbs_error(nic, errno, "make a protection domain");
}

void oh_nic_close(oh_nic_t *nic)
{
    if (nic->pd)
        oh_verbs.dealloc_pd(nic->pd);
    if (nic->context)
        oh_verbs.close_device(nic->context);
    nic->pd = NULL;
    nic->context = NULL;
}
