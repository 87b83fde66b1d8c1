#include "codec/wire/frame.h"

#include <string.h>

/* Both sides share pointers and kernel parameters, so they share a byte order too. */
_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the wire is little-endian");
_Static_assert(sizeof(struct vgpu_frame) == VGPU_FRAME_HEADER_BYTES, "the header has no padding");

void vgpu_frame_encode(const struct vgpu_frame *frame, uint8_t header[VGPU_FRAME_HEADER_BYTES])
{
    memcpy(header, frame, VGPU_FRAME_HEADER_BYTES);
}

vgpu_status vgpu_frame_decode(const uint8_t header[VGPU_FRAME_HEADER_BYTES],
                              struct vgpu_frame *frame)
{
    memcpy(frame, header, VGPU_FRAME_HEADER_BYTES);
    if (frame->message_size > VGPU_MESSAGE_MAX || frame->bulk_size > VGPU_BULK_MAX ||
        frame->lane >= VGPU_LANE_MAX)
        return VGPU_PROTOCOL;
    return VGPU_OK;
}

vgpu_status vgpu_control_encode(uint16_t method, const ProtobufCMessage *message,
                                struct vgpu_control_frame *out)
{
    size_t size = message ? protobuf_c_message_get_packed_size(message) : 0;
    if (size > VGPU_CONTROL_MESSAGE_MAX)
        return VGPU_INVALID;
    struct vgpu_frame frame = {.message_size = (uint32_t)size, .method = method};
    vgpu_frame_encode(&frame, out->bytes);
    if (message)
        protobuf_c_message_pack(message, out->bytes + VGPU_FRAME_HEADER_BYTES);
    out->size = VGPU_FRAME_HEADER_BYTES + size;
    return VGPU_OK;
}

vgpu_status vgpu_control_decode(const uint8_t header[VGPU_FRAME_HEADER_BYTES],
                                struct vgpu_frame *frame)
{
    VGPU_TRY(vgpu_frame_decode(header, frame));
    if (frame->message_size > VGPU_CONTROL_MESSAGE_MAX || frame->bulk_size)
        return VGPU_PROTOCOL;
    return VGPU_OK;
}

bool vgpu_control_is_bare(const uint8_t *bytes, size_t size, uint16_t method)
{
    uint8_t header[VGPU_FRAME_HEADER_BYTES];
    vgpu_frame_encode(&(struct vgpu_frame){.method = method}, header);
    return size <= sizeof header && memcmp(bytes, header, size) == 0;
}
