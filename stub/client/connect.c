#include "stub/client/connect.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "codec/transport/ucx.h"
#include "proto/control.pb-c.h"
#include "stub/client/control_setup.h"
#include "stub/client/queue.h"
#include "stub/client/reconnect.h"
#include "stub/client/target.h"

/* Closes `fd` if it fails. */
static vgpu_status prove_key(const struct vgpu_control *control, uint32_t transport, int fd,
                             int64_t deadline, SSL **proof)
{
    vgpu_status status =
        vgpu_control_greet(control, fd, transport, VGPU__PURPOSE__PURPOSE_CHANNEL, deadline);
    if (status == VGPU_OK)
        status = vgpu_session_key_connect(&control->key, fd, deadline, proof);
    if (status != VGPU_OK)
        vgpu_close(&fd);
    return status;
}

/* Takes over `fd`. */
static vgpu_status open_channel(struct vgpu_connection *connection, uint32_t transport, int fd,
                                int64_t deadline)
{
    SSL *proof;
    errno = 0;
    VGPU_TRY(prove_key(connection->control, transport, fd, deadline, &proof));
    return vgpu_transport_find(transport)->create(VGPU_SIDE_CLIENT, fd, proof, deadline,
                                                  &connection->transport);
}

/* Gives VGPU_NO_MEMORY, after which no other transport is worth trying. */
static vgpu_status lacks_descriptors(struct vgpu_error *error)
{
    return vgpu_fail(error, VGPU_NO_MEMORY, "cannot open the session's channel: %s",
                     vgpu_cause_of(EMFILE, NULL).text);
}

static vgpu_status open_shm(struct vgpu_connection *connection, const struct vgpu_dialer *dialer,
                            int64_t deadline, struct vgpu_error *error)
{
    /* In a container, the socket may be mounted somewhere other than where the host made it. */
    const char *path = dialer->path ? dialer->path : connection->control->socket_path;
    int fd = vgpu_unix_connect(path, deadline);
    if (fd < 0 && errno == EMFILE)
        return lacks_descriptors(error);
    if (fd < 0)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "shm needs the host's socket %s, which is out of reach: %s; set "
                         "VGPU_TRANSPORT to tls or auto, or run on the host's machine",
                         path, strerror(errno));
    vgpu_status status = open_channel(connection, VGPU__TRANSPORT__TRANSPORT_SHM, fd, deadline);
    if (status == VGPU_SYSTEM && errno == EMFILE)
        return lacks_descriptors(error);
    if (status == VGPU_SYSTEM && errno == EFBIG)
        return vgpu_fail(error, status,
                         "shm needs a larger file in memory than the host's `ulimit -f` allows; "
                         "set VGPU_TRANSPORT to tls or auto, or have the operator lift that limit");
    if (status != VGPU_OK)
        vgpu_explain(error,
                     "cannot open an shm channel through %s, which may be another host's socket: "
                     "%s; set VGPU_TRANSPORT to tls or auto",
                     path, vgpu_status_text(status));
    return status;
}

static vgpu_status did_not_open(const struct vgpu_dialer *dialer, vgpu_status status,
                                struct vgpu_error *error)
{
    if (status == VGPU_SYSTEM && errno == EMFILE)
        return lacks_descriptors(error);
    return vgpu_fail(error, status,
                     "%s admitted the session, but its channel did not open: %s; see the host's "
                     "log, and check that VGPU_HOST leads to one host and not to a balancer",
                     dialer->host, vgpu_status_text(status));
}

static vgpu_status open_tls(struct vgpu_connection *connection, struct vgpu_dialer *dialer,
                            int64_t deadline, struct vgpu_error *error)
{
    int fd;
    VGPU_TRY(vgpu_dial(dialer, deadline, &fd, error));
    vgpu_status status = open_channel(connection, VGPU__TRANSPORT__TRANSPORT_TLS, fd, deadline);
    return status == VGPU_OK ? VGPU_OK : did_not_open(dialer, status, error);
}

static vgpu_status open_ucx(struct vgpu_connection *connection, struct vgpu_dialer *dialer,
                            int64_t deadline, struct vgpu_error *error)
{
    int fd;
    SSL *proof;
    VGPU_TRY(vgpu_ucx_load(NULL, error));
    VGPU_TRY(vgpu_dial(dialer, deadline, &fd, error));
    /* Only its keepalives can detect a silent host. */
    vgpu_tcp_tune(fd, connection->control->silence);
    vgpu_status status =
        prove_key(connection->control, VGPU__TRANSPORT__TRANSPORT_UCX, fd, deadline, &proof);
    if (status != VGPU_OK)
        return did_not_open(dialer, status, error);
    return vgpu_ucx_create(VGPU_SIDE_CLIENT, fd, proof, deadline, &connection->transport, error);
}

static vgpu_status open_transport(struct vgpu_connection *connection, uint32_t wanted,
                                  struct vgpu_dialer *dialer, int64_t deadline,
                                  struct vgpu_error *error)
{
    unsigned allowed = connection->control->transports;
    if (!wanted && allowed == 1U << VGPU__TRANSPORT__TRANSPORT_UCX)
        return vgpu_fail(error, VGPU_DENIED,
                         "the tenant %s may use only the transport ucx, which is not encrypted and "
                         "so must be asked for; set VGPU_TRANSPORT=ucx",
                         connection->control->tenant);
    if (!wanted && !(allowed >> VGPU__TRANSPORT__TRANSPORT_SHM & 1))
        wanted = VGPU__TRANSPORT__TRANSPORT_TLS;
    else if (!wanted && !(allowed >> VGPU__TRANSPORT__TRANSPORT_TLS & 1))
        wanted = VGPU__TRANSPORT__TRANSPORT_SHM;
    if (wanted && !(allowed >> wanted & 1))
        return vgpu_fail(
            error, VGPU_DENIED,
            "the tenant %s may not use the transport %s; unset VGPU_TRANSPORT, or have "
            "the operator run `vgpu-host tenant set --transports`",
            connection->control->tenant, vgpu_transport_find(wanted)->name);
    if (wanted == VGPU__TRANSPORT__TRANSPORT_UCX)
        return open_ucx(connection, dialer, deadline, error);
    if (wanted == VGPU__TRANSPORT__TRANSPORT_SHM)
        return open_shm(connection, dialer, deadline, error);
    if (wanted == VGPU__TRANSPORT__TRANSPORT_NONE) {
        /* Whatever owns that path on this machine may never answer, so leave time for TLS. */
        int64_t now = vgpu_now();
        struct vgpu_error cause;
        vgpu_status status = open_shm(connection, dialer, now + (deadline - now) / 2, &cause);
        if (status == VGPU_OK)
            return VGPU_OK;
        if (status == VGPU_NO_MEMORY)
            return vgpu_fail(error, status, "%s", cause.text);
        vgpu_log(VGPU_LOG_INFO, "using tls: %.*s", (int)strcspn(cause.text, ";"), cause.text);
    }
    return open_tls(connection, dialer, deadline, error);
}

/* A session whose sidecar stops before the channel is open ends with it. */
static bool has_lost_sidecar(const struct vgpu_control *control)
{
    return !control->connection.tls &&
           vgpu_socket_wait(control->connection.fd, POLLRDHUP, 0) == VGPU_OK;
}

static vgpu_status try_connecting(struct vgpu_connection *connection,
                                  const struct vgpu_connect_request *request, int64_t deadline,
                                  bool *may_retry, struct vgpu_error *error)
{
    const struct vgpu_settings *settings = request->settings;
    *connection = (struct vgpu_connection){0};
    struct vgpu_dialer dialer;
    VGPU_TRY(vgpu_dialer_init(&dialer, settings->host, error));
    if (settings->target && !dialer.path &&
        !vgpu_dialer_set_address(&dialer, settings->target->address))
        return vgpu_fail(error, VGPU_INVALID, "\"%s\" is not an address",
                         settings->target->address);
    VGPU_TRY(vgpu_control_create(request, &dialer, deadline, &connection->control, error));
    if (request->wait)
        deadline = vgpu_now() + settings->timeout * VGPU_SECOND;
    connection->version = connection->control->version;
    connection->window = connection->control->window;
    vgpu_status status = open_transport(connection, settings->transport, &dialer, deadline, error);
    memcpy(connection->session_id, connection->control->session_id, sizeof connection->session_id);
    if (dialer.address_size)
        vgpu_address_format((struct sockaddr *)&dialer.address, dialer.address_size,
                            connection->address);
    if (status == VGPU_OK &&
        vgpu_reconnector_create(connection->control, &dialer, connection->transport,
                                settings->stripes, &connection->reconnector))
        status = vgpu_fail(error, VGPU_SYSTEM, "cannot start the session's thread: %s",
                           vgpu_cause_of(errno, "raise `ulimit -u`").text);
    if (status != VGPU_OK) {
        *may_retry = has_lost_sidecar(connection->control);
        vgpu_control_say_farewell(connection->control);
        vgpu_connection_fini(connection);
    }
    return status;
}

vgpu_status vgpu_connection_init(struct vgpu_connection *connection,
                                 const struct vgpu_connect_request *request,
                                 struct vgpu_error *error)
{
    const struct vgpu_settings *settings = request->settings;
    struct vgpu_wait wait = {.until = vgpu_now() + settings->wait * VGPU_SECOND};
    struct vgpu_connect_request own = *request;
    own.wait = settings->wait && !request->monitor ? &wait : NULL;
    vgpu_status status;
    do {
        int64_t deadline = vgpu_now() + settings->timeout * VGPU_SECOND;
        bool may_retry = false;
        status = try_connecting(connection, &own, deadline, &may_retry, error);
        if (may_retry && vgpu_now() < deadline)
            status = try_connecting(connection, &own, deadline, &may_retry, error);
    } while (status != VGPU_OK && !settings->target && vgpu_wait_goes_on(&wait, status));
    return status;
}

void vgpu_connection_fini(struct vgpu_connection *connection)
{
    vgpu_reconnector_destroy(connection->reconnector);
    if (connection->transport)
        connection->transport->ops->destroy(connection->transport);
    vgpu_control_destroy(connection->control);
    *connection = (struct vgpu_connection){0};
}

const char *vgpu_connection_tenant(const struct vgpu_connection *connection)
{
    return connection->control->tenant;
}

const char *vgpu_connection_chosen_host(const struct vgpu_connection *connection)
{
    return connection->control->connection.tls ? NULL : connection->control->address;
}

const char *vgpu_connection_release(const struct vgpu_connection *connection)
{
    return connection->control->release;
}

const char *vgpu_connection_last_end(const struct vgpu_connection *connection)
{
    return connection->control->last_end.text;
}

void vgpu_connection_leave(struct vgpu_connection *connection)
{
    if (connection->reconnector)
        vgpu_reconnector_leave(connection->reconnector);
}

bool vgpu_connection_is_lost(const struct vgpu_connection *connection)
{
    return connection->reconnector && vgpu_reconnector_is_lost(connection->reconnector);
}

enum vgpu_fate vgpu_connection_fate(struct vgpu_connection *connection, struct vgpu_error *why)
{
    return vgpu_reconnector_fate(connection->reconnector, why);
}

void vgpu_connection_abandon(struct vgpu_connection *connection)
{
    if (connection->transport)
        connection->transport->ops->abandon(connection->transport);
    if (connection->reconnector)
        vgpu_reconnector_abandon(connection->reconnector);
    if (connection->control)
        vgpu_close(&connection->control->connection.fd);
}
