#include "host/daemon/config/device_check.h"

#include <string.h>
#include <strings.h>

#include "codec/base/log.h"
#include "codec/base/text.h"

static int find_device(const Vgpu__WorkerReady *driver, const char *name)
{
    unsigned number;
    if (vgpu_text_number(name, 0, VGPU_HOST_DEVICE_MAX, &number))
        return number < driver->n_devices ? (int)number : -1;
    const char *digits = name + strlen("GPU-");
    int found = -1, matches = 0;
    for (size_t i = 0; i < driver->n_devices; i++) {
        /* Either prefix will do for a device, since what follows tells them apart. */
        const char *uuid = driver->devices[i]->uuid;
        if (strncasecmp(uuid + strnlen(uuid, strlen("GPU-")), digits, strlen(digits)) == 0) {
            found = (int)i;
            matches++;
        }
    }
    return matches == 1 ? found : -1;
}

static void check_sizes(const char *tenant, const struct vgpu_tenant_config *settings,
                        const Vgpu__WorkerReady *driver, const uint8_t *devices, size_t count)
{
    bool has_named_common = false;
    for (size_t i = 0; i < count; i++) {
        uint64_t limit = settings->limits[devices[i]];
        uint64_t size = driver->devices[devices[i]]->memory;
        bool is_common = !vgpu_device_is_apart(&settings->memory, devices[i]);
        if (limit == VGPU_UNLIMITED || limit <= size || (is_common && has_named_common))
            continue;
        has_named_common |= is_common;
        char limit_text[VGPU_SIZE_TEXT_BYTES], size_text[VGPU_SIZE_TEXT_BYTES];
        vgpu_text_size(limit, limit_text);
        vgpu_text_size(size, size_text);
        vgpu_log(VGPU_LOG_WARN,
                 "the tenant %s has a memory limit of %s on device %u, which has only %s, so it "
                 "can take all of that; lower it with `vgpu-host tenant set --memory`",
                 tenant, limit_text, devices[i], size_text);
    }
}

static void check_limited_devices(const char *tenant, const struct vgpu_tenant_config *settings,
                                  const Vgpu__WorkerReady *driver, const uint8_t *devices,
                                  size_t count)
{
    for (unsigned i = 0; i < VGPU_HOST_DEVICE_MAX; i++) {
        if (vgpu_device_is_apart(&settings->memory, i) && !memchr(devices, (int)i, count))
            vgpu_log(VGPU_LOG_WARN,
                     "the tenant %s has a memory limit for device %u, which %s; use the host's "
                     "numbers, which `vgpu-host probe` lists",
                     tenant, i,
                     i < driver->n_devices ? "it is not given" : "this host does not have");
    }
}

size_t vgpu_devices_resolve(const struct vgpu_tenant_config *settings,
                            const Vgpu__WorkerReady *driver, uint8_t devices[VGPU_HOST_DEVICE_MAX])
{
    size_t count = 0;
    for (size_t i = 0; !settings->device_count && i < driver->n_devices; i++)
        devices[count++] = (uint8_t)i;
    for (size_t i = 0; i < settings->device_count; i++) {
        int device = find_device(driver, settings->devices[i]);
        if (device >= 0 && !memchr(devices, device, count))
            devices[count++] = (uint8_t)device;
    }
    return count;
}

void vgpu_devices_apply_sizes(struct vgpu_tenant_config *settings, const Vgpu__WorkerReady *driver)
{
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++) {
        uint64_t size = i < driver->n_devices ? driver->devices[i]->memory : 0;
        uint64_t reserved = vgpu_amount_of(settings->reservation.each[i], size);
        settings->limits[i] = vgpu_amount_of(settings->memory.each[i], size);
        settings->reserved[i] = reserved == VGPU_UNLIMITED ? 0 : reserved;
    }
}

void vgpu_devices_check(const char *tenant, const struct vgpu_tenant_config *settings,
                        const Vgpu__WorkerReady *driver, bool has_swap)
{
    for (size_t i = 0; i < settings->device_count; i++) {
        if (find_device(driver, settings->devices[i]) < 0)
            vgpu_log(VGPU_LOG_WARN,
                     "the tenant %s is given the device %s, which is not one device of this host; "
                     "`vgpu-host probe` lists them",
                     tenant, settings->devices[i]);
    }
    uint8_t devices[VGPU_HOST_DEVICE_MAX];
    size_t count = vgpu_devices_resolve(settings, driver, devices);
    if (!has_swap)
        check_sizes(tenant, settings, driver, devices, count);
    check_limited_devices(tenant, settings, driver, devices, count);
}
