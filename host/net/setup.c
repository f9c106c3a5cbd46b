/* Bringing the network up: open the NIC, register the heap, and then try each mode in turn, until one passes the
 * self-test on all PEs. See docs/internals/network.md. */
#include "base/deadline.h"
#include "base/log.h"
#include "base/system.h"
#include "collectives/selftest.h"
#include "host/heap/heap.h"
#include "host/net/network.h"
#include "host/world.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Offsets into the network's part of the heap, which starts with the oh_endpoint_t. Everything before `staging` is
 * zeroed before each mode is tried. */
typedef struct {
    uint64_t qps, selftest_health, no_cqe, masked_lock, sinks, probes, staging, end;
} layout_t;

/* A sink is a target for atomics whose value does not matter. Senders spread over N_SINKS of them, because a NIC
 * serialises the atomics on one word. SLOT_SLACK lets a staging slot match any buffer's alignment. */
enum { N_SINKS = 32, SINK_BYTES = 128, SLOT_SLACK = 128, RESULT_SLOT_STRIDE = OH_RESULT_SLOT_BYTES + OH_SEGMENT_BYTES };
enum { RESULT_POOL_BYTES = OH_POOL_SLOTS * RESULT_SLOT_STRIDE };

_Static_assert(sizeof(oh_qp_state_t) == OH_QP_ALIGNMENT, "kernels keep tags in the low bits of a queue's address");
_Static_assert(offsetof(oh_qp_state_t, completed) == OH_QP_COMPLETED_AT, "kernels name this counter by its offset");

static layout_t layout_of(const oh_world_t *world)
{
    uint64_t all_qps = (uint64_t)world->mesh.n_pes * world->options.queues;
    layout_t layout = {.qps = oh_round_up(sizeof(oh_endpoint_t), OH_QP_ALIGNMENT)};
    layout.selftest_health = layout.qps + all_qps * sizeof(oh_qp_state_t);
    layout.no_cqe = layout.selftest_health + OH_BLOCK_ALIGNMENT;
    layout.masked_lock = layout.no_cqe + SINK_BYTES;
    layout.sinks = layout.masked_lock + SINK_BYTES;
    layout.probes = layout.sinks + (uint64_t)(N_SINKS + 1) * SINK_BYTES;
    layout.staging = oh_round_up(layout.probes + all_qps * sizeof(oh_probe_t), OH_BLOCK_ALIGNMENT);
    layout.end = layout.staging + (uint64_t)OH_POOL_SLOTS * (OH_STAGING_SLOT_BYTES + SLOT_SLACK);
    return layout;
}

uint64_t oh_network_heap_bytes(const oh_world_t *world)
{
    return oh_world_may_span_domains(world) && world->options.net != OH_NET_NONE ? layout_of(world).end : 0;
}

#if OH_HAS_LIBIBVERBS

#define MAX_SELFTEST_NS (5 * OH_SECOND)

/* What each PE tells all others, so that they can connect to it. */
typedef struct {
    oh_nic_address_t address;
    uint64_t heap;
    uint32_t heap_rkey;
    uint32_t orders_writes;
} peer_info_t;

typedef struct {
    oh_world_t *world;
    oh_network_t *network;
    const oh_host_group_t *host_group;
    layout_t layout;
    char *in_heap;
    char *results;
    oh_masked_t *masked;              /* by PE; these follow the result slots in the same MR */
    oh_failure_record_t *record;      /* the self-test's own, so that a failed mode does not fail the world */
    peer_info_t *infos;               /* by PE */
    uint32_t *own_qpns, *remote_qpns; /* by [PE][qp_index] */
} builder_t;

/* The NIC may read a QP's doorbell record as soon as the QP is connected, so one in GPU memory must be 0 by then. */
static onehop_status_t clear_gpu_queues(const oh_world_t *world, const oh_devx_t *devx)
{
    const char *action = "clear the send queues";
    if (!devx->memory)
        return ONEHOP_OK;
    OH_TRY(oh_runtime_status(cudaMemsetAsync(devx->memory, 0, devx->used_bytes, world->gpu.stream), action));
    onehop_status_t status = oh_gpu_finish(&world->gpu, world->options.timeout, action);
    /* If the clearing may still run, its memory cannot be freed, so no other mode can be tried. */
    return status == ONEHOP_OK ? status : oh_control_fail(world->control, OH_ERROR_ON(world->mesh.pe, status));
}

static onehop_status_t open_nic(builder_t *builder, peer_info_t *info)
{
    oh_world_t *world = builder->world;
    oh_network_t *network = builder->network;
    const size_t result_bytes = RESULT_POOL_BYTES + (size_t)world->mesh.n_pes * sizeof(oh_masked_t);
    if (!builder->own_qpns || !builder->remote_qpns || !network->addresses)
        return OH_NO_HOST_MEMORY();
    OH_TRY(oh_nic_open(&world->options, world->placement.nic ? world->placement.nic->name : NULL,
                       oh_mesh_local_pe(&world->mesh), &network->nic));
    OH_TRY(oh_mr_register(&network->nic, oh_heap_base(&world->heap), oh_heap_bytes(&world->heap), OH_GPU_HEAP,
                          &network->heap_mr));
    network->pinned.next_slab_bytes =
        oh_round_up(result_bytes, OH_ARENA_LINE) + oh_round_up(sizeof *builder->record, OH_ARENA_LINE);
    OH_TRY(oh_arena_prepare(&network->pinned));
    if (!(builder->results = oh_arena_take(&network->pinned, result_bytes, RESULT_SLOT_STRIDE)) ||
        !(builder->record = oh_arena_take(&network->pinned, sizeof *builder->record, sizeof(uint64_t))))
        return ONEHOP_ERR_NOMEM;
    builder->masked = (oh_masked_t *)(builder->results + RESULT_POOL_BYTES);
    OH_TRY(oh_mr_register(&network->nic, builder->results, result_bytes, OH_HOST_BUFFER, &network->results_mr));
    OH_TRY(oh_runtime_status(oh_preload_network_test(), "load the network's self-test"));
    int ordering = oh_gpu_attribute(world->gpu.ordinal, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING);
    *info = (peer_info_t){network->nic.address, (uintptr_t)oh_heap_base(&world->heap), network->heap_mr.rkey,
                          ordering >= CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER};
    return ONEHOP_OK;
}

/* A QP's place in the tables that have an entry for each PE and qp_index. */
static size_t table_index(const oh_network_t *network, const oh_qp_state_t *state)
{
    return (size_t)state->peer * network->n_qps + state->qp_index;
}

static onehop_status_t connect_qps(const builder_t *builder)
{
    const oh_world_t *world = builder->world;
    oh_qp_set_t *set = &builder->network->qp_set;
    OH_TRY(clear_gpu_queues(world, &set->devx));
    uint64_t own_sink =
        (uintptr_t)builder->in_heap + builder->layout.sinks + (uint64_t)(1 + world->mesh.pe % N_SINKS) * SINK_BYTES;
    for (uint32_t i = 0; i < set->count; i++) {
        oh_qp_state_t *state = &set->states[i];
        const peer_info_t *info = &builder->infos[state->peer];
        state->rkey = info->heap_rkey;
        state->remote_offset = (int64_t)(info->heap - (uintptr_t)oh_heap_base(&world->heap));
        state->remote_sink = own_sink + (uint64_t)state->remote_offset;
        state->peer_orders_writes = info->orders_writes != 0;
        state->fences_in_gpu = state->is_in_gpu && !oh_heap_is_mapped(&world->heap, state->peer);
        state->lkey = builder->network->heap_mr.lkey;
        state->sink = (uintptr_t)builder->in_heap + builder->layout.sinks;
        state->endpoint = builder->network->endpoint;
        state->health = (oh_health_t *)(builder->in_heap + builder->layout.selftest_health);
        set->host_qps[i].masked = &builder->masked[state->peer];
        builder->masked[state->peer] = (oh_masked_t){.lock = (uintptr_t)builder->in_heap + builder->layout.masked_lock +
                                                             (uint64_t)state->remote_offset,
                                                     .lkey = builder->network->results_mr.lkey,
                                                     .results = builder->results,
                                                     .result_bytes = RESULT_POOL_BYTES};
        oh_remote_qp_t remote = {&info->address, builder->remote_qpns[table_index(builder->network, state)],
                                 oh_network_first_psn(world, set->mode, state->peer)};
        onehop_status_t status = oh_qp_set_connect(set, i, remote, &world->options);
        if (status != ONEHOP_OK)
            return OH_ERROR(status, "connecting to PE %d: %s", state->peer, oh_message());
    }
    return oh_qp_set_start_thread(set, world->placement.pins ? &world->placement.cores : NULL);
}

/* `data` may be on the stack, because a copy from pageable memory has read its source when the call returns. */
static onehop_status_t upload(const oh_world_t *world, void *in_heap, const void *data, size_t bytes)
{
    return oh_runtime_status(cudaMemcpyAsync(in_heap, data, bytes, cudaMemcpyHostToDevice, world->gpu.stream),
                             "write the network's tables");
}

/* Writes the table of QPs that kernels use. A PE on another rail gets stand-ins, which have a depth of 0
 * (oh_qp_exists), and a CQ that nothing writes. */
static onehop_status_t upload_qps(const builder_t *builder)
{
    const oh_world_t *world = builder->world;
    const oh_network_t *network = builder->network;
    const size_t count = (size_t)world->mesh.n_pes * network->n_qps;
    oh_qp_state_t *table = malloc(count * sizeof *table);
    if (!table)
        return OH_NO_HOST_MEMORY();
    for (size_t i = 0; i < count; i++)
        table[i] = (oh_qp_state_t){.cqes = builder->in_heap + builder->layout.no_cqe,
                                   .n_cqes = 1,
                                   .peer = (int32_t)(i / network->n_qps),
                                   .endpoint = network->endpoint,
                                   .health = world->monitor.health};
    for (uint32_t i = 0; i < network->qp_set.count; i++)
        table[table_index(network, &network->qp_set.states[i])] = network->qp_set.states[i];
    onehop_status_t status = upload(world, network->qps, table, count * sizeof *table);
    free(table);
    return status;
}

static onehop_status_t fill_heap(const builder_t *builder)
{
    const oh_world_t *world = builder->world;
    const oh_network_t *network = builder->network;
    const layout_t *layout = &builder->layout;
    oh_endpoint_t endpoint = {
        .heap = {(uintptr_t)oh_heap_base(&world->heap), oh_heap_annex_start(&world->heap), network->heap_mr.lkey, 0},
        .max_message_bytes = network->nic.max_message_bytes,
        .staging = {.slots = builder->in_heap + layout->staging,
                    .lkey = network->heap_mr.lkey,
                    .slot_bytes = OH_STAGING_SLOT_BYTES + SLOT_SLACK},
        .results = {.slots = builder->results, .lkey = network->results_mr.lkey, .slot_bytes = RESULT_SLOT_STRIDE}};
    /* The self-test has no second record for an interrupted wait, so `interrupted` starts out claimed. */
    oh_health_t healthy = {.record = builder->record,
                           .interrupted = {ONEHOP_ERR_NETWORK, NULL},
                           .wait_table = world->monitor.wait_table_for_gpu};
    *builder->record = (oh_failure_record_t){0};
    OH_TRY(oh_runtime_status(cudaMemsetAsync(builder->in_heap, 0, layout->staging, world->gpu.stream),
                             "clear the network's tables"));
    OH_TRY(upload(world, network->endpoint, &endpoint, sizeof endpoint));
    OH_TRY(upload_qps(builder));
    OH_TRY(upload(world, builder->in_heap + layout->selftest_health, &healthy, sizeof healthy));
    return oh_gpu_finish(&world->gpu, world->options.timeout, "write the network's tables");
}

/* After a passed self-test, points the QPs at the world's health word. Their counters stay as the test left them. */
static onehop_status_t adopt_qps(const builder_t *builder)
{
    const oh_world_t *world = builder->world;
    const oh_network_t *network = builder->network;
    for (uint32_t i = 0; i < network->qp_set.count; i++)
        OH_TRY(upload(world, &network->qps[table_index(network, &network->qp_set.states[i])].health,
                      &world->monitor.health, sizeof(void *)));
    return oh_gpu_finish(&world->gpu, world->options.timeout, "write the network's tables");
}

/* It is short, because the PEs that pass at once wait for this PE under the world's timeout. */
static uint64_t test_timeout(const oh_world_t *world)
{
    return world->options.timeout ? OH_MIN(world->options.timeout / 4 + 1, MAX_SELFTEST_NS) : MAX_SELFTEST_NS;
}

static onehop_status_t test_qps(const builder_t *builder)
{
    const oh_world_t *world = builder->world;
    onehop_dev_t dev = world->team.dev;
    dev.internal.health = (oh_health_t *)(builder->in_heap + builder->layout.selftest_health);
    dev.internal.qps = builder->network->qps;
    dev.internal.n_qps = builder->network->n_qps;
    dev.internal.timeout_ns = test_timeout(world);
    oh_probe_t *probes = (oh_probe_t *)(builder->in_heap + builder->layout.probes);
    OH_TRY(oh_runtime_status(
        oh_launch_network_test((oh_launch_t){.stream = world->gpu.stream}, &dev, probes, world->mesh.id),
        "launch the network's self-test"));
    onehop_status_t status = oh_gpu_finish(&world->gpu, world->options.timeout, "finish the network's self-test");
    if (status != ONEHOP_OK) /* the kernel may still run, so no other mode can be tried */
        return oh_control_fail(world->control, OH_ERROR_ON(world->mesh.pe, status));
    if (builder->record->status == ONEHOP_OK)
        return adopt_qps(builder);
    oh_network_describe(world, builder->record);
    return ONEHOP_ERR_NETWORK;
}

/* Makes all PEs return the same failure: the one with the earliest symptom (oh_symptom_t), which may have caused the
 * others. */
static onehop_status_t agree_on_cause(const builder_t *builder, oh_outcome_t tested)
{
    oh_symptom_t own =
        tested.status == ONEHOP_ERR_NETWORK ? oh_network_symptom(builder->world, builder->record) : OH_FAULT;
    oh_outcome_t any = oh_outcome_of(oh_host_agree(builder->host_group, OH_CALL_INIT, oh_raise(&tested)));
    for (oh_symptom_t symptom = OH_FAULT; symptom < OH_TIMED_OUT && any.status != ONEHOP_OK; symptom++)
        OH_TRY(oh_host_agree(builder->host_group, OH_CALL_INIT, own == symptom ? oh_raise(&tested) : ONEHOP_OK));
    return oh_raise(&any);
}

/* Creates the QPs to each PE that the NIC reaches. */
static onehop_status_t open_qps(const builder_t *builder, uint64_t mode)
{
    oh_network_t *network = builder->network;
    const int me = builder->host_group->pe, n_pes = builder->host_group->n_pes;
    uint32_t count = 0;
    for (int pe = 0; pe < n_pes; pe++)
        count += oh_network_connects(network, me, pe) ? network->n_qps : 0;
    OH_TRY(oh_qp_set_open(&network->nic, mode, count, (uint32_t)builder->world->options.queue_depth, &network->qp_set));
    oh_qp_state_t *state = network->qp_set.states;
    for (int pe = 0; pe < n_pes; pe++)
        for (uint32_t qp_index = 0; qp_index < network->n_qps && oh_network_connects(network, me, pe); state++) {
            state->peer = pe;
            state->qp_index = qp_index++;
            builder->own_qpns[table_index(network, state)] = state->qpn;
        }
    return ONEHOP_OK;
}

static onehop_status_t try_mode(const builder_t *builder, uint64_t mode)
{
    const oh_network_t *network = builder->network;
    onehop_status_t status = open_qps(builder, mode);
    OH_TRY(oh_host_alltoall(builder->host_group, OH_CALL_INIT, status, builder->remote_qpns, builder->own_qpns,
                            network->n_qps * sizeof *builder->own_qpns));
    status = connect_qps(builder);
    OH_TRY(oh_host_agree(builder->host_group, OH_CALL_INIT, status == ONEHOP_OK ? fill_heap(builder) : status));
    return agree_on_cause(builder, oh_outcome_of(test_qps(builder)));
}

/* The first failure may mean that the rails are separate. So it is followed by a probe, and if need be by a second
 * attempt on the rails alone. A network that works at once is never probed. */
static onehop_status_t try_first_mode(const builder_t *builder, uint64_t mode)
{
    oh_world_t *world = builder->world;
    oh_outcome_t joined = oh_outcome_of(try_mode(builder, mode));
    if (joined.status == ONEHOP_OK || world->options.rails != OH_RAILS_AUTO || oh_control_is_failing(world->control))
        return oh_raise(&joined);
    oh_qp_set_close(&builder->network->qp_set);
    builder->network->has_separate_rails = oh_network_find_separate_rails(world, test_timeout(world));
    return builder->network->has_separate_rails ? try_mode(builder, mode) : oh_raise(&joined);
}

static onehop_status_t choose_mode(builder_t *builder)
{
    oh_world_t *world = builder->world;
    peer_info_t info = {0};
    onehop_status_t status = open_nic(builder, &info);
    OH_TRY(oh_host_allgather_alloc(builder->host_group, OH_CALL_INIT, status, (void **)&builder->infos, &info,
                                   sizeof info));
    for (int pe = 0; pe < world->mesh.n_pes; pe++)
        builder->network->addresses[pe] = builder->infos[pe].address;
    const uint64_t wanted = world->options.net, first = wanted == OH_NET_AUTO ? OH_NET_IBGDA_GPU : wanted;
    for (uint64_t mode = first;; mode++) {
        if ((status = mode == first ? try_first_mode(builder, mode) : try_mode(builder, mode)) == ONEHOP_OK)
            return ONEHOP_OK;
        OH_TRY(oh_control_failure(world->control));
        status = OH_ERROR(status, "%s: %s", oh_net_name(mode), oh_message());
        if (wanted != OH_NET_AUTO || mode == OH_NET_PROXY)
            return status;
        /* Many sound clusters lack something that ibgda-gpu needs, and lose little by it. */
        bool is_usual = mode == OH_NET_IBGDA_GPU && status == ONEHOP_ERR_UNSUPPORTED;
        if (world->mesh.pe == 0)
            oh_log(is_usual ? OH_LOG_INFO : OH_LOG_WARNING, "trying network mode %s after %s", oh_net_name(mode + 1),
                   oh_message());
        oh_qp_set_close(&builder->network->qp_set);
    }
}

static onehop_status_t bring_up(oh_world_t *world, char *in_heap)
{
    oh_network_t *network = &world->network;
    size_t n_pes = (size_t)world->mesh.n_pes;
    builder_t builder = {.world = world,
                         .network = network,
                         .host_group = &world->team.host_group,
                         .layout = layout_of(world),
                         .in_heap = in_heap,
                         .own_qpns = calloc(n_pes * world->options.queues, sizeof(uint32_t)),
                         .remote_qpns = calloc(n_pes * world->options.queues, sizeof(uint32_t))};
    network->n_qps = (uint32_t)world->options.queues;
    network->has_separate_rails = world->options.rails == OH_RAILS_SEPARATE;
    network->endpoint = (oh_endpoint_t *)in_heap;
    network->qps = (oh_qp_state_t *)(in_heap + builder.layout.qps);
    network->addresses = calloc(n_pes, sizeof *network->addresses);
    onehop_status_t status = choose_mode(&builder);
    free(builder.infos);
    free(builder.own_qpns);
    free(builder.remote_qpns);
    return status;
}

void oh_network_close(oh_network_t *network)
{
    oh_qp_set_close(&network->qp_set);
    oh_mr_deregister(&network->results_mr);
    oh_mr_deregister(&network->heap_and_annex_mr);
    oh_mr_deregister(&network->heap_mr);
    oh_nic_close(&network->nic);
    oh_arena_free(&network->pinned);
    free(network->addresses);
}

onehop_status_t oh_network_find_nic(const oh_options_t *options)
{
    oh_nic_t nic = {0};
    onehop_status_t status = oh_nic_open(options, NULL, 0, &nic);
    oh_nic_close(&nic);
    return status;
}

#else

onehop_status_t oh_network_find_nic(const oh_options_t *options)
{
    (void)options;
    return oh_verbs_load();
}

static onehop_status_t bring_up(oh_world_t *world, const char *in_heap)
{
    (void)in_heap;
    return oh_network_find_nic(&world->options);
}

void oh_network_close(oh_network_t *network)
{
    (void)network;
}

#endif

/* This thread's message says why there is no network. It is cut short if the remedies would not fit otherwise. */
static onehop_status_t refuse_divide(const oh_divide_t *divide, onehop_status_t status)
{
    const char *way_out = divide->kind == OH_DIVIDED_BY_HIDING ? "" : ". ONEHOP_NET=none starts without it";
    char start[2 * OH_MESSAGE_BYTES];
    int length = snprintf(start, sizeof start, "PE %d cannot reach PE %d. NVLink: %s. Network: ", divide->pes[0],
                          divide->pes[1], divide->why);
    int room = OH_MAX(OH_MESSAGE_BYTES - 1 - length - (int)strlen(way_out), 0);
    return OH_ERROR(status, "%s%.*s%s", start, room, oh_message(), way_out);
}

onehop_status_t oh_network_open(oh_world_t *world, char *in_heap)
{
    const oh_divide_t *divide = oh_heap_divide(&world->heap);
    if (!divide)
        return ONEHOP_OK;
    if (world->options.net != OH_NET_NONE) {
        onehop_status_t status = bring_up(world, in_heap);
        if (status != ONEHOP_OK)
            return world->mesh.n_pes == 1 || oh_control_failure(world->control) != ONEHOP_OK
                       ? status
                       : refuse_divide(divide, status);
        world->network.is_up = true;
        if (world->network.has_separate_rails && world->options.rails == OH_RAILS_AUTO && world->mesh.pe == 0)
            oh_warn("no NIC answered across rails, so each PE reaches only the PEs whose NIC has the name of its own; "
                    "if the network is built so, set ONEHOP_RAILS=separate, which starts sooner, and otherwise check "
                    "the cables and the routes between the rails");
    } else if (divide->kind == OH_DIVIDED_BY_HIDING) { /* a program that has no network counts on its node's PEs */
        return refuse_divide(divide, OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "option net is none"));
    }
    if (divide->kind != OH_DIVIDED_AS_EXPECTED && world->mesh.pe == 0)
        oh_warn("NVLink is lost between PE %d and PE %d, which %s: %s", divide->pes[0], divide->pes[1],
                world->network.is_up ? "use the much slower network" : "cannot reach each other", divide->why);
    return ONEHOP_OK;
}
