/* Graphs, their nodes and what those do. An executable graph is a private copy of one. Callers hold
 * the driver's lock, unless a function says otherwise. */
#ifndef VGPU_SOFTGPU_GRAPH_GRAPH_H
#define VGPU_SOFTGPU_GRAPH_GRAPH_H

#include "host/softgpu/driver/cluster.h"
#include "host/softgpu/driver/copy.h"
#include "host/softgpu/driver/handle.h"

enum {
    SOFT_NESTING_MAX = 64
};

/* What a conditional handle names. Its graph and its node's action each have a reference. */
struct soft_condition {
    void *handle;
    unsigned references;
    CUcontext context;
    uint64_t graph_id;
    unsigned initial;
    bool resets; /* to `initial`, at each launch */
    bool has_node;
    atomic_uint value;
};

/* What a node does, checked. It never changes, so copies of the node and launches share it. */
struct soft_action {
    unsigned references;
    CUgraphNodeParams params; /* what it points to is in `storage` */
    void *storage;
    const void *arguments; /* a kernel's, laid out */
    CUcontext context;
    struct soft_residence ends[2];
    struct soft_region *memory; /* that it allocates or frees; held */
    struct soft_condition *condition;
};

struct soft_kernel_attributes {
    struct soft_stream_attributes shared; /* those that streams have too */
    bool cooperative;
    unsigned carveout;
    struct soft_cluster cluster;
};

struct soft_edge {
    struct soft_node *node; /* at the other end */
    CUgraphEdgeData data;
};

struct soft_node {
    CUgraphNode handle;   /* null in an executable graph */
    CUgraphNode original; /* what it is a copy of, or null */
    struct soft_graph *graph;
    size_t index;
    struct soft_action *action;
    struct soft_graph *child; /* its own; a conditional node's has a child node for each body */
    struct soft_kernel_attributes attributes;
    bool disabled;
    struct soft_edge *in, *out;
    size_t in_count, out_count;
    size_t mark; /* this and the next are scratch, for one walk at a time */
    struct soft_node *partner;
};

struct soft_holding {
    struct soft_user_object *object;
    uint64_t count;
};

struct soft_holdings {
    struct soft_holding *items;
    size_t count;
};

struct soft_graph {
    CUgraph handle; /* null in an executable graph */
    uint64_t id;
    struct soft_node *parent;
    struct soft_node **nodes; /* as they were added */
    struct soft_node **order; /* the same as they run, in an executable graph */
    size_t count;
    struct soft_holdings objects;
    struct soft_condition **conditions; /* that were made for it */
    size_t condition_count;
    unsigned captures; /* that are adding to it */
    CUgraphExec last_exec;
};

struct soft_exec {
    CUgraphExec handle;
    struct soft_graph *graph;
    uint64_t flags;
    struct soft_point last_launch;
};

/* As SOFT_ENTER, and declare what `handle` names. */
#define SOFT_ENTER_OBJECT(kind, type, object, handle)                                              \
    SOFT_ENTER();                                                                                  \
    struct type *object = soft_handle_find((kind), (handle)); /* NOLINT(bugprone-macro-*) */       \
    SOFT_REQUIRE(object)
#define SOFT_ENTER_GRAPH(graph, handle) SOFT_ENTER_OBJECT(SOFT_GRAPH, soft_graph, graph, handle)
#define SOFT_ENTER_NODE(node, handle) SOFT_ENTER_OBJECT(SOFT_NODE, soft_node, node, handle)
#define SOFT_ENTER_EXEC(exec, handle) SOFT_ENTER_OBJECT(SOFT_EXEC, soft_exec, exec, handle)

static inline CUgraphNodeType soft_node_type(const struct soft_node *node)
{
    return node->action->params.type;
}

/* graph.c. These give null if out of memory. One that is not `named` has no handles. */
struct soft_graph *soft_graph_create(bool named);
struct soft_graph *soft_graph_copy(const struct soft_graph *graph, bool named);
struct soft_node *soft_node_create(struct soft_graph *graph, struct soft_action *action);
void soft_graph_destroy(struct soft_graph *graph);
void soft_node_destroy(struct soft_node *node);

/* Whether it or a child has nodes that allocate or free. */
bool soft_graph_has_memory(const struct soft_graph *graph);

/* Whether it has those or conditional nodes, of which no second copy may exist. */
bool soft_graph_is_unique(const struct soft_graph *graph);

/* condition.c. The first takes a reference for an action, and the second gives a node its bodies.
 */
CUresult soft_condition_keep(struct soft_action *action);
CUresult soft_condition_attach(struct soft_node *node);
void soft_condition_drop(struct soft_condition *condition);
bool soft_condition_set(CUcontext context, uint64_t handle, unsigned value);

/* edge.c */
bool soft_edge_add(struct soft_node *from, struct soft_node *to, CUgraphEdgeData data);
void soft_edge_remove(struct soft_node *from, struct soft_node *to);
bool soft_edge_is_plain(CUgraphEdgeData data);
CUresult soft_edge_check(const struct soft_node *from, CUgraphNodeType to, CUgraphEdgeData data);

/* Whether each handle is a node of the graph, and is there once. */
CUresult soft_check_dependencies(const struct soft_graph *graph, const CUgraphNode *nodes,
                                 size_t count);

/* node.c. `data` may be null. An allocation's address goes into `params`. */
CUresult soft_node_add(struct soft_graph *graph, const CUgraphNode *dependencies,
                       const CUgraphEdgeData *data, size_t count, CUgraphNodeParams *params,
                       struct soft_node **node);

/* node_params.c */
CUresult soft_set_kernel_attribute(struct soft_kernel_attributes *attributes,
                                   CUlaunchAttributeID id, const CUlaunchAttributeValue *value);

/* action.c. The forms of CUDA 13.4 refuse a kernel node whose context is not its function's. */
CUresult soft_action_check_context(const CUgraphNodeParams *params);

/* Replaying may let go of the lock, as soft_submit does. */
CUresult soft_action_create(const CUgraphNodeParams *params, bool cooperative,
                            struct soft_action **action);
void soft_action_drop(struct soft_action *action);
CUresult soft_action_check_cluster(const struct soft_action *action,
                                   const struct soft_kernel_attributes *attributes);
CUresult soft_action_replay(const struct soft_action *action, bool cooperative,
                            struct soft_stream *stream);

/* params.c. The structs of the calls for one kind of node, as the general one. If `given` is null,
 * the result is one that no call accepts. */
CUgraphNodeParams soft_kernel_params(const CUDA_KERNEL_NODE_PARAMS *given);
CUgraphNodeParams soft_memcpy_params(const CUDA_MEMCPY3D *given, CUcontext context);
CUgraphNodeParams soft_memset_params(const CUDA_MEMSET_NODE_PARAMS *given, CUcontext context);
CUgraphNodeParams soft_host_params(const CUDA_HOST_NODE_PARAMS *given);
CUgraphNodeParams soft_memop_params(const CUDA_BATCH_MEM_OP_NODE_PARAMS *given);
CUgraphNodeParams soft_record_params(CUevent event);
CUgraphNodeParams soft_wait_params(CUevent event);
CUgraphNodeParams soft_child_params(CUgraph graph);

/* memory.c. An allocation node's address is a region from when the node is made. The first two
 * give a hold on it, and dropping one needs no lock. */
CUresult soft_graph_memory_create(const CUDA_MEM_ALLOC_NODE_PARAMS_v2 *params,
                                  struct soft_region **region);
CUresult soft_graph_memory_find(uint64_t address, struct soft_region **region);
void soft_graph_memory_drop(struct soft_region *region);

/* Sets aside what a launch of a sorted graph would need at its peak. */
CUresult soft_graph_memory_reserve(const struct soft_graph *graph);

/* These may let go of the lock, as soft_submit does. With no stream, a free is done at once. */
CUresult soft_graph_memory_allocate(struct soft_region *region, struct soft_stream *stream);
CUresult soft_graph_memory_free(struct soft_region *region, struct soft_stream *stream);

/* user_object.c. Releasing needs no lock. */
bool soft_holdings_copy(struct soft_holdings *to, const struct soft_holdings *from);
void soft_holdings_release(struct soft_holdings *holdings);

#endif
