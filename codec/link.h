/* The link between the daemon and one worker: a SOCK_SEQPACKET pair that carries one control
 * frame per packet, and at most one descriptor with it. */
#ifndef VGPU_CODEC_LINK_H
#define VGPU_CODEC_LINK_H

#include <stdbool.h>

#include "codec/frame.h"

enum {
    VGPU_LINK_FD = 3, /* where a worker finds its end */
    VGPU_SHARE_TOKEN_BYTES = 32,
    VGPU_SHARE_CONTENT_BYTES = 64,
};

struct vgpu_link_message {
    uint16_t method;
    ProtobufCMessage *body; /* of the type that `method` names */
    int fd;                 /* or -1; set it to -1 to keep the descriptor */
};

bool vgpu_link_is_open(int link);

/* `fd` is -1 for none. A deadline of 0 never waits, and gives VGPU_TIMEOUT instead. */
VGPU_MUST_CHECK vgpu_status vgpu_link_send(int link, uint16_t method, const ProtobufCMessage *body,
                                           int fd, int64_t deadline);

VGPU_MUST_CHECK vgpu_status vgpu_link_receive(int link, int64_t deadline,
                                              struct vgpu_link_message *message);

void vgpu_link_message_fini(struct vgpu_link_message *message);

#endif
