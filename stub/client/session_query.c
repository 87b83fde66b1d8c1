#include "stub/client/session_query.h"

#include "codec/base/clock.h"
#include "stub/client/control_setup.h"

vgpu_status vgpu_session_query_ask(const struct vgpu_settings *settings, const char *address,
                                   const Vgpu__SessionQuery *query, Vgpu__Capacity **answer,
                                   struct vgpu_error *error)
{
    struct vgpu_connect_request request = {
        .settings = settings, .is_query = true, .session_query = query};
    struct vgpu_dialer dialer;
    struct vgpu_control *control;
    VGPU_TRY(vgpu_dialer_init(&dialer, address, error));
    VGPU_TRY(vgpu_control_create(&request, &dialer, vgpu_now() + settings->timeout * VGPU_SECOND,
                                 &control, error));
    *answer = control->capacity;
    control->capacity = NULL;
    vgpu_control_destroy(control);
    return VGPU_OK;
}
