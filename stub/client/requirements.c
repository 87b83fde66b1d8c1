#include "stub/client/requirements.h"

#include <stdio.h>
#include <strings.h>

#include "codec/base/text.h"
#include "codec/wire/frame.h"

_Static_assert(VGPU_HOST_DEVICE_MAX == 64, "the remedies for a bad count say so");

bool vgpu_requirements_parse_gpus(void *field, const char *value, const char *base)
{
    (void)base;
    struct requirements *requirements = field;
    requirements->has_gpus = *value != '\0';
    requirements->gpus = *value ? 0 : 1;
    return !*value || strcasecmp(value, "all") == 0 ||
           vgpu_text_number(value, 1, VGPU_HOST_DEVICE_MAX, &requirements->gpus);
}

bool vgpu_requirements_parse_memory(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_bytes(*value ? value : "0", &((struct requirements *)field)->memory);
}

bool vgpu_requirements_parse_model(void *field, const char *value, const char *base)
{
    (void)base;
    struct requirements *requirements = field;
    return (size_t)snprintf(requirements->model, sizeof requirements->model, "%s", value) <
           sizeof requirements->model;
}
