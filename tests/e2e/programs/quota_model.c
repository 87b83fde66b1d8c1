/* Seeded allocations and frees, good and bad, against a model that only adds. After each step the
 * host must have given the same verdict, and must report the same room. */
#include <unistd.h>

#include "tests/e2e/programs/quota.h"

enum {
#if defined(__SANITIZE_THREAD__) || defined(__SANITIZE_ADDRESS__)
    STEPS = 10000,
#else
    STEPS = 100000,
#endif
    SLOTS = 96,
    POOL_STEP = 2 << 20, /* the software device's */
    ROOM = (4 << 20) + (512 << 10),
    PINNED_ROOM = 64 << 10,
};

enum route {
    PLAIN,
    PITCHED,
    MANAGED,
    ARRAY,
    POOLED,
    PINNED,
    PHYSICAL,
    ROUTES,
};

static struct slot {
    enum route route;
    size_t cost; /* zero for an empty slot */
    union {
        CUdeviceptr address;
        CUarray array;
        void *pinned;
        CUmemGenericAllocationHandle physical;
    };
} slots[SLOTS];

static size_t held[ROUTES], granted[ROUTES], refused[ROUTES];

static size_t rounded(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

static size_t on_the_device(void)
{
    return held[PLAIN] + held[PITCHED] + held[MANAGED] + held[ARRAY] + held[PHYSICAL] +
           rounded(held[POOLED], POOL_STEP);
}

/* Sets the slot's cost, whatever the result. */
static CUresult ask(struct slot *slot, size_t width, size_t height)
{
    size_t size = width * height, page = (size_t)sysconf(_SC_PAGESIZE);
    CUDA_ARRAY_DESCRIPTOR shape = {width, height, CU_AD_FORMAT_UNSIGNED_INT8, 1};
    CUmemAllocationProp prop = on_device(gpu.device);
    switch (slot->route) {
    case PLAIN:
        slot->cost = rounded(size, 512);
        return cuMemAlloc(&slot->address, size);
    case PITCHED:
        slot->cost = rounded(width, 512) * height;
        return cuMemAllocPitch(&slot->address, &size, width, height, 4);
    case MANAGED:
        slot->cost = rounded(size, page);
        return cuMemAllocManaged(&slot->address, size, CU_MEM_ATTACH_GLOBAL);
    case ARRAY:
        slot->cost = rounded(width, 64) * rounded(height, 8);
        return cuArrayCreate(&slot->array, &shape);
    case POOLED:
        slot->cost = size;
        return cuMemAllocAsync(&slot->address, size, NULL);
    case PINNED:
        slot->cost = rounded(size, page);
        return cuMemAllocHost(&slot->pinned, size);
    default:
        slot->cost = 2 * MIB;
        return cuMemCreate(&slot->physical, slot->cost, &prop, 0);
    }
}

static void allocate(struct slot *slot, uint32_t *seed, size_t limit)
{
    slot->route = next_random(seed) % 200 ? next_random(seed) % PHYSICAL : PHYSICAL;
    size_t width = 1 + next_random(seed) % 1000, height = 1 + next_random(seed) % 16;
    if (next_random(seed) % 64 == 0)
        height *= 256;
    CUresult result = ask(slot, width, height);
    held[slot->route] += slot->cost;
    bool fits = on_the_device() <= limit && held[PINNED] <= PINNED_ROOM;
    EXPECT(result == (fits ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY),
           "%zu bytes by route %d gave %d", slot->cost, slot->route, result);
    (fits ? granted : refused)[slot->route]++;
    if (!fits) {
        held[slot->route] -= slot->cost;
        slot->cost = 0;
    }
}

static void release(struct slot *slot)
{
    if (slot->route == ARRAY) {
        CHECK(cuArrayDestroy(slot->array));
    } else if (slot->route == PINNED) {
        CHECK(cuMemFreeHost(slot->pinned));
    } else if (slot->route == PHYSICAL) {
        CHECK(cuMemRelease(slot->physical));
    } else if (slot->route == POOLED) {
        CHECK(cuMemFreeAsync(slot->address, NULL));
        gpu_stream_synchronize(NULL);
    } else {
        CHECK(cuMemFree(slot->address));
    }
    held[slot->route] -= slot->cost;
    slot->cost = 0;
}

/* The driver refuses these, some after they have been charged. */
static void blunder(const struct slot *slot)
{
    CUdeviceptr address;
    CUDA_ARRAY_DESCRIPTOR three_channels = {8, 8, CU_AD_FORMAT_FLOAT, 3};
    if (slot->cost && slot->route <= PITCHED)
        FAILS(cuMemFree(slot->address + 1), CUDA_ERROR_INVALID_VALUE);
    else if (slot->route == ARRAY)
        EXPECT(cuArrayCreate(&(CUarray){0}, &three_channels), "an array has three channels");
    else
        EXPECT(cuMemAllocPitch(&address, &(size_t){0}, 8, 8, 3), "an element has three bytes");
}

int main(void)
{
    gpu_start();
    leave_room_for(ROOM);
    gpu_allocate_pinned(PINNED_QUOTA - PINNED_ROOM);
    uint32_t seed = 5;
    for (int step = 0; step < STEPS; step++) {
        struct slot *slot = &slots[next_random(&seed) % SLOTS];
        if (next_random(&seed) % 8 == 0)
            blunder(slot);
        else if (slot->cost)
            release(slot);
        else
            allocate(slot, &seed, ROOM);
        size_t left = room();
        EXPECT(left == ROOM - on_the_device(), "after step %d there is room for %zu, not %zu", step,
               left, ROOM - on_the_device());
        if (step % (STEPS / 10) == 0) {
            printf("%d tenths\n", step / (STEPS / 10));
            CHECK(fflush(stdout));
        }
    }
    for (enum route route = PLAIN; route < ROUTES; route++)
        EXPECT(granted[route] && refused[route], "route %d had %zu grants and %zu refusals", route,
               granted[route], refused[route]);
    for (size_t i = 0; i < SLOTS; i++) {
        if (slots[i].cost)
            release(&slots[i]);
    }
    SAME(room(), ROOM);
    gpu_stop();
    puts("all is freed");
    CHECK(fflush(stdout));
    getchar();
    puts("PASSED");
    return EXIT_SUCCESS;
}
