#include "stub/client/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* Of /proc/PID/stat, as proc(5) numbers them. */
enum {
    STATE_FIELD = 3,
    THREADS_FIELD = 20,
    START_FIELD = 22,
};

static bool read_text(const char *path, char *text, size_t capacity)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, capacity - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';
    return size > 0;
}

/* A first thread that has exited is a zombie too, while the others run. */
static bool read_stat(pid_t pid, uint64_t *started, bool *is_zombie)
{
    char path[32], text[1024];
    snprintf(path, sizeof path, "/proc/%d/stat", (int)pid);
    /* The second field is the program's name, which may hold anything. */
    const char *at = read_text(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    for (int field = STATE_FIELD; at && (at = strchr(at, ' ')); field++) {
        at++;
        if (field == STATE_FIELD)
            *is_zombie = *at == 'Z';
        if (field == THREADS_FIELD)
            *is_zombie &= strtoul(at, NULL, 10) <= 1;
        if (field == START_FIELD) {
            *started = strtoull(at, NULL, 10);
            return true;
        }
    }
    return false;
}

static uintmax_t namespace_of(const char *path)
{
    struct stat found;
    return stat(path, &found) == 0 ? found.st_ino : 0;
}

void vgpu_process_identify(struct vgpu_process_identity *identity)
{
    *identity = (struct vgpu_process_identity){0};
    char self[16] = "", boot[37];
    bool is_zombie;
    uintmax_t pids = namespace_of("/proc/self/ns/pid");
    if (!pids || readlink("/proc/self", self, sizeof self - 1) < 0 ||
        strtol(self, NULL, 10) != getpid() ||
        !read_text("/proc/sys/kernel/random/boot_id", boot, sizeof boot) ||
        !read_stat(getpid(), &identity->started, &is_zombie))
        return;
    /* A time namespace shifts the start times that its processes see. */
    snprintf(identity->machine, sizeof identity->machine, "%s %ju %ju", boot, pids,
             namespace_of("/proc/self/ns/time"));
}

uint32_t vgpu_process_parent(uint32_t pid)
{
    char path[32], text[1024];
    snprintf(path, sizeof path, "/proc/%" PRIu32 "/stat", pid);
    const char *at = read_text(path, text, sizeof text) ? strrchr(text, ')') : NULL;
    return at && strlen(at) > strlen(") S ") ? (uint32_t)strtoul(at + strlen(") S "), NULL, 10) : 0;
}

bool vgpu_process_has_ended(uint32_t pid, uint64_t started)
{
    if (!pid || pid > INT_MAX)
        return false;
    /* /proc may hide other users' processes, so absence there proves nothing. */
    if (kill((pid_t)pid, 0) != 0 && errno == ESRCH)
        return true;
    uint64_t found = 0;
    bool is_zombie = false;
    return read_stat((pid_t)pid, &found, &is_zombie) && (is_zombie || found != started);
}
