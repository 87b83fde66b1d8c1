#include "stub/client/hello.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/text.h"
#include "stub/client/identity.h"
#include "stub/client/queue.h"
#include "stub/client/target.h"

static uint32_t wait_left_ms(const struct vgpu_connect_request *request)
{
    return request->wait ? vgpu_milliseconds_until(request->wait->until) : 0;
}

static vgpu_status ask(struct vgpu_control_connection *control,
                       const struct vgpu_connect_request *request, Vgpu__LivenessCheck *departed,
                       int64_t deadline, ProtobufCMessage **answer)
{
    Vgpu__Window windows[VGPU_WINDOW_OFFER_MAX], *each[VGPU_WINDOW_OFFER_MAX];
    Vgpu__Hello hello = VGPU__HELLO__INIT;
    for (size_t i = 0; i < request->window_count && i < VGPU_WINDOW_OFFER_MAX; i++) {
        vgpu__window__init(&windows[i]);
        windows[i].start = request->windows[i].base;
        windows[i].size = request->windows[i].size;
        each[hello.n_windows++] = &windows[i];
    }
    char program[NAME_MAX + 1];
    vgpu_text_clean(program, sizeof program, program_invocation_short_name);
    hello.windows = each;
    hello.oldest_version = VGPU_PROTOCOL_OLDEST;
    hello.newest_version = VGPU_PROTOCOL_NEWEST;
    hello.program = program;
    hello.pid = (uint32_t)getpid();
    hello.release = VGPU_VERSION;
    hello.host_index = request->host_index;
    hello.query = request->is_query;
    hello.session_query = (Vgpu__SessionQuery *)request->session_query;
    hello.monitor = request->monitor;
    hello.wants_ucx = request->settings->transport == VGPU__TRANSPORT__TRANSPORT_UCX;
    hello.asks_last_end = request->asks_last_end;
    struct vgpu_process_identity identity;
    vgpu_process_identify(&identity);
    hello.machine = identity.machine;
    hello.started = identity.started;
    hello.departed = departed;
    hello.wait_ms = wait_left_ms(request);
    struct vgpu_target *target = request->settings->target;
    if (target) {
        hello.devices = target->devices;
        hello.n_devices = target->device_count;
        hello.ends_hold = target->hold;
    }
    /* A sidecar also spends the wait on looking for a host that could queue it. */
    if (!control->tls)
        deadline += hello.wait_ms * VGPU_MILLISECOND;
    int64_t left = deadline - vgpu_now();
    hello.patience_ms = !control->tls && left > 0 ? (uint32_t)(left / VGPU_MILLISECOND) : 0;
    return vgpu_control_connection_ask(control, VGPU__CONTROL_METHOD__CONTROL_HELLO, &hello.base,
                                       deadline, answer);
}

/* Answers the LivenessCheck in `answer` with another Hello, and puts the reply in its place. */
static vgpu_status answer_liveness_check(struct vgpu_control_connection *control,
                                         const struct vgpu_connect_request *request,
                                         int64_t deadline, ProtobufCMessage **answer)
{
    Vgpu__LivenessCheck *check = (Vgpu__LivenessCheck *)*answer;
    Vgpu__LivenessCheck departed = VGPU__LIVENESS_CHECK__INIT;
    departed.processes = check->processes;
    for (size_t i = 0; i < check->n_processes; i++) {
        Vgpu__Process *process = check->processes[i];
        if (!vgpu_process_has_ended(process->pid, process->started))
            continue;
        check->processes[i] = check->processes[departed.n_processes];
        check->processes[departed.n_processes++] = process;
    }
    vgpu_status status = ask(control, request, &departed, deadline, answer);
    vgpu_control_connection_free_message(&check->base);
    return status;
}

static bool was_requested(const struct vgpu_connect_request *request, struct vgpu_window window)
{
    for (size_t i = 0; i < request->window_count; i++) {
        if (request->windows[i].base == window.base && request->windows[i].size == window.size)
            return true;
    }
    return false;
}

static vgpu_status take_welcome(struct vgpu_control *control, const Vgpu__Welcome *welcome,
                                const struct vgpu_connect_request *request)
{
    if (welcome->window && welcome->window->size)
        control->window = (struct vgpu_window){welcome->window->start, welcome->window->size};
    if (welcome->version < VGPU_PROTOCOL_OLDEST || welcome->version > VGPU_PROTOCOL_NEWEST ||
        welcome->session_id.len != sizeof control->session_id ||
        welcome->session_key.len != sizeof control->key.bytes ||
        welcome->liveness_socket.len != sizeof control->liveness_socket_secret ||
        (control->window.size && !was_requested(request, control->window)))
        return VGPU_PROTOCOL;
    control->version = welcome->version;
    for (size_t i = 0; i < welcome->n_transports; i++)
        control->transports |=
            (unsigned)welcome->transports[i] < 32 ? 1U << welcome->transports[i] : 0;
    memcpy(control->session_id, welcome->session_id.data, sizeof control->session_id);
    memcpy(control->key.bytes, welcome->session_key.data, sizeof control->key.bytes);
    snprintf(control->socket_path, sizeof control->socket_path, "%s", welcome->socket_path);
    snprintf(control->address, sizeof control->address, "%s", welcome->address);
    vgpu_text_clean(control->tenant, sizeof control->tenant, welcome->tenant);
    vgpu_text_clean(control->release, sizeof control->release, welcome->release);
    control->grace = welcome->grace_seconds;
    control->silence = welcome->silence_seconds;
    memcpy(control->liveness_socket_secret, welcome->liveness_socket.data,
           sizeof control->liveness_socket_secret);
    const Vgpu__SessionEnd *end = welcome->last_end;
    if (end)
        vgpu_explain(&control->last_end, "%s (process %u, at %s) ended %" PRIu64 " s ago: %s",
                     end->program, end->pid, end->client, end->seconds_ago, end->why);
    return VGPU_OK;
}

/* Explains a refusal, which is VGPU_DENIED, and no other failure. */
static vgpu_status take_answer(struct vgpu_control *control, ProtobufCMessage *answer,
                               const struct vgpu_connect_request *request, struct vgpu_error *error)
{
    struct vgpu_target *target = request->settings->target;
    if (target && answer->descriptor == &vgpu__refusal__descriptor)
        target->reason = ((const Vgpu__Refusal *)answer)->reason;
    else if (target)
        target->was_admitted = answer->descriptor == &vgpu__welcome__descriptor;
    if (answer->descriptor == &vgpu__refusal__descriptor)
        return vgpu_fail(error, VGPU_DENIED,
                         control->connection.tls ? "the host at %s refused the session: %s"
                                                 : "the sidecar at %s got no session: %s",
                         request->settings->host, ((const Vgpu__Refusal *)answer)->text);
    if (request->session_query && answer->descriptor == &vgpu__capacity__descriptor) {
        control->capacity = (Vgpu__Capacity *)answer;
        return control->capacity->session_list ? VGPU_OK : VGPU_PROTOCOL;
    }
    if (request->is_query && answer->descriptor == &vgpu__capacity__descriptor) {
        control->driver_version = ((const Vgpu__Capacity *)answer)->driver_version;
        return control->driver_version ? VGPU_OK : VGPU_PROTOCOL;
    }
    if (request->is_query || answer->descriptor != &vgpu__welcome__descriptor)
        return VGPU_PROTOCOL;
    return take_welcome(control, (const Vgpu__Welcome *)answer, request);
}

vgpu_status vgpu_say_hello(struct vgpu_control *control, const struct vgpu_connect_request *request,
                           int64_t deadline, bool *was_refused, struct vgpu_error *error)
{
    ProtobufCMessage *answer;
    vgpu_status status = ask(&control->connection, request, NULL, deadline, &answer);
    *was_refused = false;
    /* A sidecar may try several hosts, and each may send a liveness check or queue the program. */
    while (status == VGPU_OK && (vgpu_now() < deadline || wait_left_ms(request))) {
        if (answer->descriptor == &vgpu__liveness_check__descriptor) {
            status = answer_liveness_check(&control->connection, request, deadline, &answer);
        } else if (answer->descriptor == &vgpu__place__descriptor && request->wait) {
            status = vgpu_wait_in_queue(request->wait, request->settings, &control->connection,
                                        &answer, error);
            *was_refused = status == VGPU_DENIED;
            deadline = vgpu_now() + request->settings->timeout * VGPU_SECOND;
        } else {
            break;
        }
    }
    if (status == VGPU_OK) {
        if (request->wait)
            request->wait->is_over = true;
        status = take_answer(control, answer, request, error);
        *was_refused = status == VGPU_DENIED;
    }
    if (!control->capacity)
        vgpu_control_connection_free_message(answer);
    return status;
}
