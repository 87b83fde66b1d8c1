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

/* The lowest part of the span that one mapping holds. False if there is none, or Linux won't say. */
bool vgpu_mapping_find(struct vgpu_window span, struct vgpu_mapping *found);

/* Whether all of it is the process's own ordinary memory, which no other mapping can change. */
bool vgpu_mapping_is_private(struct vgpu_window span);

/* What is left of the span after a part that `find` gave. */
static inline struct vgpu_window vgpu_mapping_rest(struct vgpu_window span,
                                                   const struct vgpu_mapping *part)
{
    uint64_t end = part->span.base + part->span.size;
    return (struct vgpu_window){end, span.base + span.size - end};
}

#endif
