/* Turns VGPU_HOST into connections. One thread at a time may use a dialer. */
#ifndef VGPU_CLIENT_DIAL_H
#define VGPU_CLIENT_DIAL_H

#include "codec/base/address.h"

struct vgpu_dialer {
    const char *host;              /* as the user wrote it; borrowed */
    const char *path;              /* inside `host`, for a Unix socket; else null */
    struct vgpu_endpoint endpoint; /* its name is the one that the certificate must list */
    struct sockaddr_storage address;
    socklen_t address_size; /* 0 until a TCP connection has been made */
};

/* Checks the form of `host`, and touches no network. */
VGPU_MUST_CHECK vgpu_status vgpu_dialer_init(struct vgpu_dialer *dialer, const char *host,
                                             struct vgpu_error *error);

/* Makes a non-blocking connection. Later calls go to the very address that the first one reached,
 * since a name may stand for several hosts. */
VGPU_MUST_CHECK vgpu_status vgpu_dial(struct vgpu_dialer *dialer, int64_t deadline, int *fd,
                                      struct vgpu_error *error);

/* Makes it dial this numeric address for its name. False if that is none. */
bool vgpu_dialer_set_address(struct vgpu_dialer *dialer, const char *address);

/* For a connection that failed with this errno. */
vgpu_status vgpu_dial_explain(const struct vgpu_dialer *dialer, int cause,
                              struct vgpu_error *error);

struct addrinfo;

/* As getaddrinfo, which has no deadline: a dead name server would hold it for 10 s or more. */
int vgpu_resolve(const struct vgpu_endpoint *endpoint, int64_t deadline, struct addrinfo **found);

#endif
