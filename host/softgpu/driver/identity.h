/* What the software devices are, which their CUDA driver and their NVML must say alike. */
#ifndef VGPU_SOFTGPU_DRIVER_IDENTITY_H
#define VGPU_SOFTGPU_DRIVER_IDENTITY_H

#include <cuda.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    SOFT_DEVICES_MAX = 16,
    SOFT_ARCH_OLDEST = 75,
    /* Newer than any GPU that NVIDIA's libraries have machine code for, so they pick their PTX. */
    SOFT_ARCH_DEFAULT = 130,
    SOFT_ARCH_NEWEST = 199,
};

/* The driver exports this for NVML: what this process holds of the device with that number. */
__attribute__((visibility("default"))) uint64_t soft_bytes_held(int number);
/* The same for what is free there; UINT64_MAX if the driver does not show that device. */
__attribute__((visibility("default"))) uint64_t soft_bytes_free(int number);

static inline int soft_pci_bus(int device)
{
    return device + 1;
}

/* The number comes early, because a UUID may be named by its first digits. */
static inline CUuuid soft_uuid(int device)
{
    CUuuid uuid = {"vgp?-software-0"};
    uuid.bytes[3] = (char)device;
    return uuid;
}

static inline bool soft_parse_number(const char *text, long most, long *number)
{
    char *rest;
    *number = strtol(text, &rest, 10);
    return text[0] >= '0' && text[0] <= '9' && *rest == '\0' && *number <= most;
}

/* Gives 12080 for `12.8`. */
static inline bool soft_parse_version(const char *text, int *version)
{
    if (strlen(text) != 4 || text[0] != '1' || text[2] != '.' || strspn(text, "0123456789.") != 4)
        return false;
    *version = (10 + text[1] - '0') * 1000 + (text[3] - '0') * 10;
    return *version >= 12000 && *version <= CUDA_VERSION && text[3] != '.';
}

/* It may be asked for before cuInit, which is what refuses a bad setting. */
static inline int soft_driver_version(void)
{
    const char *text = getenv("VGPU_SOFT_VERSION");
    int version;
    return text && soft_parse_version(text, &version) ? version : CUDA_VERSION;
}

/* Gives 90 for `9.0` or `90`. */
static inline bool soft_parse_arch(const char *text, unsigned *arch)
{
    char digits[8];
    size_t size = strlen(text);
    if (size >= sizeof digits)
        return false;
    memcpy(digits, text, size + 1);
    if (size > 2 && digits[size - 2] == '.')
        memmove(&digits[size - 2], &digits[size - 1], 2);
    long number;
    bool good = soft_parse_number(digits, SOFT_ARCH_NEWEST, &number) && number >= SOFT_ARCH_OLDEST;
    *arch = (unsigned)number;
    return good;
}

#endif
