#include "stub/cuda/core/route.h"

#include "stub/cuda/core/object.h"

void vgpu_route_to(struct vgpu_call *call, struct vgpu_host *host, uint64_t context)
{
    if (call->host || !host)
        return;
    uint64_t current = call->thread->current;
    if (context && (!current || vgpu_host_of(current) != host))
        vgpu_route_by_context(call, context);
    call->host = host;
}

void vgpu_route_by_handle(struct vgpu_call *call, uint64_t id)
{
    const struct vgpu_item *item = vgpu_objects_find(&vgpu_items.table, id);
    /* A call that names a context may change the thread's own. */
    if (item)
        vgpu_route_to(call, vgpu_host_of(id),
                      vgpu_id_is(id, VGPU_CONTEXT) ? 0 : item->base.context);
}

void vgpu_route_by_stream(struct vgpu_call *call, CUstream stream)
{
    vgpu_route_by_handle(call, vgpu_id_of(stream));
    vgpu_call_host(call);
}

void vgpu_route_by_device(struct vgpu_call *call, CUdevice device)
{
    if (device >= 0 && device < vgpu_process.device_count)
        vgpu_route_to(call, vgpu_process.devices[device].host, 0);
}

uint64_t vgpu_host_any_context(const struct vgpu_host *host)
{
    uint64_t id = host->last_created;
    for (int i = vgpu_process.device_count; i--;) {
        const struct vgpu_device *device = &vgpu_process.devices[i];
        const struct vgpu_item *primary = vgpu_item_find(VGPU_CONTEXT, device->primary_context);
        if (device->host == host && primary->context.is_active)
            id = device->primary_context;
    }
    return vgpu_item_find(VGPU_CONTEXT, id) ? id : 0;
}
