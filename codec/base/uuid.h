/* A device's UUID, as CUDA and NVML spell it. This is pure. */
#ifndef VGPU_CODEC_BASE_UUID_H
#define VGPU_CODEC_BASE_UUID_H

#include <stdint.h>
#include <string.h>

enum {
    VGPU_UUID_TEXT_BYTES = 41,
    VGPU_UUID_BYTES = 16,
};

/* `kind` is GPU or MIG. */
static inline void vgpu_uuid_spell(char text[VGPU_UUID_TEXT_BYTES], const char kind[3],
                                   const void *uuid)
{
    static const char DIGITS[] = "0123456789abcdef";
    const uint8_t *bytes = uuid;
    char *next = (char *)memcpy(text, kind, 3) + 3;
    for (size_t i = 0; i < VGPU_UUID_BYTES; i++) {
        if (i == 0 || i == 4 || i == 6 || i == 8 || i == 10)
            *next++ = '-';
        *next++ = DIGITS[bytes[i] >> 4];
        *next++ = DIGITS[bytes[i] & 15];
    }
    *next = '\0';
}

#endif
