/* One launch of a graph: its nodes in an order that their edges allow. It has its own references,
 * since the graph may change while the lock is let go. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_GRAPH_PLAN_H
#define VGPU_SOFTGPU_GRAPH_PLAN_H

#include "host/softgpu/graph/graph.h"

struct soft_plan;

/* Adds the graph's user objects to `objects`. The caller drops the plan even after a failure. */
CUresult soft_plan_create(const struct soft_exec *exec, struct soft_holdings *objects,
                          struct soft_plan **plan);
void soft_plan_drop(struct soft_plan *plan);

/* Puts the nodes into the stream one by one. May let go of the lock, as soft_submit does. */
CUresult soft_plan_submit(struct soft_plan *plan, CUstream stream);

#endif
