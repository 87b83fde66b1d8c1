/* Streams: queues, and the ordering that CUDA adds between them. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_STREAM_H
#define VGPU_SOFTGPU_DRIVER_STREAM_H

#include "host/softgpu/driver/context.h"
#include "host/softgpu/driver/queue.h"

struct soft_stream_attributes {
    CUaccessPolicyWindow window;
    CUsynchronizationPolicy sync_policy;
    CUlaunchMemSyncDomainMap domain_map;
    CUlaunchMemSyncDomain domain;
    int priority;
};

/* The nodes that the next captured one will depend on. Both arrays are from malloc. */
struct soft_frontier {
    CUgraphNode *nodes;
    CUgraphEdgeData *data;
    size_t count;
};

/* Belongs to its context, where a closed one stays until its work has finished. */
struct soft_stream {
    struct soft_stream *next;
    struct soft_context *context;
    struct soft_queue *queue;
    CUstream handle; /* null for the implicit streams */
    uint64_t id;
    uint64_t thread; /* whose default stream it is, or 0 */
    unsigned flags;
    unsigned hardware_queue;
    bool closed;
    bool ungated; /* runs part of work that has passed the context's gate already */
    struct soft_stream_attributes attributes;
    struct soft_capture *capture; /* or null */
    struct soft_frontier frontier;
};

/* As SOFT_ENTER, and declares `stream`: the one that `handle` names. */
#define SOFT_ENTER_STREAM(stream, handle)                                                          \
    SOFT_ENTER();                                                                                  \
    struct soft_stream *stream; /* NOLINT(bugprone-macro-parentheses): a declaration */            \
    SOFT_TRY(soft_stream_find((handle), &(stream)))

/* The default streams are those of the current context. Fails after a sticky fault. */
CUresult soft_stream_find(CUstream handle, struct soft_stream **stream);

/* One with no handle; null if out of memory. */
struct soft_stream *soft_stream_create(struct soft_context *context, unsigned flags);

/* One with a handle. */
CUresult soft_stream_open(struct soft_context *context, unsigned flags, int priority,
                          struct soft_stream **opened);
void soft_stream_close(struct soft_stream *stream);
void soft_streams_close_for_thread(uint64_t thread);

/* As soft_queue_add, after whatever else the stream must wait for. Work that comes here is
 * never captured, so it is refused if a capture is in the way. */
CUresult soft_submit(struct soft_stream *stream, const struct soft_work *work,
                     struct soft_point *done);

/* The same, after all work in the stream's context. */
CUresult soft_submit_after_all(struct soft_stream *stream, const struct soft_work *work,
                               struct soft_point *done);

/* These let go of the lock. A null context means every context. */
CUresult soft_synchronize(struct soft_context *context);
CUresult soft_synchronize_implicitly(struct soft_context *context); /* within another call */
CUresult soft_stream_synchronize(struct soft_stream *stream);
void soft_streams_end(struct soft_context *context);

/* Lets all queued work run, in `lazy` mode too. True if there was none. */
bool soft_ask_for_everything(void);

CUresult soft_stream_query(struct soft_stream *stream);
CUresult soft_get_stream_attribute(const struct soft_stream_attributes *attributes,
                                   CUstreamAttrID id, CUstreamAttrValue *value);
CUresult soft_set_stream_attribute(struct soft_stream_attributes *attributes, CUstreamAttrID id,
                                   const CUstreamAttrValue *value);

#endif
