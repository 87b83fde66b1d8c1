#include <stdlib.h>
#include <string.h>

#include "host/softgpu/ptx/decoder.h"

enum {
    STATIC_SHARED_MAX = 48 * 1024
};

#define UNPLACED UINT32_MAX

/* The functions that a kernel can reach, itself first. */
struct reach {
    uint32_t *functions;
    bool *listed;
    uint32_t count;
};

static void list(struct reach *reach, uint32_t function)
{
    if (!reach->listed[function])
        reach->functions[reach->count++] = function;
    reach->listed[function] = true;
}

static CUresult decode_reachable(struct ptx_program *program, struct reach *reach,
                                 struct vgpu_error *error)
{
    bool indirect = false;
    for (uint32_t i = 0; i < reach->count; i++) {
        struct ptx_function *function = &program->functions[reach->functions[i]];
        CUresult result = ptx_decode(program, function, error);
        if (result != CUDA_SUCCESS)
            return result;
        indirect |= function->code->calls_indirectly;
        for (uint32_t callee = 0; callee < function->code->callee_count; callee++)
            list(reach, function->code->callees[callee]);
    }
    /* A pointer may lead anywhere. A function that can't be decoded fails only if it is called. */
    for (uint32_t i = 0; indirect && i < program->function_count; i++) {
        struct ptx_function *function = &program->functions[i];
        if (!function->is_kernel && function->body.size &&
            ptx_decode(program, function, NULL) == CUDA_SUCCESS)
            list(reach, i);
    }
    return CUDA_SUCCESS;
}

/* Places the static or the dynamic variables from `end` on, and returns the new end. All dynamic
 * ones share an address: a first pass finds it, and a second gives it to each. */
static uint64_t place_shared(const struct ptx_program *program, const struct reach *reach,
                             bool dynamic, uint64_t end, uint32_t *offsets)
{
    for (uint32_t i = 0; i < reach->count; i++) {
        const struct ptx_code *code = program->functions[reach->functions[i]].code;
        for (uint32_t n = 0; n < code->shared_count; n++) {
            const struct ptx_shared_use *use = &code->shared[n];
            if (use->dynamic != dynamic || (!dynamic && offsets[use->id] != UNPLACED))
                continue;
            end = ptx_align(end, use->align);
            offsets[use->id] = (uint32_t)end;
            end += use->size;
        }
    }
    return end;
}

static bool waits_for_cluster(const struct ptx_program *program, const struct reach *reach)
{
    for (uint32_t i = 0; i < reach->count; i++)
        if (program->functions[reach->functions[i]].code->waits_for_cluster)
            return true;
    return false;
}

static CUresult lay_out(struct ptx_program *program, const struct reach *reach,
                        struct vgpu_error *error)
{
    struct ptx_function *function = &program->functions[reach->functions[0]];
    size_t bytes = (program->shared_count + (size_t)1) * sizeof(uint32_t);
    struct ptx_kernel *kernel = malloc(sizeof *kernel);
    uint32_t *offsets = malloc(bytes);
    CUresult result = vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    if (kernel && offsets) {
        memset(offsets, 0xff, bytes);
        uint64_t end = place_shared(program, reach, false, 0, offsets);
        end = place_shared(program, reach, true, end, offsets);
        place_shared(program, reach, true, end, offsets);
        if (end <= STATIC_SHARED_MAX) {
            *kernel = (struct ptx_kernel){offsets, (uint32_t)end, function->code->frame_bytes,
                                          waits_for_cluster(program, reach)};
            function->kernel = kernel;
            return CUDA_SUCCESS;
        }
        result = vgpu_fail(error, CUDA_ERROR_INVALID_PTX,
                           "%.200s has more than %d bytes of static shared memory; use dynamic",
                           function->name, STATIC_SHARED_MAX);
    }
    free(kernel);
    free(offsets);
    return result;
}

CUresult ptx_link(struct ptx_program *program, uint32_t index, struct vgpu_error *error)
{
    if (program->functions[index].kernel)
        return CUDA_SUCCESS;
    struct reach reach = {calloc(program->function_count, sizeof *reach.functions),
                          calloc(program->function_count, sizeof *reach.listed), 0};
    CUresult result = vgpu_fail(error, CUDA_ERROR_OUT_OF_MEMORY, "out of host memory");
    if (reach.functions && reach.listed) {
        list(&reach, index);
        result = decode_reachable(program, &reach, error);
        if (result == CUDA_SUCCESS)
            result = lay_out(program, &reach, error);
    }
    free(reach.functions);
    free(reach.listed);
    return result;
}

CUresult ptx_program_check(struct ptx_program *program, struct vgpu_error *error)
{
    for (uint32_t i = 0; i < program->function_count; i++) {
        struct ptx_function *function = &program->functions[i];
        if (!function->body.size)
            continue;
        CUresult result = function->is_kernel ? ptx_link(program, i, error)
                                              : ptx_decode(program, function, error);
        if (result != CUDA_SUCCESS && result != CUDA_ERROR_NOT_SUPPORTED)
            return result;
    }
    return CUDA_SUCCESS;
}
