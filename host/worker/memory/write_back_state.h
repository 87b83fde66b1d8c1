/* What the files behind write_back.h share: write_back.c sends downloads, twin_diff.c sends
 * changes, exchange.c does both in the background, and late_read.c stops streams for the client. */
#ifndef VGPU_WORKER_MEMORY_WRITE_BACK_STATE_H
#define VGPU_WORKER_MEMORY_WRITE_BACK_STATE_H

#include "codec/base/fair_lock.h"
#include "codec/cuda/exchange.h"
#include "host/worker/core/completion.h"
#include "proto/cuda.pb-c.h"

struct vgpu_write_back {
    TAILQ_ENTRY(vgpu_write_back) link;
    uint64_t serial, ticket;
    CUdeviceptr address;
    size_t pitch, width, height, extent;
    uint64_t context, stream;
    unsigned slot;          /* among every context's words, which no other has meanwhile */
    _Atomic uint32_t *word; /* that its stream sets; null if it never will */
    bool has_bytes;         /* its stream has got to it */
    bool is_eager;
    size_t row, done; /* how far sending has got */

    /* For a late read, which has no bytes: its stream waits until the gate has this value. */
    _Atomic uint32_t *gate;
    uint32_t gate_value;
    bool is_held;
};

struct vgpu_write_backs {
    uint64_t horizon; /* any stream may have waited for those up to this serial; the session's lock
                         guards it */
    /* The stream of the downloads past that, unless they have several. The same lock guards these.
     */
    uint64_t download_stream;
    enum {
        VGPU_NO_STREAM,
        VGPU_ONE_STREAM,
        VGPU_SEVERAL_STREAMS
    } download_streams;
    struct vgpu_poll_client client;

    atomic_bool is_exchanging;
    struct vgpu_poll_client exchange;
    _Atomic int64_t last_news;      /* when the client or the device last changed something */
    _Atomic int64_t large_from;     /* when large twins are first searched */
    struct vgpu_exchange_pace pace; /* the poller's own */

    /* A sender takes this before `twin_lock`, and never with the session's lock. */
    struct vgpu_fair_lock send_lock;
    unsigned lent_count;
    unsigned char chunks[2][VGPU_CHUNK_BYTES]; /* one is filled while the other is lent */

    /* `twin_lock` guards the rest. */
    TAILQ_HEAD(, vgpu_write_back) list;
    TAILQ_HEAD(, vgpu_write_back) stopped; /* late reads that the client is checking */
    uint64_t held_through;                 /* a ticket */
    uint32_t gate_count;
    unsigned senders;
    uint64_t serial; /* of the newest; to change it takes the session's lock too */
    uint64_t sent_count;
    uint64_t slots_in_use[VGPU_WRITE_BACK_MAX / 64];
};

/* One reply's walk through the list, which may change whenever a piece is on its way. */
struct vgpu_walk {
    uint64_t stream; /* zero for all */
    uint64_t horizon, passed, last;
    uint64_t stalled_stream;
    bool is_unasked; /* no reply follows */
    struct vgpu_exchange_round round;
};

/* These two need no lock. `begin` is false if there is nothing to send, or being sent, and
 * otherwise `send` is due, without the session's lock. */
bool vgpu_write_back_begin(struct vgpu_session *session, struct vgpu_walk *walk);
void vgpu_write_back_send(struct vgpu_job *job, struct vgpu_walk *walk, bool with_diff);

/* Lists a copy of `made`, and has the job's stream signal when it gets here. Unless `*out` is null,
 * this returns with `twin_lock` held, even if it fails. */
CUresult vgpu_write_back_add(struct vgpu_job *job, struct vgpu_write_back made, CUstream stream,
                             struct vgpu_write_back **out);

/* Has the poller send the eager ones; false if there can be no thread. Needs no lock. */
bool vgpu_write_backs_poll(struct vgpu_session *session);

/* For one that is in no list. Needs `twin_lock`. */
void vgpu_write_back_destroy(struct vgpu_write_backs *write_backs,
                             struct vgpu_write_back *write_back);

/* The rest need `send_lock` and then `twin_lock`, and let go of both after each piece. */

/* With a null `piece`, it only lets other threads have the locks. */
void vgpu_write_back_piece(struct vgpu_job *job, const Vgpu__Cuda__VgpuWriteBackRequest *piece,
                           const void *bytes, size_t size, bool lends);

/* Those of every stream. */
void vgpu_write_back_finished_downloads(struct vgpu_job *job, struct vgpu_walk *walk);

void vgpu_write_back_diffs(struct vgpu_job *job, struct vgpu_walk *walk);

#endif
