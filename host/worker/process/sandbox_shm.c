/* A mount namespace in which /dev/shm is the tenant's own folder. */
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "codec/base/socket.h"
#include "host/worker/process/sandbox.h"

static bool write_own(const char *path, const char *text)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC);
    bool is_written = fd >= 0 && dprintf(fd, "%s", text) > 0;
    vgpu_close(&fd);
    return is_written;
}

/* Its user and group keep their numbers. A change of user has hidden the maps from it. */
static bool enter_user_namespace(void)
{
    char user[32], group[32];
    snprintf(user, sizeof user, "%u %u 1", geteuid(), geteuid());
    snprintf(group, sizeof group, "%u %u 1", getegid(), getegid());
    return unshare(CLONE_NEWUSER) == 0 && prctl(PR_SET_DUMPABLE, 1, 0, 0, 0) == 0 &&
           write_own("/proc/self/setgroups", "deny") && write_own("/proc/self/uid_map", user) &&
           write_own("/proc/self/gid_map", group);
}

bool vgpu_sandbox_mount_shm(const char *folder, bool in_user_namespace)
{
    return (!in_user_namespace || enter_user_namespace()) && unshare(CLONE_NEWNS) == 0 &&
           mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) == 0 &&
           mount(folder, "/dev/shm", NULL, MS_BIND, NULL) == 0;
}
