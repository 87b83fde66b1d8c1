#include "host/softgpu/driver/packing.h"

#include <pthread.h>
#include <string.h>

#include "host/softgpu/driver/pages.h"

enum {
    SLOT_BYTES = 512,
    SLOT_COUNT = 8192,
    SMALL_MAX = 64 << 10,
};

static struct {
    pthread_mutex_t lock;
    uint64_t base;
    char is_taken[SLOT_COUNT];
} block = {.lock = PTHREAD_MUTEX_INITIALIZER};

/* The one to spare keeps the next allocation away, so that a small overrun faults. */
static size_t slots_for(uint64_t size)
{
    return (size + SLOT_BYTES - 1) / SLOT_BYTES + 1;
}

uint64_t soft_packing_take(uint64_t size)
{
    static const char FREE[SMALL_MAX / SLOT_BYTES + 1];
    if (size > SMALL_MAX)
        return 0;
    pthread_mutex_lock(&block.lock);
    if (!block.base)
        block.base = soft_pages_map(0, (uint64_t)SLOT_COUNT * SLOT_BYTES, false);
    char *first = block.base ? memmem(block.is_taken, SLOT_COUNT, FREE, slots_for(size)) : NULL;
    if (first)
        memset(first, true, slots_for(size));
    pthread_mutex_unlock(&block.lock);
    return first ? block.base + (uint64_t)(first - block.is_taken) * SLOT_BYTES : 0;
}

void soft_packing_give_back(uint64_t address, uint64_t size)
{
    pthread_mutex_lock(&block.lock);
    memset(&block.is_taken[(address - block.base) / SLOT_BYTES], false, slots_for(size));
    pthread_mutex_unlock(&block.lock);
}
