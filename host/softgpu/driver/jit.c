#include "host/softgpu/driver/jit.h"

#include <stdio.h>
#include <string.h>

#include "codec/base/clock.h"
#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/settings.h"
#include "host/softgpu/engine/engine.h"
#include "host/softgpu/image/image.h"

enum {
    OPTIMIZATION_MAX = 4
};

static void **value_of(const struct soft_source *source, CUjit_option option)
{
    for (unsigned i = source->option_count; i--;)
        if (source->options[i] == option)
            return &source->values[i];
    return NULL;
}

static unsigned number_of(const struct soft_source *source, CUjit_option option)
{
    void **value = value_of(source, option);
    return value ? (unsigned)(uintptr_t)*value : 0;
}

/* The options not named here tune machine code, of which there is none. */
CUresult soft_jit_check(const struct soft_source *source)
{
    SOFT_REQUIRE(!source->option_count || (source->options && source->values));
    for (unsigned i = 0; i < source->option_count; i++)
        SOFT_REQUIRE(source->options[i] < CU_JIT_NUM_OPTIONS);
    SOFT_REQUIRE(number_of(source, CU_JIT_OPTIMIZATION_LEVEL) <= OPTIMIZATION_MAX);
    if (number_of(source, CU_JIT_GLOBAL_SYMBOL_COUNT) || number_of(source, CU_JIT_LTO))
        return soft_refuse(
            CUDA_ERROR_NOT_SUPPORTED,
            "the JIT options for host symbols and link-time optimization need a real GPU");
    return CUDA_SUCCESS;
}

/* The option after a log's buffer is its size, and comes back as the bytes filled. */
static void fill_log(const struct soft_source *source, CUjit_option buffer_option, const char *text)
{
    void **buffer = value_of(source, buffer_option), **size = value_of(source, buffer_option + 1);
    if (!size)
        return;
    size_t room = (unsigned)(uintptr_t)*size, filled = 0;
    if (buffer && *buffer && room) {
        snprintf(*buffer, room, "%s", text);
        filled = strlen(*buffer);
    }
    *size = (void *)filled;
}

void soft_jit_report(const struct soft_source *source, const struct ptx_program *program,
                     const char *problem, int64_t time)
{
    char summary[128] = "";
    if (program && number_of(source, CU_JIT_LOG_VERBOSE))
        snprintf(summary, sizeof summary, "loaded PTX for sm_%u: %u kernels, %u variables",
                 program->target, program->kernel_count, program->variable_count);
    fill_log(source, CU_JIT_INFO_LOG_BUFFER, summary);
    fill_log(source, CU_JIT_ERROR_LOG_BUFFER, problem);
    void **wall_time = value_of(source, CU_JIT_WALL_TIME);
    if (wall_time)
        memcpy(wall_time, &(float){(float)time / (float)VGPU_MILLISECOND}, sizeof(float));
    void **threads = value_of(source, CU_JIT_THREADS_PER_BLOCK);
    if (threads && number_of(source, CU_JIT_THREADS_PER_BLOCK) > SOFT_THREADS_PER_BLOCK)
        *threads = (void *)SOFT_THREADS_PER_BLOCK;
}

static CUresult load(const struct soft_source *source, struct vgpu_error *error,
                     struct ptx_program **program)
{
    unsigned arch = soft_settings.model.arch;
    return source->path ? soft_image_load_file(source->path, true, arch, error, program)
                        : soft_image_load(source->image, arch, error, program);
}

CUresult soft_compile(const struct soft_source *source, struct ptx_program **program)
{
    SOFT_REQUIRE(source->image || source->path);
    SOFT_TRY(soft_jit_check(source));
    struct vgpu_error error = {""};
    int64_t start = vgpu_now();
    soft_unlock();
    CUresult result = load(source, &error, program);
    soft_lock();
    bool loaded = result == CUDA_SUCCESS;
    soft_jit_report(source, loaded ? *program : NULL, loaded ? "" : error.text, vgpu_now() - start);
    return loaded ? CUDA_SUCCESS : soft_refuse(result, "%s", error.text);
}
