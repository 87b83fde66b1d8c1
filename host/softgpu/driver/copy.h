/* Copies and sets of every shape. When each returns follows "API synchronization behavior" in the
 * driver's manual. Callers hold the driver's lock, which submitting may let go. */
#ifndef VGPU_SOFTGPU_DRIVER_COPY_H
#define VGPU_SOFTGPU_DRIVER_COPY_H

#include "host/softgpu/driver/stream.h"

enum soft_timing {
    SOFT_SYNCHRONOUS,
    SOFT_ASYNCHRONOUS,
    SOFT_REPLAYED, /* by a graph: even pageable memory is used in stream order */
};

/* One end of a copy or a set, checked. */
struct soft_end {
    uint64_t address;
    size_t pitch, slice;
    struct soft_region *region; /* a reference; null for pageable memory */
};

/* What a graph's update may not change about an end. */
struct soft_residence {
    uint64_t context_id;
    CUdevice device;
    CUmemorytype type; /* 0 for pageable memory */
};

static inline bool soft_end_is_device(const struct soft_end *end)
{
    return end->region && !soft_is_host(end->region);
}

/* Sets the end's region, which the caller drops in any case. */
bool soft_end_resolve(struct soft_end *end, CUmemorytype type, size_t extent, bool written);
struct soft_residence soft_end_residence(const struct soft_end *end);

/* Whether a call without `Async` must finish with this end before it returns. */
bool soft_end_is_synchronous(const struct soft_end *end, const struct soft_stream *stream);

/* `residences` gets the destination's and then the source's. */
CUresult soft_copy_check(const CUDA_MEMCPY3D *copy, struct soft_residence residences[2]);
CUresult soft_copy_submit(struct soft_stream *stream, const CUDA_MEMCPY3D *copy,
                          enum soft_timing timing);
CUresult soft_copy(const CUDA_MEMCPY3D *copy, CUstream stream, enum soft_timing timing);

/* Checks both contexts. A synchronous one is ordered with the work of both. */
CUresult soft_copy_peer(const CUDA_MEMCPY3D *copy, CUcontext to, CUcontext from, CUstream stream,
                        enum soft_timing timing);

CUDA_MEMCPY3D soft_linear_copy(CUmemorytype to_type, uint64_t to, CUmemorytype from_type,
                               uint64_t from, size_t size);

/* fill.c */
CUresult soft_fill_check(const CUDA_MEMSET_NODE_PARAMS_v2 *fill, struct soft_residence *residence);
CUresult soft_fill_submit(struct soft_stream *stream, const CUDA_MEMSET_NODE_PARAMS_v2 *fill,
                          enum soft_timing timing);

/* copy_batch.c. Whether `starts` cuts a batch of `count` into runs: it rises from 0. */
bool soft_runs_are_valid(const size_t *starts, size_t run_count, size_t count);

#endif
