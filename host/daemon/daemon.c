#include "host/daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/ram.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/daemon/admin/admin.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/net/connection.h"
#include "host/daemon/net/listener.h"
#include "host/daemon/session/overuse.h"
#include "host/daemon/session/session.h"
#include "host/daemon/tenant/isolation.h"
#include "host/daemon/tenant/permissions.h"
#include "host/daemon/tenant/probe.h"
#include "host/daemon/tenant/time_slices.h"

static const int SIGNALS[] = {SIGTERM, SIGINT, SIGHUP, SIGCHLD};
static const struct timeval TICK = {.tv_usec = 250000};

#define REFRESH_INTERVAL VGPU_SECOND

/* What only this file needs of a running daemon. */
struct service {
    struct vgpu_daemon daemon;
    int folder_lock;
    struct event *signals[VGPU_COUNT(SIGNALS)];
    struct event *tick;
    int64_t next_refresh;
};

static void prepare_process(void)
{
    /* Otherwise a client's socket could become standard error. */
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    vgpu_close(&fd);

    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_IGN);
}

/* Pending connections may hold only half of the descriptors, and exported memory a quarter, so that
 * neither can starve sessions. */
static void share_descriptors(struct vgpu_daemon *daemon)
{
    struct rlimit files = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &files);
    struct rlimit raised = {files.rlim_max, files.rlim_max};
    if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
        files = raised;
    unsigned all = files.rlim_cur < INT_MAX ? (unsigned)files.rlim_cur : INT_MAX;
    unsigned half = (all + 1) / 2, handshakes = daemon->config->max_handshakes;
    daemon->pending_limit = half < handshakes ? half : handshakes;
    daemon->shared_fds_left = all / 4;
}

/* The lock is on the folder itself, so it needs no file and ends with the process. */
static vgpu_status lock_folder(struct service *service, struct vgpu_error *error)
{
    const char *folder = service->daemon.config->folder;
    service->folder_lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (service->folder_lock < 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot open %s: %s", folder,
                         vgpu_cause_of(errno, "run this as the folder's owner").text);
    /* Where a file system has no such locks, the live admin socket stops a second daemon. */
    if (flock(service->folder_lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return vgpu_fail(error, VGPU_DENIED,
                         "another vgpu-host is serving %s; stop it first, or serve a copy of the "
                         "folder",
                         folder);
    return VGPU_OK;
}

void vgpu_daemon_refresh(struct vgpu_daemon *daemon, bool forced)
{
    daemon->ram_size = vgpu_ram_size();
    vgpu_trust_refresh(&daemon->trust, daemon->config->folder, forced);
    vgpu_tenants_refresh(daemon, forced);
}

static void stop_accepting(struct vgpu_daemon *daemon)
{
    vgpu_listeners_close(daemon);
    vgpu_preforks_dismiss(daemon);
    vgpu_sessions_end(daemon);
    vgpu_client_connections_expire(daemon, VGPU_NEVER);
    vgpu_admin_expire(daemon, VGPU_NEVER);
}

static void stop(struct vgpu_daemon *daemon)
{
    if (daemon->stop_deadline) {
        vgpu_sessions_expire(daemon, VGPU_NEVER);
        return;
    }
    vgpu_log(VGPU_LOG_INFO, "stopping, with %u sessions open", daemon->session_count);
    /* Workers get one period to exit and one more to die: a driver can hold up even SIGKILL. */
    daemon->stop_deadline = vgpu_now() + 2 * VGPU_SECOND * (daemon->config->stop_timeout + 1);
    stop_accepting(daemon);
}

static void leave_if_stopped(struct vgpu_daemon *daemon)
{
    bool has_workers = daemon->worker_count || vgpu_preforks_newest(daemon);
    if (daemon->stop_deadline && (!has_workers || vgpu_now() >= daemon->stop_deadline))
        event_base_loopbreak(daemon->events);
}

static void on_signal(evutil_socket_t number, short what, void *daemon)
{
    (void)what;
    if (number == SIGHUP)
        vgpu_daemon_refresh(daemon, true);
    else if (number != SIGCHLD)
        stop(daemon);
    while (vgpu_sessions_reap(daemon))
        continue;
    leave_if_stopped(daemon);
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct service *service = argument;
    struct vgpu_daemon *daemon = &service->daemon;
    int64_t now = vgpu_now();
    if (now >= service->next_refresh) {
        service->next_refresh = now + REFRESH_INTERVAL;
        vgpu_daemon_refresh(daemon, false);
    }
    vgpu_client_connections_expire(daemon, now);
    vgpu_sessions_expire(daemon, now);
    vgpu_overuse_check(daemon);
    vgpu_admin_expire(daemon, now);
    vgpu_listeners_resume(daemon);
    leave_if_stopped(daemon);
}

static bool start_events(struct service *service)
{
    struct vgpu_daemon *daemon = &service->daemon;
    /* Time slices are timed to the millisecond, and the default clock is coarser than that. */
    struct event_config *settings = event_config_new();
    if (!settings)
        return false;
    event_config_set_flag(settings, EVENT_BASE_FLAG_PRECISE_TIMER);
    daemon->events = event_base_new_with_config(settings);
    event_config_free(settings);
    if (!daemon->events || vgpu_time_slices_init(daemon) != VGPU_OK)
        return false;
    for (size_t i = 0; i < VGPU_COUNT(SIGNALS); i++) {
        service->signals[i] = evsignal_new(daemon->events, SIGNALS[i], on_signal, daemon);
        if (!service->signals[i] || event_add(service->signals[i], NULL) != 0)
            return false;
    }
    service->tick = event_new(daemon->events, -1, EV_PERSIST, on_tick, service);
    return service->tick && event_add(service->tick, &TICK) == 0;
}

static vgpu_status service_init(struct service *service, struct vgpu_error *error)
{
    struct vgpu_daemon *daemon = &service->daemon;
    TAILQ_INIT(&daemon->pending);
    TAILQ_INIT(&daemon->sessions);
    TAILQ_INIT(&daemon->admin_calls);
    TAILQ_INIT(&daemon->tenants);
    share_descriptors(daemon);
    VGPU_TRY(lock_folder(service, error));
    VGPU_TRY(
        vgpu_trust_init(&daemon->trust, daemon->config->folder, daemon->config->any_issuer, error));
    VGPU_TRY(vgpu_worker_recipe_init(&daemon->recipe, daemon->config, error));
    VGPU_TRY(vgpu_permissions_check(&daemon->recipe, error));
    VGPU_TRY(vgpu_worker_probe(&daemon->recipe, &daemon->driver, error));
    if (!start_events(service))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot start the event loop: %s",
                         vgpu_cause_of(errno, NULL).text);
    vgpu_shm_folders_sweep(&daemon->recipe.sandbox);
    daemon->ram_size = vgpu_ram_size();
    vgpu_tenants_refresh(daemon, true);
    VGPU_TRY(vgpu_isolation_check(daemon, error));
    daemon->started = vgpu_now();
    return vgpu_listeners_open(daemon, error);
}

static void service_fini(struct service *service)
{
    struct vgpu_daemon *daemon = &service->daemon;
    stop_accepting(daemon);
    vgpu_sessions_abandon(daemon);
    free(daemon->history);
    vgpu_tenants_destroy(daemon);
    vgpu_time_slices_fini(daemon);
    for (size_t i = 0; i < VGPU_COUNT(SIGNALS); i++) {
        if (service->signals[i])
            event_free(service->signals[i]);
    }
    if (service->tick)
        event_free(service->tick);
    if (daemon->events)
        event_base_free(daemon->events);
    vgpu__worker_ready__free_unpacked(daemon->driver, NULL);
    vgpu_worker_recipe_fini(&daemon->recipe);
    vgpu_trust_fini(&daemon->trust);
    vgpu_close(&service->folder_lock);
}

static void announce(const struct vgpu_daemon *daemon, int ready_fd)
{
    if (ready_fd >= 0) {
        dprintf(ready_fd, "%s\n", daemon->address);
        if (ready_fd > STDERR_FILENO)
            close(ready_fd);
        return;
    }
    size_t devices = daemon->driver->n_devices;
    dprintf(STDOUT_FILENO, "Serving %zu device%s (driver %s) on %s and unix:%s\n", devices,
            devices == 1 ? "" : "s", daemon->config->driver, daemon->address,
            daemon->config->socket);
}

vgpu_status vgpu_daemon_serve(const struct vgpu_host_config *config, int ready_fd,
                              struct vgpu_error *error)
{
    prepare_process();
    struct service service = {.daemon.config = config, .folder_lock = -1};
    vgpu_status status = service_init(&service, error);
    if (status == VGPU_OK) {
        vgpu_log_never_wait();
        vgpu_preforks_start(&service.daemon);
        announce(&service.daemon, ready_fd);
        if (event_base_dispatch(service.daemon.events) != 0)
            status = vgpu_fail(error, VGPU_SYSTEM, "the event loop failed: %s",
                               vgpu_cause_of(errno, NULL).text);
    }
    service_fini(&service);
    return status;
}
