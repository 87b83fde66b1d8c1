#include "stub/cli/sidecar/service.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/event.h>
#include <event2/listener.h>
#include <poll.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/http.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/thread.h"
#include "stub/cli/sidecar/connection.h"
#include "stub/cli/sidecar/stub_copy.h"

enum {
    CONNECTION_MAX = 1024,
    HTTP_TIMEOUT_SECONDS = 10,
    WATCH_MILLISECONDS = 500,
    ACCEPT_PAUSE_MILLISECONDS = 100,
};

/* How old a verdict may grow before the hosts are asked again. */
#define READY_LIFE (15 * VGPU_SECOND)
#define UNREADY_LIFE (3 * VGPU_SECOND)

static const int SIGNALS[] = {SIGTERM, SIGINT};

struct service {
    struct placement placement;
    struct event_base *events;
    struct event *signals[VGPU_COUNT(SIGNALS)];
    struct evconnlistener *listener, *health;
    struct vgpu_http http;
    atomic_uint connection_count;
};

struct call {
    struct service *service;
    int fd;
};

static void *serve_call(void *argument)
{
    struct call *call = argument;
    connection_serve(&call->service->placement, call->fd);
    call->service->connection_count--;
    free(call);
    return NULL;
}

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *address,
                      int size, void *argument)
{
    (void)listener, (void)address, (void)size;
    struct service *service = argument;
    struct call *call = service->connection_count++ < CONNECTION_MAX ? malloc(sizeof *call) : NULL;
    if (call) {
        *call = (struct call){service, fd};
        if (vgpu_thread_start("vgpu-program", serve_call, call) == VGPU_OK)
            return;
    }
    vgpu_log(VGPU_LOG_WARN, "refused a program, with %u connected and room for at most %d",
             --service->connection_count, CONNECTION_MAX);
    free(call);
    close(fd);
}

/* The connection stays in the backlog, so trying again at once would spin. */
static void on_accept_error(struct evconnlistener *listener, void *argument)
{
    (void)listener, (void)argument;
    poll(NULL, 0, ACCEPT_PAUSE_MILLISECONDS);
}

/* Keeps the log and /readyz current, whether or not anything probes the socket. */
static void *watch_hosts(void *placement)
{
    for (;; poll(NULL, 0, WATCH_MILLISECONDS)) {
        struct verdict last = placement_last_verdict(placement);
        if (!last.reached ||
            vgpu_now() - last.reached >= (last.is_ready ? READY_LIFE : UNREADY_LIFE))
            placement_check(placement);
    }
    return NULL;
}

static enum vgpu_http_status answer(void *placement, const char *path, struct evbuffer *body,
                                    const char **type)
{
    (void)type;
    if (strcmp(path, "/healthz") == 0) {
        evbuffer_add_printf(body, "ok\n");
        return VGPU_HTTP_OK;
    }
    if (strcmp(path, "/readyz") != 0)
        return VGPU_HTTP_NOT_FOUND;
    struct verdict verdict = placement_last_verdict(placement);
    evbuffer_add_printf(body, "%s\n", verdict.why.text);
    return verdict.is_ready ? VGPU_HTTP_OK : VGPU_HTTP_UNAVAILABLE;
}

static void on_probe(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *address,
                     int size, void *http)
{
    (void)listener, (void)address, (void)size;
    vgpu_http_accept(http, fd);
}

static vgpu_status open_health(struct service *service, const struct vgpu_endpoint *wanted,
                               struct vgpu_error *error)
{
    int fd;
    char address[VGPU_ADDRESS_TEXT_BYTES];
    VGPU_TRY(vgpu_tcp_claim(wanted, "--health", &fd, address, error));
    vgpu_http_init(&service->http, service->events, HTTP_TIMEOUT_SECONDS, answer,
                   &service->placement);
    service->health = evconnlistener_new(service->events, on_probe, &service->http,
                                         LEV_OPT_CLOSE_ON_EXEC, SOMAXCONN, fd);
    if (!service->health)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot listen on %s: %s", address,
                         vgpu_cause_of(errno, NULL).text);
    evconnlistener_set_error_cb(service->health, on_accept_error);
    vgpu_log(VGPU_LOG_INFO, "health checks are at %s", address);
    return VGPU_OK;
}

/* The application may run as any user, so it is the folder that decides who can connect. */
static vgpu_status open_socket(struct service *service, const char *path, struct vgpu_error *error)
{
    char folder[PATH_MAX];
    vgpu_path_parent(folder, path);
    VGPU_TRY(vgpu_folder_make(folder, 0755, error));
    int fd;
    VGPU_TRY(vgpu_unix_claim(path, 0666, &fd, error));
    service->listener = evconnlistener_new(service->events, on_accept, service,
                                           LEV_OPT_CLOSE_ON_EXEC, SOMAXCONN, fd);
    if (!service->listener)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot listen on %s: %s", path,
                         vgpu_cause_of(errno, NULL).text);
    evconnlistener_set_error_cb(service->listener, on_accept_error);
    return VGPU_OK;
}

/* No farewell is said to any host, since the programs go on. */
static void on_signal(evutil_socket_t number, short what, void *socket)
{
    (void)number, (void)what;
    unlink(socket);
    _exit(EXIT_SUCCESS);
}

static vgpu_status start_events(struct service *service, const char *socket,
                                struct vgpu_error *error)
{
    service->events = event_base_new();
    for (size_t i = 0; i < VGPU_COUNT(SIGNALS); i++) {
        if (service->events)
            service->signals[i] =
                evsignal_new(service->events, SIGNALS[i], on_signal, (void *)socket);
        if (!service->signals[i] || event_add(service->signals[i], NULL) != 0)
            return vgpu_fail(error, VGPU_SYSTEM, "cannot start the event loop: %s",
                             vgpu_cause_of(errno, NULL).text);
    }
    return VGPU_OK;
}

static void prepare_process(void)
{
    /* In a pod that shares its processes, one of the same user could read the key through /proc. */
    prctl(PR_SET_DUMPABLE, 0, 0, 0, 0);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGHUP, SIG_IGN); /* which asks for what each use of the credentials does anyway */
    umask(022);
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){files.rlim_max, files.rlim_max});
}

vgpu_status sidecar_serve(const struct sidecar_options *options, struct vgpu_error *error)
{
    static struct service service; /* threads use it until the process ends */
    prepare_process();
    placement_init(&service.placement, options);
    VGPU_TRY(start_events(&service, options->socket, error));
    /* Before the socket, whose answer tells the application's container that it may start. */
    if (*options->stub_folder)
        VGPU_TRY(stub_copy(options->stub_folder, error));
    if (*options->health.name)
        VGPU_TRY(open_health(&service, &options->health, error));
    VGPU_TRY(open_socket(&service, options->socket, error));
    vgpu_log(VGPU_LOG_INFO, "serving on unix:%s", options->socket);
    if (vgpu_thread_start("vgpu-watch", watch_hosts, &service.placement) == VGPU_OK)
        event_base_dispatch(service.events);
    return vgpu_fail(error, VGPU_SYSTEM, "cannot go on serving: %s",
                     vgpu_cause_of(errno, NULL).text);
}
