/* Values that libraries keep in a context, by key, and that are destroyed with it. Any thread may
 * call these; `get` takes no lock, since NVIDIA's runtime calls it for nearly everything. */
#ifndef VGPU_STUB_CORE_STORAGE_H
#define VGPU_STUB_CORE_STORAGE_H

#include "stub/cuda/core/object.h"

typedef void vgpu_storage_destructor(CUcontext context, void *key, void *value);

CUresult vgpu_storage_put(struct vgpu_context *context, void *key, void *value,
                          vgpu_storage_destructor *destructor);
bool vgpu_storage_get(struct vgpu_context *context, const void *key, void **value);
/* Does not run the destructor. */
void vgpu_storage_delete(struct vgpu_context *context, const void *key);

/* Runs the destructors, which may call CUDA: so hold no lock, and keep the context alive. */
void vgpu_storage_clear(struct vgpu_item *context);
void vgpu_storage_fini(struct vgpu_context *context);

#endif
