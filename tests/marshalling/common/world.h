/* What the recording driver answers when it is not recording, for scenarios to compare with. */
#ifndef VGPU_TESTS_MARSHALLING_WORLD_H
#define VGPU_TESTS_MARSHALLING_WORLD_H

#include <cuda.h>
#include <stdio.h>

/* The client sees some of the driver's devices, in another order. */
enum {
    DRIVER_DEVICE_COUNT = 4,
    CLIENT_DEVICE_COUNT = 3,
    KERNEL_COUNT = 3,
};
#define VISIBLE_DEVICES "3,0,1"

static inline int driver_device(CUdevice device)
{
    return (const int[]){3, 0, 1}[device];
}

#define DEVICE_NAME "Recording device %d"
#define ERROR_TEXT "the recorder's error %d"
#define KERNEL_NAME "kernel_%d"
#define LOG_LINE "a line of the recorder's log"
#define BYTES_OVER_BUDGET 0x123456789a
#define NOTIFIER_HANDLE 0x7a0000000000 /* plus the device */
#define LOGGER_HANDLE 0x790000000000
#define GREEN_TO_CONTEXT 8 /* from the one's handle to the other's */
#define INFO_LOG "the recorder's information"
#define ERROR_LOG "the recorder's errors, which are many"

static inline int device_attribute(int device, int attribute)
{
    return attribute == CU_DEVICE_ATTRIBUTE_WARP_SIZE ? 32 : 100000 * (device + 1) + attribute;
}

static inline size_t device_memory(int device)
{
    return ((size_t)device + 5) << 32 | 12345;
}

static inline CUcontext primary_context(int device)
{
    return (CUcontext)(0x7c0000000000 + 64L * device);
}

static inline CUuuid device_uuid(int device)
{
    CUuuid uuid;
    for (int i = 0; i < (int)sizeof uuid.bytes; i++)
        uuid.bytes[i] = (char)(16 * i + device);
    return uuid;
}

#endif
