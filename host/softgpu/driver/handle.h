/* Handles are numbers (kind, slot, generation), so a stale or made-up one is refused without being
 * followed. Callers hold the driver's lock. */
#ifndef VGPU_SOFTGPU_DRIVER_HANDLE_H
#define VGPU_SOFTGPU_DRIVER_HANDLE_H

#include <stdint.h>

enum soft_kind {
    SOFT_CONTEXT,
    SOFT_STREAM,
    SOFT_EVENT,
    SOFT_MODULE,
    SOFT_FUNCTION,
    SOFT_LIBRARY,
    SOFT_KERNEL,
    SOFT_ARRAY,
    SOFT_POOL,
    SOFT_GRAPH,
    SOFT_NODE,
    SOFT_EXEC,
    SOFT_USER_OBJECT,
    SOFT_TEXTURE,
    SOFT_SURFACE,
    SOFT_PHYSICAL,
    SOFT_LINK,
    SOFT_CONDITION,
    SOFT_GREEN,
    SOFT_MIPMAP,
    SOFT_TEXTURE_REFERENCE,
    SOFT_SURFACE_REFERENCE,
    SOFT_LOG_LISTENER,
    SOFT_NOTIFICATION,
    SOFT_KIND_COUNT,
};

/* Null if there is no room. */
void *soft_handle_open(enum soft_kind kind, void *object);
void soft_handle_close(enum soft_kind kind, const void *handle);

/* Null unless `handle` is open and of that kind. */
void *soft_handle_find(enum soft_kind kind, const void *handle);

/* The next object from `*cursor`, which starts at 0; null after the last. */
void *soft_handle_next(enum soft_kind kind, uint32_t *cursor);

/* A number that nothing else in the process has had. */
uint64_t soft_new_id(void);

#endif
