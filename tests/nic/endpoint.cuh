/* One end of a connection, set up as verbs programs do it, and a way to read what the NIC says. */
#ifndef TESTS_NIC_ENDPOINT_CUH
#define TESTS_NIC_ENDPOINT_CUH
#include "../sim/cases.cuh"
#include "gpusim.h"

#include <dlfcn.h>
#include <errno.h>
#include <infiniband/mlx5dv.h>
#include <initializer_list>
#include <sys/mman.h>
#include <unistd.h>

#define SIMULATOR(name) ((decltype(&name))dlsym(RTLD_DEFAULT, #name))

/* Holds a setting of the NIC until the end of the scope. */
struct setting {
    const char *name;
    setting(const char *variable, const char *value) : name(variable)
    {
        CHECK(SIMULATOR(gpusim_set_nic)(name, value));
    }
    ~setting()
    {
        SIMULATOR(gpusim_set_nic)(name, nullptr);
    }
};

static inline gpusim_nic_counters_t counters_of(int nic)
{
    gpusim_nic_counters_t counters;
    SIMULATOR(gpusim_read_nic_counters)(nic, &counters);
    return counters;
}

/* Collects standard error until the end of the scope, by when it must hold a text; or with "", nothing. */
struct must_say {
    const char *text;
    int kept = dup(STDERR_FILENO), file = memfd_create("said", 0), failures_before = failures;
    explicit must_say(const char *expected) : text(expected)
    {
        dup2(file, STDERR_FILENO);
    }
    ~must_say()
    {
        char said[4096] = "";
        dup2(kept, STDERR_FILENO);
        CHECK(pread(file, said, sizeof said - 1, 0) >= 0);
        if (!CHECK(*text ? strstr(said, text) != nullptr : !*said) || failures != failures_before)
            fprintf(stderr, "expected \"%s\", and heard: %s\n", text, said);
        close(kept);
        close(file);
    }
};

#define REFUSED(text, condition) (must_say(text), CHECK(condition))

enum : size_t { BUFFER_BYTES = 1 << 20, PAGE_BYTES = 4096 };
enum {
    ALL_ACCESS = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
    TO_INIT = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
    TO_RTR = IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER,
    TO_RTS =
        IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
};

template <typename T> static T *must_have(T *object)
{
    if (!CHECK(object))
        exit(1);
    return object;
}

static inline ibv_context *open_nic(int nic)
{
    ibv_device **devices = must_have(ibv_get_device_list(nullptr));
    ibv_context *context = must_have(ibv_open_device(devices[nic]));
    ibv_free_device_list(devices);
    return context;
}

static inline void *alloc_pinned(ibv_pd *, void *, size_t size, size_t, uint64_t)
{
    return shared_array<char>(size);
}

static inline void free_pinned(ibv_pd *, void *, void *memory, uint64_t)
{
    cudaFreeHost(memory);
}

static inline ibv_pd *parent_domain(ibv_pd *pd, ibv_td *td, decltype(&alloc_pinned) alloc = alloc_pinned,
                                    decltype(&free_pinned) release = free_pinned)
{
    ibv_parent_domain_init_attr attributes = {pd, td, IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS, alloc, release, nullptr};
    return must_have(ibv_alloc_parent_domain(pd->context, &attributes));
}

static inline ibv_cq *create_direct_cq(ibv_pd *parent, unsigned depth, unsigned flags)
{
    ibv_cq_init_attr_ex attributes{};
    attributes.cqe = depth - 1;
    attributes.comp_mask = IBV_CQ_INIT_ATTR_MASK_PD | IBV_CQ_INIT_ATTR_MASK_FLAGS;
    attributes.flags = flags;
    attributes.parent_domain = parent;
    return ibv_cq_ex_to_cq(mlx5dv_create_cq(parent->context, &attributes, nullptr));
}

static inline ibv_qp_init_attr_ex qp_plan(ibv_pd *pd, ibv_cq *cq, unsigned depth)
{
    ibv_qp_init_attr_ex plan{};
    plan.send_cq = plan.recv_cq = cq;
    plan.cap.max_send_wr = depth;
    plan.cap.max_send_sge = 1;
    plan.qp_type = IBV_QPT_RC;
    plan.comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
    plan.pd = pd;
    plan.send_ops_flags = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_READ | IBV_QP_EX_WITH_ATOMIC_CMP_AND_SWP |
                          IBV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD;
    return plan;
}

struct buffer {
    uint64_t *words;
    uint32_t lkey, rkey;
};

/* What one end tells the other. */
struct card {
    uint32_t qpn;
    uint16_t lid;
    ibv_gid gid;
    buffer gpu, host;
};

static inline ibv_qp_attr path_to(const card &peer)
{
    ibv_qp_attr path{};
    path.port_num = path.ah_attr.port_num = 1;
    path.qp_access_flags = ALL_ACCESS;
    path.path_mtu = IBV_MTU_1024;
    path.dest_qp_num = peer.qpn;
    path.rq_psn = path.sq_psn = 77;
    path.max_rd_atomic = path.max_dest_rd_atomic = 16;
    path.ah_attr.dlid = peer.lid;
    path.ah_attr.grh.dgid = peer.gid;
    path.ah_attr.grh.hop_limit = 255;
    path.timeout = 8;
    path.retry_cnt = path.rnr_retry = 7;
    return path;
}

static inline int step_to(ibv_qp *qp, ibv_qp_state state, ibv_qp_attr path, int mask)
{
    path.qp_state = state;
    return ibv_modify_qp(qp, &path, mask);
}

static inline void connect(ibv_qp *qp, const ibv_qp_attr &path)
{
    OK(step_to(qp, IBV_QPS_INIT, path, TO_INIT));
    OK(step_to(qp, IBV_QPS_RTR, path, TO_RTR));
    OK(step_to(qp, IBV_QPS_RTS, path, TO_RTS));
}

enum driven_by { VERBS, PROGRAM };

/* A QP on the NIC of one GPU, and zeroed buffers on that GPU and on the host. */
struct endpoint : card {
    ibv_context *context;
    ibv_td *td = nullptr;
    ibv_pd *pd, *parent = nullptr;
    ibv_cq *cq;
    ibv_qp *qp;
    ibv_mr *gpu_mr, *host_mr;

    explicit endpoint(int nic, driven_by driver = VERBS, unsigned depth = 64) : card{}, context(open_nic(nic))
    {
        OK(cudaSetDevice(nic));
        pd = must_have(ibv_alloc_pd(context));
        if (driver == PROGRAM) {
            ibv_td_init_attr none{};
            td = must_have(ibv_alloc_td(context, &none));
            parent = parent_domain(pd, td);
            cq = must_have(create_direct_cq(parent, depth, IBV_CREATE_CQ_ATTR_IGNORE_OVERRUN));
            ibv_qp_init_attr_ex plan = qp_plan(parent, cq, depth);
            qp = must_have(mlx5dv_create_qp(context, &plan, nullptr));
        } else {
            cq = must_have(ibv_create_cq(context, depth, nullptr, nullptr, 0));
            ibv_qp_init_attr plan = {nullptr, cq, cq, nullptr, {depth, 0, 3, 0, 28}, IBV_QPT_RC, 0};
            qp = must_have(ibv_create_qp(pd, &plan));
        }
        gpu_mr = must_have(ibv_reg_mr(pd, device_array<char>(BUFFER_BYTES), BUFFER_BYTES, ALL_ACCESS));
        host_mr = must_have(ibv_reg_mr(pd, shared_array<char>(BUFFER_BYTES), BUFFER_BYTES, ALL_ACCESS));
        gpu = {(uint64_t *)gpu_mr->addr, gpu_mr->lkey, gpu_mr->rkey};
        host = {(uint64_t *)host_mr->addr, host_mr->lkey, host_mr->rkey};
        ibv_port_attr port;
        OK(ibv_query_port(context, 1, &port));
        OK(ibv_query_gid(context, 1, 0, &gid));
        lid = port.lid;
        qpn = qp->qp_num;
    }

    ~endpoint()
    {
        OK(ibv_destroy_qp(qp) | ibv_destroy_cq(cq) | ibv_dereg_mr(gpu_mr) | ibv_dereg_mr(host_mr));
        if (parent) {
            OK(ibv_dealloc_pd(parent));
            OK(ibv_dealloc_td(td));
        }
        OK(ibv_dealloc_pd(pd));
        OK(ibv_close_device(context));
        cudaFree(gpu.words);
        cudaFreeHost(host.words);
    }
};

/* Two ends in this process, with the first one's GPU current. */
struct connection {
    endpoint far, near;
    explicit connection(driven_by driver = VERBS, unsigned depth = 64) : far(1, driver, depth), near(0, driver, depth)
    {
        connect(near.qp, path_to(far));
        connect(far.qp, path_to(near));
    }
};

static inline buffer operator+(buffer whole, size_t words)
{
    return {whole.words + words, whole.lkey, whole.rkey};
}

static inline int post(ibv_qp *qp, ibv_wr_opcode opcode, buffer local, buffer remote, uint32_t size,
                       unsigned flags = IBV_SEND_SIGNALED, uint64_t compare_add = 0, uint64_t swap = 0)
{
    ibv_sge segment = {(uintptr_t)local.words, size, local.lkey};
    ibv_send_wr request{}, *bad;
    request.wr_id = (uintptr_t)remote.words;
    request.sg_list = &segment;
    request.num_sge = 1;
    request.opcode = opcode;
    request.send_flags = flags;
    if (opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        request.wr.atomic = {(uintptr_t)remote.words, compare_add, swap, remote.rkey};
    else
        request.wr.rdma = {(uintptr_t)remote.words, remote.rkey};
    return ibv_post_send(qp, &request, &bad);
}

static inline ibv_wc await_completion(ibv_cq *cq)
{
    ibv_wc completion;
    for (const double end = seconds() + 60; seconds() < end; usleep(20))
        if (ibv_poll_cq(cq, 1, &completion) == 1)
            return completion;
    CHECK(!"a completion came");
    exit(1);
}

static inline ibv_wc_status perform(const endpoint &end, ibv_wr_opcode opcode, buffer local, buffer remote,
                                    uint32_t size = 8, uint64_t compare_add = 0, uint64_t swap = 0)
{
    OK(post(end.qp, opcode, local, remote, size, IBV_SEND_SIGNALED, compare_add, swap));
    return await_completion(end.cq).status;
}

#endif
