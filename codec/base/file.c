#include "codec/base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "codec/base/text.h"

static vgpu_status fail(struct vgpu_error *error, const char *verb, const char *path)
{
    vgpu_status status = errno == ENOENT ? VGPU_NOT_FOUND : VGPU_SYSTEM;
    return vgpu_fail(error, status, "cannot %s %s: %s", verb, path,
                     vgpu_cause_of(errno, NULL).text);
}

/* Reads to the end rather than trust the size, which a pipe doesn't have. */
static bool read_all(int fd, struct vgpu_file *file)
{
    for (;;) {
        ssize_t got = read(fd, file->bytes + file->size, VGPU_FILE_MAX + 1 - file->size);
        if (got == 0)
            return true;
        if (got < 0 && errno != EINTR)
            return false;
        if (got > 0)
            file->size += (size_t)got;
        if (file->size > VGPU_FILE_MAX)
            return false;
    }
}

vgpu_status vgpu_file_read(const char *path, struct vgpu_file *file, struct vgpu_error *error)
{
    *file = (struct vgpu_file){0};
    if (vgpu_text_holds_key(path) && access(path, F_OK) != 0)
        return vgpu_fail(error, VGPU_INVALID, "a key's own text was given, and not a file's name");
    /* Opening a named pipe that has no writer would otherwise wait for ever. */
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK);
    if (fd < 0)
        return fail(error, "read", path);
    fcntl(fd, F_SETFL, 0);
    file->bytes = malloc(VGPU_FILE_MAX + 1);
    vgpu_status status = VGPU_OK;
    if (file->bytes && read_all(fd, file)) {
        file->bytes[file->size] = '\0';
    } else {
        status = file->size > VGPU_FILE_MAX
                     ? vgpu_fail(error, VGPU_SYSTEM, "cannot read %s: %s", path, strerror(EFBIG))
                     : fail(error, "read", path);
        vgpu_file_fini(file);
    }
    close(fd);
    return status;
}

vgpu_status vgpu_file_read_text(const char *path, struct vgpu_file *file, struct vgpu_error *error)
{
    VGPU_TRY(vgpu_file_read(path, file, error));
    if (!file->bytes || strlen(file->bytes) == file->size)
        return VGPU_OK;
    vgpu_file_fini(file);
    return vgpu_fail(error, VGPU_INVALID, "%s is UTF-16 or binary; save it as UTF-8 text", path);
}

void vgpu_file_fini(struct vgpu_file *file)
{
    if (file->bytes)
        explicit_bzero(file->bytes, file->size);
    free(file->bytes);
    *file = (struct vgpu_file){0};
}

static bool write_all(int fd, const char *bytes, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t put = write(fd, bytes + done, size - done);
        if (put < 0 && errno != EINTR)
            return false;
        if (put > 0)
            done += (size_t)put;
    }
    return true;
}

static bool publish(const char *draft, const char *path, enum vgpu_write_mode mode)
{
    if (mode == VGPU_WRITE_REPLACE)
        return rename(draft, path) == 0;
    if (renameat2(AT_FDCWD, draft, AT_FDCWD, path, RENAME_NOREPLACE) == 0)
        return true;
    /* Network file systems lack that flag, but have links. */
    return errno != EEXIST && link(draft, path) == 0 && unlink(draft) == 0;
}

static void sync_folder(const char *folder)
{
    int fd = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd >= 0) {
        fsync(fd);
        close(fd);
    }
}

vgpu_status vgpu_file_write(const char *path, const void *bytes, size_t size, mode_t permissions,
                            enum vgpu_write_mode mode, struct vgpu_error *error)
{
    char folder[PATH_MAX], draft[PATH_MAX];
    vgpu_path_parent(folder, path);
    VGPU_TRY(vgpu_path_join(draft, folder, ".vgpu-XXXXXX", error));
    int fd = mkostemp(draft, O_CLOEXEC);
    if (fd < 0)
        return fail(error, "write", path);
    vgpu_status status = VGPU_OK;
    if (write_all(fd, bytes, size) && fchmod(fd, permissions) == 0 && fsync(fd) == 0 &&
        publish(draft, path, mode)) {
        sync_folder(folder);
    } else {
        status = fail(error, "write", path);
        unlink(draft);
    }
    close(fd);
    return status;
}

vgpu_status vgpu_folder_make(const char *path, mode_t permissions, struct vgpu_error *error)
{
    char partial[PATH_MAX];
    VGPU_TRY(vgpu_path_join(partial, ".", path, error));
    for (char *slash = strchr(partial + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        if (mkdir(partial, permissions) != 0 && errno != EEXIST)
            return fail(error, "make the folder", partial);
        *slash = '/';
    }
    if (mkdir(path, permissions) != 0 && errno != EEXIST)
        return fail(error, "make the folder", path);
    return VGPU_OK;
}

vgpu_status vgpu_path_join(char out[PATH_MAX], const char *folder, const char *name,
                           struct vgpu_error *error)
{
    char joined[PATH_MAX];
    int size = name[0] == '/' ? snprintf(joined, sizeof joined, "%s", name)
                              : snprintf(joined, sizeof joined, "%s/%s", folder, name);
    if (size >= PATH_MAX)
        return vgpu_fail(error, VGPU_INVALID, "the path %.60s... is longer than %d bytes", joined,
                         PATH_MAX - 1);
    memcpy(out, joined, (size_t)size + 1);
    return VGPU_OK;
}

void vgpu_path_parent(char out[PATH_MAX], const char *path)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    snprintf(out, PATH_MAX, "%s", dirname(copy));
}

bool vgpu_path_program_folder(char out[PATH_MAX])
{
    ssize_t size = readlink("/proc/self/exe", out, PATH_MAX - 1);
    if (size < 0)
        return false;
    out[size] = '\0';
    vgpu_path_parent(out, out);
    return true;
}

vgpu_status vgpu_path_installed(char out[PATH_MAX], const char *part, struct vgpu_error *error)
{
    if (!vgpu_path_program_folder(out))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot find where vgpu is installed: %s; mount /proc",
                         strerror(errno));
    vgpu_path_parent(out, out);
    VGPU_TRY(vgpu_path_join(out, out, part, error));
    if (access(out, F_OK) != 0)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "cannot find %s: %s; keep vgpu's bin and lib folders side by side", out,
                         strerror(errno));
    return VGPU_OK;
}
