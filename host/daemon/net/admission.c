#include "host/daemon/net/admission.h"

#include <string.h>

#include "codec/base/log.h"
#include "codec/base/window.h"
#include "codec/wire/frame.h"
#include "host/daemon/net/capacity.h"
#include "host/daemon/net/liveness_check.h"
#include "host/daemon/net/session_query.h"
#include "host/daemon/tenant/isolation.h"

enum {
    ENDING_ALLOWANCE = 16,
    MONITOR_ALLOWANCE = 16, /* for each tenant, beyond one for each of its sessions */
};

#define WARNING_INTERVAL (VGPU_SECOND * 3600)

static vgpu_status agree_version(const Vgpu__Hello *hello, uint32_t *version,
                                 struct vgpu_error *error)
{
    *version =
        hello->newest_version < VGPU_PROTOCOL_NEWEST ? hello->newest_version : VGPU_PROTOCOL_NEWEST;
    if (*version >= hello->oldest_version && *version >= VGPU_PROTOCOL_OLDEST)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_DENIED,
                     "the client (vgpu %.32s) speaks protocol versions %u to %u, and the host "
                     "(vgpu " VGPU_VERSION ") %d to %d; upgrade the %s",
                     hello->release, hello->oldest_version, hello->newest_version,
                     VGPU_PROTOCOL_OLDEST, VGPU_PROTOCOL_NEWEST,
                     hello->oldest_version > VGPU_PROTOCOL_NEWEST ? "host" : "client");
}

static vgpu_status find_tenant(struct vgpu_sessions *sessions, const X509 *certificate,
                               struct vgpu_tenant **tenant, struct vgpu_error *error)
{
    char name[VGPU_SUBJECT_BYTES];
    if (!certificate || !vgpu_certificate_subject(certificate, name))
        return vgpu_fail(error, VGPU_DENIED,
                         "the certificate has no single common name to name its tenant; set "
                         "VGPU_CREDENTIALS to a file from `vgpu-host tenant add`");
    *tenant = vgpu_tenant_find(sessions->tenants, name);
    if (!*tenant)
        return vgpu_fail(
            error, VGPU_DENIED,
            "the tenant \"%s\" is not declared there, or was removed; have the "
            "operator run `vgpu-host tenant add`, and set VGPU_CREDENTIALS to its file",
            name);
    if (!(*tenant)->has_settings)
        return vgpu_fail(error, VGPU_DENIED,
                         "the host cannot use its config file for the tenant \"%s\"; have the "
                         "operator see its log",
                         name);
    return VGPU_OK;
}

static vgpu_status check_standing(const struct vgpu_tenant *tenant, const X509 *certificate,
                                  struct vgpu_error *error)
{
    char serial[VGPU_SERIAL_BYTES], user[VGPU_SUBJECT_BYTES];
    vgpu_certificate_user(certificate, user);
    vgpu_certificate_serial(certificate, serial);
    if (vgpu_revoked_has(&tenant->settings.revoked, serial, user,
                         vgpu_certificate_start(certificate)))
        return vgpu_fail(error, VGPU_DENIED,
                         "this certificate of the tenant %s was revoked; ask the operator for new "
                         "credentials, and set VGPU_CREDENTIALS to them",
                         tenant->name);
    if (!tenant->settings.is_enabled)
        return vgpu_fail(
            error, VGPU_DENIED,
            "the tenant %s is disabled; have the operator run `vgpu-host tenant set %s "
            "--enabled yes`",
            tenant->name, tenant->name);
    return VGPU_OK;
}

/* A quarter of the sessions is reserved for the tenants equally, so that none is crowded out. */
static unsigned count_kept_for_others(const struct vgpu_tenant *tenant)
{
    unsigned count = vgpu_tenants_count_enabled(tenant->all), kept = 0;
    unsigned each = count ? tenant->machine->config->max_sessions / 4 / count : 0;
    const struct vgpu_tenant *other;
    TAILQ_FOREACH (other, &tenant->all->list, place) {
        if (other != tenant && vgpu_tenant_is_enabled(other))
            kept += each - VGPU_MIN(other->session_count, each);
    }
    return tenant->session_count < each ? 0 : kept;
}

/* Workers that are on their way out hold no place, up to a point. */
static vgpu_status find_room(const struct vgpu_sessions *sessions, const struct vgpu_tenant *tenant,
                             bool is_monitor, struct vgpu_error *error)
{
    unsigned most = tenant->machine->config->max_sessions, own = tenant->settings.sessions;
    unsigned ending = sessions->worker_count - sessions->session_count - sessions->monitor_count;
    unsigned taken = sessions->session_count + count_kept_for_others(tenant) +
                     vgpu_capacity_count_held(sessions->tenants);
    unsigned held = vgpu_holds_count_places(&tenant->holds, vgpu_now());
    if ((!is_monitor && taken >= most) || ending >= most + ENDING_ALLOWANCE)
        return vgpu_fail(error, VGPU_DENIED,
                         "the host is full (max_sessions is %u); try again later, or have the "
                         "operator raise max_sessions",
                         most);
    if (!is_monitor && own && tenant->session_count + held >= own)
        return vgpu_fail(
            error, VGPU_DENIED,
            "the tenant %s is at its limit of %u session%s; end one of its programs, or "
            "have the operator run `vgpu-host tenant set %s --sessions N`",
            tenant->name, own, own == 1 ? "" : "s", tenant->name);
    if (is_monitor && tenant->monitor_count >= tenant->session_count + MONITOR_ALLOWANCE)
        return vgpu_fail(error, VGPU_DENIED,
                         "the tenant %s has %u programs that use NVML; end one of them",
                         tenant->name, tenant->monitor_count);
    return VGPU_OK;
}

static vgpu_status check_request(const struct vgpu_tenant *tenant, const Vgpu__Hello *hello,
                                 struct vgpu_error *error)
{
    if (hello->n_windows > VGPU_WINDOW_OFFER_MAX)
        return vgpu_fail(error, VGPU_DENIED,
                         "the client sent more address windows than the protocol allows");
    if (!tenant->device_count)
        return vgpu_fail(error, VGPU_DENIED,
                         "none of the tenant's devices is on this host; have the operator run "
                         "`vgpu-host tenant set %s --devices LIST`",
                         tenant->name);
    return VGPU_OK;
}

static void note_expiry(struct vgpu_tenant *tenant, const X509 *certificate)
{
    vgpu_expiry_note(&tenant->expiry, vgpu_certificate_end(certificate), vgpu_now());
    if (!vgpu_certificate_expires_soon(certificate) || vgpu_now() < tenant->next_warning)
        return;
    tenant->next_warning = vgpu_now() + WARNING_INTERVAL;
    char date[VGPU_DATE_BYTES];
    vgpu_certificate_expiry(certificate, date);
    vgpu_log(VGPU_LOG_WARN,
             "a certificate of the tenant %s expires on %s; issue another with `vgpu-host tenant "
             "add %s --renew`",
             tenant->name, date, tenant->name);
}

/* Each is false, with the reason, if the client is refused. */
static bool judge_client(struct vgpu_sessions *sessions, struct vgpu_session_request *request,
                         Vgpu__Refusal__Reason *reason, struct vgpu_error *error)
{
    if (agree_version(request->hello, &request->version, error) != VGPU_OK) {
        *reason = VGPU__REFUSAL__REASON__VERSION;
    } else if (find_tenant(sessions, request->certificate, &request->tenant, error) != VGPU_OK) {
        *reason = VGPU__REFUSAL__REASON__UNKNOWN_TENANT;
    } else if (check_standing(request->tenant, request->certificate, error) != VGPU_OK) {
        *reason = VGPU__REFUSAL__REASON__REVOKED;
    } else {
        return true;
    }
    return false;
}

static bool judge_request(const struct vgpu_sessions *sessions,
                          struct vgpu_session_request *request, Vgpu__Refusal__Reason *reason,
                          struct vgpu_error *error)
{
    if (sessions->is_draining && !request->hello->monitor) {
        *reason = VGPU__REFUSAL__REASON__DRAINING;
        vgpu_explain(error,
                     "the host %s; it takes no new session, so set VGPU_HOST to "
                     "another, or try again later",
                     vgpu_drain_describe(&sessions->drain).text);
    } else if (!request->hello->monitor &&
               vgpu_isolation_check(sessions->tenants, error) != VGPU_OK) {
        *reason = VGPU__REFUSAL__REASON__DRIVER;
    } else if (find_room(sessions, request->tenant, request->hello->monitor, error) != VGPU_OK) {
        *reason = VGPU__REFUSAL__REASON__FULL;
    } else {
        return check_request(request->tenant, request->hello, error) == VGPU_OK &&
               vgpu_capacity_find_devices(request->tenant, request->hello, &request->asked_for,
                                          error) == VGPU_OK;
    }
    return false;
}

static struct vgpu_session_request request_of(const struct vgpu_client_connection *connection,
                                              const Vgpu__Hello *hello)
{
    return (struct vgpu_session_request){.certificate =
                                             vgpu_client_connection_certificate(connection),
                                         .hello = hello,
                                         .address = vgpu_client_connection_address(connection)};
}

static bool may_wait_out(Vgpu__Refusal__Reason reason)
{
    return reason == VGPU__REFUSAL__REASON__FULL || reason == VGPU__REFUSAL__REASON__DRAINING;
}

static void conclude(struct vgpu_sessions *sessions, struct vgpu_client_connection *connection,
                     const struct vgpu_session_request *request, bool is_admitted,
                     Vgpu__Refusal__Reason reason, struct vgpu_error *error)
{
    if (is_admitted && vgpu_session_start(sessions, connection, request, error) == VGPU_OK)
        return;
    if (request->tenant)
        request->tenant->refusals++;
    vgpu_client_connection_refuse(connection, reason, error->text);
}

/* It counts those ahead that wait for the same thing, and not for another tenant's limit. */
static void tell_place(const struct vgpu_queue *queue, struct vgpu_waiter *waiter,
                       Vgpu__Refusal__Reason reason, const struct vgpu_error *cause)
{
    Vgpu__Place place = VGPU__PLACE__INIT;
    place.number = 1;
    for (const struct vgpu_waiter *ahead = TAILQ_FIRST(&queue->waiters); ahead != waiter;
         ahead = TAILQ_NEXT(ahead, place))
        place.number += strcmp(ahead->cause.text, cause->text) == 0;
    if (place.number == waiter->number && strcmp(waiter->cause.text, cause->text) == 0)
        return;
    waiter->number = place.number;
    waiter->cause = *cause;
    place.reason = reason;
    place.text = waiter->cause.text;
    if (vgpu_client_connection_send(waiter->connection, VGPU__CONTROL_METHOD__CONTROL_PLACE,
                                    &place.base) != VGPU_OK)
        vgpu_client_connection_destroy(waiter->connection);
}

static void judge_waiter(struct vgpu_client_connections *connections, struct vgpu_waiter *waiter)
{
    struct vgpu_client_connection *connection = waiter->connection;
    Vgpu__Hello *hello = waiter->hello;
    struct vgpu_session_request request = request_of(connection, hello);
    Vgpu__Refusal__Reason reason = VGPU__REFUSAL__REASON__OTHER;
    struct vgpu_error error;
    bool is_admitted = judge_client(connections->sessions, &request, &reason, &error) &&
                       judge_request(connections->sessions, &request, &reason, &error);
    if (may_wait_out(reason) && vgpu_now() - waiter->since < hello->wait_ms * VGPU_MILLISECOND) {
        tell_place(&connections->queue, waiter, reason, &error);
        return;
    }
    if (is_admitted && vgpu_client_connection_check_trust(connection, &error) != VGPU_OK) {
        reason = VGPU__REFUSAL__REASON__REVOKED;
        is_admitted = false;
    }
    waiter->hello = NULL;
    vgpu_client_connection_dequeue(connection, is_admitted);
    conclude(connections->sessions, connection, &request, is_admitted, reason, &error);
    vgpu__hello__free_unpacked(hello, NULL);
}

void vgpu_admit_waiters(struct vgpu_client_connections *connections)
{
    for (struct vgpu_waiter *waiter = TAILQ_FIRST(&connections->queue.waiters), *next; waiter;
         waiter = next) {
        next = TAILQ_NEXT(waiter, place);
        judge_waiter(connections, waiter);
    }
}

/* False if it has not taken over `hello`. */
static bool judge_newcomer(struct vgpu_client_connections *connections,
                           struct vgpu_client_connection *connection, Vgpu__Hello *hello)
{
    struct vgpu_sessions *sessions = connections->sessions;
    struct vgpu_session_request request = request_of(connection, hello);
    Vgpu__Refusal__Reason reason = VGPU__REFUSAL__REASON__OTHER;
    struct vgpu_error error;
    bool is_known = judge_client(sessions, &request, &reason, &error);
    if (is_known)
        note_expiry(request.tenant, request.certificate);
    if (is_known && hello->query && hello->session_query) {
        vgpu_session_query_answer(connections, connection, &request);
        return false;
    }
    if (is_known && hello->query) {
        vgpu_holds_end(&request.tenant->holds, hello->ends_hold);
        if (hello->hold)
            vgpu_admit_waiters(connections);
        vgpu_capacity_send(sessions, request.tenant, connection,
                           find_room(sessions, request.tenant, false, NULL) != VGPU_OK,
                           hello->hold);
        return false;
    }
    if (is_known && vgpu_liveness_check(sessions, request.tenant, connection, hello))
        return false;
    /* Any room is first for those that have waited. */
    if (is_known && !hello->monitor) {
        vgpu_admit_waiters(connections);
        vgpu_holds_end(&request.tenant->holds, hello->ends_hold);
    }
    bool is_admitted = is_known && judge_request(sessions, &request, &reason, &error);
    if (may_wait_out(reason) && hello->wait_ms && !hello->monitor) {
        struct vgpu_waiter *waiter = vgpu_queue_add(&connections->queue, request.tenant->name,
                                                    request.tenant->settings.weight);
        if (waiter) {
            waiter->hello = hello;
            vgpu_client_describe(&waiter->client, request.address, hello);
            vgpu_client_connection_enqueue(connection, waiter);
            tell_place(&connections->queue, waiter, reason, &error);
            return true;
        }
        vgpu_explain(&error, "the host's queue has no more room for the tenant %s; try again later",
                     request.tenant->name);
    }
    conclude(sessions, connection, &request, is_admitted, reason, &error);
    return false;
}

void vgpu_admit(struct vgpu_client_connections *connections,
                struct vgpu_client_connection *connection, Vgpu__Hello *hello)
{
    if (!judge_newcomer(connections, connection, hello))
        vgpu__hello__free_unpacked(hello, NULL);
}
