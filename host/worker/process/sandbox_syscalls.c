/* seccomp, as a list of what is denied, since nobody outside NVIDIA knows all that its driver
 * calls. A denied call fails, and ends nothing. */
#include <errno.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include "host/worker/process/sandbox.h"

/* The leak checker stops the process by tracing it from a child. */
#ifdef __SANITIZE_ADDRESS__
#define MAY_TRACE_ITSELF true
#else
#define MAY_TRACE_ITSELF false
#endif

/* clang-format off */
static const char *const DENIED[] = {
    /* Other processes. */
    "process_vm_readv", "process_vm_writev", "process_madvise", "pidfd_getfd", "pidfd_send_signal",
    "kcmp", "tkill", "execve", "execveat", "fork", "vfork",
    /* Ways out of the file rules, or to what they do not cover. */
    "unshare", "setns", "mount", "umount2", "move_mount", "open_tree", "fsopen", "fsmount", "fspick",
    "mount_setattr", "chroot", "pivot_root", "open_by_handle_at", "truncate", "chown", "lchown",
    "fchownat", "chmod", "fchmodat", "setxattr", "lsetxattr", "removexattr", "lremovexattr",
    /* Large parts of the kernel that a driver has no use for. */
    "bpf", "perf_event_open", "io_uring_setup", "io_uring_enter", "io_uring_register",
    "userfaultfd", "keyctl", "add_key", "request_key", "init_module", "finit_module",
    "delete_module", "kexec_load", "kexec_file_load", "reboot", "swapon", "swapoff", "acct",
};
/* clang-format on */

/* Each takes a process's id first. */
static const char *const OWN_ONLY[] = {"kill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo"};

enum {
    SOCKET_TYPE_MASK = 0xf,
    FCHMODAT2 = 452 /* on every architecture; newer than Debian 12's libseccomp */
};

#define DENY SCMP_ACT_ERRNO(EPERM)

/* Returns a negative errno value, or zero. */
static int deny_by_argument(scmp_filter_ctx filter)
{
    scmp_datum_t self = (scmp_datum_t)getpid();
    const struct {
        int call;
        struct scmp_arg_cmp when;
    } rules[] = {
        {SCMP_SYS(prlimit64), SCMP_A0(SCMP_CMP_NE, 0)},
        {SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, TIOCSTI)},
        {SCMP_SYS(ioctl), SCMP_A1(SCMP_CMP_MASKED_EQ, UINT32_MAX, TIOCLINUX)},
    };
    int result = 0;
    for (size_t i = 0; !result && i < VGPU_COUNT(rules); i++)
        result = seccomp_rule_add(filter, DENY, rules[i].call, 1, rules[i].when);
    for (size_t i = 0; !result && i < VGPU_COUNT(OWN_ONLY); i++)
        result = seccomp_rule_add(filter, DENY, seccomp_syscall_resolve_name(OWN_ONLY[i]), 1,
                                  SCMP_A0(SCMP_CMP_NE, self));
    return result;
}

static int deny_all_but_tcp(scmp_filter_ctx filter, struct scmp_arg_cmp family)
{
    /* UCX leaves the protocol to the kernel, which takes TCP for a stream. */
    int result =
        seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 2, family, SCMP_A2(SCMP_CMP_NE, 0));
    for (scmp_datum_t type = 0; !result && type <= SOCKET_TYPE_MASK; type++) {
        if (type != SOCK_STREAM)
            result = seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 2, family,
                                      SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE_MASK, type));
    }
    return result;
}

static int deny_sockets(scmp_filter_ctx filter, bool allows_tcp)
{
    int result =
        seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 1, SCMP_A0(SCMP_CMP_GT, AF_NETLINK));
    for (scmp_datum_t family = AF_UNIX + 1; !result && family < AF_NETLINK; family++) {
        struct scmp_arg_cmp is_family = SCMP_A0(SCMP_CMP_EQ, family);
        result = allows_tcp && (family == AF_INET || family == AF_INET6)
                     ? deny_all_but_tcp(filter, is_family)
                     : seccomp_rule_add(filter, DENY, SCMP_SYS(socket), 1, is_family);
    }
    return result;
}

/* clone3 keeps its flags where a filter can't see them, and glibc falls back to clone. */
static int deny_children(scmp_filter_ctx filter)
{
    int result = seccomp_rule_add(filter, SCMP_ACT_ERRNO(ENOSYS), SCMP_SYS(clone3), 0);
    if (result || MAY_TRACE_ITSELF)
        return result;
    result = seccomp_rule_add(filter, DENY, SCMP_SYS(ptrace), 0);
    return result ? result
                  : seccomp_rule_add(filter, DENY, SCMP_SYS(clone), 1,
                                     SCMP_A0(SCMP_CMP_MASKED_EQ, CLONE_THREAD, 0));
}

static int load(scmp_filter_ctx filter, bool allows_tcp)
{
    int result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_TSYNC, 1);
    /* Or older kernels would turn off speculative stores for the worker, at a cost to
     * all it does. */
    if (!result && seccomp_api_get() >= 4)
        result = seccomp_attr_set(filter, SCMP_FLTATR_CTL_SSB, 1);
    for (size_t i = 0; !result && i < VGPU_COUNT(DENIED); i++) {
        int call = seccomp_syscall_resolve_name(DENIED[i]);
        if (call >= 0)
            result = seccomp_rule_add(filter, DENY, call, 0);
    }
    if (!result)
        result = seccomp_rule_add(filter, DENY, FCHMODAT2, 0);
    if (!result)
        result = deny_by_argument(filter);
    if (!result)
        result = deny_sockets(filter, allows_tcp);
    if (!result)
        result = deny_children(filter);
    return result ? result : seccomp_load(filter);
}

vgpu_status vgpu_sandbox_limit_syscalls(const Vgpu__Sandbox *sandbox)
{
    if (prctl(PR_GET_SECCOMP) < 0 || seccomp_api_get() < 2)
        return VGPU_NOT_FOUND;
    scmp_filter_ctx filter = seccomp_init(SCMP_ACT_ALLOW);
    int result = filter ? load(filter, sandbox->ucx) : -ENOMEM;
    seccomp_release(filter);
    errno = -result;
    return result ? VGPU_SYSTEM : VGPU_OK;
}
