/* A throw-away host on loopback, with its own credentials.
 *
 * A supervisor process makes its folder and runs it. When the liveness socket closes, which it does
 * however this process ends, the supervisor stops the host and removes the folder. For
 * single-threaded use. */
#ifndef VGPU_CLI_LOCAL_HOST_H
#define VGPU_CLI_LOCAL_HOST_H

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#include "codec/base/address.h"

struct local_host {
    pid_t supervisor;
    int liveness_socket;
    bool needs_gpu;
    bool is_software; /* there was no GPU */
    char address[VGPU_ADDRESS_TEXT_BYTES];
    char credentials[PATH_MAX];
};

/* `stub_folder` is kept off the host's library path. If it `needs_gpu` and there is none, that is
 * VGPU_NOT_FOUND. Any other failure has been logged. */
VGPU_MUST_CHECK vgpu_status local_host_init(struct local_host *host, const char *stub_folder,
                                            bool needs_gpu);

/* Returns once the host has stopped and its folder is gone. */
void local_host_fini(struct local_host *host);

#endif
