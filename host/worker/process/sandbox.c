#include "host/worker/process/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <linux/capability.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static void note(struct vgpu_sandbox_gaps *gaps, const char *text)
{
    if (gaps->count < VGPU_COUNT(gaps->each))
        gaps->each[gaps->count++] = text;
}

static bool become(const Vgpu__Sandbox *sandbox)
{
    return setgroups(sandbox->n_groups, sandbox->groups) == 0 &&
           setresgid(sandbox->group, sandbox->group, sandbox->group) == 0 &&
           setresuid(sandbox->user, sandbox->user, sandbox->user) == 0;
}

static bool drop_capabilities(void)
{
    struct __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
    struct __user_cap_data_struct none[_LINUX_CAPABILITY_U32S_3] = {0};
    return syscall(SYS_capset, &header, none) == 0;
}

static vgpu_status refuse(const char *step, struct vgpu_error *error)
{
    return vgpu_fail(error, VGPU_SYSTEM, "the worker cannot %s: %s", step, strerror(errno));
}

/* `status` is a part's. */
static vgpu_status judge(vgpu_status status, const char *step, const char *gap,
                         struct vgpu_sandbox_gaps *gaps, struct vgpu_error *error)
{
    if (status == VGPU_NOT_FOUND)
        note(gaps, gap);
    return status == VGPU_OK || status == VGPU_NOT_FOUND ? VGPU_OK : refuse(step, error);
}

static void check_secret(const char *path, struct vgpu_sandbox_gaps *gaps)
{
    int fd = *path ? open(path, O_RDONLY | O_CLOEXEC) : -1;
    if (fd < 0)
        return;
    close(fd);
    note(gaps,
         "workers can read the host's key; keep the host's folder out of the driver's folder, "
         "/dev/shm and the paths of sandbox_read and sandbox_write");
}

/* Root may have the right to mount. Any other user may have it in a user namespace. */
static void change_user_and_mount(const Vgpu__Sandbox *sandbox, struct vgpu_sandbox_gaps *gaps)
{
    gaps->has_own_shm = *sandbox->shm && vgpu_sandbox_mount_shm(sandbox->shm, false);
    if (sandbox->user && !become(sandbox))
        note(gaps,
             "workers cannot become worker_user, so they stay root, without its capabilities; "
             "give the host CAP_SETUID and CAP_SETGID, or run it as another user");
    if (!*sandbox->shm || gaps->has_own_shm)
        return;
    gaps->has_own_shm = vgpu_sandbox_mount_shm(sandbox->shm, true);
    if (!gaps->has_own_shm)
        note(gaps,
             "workers cannot mount, so all tenants' share /dev/shm; allow user namespaces, or "
             "give the host CAP_SYS_ADMIN");
}

vgpu_status vgpu_sandbox_enter(const Vgpu__Sandbox *sandbox, const char *library,
                               struct vgpu_sandbox_gaps *gaps, struct vgpu_error *error)
{
    if (!sandbox || (!sandbox->confine && !sandbox->user))
        return VGPU_OK;
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0)
        return refuse("give up new privileges", error);
    int ruleset = -1;
    vgpu_status files =
        sandbox->confine ? vgpu_sandbox_list_files(sandbox, library, &ruleset) : VGPU_DENIED;
    if (sandbox->confine)
        VGPU_TRY(judge(files, "limit its files",
                       "this kernel has no Landlock, so workers can read whatever their user can; "
                       "use Linux 5.13 or later, with landlock in its lsm= list",
                       gaps, error));
    change_user_and_mount(sandbox, gaps);
    if (files == VGPU_OK && vgpu_sandbox_limit_files(ruleset) != VGPU_OK)
        return refuse("limit its files", error);
    if (!drop_capabilities())
        return refuse("give up its capabilities", error);
    if (!sandbox->confine)
        return VGPU_OK;
    /* Other processes of its user then can't read its memory, with Landlock or without. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) != 0)
        return refuse("hide its memory", error);
    VGPU_TRY(judge(vgpu_sandbox_limit_syscalls(sandbox), "limit its system calls",
                   "this kernel has no seccomp filters, so workers can start programs and signal "
                   "other processes; use a kernel with CONFIG_SECCOMP_FILTER",
                   gaps, error));
    if (files == VGPU_OK)
        check_secret(sandbox->secret, gaps);
    return VGPU_OK;
}
