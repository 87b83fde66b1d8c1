#include "stub/cuda/core/version.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "stub/client/driver_version.h"
#include "stub/cuda/core/process.h"
#include "stub/placement/pool.h"

enum {
    CUDA_13 = 13000
};

static struct {
    pthread_once_t once;
    atomic_int of_sessions, told;
    atomic_bool needs_13;
    _Atomic int64_t timed_out_at; /* set after `timeout` */
    struct vgpu_error timeout;
} version = {.once = PTHREAD_ONCE_INIT, .of_sessions = CUDA_VERSION};

static int ask_hosts(void)
{
    int found = VGPU_ASSUMED_DRIVER_VERSION;
    struct vgpu_error *error = &version.timeout;
    struct vgpu_settings *settings = calloc(1, sizeof *settings);
    int64_t start = vgpu_now();
    if (settings && vgpu_settings_load(settings, error) == VGPU_OK &&
        pool_driver_version(settings, POOL_FOR_CUDA, CUDA_VERSION, &found, error) != VGPU_OK &&
        !settings->wait && vgpu_now() - start > settings->timeout * VGPU_SECOND / 2)
        version.timed_out_at = vgpu_now();
    free(settings);
    return found;
}

static void settle(void)
{
    int cancelling;
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancelling);
    bool has_had_sessions = vgpu_is_ready() || vgpu_process.phase == VGPU_FORKED;
    version.told = has_had_sessions ? version.of_sessions : ask_hosts();
    pthread_setcancelstate(cancelling, NULL);
}

int vgpu_version(void)
{
    pthread_once(&version.once, settle);
    return version.needs_13 && version.told < CUDA_13 ? CUDA_13 : version.told;
}

/* A runtime that looks up CUDA 13's functions refuses to start on an older driver. The worker can
 * serve it from one, so from then on the program is told what it needs to hear. */
bool vgpu_version_admits(int wanted)
{
    if (wanted == CUDA_13)
        version.needs_13 = true;
    return wanted <= CUDA_13 || (wanted <= CUDA_VERSION && wanted <= vgpu_version());
}

void vgpu_version_note_host(const char *host, int found)
{
    if (found < version.of_sessions)
        version.of_sessions = found;
    if (found < version.told)
        vgpu_log(VGPU_LOG_WARN,
                 "%s has a CUDA %d.%d driver, but the program was told of a newer one before it "
                 "got there; if its kernels fail to load, start it again",
                 host, found / 1000, found % 1000 / 10);
}

vgpu_status vgpu_version_recall_timeout(struct vgpu_error *error)
{
    int64_t when = version.timed_out_at;
    if (!when || vgpu_now() - when > VGPU_SECOND)
        return VGPU_OK;
    *error = version.timeout;
    return VGPU_TIMEOUT;
}
