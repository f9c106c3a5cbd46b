/* What the four network modes share: opening, connecting and closing a PE's QPs, and the CPU thread that watches the
 * doorbells in the modes ibgda-cpu and proxy. */
#include "ibgda/qp_set.h"

#include "base/deadline.h"
#include "base/system.h"
#include "ibgda/proxy/decode.h"
#include "ibgda/verbs.h"

#include <endian.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static onehop_status_t place_doorbells_in_memory(oh_qp_set_t *set)
{
    /* The doorbell words lie side by side, so that the thread's sweep touches few cache lines. */
    uint64_t *words = oh_arena_take(&set->arena, set->count * sizeof *words, sizeof *words);
    if (!words)
        return ONEHOP_ERR_NOMEM;
    for (uint32_t i = 0; i < set->count; i++)
        set->states[i].doorbell = words + i;
    return ONEHOP_OK;
}

static onehop_status_t place_posted_words(oh_qp_set_t *set)
{
    uint32_t *words = oh_arena_take(&set->arena, set->count * sizeof *words, sizeof *words);
    if (!words)
        return ONEHOP_ERR_NOMEM;
    for (uint32_t i = 0; i < set->count; i++)
        set->states[i].posted = words + i;
    return ONEHOP_OK;
}

onehop_status_t oh_qp_set_open(const oh_nic_t *nic, uint64_t mode, uint32_t count, uint32_t depth, oh_qp_set_t *set)
{
    /* Each QP needs a send queue and a CQ, which libmlx5 rounds up to pages, two doorbell records, a doorbell word
     * and the word `posted`. In the mode ibgda-gpu, the send queue is on the GPU. */
    size_t n_buffers = mode == OH_NET_IBGDA_GPU ? 1 : 2;
    size_t buffer_bytes = oh_round_up((size_t)depth * OH_WQE_BYTES, (size_t)sysconf(_SC_PAGESIZE));
    *set = (oh_qp_set_t){.nic = nic,
                         .mode = mode,
                         .states = calloc(count, sizeof *set->states),
                         .host_qps = calloc(count, sizeof *set->host_qps),
                         .arena.next_slab_bytes = count * (n_buffers * buffer_bytes + 4 * (size_t)OH_ARENA_LINE)};
    if (!set->states || !set->host_qps)
        return OH_NO_HOST_MEMORY();
    if (depth > nic->max_depth)
        return OH_ERROR(ONEHOP_ERR_INVALID, "%s takes queues of up to %u requests; lower ONEHOP_QUEUE_DEPTH",
                        nic->address.name, nic->max_depth);
    OH_TRY(oh_arena_prepare(&set->arena));
    set->count = count;
    OH_TRY(place_posted_words(set));
    for (uint32_t i = 0; i < count; i++) {
        set->states[i].depth = depth;
        set->states[i].has_strong_ordering = mode != OH_NET_PROXY;
    }
    if (!oh_kernels_ring_the_nic(set))
        OH_TRY(place_doorbells_in_memory(set));
    OH_TRY(mode == OH_NET_PROXY ? oh_proxy_open(set, depth) : oh_mlx5_qps_open(set, depth));
    for (uint32_t i = 0; i < count && set->host_qps[i].qp; i++)
        set->states[i].qpn = set->host_qps[i].qp->qp_num;
    return ONEHOP_OK;
}

/* ---- Connecting ---- */

static onehop_status_t modify_qp(const oh_nic_t *nic, struct ibv_qp *qp, struct ibv_qp_attr *attributes, int mask,
                                 const char *action)
{
    int error = oh_verbs.modify_qp(qp, attributes, IBV_QP_STATE | mask);
    return error ? oh_verbs_error(nic, error, action) : ONEHOP_OK;
}

static struct ibv_ah_attr path_to(const oh_nic_t *nic, const oh_nic_address_t *remote, const oh_options_t *options)
{
    struct ibv_ah_attr path = {.dlid = remote->lid, .sl = (uint8_t)options->service_level, .port_num = nic->port};
    if (nic->address.needs_grh || remote->needs_grh) {
        path.is_global = 1;
        path.grh = (struct ibv_global_route){
            .sgid_index = nic->gid_index, .hop_limit = UINT8_MAX, .traffic_class = nic->traffic_class};
        memcpy(path.grh.dgid.raw, remote->gid, sizeof remote->gid);
    }
    return path;
}

onehop_status_t oh_qp_set_connect(oh_qp_set_t *set, uint32_t index, oh_remote_qp_t remote, const oh_options_t *options)
{
    const uint8_t max_retries = 7, receiver_not_ready_delay = 12;
    const oh_nic_t *nic = set->nic;
    struct ibv_qp *qp = set->host_qps[index].qp;
    if (remote.address->is_ethernet != nic->address.is_ethernet)
        return OH_ERROR(
            ONEHOP_ERR_UNSUPPORTED,
            "one of %s here and %s there is InfiniBand, and the other RoCE; name NICs of one fabric in ONEHOP_NIC",
            nic->address.name, remote.address->name);
    if (remote.address->pkey != nic->address.pkey)
        return OH_ERROR(ONEHOP_ERR_NETWORK,
                        "%s here has the partition key 0x%04x, and %s there 0x%04x; name a key that both have in "
                        "ONEHOP_PARTITION_KEY",
                        nic->address.name, nic->address.pkey, remote.address->name, remote.address->pkey);
    struct ibv_qp_attr attributes = {.qp_state = IBV_QPS_INIT,
                                     .pkey_index = nic->pkey_index,
                                     .port_num = nic->port,
                                     .qp_access_flags =
                                         IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC,
                                     .ah_attr = path_to(nic, remote.address, options),
                                     .path_mtu = (enum ibv_mtu)OH_MIN(nic->address.mtu, remote.address->mtu),
                                     .dest_qp_num = remote.qpn,
                                     .rq_psn = remote.psn & 0xffffff,
                                     .sq_psn = remote.psn & 0xffffff,
                                     .max_dest_rd_atomic = nic->address.max_dest_rd_atomic,
                                     .max_rd_atomic = OH_MIN(nic->max_rd_atomic, remote.address->max_dest_rd_atomic),
                                     .min_rnr_timer = receiver_not_ready_delay,
                                     .timeout = (uint8_t)options->ack_timeout,
                                     .retry_cnt = max_retries,
                                     .rnr_retry = max_retries};
    if (set->mode == OH_NET_IBGDA_GPU)
        return oh_devx_connect(&set->devx, index, set->states[index].qpn, &attributes);
    OH_TRY(modify_qp(nic, qp, &attributes, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS, OH_INITIALISE_A_QP));
    attributes.qp_state = IBV_QPS_RTR;
    OH_TRY(modify_qp(nic, qp, &attributes,
                     IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
                         IBV_QP_MIN_RNR_TIMER,
                     OH_FIND_A_PATH));
    attributes.qp_state = IBV_QPS_RTS;
    return modify_qp(nic, qp, &attributes,
                     IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
                     OH_MAKE_READY_TO_SEND);
}

/* ---- The CPU thread. It makes no CUDA call, since one could wait for a kernel that waits for this thread. ---- */

/* A doorbell register is write-combining memory, which the ordinary fences of C do not cover. */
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

static bool serve_once(oh_qp_set_t *set, uint32_t index)
{
    const oh_qp_state_t *state = &set->states[index];
    oh_host_qp_t *host_qp = &set->host_qps[index];
    /* The acquire shows this thread the WQEs that the kernel wrote before it rang. */
    uint64_t doorbell = __atomic_load_n(state->doorbell, __ATOMIC_ACQUIRE);
    bool was_rung = doorbell != host_qp->last_doorbell;
    host_qp->last_doorbell = doorbell;
    if (set->mode == OH_NET_PROXY) {
        if (was_rung)
            host_qp->doorbell_end = oh_doorbell_wqe_end(doorbell, host_qp->doorbell_end);
        return host_qp->retired != host_qp->doorbell_end && oh_proxy_serve(state, host_qp);
    }
    if (was_rung) {
        __atomic_store_n(host_qp->dbrec, htobe32((uint16_t)oh_doorbell_wqe_end(doorbell, 0)), __ATOMIC_RELAXED);
        fence_for_nic(); /* shows the NIC the record, and the WQEs that this thread has acquired */
        *(volatile uint64_t *)host_qp->doorbell_register = doorbell;
        fence_for_nic(); /* sends the store now, before another QP's doorbell can merge with it */
    }
    return was_rung;
}

/* Sweeps over all QPs. It spins for a while after the last work, and then sleeps between sweeps, for a 64th of the time
 * that it has been idle. */
static void *serve(void *argument)
{
    const uint64_t spin_time = 2 * OH_MILLISECOND, longest_sleep = OH_MILLISECOND / 2, share = 64;
    oh_qp_set_t *set = argument;
    for (uint64_t last_work = oh_now(); !set->stops;) {
        bool worked = false;
        for (uint32_t index = 0; index < set->count; index++)
            worked |= serve_once(set, index);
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

onehop_status_t oh_qp_set_start_thread(oh_qp_set_t *set, const cpu_set_t *cores)
{
    if (oh_kernels_ring_the_nic(set))
        return ONEHOP_OK;
    for (uint32_t i = 0; i < set->count; i++) {
        set->host_qps[i].dbrec = set->states[i].dbrec;
        set->states[i].dbrec = NULL;
    }
    OH_TRY(oh_start_thread(&set->thread, set->mode == OH_NET_PROXY ? "onehop-proxy" : "onehop-doorbell", serve, set));
    set->has_thread = true;
    if (cores) /* a failure to bind the thread costs only speed */
        pthread_setaffinity_np(set->thread, sizeof *cores, cores);
    return ONEHOP_OK;
}

void oh_qp_set_close(oh_qp_set_t *set)
{
    set->stops = true;
    if (set->has_thread)
        pthread_join(set->thread, NULL);
    oh_mlx5_qps_unmap(set);
    oh_devx_close(&set->devx);
    for (uint32_t i = 0; i < set->count; i++) {
        if (set->host_qps[i].qp)
            oh_verbs.destroy_qp(set->host_qps[i].qp);
        if (set->host_qps[i].cq)
            oh_verbs.destroy_cq(set->host_qps[i].cq);
    }
    if (set->parent_domain)
        oh_verbs.dealloc_pd(set->parent_domain);
    oh_arena_free(&set->arena);
    free(set->states);
    free(set->host_qps);
    *set = (oh_qp_set_t){0};
}
