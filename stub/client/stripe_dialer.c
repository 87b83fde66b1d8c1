#include "stub/client/stripe_dialer.h"

#include <sys/eventfd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/thread.h"

/* For a stripe that no bytes wait for. */
#define LONGEST_IDLE_PAUSE (60 * VGPU_SECOND)

enum {
    OPENINGS_MAX = 16 /* with the pauses between them, about a minute's worth */
};

void vgpu_stripe_dialer_init(struct vgpu_stripe_dialer *stripes, const struct vgpu_control *control,
                             const struct vgpu_dialer *dialer, struct vgpu_transport *transport,
                             unsigned setting, int bell)
{
    *stripes = (struct vgpu_stripe_dialer){
        .control = control, .transport = transport, .bell = bell, .setting = setting};
    for (size_t i = 0; i < VGPU_STRIPE_MAX; i++) {
        stripes->attempts[i] =
            (struct vgpu_stripe_attempt){.owner = stripes, .dialer = *dialer, .connection.fd = -1};
        sem_init(&stripes->attempts[i].has_ended, 0, 0);
    }
}

static void await_thread(struct vgpu_stripe_attempt *attempt)
{
    while (attempt->has_thread && sem_wait(&attempt->has_ended) != 0)
        continue;
    attempt->has_thread = false;
}

void vgpu_stripe_dialer_fini(struct vgpu_stripe_dialer *stripes)
{
    for (size_t i = 0; i < VGPU_STRIPE_MAX; i++) {
        await_thread(&stripes->attempts[i]);
        vgpu_control_connection_fini(&stripes->attempts[i].connection);
    }
}

void vgpu_stripe_dialer_abandon(struct vgpu_stripe_dialer *stripes)
{
    for (size_t i = 0; i < VGPU_STRIPE_MAX; i++)
        vgpu_close(&stripes->attempts[i].connection.fd);
}

static void *dial(void *argument)
{
    struct vgpu_stripe_attempt *attempt = argument;
    attempt->status =
        vgpu_rejoin(&attempt->connection, attempt->owner->control, &attempt->dialer,
                    attempt->purpose, &attempt->heartbeat, vgpu_now() + VGPU_REJOIN_TIME, NULL);
    attempt->is_done = true;
    eventfd_write(attempt->owner->bell, 1);
    sem_post(&attempt->has_ended);
    return NULL;
}

static bool needs_connection(const struct vgpu_stripe_dialer *stripes, unsigned number)
{
    const struct vgpu_resumable *stream = vgpu_streams_find(stripes->transport, number);
    if (stream)
        return !vgpu_resumable_is_up(stream);
    return number <= stripes->wanted &&
           stripes->attempts[number - 1].failed_openings < OPENINGS_MAX;
}

int64_t vgpu_stripe_dialer_deadline(const struct vgpu_stripe_dialer *stripes)
{
    int64_t deadline = VGPU_NEVER;
    for (unsigned number = 1; number <= VGPU_STRIPE_MAX; number++) {
        const struct vgpu_stripe_attempt *attempt = &stripes->attempts[number - 1];
        if (!attempt->has_thread && needs_connection(stripes, number))
            deadline = VGPU_MIN(deadline, attempt->next_try);
    }
    return deadline;
}

static vgpu_status begin(struct vgpu_stripe_dialer *stripes, unsigned number, int64_t delay)
{
    struct vgpu_stripe_attempt *attempt = &stripes->attempts[number - 1];
    struct vgpu_resumable *stream = vgpu_streams_find(stripes->transport, number);
    if (stream)
        vgpu_resumable_suspend(stream);
    attempt->purpose = stream ? VGPU__PURPOSE__PURPOSE_RESUME : VGPU__PURPOSE__PURPOSE_STRIPE;
    attempt->heartbeat = vgpu_streams_heartbeat(stripes->transport, delay);
    attempt->heartbeat.stream = number;
    attempt->heartbeat.attempt = ++stripes->attempt_count;
    attempt->is_done = false;
    VGPU_TRY(vgpu_thread_start("vgpu-dial", dial, attempt));
    attempt->has_thread = true;
    return VGPU_OK;
}

static vgpu_status open_stripe(struct vgpu_stripe_dialer *stripes, unsigned number)
{
    struct vgpu_stripe_attempt *attempt = &stripes->attempts[number - 1];
    struct vgpu_control_connection connection = attempt->connection;
    attempt->connection = (struct vgpu_control_connection){.fd = -1};
    VGPU_TRY(vgpu_stripes_open(stripes->transport->stripes, number, VGPU_SIDE_CLIENT, connection.fd,
                               connection.tls));
    vgpu_stripes_confirm(stripes->transport->stripes, number);
    vgpu_log(VGPU_LOG_INFO, "opened stripe %u to %s", number, attempt->dialer.host);
    eventfd_write(stripes->bell, 1); /* for a heartbeat, which lets the worker use it */
    return VGPU_OK;
}

static vgpu_status resume_stripe(struct vgpu_stripe_dialer *stripes, unsigned number)
{
    struct vgpu_stripe_attempt *attempt = &stripes->attempts[number - 1];
    vgpu_status status =
        vgpu_rejoin_resume(&attempt->connection, vgpu_streams_find(stripes->transport, number),
                           attempt->heartbeat.streams[number].received);
    if (status == VGPU_OK)
        vgpu_log(VGPU_LOG_INFO, "resumed stripe %u to %s", number, attempt->dialer.host);
    return status;
}

static vgpu_status finish(struct vgpu_stripe_dialer *stripes, unsigned number)
{
    struct vgpu_stripe_attempt *attempt = &stripes->attempts[number - 1];
    await_thread(attempt);
    VGPU_TRY(attempt->status);
    VGPU_TRY(attempt->purpose == VGPU__PURPOSE__PURPOSE_STRIPE ? open_stripe(stripes, number)
                                                               : resume_stripe(stripes, number));
    attempt->pause = attempt->needed_since = 0;
    return VGPU_OK;
}

/* A broken stripe is given no more bytes, so the session needs it only for those that it has. */
static bool is_needed(const struct vgpu_resumable *stream, struct vgpu_progress theirs)
{
    if (!stream)
        return false;
    struct vgpu_progress ours = vgpu_resumable_progress(stream);
    return ours.sent > theirs.received || theirs.sent > ours.received ||
           (ours.flags | theirs.flags) & VGPU_PROGRESS_UNSENT;
}

static vgpu_status put_off(struct vgpu_stripe_dialer *stripes, unsigned number,
                           struct vgpu_progress theirs)
{
    struct vgpu_stripe_attempt *attempt = &stripes->attempts[number - 1];
    const struct vgpu_resumable *stream = vgpu_streams_find(stripes->transport, number);
    int64_t now = vgpu_now();
    if (!stream && ++attempt->failed_openings == OPENINGS_MAX)
        vgpu_log(VGPU_LOG_INFO, "cannot open stripe %u to %s, so copies go on without it", number,
                 attempt->dialer.host);
    if (!is_needed(stream, theirs))
        attempt->needed_since = 0;
    else if (!attempt->needed_since)
        attempt->needed_since = now;
    attempt->pause = VGPU_MAX(2 * attempt->pause, VGPU_REJOIN_FIRST_PAUSE);
    attempt->pause = VGPU_MIN(attempt->pause, attempt->needed_since ? VGPU_REJOIN_LONGEST_PAUSE
                                                                    : LONGEST_IDLE_PAUSE);
    attempt->next_try = now + attempt->pause;
    bool is_late = attempt->needed_since &&
                   now - attempt->needed_since >= stripes->control->grace * VGPU_SECOND;
    return is_late ? VGPU_TIMEOUT : VGPU_OK;
}

static vgpu_status step(struct vgpu_stripe_dialer *stripes, unsigned number,
                        struct vgpu_progress theirs, int64_t delay)
{
    struct vgpu_stripe_attempt *attempt = &stripes->attempts[number - 1];
    const struct vgpu_resumable *stream = vgpu_streams_find(stripes->transport, number);
    if (stream && vgpu_resumable_is_shut(stream))
        return VGPU_PROTOCOL;
    vgpu_status status = VGPU_OK;
    if (attempt->has_thread)
        status = attempt->is_done ? finish(stripes, number) : VGPU_OK;
    else if (needs_connection(stripes, number) &&
             (vgpu_now() >= attempt->next_try ||
              (!attempt->needed_since && is_needed(stream, theirs))))
        status = begin(stripes, number, delay);
    return status == VGPU_OK ? VGPU_OK : put_off(stripes, number, theirs);
}

vgpu_status vgpu_stripe_dialer_step(struct vgpu_stripe_dialer *stripes,
                                    const struct vgpu_heartbeat *heard, int64_t delay)
{
    if (stripes->setting != VGPU_STRIPES_AUTO)
        stripes->wanted = stripes->setting;
    else if (!stripes->wanted && (heard->flags & VGPU_HEARTBEAT_WANTS_STRIPES ||
                                  vgpu_stripes_would_help(stripes->transport->stripes, delay)))
        stripes->wanted = vgpu_stripes_best_count(delay);
    for (unsigned number = 1; number <= stripes->wanted; number++)
        VGPU_TRY(step(stripes, number, heard->streams[number], delay));
    return VGPU_OK;
}
