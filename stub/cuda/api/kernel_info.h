/* What the stub must know to launch a function on one device without asking: where its arguments
 * go, and which launches are sure to be accepted. Any thread may call these, with no lock. */
#ifndef VGPU_STUB_API_KERNEL_INFO_H
#define VGPU_STUB_API_KERNEL_INFO_H

#include "stub/cuda/core/object.h"

enum {
    VGPU_PROVEN_SHAPES = 16
};

/* What the program has set through this very handle, which nothing else overrides. */
struct vgpu_own_settings {
    uint32_t epoch;                          /* the cache's, outside which they are forgotten */
    uint32_t known;                          /* a bit for each */
    int values[VGPU_FUNCTION_ATTRIBUTE_MAX]; /* the last is the preference for the cache */
};

struct vgpu_kernel_info {
    struct vgpu_kernel_info *next;
    const struct vgpu_device *device;
    unsigned family;
    int max_threads;
    bool needs_cluster;        /* even where a launch names none */
    _Atomic uint64_t function; /* a kernel's, in some context of the device; or zero */
    /* Its family's version (core/cache.h), above the most dynamic shared memory allowed in that. */
    _Atomic uint64_t proven_shared;
    /* Hashes of cooperative and cluster launches that were accepted, each with its version. */
    _Atomic uint64_t proven_shapes[VGPU_PROVEN_SHAPES];
    atomic_uint next_shape;

    /* attribute.c guards these, but for the values that can't be set. */
    vgpuAttributes attributes;
    uint32_t attributes_version; /* in which those that can be set were right */
    struct vgpu_own_settings settings;

    bool has_layout;
    size_t argument_bytes;
    unsigned parameter_count;
    vgpuParameter parameters[];
};

/* A launch, as far as it decides whether the driver accepts it. */
struct vgpu_shape {
    unsigned grid[3], block[3], shared;
    unsigned cooperative, cluster[3], preferred_cluster[3], cluster_policy;
    unsigned cluster_mode, shared_mode; /* whether sizes must be portable */
    unsigned attributes;                /* a bit for each launch attribute that gave one of those */
    unsigned odd_size; /* of the arguments, plus one, if it is not what the parameters take */
    /* Whether it fits depends on more than the stub knows, so each shape is tried once. */
    unsigned needs_validation;
};

/* Never zero. */
uint64_t vgpu_shape_hash(const struct vgpu_shape *shape, uint64_t seed);

/* Whether the program has given any function a required cluster size. */
extern atomic_bool vgpu_sets_clusters;

/* Unless one came with the function's lookup, the first time for each function and device takes a
 * round trip. The kernel info lasts as long as the function. */
CUresult vgpu_kernel_info_find(struct vgpu_call *call, CUfunction function, CUstream stream,
                               struct vgpu_kernel_info **out);

/* Null if it has not been described for that device. */
struct vgpu_kernel_info *vgpu_kernel_info_known(const struct vgpu_item *code,
                                                const struct vgpu_device *device);

/* Read this before asking for a description, which holds only if no setting was sent meanwhile. */
static inline uint32_t vgpu_kernel_info_mark(const struct vgpu_host *host)
{
    return vgpu_cache_version(&host->cache, VGPU_ANY_FAMILY);
}

/* Takes what a lookup in the current context has said of a function or kernel. */
void vgpu_kernel_info_adopt(struct vgpu_call *call, const void *code,
                            const vgpuKernelInfo *described, uint32_t mark);

/* For the next two. Read it before the launch is sent. */
static inline uint32_t vgpu_kernel_info_version(const struct vgpu_kernel_info *info)
{
    return vgpu_cache_version(&info->device->host->cache, info->family);
}

bool vgpu_kernel_info_accepts(struct vgpu_kernel_info *info, const struct vgpu_shape *shape,
                              uint32_t version);
void vgpu_kernel_info_learn(struct vgpu_kernel_info *info, const struct vgpu_shape *shape,
                            uint32_t version);

void vgpu_kernel_infos_destroy(struct vgpu_kernel_info *first);

#endif
