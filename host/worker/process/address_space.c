/* Linux gives a new mapping the highest gap that fits. With every gap above the window reserved,
 * that is the top of the window. */
#include "host/worker/process/address_space.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

enum {
    STACK_GUARD_BYTES = 16 << 20,
    PAGE_MAX = 64 << 10
};

#define LOW_START (UINT64_C(1) << 33)
#define LOW_END (UINT64_C(1) << 39)

/* How far below its top the main stack may grow. */
static uint64_t stack_room(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_STACK, &limit) != 0 || limit.rlim_cur > UINT32_MAX)
        limit.rlim_cur = UINT32_MAX;
    return (limit.rlim_cur / PAGE_MAX * PAGE_MAX) + STACK_GUARD_BYTES;
}

static bool find_gaps_above(uint64_t floor, struct vgpu_address_space *gaps)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    char *line = NULL;
    size_t capacity = 0;
    for (bool is_stack = false; !is_stack && getline(&line, &capacity, maps) > 0;) {
        char *rest;
        uint64_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
        is_stack = strstr(line, " [stack]\n") != NULL;
        if (is_stack)
            start -= stack_room();
        if (start > floor && gaps->count < VGPU_GAP_MAX)
            gaps->at[gaps->count++] = (struct vgpu_window){floor, start - floor};
        floor = end > floor ? end : floor;
    }
    free(line);
    fclose(maps);
    return true;
}

/* With an unlimited stack, the kernel starts low and never looks higher. */
static bool is_within_reach(struct vgpu_window window)
{
    void *probe = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (probe == MAP_FAILED)
        return false;
    munmap(probe, 1);
    return window.base + window.size <= (uintptr_t)probe;
}

/* Or those that do fit would use up the limit, and steer nothing. */
static bool fit_in_limit(const struct vgpu_address_space *gaps)
{
    uint64_t total = 0;
    for (size_t i = 0; i < gaps->count; i++)
        total += gaps->at[i].size;
    struct rlimit limit;
    return getrlimit(RLIMIT_AS, &limit) != 0 || total < limit.rlim_cur;
}

bool vgpu_address_space_confine(struct vgpu_address_space *address_space, struct vgpu_window window)
{
    if (!vgpu_window_reserve(window))
        return false;
    vgpu_window_release(window);
    struct vgpu_address_space gaps = {0};
    if (!is_within_reach(window) || !find_gaps_above(window.base + window.size, &gaps) ||
        !fit_in_limit(&gaps))
        return false;
    /* A gap that stays open only means that the client has to reserve what lands there singly. */
    for (size_t i = 0; i < gaps.count; i++) {
        if (vgpu_window_reserve(gaps.at[i]))
            address_space->at[address_space->count++] = gaps.at[i];
    }
    return true;
}

/* A worker does not know how many hosts there are, so the second starts halfway, the next two at
 * the quarters, and so on. */
void vgpu_address_space_reserve_low(struct vgpu_address_space *address_space, unsigned host_index,
                                    struct vgpu_window window)
{
    uint64_t size = 0;
    for (uint64_t part = (LOW_END - LOW_START) / 2; host_index; host_index /= 2, part /= 2)
        size += host_index % 2 * part;
    if (window.base > LOW_START && window.base - LOW_START < size)
        size = window.base - LOW_START;
    struct vgpu_window low = {LOW_START, size};
    if (size && vgpu_window_reserve(low))
        address_space->at[address_space->count++] = low;
}

bool vgpu_address_space_holds(const struct vgpu_address_space *address_space,
                              struct vgpu_window span)
{
    for (size_t i = 0; i < address_space->count; i++) {
        if (vgpu_window_holds(address_space->at[i], span.base, span.size))
            return true;
    }
    return false;
}
