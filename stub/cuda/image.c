#include "stub/cuda/image.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "codec/base/log.h"
#include "codec/image.h"
#include "codec/jit.h"
#include "proto/stub_callers.h"

/* `whole` is where these bytes go in the image. */
static CUresult stage_part(struct vgpu_call *call, const char *bytes, size_t size,
                           struct vgpu_window whole, unsigned unlinked)
{
    for (size_t done = 0; done < size; done += VGPU_CHUNK_BYTES) {
        call->bulk = bytes + done;
        call->bulk_size = VGPU_MIN(size - done, VGPU_CHUNK_BYTES);
        call->cannot_fail = true;
        VGPU_CUDA_TRY(vgpu_post_vgpuStageImage(call, whole.base + done, whole.size, unlinked));
    }
    return CUDA_SUCCESS;
}

static CUresult too_large(const struct vgpu_call *call)
{
    vgpu_log(VGPU_LOG_ERROR, "%s: the image is damaged, or over the limit of %zu GiB",
             call->coder.name, VGPU_IMAGE_MAX >> 30);
    return CUDA_ERROR_INVALID_IMAGE;
}

CUresult vgpu_image_stage_bytes(struct vgpu_call *call, const void *bytes, size_t size)
{
    if (!bytes || !size)
        return CUDA_ERROR_INVALID_VALUE;
    return size > VGPU_IMAGE_MAX ? too_large(call)
                                 : stage_part(call, bytes, size, (struct vgpu_window){0, size}, 0);
}

CUresult vgpu_image_stage(struct vgpu_call *call, const void *image)
{
    if (!image)
        return CUDA_ERROR_INVALID_VALUE;
    const void *const *unlinked = vgpu_image_unlinked(image);
    unsigned count = 0;
    while (unlinked && unlinked[count])
        count++;
    image = vgpu_image_unwrap(image);
    size_t *sizes = vgpu_coder_alloc(&call->coder, count + 1, sizeof *sizes);
    struct vgpu_window whole = {0};
    for (unsigned i = 0; i <= count; i++) {
        const void *part = i ? unlinked[i - 1] : image;
        if (!sizes || !part || vgpu_image_size(part, VGPU_IMAGE_MAX, &sizes[i]) != VGPU_OK)
            return too_large(call);
        whole.size = vgpu_image_padded(whole.size) + sizes[i];
    }
    if (whole.size > VGPU_IMAGE_MAX || count > VGPU_UNLINKED_MAX)
        return too_large(call);
    for (unsigned i = 0; i <= count; whole.base += vgpu_image_padded(sizes[i++]))
        VGPU_CUDA_TRY(stage_part(call, i ? unlinked[i - 1] : image, sizes[i], whole, count));
    return CUDA_SUCCESS;
}

static CUresult stage_open_file(struct vgpu_call *call, FILE *file)
{
    struct stat facts;
    if (fstat(fileno(file), &facts) != 0 || !S_ISREG(facts.st_mode))
        return CUDA_ERROR_FILE_NOT_FOUND;
    size_t size = (size_t)facts.st_size;
    if (size > VGPU_IMAGE_MAX)
        return too_large(call);
    if (!size)
        return CUDA_ERROR_INVALID_IMAGE;
    char *bytes = malloc(size);
    if (!bytes)
        return CUDA_ERROR_OUT_OF_MEMORY;
    bool is_whole = fread(bytes, 1, size, file) == size;
    CUresult result =
        is_whole ? vgpu_image_stage_bytes(call, bytes, size) : CUDA_ERROR_INVALID_IMAGE;
    free(bytes);
    return result;
}

CUresult vgpu_image_stage_file(struct vgpu_call *call, const char *path)
{
    if (!path)
        return CUDA_ERROR_INVALID_VALUE;
    FILE *file = fopen(path, "rbe");
    if (!file)
        return CUDA_ERROR_FILE_NOT_FOUND;
    CUresult result = stage_open_file(call, file);
    fclose(file);
    return result;
}

CUresult vgpu_jit_pack(struct vgpu_call *call, struct vgpu_jit *jit)
{
    if (jit->count > VGPU_JIT_OPTION_MAX || (jit->count && (!jit->keys || !jit->values)))
        return CUDA_ERROR_INVALID_VALUE;
    jit->options = vgpu_coder_alloc(&call->coder, jit->count, sizeof *jit->options);
    for (unsigned i = 0; jit->options && i < jit->count; i++) {
        enum vgpu_jit_form form = vgpu_jit_form(jit->keys[i]);
        if (form == VGPU_JIT_UNSERVED) {
            vgpu_log(VGPU_LOG_WARN, "%s: JIT option %d is not served", call->coder.name,
                     (int)jit->keys[i]);
            return (unsigned)jit->keys[i] < CU_JIT_NUM_OPTIONS ? CUDA_ERROR_NOT_SUPPORTED
                                                               : CUDA_ERROR_INVALID_VALUE;
        }
        uint64_t value = (uintptr_t)jit->values[i];
        if (jit->keys[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES)
            jit->info_capacity = (unsigned)value;
        if (jit->keys[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            jit->error_capacity = (unsigned)value;
        jit->options[i] = (vgpuJitOption){jit->keys[i], form == VGPU_JIT_LOG ? !!value : value};
    }
    return call->coder.error;
}

/* By the program's own figures, and never the host's. */
static void fill_log(const struct vgpu_jit *jit, CUjit_option buffer_key, size_t size,
                     const char *text)
{
    char *buffer = NULL;
    for (unsigned i = 0; i < jit->count; i++) {
        if (jit->keys[i] == buffer_key)
            buffer = jit->values[i];
    }
    if (buffer && size && text)
        snprintf(buffer, size, "%s", text);
}

void vgpu_jit_unpack(const struct vgpu_jit *jit)
{
    fill_log(jit, CU_JIT_INFO_LOG_BUFFER, jit->info_capacity, jit->info_log);
    fill_log(jit, CU_JIT_ERROR_LOG_BUFFER, jit->error_capacity, jit->error_log);
    for (unsigned i = 0; i < jit->count; i++) {
        void *value = (void *)(uintptr_t)jit->options[i].value;
        /* An array of inputs alone may be read-only. */
        if (vgpu_jit_form(jit->keys[i]) == VGPU_JIT_NUMBER && jit->values[i] != value)
            jit->values[i] = value;
    }
}
