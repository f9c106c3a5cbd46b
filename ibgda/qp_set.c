/* What the three modes share: connecting, the thread that watches doorbells, and taking down. */
#include "ibgda/qp_set.h"

#include "base/deadline.h"
#include "base/system.h"
#include "ibgda/proxy/decode.h"
#include "ibgda/verbs.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static onehop_status_t place_doorbells_in_memory(oh_queues_t *queues)
{
    /* Side by side, so that the thread's sweep touches few cache lines. */
    uint64_t *words = oh_arena_take(&queues->arena, queues->count * sizeof *words, sizeof *words);
    if (!words)
        return ONEHOP_ERR_NOMEM;
    for (uint32_t i = 0; i < queues->count; i++)
        queues->rings[i].doorbell = words + i;
    return ONEHOP_OK;
}

onehop_status_t oh_queues_open(const oh_nic_t *nic, uint64_t mode, uint32_t count, uint32_t depth, oh_queues_t *queues)
{
    /* A queue has two rings, which libmlx5 rounds up to pages, two records and a doorbell. */
    size_t ring_bytes = oh_round_up((size_t)depth * OH_WQE_BYTES, (size_t)sysconf(_SC_PAGESIZE));
    *queues = (oh_queues_t){.nic = nic,
                            .mode = mode,
                            .rings = calloc(count, sizeof *queues->rings),
                            .pairs = calloc(count, sizeof *queues->pairs),
                            .arena.next_slab_bytes = count * (2 * ring_bytes + 3 * (size_t)OH_ARENA_LINE)};
    if (!queues->rings || !queues->pairs)
        return OH_NO_HOST_MEMORY();
    if (depth > nic->max_depth)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s takes queues of up to %u requests; lower ONEHOP_QUEUE_DEPTH",
                        nic->address.name, nic->max_depth);
    OH_TRY(oh_arena_prepare(&queues->arena));
    queues->count = count;
    if (mode != OH_NET_IBGDA)
        OH_TRY(place_doorbells_in_memory(queues));
    OH_TRY(mode == OH_NET_PROXY ? oh_proxy_open(queues, depth) : oh_direct_open(queues, depth));
    for (uint32_t i = 0; i < count; i++) {
        queues->rings[i].depth = depth;
        queues->rings[i].number = queues->pairs[i].pair->qp_num;
    }
    return ONEHOP_OK;
}

/* ---- Connecting ---- */

static onehop_status_t advance(const oh_nic_t *nic, struct ibv_qp *pair, struct ibv_qp_attr *attributes, int mask,
                               const char *action)
{
    int error = oh_verbs.modify_qp(pair, attributes, IBV_QP_STATE | mask);
    return error ? oh_verbs_error(nic, error, action) : ONEHOP_OK;
}

static struct ibv_ah_attr path_to(const oh_nic_t *nic, const oh_nic_address_t *remote, const oh_options_t *options)
{
    struct ibv_ah_attr path = {.dlid = remote->lid, .sl = (uint8_t)options->service_level, .port_num = nic->port};
    if (nic->address.needs_grh || remote->needs_grh) {
        path.is_global = 1;
        path.grh =
            (struct ibv_global_route){.sgid_index = nic->gid_index,
                                      .hop_limit = UINT8_MAX,
                                      .traffic_class = remote->is_ethernet ? (uint8_t)options->traffic_class : 0};
        memcpy(path.grh.dgid.raw, remote->gid, sizeof remote->gid);
    }
    return path;
}

onehop_status_t oh_queues_connect(oh_queues_t *queues, uint32_t index, oh_remote_end_t remote,
                                  const oh_options_t *options)
{
    const uint8_t max_retries = 7, receiver_not_ready_delay = 12;
    const oh_nic_t *nic = queues->nic;
    struct ibv_qp *pair = queues->pairs[index].pair;
    if (remote.address->is_ethernet != nic->address.is_ethernet)
        return OH_ERROR(
            ONEHOP_ERR_UNSUPPORTED,
            "one of %s here and %s there is InfiniBand, and the other RoCE; name NICs of one fabric in ONEHOP_NIC",
            nic->address.name, remote.address->name);
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .port_num = nic->port,
                                     .qp_access_flags =
                                         IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
                                     .ah_attr = path_to(nic, remote.address, options),
                                     .path_mtu = (enum ibv_mtu)OH_MIN(nic->address.mtu, remote.address->mtu),
                                     .dest_qp_num = remote.number,
                                     .rq_psn = remote.first_packet & 0xffffff,
                                     .sq_psn = remote.first_packet & 0xffffff,
                                     .max_dest_rd_atomic = nic->address.reads,
                                     .max_rd_atomic = OH_MIN(nic->max_reads, remote.address->reads),
                                     .min_rnr_timer = receiver_not_ready_delay,
                                     .timeout = (uint8_t)options->ack_timeout,
                                     .retry_cnt = max_retries,
                                     .rnr_retry = max_retries};
    OH_TRY(advance(nic, pair, &attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
                   "initialise a queue pair"));
    attributes.qp_state = IBV_QPS_RTR;
    OH_TRY(advance(nic, pair, &attributes,
                   IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                       IBV_QP_MIN_RNR_TIMER,
                   "find a path to the peer's NIC (on RoCE, check ONEHOP_GID_INDEX and the routes between rails)"));
    attributes.qp_state = IBV_QPS_RTS;
    return advance(nic, pair, &attributes,
                   IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
                   "make a queue pair ready to send");
}

/* ---- The thread. It makes no CUDA call, as any may wait for the kernel that waits for it. ---- */

/* A register is write-combining memory, which the ordinary fences of C do not cover. */
static void fence_for_nic(void)
{
#if defined(__x86_64__)
    __builtin_ia32_sfence();
#elif defined(__aarch64__)
    __asm__ volatile("dsb sy" ::: "memory");
#else
#error "onehop does not know how to order writes to a device on this CPU"
#endif
}

static bool serve_once(oh_queues_t *queues, uint32_t index)
{
    const oh_send_queue_t *ring = &queues->rings[index];
    oh_pair_t *pair = &queues->pairs[index];
    uint64_t doorbell = __atomic_load_n(ring->doorbell, __ATOMIC_ACQUIRE); /* shows us the kernel's requests */
    bool was_rung = doorbell != pair->last_doorbell;
    pair->last_doorbell = doorbell;
    if (queues->mode == OH_NET_PROXY) {
        if (was_rung)
            pair->rung = oh_doorbell_index(doorbell, pair->rung);
        return pair->retired != pair->rung && oh_proxy_serve(ring, pair);
    }
    if (was_rung) {
        fence_for_nic(); /* the NIC reads the ring no earlier than we saw the doorbell */
        *(volatile uint64_t *)pair->nic_register = doorbell;
        fence_for_nic(); /* sends it now, before another queue's doorbell can merge with it */
    }
    return was_rung;
}

/* Spins while work is recent, and then sleeps for a share of the time that it has been idle. */
static void *serve(void *argument)
{
    const uint64_t spin_time = 2 * OH_MILLISECOND, longest_sleep = OH_MILLISECOND / 2, share = 64;
    oh_queues_t *queues = argument;
    for (uint64_t last_work = oh_now(); !queues->stops;) {
        bool worked = false;
        for (uint32_t index = 0; index < queues->count; index++)
            worked |= serve_once(queues, index);
        uint64_t now = oh_now();
        if (worked)
            last_work = now;
        else if (now - last_work < spin_time)
            sched_yield();
        else
            oh_sleep(OH_MIN((now - last_work) / share, longest_sleep));
    }
    return NULL;
}

onehop_status_t oh_queues_serve(oh_queues_t *queues, const cpu_set_t *cores)
{
    if (queues->mode == OH_NET_IBGDA)
        return ONEHOP_OK;
    OH_TRY(oh_start_thread(&queues->thread, queues->mode == OH_NET_PROXY ? "onehop-proxy" : "onehop-doorbell", serve,
                           queues));
    queues->has_thread = true;
    if (cores) /* a refusal costs only speed */
        pthread_setaffinity_np(queues->thread, sizeof *cores, cores);
    return ONEHOP_OK;
}

void oh_queues_close(oh_queues_t *queues)
{
    queues->stops = true;
    if (queues->has_thread)
        pthread_join(queues->thread, NULL);
    oh_direct_unmap(queues);
    for (uint32_t i = 0; i < queues->count; i++) {
        if (queues->pairs[i].pair)
            oh_verbs.destroy_qp(queues->pairs[i].pair);
        if (queues->pairs[i].completions)
            oh_verbs.destroy_cq(queues->pairs[i].completions);
    }
    if (queues->parent_domain)
        oh_verbs.dealloc_pd(queues->parent_domain);
    oh_arena_free(&queues->arena);
    free(queues->rings);
    free(queues->pairs);
    *queues = (oh_queues_t){0};
}
