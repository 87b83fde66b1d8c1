/* Handles and devices on their way to and from the wire, for the generated coders. Packing one also
 * notes in the message what it says of the host, the stream and whether to wait. */
#include "codec/base/log.h"
#include "stub/cuda/core/alias.h"
#include "stub/cuda/core/capture_state.h"
#include "stub/cuda/core/hooks.h"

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

/* Whatever else is given an event may record it later, which the stub would not see. */
static void name_event(struct vgpu_call *call, struct vgpu_item *event)
{
    enum vgpu_effect effect = call->message.effect;
    bool only_reads = effect == VGPU_EFFECT_NONE || effect == VGPU_EFFECT_WAIT_EVENT ||
                      effect == VGPU_EFFECT_COMPARE || effect == VGPU_EFFECT_QUERY ||
                      effect == VGPU_EFFECT_SYNCHRONIZE;
    call->message.event = event;
    if (only_reads || effect == VGPU_EFFECT_RECORD || effect == VGPU_EFFECT_WORK_IF_IDLE)
        return;
    event->event.recording.is_hidden = true;
    vgpu_captures_doubt(call->host);
}

static bool is_of_graph(enum vgpu_kind kind)
{
    return kind == VGPU_GRAPH || kind == VGPU_NODE || kind == VGPU_EXECUTABLE;
}

/* CUgraphNodeParams has one place for either kind of context. No other call takes a green one so.
 */
static uint64_t context_for_green(const struct vgpu_call *call, uint64_t id)
{
    const struct vgpu_item *green = vgpu_item_find(VGPU_GREEN, id);
    bool takes_either = call->function == VGPU_FUNCTION_cuGraphAddNode ||
                        call->function == VGPU_FUNCTION_cuGraphAddNode_v3 ||
                        call->function == VGPU_FUNCTION_cuGraphNodeSetParams ||
                        call->function == VGPU_FUNCTION_cuGraphNodeSetParams_v2 ||
                        call->function == VGPU_FUNCTION_cuGraphExecNodeSetParams;
    return green && takes_either ? green->base.parent : id;
}

uint64_t vgpu_pack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, const void *handle)
{
    struct vgpu_call *call = vgpu_call_of(coder);
    if (kind == VGPU_STREAM && !handle && (call->flags & VGPU_CALL_PER_THREAD))
        handle = CU_STREAM_PER_THREAD;
    if (kind == VGPU_STREAM)
        call->message.stream = vgpu_stream_id(call, (CUstream)handle);
    uint64_t id = kind == VGPU_EXECUTABLE ? vgpu_alias_resolve(handle) : vgpu_id_of(handle);
    if (kind == VGPU_STREAM && id <= vgpu_id_of(CU_STREAM_PER_THREAD)) {
        call->message.is_uncacheable |= handle == CU_STREAM_PER_THREAD;
        return id;
    }
    /* These are optional in some structs. No call takes any other null handle, and not every driver
     * checks. */
    if (!id && (kind == VGPU_CONTEXT || kind == VGPU_GREEN || kind == VGPU_ARRAY ||
                kind == VGPU_RESOURCE || call->message.send.takes_null))
        return 0;
    if (kind == VGPU_CONTEXT && vgpu_id_is(id, VGPU_GREEN))
        id = context_for_green(call, id);
    struct vgpu_item *item = vgpu_item_find(kind, id);
    if (!item) {
        vgpu_coder_fail(coder, vgpu_handle_error(kind));
        return 0;
    }
    route(call, vgpu_host_of(id), vgpu_handle_error(kind));
    if (kind == VGPU_LIBRARY && item->library.delayed)
        vgpu_hooks.load_library(call, item);
    if (vgpu_id_host(id) == VGPU_ANY_HOST && vgpu_has_several_hosts())
        vgpu_hooks.replicate(call, item);
    /* Another process may act on a shared event as soon as this call returns. */
    if ((!call->message.send.any_context && is_foreign(call, item)) ||
        (kind == VGPU_EVENT && item->event.is_interprocess))
        call->message.send.must_wait = true;
    call->message.parent = vgpu_choose_parent(call->message.parent, id);
    if (kind == VGPU_EVENT)
        name_event(call, item);
    else if (kind == VGPU_FUNCTION || kind == VGPU_KERNEL)
        call->message.code = item;
    else if (is_of_graph(kind))
        vgpu_call_name_graph(call, id);
    return id;
}

void *vgpu_unpack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, uint64_t id)
{
    struct vgpu_call *call = vgpu_call_of(coder);
    uint64_t parent = call->message.parent;
    if (id && kind == VGPU_GRAPH)
        call->message.parent = vgpu_choose_parent(parent, id);
    bool known = !id || vgpu_item_find(kind, id);
    if (!known) {
        pthread_mutex_lock(&vgpu_items.lock);
        known = vgpu_item_find(kind, id) ||
                (vgpu_id_kind(id) == kind && vgpu_host_of(id) == call->host &&
                 vgpu_objects_adopt(&vgpu_items.table, id, parent, call->thread->current));
        pthread_mutex_unlock(&vgpu_items.lock);
    }
    if (known && id && is_of_graph(kind))
        vgpu_call_name_graph(call, id);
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
