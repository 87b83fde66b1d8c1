/* Sends bytes to the client's pageable memory, in chunks, ahead of the call's reply. Device memory
 * passes through the context's bounce buffer: two pinned chunks, so that the device fills one while
 * the channel sends the other. */
#ifndef VGPU_WORKER_MEMORY_DOWNLOAD_H
#define VGPU_WORKER_MEMORY_DOWNLOAD_H

#include "host/worker/core/job.h"

/* A context's. It starts as zeros, and the session's lock guards it. */
struct vgpu_download_buffer {
    bool is_busy;
};

/* Copies in the stream that the job names. Needs the session's lock, and releases it. */
CUresult vgpu_download(struct vgpu_job *job, CUdeviceptr source, size_t size, CUstream stream);

/* For bytes that are in the worker's memory already. Call it without the session's lock. */
void vgpu_download_send(struct vgpu_job *job, const void *bytes, size_t size);

#endif
