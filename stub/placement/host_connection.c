#include "stub/placement/host_connection.h"

#include <stdio.h>
#include <string.h>

#include "auth/credentials.h"
#include "codec/wire/frame.h"
#include "stub/client/diagnosis.h"
#include "stub/client/dial.h"

static vgpu_status diagnose(const struct host_connection *connection,
                            const struct vgpu_settings *settings, vgpu_status status, int64_t since,
                            struct vgpu_error *error)
{
    struct vgpu_settings shown = *settings;
    snprintf(shown.host, sizeof shown.host, "%s", connection->label);
    shown.timeout = (unsigned)((vgpu_now() - since + VGPU_SECOND / 2) / VGPU_SECOND);
    return vgpu_diagnose(connection->control.tls, status, &shown, error);
}

static vgpu_status dial(struct host_connection *connection, SSL_CTX *context,
                        const struct host *host, int64_t deadline, struct vgpu_error *error)
{
    struct vgpu_dialer named, dialer;
    VGPU_TRY(vgpu_dialer_init(&named, host->name, error));
    VGPU_TRY(vgpu_dialer_init(&dialer, host->address, error));
    dialer.host = connection->label;
    VGPU_TRY(vgpu_dial(&dialer, deadline, &connection->control.fd, error));
    connection->control.tls = vgpu_tls_create(context, connection->control.fd);
    if (!connection->control.tls ||
        vgpu_credentials_expect_host(connection->control.tls, named.endpoint.name))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot set up TLS for %s; check VGPU_HOST",
                         connection->label);
    return VGPU_OK;
}

static vgpu_status answer_liveness_check(struct host_connection *connection,
                                         const struct hello_request *hello_request)
{
    ProtobufCMessage *reply;
    vgpu_status status = hello_request->check_liveness(hello_request, connection->answer, &reply);
    host_connection_drop_answer(connection);
    Vgpu__Hello hello = *hello_request->hello;
    if (status == VGPU_OK && reply->descriptor == &vgpu__hello__descriptor)
        hello.departed = ((Vgpu__Hello *)reply)->departed;
    status =
        hello.departed
            ? vgpu_control_connection_ask(&connection->control, VGPU__CONTROL_METHOD__CONTROL_HELLO,
                                          &hello.base, hello_request->deadline, &connection->answer)
            : VGPU_CLOSED;
    vgpu_control_connection_free_message(reply);
    return status;
}

/* Another host may have room, so it does not wait out a drain here. */
static vgpu_status wait_in_queue(struct host_connection *connection,
                                 const struct hello_request *request)
{
    while (connection->answer->descriptor == &vgpu__place__descriptor &&
           ((Vgpu__Place *)connection->answer)->reason != VGPU__REFUSAL__REASON__DRAINING) {
        VGPU_TRY(request->follow_place(request, connection->answer, connection->control.fd));
        host_connection_drop_answer(connection);
        VGPU_TRY(vgpu_control_connection_receive(&connection->control, request->deadline,
                                                 &connection->answer));
    }
    return VGPU_OK;
}

static vgpu_status judge_answer(struct host_connection *connection, bool is_query,
                                struct vgpu_error *error)
{
    const ProtobufCMessageDescriptor *type = connection->answer->descriptor;
    if (type == (is_query ? &vgpu__capacity__descriptor : &vgpu__welcome__descriptor))
        return VGPU_OK;
    if (type != &vgpu__refusal__descriptor && type != &vgpu__place__descriptor)
        return vgpu_fail(error, VGPU_PROTOCOL,
                         "%s does not answer as a vgpu host does; check VGPU_HOST",
                         connection->label);
    const Vgpu__Refusal *refusal = (const Vgpu__Refusal *)connection->answer;
    const Vgpu__Place *place = (const Vgpu__Place *)connection->answer;
    bool is_refusal = type == &vgpu__refusal__descriptor;
    connection->was_refused = true;
    connection->reason = is_refusal ? refusal->reason : place->reason;
    return vgpu_fail(error, VGPU_DENIED, "the host at %s refused: %s", connection->label,
                     is_refusal ? refusal->text : place->text);
}

vgpu_status host_connection_init(struct host_connection *connection,
                                 const struct vgpu_settings *settings, SSL_CTX *context,
                                 const struct host *host, const struct hello_request *hello_request,
                                 struct vgpu_error *error)
{
    *connection = (struct host_connection){.control.fd = -1};
    snprintf(connection->label, sizeof connection->label,
             strcmp(host->name, host->address) == 0 ? "%s" : "%s (%s)", host->name, host->address);
    const Vgpu__Hello *hello = hello_request->hello;
    int64_t start = vgpu_now(), deadline = hello_request->deadline;
    int64_t soon = deadline < start + HOST_TIMEOUT ? deadline : start + HOST_TIMEOUT;
    VGPU_TRY(dial(connection, context, host, soon, error));
    vgpu_status status = vgpu_tls_handshake(connection->control.tls, soon);
    if (status == VGPU_OK)
        status = vgpu_control_connection_ask(&connection->control,
                                             VGPU__CONTROL_METHOD__CONTROL_HELLO, &hello->base,
                                             hello->query ? soon : deadline, &connection->answer);
    if (status == VGPU_OK && hello_request->check_liveness &&
        connection->answer->descriptor == &vgpu__liveness_check__descriptor)
        status = answer_liveness_check(connection, hello_request);
    if (status == VGPU_OK && hello_request->follow_place)
        status = wait_in_queue(connection, hello_request);
    if (status != VGPU_OK)
        return diagnose(connection, settings, status, start, error);
    return judge_answer(connection, hello->query, error);
}

vgpu_status host_connection_query(struct host_connection *connection,
                                  const struct vgpu_settings *settings, SSL_CTX *context,
                                  const struct host *host, int64_t deadline,
                                  struct vgpu_error *error)
{
    Vgpu__Hello hello = VGPU__HELLO__INIT;
    hello.oldest_version = VGPU_PROTOCOL_OLDEST;
    hello.newest_version = VGPU_PROTOCOL_NEWEST;
    hello.release = VGPU_VERSION;
    hello.query = true;
    struct hello_request hello_request = {.hello = &hello, .deadline = deadline};
    return host_connection_init(connection, settings, context, host, &hello_request, error);
}

void host_connection_drop_answer(struct host_connection *connection)
{
    vgpu_control_connection_free_message(connection->answer);
    connection->answer = NULL;
}

void host_connection_fini(struct host_connection *connection)
{
    host_connection_drop_answer(connection);
    vgpu_control_connection_fini(&connection->control);
}
