/* What loading a module or a library, and linking, share: the image, and the JIT's options. */
#ifndef VGPU_STUB_IMAGE_H
#define VGPU_STUB_IMAGE_H

#include "stub/cuda/call.h"

/* Each sends an image, for the thread's next load. The file is the client's. */
CUresult vgpu_image_stage(struct vgpu_call *call, const void *image);
CUresult vgpu_image_stage_bytes(struct vgpu_call *call, const void *bytes, size_t size);
CUresult vgpu_image_stage_file(struct vgpu_call *call, const char *path);

struct vgpu_jit {
    unsigned count;
    const CUjit_option *keys;
    void **values;
    size_t info_capacity, error_capacity; /* the driver overwrites these among the values */
    /* For the wire. */
    vgpuJitOption *options;
    const char *info_log, *error_log;
};

/* `pack` fills in the rest from the first three fields. After the load, successful or not,
 * `unpack` gives the program its logs and the values that the driver changed. */
CUresult vgpu_jit_pack(struct vgpu_call *call, struct vgpu_jit *jit);
void vgpu_jit_unpack(const struct vgpu_jit *jit);

#endif
