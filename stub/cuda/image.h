/* Gets an image to the host, for a load or for a link. A file is the client's. */
#ifndef VGPU_STUB_IMAGE_H
#define VGPU_STUB_IMAGE_H

#include "stub/cuda/jit.h"

/* `staged` makes the call that loads, and may be run twice. */
struct vgpu_load {
    CUresult (*staged)(struct vgpu_call *call, void *out, struct vgpu_jit *jit);
    void *out;
    struct vgpu_jit *jit;
};

/* These send nothing that the host has in its cache. */
CUresult vgpu_image_load(struct vgpu_call *call, const void *image, struct vgpu_load load);
CUresult vgpu_image_load_file(struct vgpu_call *call, const char *path, struct vgpu_load load);

/* Each sends an input for the thread's next call to the linker. */
CUresult vgpu_image_stage_bytes(struct vgpu_call *call, const void *bytes, size_t size);
CUresult vgpu_image_stage_file(struct vgpu_call *call, const char *path);

#endif
