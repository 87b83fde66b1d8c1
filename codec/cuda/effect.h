/* What a call does to the stream and the event that it names. `effect` in proto/cuda.toml gives
 * each method one, from which the stub follows what is complete, and the worker what must be
 * written back before a reply. */
#ifndef VGPU_CODEC_CUDA_EFFECT_H
#define VGPU_CODEC_CUDA_EFFECT_H

enum vgpu_effect {
    VGPU_EFFECT_NONE,      /* it queues nothing, and waits for nothing */
    VGPU_EFFECT_WORK,      /* it queues work, or gives an event to something that may record it */
    VGPU_EFFECT_JOIN,      /* work that may follow other streams' */
    VGPU_EFFECT_OPEN_WAIT, /* from now on, a stream may wait for later work or another process */
    VGPU_EFFECT_WORK_IF_IDLE,   /* work that ends at once, and is sent only if it cannot block */
    VGPU_EFFECT_DESTROY,        /* it ends its stream */
    VGPU_EFFECT_RECORD,         /* it records the event in the stream */
    VGPU_EFFECT_RECORD_CONTEXT, /* it records the event behind all of a context's work */
    VGPU_EFFECT_WAIT_EVENT,     /* later work waits for the event */
    VGPU_EFFECT_COMPARE,        /* its success shows that two events are complete */
    /* The success of these shows that the stream, the event, or else the context is complete. */
    VGPU_EFFECT_QUERY,
    VGPU_EFFECT_SYNCHRONIZE,
};

#endif
