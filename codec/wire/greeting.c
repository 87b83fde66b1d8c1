#include "codec/wire/greeting.h"

#include <string.h>

static const uint8_t MAGIC[] = {VGPU_GREETING_FIRST_BYTE, 'G', 'P', 'U', 'C', 'H', 'A', 'N'};

_Static_assert(sizeof MAGIC + sizeof(struct vgpu_greeting) == VGPU_GREETING_BYTES, "no padding");

void vgpu_greeting_encode(const struct vgpu_greeting *greeting, uint8_t bytes[VGPU_GREETING_BYTES])
{
    memcpy(bytes, MAGIC, sizeof MAGIC);
    memcpy(bytes + sizeof MAGIC, greeting, sizeof *greeting);
}

vgpu_status vgpu_greeting_decode(const uint8_t bytes[VGPU_GREETING_BYTES],
                                 struct vgpu_greeting *greeting)
{
    if (memcmp(bytes, MAGIC, sizeof MAGIC) != 0)
        return VGPU_PROTOCOL;
    memcpy(greeting, bytes + sizeof MAGIC, sizeof *greeting);
    return VGPU_OK;
}
