/* Reads the members of objects that the verbs have built. */
#ifndef VGPU_CLI_JSON_H
#define VGPU_CLI_JSON_H

#include <jansson.h>

static inline const char *text_or(const json_t *object, const char *key, const char *otherwise)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : otherwise;
}

static inline const char *text_of(const json_t *object, const char *key)
{
    return text_or(object, key, "");
}

static inline json_int_t number_of(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

#endif
