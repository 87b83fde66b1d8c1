/* Support for the generated conversions between C values and messages. A coder serves one call, on
 * one thread. A step that fails records the error and later steps are harmless, so the caller
 * checks once, at the end. */
#ifndef VGPU_CODEC_WIRE_CODER_H
#define VGPU_CODEC_WIRE_CODER_H

#include <cudaProfiler.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <string.h>

#include "codec/base/arena.h"
#include "codec/base/status.h"
#include "codec/wire/objects.h"

/* Returns early with the error of a CUDA step that failed. */
#define VGPU_CUDA_TRY(step)                                                                        \
    do {                                                                                           \
        CUresult tried_ = (step);                                                                  \
        if (tried_ != CUDA_SUCCESS)                                                                \
            return tried_;                                                                         \
    } while (0)

#define VGPU_LENGTH(count) ((count) > 0 ? (size_t)(count) : 0)
/* The type of an lvalue, less its `const`. */
#define VGPU_MUTABLE(value) __typeof__(((void)0, (value)))

struct vgpu_coder {
    struct vgpu_arena *arena;
    const char *name; /* of the call, for the log */
    CUresult error;   /* the first */
    bool is_short;    /* it has run out of room, so a message that it built may have holes */
};

void vgpu_coder_fail(struct vgpu_coder *coder, CUresult error);

/* Zeroed, and lasts as long as the call. */
void *vgpu_coder_alloc(struct vgpu_coder *coder, size_t count, size_t size);

/* Returns `holds`. If that is false the message is inconsistent, and the call fails. */
static inline bool vgpu_coder_expect(struct vgpu_coder *coder, bool holds)
{
    if (!holds)
        vgpu_coder_fail(coder, CUDA_ERROR_INVALID_VALUE);
    return holds;
}

void vgpu_coder_unserved(struct vgpu_coder *coder);
void vgpu_coder_refuse(struct vgpu_coder *coder, const char *pointer);
void vgpu_coder_unknown(struct vgpu_coder *coder, const char *union_name, int selector);

/* A field's bytes; not null even if there are none. */
void *vgpu_coder_bytes(struct vgpu_coder *coder, ProtobufCBinaryData field);

/* Both use the arena, and give null on failure. */
void *vgpu_coder_serialize(struct vgpu_coder *coder, const ProtobufCMessage *message, size_t *size);
ProtobufCMessage *vgpu_coder_parse(struct vgpu_coder *coder, const ProtobufCMessageDescriptor *type,
                                   const void *bytes, size_t size);

/* What the driver says of a handle that is not a live one of this kind. */
static inline CUresult vgpu_handle_error(enum vgpu_kind kind)
{
    switch (kind) {
    case VGPU_CONTEXT:
    case VGPU_GREEN:
        return CUDA_ERROR_INVALID_CONTEXT;
    case VGPU_GRAPH:
    case VGPU_NODE:
    case VGPU_EXECUTABLE:
    case VGPU_USER_OBJECT:
    case VGPU_POOL:
    case VGPU_PHYSICAL:
    case VGPU_TEXTURE_REFERENCE:
    case VGPU_SURFACE_REFERENCE:
        return CUDA_ERROR_INVALID_VALUE;
    default:
        return CUDA_ERROR_INVALID_HANDLE;
    }
}

/* The stub and the worker each define these. The wire has ids, and the host's own ordinals. */
uint64_t vgpu_pack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, const void *handle);
void *vgpu_unpack_handle(struct vgpu_coder *coder, enum vgpu_kind kind, uint64_t id);
int32_t vgpu_pack_device(struct vgpu_coder *coder, CUdevice device);
CUdevice vgpu_unpack_device(struct vgpu_coder *coder, int32_t ordinal);

#endif
