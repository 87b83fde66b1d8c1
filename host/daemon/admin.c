#include "host/daemon/admin.h"

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <jansson.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/text.h"
#include "host/daemon/session.h"

enum {
    REQUEST_MAX = 4096
};

struct vgpu_admin_call {
    TAILQ_ENTRY(vgpu_admin_call) place;
    struct vgpu_daemon *daemon;
    struct bufferevent *stream;
    int64_t deadline;
};

static json_t *clean_string(const char *text)
{
    char clean[PATH_MAX];
    vgpu_text_clean(clean, sizeof clean, text);
    return json_string(clean);
}

static json_int_t seconds_since(int64_t start)
{
    return (vgpu_now() - start) / VGPU_SECOND;
}

static json_t *report_status(const struct vgpu_daemon *daemon)
{
    json_t *devices = json_array();
    for (size_t i = 0; i < daemon->driver->n_devices; i++)
        json_array_append_new(devices, clean_string(daemon->driver->devices[i]));
    json_t *status = json_object();
    json_object_set_new(status, "serving", json_true());
    json_object_set_new(status, "release", json_string(VGPU_VERSION));
    json_object_set_new(status, "pid", json_integer(getpid()));
    json_object_set_new(status, "uptime_seconds", json_integer(seconds_since(daemon->started)));
    json_object_set_new(status, "listen", json_string(daemon->address));
    json_object_set_new(status, "socket", clean_string(daemon->config->socket));
    json_object_set_new(status, "driver", clean_string(daemon->config->driver));
    json_object_set_new(status, "driver_version", json_integer(daemon->driver->driver_version));
    json_object_set_new(status, "devices", devices);
    json_object_set_new(status, "sessions", json_integer(daemon->session_count));
    json_object_set_new(status, "max_sessions", json_integer(daemon->config->max_sessions));
    json_object_set_new(status, "sessions_started",
                        json_integer((json_int_t)daemon->sessions_started));
    json_object_set_new(status, "workers", json_integer(daemon->worker_count));
    json_object_set_new(status, "spare_worker_pid",
                        daemon->spare.pid ? json_integer(daemon->spare.pid) : json_null());
    json_object_set_new(status, "handshakes", json_integer(daemon->stranger_count));
    return status;
}

static json_t *report_session(const struct vgpu_host_session *session)
{
    static const char *const STATES[] = {
        [VGPU_SESSION_STARTING] = "starting", [VGPU_SESSION_ATTACHING] = "attaching",
        [VGPU_SESSION_ACTIVE] = "active",     [VGPU_SESSION_ENDING] = "ending",
        [VGPU_SESSION_KILLED] = "ending",
    };
    const char *transport = vgpu_session_transport(session);
    json_t *row = json_object();
    json_object_set_new(row, "id", json_integer((json_int_t)session->number));
    json_object_set_new(row, "tenant", json_string(session->tenant));
    json_object_set_new(row, "state", json_string(STATES[session->state]));
    json_object_set_new(row, "transport", transport ? json_string(transport) : json_null());
    json_object_set_new(row, "age_seconds", json_integer(seconds_since(session->started)));
    json_object_set_new(row, "worker_pid", json_integer(session->worker));
    json_object_set_new(row, "client", json_string(session->address));
    json_object_set_new(row, "client_pid", json_integer(session->client_pid));
    json_object_set_new(row, "program", json_string(session->program));
    return row;
}

static json_t *report_sessions(const struct vgpu_daemon *daemon)
{
    json_t *rows = json_array();
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &daemon->sessions, place)
        json_array_append_new(rows, report_session(session));
    return rows;
}

static json_t *answer(const struct vgpu_daemon *daemon, const json_t *request)
{
    static const struct {
        const char *name;
        json_t *(*run)(const struct vgpu_daemon *daemon);
    } COMMANDS[] = {{"status", report_status}, {"sessions", report_sessions}};
    const char *command = json_string_value(json_object_get(request, "command"));
    for (size_t i = 0; command && i < VGPU_COUNT(COMMANDS); i++) {
        if (strcmp(command, COMMANDS[i].name) == 0)
            return json_pack("{so}", "result", COMMANDS[i].run(daemon));
    }
    return json_pack("{ss}", "error",
                     "the running host (vgpu " VGPU_VERSION ") has no such command; restart it");
}

static void destroy(struct vgpu_admin_call *call)
{
    TAILQ_REMOVE(&call->daemon->admin_calls, call, place);
    bufferevent_free(call->stream);
    free(call);
}

static void on_written(struct bufferevent *stream, void *call)
{
    (void)stream;
    destroy(call);
}

static void on_broken(struct bufferevent *stream, short what, void *call)
{
    (void)stream, (void)what;
    destroy(call);
}

static void on_input(struct bufferevent *stream, void *argument)
{
    struct vgpu_admin_call *call = argument;
    struct evbuffer *input = bufferevent_get_input(stream);
    char *line = evbuffer_readln(input, NULL, EVBUFFER_EOL_LF);
    if (!line && evbuffer_get_length(input) < REQUEST_MAX)
        return;
    json_t *request = line ? json_loads(line, 0, NULL) : NULL;
    json_t *reply = answer(call->daemon, request);
    char *text = json_dumps(reply, JSON_COMPACT);
    bufferevent_disable(stream, EV_READ);
    bufferevent_setcb(stream, NULL, on_written, on_broken, call);
    if (!text || bufferevent_write(stream, text, strlen(text)) != 0)
        destroy(call);
    free(text);
    json_decref(reply);
    json_decref(request);
    free(line);
}

/* The socket's mode says the same, but a folder's owner can change that by mistake. */
static bool is_operator(int fd)
{
    struct ucred caller;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof caller}) == 0 &&
           (caller.uid == geteuid() || caller.uid == 0);
}

void vgpu_admin_accept(struct vgpu_daemon *daemon, int fd)
{
    struct vgpu_admin_call *call = is_operator(fd) ? calloc(1, sizeof *call) : NULL;
    if (call)
        call->stream = bufferevent_socket_new(daemon->events, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!call || !call->stream) {
        free(call);
        close(fd);
        return;
    }
    call->daemon = daemon;
    call->deadline = vgpu_now() + daemon->config->handshake_timeout * VGPU_SECOND;
    TAILQ_INSERT_TAIL(&daemon->admin_calls, call, place);
    bufferevent_setcb(call->stream, on_input, NULL, on_broken, call);
    bufferevent_enable(call->stream, EV_READ);
}

void vgpu_admin_expire(struct vgpu_daemon *daemon, int64_t now)
{
    struct vgpu_admin_call *call = TAILQ_FIRST(&daemon->admin_calls);
    for (struct vgpu_admin_call *next; call && call->deadline <= now; call = next) {
        next = TAILQ_NEXT(call, place);
        destroy(call);
    }
}
