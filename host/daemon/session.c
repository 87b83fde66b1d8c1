#include "host/daemon/session.h"

#include <inttypes.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/text.h"
#include "codec/link.h"
#include "host/daemon/audit.h"
#include "host/daemon/order.h"
#include "host/daemon/share.h"
#include "host/daemon/turns.h"

enum {
    CHANNEL_TRIES = 4 /* a client needs two at most: shm, then tls */
};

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
    *(session->is_monitor ? &session->daemon->monitor_count : &session->daemon->session_count) +=
        (unsigned)step;
}

static void wind_up(struct vgpu_host_session *session)
{
    if (session->peer)
        vgpu_peer_destroy(session->peer);
    session->peer = NULL;
    if (session->link_readable)
        event_free(session->link_readable);
    session->link_readable = NULL;
    vgpu_close(&session->link);
    vgpu_shares_withdraw_all(session);
    count(session, -1);
    if (session->seat)
        session->tenant->account->leaving++;
    enter(session, VGPU_SESSION_ENDING, session->daemon->config->stop_timeout);
}

void vgpu_session_end(struct vgpu_host_session *session, const char *why)
{
    if (session->state >= VGPU_SESSION_ENDING)
        return;
    vgpu_audit_session(VGPU_LOG_INFO, "end", session, why);
    wind_up(session);
}

void vgpu_session_evict(struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                        const char *why)
{
    if (session->state >= VGPU_SESSION_ENDING)
        return;
    vgpu_audit_session(VGPU_LOG_WARN, "kill", session, why);
    vgpu_peer_dismiss(session->peer, reason, why);
    session->peer = NULL;
    wind_up(session);
}

static bool may_use(const struct vgpu_host_session *session, uint32_t transport)
{
    return session->tenant->declaration.transports >> transport & 1;
}

static void fail_start(struct vgpu_host_session *session, const char *cause)
{
    struct vgpu_error error;
    vgpu_explain(&error, "its GPU driver failed: %s; have the operator run `vgpu-host probe`",
                 cause);
    vgpu_peer_refuse(session->peer, VGPU__REFUSAL__REASON__DRIVER, error.text);
    session->peer = NULL;
    vgpu_session_end(session, "it could not start");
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
    message.socket_path = (char *)session->daemon->config->socket;
    message.tenant = session->tenant->name;
    message.monitor = session->is_monitor;
    Vgpu__Transport transports[VGPU__TRANSPORT__TRANSPORT_TLS];
    message.transports = transports;
    for (uint32_t i = VGPU__TRANSPORT__TRANSPORT_SHM; i <= VGPU_COUNT(transports); i++) {
        if (may_use(session, i))
            transports[message.n_transports++] = (Vgpu__Transport)i;
    }
    message.release = VGPU_VERSION;
    if (vgpu_peer_send(session->peer, VGPU__CONTROL_METHOD__CONTROL_WELCOME, &message.base))
        vgpu_session_end(session, "the client left");
    else
        enter(session, VGPU_SESSION_ATTACHING, session->daemon->config->handshake_timeout);
    explicit_bzero(&session->key, sizeof session->key);
}

static void attach(struct vgpu_host_session *session, const Vgpu__WorkerAttached *attached)
{
    session->transport = attached->transport;
    enter(session, VGPU_SESSION_ACTIVE, 0);
    session->active_at = vgpu_now();
    vgpu_audit_session(VGPU_LOG_INFO, "attach", session, "its channel is open");
    if (!session->is_monitor)
        vgpu_spare_replenish(session->tenant);
}

/* False once the link has nothing more. A worker runs tenants' code, so it is held to the order. */
static bool read_link(struct vgpu_host_session *session)
{
    struct vgpu_link_message message;
    vgpu_status status = vgpu_link_receive(session->link, 0, &message);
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
        vgpu_turns_step(session->daemon);
    else if (method != VGPU__CONTROL_METHOD__CONTROL_WORKER_SHARE ||
             vgpu_share_serve(session, &message) != VGPU_OK)
        vgpu_session_end(session, status == VGPU_CLOSED ? "its worker exited"
                                                        : "its worker broke the protocol");
    vgpu_link_message_fini(&message);
    return true;
}

static void on_link(evutil_socket_t fd, short what, void *session)
{
    (void)fd, (void)what;
    read_link(session);
}

static vgpu_status start_worker(struct vgpu_host_session *session, const Vgpu__Hello *hello,
                                struct vgpu_error *error)
{
    if (vgpu_session_key_generate(&session->key) != VGPU_OK ||
        RAND_bytes(session->id, sizeof session->id) != 1)
        return vgpu_fail(error, VGPU_SYSTEM, "the host has no source of random numbers");
    struct vgpu_tenant *tenant = session->tenant;
    if (!session->is_monitor)
        VGPU_TRY(vgpu_tenant_seat(session, error));
    struct vgpu_tenant_order order;
    VGPU_TRY(vgpu_tenant_order_init(&order, tenant, error));
    Vgpu__WorkerStart *start = &order.order.start;
    start->version = session->version;
    start->session_id = (ProtobufCBinaryData){sizeof session->id, session->id};
    start->session_key = (ProtobufCBinaryData){sizeof session->key.bytes, session->key.bytes};
    start->n_windows = hello->n_windows;
    start->windows = hello->windows;
    start->host_index = hello->host_index;
    start->number = session->number;
    start->monitor = session->is_monitor;
    start->seat = session->seat ? (uint32_t)(session->seat - tenant->account->seats) : 0;
    vgpu_status status = VGPU_OK;
    if (session->is_monitor ||
        !vgpu_spare_take(&tenant->spare, start, &session->worker, &session->link))
        status = vgpu_worker_spawn(&session->daemon->recipe, &order.order, &session->worker,
                                   &session->link, error);
    vgpu_tenant_order_fini(&order);
    return status;
}

static struct vgpu_host_session *create(struct vgpu_peer *peer,
                                        const struct vgpu_session_request *request)
{
    struct vgpu_host_session *session = malloc(sizeof *session);
    if (!session)
        return NULL;
    struct vgpu_daemon *daemon = request->tenant->daemon;
    *session = (struct vgpu_host_session){
        .daemon = daemon,
        .started = vgpu_now(),
        .active_at = vgpu_now(),
        .number = daemon->sessions_started + 1,
        .version = request->version,
        .peer = peer,
        .tenant = request->tenant,
        .is_monitor = request->hello->monitor,
        .certificate_start = vgpu_certificate_start(request->certificate),
        .client_pid = request->hello->pid,
    };
    vgpu_certificate_serial(request->certificate, session->serial);
    vgpu_text_clean(session->address, sizeof session->address, vgpu_peer_address(peer));
    vgpu_text_clean(session->program, sizeof session->program, request->hello->program);
    return session;
}

vgpu_status vgpu_session_start(struct vgpu_peer *peer, const struct vgpu_session_request *request,
                               struct vgpu_error *error)
{
    struct vgpu_host_session *session = create(peer, request);
    if (!session)
        return vgpu_fail(error, VGPU_NO_MEMORY, "the host is out of memory; try again later");
    struct vgpu_error cause;
    if (start_worker(session, request->hello, &cause) != VGPU_OK) {
        vgpu_tenant_unseat(session);
        free(session);
        return vgpu_fail(error, VGPU_SYSTEM, "%s; try again later, or tell the operator",
                         cause.text);
    }
    struct vgpu_daemon *daemon = session->daemon;
    TAILQ_INSERT_TAIL(&daemon->sessions, session, place);
    daemon->sessions_started++;
    daemon->worker_count++;
    session->tenant->admissions++;
    session->tenant->worker_count++;
    count(session, 1);
    vgpu_peer_adopt(peer, session);
    enter(session, VGPU_SESSION_STARTING, daemon->config->start_timeout);
    vgpu_audit_session(VGPU_LOG_INFO, "admit", session,
                       session->is_monitor ? "admitted for NVML" : "admitted");
    session->link_readable =
        event_new(daemon->events, session->link, EV_READ | EV_PERSIST, on_link, session);
    if (!session->link_readable || event_add(session->link_readable, NULL) != 0)
        vgpu_session_end(session, "the host is out of memory");
    return VGPU_OK;
}

static struct vgpu_host_session *find_attaching(struct vgpu_daemon *daemon, const uint8_t *id)
{
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &daemon->sessions, place) {
        if (session->state == VGPU_SESSION_ATTACHING &&
            CRYPTO_memcmp(session->id, id, sizeof session->id) == 0)
            return session;
    }
    return NULL;
}

vgpu_status vgpu_session_pass_channel(struct vgpu_daemon *daemon,
                                      const struct vgpu_greeting *greeting, int fd, bool local,
                                      struct vgpu_error *error)
{
    struct vgpu_host_session *session = find_attaching(daemon, greeting->session_id);
    if (!session)
        return vgpu_fail(error, VGPU_NOT_FOUND, "it names no session that awaits a channel");
    bool usable = greeting->transport == VGPU__TRANSPORT__TRANSPORT_TLS ||
                  (greeting->transport == VGPU__TRANSPORT__TRANSPORT_SHM && local);
    if (!usable || !may_use(session, greeting->transport) ||
        greeting->version != session->version || session->channels_passed == CHANNEL_TRIES)
        return vgpu_fail(error, VGPU_PROTOCOL, "session %" PRIu64 " cannot take it as a channel",
                         session->number);
    session->channels_passed++;
    Vgpu__WorkerChannel message = VGPU__WORKER_CHANNEL__INIT;
    message.transport = (Vgpu__Transport)greeting->transport;
    vgpu_status status = vgpu_link_send(session->link, VGPU__CONTROL_METHOD__CONTROL_WORKER_CHANNEL,
                                        &message.base, fd, 0);
    if (status != VGPU_OK)
        vgpu_explain(error, "the worker of session %" PRIu64 " did not take it: %s",
                     session->number, vgpu_status_text(status));
    return status;
}

const char *vgpu_session_transport(const struct vgpu_host_session *session)
{
    if (session->transport == VGPU__TRANSPORT__TRANSPORT_SHM)
        return "shm";
    return session->transport == VGPU__TRANSPORT__TRANSPORT_TLS ? "tls" : NULL;
}

void vgpu_sessions_end(struct vgpu_daemon *daemon)
{
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &daemon->sessions, place)
        vgpu_session_end(session, "the host is stopping");
}

static void expire(struct vgpu_host_session *session)
{
    if (session->state == VGPU_SESSION_STARTING) {
        fail_start(session, "it did not start within start_timeout");
    } else if (session->state == VGPU_SESSION_ATTACHING) {
        vgpu_session_end(session, "its channel did not open within handshake_timeout");
    } else if (session->state == VGPU_SESSION_ENDING) {
        vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 ": killing worker %d, which has not exited",
                 session->number, (int)session->worker);
        kill(session->worker, SIGKILL);
        enter(session, VGPU_SESSION_KILLED, 0);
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
    unsigned timeout = session->tenant->declaration.idle_timeout;
    if (!timeout || vgpu_now() - session->active_at < timeout * VGPU_SECOND)
        return;
    char why[96];
    snprintf(why, sizeof why, "it made no call for its tenant's idle_timeout of %u s", timeout);
    vgpu_session_evict(session, VGPU__REFUSAL__REASON__IDLE, why);
}

void vgpu_sessions_expire(struct vgpu_daemon *daemon, int64_t now)
{
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &daemon->sessions, place) {
        if (session->deadline <= now)
            expire(session);
        end_if_idle(session);
    }
}

static void destroy(struct vgpu_host_session *session)
{
    TAILQ_REMOVE(&session->daemon->sessions, session, place);
    vgpu_tenant_unseat(session);
    session->tenant->worker_count--;
    session->daemon->worker_count--;
    explicit_bzero(&session->key, sizeof session->key);
    free(session);
}

static void bury(struct vgpu_host_session *session, int wait_status)
{
    /* What it said last may be the reason that its client is waiting for. */
    while (session->state < VGPU_SESSION_ENDING && read_link(session))
        continue;
    vgpu_session_end(session, "its worker exited");
    if (wait_status != 0 && session->state != VGPU_SESSION_KILLED) {
        char fate[96];
        vgpu_worker_describe_exit(wait_status, fate, sizeof fate);
        vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 " of tenant %s: worker %d %s", session->number,
                 session->tenant->name, (int)session->worker, fate);
        session->daemon->worker_failures++;
    }
    destroy(session);
}

bool vgpu_sessions_reap(struct vgpu_daemon *daemon)
{
    /* Any child, since a container's first process also inherits orphans. */
    int wait_status;
    pid_t pid = waitpid(-1, &wait_status, WNOHANG);
    vgpu_spares_reaped(daemon, pid);
    struct vgpu_host_session *session = TAILQ_FIRST(&daemon->sessions);
    while (session && session->worker != pid)
        session = TAILQ_NEXT(session, place);
    if (session)
        bury(session, wait_status);
    return pid > 0;
}

void vgpu_sessions_abandon(struct vgpu_daemon *daemon)
{
    for (struct vgpu_host_session *session = TAILQ_FIRST(&daemon->sessions), *next; session;
         session = next) {
        next = TAILQ_NEXT(session, place);
        vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 ": leaving worker %d behind, killed",
                 session->number, (int)session->worker);
        kill(session->worker, SIGKILL);
        destroy(session);
    }
}
