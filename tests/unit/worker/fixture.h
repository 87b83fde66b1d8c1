/* A session with no channel, on a fake driver that has only contexts, streams and events. */
#ifndef VGPU_TESTS_UNIT_WORKER_FIXTURE_H
#define VGPU_TESTS_UNIT_WORKER_FIXTURE_H

#include <criterion/criterion.h>

#include "host/worker/core/completion.h"

#define TIMEOUT 60

struct fake_driver {
    unsigned events_created, events_destroyed;
    CUresult create_result, record_result;
};

extern struct fake_driver fake;

/* What queries of the event return from now on. Recording it sets CUDA_ERROR_NOT_READY. */
void fake_event_set(CUevent event, CUresult state);

/* A posted job in a new session, whose lock the caller then holds. The session has two devices, and
 * the next free seat in the one account that a test has. */
struct vgpu_job *open_session(void);

/* Returns its id. `number` is from 1. */
uint64_t open_context(struct vgpu_job *job, unsigned number);

#endif
