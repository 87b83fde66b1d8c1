/* Asks a running host over its admin socket, and prints what it answers. */
#ifndef VGPU_HOST_CLI_ASK_H
#define VGPU_HOST_CLI_ASK_H

#include <jansson.h>

#include "codec/base/status.h"

/* The caller releases `*result`. */
VGPU_MUST_CHECK vgpu_status ask_host(const char *folder, const char *command, json_t **result,
                                     struct vgpu_error *error);

void print_json(const json_t *value);

/* An object's member; "-" or 0 if it has none of that type. */
const char *text_of(const json_t *object, const char *key);
long long number_of(const json_t *object, const char *key);

/* Such as `45s`, `3m20s`, `5h07m` or `12d04h`. */
void format_duration(long long seconds, char *text, size_t capacity);

#endif
