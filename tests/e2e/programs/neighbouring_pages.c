/* Pinned, managed and registered buffers of many sizes come and go, and each keeps its bytes. */
#include "tests/cuda/support/add.h"

enum {
    SLOT_COUNT = 24,
    STEP_COUNT = 150
};

enum kind {
    PINNED,
    MANAGED,
    REGISTERED,
    KIND_COUNT
};

struct buffer {
    unsigned char *bytes;
    CUdeviceptr on_device;
    size_t size;
    enum kind kind;
    unsigned char value;
};

static void assert_filled(const unsigned char *bytes, size_t size, unsigned char value)
{
    for (size_t i = 0; i < size; i++)
        SAME(bytes[i], value);
}

static void create(struct buffer *buffer)
{
    if (buffer->kind == MANAGED) {
        CHECK(cuMemAllocManaged(&buffer->on_device, buffer->size, CU_MEM_ATTACH_GLOBAL));
        buffer->bytes = (unsigned char *)(uintptr_t)buffer->on_device;
        return;
    }
    if (buffer->kind == PINNED) {
        CHECK(cuMemAllocHost((void **)&buffer->bytes, buffer->size));
    } else {
        buffer->bytes = calloc(1, buffer->size);
        CHECK(cuMemHostRegister(buffer->bytes, buffer->size, CU_MEMHOSTREGISTER_DEVICEMAP));
    }
    CHECK(cuMemHostGetDevicePointer(&buffer->on_device, buffer->bytes, 0));
}

static void destroy(const struct buffer *buffer)
{
    if (buffer->kind == MANAGED) {
        CHECK(cuMemFree(buffer->on_device));
    } else if (buffer->kind == PINNED) {
        CHECK(cuMemFreeHost(buffer->bytes));
    } else {
        CHECK(cuMemHostUnregister(buffer->bytes));
        free(buffer->bytes);
    }
}

/* The device sees what the CPU wrote, and the CPU what the device then writes. */
static void exchange(struct buffer *buffer, CUdeviceptr scratch, unsigned char *copy)
{
    memset(buffer->bytes, buffer->value, buffer->size);
    CHECK(cuMemcpy(scratch, buffer->on_device, buffer->size));
    CHECK(cuMemcpyDtoH(copy, scratch, buffer->size));
    assert_filled(copy, buffer->size, buffer->value);
    CHECK(cuMemsetD8(buffer->on_device, ++buffer->value, buffer->size));
    gpu_synchronize();
}

int main(void)
{
    static const size_t SIZES[] = {16, 4096, 5000, 40000, 65536, 70000, 200000};
    static unsigned char copy[200000];
    struct buffer buffers[SLOT_COUNT] = {0};
    gpu_start();
    CUdeviceptr scratch = (uintptr_t)gpu_allocate(sizeof copy);
    unsigned seed = 1;
    for (unsigned step = 0; step < STEP_COUNT; step++) {
        struct buffer *buffer = &buffers[rand_r(&seed) % SLOT_COUNT];
        if (buffer->bytes) {
            assert_filled(buffer->bytes, buffer->size, buffer->value);
            destroy(buffer);
        }
        *buffer = (struct buffer){.size = SIZES[rand_r(&seed) % COUNT_OF(SIZES)],
                                  .kind = rand_r(&seed) % KIND_COUNT,
                                  .value = (unsigned char)(step + 1)};
        create(buffer);
        exchange(buffer, scratch, copy);
    }
    for (size_t i = 0; i < SLOT_COUNT; i++)
        assert_filled(buffers[i].bytes, buffers[i].size, buffers[i].value);
    return gpu_passed();
}
