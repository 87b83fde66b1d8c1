#include "stub/cuda/core/route.h"

#include "stub/cuda/core/object.h"
#include "stub/cuda/memory/address_map.h"

void vgpu_route_by_context(struct vgpu_call *call, uint64_t context)
{
    if (!call->is_displaced)
        call->displaced = call->thread->current;
    call->is_displaced = true;
    call->thread->current = context;
    call->host = vgpu_host_of(context);
}

static void route_to(struct vgpu_call *call, struct vgpu_host *host, uint64_t context)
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
    const struct vgpu_item *item = vgpu_objects_find(&vgpu_process.objects, id);
    /* A call that names a context may change the thread's own. */
    if (item)
        route_to(call, vgpu_host_of(id), vgpu_id_is(id, VGPU_CONTEXT) ? 0 : item->base.context);
}

void vgpu_route_by_stream(struct vgpu_call *call, CUstream stream)
{
    vgpu_route_by_handle(call, vgpu_id_of(stream));
    vgpu_call_host(call);
}

void vgpu_route_by_device(struct vgpu_call *call, CUdevice device)
{
    if (device >= 0 && device < vgpu_process.device_count)
        route_to(call, vgpu_process.devices[device].host, 0);
}

void vgpu_route_by_address(struct vgpu_call *call, CUdeviceptr address)
{
    struct vgpu_place place = vgpu_memory_locate(address, false);
    if (place.host)
        route_to(call, place.host,
                 place.context ? place.context : vgpu_host_any_context(place.host));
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

struct vgpu_host *vgpu_host_by_default(void)
{
    for (int i = 0; i < vgpu_process.device_count; i++) {
        if (!vgpu_host_is_lost(vgpu_process.devices[i].host))
            return vgpu_process.devices[i].host;
    }
    return vgpu_process.hosts[0];
}
