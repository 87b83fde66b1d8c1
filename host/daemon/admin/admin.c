#include "host/daemon/admin/admin.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <jansson.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "host/daemon/admin/report.h"
#include "host/daemon/session/parking.h"
#include "host/daemon/session/usage.h"

enum {
    REQUEST_MAX = 4096
};

struct vgpu_admin_call {
    TAILQ_ENTRY(vgpu_admin_call) place;
    struct vgpu_admin *admin;
    struct bufferevent *stream;
    int64_t deadline;
    uid_t user;
};

static json_t *show_status(const struct vgpu_admin_call *call, const json_t *request)
{
    (void)request;
    return vgpu_report_status(call->admin->host);
}

static json_t *show_sessions(const struct vgpu_admin_call *call, const json_t *request)
{
    (void)request;
    return vgpu_report_sessions(call->admin->host);
}

/* It reloads changed files first, which is how a command that has written one applies it at once.
 */
static json_t *show_tenants(const struct vgpu_admin_call *call, const json_t *request)
{
    (void)request;
    call->admin->ops->reload(call->admin->argument);
    return vgpu_report_tenants(call->admin->host);
}

static json_t *show_all(const struct vgpu_admin_call *call, const json_t *request)
{
    (void)request;
    vgpu_usage_collect(call->admin->host->sessions);
    return json_pack("{sososo}", "status", vgpu_report_status(call->admin->host), "tenants",
                     vgpu_report_tenants(call->admin->host), "sessions",
                     vgpu_report_sessions(call->admin->host));
}

static bool is_named(const struct vgpu_host_session *session, const json_t *request)
{
    uint64_t number = (uint64_t)json_integer_value(json_object_get(request, "session"));
    const char *tenant = json_string_value(json_object_get(request, "tenant"));
    return session->state < VGPU_SESSION_ENDING &&
           (json_is_true(json_object_get(request, "all")) ||
            (tenant ? strcmp(session->tenant->name, tenant) == 0 : session->number == number));
}

/* Answers with the ids of those that it ended. */
static json_t *kill_sessions(const struct vgpu_admin_call *call, const json_t *request)
{
    char why[64];
    snprintf(why, sizeof why, "the operator (user %u) killed it", call->user);
    json_t *ended = json_array();
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &call->admin->host->sessions->list, place) {
        if (is_named(session, request)) {
            vgpu_session_evict(session, VGPU__REFUSAL__REASON__KILLED, why);
            json_array_append_new(ended, json_integer((json_int_t)session->number));
        }
    }
    return ended;
}

/* Answers with each one's id, and the count of its parkings that shows when this one is done. */
static json_t *park_sessions(const struct vgpu_admin_call *call, const json_t *request)
{
    const struct vgpu_subsystems *host = call->admin->host;
    if (!vgpu_machine_swap(host->machine))
        return json_string(
            vgpu_host_config_has_swap(host->machine->config)
                ? "the host's driver failed the check of parking; `vgpu-host probe` says why"
                : "the host parks nothing; set `swap` in vgpu-host.conf, and restart it");
    vgpu_parking_step(host->sessions);
    json_t *orders = json_array();
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &host->sessions->list, place) {
        struct vgpu_occupant *occupant = &session->occupant;
        if (!is_named(session, request) || !session->seat || session->state < VGPU_SESSION_ACTIVE)
            continue;
        uint64_t parks = occupant->parks - (occupant->phase == VGPU_PHASE_PARKED);
        vgpu_arbiter_force_park(&host->sessions->arbiter, occupant);
        json_array_append_new(orders, json_pack("{sIsI}", "id", (json_int_t)session->number,
                                                "parks", (json_int_t)parks));
    }
    return orders;
}

/* For a command that is about to save a tenant's file, whose settings these are. */
static json_t *check_reserved(const struct vgpu_admin_call *call, const json_t *request)
{
    const char *name = json_string_value(json_object_get(request, "tenant"));
    const json_t *sizes = json_object_get(request, "reserved");
    struct vgpu_tenant_config settings = {.is_enabled = true};
    struct vgpu_error error;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++)
        settings.reserved[i] = (uint64_t)json_integer_value(json_array_get(sizes, i));
    call->admin->ops->reload(call->admin->argument);
    return vgpu_tenants_check_reserved(call->admin->host->tenants, name ? name : "", &settings,
                                       &error) == VGPU_OK
               ? json_null()
               : json_pack("{ss}", "refusal", error.text);
}

/* The command then reads the file itself, once as many flushes were tried as asked for. */
static json_t *flush_usage(const struct vgpu_admin_call *call, const json_t *request)
{
    struct vgpu_sessions *sessions = call->admin->host->sessions;
    char fault[sizeof(struct vgpu_error)];
    if (!json_is_true(json_object_get(request, "only_asks"))) {
        vgpu_usage_collect(sessions);
        vgpu_recorder_flush(sessions->recorder);
    }
    struct vgpu_recorder_state state = vgpu_recorder_state(sessions->recorder);
    vgpu_text_clean(fault, sizeof fault, state.fault.text);
    return json_pack("{ss sI sI ss*}", "file", call->admin->host->machine->config->usage_file,
                     "asked", (json_int_t)state.flushes_asked, "tried",
                     (json_int_t)state.flushes_tried, "error", *fault ? fault : NULL);
}

static json_t *set_draining(const struct vgpu_admin_call *call, const json_t *request)
{
    const struct vgpu_subsystems *host = call->admin->host;
    bool drains = json_is_true(json_object_get(request, "draining"));
    struct vgpu_drain_order order = {
        .message = json_string_value(json_object_get(request, "message")),
        .deadline = json_integer_value(json_object_get(request, "deadline")),
        .lasts = json_is_true(json_object_get(request, "lasts"))};
    struct vgpu_log_field fields[] = {
        {"event", drains ? "drain" : "undrain"}, {"notice", order.message}, {0}};
    if (drains != host->sessions->is_draining || order.message || order.deadline)
        vgpu_log_fields(VGPU_LOG_WARN, fields,
                        "the operator (user %u) has the host %s new sessions", call->user,
                        drains ? "refuse" : "take");
    struct vgpu_error error;
    vgpu_status recorded = drains ? vgpu_drain_begin(host->sessions, &order, &error)
                                  : vgpu_drain_end(host->sessions, &error);
    if (drains)
        vgpu_preforks_dismiss(host->tenants);
    json_t *status = vgpu_report_status(host);
    if (recorded != VGPU_OK) {
        char text[sizeof error.text];
        vgpu_text_clean(text, sizeof text, error.text);
        json_object_set_new(status, "error", json_string(text));
    }
    return status;
}

/* The command then asks for the status, until that counts one more attempt. */
static json_t *begin_upgrade(const struct vgpu_admin_call *call, const json_t *request)
{
    json_t *before = vgpu_report_status(call->admin->host);
    struct vgpu_error error;
    if (call->admin->ops->upgrade(call->admin->argument,
                                  json_string_value(json_object_get(request, "program")),
                                  &error) == VGPU_OK)
        return before;
    json_decref(before);
    return vgpu_report_text(error.text);
}

/* A command that gives a string has failed, and that says why. */
static json_t *answer(const struct vgpu_admin_call *call, const json_t *request)
{
    static const struct {
        const char *name;
        json_t *(*run)(const struct vgpu_admin_call *call, const json_t *request);
    } COMMANDS[] = {{"status", show_status},     {"sessions", show_sessions},
                    {"tenants", show_tenants},   {"top", show_all},
                    {"kill", kill_sessions},     {"drain", set_draining},
                    {"park", park_sessions},     {"usage", flush_usage},
                    {"reserve", check_reserved}, {"upgrade", begin_upgrade}};
    const char *command = json_string_value(json_object_get(request, "command"));
    for (size_t i = 0; command && i < VGPU_COUNT(COMMANDS); i++) {
        if (strcmp(command, COMMANDS[i].name) != 0)
            continue;
        json_t *result = COMMANDS[i].run(call, request);
        return json_pack("{so}", json_is_string(result) ? "error" : "result", result);
    }
    return json_pack("{ss}", "error",
                     "the running host (vgpu " VGPU_VERSION ") has no such command; restart it");
}

static void destroy(struct vgpu_admin_call *call)
{
    TAILQ_REMOVE(&call->admin->calls, call, place);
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
    json_t *reply = answer(call, request);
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

/* One that has gone may have been a worker. Zero is a process outside the daemon's namespace. */
static bool may_be_worker(const struct vgpu_subsystems *host, pid_t pid)
{
    if (pid && kill(pid, 0) != 0 && errno == ESRCH)
        return true;
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &host->sessions->list, place) {
        if (session->worker == pid)
            return true;
    }
    return false;
}

/* The socket's mode says much the same, but a folder's owner can change that by mistake, and
 * workers may run as that user. */
static bool is_operator(const struct vgpu_subsystems *host, int fd, struct ucred *peer)
{
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, peer, &(socklen_t){sizeof *peer}) == 0 &&
           (peer->uid == geteuid() || peer->uid == 0) && !may_be_worker(host, peer->pid);
}

void vgpu_admin_init(struct vgpu_admin *admin, const struct vgpu_subsystems *host,
                     const struct vgpu_admin_ops *ops, void *argument)
{
    *admin = (struct vgpu_admin){.host = host, .ops = ops, .argument = argument};
    TAILQ_INIT(&admin->calls);
}

void vgpu_admin_accept(struct vgpu_admin *admin, int fd)
{
    const struct vgpu_subsystems *host = admin->host;
    struct ucred peer;
    struct vgpu_admin_call *call = is_operator(host, fd, &peer) ? calloc(1, sizeof *call) : NULL;
    if (call)
        call->stream = bufferevent_socket_new(host->machine->events, fd, BEV_OPT_CLOSE_ON_FREE);
    if (!call || !call->stream) {
        free(call);
        close(fd);
        return;
    }
    call->admin = admin;
    call->user = peer.uid;
    call->deadline = vgpu_now() + host->machine->config->handshake_timeout * VGPU_SECOND;
    TAILQ_INSERT_TAIL(&admin->calls, call, place);
    bufferevent_setcb(call->stream, on_input, NULL, on_broken, call);
    bufferevent_enable(call->stream, EV_READ);
}

void vgpu_admin_expire(struct vgpu_admin *admin, int64_t now)
{
    struct vgpu_admin_call *call = TAILQ_FIRST(&admin->calls);
    for (struct vgpu_admin_call *next; call && call->deadline <= now; call = next) {
        next = TAILQ_NEXT(call, place);
        destroy(call);
    }
}
