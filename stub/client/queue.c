#include "stub/client/queue.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "stub/client/target.h"

#define PAUSE (250 * VGPU_MILLISECOND)

enum {
    PAUSES_BETWEEN_TRIES = 4
};

uint32_t vgpu_milliseconds_until(int64_t deadline)
{
    int64_t left = deadline - vgpu_now();
    return left > 0 ? (uint32_t)(left / VGPU_MILLISECOND) + 1 : 0;
}

/* An interpreter's handler only takes note of Ctrl-C, so the wait must end for it to act. Other
 * signals are put off for one pause, so that they don't pass for that. */
vgpu_status vgpu_wait_poll(struct pollfd *fds, size_t count, int64_t deadline)
{
    sigset_t now, during;
    pthread_sigmask(SIG_SETMASK, NULL, &now);
    sigfillset(&during);
    for (const int *number = (const int[]){SIGINT, SIGTERM, 0}; *number; number++) {
        if (!sigismember(&now, *number))
            sigdelset(&during, *number);
    }
    int64_t left = deadline - vgpu_now();
    struct timespec pause = {.tv_nsec = left > 0 ? VGPU_MIN(left, PAUSE) : 0};
    int ready = ppoll(fds, count, &pause, &during);
    if (ready < 0 && errno == EINTR)
        return VGPU_DENIED;
    return ready ? VGPU_OK : VGPU_TIMEOUT;
}

bool vgpu_wait_pause(void)
{
    return vgpu_wait_poll(NULL, 0, VGPU_NEVER) != VGPU_DENIED;
}

static void log_place(const Vgpu__Place *place)
{
    /* The remedy is last, and an operator's message before it may have semicolons too. */
    const char *remedy = strrchr(place->text, ';');
    int size = (int)(remedy ? (size_t)(remedy - place->text) : strlen(place->text));
    if (place->number)
        vgpu_log(VGPU_LOG_WARN, "waiting for a session, as number %u in the queue: %.*s",
                 place->number, size, place->text);
    else
        vgpu_log(VGPU_LOG_WARN, "waiting for a host: %s", place->text);
}

static vgpu_status await_word(int fd, int64_t deadline, struct vgpu_target *target,
                              int64_t *next_look)
{
    vgpu_status status;
    do {
        if (target && vgpu_now() >= *next_look) {
            VGPU_TRY(target->look_around(target));
            *next_look = vgpu_now() + VGPU_LOOK_AROUND_INTERVAL;
        }
        status = vgpu_wait_poll(&(struct pollfd){fd, POLLIN, 0}, 1, VGPU_NEVER);
    } while (status == VGPU_TIMEOUT && vgpu_now() < deadline);
    return status;
}

vgpu_status vgpu_wait_in_queue(struct vgpu_wait *wait, const struct vgpu_settings *settings,
                               struct vgpu_control_connection *control, ProtobufCMessage **answer,
                               struct vgpu_error *error)
{
    int64_t timeout = settings->timeout * VGPU_SECOND;
    int64_t next_look = vgpu_now() + VGPU_LOOK_AROUND_INTERVAL;
    struct vgpu_target *target = settings->target;
    vgpu_status status = VGPU_OK;
    wait->has_begun = true;
    wait->has_lost_host = false;
    while (status == VGPU_OK && (*answer)->descriptor == &vgpu__place__descriptor) {
        log_place((const Vgpu__Place *)*answer);
        if (target)
            target->reason = ((const Vgpu__Place *)*answer)->reason;
        vgpu_control_connection_free_message(*answer);
        *answer = NULL;
        status = await_word(control->fd, wait->until + timeout, target, &next_look);
        if (target)
            target->was_interrupted = status == VGPU_DENIED;
        if (status == VGPU_OK)
            status = vgpu_control_connection_receive(control, vgpu_now() + timeout, answer);
        else if (status == VGPU_DENIED)
            vgpu_explain(error, "a signal ended the wait for a session at %s", settings->host);
    }
    wait->is_over = status == VGPU_DENIED;
    return status;
}

bool vgpu_wait_goes_on(struct vgpu_wait *wait, vgpu_status failure)
{
    if (!wait->has_begun || wait->is_over || failure == VGPU_DENIED || vgpu_now() >= wait->until)
        return false;
    if (!wait->has_lost_host)
        vgpu_log(VGPU_LOG_WARN, "the queue was lost with its host; waiting for that to come back");
    wait->has_lost_host = true;
    for (int i = 0; i < PAUSES_BETWEEN_TRIES; i++) {
        if (!vgpu_wait_pause())
            return false;
    }
    return true;
}
