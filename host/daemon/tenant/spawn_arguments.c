#include "host/daemon/tenant/spawn_arguments.h"

#include <string.h>

#include "codec/base/socket.h"
#include "host/daemon/tenant/cache_folder.h"

static void show_devices(struct vgpu_tenant_spawn *spawn, const struct vgpu_machine *machine,
                         const uint8_t *devices, size_t count)
{
    Vgpu__WorkerStart *start = &spawn->arguments.start;
    start->devices = spawn->devices;
    start->n_devices = count;
    start->hides_devices = count != machine->driver->n_devices;
    for (size_t i = 0; i < count; i++) {
        spawn->devices[i] = machine->driver->devices[devices[i]];
        start->hides_devices |= devices[i] != i;
    }
}

vgpu_status vgpu_tenant_spawn_init(struct vgpu_tenant_spawn *spawn, struct vgpu_tenant *tenant,
                                   struct vgpu_error *error)
{
    struct vgpu_machine *machine = tenant->all->machine;
    VGPU_TRY(vgpu_tenant_open_account(tenant, error));
    spawn->sandbox = machine->recipe.sandbox;
    if (machine->driver->has_own_shm) {
        VGPU_TRY(vgpu_shm_folder_make(&tenant->shm, &spawn->sandbox, error));
        spawn->sandbox.shm = tenant->shm.path;
    }
    vgpu_spawn_arguments_init(&spawn->arguments, &machine->recipe);
    spawn->arguments.start.sandbox = &spawn->sandbox;
    spawn->arguments.account = tenant->account_fd;
    spawn->arguments.cache = vgpu_cache_folder_open(tenant);
    Vgpu__WorkerStart *start = &spawn->arguments.start;
    start->has_cache = spawn->arguments.cache >= 0;
    start->image_cache_size = start->has_cache ? machine->config->image_cache_size : 0;
    start->no_shared_pages = machine->driver->no_shared_pages;
    start->no_managed_memory = machine->driver->no_managed_memory;
    start->no_meter = machine->driver->no_meter;
    show_devices(spawn, machine, tenant->devices, tenant->device_count);
    return VGPU_OK;
}

bool vgpu_tenant_spawn_narrow(struct vgpu_tenant_spawn *spawn, const struct vgpu_tenant *tenant,
                              const uint8_t *devices, size_t count)
{
    if (!count || (count == tenant->device_count && memcmp(devices, tenant->devices, count) == 0))
        return false;
    show_devices(spawn, tenant->machine, devices, count);
    return true;
}

void vgpu_tenant_spawn_fini(struct vgpu_tenant_spawn *spawn)
{
    vgpu_close(&spawn->arguments.cache);
}
