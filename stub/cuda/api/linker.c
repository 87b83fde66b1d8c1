/* The JIT's linker. Its logs and its result belong to the link, and last until that is destroyed.
 */
#include <stdlib.h>

#include "codec/cuda/image.h"
#include "proto/stub_bodies.h"
#include "stub/cuda/core/image.h"
#include "stub/cuda/core/object.h"

CUresult vgpu_cuLinkCreate(struct vgpu_call *call, unsigned int numOptions, CUjit_option *options,
                           void **optionValues, CUlinkState *stateOut)
{
    struct vgpu_jit jit = {.count = numOptions, .keys = options, .values = optionValues};
    VGPU_CUDA_TRY(vgpu_jit_pack(call, &jit));
    VGPU_CUDA_TRY(vgpu_wait_cuLinkCreate(call, numOptions, stateOut, jit.options));
    struct vgpu_item *item = vgpu_item_find(VGPU_LINK, vgpu_id_of(*stateOut));
    if (item)
        item->link.jit = malloc(sizeof jit);
    if (!item || !item->link.jit)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *item->link.jit = jit;
    return CUDA_SUCCESS;
}

/* After any step, successful or not, the program gets the logs so far. Returns `result`. */
static CUresult report(struct vgpu_call *call, CUlinkState state, CUresult result)
{
    const struct vgpu_item *item = vgpu_item_find(VGPU_LINK, vgpu_id_of(state));
    if (!item || !item->link.jit || !item->link.jit->count)
        return result;
    struct vgpu_jit jit = *item->link.jit;
    jit.options = vgpu_coder_alloc(&call->coder, jit.count, sizeof *jit.options);
    CUresult reported = vgpu_wait_vgpuLinkReport(call, state, jit.options, jit.count, &jit.info_log,
                                                 &jit.error_log);
    if (reported == CUDA_SUCCESS)
        vgpu_jit_unpack(&jit);
    return result ? result : reported;
}

static CUresult add_staged(struct vgpu_call *call, CUlinkState state, CUjitInputType type,
                           const char *name, struct vgpu_jit jit)
{
    VGPU_CUDA_TRY(vgpu_jit_pack(call, &jit));
    return report(call, state,
                  vgpu_wait_cuLinkAddData(call, state, type, name, jit.count, jit.options));
}

CUresult vgpu_cuLinkAddData(struct vgpu_call *call, CUlinkState state, CUjitInputType type,
                            void *data, size_t size, const char *name, unsigned int numOptions,
                            CUjit_option *options, void **optionValues)
{
    /* A fatbin says how long it is, and may come in one of the runtime's wrappers. */
    if (data && type == CU_JIT_INPUT_FATBINARY) {
        data = (void *)vgpu_image_unwrap(data);
        if (!data || vgpu_image_size(data, VGPU_IMAGE_MAX, &size) != VGPU_OK)
            return CUDA_ERROR_INVALID_IMAGE;
    }
    VGPU_CUDA_TRY(vgpu_image_stage_bytes(call, data, size));
    return add_staged(
        call, state, type, name,
        (struct vgpu_jit){.count = numOptions, .keys = options, .values = optionValues});
}

CUresult vgpu_cuLinkAddFile(struct vgpu_call *call, CUlinkState state, CUjitInputType type,
                            const char *path, unsigned int numOptions, CUjit_option *options,
                            void **optionValues)
{
    VGPU_CUDA_TRY(vgpu_image_stage_file(call, path));
    return add_staged(
        call, state, type, path,
        (struct vgpu_jit){.count = numOptions, .keys = options, .values = optionValues});
}

CUresult vgpu_cuLinkComplete(struct vgpu_call *call, CUlinkState state, void **cubinOut,
                             size_t *sizeOut)
{
    size_t size = 0;
    VGPU_CUDA_TRY(report(call, state, vgpu_wait_cuLinkComplete(call, state, &size)));
    struct vgpu_item *item = vgpu_item_find(VGPU_LINK, vgpu_id_of(state));
    void *image = item && size <= VGPU_IMAGE_MAX ? realloc(item->link.image, size + 1) : NULL;
    if (!image)
        return CUDA_ERROR_OUT_OF_MEMORY;
    item->link.image = image;
    VGPU_CUDA_TRY(vgpu_wait_vgpuLinkRead(call, state, VGPU_SEND(.sink = image, .sink_size = size)));
    if (sizeOut)
        *sizeOut = size;
    return VGPU_ANSWER(cubinOut, image);
}

CUresult vgpu_cuLinkDestroy(struct vgpu_call *call, CUlinkState state)
{
    return vgpu_item_destroyed(state, vgpu_wait_cuLinkDestroy(call, state));
}
