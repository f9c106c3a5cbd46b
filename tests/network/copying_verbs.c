/* A libibverbs for a machine with a GPU and no NIC, so that the kernels' side of the network can run on hardware. It
 * serves the proxy mode among the threads of one process, with CUDA copies in the posting thread. It checks nothing:
 * the simulator's NIC does that. */
#include <cuda_runtime_api.h>
#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdlib.h>

#undef ibv_query_port
#undef ibv_reg_mr

typedef struct {
    struct ibv_context verbs;
    cudaStream_t stream;
    uint64_t *pinned; /* for an atomic's word */
    int gpu;
} context_t;

typedef struct {
    struct ibv_cq verbs;
    int n_done;
} completions_t;

static struct ibv_device the_device = {.name = "copying0"};
static pthread_mutex_t atomics_lock = PTHREAD_MUTEX_INITIALIZER;

static void copy(const context_t *context, uint64_t to, uint64_t from, size_t bytes)
{
    if (cudaMemcpyAsync((void *)(uintptr_t)to, (void *)(uintptr_t)from, bytes, cudaMemcpyDefault, context->stream) ||
        cudaStreamSynchronize(context->stream))
        abort();
}

static void do_atomic(const context_t *context, const struct ibv_send_wr *work)
{
    uint64_t *word = context->pinned;
    pthread_mutex_lock(&atomics_lock);
    copy(context, (uintptr_t)word, work->wr.atomic.remote_addr, sizeof *word);
    word[1] = work->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD ? word[0] + work->wr.atomic.compare_add
              : word[0] == work->wr.atomic.compare_add    ? work->wr.atomic.swap
                                                          : word[0];
    if (word[1] != word[0])
        copy(context, work->wr.atomic.remote_addr, (uintptr_t)(word + 1), sizeof *word);
    pthread_mutex_unlock(&atomics_lock);
    copy(context, work->sg_list->addr, (uintptr_t)word, sizeof *word);
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
    const context_t *context = (context_t *)pair->context;
    (void)refused;
    cudaSetDevice(context->gpu);
    for (; work; work = work->next, ((completions_t *)pair->send_cq)->n_done++)
        if (work->opcode == IBV_WR_RDMA_WRITE)
            copy(context, work->wr.rdma.remote_addr, work->sg_list->addr, work->sg_list->length);
        else if (work->opcode == IBV_WR_RDMA_READ)
            copy(context, work->sg_list->addr, work->wr.rdma.remote_addr, work->sg_list->length);
        else
            do_atomic(context, work);
    return 0;
}

static int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *done)
{
    completions_t *completions = (completions_t *)verbs;
    int count = most < completions->n_done ? most : completions->n_done;
    memset(done, 0, (size_t)count * sizeof *done);
    completions->n_done -= count;
    return count;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[] = {&the_device, NULL};
    *num_devices = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
    (void)list;
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

/* The pinned words are never freed, as that would wait for other PEs' kernels. */
struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    context_t *context = calloc(1, sizeof *context);
    if (!context || cudaGetDevice(&context->gpu) ||
        cudaStreamCreateWithFlags(&context->stream, cudaStreamNonBlocking) ||
        cudaHostAlloc((void **)&context->pinned, 2 * sizeof(uint64_t), 0))
        abort();
    context->verbs = (struct ibv_context){.device = device, .ops = {.post_send = post_send, .poll_cq = poll_cq}};
    return &context->verbs;
}

static int release(void *object)
{
    free(object);
    return 0;
}

int ibv_close_device(struct ibv_context *context)
{
    cudaStreamDestroy(((context_t *)context)->stream);
    return release(context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    (void)context;
    *device_attr = (struct ibv_device_attr){.max_qp_wr = 1 << 15, .atomic_cap = IBV_ATOMIC_HCA, .phys_port_cnt = 1};
    return 0;
}

/* A short largest message, so that transfers go in pieces. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr)
{
    (void)context, (void)port_num;
    *(struct ibv_port_attr *)port_attr =
        (struct ibv_port_attr){.state = IBV_PORT_ACTIVE, .max_msg_sz = 16 << 10, .gid_tbl_len = 1};
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t entry_size)
{
    (void)context, (void)port_num, (void)gid_index, (void)flags;
    memset(entry, 0, entry_size);
    return 0;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey)
{
    (void)context, (void)port_num, (void)index;
    *pkey = UINT16_MAX;
    return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return memcpy(malloc(sizeof(struct ibv_pd)), &(struct ibv_pd){.context = context}, sizeof(struct ibv_pd));
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    (void)pd, (void)addr, (void)length, (void)access;
    return calloc(1, sizeof(struct ibv_mr));
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd, int access)
{
    (void)offset, (void)iova, (void)fd;
    return ibv_reg_mr(pd, NULL, length, access);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context, struct ibv_comp_channel *channel,
                             int comp_vector)
{
    (void)cqe, (void)cq_context, (void)channel, (void)comp_vector;
    return memcpy(malloc(sizeof(completions_t)), &(completions_t){.verbs.context = context}, sizeof(completions_t));
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    struct ibv_qp pair = {.context = pd->context, .send_cq = qp_init_attr->send_cq, .qp_num = 0x4711};
    return memcpy(malloc(sizeof pair), &pair, sizeof pair);
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    (void)qp, (void)attr, (void)attr_mask;
    return 0;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return release(pd);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return release(mr);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return release(cq);
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    return release(qp);
}
