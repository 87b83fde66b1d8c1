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
#include "stub/client/notice_reader.h"
#include "stub/client/rejoin.h"
#include "stub/client/stripe_dialer.h"

#define HEARTBEAT_INTERVAL VGPU_SECOND
/* How long an exit, or a call that has failed, waits for this thread. */
#define WAIT_TIMEOUT VGPU_SECOND

enum {
    /* Counted in heartbeats and not by the clock, so that a stopped program does not time out. */
    SILENT_HEARTBEATS_MAX = 10
};

struct vgpu_reconnector {
    struct vgpu_control *control;
    struct vgpu_dialer dialer;
    struct vgpu_transport *transport;
    struct vgpu_resumable *stream; /* null but over tls */
    sem_t is_done; /* the thread is detached, since most sessions are never destroyed */
    int bell, liveness_socket;
    struct vgpu_control_connection heartbeats, candidate;

    atomic_bool has_liveness_socket; /* the host has answered on the liveness socket */
    atomic_bool is_leaving, has_left, is_down, is_over;
    enum vgpu_fate fate; /* this and `why` are final once it is over */
    struct vgpu_error why;

    /* The thread's own. */
    bool host_is_gone, awaits_notice;
    uint32_t attempt;
    int64_t down_since, next_try, pause, next_heartbeat, delay;
    unsigned silent_heartbeats;
    struct vgpu_heartbeat heard, arriving;
    size_t arriving_size;
    struct {
        uint64_t progress;
        unsigned stuck_heartbeats;
    } streams[VGPU_STREAM_MAX];
    struct vgpu_stripe_dialer stripes;
    struct vgpu_notice_reader notices;
};

static struct vgpu_heartbeat make_heartbeat(const struct vgpu_reconnector *reconnector,
                                            uint32_t flags)
{
    struct vgpu_heartbeat heartbeat =
        vgpu_streams_heartbeat(reconnector->transport, reconnector->delay);
    heartbeat.stamp = vgpu_now();
    heartbeat.flags |= flags | (reconnector->is_leaving ? VGPU_HEARTBEAT_LEAVING : 0);
    heartbeat.attempt = reconnector->attempt;
    return heartbeat;
}

static void send_heartbeat(struct vgpu_reconnector *reconnector, uint32_t flags)
{
    struct vgpu_heartbeat heartbeat = make_heartbeat(reconnector, flags);
    if (reconnector->heartbeats.tls &&
        vgpu_tls_send(reconnector->heartbeats.tls, &heartbeat, sizeof heartbeat, 0) != VGPU_OK)
        vgpu_control_connection_fini(&reconnector->heartbeats);
}

static vgpu_status rejoin(struct vgpu_reconnector *reconnector, struct vgpu_control_connection *out,
                          Vgpu__Purpose purpose, int64_t deadline)
{
    reconnector->attempt++;
    struct vgpu_heartbeat heartbeat = make_heartbeat(reconnector, VGPU_HEARTBEAT_ASKS);
    vgpu_status status = vgpu_rejoin(out, reconnector->control, &reconnector->dialer, purpose,
                                     &heartbeat, deadline, &reconnector->why);
    if (status == VGPU_OK)
        reconnector->heard = heartbeat;
    if (status == VGPU_NOT_FOUND)
        reconnector->fate = VGPU_FATE_ENDED;
    return status;
}

/* A queue or a busy thread only ever lengthens a sample, so the delay falls at once and rises
 * slowly. */
static void measure_delay(struct vgpu_reconnector *reconnector, int64_t asked)
{
    int64_t now = vgpu_now(), delay = reconnector->delay;
    if (asked <= 0 || asked > now)
        return;
    int64_t sample = VGPU_MIN(now - asked, VGPU_REJOIN_TIME);
    reconnector->delay =
        !delay || sample < delay ? sample : delay + VGPU_MIN(sample - delay, delay) / 8;
}

static void take_heartbeat(struct vgpu_reconnector *reconnector)
{
    const struct vgpu_heartbeat *heard = &reconnector->heard;
    reconnector->silent_heartbeats = 0;
    reconnector->awaits_notice = heard->flags & VGPU_HEARTBEAT_NOTICE;
    reconnector->notices.arriving_size = 0;
    reconnector->has_left = heard->flags & VGPU_HEARTBEAT_LEAVING;
    if (heard->flags & VGPU_HEARTBEAT_ANSWERS)
        measure_delay(reconnector, heard->stamp);
    if (vgpu_streams_take_heartbeat(reconnector->transport, heard, reconnector->delay) != VGPU_OK)
        vgpu_resumable_shutdown(reconnector->stream);
}

static vgpu_status reconnect(struct vgpu_reconnector *reconnector)
{
    int64_t deadline = vgpu_now() + VGPU_REJOIN_TIME;
    int64_t last =
        reconnector->down_since + reconnector->control->grace * VGPU_SECOND + WAIT_TIMEOUT;
    if (reconnector->attempt && vgpu_now() + WAIT_TIMEOUT / 2 < last && last < deadline)
        deadline = last;
    if (!vgpu_resumable_is_up(reconnector->stream)) {
        vgpu_resumable_suspend(reconnector->stream);
        VGPU_TRY(
            rejoin(reconnector, &reconnector->candidate, VGPU__PURPOSE__PURPOSE_RESUME, deadline));
        reconnector->streams[0].stuck_heartbeats = 0;
        VGPU_TRY(vgpu_rejoin_resume(&reconnector->candidate, reconnector->stream,
                                    reconnector->heard.streams[0].received));
    }
    if (reconnector->heartbeats.tls)
        return VGPU_OK;
    reconnector->arriving_size = 0;
    VGPU_TRY(
        rejoin(reconnector, &reconnector->heartbeats, VGPU__PURPOSE__PURPOSE_HEARTBEAT, deadline));
    take_heartbeat(reconnector);
    return VGPU_OK;
}

static bool is_connected(const struct vgpu_reconnector *reconnector)
{
    return reconnector->heartbeats.tls && vgpu_resumable_is_up(reconnector->stream);
}

/* False once it is time to give up. Only the host knows the session is over, so it always tries
 * once. */
static bool try_reconnecting(struct vgpu_reconnector *reconnector)
{
    bool is_first = !reconnector->attempt;
    if (!reconnector->down_since) {
        reconnector->down_since = reconnector->next_try = vgpu_now();
        reconnector->pause = VGPU_REJOIN_FIRST_PAUSE;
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
    reconnector->pause = VGPU_MIN(2 * reconnector->pause, VGPU_REJOIN_LONGEST_PAUSE);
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
static void suspend_if_stuck(struct vgpu_reconnector *reconnector, unsigned number)
{
    struct vgpu_resumable *stream = vgpu_streams_find(reconnector->transport, number);
    if (!stream)
        return;
    struct vgpu_progress ours = vgpu_resumable_progress(stream),
                         theirs = reconnector->heard.streams[number];
    uint64_t *progress = &reconnector->streams[number].progress;
    unsigned *count = &reconnector->streams[number].stuck_heartbeats;
    bool is_stuck = vgpu_resumable_is_up(stream) && *progress == ours.received + theirs.received &&
                    ((ours.sent > theirs.received && !(theirs.flags & VGPU_PROGRESS_BEHIND)) ||
                     (theirs.sent > ours.received && !(ours.flags & VGPU_PROGRESS_BEHIND)));
    *progress = ours.received + theirs.received;
    *count = is_stuck ? *count + 1 : 0;
    if (*count > SILENT_HEARTBEATS_MAX) {
        vgpu_resumable_suspend(stream);
        *count = 0;
    }
}

/* Whatever silenced the heartbeats has probably dropped every connection. */
static void suspend_all(struct vgpu_reconnector *reconnector)
{
    vgpu_control_connection_fini(&reconnector->heartbeats);
    for (unsigned number = 0; number < VGPU_STREAM_MAX; number++) {
        struct vgpu_resumable *stream = vgpu_streams_find(reconnector->transport, number);
        if (stream)
            vgpu_resumable_suspend(stream);
    }
}

static void send_heartbeat_if_due(struct vgpu_reconnector *reconnector)
{
    if (vgpu_now() < reconnector->next_heartbeat)
        return;
    int64_t interval = reconnector->control->silence * VGPU_SECOND / SILENT_HEARTBEATS_MAX;
    reconnector->next_heartbeat =
        vgpu_now() + (interval && interval < HEARTBEAT_INTERVAL ? interval : HEARTBEAT_INTERVAL);
    for (unsigned number = 0; number < VGPU_STREAM_MAX; number++)
        suspend_if_stuck(reconnector, number);
    if (reconnector->silent_heartbeats++ == SILENT_HEARTBEATS_MAX)
        suspend_all(reconnector);
    send_heartbeat(reconnector, VGPU_HEARTBEAT_ASKS);
}

static void read_heartbeats(struct vgpu_reconnector *reconnector)
{
    vgpu_status status =
        vgpu_tls_receive(reconnector->heartbeats.tls, &reconnector->arriving,
                         sizeof reconnector->arriving, &reconnector->arriving_size, 0);
    if (status == VGPU_OK) {
        reconnector->heard = reconnector->arriving;
        reconnector->arriving_size = 0;
        take_heartbeat(reconnector);
    } else if (status != VGPU_TIMEOUT) {
        vgpu_control_connection_fini(&reconnector->heartbeats);
    }
}

static void read_notice(struct vgpu_reconnector *reconnector)
{
    vgpu_status status = vgpu_notice_read_tls(&reconnector->notices, reconnector->heartbeats.tls);
    reconnector->awaits_notice = status == VGPU_TIMEOUT;
    if (status != VGPU_OK && status != VGPU_TIMEOUT)
        vgpu_control_connection_fini(&reconnector->heartbeats);
}

/* For a transport that has no heartbeats. False once the worker has hung up. */
static bool read_worker_socket(struct vgpu_reconnector *reconnector)
{
    return vgpu_notice_read_socket(&reconnector->notices,
                                   reconnector->transport->liveness_socket) != VGPU_CLOSED;
}

static void read_liveness_socket(struct vgpu_reconnector *reconnector)
{
    reconnector->host_is_gone = reconnector->has_liveness_socket;
    reconnector->has_liveness_socket =
        !reconnector->has_liveness_socket &&
        vgpu_rejoin_read_answer(reconnector->liveness_socket, vgpu_now() + WAIT_TIMEOUT, NULL) ==
            VGPU_OK;
    if (!reconnector->has_liveness_socket)
        vgpu_close(&reconnector->liveness_socket);
}

static void read_control(struct vgpu_reconnector *reconnector)
{
    if (vgpu_control_receive_reason(reconnector->control, &reconnector->why))
        reconnector->fate = VGPU_FATE_ENDED;
    vgpu_close(&reconnector->control->connection.fd);
}

/* False once the session is over. */
static bool keep_stripes(struct vgpu_reconnector *reconnector)
{
    vgpu_status status =
        vgpu_stripe_dialer_step(&reconnector->stripes, &reconnector->heard, reconnector->delay);
    if (status == VGPU_TIMEOUT) {
        reconnector->fate = VGPU_FATE_UNREACHABLE;
        vgpu_explain(&reconnector->why,
                     "a further connection broke in a copy, and could not be replaced in the grace "
                     "period of %u s; VGPU_STRIPES=0 opens none",
                     reconnector->control->grace);
    }
    return status == VGPU_OK;
}

/* False once the session is over. */
static bool poll_once(struct vgpu_reconnector *reconnector)
{
    enum {
        BELL,
        CONTROL,
        LIVENESS_SOCKET,
        HEARTBEATS,
        STREAM,
        COUNT = STREAM + VGPU_STREAMS_POLL_COUNT
    };
    struct pollfd fds[COUNT] = {[BELL] = {reconnector->bell, POLLIN, 0},
                                [CONTROL] = {reconnector->control->connection.fd, POLLIN, 0},
                                [LIVENESS_SOCKET] = {reconnector->liveness_socket, POLLIN, 0},
                                [HEARTBEATS] = {reconnector->heartbeats.fd, POLLIN, 0},
                                [STREAM] = {reconnector->transport->liveness_socket, POLLIN, 0}};
    int64_t deadline = VGPU_NEVER;
    if (reconnector->stream) {
        vgpu_streams_poll(reconnector->transport, fds + STREAM);
        deadline = is_connected(reconnector)
                       ? VGPU_MIN(reconnector->next_heartbeat,
                                  vgpu_stripe_dialer_deadline(&reconnector->stripes))
                       : reconnector->next_try;
    }
    vgpu_poll(fds, reconnector->stream ? COUNT : STREAM + 1, deadline);
    eventfd_t rings;
    bool was_rung = fds[BELL].revents && eventfd_read(reconnector->bell, &rings) == 0;
    if (fds[CONTROL].revents)
        read_control(reconnector);
    if (fds[LIVENESS_SOCKET].revents)
        read_liveness_socket(reconnector);
    if (reconnector->fate != VGPU_FATE_UNKNOWN)
        return false;
    if (!reconnector->stream)
        return (!fds[STREAM].revents || read_worker_socket(reconnector)) && !was_rung;
    if (fds[HEARTBEATS].revents && reconnector->awaits_notice)
        read_notice(reconnector);
    else if (fds[HEARTBEATS].revents)
        read_heartbeats(reconnector);
    if (vgpu_streams_handle(reconnector->transport, fds + STREAM) || was_rung)
        send_heartbeat(reconnector, was_rung ? VGPU_HEARTBEAT_ASKS : 0);
    if (vgpu_resumable_is_shut(reconnector->stream))
        return false;
    if (!is_connected(reconnector) && !try_reconnecting(reconnector))
        return false;
    if (!is_connected(reconnector))
        return true;
    send_heartbeat_if_due(reconnector);
    return keep_stripes(reconnector);
}

static void *run(void *argument)
{
    struct vgpu_reconnector *reconnector = argument;
    while (poll_once(reconnector))
        continue;
    if (reconnector->fate == VGPU_FATE_UNKNOWN && !reconnector->is_leaving)
        read_control(reconnector);
    /* Each of these tells the host not to wait, if it can still hear. */
    reconnector->is_leaving = true;
    if (reconnector->stream)
        send_heartbeat(reconnector, 0);
    vgpu_control_say_farewell(reconnector->control);
    vgpu_control_connection_fini(&reconnector->heartbeats);
    vgpu_close(&reconnector->liveness_socket);
    reconnector->is_over = true;
    reconnector->transport->ops->shutdown(reconnector->transport);
    vgpu_stripe_dialer_fini(&reconnector->stripes);
    sem_post(&reconnector->is_done);
    return NULL;
}

void vgpu_reconnector_abandon(struct vgpu_reconnector *reconnector)
{
    vgpu_close(&reconnector->bell);
    vgpu_close(&reconnector->liveness_socket);
    vgpu_close(&reconnector->heartbeats.fd);
    vgpu_close(&reconnector->candidate.fd);
    vgpu_stripe_dialer_abandon(&reconnector->stripes);
}

vgpu_status vgpu_reconnector_create(struct vgpu_control *control, const struct vgpu_dialer *dialer,
                                    struct vgpu_transport *transport, unsigned stripes,
                                    struct vgpu_reconnector **out)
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
                                  .candidate.fd = -1,
                                  .notices.host = dialer->host};
    vgpu_stripe_dialer_init(&reconnector->stripes, control, dialer, transport, stripes,
                            reconnector->bell);
    sem_init(&reconnector->is_done, 0, 0);
    if (reconnector->bell >= 0 &&
        (!reconnector->stream || vgpu_resumable_enable(reconnector->stream) == VGPU_OK) &&
        vgpu_thread_start("vgpu-reconnect", run, reconnector) == VGPU_OK) {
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
    for (int64_t deadline = vgpu_now() + WAIT_TIMEOUT; !reconnector->is_over;) {
        if (!pause_until(deadline))
            return VGPU_FATE_UNKNOWN;
    }
    *why = reconnector->why;
    return reconnector->fate;
}

void vgpu_reconnector_leave(struct vgpu_reconnector *reconnector)
{
    if (!reconnector->stream || reconnector->has_liveness_socket)
        return;
    reconnector->is_leaving = true;
    eventfd_write(reconnector->bell, 1);
    int64_t deadline = vgpu_now() + WAIT_TIMEOUT;
    while (!reconnector->has_left && !reconnector->is_down && !reconnector->is_over &&
           pause_until(deadline))
        continue;
}
