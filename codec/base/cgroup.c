#include "codec/base/cgroup.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/proc_file.h"
#include "codec/base/status.h"

#define ROOT "/sys/fs/cgroup"

enum {
    FILE_PATH_BYTES = PATH_MAX + 32
};

static const char *limit_file(const struct vgpu_cgroup *group)
{
    return group->is_v1 ? "memory.limit_in_bytes" : "memory.max";
}

static bool has_file(const struct vgpu_cgroup *group, const char *name)
{
    char path[FILE_PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", group->folder, name);
    return access(path, R_OK) == 0;
}

static void read_file(const struct vgpu_cgroup *group, const char *name, char *text,
                      size_t capacity)
{
    char path[FILE_PATH_BYTES];
    snprintf(path, sizeof path, "%s/%s", group->folder, name);
    vgpu_read_start(path, text, capacity);
}

/* Zero for `max`, and if there is no such file. */
static uint64_t read_number(const struct vgpu_cgroup *group, const char *name)
{
    char text[32];
    read_file(group, name, text, sizeof text);
    return strtoull(text, NULL, 10);
}

static bool go_up(struct vgpu_cgroup *group)
{
    char *last = strrchr(group->folder, '/');
    if (!last || (size_t)(last - group->folder) < strlen(ROOT))
        return false;
    *last = '\0';
    return true;
}

static bool read_membership(struct vgpu_cgroup *group)
{
    char groups[4096];
    vgpu_read_start("/proc/self/cgroup", groups, sizeof groups);
    const char *first = strstr(groups, ":memory:"), *second = strstr(groups, "0::");
    if (!first && !second)
        return false;
    group->is_v1 = first;
    const char *path = first ? first + strlen(":memory:") : second + strlen("0::");
    snprintf(group->folder, sizeof group->folder, ROOT "%s%.*s", first ? "/memory" : "",
             (int)strcspn(path, "\n"), path);
    return true;
}

/* A container may be told its whole path, and yet have its own group mounted as the root. */
bool vgpu_cgroup_find(struct vgpu_cgroup *group)
{
    if (!read_membership(group))
        return false;
    while (!has_file(group, limit_file(group))) {
        if (!go_up(group))
            return false;
    }
    return true;
}

uint64_t vgpu_cgroup_limit(const struct vgpu_cgroup *group)
{
    struct vgpu_cgroup each = *group;
    uint64_t least = UINT64_MAX;
    do {
        uint64_t limit = read_number(&each, limit_file(group));
        least = limit ? VGPU_MIN(least, limit) : least;
    } while (go_up(&each));
    return least;
}

static uint64_t number_after(const char *text, const char *label)
{
    const char *found = strstr(text, label);
    return found ? strtoull(found + strlen(label), NULL, 10) : 0;
}

/* Shared memory counts as a file's in `file`, but is not on the two lists of files' pages. */
uint64_t vgpu_cgroup_unreclaimable(const struct vgpu_cgroup *group)
{
    char stat[4096];
    uint64_t all = group->is_v1 ? 0 : read_number(group, "memory.current");
    read_file(group, "memory.stat", stat, sizeof stat);
    if (group->is_v1)
        return number_after(stat, "\ntotal_rss ") + number_after(stat, "\ntotal_shmem ");
    if (!*stat)
        return 0;
    /* Otherwise a cache that was dropped between the two readings would count. */
    uint64_t later = read_number(group, "memory.current");
    all = VGPU_MIN(all, later);
    uint64_t caches = number_after(stat, "\nactive_file ") +
                      number_after(stat, "\ninactive_file ") +
                      number_after(stat, "\nslab_reclaimable ");
    return all - VGPU_MIN(caches, all);
}

bool vgpu_cgroup_is_own(void)
{
    char path[32], own[4096], parents[4096];
    snprintf(path, sizeof path, "/proc/%d/cgroup", (int)getppid());
    vgpu_read_start("/proc/self/cgroup", own, sizeof own);
    vgpu_read_start(path, parents, sizeof parents);
    return strcmp(own, parents) != 0;
}

bool vgpu_cgroup_dies_whole(const struct vgpu_cgroup *group)
{
    return read_number(group, "memory.oom.group");
}
