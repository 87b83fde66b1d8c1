/* A kernel that launches a graph is given its handle, which must therefore be the driver's own. So
 * the program knows such a graph by that value, and not by its id. Any thread may call these. */
#ifndef VGPU_STUB_CORE_ALIAS_H
#define VGPU_STUB_CORE_ALIAS_H

#include "stub/cuda/core/object.h"

/* Replaces the id in `*handle` with the driver's value. */
CUresult vgpu_alias_create(CUgraphExec *handle, uint64_t value);

/* The id of the executable graph that the program knows by this handle, of either kind. */
uint64_t vgpu_alias_resolve(const void *handle);

/* Needs the table's lock. */
void vgpu_alias_fini(struct vgpu_item *executable);

#endif
