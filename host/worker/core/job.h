/* A job: one call, from its frame to its reply. It lives on the stack of the thread that runs it.
 */
#ifndef VGPU_WORKER_CORE_JOB_H
#define VGPU_WORKER_CORE_JOB_H

#include "codec/base/window.h"
#include "codec/cuda/effect.h"
#include "codec/wire/coder.h"
#include "host/worker/core/session.h"
#include "host/worker/process/driver.h"

struct vgpu_job {
    struct vgpu_coder coder;
    struct vgpu_session *session;
    struct vgpu_runner *runner;
    struct vgpu_lane *lane;         /* null if it overtakes, or is the worker's own */
    const struct vgpu_frame *frame; /* null if it is the worker's own */
    uint32_t reply_lane;            /* the lane that its messages are addressed to */
    bool overtakes;          /* it runs without the session's lock, and never from the backlog */
    uint64_t context;        /* the lane's when the call began */
    uint64_t stream_context; /* that of its stream, else of its event, else `context` */
    uint64_t stream;         /* unique to its stream; zero for the legacy stream or none */
    bool names_legacy_stream;
    bool has_target;           /* the first memory that a copy or a set names */
    bool is_download;          /* that is a copy-only twin, which no kernel sees */
    bool checks_graphs;        /* it fails if it names one that lacks a posted call */
    bool allocates;            /* as its method does */
    bool was_refused;          /* by vgpu, and not by the driver */
    bool has_asked, is_queued; /* for room; see quota/grant.h */
    uint32_t request;
    CUstream real_stream;
    uint64_t graph; /* the outermost one around the first graph or node that it names */
    uint64_t event;
    uint64_t recorded_in;        /* that event's stream, as the call began */
    uint64_t parent;             /* see vgpu_choose_parent */
    uint64_t function;           /* the last function or kernel that it names */
    uint64_t new_id;             /* for the object that it creates */
    struct vgpu_failure failure; /* an earlier call's, which it has taken as its own */
    ProtobufCMessage *reply;     /* null for a bare status */
};

struct vgpu_method {
    const char *name;
    const ProtobufCMessageDescriptor *request;
    CUresult (*handle)(struct vgpu_job *job, const ProtobufCMessage *request);
    enum vgpu_effect effect;
    bool reports;                     /* it returns the error of an earlier posted call */
    bool proves;                      /* it may wait for all work, as a side effect */
    bool overtakes;                   /* see backlog.h */
    bool no_device, allocates, frees; /* as in proto/README.md */
    bool uses_graph; /* it names a graph, a node or an executable graph, and destroys none */
};

/* For work that one of the worker's threads does by itself. `name` is for log lines. */
static inline struct vgpu_job vgpu_job_in_background(struct vgpu_runner *runner, const char *name)
{
    return (struct vgpu_job){.coder = {.arena = &runner->arena, .name = name},
                             .session = runner->session,
                             .runner = runner};
}

static inline bool vgpu_job_is_waited(const struct vgpu_job *job)
{
    return job->frame->flags & VGPU_FRAME_WAITED;
}

/* The context that owns the memory which the job allocates. */
static inline uint64_t vgpu_job_home(const struct vgpu_job *job)
{
    return vgpu_objects_home(&job->session->objects, job->context);
}

/* Generated, and indexed by method number. */
extern const struct vgpu_method vgpu_methods[];
extern const size_t vgpu_method_count;

/* Evaluates a step that may block. The session's lock is released meanwhile, and so is the queue if
 * the call is a waited one. Pointers into the session's state must be looked up again afterwards.
 * Wherever a comment says that a function releases the lock, it does so in this way. */
#define VGPU_AWAY(job, step) (vgpu_job_leave(job), vgpu_job_return_with((job), (step)))
void vgpu_job_leave(struct vgpu_job *job);
void vgpu_job_return(struct vgpu_job *job);

static inline CUresult vgpu_job_return_with(struct vgpu_job *job, CUresult result)
{
    vgpu_job_return(job);
    return result;
}

/* As VGPU_AWAY, but it keeps the queue, so the state that belongs to the queue's holder stays
 * valid. */
#define VGPU_UNLOCKED(job, step)                                                                   \
    (pthread_mutex_unlock(&(job)->session->lock), vgpu_job_relock_with((job), (step)))

static inline CUresult vgpu_job_relock_with(struct vgpu_job *job, CUresult result)
{
    pthread_mutex_lock(&job->session->lock);
    return result;
}

/* Sets the driver's capture mode for the rest of the job. The worker's own calls are made in the
 * relaxed one, so that they can't spoil a capture. */
void vgpu_job_set_capture_mode(struct vgpu_job *job, CUstreamCaptureMode mode);

/* Reads all of the frame's bulk bytes. Only before the job's first VGPU_AWAY. */
void vgpu_job_read_bulk(struct vgpu_job *job, void *bytes);
/* The same, but returns true if they are still arriving. Both are as in codec/wire/channel.h. */
bool vgpu_job_fetch_bulk(struct vgpu_job *job, void *bytes);
void vgpu_job_collect(struct vgpu_job *job, unsigned keep);

/* Sends a frame to the job's lane, ahead of its reply. It may block, so release the session's lock
 * first. */
void vgpu_job_send(struct vgpu_job *job, uint16_t method, const ProtobufCMessage *message,
                   const void *bulk, size_t bulk_size);
/* The same, but the bulk bytes are only lent, as in codec/wire/channel.h. */
void vgpu_job_lend(struct vgpu_job *job, uint16_t method, const ProtobufCMessage *message,
                   const void *bulk, size_t bulk_size);
void vgpu_job_reclaim(struct vgpu_job *job, unsigned keep);
/* As `send`, where no reply follows. */
void vgpu_job_send_now(struct vgpu_job *job, uint16_t method, const ProtobufCMessage *message);

/* For dispatch.c, without the session's lock. */
void vgpu_job_reply(struct vgpu_job *job, const ProtobufCMessage *reply);

/* Has the client log why the call fails. Releases the session's lock. */
void vgpu_job_explain(struct vgpu_job *job, const char *text);

#endif
