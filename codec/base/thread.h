/* Helper threads, which take no signals: those belong to the program's own threads. */
#ifndef VGPU_BASE_THREAD_H
#define VGPU_BASE_THREAD_H

#include <pthread.h>

#include "codec/base/status.h"

VGPU_MUST_CHECK vgpu_status vgpu_thread_start(pthread_t *thread, const char *name,
                                              void *(*run)(void *), void *argument);

#endif
