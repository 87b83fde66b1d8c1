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
    return vgpu_diagnose(uplink->talk.tls, status, &settings, error);
}

static vgpu_status dial(struct uplink *uplink, SSL_CTX *context, const struct site *site,
                        int64_t deadline, struct vgpu_error *error)
{
    struct vgpu_dialer named, dialer;
    VGPU_TRY(vgpu_dialer_init(&named, site->name, error));
    VGPU_TRY(vgpu_dialer_init(&dialer, site->address, error));
    dialer.host = uplink->label;
    VGPU_TRY(vgpu_dial(&dialer, deadline, &uplink->talk.fd, error));
    uplink->talk.tls = vgpu_tls_create(context, uplink->talk.fd);
    if (!uplink->talk.tls || vgpu_credentials_expect_host(uplink->talk.tls, named.endpoint.name))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot set up TLS for %s; check VGPU_HOST",
                         uplink->label);
    return VGPU_OK;
}

/* Only the program can see which of its neighbours have ended. */
static vgpu_status pass_on_roll_call(struct uplink *uplink, const struct errand *errand)
{
    ProtobufCMessage *reply;
    vgpu_status status = vgpu_talk_ask(errand->program, VGPU__CONTROL_METHOD__CONTROL_ROLL_CALL,
                                       uplink->answer, errand->deadline, &reply);
    uplink_drop_answer(uplink);
    Vgpu__Hello hello = *errand->hello;
    if (status == VGPU_OK && reply->descriptor == &vgpu__hello__descriptor)
        hello.departed = ((Vgpu__Hello *)reply)->departed;
    status = hello.departed ? vgpu_talk_ask(&uplink->talk, VGPU__CONTROL_METHOD__CONTROL_HELLO,
                                            &hello.base, errand->deadline, &uplink->answer)
                            : VGPU_CLOSED;
    vgpu_talk_free_message(reply);
    return status;
}

static vgpu_status judge_answer(struct uplink *uplink, bool is_survey, struct vgpu_error *error)
{
    const ProtobufCMessageDescriptor *type = uplink->answer->descriptor;
    if (type == (is_survey ? &vgpu__offer__descriptor : &vgpu__welcome__descriptor))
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
                        SSL_CTX *context, const struct site *site, const struct errand *errand,
                        struct vgpu_error *error)
{
    *uplink = (struct uplink){.talk.fd = -1};
    snprintf(uplink->label, sizeof uplink->label,
             strcmp(site->name, site->address) == 0 ? "%s" : "%s (%s)", site->name, site->address);
    const Vgpu__Hello *hello = errand->hello;
    int64_t start = vgpu_now(), deadline = errand->deadline;
    int64_t soon = deadline < start + HOST_PATIENCE ? deadline : start + HOST_PATIENCE;
    VGPU_TRY(dial(uplink, context, site, soon, error));
    vgpu_status status = vgpu_tls_handshake(uplink->talk.tls, soon);
    if (status == VGPU_OK)
        status = vgpu_talk_ask(&uplink->talk, VGPU__CONTROL_METHOD__CONTROL_HELLO, &hello->base,
                               hello->survey ? soon : deadline, &uplink->answer);
    if (status == VGPU_OK && errand->program &&
        uplink->answer->descriptor == &vgpu__roll_call__descriptor)
        status = pass_on_roll_call(uplink, errand);
    if (status != VGPU_OK)
        return diagnose(uplink, options, status, start, error);
    return judge_answer(uplink, hello->survey, error);
}

void uplink_drop_answer(struct uplink *uplink)
{
    vgpu_talk_free_message(uplink->answer);
    uplink->answer = NULL;
}

void uplink_fini(struct uplink *uplink)
{
    uplink_drop_answer(uplink);
    vgpu_talk_fini(&uplink->talk);
}
