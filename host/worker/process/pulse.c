#include "host/worker/process/pulse.h"

#include <openssl/ssl.h>

#include "codec/base/clock.h"

vgpu_status vgpu_pulse_follow(struct vgpu_pulse *pulse, struct vgpu_transport *transport,
                              bool resumes)
{
    pulse->lifeline = transport->lifeline;
    pulse->line = resumes ? transport->line : NULL;
    return pulse->line ? vgpu_line_keep(pulse->line) : VGPU_OK;
}

void vgpu_pulse_poll(const struct vgpu_pulse *pulse, struct pollfd fds[VGPU_PULSE_POLL_COUNT])
{
    for (size_t i = 0; i < VGPU_PULSE_POLL_COUNT; i++)
        fds[i] = (struct pollfd){.fd = -1};
    fds[0] = pulse->caller.tls ? (struct pollfd){pulse->caller.fd, POLLIN, 0}
                               : (struct pollfd){pulse->lifeline, POLLRDHUP, 0};
    if (pulse->line)
        vgpu_line_poll(pulse->line, fds + 1);
}

static void lose_caller(struct vgpu_pulse *pulse)
{
    vgpu_caller_dismiss(&pulse->caller);
    pulse->has_lost_caller = true;
}

/* Only a client that asks and never reads can fill the socket. */
static bool send_beat(const struct vgpu_pulse *pulse, const struct vgpu_caller *caller)
{
    struct vgpu_beat beat = vgpu_line_beat(pulse->line);
    beat.flags |= pulse->is_leaving ? VGPU_BEAT_LEAVING : 0;
    return vgpu_tls_send(caller->tls, &beat, sizeof beat, 0) == VGPU_OK;
}

static void answer(struct vgpu_pulse *pulse)
{
    if (pulse->caller.tls && !send_beat(pulse, &pulse->caller))
        lose_caller(pulse);
}

static vgpu_status take_beat(struct vgpu_pulse *pulse)
{
    struct vgpu_beat beat = pulse->caller.beat;
    pulse->caller.beat_size = 0;
    pulse->is_leaving |= (beat.flags & VGPU_BEAT_LEAVING) != 0;
    if (beat.flags & VGPU_BEAT_ASKS)
        answer(pulse);
    return vgpu_line_acknowledge(pulse->line, beat.received);
}

/* One record at a time, so that a flood can't keep the main thread from its link. */
static vgpu_status hear(struct vgpu_pulse *pulse)
{
    struct vgpu_caller *caller = &pulse->caller;
    do {
        vgpu_status status = vgpu_tls_receive(caller->tls, &caller->beat, sizeof caller->beat,
                                              &caller->beat_size, 0);
        if (status == VGPU_OK)
            VGPU_TRY(take_beat(pulse));
        else if (status != VGPU_TIMEOUT)
            lose_caller(pulse);
    } while (caller->tls && SSL_pending(caller->tls));
    return VGPU_OK;
}

static vgpu_status report(struct vgpu_pulse *pulse)
{
    bool is_suspended = pulse->has_lost_caller || !vgpu_line_is_up(pulse->line);
    if (is_suspended && pulse->is_leaving)
        return VGPU_CLOSED;
    if (is_suspended == pulse->is_suspended)
        return VGPU_OK;
    pulse->is_suspended = is_suspended;
    Vgpu__WorkerLine news = VGPU__WORKER_LINE__INIT;
    news.is_up = !is_suspended;
    return vgpu_link_send(VGPU_LINK_FD, VGPU__CONTROL_METHOD__CONTROL_WORKER_LINE, &news.base, -1,
                          VGPU_NEVER);
}

vgpu_status vgpu_pulse_tend(struct vgpu_pulse *pulse,
                            const struct pollfd fds[VGPU_PULSE_POLL_COUNT])
{
    if (!pulse->line)
        return fds[0].revents ? VGPU_CLOSED : VGPU_OK;
    if (fds[0].revents)
        VGPU_TRY(hear(pulse));
    if (vgpu_line_tend(pulse->line, fds + 1))
        answer(pulse);
    return report(pulse);
}

/* The answer says where the client must go on, so nothing more may be received once it is made. */
static vgpu_status resume(struct vgpu_pulse *pulse, struct vgpu_caller *caller)
{
    vgpu_line_suspend(pulse->line);
    vgpu_status status = VGPU_OK;
    if (send_beat(pulse, caller)) {
        status = vgpu_line_resume(pulse->line, caller->fd, caller->beat.received);
        caller->fd = -1;
    }
    vgpu_caller_dismiss(caller);
    return status == VGPU_PROTOCOL ? status : VGPU_OK;
}

vgpu_status vgpu_pulse_take(struct vgpu_pulse *pulse, struct vgpu_caller *caller)
{
    if (!pulse->line || caller->beat.attempt <= pulse->attempt) {
        vgpu_caller_dismiss(caller);
        return VGPU_OK;
    }
    pulse->attempt = caller->beat.attempt;
    if (caller->purpose == VGPU__PURPOSE__PURPOSE_RESUME) {
        VGPU_TRY(resume(pulse, caller));
    } else {
        vgpu_caller_dismiss(&pulse->caller);
        pulse->caller = *caller;
        pulse->has_lost_caller = false;
        VGPU_TRY(take_beat(pulse));
    }
    return report(pulse);
}
