#include "host/softgpu/driver/strict.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <string.h>
#include <strings.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "codec/base/status.h"

static const struct {
    const char *name;
    unsigned ways;
} NAMES[] = {
    {"queues", SOFT_QUEUES},   {"waits", SOFT_WAITS},         {"locks", SOFT_LOCKS},
    {"packing", SOFT_PACKING}, {"addresses", SOFT_ADDRESSES}, {"holes", SOFT_HOLES},
    {"mig", SOFT_MIG},         {"residency", SOFT_RESIDENCY}, {"all", ~0U},
};

bool soft_strictness_parse(const char *list, unsigned *strictness)
{
    *strictness = 0;
    while (list && *(list += strspn(list, ", "))) {
        size_t length = strcspn(list, ", "), i = 0;
        while (i < VGPU_COUNT(NAMES) &&
               (strncasecmp(list, NAMES[i].name, length) != 0 || NAMES[i].name[length]))
            i++;
        if (i == VGPU_COUNT(NAMES))
            return false;
        *strictness |= NAMES[i].ways;
        list += length;
    }
    return true;
}

bool soft_forbid_holes(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fallocate, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[1])),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 0, 1, 0),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EOPNOTSUPP),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {VGPU_COUNT(steps), steps};
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0 &&
           syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, &filter) == 0;
}
