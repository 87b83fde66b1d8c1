#include "host/worker/quota/meter.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "host/worker/process/nvml_driver.h"
#include "host/worker/quota/ledger.h"

enum {
    INTERVAL_MICROSECONDS = 500000,
    /* One reading past the quota may have met a driver that frees late, and the daemon may end the
     * session for it. So it takes another, within this many. */
    READINGS_TO_CONFIRM = 8,
    PROCESS_MAX = 1024,
};

struct vgpu_meter {
    struct vgpu_session *session;
    pthread_mutex_t lock; /* for the rest */
    bool is_tried, is_ready;
    bool had_no_quota; /* so what the driver had taken by then was the session's to take */
    struct reading {
        uint64_t charged; /* beyond the ledger */
        uint64_t paid;    /* the part of that for which the quota had room */
    } readings[VGPU_HOST_DEVICE_MAX];
};

static void *library;
static struct vgpu_error why_not;
static vgpu_status init_status = VGPU_NOT_FOUND;

void vgpu_meter_load(const char *nvml)
{
    library = dlopen(nvml, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        vgpu_explain(&why_not, "cannot load NVML: %s", dlerror());
}

static void init_once(void)
{
    if (library)
        init_status = vgpu_nvml_load(library, "the host's NVML", &why_not);
}

vgpu_status vgpu_meter_init(struct vgpu_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, init_once);
    return init_status == VGPU_OK ? VGPU_OK : vgpu_fail(error, init_status, "%s", why_not.text);
}

uint64_t vgpu_meter_unused(const char *uuid)
{
    nvmlDevice_t device;
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    if (vgpu_meter_init(NULL) != VGPU_OK ||
        vgpu_nvml.nvmlDeviceGetHandleByUUID(uuid, &device) != NVML_SUCCESS ||
        vgpu_nvml.nvmlDeviceGetMemoryInfo_v2(device, &memory) != NVML_SUCCESS)
        return VGPU_NO_READING;
    return memory.free;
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
    struct vgpu_tally *tally = &session->ledger->tallies[device];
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
static uint64_t charge(struct vgpu_meter *meter, size_t device)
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
    uint64_t unpaid =
        meter->had_no_quota ? 0 : VGPU_MIN(over, less(reading->charged, reading->paid));
    reading->paid = reading->charged - unpaid;
    return unpaid;
}

static bool is_ready(struct vgpu_meter *meter)
{
    struct vgpu_error error;
    if (!meter->is_tried && !(meter->is_ready = vgpu_meter_init(&error) == VGPU_OK))
        vgpu_log(VGPU_LOG_WARN, "what the driver takes by itself is not charged: %s", error.text);
    meter->is_tried = true;
    return meter->is_ready;
}

uint64_t vgpu_meter_update(struct vgpu_session *session)
{
    struct vgpu_meter *meter = session->meter;
    if (!meter)
        return 0;
    uint64_t most = 0;
    pthread_mutex_lock(&meter->lock);
    bool has_quota = vgpu_ledger_has_limit(session);
    bool may_read = has_quota && !session->is_driver_locked;
    for (size_t i = 0; may_read && i < session->tenancy.device_count && is_ready(meter); i++) {
        uint64_t unpaid = charge(meter, i);
        most = unpaid > most ? unpaid : most;
    }
    meter->had_no_quota = !has_quota;
    pthread_mutex_unlock(&meter->lock);
    return most;
}

void vgpu_meter_await(struct vgpu_session *session)
{
    if (!session->meter)
        return;
    pthread_mutex_lock(&session->meter->lock);
    pthread_mutex_unlock(&session->meter->lock);
}

/* The driver takes memory only in calls. The pauses vary, so that no program can fit between. */
static void *run(void *argument)
{
    struct vgpu_session *session = argument;
    struct vgpu_seat *seat = session->tenancy.seat;
    uint64_t calls_seen = 0, previous = 0;
    unsigned seed = (unsigned)vgpu_now();
    for (unsigned doubt = 0;;) {
        usleep(INTERVAL_MICROSECONDS / 2 + (unsigned)rand_r(&seed) % INTERVAL_MICROSECONDS);
        if (seat->calls_begun == calls_seen && !doubt)
            continue;
        calls_seen = seat->calls_ended;
        uint64_t unpaid = vgpu_meter_update(session);
        seat->unpaid = doubt ? VGPU_MIN(unpaid, previous) : 0;
        previous = unpaid ? unpaid : previous;
        doubt = unpaid ? READINGS_TO_CONFIRM : doubt - (doubt > 0);
    }
    return NULL;
}

vgpu_status vgpu_meter_start(struct vgpu_session *session)
{
    struct vgpu_meter *meter = session->meter = calloc(1, sizeof *meter);
    if (!meter)
        return VGPU_NO_MEMORY;
    meter->session = session;
    meter->had_no_quota = !vgpu_ledger_has_limit(session);
    pthread_mutex_init(&meter->lock, NULL);
    return vgpu_thread_start("vgpu-meter", run, session);
}
