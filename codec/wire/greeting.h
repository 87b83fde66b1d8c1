/* The first bytes of a channel's connection, sent in the clear so that the daemon can pass the
 * connection to the right worker. They prove nothing: the worker asks for the session's key. */
#ifndef VGPU_CODEC_WIRE_GREETING_H
#define VGPU_CODEC_WIRE_GREETING_H

#include <stdint.h>

#include "codec/base/status.h"

enum {
    VGPU_SESSION_ID_BYTES = 16,
    VGPU_GREETING_BYTES = 32,
    /* A TLS handshake starts with 0x16, so one byte tells a channel from a control connection. */
    VGPU_GREETING_FIRST_BYTE = 'V',
};

struct vgpu_greeting {
    uint32_t version;   /* as agreed on the control connection */
    uint16_t transport; /* a Vgpu__Transport */
    uint16_t purpose;   /* a Vgpu__Purpose */
    /* A liveness socket has the Welcome's secret here instead. */
    uint8_t session_id[VGPU_SESSION_ID_BYTES];
};

void vgpu_greeting_encode(const struct vgpu_greeting *greeting, uint8_t bytes[VGPU_GREETING_BYTES]);

VGPU_MUST_CHECK vgpu_status vgpu_greeting_decode(const uint8_t bytes[VGPU_GREETING_BYTES],
                                                 struct vgpu_greeting *greeting);

#endif
