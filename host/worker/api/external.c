/* Memory and semaphores of other APIs on this machine, which the client names by a descriptor. */
#include "codec/base/socket.h"
#include "proto/worker_bodies.h"

/* The client sent it before the call. Any that lie before it belong to calls that never ran. */
static CUresult take_descriptor(struct vgpu_job *job, uint64_t tag, int *fd)
{
    int socket = job->session->channel.transport->descriptors;
    for (uint64_t found = 0; socket >= 0; vgpu_close(fd)) {
        size_t size = sizeof found;
        if (vgpu_socket_receive_fds(socket, &found, &size, fd, 1, 0) != VGPU_OK)
            return CUDA_ERROR_INVALID_VALUE;
        if (size == sizeof found && found == tag)
            return *fd >= 0 ? CUDA_SUCCESS : CUDA_ERROR_OPERATING_SYSTEM;
    }
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* On success the driver owns the descriptor. */
static CUresult imported(int fd, CUresult result)
{
    if (result != CUDA_SUCCESS)
        vgpu_close(&fd);
    return result;
}

CUresult vgpu_serve_cuImportExternalMemory(struct vgpu_job *job, CUexternalMemory *extMem_out,
                                           const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *memHandleDesc,
                                           uint64_t tag)
{
    if (!memHandleDesc || memHandleDesc->type != CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD)
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_EXTERNAL_MEMORY_HANDLE_DESC here = *memHandleDesc;
    VGPU_CUDA_TRY(take_descriptor(job, tag, &here.handle.fd));
    return imported(here.handle.fd,
                    VGPU_AWAY(job, vgpu_driver.cuImportExternalMemory(extMem_out, &here)));
}

CUresult
vgpu_serve_cuImportExternalSemaphore(struct vgpu_job *job, CUexternalSemaphore *extSem_out,
                                     const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC *semHandleDesc,
                                     uint64_t tag)
{
    if (!semHandleDesc ||
        (semHandleDesc->type != CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD &&
         semHandleDesc->type != CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD))
        return CUDA_ERROR_INVALID_VALUE;
    CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC here = *semHandleDesc;
    VGPU_CUDA_TRY(take_descriptor(job, tag, &here.handle.fd));
    return imported(here.handle.fd,
                    VGPU_AWAY(job, vgpu_driver.cuImportExternalSemaphore(extSem_out, &here)));
}
