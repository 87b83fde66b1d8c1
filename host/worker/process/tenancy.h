/* The session's tenant: its account, its devices and its settings. It does not change once the
 * session has begun. */
#ifndef VGPU_WORKER_PROCESS_TENANCY_H
#define VGPU_WORKER_PROCESS_TENANCY_H

#include "host/common/account.h"
#include "proto/control.pb-c.h"

struct vgpu_tenancy {
    struct vgpu_account *account; /* null for a probe */
    struct vgpu_seat *seat;       /* null for a monitor too */
    char name[128];
    bool zero_memory, no_shared_pages, no_managed_memory, no_meter, samples_time;
    /* By the tenant's numbers, which are also the driver's in this process. */
    size_t device_count;
    struct {
        unsigned ordinal; /* the host's, which the account uses */
        uint64_t size;
        char uuid[VGPU_UUID_TEXT_BYTES];
    } devices[VGPU_HOST_DEVICE_MAX];
};

/* Before the driver starts: shows it only the tenant's devices, and its own cache
 * of compiled code. */
VGPU_MUST_CHECK vgpu_status vgpu_tenancy_prepare(const Vgpu__WorkerStart *start,
                                                 struct vgpu_error *error);

VGPU_MUST_CHECK vgpu_status vgpu_tenancy_init(struct vgpu_tenancy *tenancy,
                                              const Vgpu__WorkerStart *start,
                                              struct vgpu_error *error);

#endif
