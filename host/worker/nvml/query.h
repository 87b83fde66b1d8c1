/* One of NVML's queries as the worker serves it, and the tenant's view that it is answered from.
 * Only the monitor's thread uses these. */
#ifndef VGPU_WORKER_NVML_QUERY_H
#define VGPU_WORKER_NVML_QUERY_H

#include "host/common/account.h"
#include "host/worker/process/nvml_driver.h"
#include "proto/session.h"

struct vgpu_view_device {
    nvmlDevice_t handle;
    unsigned ordinal; /* the host's, by which the account knows it */
    uint64_t memory;  /* as CUDA counts it, which leaves out what the driver reserves */
};

struct vgpu_view {
    const struct vgpu_account *account;
    struct vgpu_view_device devices[VGPU_DEVICE_MAX]; /* in the tenant's order */
    unsigned device_count;
};

struct vgpu_query {
    struct vgpu_coder coder;
    const struct vgpu_view *view;
    ProtobufCMessage *reply; /* null if the result is all there is to say */
};

struct vgpu_query_method {
    const char *name;
    const ProtobufCMessageDescriptor *request;
    nvmlReturn_t (*handle)(struct vgpu_query *query, const ProtobufCMessage *request);
};

/* By method number. */
extern const struct vgpu_query_method vgpu_query_methods[];
extern const size_t vgpu_query_method_count;

/* Null if the device is not the tenant's. */
const struct vgpu_view_device *vgpu_view_find(const struct vgpu_view *view, nvmlDevice_t handle);

#endif
