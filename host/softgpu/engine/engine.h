/* Runs a linked kernel on the calling thread. An engine keeps its working memory between launches,
 * and serves one thread at a time; several engines may run at once. */
#ifndef VGPU_SOFTGPU_ENGINE_H
#define VGPU_SOFTGPU_ENGINE_H

#include "host/softgpu/driver/model.h"
#include "host/softgpu/ptx/program.h"

enum {
    SOFT_THREADS_PER_BLOCK = 1024,
    SOFT_LEVELS_MAX = 16,
    SOFT_CUBE_FACES = 6,
    SOFT_PATTERN = 0xa5, /* fills memory that nothing has written yet */
};

/* Global memory that stays mapped until it is unpinned. Its address is a host address too. */
struct soft_span {
    uint64_t base, size;
    bool writable;
    void *owner;
};

struct soft_shape {
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared;
};

struct soft_level {
    uint64_t base;
    size_t pitch, slice; /* in bytes */
    uint32_t size[3];    /* at least 1; the last counts layers and faces too */
};

/* A texture or a surface. */
struct soft_texels {
    struct soft_level levels[SOFT_LEVELS_MAX];
    unsigned level_count;
    unsigned axes; /* those that are addressed and filtered */
    CUarray_format format;
    unsigned channels, element;
    bool is_surface;
    CUDA_TEXTURE_DESC sampling;
};

/* What a kernel needs of the driver. */
struct soft_services {
    /* False if the kernel can't reach the address. */
    bool (*pin)(void *context, uint64_t address, struct soft_span *span);
    void (*unpin)(const struct soft_span *span);
    void (*print)(void *context, bool is_error, const char *text, size_t size);
    /* 0 if the heap is full, and false if the address is no block of it. */
    uint64_t (*allocate)(void *context, uint64_t size);
    bool (*release)(void *context, uint64_t address);
    /* False if the kernel's context has no such object. */
    bool (*view)(void *context, uint64_t object, struct soft_texels *texels);
    bool (*set_condition)(void *context, uint64_t handle, unsigned value);
    /* Called now and then. It may take a while. */
    void (*preempt)(void *context);
};

struct soft_launch {
    const struct soft_model *model; /* the machine that programs are told about */
    const struct ptx_program *program;
    const struct ptx_function *function;
    const uint64_t *variables; /* the addresses of the program's variables */
    const void *params;
    struct soft_shape shape;
    uint64_t id;
    bool cooperative;

    const struct soft_services *services;
    void *context;             /* for the services */
    const atomic_bool *cancel; /* ends the kernel soon after it is set */
};

struct soft_engine;

struct soft_engine *soft_engine_create(void);
void soft_engine_destroy(struct soft_engine *engine);

/* Returns the kernel's fault, if any, and explains it. A cancelled kernel has none. */
CUresult soft_engine_run(struct soft_engine *engine, const struct soft_launch *launch,
                         struct vgpu_error *error);

/* The device's addresses are the host's. */
static inline void *soft_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

#endif
