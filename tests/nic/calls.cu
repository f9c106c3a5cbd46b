/* The calls that set a NIC up: what they answer, and what they refuse. */
#include "../sim/driver.cuh"
#include "endpoint.cuh"

#include <dirent.h>

static int count_entries(const char *folder)
{
    DIR *entries = must_have(opendir(folder));
    int count = 0;
    while (readdir(entries))
        count++;
    closedir(entries);
    return count;
}

static void each_gpu_has_a_nic()
{
    int count = 0;
    ibv_device **devices = must_have(ibv_get_device_list(&count));
    CHECK(count == 8 && !devices[8]);
    CHECK(strcmp(ibv_get_device_name(devices[7]), "mlx5_7") == 0 && mlx5dv_is_supported(devices[7]));
    ibv_free_device_list(devices);
    setting none("GPUSIM_NIC", "none");
    devices = must_have(ibv_get_device_list(&count));
    CHECK(count == 0 && !devices[0]);
    ibv_free_device_list(devices);
}

static void settings_can_name_a_node()
{
    ibv_context *context = open_nic(0);
    const struct {
        const char *text;
        ibv_mtu mtu;
    } rows[] = {{"1024@1", IBV_MTU_4096}, {"1024@0", IBV_MTU_1024}, {"512,2048@0,256@3", IBV_MTU_2048}};
    for (const auto &row : rows) {
        setting mtu("GPUSIM_NIC_MTU", row.text);
        ibv_port_attr port;
        OK(ibv_query_port(context, 1, &port));
        CHECK_EQUAL(port.active_mtu, row.mtu);
    }
    for (const char *text : {"1500", "1024@", "1024@x", "@1"}) {
        must_say said("is not one of these");
        CHECK(!SIMULATOR(gpusim_set_nic)("GPUSIM_NIC_MTU", text));
    }
    OK(ibv_close_device(context));
}

static void another_nic_has_only_verbs()
{
    setting other("GPUSIM_NIC", "other");
    connection link;
    ibv_td_init_attr none{};
    ibv_qp_init_attr_ex plan = qp_plan(link.near.pd, link.near.cq, 16);
    CHECK(!mlx5dv_is_supported(link.near.context->device));
    CHECK(!ibv_alloc_td(link.near.context, &none) && errno == EOPNOTSUPP);
    CHECK(!mlx5dv_create_qp(link.near.context, &plan, nullptr) && errno == EOPNOTSUPP);
    OK(perform(link.near, IBV_WR_RDMA_WRITE, link.near.gpu, link.far.gpu));
}

static void the_roce_table_has_four_entries()
{
    setting roce("GPUSIM_NIC_LINK", "roce");
    ibv_context *context = open_nic(2);
    ibv_port_attr port;
    ibv_gid_entry table[8];
    OK(ibv_query_port(context, 1, &port));
    CHECK(port.link_layer == IBV_LINK_LAYER_ETHERNET && port.lid == 0 && port.state == IBV_PORT_ACTIVE);
    CHECK_EQUAL(ibv_query_gid_table(context, table, 8, 0), 4);
    for (unsigned i = 0; i < 4; i++) {
        CHECK_EQUAL(table[i].gid_type, i % 2 ? IBV_GID_TYPE_ROCE_V2 : IBV_GID_TYPE_ROCE_V1);
        CHECK_EQUAL(table[i].gid.raw[i < 2 ? 0 : 11], i < 2 ? 0xfe : 0xff);
    }
    CHECK_EQUAL(ibv_query_gid_table(context, table, 3, 0), -EINVAL);
    CHECK_EQUAL(ibv_query_gid_ex(context, 1, 6, table, 0), ENODATA);
    CHECK_EQUAL(ibv_query_gid_ex(context, 1, port.gid_tbl_len, table, 0), EINVAL);
    OK(ibv_close_device(context));
}

/* The sizes are those that libmlx5 44 gives. */
static void rings_have_the_sizes_of_libmlx5()
{
    endpoint end(0, PROGRAM);
    const struct {
        unsigned inlined, mask, blocks;
    } rows[] = {{0, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, 1024}, {28, IBV_QP_INIT_ATTR_SEND_OPS_FLAGS, 2048}, {0, 0, 4096}};
    for (const auto &row : rows) {
        ibv_cq *cq = must_have(create_direct_cq(end.parent, 1024 + 1, 0));
        ibv_qp_init_attr_ex plan = qp_plan(end.parent, cq, 1024);
        plan.cap.max_inline_data = row.inlined;
        plan.comp_mask = IBV_QP_INIT_ATTR_PD | row.mask;
        mlx5dv_qp ring{};
        mlx5dv_cq completions{};
        mlx5dv_obj objects{};
        objects.qp = {must_have(mlx5dv_create_qp(end.context, &plan, nullptr)), &ring};
        objects.cq = {cq, &completions};
        OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_QP | MLX5DV_OBJ_CQ));
        CHECK_EQUAL(ring.sq.wqe_cnt, row.blocks);
        CHECK_EQUAL((uintptr_t)ring.bf.reg % PAGE_BYTES, 0x800);
        CHECK_EQUAL(completions.cqe_cnt, 2048);
        CHECK_EQUAL(((mlx5_cqe64 *)completions.buf)[2047].op_own, 0xf0);
        OK(ibv_destroy_qp(objects.qp.in));
        OK(ibv_destroy_cq(cq));
    }
}

static void allocators_must_give_zeroed_aligned_host_memory()
{
    endpoint end(0);
    char *pinned = shared_array<char>(3 * PAGE_BYTES);
    static void *offer;
    pinned[3 * PAGE_BYTES - 1] = 1;
    const struct {
        void *memory;
        const char *text;
    } rows[] = {
        {end.gpu.words, "device memory"}, {pinned + 64, "not aligned"}, {pinned + 2 * PAGE_BYTES, "not zeroed"}};
    ibv_pd *parent = parent_domain(
        end.pd, nullptr, [](ibv_pd *, void *, size_t, size_t, uint64_t) { return offer; },
        [](ibv_pd *, void *, void *, uint64_t) { offer = nullptr; });
    for (const auto &row : rows) {
        must_say said(row.text);
        offer = row.memory;
        CHECK(!create_direct_cq(parent, 16, 0) && !offer);
    }
    OK(ibv_dealloc_pd(parent));
}

static void what_is_in_use_stays()
{
    endpoint end(0, PROGRAM);
    must_say said("ibv_destroy_cq: a QP still uses it");
    CHECK_EQUAL(ibv_destroy_cq(end.cq), EBUSY);
    CHECK_EQUAL(ibv_dealloc_pd(end.parent), EBUSY);
    CHECK_EQUAL(ibv_dealloc_td(end.td), EBUSY);
    CHECK_EQUAL(ibv_dealloc_pd(end.pd), EBUSY);
    CHECK(ibv_close_device(end.context) == -1 && errno == EBUSY);
}

static void each_step_takes_exactly_its_mask()
{
    endpoint end(0);
    const ibv_qp_attr path = path_to(end);
    const struct {
        ibv_qp_state state;
        int mask;
    } steps[] = {{IBV_QPS_INIT, TO_INIT}, {IBV_QPS_RTR, TO_RTR}, {IBV_QPS_RTS, TO_RTS}};
    {
        must_say said("no step from RESET to RTR");
        CHECK_EQUAL(step_to(end.qp, IBV_QPS_RTR, path, TO_RTR), EINVAL);
        CHECK_EQUAL(post(end.qp, IBV_WR_RDMA_WRITE, end.gpu, end.gpu, 8), EINVAL);
    }
    for (const auto &step : steps) {
        must_say said("the mask lacks");
        for (int bit = 2; bit <= step.mask; bit *= 2)
            if (step.mask & bit)
                CHECK_EQUAL(step_to(end.qp, step.state, path, step.mask & ~bit), EINVAL);
        CHECK_EQUAL(step_to(end.qp, step.state, path, step.mask | IBV_QP_QKEY), EINVAL);
        OK(step_to(end.qp, step.state, path, step.mask));
        CHECK_EQUAL(end.qp->state, step.state);
    }
}

static void attributes_have_ranges()
{
    setting roce("GPUSIM_NIC_LINK", "roce");
    endpoint end(0);
    const struct {
        void (*spoil)(ibv_qp_attr &);
        const char *text;
    } rows[] = {
        {[](ibv_qp_attr &path) { path.ah_attr.is_global = 0; }, "RoCE needs ah_attr.is_global"},
        {[](ibv_qp_attr &path) { path.ah_attr.grh.sgid_index = 6; }, "entry 6 of the GID table is empty"},
        {[](ibv_qp_attr &path) { path.ah_attr.port_num = 0; }, "ah_attr.port_num is 0"},
        {[](ibv_qp_attr &path) { path.rq_psn = 1 << 24; }, "rq_psn is 16777216"},
        {[](ibv_qp_attr &path) { path.max_dest_rd_atomic = 17; }, "max_dest_rd_atomic is 17"},
    };
    OK(step_to(end.qp, IBV_QPS_INIT, path_to(end), TO_INIT));
    for (const auto &row : rows) {
        must_say said(row.text);
        ibv_qp_attr path = path_to(end);
        path.ah_attr.is_global = 1;
        row.spoil(path);
        CHECK(step_to(end.qp, IBV_QPS_RTR, path, TO_RTR) != 0);
    }
}

static CUresult export_dmabuf(void *memory, size_t size, int *fd)
{
    return DRIVER(cuMemGetHandleForAddressRange)(fd, (CUdeviceptr)memory, size, CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);
}

static uint64_t *mapped_memory(bool allows_rdma)
{
    CUmemAllocationProp properties = allocation_on(0, CU_MEM_HANDLE_TYPE_NONE);
    properties.allocFlags.gpuDirectRDMACapable = allows_rdma;
    CUmemGenericAllocationHandle handle;
    OK(DRIVER(cuMemCreate)(&handle, GRANULE, &properties, 0));
    unsigned *memory = map_alone(handle, GRANULE);
    OK(grant(memory, GRANULE, 0));
    return (uint64_t *)memory;
}

static void *two_allocations(CUmemAllocationHandleType first, CUmemAllocationHandleType second)
{
    CUdeviceptr start = 0;
    OK(DRIVER(cuMemAddressReserve)(&start, 2 * GRANULE, 0, 0, 0));
    for (size_t i = 0; i < 2; i++) {
        CUmemAllocationProp properties = allocation_on(0, i ? second : first);
        properties.allocFlags.gpuDirectRDMACapable = 1;
        CUmemGenericAllocationHandle handle;
        OK(DRIVER(cuMemCreate)(&handle, GRANULE, &properties, 0));
        OK(DRIVER(cuMemMap)(start + i * GRANULE, GRANULE, 0, handle, 0));
    }
    return (void *)start;
}

static void a_dmabuf_needs_no_peermem()
{
    connection link;
    setting without("GPUSIM_NIC_PEERMEM", "0");
    for (uint64_t *memory : {mapped_memory(true), device_array<uint64_t>(GRANULE / 8)}) {
        int fd = -1;
        CHECK(!ibv_reg_mr(link.near.pd, memory, GRANULE, ALL_ACCESS) && errno == EFAULT);
        OK(export_dmabuf(memory, GRANULE, &fd));
        ibv_mr *mr = must_have(ibv_reg_dmabuf_mr(link.near.pd, PAGE_BYTES, PAGE_BYTES, 0, fd, ALL_ACCESS));
        close(fd);
        link.far.host.words[0] = 41;
        OK(perform(link.far, IBV_WR_RDMA_WRITE, link.far.host, {(uint64_t *)16, 0, mr->rkey}));
        CHECK_EQUAL(read_device(memory + (PAGE_BYTES + 16) / 8), 41);
        OK(ibv_dereg_mr(mr));
    }
}

static void registration_checks_its_memory()
{
    endpoint end(0);
    int fd = -1, is_supported = -1;
    OK(export_dmabuf(end.gpu.words, BUFFER_BYTES, &fd));
    REFUSED("gpuDirectRDMACapable", !ibv_reg_mr(end.pd, mapped_memory(false), GRANULE, ALL_ACCESS));
    REFUSED("runs past its allocation", !ibv_reg_mr(end.pd, end.gpu.words, BUFFER_BYTES + 1, ALL_ACCESS));
    REFUSED("need IBV_ACCESS_LOCAL_WRITE", !ibv_reg_mr(end.pd, end.host.words, 8, IBV_ACCESS_REMOTE_WRITE));
    REFUSED("nothing is mapped", !ibv_reg_mr(end.pd, (void *)PAGE_BYTES, 8, ALL_ACCESS));
    REFUSED("runs past the dma-buf", !ibv_reg_dmabuf_mr(end.pd, 8, BUFFER_BYTES, 8, fd, ALL_ACCESS));
    REFUSED("offset in its page", !ibv_reg_dmabuf_mr(end.pd, 0, 64, 8, fd, ALL_ACCESS));
    close(fd);
    REFUSED("page size", export_dmabuf(end.gpu.words, 100, &fd) == CUDA_ERROR_INVALID_VALUE);
    REFUSED("not device memory", export_dmabuf(end.host.words, PAGE_BYTES, &fd) == CUDA_ERROR_INVALID_VALUE);
    void *unlike = two_allocations(CU_MEM_HANDLE_TYPE_NONE, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    REFUSED("identical properties", export_dmabuf(unlike, 2 * GRANULE, &fd) == CUDA_ERROR_INVALID_VALUE);
    void *alike = two_allocations(CU_MEM_HANDLE_TYPE_NONE, CU_MEM_HANDLE_TYPE_NONE);
    REFUSED("only a dma-buf can span several", !ibv_reg_mr(end.pd, alike, 2 * GRANULE, ALL_ACCESS));
    OK(export_dmabuf(alike, 2 * GRANULE, &fd));
    close(fd);
    setting without("GPUSIM_NIC_DMABUF", "0");
    OK(DRIVER(cuDeviceGetAttribute)(&is_supported, CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED, 0));
    CHECK(!is_supported && export_dmabuf(end.gpu.words, PAGE_BYTES, &fd) == CUDA_ERROR_NOT_SUPPORTED);
}

static void the_write_ordering_is_a_setting()
{
    for (const char *text : {"0", "100", "200"}) {
        setting ordering("GPUSIM_NIC_WRITE_ORDERING", text);
        int value = -1;
        OK(cudaDeviceGetAttribute(&value, cudaDevAttrGPUDirectRDMAWritesOrdering, 0));
        CHECK_EQUAL(value, strtol(text, nullptr, 10));
    }
}

static void closing_leaves_no_descriptor()
{
    const int before = count_entries("/proc/self/fd");
    {
        connection link;
        OK(perform(link.near, IBV_WR_RDMA_WRITE, link.near.gpu, link.far.gpu));
        CHECK(count_entries("/proc/self/fd") > before);
    }
    CHECK_EQUAL(count_entries("/proc/self/fd"), before);
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        CASE(each_gpu_has_a_nic),
        CASE(settings_can_name_a_node),
        CASE(another_nic_has_only_verbs),
        CASE(the_roce_table_has_four_entries),
        CASE(rings_have_the_sizes_of_libmlx5),
        CASE(allocators_must_give_zeroed_aligned_host_memory),
        CASE(what_is_in_use_stays),
        CASE(each_step_takes_exactly_its_mask),
        CASE(attributes_have_ranges),
        CASE(a_dmabuf_needs_no_peermem),
        CASE(registration_checks_its_memory),
        CASE(the_write_ordering_is_a_setting),
        CASE(closing_leaves_no_descriptor),
    };
    return run_cases(argc, argv, cases);
}
