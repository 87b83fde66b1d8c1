/* Memory and processes come from the tenant's account. NVML's own figures cover every tenant. */
#include <stdio.h>

#include "proto/nvml_worker.h"

struct occupant {
    uint32_t client_pid, worker_pid;
    uint64_t held;
    char program[VGPU_PROGRAM_BYTES];
};

static unsigned seat_count(const struct vgpu_account *account)
{
    unsigned count = account->seat_count;
    return VGPU_MIN(count, VGPU_SEAT_MAX);
}

/* False if the seat is empty, or changed hands meanwhile. */
static bool read_seat(const struct vgpu_seat *seat, unsigned ordinal, struct occupant *occupant)
{
    uint64_t session = seat->session;
    if (!session)
        return false;
    *occupant = (struct occupant){seat->client_pid, seat->worker_pid, seat->held[ordinal], ""};
    memcpy(occupant->program, seat->program, sizeof occupant->program - 1);
    atomic_thread_fence(memory_order_acquire);
    return seat->session == session;
}

nvmlReturn_t vgpu_serve_nvmlDeviceGetMemoryInfo_v2(struct vgpu_query *query, nvmlDevice_t device,
                                                   nvmlMemory_v2_t *memory)
{
    if (!memory)
        return NVML_ERROR_INVALID_ARGUMENT;
    const struct vgpu_view_device *known = vgpu_view_find(query->view, device);
    uint64_t limit = query->view->account->limits[known->ordinal];
    memory->total = VGPU_MIN(limit, known->memory);
    uint64_t held = vgpu_account_held(query->view->account, known->ordinal);
    uint64_t parked = vgpu_account_parked(query->view->account, known->ordinal);
    /* Parked memory leaves the device, but not the quota. */
    uint64_t off_quota = VGPU_MIN(parked, limit - memory->total);
    memory->used = held - VGPU_MIN(held, off_quota);
    memory->free = memory->total - VGPU_MIN(memory->used, memory->total);
    return NVML_SUCCESS;
}

/* Sets `count` to how many there are, and says whether the caller had room for them. */
static nvmlReturn_t report_count(unsigned *count, unsigned found, const void *array)
{
    bool fits = found == 0 || (array && found <= *count);
    *count = found;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

/* A context is charged as memory, so whoever has one holds something. */
nvmlReturn_t vgpu_serve_nvmlDeviceGetComputeRunningProcesses_v3(struct vgpu_query *query,
                                                                nvmlDevice_t device,
                                                                unsigned int *infoCount,
                                                                nvmlProcessInfo_t *infos)
{
    if (!infoCount || (*infoCount && !infos))
        return NVML_ERROR_INVALID_ARGUMENT;
    const struct vgpu_account *account = query->view->account;
    unsigned ordinal = vgpu_view_find(query->view, device)->ordinal, found = 0;
    for (unsigned i = 0; i < seat_count(account); i++) {
        struct occupant occupant;
        if (!read_seat(&account->seats[i], ordinal, &occupant) || !occupant.held)
            continue;
        if (found < *infoCount)
            infos[found] = (nvmlProcessInfo_t){occupant.client_pid, occupant.held,
                                               VGPU_NVML_NO_INSTANCE, VGPU_NVML_NO_INSTANCE};
        found++;
    }
    return report_count(infoCount, found, infos);
}

static bool find_occupant(const struct vgpu_account *account, bool by_worker, unsigned pid,
                          struct occupant *occupant)
{
    for (unsigned i = 0; i < seat_count(account); i++) {
        if (read_seat(&account->seats[i], 0, occupant) &&
            pid == (by_worker ? occupant->worker_pid : occupant->client_pid))
            return true;
    }
    return false;
}

nvmlReturn_t vgpu_serve_nvmlSystemGetProcessName(struct vgpu_query *query, unsigned int pid,
                                                 char *name, unsigned int length)
{
    struct occupant occupant;
    if (!name || !length)
        return NVML_ERROR_INVALID_ARGUMENT;
    if (!find_occupant(query->view->account, false, pid, &occupant))
        return NVML_ERROR_NOT_FOUND;
    snprintf(name, length, "%s", occupant.program);
    return NVML_SUCCESS;
}

/* NVML has samples of every tenant's workers. Even how many there are stays on the host. */
nvmlReturn_t vgpu_serve_nvmlDeviceGetProcessUtilization(struct vgpu_query *query,
                                                        nvmlDevice_t device,
                                                        nvmlProcessUtilizationSample_t *utilization,
                                                        unsigned int *processSamplesCount,
                                                        unsigned long long lastSeenTimeStamp)
{
    unsigned count = VGPU_SEAT_MAX, found = 0;
    nvmlProcessUtilizationSample_t *all = vgpu_coder_alloc(&query->coder, count, sizeof *all);
    if (!processSamplesCount || !all)
        return NVML_ERROR_INVALID_ARGUMENT;
    nvmlReturn_t result =
        vgpu_nvml.nvmlDeviceGetProcessUtilization(device, all, &count, lastSeenTimeStamp);
    VGPU_NVML_TRY(result == NVML_ERROR_INSUFFICIENT_SIZE ? NVML_ERROR_MEMORY : result);
    for (unsigned i = 0; i < VGPU_MIN(count, VGPU_SEAT_MAX); i++) {
        struct occupant occupant;
        if (!all[i].pid || !find_occupant(query->view->account, true, all[i].pid, &occupant))
            continue;
        all[i].pid = occupant.client_pid;
        if (utilization && found < *processSamplesCount)
            utilization[found] = all[i];
        found++;
    }
    return found ? report_count(processSamplesCount, found, utilization) : NVML_ERROR_NOT_FOUND;
}
