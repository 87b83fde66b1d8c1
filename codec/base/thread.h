/* Helper threads, which take no signals: those belong to the program's own threads. */
#ifndef VGPU_BASE_THREAD_H
#define VGPU_BASE_THREAD_H

#include <pthread.h>

#include "codec/base/status.h"

/* Starts a detached thread. */
VGPU_MUST_CHECK vgpu_status vgpu_thread_start(const char *name, void *(*run)(void *),
                                              void *argument);

/* Starts a thread that the caller must join as soon as it may have ended. */
VGPU_MUST_CHECK vgpu_status vgpu_thread_create(pthread_t *thread, const char *name,
                                               void *(*run)(void *), void *argument);

#endif
