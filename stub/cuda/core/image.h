/* Gets an image to the host, for a load or for a link. A file is the client's. */
#ifndef VGPU_STUB_CORE_IMAGE_H
#define VGPU_STUB_CORE_IMAGE_H

#include "stub/cuda/core/jit.h"

struct vgpu_image;

/* `staged` makes the call that loads, and may be run twice. */
struct vgpu_load {
    CUresult (*staged)(struct vgpu_call *call, void *out, struct vgpu_jit *jit);
    void *out;
    struct vgpu_jit *jit;
    /* If not null, a load that succeeds puts the image here, for the caller to destroy. That is a
     * copy, unless the program has promised to preserve its own. */
    struct vgpu_image **kept;
    bool is_preserved;
};

/* These send nothing that the host has in its cache. */
CUresult vgpu_image_load(struct vgpu_call *call, const void *image, struct vgpu_load load);
CUresult vgpu_image_load_file(struct vgpu_call *call, const char *path, struct vgpu_load load);
CUresult vgpu_image_load_kept(struct vgpu_call *call, const struct vgpu_image *image,
                              struct vgpu_load load);

/* Sends nothing. The program has promised to preserve the image. */
CUresult vgpu_image_refer(struct vgpu_call *call, const void *image, struct vgpu_image **kept);
void vgpu_image_destroy(struct vgpu_image *image);

/* Each sends an input for the thread's next call to the linker. */
CUresult vgpu_image_stage_bytes(struct vgpu_call *call, const void *bytes, size_t size);
CUresult vgpu_image_stage_file(struct vgpu_call *call, const char *path);

#endif
