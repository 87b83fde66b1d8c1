/* cuInit, and the two ends of a process's life that the stub must notice: fork and exit. */
#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "proto/stub_bodies.h"
#include "stub/client/queue.h"
#include "stub/cuda/api/descriptor.h"
#include "stub/cuda/api/device.h"
#include "stub/cuda/api/driver_log.h"
#include "stub/cuda/api/kernel_trace.h"
#include "stub/cuda/api/notification.h"
#include "stub/cuda/core/object.h"
#include "stub/cuda/core/stats.h"
#include "stub/cuda/core/trace.h"
#include "stub/cuda/core/version.h"
#include "stub/cuda/memory/callback_queue.h"
#include "stub/cuda/memory/deferred_free.h"
#include "stub/cuda/memory/sole_twin.h"
#include "stub/cuda/memory/twin_exchange.h"
#include "stub/cuda/memory/upload_cache.h"
#include "stub/cuda/multihost/transfer_relay.h"
#include "stub/placement/pool.h"

enum {
    OLDEST_FULL_DRIVER = 12050
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static CUresult outcome;
static bool traces_kernels;

/* The child must not keep the connections open, or the host would miss the parent's death. */
static void after_fork_in_child(void)
{
    if (atomic_exchange(&vgpu_process.phase, VGPU_FORKED) == VGPU_FORKED)
        return;
    for (unsigned i = 0; i < vgpu_process.host_count; i++)
        vgpu_connection_abandon(&vgpu_process.hosts[i]->session.connection);
    vgpu_page_claims_abandon();
}

/* NVIDIA's runtime is about to take itself apart, and a thread that went on using it would crash.
 * This thread may go on, since destructors call CUDA. */
static void before_destructors(void)
{
    struct vgpu_thread *thread = vgpu_thread_self();
    if (thread)
        thread->runs_exit = true;
    vgpu_process.is_exiting = true;
    for (unsigned i = 0; vgpu_is_ready() && i < vgpu_process.host_count; i++)
        vgpu_process.hosts[i]->session.frame_flags = VGPU_FRAME_EXITING;
    /* A thread between two calls gets a moment to reach the next. An idle one never does. */
    int64_t deadline = vgpu_now() + 100 * VGPU_MILLISECOND;
    while (vgpu_is_ready() && !vgpu_threads_are_held_back() && vgpu_now() < deadline)
        nanosleep(&(struct timespec){.tv_nsec = VGPU_MILLISECOND}, NULL);
}

static void take_loss(struct vgpu_session *session)
{
    vgpu_transfer_relay_take_loss(VGPU_OWNER(session, struct vgpu_host, session));
    vgpu_callbacks_take_loss(session);
}

static vgpu_status open_session(void *argument, struct vgpu_error *error)
{
    struct vgpu_host *host = argument;
    return vgpu_session_init(&host->session, &host->settings, host->index, vgpu_take_notification,
                             error);
}

static vgpu_status open_host(int64_t wait_until, struct vgpu_error *error)
{
    struct vgpu_host *host = calloc(1, sizeof *host);
    if (!host)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    host->index = vgpu_process.host_count;
    vgpu_settings_for_host(&vgpu_process.settings, host->index, &host->settings);
    host->settings.wait = (unsigned)((vgpu_milliseconds_until(wait_until) + UINT64_C(500)) / 1000);
    struct pool_session session = {&host->settings, &host->settings, open_session, host,
                                   .use = POOL_FOR_CUDA};
    vgpu_status status = pool_open(&session, error);
    if (status != VGPU_OK) {
        free(host);
        return status;
    }
    vgpu_process.hosts[vgpu_process.host_count++] = host;
    host->session.on_loss = take_loss;
    vgpu_cache_init(&host->cache);
    if (!vgpu_twins_init(host) || !vgpu_exchange_init(host) || !vgpu_callbacks_init(host) ||
        !vgpu_deferred_frees_init(host) || !vgpu_driver_log_init(host) ||
        !vgpu_descriptors_init(host))
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    return VGPU_OK;
}

/* All or none, since the devices' numbers would otherwise depend on which hosts were up. */
static vgpu_status open_hosts(struct vgpu_error *error)
{
    unsigned count;
    VGPU_TRY(vgpu_settings_load(&vgpu_process.settings, error));
    VGPU_TRY(vgpu_version_recall_timeout(error));
    VGPU_TRY(vgpu_settings_count_hosts(&vgpu_process.settings, &count, error));
    int64_t wait_until = vgpu_now() + vgpu_process.settings.wait * VGPU_SECOND;
    vgpu_status status = VGPU_OK;
    while (status == VGPU_OK && vgpu_process.host_count < count)
        status = open_host(wait_until, error);
    for (unsigned i = 0; status != VGPU_OK && i < vgpu_process.host_count; i++)
        vgpu_connection_fini(&vgpu_process.hosts[i]->session.connection);
    return status;
}

static CUresult learn_devices(struct vgpu_call *call, struct vgpu_host *host)
{
    const vgpuDevice *devices = NULL;
    unsigned count = 0;
    int version = 0, shares_pages = false, caches_uploads = false;
    call->host = host;
    VGPU_CUDA_TRY(vgpu_wait_vgpuDescribeDevices(call, &devices, &count, &version,
                                                &host->image_cache_size, &shares_pages,
                                                &caches_uploads, &host->loading_mode));
    /* The other transports always outrun hashing. */
    if (caches_uploads && host->session.channel.transport->stream && !vgpu_upload_cache_init(host))
        return CUDA_ERROR_OUT_OF_MEMORY;
    host->twins->maps_all = !shares_pages;
    if (!shares_pages)
        vgpu_close(&host->session.channel.transport->shared_memory);
    vgpu_log(VGPU_LOG_INFO, "%s has %u device(s) and a CUDA %d.%d driver; the transport is %s",
             host->session.host, count, version / 1000, version % 1000 / 10,
             host->session.channel.transport->ops->name);
    if (version < OLDEST_FULL_DRIVER)
        vgpu_log(VGPU_LOG_WARN,
                 "%s has a CUDA %d.%d driver, so some calls will fail; it needs 12.5 or later",
                 host->session.host, version / 1000, version % 1000 / 10);
    vgpu_version_note_host(host->session.host, version);
    return vgpu_devices_add(host, devices, devices ? count : 0);
}

static void start(void)
{
    int64_t began = vgpu_now();
    struct vgpu_error error;
    if (open_hosts(&error) != VGPU_OK) {
        vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
        outcome = CUDA_ERROR_NO_DEVICE;
        return;
    }
    pthread_atfork(NULL, NULL, after_fork_in_child);
    atexit(before_destructors);
    const char *blocking = getenv("CUDA_LAUNCH_BLOCKING");
    vgpu_process.launches_block = blocking && strcmp(blocking, "1") == 0;
    vgpu_stats_start();
    vgpu_trace_start();

    struct vgpu_call call;
    outcome = vgpu_call_init(&call, VGPU_FUNCTION_cuInit, VGPU_CALL_BEFORE_INIT | VGPU_CALL_INNER);
    for (unsigned i = 0; outcome == CUDA_SUCCESS && i < vgpu_process.host_count; i++)
        outcome = learn_devices(&call, vgpu_process.hosts[i]);
    outcome = vgpu_call_fini(&call, outcome);
    if (outcome == CUDA_SUCCESS)
        outcome = vgpu_devices_select(getenv("CUDA_VISIBLE_DEVICES"));
    traces_kernels = outcome == CUDA_SUCCESS && vgpu_trace_is_on();
    if (traces_kernels)
        vgpu_kernel_trace_start();
    vgpu_trace_add_since(began, "cuInit", "waited");
    if (outcome == CUDA_SUCCESS)
        atomic_store(&vgpu_process.phase, VGPU_READY);
}

/* As with NVIDIA's driver, the first outcome stands. */
CUresult vgpu_cuInit(struct vgpu_call *call, unsigned int Flags)
{
    (void)call;
    if (Flags)
        return CUDA_ERROR_INVALID_VALUE;
    if (vgpu_process.phase == VGPU_FORKED)
        return CUDA_ERROR_NOT_INITIALIZED;
    pthread_once(&once, start);
    return outcome;
}

CUresult vgpu_cuDriverGetVersion(struct vgpu_call *call, int *driverVersion)
{
    (void)call;
    if (!driverVersion)
        return CUDA_ERROR_INVALID_VALUE;
    *driverVersion = vgpu_version();
    return CUDA_SUCCESS;
}

/* Nothing is torn down, since other threads and later destructors may still make calls. */
__attribute__((destructor)) static void at_exit(void)
{
    if (vgpu_is_ready() && traces_kernels)
        vgpu_kernel_trace_finish();
    vgpu_trace_flush();
    if (vgpu_is_ready())
        vgpu_stats_write();
    for (unsigned i = 0; vgpu_process.phase != VGPU_FORKED && i < vgpu_process.host_count; i++)
        vgpu_connection_leave(&vgpu_process.hosts[i]->session.connection);
}
