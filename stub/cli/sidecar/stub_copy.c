#include "stub/cli/sidecar/stub_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "stub/cli/verbs.h"
#include "stub/environment/environment.h"
#include "stub/environment/nccl_topology.h"

#define STUB_NAME "libcuda.so.1"
#define TRAMPOLINE_NAME "libvgpu-trampoline.so"
#define ENVIRONMENT_NAME "libvgpu-environment.so"

/* Null, with errno set, on failure. */
static void *map_file(const char *path, size_t *size)
{
    struct stat found;
    void *bytes = MAP_FAILED;
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && fstat(fd, &found) == 0) {
        *size = (size_t)found.st_size;
        bytes = mmap(NULL, *size, PROT_READ, MAP_PRIVATE, fd, 0);
    }
    vgpu_close(&fd);
    return bytes == MAP_FAILED ? NULL : bytes;
}

/* A file that is right stays, since other containers have mounted that very inode. */
static vgpu_status put(const char *folder, const char *name, const void *bytes, size_t size,
                       mode_t permissions, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_join(path, folder, name, error));
    size_t old_size = 0;
    void *old = map_file(path, &old_size);
    bool is_same = old && old_size == size && memcmp(old, bytes, size) == 0;
    if (old)
        munmap(old, old_size);
    return is_same ? VGPU_OK
                   : vgpu_file_write(path, bytes, size, permissions, VGPU_WRITE_REPLACE, error);
}

static vgpu_status copy_file(const char *folder, const char *part, mode_t permissions,
                             struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_installed(path, part, error));
    size_t size = 0;
    void *bytes = map_file(path, &size);
    if (!bytes)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot read %s: %s", path,
                         vgpu_cause_of(errno, NULL).text);
    vgpu_status status = put(folder, basename(part), bytes, size, permissions, error);
    munmap(bytes, size);
    return status;
}

vgpu_status stub_copy_topology(const char *folder, const char *text, struct vgpu_error *error)
{
    return put(folder, VGPU_TOPOLOGY_FILE, text, strlen(text), 0644, error);
}

/* A process that starts before the host is chosen needs the path. */
static vgpu_status start_topology(const char *folder, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_join(path, folder, VGPU_TOPOLOGY_FILE, error));
    if (access(path, F_OK) == 0)
        return VGPU_OK;
    char *text = vgpu_nccl_topology(NULL);
    vgpu_status status = text ? stub_copy_topology(folder, text, error)
                              : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    free(text);
    return status;
}

static vgpu_status copy_environment(const char *folder, struct vgpu_error *error)
{
    for (const struct vgpu_variable *variable = VGPU_ENVIRONMENT; variable->name; variable++) {
        const char *file = vgpu_variable_file(variable);
        if (!file)
            continue;
        char part[PATH_MAX];
        VGPU_TRY(vgpu_path_join(part, LIBRARY_FOLDER, file, error));
        VGPU_TRY(copy_file(folder, part, 0644, error));
    }
    VGPU_TRY(start_topology(folder, error));
    return copy_file(folder, LIBRARY_FOLDER "/" ENVIRONMENT_NAME, 0755, error);
}

static vgpu_status fill(const char *folder, struct vgpu_error *error)
{
    char path[PATH_MAX], lines[2 * (PATH_MAX + NAME_MAX)];
    VGPU_TRY(vgpu_folder_make(folder, 0755, error));
    if (!realpath(folder, path))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot open %s: %s", folder, strerror(errno));
    if (strpbrk(path, " \t\n:#"))
        return vgpu_fail(error, VGPU_INVALID,
                         "ld.so.preload cannot name %s, which has a space, : or #", path);
    snprintf(lines, sizeof lines, "%s/" TRAMPOLINE_NAME "\n%s/" ENVIRONMENT_NAME "\n", path, path);
    VGPU_TRY(copy_file(folder, STUB_PATH, 0755, error));
    VGPU_TRY(copy_file(folder, LIBRARY_FOLDER "/" TRAMPOLINE_NAME, 0755, error));
    VGPU_TRY(copy_file(folder, NVML_PATH, 0755, error));
    VGPU_TRY(copy_environment(folder, error));
    if (vgpu_path_installed(path, UCX_PATH, NULL) == VGPU_OK)
        VGPU_TRY(copy_file(folder, UCX_PATH, 0755, error));
    VGPU_TRY(vgpu_path_join(path, folder, "libcuda.so", error));
    if (symlink(STUB_NAME, path) != 0 && errno != EEXIST)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot make %s: %s", path, strerror(errno));
    return put(folder, "ld.so.preload", lines, strlen(lines), 0644, error);
}

vgpu_status stub_copy(const char *folder, struct vgpu_error *error)
{
    struct vgpu_error cause;
    vgpu_status status = fill(folder, &cause);
    if (status != VGPU_OK)
        vgpu_explain(error, "%s; give --copy-stub another folder", cause.text);
    return status;
}
