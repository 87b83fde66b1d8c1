/* Tells when a stream has reached a given point, and polls for the subsystems that need to know.
 *
 * A point is followed in one of two ways. A marker is a recorded event: it costs little, but to
 * query it is a driver call. A word is a pinned 32-bit value that the stream writes: reading it
 * needs no driver and no lock, so the code that lets a stream continue must use words (session.h).
 *
 * Polling takes up to four threads, because a poll can block in four ways and none of them may
 * delay the others. Each thread starts with its first client. */
#ifndef VGPU_WORKER_CORE_COMPLETION_H
#define VGPU_WORKER_CORE_COMPLETION_H

#include "host/worker/core/context.h"

enum vgpu_poll_thread {
    /* Polls with the session's lock and in the relaxed capture mode, and may call the driver. So it
     * can be stuck for as long as any stream is, and no stream may depend on it. */
    VGPU_POLL_DRIVER,
    /* Sends downloads to the client, which can take as long as the program does not read. */
    VGPU_POLL_WRITE_BACKS,
    /* Sends to other hosts, whose streams must go on even while the client does not read. */
    VGPU_POLL_TRANSFERS,
    /* Samples device time, and so is often in the driver beside a call that holds its locks. */
    VGPU_POLL_SAMPLER,
    VGPU_POLL_THREAD_COUNT,
};

enum vgpu_poll_result {
    VGPU_POLL_IDLE,     /* nothing to wait for: no more polls until it is woken */
    VGPU_POLL_WAITING,  /* nothing has changed: back off */
    VGPU_POLL_PROGRESS, /* restart the back-off */
    VGPU_POLL_AGAIN,    /* the same, and poll again at once */
};

struct vgpu_poll_policy {
    const char *name; /* for log lines */
    enum vgpu_poll_thread thread;
    enum vgpu_poll_result (*poll)(struct vgpu_job *job);
    /* The pause is `shortest` plus the time since the last progress over `divisor`, up to
     * `longest`. */
    int64_t shortest, longest, divisor;
};

/* Lies in its subsystem's state, starts as zeros, and is touched only by completion.c. */
struct vgpu_poll_client {
    SLIST_ENTRY(vgpu_poll_client) link;
    const struct vgpu_poll_policy *policy;
    struct vgpu_poller *poller;
    int64_t due, progressed;
};

/* Null if there is no memory. It lasts as long as the process. */
struct vgpu_completion *vgpu_completion_create(struct vgpu_session *session);

/* Whether a stream has yet to reach a marker, or a subsystem has yet to act on a word. Work that
 * neither follows does not count. Needs the session's lock, and changes the bound context. */
bool vgpu_completion_follows_work(struct vgpu_job *job);

/* Polling. Any thread may call these, with any lock held. */

/* The client starts idle, and stays for good. Does nothing if it was added before. */
VGPU_MUST_CHECK vgpu_status vgpu_poll_add(struct vgpu_completion *completion,
                                          struct vgpu_poll_client *client,
                                          const struct vgpu_poll_policy *policy);

/* Restarts the back-off, and has a poll begin as soon as possible, even if one is running now. */
void vgpu_poll_wake(struct vgpu_poll_client *client);

/* The same, but the poll need begin only after the shortest pause. */
void vgpu_poll_schedule(struct vgpu_poll_client *client);

int64_t vgpu_poll_pause(const struct vgpu_poll_policy *policy, int64_t since_progress);

/* Words. */

/* Has the stream write `value` when it gets here. A driver call, which may block. */
static inline CUresult vgpu_word_record(_Atomic uint32_t *word, uint32_t value, CUstream stream)
{
    return vgpu_driver.cuStreamWriteValue32(stream, (uintptr_t)word, value, 0);
}

/* A subsystem begins (1) or ceases (-1) to follow a word. Any thread may call this. */
void vgpu_words_count(struct vgpu_completion *completion, int change);

/* Markers. These need the session's lock, and those that take a job bind the marker's context. A
 * marker outlives its context, and then counts as reached. */

struct vgpu_marker;

enum vgpu_marker_state {
    VGPU_MARKER_PENDING,
    VGPU_MARKER_REACHED,
    VGPU_MARKER_FAILED,  /* the driver returned an error, as it does after a fault */
    VGPU_MARKER_UNKNOWN, /* the driver is destroying its context, so it can't be asked */
};

CUresult vgpu_marker_create(struct vgpu_job *job, uint64_t context, struct vgpu_marker **out);

/* Returns its event to the pool, without calling the driver. Accepts null. */
void vgpu_marker_destroy(struct vgpu_marker *marker);

/* Creates a marker and records it in the stream. Null if either fails. Releases the lock. */
struct vgpu_marker *vgpu_marker_record(struct vgpu_job *job, uint64_t context, CUstream stream);

/* For a caller that records the marker itself, along with other driver calls. */
CUevent vgpu_marker_event(const struct vgpu_marker *marker);

enum vgpu_marker_state vgpu_marker_query(struct vgpu_job *job, const struct vgpu_marker *marker);

/* Waits for it. Releases the lock, and no other thread may destroy the marker meanwhile. */
enum vgpu_marker_state vgpu_marker_await(struct vgpu_job *job, const struct vgpu_marker *marker);

/* A context's pool of events. `destroy` is for after the driver has destroyed the context, and
 * accepts null. `trim` destroys all but `keep` of the unused events; the context must be bound. */
struct vgpu_event_pool *vgpu_event_pool_create(void);
void vgpu_event_pool_destroy(struct vgpu_event_pool *pool);
void vgpu_event_pool_trim(struct vgpu_event_pool *pool, size_t keep);

#endif
