#include "host/daemon/tenant/shm_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"

#define PREFIX "/dev/shm/vgpu-tenant."

enum {
    NEW_SECONDS = 60 /* one that is younger may be about to be locked */
};

static int lock(const char *path)
{
    int fd = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd >= 0 && flock(fd, LOCK_EX | LOCK_NB) != 0) {
        close(fd);
        return -1;
    }
    return fd;
}

vgpu_status vgpu_shm_folder_make(struct vgpu_shm_folder *folder, const Vgpu__Sandbox *sandbox,
                                 struct vgpu_error *error)
{
    if (access(folder->path, F_OK) == 0)
        return VGPU_OK;
    vgpu_shm_folder_remove(folder); /* if a cleaner of temporary files took it */
    struct vgpu_shm_folder made = {PREFIX "XXXXXX", -1};
    if (!mkdtemp(made.path) || (made.lock = lock(made.path)) < 0) {
        vgpu_explain(error, "cannot make a folder in /dev/shm: %s",
                     vgpu_cause_of(errno, NULL).text);
        rmdir(made.path);
        return VGPU_SYSTEM;
    }
    /* Where this fails, the worker can't become that user either. */
    if (sandbox->user && fchown(made.lock, sandbox->user, sandbox->group) != 0)
        vgpu_log(VGPU_LOG_TRACE, "cannot give %s to the workers' user", made.path);
    *folder = made;
    return VGPU_OK;
}

/* Workers own it, so this follows no link and goes into no folder. It closes `fd`. */
static void remove_locked(const char *path, int fd)
{
    /* Only their owner may remove things from /dev/shm. */
    if (fchown(fd, geteuid(), getegid()) != 0)
        vgpu_log(VGPU_LOG_TRACE, "cannot take %s back", path);
    DIR *entries = fdopendir(fd);
    for (const struct dirent *entry; entries && (entry = readdir(entries));)
        unlinkat(fd, entry->d_name, entry->d_type == DT_DIR ? AT_REMOVEDIR : 0);
    rmdir(path);
    if (entries)
        closedir(entries);
    else
        close(fd);
}

void vgpu_shm_folder_remove(struct vgpu_shm_folder *folder)
{
    if (*folder->path)
        remove_locked(folder->path, folder->lock);
    *folder = (struct vgpu_shm_folder){0};
}

void vgpu_shm_folders_sweep(const Vgpu__Sandbox *sandbox)
{
    glob_t found = {0};
    glob(PREFIX "??????", GLOB_NOSORT, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        struct stat about;
        if (lstat(found.gl_pathv[i], &about) != 0 || about.st_mtime > time(NULL) - NEW_SECONDS ||
            (about.st_uid != geteuid() && about.st_uid != sandbox->user))
            continue;
        int fd = lock(found.gl_pathv[i]);
        if (fd >= 0)
            remove_locked(found.gl_pathv[i], fd);
    }
    globfree(&found);
}
