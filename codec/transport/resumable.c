#include "codec/transport/resumable.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "codec/base/address.h"
#include "codec/base/clock.h"
#include "codec/base/socket.h"
#include "codec/transport/flow.h"
#include "codec/transport/replay.h"
#include "codec/transport/socket_buffer.h"
#include "codec/transport/spin.h"

enum {
    /* A heartbeat wakes a thread on each side, and a sender's unacknowledged bytes fill its cache.
     */
    ACKNOWLEDGE_BYTES = 1 << 20
};

/* A stream is quiet if it sends less in this time than one acknowledgement covers. */
#define QUIET_TIME (2 * VGPU_SECOND)

/* The socket changes only under all three locks, which are taken in the order below. The first two
 * are held while waiting on it, so it is shut down before they are asked for. */
struct vgpu_resumable {
    int socket;
    int poller, bell;     /* for the watch */
    int reconnector_bell; /* or -1, if it has no reconnect thread */
    atomic_bool is_up, is_shut, is_replaying;

    pthread_mutex_t sending;
    struct vgpu_replay replay; /* which only the sender extends */
    size_t appended;           /* the sender's own: bytes past the newest block's size */
    _Atomic uint64_t flushed, sent;

    pthread_mutex_t receiving;
    struct vgpu_spin spin;
    bool never_polls;
    _Atomic uint64_t received;
    uint64_t announced;

    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t acknowledged;
    bool is_watched;
    atomic_bool must_unwatch;
    _Atomic size_t window;

    /* The heartbeat's thread's own. */
    struct vgpu_flow outgoing, incoming;
    size_t send_buffer, receive_buffer; /* as set on this socket */
    int64_t quiet_since;
    uint64_t quiet_flushed;
};

static int make_bell(void)
{
    return vgpu_fd_raise(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

static int watch_socket(struct vgpu_resumable *stream, int operation)
{
    struct epoll_event event = {.events = (stream->is_watched ? EPOLLIN : 0) | EPOLLONESHOT,
                                .data.fd = stream->socket};
    return epoll_ctl(stream->poller, operation, stream->socket, &event);
}

vgpu_status vgpu_resumable_create(int socket, struct vgpu_resumable **out)
{
    struct vgpu_resumable *stream = malloc(sizeof *stream);
    if (!stream) {
        close(socket);
        return VGPU_NO_MEMORY;
    }
    *stream = (struct vgpu_resumable){.socket = socket,
                                      .poller = vgpu_fd_raise(epoll_create1(EPOLL_CLOEXEC)),
                                      .bell = make_bell(),
                                      .reconnector_bell = -1,
                                      .is_up = true,
                                      .window = VGPU_FLOW_WINDOW_MIN,
                                      .sending = PTHREAD_MUTEX_INITIALIZER,
                                      .receiving = PTHREAD_MUTEX_INITIALIZER,
                                      .lock = PTHREAD_MUTEX_INITIALIZER,
                                      .changed = PTHREAD_COND_INITIALIZER};
    struct epoll_event event = {.events = EPOLLIN, .data.fd = stream->bell};
    if (stream->poller < 0 || stream->bell < 0 || watch_socket(stream, EPOLL_CTL_ADD) != 0 ||
        epoll_ctl(stream->poller, EPOLL_CTL_ADD, stream->bell, &event) != 0) {
        vgpu_resumable_destroy(stream);
        return VGPU_SYSTEM;
    }
    *out = stream;
    return VGPU_OK;
}

void vgpu_resumable_abandon(struct vgpu_resumable *stream)
{
    vgpu_close(&stream->socket);
    vgpu_close(&stream->poller);
    vgpu_close(&stream->bell);
    vgpu_close(&stream->reconnector_bell);
}

void vgpu_resumable_destroy(struct vgpu_resumable *stream)
{
    vgpu_resumable_abandon(stream);
    vgpu_replay_fini(&stream->replay);
    pthread_cond_destroy(&stream->changed);
    free(stream);
}

/* With any of the locks held, or by the reconnect thread. The hang-up wakes all who wait on the
 * socket. */
static void break_socket(struct vgpu_resumable *stream)
{
    if (stream->reconnector_bell < 0)
        stream->is_shut = true;
    stream->is_up = false;
    if (stream->socket >= 0)
        shutdown(stream->socket, SHUT_RDWR);
}

void vgpu_resumable_shutdown(struct vgpu_resumable *stream)
{
    pthread_mutex_lock(&stream->lock);
    stream->is_shut = true;
    break_socket(stream);
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    vgpu_resumable_nudge(stream);
    if (stream->reconnector_bell >= 0)
        eventfd_write(stream->reconnector_bell, 1);
}

/* After a call on the socket that moved no byte. False if the deadline has passed. */
static bool await_socket(struct vgpu_resumable *stream, ssize_t result, short events,
                         int64_t deadline)
{
    vgpu_status status = VGPU_CLOSED;
    if (result < 0 && (errno == EAGAIN || errno == EINTR))
        status = vgpu_socket_wait(stream->socket, events, deadline);
    if (status != VGPU_OK && status != VGPU_TIMEOUT)
        break_socket(stream);
    return status != VGPU_TIMEOUT;
}

/* With `sending` held. */
static void push(struct vgpu_resumable *stream, int64_t deadline)
{
    size_t size;
    for (const unsigned char *next;
         stream->is_up && (next = vgpu_replay_find(&stream->replay, stream->sent, &size));) {
        ssize_t sent = send(stream->socket, next, size, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent > 0)
            stream->sent += (uint64_t)sent;
        else if (!await_socket(stream, sent, POLLOUT, deadline))
            return;
    }
    atomic_store_explicit(&stream->is_replaying, false, memory_order_relaxed);
}

vgpu_status vgpu_resumable_flush(struct vgpu_resumable *stream)
{
    if (stream->appended) {
        pthread_mutex_lock(&stream->sending);
        stream->replay.newest->size += stream->appended;
        stream->flushed += stream->appended;
        stream->appended = 0;
        push(stream, VGPU_NEVER);
        pthread_mutex_unlock(&stream->sending);
    }
    return stream->is_shut ? VGPU_CLOSED : VGPU_OK;
}

static size_t room(const struct vgpu_resumable *stream)
{
    const struct vgpu_replay_block *block = stream->replay.newest;
    return block ? sizeof block->bytes - block->size - stream->appended : 0;
}

/* Returns how far the bytes are needed no more. */
static uint64_t await_acknowledgement(struct vgpu_resumable *stream)
{
    if (stream->reconnector_bell < 0)
        return stream->sent;
    const struct vgpu_replay *replay = &stream->replay;
    pthread_mutex_lock(&stream->lock);
    while (!stream->is_shut && vgpu_replay_is_full(replay, stream->window) &&
           stream->acknowledged < replay->oldest->start + replay->oldest->size)
        pthread_cond_wait(&stream->changed, &stream->lock);
    uint64_t acknowledged = stream->acknowledged;
    pthread_mutex_unlock(&stream->lock);
    return acknowledged;
}

vgpu_status vgpu_resumable_reserve(struct vgpu_resumable *stream, size_t size)
{
    if (size <= room(stream))
        return VGPU_OK;
    VGPU_TRY(vgpu_resumable_flush(stream));
    uint64_t acknowledged = await_acknowledgement(stream);
    pthread_mutex_lock(&stream->sending);
    vgpu_replay_trim(&stream->replay, acknowledged);
    /* A peer that acknowledges what it has yet to be sent spoils only its own stream. */
    if (stream->sent < acknowledged)
        stream->sent = acknowledged;
    vgpu_status status =
        stream->is_shut ? VGPU_CLOSED : vgpu_replay_extend(&stream->replay, stream->flushed);
    pthread_mutex_unlock(&stream->sending);
    return status;
}

bool vgpu_resumable_append(struct vgpu_resumable *stream, const void *bytes, size_t size)
{
    struct vgpu_replay_block *block = stream->replay.newest;
    if (!block || size > room(stream))
        return false;
    memcpy(block->bytes + block->size + stream->appended, bytes, size);
    stream->appended += size;
    return true;
}

/* With `receiving` held. Zero once the socket has broken. */
static size_t pull(struct vgpu_resumable *stream, void *bytes, size_t capacity)
{
    while (stream->is_up) {
        ssize_t got = recv(stream->socket, bytes, capacity, MSG_DONTWAIT);
        if (got > 0) {
            vgpu_spin_done(&stream->spin);
            stream->received += (uint64_t)got;
            return (size_t)got;
        }
        if (got == 0 || errno != EAGAIN || stream->never_polls || !vgpu_spin_again(&stream->spin))
            await_socket(stream, got, POLLIN, VGPU_NEVER);
    }
    return 0;
}

/* A watch is turned off just before a reply or a waited call is sent. Its system call can wait
 * until after that, since the worst that can come of it is a spurious wake. */
static void finish_unwatching(struct vgpu_resumable *stream)
{
    pthread_mutex_lock(&stream->lock);
    if (stream->must_unwatch && stream->socket >= 0)
        watch_socket(stream, EPOLL_CTL_MOD);
    stream->must_unwatch = false;
    pthread_mutex_unlock(&stream->lock);
}

vgpu_status vgpu_resumable_receive(struct vgpu_resumable *stream, void *bytes, size_t capacity,
                                   size_t *size)
{
    if (stream->must_unwatch)
        finish_unwatching(stream);
    for (;;) {
        pthread_mutex_lock(&stream->receiving);
        *size = pull(stream, bytes, capacity);
        if (stream->reconnector_bell >= 0 &&
            stream->received - stream->announced >= ACKNOWLEDGE_BYTES) {
            stream->announced = stream->received;
            eventfd_write(stream->reconnector_bell, 1);
        }
        pthread_mutex_unlock(&stream->receiving);
        if (*size)
            return VGPU_OK;
        pthread_mutex_lock(&stream->lock);
        while (!stream->is_up && !stream->is_shut)
            pthread_cond_wait(&stream->changed, &stream->lock);
        pthread_mutex_unlock(&stream->lock);
        if (stream->is_shut)
            return VGPU_CLOSED;
    }
}

void vgpu_resumable_nudge(struct vgpu_resumable *stream)
{
    eventfd_write(stream->bell, 1);
}

void vgpu_resumable_watch(struct vgpu_resumable *stream, bool is_on)
{
    pthread_mutex_lock(&stream->lock);
    stream->is_watched = is_on;
    stream->must_unwatch = !is_on;
    bool failed = is_on && (stream->is_shut ||
                            (stream->socket >= 0 && watch_socket(stream, EPOLL_CTL_MOD) != 0));
    pthread_mutex_unlock(&stream->lock);
    if (failed)
        vgpu_resumable_nudge(stream);
}

void vgpu_resumable_await_watch(struct vgpu_resumable *stream)
{
    struct epoll_event event;
    eventfd_t rings;
    if (epoll_wait(stream->poller, &event, 1, -1) == 1 && event.data.fd == stream->bell)
        eventfd_read(stream->bell, &rings);
}

vgpu_status vgpu_resumable_enable(struct vgpu_resumable *stream)
{
    stream->reconnector_bell = make_bell();
    return stream->reconnector_bell < 0 ? VGPU_SYSTEM : VGPU_OK;
}

void vgpu_resumable_never_poll(struct vgpu_resumable *stream)
{
    stream->never_polls = true;
}

bool vgpu_resumable_is_up(const struct vgpu_resumable *stream)
{
    return stream->is_up;
}

bool vgpu_resumable_is_shut(const struct vgpu_resumable *stream)
{
    return stream->is_shut;
}

void vgpu_resumable_lift_limit(const struct vgpu_resumable *stream)
{
    if (stream->socket >= 0)
        vgpu_tcp_limit(stream->socket, 0);
}

void vgpu_resumable_poll(const struct vgpu_resumable *stream,
                         struct pollfd fds[VGPU_RESUMABLE_POLL_COUNT])
{
    fds[0] = (struct pollfd){stream->socket, POLLRDHUP | (stream->is_replaying ? POLLOUT : 0), 0};
    fds[1] = (struct pollfd){stream->reconnector_bell, POLLIN, 0};
}

bool vgpu_resumable_handle(struct vgpu_resumable *stream,
                           const struct pollfd fds[VGPU_RESUMABLE_POLL_COUNT])
{
    if (fds[0].revents & ~POLLOUT) {
        vgpu_resumable_suspend(stream);
    } else if (fds[0].revents && pthread_mutex_trylock(&stream->sending) == 0) {
        push(stream, 0);
        pthread_mutex_unlock(&stream->sending);
    }
    eventfd_t rings;
    return fds[1].revents && eventfd_read(stream->reconnector_bell, &rings) == 0;
}

struct vgpu_progress vgpu_resumable_progress(const struct vgpu_resumable *stream)
{
    struct vgpu_progress progress = {stream->received, stream->sent, VGPU_PROGRESS_OPEN};
    if (stream->socket >= 0 && vgpu_socket_wait(stream->socket, POLLIN, 0) == VGPU_OK)
        progress.flags |= VGPU_PROGRESS_BEHIND;
    if (stream->flushed > progress.sent)
        progress.flags |= VGPU_PROGRESS_UNSENT;
    return progress;
}

vgpu_status vgpu_resumable_acknowledge(struct vgpu_resumable *stream, uint64_t received)
{
    if (received > stream->flushed)
        return VGPU_PROTOCOL;
    pthread_mutex_lock(&stream->lock);
    if (received > stream->acknowledged)
        stream->acknowledged = received;
    pthread_cond_broadcast(&stream->changed);
    pthread_mutex_unlock(&stream->lock);
    return VGPU_OK;
}

static void shrink_if_quiet(struct vgpu_resumable *stream, int64_t now)
{
    if (stream->flushed - stream->quiet_flushed >= ACKNOWLEDGE_BYTES) {
        stream->quiet_flushed = stream->flushed;
        stream->quiet_since = now;
    }
    if (now - stream->quiet_since < QUIET_TIME || pthread_mutex_trylock(&stream->sending) != 0)
        return;
    stream->quiet_since = now;
    pthread_mutex_lock(&stream->lock);
    uint64_t sent = stream->sent;
    vgpu_replay_shrink(&stream->replay, VGPU_MIN(stream->acknowledged, sent));
    pthread_mutex_unlock(&stream->lock);
    pthread_mutex_unlock(&stream->sending);
}

void vgpu_resumable_tune(struct vgpu_resumable *stream, int64_t delay, int64_t now)
{
    vgpu_flow_measure(&stream->outgoing, stream->acknowledged, delay, now);
    vgpu_flow_measure(&stream->incoming, stream->received, delay, now);
    size_t need = vgpu_flow_need(&stream->outgoing, delay);
    /* The peer has always received some more than it has acknowledged. */
    size_t window = VGPU_MIN(need + ACKNOWLEDGE_BYTES, VGPU_FLOW_WINDOW_MAX);
    window = VGPU_MAX(window, VGPU_FLOW_WINDOW_MIN);
    if (window != stream->window) {
        pthread_mutex_lock(&stream->lock);
        stream->window = window;
        pthread_cond_broadcast(&stream->changed);
        pthread_mutex_unlock(&stream->lock);
    }
    if (stream->socket >= 0) {
        vgpu_socket_buffer_grow(stream->socket, SO_SNDBUF, need, &stream->send_buffer);
        vgpu_socket_buffer_grow(stream->socket, SO_RCVBUF, vgpu_flow_need(&stream->incoming, delay),
                                &stream->receive_buffer);
    }
    shrink_if_quiet(stream, now);
}

size_t vgpu_resumable_window(const struct vgpu_resumable *stream)
{
    return stream->window;
}

static void lock_all(struct vgpu_resumable *stream)
{
    pthread_mutex_lock(&stream->sending);
    pthread_mutex_lock(&stream->receiving);
    pthread_mutex_lock(&stream->lock);
}

static void unlock_all(struct vgpu_resumable *stream)
{
    pthread_mutex_unlock(&stream->lock);
    pthread_mutex_unlock(&stream->receiving);
    pthread_mutex_unlock(&stream->sending);
}

void vgpu_resumable_suspend(struct vgpu_resumable *stream)
{
    if (stream->socket < 0)
        return;
    break_socket(stream);
    lock_all(stream);
    watch_socket(stream, EPOLL_CTL_DEL); /* a close would not do, if a child has a copy */
    vgpu_close(&stream->socket);
    unlock_all(stream);
}

vgpu_status vgpu_resumable_resume(struct vgpu_resumable *stream, int socket, uint64_t received)
{
    vgpu_resumable_suspend(stream);
    lock_all(stream);
    stream->socket = socket;
    stream->send_buffer = stream->receive_buffer = 0;
    vgpu_status status = VGPU_OK;
    if (received < stream->acknowledged || received > stream->flushed)
        status = VGPU_PROTOCOL;
    else if (stream->is_shut || watch_socket(stream, EPOLL_CTL_ADD) != 0)
        status = VGPU_CLOSED;
    if (status == VGPU_OK) {
        stream->sent = stream->acknowledged = received;
        stream->is_up = stream->is_replaying = true;
        pthread_cond_broadcast(&stream->changed);
    } else {
        vgpu_close(&stream->socket);
    }
    unlock_all(stream);
    return status;
}
