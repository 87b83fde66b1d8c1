#include "stub/cuda/api/visible.h"

#include <ctype.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "codec/base/uuid.h"

static const char UUID_PREFIX[] = "GPU-";

static bool starts_uuid(const char *text, size_t length, const CUuuid *uuid)
{
    char whole[VGPU_UUID_TEXT_BYTES];
    vgpu_uuid_spell(whole, "GPU", uuid->bytes);
    return length && strncasecmp(text, whole + strlen(UUID_PREFIX), length) == 0;
}

static int by_uuid(const char *text, size_t length, const CUuuid *uuids, int count)
{
    int found = -1;
    for (int i = 0; i < count; i++) {
        if (!starts_uuid(text, length, &uuids[i]))
            continue;
        if (found >= 0)
            return -1;
        found = i;
    }
    return found;
}

/* Like the driver, this reads a number as far as it goes: `1gpu` is device 1. */
static int by_ordinal(const char *text, int count)
{
    char *end;
    long ordinal = strtol(text, &end, 10);
    return end > text && ordinal >= 0 && ordinal < count ? (int)ordinal : -1;
}

int vgpu_visible_parse(const char *list, const CUuuid *uuids, int count, int *chosen)
{
    const size_t prefix = sizeof UUID_PREFIX - 1;
    int used = 0;
    for (const char *entry = list; entry; entry = strchr(entry, ',')) {
        entry += used > 0; /* past the comma */
        while (isspace((unsigned char)*entry))
            entry++;
        int index = strncmp(entry, UUID_PREFIX, prefix) == 0 || strncmp(entry, "MIG-", prefix) == 0
                        ? by_uuid(entry + prefix, strcspn(entry + prefix, ", "), uuids, count)
                        : by_ordinal(entry, count);
        if (index < 0)
            break;
        for (int i = 0; i < used; i++) {
            if (chosen[i] == index)
                return -1;
        }
        chosen[used++] = index;
    }
    return used;
}
