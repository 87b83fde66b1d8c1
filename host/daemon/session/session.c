#include "host/daemon/session/session.h"

#include <inttypes.h>
#include <openssl/rand.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/text.h"
#include "codec/transport/names.h"
#include "host/common/worker_ipc.h"
#include "host/daemon/session/audit.h"
#include "host/daemon/session/dialer.h"
#include "host/daemon/session/parking.h"
#include "host/daemon/tenant/spawn_arguments.h"

enum {
    MONITOR_GRACE = 2 /* seconds; it holds nothing, and its client can as well start another */
};

static void collect_usage(struct vgpu_sessions *sessions)
{
    if (sessions->collect_usage)
        sessions->collect_usage(sessions);
}

static void enter(struct vgpu_host_session *session, enum vgpu_session_state state,
                  unsigned seconds)
{
    session->state = state;
    session->deadline = seconds ? vgpu_now() + seconds * VGPU_SECOND : VGPU_NEVER;
}

/* `step` is 1 or -1. */
static void count(const struct vgpu_host_session *session, int step)
{
    struct vgpu_tenant *tenant = session->tenant;
    *(session->is_monitor ? &tenant->monitor_count : &tenant->session_count) += (unsigned)step;
    *(session->is_monitor ? &session->all->monitor_count : &session->all->session_count) +=
        (unsigned)step;
}

static void begin_ending(struct vgpu_host_session *session)
{
    if (session->connection)
        session->all->connection_ops->destroy(session->connection);
    if (session->liveness_socket)
        session->all->connection_ops->destroy(session->liveness_socket);
    session->connection = session->liveness_socket = NULL;
    if (session->ipc_readable)
        event_free(session->ipc_readable);
    session->ipc_readable = NULL;
    vgpu_close(&session->ipc);
    vgpu_ipc_exporter_fini(&session->exporter);
    vgpu_link_dialers_cancel(session);
    count(session, -1);
    if (session->seat) {
        session->tenant->account->leaving++;
        vgpu_arbiter_note_end(&session->occupant, vgpu_now());
    }
    enter(session, VGPU_SESSION_ENDING, session->machine->config->stop_timeout);
}

static void record_end(const struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                       const char *why)
{
    if (session->is_monitor)
        return;
    struct vgpu_history_entry entry = {
        .when = vgpu_now(), .reason = reason, .client = session->client};
    memcpy(entry.id, session->id, sizeof entry.id);
    memcpy(entry.tenant, session->tenant->name, sizeof entry.tenant);
    memcpy(entry.serial, session->serial, sizeof entry.serial);
    snprintf(entry.why, sizeof entry.why, "%s", why);
    vgpu_history_record(&session->all->history, &entry);
}

static void conclude(struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                     const char *why, bool tells)
{
    record_end(session, reason, why);
    if (tells && session->connection) {
        session->all->connection_ops->dismiss(session->connection, reason, why);
        session->connection = NULL;
    }
    begin_ending(session);
}

static void end(struct vgpu_host_session *session, enum vgpu_log_level level, const char *why,
                bool tells)
{
    if (session->state >= VGPU_SESSION_ENDING)
        return;
    collect_usage(session->all);
    vgpu_audit_end(level, "end", session, why);
    conclude(session, VGPU__REFUSAL__REASON__OTHER, why,
             tells && session->state >= VGPU_SESSION_ACTIVE);
}

void vgpu_session_end(struct vgpu_host_session *session, const char *why)
{
    end(session, VGPU_LOG_INFO, why, false);
}

void vgpu_session_evict(struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                        const char *why)
{
    if (session->state >= VGPU_SESSION_ENDING)
        return;
    collect_usage(session->all);
    vgpu_audit_end(VGPU_LOG_WARN, "kill", session, why);
    conclude(session, reason, why, true);
}

void vgpu_session_kill_worker(struct vgpu_host_session *session)
{
    kill(session->worker, SIGKILL);
    enter(session, VGPU_SESSION_KILLED, 0);
}

static void lose_worker(struct vgpu_host_session *session)
{
    session->awaits_verdict |= session->state < VGPU_SESSION_ENDING;
    end(session, VGPU_LOG_INFO, "its worker exited", true);
}

void vgpu_session_lose_control(struct vgpu_host_session *session)
{
    if (session->state < VGPU_SESSION_ACTIVE) {
        vgpu_session_end(session, VGPU_CLIENT_LEFT);
        return;
    }
    session->all->connection_ops->destroy(session->connection);
    session->connection = NULL;
}

bool vgpu_session_may_use(const struct vgpu_host_session *session, uint32_t transport)
{
    return session->tenant->settings.transports >> transport & 1;
}

bool vgpu_session_may_link(const struct vgpu_host_session *session)
{
    return session->machine->config->host_links && !session->is_monitor &&
           vgpu_session_may_use(session, VGPU__TRANSPORT__TRANSPORT_TLS);
}

static void fail_start(struct vgpu_host_session *session, const char *cause)
{
    struct vgpu_error error;
    vgpu_explain(&error, "its GPU driver failed: %s; have the operator run `vgpu-host probe`",
                 cause);
    session->all->connection_ops->refuse(session->connection, VGPU__REFUSAL__REASON__DRIVER,
                                         error.text);
    session->connection = NULL;
    vgpu_session_end(session, "it could not start");
}

static unsigned grace_of(const struct vgpu_host_session *session)
{
    unsigned grace = session->tenant->settings.grace;
    return session->is_monitor && grace > MONITOR_GRACE ? MONITOR_GRACE : grace;
}

static Vgpu__SessionEnd *describe_last_end(const struct vgpu_host_session *session,
                                           Vgpu__SessionEnd *out)
{
    const struct vgpu_history_entry *last =
        session->asks_last_end
            ? vgpu_history_previous(&session->all->history, session->tenant->name, session->serial,
                                    &session->client)
            : NULL;
    if (!last)
        return NULL;
    vgpu__session_end__init(out);
    out->program = (char *)last->client.program;
    out->pid = last->client.pid;
    out->client = (char *)last->client.address;
    out->seconds_ago = (uint64_t)((vgpu_now() - last->when) / VGPU_SECOND);
    out->why = (char *)last->why;
    return out;
}

static void welcome(struct vgpu_host_session *session, const Vgpu__WorkerReady *ready)
{
    if (*ready->error) {
        fail_start(session, ready->error);
        return;
    }
    Vgpu__Welcome message = VGPU__WELCOME__INIT;
    message.version = session->version;
    message.session_id = (ProtobufCBinaryData){sizeof session->id, session->id};
    message.session_key = (ProtobufCBinaryData){sizeof session->key.bytes, session->key.bytes};
    message.window = ready->window;
    message.socket_path = (char *)session->machine->config->socket;
    message.tenant = session->tenant->name;
    Vgpu__Transport transports[VGPU_TRANSPORT_LAST];
    message.transports = transports;
    for (uint32_t i = VGPU__TRANSPORT__TRANSPORT_SHM; i <= VGPU_COUNT(transports); i++) {
        if (vgpu_session_may_use(session, i))
            transports[message.n_transports++] = (Vgpu__Transport)i;
    }
    message.release = VGPU_VERSION;

    message.grace_seconds = session->grace = grace_of(session);
    message.silence_seconds = session->machine->config->peer_timeout;
    message.liveness_socket = (ProtobufCBinaryData){sizeof session->liveness_socket_secret,
                                                    session->liveness_socket_secret};
    Vgpu__SessionEnd last;
    message.last_end = describe_last_end(session, &last);
    if (session->all->connection_ops->send(session->connection,
                                           VGPU__CONTROL_METHOD__CONTROL_WELCOME, &message.base))
        vgpu_session_end(session, VGPU_CLIENT_LEFT);
    else
        enter(session, VGPU_SESSION_ATTACHING, session->machine->config->handshake_timeout);
    explicit_bzero(&session->key, sizeof session->key);
}

static void attach(struct vgpu_host_session *session, const Vgpu__WorkerAttached *attached)
{
    session->transport = attached->transport;
    enter(session, VGPU_SESSION_ACTIVE, 0);
    session->active_at = vgpu_now();
    vgpu_audit_session(VGPU_LOG_INFO, "attach", session, "its channel is open");
    vgpu_drain_tell_newcomer(session);
    if (!session->is_monitor && !session->has_ucx && !session->all->is_draining)
        vgpu_prefork_replenish(session->tenant);
}

static void end_grace(struct vgpu_host_session *session)
{
    char why[96];
    snprintf(why, sizeof why, "its connection broke, and the grace period of %u s passed",
             session->grace);
    end(session, VGPU_LOG_WARN, why, true);
}

static void follow_connection(struct vgpu_host_session *session, const Vgpu__WorkerConnected *news)
{
    if (news->is_up && session->state == VGPU_SESSION_SUSPENDED) {
        enter(session, VGPU_SESSION_ACTIVE, 0);
        session->resume_count++;
        session->all->resumes++;
        vgpu_audit_session(VGPU_LOG_INFO, "resume", session, "its client is back");
    } else if (!news->is_up && session->state == VGPU_SESSION_ACTIVE && !session->grace) {
        end_grace(session);
    } else if (!news->is_up && session->state == VGPU_SESSION_ACTIVE) {
        enter(session, VGPU_SESSION_SUSPENDED, session->grace);
        vgpu_audit_session(VGPU_LOG_INFO, "suspend", session, "its connection broke");
    }
}

/* False once the IPC socket is empty. A worker runs tenants' code, so each message is checked
 * against the session's state. */
static bool read_ipc(struct vgpu_host_session *session)
{
    struct vgpu_worker_ipc_message message;
    vgpu_status status = vgpu_worker_ipc_receive(session->ipc, 0, &message);
    if (status == VGPU_TIMEOUT)
        return false;
    bool starting = session->state == VGPU_SESSION_STARTING;
    uint16_t method = status == VGPU_OK ? message.method : VGPU__CONTROL_METHOD__CONTROL_NONE;
    if (starting && method == VGPU__CONTROL_METHOD__CONTROL_WORKER_READY)
        welcome(session, (const Vgpu__WorkerReady *)message.body);
    else if (starting)
        fail_start(session, "the worker died while loading it");
    else if (session->state == VGPU_SESSION_ATTACHING &&
             method == VGPU__CONTROL_METHOD__CONTROL_WORKER_ATTACHED)
        attach(session, (const Vgpu__WorkerAttached *)message.body);
    else if (method == VGPU__CONTROL_METHOD__CONTROL_WORKER_DEMAND)
        vgpu_time_slices_step(&session->all->tenants->time_slices);
    else if (method == VGPU__CONTROL_METHOD__CONTROL_WORKER_ROOM)
        vgpu_parking_step(session->all);
    else if (method == VGPU__CONTROL_METHOD__CONTROL_WORKER_CONNECTED)
        follow_connection(session, (const Vgpu__WorkerConnected *)message.body);
    else if (method == VGPU__CONTROL_METHOD__CONTROL_WORKER_DIAL)
        vgpu_link_dialer_start(session, (const Vgpu__WorkerDial *)message.body);
    else if (status == VGPU_CLOSED)
        lose_worker(session);
    else if (method != VGPU__CONTROL_METHOD__CONTROL_WORKER_IPC_REQUEST ||
             vgpu_ipc_exporter_serve(&session->exporter, session->ipc, &message) != VGPU_OK)
        end(session, VGPU_LOG_INFO, "its worker broke the protocol", true);
    vgpu_worker_ipc_message_fini(&message);
    return true;
}

static void on_ipc(evutil_socket_t fd, short what, void *session)
{
    (void)fd, (void)what;
    read_ipc(session);
}

static vgpu_status take_seat(struct vgpu_host_session *session, bool may_queue,
                             struct vgpu_error *error)
{
    VGPU_TRY(vgpu_tenant_take_seat(session->tenant, &session->seat, error));
    struct vgpu_seat *seat = session->seat;
    seat->client_pid = session->client.pid;
    snprintf(seat->program, sizeof seat->program, "%s", session->client.program);
    seat->session = session->number;
    vgpu_parking_add(session, may_queue);
    return VGPU_OK;
}

static void release_seat(struct vgpu_host_session *session)
{
    if (!session->seat)
        return;
    vgpu_arbiter_remove(&session->all->arbiter, &session->occupant);
    vgpu_tenant_release_seat(session->tenant, session->seat);
    session->tenant->account->leaving -= session->state >= VGPU_SESSION_ENDING;
    session->seat = NULL;
}

static vgpu_status start_worker(struct vgpu_host_session *session, const Vgpu__Hello *hello,
                                struct vgpu_error *error)
{
    if (vgpu_session_key_generate(&session->key) != VGPU_OK ||
        RAND_bytes(session->id, sizeof session->id) != 1 ||
        RAND_bytes(session->liveness_socket_secret, sizeof session->liveness_socket_secret) != 1)
        return vgpu_fail(error, VGPU_SYSTEM, "the host has no source of random numbers");
    struct vgpu_tenant *tenant = session->tenant;
    if (!session->is_monitor)
        VGPU_TRY(take_seat(session, hello->wait_ms, error));
    struct vgpu_tenant_spawn spawn;
    VGPU_TRY(vgpu_tenant_spawn_init(&spawn, tenant, error));
    Vgpu__WorkerStart *start = &spawn.arguments.start;
    start->version = session->version;
    start->session_id = (ProtobufCBinaryData){sizeof session->id, session->id};
    start->session_key = (ProtobufCBinaryData){sizeof session->key.bytes, session->key.bytes};
    start->n_windows = hello->n_windows;
    start->windows = hello->windows;
    start->host_index = hello->host_index;
    start->number = session->number;
    start->tenant = tenant->name;
    start->monitor = session->is_monitor;
    start->seat = session->seat ? (uint32_t)(session->seat - tenant->account->seats) : 0;
    spawn.sandbox.ucx = session->has_ucx =
        hello->wants_ucx && vgpu_session_may_use(session, VGPU__TRANSPORT__TRANSPORT_UCX);
    bool is_narrowed =
        vgpu_tenant_spawn_narrow(&spawn, tenant, session->asked_for.each, session->asked_for.count);
    vgpu_status status = VGPU_OK;
    if (session->is_monitor || is_narrowed || session->has_ucx ||
        !vgpu_prefork_take(&tenant->prefork, start, &session->worker, &session->ipc))
        status = vgpu_worker_spawn(&session->machine->recipe, &spawn.arguments, &session->worker,
                                   &session->ipc, error);
    vgpu_tenant_spawn_fini(&spawn);
    return status;
}

static struct vgpu_host_session *create(struct vgpu_sessions *sessions,
                                        struct vgpu_client_connection *connection,
                                        const struct vgpu_session_request *request)
{
    struct vgpu_host_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;

    *session = (struct vgpu_host_session){
        .all = sessions,
        .machine = request->tenant->machine,
        .started = vgpu_now(),
        .active_at = vgpu_now(),
        .number = sessions->sessions_started + 1,
        .version = request->version,
        .connection = connection,
        .tenant = request->tenant,
        .is_monitor = request->hello->monitor,
        .certificate_start = vgpu_certificate_start(request->certificate),
        .asked_for = request->asked_for,

        .asks_last_end = request->hello->asks_last_end,
    };
    session->exporter = (struct vgpu_ipc_exporter){
        .all = &sessions->exports, .tenant = session->tenant->name, .session = session->number};
    vgpu_certificate_serial(request->certificate, session->serial);
    vgpu_certificate_user(request->certificate, session->user);
    vgpu_client_describe(&session->client, request->address, request->hello);
    return session;
}

bool vgpu_sessions_insert(struct vgpu_sessions *sessions, struct vgpu_host_session *session)
{
    TAILQ_INSERT_TAIL(&sessions->list, session, place);
    sessions->worker_count++;
    session->tenant->worker_count++;
    if (session->state >= VGPU_SESSION_ENDING)
        return true;
    count(session, 1);
    session->ipc_readable =
        event_new(session->machine->events, session->ipc, EV_READ | EV_PERSIST, on_ipc, session);
    return session->ipc_readable && event_add(session->ipc_readable, NULL) == 0;
}

vgpu_status vgpu_session_start(struct vgpu_sessions *sessions,
                               struct vgpu_client_connection *connection,
                               const struct vgpu_session_request *request, struct vgpu_error *error)
{
    struct vgpu_host_session *session = create(sessions, connection, request);
    if (!session)
        return vgpu_fail(error, VGPU_NO_MEMORY, "the host is out of memory; try again later");
    struct vgpu_error cause;
    if (start_worker(session, request->hello, &cause) != VGPU_OK) {
        release_seat(session);
        free(session);
        return vgpu_fail(error, VGPU_SYSTEM, "%s; try again later, or tell the operator",
                         cause.text);
    }

    sessions->sessions_started++;
    session->tenant->admissions++;
    session->all->connection_ops->adopt(connection, session);
    enter(session, VGPU_SESSION_STARTING, session->machine->config->start_timeout);
    vgpu_audit_session(VGPU_LOG_INFO, "admit", session,
                       session->is_monitor ? "admitted for NVML" : "admitted");
    if (!vgpu_sessions_insert(sessions, session))
        vgpu_session_end(session, "the host is out of memory");
    return VGPU_OK;
}

const char *vgpu_session_transport(const struct vgpu_host_session *session)
{
    return vgpu_transport_name(session->transport);
}

const char *vgpu_session_state_name(const struct vgpu_host_session *session)
{
    static const char *const STATES[] = {
        [VGPU_SESSION_STARTING] = "starting",   [VGPU_SESSION_ATTACHING] = "attaching",
        [VGPU_SESSION_SUSPENDED] = "suspended", [VGPU_SESSION_ENDING] = "ending",
        [VGPU_SESSION_KILLED] = "ending",
    };
    return session->state == VGPU_SESSION_ACTIVE
               ? vgpu_room_state_name(vgpu_occupant_state(&session->occupant))
               : STATES[session->state];
}

void vgpu_sessions_end(struct vgpu_sessions *sessions)
{
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place)
        end(session, VGPU_LOG_INFO, "the host is stopping", true);
}

static void expire(struct vgpu_host_session *session)
{
    if (session->state == VGPU_SESSION_STARTING) {
        fail_start(session, "it did not start within start_timeout");
    } else if (session->state == VGPU_SESSION_ATTACHING) {
        vgpu_session_end(session, "its channel did not open within handshake_timeout");
    } else if (session->state == VGPU_SESSION_SUSPENDED) {
        end_grace(session);
    } else if (session->state == VGPU_SESSION_ENDING) {
        vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 ": killing worker %d, which has not exited",
                 session->number, (int)session->worker);
        vgpu_session_kill_worker(session);
    }
}

/* A call that is still waiting for the device counts as activity. */
static void end_if_idle(struct vgpu_host_session *session)
{
    if (!session->seat || session->state != VGPU_SESSION_ACTIVE)
        return;
    uint64_t ended = session->seat->calls_ended, begun = session->seat->calls_begun;
    if (begun != ended || begun != session->calls_seen)
        session->active_at = vgpu_now();
    session->calls_seen = begun;
    unsigned timeout = session->tenant->settings.idle_timeout;
    if (!timeout || vgpu_now() - session->active_at < timeout * VGPU_SECOND)
        return;
    char why[96];
    snprintf(why, sizeof why, "it made no call for its tenant's idle_timeout of %u s", timeout);
    vgpu_session_evict(session, VGPU__REFUSAL__REASON__IDLE, why);
}

void vgpu_sessions_expire(struct vgpu_sessions *sessions, int64_t now)
{
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (session->deadline <= now)
            expire(session);
        end_if_idle(session);
    }
}

static void destroy(struct vgpu_host_session *session)
{
    if (session->seat) {
        collect_usage(session->all);
        vgpu_recorder_flush(session->all->recorder);
    }
    TAILQ_REMOVE(&session->all->list, session, place);
    release_seat(session);
    session->tenant->worker_count--;
    session->all->worker_count--;
    explicit_bzero(&session->key, sizeof session->key);
    free(session);
}

static void reap(struct vgpu_host_session *session, int wait_status)
{
    /* What it said last may be the reason that its client is waiting for. */
    while (session->state < VGPU_SESSION_ENDING && read_ipc(session))
        continue;
    lose_worker(session);
    char fate[96], why[128];
    vgpu_worker_describe_exit(wait_status, fate, sizeof fate);
    snprintf(why, sizeof why, "its worker %s", fate);
    if (session->awaits_verdict)
        record_end(session, VGPU__REFUSAL__REASON__OTHER, wait_status ? why : VGPU_CLIENT_LEFT);
    if (wait_status != 0 && session->state != VGPU_SESSION_KILLED) {
        vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 " of tenant %s: worker %d %s", session->number,
                 session->tenant->name, (int)session->worker, fate);
        session->all->worker_failures++;
    }
    destroy(session);
}

void vgpu_sessions_reaped(struct vgpu_sessions *sessions, pid_t pid, int wait_status)
{
    struct vgpu_host_session *session = TAILQ_FIRST(&sessions->list);
    while (session && session->worker != pid)
        session = TAILQ_NEXT(session, place);
    if (session)
        reap(session, wait_status);
}

static void end_revoked(void *argument, struct vgpu_tenant *tenant)
{
    const struct vgpu_sessions *sessions = argument;
    const struct vgpu_tenant_config *settings = &tenant->settings;
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (session->tenant != tenant)
            continue;
        if (vgpu_revoked_has(&settings->revoked, session->serial, session->user,
                             session->certificate_start))
            vgpu_session_evict(session, VGPU__REFUSAL__REASON__REVOKED,
                               "its certificate was revoked");
        else if (!settings->is_enabled)
            vgpu_session_evict(session, VGPU__REFUSAL__REASON__REVOKED, "its tenant was disabled");
    }
}

void vgpu_sessions_init(struct vgpu_sessions *sessions, struct vgpu_tenants *tenants,
                        struct vgpu_recorder *recorder,
                        const struct vgpu_client_connection_ops *connection_ops,
                        unsigned exported_fd_max)
{
    *sessions = (struct vgpu_sessions){.tenants = tenants,
                                       .recorder = recorder,
                                       .usage.collected_at = vgpu_now(),
                                       .connection_ops = connection_ops,
                                       .exports.fds_left = exported_fd_max};
    TAILQ_INIT(&sessions->list);
    vgpu_parking_init(sessions);
    tenants->on_update = end_revoked;
    tenants->argument = sessions;
}

void vgpu_sessions_fini(struct vgpu_sessions *sessions)
{
    vgpu_history_fini(&sessions->history);
    for (struct vgpu_host_session *session = TAILQ_FIRST(&sessions->list), *next; session;
         session = next) {
        next = TAILQ_NEXT(session, place);
        vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 ": leaving worker %d behind, killed",
                 session->number, (int)session->worker);
        kill(session->worker, SIGKILL);
        destroy(session);
    }
}
