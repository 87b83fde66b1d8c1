/* Pageable memory that graphs copy. A mirror is a tracked twin of it, which graphs hold: one that a
 * call gives it to, and any that a call names beside a holder, as cloning, instantiating and
 * updating do. The program may free the memory while no holder is running, so it is read only for
 * those that are, and the mirror goes with its last holder. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_MIRROR_H
#define VGPU_STUB_MEMORY_MIRROR_H

#include "stub/cuda/memory/memory.h"

/* The backing of a mirror that holds all of `span`, made if need be, for the graphs that the call
 * names. */
CUresult vgpu_mirror_find(struct vgpu_call *call, struct vgpu_window span,
                          struct vgpu_place *backing);

/* Whether any byte of the program's span has one. */
bool vgpu_mirrors_overlap(struct vgpu_window span);
/* The call names this graph, node or executable graph. */
void vgpu_mirrors_note(struct vgpu_call *call, uint64_t id);

/* As a call ends: its graphs come to hold the same mirrors, and those that none holds are freed. */
void vgpu_mirrors_settle(struct vgpu_call *call);

/* Sends what the program has changed in the mirrors that this graph or fence holds. */
CUresult vgpu_mirrors_push(struct vgpu_call *call, uint64_t graph);

#endif
