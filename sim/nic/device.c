/* Finding, opening and asking a NIC. There is one beside each GPU of the node. */
#include "nic/nic.h"

#include <stdarg.h>
#include <stdio.h>

#undef ibv_get_device_list
#undef ibv_query_port

const settings_t *nic_machine;
static struct ibv_device devices[GPUSIM_MAX_GPUS];

const char *nic_name(int nic)
{
    return devices[nic].name;
}

static void report_list(bool is_fault, const char *format, va_list arguments)
{
    char text[2 * WHY_BYTES];
    vsnprintf(text, sizeof text, format, arguments);
    gpusim_bus_report(is_fault, text);
}

void nic_report(bool is_fault, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report_list(is_fault, format, arguments);
    va_end(arguments);
}

int nic_refuse(int error, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    report_list(false, format, arguments);
    va_end(arguments);
    return errno = error;
}

bool gpusim_direct_is_supported(void)
{
    return nic_machine && NIC_SETTING(kind) == NIC_MLX5;
}

struct ibv_device **ibv_get_device_list(int *count)
{
    const settings_t *settings = gpusim_bus_attach(&nic_bus_device);
    if (count)
        *count = 0;
    if (!settings) {
        errno = ENOSYS;
        return NULL;
    }
    if (gpusim_bus_fail_call(__func__))
        return NULL;
    LOCKED;
    nic_machine = settings;
    const int present = NIC_SETTING(kind) == NIC_MLX5 || NIC_SETTING(kind) == NIC_OTHER ? settings->gpus : 0;
    struct ibv_device **list = gpusim_zalloc((present + 1) * sizeof *list);
    for (int i = 0; i < present; i++) {
        struct ibv_device *device = list[i] = &devices[i];
        if (*device->name)
            continue;
        device->node_type = IBV_NODE_CA;
        device->transport_type = IBV_TRANSPORT_IB;
        snprintf(device->name, sizeof device->name, "%s_%d", gpusim_direct_is_supported() ? "mlx5" : "rdma", i);
        snprintf(device->dev_name, sizeof device->dev_name, "uverbs%d", i);
        const char *sysfs = getenv("GPUSIM_NIC_SYSFS");
        if (sysfs)
            snprintf(device->ibdev_path, sizeof device->ibdev_path, "%.190s/%s", sysfs, nic_name(i));
    }
    if (count)
        *count = present;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return htobe64(address_guid((int)(device - devices)));
}

int ibv_fork_init(void)
{
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attributes)
{
    if (gpusim_bus_fail_call(__func__))
        return errno;
    enum { MELLANOX = 0x02c9, CONNECTX_7 = 4129 };
    *attributes = (struct ibv_device_attr){
        .fw_ver = "gpusim",
        .node_guid = ibv_get_device_guid(context->device),
        .sys_image_guid = ibv_get_device_guid(context->device),
        .max_mr_size = UINT64_MAX,
        .page_size_cap = ~UINT64_C(0xfff),
        .vendor_id = gpusim_direct_is_supported() ? MELLANOX : 0,
        .vendor_part_id = gpusim_direct_is_supported() ? CONNECTX_7 : 0,
        .max_qp = 1 << 17,
        .max_qp_wr = MAX_RING_BLOCKS,
        .max_sge = MAX_SEGMENTS,
        .max_sge_rd = MAX_SEGMENTS,
        .max_cq = 1 << 24,
        .max_cqe = MAX_CQES,
        .max_mr = 1 << 22,
        .max_pd = 1 << 23,
        .max_qp_rd_atom = MAX_READS_AT_ONCE,
        .max_res_rd_atom = MAX_READS_AT_ONCE << 17,
        .max_qp_init_rd_atom = MAX_READS_AT_ONCE,
        .atomic_cap = NIC_SETTING(atomics) == ATOMICS_NONE ? IBV_ATOMIC_NONE : IBV_ATOMIC_HCA,
        .max_pkeys = PKEY_TABLE_LENGTH,
        .local_ca_ack_delay = 16,
        .phys_port_cnt = 1,
    };
    return 0;
}

static int query_port(struct ibv_context *context, uint8_t port, struct ibv_port_attr *out, size_t size)
{
    if (gpusim_bus_fail_call("ibv_query_port"))
        return errno;
    enum { FOUR_LANES = 2, NDR = 128, DISABLED = 3, LINK_UP = 5 };
    if (port != 1)
        return nic_refuse(EINVAL, "ibv_query_port: there is only port 1, not %u", port);
    const bool is_down = NIC_SETTING(is_port_down), is_roce = NIC_SETTING(is_roce);
    const struct ibv_port_attr attributes = {
        .state = is_down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = address_port_mtu(),
        .gid_tbl_len = GID_TABLE_LENGTH,
        .max_msg_sz = MAX_MESSAGE_BYTES,
        .pkey_tbl_len = is_roce ? 1 : PKEY_TABLE_LENGTH,
        .lid = address_lid(context_of(context)->nic),
        .sm_lid = !is_roce && !is_down,
        .active_width = FOUR_LANES,
        .active_speed = NDR,
        .phys_state = is_down ? DISABLED : LINK_UP,
        .link_layer = is_roce ? IBV_LINK_LAYER_ETHERNET : IBV_LINK_LAYER_INFINIBAND,
        .flags = is_roce ? IBV_QPF_GRH_REQUIRED : 0,
    };
    memset(out, 0, size);
    memcpy(out, &attributes, LESSER(size, sizeof attributes));
    return 0;
}

/* The symbol serves old programs, whose structure ends before the later fields. */
int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *out)
{
    return query_port(context, port, (struct ibv_port_attr *)out, offsetof(struct ibv_port_attr, port_cap_flags2));
}

int ibv_query_pkey(UNUSED struct ibv_context *context, uint8_t port, int index, __be16 *pkey)
{
    if (gpusim_bus_fail_call(__func__))
        return -1;
    if (port != 1 || index < 0 || index >= (NIC_SETTING(is_roce) ? 1 : PKEY_TABLE_LENGTH)) {
        errno = ENOENT;
        return -1;
    }
    *pkey = htobe16(address_pkey(index));
    return 0;
}

static int refuse_receive(UNUSED struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **bad)
{
    *bad = first;
    return nic_refuse(EOPNOTSUPP, "ibv_post_recv is not simulated");
}

static int refuse_events(UNUSED struct ibv_cq *cq, UNUSED int solicited_only)
{
    return nic_refuse(EOPNOTSUPP, "ibv_req_notify_cq is not simulated");
}

/* Like libmlx5, this gives every context DEVX if the NIC has it. */
static struct ibv_context *open_device(struct ibv_device *device)
{
    int error = nic_power_on();
    if (error)
        return REFUSE_OBJECT(error, "ibv_open_device: cannot start the NIC's thread: %s", strerror(error));
    context_t *context = gpusim_zalloc(sizeof *context);
    context->nic = (int)(device - devices);
    context->has_devx = gpusim_direct_is_supported() && NIC_SETTING(devx) != DEVX_OFF;
    context->verbs = (struct verbs_context){
        .query_port = query_port,
        .create_cq_ex = completion_create_queue,
        .create_qp_ex = queue_create,
        .sz = sizeof context->verbs,
        .context = {.device = device,
                    .ops = {.poll_cq = completion_poll,
                            .req_notify_cq = refuse_events,
                            .post_send = post_send,
                            .post_recv = refuse_receive},
                    .cmd_fd = -1,
                    .async_fd = -1,
                    .num_comp_vectors = 1,
                    .abi_compat = __VERBS_ABI_IS_EXTENDED},
    };
    if (gpusim_direct_is_supported()) {
        context->verbs.alloc_parent_domain = domain_alloc_parent;
        context->verbs.alloc_td = domain_alloc_td;
        context->verbs.dealloc_td = domain_dealloc_td;
    }
    return &context->verbs.context;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    return gpusim_bus_fail_call(__func__) ? NULL : open_device(device);
}

struct ibv_context *gpusim_direct_open_device(struct ibv_device *device, const struct mlx5dv_context_attr *attributes)
{
    if (gpusim_bus_fail_call("mlx5dv_open_device"))
        return NULL;
    if (attributes && (attributes->comp_mask || attributes->flags & ~MLX5DV_CONTEXT_FLAGS_DEVX))
        return REFUSE_OBJECT(EINVAL, "mlx5dv_open_device: comp_mask or flags has unknown bits");
    if (gpusim_direct_is_supported() && !(attributes && attributes->flags && NIC_SETTING(devx) == DEVX_OFF))
        return open_device(device);
    errno = gpusim_direct_is_supported() ? EINVAL : EOPNOTSUPP;
    return NULL;
}

/* No two objects of a process have the same number, so a command that confuses two kinds fails. */
uint32_t number_give(context_t *context, numbered_t kind, void *object)
{
    static uint32_t last = 0x10;
    const uint32_t key[] = {kind, last = last % 0xffffff + 1};
    gpusim_map_set(&context->numbered, key, sizeof key, object);
    return last;
}

void *number_find(const context_t *context, numbered_t kind, uint32_t number)
{
    const uint32_t key[] = {kind, number};
    return gpusim_map_get(&context->numbered, key, sizeof key);
}

void number_withdraw(context_t *context, numbered_t kind, uint32_t number)
{
    const uint32_t key[] = {kind, number};
    gpusim_map_set(&context->numbered, key, sizeof key, NULL);
}

static bool free_context(context_t *context)
{
    LOCKED;
    if (context->users) {
        nic_refuse(EBUSY, "ibv_close_device: %u domains, CQs, umems or UARs of %s are left", context->users,
                   nic_name(context->nic));
        return false;
    }
    doorbell_free_registers(context);
    gpusim_map_clear(&context->numbered);
    free(context->shared_uar);
    free(context);
    return true;
}

int ibv_close_device(struct ibv_context *context)
{
    if (!free_context(context_of(context)))
        return -1;
    nic_power_off();
    return 0;
}

const char *ibv_port_state_str(enum ibv_port_state state)
{
    static const char *const names[] = {"no state change (NOP)", "down", "init", "armed", "active", "active defer"};
    return (size_t)state < COUNT_OF(names) ? names[state] : "unknown";
}
