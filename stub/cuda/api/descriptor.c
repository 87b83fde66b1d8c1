#include "stub/cuda/api/descriptor.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "codec/base/thread.h"
#include "proto/stub_callers.h"

bool vgpu_descriptors_init(struct vgpu_host *host)
{
    host->descriptors = calloc(1, sizeof *host->descriptors);
    return host->descriptors && pthread_mutex_init(&host->descriptors->lock, NULL) == 0;
}

/* The kept end has the token waiting in it too, so nothing else need be remembered. */
static void *watch(void *argument)
{
    struct vgpu_host *host = argument;
    for (;;) {
        struct epoll_event event;
        int count = epoll_wait(host->descriptors->epoll, &event, 1, -1);
        if (count < 0 && errno != EINTR)
            return NULL;
        if (count != 1)
            continue;
        vgpuToken token;
        int kept = event.data.fd;
        /* A peer that closes with its bytes unread leaves an error, which this takes. */
        getsockopt(kept, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){sizeof(int)});
        bool has_token = recv(kept, &token, sizeof token, MSG_DONTWAIT) == sizeof token;
        epoll_ctl(host->descriptors->epoll, EPOLL_CTL_DEL, kept, NULL);
        vgpu_close(&kept);
        struct vgpu_call call;
        CUresult result = vgpu_call_init(&call, VGPU_FUNCTION_cuMemRelease, VGPU_CALL_INNER);
        call.host = host;
        vgpu_call_fini(&call,
                       result || !has_token ? result : vgpu_post_vgpuWithdraw(&call, &token));
    }
}

static bool start_watching(struct vgpu_host *host, int kept)
{
    struct vgpu_descriptors *descriptors = host->descriptors;
    pthread_mutex_lock(&descriptors->lock);
    if (!descriptors->has_thread) {
        descriptors->epoll = vgpu_fd_raise(epoll_create1(EPOLL_CLOEXEC));
        descriptors->has_thread =
            descriptors->epoll >= 0 && vgpu_thread_start("vgpu-ipc", watch, host) == VGPU_OK;
        if (!descriptors->has_thread)
            vgpu_close(&descriptors->epoll);
    }
    struct epoll_event hang_up = {.data.fd = kept};
    bool is_watched = descriptors->has_thread &&
                      epoll_ctl(descriptors->epoll, EPOLL_CTL_ADD, kept, &hang_up) == 0;
    pthread_mutex_unlock(&descriptors->lock);
    return is_watched;
}

static bool put(int end, const vgpuToken *token)
{
    return send(end, token, sizeof *token, MSG_NOSIGNAL) == sizeof *token;
}

CUresult vgpu_descriptor_create(struct vgpu_call *call, const vgpuToken *token, int *fd)
{
    int ends[2] = {-1, -1};
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0) {
        ends[0] = vgpu_fd_raise(ends[0]);
        ends[1] = vgpu_fd_raise(ends[1]);
        if (put(ends[0], token) && put(ends[1], token) && start_watching(call->host, ends[0])) {
            *fd = ends[1];
            return CUDA_SUCCESS;
        }
    }
    vgpu_log(VGPU_LOG_ERROR, "%s: cannot make a descriptor, which takes two: %s", call->coder.name,
             vgpu_cause_of(errno, NULL).text);
    vgpu_close(&ends[0]);
    vgpu_close(&ends[1]);
    vgpu_post_vgpuWithdraw(call, token);
    return CUDA_ERROR_OPERATING_SYSTEM;
}

CUresult vgpu_descriptor_read(const struct vgpu_call *call, int fd, vgpuToken *token)
{
    if (recv(fd, token, sizeof *token, MSG_PEEK | MSG_DONTWAIT | MSG_TRUNC) == sizeof *token)
        return CUDA_SUCCESS;
    vgpu_log(VGPU_LOG_WARN, "%s: descriptor %d was not exported by a program that runs on vgpu",
             call->coder.name, fd);
    return CUDA_ERROR_INVALID_VALUE;
}
