#include "host/daemon/order.h"

#include <fcntl.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"

/* Whoever has the name after a revocation gets another folder, so as not to learn what was loaded
 * before. No tenant's name has a plus sign. */
static vgpu_status make_cache(const struct vgpu_tenant *tenant, char path[PATH_MAX],
                              struct vgpu_error *error)
{
    char name[VGPU_SUBJECT_BYTES + 24];
    long long revoked = tenant->declaration.revoked_through;
    snprintf(name, sizeof name, revoked ? "%s+%lld" : "%s", tenant->name, revoked);
    VGPU_TRY(vgpu_path_join(path, tenant->daemon->config->image_cache, name, error));
    return vgpu_folder_make(path, 0700, error);
}

/* The worker gets only its own tenant's folder. Without one, the session just keeps nothing. */
static int open_cache(const struct vgpu_tenant *tenant)
{
    struct vgpu_daemon *daemon = tenant->daemon;
    if (!daemon->config->image_cache_size)
        return -1;
    char path[PATH_MAX];
    struct vgpu_error error;
    if (make_cache(tenant, path, &error) == VGPU_OK) {
        const Vgpu__Sandbox *sandbox = &daemon->recipe.sandbox;
        int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        /* Where this fails, the worker can't become that user either. */
        if (fd >= 0 && sandbox->user && fchown(fd, sandbox->user, sandbox->group) != 0)
            vgpu_log(VGPU_LOG_TRACE, "cannot give %s to the workers' user", path);
        return fd;
    }
    if (!daemon->has_warned_of_cache)
        vgpu_log(VGPU_LOG_WARN,
                 "module images are not kept: %s; set image_cache to a folder that "
                 "can be written, or image_cache_size to 0",
                 error.text);
    daemon->has_warned_of_cache = true;
    return -1;
}

vgpu_status vgpu_tenant_order_init(struct vgpu_tenant_order *order, struct vgpu_tenant *tenant,
                                   struct vgpu_error *error)
{
    struct vgpu_daemon *daemon = tenant->daemon;
    VGPU_TRY(vgpu_tenant_open_account(tenant, error));
    vgpu_worker_order_init(&order->order, &daemon->recipe);
    order->order.account = tenant->account_fd;
    order->order.cache = open_cache(tenant);
    Vgpu__WorkerStart *start = &order->order.start;
    start->image_cache_size = order->order.cache >= 0 ? daemon->config->image_cache_size : 0;
    start->devices = order->devices;
    start->n_devices = tenant->device_count;
    start->hides_devices = tenant->device_count != daemon->driver->n_devices;
    for (size_t i = 0; i < tenant->device_count; i++) {
        order->devices[i] = daemon->driver->devices[tenant->devices[i]];
        start->hides_devices |= tenant->devices[i] != i;
    }
    return VGPU_OK;
}

void vgpu_tenant_order_fini(struct vgpu_tenant_order *order)
{
    vgpu_close(&order->order.cache);
}
