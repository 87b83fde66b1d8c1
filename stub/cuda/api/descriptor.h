/* Shareable descriptors. The driver's own stay on the host, and the program gets one end of a
 * socket pair with a token waiting in it. A thread watches the other end, and tells the host when
 * the last copy in any process has been closed. Any thread may call these. */
#ifndef VGPU_STUB_API_DESCRIPTOR_H
#define VGPU_STUB_API_DESCRIPTOR_H

#include <pthread.h>
#include <stdbool.h>

#include "proto/session.h"

struct vgpu_call;
struct vgpu_host;

/* One host's. */
struct vgpu_descriptors {
    pthread_mutex_t lock;
    bool has_thread;
    int epoll;
    uint64_t last_tag; /* see external.c, which also takes the lock */
};

/* False for want of memory. */
bool vgpu_descriptors_init(struct vgpu_host *host);

/* On failure the token is withdrawn. */
CUresult vgpu_descriptor_create(struct vgpu_call *call, const vgpuToken *token, int *fd);

/* Leaves the token there for other readers. */
CUresult vgpu_descriptor_read(const struct vgpu_call *call, int fd, vgpuToken *token);

#endif
