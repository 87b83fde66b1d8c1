/* A session with one host: its connection, its window of addresses, and a lane for each thread.
 *
 * No reply passes through a reader thread. Of the threads that wait for a reply, one reads the
 * channel on behalf of all, and passes that duty on when its own reply has come. Any thread may
 * call these; a lane belongs to the thread that opened it. */
#ifndef VGPU_CLIENT_SESSION_H
#define VGPU_CLIENT_SESSION_H

#include <sys/queue.h>

#include "codec/wire/channel.h"
#include "stub/client/connect.h"

struct vgpu_lane {
    uint32_t number;
    uint64_t context; /* the last that the worker was told of */

    /* Where the bytes of a download go. The reading thread advances it during an exchange. */
    unsigned char *sink;
    size_t sink_left;
    bool is_filling;   /* bytes before it may still be on their way */
    bool is_tentative; /* the same thread reads this, which is as in stub/cuda/core/call.h */
    bool is_queued;    /* the latest call waits for a device, and is to be sent again */
    unsigned place;    /* in that queue, as it was logged */

    /* The latest reply's message. */
    unsigned char *reply;
    size_t reply_size, reply_capacity;

    /* The session's own. */
    bool is_open;
    uint16_t awaited; /* the method, or zero */
    pthread_cond_t wake;
    LIST_ENTRY(vgpu_lane) waiting;
};

struct vgpu_session;

/* Takes a frame that is not a reply, and may read its bulk bytes. `lane` is waiting for a reply, or
 * is null. It runs on whichever thread is reading. */
typedef vgpu_status vgpu_notification_fn(struct vgpu_session *session, struct vgpu_lane *lane,
                                         const struct vgpu_frame *frame, const void *message);

struct vgpu_session {
    struct vgpu_connection connection;
    struct vgpu_channel channel;
    const char *host; /* as the user named it; not owned */
    vgpu_notification_fn *notification;
    void (*on_loss)(
        struct vgpu_session *session); /* the listener calls it last; set by the owner */
    atomic_flag loss_was_logged;
    _Atomic uint16_t frame_flags; /* those that every call has */

    pthread_mutex_t lock;
    bool has_reader, has_listener;
    LIST_HEAD(, vgpu_lane) waiting;
    struct vgpu_lane *lanes[VGPU_LANE_MAX];
};

/* A session lasts until the process exits, since calls may come from any destructor. */
VGPU_MUST_CHECK vgpu_status vgpu_session_init(struct vgpu_session *session,
                                              const struct vgpu_settings *settings,
                                              unsigned host_index,
                                              vgpu_notification_fn *notification,
                                              struct vgpu_error *error);

/* Null if there are VGPU_LANE_MAX already. */
struct vgpu_lane *vgpu_session_open_lane(struct vgpu_session *session);
void vgpu_session_close_lane(struct vgpu_session *session, struct vgpu_lane *lane);

/* When either of these fails the session is lost, and the first to fail logs why. */
VGPU_MUST_CHECK vgpu_status vgpu_session_post(struct vgpu_session *session, struct vgpu_lane *lane,
                                              struct vgpu_outgoing *frame);
VGPU_MUST_CHECK vgpu_status vgpu_session_exchange(struct vgpu_session *session,
                                                  struct vgpu_lane *lane,
                                                  struct vgpu_outgoing *frame);

/* How many bytes must be on their way to the host at once to keep the link full: twice what a round
 * trip holds at the measured rate. It is at least 8 MiB, grows while it is used up, and is bounded.
 * It costs no system call. */
size_t vgpu_session_send_window(const struct vgpu_session *session);

/* From now on a thread reads the frames that arrive while no lane waits. */
VGPU_MUST_CHECK vgpu_status vgpu_session_listen(struct vgpu_session *session);

/* Ends the session over a fault that the caller found in what the host said. */
void vgpu_session_fail(struct vgpu_session *session, vgpu_status why);

#endif
