#include "host/softgpu/driver/list.h"

#include <stdlib.h>
#include <string.h>

bool soft_make_room(void *items, size_t count, size_t item_size)
{
    if (count & (count - 1))
        return true;
    void *array;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, 2 * count + 1, item_size);
    if (array)
        memcpy(items, &array, sizeof array);
    return array != NULL;
}
