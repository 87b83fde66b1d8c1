/* Asks a running host over its admin socket, and prints what it answers. */
#ifndef VGPU_HOST_CLI_ASK_H
#define VGPU_HOST_CLI_ASK_H

#include <jansson.h>

#include "codec/base/status.h"

/* The caller releases `*result`. */
VGPU_MUST_CHECK vgpu_status ask_host(const char *folder, const char *command, json_t **result,
                                     struct vgpu_error *error);
/* The same, for a whole request, which it releases. VGPU_NOT_FOUND if no host is serving. */
VGPU_MUST_CHECK vgpu_status ask_host_for(const char *folder, json_t *request, json_t **result,
                                         struct vgpu_error *error);

void print_json(const json_t *value);

/* An object's member; "-" or 0 if it has none of that type. */
const char *text_of(const json_t *object, const char *key);
long long number_of(const json_t *object, const char *key);

#endif
