#include "codec/transport/socket_buffer.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/socket.h"

enum {
    /* Linux's tuning reaches this by default, so most sessions never read the limits. */
    SMALL_BYTES = 1 << 20
};

static struct vgpu_socket_buffer_limits send_limits, receive_limits;

/* Zero if the file is hidden, as net.core is from a network namespace of an older Linux. */
static size_t read_last_number(const char *path)
{
    char text[64] = "";
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    vgpu_close(&fd);
    const char *tab = strrchr(text, '\t');
    return size > 0 ? strtoul(tab ? tab : text, NULL, 10) : 0;
}

static void read_limits(void)
{
    send_limits.tuned = read_last_number("/proc/sys/net/ipv4/tcp_wmem");
    send_limits.set = 2 * read_last_number("/proc/sys/net/core/wmem_max");
    receive_limits.tuned = read_last_number("/proc/sys/net/ipv4/tcp_rmem");
    receive_limits.set = 2 * read_last_number("/proc/sys/net/core/rmem_max");
}

size_t vgpu_socket_buffer_choose(struct vgpu_socket_buffer_limits limits, size_t need)
{
    size_t size = VGPU_MIN(need, limits.set);
    return limits.tuned && size > limits.tuned ? size : 0;
}

void vgpu_socket_buffer_grow(int fd, int option, size_t need, size_t *size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    if (need <= VGPU_MAX(*size, SMALL_BYTES))
        return;
    pthread_once(&once, read_limits);
    size_t chosen =
        vgpu_socket_buffer_choose(option == SO_SNDBUF ? send_limits : receive_limits, need);
    if (chosen <= *size)
        return;
    *size = chosen;
    /* Linux doubles it. A failure costs only speed. */
    setsockopt(fd, SOL_SOCKET, option, &(int){(int)(chosen / 2)}, sizeof(int));
    /* Or the window that is offered would stay where the tuning left it. */
    if (option == SO_RCVBUF)
        setsockopt(fd, IPPROTO_TCP, TCP_WINDOW_CLAMP, &(int){(int)chosen}, sizeof(int));
}
