/* Socket calls with deadlines. None raises SIGPIPE, and each works on a blocking or non-blocking
 * socket. Descriptors made here are close-on-exec. */
#ifndef VGPU_BASE_SOCKET_H
#define VGPU_BASE_SOCKET_H

#include <poll.h>
#include <stddef.h>
#include <stdint.h>

#include "codec/base/status.h"

enum {
    VGPU_SOCKET_MAX_FDS = 2
};

/* These wait for poll(2) `events`, a hang-up or an error. */
vgpu_status vgpu_poll(struct pollfd *fds, size_t count, int64_t deadline);
VGPU_MUST_CHECK vgpu_status vgpu_socket_wait(int fd, short events, int64_t deadline);

VGPU_MUST_CHECK vgpu_status vgpu_socket_send(int fd, const void *bytes, size_t size,
                                             int64_t deadline);

/* Exactly `size` bytes. */
VGPU_MUST_CHECK vgpu_status vgpu_socket_receive(int fd, void *bytes, size_t size, int64_t deadline);

/* Sends one short message over a Unix socket, with copies of `fds`. */
VGPU_MUST_CHECK vgpu_status vgpu_socket_send_fds(int fd, const void *bytes, size_t size,
                                                 const int *fds, size_t count, int64_t deadline);

/* Receives one message of up to `*size` bytes. Those of `fds` that did not come are -1. */
VGPU_MUST_CHECK vgpu_status vgpu_socket_receive_fds(int fd, void *bytes, size_t *size, int *fds,
                                                    size_t count, int64_t deadline);

/* Moves a new descriptor above the standard three. Otherwise a program that has closed one of those
 * would print into it. Passes -1 through. */
int vgpu_fd_raise(int fd);

/* Closes `*fd` if it is open, and sets it to -1. */
void vgpu_close(int *fd);

#endif
