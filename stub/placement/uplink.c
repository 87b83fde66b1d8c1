#include "stub/placement/uplink.h"

#include <stdio.h>
#include <string.h>

#include "auth/credentials.h"
#include "stub/client/diagnosis.h"
#include "stub/client/dial.h"

static vgpu_status diagnose(const struct uplink *uplink, const struct sidecar_options *options,
                            vgpu_status status, int64_t since, struct vgpu_error *error)
{
    struct vgpu_settings settings = options->settings;
    snprintf(settings.host, sizeof settings.host, "%s", uplink->label);
    settings.timeout = (unsigned)((vgpu_now() - since + VGPU_SECOND / 2) / VGPU_SECOND);
    return vgpu_diagnose(uplink->control.tls, status, &settings, error);
}

static vgpu_status dial(struct uplink *uplink, SSL_CTX *context, const struct host *host,
                        int64_t deadline, struct vgpu_error *error)
{
    struct vgpu_dialer named, dialer;
    VGPU_TRY(vgpu_dialer_init(&named, host->name, error));
    VGPU_TRY(vgpu_dialer_init(&dialer, host->address, error));
    dialer.host = uplink->label;
    VGPU_TRY(vgpu_dial(&dialer, deadline, &uplink->control.fd, error));
    uplink->control.tls = vgpu_tls_create(context, uplink->control.fd);
    if (!uplink->control.tls ||
        vgpu_credentials_expect_host(uplink->control.tls, named.endpoint.name))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot set up TLS for %s; check VGPU_HOST",
                         uplink->label);
    return VGPU_OK;
}

/* Only the program can see which of its neighbours have ended. */
static vgpu_status pass_on_liveness_check(struct uplink *uplink,
                                          const struct hello_request *hello_request)
{
    ProtobufCMessage *reply;
    vgpu_status status = vgpu_control_connection_ask(
        hello_request->program, VGPU__CONTROL_METHOD__CONTROL_LIVENESS_CHECK, uplink->answer,
        hello_request->deadline, &reply);
    uplink_drop_answer(uplink);
    Vgpu__Hello hello = *hello_request->hello;
    if (status == VGPU_OK && reply->descriptor == &vgpu__hello__descriptor)
        hello.departed = ((Vgpu__Hello *)reply)->departed;
    status =
        hello.departed
            ? vgpu_control_connection_ask(&uplink->control, VGPU__CONTROL_METHOD__CONTROL_HELLO,
                                          &hello.base, hello_request->deadline, &uplink->answer)
            : VGPU_CLOSED;
    vgpu_control_connection_free_message(reply);
    return status;
}

static vgpu_status judge_answer(struct uplink *uplink, bool is_query, struct vgpu_error *error)
{
    const ProtobufCMessageDescriptor *type = uplink->answer->descriptor;
    if (type == (is_query ? &vgpu__capacity__descriptor : &vgpu__welcome__descriptor))
        return VGPU_OK;
    uplink->was_refused = true;
    if (type == &vgpu__refusal__descriptor) {
        const Vgpu__Refusal *refusal = (const Vgpu__Refusal *)uplink->answer;
        uplink->reason = refusal->reason;
        return vgpu_fail(error, VGPU_DENIED, "the host at %s refused: %s", uplink->label,
                         refusal->text);
    }
    uplink->reason = VGPU__REFUSAL__REASON__VERSION;
    return vgpu_fail(error, VGPU_DENIED,
                     "the host at %s is too old to serve a sidecar; ask its operator to upgrade it",
                     uplink->label);
}

vgpu_status uplink_init(struct uplink *uplink, const struct sidecar_options *options,
                        SSL_CTX *context, const struct host *host,
                        const struct hello_request *hello_request, struct vgpu_error *error)
{
    *uplink = (struct uplink){.control.fd = -1};
    snprintf(uplink->label, sizeof uplink->label,
             strcmp(host->name, host->address) == 0 ? "%s" : "%s (%s)", host->name, host->address);
    const Vgpu__Hello *hello = hello_request->hello;
    int64_t start = vgpu_now(), deadline = hello_request->deadline;
    int64_t soon = deadline < start + HOST_PATIENCE ? deadline : start + HOST_PATIENCE;
    VGPU_TRY(dial(uplink, context, host, soon, error));
    vgpu_status status = vgpu_tls_handshake(uplink->control.tls, soon);
    if (status == VGPU_OK)
        status = vgpu_control_connection_ask(&uplink->control, VGPU__CONTROL_METHOD__CONTROL_HELLO,
                                             &hello->base, hello->query ? soon : deadline,
                                             &uplink->answer);
    if (status == VGPU_OK && hello_request->program &&
        uplink->answer->descriptor == &vgpu__liveness_check__descriptor)
        status = pass_on_liveness_check(uplink, hello_request);
    if (status != VGPU_OK)
        return diagnose(uplink, options, status, start, error);
    return judge_answer(uplink, hello->query, error);
}

void uplink_drop_answer(struct uplink *uplink)
{
    vgpu_control_connection_free_message(uplink->answer);
    uplink->answer = NULL;
}

void uplink_fini(struct uplink *uplink)
{
    uplink_drop_answer(uplink);
    vgpu_control_connection_fini(&uplink->control);
}
