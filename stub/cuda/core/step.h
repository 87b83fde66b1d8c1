/* Describes a call's message to completion.h, from the handles that were packed into it. */
#ifndef VGPU_STUB_CORE_STEP_H
#define VGPU_STUB_CORE_STEP_H

#include "stub/cuda/core/object.h"

void vgpu_step_init(struct vgpu_call *call, bool is_posted, struct vgpu_step *step);

/* For no message, but to ask about the stream. */
void vgpu_step_init_for_stream(struct vgpu_call *call, CUstream stream, struct vgpu_step *step);
/* As for a query of the event. */
void vgpu_step_init_for_event(struct vgpu_item *event, struct vgpu_step *step);

/* Whether the stub sees all the work of the step's context. */
bool vgpu_step_can_tell(const struct vgpu_call *call, const struct vgpu_step *step);

/* Whether it is a synchronize or query that need not be sent. */
bool vgpu_step_is_answered(const struct vgpu_call *call, const struct vgpu_step *step);

/* As in vgpu_step. */
bool vgpu_host_waits_are_known(const struct vgpu_host *host);

/* With the result of its reply. */
void vgpu_step_replied(const struct vgpu_step *step, CUresult result);

#endif
