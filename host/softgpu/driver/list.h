/* Arrays that grow. Their room follows from their count, so they start null and grow only here. */
#ifndef VGPU_SOFTGPU_DRIVER_LIST_H
#define VGPU_SOFTGPU_DRIVER_LIST_H

#include <stdbool.h>
#include <stddef.h>

/* `items` is the address of the array's pointer. False if out of memory. */
bool soft_make_room(void *items, size_t count, size_t item_size);

#define SOFT_APPEND(items, count, ...)                                                             \
    (soft_make_room(&(items), (count), sizeof *(items))                                            \
         ? ((items)[(count)++] = (__VA_ARGS__), true)                                              \
         : false)

#endif
