/* libvgpu-environment.so, which a container's /etc/ld.so.preload names. Variables in a pod's spec
 * or a CDI file would override the image's own, and those from a ConfigMap. Only the process itself
 * can see which ones the user has set. */
#include <limits.h>
#include <link.h>
#include <string.h>
#include <sys/auxv.h>

#include "stub/environment/environment.h"

/* Not dladdr, which needs libdl in the older glibc that releases are built for. */
static int find_own_folder(struct dl_phdr_info *object, size_t size, void *folder)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_DYNAMIC ||
            object->dlpi_addr + segment->p_vaddr != (ElfW(Addr))_DYNAMIC)
            continue;
        const char *slash = strrchr(object->dlpi_name, '/');
        if (!slash || slash - object->dlpi_name >= PATH_MAX)
            return 0;
        memcpy(folder, object->dlpi_name, (size_t)(slash - object->dlpi_name));
        return 1;
    }
    return 0;
}

__attribute__((constructor)) static void apply_at_start(void)
{
    char folder[PATH_MAX] = "";
    if (!getauxval(AT_SECURE) && dl_iterate_phdr(find_own_folder, folder))
        vgpu_environment_apply(folder, NULL);
}
