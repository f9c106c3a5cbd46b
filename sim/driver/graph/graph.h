/* Graphs. An executable graph is a copy of one. */
#ifndef GPUSIM_GRAPH_H
#define GPUSIM_GRAPH_H
#include "driver/driver.h"

typedef struct graph graph_t;

/* What a node does. It owns the task's bytes and the child. */
typedef struct {
    CUgraphNodeType type;
    task_t task;
    device_t *device;
    uint64_t resets; /* of the device, at the time */
    CUfunction function;
    CUevent event;
    graph_t *child;
    bool holds_lease; /* which the task begins or ends */
} action_t;

typedef struct node {
    action_t action;
    graph_t *graph;
    node_set_t after;
    uint64_t id, original_id; /* the second is that of the node of which this is a copy */
    uint64_t capture_id;
    bool is_disabled;
    void **arguments; /* what the program was last told of a kernel's */

    /* For whoever walks the graph. */
    bool is_marked;
    struct node *twin;
    work_t *work;
} node_t;

struct graph {
    uint64_t id;
    node_set_t nodes; /* as they were added */
    bool is_embedded; /* in a node, which frees it */

    /* Of an executable graph and its children. */
    node_set_t order; /* each after those that it depends on */
    uint64_t original_id;
    unsigned long long flags;
    work_t *last_launch;
};

#define ENTER_GRAPH(handle, kind)                                                                                      \
    ENTER(NEEDS_NO_FAULT);                                                                                             \
    REQUIRE(gpusim_check_handle(handle, kind) == CUDA_SUCCESS);                                                        \
    graph_t *graph = (graph_t *)(handle)

#define ENTER_NODE(handle)                                                                                             \
    ENTER(NEEDS_NO_FAULT);                                                                                             \
    REQUIRE(gpusim_check_handle(handle, HANDLE_NODE) == CUDA_SUCCESS);                                                 \
    node_t *node = (node_t *)(handle)

/* graph.c */
graph_t *gpusim_create_graph(void);
graph_t *gpusim_copy_graph(const graph_t *graph);
void gpusim_free_graph(graph_t *graph);
bool gpusim_has_memory_nodes(const graph_t *graph);
bool gpusim_sort_nodes(const graph_t *graph, node_set_t *order); /* false if there is a cycle */
node_t *gpusim_find_copy(const graph_t *graph, const node_t *original);
void gpusim_unite_nodes(node_set_t *set, const node_set_t *more);
CUresult gpusim_check_dependencies(const graph_t *graph, const CUgraphNode *nodes, const CUgraphEdgeData *edges,
                                   size_t count);

/* Takes over the action unless it fails. */
CUresult gpusim_add_node(graph_t *graph, action_t action, const node_set_t *after, node_t **node);

/* nodes.c */
action_t gpusim_action_of(task_t task, device_t *device);
CUresult gpusim_plan_action(const CUgraphNodeParams *params, const action_t *before, action_t *action);
action_t gpusim_copy_action(const action_t *action);
void gpusim_free_action(action_t *action);

/* capture.c */
bool gpusim_is_being_captured(const graph_t *graph);

#endif
