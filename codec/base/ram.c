#include "codec/base/ram.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/cgroup.h"
#include "codec/base/proc_file.h"
#include "codec/base/status.h"

/* A driver's own pages count as a file's, like its libraries, which all workers share. */
#define LIBRARY_ALLOWANCE (UINT64_C(512) << 20)

uint64_t vgpu_ram_of_machine(void)
{
    return (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
}

uint64_t vgpu_ram_size(void)
{
    uint64_t size = vgpu_ram_of_machine();
    struct vgpu_cgroup group;
    uint64_t limit = vgpu_cgroup_find(&group) ? vgpu_cgroup_limit(&group) : size;
    return VGPU_MIN(size, limit);
}

static uint64_t bytes_after(const char *status, const char *label)
{
    const char *found = strstr(status, label);
    return found ? strtoull(found + strlen(label), NULL, 10) << 10 : 0;
}

uint64_t vgpu_ram_held_by(pid_t pid)
{
    char path[32], status[4096];
    snprintf(path, sizeof path, "/proc/%d/status", (int)pid);
    vgpu_read_start(path, status, sizeof status);
    uint64_t of_files = bytes_after(status, "\nRssFile:");
    return bytes_after(status, "\nVmRSS:") + bytes_after(status, "\nVmSwap:") -
           VGPU_MIN(of_files, LIBRARY_ALLOWANCE);
}

/* An io_uring with registered buffers, or a file that is read past the page cache. */
static bool may_pin(int folder, const char *name)
{
    char target[32] = "", path[32 + NAME_MAX], facts[4096];
    if (readlinkat(folder, name, target, sizeof target - 1) < 0)
        return false;
    if (target[0] == '/') {
        int flags = fcntl((int)strtol(name, NULL, 10), F_GETFL);
        return flags >= 0 && (flags & O_DIRECT) && (flags & O_ACCMODE) != O_WRONLY;
    }
    if (strcmp(target, "anon_inode:[io_uring]") != 0)
        return false;
    snprintf(path, sizeof path, "/proc/self/fdinfo/%s", name);
    vgpu_read_start(path, facts, sizeof facts);
    return !strstr(facts, "\nUserBufs:\t0\n");
}

/* Linux may leave an io_uring's buffers out of VmPin, as it does for a privileged process. */
bool vgpu_ram_is_pinned(void)
{
    char status[4096];
    vgpu_read_start("/proc/self/status", status, sizeof status);
    DIR *descriptors = opendir("/proc/self/fd");
    if (!descriptors)
        return true;
    bool is_pinned = !strstr(status, "\nVmPin:") || bytes_after(status, "\nVmPin:");
    for (const struct dirent *entry; !is_pinned && (entry = readdir(descriptors));)
        is_pinned = may_pin(dirfd(descriptors), entry->d_name);
    closedir(descriptors);
    return is_pinned;
}
