#include "host/softgpu/driver/lender.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/socket.h"
#include "codec/base/thread.h"
#include "host/softgpu/driver/settings.h"

#define PATIENCE (10 * VGPU_SECOND)

struct request {
    uint64_t token;
    int32_t fd;
    uint32_t kind;
};

static pthread_once_t once = PTHREAD_ONCE_INIT;
static int listener = -1;
static uint32_t own_address;

/* In the abstract namespace, so that there is no file to allow or to remove. */
static struct sockaddr_un name_of(uint32_t address)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "vgpu-soft-%08x", address);
    return name;
}

/* A request can name any descriptor, but only one with that token in its label is lent. */
static void answer(int peer)
{
    struct request request;
    size_t size = sizeof request;
    int64_t deadline = vgpu_now() + VGPU_SECOND;
    if (vgpu_socket_receive_fds(peer, &request, &size, NULL, 0, deadline) || size != sizeof request)
        return;
    struct soft_label label;
    int fd = fcntl(request.fd, F_GET_SEALS) > 0 && request.fd != soft_settings.board
                 ? fcntl(request.fd, F_DUPFD_CLOEXEC, 0)
                 : -1;
    if (fd >= 0 && soft_shared_read(fd, request.kind, &label) && label.token == request.token &&
        vgpu_socket_send_fds(peer, "", 1, &fd, 1, deadline) != VGPU_OK)
        shutdown(peer, SHUT_RDWR);
    vgpu_close(&fd);
}

static void *lend(void *argument)
{
    for (;;) {
        int peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC);
        if (peer >= 0)
            answer(peer);
        else
            nanosleep(&(struct timespec){.tv_nsec = 10 * VGPU_MILLISECOND}, NULL);
        vgpu_close(&peer);
    }
    return argument;
}

static void start(void)
{
    uint32_t address = arc4random() | 1;
    struct sockaddr_un name = name_of(address);
    listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (listener < 0 || bind(listener, (struct sockaddr *)&name, sizeof name) != 0 ||
        listen(listener, SOMAXCONN) != 0 ||
        vgpu_thread_start("vgpu-lender", lend, NULL) != VGPU_OK) {
        vgpu_close(&listener);
        return;
    }
    own_address = address;
}

uint32_t soft_lender_start(void)
{
    pthread_once(&once, start);
    return own_address;
}

int soft_lender_ask(struct soft_ticket ticket, enum soft_shared_kind kind)
{
    struct request request = {ticket.token, ticket.fd, kind};
    struct sockaddr_un name = name_of(ticket.lender);
    int64_t deadline = vgpu_now() + PATIENCE;
    int peer = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), fd = -1;
    char byte;
    if (peer < 0 || connect(peer, (struct sockaddr *)&name, sizeof name) != 0 ||
        vgpu_socket_send(peer, &request, sizeof request, deadline) != VGPU_OK ||
        vgpu_socket_receive_fds(peer, &byte, &(size_t){1}, &fd, 1, deadline) != VGPU_OK)
        fd = -1;
    vgpu_close(&peer);
    return fd;
}
