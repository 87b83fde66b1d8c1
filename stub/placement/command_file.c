#include "stub/placement/command_file.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/socket.h"
#include "codec/base/text.h"
#include "stub/client/identity.h"

enum {
    LOWEST_FD = 200, /* above those that shell scripts choose */
    ANCESTOR_MAX = 64,
    PATH_BYTES = 64,
};

int command_file_create(const char *name, bool survives_exec)
{
    int made = memfd_create(name, MFD_CLOEXEC);
    int kept = made < 0 ? -1 : fcntl(made, survives_exec ? F_DUPFD : F_DUPFD_CLOEXEC, LOWEST_FD);
    vgpu_close(&made);
    return kept;
}

bool command_file_is_at(const char *name, const char *path)
{
    char wanted[NAME_MAX], found[NAME_MAX] = "";
    snprintf(wanted, sizeof wanted, "/memfd:%s (deleted)", name);
    return readlink(path, found, sizeof found - 1) > 0 && strcmp(found, wanted) == 0;
}

/* The lowest descriptor, with its path; or -1. */
static int find_in(const char *process, const char *name, char path[PATH_BYTES])
{
    snprintf(path, PATH_BYTES, "/proc/%s/fd", process);
    DIR *folder = opendir(path);
    int found = -1;
    for (const struct dirent *entry; folder && found < 0 && (entry = readdir(folder));) {
        unsigned number;
        if (!vgpu_text_number(entry->d_name, LOWEST_FD, INT_MAX, &number))
            continue;
        snprintf(path, PATH_BYTES, "/proc/%s/fd/%u", process, number);
        if (command_file_is_at(name, path))
            found = (int)number;
    }
    if (folder)
        closedir(folder);
    return found;
}

static int open_in(const char *process, const char *name)
{
    char path[PATH_BYTES];
    int fd = find_in(process, name, path) < 0 ? -1 : vgpu_fd_raise(open(path, O_RDWR | O_CLOEXEC));
    /* Its process may have used the number again meanwhile, or may be another user's. */
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    struct stat facts;
    if (fd >= 0 &&
        (!command_file_is_at(name, path) || fstat(fd, &facts) != 0 || facts.st_uid != geteuid()))
        vgpu_close(&fd);
    return fd;
}

int command_file_open(const char *name)
{
    int fd = open_in("self", name);
    uint32_t pid = (uint32_t)getppid();
    for (unsigned i = 0; fd < 0 && pid && i < ANCESTOR_MAX; i++, pid = vgpu_process_parent(pid)) {
        char process[16];
        snprintf(process, sizeof process, "%u", pid);
        fd = open_in(process, name);
    }
    return fd;
}

bool command_file_adopt(const char *name, pid_t pid)
{
    char process[16];
    snprintf(process, sizeof process, "%d", pid);
    int fd = open_in(process, name);
    bool is_kept = fd >= 0 && fcntl(fd, F_DUPFD_CLOEXEC, LOWEST_FD) >= 0;
    vgpu_close(&fd);
    return is_kept;
}

/* FNV-1a. */
uint64_t command_file_hash(const char *const *texts, size_t count)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (size_t i = 0; i < count; i++) {
        const char *at = texts[i];
        do
            hash = (hash ^ (uint8_t)*at) * UINT64_C(0x100000001b3);
        while (*at++);
    }
    return hash;
}

void command_file_forget(const char *name)
{
    char path[PATH_BYTES];
    for (int fd; (fd = find_in("self", name, path)) >= 0;)
        close(fd);
}
