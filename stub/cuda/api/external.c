/* Memory and semaphores of other APIs, such as Vulkan. Their descriptors can reach the worker only
 * on the same machine. */
#include <fcntl.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/api/descriptor.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/memory/callback_queue.h"

/* On success the lock stays held until `end_import`, so that descriptors and calls keep one order.
 */
static CUresult begin_import(struct vgpu_call *call, bool is_descriptor, int fd, uint64_t *tag)
{
    struct vgpu_host *host = vgpu_call_host(call);
    int socket = host->session.channel.transport->descriptors;
    if (!is_descriptor || socket < 0) {
        vgpu_log(VGPU_LOG_WARN,
                 "%s: only an opaque file descriptor can be imported, and only "
                 "over the shm transport, on the GPU's own machine",
                 call->coder.name);
        return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (fcntl(fd, F_GETFD) < 0)
        return CUDA_ERROR_INVALID_VALUE;
    pthread_mutex_lock(&host->descriptors->lock);
    *tag = ++host->descriptors->last_tag;
    if (vgpu_socket_send_fds(socket, tag, sizeof *tag, &fd, 1, vgpu_now() + VGPU_SECOND) == VGPU_OK)
        return CUDA_SUCCESS;
    pthread_mutex_unlock(&host->descriptors->lock);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

/* On success the program has given the descriptor away. */
static CUresult end_import(struct vgpu_call *call, int fd, CUresult result)
{
    pthread_mutex_unlock(&call->host->descriptors->lock);
    if (result == CUDA_SUCCESS)
        close(fd);
    return result;
}

CUresult vgpu_cuImportExternalMemory(struct vgpu_call *call, CUexternalMemory *extMem_out,
                                     const CUDA_EXTERNAL_MEMORY_HANDLE_DESC *memHandleDesc)
{
    if (!extMem_out || !memHandleDesc)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t tag;
    int fd = memHandleDesc->handle.fd;
    VGPU_CUDA_TRY(begin_import(
        call, memHandleDesc->type == CU_EXTERNAL_MEMORY_HANDLE_TYPE_OPAQUE_FD, fd, &tag));
    return end_import(call, fd,
                      vgpu_wait_cuImportExternalMemory(call, extMem_out, memHandleDesc, tag));
}

CUresult vgpu_cuImportExternalSemaphore(struct vgpu_call *call, CUexternalSemaphore *extSem_out,
                                        const CUDA_EXTERNAL_SEMAPHORE_HANDLE_DESC *semHandleDesc)
{
    if (!extSem_out || !semHandleDesc)
        return CUDA_ERROR_INVALID_VALUE;
    uint64_t tag;
    int fd = semHandleDesc->handle.fd;
    bool is_descriptor =
        semHandleDesc->type == CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_OPAQUE_FD ||
        semHandleDesc->type == CU_EXTERNAL_SEMAPHORE_HANDLE_TYPE_TIMELINE_SEMAPHORE_FD;
    VGPU_CUDA_TRY(begin_import(call, is_descriptor, fd, &tag));
    return end_import(call, fd,
                      vgpu_wait_cuImportExternalSemaphore(call, extSem_out, semHandleDesc, tag));
}

CUresult vgpu_cuWaitExternalSemaphoresAsync(struct vgpu_call *call,
                                            const CUexternalSemaphore *extSemArray,
                                            const CUDA_EXTERNAL_SEMAPHORE_WAIT_PARAMS *paramsArray,
                                            unsigned int numExtSems, CUstream stream)
{
    VGPU_CUDA_TRY(vgpu_wait_cuWaitExternalSemaphoresAsync(call, extSemArray, paramsArray,
                                                          numExtSems, stream));
    return vgpu_callbacks_synchronize_twins(call, stream);
}

CUresult vgpu_cuExternalMemoryGetMappedBuffer(struct vgpu_call *call, CUdeviceptr *devPtr,
                                              CUexternalMemory extMem,
                                              const CUDA_EXTERNAL_MEMORY_BUFFER_DESC *bufferDesc)
{
    if (!devPtr || !bufferDesc)
        return CUDA_ERROR_INVALID_VALUE;
    VGPU_CUDA_TRY(vgpu_wait_cuExternalMemoryGetMappedBuffer(call, devPtr, extMem, bufferDesc));
    CUresult result = vgpu_memory_add(
        call, &(struct vgpu_place){.kind = VGPU_IMPORTED, .span = {*devPtr, bufferDesc->size}});
    if (result != CUDA_SUCCESS)
        vgpu_wait_cuMemFree(call, *devPtr);
    return result;
}
