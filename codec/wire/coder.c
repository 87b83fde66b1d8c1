#include "codec/wire/coder.h"

#include <stdalign.h>

#include "codec/base/log.h"
#include "codec/wire/frame.h"

void vgpu_coder_fail(struct vgpu_coder *coder, CUresult error)
{
    if (coder->error == CUDA_SUCCESS)
        coder->error = error;
}

static void too_large(struct vgpu_coder *coder, int limit)
{
    if (coder->error == CUDA_SUCCESS)
        vgpu_log(VGPU_LOG_ERROR, "%s: its arguments need more than %d MiB; check their lengths",
                 coder->name, limit >> 20);
    vgpu_coder_fail(coder, CUDA_ERROR_INVALID_VALUE);
    coder->is_short = true;
}

void *vgpu_coder_alloc(struct vgpu_coder *coder, size_t count, size_t size)
{
    size_t total;
    char *bytes = NULL;
    /* A type's size is a multiple of its alignment, and no type needs more than a tensor map. */
    size_t slack = size % alignof(CUtensorMap) ? 0 : alignof(CUtensorMap);
    if (!__builtin_mul_overflow(count, size, &total) && total <= VGPU_ARENA_MAX)
        bytes = vgpu_arena_alloc(coder->arena, total + slack);
    if (!bytes)
        too_large(coder, VGPU_ARENA_MAX);
    return bytes && slack ? bytes + -(uintptr_t)bytes % slack : bytes;
}

void vgpu_coder_unserved(struct vgpu_coder *coder)
{
    vgpu_log(VGPU_LOG_WARN, "%s is not served with these arguments; see docs/compatibility.md",
             coder->name);
    vgpu_coder_fail(coder, CUDA_ERROR_NOT_SUPPORTED);
}

void vgpu_coder_refuse(struct vgpu_coder *coder, const char *pointer)
{
    vgpu_log(VGPU_LOG_WARN, "%s: %s can't cross to the host, so it must be null", coder->name,
             pointer);
    vgpu_coder_fail(coder, CUDA_ERROR_NOT_SUPPORTED);
}

void vgpu_coder_unknown(struct vgpu_coder *coder, const char *union_name, int selector)
{
    vgpu_log(VGPU_LOG_WARN, "%s: a %s of kind %d is not served", coder->name, union_name, selector);
    vgpu_coder_fail(coder, CUDA_ERROR_INVALID_VALUE);
}

void *vgpu_coder_bytes(struct vgpu_coder *coder, ProtobufCBinaryData field)
{
    return field.len ? field.data : vgpu_coder_alloc(coder, 0, 1);
}

void *vgpu_coder_serialize(struct vgpu_coder *coder, const ProtobufCMessage *message, size_t *size)
{
    *size = protobuf_c_message_get_packed_size(message);
    if (*size > VGPU_MESSAGE_MAX) {
        too_large(coder, VGPU_MESSAGE_MAX);
        return NULL;
    }
    void *bytes = vgpu_coder_alloc(coder, 1, *size);
    if (bytes)
        protobuf_c_message_pack(message, bytes);
    return bytes;
}

static void *take(void *arena, size_t size)
{
    return vgpu_arena_alloc(arena, size);
}

static void keep(void *arena, void *bytes)
{
    (void)arena, (void)bytes;
}

ProtobufCMessage *vgpu_coder_parse(struct vgpu_coder *coder, const ProtobufCMessageDescriptor *type,
                                   const void *bytes, size_t size)
{
    ProtobufCAllocator allocator = {take, keep, coder->arena};
    return protobuf_c_message_unpack(type, &allocator, size, bytes);
}
