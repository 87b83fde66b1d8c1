/* What Linux has mapped at the program's addresses. Any thread may call these. */
#ifndef VGPU_STUB_MEMORY_MAPPING_H
#define VGPU_STUB_MEMORY_MAPPING_H

#include <sys/types.h>

#include "codec/base/window.h"

struct vgpu_mapping {
    struct vgpu_window span;
    bool is_writable, is_shared, is_stack;
    dev_t device;
    ino_t inode; /* zero for anonymous memory */
    uint64_t offset;
};

struct vgpu_mappings {
    size_t count;
    struct vgpu_mapping *at; /* the caller frees it, even after a failure */
};

/* Those that start below `end`, in order. False if Linux won't say. After one success, this needs
 * no free descriptor. */
bool vgpu_mappings_read(uint64_t end, struct vgpu_mappings *mappings);

/* Copies the program's bytes up to the first that it has unmapped, and returns how many. If a
 * sandbox forbids the call that tells, all are taken to be there. */
size_t vgpu_mapping_copy(unsigned char *to, const unsigned char *from, size_t size);

/* Whether all of it is the process's own ordinary memory, which no other mapping can change. */
bool vgpu_mapping_is_private(struct vgpu_window span);

#endif
