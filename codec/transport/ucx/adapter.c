#include "codec/transport/ucx/adapter.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    LOCKED_MIB_MIN = 128
};

/* No query lists a context's back ends. */
bool ucx_adapter_is_used(ucp_context_h context)
{
    char *text = NULL;
    size_t size;
    FILE *report = open_memstream(&text, &size);
    if (!report)
        return false;
    ucp_context_print_info(context, report);
    bool is_used = fclose(report) == 0 &&
                   (strstr(text, "_verbs/") || strstr(text, "_mlx5/") || strstr(text, " srd/"));
    free(text);
    return is_used;
}

/* CAP_IPC_LOCK lifts the limit, but not in a user namespace, so this asks Linux. It takes no RAM.
 */
static bool may_lock(size_t size)
{
    void *pages = mmap(NULL, size, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (pages == MAP_FAILED)
        return false;
    bool may = mlock2(pages, size, MLOCK_ONFAULT) == 0;
    munmap(pages, size);
    return may;
}

vgpu_status ucx_adapter_check_limit(struct vgpu_error *error)
{
    const size_t needed = (size_t)LOCKED_MIB_MIN << 20;
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur >= needed || may_lock(needed))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_SYSTEM,
                     "RDMA needs to lock at least %d MiB of memory, and `ulimit -l` is %llu KiB; "
                     "make it unlimited (for a service, LimitMEMLOCK=infinity; for a container, "
                     "--ulimit memlock=-1)",
                     LOCKED_MIB_MIN, (unsigned long long)limit.rlim_cur >> 10);
}

/* This faults the pages in, as registering would. Before Linux 5.14 it always fails. */
bool ucx_adapter_can_register(const void *bytes, size_t size)
{
    size_t skew = (uintptr_t)bytes % (size_t)sysconf(_SC_PAGESIZE);
    return madvise((char *)bytes - skew, skew + size, MADV_POPULATE_WRITE) == 0;
}
