#include "stub/placement/shared_choice.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "stub/client/queue.h"
#include "stub/placement/command_file.h"
#include "stub/placement/ranks.h"

#define FIRST_PAUSE VGPU_MILLISECOND
#define LONGEST_PAUSE (50 * VGPU_MILLISECOND)

enum {
    NAME_BYTES = 64
};

/* By all that a choice and its layout depend on. */
static void name_file(char name[NAME_BYTES], const struct vgpu_settings *settings)
{
    const struct requirements *requirements = &settings->requirements;
    snprintf(name, NAME_BYTES, "%zu %u %" PRIu64, sizeof(struct choice_record), requirements->gpus,
             requirements->memory);
    const char *parts[] = {name, VGPU_VERSION, requirements->model, settings->host,
                           settings->credentials};
    snprintf(name, NAME_BYTES, "vgpu-choice-%016" PRIx64,
             command_file_hash(parts, VGPU_COUNT(parts)));
}

void shared_choice_begin_command(const struct vgpu_settings *settings, bool has_topology)
{
    char name[NAME_BYTES];
    name_file(name, settings);
    command_file_forget(name);
    struct shared_choice shared = {command_file_create(name, true), {.has_topology = has_topology}};
    if (shared.fd < 0)
        vgpu_log(VGPU_LOG_WARN,
                 "the command's processes may get different hosts, since it cannot have a file in "
                 "memory: %s; raise `ulimit -n`",
                 strerror(errno));
    shared_choice_write(&shared);
}

bool shared_choice_exists(const struct vgpu_settings *settings)
{
    char name[NAME_BYTES];
    name_file(name, settings);
    int fd = command_file_open(name);
    bool exists = fd >= 0;
    vgpu_close(&fd);
    return exists;
}

void shared_choice_init(struct shared_choice *shared, const struct vgpu_settings *settings)
{
    char name[NAME_BYTES];
    name_file(name, settings);
    memset(shared, 0, sizeof *shared);
    shared->fd = command_file_open(name);
    if (shared->fd >= 0)
        return;
    /* If two threads make one, both open the lower. */
    int made = ranks_share_file(name) ? -1 : command_file_create(name, false);
    shared->fd = command_file_open(name);
    if (shared->fd < 0)
        vgpu_close(&made);
}

static bool set_lock(const struct shared_choice *shared, enum choice_lock lock, short type)
{
    struct flock range = {.l_type = type, .l_whence = SEEK_SET, .l_start = lock, .l_len = 1};
    return fcntl(shared->fd, F_OFD_SETLK, &range) == 0 || (errno != EAGAIN && errno != EACCES);
}

void shared_choice_unlock(struct shared_choice *shared, enum choice_lock lock)
{
    set_lock(shared, lock, F_UNLCK);
}

/* Closing would not release a lock if another thread has forked. */
void shared_choice_fini(struct shared_choice *shared)
{
    shared_choice_unlock(shared, LOCK_FIRST_SESSION);
    shared_choice_unlock(shared, LOCK_RECORD);
    vgpu_close(&shared->fd);
}

vgpu_status shared_choice_lock(struct shared_choice *shared, enum choice_lock lock,
                               int64_t deadline, bool heeds_signals)
{
    for (int64_t pause = FIRST_PAUSE; !set_lock(shared, lock, F_WRLCK);
         pause = VGPU_MIN(2 * pause, LONGEST_PAUSE)) {
        if (vgpu_now() >= deadline)
            return VGPU_TIMEOUT;
        if (vgpu_wait_poll(NULL, 0, vgpu_now() + pause) == VGPU_DENIED && heeds_signals)
            return VGPU_CLOSED;
    }
    if (lock == LOCK_RECORD && pread(shared->fd, &shared->record, sizeof shared->record, 0) > 0)
        shared->record.choice.devices.count =
            VGPU_MIN(shared->record.choice.devices.count, VGPU_HOST_DEVICE_MAX);
    return VGPU_OK;
}

void shared_choice_write(const struct shared_choice *shared)
{
    if (shared->fd >= 0 && pwrite(shared->fd, &shared->record, sizeof shared->record, 0) < 0)
        vgpu_log(VGPU_LOG_WARN, "cannot tell the command's other processes of its host: %s",
                 strerror(errno));
}
