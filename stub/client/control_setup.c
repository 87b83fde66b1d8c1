#include "stub/client/control_setup.h"

#include <openssl/ssl.h>
#include <string.h>

#include "auth/credentials.h"
#include "proto/control.pb-c.h"
#include "stub/client/context.h"
#include "stub/client/diagnosis.h"
#include "stub/client/hello.h"
#include "stub/client/queue.h"
#include "stub/client/sidecar.h"

static vgpu_status open_tls(struct vgpu_control *control,
                            const struct vgpu_connect_request *request, struct vgpu_dialer *dialer,
                            int64_t deadline, struct vgpu_error *error)
{
    const struct vgpu_settings *settings = request->settings;
    SSL_CTX *context = NULL;
    bool warns = !request->is_query && !(request->wait && request->wait->has_begun);
    VGPU_TRY(vgpu_client_context(settings, warns, &context, error));
    vgpu_status status = vgpu_dial(dialer, deadline, &control->connection.fd, error);
    if (status == VGPU_OK)
        control->connection.tls = vgpu_tls_create(context, control->connection.fd);
    SSL_CTX_free(context);
    VGPU_TRY(status);
    if (!control->connection.tls ||
        vgpu_credentials_expect_host(control->connection.tls, dialer->endpoint.name))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot set up TLS for %s; check VGPU_HOST",
                         settings->host);
    status = vgpu_tls_handshake(control->connection.tls, deadline);
    return status == VGPU_OK ? VGPU_OK
                             : vgpu_diagnose(control->connection.tls, status, settings, error);
}

static vgpu_status ask_host(struct vgpu_control *control,
                            const struct vgpu_connect_request *request, struct vgpu_dialer *dialer,
                            int64_t deadline, struct vgpu_error *error)
{
    VGPU_TRY(open_tls(control, request, dialer, deadline, error));
    bool was_refused;
    vgpu_status status = vgpu_say_hello(control, request, deadline, &was_refused, error);
    if (status == VGPU_OK || was_refused)
        return status;
    return vgpu_diagnose(control->connection.tls, status, request->settings, error);
}

/* A program that has credentials takes a Unix socket for a host's, until it turns out otherwise. */
static vgpu_status ask_whoever_is_there(struct vgpu_control *control,
                                        const struct vgpu_connect_request *request,
                                        struct vgpu_dialer *dialer, int64_t deadline,
                                        struct vgpu_error *error)
{
    if (!dialer->path || *request->settings->credentials) {
        vgpu_status status = ask_host(control, request, dialer, deadline, error);
        const SSL *tls = control->connection.tls;
        if (!dialer->path || !tls || SSL_get_peer_cert_chain(tls) ||
            !vgpu_sidecar_is_at(dialer->path, deadline))
            return status;
    }
    return vgpu_sidecar_ask(control, request, dialer, deadline, error);
}

vgpu_status vgpu_control_create(const struct vgpu_connect_request *request,
                                struct vgpu_dialer *dialer, int64_t deadline,
                                struct vgpu_control **out, struct vgpu_error *error)
{
    struct vgpu_control *control = calloc(1, sizeof *control);
    if (!control)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    control->connection.fd = -1;
    vgpu_status status = ask_whoever_is_there(control, request, dialer, deadline, error);
    if (status == VGPU_OK)
        *out = control;
    else
        vgpu_control_destroy(control);
    return status;
}
