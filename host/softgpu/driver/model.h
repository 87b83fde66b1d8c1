/* What the software devices are like: one of NVIDIA's GPUs, as its published figures describe it,
 * or a small device of our own. Their CUDA driver and their NVML share this. All of it is pure. */
#ifndef VGPU_SOFTGPU_DRIVER_MODEL_H
#define VGPU_SOFTGPU_DRIVER_MODEL_H

#include <stdbool.h>
#include <stdint.h>

#include "codec/base/status.h"

enum {
    SOFT_GPCS_MAX = 8,
    SOFT_RESIDENT_BLOCKS = 148 * 32, /* that any model holds at once */
};

#define SOFT_MEMORY_MAX (UINT64_C(1) << 40)

struct soft_model {
    const char *setting; /* the value of VGPU_SOFT_MODEL, or null for our own device */
    const char *name;
    uint64_t memory_bytes;
    unsigned arch; /* 75 for 7.5 */
    uint16_t pci_device;
    bool is_memory_shared; /* see capacity.h */
    bool has_p2p;          /* the devices can reach one another's memory */

    unsigned multiprocessors;
    unsigned threads, blocks, cores; /* of each multiprocessor, as is the next */
    unsigned shared_bytes;
    unsigned reserved_shared; /* what each block takes beyond its own */
    /* The multiprocessors of each GPC, which a cluster can't span; zeros if it has no clusters. */
    uint8_t gpcs[SOFT_GPCS_MAX];

    unsigned clock_mhz, memory_clock_mhz, bus_bits;
    unsigned l2_bytes, persisting_l2_bytes, policy_window_bytes;
    unsigned copy_engines, fp64_ratio;
};

/* Reads VGPU_SOFT_MODEL, VGPU_SOFT_ARCH, VGPU_SOFT_MEMORY and VGPU_SOFT_P2P. The error gives the
 * remedy. */
bool soft_model_load(struct soft_model *model, struct vgpu_error *error);

/* Tensor maps and memory synchronization domains came with clusters. */
static inline bool soft_has_clusters(const struct soft_model *model)
{
    return model->gpcs[0] != 0;
}

static inline unsigned soft_sync_domains(const struct soft_model *model)
{
    return soft_has_clusters(model) ? 4 : 1;
}

/* The most that one block can ask for. */
static inline unsigned soft_block_shared_max(const struct soft_model *model)
{
    return model->shared_bytes - model->reserved_shared;
}

/* As NVML and cuDeviceGetAttribute give it: the device above the vendor. */
static inline uint32_t soft_pci_id(const struct soft_model *model)
{
    return model->pci_device ? (uint32_t)model->pci_device << 16 | 0x10de : 0;
}

#endif
