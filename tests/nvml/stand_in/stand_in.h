/* An NVML that has an answer to every query, as a real GPU's would, for a host with three software
 * devices. It numbers them backwards, and what it says of memory and processes is other tenants'.
 */
#ifndef VGPU_TESTS_NVML_STAND_IN_H
#define VGPU_TESTS_NVML_STAND_IN_H

#include "proto/monitor.h"

enum {
    STAND_IN_DEVICES = 3,
    LIST_LENGTH = 3,
    SCRATCH_BYTES = 16 << 10,
    FIELD_THAT_FAILS = NVML_FI_DEV_MEMORY_TEMP,
};

struct nvmlDevice_st {
    unsigned number; /* CUDA's ordinal */
};

static inline uint64_t stir(uint64_t *state, uint64_t input)
{
    *state = (*state ^ input ^ *state >> 29) * UINT64_C(0x9e3779b97f4a7c15) + 1;
    return *state;
}

static inline uint64_t seed(const char *name)
{
    uint64_t state = 0;
    while (*name)
        stir(&state, (unsigned char)*name++);
    return state;
}

/* A library to ask, and its handles of the same two devices. */
struct side {
    void *library;
    nvmlDevice_t devices[2];
};

/* Each calls one function, with its outputs in `scratch`. The last has no name. */
extern const struct question {
    const char *name;
    nvmlReturn_t (*ask)(const struct side *side, void *scratch);
} QUESTIONS[];

#endif
