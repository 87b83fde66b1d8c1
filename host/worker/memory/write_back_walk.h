/* What write_back.c, which sends downloads, shares with twin_diff.c. These need the write-backs'
 * `send_lock` and then `twin_lock`, and let go of both after each piece. */
#ifndef VGPU_WORKER_MEMORY_WRITE_BACK_WALK_H
#define VGPU_WORKER_MEMORY_WRITE_BACK_WALK_H

#include "host/worker/core/job.h"
#include "proto/cuda.pb-c.h"

/* One reply's walk through the list, which may change whenever a piece is on its way. */
struct vgpu_walk {
    uint64_t stream; /* zero for all */
    uint64_t horizon, passed, last;
    uint64_t stalled_stream;
    bool is_unasked;  /* no reply follows */
    bool skips_large; /* twins, unless something else has changed */
    bool has_found;   /* any change */
    int64_t small_cost, large_cost;
};

/* With a null `piece`, it only lets other threads have the locks. */
void vgpu_write_back_piece(struct vgpu_job *job, const Vgpu__Cuda__VgpuWriteBackRequest *piece,
                           const void *bytes, size_t size, bool lends);

/* Those of every stream. */
void vgpu_write_back_finished_downloads(struct vgpu_job *job, struct vgpu_walk *walk);

void vgpu_write_back_diffs(struct vgpu_job *job, struct vgpu_walk *walk);

#endif
