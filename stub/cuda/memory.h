/* The memory that the program has been given: device allocations, module variables and pinned
 * memory. Every such address is kept from the program's own use, so an address alone says what it
 * is. Any thread may call these; they take the process's lock. */
#ifndef VGPU_STUB_MEMORY_H
#define VGPU_STUB_MEMORY_H

#include "stub/cuda/call.h"

enum vgpu_memory_kind {
    VGPU_PAGEABLE, /* the program's own */
    VGPU_ALLOCATED,
    VGPU_VARIABLE,
    VGPU_PINNED,
    VGPU_UNSEEN, /* on the device, if anywhere: only the driver can say */
};

/* A copy of what is known of an address. All but `kind` is zero for pageable and unseen ones. */
struct vgpu_place {
    enum vgpu_memory_kind kind;
    struct vgpu_window span; /* the whole allocation */
    uint64_t serial;         /* tells it from a later allocation at the same address */
    uint64_t context;
    uint64_t owner;         /* a variable's module or library */
    unsigned flags;         /* as given to cuMemHostAlloc */
    struct vgpu_twin *twin; /* for pinned memory that the host can't share */
};

/* An address that is not known is unseen if the program says that it is `on_device`, or if it lies
 * in a host's window. */
struct vgpu_place vgpu_memory_locate(CUdeviceptr address, bool on_device);

/* That host's twin at the address, if it has one that is not retired. Holding the host's `sending`
 * lock keeps it so. */
struct vgpu_twin *vgpu_memory_find_twin(CUdeviceptr address, const struct vgpu_host *host);

/* Records a variable that the driver has named, and stores whichever outputs are not null. */
CUresult vgpu_memory_add_variable(struct vgpu_call *call, uint64_t owner, struct vgpu_window span,
                                  CUdeviceptr *address, size_t *size);

/* After the host has freed all the memory of a context, module or library. */
void vgpu_memory_forget_owned(uint64_t owner);

#endif
