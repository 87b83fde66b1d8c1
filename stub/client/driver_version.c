#include "stub/client/driver_version.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "stub/client/control_setup.h"

static vgpu_status ask_host(const struct vgpu_settings *settings, int *lowest,
                            struct vgpu_error *error)
{
    struct vgpu_connect_request request = {.settings = settings, .is_query = true};
    struct vgpu_dialer dialer;
    struct vgpu_control *control;
    VGPU_TRY(vgpu_dialer_init(&dialer, settings->host, error));
    VGPU_TRY(vgpu_control_create(&request, &dialer, vgpu_now() + settings->timeout * VGPU_SECOND,
                                 &control, error));
    if (control->driver_version < (uint32_t)*lowest)
        *lowest = (int)control->driver_version;
    vgpu_control_destroy(control);
    return VGPU_OK;
}

vgpu_status vgpu_driver_version_ask(const struct vgpu_settings *settings, int own, int *version,
                                    struct vgpu_error *error)
{
    unsigned count;
    VGPU_TRY(vgpu_settings_count_hosts(settings, &count, error));
    struct vgpu_settings *one = malloc(sizeof *one);
    if (!one)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    vgpu_status status = VGPU_OK;
    for (unsigned i = 0; status == VGPU_OK && i < count; i++) {
        vgpu_settings_for_host(settings, i, one);
        status = ask_host(one, &own, error);
    }
    free(one);
    if (status == VGPU_OK)
        *version = own;
    return status;
}
