/* Measuring an image, as the worker does before the driver sees it: its size, then its charge. */
#include "codec/cuda/image.h"
#include "host/worker/quota/footprint.h"
#include "tests/fuzz/fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    size_t measured, again;
    if (vgpu_image_size(bytes, size, &measured) == VGPU_OK) {
        HOLDS(measured <= size);
        /* The stub sends just that much, and the worker must find it whole. */
        char *sent = fuzz_terminated(bytes, measured);
        HOLDS(vgpu_image_size(sent, measured + 1, &again) == VGPU_OK && again == measured);
        free(sent);
    }
    vgpu_footprint((const char *)bytes, size);
    return 0;
}
