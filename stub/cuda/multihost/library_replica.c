#include "stub/cuda/multihost/library_replica.h"

#include <stdlib.h>

#include "codec/base/log.h"
#include "proto/stub_callers.h"
#include "stub/cuda/core/route.h"

struct vgpu_replica {
    pthread_mutex_t loading;
    atomic_uint hosts; /* bit N is set if host N has it */
    bool is_confined;
    struct vgpu_image *image;
    unsigned option_count;
    vgpuJitOption options[];
};

CUresult vgpu_replica_create(struct vgpu_call *call, struct vgpu_item *library,
                             struct vgpu_image *image, const struct vgpu_jit *jit)
{
    struct vgpu_replica *replica = malloc(sizeof *replica + jit->count * sizeof *jit->options);
    if (!replica) {
        vgpu_image_destroy(image);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *replica = (struct vgpu_replica){PTHREAD_MUTEX_INITIALIZER, 1U << call->host->index, false,
                                     image, jit->count};
    for (unsigned i = 0; i < jit->count; i++)
        replica->options[i] = jit->options[i];
    library->library.replica = replica;
    return CUDA_SUCCESS;
}

void vgpu_replica_destroy(struct vgpu_replica *replica)
{
    if (replica)
        vgpu_image_destroy(replica->image);
    free(replica);
}

/* The program has had its logs from the first load. */
static CUresult load_again(struct vgpu_call *call, void *argument, struct vgpu_jit *jit)
{
    const struct vgpu_item *library = argument;
    struct vgpu_replica *replica = library->library.replica;
    return vgpu_wait_cuLibraryLoadData(call, library->base.id, replica->option_count,
                                       replica->options, &jit->info_log, &jit->error_log);
}

static CUresult refuse_managed(const struct vgpu_call *call)
{
    vgpu_log(VGPU_LOG_ERROR,
             "%s: code with __managed__ variables can run on one host only; use cudaMallocManaged, "
             "or keep it to one host's devices",
             call->coder.name);
    return CUDA_ERROR_NOT_SUPPORTED;
}

static CUresult load(struct vgpu_call *call, struct vgpu_item *library)
{
    struct vgpu_replica *replica = library->library.replica;
    unsigned here = 1U << call->host->index;
    if (replica->hosts & here)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&replica->loading);
    CUresult result = CUDA_SUCCESS;
    if (!(replica->hosts & here))
        result = replica->is_confined
                     ? refuse_managed(call)
                     : vgpu_image_load_kept(call, replica->image,
                                            (struct vgpu_load){load_again, library,
                                                               &(struct vgpu_jit){0}, NULL, false});
    if (result == CUDA_SUCCESS)
        replica->hosts |= here;
    pthread_mutex_unlock(&replica->loading);
    return result;
}

static CUresult name_kernel(struct vgpu_call *call, struct vgpu_item *kernel)
{
    struct vgpu_item *library = vgpu_item_find(VGPU_LIBRARY, kernel->base.parent);
    unsigned here = 1U << call->host->index;
    if (!library)
        return CUDA_ERROR_INVALID_HANDLE;
    VGPU_CUDA_TRY(load(call, library));
    pthread_mutex_lock(&library->library.replica->loading);
    CUresult result =
        kernel->code.hosts & here
            ? CUDA_SUCCESS
            : vgpu_wait_cuLibraryGetKernel(call, kernel->base.id, vgpu_handle_for(library->base.id),
                                           kernel->code.name, &(vgpuKernelInfo){0}, NULL);
    if (result == CUDA_SUCCESS)
        kernel->code.hosts |= here;
    pthread_mutex_unlock(&library->library.replica->loading);
    return result;
}

void vgpu_replica_here(struct vgpu_call *call, struct vgpu_item *item)
{
    bool is_kernel = vgpu_id_is(item->base.id, VGPU_KERNEL);
    unsigned hosts = is_kernel ? item->code.hosts : item->library.replica->hosts;
    if (hosts >> vgpu_call_host(call)->index & 1)
        return;
    struct vgpu_call inner = vgpu_call_begin_inner(call);
    vgpu_call_end_inner(call, &inner, is_kernel ? name_kernel(&inner, item) : load(&inner, item));
}

CUresult vgpu_replica_no_further(struct vgpu_call *call, CUlibrary handle)
{
    const struct vgpu_item *library = vgpu_item_find(VGPU_LIBRARY, vgpu_id_of(handle));
    struct vgpu_replica *replica = library ? library->library.replica : NULL;
    if (!replica)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&replica->loading);
    bool is_alone = replica->is_confined = replica->hosts == 1U << call->host->index;
    pthread_mutex_unlock(&replica->loading);
    return is_alone ? CUDA_SUCCESS : refuse_managed(call);
}

/* A host that is lost has nothing left to unload. */
CUresult vgpu_replica_withdraw(struct vgpu_call *call, const struct vgpu_item *library)
{
    CUlibrary handle = vgpu_handle_for(library->base.id);
    struct vgpu_replica *replica = library->library.replica;
    for (unsigned i = 0; i < vgpu_process.host_count && replica->hosts & (replica->hosts - 1);
         i++) {
        call->host = vgpu_process.hosts[i];
        if (replica->hosts >> i & 1 && vgpu_host_is_lost(call->host))
            replica->hosts &= ~(1U << i);
    }
    while (call->host = vgpu_process.hosts[__builtin_ctz(replica->hosts)],
           replica->hosts & (replica->hosts - 1)) {
        VGPU_CUDA_TRY(vgpu_post_cuLibraryUnload(call, handle, VGPU_SEND(.must_wait = true)));
        replica->hosts &= replica->hosts - 1;
    }
    return CUDA_SUCCESS;
}
