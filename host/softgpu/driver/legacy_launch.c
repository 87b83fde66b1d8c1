/* The old way to launch, in which a function remembers its block and its parameters. */
#include <stdlib.h>
#include <string.h>

#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/function.h"
#include "host/softgpu/driver/launch.h"

enum {
    PARAMS_MAX = 4096
};

struct soft_legacy_launch {
    struct soft_shape shape;
    size_t size;
    uint8_t params[PARAMS_MAX];
};

static CUresult find_state(CUfunction handle, struct soft_legacy_launch **state)
{
    struct soft_function *function;
    SOFT_TRY(soft_function_find(handle, &function));
    if (!function->legacy)
        function->legacy = calloc(1, sizeof *function->legacy);
    *state = function->legacy;
    return *state ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

static CUresult set_param(CUfunction handle, int offset, const void *bytes, size_t size)
{
    struct soft_legacy_launch *state;
    SOFT_TRY(find_state(handle, &state));
    SOFT_REQUIRE(bytes && offset >= 0 && (size_t)offset + size <= PARAMS_MAX);
    memcpy(state->params + offset, bytes, size);
    return CUDA_SUCCESS;
}

static CUresult launch_grid(CUfunction handle, int width, int height, CUstream stream)
{
    struct soft_legacy_launch *state;
    SOFT_TRY(find_state(handle, &state));
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, state->params, CU_LAUNCH_PARAM_BUFFER_SIZE,
                     &state->size, CU_LAUNCH_PARAM_END};
    struct soft_request request = {handle, stream, state->shape, .extra = extra};
    memcpy(request.shape.grid, (int[]){width, height, 1}, sizeof request.shape.grid);
    return soft_launch(&request);
}

CUresult cuFuncSetBlockShape(CUfunction hfunc, int x, int y, int z)
{
    SOFT_ENTER();
    struct soft_legacy_launch *state;
    SOFT_TRY(find_state(hfunc, &state));
    SOFT_REQUIRE(x > 0 && y > 0 && z > 0 && z <= SOFT_BLOCK_Z_MAX &&
                 (int64_t)x * y <= SOFT_THREADS_PER_BLOCK / z);
    memcpy(state->shape.block, (int[]){x, y, z}, sizeof state->shape.block);
    return CUDA_SUCCESS;
}

CUresult cuFuncSetSharedSize(CUfunction hfunc, unsigned int bytes)
{
    SOFT_ENTER();
    struct soft_legacy_launch *state;
    SOFT_TRY(find_state(hfunc, &state));
    state->shape.dynamic_shared = bytes;
    return CUDA_SUCCESS;
}

CUresult cuParamSetSize(CUfunction hfunc, unsigned int numbytes)
{
    SOFT_ENTER();
    struct soft_legacy_launch *state;
    SOFT_TRY(find_state(hfunc, &state));
    SOFT_REQUIRE(numbytes <= PARAMS_MAX);
    state->size = numbytes;
    return CUDA_SUCCESS;
}

CUresult cuParamSeti(CUfunction hfunc, int offset, unsigned int value)
{
    SOFT_ENTER();
    return set_param(hfunc, offset, &value, sizeof value);
}

CUresult cuParamSetf(CUfunction hfunc, int offset, float value)
{
    SOFT_ENTER();
    return set_param(hfunc, offset, &value, sizeof value);
}

CUresult cuParamSetv(CUfunction hfunc, int offset, void *ptr, unsigned int numbytes)
{
    SOFT_ENTER();
    return set_param(hfunc, offset, ptr, numbytes);
}

CUresult cuLaunch(CUfunction f)
{
    SOFT_ENTER();
    return launch_grid(f, 1, 1, NULL);
}

CUresult cuLaunchGrid(CUfunction f, int grid_width, int grid_height)
{
    SOFT_ENTER();
    return launch_grid(f, grid_width, grid_height, NULL);
}

CUresult cuLaunchGridAsync(CUfunction f, int grid_width, int grid_height, CUstream hStream)
{
    SOFT_ENTER();
    return launch_grid(f, grid_width, grid_height, hStream);
}
