#include "stub/placement/host_connection.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "auth/credentials.h"
#include "codec/base/socket.h"
#include "codec/wire/frame.h"
#include "stub/client/diagnosis.h"
#include "stub/client/dial.h"

static vgpu_status diagnose(const struct host_connection *connection,
                            const struct vgpu_settings *settings, vgpu_status status, int64_t since,
                            struct vgpu_error *error)
{
    struct vgpu_settings *shown = malloc(sizeof *shown);
    if (!shown)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    *shown = *settings;
    snprintf(shown->host, sizeof shown->host, "%s", connection->label);
    shown->timeout = (unsigned)((vgpu_now() - since + VGPU_SECOND / 2) / VGPU_SECOND);
    status = vgpu_diagnose(connection->control.tls, status, shown, error);
    free(shown);
    return status;
}

static void name(struct host_connection *connection, const struct host *host)
{
    *connection = (struct host_connection){.control.fd = -1};
    snprintf(connection->label, sizeof connection->label,
             strcmp(host->name, host->address) == 0 ? "%s" : "%s (%s)", host->name, host->address);
}

static vgpu_status set_up_tls(struct host_connection *connection, SSL_CTX *context,
                              const struct host *host, struct vgpu_error *error)
{
    struct vgpu_dialer named;
    VGPU_TRY(vgpu_dialer_init(&named, host->name, error));
    connection->control.tls = vgpu_tls_create(context, connection->control.fd);
    if (!connection->control.tls ||
        vgpu_credentials_expect_host(connection->control.tls, named.endpoint.name))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot set up TLS for %s; check VGPU_HOST",
                         connection->label);
    return VGPU_OK;
}

static vgpu_status dial(struct host_connection *connection, SSL_CTX *context,
                        const struct host *host, int64_t deadline, struct vgpu_error *error)
{
    struct vgpu_dialer dialer;
    VGPU_TRY(vgpu_dialer_init(&dialer, host->address, error));
    dialer.host = connection->label;
    VGPU_TRY(vgpu_dial(&dialer, deadline, &connection->control.fd, error));
    return set_up_tls(connection, context, host, error);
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
    name(connection, host);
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
    Vgpu__Hello hello = host_query_hello();
    struct hello_request hello_request = {.hello = &hello, .deadline = deadline};
    return host_connection_init(connection, settings, context, host, &hello_request, error);
}

Vgpu__Hello host_query_hello(void)
{
    Vgpu__Hello hello = VGPU__HELLO__INIT;
    hello.oldest_version = VGPU_PROTOCOL_OLDEST;
    hello.newest_version = VGPU_PROTOCOL_NEWEST;
    hello.release = VGPU_VERSION;
    hello.query = true;
    return hello;
}

static vgpu_status explain_dial(struct host_query *query, int cause)
{
    return vgpu_dial_explain(&(struct vgpu_dialer){.host = query->connection.label}, cause,
                             &query->error);
}

static vgpu_status begin_dial(struct host_query *query, const struct host *host)
{
    struct vgpu_dialer dialer;
    int *fd = &query->connection.control.fd;
    VGPU_TRY(vgpu_dialer_init(&dialer, host->address, &query->error));
    if (dialer.path)
        *fd = vgpu_unix_connect(dialer.path, 0);
    else if (vgpu_dialer_set_address(&dialer, host->address))
        *fd = vgpu_connect_begin((struct sockaddr *)&dialer.address, dialer.address_size);
    else
        errno = EINVAL;
    return *fd < 0 ? explain_dial(query, errno) : VGPU_OK;
}

void host_query_begin(struct host_query *query, SSL_CTX *context, const struct host *host)
{
    name(&query->connection, host);
    query->started = vgpu_now();
    query->events = POLLOUT;
    query->has_asked = false;
    query->input.size = 0;
    query->status = begin_dial(query, host);
    if (query->status == VGPU_OK)
        query->status = set_up_tls(&query->connection, context, host, &query->error);
    query->is_over = query->status != VGPU_OK;
}

static vgpu_status converse(struct host_query *query)
{
    struct vgpu_control_connection *control = &query->connection.control;
    if (!query->has_asked) {
        VGPU_TRY(vgpu_tls_handshake(control->tls, 0));
        query->has_asked = true;
        /* It fits in the socket. A host that has hung up may have said why. */
        vgpu_status sent = vgpu_control_connection_send(
            control, VGPU__CONTROL_METHOD__CONTROL_HELLO, &query->hello.base, 0);
        if (sent != VGPU_CLOSED)
            VGPU_TRY(sent);
    }
    return vgpu_control_connection_read_on(control, &query->input, &query->connection.answer);
}

void host_query_step(struct host_query *query, const struct vgpu_settings *settings)
{
    struct host_connection *connection = &query->connection;
    int cause = 0;
    if (query->events == POLLOUT)
        getsockopt(connection->control.fd, SOL_SOCKET, SO_ERROR, &cause,
                   &(socklen_t){sizeof cause});
    query->events = POLLIN;
    vgpu_status status = cause ? VGPU_CLOSED : converse(query);
    query->is_over = status != VGPU_TIMEOUT;
    if (cause)
        query->status = explain_dial(query, cause);
    else if (status == VGPU_OK)
        query->status = judge_answer(connection, true, &query->error);
    else if (query->is_over)
        query->status = diagnose(connection, settings, status, query->started, &query->error);
}

void host_query_give_up(struct host_query *query, const struct vgpu_settings *settings)
{
    query->is_over = true;
    query->status = query->events == POLLOUT ? explain_dial(query, ETIMEDOUT)
                                             : diagnose(&query->connection, settings, VGPU_TIMEOUT,
                                                        query->started, &query->error);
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
