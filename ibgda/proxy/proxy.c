/* The proxy mode: the rings are plain pinned memory, and a thread stands between them and libibverbs. */
#include "ibgda/proxy/decode.h"
#include "ibgda/qp_set.h"
#include "ibgda/verbs.h"

enum { BATCH = 32 };

static onehop_status_t create_rings(oh_arena_t *arena, uint32_t depth, oh_send_queue_t *ring)
{
    ring->n_requests = ring->n_completions = depth;
    ring->requests = oh_arena_take(arena, (size_t)depth * OH_WQE_BYTES, OH_WQE_BYTES);
    ring->completions = oh_arena_take(arena, (size_t)depth * OH_CQE_BYTES, OH_CQE_BYTES);
    ring->record = oh_arena_take(arena, sizeof *ring->record, sizeof *ring->record);
    if (!ring->requests || !ring->completions || !ring->record)
        return ONEHOP_ERR_NOMEM;
    for (size_t i = 0; i < depth; i++)
        *(uint32_t *)(ring->completions + i * OH_CQE_BYTES + OH_CQE_TAIL) = OH_TAIL(0, 0, OH_CQE_INVALID);
    return ONEHOP_OK;
}

onehop_status_t oh_proxy_open(oh_queues_t *queues, uint32_t depth)
{
    const oh_nic_t *nic = queues->nic;
    for (uint32_t i = 0; i < queues->count; i++) {
        oh_pair_t *pair = &queues->pairs[i];
        OH_TRY(create_rings(&queues->arena, depth, &queues->rings[i]));
        if (!(pair->completions = oh_verbs.create_cq(nic->context, (int)depth, NULL, NULL, 0)))
            return oh_verbs_error(nic, errno, "make a completion queue");
        /* No sq_sig_all: with it mlx5 leaves short results for the CPU to copy, which cannot write GPU memory. */
        struct ibv_qp_init_attr attributes = {.send_cq = pair->completions,
                                              .recv_cq = pair->completions,
                                              /* Some providers refuse a pair that cannot receive. */
                                              .cap = {.max_send_wr = depth,
                                                      .max_recv_wr = 1,
                                                      .max_send_sge = 1,
                                                      .max_recv_sge = 1,
                                                      .max_inline_data = OH_MAX_INLINE_BYTES},
                                              .qp_type = IBV_QPT_RC};
        if (!(pair->pair = oh_verbs.create_qp(nic->domain, &attributes)))
            return oh_verbs_error(nic, errno, "make a reliably connected queue pair");
    }
    return ONEHOP_OK;
}

static void translate(const oh_send_queue_t *ring, const oh_request_t *request, struct ibv_send_wr *work,
                      struct ibv_sge *local)
{
    *local = (struct ibv_sge){request->local, request->bytes, request->local_key};
    *work = (struct ibv_send_wr){.sg_list = local,
                                 .num_sge = 1,
                                 .opcode = request->opcode == OH_OPCODE_READ ? IBV_WR_RDMA_READ : IBV_WR_RDMA_WRITE,
                                 .send_flags = IBV_SEND_SIGNALED | (request->is_fenced ? IBV_SEND_FENCE : 0) |
                                               (request->is_inline ? IBV_SEND_INLINE : 0),
                                 .wr.rdma = {request->remote, request->remote_key}};
    if (request->opcode == OH_OPCODE_DUMP) { /* verbs has none, but a write reads its source just the same */
        work->wr.rdma.remote_addr = ring->remote_sink + sizeof(uint64_t);
        work->wr.rdma.rkey = ring->remote_key;
    } else if (request->opcode == OH_OPCODE_FETCH_ADD || request->opcode == OH_OPCODE_COMPARE_SWAP) {
        bool adds = request->opcode == OH_OPCODE_FETCH_ADD;
        work->opcode = adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
        work->wr.atomic.remote_addr = request->remote;
        work->wr.atomic.compare_add = adds ? request->operand : request->compare;
        work->wr.atomic.swap = adds ? 0 : request->operand;
        work->wr.atomic.rkey = request->remote_key;
    }
}

static void refuse(oh_pair_t *pair, uint64_t index, uint8_t syndrome)
{
    pair->refused = index + 1;
    pair->syndrome = syndrome;
}

/* Posts up to a batch of requests as one chain, as far as the next masked atomic. Says whether it moved on. */
static bool post_batch(const oh_send_queue_t *ring, oh_pair_t *pair)
{
    struct ibv_send_wr works[BATCH], *refused = works;
    struct ibv_sge locals[BATCH];
    oh_request_t request;
    uint32_t count = 0;
    for (; count < BATCH && pair->posted + count < pair->rung; count++) {
        if (!oh_request_decode(ring, pair->posted + count, &request))
            refuse(pair, pair->posted + count, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
        if (pair->refused || oh_is_masked(request.opcode))
            break;
        translate(ring, &request, &works[count], &locals[count]);
        if (count)
            works[count - 1].next = &works[count];
    }
    if (count && ibv_post_send(pair->pair, works, &refused) != 0) {
        count = (uint32_t)(refused - works);
        refuse(pair, pair->posted + count, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    }
    pair->posted += count;
    return count || pair->refused;
}

static uint8_t syndrome_of(enum ibv_wc_status status)
{
    static const uint8_t syndromes[] = {[IBV_WC_LOC_LEN_ERR] = MLX5_CQE_SYNDROME_LOCAL_LENGTH_ERR,
                                        [IBV_WC_LOC_PROT_ERR] = MLX5_CQE_SYNDROME_LOCAL_PROT_ERR,
                                        [IBV_WC_WR_FLUSH_ERR] = MLX5_CQE_SYNDROME_WR_FLUSH_ERR,
                                        [IBV_WC_BAD_RESP_ERR] = MLX5_CQE_SYNDROME_BAD_RESP_ERR,
                                        [IBV_WC_LOC_ACCESS_ERR] = MLX5_CQE_SYNDROME_LOCAL_ACCESS_ERR,
                                        [IBV_WC_REM_INV_REQ_ERR] = MLX5_CQE_SYNDROME_REMOTE_INVAL_REQ_ERR,
                                        [IBV_WC_REM_ACCESS_ERR] = MLX5_CQE_SYNDROME_REMOTE_ACCESS_ERR,
                                        [IBV_WC_REM_OP_ERR] = MLX5_CQE_SYNDROME_REMOTE_OP_ERR,
                                        [IBV_WC_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_TRANSPORT_RETRY_EXC_ERR,
                                        [IBV_WC_RNR_RETRY_EXC_ERR] = MLX5_CQE_SYNDROME_RNR_RETRY_EXC_ERR,
                                        [IBV_WC_REM_ABORT_ERR] = MLX5_CQE_SYNDROME_REMOTE_ABORTED_ERR};
    if (status == IBV_WC_SUCCESS)
        return 0;
    return status < sizeof syndromes && syndromes[status] ? syndromes[status] : MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR;
}

static bool retire_posted(const oh_send_queue_t *ring, oh_pair_t *pair)
{
    struct ibv_wc done[BATCH];
    int n_done = ibv_poll_cq(pair->completions, BATCH, done);
    if (n_done < 0)
        refuse(pair, pair->retired, MLX5_CQE_SYNDROME_LOCAL_QP_OP_ERR);
    for (int i = 0; i < n_done; i++)
        oh_request_complete(ring, pair->retired++, syndrome_of(done[i].status), (uint8_t)done[i].vendor_err);
    return n_done != 0;
}

/* They have the queue pair to themselves, so they follow the requests before them, and the later ones follow them. */
static bool serve_masked(const oh_send_queue_t *ring, oh_pair_t *pair)
{
    oh_masked_progress_t progress = oh_masked_advance(pair->masked, ring, pair->pair, pair->retired, pair->rung);
    if (progress.failure != IBV_WC_SUCCESS)
        refuse(pair, pair->retired, syndrome_of((enum ibv_wc_status)progress.failure));
    for (pair->posted += progress.n_done; pair->retired < pair->posted;)
        oh_request_complete(ring, pair->retired++, 0, 0);
    return progress.has_moved;
}

bool oh_proxy_serve(const oh_send_queue_t *ring, oh_pair_t *pair)
{
    /* As on a NIC, a request that cannot be carried out fails in its turn, and those after it are flushed. */
    if (pair->refused && pair->retired + 1 >= pair->refused) {
        bool is_first = pair->retired + 1 == pair->refused;
        oh_request_complete(ring, pair->retired++, is_first ? pair->syndrome : MLX5_CQE_SYNDROME_WR_FLUSH_ERR, 0);
        return true;
    }
    bool has_moved = false;
    while (!pair->refused && pair->posted < pair->rung && post_batch(ring, pair))
        has_moved = true;
    if (pair->retired < pair->posted)
        return retire_posted(ring, pair) || has_moved;
    return pair->refused || serve_masked(ring, pair);
}
