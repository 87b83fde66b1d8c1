/* Straight-line coders for the most frequent messages. They write exactly the bytes that
 * protobuf-c would, and leave to it whatever they do not expect. This is pure. */
#ifndef VGPU_CODEC_WIRE_FAST_PATH_H
#define VGPU_CODEC_WIRE_FAST_PATH_H

#include "codec/wire/encoding.h"

struct vgpu_fast_path {
    const ProtobufCMessageDescriptor *type;
    size_t (*bound)(const void *message); /* no less than `put` writes */
    uint8_t *(*put)(uint8_t *at, const void *message);
    void *(*get)(struct vgpu_reader *reader);
};

/* Generated: each method's request, where it has such coders, and at zero a bare status. */
extern const struct vgpu_fast_path vgpu_fast_path_coders[];
extern const size_t vgpu_fast_path_count;

static inline const struct vgpu_fast_path *
vgpu_fast_path_find(uint16_t method, const ProtobufCMessageDescriptor *type)
{
    size_t row = type == vgpu_fast_path_coders[0].type ? 0 : method;
    return row < vgpu_fast_path_count && vgpu_fast_path_coders[row].type == type
               ? &vgpu_fast_path_coders[row]
               : NULL;
}

/* As vgpu_coder_serialize and vgpu_coder_parse, for any message of this method. */

static inline void *vgpu_fast_path_serialize(struct vgpu_coder *coder, uint16_t method,
                                             const ProtobufCMessage *message, size_t *size)
{
    const struct vgpu_fast_path *fast = vgpu_fast_path_find(method, message->descriptor);
    size_t bound = fast ? fast->bound(message) : SIZE_MAX;
    uint8_t *bytes = fast && bound <= 1 << 20 ? vgpu_arena_take(coder->arena, bound) : NULL;
    if (!bytes)
        return vgpu_coder_serialize(coder, message, size);
    *size = (size_t)(fast->put(bytes, message) - bytes);
    return bytes;
}

static inline ProtobufCMessage *vgpu_fast_path_parse(struct vgpu_coder *coder, uint16_t method,
                                                     const ProtobufCMessageDescriptor *type,
                                                     const uint8_t *bytes, size_t size)
{
    const struct vgpu_fast_path *fast = vgpu_fast_path_find(method, type);
    struct vgpu_reader reader = {bytes, bytes + size, coder->arena, false};
    ProtobufCMessage *message = fast ? fast->get(&reader) : NULL;
    return message && vgpu_get_done(&reader) ? message : vgpu_coder_parse(coder, type, bytes, size);
}

#endif
