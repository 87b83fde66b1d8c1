#include "stub/cli/sidecar/caller.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"

/* For a caller to say what it wants, and for the rest of a frame that has begun. */
#define SPEECH_PATIENCE (10 * VGPU_SECOND)
#define FIRST_PAUSE (50 * VGPU_MILLISECOND)
#define LONGEST_PAUSE VGPU_SECOND

static void tell(struct vgpu_control_connection *control, uint16_t method,
                 const ProtobufCMessage *message)
{
    vgpu_status status =
        vgpu_control_connection_send(control, method, message, vgpu_now() + SPEECH_PATIENCE);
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

/* Hosts and Secrets may come later than the program. It stops in time to tell the program why. */
static vgpu_status await_session(struct placement *placement, struct hello_request *hello_request,
                                 struct uplink *uplink, struct host *host, struct vgpu_error *error)
{
    int64_t patience = hello_request->hello->patience_ms * VGPU_MILLISECOND, margin = patience / 8;
    int64_t deadline = hello_request->deadline =
        vgpu_now() + patience - (margin < VGPU_SECOND ? margin : VGPU_SECOND);
    vgpu_status status = placement_open(placement, hello_request, uplink, host, error);
    for (int64_t pause = FIRST_PAUSE; status != VGPU_OK && status != VGPU_DENIED;) {
        if (vgpu_now() + 2 * pause >= deadline ||
            vgpu_socket_wait(hello_request->program->fd, POLLIN, vgpu_now() + pause) !=
                VGPU_TIMEOUT)
            break;
        pause = 2 * pause < LONGEST_PAUSE ? 2 * pause : LONGEST_PAUSE;
        struct vgpu_error latest;
        status = placement_open(placement, hello_request, uplink, host, &latest);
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
    ProtobufCMessage *word = NULL;
    if (vgpu_control_connection_receive(host, vgpu_now() + SPEECH_PATIENCE, &word) == VGPU_OK &&
        word->descriptor == &vgpu__refusal__descriptor)
        tell(program, VGPU__CONTROL_METHOD__CONTROL_REFUSAL, word);
    vgpu_control_connection_free_message(word);
}

static void serve_program(struct placement *placement, struct vgpu_control_connection *program,
                          const Vgpu__Hello *hello)
{
    struct uplink uplink;
    struct host host;
    struct vgpu_error error;
    struct hello_request hello_request = {.hello = hello, .program = program};
    if (await_session(placement, &hello_request, &uplink, &host, &error) != VGPU_OK) {
        vgpu_log(VGPU_LOG_WARN, "%.64s got no session: %s", hello->program, error.text);
        Vgpu__Refusal refusal = VGPU__REFUSAL__INIT;
        refusal.text = error.text;
        tell(program, VGPU__CONTROL_METHOD__CONTROL_REFUSAL, &refusal.base);
        return;
    }
    Vgpu__Welcome welcome = *(const Vgpu__Welcome *)uplink.answer;
    welcome.address = host.address;
    tell(program, VGPU__CONTROL_METHOD__CONTROL_WELCOME, &welcome.base);
    uplink_drop_answer(&uplink);
    vgpu_log(VGPU_LOG_TRACE, "%.64s has a session on %s", hello->program, uplink.label);
    stand_by(program, &uplink.control);
    uplink_fini(&uplink);
}

void caller_serve(struct placement *placement, int fd)
{
    struct vgpu_control_connection control = {.fd = fd};
    ProtobufCMessage *request = NULL;
    int64_t deadline = vgpu_now() + SPEECH_PATIENCE;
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
