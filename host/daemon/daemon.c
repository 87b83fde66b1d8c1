#include "host/daemon/daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/ram.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/daemon/admin/admin.h"
#include "host/daemon/admin/metrics.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/daemon_snapshot.h"
#include "host/daemon/handover.h"
#include "host/daemon/net/admission.h"
#include "host/daemon/net/connection.h"
#include "host/daemon/net/listener.h"
#include "host/daemon/parts.h"
#include "host/daemon/service_manager.h"
#include "host/daemon/session/overuse.h"
#include "host/daemon/session/parking.h"
#include "host/daemon/session/session.h"
#include "host/daemon/session/usage.h"
#include "host/daemon/tenant/isolation.h"
#include "host/daemon/tenant/permissions.h"
#include "host/daemon/tenant/probe.h"

static const int SIGNALS[] = {VGPU_DAEMON_SIGNALS};
static const struct timeval TICK = {.tv_usec = 250000};

#define REFRESH_INTERVAL VGPU_SECOND
#define QUEUE_MAX 512U

static void prepare_process(void)
{
    /* Otherwise a client's socket could become standard error. */
    int fd;
    while ((fd = open("/dev/null", O_RDWR)) >= 0 && fd <= STDERR_FILENO)
        continue;
    vgpu_close(&fd);

    sigset_t none;
    sigemptyset(&none);
    if (!vgpu_handover_role()) /* or else they wait for the handlers */
        sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGPIPE, SIG_IGN);
}

/* Returns the new limit. */
static unsigned raise_descriptor_limit(void)
{
    struct rlimit files = {1024, 1024};
    getrlimit(RLIMIT_NOFILE, &files);
    struct rlimit raised = {files.rlim_max, files.rlim_max};
    if (setrlimit(RLIMIT_NOFILE, &raised) == 0)
        files = raised;
    return files.rlim_cur < INT_MAX ? (unsigned)files.rlim_cur : INT_MAX;
}

/* The lock is on the folder itself, so it needs no file and ends with the process. */
static vgpu_status lock_folder(struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    const char *folder = daemon->machine.config->folder;
    daemon->folder_lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (daemon->folder_lock < 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot open %s: %s", folder,
                         vgpu_cause_of(errno, "run this as the folder's owner").text);
    /* Where a file system has no such locks, the live admin socket stops a second daemon. */
    if (flock(daemon->folder_lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
        return vgpu_fail(error, VGPU_DENIED,
                         "another vgpu-host is serving %s; stop it first, or serve a copy of the "
                         "folder",
                         folder);
    return VGPU_OK;
}

static void refresh(struct vgpu_daemon *daemon, bool forced)
{
    daemon->machine.ram_size = vgpu_ram_size();
    vgpu_trust_refresh(&daemon->trust, daemon->machine.config->folder, forced);
    vgpu_tenants_refresh(&daemon->tenants, forced);
}

static void on_reload(void *daemon)
{
    refresh(daemon, false);
}

static vgpu_status on_upgrade(void *daemon, const char *program, struct vgpu_error *error)
{
    return vgpu_upgrade_begin(daemon, program, error);
}

static void stop_accepting(struct vgpu_daemon *daemon)
{
    vgpu_upgrade_cancel(daemon);
    for (size_t i = 0; i < VGPU_LISTENER_COUNT; i++)
        vgpu_listener_close(&daemon->listeners[i]);
    vgpu_http_fini(&daemon->metrics);
    vgpu_preforks_dismiss(&daemon->tenants);
    vgpu_sessions_end(&daemon->sessions);
    vgpu_client_connections_expire(&daemon->connections, VGPU_NEVER);
    vgpu_admin_expire(&daemon->admin, VGPU_NEVER);
}

static void stop(struct vgpu_daemon *daemon)
{
    if (daemon->stop_deadline) {
        vgpu_sessions_expire(&daemon->sessions, VGPU_NEVER);
        return;
    }
    vgpu_log(VGPU_LOG_INFO, "stopping, with %u sessions open", daemon->sessions.session_count);
    /* Workers get one period to exit and one more to die: a driver can hold up even SIGKILL. */
    daemon->stop_deadline =
        vgpu_now() + 2 * VGPU_SECOND * (daemon->machine.config->stop_timeout + 1);
    stop_accepting(daemon);
}

static void leave_if_stopped(struct vgpu_daemon *daemon)
{
    bool has_workers = daemon->sessions.worker_count || vgpu_preforks_newest(&daemon->tenants);
    if (daemon->stop_deadline && (!has_workers || vgpu_now() >= daemon->stop_deadline))
        event_base_loopbreak(daemon->machine.events);
}

/* Any child, since a container's first process also inherits orphans. */
static void reap_children(struct vgpu_daemon *daemon)
{
    int wait_status;
    for (pid_t pid; (pid = waitpid(-1, &wait_status, WNOHANG)) > 0;) {
        vgpu_preforks_reaped(&daemon->tenants, pid);
        vgpu_sessions_reaped(&daemon->sessions, pid, wait_status);
        vgpu_upgrade_reaped(daemon, pid, wait_status);
    }
    vgpu_parking_step(&daemon->sessions);
    vgpu_admit_waiters(&daemon->connections);
}

static void on_signal(evutil_socket_t number, short what, void *argument)
{
    (void)what;
    struct vgpu_daemon *daemon = argument;
    if (number == SIGHUP)
        refresh(daemon, true);
    else if (number != SIGCHLD)
        stop(daemon);
    reap_children(daemon);
    leave_if_stopped(daemon);
}

static void on_tick(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct vgpu_daemon *daemon = argument;
    int64_t now = vgpu_now();
    if (now >= daemon->next_refresh) {
        daemon->next_refresh = now + REFRESH_INTERVAL;
        refresh(daemon, false);
    }
    vgpu_client_connections_expire(&daemon->connections, now);
    vgpu_sessions_expire(&daemon->sessions, now);
    vgpu_overuse_check(&daemon->sessions, &daemon->ram_guard);
    vgpu_usage_collect(&daemon->sessions);
    vgpu_parking_step(&daemon->sessions);
    vgpu_admit_waiters(&daemon->connections);
    vgpu_admin_expire(&daemon->admin, now);
    for (size_t i = 0; daemon->upgrade.step != VGPU_UPGRADE_SETTLING && i < VGPU_LISTENER_COUNT;
         i++)
        vgpu_listener_resume(&daemon->listeners[i]);
    leave_if_stopped(daemon);
}

static bool start_events(struct vgpu_daemon *daemon)
{
    /* Time slices are timed to the millisecond, and the default clock is coarser than that. */
    struct event_config *settings = event_config_new();
    if (!settings)
        return false;
    event_config_set_flag(settings, EVENT_BASE_FLAG_PRECISE_TIMER);
    daemon->machine.events = event_base_new_with_config(settings);
    event_config_free(settings);
    if (!daemon->machine.events)
        return false;
    for (size_t i = 0; i < VGPU_COUNT(SIGNALS); i++) {
        daemon->signals[i] = evsignal_new(daemon->machine.events, SIGNALS[i], on_signal, daemon);
        if (!daemon->signals[i] || event_add(daemon->signals[i], NULL) != 0)
            return false;
    }
    daemon->tick = event_new(daemon->machine.events, -1, EV_PERSIST, on_tick, daemon);
    return daemon->tick && event_add(daemon->tick, &TICK) == 0;
}

static void accept_client(void *argument, int fd, const struct sockaddr *address, socklen_t size)
{
    struct vgpu_daemon *daemon = argument;
    vgpu_client_connection_accept(&daemon->connections, fd, address, size);
}

static void accept_operator(void *argument, int fd, const struct sockaddr *address, socklen_t size)
{
    (void)address, (void)size;
    struct vgpu_daemon *daemon = argument;
    vgpu_admin_accept(&daemon->admin, fd);
}

static void accept_scraper(void *argument, int fd, const struct sockaddr *address, socklen_t size)
{
    (void)address, (void)size;
    struct vgpu_daemon *daemon = argument;
    vgpu_http_accept(&daemon->metrics, fd);
}

static void prepare_listeners(struct vgpu_daemon *daemon)
{
    static vgpu_accept_fn *const ACCEPT[VGPU_LISTENER_COUNT] = {
        [VGPU_LISTENER_TCP] = accept_client,
        [VGPU_LISTENER_UNIX] = accept_client,
        [VGPU_LISTENER_ADMIN] = accept_operator,
        [VGPU_LISTENER_METRICS] = accept_scraper};
    for (size_t i = 0; i < VGPU_LISTENER_COUNT; i++)
        daemon->listeners[i] = (struct vgpu_listener){
            .events = daemon->machine.events, .accept = ACCEPT[i], .argument = daemon};
}

static vgpu_status open_listeners(struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    const struct vgpu_host_config *config = daemon->machine.config;
    struct vgpu_listener *listeners = daemon->listeners;
    char admin[PATH_MAX];
    VGPU_TRY(vgpu_path_join(admin, config->folder, VGPU_FOLDER_ADMIN_SOCKET, error));
    VGPU_TRY(
        vgpu_listener_open_tcp(&listeners[VGPU_LISTENER_TCP], &config->listen, "--listen", error));
    if (config->metrics.name[0])
        VGPU_TRY(vgpu_listener_open_tcp(&listeners[VGPU_LISTENER_METRICS], &config->metrics,
                                        "--metrics", error));
    /* Anyone may connect here, as to the port: certificates decide who is served. */
    VGPU_TRY(vgpu_listener_open_unix(&listeners[VGPU_LISTENER_UNIX], config->socket, 0666, error));
    return vgpu_listener_open_unix(&listeners[VGPU_LISTENER_ADMIN], admin, 0600, error);
}

/* Pending connections may hold only half of the descriptors, exported memory a quarter and the
 * queue an eighth, so that none can starve sessions. */
static void connect_subsystems(struct vgpu_daemon *daemon, unsigned descriptors)
{
    const struct vgpu_host_config *config = daemon->machine.config;
    static const struct vgpu_admin_ops ADMIN_OPS = {.reload = on_reload, .upgrade = on_upgrade};
    prepare_listeners(daemon);
    vgpu_sessions_init(&daemon->sessions, &daemon->tenants, daemon->recorder,
                       &vgpu_client_connection_ops, descriptors / 4);
    daemon->sessions.collect_usage = vgpu_usage_collect;
    vgpu_client_connections_init(&daemon->connections, &daemon->sessions, &daemon->trust,
                                 VGPU_MIN((descriptors + 1) / 2, config->max_handshakes),
                                 VGPU_MIN(descriptors / 8, QUEUE_MAX));
    daemon->subsystems = (struct vgpu_subsystems){
        .machine = &daemon->machine,
        .trust = &daemon->trust,
        .tenants = &daemon->tenants,
        .sessions = &daemon->sessions,
        .connections = &daemon->connections,
        .upgrades = &daemon->upgrade.record,
        .address = daemon->listeners[VGPU_LISTENER_TCP].address,
        .metrics_address = daemon->listeners[VGPU_LISTENER_METRICS].address,
        .started = vgpu_now(),
    };
    vgpu_admin_init(&daemon->admin, &daemon->subsystems, &ADMIN_OPS, daemon);
    vgpu_http_init(&daemon->metrics, daemon->machine.events, config->handshake_timeout,
                   vgpu_metrics_answer, &daemon->subsystems);
}

static void check_swap(const struct vgpu_machine *machine)
{
    char size[VGPU_SIZE_TEXT_BYTES];
    uint64_t most = vgpu_amount_of(machine->config->worker_memory, machine->ram_size);
    vgpu_text_size(most, size);
    if (vgpu_machine_swap(machine) > most)
        vgpu_log(VGPU_LOG_WARN,
                 "swap is more than the worker_memory of %s, which parked sessions count against "
                 "too; lower the one or raise the other",
                 size);
}

static vgpu_status fail_to_start(struct vgpu_error *error)
{
    return vgpu_fail(error, VGPU_SYSTEM, "cannot start the event loop: %s",
                     vgpu_cause_of(errno, NULL).text);
}

static vgpu_status make_subsystems(struct vgpu_daemon *daemon, unsigned descriptors,
                                   struct vgpu_error *error)
{
    daemon->recorder = vgpu_recorder_create(&daemon->config);
    if (!daemon->recorder || !start_events(daemon) ||
        vgpu_tenants_init(&daemon->tenants, &daemon->machine) != VGPU_OK)
        return fail_to_start(error);
    connect_subsystems(daemon, descriptors);
    return vgpu_ram_guard_init(&daemon->ram_guard, &daemon->sessions, &daemon->upgrade.trial)
               ? VGPU_OK
               : fail_to_start(error);
}

static vgpu_status daemon_init(struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    struct vgpu_machine *machine = &daemon->machine;
    const struct vgpu_host_config *config = machine->config;
    unsigned descriptors = raise_descriptor_limit();
    VGPU_TRY(lock_folder(daemon, error));
    VGPU_TRY(vgpu_trust_init(&daemon->trust, config->folder, config->any_issuer, error));
    VGPU_TRY(vgpu_worker_recipe_init(&machine->recipe, config, error));
    VGPU_TRY(vgpu_permissions_check(&machine->recipe, error));
    VGPU_TRY(vgpu_worker_probe(&machine->recipe, vgpu_host_config_has_swap(config),
                               &machine->driver, error));
    VGPU_TRY(make_subsystems(daemon, descriptors, error));
    if (vgpu_recorder_start(daemon->recorder) != VGPU_OK)
        return fail_to_start(error);
    /* Not /proc/self/exe, which would pass over a link that is later pointed at a new release. */
    snprintf(daemon->upgrade.installed, PATH_MAX, "%s", (const char *)getauxval(AT_EXECFN));
    vgpu_drain_load(&daemon->sessions);
    vgpu_shm_folders_sweep(&machine->recipe.sandbox);
    machine->ram_size = vgpu_ram_size();
    check_swap(machine);
    vgpu_tenants_refresh(&daemon->tenants, true);
    VGPU_TRY(vgpu_isolation_check(&daemon->tenants, error));
    return open_listeners(daemon, error);
}

/* The full checks need room on each device, so the running host's findings are kept. */
static vgpu_status check_new_program(struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    struct vgpu_machine *machine = &daemon->machine;
    Vgpu__WorkerReady *found = NULL;
    daemon->config.check_driver = false;
    VGPU_TRY(vgpu_permissions_check(&machine->recipe, error));
    VGPU_TRY(vgpu_isolation_check(&daemon->tenants, error));
    VGPU_TRY(vgpu_worker_probe(&machine->recipe, false, &found, error));
    bool is_same = found->driver_version == machine->driver->driver_version &&
                   found->n_devices == machine->driver->n_devices;
    for (size_t i = 0; is_same && i < found->n_devices; i++)
        is_same = strcmp(found->devices[i]->uuid, machine->driver->devices[i]->uuid) == 0;
    vgpu__worker_ready__free_unpacked(found, NULL);
    return is_same ? VGPU_OK
                   : vgpu_fail(
                         error, VGPU_DENIED,
                         "the driver or its devices have changed; drain the host, and restart it");
}

/* Instead of `init`. It must not be followed by `fini` after a failure, which would end the jobs.
 */
static vgpu_status take_over(struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    enum vgpu_handover_role role = vgpu_handover_role();
    unsigned descriptors = raise_descriptor_limit();
    json_t *snapshot = vgpu_handover_read();
    VGPU_TRY(vgpu_daemon_load_machine(daemon, snapshot, error));
    VGPU_TRY(
        vgpu_trust_init(&daemon->trust, daemon->config.folder, daemon->config.any_issuer, error));
    VGPU_TRY(make_subsystems(daemon, descriptors, error));
    VGPU_TRY(vgpu_daemon_load_subsystems(daemon, snapshot, error));
    if (role == VGPU_HANDOVER_TRY)
        VGPU_TRY(check_new_program(daemon, error));
    else if (vgpu_recorder_start(daemon->recorder) != VGPU_OK)
        return fail_to_start(error);
    vgpu_handover_succeed(snapshot);
    json_decref(snapshot);
    vgpu_close(&daemon->unused_worker);
    vgpu_close(&daemon->unused_ucx_plugin);
    vgpu_upgrade_conclude(daemon, role == VGPU_HANDOVER_RESUME ? vgpu_handover_reason() : NULL);
    daemon->machine.ram_size = vgpu_ram_size();
    vgpu_tenants_refresh(&daemon->tenants, true);
    vgpu_overuse_check(&daemon->sessions, &daemon->ram_guard);
    vgpu_parking_step(&daemon->sessions);
    reap_children(daemon);
    return VGPU_OK;
}

/* It may follow a failure of `init`, so each subsystem may still be all zeros. */
static void daemon_fini(struct vgpu_daemon *daemon)
{
    stop_accepting(daemon);
    vgpu_ram_guard_fini(&daemon->ram_guard);
    vgpu_sessions_fini(&daemon->sessions);
    vgpu_recorder_destroy(daemon->recorder);
    vgpu_tenants_fini(&daemon->tenants);
    for (size_t i = 0; i < VGPU_COUNT(SIGNALS); i++) {
        if (daemon->signals[i])
            event_free(daemon->signals[i]);
    }
    if (daemon->tick)
        event_free(daemon->tick);
    if (daemon->machine.events)
        event_base_free(daemon->machine.events);
    vgpu__worker_ready__free_unpacked(daemon->machine.driver, NULL);
    vgpu_worker_recipe_fini(&daemon->machine.recipe);
    vgpu_trust_fini(&daemon->trust);
    vgpu_close(&daemon->folder_lock);
}

static void announce(const struct vgpu_daemon *daemon, int ready_fd)
{
    vgpu_service_manager_tell("READY=1");
    if (ready_fd >= 0) {
        dprintf(ready_fd, "%s\n", daemon->subsystems.address);
        if (ready_fd > STDERR_FILENO)
            close(ready_fd);
        return;
    }
    size_t devices = daemon->machine.driver->n_devices;
    dprintf(STDOUT_FILENO, "Serving %zu device%s (driver %s) on %s and unix:%s\n", devices,
            devices == 1 ? "" : "s", daemon->machine.config->driver, daemon->subsystems.address,
            daemon->machine.config->socket);
}

vgpu_status vgpu_daemon_serve(const struct vgpu_host_config *config, int ready_fd,
                              struct vgpu_error *error)
{
    prepare_process();
    struct vgpu_daemon daemon = {.config = *config, .folder_lock = -1};
    daemon.machine.config = &daemon.config;
    bool is_new = !vgpu_handover_role();
    if (!is_new)
        VGPU_TRY(take_over(&daemon, error));
    vgpu_status status = is_new ? daemon_init(&daemon, error) : VGPU_OK;
    if (status == VGPU_OK) {
        vgpu_log_never_wait();
        if (!daemon.sessions.is_draining)
            vgpu_preforks_start(&daemon.tenants);
        if (is_new)
            announce(&daemon, ready_fd);
        if (event_base_dispatch(daemon.machine.events) != 0)
            status = vgpu_fail(error, VGPU_SYSTEM, "the event loop failed: %s",
                               vgpu_cause_of(errno, NULL).text);
    }
    daemon_fini(&daemon);
    return status;
}
