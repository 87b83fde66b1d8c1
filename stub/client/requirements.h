/* What a command asks of the devices that are picked for it. This is pure. */
#ifndef VGPU_STUB_CLIENT_REQUIREMENTS_H
#define VGPU_STUB_CLIENT_REQUIREMENTS_H

#include <stdbool.h>
#include <stdint.h>

struct requirements {
    unsigned gpus;   /* 0 for all that suit */
    bool has_gpus;   /* the user gave that */
    uint64_t memory; /* free on each */
    char model[256]; /* words of a device's name, with commas between alternatives; or empty */
};

/* Parsers for a table of settings. The field is the whole struct, and "" is the default. */
bool vgpu_requirements_parse_gpus(void *field, const char *value, const char *base);
bool vgpu_requirements_parse_memory(void *field, const char *value, const char *base);
bool vgpu_requirements_parse_model(void *field, const char *value, const char *base);

static inline bool vgpu_requirements_are_given(const struct requirements *requirements)
{
    return requirements->has_gpus || requirements->memory || *requirements->model;
}

#endif
