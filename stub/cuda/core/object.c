#include "stub/cuda/core/object.h"

#include <search.h>
#include <stdlib.h>

#include "codec/base/log.h"
#include "proto/stub_callers.h"
#include "stub/cuda/api/kernel_info.h"
#include "stub/cuda/core/alias.h"
#include "stub/cuda/core/route.h"
#include "stub/cuda/core/storage.h"
#include "stub/cuda/memory/address_map.h"
#include "stub/cuda/memory/graph_twin.h"
#include "stub/cuda/multihost/library_replica.h"
#include "stub/cuda/multihost/remote_twin.h"
#include "stub/cuda/multihost/transfer_relay.h"

static bool stub_picks(enum vgpu_kind kind)
{
    return kind < VGPU_WORKER_PICKS;
}

static void leave_alone(void *kernel)
{
    (void)kernel;
}

static void item_fini(struct vgpu_objects *objects, struct vgpu_object *object)
{
    (void)objects;
    struct vgpu_item *item = (struct vgpu_item *)object;
    if (vgpu_id_is(object->id, VGPU_FUNCTION)) {
        free(item->code.name);
        vgpu_kernel_infos_destroy(item->code.infos);
    } else if (vgpu_id_is(object->id, VGPU_LIBRARY)) {
        tdestroy(item->library.kernels, leave_alone);
        vgpu_replica_destroy(item->library.replica);
    } else if (vgpu_id_is(object->id, VGPU_LINK)) {
        free(item->link.jit);
        free(item->link.image);
    } else if (vgpu_id_is(object->id, VGPU_NODE)) {
        free(item->kept.bytes);
    } else if (vgpu_id_is(object->id, VGPU_STREAM) && item->stream.began_capture) {
        vgpu_host_of(object->id)->open_captures--;
    } else if (vgpu_id_is(object->id, VGPU_EXECUTABLE)) {
        vgpu_alias_fini(item);
    } else if (vgpu_id_is(object->id, VGPU_CONTEXT)) {
        vgpu_storage_fini(&item->context);
    }
}

void vgpu_items_init(void)
{
    vgpu_process.objects.object_size = sizeof(struct vgpu_item);
    vgpu_process.objects.picks = stub_picks;
    vgpu_process.objects.fini = item_fini;
}

struct vgpu_item *vgpu_item_create(struct vgpu_call *call, enum vgpu_kind kind, uint64_t parent)
{
    bool has_host = kind != VGPU_LIBRARY && kind != VGPU_KERNEL;
    unsigned host = has_host ? vgpu_call_host(call)->index : VGPU_ANY_HOST;
    pthread_mutex_lock(&vgpu_process.lock);
    struct vgpu_item *item =
        vgpu_objects_pick(&vgpu_process.objects, host, kind, parent, call->thread->current);
    pthread_mutex_unlock(&vgpu_process.lock);
    if (!item)
        vgpu_log(VGPU_LOG_ERROR, "%s: at most %d objects may be alive at once; destroy some first",
                 call->coder.name, VGPU_OBJECT_MAX);
    return item;
}

static void destroy(uint64_t id, void (*remove)(struct vgpu_objects *, uint64_t))
{
    if (vgpu_id_is(id, VGPU_CONTEXT) || vgpu_id_is(id, VGPU_MODULE) || vgpu_id_is(id, VGPU_LIBRARY))
        vgpu_memory_forget_owned(id);
    if (vgpu_id_is(id, VGPU_CONTEXT))
        vgpu_transfer_relay_forget_context(id);
    pthread_mutex_lock(&vgpu_process.lock);
    remove(&vgpu_process.objects, id);
    pthread_mutex_unlock(&vgpu_process.lock);
}

void vgpu_item_destroy(uint64_t id)
{
    destroy(id, vgpu_objects_remove);
}

void vgpu_item_destroy_owned(uint64_t id)
{
    destroy(id, vgpu_objects_remove_owned);
}

CUresult vgpu_item_retire(struct vgpu_call *call, uint64_t id)
{
    struct vgpu_host *host = vgpu_call_host(call);
    /* The worker can't pass a callback on while the driver takes a context apart. */
    if (vgpu_id_is(id, VGPU_CONTEXT) && host->callbacks.pending_count)
        vgpu_wait_cuCtxSynchronize(call, vgpu_handle_for(id));
    if (vgpu_id_is(id, VGPU_CONTEXT))
        vgpu_remote_twins_drop_context(call, id);
    return vgpu_memory_retire_owned(call, id);
}

CUresult vgpu_item_created(struct vgpu_item *item, void *out, CUresult result)
{
    void *handle = vgpu_handle_for(item->base.id);
    if (result == CUDA_SUCCESS)
        memcpy(out, &handle, sizeof handle);
    else
        vgpu_item_destroy(item->base.id);
    return result;
}

CUresult vgpu_item_destroyed(const void *handle, CUresult result)
{
    if (result == CUDA_SUCCESS)
        vgpu_item_destroy(vgpu_id_of(handle));
    return result;
}

static void route(struct vgpu_call *call, struct vgpu_host *host, CUresult if_elsewhere)
{
    if (!call->host)
        call->host = host;
    if (!host || host == call->host)
        return;
    vgpu_log(VGPU_LOG_WARN, "%s: it names things of both %s and %s; keep it to one host's devices",
             call->coder.name, call->host->session.host, host->session.host);
    vgpu_coder_fail(&call->coder, if_elsewhere);
}

static bool is_foreign(const struct vgpu_call *call, const struct vgpu_item *item)
{
    uint64_t own = item->base.context, current = call->thread->current;
    return own && own != current && vgpu_home_of(own) != vgpu_home_of(current);
}

static bool is_of_graph(enum vgpu_kind kind)
{
    return kind == VGPU_GRAPH || kind == VGPU_NODE || kind == VGPU_EXECUTABLE;
}

uint64_t vgpu_pack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, const void *handle)
{
    struct vgpu_call *call = vgpu_call_of(coder);
    if (kind == VGPU_STREAM && !handle && (call->flags & VGPU_CALL_PER_THREAD))
        handle = CU_STREAM_PER_THREAD;
    if (kind == VGPU_STREAM)
        call->stream = vgpu_stream_id(call, (CUstream)handle);
    uint64_t id = kind == VGPU_EXECUTABLE ? vgpu_alias_resolve(handle) : vgpu_id_of(handle);
    if (kind == VGPU_STREAM && id <= vgpu_id_of(CU_STREAM_PER_THREAD)) {
        call->uncacheable |= handle == CU_STREAM_PER_THREAD;
        return id;
    }
    /* These are optional in some structs. No call takes any other null handle, and not every driver
     * checks. */
    if (!id && (kind == VGPU_CONTEXT || kind == VGPU_GREEN || kind == VGPU_ARRAY ||
                kind == VGPU_RESOURCE || call->takes_null))
        return 0;
    struct vgpu_item *item = vgpu_item_find(kind, id);
    if (!item) {
        vgpu_coder_fail(coder, vgpu_handle_error(kind));
        return 0;
    }
    route(call, vgpu_host_of(id), vgpu_handle_error(kind));
    if (vgpu_id_host(id) == VGPU_ANY_HOST && vgpu_has_several_hosts())
        vgpu_replica_here(call, item);
    /* Another process may act on a shared event as soon as this call returns. */
    if ((!call->any_context && is_foreign(call, item)) ||
        (kind == VGPU_EVENT && item->event.is_interprocess))
        call->must_wait = true;
    call->parent = vgpu_choose_parent(call->parent, id);
    if (kind == VGPU_EVENT)
        vgpu_completion_name_event(call, item);
    else if (is_of_graph(kind))
        vgpu_graph_twins_note(call, id);
    return id;
}

void *vgpu_unpack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, uint64_t id)
{
    struct vgpu_call *call = vgpu_call_of(coder);
    uint64_t parent = call->parent;
    if (id && kind == VGPU_GRAPH)
        call->parent = vgpu_choose_parent(parent, id);
    bool known = !id || vgpu_item_find(kind, id);
    if (!known) {
        pthread_mutex_lock(&vgpu_process.lock);
        known = vgpu_item_find(kind, id) ||
                (vgpu_id_kind(id) == kind && vgpu_host_of(id) == call->host &&
                 vgpu_objects_adopt(&vgpu_process.objects, id, parent, call->thread->current));
        pthread_mutex_unlock(&vgpu_process.lock);
    }
    if (known && id && is_of_graph(kind))
        vgpu_graph_twins_note(call, id);
    if (!known)
        vgpu_coder_fail(coder, CUDA_ERROR_INVALID_HANDLE);
    return known ? vgpu_handle_for(id) : NULL;
}

int32_t vgpu_pack_device(struct vgpu_coder *coder, CUdevice device)
{
    if (device < 0 || device >= vgpu_process.device_count) {
        vgpu_coder_fail(coder, CUDA_ERROR_INVALID_DEVICE);
        return CU_DEVICE_INVALID;
    }
    route(vgpu_call_of(coder), vgpu_process.devices[device].host, CUDA_ERROR_INVALID_DEVICE);
    return vgpu_process.devices[device].ordinal;
}

CUdevice vgpu_unpack_device(struct vgpu_coder *coder, int32_t ordinal)
{
    for (CUdevice device = 0; device < vgpu_process.device_count; device++) {
        const struct vgpu_device *visible = &vgpu_process.devices[device];
        if (visible->host == vgpu_call_of(coder)->host && visible->ordinal == ordinal)
            return device;
    }
    vgpu_coder_fail(coder, CUDA_ERROR_INVALID_DEVICE);
    return CU_DEVICE_INVALID;
}
