#include "host/daemon/config/snapshot.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "trailing zeros change no number");

static json_t *unless_failed(json_t *container, int failure)
{
    if (failure)
        json_decref(container);
    return failure ? NULL : container;
}

json_t *vgpu_snapshot_set(json_t *object, const char *key, json_t *value)
{
    return unless_failed(object, json_object_set_new(object, key, value));
}

json_t *vgpu_snapshot_append(json_t *array, json_t *value)
{
    return unless_failed(array, json_array_append_new(array, value));
}

json_t *vgpu_snapshot_bytes(const void *bytes, size_t size)
{
    char *digits = calloc(2 * size + 1, 1);
    bool is_spelt =
        digits && (!size || OPENSSL_buf2hexstr_ex(digits, 2 * size + 1, NULL, bytes, size, '\0'));
    json_t *saved = is_spelt ? json_string(digits) : NULL;
    free(digits);
    return saved;
}

static bool read_into(void *bytes, size_t capacity, size_t *size, const json_t *saved)
{
    const char *digits = json_string_value(saved);
    return digits && OPENSSL_hexstr2buf_ex(bytes, capacity, size, digits, '\0');
}

void *vgpu_snapshot_read_bytes(const json_t *saved, size_t *size)
{
    size_t capacity = json_string_length(saved) / 2;
    char *bytes = calloc(capacity + 1, 1); /* so that text ends */
    if (bytes && read_into(bytes, capacity, size, saved))
        return bytes;
    free(bytes);
    return NULL;
}

json_t *vgpu_snapshot_message(const ProtobufCMessage *message)
{
    uint8_t *bytes = malloc(protobuf_c_message_get_packed_size(message) + 1);
    json_t *saved =
        bytes ? vgpu_snapshot_bytes(bytes, protobuf_c_message_pack(message, bytes)) : NULL;
    free(bytes);
    return saved;
}

void *vgpu_snapshot_read_message(const json_t *saved, const ProtobufCMessageDescriptor *type)
{
    size_t size = 0;
    uint8_t *bytes = vgpu_snapshot_read_bytes(saved, &size);
    ProtobufCMessage *message = bytes ? protobuf_c_message_unpack(type, NULL, size, bytes) : NULL;
    free(bytes);
    return message;
}

static json_t *save_field(const void *member, const struct vgpu_field *field)
{
    if (field->kind == VGPU_FIELD_DESCRIPTOR)
        return json_integer(*(const int *)member);
    const char *bytes = member;
    size_t size = field->kind == VGPU_FIELD_TEXT ? strnlen(bytes, field->size) : field->size;
    while (size && !bytes[size - 1])
        size--;
    return vgpu_snapshot_bytes(bytes, size);
}

json_t *vgpu_fields_save(const void *object, const struct vgpu_field *fields)
{
    json_t *saved = json_object();
    for (const struct vgpu_field *field = fields; field->name; field++)
        saved = vgpu_snapshot_set(saved, field->name,
                                  save_field((const char *)object + field->offset, field));
    return saved;
}

static bool load_field(void *member, const struct vgpu_field *field, const json_t *value)
{
    if (field->kind == VGPU_FIELD_DESCRIPTOR) {
        *(int *)member = (int)json_integer_value(value);
        return json_is_integer(value);
    }
    return read_into(memset(member, 0, field->size), field->size - (field->kind == VGPU_FIELD_TEXT),
                     NULL, value);
}

bool vgpu_fields_load(void *object, const struct vgpu_field *fields, const json_t *saved)
{
    for (const struct vgpu_field *field = fields; field->name; field++) {
        const json_t *value = json_object_get(saved, field->name);
        if (value && !load_field((char *)object + field->offset, field, value))
            return false;
    }
    return json_is_object(saved);
}

/* NOLINTNEXTLINE(misc-no-recursion): the daemon's own state is a few levels deep */
void vgpu_snapshot_visit_descriptors(json_t *saved, void (*visit)(int fd, int argument),
                                     int argument)
{
    if (json_integer_value(saved) > STDERR_FILENO)
        visit((int)json_integer_value(saved), argument);
    for (size_t i = 0; i < json_array_size(saved); i++)
        vgpu_snapshot_visit_descriptors(json_array_get(saved, i), visit, argument);
    for (void *at = json_object_iter(saved); at; at = json_object_iter_next(saved, at))
        vgpu_snapshot_visit_descriptors(json_object_iter_value(at), visit, argument);
}
