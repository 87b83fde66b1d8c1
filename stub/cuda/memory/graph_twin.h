/* Pageable memory that graphs copy. A graph twin is a tracked twin of it, which graphs hold: one
 * that a call gives it to, and any that a call names beside a holder, as cloning, instantiating and
 * updating do. The program may free the memory while no holder is running, so it is read only for
 * those that are, and the graph twin goes with its last holder. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_GRAPH_TWIN_H
#define VGPU_STUB_MEMORY_GRAPH_TWIN_H

#include "stub/cuda/memory/address_map.h"

/* The backing of a graph twin that holds all of `span`, made if need be, for the graphs that the
 * call names. */
CUresult vgpu_graph_twin_find(struct vgpu_call *call, struct vgpu_window span,
                              struct vgpu_place *backing);

/* Whether any byte of the program's span has one. */
bool vgpu_graph_twins_overlap(struct vgpu_window span);
bool vgpu_graph_twins_exist(void);

/* As a call ends: its graphs come to hold the same graph twins, and those that none holds are
 * freed. */
void vgpu_graph_twins_end_call(struct vgpu_call *call);

/* Sends what the program has changed in the graph twins that this graph or fence holds. */
CUresult vgpu_graph_twins_push(struct vgpu_call *call, uint64_t graph);

#endif
