/* vgpu-worker: one process for one session.
 *
 * The daemon starts it with nothing but an IPC socket (host/common/worker_ipc.h). A session is a
 * process because CUDA makes a GPU fault fatal to the whole process, and gives a process one
 * primary context per device.
 *
 * Its threads, most of which start when they are first needed:
 *
 *   main        loads the driver, reads the IPC socket and exits if that closes, accepts the
 *               client's connections (process/handshake.h), and answers its heartbeats
 *   lanes       one for each of the program's threads that has made a waited call (dispatch.c)
 *   standby     takes the queue while a lane's thread is blocked (core/queue.h)
 *   read-ahead  reads past a blocked call while a stream waits for the client (core/backlog.h)
 *   callbacks   two, which pass the driver's callbacks to the client (api/callback.h)
 *   pollers     three: for events, write-backs and transfers (core/completion.h)
 *   meter       asks NVML what the driver has allocated by itself (quota/meter.h)
 *   park        parks and wakes the session, if the host has swap (parking/parking.h)
 *   host links  one to read each link to another host's worker (multihost/host_link.h)
 *   stripes     two for each further TLS connection (codec/transport/stripe.h)
 *   monitor     in an NVML session, the only thread besides main (nvml/monitor.h) */
#include <dlfcn.h>
#include <fcntl.h>
#include <inttypes.h>
#include <link.h>
#include <linux/oom.h>
#include <openssl/ssl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>

#include "auth/session_key.h"
#include "auth/tls.h"
#include "codec/base/cgroup.h"
#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/transport/ucx.h"
#include "host/common/worker_ipc.h"
#include "host/worker/assumptions.h"
#include "host/worker/core/ipc_client.h"
#include "host/worker/core/output.h"
#include "host/worker/dispatch.h"
#include "host/worker/multihost/host_link.h"
#include "host/worker/nvml/monitor.h"
#include "host/worker/parking/parking.h"
#include "host/worker/process/address_space.h"
#include "host/worker/process/driver.h"
#include "host/worker/process/handshake.h"
#include "host/worker/process/heartbeat.h"
#include "host/worker/process/sandbox.h"
#include "host/worker/quota/meter.h"
#include "host/worker/subsystems.h"
#include "host/worker/topology.h"
#include "proto/control.pb-c.h"
#include "proto/session.h"

enum {
    OOM_SCORE_RAISE = 100 /* as if it held a further tenth of the RAM */
};

struct worker {
    struct vgpu_session_key key;
    bool has_driver, is_started, has_channel;
    struct vgpu_handshakes handshakes;
    struct vgpu_heartbeats heartbeats;
    struct vgpu_window window; /* empty if it could take none */
    struct vgpu_session_settings settings;
    struct vgpu_sandbox_gaps gaps;
    struct vgpu_session *session; /* null until a channel has proved the key */
    struct vgpu_monitor *monitor; /* in its slot, for NVML */
};

static vgpu_status tell_daemon(Vgpu__ControlMethod method, const ProtobufCMessage *message)
{
    return vgpu_worker_ipc_send(VGPU_WORKER_IPC_FD, (uint16_t)method, message, -1, VGPU_NEVER);
}

static struct vgpu_window take_window(struct worker *worker, const Vgpu__WorkerStart *start)
{
    struct vgpu_window taken = {0};
    for (size_t i = 0; i < start->n_windows && !taken.size; i++) {
        struct vgpu_window window = {start->windows[i]->start, start->windows[i]->size};
        if (vgpu_address_space_confine(&worker->settings.address_space, window))
            taken = window;
    }
    vgpu_address_space_reserve_low(&worker->settings.address_space, start->host_index, taken);
    return taken;
}

static vgpu_status report_ready(const struct worker *worker)
{
    Vgpu__Window window = VGPU__WINDOW__INIT;
    window.start = worker->window.base;
    window.size = worker->window.size;
    Vgpu__WorkerReady ready = VGPU__WORKER_READY__INIT;
    ready.window = window.size ? &window : NULL;
    return tell_daemon(VGPU__CONTROL_METHOD__CONTROL_WORKER_READY, &ready.base);
}

static vgpu_status report_findings(struct worker *worker, const Vgpu__WorkerStart *start)
{
    struct {
        Vgpu__HostDevice message;
        char name[128], uuid[VGPU_UUID_TEXT_BYTES];
    } found[VGPU_HOST_DEVICE_MAX] = {0};
    Vgpu__HostDevice *devices[VGPU_HOST_DEVICE_MAX];
    int count = 0, version = 0;
    vgpu_driver.cuDriverGetVersion(&version);
    vgpu_driver.cuDeviceGetCount(&count);
    Vgpu__WorkerReady ready = VGPU__WORKER_READY__INIT;
    ready.driver_version = (uint32_t)version;
    ready.devices = devices;
    ready.warnings = (char **)worker->gaps.each;
    ready.n_warnings = worker->gaps.count;
    ready.has_own_shm = worker->gaps.has_own_shm;
    for (int i = 0; i < count && i < VGPU_HOST_DEVICE_MAX; i++) {
        Vgpu__HostDevice *device = devices[ready.n_devices++] = &found[i].message;
        vgpu__host_device__init(device);
        device->ordinal = (uint32_t)i;
        vgpu_driver.cuDeviceGetName(device->name = found[i].name, sizeof found[i].name - 1, i);
        vgpu_driver_name_device(i, device->uuid = found[i].uuid);
        vgpu_driver.cuDeviceTotalMem(&device->memory, i);
        ready.has_pageable_access |= vgpu_driver_has_pageable_access(i);
    }
    struct vgpu_topology topology = {0};
    vgpu_topology_find(&topology, &ready);
    struct vgpu_findings findings;
    if (start->checks_driver)
        vgpu_assumptions_check(worker->window, start->checks_parking, &findings, &ready);
    return tell_daemon(VGPU__CONTROL_METHOD__CONTROL_WORKER_READY, &ready.base);
}

/* The daemon tells the operator and the client why, so the worker exits without logging. */
static vgpu_status report_failure(struct vgpu_error *error)
{
    Vgpu__WorkerReady ready = VGPU__WORKER_READY__INIT;
    ready.error = error->text;
    VGPU_TRY(tell_daemon(VGPU__CONTROL_METHOD__CONTROL_WORKER_READY, &ready.base));
    return VGPU_CLOSED;
}

/* The IPC socket closes too, but a thread that is stuck in the driver would not notice. A daemon
 * that died before the prctl sends no signal, so this checks the socket once. */
static void die_with_daemon(void)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (poll(&(struct pollfd){VGPU_WORKER_IPC_FD, POLLRDHUP, 0}, 1, 0) > 0)
        vgpu_session_end(VGPU_CLOSED);
}

/* Out of memory, Linux then kills the largest worker, and not the daemon that all depend on. More
 * than this would have it kill every worker before another program that is the cause. Where the
 * daemon would die with the worker, a raise would only draw the kill to them all. */
static void die_before_daemon(void)
{
    struct vgpu_cgroup group;
    if (vgpu_cgroup_find(&group) && vgpu_cgroup_dies_whole(&group))
        return;
    char text[16] = "";
    int fd = open("/proc/self/oom_score_adj", O_RDWR | O_CLOEXEC);
    if (fd >= 0 && pread(fd, text, sizeof text - 1, 0) > 0) {
        long raised = strtol(text, NULL, 10) + OOM_SCORE_RAISE;
        dprintf(fd, "%ld", VGPU_MIN(raised, OOM_SCORE_ADJ_MAX));
    }
    vgpu_close(&fd);
}

/* The daemon has no good plug-in to give if that was installed after it began. The descriptor stays
 * open, since the loader would take a later library at its path for this one. */
static vgpu_status load_ucx(struct vgpu_error *error)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", VGPU_UCX_PLUGIN_FD);
    return vgpu_ucx_load(path, error) == VGPU_OK ? VGPU_OK : vgpu_ucx_load(NULL, error);
}

/* It is never unloaded. The sandbox comes after it, since only the loader knows where it is. */
static vgpu_status open_library(struct worker *worker, const Vgpu__WorkerStart *start,
                                const char *path, void **library, struct vgpu_error *error)
{
    vgpu_log_set_json(start->logs_json);
    VGPU_TRY(vgpu_tenancy_prepare(start, error));
    struct link_map *found;
    *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!*library || dlinfo(*library, RTLD_DI_LINKMAP, &found) != 0)
        return vgpu_fail(error, VGPU_NOT_FOUND, "cannot load the driver: %s", dlerror());
    /* If this fails, the channel's opening tries again and tells the client why. */
    if (start->sandbox && start->sandbox->ucx && load_ucx(error) != VGPU_OK)
        vgpu_log(VGPU_LOG_WARN, "%s", error->text);
    VGPU_TRY(vgpu_sandbox_enter(start->sandbox, found->l_name, &worker->gaps, error));
    if (start->n_devices && start->sandbox && *start->sandbox->shm && !worker->gaps.has_own_shm)
        return vgpu_fail(error, VGPU_SYSTEM, "the worker cannot mount its tenant's /dev/shm");
    die_with_daemon(); /* again, as a change of user clears it */
    return VGPU_OK;
}

/* Quotas go by the daemon's numbers, so a device that is not the one meant must not be served. */
static vgpu_status check_devices(const Vgpu__WorkerStart *start, struct vgpu_error *error)
{
    int count = 0;
    vgpu_driver.cuDeviceGetCount(&count);
    bool are_same = (size_t)VGPU_MIN(count, VGPU_HOST_DEVICE_MAX) == start->n_devices;
    for (size_t i = 0; are_same && i < start->n_devices; i++) {
        char uuid[VGPU_UUID_TEXT_BYTES];
        vgpu_driver_name_device((CUdevice)i, uuid);
        are_same = strcmp(uuid, start->devices[i]->uuid) == 0;
    }
    if (are_same || !start->n_devices)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_SYSTEM,
                     "it shows other devices than the tenant's, so the host needs a restart");
}

static vgpu_status load_driver(struct worker *worker, const Vgpu__WorkerStart *start,
                               struct vgpu_error *error)
{
    worker->window = take_window(worker, start);
    vgpu_meter_load(start->nvml);
    void *library;
    VGPU_TRY(open_library(worker, start, start->driver, &library, error));
    VGPU_TRY(vgpu_driver_load(library, start->driver, error));
    worker->has_driver = true;
    return check_devices(start, error);
}

/* A prefork worker that fails just goes, and the next session's own worker tells why. */
static vgpu_status prepare(struct worker *worker, const Vgpu__WorkerStart *start)
{
    struct vgpu_error error;
    if (load_driver(worker, start, &error) != VGPU_OK)
        return VGPU_CLOSED;
    SSL_CTX_free(vgpu_tls_context_create(VGPU_TLS_SERVER)); /* the first takes milliseconds */
    return VGPU_OK;
}

static vgpu_status begin_monitor(struct worker *worker, const Vgpu__WorkerStart *start,
                                 struct vgpu_error *error)
{
    void *library;
    VGPU_TRY(open_library(worker, start, start->nvml, &library, error));
    VGPU_TRY(vgpu_tenancy_init(&worker->settings.tenancy, start, error));
    return vgpu_monitor_create(library, start, worker->settings.tenancy.account, &worker->monitor,
                               error);
}

static vgpu_status begin(struct worker *worker, struct vgpu_worker_ipc_message *message)
{
    const Vgpu__WorkerStart *start = (const Vgpu__WorkerStart *)message->body;
    worker->is_started = true;
    worker->settings.cache_folder = start->has_cache ? VGPU_CACHE_FD : -1;
    worker->settings.image_cache_size = start->image_cache_size;
    char name[64];
    snprintf(name, sizeof name, "vgpu-worker: session %" PRIu64, start->number);
    vgpu_log_set_name(name);
    if (start->session_key.len == sizeof worker->key.bytes)
        memcpy(worker->key.bytes, start->session_key.data, sizeof worker->key.bytes);
    else
        VGPU_TRY(vgpu_session_key_generate(&worker->key)); /* a probe, which nobody may join */
    worker->settings.host_index = start->host_index;

    struct vgpu_error error;
    if (start->host_index >= VGPU_HOST_MAX) {
        vgpu_explain(&error, "a program may use at most %d hosts", VGPU_HOST_MAX);
        return report_failure(&error);
    }
    if (start->monitor)
        return begin_monitor(worker, start, &error) == VGPU_OK ? report_ready(worker)
                                                               : report_failure(&error);
    if (!worker->has_driver && load_driver(worker, start, &error) != VGPU_OK)
        return report_failure(&error);
    if (vgpu_tenancy_init(&worker->settings.tenancy, start, &error) != VGPU_OK)
        return report_failure(&error);
    VGPU_TRY(vgpu_output_capture());
    return worker->settings.tenancy.account ? report_ready(worker) : report_findings(worker, start);
}

/* Anyone can name a session, so a connection that fails here costs the session nothing. */
static vgpu_status admit(struct worker *worker, const struct vgpu_incoming *connection)
{
    struct vgpu_transport *transport;
    vgpu_status status = vgpu_transport_find(connection->transport)
                             ->create(VGPU_SIDE_WORKER, connection->fd, connection->tls,
                                      connection->deadline, &transport);
    if (status != VGPU_OK) {
        vgpu_log(VGPU_LOG_WARN, "a channel was not admitted: %s", vgpu_status_text(status));
        return VGPU_OK;
    }
    VGPU_TRY(vgpu_heartbeats_follow(&worker->heartbeats, transport));
    Vgpu__WorkerAttached attached = VGPU__WORKER_ATTACHED__INIT;
    attached.transport = (Vgpu__Transport)transport->ops->number;
    worker->has_channel = worker->handshakes.has_channel = true;
    if (worker->monitor) {
        VGPU_TRY(tell_daemon(VGPU__CONTROL_METHOD__CONTROL_WORKER_ATTACHED, &attached.base));
        return vgpu_monitor_start(worker->monitor, transport);
    }
    VGPU_TRY(vgpu_session_create(transport, &worker->settings, &worker->session));
    if (!worker->settings.tenancy.no_meter)
        VGPU_TRY(vgpu_meter_start(worker->session));
    VGPU_TRY(vgpu_parking_start(worker->session));
    if (worker->settings.tenancy.no_shared_pages)
        vgpu_close(&transport->shared_memory);
    VGPU_TRY(tell_daemon(VGPU__CONTROL_METHOD__CONTROL_WORKER_ATTACHED, &attached.base));
    return vgpu_dispatch_start(worker->session);
}

static vgpu_status begin_handshake(struct worker *worker, struct vgpu_worker_ipc_message *message)
{
    const struct vgpu_session_key *key = &worker->key;
    if (((const Vgpu__WorkerChannel *)message->body)->purpose == VGPU__PURPOSE__PURPOSE_HOST_LINK)
        key = worker->session ? vgpu_host_links_key(worker->session) : NULL;
    return key ? vgpu_handshakes_begin(&worker->handshakes, key, message) : VGPU_OK;
}

static vgpu_status take_dialled(struct worker *worker, struct vgpu_worker_ipc_message *message)
{
    vgpu_host_links_take_dialled(worker->session, ((const Vgpu__WorkerDial *)message->body)->host,
                                 message->fd);
    message->fd = -1;
    return VGPU_OK;
}

static vgpu_status serve_daemon(struct worker *worker)
{
    struct vgpu_worker_ipc_message message;
    VGPU_TRY(vgpu_worker_ipc_receive(VGPU_WORKER_IPC_FD, VGPU_NEVER, &message));
    vgpu_status status = VGPU_PROTOCOL;
    if (message.method == VGPU__CONTROL_METHOD__CONTROL_WORKER_PREPARE && !worker->has_driver)
        status = prepare(worker, (const Vgpu__WorkerStart *)message.body);
    else if (message.method == VGPU__CONTROL_METHOD__CONTROL_WORKER_START && !worker->is_started)
        status = begin(worker, &message);
    else if (message.method == VGPU__CONTROL_METHOD__CONTROL_WORKER_CHANNEL &&
             worker->settings.tenancy.account)
        status = begin_handshake(worker, &message);
    else if (message.method == VGPU__CONTROL_METHOD__CONTROL_WORKER_DIAL && worker->session)
        status = take_dialled(worker, &message);
    else if (message.method == VGPU__CONTROL_METHOD__CONTROL_WORKER_NOTICE && worker->has_channel)
        status =
            vgpu_heartbeats_tell(&worker->heartbeats, (const Vgpu__WorkerNotice *)message.body);
    else if (message.method == VGPU__CONTROL_METHOD__CONTROL_WORKER_IPC_REPLY && worker->session)
        status = vgpu_ipc_client_receive(worker->session->ipc_client, &message);
    vgpu_worker_ipc_message_fini(&message);
    return status;
}

static vgpu_status take_connection(struct worker *worker, struct vgpu_incoming *connection)
{
    if (connection->purpose == VGPU__PURPOSE__PURPOSE_HOST_LINK) {
        vgpu_host_links_take_incoming(worker->session, connection->fd, connection->tls);
        return VGPU_OK;
    }
    if (connection->purpose != VGPU__PURPOSE__PURPOSE_CHANNEL)
        return vgpu_heartbeats_take(&worker->heartbeats, connection);
    if (!worker->has_channel)
        return admit(worker, connection);
    vgpu_incoming_close(connection);
    return VGPU_OK;
}

static vgpu_status serve_once(struct worker *worker)
{
    struct pollfd fds[1 + VGPU_HEARTBEATS_POLL_COUNT + VGPU_HANDSHAKE_MAX] = {
        {VGPU_WORKER_IPC_FD, POLLIN, 0}};
    struct pollfd *of_heartbeats = fds + 1,
                  *of_handshakes = of_heartbeats + VGPU_HEARTBEATS_POLL_COUNT;
    vgpu_heartbeats_poll(&worker->heartbeats, of_heartbeats);
    int64_t deadline = vgpu_handshakes_poll(&worker->handshakes, of_handshakes);
    if (vgpu_poll(fds, VGPU_COUNT(fds), deadline) == VGPU_SYSTEM)
        return VGPU_SYSTEM;
    VGPU_TRY(vgpu_heartbeats_serve(&worker->heartbeats, of_heartbeats));
    for (size_t i = 0; i < VGPU_HANDSHAKE_MAX; i++) {
        struct vgpu_incoming connection;
        if (vgpu_handshakes_step(&worker->handshakes, i, of_handshakes[i].revents, &connection))
            VGPU_TRY(take_connection(worker, &connection));
    }
    return fds[0].revents ? serve_daemon(worker) : VGPU_OK;
}

int main(void)
{
    vgpu_log_set_name("vgpu-worker");
    prctl(PR_SET_NAME, "vgpu-worker"); /* it was started by a descriptor's number */
    vgpu_log_never_wait();
    const char *level = getenv("VGPU_LOG");
    if (level)
        vgpu_log_set_level(level);
    if (!vgpu_worker_ipc_is_open(VGPU_WORKER_IPC_FD)) {
        vgpu_log(VGPU_LOG_ERROR, "this program is started by `vgpu-host serve`, not by hand");
        return EXIT_FAILURE;
    }
    vgpu_log_add_times();
    die_with_daemon();
    die_before_daemon();
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);

    struct worker worker = {.heartbeats = VGPU_HEARTBEATS_INIT};
    vgpu_status status = VGPU_OK;
    while (status == VGPU_OK)
        status = serve_once(&worker);
    vgpu_session_end(status);
}
