#include "stub/cuda/core/error.h"

#include <stdlib.h>

#include "codec/base/log.h"
#include "proto/stub_bodies.h"

static const struct {
    CUresult error;
    const char *name, *text;
} ERRORS[] = {
#define VGPU_CUDA_ERROR(error, text) {error, #error, text},
#include "proto/cuda_errors.inc"
#undef VGPU_CUDA_ERROR
};

/* The driver's own wording, which must last as long as the process. */
static _Atomic(char *) driver_texts[VGPU_COUNT(ERRORS)];

static size_t index_of(CUresult error)
{
    size_t i = 0;
    while (i < VGPU_COUNT(ERRORS) && ERRORS[i].error != error)
        i++;
    return i;
}

const char *vgpu_error_name(CUresult error)
{
    size_t i = index_of(error);
    return i < VGPU_COUNT(ERRORS) ? ERRORS[i].name : "an unknown error";
}

CUresult vgpu_cuGetErrorName(struct vgpu_call *call, CUresult error, const char **pStr)
{
    (void)call;
    size_t i = index_of(error);
    VGPU_CUDA_TRY(VGPU_ANSWER(pStr, i < VGPU_COUNT(ERRORS) ? ERRORS[i].name : NULL));
    return *pStr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

/* Programs match on these texts, so the driver's are used wherever there is a driver to ask. */
CUresult vgpu_cuGetErrorString(struct vgpu_call *call, CUresult error, const char **pStr)
{
    size_t i = index_of(error);
    VGPU_CUDA_TRY(VGPU_ANSWER(pStr, i < VGPU_COUNT(ERRORS) ? ERRORS[i].text : NULL));
    if (!*pStr)
        return CUDA_ERROR_INVALID_VALUE;
    const char *text = NULL;
    if (!driver_texts[i] && vgpu_is_ready() &&
        vgpu_cached_cuGetErrorString(call, error, &text) == CUDA_SUCCESS && text) {
        char *copy = strdup(text), *none = NULL;
        if (!atomic_compare_exchange_strong(&driver_texts[i], &none, copy))
            free(copy);
    }
    if (driver_texts[i])
        *pStr = driver_texts[i];
    return CUDA_SUCCESS;
}

/* For the generated entry points of functions that are not served. */
int vgpu_unserved(const char *symbol, atomic_flag *said);
int vgpu_unserved(const char *symbol, atomic_flag *said)
{
    if (!atomic_flag_test_and_set(said))
        vgpu_log(VGPU_LOG_WARN, "%s is not served by this release: CUDA_ERROR_NOT_SUPPORTED",
                 symbol);
    return CUDA_ERROR_NOT_SUPPORTED;
}
