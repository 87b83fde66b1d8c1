/* The JIT linker. Its inputs must hold PTX, and the "cubin" that it gives is PTX text. */
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/handle.h"
#include "host/softgpu/driver/jit.h"
#include "host/softgpu/driver/list.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/image/image.h"
#include "host/softgpu/ptx/merge.h"

/* The program's array of values need last only if it has outputs, so inputs are copied. */
struct linker {
    CUlinkState handle;
    unsigned option_count;
    CUjit_option options[CU_JIT_NUM_OPTIONS];
    void *values[CU_JIT_NUM_OPTIONS];
    void **outputs[CU_JIT_NUM_OPTIONS]; /* null for inputs */
    int64_t time;
    struct ptx_program **programs;
    size_t count;
    char *text; /* once it is complete */
};

#define ENTER_LINKER(state)                                                                        \
    SOFT_ENTER();                                                                                  \
    struct linker *linker = soft_handle_find(SOFT_LINK, (state));                                  \
    SOFT_TRY(linker ? CUDA_SUCCESS : CUDA_ERROR_INVALID_HANDLE)

static CUresult report(struct linker *linker, CUresult result, const struct ptx_program *program,
                       const char *problem, int64_t start)
{
    void *values[CU_JIT_NUM_OPTIONS];
    memcpy(values, linker->values, sizeof values);
    linker->time += vgpu_now() - start;
    struct soft_source source = {
        .option_count = linker->option_count, .options = linker->options, .values = values};
    bool failed = result != CUDA_SUCCESS;
    soft_jit_report(&source, failed ? NULL : program, failed ? problem : "", linker->time);
    for (unsigned i = 0; i < linker->option_count; i++)
        if (linker->outputs[i])
            *linker->outputs[i] = values[i];
    return failed ? soft_refuse(result, "%s", problem) : CUDA_SUCCESS;
}

CUresult cuLinkCreate(unsigned int numOptions, CUjit_option *options, void **optionValues,
                      CUlinkState *stateOut)
{
    SOFT_ENTER();
    SOFT_REQUIRE(stateOut && numOptions <= CU_JIT_NUM_OPTIONS);
    SOFT_TRY(soft_jit_check(&(struct soft_source){NULL, NULL, numOptions, options, optionValues}));
    struct linker *linker = malloc(sizeof *linker);
    CUlinkState handle = soft_handle_open(SOFT_LINK, linker);
    if (!linker || !handle) {
        free(linker);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *linker = (struct linker){.handle = handle, .option_count = numOptions};
    for (unsigned i = 0; i < numOptions; i++) {
        linker->options[i] = options[i];
        linker->values[i] = optionValues[i];
        if (options[i] == CU_JIT_WALL_TIME || options[i] == CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES ||
            options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
            linker->outputs[i] = &optionValues[i];
    }
    *stateOut = handle;
    return CUDA_SUCCESS;
}

static CUresult add(struct linker *linker, CUjitInputType type, struct soft_source source,
                    size_t size)
{
    SOFT_REQUIRE((source.path || (source.image && size)) && type < CU_JIT_NUM_INPUT_TYPES &&
                 !linker->text);
    SOFT_TRY(soft_jit_check(&source));
    SOFT_NEED_MEMORY(soft_make_room(&linker->programs, linker->count, sizeof *linker->programs));
    int64_t start = vgpu_now();
    if (type > CU_JIT_INPUT_FATBINARY)
        return report(linker, CUDA_ERROR_NOT_SUPPORTED, NULL,
                      "linking objects, libraries and NVVM needs a real GPU; give PTX or a fatbin",
                      start);
    struct vgpu_error error = {""};
    struct ptx_program *program = NULL;
    CUresult result =
        source.path
            ? soft_image_load_file(source.path, false, soft_settings.model.arch, &error, &program)
            : soft_image_load_part(source.image, size, soft_settings.model.arch, &error, &program);
    if (result == CUDA_SUCCESS)
        linker->programs[linker->count++] = program;
    return report(linker, result, program, error.text, start);
}

CUresult cuLinkAddData(CUlinkState state, CUjitInputType type, void *data, size_t size,
                       const char *name, unsigned int numOptions, CUjit_option *options,
                       void **optionValues)
{
    (void)name;
    ENTER_LINKER(state);
    return add(linker, type, (struct soft_source){data, NULL, numOptions, options, optionValues},
               size);
}

CUresult cuLinkAddFile(CUlinkState state, CUjitInputType type, const char *path,
                       unsigned int numOptions, CUjit_option *options, void **optionValues)
{
    ENTER_LINKER(state);
    return add(linker, type, (struct soft_source){NULL, path, numOptions, options, optionValues},
               0);
}

/* Loading the result once finds the names that are undefined or defined twice. */
static CUresult complete(struct linker *linker)
{
    int64_t start = vgpu_now();
    struct vgpu_error error = {""};
    struct ptx_program *program = NULL;
    char *text = NULL;
    CUresult result = ptx_merge(linker->programs, linker->count, &error, &text);
    if (result == CUDA_SUCCESS)
        result = soft_image_load(text, soft_settings.model.arch, &error, &program);
    report(linker, result, program, error.text, start);
    if (result != CUDA_SUCCESS) {
        free(text);
        return result;
    }
    ptx_program_drop(program);
    linker->text = text;
    return CUDA_SUCCESS;
}

CUresult cuLinkComplete(CUlinkState state, void **cubinOut, size_t *sizeOut)
{
    ENTER_LINKER(state);
    SOFT_REQUIRE(cubinOut && linker->count);
    if (!linker->text)
        SOFT_TRY(complete(linker));
    *cubinOut = linker->text;
    if (sizeOut)
        *sizeOut = strlen(linker->text) + 1;
    return CUDA_SUCCESS;
}

CUresult cuLinkDestroy(CUlinkState state)
{
    ENTER_LINKER(state);
    for (size_t i = 0; i < linker->count; i++)
        ptx_program_drop(linker->programs[i]);
    soft_handle_close(SOFT_LINK, linker->handle);
    free(linker->programs);
    free(linker->text);
    free(linker);
    return CUDA_SUCCESS;
}
