/* LIDs and GIDs, and whether a packet finds its way. On RoCE each node is a subnet, with a router between them. */
#include "nic/nic.h"

enum { UNICAST_LIDS = 0xbfff - 1 }; /* LID 1 is the subnet manager's */

uint16_t address_lid(int nic)
{
    if (NIC_SETTING(is_roce) || NIC_SETTING(is_port_down))
        return 0;
    return 2 + (nic_machine->node * GPUSIM_MAX_GPUS + nic) % UNICAST_LIDS;
}

uint64_t address_guid(int nic)
{
    return UINT64_C(0x0200) << 48 | (uint64_t)nic_machine->node << 16 | (nic + 1);
}

enum ibv_mtu address_port_mtu(void)
{
    return IBV_MTU_256 + NIC_SETTING(mtu_shift);
}

bool address_is_link_cut(int nic)
{
    return NIC_SETTING(drop_after) != NEVER && gpusim_bus_counters(nic)->requests >= (uint64_t)NIC_SETTING(drop_after);
}

/* Each address has a v1 and then a v2 entry. Odd nodes have a gap before the IPv4 ones, as when an address changed. */
bool address_gid(int nic, unsigned index, struct ibv_gid_entry *entry)
{
    const int node = nic_machine->node;
    const unsigned first_ipv4 = node % 2 ? 4 : 2;
    const bool is_roce = NIC_SETTING(is_roce);
    *entry = (struct ibv_gid_entry){.gid_index = index, .port_num = 1, .gid_type = IBV_GID_TYPE_IB};
    if (index < (is_roce ? 2 : 1)) {
        entry->gid.global.subnet_prefix = htobe64(UINT64_C(0xfe80) << 48);
        entry->gid.global.interface_id = htobe64(address_guid(nic));
    } else if (is_roce && index / 2 == first_ipv4 / 2) {
        const uint8_t mapped[] = {0xff, 0xff, 10, node >> 8, node & 0xff, nic + 1};
        memcpy(entry->gid.raw + sizeof entry->gid - sizeof mapped, mapped, sizeof mapped);
    } else {
        return false;
    }
    if (is_roce) {
        entry->gid_type = index % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1;
        entry->ndev_ifindex = 2 + nic;
    }
    return true;
}

enum { FULL_MEMBER = 0x8000, DEFAULT_PARTITION = 0x7fff, TENANTS_PARTITION = 0x12 };

/* The tenant's key has different places on even and odd nodes. */
uint16_t address_pkey(unsigned index)
{
    const int partition = NIC_SETTING(is_roce) ? PARTITION_DEFAULT : NIC_SETTING(partition);
    const unsigned place = partition == PARTITION_TENANT ? 0 : 2 + nic_machine->node % 2;
    if (index == place && !NIC_SETTING(is_roce))
        return FULL_MEMBER | TENANTS_PARTITION;
    return index ? 0 : partition == PARTITION_LIMITED ? DEFAULT_PARTITION : FULL_MEMBER | DEFAULT_PARTITION;
}

/* The NIC that has the GID if that is on this node, and otherwise the router. */
uint64_t address_next_hop(const union ibv_gid *destination)
{
    uint16_t node;
    uint8_t nic;
    address_find_peer(&(route_t){.destination_gid = *destination, .is_roce = true}, &node, &nic);
    return UINT64_C(0x02c9) << 32 | (uint64_t)nic_machine->node << 8 | (node == nic_machine->node ? nic : 0xff);
}

/* Reads back what address_lid and address_gid put in. */
void address_find_peer(const route_t *route, uint16_t *node, uint8_t *nic)
{
    const uint8_t *gid = route->destination_gid.raw;
    const unsigned place = (uint16_t)(route->destination_lid - 2), node_at = gid[0] ? 12 : 13;
    *node = route->is_roce ? (unsigned)(gid[node_at] << 8 | gid[node_at + 1]) : place / GPUSIM_MAX_GPUS;
    *nic = (route->is_roce ? gid[15] - 1U : place) % GPUSIM_MAX_GPUS;
}

static bool are_rails_apart(int nic, int other)
{
    return NIC_SETTING(has_separate_rails) && nic != other;
}

/* On RoCE, Linux looks up the next hop's MAC address whenever it is given a path, and gives up if nobody answers. */
int address_resolve(int nic, const union ibv_gid *destination)
{
    uint16_t node;
    uint8_t other;
    address_find_peer(&(route_t){.destination_gid = *destination, .is_roce = true}, &node, &other);
    if (NIC_SETTING(is_roce) && are_rails_apart(nic, other))
        return nic_refuse(ETIMEDOUT, "%s finds no path to a GID on another rail (GPUSIM_NIC_RAILS)", nic_name(nic));
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t entry_size)
{
    if (gpusim_bus_fail_call("ibv_query_gid_ex"))
        return errno;
    struct ibv_gid_entry found;
    if (port != 1 || index >= GID_TABLE_LENGTH || flags || entry_size < sizeof found)
        return EINVAL;
    if (!address_gid(context_of(context)->nic, index, &found))
        return ENODATA;
    *entry = found;
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t most, uint32_t flags,
                             size_t entry_size)
{
    if (gpusim_bus_fail_call("ibv_query_gid_table"))
        return -errno;
    size_t count = 0;
    if (flags || entry_size < sizeof *entries)
        return -EINVAL;
    for (unsigned index = 0; index < GID_TABLE_LENGTH; index++) {
        struct ibv_gid_entry entry;
        if (!address_gid(context_of(context)->nic, index, &entry))
            continue;
        if (count == most)
            return -EINVAL;
        memcpy((char *)entries + count++ * entry_size, &entry, sizeof entry);
    }
    return (ssize_t)count;
}

/* An empty entry reads as zeros here. */
int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
    if (gpusim_bus_fail_call(__func__))
        return -1;
    struct ibv_gid_entry entry;
    if (port != 1 || index < 0 || index >= GID_TABLE_LENGTH)
        return -1;
    address_gid(context_of(context)->nic, index, &entry);
    *gid = entry.gid;
    return 0;
}

static bool is_same_gid(const union ibv_gid *one, const union ibv_gid *other)
{
    return memcmp(one, other, sizeof *one) == 0;
}

static bool has_gid(int nic, const union ibv_gid *gid)
{
    struct ibv_gid_entry entry;
    for (unsigned index = 0; index < GID_TABLE_LENGTH; index++)
        if (address_gid(nic, index, &entry) && is_same_gid(&entry.gid, gid))
            return true;
    return false;
}

static bool is_link_local(const union ibv_gid *gid)
{
    return gid->raw[0] == 0xfe && gid->raw[1] == 0x80;
}

/* For either direction. */
static const char *why_not_routed(const route_t *route)
{
    if (route->gid_type != IBV_GID_TYPE_ROCE_V2)
        return "a RoCE v1 packet does not cross the router between nodes";
    if (is_link_local(&route->source_gid) || is_link_local(&route->destination_gid))
        return "a link-local GID does not cross the router between nodes";
    return route->hop_limit < 2 ? "a hop limit below 2 does not cross the router between nodes" : NULL;
}

static const char *why_not_answered(const route_t *route, const route_t *back)
{
    if (back->destination_qpn != route->source_qpn)
        return "the peer's QP is connected to another QP";
    if (!route->is_roce && back->destination_lid != route->source_lid)
        return "the peer's QP answers to another LID";
    if (back->has_wrong_mac)
        return "the peer's QP answers to another Ethernet address";
    if (back->is_global && route->is_global && !is_same_gid(&back->destination_gid, &route->source_gid))
        return "the peer's QP answers to another GID";
    if (route->is_roce &&
        (back->gid_type != route->gid_type || !is_same_gid(&back->source_gid, &route->destination_gid)))
        return "the peer's QP uses another entry of its GID table";
    return route->is_roce && route->node != back->node ? why_not_routed(back) : NULL;
}

const char *address_why_unreachable(const route_t *route, const qp_t *target)
{
    if (NIC_SETTING(is_port_down))
        return "the peer's port is down";
    if (route->is_roce != NIC_SETTING(is_roce))
        return "one end is on InfiniBand and the other on Ethernet";
    if (are_rails_apart(route->nic, target->nic))
        return "the peer's NIC is on another rail (GPUSIM_NIC_RAILS)";
    if (!route->is_roce && route->destination_lid != address_lid(target->nic))
        return "the destination LID is not that of the NIC which has the destination QP";
    if (route->is_global && !has_gid(target->nic, &route->destination_gid))
        return "the destination GID is not one of the NIC which has the destination QP";
    const char *why = route->is_roce && route->node != nic_machine->node ? why_not_routed(route) : NULL;
    if (why)
        return why;
    if ((route->node != nic_machine->node || route->nic != target->nic) && address_is_link_cut(target->nic))
        return "the peer's link drops everything (GPUSIM_NIC_DROP_AFTER)";
    if (route->mtu > address_port_mtu())
        return "the path MTU is above that of the peer's port";
    if (target->state < IBV_QPS_RTR)
        return "the peer's QP is not yet ready to receive";
    if (route->has_wrong_mac)
        return "the Ethernet address is not that of the next hop, which an address handle shows";
    if ((route->pkey ^ target->route.pkey) & ~FULL_MEMBER || !((route->pkey | target->route.pkey) & FULL_MEMBER))
        return "the two QPs are in different partitions, or both are limited members";
    if (route->first_psn != target->attributes.rq_psn)
        return "this QP's sq_psn is not the rq_psn of the peer's";
    return why_not_answered(route, &target->route);
}
