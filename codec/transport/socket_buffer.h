/* Grows a TCP socket's buffers past where Linux's own tuning stops. To set a size turns that tuning
 * off, and another limit then applies, which is often the lower. So a size is set only where it
 * gains. Any thread may call these. */
#ifndef VGPU_TRANSPORT_SOCKET_BUFFER_H
#define VGPU_TRANSPORT_SOCKET_BUFFER_H

#include <stddef.h>

/* In bytes as Linux counts them, with its own overhead. */
struct vgpu_socket_buffer_limits {
    size_t tuned; /* the last of tcp_wmem or tcp_rmem */
    size_t set;   /* twice wmem_max or rmem_max */
};

/* The size to set for a flow that needs `need` bytes, or zero to leave it to Linux. */
size_t vgpu_socket_buffer_choose(struct vgpu_socket_buffer_limits limits, size_t need);

/* `option` is SO_SNDBUF or SO_RCVBUF. `*size` is what has been set, which starts as zero for each
 * socket. A buffer never shrinks. */
void vgpu_socket_buffer_grow(int fd, int option, size_t need, size_t *size);

#endif
