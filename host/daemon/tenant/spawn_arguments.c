#include "host/daemon/tenant/spawn_arguments.h"

#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"

/* Whoever has the name after a revocation gets another folder, so as not to learn what was loaded
 * before. No tenant's name has a plus sign. */
static vgpu_status make_cache(const struct vgpu_tenant *tenant, char path[PATH_MAX],
                              struct vgpu_error *error)
{
    char name[VGPU_SUBJECT_BYTES + 24];
    long long revoked = tenant->settings.revoked_through;
    snprintf(name, sizeof name, revoked ? "%s+%lld" : "%s", tenant->name, revoked);
    VGPU_TRY(vgpu_path_join(path, tenant->machine->config->image_cache, name, error));
    return vgpu_folder_make(path, 0700, error);
}

/* The worker gets only its own tenant's folder. Without one, the session just keeps nothing. */
static int open_cache(const struct vgpu_tenant *tenant)
{
    const struct vgpu_machine *machine = tenant->machine;
    if (!machine->config->image_cache_size)
        return -1;
    char path[PATH_MAX];
    struct vgpu_error error;
    if (make_cache(tenant, path, &error) == VGPU_OK) {
        const Vgpu__Sandbox *sandbox = &machine->recipe.sandbox;
        int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        /* Where this fails, the worker can't become that user either. */
        if (fd >= 0 && sandbox->user && fchown(fd, sandbox->user, sandbox->group) != 0)
            vgpu_log(VGPU_LOG_TRACE, "cannot give %s to the workers' user", path);
        return fd;
    }
    if (!tenant->all->has_warned_of_cache)
        vgpu_log(VGPU_LOG_WARN,
                 "module images are not kept: %s; set image_cache to a folder that "
                 "can be written, or image_cache_size to 0",
                 error.text);
    tenant->all->has_warned_of_cache = true;
    return -1;
}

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
    spawn->arguments.cache = open_cache(tenant);
    Vgpu__WorkerStart *start = &spawn->arguments.start;
    start->image_cache_size = spawn->arguments.cache >= 0 ? machine->config->image_cache_size : 0;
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
