#include "host/daemon/net/listener.h"

#include <errno.h>
#include <event2/listener.h>
#include <stdio.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"

#define WARNING_INTERVAL (10 * VGPU_SECOND)

static void on_accept(struct evconnlistener *events, evutil_socket_t fd, struct sockaddr *address,
                      int size, void *argument)
{
    (void)events;
    struct vgpu_listener *listener = argument;
    listener->accept(listener->argument, fd, address, (socklen_t)size);
}

/* The connection stays in the backlog, so trying again at once would spin. */
static void on_error(struct evconnlistener *events, void *argument)
{
    struct vgpu_listener *listener = argument;
    int cause = errno;
    if (vgpu_now() >= listener->next_warning) {
        listener->next_warning = vgpu_now() + WARNING_INTERVAL;
        vgpu_log(VGPU_LOG_WARN, "cannot accept a connection: %s", vgpu_cause_of(cause, NULL).text);
    }
    evconnlistener_disable(events);
}

/* A `backlog` of zero is for a socket that is listening already. */
static bool watch(struct vgpu_listener *listener, int fd, int backlog)
{
    listener->socket =
        evconnlistener_new(listener->events, on_accept, listener,
                           LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, backlog, fd);
    if (listener->socket)
        evconnlistener_set_error_cb(listener->socket, on_error);
    return listener->socket;
}

/* Takes over `fd`. */
static vgpu_status start(struct vgpu_listener *listener, int fd, struct vgpu_error *error)
{
    if (!watch(listener, fd, SOMAXCONN)) {
        vgpu_explain(error, "cannot listen: %s", vgpu_cause_of(errno, NULL).text);
        close(fd);
        return VGPU_SYSTEM;
    }
    return VGPU_OK;
}

vgpu_status vgpu_listener_open_tcp(struct vgpu_listener *listener,
                                   const struct vgpu_endpoint *wanted, const char *flag,
                                   struct vgpu_error *error)
{
    int fd;
    VGPU_TRY(vgpu_tcp_claim(wanted, flag, &fd, listener->address, error));
    return start(listener, fd, error);
}

vgpu_status vgpu_listener_open_unix(struct vgpu_listener *listener, const char *path,
                                    mode_t permissions, struct vgpu_error *error)
{
    int fd;
    VGPU_TRY(vgpu_unix_claim(path, permissions, &fd, error));
    snprintf(listener->path, sizeof listener->path, "%s", path);
    return start(listener, fd, error);
}

void vgpu_listener_close(struct vgpu_listener *listener)
{
    if (listener->path[0])
        unlink(listener->path);
    listener->path[0] = '\0';
    if (listener->socket)
        evconnlistener_free(listener->socket);
    listener->socket = NULL;
}

void vgpu_listener_resume(struct vgpu_listener *listener)
{
    if (listener->socket)
        evconnlistener_enable(listener->socket);
}

void vgpu_listener_pause(struct vgpu_listener *listener)
{
    if (listener->socket)
        evconnlistener_disable(listener->socket);
}

static const struct vgpu_field NAMES[] = {
    VGPU_FIELD(TEXT, struct vgpu_listener, address),
    VGPU_FIELD(TEXT, struct vgpu_listener, path),
    {0},
};

json_t *vgpu_listener_save(const struct vgpu_listener *listener)
{
    return vgpu_snapshot_set(
        vgpu_fields_save(listener, NAMES), "socket",
        json_integer(listener->socket ? evconnlistener_get_fd(listener->socket) : -1));
}

bool vgpu_listener_load(struct vgpu_listener *listener, const json_t *saved)
{
    int fd = (int)json_integer_value(json_object_get(saved, "socket"));
    return vgpu_fields_load(listener, NAMES, saved) && (fd < 0 || watch(listener, fd, 0));
}
