/* This process's memory cgroup, of either version. Any thread may call these. */
#ifndef VGPU_BASE_CGROUP_H
#define VGPU_BASE_CGROUP_H

#include <limits.h>
#include <stdbool.h>
#include <stdint.h>

struct vgpu_cgroup {
    char folder[PATH_MAX];
    bool is_v1;
};

/* The nearest one that has the memory controller and is mounted. False if there is none. */
bool vgpu_cgroup_find(struct vgpu_cgroup *group);

/* The least of its own and its ancestors', in bytes. UINT64_MAX if none can be read. */
uint64_t vgpu_cgroup_limit(const struct vgpu_cgroup *group);

/* The bytes charged to it that Linux could not drop to make room: all but caches. Version 1 does
 * not say how much of the kernel's memory is cache, so there that is left out. */
uint64_t vgpu_cgroup_unreclaimable(const struct vgpu_cgroup *group);

/* Whether it was made for this process: its parent is in another, or outside its container. */
bool vgpu_cgroup_is_own(void);

/* Whether Linux, to kill one of its processes for memory, kills them all. A kubelet sets that. */
bool vgpu_cgroup_dies_whole(const struct vgpu_cgroup *group);

#endif
