#include "stub/cli/sidecar/connection.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "stub/client/queue.h"

/* For a new connection to send its request, and for the rest of a frame that has begun. */
#define MESSAGE_TIMEOUT (10 * VGPU_SECOND)
#define FIRST_PAUSE (50 * VGPU_MILLISECOND)
#define LONGEST_PAUSE VGPU_SECOND

struct caller {
    struct placement *placement;
    struct vgpu_control_connection *program;
    struct vgpu_error told; /* why it is in no queue, or empty */
};

static void tell(struct vgpu_control_connection *control, uint16_t method,
                 const ProtobufCMessage *message)
{
    vgpu_status status =
        vgpu_control_connection_send(control, method, message, vgpu_now() + MESSAGE_TIMEOUT);
    if (status != VGPU_OK)
        vgpu_log(VGPU_LOG_TRACE, "a peer left before it was answered: %s",
                 vgpu_status_text(status));
}

static void answer_probe(struct placement *placement, struct vgpu_control_connection *control,
                         const Vgpu__Check *check)
{
    struct verdict verdict = {.is_ready = true, .why = {"the sidecar is serving"}};
    if (check->readiness)
        verdict = placement_check(placement);
    Vgpu__Verdict answer = VGPU__VERDICT__INIT;
    answer.good = verdict.is_ready;
    answer.text = verdict.why.text;
    tell(control, VGPU__CONTROL_METHOD__CONTROL_VERDICT, &answer.base);
}

static void tell_why_it_waits(struct caller *caller, const struct vgpu_error *why)
{
    if (strcmp(caller->told.text, why->text) == 0)
        return;
    caller->told = *why;
    Vgpu__Place place = VGPU__PLACE__INIT;
    place.text = caller->told.text;
    tell(caller->program, VGPU__CONTROL_METHOD__CONTROL_PLACE, &place.base);
}

/* Hosts and Secrets may come later than the program. It stops in time to tell the program why. */
static vgpu_status await_session(struct placement *placement, struct hello_request *hello_request,
                                 struct host_connection *connection, struct host *host,
                                 struct vgpu_error *error)
{
    struct caller *caller = hello_request->argument;
    int64_t patience = hello_request->hello->patience_ms * VGPU_MILLISECOND, margin = patience / 8;
    int64_t deadline = hello_request->deadline =
        vgpu_now() + patience - VGPU_MIN(margin, VGPU_SECOND);
    vgpu_status status = placement_open(placement, hello_request, connection, host, error);
    for (int64_t pause = FIRST_PAUSE; status != VGPU_OK && status != VGPU_DENIED;) {
        if (hello_request->hello->wait_ms)
            tell_why_it_waits(caller, error);
        if (vgpu_now() + 2 * pause >= deadline ||
            vgpu_socket_wait(caller->program->fd, POLLIN, vgpu_now() + pause) != VGPU_TIMEOUT)
            break;
        pause = VGPU_MIN(2 * pause, LONGEST_PAUSE);
        struct vgpu_error latest;
        status = placement_open(placement, hello_request, connection, host, &latest);
        /* An attempt that the deadline cut short says less than the one before. */
        if (status != VGPU_OK && vgpu_now() < deadline)
            *error = latest;
    }
    return status;
}

/* No data passes here. The host learns at once that the program is gone, and the program why the
 * host ended its session. If either connection merely breaks, the session goes on without us. */
static void stand_by(struct vgpu_control_connection *program, struct vgpu_control_connection *host)
{
    struct pollfd watched[] = {{.fd = program->fd, .events = POLLIN},
                               {.fd = host->fd, .events = POLLIN}};
    while (poll(watched, VGPU_COUNT(watched), -1) < 0) {
        if (errno != EINTR)
            return;
    }
    if (watched[0].revents) {
        tell(host, VGPU__CONTROL_METHOD__CONTROL_FAREWELL, NULL);
        return;
    }
    ProtobufCMessage *message = NULL;
    if (vgpu_control_connection_receive(host, vgpu_now() + MESSAGE_TIMEOUT, &message) == VGPU_OK &&
        message->descriptor == &vgpu__refusal__descriptor)
        tell(program, VGPU__CONTROL_METHOD__CONTROL_REFUSAL, message);
    vgpu_control_connection_free_message(message);
}

/* Only the program can see which processes on its machine have exited. */
static vgpu_status relay_liveness_check(const struct hello_request *request,
                                        const ProtobufCMessage *check, ProtobufCMessage **hello)
{
    const struct caller *caller = request->argument;
    return vgpu_control_connection_ask(caller->program,
                                       VGPU__CONTROL_METHOD__CONTROL_LIVENESS_CHECK, check,
                                       request->deadline, hello);
}

/* A program that leaves gives up its place, and so does a pod that can go elsewhere. */
static vgpu_status relay_place(const struct hello_request *request, const ProtobufCMessage *place,
                               int host)
{
    struct caller *caller = request->argument;
    *caller->told.text = '\0';
    tell(caller->program, VGPU__CONTROL_METHOD__CONTROL_PLACE, place);
    struct pollfd watched[] = {{caller->program->fd, POLLIN, 0}, {host, POLLIN, 0}};
    vgpu_status status;
    do {
        int64_t soon = vgpu_now() + VGPU_LOOK_AROUND_INTERVAL;
        status = vgpu_poll(watched, VGPU_COUNT(watched), VGPU_MIN(soon, request->deadline));
        if (status == VGPU_TIMEOUT && placement_has_room_elsewhere(caller->placement))
            return VGPU_CLOSED;
    } while (status == VGPU_TIMEOUT && vgpu_now() < request->deadline);
    VGPU_TRY(status);
    return watched[0].revents ? VGPU_CLOSED : VGPU_OK;
}

static void serve_program(struct placement *placement, struct vgpu_control_connection *program,
                          const Vgpu__Hello *hello)
{
    struct host_connection connection;
    struct host host;
    struct vgpu_error error;
    struct caller caller = {.placement = placement, .program = program};
    struct hello_request hello_request = {.hello = hello,
                                          .check_liveness = relay_liveness_check,
                                          .follow_place = relay_place,
                                          .wait_until =
                                              vgpu_now() + hello->wait_ms * VGPU_MILLISECOND,
                                          .argument = &caller};
    if (await_session(placement, &hello_request, &connection, &host, &error) != VGPU_OK) {
        vgpu_log(VGPU_LOG_WARN, "%.64s got no session: %s", hello->program, error.text);
        Vgpu__Refusal refusal = VGPU__REFUSAL__INIT;
        refusal.text = error.text;
        tell(program, VGPU__CONTROL_METHOD__CONTROL_REFUSAL, &refusal.base);
        return;
    }
    if (hello->query) {
        /* The host's other devices are none of the pod's business. */
        Vgpu__Capacity capacity = VGPU__CAPACITY__INIT;
        const Vgpu__Capacity *whole = (const Vgpu__Capacity *)connection.answer;
        capacity.driver_version = whole->driver_version;
        capacity.drain = whole->drain;
        capacity.session_list = whole->session_list;
        tell(program, VGPU__CONTROL_METHOD__CONTROL_CAPACITY, &capacity.base);
        host_connection_fini(&connection);
        return;
    }
    Vgpu__Welcome welcome = *(const Vgpu__Welcome *)connection.answer;
    welcome.address = host.address;
    tell(program, VGPU__CONTROL_METHOD__CONTROL_WELCOME, &welcome.base);
    host_connection_drop_answer(&connection);
    vgpu_log(VGPU_LOG_TRACE, "%.64s has a session on %s", hello->program, connection.label);
    stand_by(program, &connection.control);
    host_connection_fini(&connection);
}

void connection_serve(struct placement *placement, int fd)
{
    struct vgpu_control_connection control = {.fd = fd};
    ProtobufCMessage *request = NULL;
    int64_t deadline = vgpu_now() + MESSAGE_TIMEOUT;
    vgpu_status status = vgpu_control_connection_trade_marks(&control, deadline);
    if (status == VGPU_OK)
        status = vgpu_control_connection_receive(&control, deadline, &request);
    if (status != VGPU_OK)
        vgpu_log(VGPU_LOG_TRACE, "dropped a connection: %s", vgpu_status_text(status));
    else if (request->descriptor == &vgpu__check__descriptor)
        answer_probe(placement, &control, (const Vgpu__Check *)request);
    else if (request->descriptor == &vgpu__hello__descriptor)
        serve_program(placement, &control, (const Vgpu__Hello *)request);
    vgpu_control_connection_free_message(request);
    vgpu_control_connection_fini(&control);
}
