/* Executable graphs: making, updating and launching them. */
#include "driver/graph/graph.h"
#include "memory/leases.h"

#include <stdlib.h>

static map_t memory_users; /* by the id of a graph with memory nodes, its one executable graph */

static bool sort_all(graph_t *graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.items[i]->action.child && !sort_all(graph->nodes.items[i]->action.child))
            return false;
    return gpusim_sort_nodes(graph, &graph->order);
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *result, CUgraph handle, unsigned long long flags)
{
    ENTER_GRAPH(handle, HANDLE_GRAPH);
    REQUIRE(result && flags < 2 * CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY && !gpusim_is_being_captured(graph));
    if (flags & CUDA_GRAPH_INSTANTIATE_FLAG_DEVICE_LAUNCH)
        return gpusim_refuse("launching a graph from a kernel");
    if (gpusim_map_get(&memory_users, &graph->id, sizeof graph->id))
        return CUDA_ERROR_NOT_SUPPORTED;
    graph_t *exec = gpusim_copy_graph(graph);
    if (!sort_all(exec)) {
        gpusim_free_graph(exec);
        return CUDA_ERROR_INVALID_VALUE;
    }
    exec->flags = flags & ~CUDA_GRAPH_INSTANTIATE_FLAG_UPLOAD;
    if (gpusim_has_memory_nodes(exec))
        gpusim_map_set(&memory_users, &graph->id, sizeof graph->id, exec);
    gpusim_set_handle(exec, HANDLE_GRAPH_EXEC);
    *result = (CUgraphExec)exec;
    return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithParams(CUgraphExec *exec, CUgraph graph, CUDA_GRAPH_INSTANTIATE_PARAMS *params)
{
    REQUIRE(params);
    CUresult result = cuGraphInstantiateWithFlags(exec, graph, params->flags);
    params->hErrNode_out = NULL;
    params->result_out = result ? CUDA_GRAPH_INSTANTIATE_ERROR : CUDA_GRAPH_INSTANTIATE_SUCCESS;
    return result;
}

CUresult cuGraphExecGetFlags(CUgraphExec handle, cuuint64_t *flags)
{
    ENTER_GRAPH(handle, HANDLE_GRAPH_EXEC);
    REQUIRE(flags);
    *flags = graph->flags;
    return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec handle)
{
    ENTER_GRAPH(handle, HANDLE_GRAPH_EXEC);
    if (gpusim_has_memory_nodes(graph))
        gpusim_map_set(&memory_users, &graph->original_id, sizeof graph->original_id, NULL);
    gpusim_free_graph(graph);
    return CUDA_SUCCESS;
}

/* Whether two addresses are memory of one kind on one device. */
static bool is_same_place(uint64_t old_address, uint64_t new_address)
{
    const region_t *old = gpusim_find_region(old_address), *new = gpusim_find_region(new_address);
    if (!old) /* it may have been freed */
        return true;
    bool is_on_gpu = new && !is_host_accessible(new);
    return is_host_accessible(old) ? !is_on_gpu : is_on_gpu && old->device == new->device;
}

static CUgraphExecUpdateResult compare_graphs(const graph_t *old, const graph_t *new,
                                              CUgraphExecUpdateResultInfo *info);

static CUgraphExecUpdateResult compare_actions(const action_t *old, const action_t *new)
{
    const task_t *was = &old->task, *is = &new->task;
    if (old->type != new->type)
        return CU_GRAPH_EXEC_UPDATE_ERROR_NODE_TYPE_CHANGED;
    if (old->child)
        return compare_graphs(old->child, new->child, &(CUgraphExecUpdateResultInfo){0});
    if (was->kind == TASK_KERNEL && old->device != new->device)
        return CU_GRAPH_EXEC_UPDATE_ERROR_UNSUPPORTED_FUNCTION_CHANGE;
    if (was->launch.is_cooperative != is->launch.is_cooperative)
        return CU_GRAPH_EXEC_UPDATE_ERROR_ATTRIBUTES_CHANGED;
    if (was->kind != TASK_COPY && was->kind != TASK_FILL)
        return CU_GRAPH_EXEC_UPDATE_SUCCESS;
    bool keeps_shape = was->height == is->height && was->width == is->width && was->value_size == is->value_size &&
                       was->destination_pitch == is->destination_pitch;
    bool is_allowed = is_same_place(was->destination, is->destination) && is_same_place(was->source, is->source) &&
                      (keeps_shape || (was->height == 1 && is->height == 1));
    return is_allowed ? CU_GRAPH_EXEC_UPDATE_SUCCESS : CU_GRAPH_EXEC_UPDATE_ERROR_PARAMETERS_CHANGED;
}

/* Nodes are paired in the order in which they were added, and so are their edges. */
static CUgraphExecUpdateResult compare_graphs(const graph_t *old, const graph_t *new, CUgraphExecUpdateResultInfo *info)
{
    if (old->nodes.count != new->nodes.count)
        return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
    for (size_t i = 0; i < new->nodes.count; i++)
        new->nodes.items[i]->twin = old->nodes.items[i];
    for (size_t i = 0; i < new->nodes.count; i++) {
        const node_t *node = new->nodes.items[i], *twin = node->twin;
        info->errorNode = (CUgraphNode)node;
        if (node->after.count != twin->after.count)
            return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
        for (size_t j = 0; j < node->after.count; j++) {
            if (node->after.items[j]->twin != twin->after.items[j]) {
                info->errorFromNode = (CUgraphNode)node->after.items[j];
                return CU_GRAPH_EXEC_UPDATE_ERROR_TOPOLOGY_CHANGED;
            }
        }
        CUgraphExecUpdateResult result = compare_actions(&twin->action, &node->action);
        if (result)
            return result;
    }
    info->errorNode = NULL;
    return CU_GRAPH_EXEC_UPDATE_SUCCESS;
}

/* A child is updated in place, so that its nodes can still be named by those that it was made from. */
static void update_node(node_t *node, const action_t *action)
{
    for (size_t i = 0; action->child && i < action->child->nodes.count; i++)
        update_node(node->action.child->nodes.items[i], &action->child->nodes.items[i]->action);
    if (action->child)
        return;
    action_t old = node->action;
    node->action = gpusim_copy_action(action);
    gpusim_free_action(&old);
}

CUresult cuGraphExecUpdate(CUgraphExec handle, CUgraph source_handle, CUgraphExecUpdateResultInfo *info)
{
    ENTER_GRAPH(handle, HANDLE_GRAPH_EXEC);
    REQUIRE(info);
    *info = (CUgraphExecUpdateResultInfo){.result = CU_GRAPH_EXEC_UPDATE_ERROR};
    REQUIRE(gpusim_check_handle(source_handle, HANDLE_GRAPH) == CUDA_SUCCESS);
    const graph_t *source = (const graph_t *)source_handle;
    info->result = compare_graphs(graph, source, info);
    if (info->result)
        return CUDA_ERROR_GRAPH_EXEC_UPDATE_FAILURE;
    for (size_t i = 0; i < source->nodes.count; i++)
        update_node(graph->nodes.items[i], &source->nodes.items[i]->action);
    return CUDA_SUCCESS;
}

#define ENTER_EXEC_NODE(exec, original)                                                                                \
    ENTER_GRAPH(exec, HANDLE_GRAPH_EXEC);                                                                              \
    REQUIRE(gpusim_check_handle(original, HANDLE_NODE) == CUDA_SUCCESS);                                               \
    node_t *node = gpusim_find_copy(graph, (const node_t *)(original));                                                \
    REQUIRE(node)

CUresult cuGraphExecNodeSetParams(CUgraphExec exec, CUgraphNode original, CUgraphNodeParams *params)
{
    ENTER_EXEC_NODE(exec, original);
    action_t action;
    TRY(gpusim_plan_action(params, &node->action, &action));
    bool is_allowed = compare_actions(&node->action, &action) == CU_GRAPH_EXEC_UPDATE_SUCCESS &&
                      (action.task.kind != TASK_COPY || action.task.height == 1);
    if (is_allowed)
        update_node(node, &action);
    gpusim_free_action(&action);
    return is_allowed ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphNodeSetEnabled(CUgraphExec exec, CUgraphNode original, unsigned is_enabled)
{
    ENTER_EXEC_NODE(exec, original);
    REQUIRE(node->action.type <= CU_GRAPH_NODE_TYPE_MEMSET);
    node->is_disabled = !is_enabled;
    return CUDA_SUCCESS;
}

CUresult cuGraphNodeGetEnabled(CUgraphExec exec, CUgraphNode original, unsigned *is_enabled)
{
    ENTER_EXEC_NODE(exec, original);
    REQUIRE(is_enabled && node->action.type <= CU_GRAPH_NODE_TYPE_MEMSET);
    *is_enabled = !node->is_disabled;
    return CUDA_SUCCESS;
}

CUresult cuGraphUpload(CUgraphExec handle, CUstream stream_handle)
{
    ENTER_STREAM(stream_handle);
    REQUIRE(gpusim_check_handle(handle, HANDLE_GRAPH_EXEC) == CUDA_SUCCESS);
    return gpusim_check_not_capturing(stream);
}

static lease_t *lease_of(const action_t *action)
{
    return gpusim_find_region(action->task.destination)->lease;
}

static const char *why_not_launch(const graph_t *graph)
{
    for (size_t i = 0; i < graph->nodes.count; i++) {
        const action_t *action = &graph->nodes.items[i]->action;
        const char *why = action->child ? why_not_launch(action->child) : NULL;
        if (why)
            return why;
        if ((action->device && action->resets != action->device->resets) ||
            (action->function && gpusim_check_handle(action->function, HANDLE_FUNCTION)) ||
            (action->event && gpusim_check_handle(action->event, HANDLE_EVENT)))
            return "a context, module or event that the graph uses has been destroyed";
        if (action->task.kind == TASK_ALLOCATE && lease_of(action)->is_outstanding &&
            !(graph->flags & CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH))
            return "what the graph allocated at its last launch has not been freed";
        if (action->task.kind == TASK_FREE && lease_of(action)->freer != lease_of(action)->owner &&
            !lease_of(action)->is_outstanding)
            return "the graph frees memory that is not allocated";
    }
    return NULL;
}

static work_t *queue_graph(const graph_t *graph, unsigned long long flags, const stream_t *stream, work_t *start);

static void queue_node(node_t *node, unsigned long long flags, const stream_t *stream, work_t *start)
{
    const action_t *action = &node->action;
    task_t task = node->is_disabled ? (task_t){.kind = TASK_MARKER, .is_graph_node = true} : action->task;
    if (task.bytes)
        task.bytes = gpusim_duplicate(task.bytes, task.byte_count);
    if (!(flags & CUDA_GRAPH_INSTANTIATE_FLAG_USE_NODE_PRIORITY))
        task.launch.priority = stream->priority;
    if (action->holds_lease) {
        lease_of(action)->is_outstanding = task.kind == TASK_ALLOCATE;
        lease_of(action)->holders += task.kind == TASK_ALLOCATE;
    }
    work_t *work = node->work = gpusim_create_work(action->device ? action->device : stream->device, task);
    if (!node->after.count)
        gpusim_order_after(work, start);
    for (size_t i = 0; i < node->after.count; i++)
        gpusim_order_in_stream(work, node->after.items[i]->work);
    event_t *event = (event_t *)action->event;
    if (action->type == CU_GRAPH_NODE_TYPE_WAIT_EVENT)
        gpusim_order_after(work, event->record);
    if (action->type == CU_GRAPH_NODE_TYPE_EVENT_RECORD) {
        gpusim_assign_work(&event->record, work);
        event->capture_id = 0;
    }
    gpusim_submit_work(work);
    if (action->child) {
        node->work = queue_graph(action->child, flags, stream, work);
        gpusim_assign_work(&work, NULL);
    }
}

/* Returns a reference to work that ends when the whole graph has. */
static work_t *queue_graph(const graph_t *graph, unsigned long long flags, const stream_t *stream, work_t *start)
{
    for (size_t i = 0; i < graph->order.count; i++)
        queue_node(graph->order.items[i], flags, stream, start);
    work_t *end = gpusim_create_work(stream->device, (task_t){.kind = TASK_MARKER});
    gpusim_order_after(end, start);
    for (size_t i = 0; i < graph->order.count; i++) {
        gpusim_order_after(end, graph->order.items[i]->work);
        gpusim_assign_work(&graph->order.items[i]->work, NULL);
    }
    gpusim_submit_work(end);
    return end;
}

CUresult cuGraphLaunch(CUgraphExec handle, CUstream stream_handle)
{
    ENTER_GRAPH(handle, HANDLE_GRAPH_EXEC);
    stream_t *stream;
    TRY(gpusim_find_stream(stream_handle, &stream));
    TRY(gpusim_check_not_capturing(stream));
    const char *why = why_not_launch(graph);
    if (why) {
        gpusim_report("warning: %s: %s", gpusim_current_call(), why);
        return CUDA_ERROR_INVALID_VALUE;
    }
    /* Launches of one graph never overlap, whatever their streams. */
    TRY(gpusim_submit(stream, (task_t){.kind = TASK_MARKER}, graph->last_launch));
    work_t *end = queue_graph(graph, graph->flags, stream, stream->last);
    gpusim_assign_work(&stream->last, end);
    gpusim_assign_work(&graph->last_launch, end);
    gpusim_assign_work(&end, NULL);
    return CUDA_SUCCESS;
}
