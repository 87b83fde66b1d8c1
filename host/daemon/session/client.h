/* Who a session's client is. */
#ifndef VGPU_DAEMON_SESSION_CLIENT_H
#define VGPU_DAEMON_SESSION_CLIENT_H

#include "codec/base/address.h"
#include "host/common/account.h"
#include "proto/control.pb-c.h"

/* All of it is safe to print. Only the address is verified: the client reports the rest. */
struct vgpu_client {
    char address[VGPU_ADDRESS_TEXT_BYTES];
    char program[VGPU_PROGRAM_BYTES];
    char machine[96];
    char pod[VGPU_POD_NAME_BYTES], pod_namespace[VGPU_POD_NAME_BYTES];
    uint32_t pid;
    uint64_t started;
};

void vgpu_client_describe(struct vgpu_client *client, const char *address,
                          const Vgpu__Hello *hello);

#endif
