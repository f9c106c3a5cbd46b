/* onehop_init, onehop_drain and onehop_finalize. docs/internals/control.md lists their steps. */
#include "host/init.h"

#include "base/deadline.h"
#include "base/log.h"
#include "base/system.h"
#include "base/trace.h"
#include "host/failure/monitor.h"
#include "host/failure/recorder.h"
#include "host/heap/domains.h"
#include "host/heap/heap.h"
#include "host/heap/memory.h"
#include "host/moe/object.h"
#include "host/net/network.h"
#include "host/selftest.h"
#include "host/team/multicast.h"
#include "host/team/scratch.h"
#include "host/team/team.h"
#include "host/world.h"

#include <stdlib.h>
#include <string.h>

/* A PE that enters onehop_init with an error waits only this long to tell the other PEs. */
#define TIMEOUT_WITH_AN_ERROR (3 * OH_SECOND)

/* So that a silent PE is named within a minute. */
#define MAX_AUTO_HEARTBEAT_TIMEOUT (50 * OH_SECOND)

enum { MIN_AUTO_CHANNELS = 128 };

static uint64_t heartbeat_timeout(const oh_options_t *options)
{
    if (options->heartbeat_timeout == OH_AUTO_INDEX)
        return options->timeout ? OH_MIN(OH_MAX(options->timeout / 2, 2 * OH_SECOND), MAX_AUTO_HEARTBEAT_TIMEOUT) : 0;
    return options->heartbeat_timeout ? OH_MAX(options->heartbeat_timeout, OH_SECOND) : 0;
}

static onehop_status_t connect_pes(oh_world_t *world, const onehop_config_t *config, int node, uint64_t timeout)
{
    oh_rendezvous_t rendezvous;
    OH_TRY(oh_rendezvous_open(config, timeout, &rendezvous));
    rendezvous.node = node < 0 ? rendezvous.node : node;
    onehop_status_t status = oh_mesh_connect(&rendezvous, world->options.interface.text, &world->mesh);
    oh_rendezvous_close(&rendezvous);
    OH_TRY(status);

    int n_pes = world->mesh.n_pes, *pes = malloc((size_t)n_pes * sizeof *pes);
    if (!pes)
        return OH_NO_HOST_MEMORY();
    for (int pe = 0; pe < n_pes; pe++)
        pes[pe] = pe;
    world->heartbeat_timeout = heartbeat_timeout(&world->options);
    if (world->options.patient && !world->options.timeout_is_set) /* from here on, heartbeats reveal a lost PE */
        world->options.timeout = 0;
    world->team.host_group =
        (oh_host_group_t){NULL, world->mesh.id, world->options.timeout, world->mesh.pe, n_pes, pes};
    OH_TRY(oh_control_open(&world->mesh, oh_monitor_hooks(world), &world->control));
    world->team.host_group.control = world->control;
    oh_control_set_heartbeat_timeout(world->control, world->heartbeat_timeout);
    return ONEHOP_OK;
}

static onehop_status_t compare_options(const oh_world_t *world, onehop_status_t status)
{
    oh_options_t *all;
    status = oh_host_allgather_alloc(&world->team.host_group, OH_CALL_INIT, status, (void **)&all, &world->options,
                                     sizeof world->options);
    for (int pe = 1; pe < world->mesh.n_pes && status == ONEHOP_OK; pe++)
        status = oh_options_compare(&all[0], 0, &all[pe], pe);
    free(all);
    return status;
}

static void report_placement(const oh_world_t *world)
{
    const oh_placement_t *placement = &world->placement;
    oh_log(OH_LOG_INFO, "PE %d of %d: GPU %d (%s, %s); NIC %s (%s); cores %s (%s)", world->mesh.pe, world->mesh.n_pes,
           world->gpu.ordinal, oh_pci_text(oh_gpu_pci_id(world->gpu.ordinal)).text,
           oh_uuid_text(&world->gpu.facts.uuid).text, placement->nic ? placement->nic->name : "none",
           placement->nic_reason, placement->pins ? oh_cores_text(&placement->cores).text : "any",
           placement->cores_reason);
}

static onehop_status_t open_gpu(oh_world_t *world)
{
    oh_gpu_facts_t *facts = &world->gpu.facts;
    OH_TRY(oh_gpu_open(oh_mesh_local_pe(&world->mesh), &world->gpu));
    facts->host = oh_host_key();
    if (oh_world_may_span_domains(world) && world->options.nvlink && world->options.fabric && facts->exports_fabric)
        facts->clique = oh_nvml_clique(oh_uuid_text(&facts->uuid).text);
    return ONEHOP_OK;
}

static onehop_status_t choose_nic_and_cores(oh_world_t *world)
{
    if (!oh_placement_matters(&world->options) && !oh_world_may_span_domains(world))
        return ONEHOP_OK;
    oh_placement_t *placement = &world->placement;
    OH_TRY(oh_place(oh_gpu_pci_id(world->gpu.ordinal), &world->options, placement));
    if (placement->pins) /* a failure here costs only speed */
        pthread_setaffinity_np(oh_control_thread(world->control), sizeof placement->cores, &placement->cores);
    if (oh_options_are_verbose(&world->options))
        report_placement(world);
    return ONEHOP_OK;
}

static int count_pes_on_gpu(const oh_world_t *world, int pe)
{
    int count = 0;
    for (int other = 0; other < world->mesh.n_pes; other++)
        count += oh_same_gpu(&world->gpus[pe], &world->gpus[other]);
    return count;
}

/* All PEs must get the same sizes, so each derives them from the gathered facts of all GPUs. */
static void size_collectives(oh_world_t *world)
{
    int max_sms = MIN_AUTO_CHANNELS;
    for (int pe = 0; pe < world->mesh.n_pes; pe++)
        max_sms = OH_MAX(max_sms, world->gpus[pe].sm_count);
    world->n_channels = world->options.channels ? (int)world->options.channels : max_sms;
    if (!world->options.queues) /* more QPs post faster, but each pins memory for every PE */
        world->options.queues = world->mesh.n_pes <= 32 ? 8 : world->mesh.n_pes <= 64 ? 4 : 2;
    world->n_pes_on_gpu = count_pes_on_gpu(world, world->mesh.pe);
}

/* Warns if all PEs of a node share one of several GPUs. Any CUDA call before onehop_init makes GPU 0 current, so that
 * is usually an accident. Only the node's lowest PE warns. */
static void warn_of_idle_gpus(const oh_world_t *world)
{
    const oh_mesh_t *mesh = &world->mesh;
    int n_visible = 0, n_on_node = 0;
    bool several_processes = false;
    for (int pe = 0; pe < mesh->n_pes; pe++) {
        n_on_node += mesh->locations[pe].node == mesh->pe;
        several_processes |= mesh->locations[pe].node == mesh->pe && mesh->locations[pe].process != mesh->pe;
    }
    if (several_processes && world->n_pes_on_gpu == n_on_node && oh_runtime_succeeds(cudaGetDeviceCount(&n_visible)) &&
        n_visible > 1)
        oh_warn("all %d PEs of this node take turns on GPU %d, of %d; call onehop_init before any CUDA call, or "
                "cudaSetDevice with local_pe from onehop_launch_info",
                n_on_node, world->gpu.ordinal, n_visible);
}

static onehop_status_t set_up_own_range(oh_world_t *world, oh_health_t *health, char *scratch)
{
    OH_TRY(oh_admission_add(&world->admission, &world->gpu, &world->team.admission_client));
    OH_TRY(oh_runtime_status(oh_scratch_fill(&world->team, scratch), "clear the world's scratch"));
    OH_TRY(oh_monitor_open(world, health)); /* also waits for the scratch to be filled */
    oh_team_make_handle(&world->team, scratch);
    return ONEHOP_OK;
}

static onehop_status_t fill_scratch_again(const oh_world_t *world)
{
    OH_TRY(oh_runtime_status(oh_scratch_fill(&world->team, world->team.scratch), "clear the world's scratch"));
    return oh_gpu_finish(&world->gpu, world->options.timeout, "clear the world's scratch");
}

/* The heap's internal range holds the health struct, the self-test's words, the world team's scratch and the network's
 * tables. */
static onehop_status_t set_up_heap(oh_world_t *world)
{
    OH_RELAX_CAPTURE_MODE();
    uint64_t words_at = oh_monitor_heap_bytes(world);
    uint64_t scratch_at = words_at + oh_round_up((uint64_t)world->mesh.n_pes * sizeof(uint64_t), OH_BLOCK_ALIGNMENT);
    uint64_t network_at = scratch_at + oh_round_up(oh_scratch_bytes(&world->team), OH_BLOCK_ALIGNMENT);
    OH_TRY(oh_heap_open(world, network_at + oh_network_heap_bytes(world)));
    char *own = oh_heap_base(&world->heap) + oh_heap_allocatable_bytes(&world->heap);
    OH_TRY(oh_host_agree(&world->team.host_group, OH_CALL_INIT,
                         set_up_own_range(world, (oh_health_t *)own, own + scratch_at)));
    OH_TRY(oh_test_links(world, (uint64_t *)(own + words_at)));
    OH_TRY(oh_multicast_open(&world->team, OH_CALL_INIT));
    OH_TRY(oh_network_open(world, own + network_at));
    if (world->network.has_separate_rails) /* the scratch holds the detours, which were not known before */
        OH_TRY(oh_host_agree(&world->team.host_group, OH_CALL_INIT, fill_scratch_again(world)));
    oh_team_adopt_network(&world->team);
    if (world->network.is_up)
        oh_log(OH_LOG_INFO, "PE %d of %d: network mode %s on %s", world->mesh.pe, world->mesh.n_pes,
               oh_net_name(world->network.qp_set.mode), oh_network_text(&world->network).text);
    return ONEHOP_OK;
}

static onehop_status_t take_options(oh_world_t *world, const char *text)
{
    oh_outcome_t read = oh_outcome_of(oh_options_read(text, &world->options));
    onehop_status_t status = oh_log_configure(&world->options);
    oh_options_warn_of_unknown();
    OH_TRY(oh_raise(&read));
    OH_TRY(status);
    world->team.options = world->options;
    if (text && !(world->config_options = strdup(text)))
        return OH_NO_HOST_MEMORY();
    return oh_recorder_open(world);
}

static onehop_status_t meet_pes(oh_world_t *world, const onehop_config_t *config, int node, bool has_output)
{
    onehop_status_t status = take_options(world, config->options);
    oh_outcome_t arguments =
        oh_outcome_of(has_output ? status : OH_ERROR(ONEHOP_ERR_INVALID, "onehop_init: `world` is NULL"));
    uint64_t timeout = world->options.timeout;
    if (arguments.status != ONEHOP_OK && (timeout == 0 || timeout > TIMEOUT_WITH_AN_ERROR))
        timeout = TIMEOUT_WITH_AN_ERROR;
    status = connect_pes(world, config, node, timeout);
    if (status != ONEHOP_OK)
        return arguments.status != ONEHOP_OK ? oh_raise(&arguments) : status;
    return compare_options(world, oh_raise(&arguments));
}

static onehop_status_t build_on_gpu(oh_world_t *world)
{
    onehop_status_t status = open_gpu(world);
    OH_TRY(oh_host_allgather_alloc(&world->team.host_group, OH_CALL_INIT, status, (void **)&world->gpus,
                                   &world->gpu.facts, sizeof world->gpu.facts));
    OH_TRY(oh_domains_look_for_hidden_gpus(world));
    OH_TRY(oh_host_agree(&world->team.host_group, OH_CALL_INIT, choose_nic_and_cores(world)));
    size_collectives(world);
    warn_of_idle_gpus(world);
    if (world->mesh.pe == 0 && world->options.allreduce == OH_NVLS && world->options.multicast != OH_MULTICAST_REDUCE)
        oh_warn("option allreduce is in-switch, which has no effect unless ONEHOP_MULTICAST is reduce");
    return set_up_heap(world);
}

static void release_gpu_state(oh_world_t *world)
{
    OH_ON_GPU(&world->gpu);
    OH_RELAX_CAPTURE_MODE();
    oh_monitor_close(&world->monitor);
    /* A step that failed may have left work queued, which would fault in an unmapped heap and so spoil the context. */
    oh_runtime_succeeds(cudaStreamSynchronize(world->gpu.stream));
    oh_pairs_close(&world->team.pairs, world->mesh.n_pes);
    oh_admission_close(&world->admission);
    oh_unregister_all(world);
    oh_network_close(&world->network);
    oh_multicast_retire(&world->team);
    oh_multicast_release_retired(world);
    oh_heap_close(&world->heap);
    oh_gpu_close(&world->gpu);
}

/* Works on a world that is only partly built. Returns `status`, with the message that it had. */
static onehop_status_t destroy_world(oh_world_t *world, onehop_status_t status)
{
    oh_outcome_t outcome = oh_outcome_of(status);
    oh_recorder_close(world);
    oh_control_close(world->control);
    world->control = NULL;
    oh_moe_free_all(world);
    while (world->team.next)
        oh_team_delete(world->team.next);
    if (world->gpu.stream)
        release_gpu_state(world);
    oh_mesh_free(&world->mesh);
    pthread_mutex_destroy(&world->monitor.lock);
    pthread_mutex_destroy(&world->recorder.lock);
    pthread_mutex_destroy(&world->recorder.write_lock);
    pthread_mutex_destroy(&world->admission.lock);
    pthread_mutex_destroy(&world->known_allocations.lock);
    pthread_mutex_destroy(&world->lock);
    free(world->team.host_group.world_pes);
    free(world->team.waits_counted);
    free(world->config_options);
    free(world->gpus);
    free(world);
    return oh_raise(&outcome);
}

static onehop_status_t finish(oh_world_t *world)
{
    OH_TRY(build_on_gpu(world));
    oh_recorder_start(&world->recorder);
    return ONEHOP_OK;
}

static onehop_status_t fail_init(oh_world_t *world, onehop_status_t status)
{
    if (world->control) {
        status = oh_control_fail(world->control, status);
        oh_log(OH_LOG_ERROR, "PE %d, in onehop_init: %s (%s)", world->mesh.pe, oh_message(),
               onehop_status_name(status));
    } else {
        oh_log(OH_LOG_ERROR, "in onehop_init: %s (%s)", oh_message(), onehop_status_name(status));
    }
    return status;
}

static onehop_status_t open_world(int node, const onehop_config_t *given, bool takes_gpu, onehop_team_t **made)
{
    onehop_config_t config = {0};
    if (given)
        OH_TRY(oh_read_sized("onehop_config_t", given, &config, sizeof config));
    oh_world_t *world = calloc(1, sizeof *world);
    if (!world)
        return OH_NO_HOST_MEMORY();
    world->team.world = world;
    world->fork_depth = oh_fork_depth();
    pthread_mutex_init(&world->lock, NULL);
    pthread_mutex_init(&world->admission.lock, NULL);
    pthread_mutex_init(&world->known_allocations.lock, NULL);
    pthread_mutex_init(&world->monitor.lock, NULL);
    pthread_mutex_init(&world->recorder.lock, NULL);
    pthread_mutex_init(&world->recorder.write_lock, NULL);
    onehop_status_t status = meet_pes(world, &config, node, made != NULL);
    if (status == ONEHOP_OK && takes_gpu)
        status = finish(world);
    if (status != ONEHOP_OK || !made)
        return destroy_world(world, fail_init(world, status));
    *made = &world->team;
    return ONEHOP_OK;
}

onehop_status_t oh_world_open_on(int node, const onehop_config_t *given, onehop_team_t **made)
{
    return open_world(node, given, true, made);
}

onehop_status_t oh_world_open(const onehop_config_t *given, onehop_team_t **made)
{
    return oh_world_open_on(-1, given, made);
}

onehop_status_t onehop_init_begin(const onehop_config_t *config, onehop_team_t **world, onehop_launch_info_t *place)
{
    OH_TRACE_CALL();
    OH_REQUIRE(place);
    onehop_launch_info_t found;
    OH_TRY(oh_read_sized("onehop_launch_info_t", place, &found, sizeof found));
    OH_TRY(open_world(-1, config, false, world));
    (*world)->world->awaits_gpu = true;
    const oh_mesh_t *mesh = &(*world)->world->mesh;
    found = (onehop_launch_info_t){place->size ? place->size : sizeof found, mesh->pe, mesh->n_pes,
                                   oh_mesh_local_pe(mesh), 0};
    for (int pe = 0; pe < mesh->n_pes; pe++)
        found.n_local_pes += mesh->locations[pe].node == mesh->locations[mesh->pe].node;
    memcpy(place, &found, OH_MIN(found.size, sizeof found));
    return ONEHOP_OK;
}

onehop_status_t onehop_init_end(onehop_team_t *team)
{
    OH_TRACE_CALL();
    OH_REQUIRE(team);
    oh_world_t *world = team->world;
    OH_TRY(oh_monitor_check(world));
    if (!world->awaits_gpu)
        return OH_ERROR(ONEHOP_ERR_INVALID,
                        "onehop_init_end: this world is complete; call it once, after onehop_init_begin");
    world->awaits_gpu = false; /* the self-test makes ordinary calls */
    onehop_status_t status = finish(world);
    world->awaits_gpu = status != ONEHOP_OK;
    return status == ONEHOP_OK ? status : oh_monitor_final_status(world, fail_init(world, status));
}

onehop_status_t onehop_init(const onehop_config_t *config, onehop_team_t **world)
{
    OH_TRACE_CALL();
    return oh_world_open(config, world);
}

/* Waits for all kernels, and for their network requests. Every wait in onehop's kernels watches the abort word, so a
 * failure ends the drain. */
static onehop_status_t drain_gpu(oh_world_t *world)
{
    if (!world->gpu.stream) /* onehop_init_end has not opened the GPU */
        return ONEHOP_OK;
    OH_ON_GPU(&world->gpu);
    world->monitor.draining_since = oh_awake_time();
    onehop_status_t status = oh_runtime_status(cudaDeviceSynchronize(), "finish the GPU's work");
    world->monitor.draining_since = 0;
    oh_monitor_collect(world);
    return status == ONEHOP_OK ? oh_network_drain(world) : status;
}

static bool shares_its_process(const oh_mesh_t *mesh)
{
    for (int pe = 0; pe < mesh->n_pes; pe++)
        if (pe != mesh->pe && mesh->locations[pe].process == mesh->locations[mesh->pe].process)
            return true;
    return false;
}

/* A PE that still sends heartbeats may be writing the job's results, so only a timeout that the user set applies
 * here. */
static oh_host_group_t group_for_finalize(const oh_world_t *world)
{
    oh_host_group_t host_group = world->team.host_group;
    host_group.timeout = world->options.timeout_is_set ? host_group.timeout : 0;
    return host_group;
}

/* PEs that are threads of one process may share a GPU, where each one's drain also waits for the others' kernels. So
 * they meet first, once all have launched their last kernel. Any other PE drains first and announces that it is idle,
 * which tells PEs whose kernels wait for it that the wait cannot end. */
static onehop_status_t drain_together(oh_world_t *world, oh_call_t call, bool uses_gpu)
{
    oh_host_group_t host_group = group_for_finalize(world);
    bool meets_first = shares_its_process(&world->mesh);
    OH_RECORD_CALL(&world->team, "onehop_finalize", 0);
    if (uses_gpu)
        oh_monitor_collect(world);
    OH_TRY(oh_control_failure(world->control));
    OH_TRY(oh_control_announce(world->control, OH_STAGE_NO_MORE_CALLS));
    if (meets_first)
        OH_TRY(oh_host_agree(&host_group, OH_CALL_FINALIZE, ONEHOP_OK));
    onehop_status_t status = uses_gpu ? drain_gpu(world) : ONEHOP_OK;
    if (status != ONEHOP_OK)
        return OH_ERROR_ON(world->mesh.pe, status);
    OH_TRY(oh_control_announce(world->control, OH_STAGE_IDLE));
    if (!meets_first) /* every PE makes two host barriers, whether or not it shares its process */
        OH_TRY(oh_host_agree(&host_group, OH_CALL_FINALIZE, ONEHOP_OK));
    OH_TRY(oh_host_agree(&host_group, call, ONEHOP_OK));
    oh_control_reset_stages(world->control);
    return ONEHOP_OK;
}

onehop_status_t onehop_drain(onehop_team_t *team)
{
    OH_TRACE_CALL();
    OH_REQUIRE_TEAM(team);
    OH_TRY(oh_require_world(team, __func__, "pass the one from onehop_init"));
    oh_world_t *world = team->world;
    onehop_status_t status = drain_together(world, OH_CALL_DRAIN, !oh_cuda_is_gone());
    world->was_drained = status == ONEHOP_OK;
    return status == ONEHOP_OK ? status : oh_monitor_final_status(world, oh_control_fail(world->control, status));
}

onehop_status_t onehop_finalize(onehop_team_t *team)
{
    OH_REQUIRE(team);
    oh_world_t *world = team->world;
    if (oh_is_inherited(world))
        return ONEHOP_OK;
    OH_TRACE_CALL();
    OH_TRY(oh_require_world(team, __func__, "release it with onehop_team_destroy"));
    /* Late in an exit CUDA may be gone, and the end of the process releases everything anyway. */
    bool uses_gpu = !(world->was_drained && oh_is_exiting()) && !oh_cuda_is_gone();
    /* The final barrier always has a deadline. All PEs have met by then, and once a PE's neighbours have left, nobody
     * would miss its heartbeats. */
    oh_host_group_t host_group = group_for_finalize(world);
    host_group.timeout = host_group.timeout ? host_group.timeout : world->heartbeat_timeout;
    onehop_status_t status = drain_together(world, OH_CALL_FINALIZE, uses_gpu);
    if (status == ONEHOP_OK)
        status = oh_host_final_barrier(&host_group, OH_CALL_FINALIZE);
    if (status != ONEHOP_OK) {
        oh_control_fail(world->control, status);
        if (uses_gpu)
            drain_gpu(world);
        status = world->monitor.reported ? ONEHOP_OK : oh_control_failure(world->control);
    }
    if (uses_gpu)
        return destroy_world(world, status);
    oh_control_close(world->control);
    return status;
}
