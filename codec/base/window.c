#include "codec/base/window.h"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define TEBIBYTE (UINT64_C(1) << 40)

const struct vgpu_window_area vgpu_window_areas[] = {
    {{32 * TEBIBYTE, 4 * TEBIBYTE}, 12},                     /* empty in ordinary processes */
    {{4 * TEBIBYTE, 2 * TEBIBYTE}, 6},                       /* for a worker with no stack limit */
    {{UINT64_C(0x7e8000000000), UINT64_C(0x4000000000)}, 2}, /* all that ThreadSanitizer allows */
};

/* These go straight to the kernel: a sanitizer's wrapper would shadow terabytes that nothing
 * can touch, or move the mapping. */

static long map(struct vgpu_window window, int placement)
{
    return syscall(SYS_mmap, window.base, window.size, (long)PROT_NONE,
                   (long)(MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | placement), -1L, 0L);
}

bool vgpu_window_reserve(struct vgpu_window window)
{
    long got = map(window, MAP_FIXED_NOREPLACE);
    if (got == -1)
        return false;
    if ((uint64_t)got == window.base)
        return true;
    /* Kernels before 4.17 take the flag as a hint. */
    vgpu_window_release((struct vgpu_window){(uint64_t)got, window.size});
    return false;
}

bool vgpu_window_reclaim(struct vgpu_window window)
{
    return map(window, MAP_FIXED) != -1;
}

void vgpu_window_release(struct vgpu_window window)
{
    syscall(SYS_munmap, window.base, window.size);
}
