/* How a daemon writes its state down for the program that it is about to become (upgrade.h). It is
 * JSON, in which every integer is a descriptor and a member's value is its bytes in hexadecimal.
 *
 * Members go by name, so a later release may add, move or drop them, and widen unsigned ones. One
 * that is missing stays as it was. Any other change, such as to the numbers of an enum, must raise
 * VGPU_SNAPSHOT_FORMAT.
 *
 * Loading changes nothing outside the process, and closes no descriptor even when it fails. So it
 * can be tried while the old daemon serves, and the old program can take over again afterwards. */
#ifndef VGPU_DAEMON_CONFIG_SNAPSHOT_H
#define VGPU_DAEMON_CONFIG_SNAPSHOT_H

#include <jansson.h>
#include <protobuf-c/protobuf-c.h>
#include <stdbool.h>
#include <stddef.h>

enum {
    VGPU_SNAPSHOT_FORMAT = 1
};

/* A row of zeros ends a table. */
struct vgpu_field {
    const char *name;
    size_t offset, size;
    enum vgpu_field_kind {
        VGPU_FIELD_BYTES, /* numbers, and arrays of them */
        VGPU_FIELD_TEXT,
        VGPU_FIELD_DESCRIPTOR,
    } kind;
};

#define VGPU_FIELD(kind, type, member)                                                             \
    {                                                                                              \
#member, offsetof(type, member), sizeof(((type *)NULL)->member), VGPU_FIELD_##kind         \
    }

/* The functions that give JSON give null for want of memory. */
json_t *vgpu_fields_save(const void *object, const struct vgpu_field *fields);
/* False if some value no longer fits. */
bool vgpu_fields_load(void *object, const struct vgpu_field *fields, const json_t *saved);

json_t *vgpu_snapshot_bytes(const void *bytes, size_t size);
/* The caller frees them. A zero follows them. Null if there are none. */
void *vgpu_snapshot_read_bytes(const json_t *saved, size_t *size);

json_t *vgpu_snapshot_message(const ProtobufCMessage *message);
/* Null unless it is one of that type. */
void *vgpu_snapshot_read_message(const json_t *saved, const ProtobufCMessageDescriptor *type);

/* Each takes over `value`, and returns its first argument; or frees both and returns null, if
 * either is null or there is no memory. So a failure anywhere fails the whole. */
json_t *vgpu_snapshot_set(json_t *object, const char *key, json_t *value);
json_t *vgpu_snapshot_append(json_t *array, json_t *value);

/* It allocates nothing, so a forked child may call it. */
void vgpu_snapshot_visit_descriptors(json_t *saved, void (*visit)(int fd, int argument),
                                     int argument);

#endif
