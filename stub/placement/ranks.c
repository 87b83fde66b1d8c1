#include "stub/placement/ranks.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/text.h"
#include "stub/placement/command_file.h"

#define PATIENCE (3 * VGPU_SECOND)

enum {
    SLOT_COUNT = 64 /* further ranks share the file too, but can't pass it on */
};

/* Innermost first, since srun may start mpirun, and either may start torchrun. */
static const struct launcher {
    const char *size, *keys[2];
} LAUNCHERS[] = {
    {"WORLD_SIZE", {"MASTER_ADDR", "MASTER_PORT"}},
    {"OMPI_COMM_WORLD_SIZE", {"PMIX_NAMESPACE", "PMIX_NAMESPACE"}},
    {"SLURM_STEP_NUM_TASKS", {"SLURM_JOB_ID", "SLURM_STEP_ID"}},
};

/* A job of one task may well be a script that starts a sweep. */
static bool find_job(const char *name, uint64_t *job)
{
    for (const struct launcher *each = LAUNCHERS; each < LAUNCHERS + VGPU_COUNT(LAUNCHERS);
         each++) {
        const char *size = getenv(each->size);
        const char *parts[] = {name, each->size, getenv(each->keys[0]), getenv(each->keys[1])};
        if (size && vgpu_text_number(size, 2, UINT_MAX, &(unsigned){0}) && parts[2] && parts[3]) {
            *job = command_file_hash(parts, VGPU_COUNT(parts));
            return true;
        }
    }
    return false;
}

/* A socket that is bound or connected to the slot; or -1, with errno. */
static int open_slot(uint64_t job, unsigned slot, bool binds)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                          "vgpu-rank-%u-%016" PRIx64 "-%u", geteuid(), job, slot);
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int fd = vgpu_fd_raise(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd < 0 || (binds ? bind(fd, (struct sockaddr *)&address, size)
                         : connect(fd, (struct sockaddr *)&address, size)) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

/* If no rank has the file, `vacant` is the first slot on which none listens. */
static bool adopt_from_a_rank(const char *name, uint64_t job, unsigned *vacant)
{
    *vacant = SLOT_COUNT;
    for (unsigned slot = 0; slot < SLOT_COUNT; slot++) {
        int fd = open_slot(job, slot, false);
        if (fd < 0 && errno == ECONNREFUSED)
            *vacant = VGPU_MIN(*vacant, slot);
        struct ucred rank;
        bool is_own =
            fd >= 0 &&
            getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &rank, &(socklen_t){sizeof rank}) == 0 &&
            rank.uid == geteuid();
        vgpu_close(&fd);
        if (is_own && command_file_adopt(name, rank.pid))
            return true;
    }
    return false;
}

/* The socket stays open for as long as the process lasts. */
static void offer(int fd)
{
    if (listen(fd, SOMAXCONN) != 0)
        close(fd);
}

static void pass_on(uint64_t job)
{
    int fd = -1;
    for (unsigned slot = 0; fd < 0 && slot < SLOT_COUNT; slot++)
        fd = open_slot(job, slot, true);
    if (fd >= 0)
        offer(fd);
}

/* Ranks that start together find the same slot vacant, and the one that binds it makes the file. */
bool ranks_share_file(const char *name)
{
    uint64_t job;
    if (!find_job(name, &job))
        return false;
    for (int64_t deadline = vgpu_now() + PATIENCE; vgpu_now() < deadline; poll(NULL, 0, 1)) {
        unsigned vacant;
        if (adopt_from_a_rank(name, job, &vacant)) {
            pass_on(job);
            return true;
        }
        if (vacant == SLOT_COUNT)
            break;
        int fd = open_slot(job, vacant, true);
        if (fd < 0)
            continue;
        if (command_file_create(name, false) >= 0) {
            offer(fd);
            return true;
        }
        close(fd);
        break;
    }
    vgpu_log(VGPU_LOG_WARN, "this rank cannot reach the others of its job, and may get another "
                            "host; put `vgpu run --` before the launcher");
    return false;
}
