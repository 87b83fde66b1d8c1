#include "stub/client/sidecar.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "stub/client/hello.h"

enum {
    PAUSE_MILLISECONDS = 20,
    /* One hang-up before the mark may be a sidecar that died. A host hangs up every time. */
    HANG_UPS_MAX = 2,
};

bool vgpu_sidecar_is_at(const char *path, int64_t deadline)
{
    struct vgpu_control_connection control = {.fd = vgpu_unix_connect(path, deadline)};
    bool is_there =
        control.fd >= 0 && vgpu_control_connection_trade_marks(&control, deadline) == VGPU_OK;
    vgpu_control_connection_fini(&control);
    return is_there;
}

static bool pause_before(int64_t deadline)
{
    poll(NULL, 0, PAUSE_MILLISECONDS);
    return vgpu_now() < deadline;
}

static vgpu_status reach(struct vgpu_control_connection *control, const struct vgpu_dialer *dialer,
                         int64_t deadline, struct vgpu_error *error)
{
    unsigned hang_ups = 0;
    do {
        control->fd = vgpu_unix_connect(dialer->path, deadline);
        if (control->fd < 0 && errno != ENOENT && errno != ECONNREFUSED && errno != ETIMEDOUT)
            return vgpu_fail(error, VGPU_SYSTEM, "cannot connect to %s: %s", dialer->host,
                             vgpu_cause_of(errno, "check VGPU_HOST").text);
        vgpu_status status = control->fd < 0
                                 ? VGPU_NOT_FOUND
                                 : vgpu_control_connection_trade_marks(control, deadline);
        if (status == VGPU_OK)
            return VGPU_OK;
        vgpu_control_connection_fini(control);
        hang_ups = status == VGPU_CLOSED || status == VGPU_PROTOCOL ? hang_ups + 1 : 0;
        if (hang_ups == HANG_UPS_MAX)
            return vgpu_fail(error, VGPU_INVALID, VGPU_NO_CREDENTIALS);
    } while (pause_before(deadline));
    return vgpu_fail(error, VGPU_TIMEOUT,
                     "no sidecar answers at %s, and no credentials are set for a host there; start "
                     "`vgpu sidecar` or see its log, or correct VGPU_HOST and VGPU_CREDENTIALS",
                     dialer->host);
}

vgpu_status vgpu_sidecar_ask(struct vgpu_control *control,
                             const struct vgpu_connect_request *request, struct vgpu_dialer *dialer,
                             int64_t deadline, struct vgpu_error *error)
{
    vgpu_log(VGPU_LOG_INFO, "asking the sidecar at %s for %s", dialer->host,
             request->is_query ? "the driver's version" : "a session");
    vgpu_status status;
    bool was_refused = false;
    do {
        vgpu_control_connection_fini(&control->connection);
        VGPU_TRY(reach(&control->connection, dialer, deadline, error));
        status = vgpu_say_hello(control, request, deadline, &was_refused, error);
    } while (status == VGPU_CLOSED && pause_before(deadline));
    if (status == VGPU_OK && !request->is_query &&
        vgpu_dialer_init(dialer, control->address, NULL) != VGPU_OK)
        status = VGPU_PROTOCOL;
    if (status != VGPU_OK && !was_refused)
        vgpu_explain(error,
                     "the sidecar at %s gave no session (%s); see its log, or raise VGPU_TIMEOUT",
                     request->settings->host, vgpu_status_text(status));
    return status;
}
