/* DEVX: queues that a program places in GPU memory itself, and the commands that the NIC refuses. Fields are given by
 * their first bit and width, as Linux's mlx5_ifc.h counts them. */
#include "ring.cuh"

enum { CQC = 0x80, QPC = 0xc0, PATH = QPC + 0xc0 };
enum { CREATE_CQ = 0x400, CREATE_QP = 0x500, RST2INIT = 0x502, INIT2RTR, RTR2RTS };
enum { DEPTH = 16, CQ_AT = 0, RING_AT = PAGE_BYTES, RECORDS_AT = 2 * PAGE_BYTES, UMEM_BYTES = 3 * PAGE_BYTES };

struct command {
    uint8_t in[272] = {}, out[16] = {};

    command &set(unsigned first, unsigned width, uint64_t value)
    {
        for (unsigned i = 0; i < width; i++) {
            const unsigned bit = first + width - 1 - i, mask = 0x80 >> bit % 8;
            in[bit / 8] = value >> i & 1 ? in[bit / 8] | mask : in[bit / 8] & ~mask;
        }
        return *this;
    }
    uint32_t number() const
    {
        return out[9] << 16 | out[10] << 8 | out[11];
    }
};

/* struct mlx5dv_devx_umem_in, which older headers lack. */
struct umem_request {
    void *address;
    size_t bytes;
    uint32_t access;
    uint64_t page_sizes, comp_mask;
    int dmabuf;
};

static mlx5dv_devx_umem *register_umem(ibv_context *context, umem_request request)
{
    typedef mlx5dv_devx_umem *call(ibv_context *, umem_request *);
    return ((call *)dlsym(RTLD_DEFAULT, "mlx5dv_devx_umem_reg_ex"))(context, &request);
}

/* A CQ and a QP with all their memory on GPU 0, whose peer is a QP of verbs on NIC 1. */
struct by_hand {
    endpoint far{1}, near{0};
    char *memory = device_array<char>(UMEM_BYTES + PAGE_BYTES);
    mlx5dv_devx_umem *umem;
    mlx5dv_devx_uar *uar = must_have(mlx5dv_devx_alloc_uar(near.context, MLX5DV_UAR_ALLOC_TYPE_BF));
    mlx5dv_devx_obj *cq, *qp = nullptr;
    uint32_t cqn, qpn = 0;

    by_hand()
    {
        memory += -(uintptr_t)memory % PAGE_BYTES;
        umem = must_have(register_umem(near.context, {memory, UMEM_BYTES, IBV_ACCESS_LOCAL_WRITE, PAGE_BYTES, 0, 0}));
        OK(cudaMemset(memory + CQ_AT, 0xf0, PAGE_BYTES));
        command plan = cq_plan();
        cq = must_have(create(plan));
        cqn = plan.number();
    }
    ~by_hand()
    {
        OK(qp ? mlx5dv_devx_obj_destroy(qp) : 0);
        OK(mlx5dv_devx_obj_destroy(cq));
        OK(mlx5dv_devx_umem_dereg(umem));
        mlx5dv_devx_free_uar(uar);
    }

    mlx5dv_devx_obj *create(command &plan)
    {
        return mlx5dv_devx_obj_create(near.context, plan.in, sizeof plan.in, plan.out, sizeof plan.out);
    }
    int modify(command &step)
    {
        return mlx5dv_devx_obj_modify(qp, step.in, sizeof step.in, step.out, sizeof step.out);
    }

    command cq_plan()
    {
        uint32_t eqn = 0;
        OK(mlx5dv_devx_query_eqn(near.context, 0, &eqn));
        command plan;
        plan.set(0, 16, CREATE_CQ).set(0x280, 64, CQ_AT).set(0x2c0, 32, umem->umem_id).set(CQC + 0xe, 1, 1);
        plan.set(CQC + 0x20, 32, umem->umem_id).set(CQC + 0x1c0, 64, RECORDS_AT + 64).set(CQC + 0x63, 5, 4);
        return plan.set(CQC + 0x68, 24, uar->page_id).set(CQC + 0xb8, 8, eqn);
    }
    command qp_plan()
    {
        mlx5dv_pd pd{};
        mlx5dv_obj objects{};
        objects.pd = {near.pd, &pd};
        OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_PD));
        command plan;
        plan.set(0, 16, CREATE_QP).set(0x800, 64, RING_AT).set(0x840, 32, umem->umem_id).set(QPC + 0x28, 24, pd.pdn);
        plan.set(QPC + 0x51, 4, 4).set(QPC + 0x58, 2, 1).set(QPC + 0x68, 24, uar->page_id).set(QPC + 0x3e8, 24, cqn);
        return plan.set(QPC + 0x500, 64, RECORDS_AT).set(QPC + 0x565, 3, 3).set(QPC + 0x720, 32, umem->umem_id);
    }
    void create_qp()
    {
        command plan = qp_plan();
        qp = must_have(create(plan));
        qpn = plan.number();
    }

    /* The other end has the attributes of path_to. */
    command step(int opcode)
    {
        command next;
        next.set(0, 16, opcode).set(0x48, 24, qpn);
        if (opcode == RST2INIT)
            return next.set(QPC + 0x13, 2, 3).set(QPC + 0x48c, 4, 3).set(QPC + 0x490, 3, 7).set(PATH + 0x128, 8, 1);
        if (opcode == RTR2RTS)
            return next.set(QPC + 0x388, 3, 4).set(QPC + 0x38d, 3, 7).set(QPC + 0x3c8, 24, 77).set(PATH + 0x40, 5, 8);
        next.set(QPC + 0x40, 3, IBV_MTU_1024).set(QPC + 0x43, 5, 30).set(QPC + 0xa8, 24, far.qpn);
        next.set(QPC + 0x488, 3, 4).set(QPC + 0x4a8, 24, 77);
        return far.lid ? next.set(PATH + 0x30, 16, far.lid) : with_ethernet_path(next);
    }
    ibv_ah_attr route_to(const endpoint &peer)
    {
        ibv_ah_attr route = path_to(peer).ah_attr;
        route.is_global = !peer.lid;
        route.grh.sgid_index = peer.lid ? 0 : 3;
        OK(ibv_query_gid(peer.context, 1, route.grh.sgid_index, &route.grh.dgid));
        return route;
    }
    command with_ethernet_path(command next)
    {
        ibv_ah_attr route = route_to(far);
        mlx5dv_ah shown{};
        mlx5dv_obj objects{};
        objects.ah = {must_have(ibv_create_ah(near.pd, &route)), &shown};
        OK(mlx5dv_init_obj(&objects, MLX5DV_OBJ_AH));
        memcpy(next.in + (PATH + 0x130) / 8, shown.av->rmac, 6);
        memcpy(next.in + (PATH + 0x80) / 8, &route.grh.dgid, 16);
        OK(ibv_destroy_ah(objects.ah.in));
        return next.set(PATH + 0x48, 8, 3).set(PATH + 0x58, 8, 64).set(PATH + 0x110, 16, 0xc123);
    }

    static void keep(int, command &) {}

    /* `change` may alter each step. */
    template <typename Change = void(int, command &)> void connect_both(const Change &change = keep)
    {
        create_qp();
        for (int opcode : {RST2INIT, INIT2RTR, RTR2RTS}) {
            command next = step(opcode);
            change(opcode, next);
            OK(modify(next));
        }
        ibv_qp_attr back = path_to(near);
        back.dest_qp_num = qpn;
        back.ah_attr = route_to(near);
        connect(far.qp, back);
    }

    /* Returns how many of the adds failed. */
    uint32_t add_from_a_kernel(uint32_t count)
    {
        const ring queue = {(wqe *)(memory + RING_AT),
                            (uint32_t *)(memory + RECORDS_AT),
                            (uint64_t *)uar->reg_addr,
                            (mlx5_cqe64 *)(memory + CQ_AT),
                            DEPTH,
                            qpn};
        uint32_t *errors = shared_array<uint32_t>(1);
        OK(cudaHostRegister(uar->reg_addr, 8, cudaHostRegisterMapped | cudaHostRegisterIoMemory));
        add_many<<<1, 1>>>(queue, near.host, far.host, count, errors);
        finish_kernels();
        OK(cudaHostUnregister(uar->reg_addr));
        return *errors;
    }
};

static void a_kernel_posts_to_queues_in_gpu_memory()
{
    for (const char *name : {"infiniband", "roce"}) {
        setting link("GPUSIM_NIC_LINK", name);
        must_say said("");
        by_hand own;
        own.connect_both();
        OK(own.add_from_a_kernel(3 * DEPTH));
        CHECK_EQUAL(*own.far.host.words, 3 * DEPTH * (3 * DEPTH + 1) / 2);
        own.far.host.words[1] = 4711;
        OK(perform(own.far, IBV_WR_RDMA_WRITE, own.far.host + 1, own.near.gpu));
        CHECK_EQUAL(read_device(own.near.gpu.words), 4711);
    }
}

struct flaw {
    int opcode;
    unsigned first, width;
    uint64_t value;
    uint8_t status;
    const char *text;
};

static void check_refusal(const flaw &each, const command &sent, int error)
{
    CHECK_EQUAL(error, each.status ? EREMOTEIO : EINVAL);
    CHECK_EQUAL(sent.out[0], each.status);
    CHECK_EQUAL(memcmp(sent.out + 4, "\0\0\0", 4) != 0, each.status != 0);
}

static void a_queue_needs_its_contexts_resources_and_room()
{
    by_hand own;
    const flaw flaws[] = {
        {CREATE_CQ, CQC + 0xb8, 8, 0, 5, "c_eqn"},
        {CREATE_CQ, CQC + 0x63, 5, 8, 3, "run past its umem"},
        {CREATE_CQ, CQC + 0xb, 1, 1, 3, "the bits 0x00100000 of the word at 0x10"},
        {CREATE_QP, 0, 16, RST2INIT, 0, "cannot carry RST2INIT_QP"},
        {CREATE_QP, QPC + 0x08, 8, 2, 3, "only RC QPs"},
        {CREATE_QP, QPC + 0x565, 3, 0, 3, "rq_type"},
        {CREATE_QP, QPC + 0x58, 2, 0, 3, "ts_format"},
        {CREATE_QP, QPC + 0x28, 24, own.cqn, 5, "pd is not"},
        {CREATE_QP, QPC + 0x3e8, 24, own.umem->umem_id, 5, "cqn_snd"},
        {CREATE_QP, QPC + 0x68, 24, 0, 5, "uar_page"},
        {CREATE_QP, 0x840, 32, own.uar->page_id, 5, "the ring's umem"},
        {CREATE_QP, 0x800, 64, UMEM_BYTES - 64, 3, "the ring's 1024 bytes"},
        {CREATE_QP, 0x800, 64, 32, 3, "the ring is not aligned"},
        {CREATE_QP, QPC + 0x720, 32, 0, 5, "the doorbell record's umem"},
        {CREATE_QP, QPC + 0x500, 64, (uintptr_t)own.memory, 3, "the doorbell record's 8 bytes"},
        {CREATE_QP, QPC + 0x500, 64, RECORDS_AT + 4, 3, "the doorbell record is not aligned"},
        {CREATE_QP, QPC + 0x40, 3, 5, 3, "are reserved"},
    };
    for (const flaw &each : flaws) {
        must_say said(each.text);
        command plan = each.opcode == CREATE_CQ ? own.cq_plan() : own.qp_plan();
        CHECK(!own.create(plan.set(each.first, each.width, each.value)));
        check_refusal(each, plan, errno);
    }
    must_say said("it has 272 bytes, not 264");
    command plan = own.qp_plan();
    CHECK(!mlx5dv_devx_obj_create(own.near.context, plan.in, sizeof plan.in - 8, plan.out, sizeof plan.out));
}

static void each_step_checks_its_fields()
{
    const flaw flaws[] = {
        {RST2INIT, 0, 16, INIT2RTR, 0x10, "the QP is in RESET"},
        {RST2INIT, 0x48, 24, 1, 0, "qpn is not the object's"},
        {RST2INIT, QPC + 0x13, 2, 0, 3, "pm_state"},
        {RST2INIT, QPC + 0x48c, 4, 0, 3, "atomic_mode"},
        {RST2INIT, PATH + 0x128, 8, 2, 3, "port_num is 2"},
        {RST2INIT, PATH + 0x10, 16, 1, 3, "partition keys is empty"},
        {INIT2RTR, QPC + 0x40, 3, 0, 3, "path_mtu is 0"},
        {INIT2RTR, QPC + 0x43, 5, 0, 3, "log_msg_max"},
        {INIT2RTR, QPC + 0x488, 3, 5, 3, "max_dest_rd_atomic is 32"},
        {INIT2RTR, 0x80, 32, 1, 3, "opt_param_mask"},
        {INIT2RTR, PATH + 0x48, 8, 7, 3, "GID table is empty"},
        {INIT2RTR, PATH + 0x110, 16, 0xbfff, 3, "udp_sport"},
        {INIT2RTR, PATH + 0x28, 1, 1, 3, "are reserved"},
        {RTR2RTS, QPC + 0x388, 3, 5, 3, "max_rd_atomic is 32"},
        {RTR2RTS, QPC + 0x4a8, 24, 77, 3, "are reserved"},
    };
    setting link("GPUSIM_NIC_LINK", "roce");
    by_hand own;
    own.connect_both([&](int opcode, command &good) {
        for (const flaw &each : flaws) {
            if (each.opcode != opcode)
                continue;
            must_say said(each.text);
            command bad = command(good).set(each.first, each.width, each.value);
            check_refusal(each, bad, own.modify(bad));
        }
    });
    OK(own.add_from_a_kernel(1));
}

/* The firmware takes these, and only the traffic shows the mistake. */
static void a_wrong_path_loses_requests()
{
    const struct {
        const char *link;
        flaw mistake;
    } cases[] = {
        {"roce", {INIT2RTR, PATH + 0x140, 32, 0, 0, "not that of the next hop"}},
        {"infiniband", {RST2INIT, PATH + 0x10, 16, 2, 0, "different partitions"}},
        {"infiniband", {RTR2RTS, QPC + 0x3c8, 24, 78, 0, "sq_psn"}},
    };
    for (const auto &each : cases) {
        setting link("GPUSIM_NIC_LINK", each.link);
        must_say said(each.mistake.text);
        by_hand own;
        own.connect_both([&](int opcode, command &next) {
            if (opcode == each.mistake.opcode)
                next.set(each.mistake.first, each.mistake.width, each.mistake.value);
        });
        CHECK_EQUAL(own.add_from_a_kernel(1), 1);
    }
}

static void a_later_step_changes_only_the_rights_that_its_mask_names()
{
    for (bool is_named : {false, true}) {
        must_say said(is_named ? "qp_access_flags do not allow it" : "");
        by_hand own;
        own.connect_both(
            [&](int opcode, command &next) { next.set(0x80, 32, opcode == INIT2RTR && is_named ? 8 : 0); });
        CHECK_EQUAL(perform(own.far, IBV_WR_RDMA_WRITE, own.far.host, own.near.gpu),
                    is_named ? IBV_WC_REM_ACCESS_ERR : IBV_WC_SUCCESS);
    }
}

static void a_record_must_start_at_0()
{
    must_say said("its doorbell record holds 0x01010101");
    by_hand own;
    OK(cudaMemset(own.memory + RECORDS_AT, 1, 8));
    finish_kernels();
    own.connect_both();
}

static void a_umem_checks_its_memory()
{
    by_hand own;
    ibv_context *context = own.near.context;
    const umem_request good = {own.memory, UMEM_BYTES, IBV_ACCESS_LOCAL_WRITE, PAGE_BYTES, 0, -1};
    REFUSED("runs past its allocation", !mlx5dv_devx_umem_reg(context, own.memory, 1 << 20, good.access));
    REFUSED("access flags", !mlx5dv_devx_umem_reg(context, own.memory, good.bytes, ALL_ACCESS));
    REFUSED("pgsz_bitmap", !register_umem(context, {own.memory, good.bytes, good.access, 1 << 21, 0, -1}));
    REFUSED("the descriptor is not", !register_umem(context, {nullptr, good.bytes, good.access, PAGE_BYTES, 1, -1}));
    for (uint32_t access : {0, (int)IBV_ACCESS_LOCAL_WRITE}) {
        mlx5dv_devx_umem *plain = must_have(mlx5dv_devx_umem_reg(context, own.memory, good.bytes, access));
        command plan = own.qp_plan().set(0x840, 32, plain->umem_id);
        REFUSED(access ? "needs a umem with a pgsz_bitmap" : "lacks IBV_ACCESS_LOCAL_WRITE", !own.create(plan));
        OK(mlx5dv_devx_umem_dereg(plain));
    }
    setting without("GPUSIM_NIC_PEERMEM", "0");
    CHECK(!register_umem(context, good) && errno == EFAULT);
}

static void what_is_in_use_stays()
{
    by_hand own;
    own.create_qp();
    REFUSED("a QP still uses it", mlx5dv_devx_obj_destroy(own.cq) == EBUSY);
    REFUSED("a queue still lies in it", mlx5dv_devx_umem_dereg(own.umem) == EBUSY);
    REFUSED("a queue still uses it", (mlx5dv_devx_free_uar(own.uar), true));
    ibv_context *context = open_nic(2);
    mlx5dv_devx_uar *uar = must_have(mlx5dv_devx_alloc_uar(context, MLX5DV_UAR_ALLOC_TYPE_BF));
    REFUSED("umems or UARs of mlx5_2 are left", ibv_close_device(context) == -1);
    mlx5dv_devx_free_uar(uar);
    OK(ibv_close_device(context));
}

static void only_the_uncached_uar_is_shared()
{
    ibv_context *context = open_nic(0);
    for (uint32_t kind : {0u, 1u, 1u << 31}) {
        mlx5dv_devx_uar *uars[] = {mlx5dv_devx_alloc_uar(context, kind), mlx5dv_devx_alloc_uar(context, kind)};
        CHECK_EQUAL(must_have(uars[0])->reg_addr == must_have(uars[1])->reg_addr, kind == MLX5DV_UAR_ALLOC_TYPE_NC);
        for (mlx5dv_devx_uar *uar : uars)
            mlx5dv_devx_free_uar(uar);
    }
    setting old("GPUSIM_NIC_DEVX", "old");
    CHECK(!mlx5dv_devx_alloc_uar(context, 1u << 31) && errno == EOPNOTSUPP);
    OK(ibv_close_device(context));
}

static void without_devx_only_the_capabilities_answer()
{
    setting off("GPUSIM_NIC_DEVX", "off");
    endpoint end(0);
    mlx5dv_context_attr wanted = {MLX5DV_CONTEXT_FLAGS_DEVX, 0};
    CHECK(!mlx5dv_open_device(end.context->device, &wanted) && errno == EINVAL);
    REFUSED("has no DEVX", !mlx5dv_devx_umem_reg(end.context, end.gpu.words, PAGE_BYTES, IBV_ACCESS_LOCAL_WRITE));
    command query = command().set(0, 16, 0x100).set(0x30, 16, 1);
    uint8_t answer[4112];
    OK(mlx5dv_devx_general_cmd(end.context, query.in, 16, answer, sizeof answer));
    CHECK_EQUAL(answer[(0x80 + 0x88) / 8], 15); /* log_max_qp_sz */
    REFUSED("has 4112 bytes", mlx5dv_devx_general_cmd(end.context, query.in, 16, answer, 16) == EREMOTEIO);
    query.set(0x30, 16, 9);
    REFUSED("no capabilities of type 4", mlx5dv_devx_general_cmd(end.context, query.in, 16, answer, sizeof answer));
}

int main(int argc, char **argv)
{
    static const test_case cases[] = {
        CASE(a_kernel_posts_to_queues_in_gpu_memory),
        CASE(a_queue_needs_its_contexts_resources_and_room),
        CASE(each_step_checks_its_fields),
        CASE(a_wrong_path_loses_requests),
        CASE(a_later_step_changes_only_the_rights_that_its_mask_names),
        CASE(a_record_must_start_at_0),
        CASE(a_umem_checks_its_memory),
        CASE(what_is_in_use_stays),
        CASE(only_the_uncached_uar_is_shared),
        CASE(without_devx_only_the_capabilities_answer),
    };
    return run_cases(argc, argv, cases);
}
