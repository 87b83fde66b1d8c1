/* Every entry point, by name and version, sorted by name, form and version. */
#ifndef VGPU_STUB_API_PROC_TABLE_H
#define VGPU_STUB_API_PROC_TABLE_H

#include <stdbool.h>
#include <stddef.h>

struct vgpu_proc {
    const char *name;
    bool per_thread;
    unsigned version; /* the first that gets this one */
    void (*entry)(void);
};

extern const struct vgpu_proc vgpu_procs[];
extern const size_t vgpu_proc_count;

#endif
