/* A frame: a fixed header, one protobuf message, then bulk bytes. docs/protocol.md is the
 * reference. Everything here is pure, and any thread may call it. */
#ifndef VGPU_CODEC_WIRE_FRAME_H
#define VGPU_CODEC_WIRE_FRAME_H

#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stdint.h>

#include "codec/base/status.h"

enum {
    VGPU_PROTOCOL_OLDEST = 2,
    VGPU_PROTOCOL_NEWEST = 2,

    VGPU_FRAME_HEADER_BYTES = 24,
    VGPU_CONTROL_MESSAGE_MAX = 16 << 10,
    VGPU_MESSAGE_MAX = 4 << 20,
    VGPU_BULK_MAX = 1 << 20,
    VGPU_LANE_MAX = 4096,
    VGPU_HOST_DEVICE_MAX = 64,
    VGPU_POD_NAME_BYTES = 254, /* in a Hello, with the zero that ends it */
};

enum vgpu_frame_flags {
    VGPU_FRAME_WAITED = 1 << 0, /* the caller waits for a reply */
    VGPU_FRAME_REPLY = 1 << 1,
    VGPU_FRAME_TWINS_IDLE = 1 << 2, /* replies have covered all work that could change a twin */
    VGPU_FRAME_IN_GRAPH = 1 << 3,   /* if this posted call fails, a graph lacks it */
    VGPU_FRAME_EXITING = 1 << 4,    /* the program is, so a parked session need not wake to free */
};

enum {
    /* On the wire, the flags from this bit up number the stripe that has the bulk bytes, if any. */
    VGPU_FRAME_STRIPE_SHIFT = 12
};

struct vgpu_frame {
    uint32_t message_size;
    uint32_t bulk_size;
    uint16_t method;
    uint16_t flags;
    uint32_t lane;
    uint32_t number;       /* 1 for a direction's first frame; wraps */
    uint32_t acknowledged; /* the number of the last frame that the sender has received whole */
};

void vgpu_frame_encode(const struct vgpu_frame *frame, uint8_t header[VGPU_FRAME_HEADER_BYTES]);

/* Refuses a header whose sizes or lane are past the limits above. */
VGPU_MUST_CHECK vgpu_status vgpu_frame_decode(const uint8_t header[VGPU_FRAME_HEADER_BYTES],
                                              struct vgpu_frame *frame);

/* A control frame has a small message and no bulk bytes, and its other fields are zero. */
struct vgpu_control_frame {
    size_t size;
    uint8_t bytes[VGPU_FRAME_HEADER_BYTES + VGPU_CONTROL_MESSAGE_MAX];
};

/* `message` is null for a method that has none. */
VGPU_MUST_CHECK vgpu_status vgpu_control_encode(uint16_t method, const ProtobufCMessage *message,
                                                struct vgpu_control_frame *out);

VGPU_MUST_CHECK vgpu_status vgpu_control_decode(const uint8_t header[VGPU_FRAME_HEADER_BYTES],
                                                struct vgpu_frame *frame);

/* Whether these bytes, up to a header's worth, are the start of that method's frame with no
 * message. */
bool vgpu_control_is_bare(const uint8_t *bytes, size_t size, uint16_t method);

#endif
