/* Allocates the heap, finds the NVLink domains, and maps the peers' heaps and attached buffers. Memory is exported by
 * file descriptor within a node, and by fabric handle between nodes. */
#include "host/heap/heap.h"

#include "base/deadline.h"
#include "base/options/units.h"
#include "base/system.h"
#include "device/layout.h"
#include "host/world.h"

#include <stdlib.h>

/* A PE's allocation, exported to other nodes. */
typedef struct {
    CUmemFabricHandle handle;
    int32_t valid;
} fabric_export_t;

/* The state of one oh_heap_open or oh_heap_extend. */
typedef struct {
    oh_world_t *world;
    const oh_host_group_t *host_group;
    const oh_location_t *locations;
    CUmemGenericAllocationHandle allocation;
    bool allocated;
    uint64_t offset;          /* in each slot */
    fabric_export_t *exports; /* by PE */
    int *domains;             /* by PE: its domain's lowest PE */
    /* By PE: the exported fds of this node's other processes, held by a process's first PE; else -1. */
    int *descriptors;
} builder_t;

static bool same_node(const builder_t *builder, int pe)
{
    return builder->locations[pe].node == builder->locations[builder->host_group->pe].node;
}

static bool same_process(const builder_t *builder, int pe)
{
    return builder->locations[pe].process == builder->locations[builder->host_group->pe].process;
}

/* The first PE of a process imports for all of its PEs. */
static bool imports(const builder_t *builder, int pe)
{
    return builder->locations[pe].process == pe;
}

/* ---- This PE's allocation ---- */

static bool try_fabric_allocation(builder_t *builder, unsigned handle_types, fabric_export_t *exported)
{
    /* A GPU may report fabric handles and still refuse them, if this user has no IMEX channel. */
    CUmemAllocationProp wanted = oh_gpu_allocation(&builder->world->gpu, handle_types | CU_MEM_HANDLE_TYPE_FABRIC);
    if (oh_driver.cuMemCreate(&builder->allocation, builder->world->heap.slot_bytes, &wanted, 0) != CUDA_SUCCESS)
        return false;
    builder->world->heap.properties = wanted;
    exported->valid = oh_driver.cuMemExportToShareableHandle(&exported->handle, builder->allocation,
                                                             CU_MEM_HANDLE_TYPE_FABRIC, 0) == CUDA_SUCCESS;
    return true;
}

static onehop_status_t allocate(builder_t *builder, fabric_export_t *exported)
{
    const oh_world_t *world = builder->world;
    bool other_nodes = false, other_processes = false;
    for (int pe = 0; pe < builder->host_group->n_pes && world->options.nvlink; pe++) {
        other_nodes |= !same_node(builder, pe);
        other_processes |= same_node(builder, pe) && !same_process(builder, pe);
    }
    if (other_processes && !world->gpu.facts.exports_descriptors)
        return OH_ERROR(ONEHOP_ERR_UNSUPPORTED,
                        "this GPU cannot share memory with other processes; run the PEs as threads of one");
    /* Two options need a shareable heap even among threads. A multicast object is always shared by descriptor, and then
     * binds only shareable memory. And the NIC takes an attached buffer only if the heap has the same properties, and
     * such buffers are usually shareable. */
    bool is_shareable = other_processes || ((world->options.multicast || world->options.annex_size) &&
                                            world->gpu.facts.exports_descriptors);
    unsigned handle_types = is_shareable ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : 0;
    if (!(other_nodes && world->options.fabric && world->gpu.facts.exports_fabric &&
          try_fabric_allocation(builder, handle_types, exported))) {
        CUmemAllocationProp wanted = oh_gpu_allocation(&world->gpu, handle_types);
        CUresult result = oh_driver.cuMemCreate(&builder->allocation, world->heap.slot_bytes, &wanted, 0);
        if (result == CUDA_ERROR_OUT_OF_MEMORY)
            return OH_ERROR(ONEHOP_ERR_NOMEM,
                            "the GPU has no room for a heap of %s; lower option heap_size (ONEHOP_HEAP_SIZE)",
                            oh_format_size(world->options.heap_size).text);
        OH_TRY(oh_driver_status(result, "allocate the heap"));
        builder->world->heap.properties = wanted;
    }
    builder->allocated = true;
    return ONEHOP_OK;
}

/* ---- Descriptors, within a node ---- */

static onehop_status_t send_descriptor(const builder_t *builder)
{
    int fd = -1;
    onehop_status_t status = ONEHOP_OK;
    for (int pe = 0; pe < builder->host_group->n_pes && status == ONEHOP_OK; pe++) {
        if (!same_node(builder, pe) || same_process(builder, pe) || !imports(builder, pe))
            continue;
        if (fd < 0)
            status = oh_driver_status(oh_driver.cuMemExportToShareableHandle(
                                          &fd, builder->allocation, CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR, 0),
                                      "export the heap");
        if (status == ONEHOP_OK)
            status = oh_control_send(builder->host_group->control, pe, OH_TAG_HEAP_DESCRIPTOR, NULL, 0, fd);
    }
    oh_close(&fd);
    return status;
}

/* Each descriptor was sent ahead of a host collective that has since completed, so none needs waiting for. */
static onehop_status_t take_descriptors(builder_t *builder)
{
    int missing = -1;
    for (int pe = 0; pe < builder->host_group->n_pes && imports(builder, builder->host_group->pe); pe++) {
        if (!same_node(builder, pe) || same_process(builder, pe))
            continue;
        oh_message_t *message = oh_control_receive(builder->host_group->control, pe, OH_TAG_HEAP_DESCRIPTOR, 0);
        if (message) {
            builder->descriptors[pe] = message->fd;
            message->fd = -1;
        }
        oh_message_free(message);
        if (builder->descriptors[pe] < 0 && missing < 0)
            missing = pe;
    }
    if (missing < 0)
        return ONEHOP_OK;
    return OH_ERROR(ONEHOP_ERR_SYSTEM,
                    "the descriptor of PE %d's heap did not arrive; raise the limit on open files with `ulimit -n`",
                    missing);
}

/* ---- Domains ---- */

/* A descriptor is passed by value, but a fabric handle by address. */
static CUresult import(const builder_t *builder, int pe, CUmemGenericAllocationHandle *imported)
{
    if (same_node(builder, pe))
        return oh_driver.cuMemImportFromShareableHandle(imported, (void *)(intptr_t)builder->descriptors[pe],
                                                        CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR);
    return oh_driver.cuMemImportFromShareableHandle(imported, &builder->exports[pe].handle, CU_MEM_HANDLE_TYPE_FABRIC);
}

/* The first node whose memory this PE can import. Only a trial import covers cabling, IMEX and permissions. */
static int first_node_in_fabric(const builder_t *builder)
{
    int own = builder->locations[builder->host_group->pe].node;
    for (int pe = 0; pe < own && builder->exports[own].valid; pe++) {
        CUmemGenericAllocationHandle imported;
        if (builder->locations[pe].node == pe && builder->exports[pe].valid &&
            import(builder, pe, &imported) == CUDA_SUCCESS) {
            oh_driver.cuMemRelease(imported);
            return pe;
        }
    }
    return own;
}

/* Whether the trial imports give domains that consist of whole nodes, and some domain has at least two nodes. */
static bool fabric_joins_nodes(const builder_t *builder)
{
    bool joins = false;
    for (int pe = 0; pe < builder->host_group->n_pes; pe++) {
        int node = builder->locations[pe].node, domain = builder->domains[pe];
        if (domain != builder->domains[node] || domain < 0 || domain > node || builder->domains[domain] != domain)
            return false;
        joins |= domain != node;
    }
    return joins;
}

static void record_first_outside_pe(const builder_t *builder)
{
    const oh_options_t *options = &builder->world->options;
    int outside_pe = 0;
    while (outside_pe < builder->host_group->n_pes && builder->domains[outside_pe] == 0)
        outside_pe++;
    builder->world->heap.first_outside_pe = outside_pe;
    builder->world->heap.why_outside = !options->nvlink                           ? "option nvlink is off"
                                       : outside_pe == builder->host_group->n_pes ? NULL
                                       : !options->fabric ? "they are on two nodes, and option fabric is off"
                                       : builder->exports[0].valid && builder->exports[outside_pe].valid
                                           ? "their nodes could not map each other's fabric handles"
                                           : "their nodes gave no fabric handles";
}

/* ---- Mapping ---- */

/* For a GPU that is hidden from this process, a CUDA error here is the only sign of missing peer access. */
static onehop_status_t cannot_map(int pe, onehop_status_t status)
{
    return OH_ERROR(status == ONEHOP_ERR_CUDA ? ONEHOP_ERR_UNSUPPORTED : status,
                    "the heap of PE %d is out of reach: %s; the GPUs need NVLink or PCIe peer access, and some drivers "
                    "need both in CUDA_VISIBLE_DEVICES",
                    pe, oh_message());
}

static onehop_status_t map_allocations(const builder_t *builder, uint64_t bytes)
{
    const oh_heap_t *heap = &builder->world->heap;
    int me = builder->host_group->pe;
    OH_TRY(oh_window_map(heap->window, heap->slots[me], builder->offset, builder->allocation, bytes));
    for (int pe = 0; pe < builder->host_group->n_pes && imports(builder, me); pe++) {
        if (heap->slots[pe] < 0 || same_process(builder, pe))
            continue;
        CUmemGenericAllocationHandle imported;
        onehop_status_t status = oh_driver_status(import(builder, pe, &imported), "import it");
        if (status == ONEHOP_OK) {
            status = oh_window_map(heap->window, heap->slots[pe], builder->offset, imported, bytes);
            oh_driver.cuMemRelease(imported);
        }
        if (status != ONEHOP_OK)
            return cannot_map(pe, status);
    }
    return ONEHOP_OK;
}

static onehop_status_t map_slots(builder_t *builder)
{
    oh_heap_t *heap = &builder->world->heap;
    int me = builder->host_group->pe, n_slots = 0;
    for (int pe = 0; pe < builder->host_group->n_pes; pe++)
        heap->slots[pe] = builder->domains[pe] == builder->domains[me] ? n_slots++ : -1;
    const int identity[] = {builder->locations[me].process, builder->domains[me], n_slots};
    const oh_window_shape_t shape = {n_slots, heap->slot_bytes, heap->annex_bytes, heap->granularity};
    OH_TRY(oh_window_acquire(oh_hash(builder->world->mesh.id, identity, sizeof identity), shape, &heap->window));
    heap->base = oh_window_slot(heap->window, heap->slots[me]);
    return map_allocations(builder, heap->slot_bytes);
}

static onehop_status_t grant_access(const builder_t *builder, uint8_t *atomics)
{
    oh_world_t *world = builder->world;
    for (int pe = 0; pe < builder->host_group->n_pes; pe++) {
        if (world->heap.slots[pe] < 0)
            continue;
        oh_gpu_link_t link = {true, true}; /* the fabric is NVLink */
        if (same_node(builder, pe))
            OH_TRY(oh_gpu_link_to(world->gpu.ordinal, &world->gpus[pe].uuid, &link));
        *atomics &= link.atomics;
        onehop_status_t status = link.access
                                     ? oh_window_grant(world->heap.window, world->heap.slots[pe], world->gpu.ordinal)
                                     : OH_ERROR(ONEHOP_ERR_UNSUPPORTED, "CUDA reports no peer access");
        if (status != ONEHOP_OK)
            return cannot_map(pe, status);
    }
    return ONEHOP_OK;
}

static onehop_status_t map_domain(builder_t *builder)
{
    record_first_outside_pe(builder);
    OH_TRY(oh_host_agree(builder->host_group, OH_CALL_INIT, map_slots(builder)));
    uint8_t atomics = true, *all;
    onehop_status_t status = grant_access(builder, &atomics);
    status =
        oh_host_allgather_alloc(builder->host_group, OH_CALL_INIT, status, (void **)&all, &atomics, sizeof atomics);
    for (int pe = 0; status == ONEHOP_OK && pe < builder->host_group->n_pes; pe++)
        atomics &= all[pe];
    builder->world->heap.peer_atomics = atomics;
    free(all);
    return status;
}

static onehop_status_t build(builder_t *builder)
{
    const oh_host_group_t *host_group = builder->host_group;
    fabric_export_t exported = {0};
    onehop_status_t status = allocate(builder, &exported);
    if (!builder->world->options.nvlink) {
        for (int pe = 0; pe < host_group->n_pes; pe++)
            builder->domains[pe] = pe;
        OH_TRY(oh_host_agree(host_group, OH_CALL_INIT, status));
        return map_domain(builder);
    }
    status = status == ONEHOP_OK ? send_descriptor(builder) : status;
    OH_TRY(oh_host_allgather(host_group, OH_CALL_INIT, status, builder->exports, &exported, sizeof exported));
    int domain = first_node_in_fabric(builder);
    OH_TRY(oh_host_allgather(host_group, OH_CALL_INIT, take_descriptors(builder), builder->domains, &domain,
                             sizeof domain));

    if (fabric_joins_nodes(builder)) {
        if (map_domain(builder) == ONEHOP_OK)
            return ONEHOP_OK;
        oh_window_release(builder->world->heap.window); /* all PEs saw the failure, and fall back together */
        builder->world->heap.window = NULL;
        OH_TRY(oh_host_agree(host_group, OH_CALL_INIT, ONEHOP_OK));
    }
    for (int pe = 0; pe < host_group->n_pes; pe++)
        builder->domains[pe] = builder->locations[pe].node;
    return map_domain(builder);
}

static onehop_status_t open_builder(oh_world_t *world, builder_t *builder)
{
    size_t n_pes = (size_t)world->mesh.n_pes;
    *builder = (builder_t){.world = world,
                           .host_group = &world->team.host_group,
                           .locations = world->mesh.locations,
                           .exports = calloc(n_pes, sizeof(fabric_export_t)),
                           .descriptors = calloc(n_pes, sizeof(int))};
    for (size_t pe = 0; builder->descriptors && pe < n_pes; pe++)
        builder->descriptors[pe] = -1;
    return builder->exports && builder->descriptors ? ONEHOP_OK : OH_NO_HOST_MEMORY();
}

static void close_builder(builder_t *builder)
{
    if (builder->allocated)
        oh_driver.cuMemRelease(builder->allocation);
    for (int pe = 0; builder->descriptors && pe < builder->host_group->n_pes; pe++)
        oh_close(&builder->descriptors[pe]);
    free(builder->descriptors);
    free(builder->exports);
}

onehop_status_t oh_heap_open(oh_world_t *world, uint64_t own_bytes)
{
    size_t n_pes = (size_t)world->mesh.n_pes;
    oh_heap_t *heap = &world->heap;
    heap->decoy = (oh_decoy_t){.lock = PTHREAD_MUTEX_INITIALIZER};
    heap->granularity = OH_MAX_ALIGNMENT;
    for (size_t pe = 0; pe < n_pes; pe++)
        heap->granularity = OH_MAX(heap->granularity, world->gpus[pe].granularity);
    heap->allocator.capacity = oh_round_up(world->options.heap_size, OH_BLOCK_ALIGNMENT);
    heap->slot_bytes = oh_round_up(heap->allocator.capacity + own_bytes, heap->granularity);
    heap->annex_bytes = oh_round_up(world->options.annex_size, heap->granularity);
    heap->slots = calloc(n_pes, sizeof(int));
    heap->domains = calloc(n_pes, sizeof(int));

    builder_t builder;
    onehop_status_t status = open_builder(world, &builder);
    builder.domains = heap->domains;
    if (status == ONEHOP_OK)
        status = heap->domains && heap->slots ? build(&builder) : OH_NO_HOST_MEMORY();
    close_builder(&builder);
    return status;
}

/* ---- The annex ---- */

unsigned oh_heap_handle_types(const oh_world_t *world)
{
    const oh_location_t *locations = world->mesh.locations, *own = &locations[world->mesh.pe];
    unsigned types = 0;
    for (int pe = 0; pe < world->mesh.n_pes; pe++)
        if (world->heap.slots[pe] >= 0 && locations[pe].process != own->process)
            types |=
                locations[pe].node == own->node ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR : CU_MEM_HANDLE_TYPE_FABRIC;
    return types;
}

static onehop_status_t extend(builder_t *builder, uint64_t bytes)
{
    const oh_host_group_t *host_group = builder->host_group;
    unsigned types = oh_heap_handle_types(builder->world);
    bool by_descriptor = types & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    fabric_export_t exported = {0};
    onehop_status_t status = by_descriptor ? send_descriptor(builder) : ONEHOP_OK;
    if (status == ONEHOP_OK && types & CU_MEM_HANDLE_TYPE_FABRIC)
        status = oh_driver_status(
            oh_driver.cuMemExportToShareableHandle(&exported.handle, builder->allocation, CU_MEM_HANDLE_TYPE_FABRIC, 0),
            "export the buffer");
    oh_outcome_t gathered = oh_outcome_of(
        oh_host_allgather(host_group, OH_CALL_ATTACH, status, builder->exports, &exported, sizeof exported));
    /* Also after a failure, or the next call would mistake these descriptors for its own. */
    status = by_descriptor ? take_descriptors(builder) : ONEHOP_OK;
    OH_TRY(oh_raise(&gathered));
    OH_TRY(oh_host_agree(host_group, OH_CALL_ATTACH, status == ONEHOP_OK ? map_allocations(builder, bytes) : status));
    uint8_t atomics = true; /* unused: the links are the heap's, whose atomics are known */
    return oh_host_agree(host_group, OH_CALL_ATTACH, grant_access(builder, &atomics));
}

onehop_status_t oh_heap_extend(oh_world_t *world, uint64_t offset, CUmemGenericAllocationHandle allocation,
                               uint64_t bytes)
{
    builder_t builder;
    onehop_status_t opened = open_builder(world, &builder);
    onehop_status_t status = oh_host_agree(builder.host_group, OH_CALL_ATTACH, opened);
    builder.allocation = allocation;
    builder.offset = world->heap.slot_bytes + offset;
    if (opened == ONEHOP_OK && status == ONEHOP_OK)
        status = extend(&builder, bytes);
    close_builder(&builder);
    return status;
}

void oh_heap_close(oh_heap_t *heap)
{
    oh_decoy_close(&heap->decoy);
    oh_window_release(heap->window);
    if (heap->gap_padding)
        oh_driver.cuMemRelease(heap->gap_padding);
    oh_allocator_clear(&heap->allocator);
    for (oh_attachment_t *top; (top = heap->attachments); free(top))
        heap->attachments = top->below;
    free(heap->slots);
    free(heap->domains);
}

int64_t oh_heap_offset_to(const oh_world_t *world, int world_pe)
{
    const int *slots = world->heap.slots;
    return slots[world_pe] < 0
               ? OH_NOT_MAPPED
               : (slots[world_pe] - slots[world->mesh.pe]) * (int64_t)oh_window_stride(world->heap.window);
}
