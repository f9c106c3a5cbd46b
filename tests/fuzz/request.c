/* The input is a ring of requests, which the proxy hands to a mock of libibverbs. Whatever it posts must be what
 * mlx5dv.h's structures say, and every request must complete once, in order, with an error from the first bad one on.
 * Masked atomics must become reads and writes of their own 4 bytes, under the lock. */
#include "ibgda/proxy/decode.h"
#include "ibgda/qp_set.h"
#include "ibgda/verbs.h"
#include "target.h"

enum { DEPTH = 64, QP_NUMBER = 0x010203, SINK = 0x5000, SINK_KEY = 77, LOCK = 0x6000, OWN_KEY = 78 };

/* The first byte of the input. */
enum { NUMBERS_REQUESTS = 1, WRAPS = 2, POST_FAILS = 4, POLL_FAILS = 8, COMPLETION_FAILS = 16, REPEATS = 32 };

static struct {
    oh_qp_state_t ring;
    unsigned flags;
    uint64_t first, n_posted, n_polled;
    oh_host_qp_t host_qp;
    uint64_t next, first_bad; /* requests: to be posted; that must not succeed */
    bool is_locked;
} run;

static void check_local(const struct ibv_sge *local, const struct mlx5_wqe_data_seg *data)
{
    PROMISE(local->addr == be64toh(data->addr) && local->lkey == be32toh(data->lkey));
    PROMISE(local->length == be32toh(data->byte_count) && local->length && !(local->length & MLX5_INLINE_SEG));
}

static void check_work(const struct ibv_send_wr *work, uint64_t index)
{
    const char *wqe = (const char *)run.ring.wqes + index % DEPTH * MLX5_SEND_WQE_BB;
    const struct mlx5_wqe_ctrl_seg *control = (const void *)wqe;
    const struct mlx5_wqe_raddr_seg *remote = (const void *)(wqe + 16);
    const uint32_t first_word = be32toh(control->opmod_idx_opcode), opcode = first_word & 0xff;
    const uint32_t segments = be32toh(control->qpn_ds) & 0xff;
    PROMISE(first_word >> 8 == (index & 0xffff) && be32toh(control->qpn_ds) >> 8 == QP_NUMBER);
    PROMISE(work->num_sge == 1 && work->send_flags & IBV_SEND_SIGNALED);
    PROMISE(!(work->send_flags & IBV_SEND_FENCE) == !(control->fm_ce_se & MLX5_WQE_CTRL_FENCE));
    if (opcode == MLX5_OPCODE_ATOMIC_CS || opcode == MLX5_OPCODE_ATOMIC_FA) {
        const struct mlx5_wqe_atomic_seg *atomic = (const void *)(wqe + 32);
        const bool adds = opcode == MLX5_OPCODE_ATOMIC_FA;
        PROMISE(work->opcode == (adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP) && segments == 4);
        PROMISE(work->wr.atomic.remote_addr == be64toh(remote->raddr) && work->wr.atomic.rkey == be32toh(remote->rkey));
        PROMISE(work->wr.atomic.compare_add == be64toh(adds ? atomic->swap_add : atomic->compare));
        PROMISE((adds || work->wr.atomic.swap == be64toh(atomic->swap_add)) && work->sg_list->length == 8);
        check_local(work->sg_list, (const void *)(wqe + 48));
        return;
    }
    PROMISE(work->opcode == (opcode == MLX5_OPCODE_RDMA_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE));
    if (opcode == OH_OPCODE_DUMP) { /* it becomes a write to the sink, which has room for one word */
        PROMISE(work->wr.rdma.remote_addr == SINK + 8 && work->wr.rdma.rkey == SINK_KEY && segments == 2);
        PROMISE(work->sg_list->length <= sizeof(uint64_t));
        check_local(work->sg_list, (const void *)(wqe + 16));
        return;
    }
    PROMISE(opcode == MLX5_OPCODE_RDMA_READ || opcode == MLX5_OPCODE_RDMA_WRITE);
    PROMISE(work->wr.rdma.remote_addr == be64toh(remote->raddr) && work->wr.rdma.rkey == be32toh(remote->rkey));
    if (work->send_flags & IBV_SEND_INLINE) {
        const struct mlx5_wqe_inl_data_seg *data = (const void *)(wqe + 32);
        PROMISE(opcode == MLX5_OPCODE_RDMA_WRITE && work->sg_list->addr == (uintptr_t)(data + 1));
        PROMISE((work->sg_list->length | MLX5_INLINE_SEG) == be32toh(data->byte_count));
        PROMISE(segments <= 4 && segments == (36 + (uint64_t)work->sg_list->length + 15) / 16);
    } else {
        PROMISE(segments == 3);
        check_local(work->sg_list, (const void *)(wqe + 32));
    }
}

static bool is_masked_on(uint64_t index, uint64_t address)
{
    const uint8_t *wqe = (const uint8_t *)run.ring.wqes + index % DEPTH * MLX5_SEND_WQE_BB;
    return wqe[0] == 0x08 && (wqe[3] == 0x14 || wqe[3] == 0x15) &&
           be64toh(((const struct mlx5_wqe_raddr_seg *)(wqe + 16))->raddr) == address;
}

static void check_masked_step(const struct ibv_send_wr *work)
{
    if (work->opcode == IBV_WR_ATOMIC_CMP_AND_SWP) {
        PROMISE(run.n_polled == run.n_posted && work->wr.atomic.remote_addr == LOCK);
        PROMISE(work->wr.atomic.compare_add == run.is_locked && work->wr.atomic.swap == !run.is_locked);
        run.is_locked = !run.is_locked;
        return;
    }
    uint64_t index = run.host_qp.retired;
    while (index < run.host_qp.doorbell_end && !is_masked_on(index, work->wr.rdma.remote_addr))
        index++;
    PROMISE(run.is_locked && index < run.host_qp.doorbell_end && work->sg_list->length == 4 &&
            work->wr.rdma.remote_addr % 4 == 0);
}

static int post_send(struct ibv_qp *pair, struct ibv_send_wr *work, struct ibv_send_wr **refused)
{
    (void)pair;
    run.next = run.host_qp.posted;
    for (; work; work = work->next) {
        *refused = work;
        if (run.flags & POST_FAILS && run.n_posted == 2)
            return ENOMEM;
        if (run.host_qp.masked->qp)
            check_masked_step(work);
        else
            check_work(work, run.next++);
        run.n_posted++;
    }
    return 0;
}

static int poll_cq(struct ibv_cq *queue, int most, struct ibv_wc *done)
{
    (void)queue;
    const bool breaks = run.flags & POLL_FAILS && run.n_polled == 3;
    if ((breaks || run.flags & COMPLETION_FAILS) && run.host_qp.retired < run.first_bad)
        run.first_bad = run.host_qp.retired;
    if (breaks)
        return -1;
    int count = 0;
    for (; count < most && count < 3 && run.n_polled < run.n_posted; run.n_polled++)
        done[count++] = (struct ibv_wc){.status = run.flags & COMPLETION_FAILS ? 1 + run.n_polled % 30 : 0};
    return count;
}

static uint32_t fill_ring(input_t *input)
{
    uint32_t count = 0;
    for (const input_t whole = *input; input->size && count < DEPTH; count++) {
        const uint64_t index = run.first + count;
        struct mlx5_wqe_ctrl_seg *control = (void *)((char *)run.ring.wqes + index % DEPTH * MLX5_SEND_WQE_BB);
        take_bytes(input, control, MLX5_SEND_WQE_BB);
        if (run.flags & NUMBERS_REQUESTS) {
            control->opmod_idx_opcode =
                htobe32((index & 0xffff) << 8 | (be32toh(control->opmod_idx_opcode) & 0xff0000ff));
            control->qpn_ds = htobe32(QP_NUMBER << 8 | (be32toh(control->qpn_ds) & 0xff));
        }
        if (run.flags & REPEATS && !input->size)
            *input = whole;
    }
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct ibv_context context = {.ops = {.post_send = post_send, .poll_cq = poll_cq}};
    static struct ibv_cq completions = {.context = &context};
    static struct ibv_qp queue_pair = {.context = &context, .send_cq = &completions};
    input_t input = {data, size};
    run.flags = take_byte(&input);
    run.first = run.flags & WRAPS ? (UINT64_C(1) << 32) - 2 : 0;
    run.n_posted = run.n_polled = 0;
    run.first_bad = UINT64_MAX;
    run.is_locked = false;
    run.ring = (oh_qp_state_t){.wqes = calloc(DEPTH, MLX5_SEND_WQE_BB),
                               .cqes = calloc(DEPTH, OH_CQE_BYTES),
                               .n_wqes = DEPTH,
                               .n_cqes = DEPTH,
                               .qpn = QP_NUMBER,
                               .remote_sink = SINK,
                               .rkey = SINK_KEY};
    PROMISE(run.ring.wqes && run.ring.cqes);
    const uint32_t count = fill_ring(&input);

    char results[64];
    oh_masked_t masked = {.lock = LOCK, .lkey = OWN_KEY, .results = results, .result_bytes = sizeof results};
    run.host_qp =
        (oh_host_qp_t){.qp = &queue_pair,
                       .cq = &completions,
                       .doorbell_end = oh_doorbell_wqe_end(htobe64(((run.first + count) & 0xffff) << 40), run.first),
                       .posted = run.first,
                       .retired = run.first,
                       .masked = &masked};
    while (run.host_qp.retired != run.host_qp.doorbell_end)
        PROMISE(oh_proxy_serve(&run.ring, &run.host_qp));
    PROMISE(run.host_qp.retired == run.first + count && (!run.is_locked || run.host_qp.refused));
    for (uint64_t index = run.first; index < run.first + count; index++) {
        struct mlx5_cqe64 *done = (struct mlx5_cqe64 *)run.ring.cqes + index % DEPTH;
        const bool is_good = index < run.first_bad && index < run.host_qp.posted;
        PROMISE(be16toh(done->wqe_counter) == (uint16_t)index && mlx5dv_get_cqe_owner(done) == index / DEPTH % 2);
        PROMISE(mlx5dv_get_cqe_opcode(done) == (is_good ? MLX5_CQE_REQ : MLX5_CQE_REQ_ERR));
    }
    free(run.ring.wqes);
    free(run.ring.cqes);
    return 0;
}
