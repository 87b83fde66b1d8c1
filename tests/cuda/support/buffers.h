/* Memory of every kind, each piece with a model of what it should hold. */
#ifndef VGPU_TESTS_CUDA_BUFFERS_H
#define VGPU_TESTS_CUDA_BUFFERS_H

#include "tests/cuda/support/cases.h"

enum kind {
    PAGEABLE,
    PINNED,
    REGISTERED,
    MANAGED,
    DEVICE,
    KINDS
};

/* Memory of some kind, and what it should hold. */
struct buffer {
    enum kind kind;
    size_t size;
    unsigned char *bytes, *model;
};

static inline struct buffer buffer_create(enum kind kind, size_t size, uint32_t seed)
{
    struct buffer buffer = {kind, size, NULL, malloc(size)};
    CUdeviceptr managed;
    if (kind == MANAGED) {
        CHECK(cuMemAllocManaged(&managed, size, CU_MEM_ATTACH_GLOBAL));
        buffer.bytes = (unsigned char *)managed;
    } else if (kind == PINNED || kind == DEVICE) {
        buffer.bytes = kind == PINNED ? gpu_allocate_pinned(size) : gpu_allocate(size);
    } else {
        buffer.bytes = aligned_alloc(4096, (size / 4096 + 1) * 4096);
    }
    for (size_t i = 0; i < size; i++)
        buffer.model[i] = (unsigned char)next_random(&seed);
    if (kind == DEVICE)
        gpu_upload(buffer.bytes, buffer.model, size);
    else
        memcpy(buffer.bytes, buffer.model, size);
    if (kind == REGISTERED)
        CHECK(cuMemHostRegister(buffer.bytes, size, 0));
    gpu_synchronize();
    return buffer;
}

static inline void buffer_check_and_destroy(struct buffer *buffer)
{
    unsigned char *found = buffer->bytes;
    if (buffer->kind == DEVICE)
        gpu_download(found = malloc(buffer->size), buffer->bytes, buffer->size);
    for (size_t i = 0; i < buffer->size; i++)
        EXPECT(found[i] == buffer->model[i], "kind %d differs at byte %zu", buffer->kind, i);
    if (buffer->kind == REGISTERED)
        CHECK(cuMemHostUnregister(buffer->bytes));
    if (buffer->kind == MANAGED || buffer->kind == DEVICE)
        gpu_free(buffer->bytes);
    if (buffer->kind == PINNED)
        gpu_free_pinned(buffer->bytes);
    else if (buffer->kind != MANAGED)
        free(found);
    free(buffer->model);
}

static inline CUmemorytype type_of(const struct buffer *buffer)
{
    if (buffer->kind == MANAGED)
        return CU_MEMORYTYPE_UNIFIED;
    return buffer->kind == DEVICE ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
}

/* The driver ignores whichever of the two addresses the type does not name. */
#define SIDE(side, buffer)                                                                         \
    .side##MemoryType = type_of(buffer), .side##Host = (buffer)->bytes,                            \
    .side##Device = (CUdeviceptr)(buffer)->bytes

#define OFFSET(copy, side, y, z)                                                                   \
    ((((copy)->side##Z + (z)) * (copy)->side##Height + (copy)->side##Y + (y)) *                    \
         (copy)->side##Pitch +                                                                     \
     (copy)->side##XInBytes)

static inline void model_copy(const CUDA_MEMCPY3D *copy, struct buffer *to,
                              const struct buffer *from)
{
    for (size_t z = 0; z < copy->Depth; z++) {
        for (size_t y = 0; y < copy->Height; y++)
            memcpy(to->model + OFFSET(copy, dst, y, z), from->model + OFFSET(copy, src, y, z),
                   copy->WidthInBytes);
    }
}

#endif
