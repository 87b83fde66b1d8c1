/* Finds the folder of the library that includes this. Not by dladdr, which needs libdl before glibc
 * 2.34: what every process of a container loads may need only libc. */
#ifndef VGPU_ENVIRONMENT_OWN_FOLDER_H
#define VGPU_ENVIRONMENT_OWN_FOLDER_H

#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

static inline int vgpu_own_folder_try(struct dl_phdr_info *object, size_t size, void *folder)
{
    (void)size;
    for (size_t i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type != PT_DYNAMIC ||
            object->dlpi_addr + segment->p_vaddr != (ElfW(Addr))_DYNAMIC)
            continue;
        const char *slash = strrchr(object->dlpi_name, '/');
        return slash && snprintf(folder, PATH_MAX, "%.*s", (int)(slash - object->dlpi_name),
                                 object->dlpi_name) < PATH_MAX;
    }
    return 0;
}

static inline bool vgpu_own_folder(char folder[PATH_MAX])
{
    return dl_iterate_phdr(vgpu_own_folder_try, folder);
}

#endif
