#include "host/daemon/net/listener.h"

#include <errno.h>
#include <event2/listener.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/daemon/admin/admin.h"
#include "host/daemon/admin/metrics.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/net/connection.h"

#define COMPLAINT_INTERVAL (10 * VGPU_SECOND)

struct vgpu_listener {
    struct vgpu_daemon *daemon;
    enum vgpu_listener_role role;
    struct evconnlistener *events;
    struct vgpu_http http; /* for metrics */
    char path[PATH_MAX];   /* of the socket file that it made, or empty */
    int64_t quiet_until;
};

static void on_accept(struct evconnlistener *events, evutil_socket_t fd, struct sockaddr *address,
                      int size, void *argument)
{
    (void)events;
    struct vgpu_listener *listener = argument;
    if (listener->role == VGPU_LISTENER_ADMIN)
        vgpu_admin_accept(listener->daemon, fd);
    else if (listener->role == VGPU_LISTENER_METRICS)
        vgpu_http_accept(&listener->http, fd);
    else
        vgpu_client_connection_accept(listener->daemon, fd, address, (socklen_t)size);
}

/* The connection stays in the backlog, so trying again at once would spin. */
static void on_error(struct evconnlistener *events, void *argument)
{
    struct vgpu_listener *listener = argument;
    int cause = errno;
    if (vgpu_now() >= listener->quiet_until) {
        listener->quiet_until = vgpu_now() + COMPLAINT_INTERVAL;
        vgpu_log(VGPU_LOG_WARN, "cannot accept a connection: %s", vgpu_cause_of(cause, NULL).text);
    }
    evconnlistener_disable(events);
}

/* Takes over `fd`. */
static vgpu_status start(struct vgpu_listener *listener, int fd, struct vgpu_error *error)
{
    listener->events =
        evconnlistener_new(listener->daemon->events, on_accept, listener,
                           LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, SOMAXCONN, fd);
    if (!listener->events) {
        vgpu_explain(error, "cannot listen: %s", vgpu_cause_of(errno, NULL).text);
        close(fd);
        return VGPU_SYSTEM;
    }
    evconnlistener_set_error_cb(listener->events, on_error);
    return VGPU_OK;
}

static vgpu_status open_tcp(struct vgpu_listener *listener, const struct vgpu_endpoint *wanted,
                            const char *flag, char *address, struct vgpu_error *error)
{
    int fd;
    VGPU_TRY(vgpu_tcp_claim(wanted, flag, &fd, address, error));
    return start(listener, fd, error);
}

static vgpu_status open_unix(struct vgpu_listener *listener, const char *path, mode_t permissions,
                             struct vgpu_error *error)
{
    int fd;
    VGPU_TRY(vgpu_unix_claim(path, permissions, &fd, error));
    snprintf(listener->path, sizeof listener->path, "%s", path);
    return start(listener, fd, error);
}

static vgpu_status open_metrics(struct vgpu_listener *listener, struct vgpu_error *error)
{
    struct vgpu_daemon *daemon = listener->daemon;
    vgpu_http_init(&listener->http, daemon->events, daemon->config->handshake_timeout,
                   vgpu_metrics_answer, daemon);
    return open_tcp(listener, &daemon->config->metrics, "--metrics", daemon->metrics_address,
                    error);
}

vgpu_status vgpu_listeners_open(struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    for (enum vgpu_listener_role role = 0; role < VGPU_LISTENER_COUNT; role++) {
        daemon->listeners[role] = malloc(sizeof *daemon->listeners[role]);
        if (!daemon->listeners[role])
            return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
        *daemon->listeners[role] = (struct vgpu_listener){.daemon = daemon, .role = role};
    }
    char admin[PATH_MAX];
    VGPU_TRY(vgpu_path_join(admin, daemon->config->folder, VGPU_FOLDER_ADMIN_SOCKET, error));
    VGPU_TRY(open_tcp(daemon->listeners[VGPU_LISTENER_TCP], &daemon->config->listen, "--listen",
                      daemon->address, error));
    if (daemon->config->metrics.name[0])
        VGPU_TRY(open_metrics(daemon->listeners[VGPU_LISTENER_METRICS], error));
    /* Anyone may connect here, as to the port: certificates decide who is served. */
    VGPU_TRY(open_unix(daemon->listeners[VGPU_LISTENER_UNIX], daemon->config->socket, 0666, error));
    return open_unix(daemon->listeners[VGPU_LISTENER_ADMIN], admin, 0600, error);
}

void vgpu_listeners_close(struct vgpu_daemon *daemon)
{
    for (size_t i = 0; i < VGPU_LISTENER_COUNT; i++) {
        struct vgpu_listener *listener = daemon->listeners[i];
        if (!listener)
            continue;
        if (listener->path[0])
            unlink(listener->path);
        vgpu_http_fini(&listener->http);
        if (listener->events)
            evconnlistener_free(listener->events);
        free(listener);
        daemon->listeners[i] = NULL;
    }
}

void vgpu_listeners_resume(struct vgpu_daemon *daemon)
{
    for (size_t i = 0; i < VGPU_LISTENER_COUNT; i++) {
        if (daemon->listeners[i] && daemon->listeners[i]->events)
            evconnlistener_enable(daemon->listeners[i]->events);
    }
}
