#include "host/worker/quota/meter.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "host/worker/process/nvml_driver.h"
#include "host/worker/quota/quota.h"

enum {
    INTERVAL_MILLISECONDS = 500,
    PROCESS_MAX = 1024,
};

struct meter {
    struct vgpu_session *session;
    struct reading {
        uint64_t charged; /* beyond the ledger */
        uint64_t paid;    /* the part of that for which the quota had room */
    } readings[VGPU_HOST_DEVICE_MAX];
};

static void *library;
static struct vgpu_error why_not;

void vgpu_meter_load(const char *nvml)
{
    library = dlopen(nvml, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        vgpu_explain(&why_not, "cannot load NVML: %s", dlerror());
}

vgpu_status vgpu_meter_init(struct vgpu_error *error)
{
    return library ? vgpu_nvml_load(library, "the host's NVML", error)
                   : vgpu_fail(error, VGPU_NOT_FOUND, "%s", why_not.text);
}

bool vgpu_meter_read(const char *uuid, uint64_t *bytes)
{
    nvmlDevice_t device;
    nvmlProcessInfo_t processes[PROCESS_MAX];
    unsigned count = PROCESS_MAX;
    if (vgpu_nvml.nvmlDeviceGetHandleByUUID(uuid, &device) != NVML_SUCCESS ||
        vgpu_nvml.nvmlDeviceGetComputeRunningProcesses_v3(device, &count, processes) !=
            NVML_SUCCESS)
        return false;
    *bytes = 0;
    for (unsigned i = 0; i < count; i++) {
        if (processes[i].pid == (unsigned)getpid())
            *bytes = processes[i].usedGpuMemory;
    }
    return *bytes != (uint64_t)NVML_VALUE_NOT_AVAILABLE;
}

static uint64_t less(uint64_t bytes, uint64_t others)
{
    return bytes - VGPU_MIN(bytes, others);
}

/* What NVML counts beyond the most that the ledger had meanwhile. */
static bool measure(struct vgpu_session *session, size_t device, uint64_t *beyond)
{
    struct vgpu_tally *tally = &session->ledger.tallies[device];
    const struct vgpu_tenancy *tenancy = &session->tenancy;
    unsigned resource = tenancy->devices[device].ordinal;
    tally->peak = 0;
    uint64_t before = tally->resident, held = 0;
    uint64_t borrowed = vgpu_account_borrowed(tenancy->account, tenancy->seat, resource);
    if (tenancy->seat->held[resource] && !vgpu_meter_read(tenancy->devices[device].uuid, &held))
        return false;
    uint64_t peak = tally->peak;
    *beyond = less(less(held, peak > before ? peak : before), borrowed);
    return true;
}

/* Gives what is past the quota. A quota that is lowered takes back nothing that was paid. */
static uint64_t charge(struct meter *meter, size_t device)
{
    const struct vgpu_tenancy *tenancy = &meter->session->tenancy;
    struct reading *reading = &meter->readings[device];
    unsigned resource = tenancy->devices[device].ordinal;
    uint64_t beyond;
    if (measure(meter->session, device, &beyond)) {
        vgpu_seat_correct(tenancy->seat, resource, reading->charged, beyond);
        reading->charged = beyond;
    }
    uint64_t over =
        less(vgpu_account_held(tenancy->account, resource), tenancy->account->limits[resource]);
    uint64_t unpaid = VGPU_MIN(over, less(reading->charged, reading->paid));
    reading->paid = reading->charged - unpaid;
    return unpaid;
}

static void pause_once(void)
{
    usleep(INTERVAL_MILLISECONDS * 1000);
}

static void *run(void *argument)
{
    struct meter *meter = argument;
    struct vgpu_seat *seat = meter->session->tenancy.seat;
    do
        pause_once();
    while (!vgpu_quota_is_set(meter->session));
    struct vgpu_error error;
    if (vgpu_meter_init(&error) != VGPU_OK) {
        vgpu_log(VGPU_LOG_WARN, "what the driver takes by itself is not charged: %s", error.text);
        free(meter);
        return NULL;
    }
    /* The driver takes memory only in calls. */
    for (uint64_t calls_seen = 0, unpaid = 0;; pause_once()) {
        if (seat->calls_begun == calls_seen && !unpaid)
            continue;
        calls_seen = seat->calls_ended;
        uint64_t now = 0;
        for (size_t i = 0; i < meter->session->tenancy.device_count; i++) {
            uint64_t on_device = charge(meter, i);
            now = on_device > now ? on_device : now;
        }
        /* It takes two readings, since the daemon may end the session for it. */
        seat->unpaid = VGPU_MIN(now, unpaid);
        unpaid = now;
    }
}

vgpu_status vgpu_meter_start(struct vgpu_session *session)
{
    struct meter *meter = calloc(1, sizeof *meter);
    if (!meter)
        return VGPU_NO_MEMORY;
    meter->session = session;
    pthread_t thread;
    vgpu_status status = vgpu_thread_start(&thread, "vgpu-meter", run, meter);
    if (status == VGPU_OK)
        pthread_detach(thread);
    else
        free(meter);
    return status;
}
