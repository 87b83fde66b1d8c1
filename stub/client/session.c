#include "stub/client/session.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/resource.h>

#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "codec/base/valgrind.h"
#include "codec/transport/flow.h"
#include "codec/transport/streams.h"

/* Memcheck takes about 10 s to map each TiB, and stops every thread meanwhile. */
#define VALGRIND_WINDOW_BYTES (UINT64_C(16) << 30)

/* For a limit on address space. The worker goes on below it, far from the program's mappings. */
#define LEAST_WINDOW_BYTES (UINT64_C(16) << 20)

#define GIBIBYTES(count) ((uint64_t)(count) << 30)

/* For Arm kernels whose addresses end below all the usual areas. Linux puts a program two thirds of
 * the way up, and its libraries at the top. */
static const struct vgpu_window_area NARROW_AREAS[] = {
    {{GIBIBYTES(512), GIBIBYTES(512)}, 4}, /* 42 bits */
    {{GIBIBYTES(64), GIBIBYTES(128)}, 2},  /* 39 bits */
    {{GIBIBYTES(32), GIBIBYTES(64)}, 7},
};

_Static_assert(VGPU_COUNT(NARROW_AREAS) <= VGPU_WINDOW_AREA_COUNT, "as many windows");

static size_t reserve_in(const struct vgpu_window_area *areas, size_t area_count,
                         uint64_t most_bytes, struct vgpu_window *windows)
{
    size_t count = 0;
    for (size_t area = 0; area < area_count; area++) {
        struct vgpu_window first = areas[area].first;
        uint64_t size = VGPU_MIN(first.size, most_bytes);
        for (unsigned i = 1; i <= areas[area].count; i++) {
            struct vgpu_window window = {first.base + i * first.size - size, size};
            if (vgpu_window_reserve(window)) {
                windows[count++] = window;
                break;
            }
        }
    }
    return count;
}

static size_t reserve_windows(struct vgpu_window windows[VGPU_WINDOW_AREA_COUNT])
{
    uint64_t most_bytes = vgpu_is_under_valgrind() ? VALGRIND_WINDOW_BYTES : UINT64_MAX;
    struct rlimit limit;
    if (getrlimit(RLIMIT_AS, &limit) == 0 && limit.rlim_cur < GIBIBYTES(16 << 10))
        most_bytes = LEAST_WINDOW_BYTES;
    size_t count = reserve_in(vgpu_window_areas, VGPU_WINDOW_AREA_COUNT, most_bytes, windows);
    /* These bytes are on the first stack, at the top of the address space. */
    bool is_narrow = getauxval(AT_RANDOM) < UINT64_C(1) << 42;
    return count || !is_narrow
               ? count
               : reserve_in(NARROW_AREAS, VGPU_COUNT(NARROW_AREAS), most_bytes, windows);
}

vgpu_status vgpu_session_init(struct vgpu_session *session, const struct vgpu_settings *settings,
                              unsigned host_index, vgpu_notification_fn *notification,
                              struct vgpu_error *error)
{
    struct vgpu_window windows[VGPU_WINDOW_AREA_COUNT];
    struct vgpu_connect_request request = {.settings = settings,
                                           .host_index = host_index,
                                           .windows = windows,
                                           .window_count = reserve_windows(windows)};
    struct vgpu_connection *connection = &session->connection;
    vgpu_status status = vgpu_connection_init(connection, &request, error);
    if (status == VGPU_OK && vgpu_channel_init(&session->channel, connection->transport) != 0) {
        vgpu_connection_fini(connection);
        status = vgpu_fail(error, VGPU_NO_MEMORY, "out of memory while opening the session");
    }
    for (size_t i = 0; i < request.window_count; i++) {
        if (status != VGPU_OK || windows[i].base != connection->window.base)
            vgpu_window_release(windows[i]);
    }
    session->host = settings->host;
    session->notification = notification;
    pthread_mutex_init(&session->lock, NULL);
    return status;
}

struct vgpu_lane *vgpu_session_open_lane(struct vgpu_session *session)
{
    pthread_mutex_lock(&session->lock);
    uint32_t number = 0;
    while (number < VGPU_LANE_MAX && session->lanes[number] && session->lanes[number]->is_open)
        number++;
    struct vgpu_lane *lane = number < VGPU_LANE_MAX ? session->lanes[number] : NULL;
    if (!lane && number < VGPU_LANE_MAX) {
        lane = session->lanes[number] = calloc(1, sizeof *lane);
        if (lane)
            pthread_cond_init(&lane->wake, NULL);
    }
    if (lane) {
        lane->number = number;
        lane->context = 0;
        lane->is_open = true;
    }
    pthread_mutex_unlock(&session->lock);
    return lane;
}

void vgpu_session_close_lane(struct vgpu_session *session, struct vgpu_lane *lane)
{
    pthread_mutex_lock(&session->lock);
    lane->is_open = false;
    pthread_mutex_unlock(&session->lock);
}

void vgpu_session_fail(struct vgpu_session *session, vgpu_status why)
{
    why = vgpu_channel_fail(&session->channel, why);
    if (atomic_flag_test_and_set(&session->loss_was_logged))
        return;
    struct vgpu_error reason;
    enum vgpu_fate fate = why == VGPU_CLOSED ? vgpu_connection_fate(&session->connection, &reason)
                                             : VGPU_FATE_UNKNOWN;
    if (fate == VGPU_FATE_ENDED)
        vgpu_log(VGPU_LOG_ERROR, "%s ended the session, since %s; calls fail from now on",
                 session->host, reason.text);
    else
        vgpu_log(VGPU_LOG_ERROR,
                 "the session with %s is lost (%s), so CUDA calls fail from now on; `vgpu info` or "
                 "the host's log may say more. Restart the program.",
                 session->host, fate == VGPU_FATE_UNKNOWN ? vgpu_status_text(why) : reason.text);
}

vgpu_status vgpu_session_post(struct vgpu_session *session, struct vgpu_lane *lane,
                              struct vgpu_outgoing *frame)
{
    frame->lane = lane->number;
    frame->flags |= atomic_load_explicit(&session->frame_flags, memory_order_relaxed);
    frame->urgency = VGPU_SEND_SOON;
    vgpu_status status = vgpu_channel_send(&session->channel, frame);
    if (status != VGPU_OK)
        vgpu_session_fail(session, status);
    return status;
}

size_t vgpu_session_send_window(const struct vgpu_session *session)
{
    const struct vgpu_transport *transport = session->channel.transport;
    return transport->stream ? vgpu_streams_window(transport) : VGPU_FLOW_WINDOW_MIN;
}

static vgpu_status keep_reply(struct vgpu_lane *lane, const void *message, size_t size)
{
    if (size >= lane->reply_capacity) {
        unsigned char *larger = realloc(lane->reply, size + 256);
        if (!larger)
            return VGPU_NO_MEMORY;
        lane->reply = larger;
        lane->reply_capacity = size + 256;
    }
    memcpy(lane->reply, message, size);
    lane->reply_size = size;
    return VGPU_OK;
}

/* Before the lane's thread goes on, even after a failure, since its program may free the sink. */
static vgpu_status finish_filling(struct vgpu_session *session, struct vgpu_lane *lane)
{
    if (!lane->is_filling)
        return VGPU_OK;
    lane->is_filling = false;
    return vgpu_channel_collect(&session->channel, 0);
}

/* A lane that waits stays put until it is answered, which only the reader can do. */
static vgpu_status read_frame(struct vgpu_session *session, struct vgpu_lane **answered)
{
    struct vgpu_frame frame;
    const void *message;
    VGPU_TRY(vgpu_channel_peek(&session->channel, &frame));
    VGPU_TRY(vgpu_channel_take(&session->channel, &message));
    pthread_mutex_lock(&session->lock);
    struct vgpu_lane *lane = session->lanes[frame.lane];
    uint16_t awaited = lane ? lane->awaited : 0;
    pthread_mutex_unlock(&session->lock);
    if (!(frame.flags & VGPU_FRAME_REPLY))
        return session->notification(session, awaited ? lane : NULL, &frame, message);
    if (!awaited || awaited != frame.method)
        return VGPU_PROTOCOL;
    VGPU_TRY(finish_filling(session, lane));
    VGPU_TRY(keep_reply(lane, message, frame.message_size));
    *answered = lane;
    return VGPU_OK;
}

static void stop_waiting(struct vgpu_lane *lane)
{
    lane->awaited = 0;
    LIST_REMOVE(lane, waiting);
}

/* With the lock held, and no other reader. A failure counts as the answer to `own`, if not null. */
static vgpu_status read_for_all(struct vgpu_session *session, struct vgpu_lane *own)
{
    session->has_reader = true;
    pthread_mutex_unlock(&session->lock);
    struct vgpu_lane *answered = NULL;
    vgpu_status status = read_frame(session, &answered);
    if (status != VGPU_OK && own) {
        vgpu_session_fail(session, status);
        finish_filling(session, own);
        answered = own;
    }
    pthread_mutex_lock(&session->lock);
    session->has_reader = false;
    if (answered) {
        stop_waiting(answered);
        pthread_cond_signal(&answered->wake);
    }
    return status;
}

/* With the lock held, by a thread that will read no more. */
static void pass_on_reading(struct vgpu_session *session)
{
    if (session->has_reader)
        return;
    /* All of them, since the first may still be sending, and be stuck until somebody reads. */
    struct vgpu_lane *other;
    LIST_FOREACH (other, &session->waiting, waiting)
        pthread_cond_signal(&other->wake);
    if (session->has_listener && LIST_EMPTY(&session->waiting))
        vgpu_channel_watch(&session->channel);
}

vgpu_status vgpu_session_exchange(struct vgpu_session *session, struct vgpu_lane *lane,
                                  struct vgpu_outgoing *frame)
{
    struct vgpu_transport *transport = session->channel.transport;
    pthread_mutex_lock(&session->lock);
    if (session->has_listener && LIST_EMPTY(&session->waiting))
        transport->ops->unwatch(transport);
    lane->awaited = frame->method;
    LIST_INSERT_HEAD(&session->waiting, lane, waiting);
    pthread_mutex_unlock(&session->lock);

    frame->lane = lane->number;
    frame->flags = VGPU_FRAME_WAITED | session->frame_flags;
    frame->urgency = VGPU_SEND_NOW;
    vgpu_status status = vgpu_channel_send(&session->channel, frame);
    if (status != VGPU_OK)
        vgpu_session_fail(session, status);

    /* After a failure each waiter in turn becomes the reader, and meets it. */
    pthread_mutex_lock(&session->lock);
    while (lane->awaited) {
        if (session->has_reader)
            pthread_cond_wait(&lane->wake, &session->lock);
        else
            status = read_for_all(session, lane);
    }
    pass_on_reading(session);
    pthread_mutex_unlock(&session->lock);
    return status;
}

/* It leaves a lost session for the program's next call to report. */
static void *listen_for_notifications(void *argument)
{
    struct vgpu_session *session = argument;
    struct vgpu_transport *transport = session->channel.transport;
    for (vgpu_status status = VGPU_OK; status == VGPU_OK;) {
        transport->ops->await_watch(transport);
        pthread_mutex_lock(&session->lock);
        if (!session->has_reader && LIST_EMPTY(&session->waiting)) {
            status = read_for_all(session, NULL);
            if (status != VGPU_OK)
                vgpu_channel_fail(&session->channel, status);
            pass_on_reading(session);
        }
        pthread_mutex_unlock(&session->lock);
    }
    if (session->on_loss)
        session->on_loss(session);
    return NULL;
}

vgpu_status vgpu_session_listen(struct vgpu_session *session)
{
    vgpu_status status = VGPU_OK;
    pthread_mutex_lock(&session->lock);
    if (!session->has_listener)
        status = vgpu_thread_start("vgpu-listen", listen_for_notifications, session);
    session->has_listener = status == VGPU_OK;
    pass_on_reading(session);
    pthread_mutex_unlock(&session->lock);
    return status;
}
