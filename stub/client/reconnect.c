#include "stub/client/reconnect.h"

#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/thread.h"
#include "stub/client/rejoin.h"

#define BEAT_INTERVAL VGPU_SECOND
#define ATTEMPT_TIME (5 * VGPU_SECOND)
#define FIRST_PAUSE (2 * VGPU_MILLISECOND)
#define LONGEST_PAUSE (500 * VGPU_MILLISECOND)
/* How long an exit, or a call that has failed, waits for this thread. */
#define PATIENCE VGPU_SECOND

enum {
    /* Counted in heartbeats and not by the clock, so that a program that was stopped blames nobody.
     */
    SILENT_BEATS_MAX = 10
};

struct vgpu_reconnector {
    struct vgpu_control *control;
    struct vgpu_dialer dialer;
    struct vgpu_transport *transport;
    struct vgpu_resumable *stream; /* null but over tls */
    sem_t is_done; /* the thread is detached, since most sessions are never destroyed */
    int bell, liveness_socket;
    struct vgpu_control_connection heartbeats, candidate;

    atomic_bool is_tied; /* the host has answered on the liveness socket */
    atomic_bool is_leaving, has_left, is_down, is_over;
    enum vgpu_fate fate; /* this and `why` are final once it is over */
    struct vgpu_error why;

    /* The thread's own. */
    bool host_is_gone;
    uint32_t attempt;
    int64_t down_since, next_try, pause, next_beat;
    unsigned silent_beats, stuck_beats;
    struct vgpu_heartbeat heard, arriving;
    size_t arriving_size;
    uint64_t progress;
};

static struct vgpu_heartbeat make_beat(const struct vgpu_reconnector *reconnector, uint32_t flags)
{
    struct vgpu_heartbeat beat = vgpu_resumable_heartbeat(reconnector->stream);
    beat.flags |= flags | (reconnector->is_leaving ? VGPU_HEARTBEAT_LEAVING : 0);
    beat.attempt = reconnector->attempt;
    return beat;
}

static void send_beat(struct vgpu_reconnector *reconnector, uint32_t flags)
{
    struct vgpu_heartbeat beat = make_beat(reconnector, flags);
    if (reconnector->heartbeats.tls &&
        vgpu_tls_send(reconnector->heartbeats.tls, &beat, sizeof beat, 0) != VGPU_OK)
        vgpu_control_connection_fini(&reconnector->heartbeats);
}

static vgpu_status rejoin(struct vgpu_reconnector *reconnector, struct vgpu_control_connection *out,
                          Vgpu__Purpose purpose, int64_t deadline)
{
    reconnector->attempt++;
    struct vgpu_heartbeat beat = make_beat(reconnector, VGPU_HEARTBEAT_ASKS);
    vgpu_status status = vgpu_rejoin(out, reconnector->control, &reconnector->dialer, purpose,
                                     &beat, deadline, &reconnector->why);
    if (status == VGPU_OK)
        status =
            vgpu_tls_receive(out->tls, &reconnector->heard, sizeof beat, &(size_t){0}, deadline);
    if (status == VGPU_NOT_FOUND)
        reconnector->fate = VGPU_FATE_ENDED;
    if (status != VGPU_OK)
        vgpu_control_connection_fini(out);
    return status;
}

static void take_beat(struct vgpu_reconnector *reconnector)
{
    reconnector->silent_beats = 0;
    reconnector->has_left = reconnector->heard.flags & VGPU_HEARTBEAT_LEAVING;
    if (vgpu_resumable_acknowledge(reconnector->stream, reconnector->heard.received) != VGPU_OK)
        vgpu_resumable_shutdown(reconnector->stream);
}

static vgpu_status reconnect(struct vgpu_reconnector *reconnector)
{
    int64_t deadline = vgpu_now() + ATTEMPT_TIME;
    int64_t last = reconnector->down_since + reconnector->control->grace * VGPU_SECOND + PATIENCE;
    if (reconnector->attempt && vgpu_now() + PATIENCE / 2 < last && last < deadline)
        deadline = last;
    if (!vgpu_resumable_is_up(reconnector->stream)) {
        vgpu_resumable_suspend(reconnector->stream);
        VGPU_TRY(
            rejoin(reconnector, &reconnector->candidate, VGPU__PURPOSE__PURPOSE_RESUME, deadline));
        int fd = reconnector->candidate.fd;
        reconnector->candidate.fd = -1;
        vgpu_control_connection_fini(&reconnector->candidate);
        reconnector->stuck_beats = 0;
        vgpu_status status =
            vgpu_resumable_resume(reconnector->stream, fd, reconnector->heard.received);
        if (status == VGPU_PROTOCOL)
            vgpu_resumable_shutdown(reconnector->stream);
        VGPU_TRY(status);
    }
    if (reconnector->heartbeats.tls)
        return VGPU_OK;
    reconnector->arriving_size = 0;
    VGPU_TRY(
        rejoin(reconnector, &reconnector->heartbeats, VGPU__PURPOSE__PURPOSE_HEARTBEAT, deadline));
    take_beat(reconnector);
    return VGPU_OK;
}

static bool is_whole(const struct vgpu_reconnector *reconnector)
{
    return reconnector->heartbeats.tls && vgpu_resumable_is_up(reconnector->stream);
}

/* False once it is time to give up. The host has the last word, so there is always one try. */
static bool mend(struct vgpu_reconnector *reconnector)
{
    bool is_first = !reconnector->attempt;
    if (!reconnector->down_since) {
        reconnector->down_since = reconnector->next_try = vgpu_now();
        reconnector->pause = FIRST_PAUSE;
        if (!is_first)
            vgpu_log(VGPU_LOG_INFO, "a connection to %s broke; resuming", reconnector->dialer.host);
    }
    if (vgpu_now() < reconnector->next_try && !reconnector->host_is_gone)
        return true;
    reconnector->is_down = reconnect(reconnector) != VGPU_OK;
    int64_t now = vgpu_now(), outage = now - reconnector->down_since;
    if (!reconnector->is_down) {
        if (!is_first)
            vgpu_log(VGPU_LOG_INFO, "resumed the session with %s after %.3f s",
                     reconnector->dialer.host, (double)outage / VGPU_SECOND);
        reconnector->down_since = 0;
        return true;
    }
    reconnector->next_try = now + reconnector->pause;
    reconnector->pause =
        2 * reconnector->pause < LONGEST_PAUSE ? 2 * reconnector->pause : LONGEST_PAUSE;
    if (reconnector->fate != VGPU_FATE_UNKNOWN || reconnector->host_is_gone)
        return false;
    if (outage < reconnector->control->grace * VGPU_SECOND)
        return true;
    reconnector->fate = VGPU_FATE_UNREACHABLE;
    vgpu_explain(&reconnector->why, "it was out of reach for the grace period of %u s",
                 reconnector->control->grace);
    return false;
}

/* A slow reader leaves bytes waiting at its end. Bytes that have left one end and never show at the
 * other mean that the network has dropped this one connection. */
static bool is_stuck(struct vgpu_reconnector *reconnector)
{
    struct vgpu_heartbeat ours = vgpu_resumable_heartbeat(reconnector->stream),
                          theirs = reconnector->heard;
    bool has_moved = reconnector->progress != ours.received + theirs.received;
    reconnector->progress = ours.received + theirs.received;
    return !has_moved &&
           ((ours.sent > theirs.received && !(theirs.flags & VGPU_HEARTBEAT_BEHIND)) ||
            (theirs.sent > ours.received && !(ours.flags & VGPU_HEARTBEAT_BEHIND)));
}

static void beat_in_time(struct vgpu_reconnector *reconnector)
{
    if (vgpu_now() < reconnector->next_beat)
        return;
    int64_t interval = reconnector->control->silence * VGPU_SECOND / SILENT_BEATS_MAX;
    reconnector->next_beat =
        vgpu_now() + (interval && interval < BEAT_INTERVAL ? interval : BEAT_INTERVAL);
    reconnector->stuck_beats = is_stuck(reconnector) ? reconnector->stuck_beats + 1 : 0;
    bool is_silent = reconnector->silent_beats++ == SILENT_BEATS_MAX;
    if (is_silent)
        vgpu_control_connection_fini(&reconnector->heartbeats);
    if (is_silent || reconnector->stuck_beats > SILENT_BEATS_MAX)
        vgpu_resumable_suspend(reconnector->stream);
    send_beat(reconnector, VGPU_HEARTBEAT_ASKS);
}

static void hear_heartbeats(struct vgpu_reconnector *reconnector)
{
    vgpu_status status =
        vgpu_tls_receive(reconnector->heartbeats.tls, &reconnector->arriving,
                         sizeof reconnector->arriving, &reconnector->arriving_size, 0);
    if (status == VGPU_OK) {
        reconnector->heard = reconnector->arriving;
        reconnector->arriving_size = 0;
        take_beat(reconnector);
    } else if (status != VGPU_TIMEOUT) {
        vgpu_control_connection_fini(&reconnector->heartbeats);
    }
}

static void hear_liveness_socket(struct vgpu_reconnector *reconnector)
{
    reconnector->host_is_gone = reconnector->is_tied;
    reconnector->is_tied =
        !reconnector->is_tied &&
        vgpu_rejoin_hear(reconnector->liveness_socket, vgpu_now() + PATIENCE, NULL) == VGPU_OK;
    if (!reconnector->is_tied)
        vgpu_close(&reconnector->liveness_socket);
}

static void hear_control(struct vgpu_reconnector *reconnector)
{
    if (vgpu_control_last_word(reconnector->control, &reconnector->why))
        reconnector->fate = VGPU_FATE_ENDED;
    vgpu_close(&reconnector->control->control.fd);
}

/* False once the session is over. */
static bool keep_once(struct vgpu_reconnector *reconnector)
{
    enum {
        BELL,
        CONTROL,
        LIVENESS_SOCKET,
        HEARTBEATS,
        STREAM,
        COUNT = STREAM + VGPU_RESUMABLE_POLL_COUNT
    };
    struct pollfd fds[COUNT] = {[BELL] = {reconnector->bell, POLLIN, 0},
                                [CONTROL] = {reconnector->control->control.fd, POLLIN, 0},
                                [LIVENESS_SOCKET] = {reconnector->liveness_socket, POLLIN, 0},
                                [HEARTBEATS] = {reconnector->heartbeats.fd, POLLIN, 0},
                                [STREAM] = {reconnector->transport->liveness_socket, POLLRDHUP, 0},
                                [STREAM + 1] = {.fd = -1}};
    int64_t deadline = VGPU_NEVER;
    if (reconnector->stream) {
        vgpu_resumable_poll(reconnector->stream, fds + STREAM);
        deadline = is_whole(reconnector) ? reconnector->next_beat : reconnector->next_try;
    }
    vgpu_poll(fds, COUNT, deadline);
    eventfd_t rings;
    bool was_rung = fds[BELL].revents && eventfd_read(reconnector->bell, &rings) == 0;
    if (fds[CONTROL].revents)
        hear_control(reconnector);
    if (fds[LIVENESS_SOCKET].revents)
        hear_liveness_socket(reconnector);
    if (reconnector->fate != VGPU_FATE_UNKNOWN)
        return false;
    if (!reconnector->stream)
        return !fds[STREAM].revents && !was_rung;
    if (fds[HEARTBEATS].revents)
        hear_heartbeats(reconnector);
    if (vgpu_resumable_tend(reconnector->stream, fds + STREAM) || was_rung)
        send_beat(reconnector, was_rung ? VGPU_HEARTBEAT_ASKS : 0);
    if (vgpu_resumable_is_shut(reconnector->stream))
        return false;
    if (!is_whole(reconnector))
        return mend(reconnector);
    beat_in_time(reconnector);
    return true;
}

static void *keep(void *argument)
{
    struct vgpu_reconnector *reconnector = argument;
    while (keep_once(reconnector))
        continue;
    if (reconnector->fate == VGPU_FATE_UNKNOWN && !reconnector->is_leaving)
        hear_control(reconnector);
    /* Each of these tells the host not to wait, if it can still hear. */
    reconnector->is_leaving = true;
    if (reconnector->stream)
        send_beat(reconnector, 0);
    vgpu_control_say_farewell(reconnector->control);
    vgpu_control_connection_fini(&reconnector->heartbeats);
    vgpu_close(&reconnector->liveness_socket);
    reconnector->is_over = true;
    reconnector->transport->ops->shutdown(reconnector->transport);
    sem_post(&reconnector->is_done);
    return NULL;
}

void vgpu_reconnector_abandon(struct vgpu_reconnector *reconnector)
{
    vgpu_close(&reconnector->bell);
    vgpu_close(&reconnector->liveness_socket);
    vgpu_close(&reconnector->heartbeats.fd);
    vgpu_close(&reconnector->candidate.fd);
}

vgpu_status vgpu_reconnector_create(struct vgpu_control *control, const struct vgpu_dialer *dialer,
                                    struct vgpu_transport *transport, struct vgpu_reconnector **out)
{
    struct vgpu_reconnector *reconnector = malloc(sizeof *reconnector);
    if (!reconnector)
        return VGPU_NO_MEMORY;
    *reconnector =
        (struct vgpu_reconnector){.control = control,
                                  .dialer = *dialer,
                                  .transport = transport,
                                  .stream = transport->stream,
                                  .bell = vgpu_fd_raise(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)),
                                  .liveness_socket = vgpu_liveness_socket_open(control),
                                  .heartbeats.fd = -1,
                                  .candidate.fd = -1};
    pthread_t thread;
    sem_init(&reconnector->is_done, 0, 0);
    if (reconnector->bell >= 0 &&
        (!reconnector->stream || vgpu_resumable_keep(reconnector->stream) == VGPU_OK) &&
        vgpu_thread_start(&thread, "vgpu-reconnect", keep, reconnector) == VGPU_OK) {
        pthread_detach(thread);
        *out = reconnector;
        return VGPU_OK;
    }
    vgpu_reconnector_abandon(reconnector);
    free(reconnector);
    return VGPU_SYSTEM;
}

void vgpu_reconnector_destroy(struct vgpu_reconnector *reconnector)
{
    if (!reconnector)
        return;
    reconnector->is_leaving = true;
    reconnector->transport->ops->shutdown(reconnector->transport);
    eventfd_write(reconnector->bell, 1);
    while (sem_wait(&reconnector->is_done) != 0)
        continue;
    vgpu_reconnector_abandon(reconnector);
    free(reconnector);
}

bool vgpu_reconnector_is_lost(const struct vgpu_reconnector *reconnector)
{
    return reconnector->is_over;
}

static bool pause_until(int64_t deadline)
{
    nanosleep(&(struct timespec){.tv_nsec = 100 * VGPU_MICROSECOND}, NULL);
    return vgpu_now() < deadline;
}

enum vgpu_fate vgpu_reconnector_fate(struct vgpu_reconnector *reconnector, struct vgpu_error *why)
{
    eventfd_write(reconnector->bell, 1);
    for (int64_t deadline = vgpu_now() + PATIENCE; !reconnector->is_over;) {
        if (!pause_until(deadline))
            return VGPU_FATE_UNKNOWN;
    }
    *why = reconnector->why;
    return reconnector->fate;
}

void vgpu_reconnector_leave(struct vgpu_reconnector *reconnector)
{
    if (!reconnector->stream || reconnector->is_tied)
        return;
    reconnector->is_leaving = true;
    eventfd_write(reconnector->bell, 1);
    int64_t deadline = vgpu_now() + PATIENCE;
    while (!reconnector->has_left && !reconnector->is_down && !reconnector->is_over &&
           pause_until(deadline))
        continue;
}
