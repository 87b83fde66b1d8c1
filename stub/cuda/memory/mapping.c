#include "stub/cuda/memory/mapping.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sysmacros.h>

#include "codec/base/status.h"

/* `rest` follows the addresses: permissions, offset, device, inode and name. */
static void read_details(char *rest, struct vgpu_mapping *mapping)
{
    mapping->is_writable = strncmp(rest, " rw-", 4) == 0;
    mapping->is_shared = rest[4] == 's';
    mapping->offset += strtoull(rest + 5, &rest, 16);
    unsigned major = (unsigned)strtoul(rest, &rest, 16);
    mapping->device = makedev(major, (unsigned)strtoul(rest + 1, &rest, 16));
    mapping->inode = strtoull(rest, &rest, 10);
    mapping->is_stack = strstr(rest, " [stack]") != NULL;
}

bool vgpu_mapping_find(struct vgpu_window span, struct vgpu_mapping *found)
{
    FILE *maps = span.size ? fopen("/proc/self/maps", "re") : NULL;
    if (!maps)
        return false;
    char *line = NULL, *rest = NULL;
    size_t capacity = 0;
    uint64_t start = 0, end = 0;
    while (end <= span.base && getline(&line, &capacity, maps) > 0) {
        start = strtoull(line, &rest, 16);
        end = strtoull(rest + 1, &rest, 16);
    }
    bool overlaps = rest && end > span.base && start < span.base + span.size;
    if (overlaps) {
        uint64_t base = start > span.base ? start : span.base;
        *found = (struct vgpu_mapping){.span = {base, VGPU_MIN(end, span.base + span.size) - base},
                                       .offset = base - start};
        read_details(rest, found);
    }
    free(line);
    fclose(maps);
    return overlaps;
}

bool vgpu_mapping_is_private(struct vgpu_window span)
{
    for (struct vgpu_mapping part; span.size; span = vgpu_mapping_rest(span, &part)) {
        if (!vgpu_mapping_find(span, &part) || part.span.base != span.base || !part.is_writable ||
            part.is_shared || part.is_stack || part.inode)
            return false;
    }
    return true;
}
